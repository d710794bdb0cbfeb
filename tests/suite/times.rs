//! Which rows are old, however their dates are stored and wherever the server thinks it is.

use rowvault::ReasonCode;

use crate::support::*;

suite!(
    dates_in_text_are_compared_as_moments,
    numbers_are_dates_only_in_a_given_format,
    rows_with_no_readable_date_stay,
    a_timezone_places_dates_that_have_none,
);
suite!([postgres, mysql]: the_servers_time_zone_changes_nothing);
suite!([mysql]: a_zero_date_is_not_ancient);

/// Rows 1, 2 and so on of `item`, whose column `at` has these values.
async fn items(site: &Site, sql_type: &str, values: &[&str]) {
    let rows: Vec<_> = (1..).zip(values).map(|(id, value)| format!("({id}, {value})")).collect();
    let rows = rows.join(", ");
    site.execute(&format!("CREATE TABLE item (id INTEGER PRIMARY KEY, at {sql_type}); INSERT INTO item VALUES {rows}"))
        .await;
}

fn by_age(settings: &str) -> String {
    format!("[rules.old]\ntable = 'item'\nselect = [{{ plugin = 'age', column = 'at', {settings} }}]")
}

async fn dates_in_text_are_compared_as_moments(site: Site) {
    let values = [
        "'2020-05-05 18:00:00'",
        "'2020-05-05T06:00:00Z'",
        "'2020-05-05T13:00:00+02:00'",
        "'2020-05-05T08:00:00-05:00'",
        "'2020-05-05 12:00:00'",
        "'2020-05-05T11:59:59.999999'",
        "'2020-05-06T01:00:00+14:00'",
        "'2020-05-05'",
    ];
    items(&site, "TEXT", &values).await;
    site.configure(&by_age("before = '2020-05-05T12:00:00Z'"));

    site.run_as_planned().await;

    assert_eq!(site.archived_ids("item").await, [2, 3, 6, 7, 8]);
}

async fn numbers_are_dates_only_in_a_given_format(site: Site) {
    items(&site, "BIGINT", &["1588679999999", "1588680000000", "4102444800000", "NULL"]).await;
    site.configure(&by_age("before = '2020-05-05T12:00:00Z'"));
    assert_contains(site.refusal().await, "unix_ms");

    site.configure(&by_age("before = '2020-05-05T12:00:00Z', format = 'unix_ms'"));
    site.run_as_planned().await;

    assert_eq!(site.archived_ids("item").await, [1]);
}

async fn rows_with_no_readable_date_stay(site: Site) {
    let values = ["NULL", "''", "'soon'", "'2001-02-30'", "'0000-00-00'", "'1588679999'", "'05/05/01'", "'2001-01-01'"];
    items(&site, site.database.pick("DATETIME", "TEXT", "TEXT"), &values).await;
    site.configure(&by_age("older_than = '1y'"));

    let done = site.run_as_planned().await;

    assert_eq!(site.archived_ids("item").await, [8]);
    assert_eq!(counted(&done.kept, ReasonCode::Unreadable, "format"), 5, "{done:?}");
}

async fn a_timezone_places_dates_that_have_none(site: Site) {
    items(&site, "{timestamp}", &["'2020-05-05 13:59:59'", "'2020-05-05 14:00:00'"]).await;
    site.configure(&by_age("before = '2020-05-05T12:00:00Z', timezone = 'Europe/Berlin'"));

    site.run_as_planned().await;

    assert_eq!(site.archived_ids("item").await, [1]);
}

/// The test servers keep New York's time, where the first three are all between 1:00 and 2:00.
async fn the_servers_time_zone_changes_nothing(site: Site) {
    let values = ["'2020-11-01 05:45:00'", "'2020-11-01 06:15:00'", "'2020-11-01 06:45:00'", "'2020-11-01 10:00:00'"];
    items(&site, site.database.pick("", "timestamptz", "TIMESTAMP NULL"), &values).await;
    site.configure(&by_age("before = '2020-11-01T06:30:00Z'"));
    let before = site.dump().await;

    site.run_as_planned().await;

    assert_eq!(site.archived_ids("item").await, [1, 2]);
    site.assert_restores("old", &before).await;
}

async fn a_zero_date_is_not_ancient(site: Site) {
    site.execute("SET sql_mode = 'ANSI_QUOTES'").await;
    items(&site, "DATETIME NOT NULL", &["'0000-00-00 00:00:00'", "'2001-00-00 00:00:00'", "'2001-01-01 00:00:00'"])
        .await;
    site.configure(&by_age("older_than = '1y'"));

    site.run_as_planned().await;

    assert_eq!(site.archived_ids("item").await, [3]);
}
