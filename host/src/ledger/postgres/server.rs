//! The ledger's transactions. All take one advisory lock, so they happen one after the other and never deadlock.
//!
//! Each is sent whole, with its commit. So a node that is slow or frozen does not keep the others from their leases.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use futures_util::future::BoxFuture;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep, timeout};

use super::tables;
use crate::database::{self, Database, Mode, Options, Session, Sql};
use crate::ledger::lock;
use crate::model::{ErrorKind, Row};

/// How long an outage may last and still count as passing.
const PATIENCE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(200);
/// For one try, against a server that takes connections and does not answer.
const LONGEST_TRY: Duration = Duration::from_secs(15);

/// For a node that freezes with the lock all the same: halfway through sending, or in [`Server::transact`].
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);

/// Commits do not wait for the disk, since the ledger may lose them.
const ENTER: &str = "SELECT set_config('synchronous_commit', 'off', true),
    pg_advisory_xact_lock(hashtextextended('rowvault ledger', 0))";

pub struct Server {
    url: String,
    database: OnceCell<Arc<dyn Database>>,
    /// The first and the latest failure since the last success.
    outage: Mutex<Option<(Instant, Instant)>>,
}

impl Server {
    pub fn new(url: &str) -> Self {
        Self { url: url.to_owned(), database: OnceCell::new(), outage: Mutex::default() }
    }

    /// Runs the statements in one transaction, and gives the rows of each. It makes the tables if they are missing.
    pub async fn write<const N: usize>(&self, statements: [Sql; N]) -> Result<[Vec<Row>; N]> {
        self.with_tables(|| self.submit(&statements)).await
    }

    /// As [`write`](Self::write) for those who only look: it creates nothing.
    pub async fn look<const N: usize>(&self, statements: [Sql; N]) -> Result<[Vec<Row>; N]> {
        let rows = self.patiently(|| self.unless_missing(self.submit(&statements))).await?;
        Ok(rows.unwrap_or([const { Vec::new() }; N]))
    }

    /// As [`write`](Self::write), for the rare `work` whose statements depend on each other's answers.
    pub async fn transact(
        &self,
        work: impl for<'a> Fn(&'a mut dyn Session) -> BoxFuture<'a, Result<()>> + Sync,
    ) -> Result<()> {
        self.with_tables(|| async {
            let mut session = self.database().await?.begin(Mode::Write).await?;
            session.query(ENTER.into()).await?;
            work(&mut *session).await?;
            session.commit().await
        })
        .await
    }

    async fn submit<const N: usize>(&self, statements: &[Sql; N]) -> Result<[Vec<Row>; N]> {
        let all = [ENTER.into()].into_iter().chain(statements.iter().cloned()).collect();
        let mut answers = self.database().await?.submit(all).await?.into_iter().skip(1);
        Ok(std::array::from_fn(|_| answers.next().unwrap_or_default()))
    }

    async fn with_tables<T, F: Future<Output = Result<T>>>(&self, transaction: impl Fn() -> F) -> Result<T> {
        loop {
            match self.patiently(|| self.unless_missing(transaction())).await? {
                Some(value) => return Ok(value),
                None => self.patiently(|| self.create_tables()).await?,
            }
        }
    }

    /// Every call to the server goes through here, and so outlasts its restart.
    async fn patiently<T, F: Future<Output = Result<T>>>(&self, call: impl Fn() -> F) -> Result<T> {
        let silent = |_| Err(ErrorKind::Unreachable.error("PostgreSQL did not answer in time"));
        loop {
            match timeout(LONGEST_TRY, call()).await.unwrap_or_else(silent) {
                Ok(value) => {
                    *lock(&self.outage) = None;
                    return Ok(value);
                }
                Err(error) if self.is_passing(&error) => sleep(PAUSE).await,
                Err(error) => return Err(error.context("cannot use the ledger that `state` names")),
            }
        }
    }

    /// `None` if it failed for want of a table.
    async fn unless_missing<T>(&self, transaction: impl Future<Output = Result<T>>) -> Result<Option<T>> {
        let error = match transaction.await {
            Err(error) if ErrorKind::of(&error) == ErrorKind::Config => error,
            outcome => return outcome.map(Some),
        };
        let [exist] = self.submit(&[format!("SELECT {}", tables::all_exist()).into()]).await?;
        match exist.first().and_then(|row| row[0].as_int()) {
            // The statements are fixed, so the name that was unknown has only just been made.
            Some(1) => Err(ErrorKind::Changed.error(format!("{error:#}"))),
            _ => Ok(None),
        }
    }

    async fn database(&self) -> Result<&Arc<dyn Database>> {
        let options = Options { lock_timeout: Duration::from_secs(10), idle_timeout: IDLE_TIMEOUT, read_only: false };
        self.database.get_or_try_init(|| database::open(&self.url, &options)).await
    }

    async fn create_tables(&self) -> Result<()> {
        tables::create(&**self.database().await?).await
    }

    /// Patience is for the outage and not for each call, so that a run which has to give up can also end. A server
    /// that has never answered gets none: its URL is more likely wrong.
    fn is_passing(&self, error: &anyhow::Error) -> bool {
        let (mut outage, now) = (lock(&self.outage), Instant::now());
        let first = outage.filter(|(_, latest)| now - *latest < PATIENCE).map_or(now, |(first, _)| first);
        *outage = Some((first, now));
        matches!(ErrorKind::of(error), ErrorKind::Unreachable | ErrorKind::Locked | ErrorKind::Changed)
            && self.database.initialized()
            && now - first < PATIENCE
    }
}
