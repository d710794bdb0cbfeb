//! Tells a transaction whose process is busy from one whose process is frozen or cut off.
//!
//! A server ends a transaction that it has not heard of for `idle_timeout`, which frees its locks. Plugin calls and
//! uploads can take longer than that, so a task speaks up for the transaction while its owner is about other things.

use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;

use super::{Mode, Session, Sql, Sweep};
use crate::model::{Column, Key, Row, Table, TableName};

/// So many in each `idle_timeout`, since a busy machine can be late with some.
const BEATS: u32 = 4;

/// `session`, kept open for as long as it is held and this process runs.
pub(super) fn attend(session: impl Session + 'static, mode: Mode, idle_timeout: Duration) -> Box<dyn Session> {
    if mode == Mode::Glance {
        return Box::new(session);
    }
    let session = Arc::new(Mutex::new(Some(session)));
    let heart = tokio::spawn(beat(Arc::downgrade(&session), idle_timeout / BEATS));
    Box::new(Attended { session, heart })
}

async fn beat<S: Session>(session: Weak<Mutex<Option<S>>>, interval: Duration) {
    loop {
        tokio::time::sleep(interval).await;
        let Some(session) = session.upgrade() else { return };
        // One that is in use is being heard of. An error shows again in the owner's next statement.
        if let Ok(mut idle) = session.try_lock()
            && let Some(idle) = &mut *idle
            && idle.query("SELECT 1".into()).await.is_err()
        {
            return;
        }
    }
}

struct Attended<S> {
    /// `None` once it has ended.
    session: Arc<Mutex<Option<S>>>,
    heart: JoinHandle<()>,
}

impl<S> Attended<S> {
    async fn lend(&self) -> tokio::sync::MappedMutexGuard<'_, S> {
        tokio::sync::MutexGuard::map(self.session.lock().await, |session| session.as_mut().expect(ENDED))
    }

    async fn end(&self) -> Box<S> {
        Box::new(self.session.lock().await.take().expect(ENDED))
    }
}

const ENDED: &str = "ending a session consumes it";

impl<S> Drop for Attended<S> {
    fn drop(&mut self) {
        self.heart.abort();
    }
}

#[async_trait]
impl<S: Session + 'static> Session for Attended<S> {
    async fn query(&mut self, sql: Sql) -> Result<Vec<Row>> {
        self.lend().await.query(sql).await
    }

    async fn query_all(&mut self, queries: Vec<Sql>) -> Result<Vec<Vec<Row>>> {
        self.lend().await.query_all(queries).await
    }

    async fn execute(&mut self, sql: Sql) -> Result<u64> {
        self.lend().await.execute(sql).await
    }

    async fn execute_together(&mut self, statements: Vec<Sql>) -> Result<Vec<u64>> {
        self.lend().await.execute_together(statements).await
    }

    async fn pin_to_sweep(&mut self, table: &Table, one_snapshot: bool) -> Result<bool> {
        self.lend().await.pin_to_sweep(table, one_snapshot).await
    }

    async fn sweep(&mut self, sweep: Sweep<'_>) -> Result<Option<Vec<Row>>> {
        self.lend().await.sweep(sweep).await
    }

    async fn insert_id(&mut self, insert: Sql) -> Result<i64> {
        self.lend().await.insert_id(insert).await
    }

    async fn walk(
        &mut self,
        table: &Table,
        columns: &[Column],
        filter: &Sql,
        after: Option<&Key>,
        limit: usize,
    ) -> Result<Vec<Key>> {
        self.lend().await.walk(table, columns, filter, after, limit).await
    }

    async fn pin(&mut self, tables: &[&Table]) -> Result<bool> {
        self.lend().await.pin(tables).await
    }

    async fn gate(&mut self, table: &TableName, exclusive: bool) -> Result<()> {
        self.lend().await.gate(table, exclusive).await
    }

    async fn advance_sequences(&mut self, table: &Table) -> Result<()> {
        self.lend().await.advance_sequences(table).await
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        self.end().await.commit().await
    }

    async fn rollback(self: Box<Self>) {
        self.end().await.rollback().await;
    }
}
