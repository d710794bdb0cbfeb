//! Where archived rows rest.
//!
//! A [`Store`] takes batches in. A [`Shelf`] is the part of a store that holds the records of one
//! [`Layout`], and is how they are found, read and taken out again.

mod table;

use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use jiff::Timestamp;

use crate::database::{Database, Picked, Session, Sql};
use crate::model::{Census, Column, Condition, ErrorKind, Layout, RecordId, Row, Table, TableName};

/// The store that a rule or a layout names.
pub fn open(name: &str, database: &Arc<dyn Database>, debug: bool) -> Result<Box<dyn Store>> {
    match name {
        "table" => Ok(Box::new(table::TableStore::new(database, debug))),
        _ => Err(ErrorKind::Refused.error(format!("this rowvault does not know the store {name:?}"))),
    }
}

#[async_trait]
pub trait Store: Send + Sync {
    /// Changes nothing. Fails if the layout's rows could not be kept exactly, and otherwise gives
    /// each of its tables that has an archive already, with that archive's name.
    async fn survey(&self, layout: &Layout) -> Result<Vec<(TableName, String)>>;

    /// Makes room for the layout's rows. `sources` are its tables as they are live.
    async fn prepare(&self, layout: &Layout, sources: &[&Table]) -> Result<Box<dyn Intake>>;

    async fn shelf(&self, layout: &Layout) -> Result<Box<dyn Shelf>>;

    /// A sentence for each thing in the store that none of `layouts`, which are all of its own, accounts for.
    async fn strays(&self, session: &mut dyn Session, layouts: &[&Layout]) -> Result<Vec<String>>;
}

/// A store that is ready for the batches of one layout.
#[async_trait]
pub trait Intake: Send + Sync {
    /// Keeps the batch if, and only if, the session's transaction commits.
    async fn copy(&self, session: &mut dyn Session, batch: Batch<'_>) -> Result<Receipt>;
}

pub struct Batch<'a> {
    pub archived_at: Timestamp,
    pub parts: Vec<BatchPart<'a>>,
}

/// The rows of one table, locked in the live database.
pub struct BatchPart<'a> {
    /// Of the table in the layout.
    pub place: usize,
    /// With no cargo.
    pub rows: Picked<'a>,
    /// How many rows those addresses stand for.
    pub count: u64,
    /// Each row's record, and its number in it. The record's own row is number 0.
    pub owners: Vec<(RecordId, i64)>,
    /// For each of the table's changed columns, the values to keep in place of the live ones.
    pub changed: Vec<Vec<crate::model::Value>>,
}

/// Proof that rows may be removed from the live tables in this transaction.
#[must_use]
pub struct Receipt(());

impl Receipt {
    /// A purge keeps nothing, by its rule's express word.
    pub fn for_purge() -> Self {
        Self(())
    }
}

/// Picks the records that have a row that passes a condition.
#[derive(Clone, Debug)]
pub struct Filter {
    /// Of the table in the layout.
    pub place: usize,
    /// Look only at each record's own row, where its table may hold related rows as well.
    pub root_only: bool,
    /// On columns that the layout has.
    pub condition: Condition,
}

impl Filter {
    /// On each record's own row.
    pub fn root(condition: Condition) -> Self {
        Self { place: 0, root_only: true, condition }
    }
}

/// An archived row, in some of its columns.
pub struct ArchivedRow {
    pub record: RecordId,
    pub values: Row,
}

/// Archived rows as the live database can select them.
pub struct Source {
    /// A `SELECT` of `_rv_record` and of `columns`, under their names.
    pub select: Sql,
    /// The layout's columns, in the types that they are selected as.
    pub columns: Vec<Column>,
}

/// Lists of records are ascending and not empty.
#[async_trait]
pub trait Shelf: Send + Sync {
    /// The first `limit` records within `span` that pass any of the filters.
    async fn find(
        &self,
        session: &mut dyn Session,
        filters: &[Filter],
        span: RangeInclusive<RecordId>,
        limit: usize,
    ) -> Result<Vec<RecordId>>;

    /// How many records within `span` pass any of the filters.
    async fn count(&self, session: &mut dyn Session, filters: &[Filter], span: RangeInclusive<RecordId>)
    -> Result<u64>;

    /// How many rows pass the filter.
    async fn count_rows(&self, session: &mut dyn Session, filter: &Filter) -> Result<u64>;

    /// Those of `records` that pass any of the filters.
    async fn matching(
        &self,
        session: &mut dyn Session,
        filters: &[Filter],
        records: &[RecordId],
    ) -> Result<Vec<RecordId>>;

    /// The rows of `records` that pass the filter, by record and then in their order within it.
    async fn read(
        &self,
        session: &mut dyn Session,
        filter: &Filter,
        records: &[RecordId],
        columns: &[String],
    ) -> Result<Vec<ArchivedRow>>;

    /// Those of `records` that are still here. Nobody else takes them before the transaction ends.
    async fn claim(&self, session: &mut dyn Session, records: &[RecordId]) -> Result<Vec<RecordId>>;

    /// What these records have, and roughly its size in bytes.
    async fn measure(&self, session: &mut dyn Session, records: &[RecordId]) -> Result<(Census, u64)>;

    async fn source(&self, place: usize, records: &[RecordId]) -> Result<Source>;

    /// Takes claimed records out if, and only if, the transaction commits. `census` is their measure.
    async fn remove(&self, session: &mut dyn Session, records: &[RecordId], census: &Census) -> Result<()>;

    /// Counts all that is really here.
    async fn census(&self, session: &mut dyn Session) -> Result<Census>;
}
