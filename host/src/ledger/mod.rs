//! The ledger: runs, their chunks, and where each walk stands.
//!
//! It only schedules. What has moved is decided by the live database, so a ledger may forget anything at any time.
//!
//! ```text
//!  enqueue ─▶ waiting ─ claim ─▶ running ─ finish ─▶ done, error or cancelled
//!                │                  └───── expire ─▶ error (a late finish adds its counts)
//!                └─── cancel ─▶ cancelled
//! ```

mod chunk;
#[cfg(test)]
pub(crate) mod conformance;
mod local;

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;

pub use chunk::{Chunk, ChunkState};
pub(crate) use local::SledLedger;

use crate::model::{Key, Report};

/// Each method is atomic. A transition says its guard in its name, and changes nothing where the guard fails.
#[async_trait]
pub(crate) trait Ledger: Send + Sync {
    /// Records a run and reserves its rules for its operation. Returns the rules that another run has reserved.
    ///
    /// Without `keep_keys`, none of the run's keys, cursors and error texts may reach a disk.
    async fn begin_run(&self, report: &Report, keep_keys: bool) -> Result<Vec<String>>;

    /// Replaces the run's report. One that says why it stopped is the last, and frees the rules.
    async fn save_run_if_open(&self, report: &Report) -> Result<()>;

    /// Where the last pass of the run's operation left this walk.
    async fn cursor(&self, run: &str, rule: &str, walk: &str) -> Result<Option<Key>>;

    async fn set_cursor(&self, run: &str, rule: &str, walk: &str, after: Option<Key>) -> Result<()>;

    /// Adds a waiting chunk for the run's `job`th job.
    async fn enqueue(&self, run: &str, rule: &str, job: usize, keys: Vec<Key>) -> Result<()>;

    /// Waits for one of the seats that all consumers share, wherever they run.
    async fn take_seat(&self) -> Result<Seat>;

    /// Starts the next attempt at the run's oldest waiting chunk.
    async fn claim_if_waiting(&self, run: &str, consumer: u64) -> Result<Option<Claim>>;

    /// Stores the state, counts and error of `chunk`, unless its attempt is not the latest or has finished already.
    /// A chunk that expired takes the counts and stays `error`.
    async fn finish_if_latest(&self, chunk: &Chunk) -> Result<bool>;

    /// Marks as `error`, and returns, the run's chunks that have been running for `limit` by the ledger's clock.
    async fn expire_if_overdue(&self, run: &str, limit: Duration) -> Result<Vec<Chunk>>;

    /// Cancels, and returns, a rule's waiting chunks.
    async fn cancel_if_waiting(&self, run: &str, rule: &str) -> Result<Vec<Chunk>>;

    /// Newest first.
    async fn runs(&self) -> Result<Vec<Report>>;

    /// The newest run's first, and each run's in the order they were queued.
    async fn chunks(&self) -> Result<Vec<Chunk>>;

    /// Removes a rule's keys, cursors and error texts. Counts stay.
    async fn forget(&self, rule: &str) -> Result<()>;
}

/// The right to work on a chunk, until it is dropped.
pub(crate) type Seat = Box<dyn Send + Sync>;

pub(crate) struct Claim {
    pub chunk: Chunk,
    pub job: usize,
    pub keys: Vec<Key>,
}
