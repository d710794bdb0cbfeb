//! `rowvault init`: a first configuration, proposed from a database's schema.
//!
//! This file asks the database; the ones under it turn the answers into text and touch nothing.
//! Every rule is inactive and every guess is marked, because names can mislead.

mod clock;
mod links;
mod names;
#[cfg(test)]
mod tests;
mod text;

use std::cmp::Reverse;
use std::collections::HashMap;

use anyhow::Result;

use crate::database::{Database, Mode, Sql, sql};
use crate::model::{ErrorKind, Table, TableName, Value};

/// Tables beyond the largest so many are not described, which bounds the time on a huge schema.
const MOST_DESCRIBED: usize = 1000;
/// In a schema of up to so many tables, size does not decide which get a rule.
const SMALL_SCHEMA: usize = 30;
const LARGE_TABLE: u64 = 10_000;
const MOST_RULES: usize = 50;
const SAMPLE_ROWS: usize = 500;

/// What is known of one table.
struct Survey {
    table: Table,
    /// An estimate.
    rows: u64,
    /// For the columns that may hold a time, their values in the first rows. None reaches the text.
    samples: HashMap<String, Vec<Value>>,
}

/// The text of a configuration for `database`, with `${DB_PASSWORD}` for any password in its URL.
pub async fn propose(database: &dyn Database, url_as_typed: &str) -> Result<String> {
    let mut summaries = database.tables().await?;
    summaries.retain(|summary| !is_own(&summary.name));
    summaries.retain(|summary| summary.name.schema.is_none() || !database.schemas_are_databases());
    summaries.sort_by_key(|summary| (Reverse(summary.rows), summary.name.clone()));

    let (mut surveys, mut notes) = (Vec::new(), Vec::new());
    if summaries.len() > MOST_DESCRIBED {
        notes.push(format!("Only the largest {MOST_DESCRIBED} of {} tables were looked at.", summaries.len()));
    }
    for summary in summaries.into_iter().take(MOST_DESCRIBED) {
        if let Some(Some(table)) = or_note(database.describe(&summary.name).await, &summary.name, &mut notes)? {
            surveys.push(Survey { table, rows: summary.rows, samples: HashMap::new() });
        }
    }
    for chosen in shortlist(&surveys) {
        let Survey { table, samples, .. } = &mut surveys[chosen];
        *samples = or_note(sample(database, table).await, &table.name, &mut notes)?.unwrap_or_default();
    }
    Ok(text::configuration(url_as_typed, &surveys, &notes))
}

fn is_own(table: &TableName) -> bool {
    let name = table.name.to_lowercase();
    name.starts_with("ar_") || name.starts_with("rowvault_")
}

/// One table that this account may not read should not cost the user all the other rules.
fn or_note<T>(result: Result<T>, table: &TableName, notes: &mut Vec<String>) -> Result<Option<T>> {
    match result {
        Err(error) if ErrorKind::of(&error) != ErrorKind::Unreachable => {
            notes.push(format!("{} could not be read: {error:#}", text::quoted(table)));
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// The positions of the tables that deserve a rule, among `surveys` that come largest first.
fn shortlist(surveys: &[Survey]) -> Vec<usize> {
    // With no large table, the estimates may just be missing, as before a first ANALYZE.
    let by_size = surveys.len() > SMALL_SCHEMA && surveys[0].rows >= LARGE_TABLE;
    let deserves = |survey: &Survey| {
        (!by_size || survey.rows >= LARGE_TABLE) && survey.table.columns.iter().any(clock::may_hold_time)
    };
    (0..surveys.len()).filter(|&n| deserves(&surveys[n])).take(MOST_RULES).collect()
}

/// Reads the first rows with no filter and no order, so that it never scans a table.
async fn sample(database: &dyn Database, table: &Table) -> Result<HashMap<String, Vec<Value>>> {
    let dialect = database.dialect();
    let columns: Vec<_> = table.columns.iter().filter(|column| clock::may_hold_time(column)).collect();
    let items = Sql::join(columns.iter().map(|column| dialect.read(table, column)), ", ");
    let mut session = database.begin(Mode::Glance).await?;
    let rows =
        session.query(sql!["SELECT ", items, " FROM ", dialect.from(table), format!(" LIMIT {SAMPLE_ROWS}")]).await;
    session.rollback().await;
    let rows = rows?;
    let values = |n: usize| rows.iter().map(|row| row[n].clone()).collect();
    Ok(columns.iter().enumerate().map(|(n, column)| (column.name.clone(), values(n))).collect())
}
