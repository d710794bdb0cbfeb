use rowvault_sdk::Stage;
use rowvault_sdk::testing::{Hook, json};
use rowvault_sdk::{Table, parse_time};

use super::*;

macro_rules! plan {
    ($column:expr, $($settings:tt)*) => {
        Hook::<Age>::plan(&Context::new(Stage::Select, Table::new("t", [$column])), json!({ "column": "at", $($settings)* }))
    };
}

/// Each value's verdict: `o`ld, `k`ept or `u`nreadable.
macro_rules! verdicts {
    ($hook:expr, $($value:tt),*) => {
        String::from_iter([$(match $hook.judge(json!({ "at": $value })).unwrap() {
            Verdict::Proceed => 'o',
            Verdict::Keep(_) => 'k',
            Verdict::Unreadable(_) => 'u',
        }),*])
    };
}

fn at(kind: Kind) -> Column {
    Column::new("at", kind)
}

fn earlier_than(time: &str) -> Condition {
    Condition::compare("at", Lt, parse_time(time).unwrap())
}

#[test]
fn a_typed_column_is_left_to_the_database() {
    let hook = plan!(at(Kind::Timestamp), "older_than": "2y").unwrap();
    assert_eq!((hook.is_exact(), hook.condition()), (true, &earlier_than("2018-06-15 12:00:00")));
    let hook = plan!(at(Kind::Int), "before": "1970-01-02", "format": "unix_ms").unwrap();
    assert_eq!((hook.is_exact(), hook.condition()), (true, &Condition::compare("at", Lt, 86_400_000)));
}

#[test]
fn text_is_compared_as_a_time_whatever_its_offset() {
    let hook = plan!(at(Kind::Text).loose(), "before": "2020-05-05 12:00:00").unwrap();
    assert!(!hook.is_exact());
    assert_eq!(verdicts!(hook, "2020-05-05 18:00:00", "2020-05-05T06:00:00Z", "2020-05-05T13:00:00+02:00"), "koo");
    assert_eq!(verdicts!(hook, "2020-05-05 12:00:00", "9999-12-31", null, ""), "kkkk");
    assert_eq!(verdicts!(hook, "?", "5/5/2010", "0000-00-00", 1_500_000_000, "20100505"), "uuuuu");
}

#[test]
fn a_format_reads_what_it_describes_and_nothing_else() {
    let hook = plan!(at(Kind::Text), "before": "2016-04-15", "format": "%d/%m/%Y %H:%M").unwrap();
    assert_eq!(verdicts!(hook, "1/3/2016 9:05", "14/4/2016 23:59", "15/4/2016 00:00", "?", "1/3/25 9:05"), "ookuu");
    let hook = plan!(at(Kind::Int), "before": "2016-04-15", "format": "%Y%m%d").unwrap();
    assert_eq!(verdicts!(hook, 20160414, 20160415, 0), "oku");
    let hook = plan!(at(Kind::Int).loose(), "before": "1970-01-02", "format": "unix").unwrap();
    assert_eq!(verdicts!(hook, 86_399, 86_399.5, "5", 86_400, "soon", "-inf"), "oookuu");
}

#[test]
fn a_zone_applies_only_to_values_that_have_none() {
    let hook = plan!(at(Kind::Timestamp), "before": "2020-05-05T12:00Z", "timezone": "Europe/Berlin").unwrap();
    assert_eq!(*hook.condition(), earlier_than("2020-05-05 14:00:00"));
    let mut zoned = at(Kind::Timestamp);
    zoned.zoned = true;
    let hook = plan!(zoned, "before": "2020-05-05 12:00", "timezone": "Europe/Berlin").unwrap();
    assert_eq!(*hook.condition(), earlier_than("2020-05-05 10:00:00"));
}

#[test]
fn a_reading_in_the_repeated_hour_counts_as_the_later_one() {
    let hook = plan!(at(Kind::Text), "before": "2020-10-25T02:30+02:00", "timezone": "Europe/Berlin").unwrap();
    assert_eq!(verdicts!(hook, "2020-10-25 01:59:59", "2020-10-25 02:15:00", "2020-10-25 02:15:00+02:00"), "oko");
    let hook = plan!(at(Kind::Text), "before": "2020-10-25T02:30+01:00", "timezone": "Europe/Berlin").unwrap();
    assert_eq!(verdicts!(hook, "2020-10-25 02:15:00", "2020-10-25 02:45:00"), "ok");
}

#[test]
fn settings_that_could_take_the_wrong_records_are_refused() {
    for (hook, expected) in [
        (plan!(at(Kind::Int), "older_than": "1y"), "need a `format`"),
        (plan!(at(Kind::Int).loose(), "older_than": "1y"), "need a `format`"),
        (plan!(at(Kind::Date), "older_than": "1y", "format": "unix"), "needs no `format`"),
        (plan!(at(Kind::Text), "older_than": "1y", "format": "dd.mm.yyyy"), "setting `format`"),
        (plan!(at(Kind::Bool), "older_than": "1y"), "holds no dates"),
        (plan!(at(Kind::Date), "older_than": "6m"), "ambiguous"),
        (plan!(at(Kind::Date), "older_than": "1y", "before": "2020-01-01"), "either"),
        (plan!(at(Kind::Date), "before": "2020-02-30"), "setting `before`"),
        (plan!(at(Kind::Date), "older_than": "1y", "timezone": "Berlin"), "IANA"),
    ] {
        let refusal = hook.err().unwrap().to_string();
        assert!(refusal.contains(expected), "{refusal}");
    }
}
