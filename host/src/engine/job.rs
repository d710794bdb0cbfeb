//! What an operation gives the engine to run.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;

use crate::ledger::Deferred;
use crate::model::{Key, Tally};

/// One rule's part in a run. A rule may have several, one for each table or layout.
#[async_trait]
pub trait Job: Send + Sync {
    fn rule(&self) -> &str;

    /// Names the order that `candidates` walks in. A pass goes on from where the last pass over a
    /// walk of that name ended.
    fn walk(&self) -> String;

    /// Up to `limit` keys after `after`, in order. Fewer means that there are no more.
    async fn candidates(&self, after: Option<&Key>, limit: usize) -> Result<Vec<Key>>;

    /// Deals with the first few of `keys`, at least one, in one transaction. After an error nothing
    /// has changed, and its kind says whether to try again, try fewer or give up.
    async fn process(&self, keys: &[Key]) -> Result<Outcome>;
}

#[derive(Debug, Default)]
pub struct Outcome {
    /// How many of the keys it dealt with.
    pub taken: usize,
    /// What became of them, but for the deferred.
    pub tally: Tally,
    pub deferred: Vec<Deferred>,
}

/// What operators have asked of all runs, wherever they run.
#[async_trait]
pub trait Control: Send + Sync {
    /// Asked before each chunk.
    async fn signal(&self) -> Result<Signal>;

    /// Books `cost` of the time that all writers share under `max_rows_per_second`, and tells how
    /// long to wait until it is paid off.
    async fn book(&self, cost: Duration) -> Result<Duration>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Signal {
    Go,
    /// Paused, or a replica lags: the reason, for the user.
    Wait(String),
    Cancel,
}
