//! `rowvault log`.

use anyhow::Result;
use jiff::Timestamp;
use rowvault::{Archiver, AuditEntry, AuditFilter, Period, Value};
use serde_json::json;

use crate::cli::listing::{Format, FormatOption, Listing, count, plain_columns};
use crate::cli::text::{by_table, moment};
use crate::cli::{Context, Exit};

const PAGE: usize = 1000;
const ACTIONS: [&str; 12] = [
    "archive", "purge", "restore", "destroy", "erase", "hold", "release", "pause", "resume", "cancel", "compact",
    "adopt",
];
const COLUMNS: &[&str] = &[
    "id",
    "time",
    "actor",
    "action",
    "subject",
    "run",
    "records",
    "reason",
    "option",
    "rows",
    "deleted",
    "links",
    "record_ids",
];
/// A table leaves the rest to the formats that are made for export.
const TABLE_COLUMNS: usize = 9;

/// Print the audit log, oldest entry first
#[derive(clap::Args)]
pub struct Log {
    /// Only entries about this rule or hold
    #[arg(long, visible_alias = "rule", value_name = "NAME")]
    subject: Option<String>,
    /// Only this action
    #[arg(long, value_parser = ACTIONS)]
    action: Option<String>,
    /// Only what this user did
    #[arg(long, value_name = "USER")]
    actor: Option<String>,
    /// Only what this run did
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// From this date or time in UTC, or from this long ago, such as 7d
    #[arg(long, value_name = "WHEN", value_parser = |text: &str| when(text, "00:00:00"))]
    since: Option<Timestamp>,
    /// Up to and including this date or time, or this long ago
    #[arg(long, value_name = "WHEN", value_parser = |text: &str| when(text, "23:59:59.999999"))]
    until: Option<Timestamp>,
    /// Only entries with a higher id, to go on from an earlier export
    #[arg(long, value_name = "ID")]
    after: Option<i64>,
    #[command(flatten)]
    pub format: FormatOption,
}

impl Log {
    pub async fn execute(&self, context: &Context) -> Result<Exit> {
        let format = self.format.choose(context)?;
        let archiver = context.open().await?;
        let width = if format == Format::Table { TABLE_COLUMNS } else { COLUMNS.len() };
        let mut listing = Listing::open(format, json!({}), "entries", plain_columns(&COLUMNS[..width]))?;
        let filled = self.fill(&archiver, &mut listing, format).await;
        let footer = if listing.rows() == 0 { "No entries." } else { "" };
        listing.close(filled, json!({}), footer)
    }

    async fn fill(&self, archiver: &Archiver, listing: &mut Listing, format: Format) -> Result<()> {
        let mut filter = AuditFilter {
            subject: self.subject.clone(),
            action: self.action.clone(),
            actor: self.actor.clone(),
            run: self.run.clone(),
            since: self.since,
            until: self.until,
            after: self.after.unwrap_or(0),
            before: None,
        };
        loop {
            let entries = archiver.log(&filter, PAGE).await?;
            entries.iter().try_for_each(|entry| listing.push(entry, || values(entry, format)))?;
            let Some(last) = entries.get(PAGE - 1) else { return Ok(()) };
            filter.after = last.id;
        }
    }
}

fn values(entry: &AuditEntry, format: Format) -> Vec<Value> {
    let counts = &entry.counts;
    let unless_empty = |text: String| Value::from(Some(text).filter(|text| !text.is_empty()));
    vec![
        entry.id.into(),
        if format == Format::Table { moment(entry.time) } else { entry.time.to_string() }.into(),
        entry.actor.as_str().into(),
        entry.action.as_str().into(),
        entry.subject.clone().into(),
        entry.run.clone().into(),
        count(counts.records),
        entry.reason.clone().into(),
        entry.option.clone().into(),
        unless_empty(by_table(&counts.rows)),
        unless_empty(by_table(&counts.deleted)),
        unless_empty(by_table(&counts.links)),
        unless_empty(entry.record_ids.clone()),
    ]
}

/// A bare date means its `time_of_day`.
fn when(text: &str, time_of_day: &str) -> Result<Timestamp, &'static str> {
    let spellings = [text.to_owned(), format!("{text}Z"), format!("{text}T{time_of_day}Z")];
    let time = spellings.iter().find_map(|spelling| spelling.parse().ok());
    time.or_else(|| Some(text.parse::<Period>().ok()?.before(Timestamp::now())))
        .ok_or("give a date (2024-12-31), a time (2024-12-31 18:00) or a duration (7d)")
}
