//! `rowvault_audit`: who did what, when and why. It holds no values, keys or queries, which can be
//! personal data and would outlive the records they belong to.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Catalog, from_json, int, stamp, text, time, to_json};
use crate::database::{Session, sql};
use crate::model::{RecordId, Row, Tally, Value};

#[derive(Clone, Debug, Serialize)]
pub struct AuditEntry {
    pub id: i64,
    pub time: Timestamp,
    pub actor: String,
    /// `archive`, `purge`, `restore`, `destroy`, `erase`, `hold`, `release`, `pause`, `resume`, `cancel`,
    /// `compact` or `adopt`.
    pub action: String,
    /// The rule, or the name of the hold.
    pub subject: Option<String>,
    pub run: Option<String>,
    pub reason: Option<String>,
    /// The option by which the actor set a safeguard aside: `shorten`, `override-retention` or `unsure-links …`.
    pub option: Option<String>,
    #[serde(flatten)]
    pub counts: Counts,
    /// `_rv_record` values, as ranges: `1000001-1000250,2000007`.
    pub record_ids: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    pub records: u64,
    pub rows: BTreeMap<String, u64>,
    pub deleted: BTreeMap<String, u64>,
    pub links: BTreeMap<String, u64>,
}

impl From<&Tally> for Counts {
    fn from(tally: &Tally) -> Self {
        Self {
            records: tally.moved,
            rows: tally.rows.clone(),
            deleted: tally.deleted.clone(),
            links: tally.links.clone(),
        }
    }
}

/// Which entries to read. What is left out matches all.
#[derive(Clone, Debug, Default)]
pub struct AuditFilter {
    pub subject: Option<String>,
    pub action: Option<String>,
    pub actor: Option<String>,
    pub run: Option<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// Only entries with a higher id: the last of the page before.
    pub after: i64,
    /// Only entries with a lower id, and the newest first: `i64::MAX`, or the last of the page before.
    pub before: Option<i64>,
}

/// Ascending ids as ranges.
pub fn spell_records(records: &[RecordId]) -> String {
    let range = |run: &[RecordId]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    records.chunk_by(|a, b| a + 1 == *b).map(range).collect::<Vec<_>>().join(",")
}

impl Catalog {
    /// Appends `entry`, and gives it its id.
    pub async fn log(&self, session: &mut dyn Session, entry: &mut AuditEntry) -> Result<()> {
        let row = [
            stamp(entry.time),
            entry.actor.as_str().into(),
            entry.action.as_str().into(),
            entry.subject.clone().into(),
            entry.run.clone().into(),
            entry.reason.clone().into(),
            to_json(&entry.counts)?,
            entry.record_ids.as_str().into(),
            entry.option.clone().into(),
        ];
        entry.id = session.insert_id(self.insert(&self.tables.audit, row)).await?;
        Ok(())
    }

    /// Whether the transaction that logged `entry` committed. Another may have got its id if not.
    pub async fn has_logged(&self, session: &mut dyn Session, entry: &AuditEntry) -> Result<bool> {
        let select = sql!["SELECT 1 FROM ", self.name(&self.tables.audit), " WHERE id = ", Value::from(entry.id)];
        Ok(!session.query(sql![select, " AND logged_at = ", stamp(entry.time)]).await?.is_empty())
    }

    /// Whether a run of that id has done anything lately.
    pub async fn knows_run(&self, session: &mut dyn Session, run: &str) -> Result<bool> {
        let table = self.name(&self.tables.audit);
        let recent = format!("SELECT 1 FROM (SELECT run FROM {table} ORDER BY id DESC LIMIT 10000) AS _rv_recent");
        Ok(!session.query(sql![recent, " WHERE run = ", Value::from(run), " LIMIT 1"]).await?.is_empty())
    }

    /// Up to `limit` entries, in the order that `filter` asks for.
    pub async fn read_log(
        &self,
        session: &mut dyn Session,
        filter: &AuditFilter,
        limit: usize,
    ) -> Result<Vec<AuditEntry>> {
        let columns =
            "SELECT id, logged_at, actor, action, subject, run, reason, counts, record_ids, with_option FROM ";
        let mut select = sql![columns, self.name(&self.tables.audit), " WHERE id > ", Value::from(filter.after)];
        let tests = [
            ("subject =", filter.subject.clone().map(Value::from)),
            ("action =", filter.action.clone().map(Value::from)),
            ("actor =", filter.actor.clone().map(Value::from)),
            ("run =", filter.run.clone().map(Value::from)),
            ("logged_at >=", filter.since.map(stamp)),
            ("logged_at <=", filter.until.map(stamp)),
            ("id <", filter.before.map(Value::from)),
        ];
        for (test, value) in tests {
            if let Some(value) = value {
                select.push(sql![" AND ", test, " ", value]);
            }
        }
        let direction = if filter.before.is_some() { "DESC" } else { "ASC" };
        select.push(format!(" ORDER BY id {direction} LIMIT {limit}"));
        let entry = |row: &Row| {
            Ok(AuditEntry {
                id: int(&row[0])?,
                time: time(&row[1])?,
                actor: row[2].to_text().into(),
                action: row[3].to_text().into(),
                subject: text(&row[4]),
                run: text(&row[5]),
                reason: text(&row[6]),
                counts: from_json(&row[7])?,
                record_ids: row[8].to_text().into(),
                option: text(&row[9]),
            })
        };
        session.query(select).await?.iter().map(entry).collect()
    }
}
