//! The account of a run: every candidate is moved, kept with a reason or failed with a cause.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Reasons beyond this many are counted under their code alone, so that a report stays small.
const MOST_REASONS: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    Archive,
    Restore,
    Destroy,
    Erase,
    Compact,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// The run's id.
    pub run: String,
    pub operation: Operation,
    pub started: Timestamp,
    /// `None` while it runs, and when its process died.
    pub ended: Option<Timestamp>,
    /// Why it stopped; `None` while it runs.
    pub stopped: Option<Stop>,
    pub rules: Vec<RuleReport>,
}

impl Report {
    /// The tallies of all its rules, added up.
    pub fn total(&self) -> Tally {
        let mut total = Tally::default();
        self.rules.iter().for_each(|rule| total.add(&rule.tally));
        total
    }

    /// Whether no record failed and no rule was stopped by an error. Kept records are no failure.
    pub fn succeeded(&self) -> bool {
        self.rules.iter().all(|rule| rule.error.is_none() && rule.tally.failed.is_empty())
    }

    /// Notes an error that came after the work itself, and concerns all of it.
    pub(crate) fn fail_rules(&mut self, error: &anyhow::Error) {
        for rule in &mut self.rules {
            rule.error.get_or_insert_with(|| format!("{error:#}"));
        }
    }

    /// Whether it succeeded and came to every candidate.
    pub fn completed(&self) -> bool {
        self.succeeded() && self.stopped == Some(Stop::Finished) && self.rules.iter().all(|rule| !rule.already_running)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    /// No candidates are left.
    Finished,
    /// One pass was asked for, and there may be more candidates.
    PassLimit,
    TimeLimit,
    OutsideWindow,
    Cancelled,
    /// By a signal or the embedder's token, after the chunks under way.
    Interrupted,
    /// Its process died.
    Crashed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RuleReport {
    pub rule: String,
    #[serde(flatten)]
    pub tally: Tally,
    /// Records that the producer queued.
    pub queued: u64,
    pub chunks: u64,
    /// Chunks that ran past `glide.db.archive.chunk.max.process.time`.
    pub overdue_chunks: u64,
    /// Another process was running this rule, so this run left it alone.
    pub already_running: bool,
    /// What stopped the whole rule.
    pub error: Option<String>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    /// Records archived, restored or destroyed, as the operation says.
    pub moved: u64,
    /// Candidates that no longer existed when their turn came: someone else deleted or moved them.
    pub gone: u64,
    pub kept: Vec<Count>,
    pub failed: Vec<Count>,
    /// The rows of the moved records, by table.
    pub rows: BTreeMap<String, u64>,
    /// Rows deleted for good while archiving, by table.
    pub deleted: BTreeMap<String, u64>,
    /// Links cleared while archiving or set again while restoring, by table.
    pub links: BTreeMap<String, u64>,
}

impl Tally {
    pub fn keep(&mut self, reason: Reason, records: u64) {
        count(&mut self.kept, reason, records);
    }

    pub fn fail(&mut self, reason: Reason, records: u64) {
        count(&mut self.failed, reason, records);
    }

    pub fn kept_records(&self) -> u64 {
        self.kept.iter().map(|count| count.records).sum()
    }

    pub fn failed_records(&self) -> u64 {
        self.failed.iter().map(|count| count.records).sum()
    }

    /// Every row that was written or removed.
    pub fn touched_rows(&self) -> u64 {
        [&self.rows, &self.deleted, &self.links].into_iter().flat_map(BTreeMap::values).sum()
    }

    pub fn add(&mut self, other: &Self) {
        self.moved += other.moved;
        self.gone += other.gone;
        other.kept.iter().for_each(|kept| self.keep(kept.reason.clone(), kept.records));
        other.failed.iter().for_each(|failed| self.fail(failed.reason.clone(), failed.records));
        let maps =
            [(&mut self.rows, &other.rows), (&mut self.deleted, &other.deleted), (&mut self.links, &other.links)];
        for (sum, part) in maps {
            for (table, rows) in part {
                *sum.entry(table.clone()).or_default() += rows;
            }
        }
    }
}

fn count(counts: &mut Vec<Count>, mut reason: Reason, records: u64) {
    if records == 0 {
        return;
    }
    if counts.len() >= MOST_REASONS && counts.iter().all(|count| count.reason != reason) {
        reason.message = "other reasons of this kind".to_owned();
    }
    match counts.iter_mut().find(|count| count.reason == reason) {
        Some(count) => count.records += records,
        None => counts.push(Count { reason, records }),
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count {
    #[serde(flatten)]
    pub reason: Reason,
    pub records: u64,
}

/// Why a record stayed where it was.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reason {
    pub code: ReasonCode,
    pub message: String,
}

/// Stable names for programs to match on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ReasonCode {
    /// A plugin said keep.
    Plugin,
    /// A value that decides the matter, such as a date, cannot be read.
    Unreadable,
    /// One of its rows was locked by someone else.
    Locked,
    /// It changed after it was queued or judged.
    Changed,
    /// A row that stays refers to it.
    Referenced,
    Held,
    /// It was restored, and `rearchive_after` has not passed.
    Restored,
    /// The condition reads a column that a plugin changed or that is gone.
    Undecidable,
    /// No rule of the configuration owns it.
    Orphaned,
    /// A live row has its key.
    Conflict,
    /// It refers to a row that is not live.
    MissingParent,
    /// The database or store refused one of its rows.
    Rejected,
    /// A plugin gave an error, trapped, went past a limit or answered nonsense.
    PluginFailed,
    /// It is past the limit on the size of one record.
    TooLarge,
    /// A file that holds it is missing, or not as it was written.
    Damaged,
    /// The run or the rule stopped before its turn.
    Stopped,
    Error,
}

impl ReasonCode {
    pub fn because(self, message: impl Into<String>) -> Reason {
        Reason { code: self, message: message.into() }
    }
}
