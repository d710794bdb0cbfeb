//! How a batch was archived, as the catalog remembers it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::{Column, Retention, TableName};

/// A record's id is its batch's times this, plus its place in the batch, from 1.
pub const RECORDS_PER_BATCH: i64 = 1_000_000;

/// `_rv_record`: unique to one archiving of one record, because keys get reused.
pub type RecordId = i64;

pub fn batch_of(record: RecordId) -> i64 {
    record / RECORDS_PER_BATCH
}

/// The ids of the records of a batch that has `count` of them.
pub fn record_ids(batch: i64, count: usize) -> Vec<RecordId> {
    (1..=count as i64).map(|n| batch * RECORDS_PER_BATCH + n).collect()
}

/// The ids that records of the batches `first` to `last` can have.
pub fn records_of(first: i64, last: i64) -> RangeInclusive<RecordId> {
    first * RECORDS_PER_BATCH..=(last + 1) * RECORDS_PER_BATCH - 1
}

/// All that is needed to read a batch back, whatever has since become of the rule and the schema.
/// Batches that were made alike share one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    /// The catalog's number for it; 0 until it has one.
    #[serde(skip)]
    pub id: i64,
    pub rule: String,
    pub store: String,
    /// The tables whose rows are archived, the rule's own first.
    pub tables: Vec<TableLayout>,
    pub relations: Vec<RelationLayout>,
    pub retention: Option<Retention>,
    /// The SHA-256 of each plugin that had a say.
    pub plugins: BTreeMap<String, String>,
    /// The columns by which a restored record is known again: its key and what the rule selects on.
    pub witness: Vec<String>,
}

impl Layout {
    pub fn root(&self) -> &TableLayout {
        &self.tables[0]
    }

    /// The places in `tables` that hold rows of `table`.
    pub fn places_of<'a>(&'a self, table: &'a TableName) -> impl Iterator<Item = usize> + 'a {
        (0..self.tables.len()).filter(|&place| self.tables[place].is_known_as(table))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableLayout {
    pub name: TableName,
    /// See [`Table::aliases`](super::Table::aliases).
    pub aliases: Vec<TableName>,
    pub columns: Vec<Column>,
    /// Empty for a table that has none.
    pub key: Vec<String>,
    /// Columns that a plugin was allowed to change.
    pub changed: Vec<String>,
}

impl TableLayout {
    pub fn is_known_as(&self, table: &TableName) -> bool {
        self.name == *table || self.aliases.contains(table)
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// Whether the archive has this column's values as they were.
    pub fn has_intact(&self, name: &str) -> bool {
        self.column(name).is_some() && !self.changed.iter().any(|changed| changed == name)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RelationLayout {
    pub child: TableName,
    pub columns: Vec<String>,
    pub parent: TableName,
    pub references: Vec<String>,
    pub action: Action,
    /// For `clear`: the columns by which a row of the child is found again.
    pub key: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Move with the record.
    Archive,
    /// Set the link to NULL, and set it again on restore.
    Clear,
    /// Drop for good.
    Delete,
    /// A record that has such rows stays live.
    Keep,
}

/// Some records of one batch, counted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Share {
    pub records: u64,
    /// Their rows in each of the layout's tables.
    pub rows: Vec<u64>,
}

/// Records of one layout, counted by batch.
pub type Census = BTreeMap<i64, Share>;
