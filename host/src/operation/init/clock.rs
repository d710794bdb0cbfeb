//! Choosing the column that tells how old a table's records are, and how its times are written.

use std::cmp::Reverse;
use std::slice;

use super::Survey;
use super::names::{ends_among, is_among, words};
use crate::model::{Column, Kind, Value};

const ENDED: &str = "closed resolved completed finished ended processed shipped delivered";
const CHANGED: &str = "updated modified changed";
const BEGUN: &str = "created inserted opened started logged recorded occurred received sent placed issued";
/// These lie in the future, or are set on few rows.
const DOUBTFUL: &str = "due next until expires expiry expiration scheduled deleted cancelled canceled";

pub(super) struct Clock<'a> {
    pub column: &'a Column,
    pub format: Format,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Format {
    /// A time type, or ISO 8601 text.
    Native,
    Given(String),
    /// The sample reads as well day first as month first.
    Either(String, String),
    /// Only the name says that it holds times.
    Unseen,
}

pub(super) fn may_hold_time(column: &Column) -> bool {
    let name = column.name.to_lowercase();
    // When a person was born or hired does not say that their record is finished with.
    if name.contains("birth") || words(&column.name).iter().any(|word| is_among(word, "dob hire hired hiredate")) {
        return false;
    }
    let hints_at_time = |word: &String| {
        ends_among(word, "date time timestamp")
            || ["ts epoch", ENDED, CHANGED, BEGUN].iter().any(|list| is_among(word, list))
    };
    match column.kind {
        Kind::Date | Kind::Timestamp => true,
        Kind::Bool | Kind::Json => false,
        kind if !column.loose && !matches!(kind, Kind::Text | Kind::Int) => false,
        _ => is_named_as_time(column) || words(&column.name).iter().any(hints_at_time),
    }
}

fn is_named_as_time(column: &Column) -> bool {
    words(&column.name).last().is_some_and(|last| is_among(last, "at on date datetime timestamp"))
}

/// The column that best says when a record stopped mattering: when it ended, else when it last
/// changed, else when it began.
pub(super) fn choose(survey: &Survey) -> Option<Clock<'_>> {
    let candidates = survey.table.columns.iter().filter(|column| may_hold_time(column)).filter_map(|column| {
        let sample = survey.samples.get(&column.name).map_or(&[][..], Vec::as_slice);
        let values: Vec<_> = sample.iter().filter(|value| !value.to_text().trim().is_empty()).collect();
        let format = format(column, &values)?;
        let in_use = sample.is_empty() || !values.is_empty();
        let merit = (in_use, meaning(column), survey.table.is_indexed(slice::from_ref(&column.name)));
        Some((Reverse(merit), Clock { column, format }))
    });
    candidates.min_by_key(|(merit, _)| *merit).map(|(_, clock)| clock)
}

fn meaning(column: &Column) -> u8 {
    let words = words(&column.name);
    // What is resolved or delivered can still be reopened until it is closed.
    let ranks = [(DOUBTFUL, 0), ("closed", 5), (ENDED, 4), (CHANGED, 3), (BEGUN, 2)];
    ranks.iter().find(|(list, _)| words.iter().any(|word| is_among(word, list))).map_or(1, |(_, rank)| *rank)
}

/// `None` when the values show that the column holds something other than times.
fn format(column: &Column, values: &[&Value]) -> Option<Format> {
    let is_typed = matches!(column.kind, Kind::Date | Kind::Timestamp);
    if is_typed && (!column.loose || values.is_empty()) {
        return Some(Format::Native);
    }
    if values.is_empty() {
        return is_named_as_time(column).then_some(Format::Unseen);
    }
    // Placeholders such as `?` and 0 say nothing about the format, however many there are.
    let texts: Vec<_> = values.iter().map(|value| value.to_text()).collect();
    let texts: Vec<_> =
        texts.iter().map(|text| text.trim()).filter(|text| text.contains(|c| matches!(c, '1'..='9'))).collect();
    let count = |reads: &dyn Fn(&str) -> bool| texts.iter().filter(|text| reads(text)).count();
    // From 1979 to 2128, which few counters and ids fall into.
    let is_epoch = |text: &str, unit: f64| text.parse().is_ok_and(|number: f64| (3e8..5e9).contains(&(number / unit)));

    let mut fits = vec![
        (count(&|text| rowvault_sdk::parse_time(text).is_some()), Format::Native),
        (count(&|text| is_epoch(text, 1.0)), Format::Given("unix".into())),
        (count(&|text| is_epoch(text, 1e3)), Format::Given("unix_ms".into())),
    ];
    fits.extend(patterns().map(|pattern| (count(&|text| reads_as(&pattern, text)), Format::Given(pattern))));
    fits.sort_by_key(|(count, _)| Reverse(*count));
    match &fits[..] {
        [(most, _), ..] if most * 2 <= texts.len() => None,
        [(most, Format::Given(one)), (next, Format::Given(other)), ..] if most == next => {
            Some(Format::Either(one.clone(), other.clone()))
        }
        _ => fits.first().map(|(_, format)| format.clone()),
    }
}

fn patterns() -> impl Iterator<Item = String> {
    let dates = ["%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y", "%Y/%m/%d"];
    let times = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"];
    dates.into_iter().flat_map(move |date| times.map(|time| format!("{date}{time}")))
}

/// `%Y` also takes a year of two digits, which would make every record two thousand years old.
fn reads_as(pattern: &str, text: &str) -> bool {
    jiff::fmt::strtime::parse(pattern, text).and_then(|time| time.to_date()).is_ok_and(|date| date.year() >= 1000)
}
