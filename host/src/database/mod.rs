//! The live database: its catalog queries, its dialect and its transactions.
//!
//! A back end holds no part of any algorithm. Every connection pins the settings that could change
//! a result (time zone, date style, float output, quoting, strictness, isolation, durability), and
//! every error carries an [`ErrorKind`](crate::model::ErrorKind) and never a password.

#[cfg(test)]
mod conformance;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod ddl;
mod dense;
mod dialect;
#[cfg(any(feature = "postgres", feature = "mysql"))]
mod heartbeat;
#[cfg(feature = "mysql")]
mod mysql;
mod open;
mod pool;
#[cfg(feature = "postgres")]
mod postgres;
mod render;
mod sql;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(any(feature = "sqlite", feature = "mysql"))]
mod words;

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;

pub use dense::Dense;
pub use dialect::{Cargo, Dialect, Lock, Own, Picked, Reach};
pub use open::{Options, open};
pub(crate) use sql::sql;
pub use sql::{Part, Sql};

use crate::model::{Column, Key, Row, Table, TableName};

#[async_trait]
pub trait Database: Send + Sync {
    fn dialect(&self) -> &dyn Dialect;

    /// Whether a write transaction locks the whole database, so that nothing slow may be done in it.
    fn has_one_writer(&self) -> bool;

    /// Whether a row that a foreign key refers to can be relied on to exist.
    fn enforces_foreign_keys(&self) -> bool {
        true
    }

    /// Whether its sessions can [sweep](Session::sweep).
    fn can_sweep(&self) -> bool {
        false
    }

    /// Takes a connection from the pool, which never makes a caller wait except for the one writer.
    async fn begin(&self, mode: Mode) -> Result<Box<dyn Session>>;

    /// Runs statements as one transaction, and gives the rows of each. PostgreSQL is sent them together with the
    /// commit, so their locks are never held while it waits for this process.
    async fn submit(&self, statements: Vec<Sql>) -> Result<Vec<Vec<Row>>> {
        let (mut session, mut answers) = (self.begin(Mode::Write).await?, Vec::new());
        for statement in statements {
            answers.push(session.query(statement).await?);
        }
        session.commit().await.map(|()| answers)
    }

    /// Every table of a user's that the account can see, without partitions.
    async fn tables(&self) -> Result<Vec<TableSummary>>;

    /// The name of the schema that [`TableName`] leaves out.
    fn default_schema(&self) -> &str;

    /// Whether the other schemas are other applications' databases, and not parts of this one.
    fn schemas_are_databases(&self) -> bool {
        false
    }

    /// `None` when there is no such table. A view or the like is described, with an obstacle.
    async fn describe(&self, table: &TableName) -> Result<Option<Table>>;

    /// Whether [`Self::describe`] would find it.
    async fn exists(&self, table: &TableName) -> Result<bool> {
        Ok(self.describe(table).await?.is_some())
    }

    /// Makes a table that only this account can read, unless one of that name exists.
    /// Several processes may do so at once, as they may the other changes below.
    async fn create_table(&self, table: &NewTable<'_>) -> Result<()>;

    /// Adds a nullable column of `column.sql_type`, unless it is there.
    async fn add_column(&self, table: &TableName, column: &Column) -> Result<()>;

    /// Gives a column the wider `column.sql_type`.
    async fn widen_column(&self, table: &TableName, column: &Column) -> Result<()>;

    /// Indexes columns of a table of rowvault's, as far as their types allow.
    async fn create_index(&self, table: &Table, columns: &[String]) -> Result<()>;

    /// The `GRANT` that this account lacks to create tables in the schema of `table`.
    async fn missing_create_grant(&self, table: &TableName) -> Result<Option<String>>;

    /// How far this server is behind `primary`. An error when it is not replicating.
    async fn replica_lag(&self, primary: &dyn Database) -> Result<Duration>;

    /// Fails as `Refused` if a crash of the server could undo a commit, and this account can do nothing about it.
    #[cfg_attr(not(feature = "parquet"), allow(dead_code, reason = "only files need it"))]
    async fn require_durable_commits(&self) -> Result<()> {
        Ok(())
    }

    /// Tells this database from a copy of it, however it is reached. It holds no secret.
    #[cfg_attr(not(feature = "parquet"), allow(dead_code, reason = "only files have an owner"))]
    async fn identity(&self) -> Result<String>;

    /// Leaves no deleted bytes in files that the host can reach: SQLite's write-ahead log.
    async fn scrub(&self) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// No transaction: each statement reads on its own. Nothing to commit.
    Glance,
    /// A read-only transaction on one snapshot.
    Snapshot,
    /// READ COMMITTED, with a durable commit. What it deletes is overwritten where the database can do that.
    Write,
}

/// A connection, in a transaction unless its mode is `Glance`. Dropping it rolls back at once.
#[async_trait]
pub trait Session: Send {
    async fn query(&mut self, sql: Sql) -> Result<Vec<Row>>;

    /// Several queries, in order and in one round trip where the database allows.
    async fn query_all(&mut self, queries: Vec<Sql>) -> Result<Vec<Vec<Row>>> {
        let mut answers = Vec::new();
        for query in queries {
            answers.push(self.query(query).await?);
        }
        Ok(answers)
    }

    /// The number of rows that the statement itself matched.
    async fn execute(&mut self, sql: Sql) -> Result<u64>;

    /// Runs inserts or deletes on tables whose foreign keys form a cycle, so that no order of the
    /// rows would do. Foreign keys are checked at the end or not at all: the caller has done that.
    async fn execute_together(&mut self, statements: Vec<Sql>) -> Result<Vec<u64>>;

    /// [Pins](Self::pin) a table, in a transaction that has run no query yet. Until the sweep has ended, a wait for a
    /// lock then fails as `Locked` all but at once. With `one_snapshot`, which makes the sweep faster, the transaction
    /// sees nothing that is committed from now on.
    async fn pin_to_sweep(&mut self, _table: &Table, _one_snapshot: bool) -> Result<bool> {
        Ok(false)
    }

    /// Deletes rows, and hands them to the sweep's `insert` or else gives them, in all their columns. `None` unless it
    /// has done so with a row for every key, and then the transaction must not commit.
    async fn sweep(&mut self, _sweep: Sweep<'_>) -> Result<Option<Vec<Row>>> {
        Ok(None)
    }

    /// Inserts one row into a table whose `id` is [`Own::Serial`], and gives that id.
    async fn insert_id(&mut self, insert: Sql) -> Result<i64>;

    /// Up to `limit` distinct values of `columns` among the rows that pass `filter`, in order, from
    /// after `after`. Fewer means that there are no more. A whole walk is linear in the table.
    async fn walk(
        &mut self,
        table: &Table,
        columns: &[Column],
        filter: &Sql,
        after: Option<&Key>,
        limit: usize,
    ) -> Result<Vec<Key>>;

    /// Keeps DDL away from these tables until the transaction ends, and tells whether each still
    /// has the stamp it was described with.
    async fn pin(&mut self, tables: &[&Table]) -> Result<bool>;

    /// Locks `table`, which has one row, until the transaction ends. A stream of shared locks does
    /// not starve an exclusive one, which waits for up to a minute whatever the lock timeout.
    /// A shared lock may be taken as late as just before the next statement, which then has its error.
    async fn gate(&mut self, table: &TableName, exclusive: bool) -> Result<()>;

    /// Moves the table's sequences past its highest values, if they are behind.
    async fn advance_sequences(&mut self, table: &Table) -> Result<()>;

    /// An error of kind `Unreachable` leaves it open whether the transaction committed.
    async fn commit(self: Box<Self>) -> Result<()>;

    /// Ends the transaction, and keeps the connection for another.
    async fn rollback(self: Box<Self>);
}

#[cfg_attr(not(feature = "postgres"), allow(dead_code, reason = "only PostgreSQL sweeps"))]
pub struct Sweep<'a> {
    pub table: &'a Table,
    /// They identify a row. The rows to take have one of `keys` in them, and pass `test`.
    pub columns: &'a [Column],
    pub keys: &'a [Key],
    pub test: Sql,
    /// Selects those rows from the table's bare name. If every key had one, `_rv_n` numbers them from 1.
    pub insert: Option<Sql>,
}

pub struct TableSummary {
    pub name: TableName,
    /// An estimate that costs no scan.
    pub rows: u64,
}

pub struct NewTable<'a> {
    pub name: &'a TableName,
    /// Of these only `name`, `sql_type` and `nullable` count.
    pub columns: &'a [Column],
    /// A `Serial` column is the primary key without being listed here.
    pub primary_key: &'a [&'a str],
    /// The live table that it archives, whose encryption and row-level security it takes on.
    #[cfg_attr(not(any(feature = "postgres", feature = "mysql")), allow(dead_code, reason = "SQLite has neither"))]
    pub source: Option<&'a Table>,
}
