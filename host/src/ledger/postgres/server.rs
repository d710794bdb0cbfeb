//! The ledger's transactions. All take one advisory lock, so they happen one after the other and never deadlock.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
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

/// For a node that freezes while it has the lock, and so holds up all others.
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

    /// Runs the statements in one transaction, and gives the rows of each.
    pub async fn write<const N: usize>(&self, statements: [Sql; N]) -> Result<[Vec<Row>; N]> {
        self.transact(|session| Box::pin(run_all(session, statements.clone()))).await
    }

    /// Calls `work` in a transaction, and again after a passing fault. It makes the tables if they are missing.
    pub async fn transact<T>(
        &self,
        work: impl for<'a> Fn(&'a mut dyn Session) -> BoxFuture<'a, Result<T>> + Sync,
    ) -> Result<T> {
        loop {
            match self.patiently(|| self.try_once(&work)).await? {
                Some(value) => return Ok(value),
                None => self.patiently(|| self.create_tables()).await?,
            }
        }
    }

    /// As [`write`](Self::write) for those who only look: it creates nothing.
    pub async fn look<const N: usize>(&self, statements: [Sql; N]) -> Result<[Vec<Row>; N]> {
        let look = || async { self.try_once(&|session| Box::pin(run_all(session, statements.clone()))).await };
        Ok(self.patiently(look).await?.unwrap_or([const { Vec::new() }; N]))
    }

    /// Every call to the server goes through here, and so outlasts its restart.
    async fn patiently<T, F: Future<Output = Result<T>>>(&self, call: impl Fn() -> F) -> Result<T> {
        loop {
            match call().await {
                Err(error) if self.is_passing(&error) => sleep(PAUSE).await,
                outcome => return outcome.context("cannot use the ledger that `state` names"),
            }
        }
    }

    /// `None` if a table is missing.
    async fn try_once<T>(
        &self,
        work: &(impl for<'a> Fn(&'a mut dyn Session) -> BoxFuture<'a, Result<T>> + Sync),
    ) -> Result<Option<T>> {
        let transaction = async {
            let mut session = self.database().await?.begin(Mode::Write).await?;
            let entered = session.query(format!("{ENTER}, {}", tables::all_exist()).into()).await?;
            if entered.first().and_then(|row| row.last()?.as_int()) != Some(1) {
                session.rollback().await;
                return Ok(None);
            }
            let value = work(&mut *session).await.map_err(|error| match ErrorKind::of(&error) {
                // The statements are fixed, so a name that is unknown was dropped a moment ago.
                ErrorKind::Config => ErrorKind::Changed.error(format!("{error:#}")),
                _ => error,
            })?;
            session.commit().await?;
            *lock(&self.outage) = None;
            Ok(Some(value))
        };
        let silent = || ErrorKind::Unreachable.error("PostgreSQL did not answer in time");
        timeout(LONGEST_TRY, transaction).await.unwrap_or_else(|_| Err(silent()))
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

async fn run_all<const N: usize>(session: &mut dyn Session, statements: [Sql; N]) -> Result<[Vec<Row>; N]> {
    let mut answers = [const { Vec::new() }; N];
    for (answer, statement) in answers.iter_mut().zip(statements) {
        *answer = session.query(statement).await?;
    }
    Ok(answers)
}
