//! Where archived rows rest.
//!
//! A [`Store`] takes batches in. A [`Shelf`] is the part of a store that holds the records of one
//! [`Layout`], and is how they are found, read and taken out again.

#![cfg_attr(not(feature = "parquet"), allow(dead_code, unused_imports, reason = "only files are staged"))]

mod damage;
#[cfg(feature = "parquet")]
mod parquet;
mod table;

use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use jiff::Timestamp;

pub use self::damage::Damage;
use crate::config::{Config, TABLE_STORE};
use crate::database::{Database, Picked, Session, Sql};
use crate::model::{
    Census, Column, Condition, ErrorKind, Layout, RecordId, Row, Share, Table, TableName, Tally, Value,
};

/// What a store is opened with. It then serves one command.
pub struct Surroundings<'a> {
    pub config: &'a Config,
    pub database: &'a Arc<dyn Database>,
    pub run: &'a str,
    pub damage: &'a Arc<Damage>,
}

/// The store that a rule or a layout names. Touches nothing.
pub fn open(name: &str, surroundings: &Surroundings<'_>) -> Result<Arc<dyn Store>> {
    let Surroundings { config, database, .. } = surroundings;
    match config.locate(name) {
        _ if name == TABLE_STORE => Ok(Arc::new(table::TableStore::new(database, config.properties.debug))),
        #[cfg(feature = "parquet")]
        Some(location) => Ok(Arc::new(parquet::ParquetStore::open(name, &location, surroundings)?)),
        #[cfg(not(feature = "parquet"))]
        Some(_) => Err(ErrorKind::Refused.error("this rowvault was built without the feature \"parquet\"")),
        None => Err(ErrorKind::Refused.error(format!(
            "records were archived in the store {name:?}: put [stores.{name}] back in the configuration"
        ))),
    }
}

#[async_trait]
pub trait Store: Send + Sync {
    /// Changes nothing. Fails if the layout's rows could not be kept exactly, and otherwise gives
    /// each of its tables that has an archive already, with that archive's name.
    async fn survey(&self, layout: &Layout) -> Result<Vec<(TableName, String)>>;

    /// Makes room for the layout's rows. `sources` are its tables as they are live.
    async fn prepare(&self, layout: &Layout, sources: &[&Table]) -> Result<Intake>;

    async fn shelf(&self, layout: &Layout) -> Result<Box<dyn Shelf>>;

    /// A sentence for each thing in the live database that none of `layouts`, which are all of its own, accounts for.
    async fn strays(&self, _session: &mut dyn Session, _layouts: &[&Layout]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    // The rest is for a store that lies outside the database, and so does not change with its commits.

    /// Checks every byte. Changes nothing.
    async fn inspect(&self, _layouts: &[&Layout]) -> Result<Inspection> {
        Ok(Inspection::default())
    }

    /// Fails as `Refused` unless this database may change the store.
    async fn check_owner(&self) -> Result<()> {
        Ok(())
    }

    /// Makes this database the store's owner.
    async fn adopt(&self) -> Result<()> {
        Ok(())
    }

    /// Brings the files of these layouts into agreement with the catalog. Gives warnings.
    async fn settle(&self, _layouts: &[&Layout], _settling: Settling) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// What it would take to leave the layout with few files.
    async fn merges(&self, _layout: &Layout) -> Result<Vec<Box<dyn Merge>>> {
        Ok(Vec::new())
    }
}

#[derive(Default)]
pub struct Inspection {
    pub files: u64,
    /// Files that a command has yet to publish, rewrite or remove.
    pub unsettled: u64,
    /// Each with its rule.
    pub damaged: Vec<(String, String)>,
    pub strays: Vec<String>,
    /// Why this database may not change the store.
    pub disowned: Option<String>,
}

#[derive(Clone, Copy)]
pub struct Settling {
    /// The command has done its work, and stages nothing more.
    pub last: bool,
    /// Merge small files, where there are many.
    pub merge: bool,
    /// Remove all that is staged, at the price of another try for whoever is staging it.
    pub sweep: bool,
}

#[async_trait]
pub trait Merge: Send + Sync {
    /// Counts as moved the records that are now in another file.
    async fn carry_out(&self) -> Result<Tally>;
}

/// A store that is ready for the batches of one layout.
pub enum Intake {
    /// It copies rows inside the move's transaction.
    Direct(Box<dyn Copier>),
    /// It is handed the rows beforehand: [`Stager`], then [`Draft`], then [`Staged`].
    Staged(Box<dyn Stager>),
}

#[async_trait]
pub trait Copier: Send + Sync {
    /// Keeps the batch if, and only if, the session's transaction commits.
    async fn copy(&self, session: &mut dyn Session, batch: Batch<'_>) -> Result<Receipt>;

    /// The `insert` of a [sweep](crate::database::Sweep) of the rule's own table, whose rows are the records of `batch`.
    fn insert_swept(&self, table: &Table, batch: i64, archived_at: Timestamp) -> Result<Sql>;
}

#[async_trait]
pub trait Stager: Send + Sync {
    /// Announces the batch's files. The session must commit before they are written.
    async fn register(&self, session: &mut dyn Session, batch: i64) -> Result<Box<dyn Draft>>;
}

#[async_trait]
pub trait Draft: Send {
    /// Writes the rows where no reader looks, makes them durable and reads them back.
    async fn write(self: Box<Self>, tables: Vec<Rows<'_>>, archived_at: Timestamp) -> Result<Box<dyn Staged>>;
}

#[async_trait]
pub trait Staged: Send {
    /// Keeps the batch, which `share` counts, if and only if the session's transaction commits.
    async fn commit(self: Box<Self>, session: &mut dyn Session, share: &Share) -> Result<Receipt>;
}

/// The rows of one table as they are to be archived, at least one, in the order of their owners.
pub struct Rows<'a> {
    /// Of the table in the layout.
    pub place: usize,
    /// Each row's record, and its number in it.
    pub owners: Vec<(RecordId, i64)>,
    /// For each of the table's columns, a value for each row.
    pub columns: Vec<Vec<&'a Value>>,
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
    pub changed: Vec<Vec<Value>>,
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

/// Some columns of the rows that pass a filter.
pub struct Need {
    pub filter: Filter,
    pub columns: Vec<String>,
}

/// What was read ahead stays in memory until this is dropped.
#[derive(Default)]
pub struct Fetched {
    /// What is wrong with a file, and the records that cannot be read because of it.
    pub damaged: Vec<(String, Vec<RecordId>)>,
    /// It was too much to keep it all.
    partly: bool,
    in_hand: Vec<Box<dyn Send + Sync>>,
}

impl Fetched {
    /// Refuses a transaction of several records that could not all be kept in hand.
    pub fn for_transaction(self, records: usize) -> Result<Self> {
        if self.partly && records > 1 {
            Err(ErrorKind::TooLarge.error("too much for one transaction"))
        } else {
            Ok(self)
        }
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

    /// Reads ahead, so that a transaction on these records need not wait for the store while it has locks.
    async fn fetch(&self, _session: &mut dyn Session, _needs: &[Need], _records: &[RecordId]) -> Result<Fetched> {
        Ok(Fetched::default())
    }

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

    async fn source(&self, session: &mut dyn Session, place: usize, records: &[RecordId]) -> Result<Source>;

    /// Takes claimed records out if, and only if, the transaction commits. `census` is their measure.
    async fn remove(&self, session: &mut dyn Session, records: &[RecordId], census: &Census) -> Result<()>;

    /// Counts all that is really here.
    async fn census(&self, session: &mut dyn Session) -> Result<Census>;
}
