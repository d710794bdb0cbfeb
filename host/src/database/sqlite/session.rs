//! Transactions, with each call carried to a thread that may block.

use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use tokio::sync::OwnedMutexGuard;

use super::connection::Connection;
use super::describe;
use super::dialect::SqliteDialect;
use super::writer::Writer;
use crate::database::pool::Pool;
use crate::database::{Mode, Session, Sql, render};
use crate::model::{Column, ErrorKind, Key, Row, Table, TableName};

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// A borrowed connection. Dropping it, on whatever thread, rolls back and gives it back.
pub enum Link {
    Writer(OwnedMutexGuard<Writer>),
    Reader(Option<Connection>, Arc<Pool<Connection>>),
}

impl Link {
    pub fn begin(&mut self) -> Result<()> {
        match self {
            Self::Writer(writer) => writer.begin(),
            Self::Reader(..) => self.connection().batch("BEGIN"),
        }
    }

    fn connection(&mut self) -> &mut Connection {
        match self {
            Self::Writer(writer) => &mut writer.connection,
            Self::Reader(connection, _) => connection.as_mut().expect("only `drop` takes the connection"),
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        match self {
            Self::Writer(writer) => writer.release(),
            Self::Reader(connection, pool) => {
                let clean =
                    |connection: &Connection| !connection.in_transaction() || connection.batch("ROLLBACK").is_ok();
                connection.take().filter(clean).into_iter().for_each(|connection| pool.put(connection));
            }
        }
    }
}

/// Goes to the back of the writer's queue, so that the sessions in it share the commit.
async fn commit_together(mut link: Link) -> Result<()> {
    let Link::Writer(writer) = &mut link else { return Ok(()) };
    let (queue, fate) = (Arc::clone(OwnedMutexGuard::mutex(writer)), writer.accept()?);
    drop(link);
    let mut writer = queue.lock_owned().await;
    blocking(move || {
        if fate.get().is_none() {
            writer.commit();
        }
        Ok(fate.get().context("the commit was not made")?.clone()?)
    })
    .await
}

pub struct SqliteSession {
    /// Away while a call runs, and for good if that call was cancelled.
    link: Option<Link>,
    mode: Mode,
}

impl SqliteSession {
    pub fn new(link: Link, mode: Mode) -> Self {
        Self { link: Some(link), mode }
    }

    pub async fn with<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let ended = || ErrorKind::Other.error("the transaction has already been rolled back");
        let mut link = self.link.take().ok_or_else(ended)?;
        // Some errors end the transaction, after which each statement would commit on its own.
        if self.mode != Mode::Glance && !link.connection().in_transaction() {
            return Err(ended());
        }
        let (outcome, link) = blocking(move || Ok((work(link.connection()), link))).await?;
        self.link = Some(link);
        outcome
    }
}

#[async_trait]
impl Session for SqliteSession {
    async fn query(&mut self, sql: Sql) -> Result<Vec<Row>> {
        self.with(move |connection| connection.query(&sql)).await
    }

    async fn query_all(&mut self, queries: Vec<Sql>) -> Result<Vec<Vec<Row>>> {
        self.with(move |connection| queries.iter().map(|sql| connection.query(sql)).collect()).await
    }

    async fn execute(&mut self, sql: Sql) -> Result<u64> {
        self.with(move |connection| connection.execute(&sql)).await
    }

    async fn execute_together(&mut self, statements: Vec<Sql>) -> Result<Vec<u64>> {
        self.with(move |connection| statements.iter().map(|sql| connection.execute(sql)).collect()).await
    }

    async fn insert_id(&mut self, insert: Sql) -> Result<i64> {
        self.with(move |connection| connection.execute(&insert).map(|_| connection.last_id())).await
    }

    async fn walk(
        &mut self,
        table: &Table,
        columns: &[Column],
        filter: &Sql,
        after: Option<&Key>,
        limit: usize,
    ) -> Result<Vec<Key>> {
        let filter = render::walk_filter(table, columns, filter, after);
        render::walk(self, &SqliteDialect, table, columns, &filter, after, limit).await
    }

    async fn pin(&mut self, tables: &[&Table]) -> Result<bool> {
        let tables: Vec<_> = tables.iter().map(|table| (table.name.clone(), table.stamp.clone())).collect();
        self.with(move |connection| {
            let version = connection.int("PRAGMA schema_version")?;
            if connection.stamps.0 != version {
                connection.stamps = (version, Default::default());
            }
            for (name, stamp) in tables {
                if !connection.stamps.1.contains_key(&name) {
                    let now = describe::table(connection, &name)?.map(|table| table.stamp);
                    connection.stamps.1.insert(name.clone(), now);
                }
                if connection.stamps.1[&name] != Some(stamp) {
                    return Ok(false);
                }
            }
            Ok(true)
        })
        .await
    }

    /// A write transaction already keeps every other one out.
    async fn gate(&mut self, _: &TableName, _: bool) -> Result<()> {
        Ok(())
    }

    /// SQLite raises `sqlite_sequence` on any insert of a higher key.
    async fn advance_sequences(&mut self, _: &Table) -> Result<()> {
        Ok(())
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        let link = self.link.take().context("the transaction has already been rolled back")?;
        // A task of its own, since accepted work holds the write lock until somebody commits it.
        tokio::spawn(commit_together(link)).await?
    }

    async fn rollback(self: Box<Self>) {
        if self.mode == Mode::Write {
            let _ = tokio::task::spawn_blocking(move || drop(self)).await;
        }
    }
}
