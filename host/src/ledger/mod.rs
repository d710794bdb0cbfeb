//! The ledger: runs, their chunks, and where each walk stands.
//!
//! It only schedules. What has moved is decided by the live database, so a ledger may forget anything at any time.
//!
//! ```text
//!  enqueue ─▶ waiting ─ claim ─▶ running ─ finish ─▶ done, error or cancelled
//!                │                  ├───── expire ─▶ error (a late finish adds its counts)
//!                │                  └───── its lease lapses ─▶ waiting (shared ledgers only)
//!                └─── cancel ─▶ cancelled
//! ```
//!
//! To keep it somewhere else, implement [`Ledger`], pass [`conformance::check`], and hand it to
//! [`Archiver::with_ledger`](crate::Archiver::with_ledger).

mod chunk;
pub mod conformance;
mod local;
mod postgres;
pub mod scrub;
mod shared;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;

pub use chunk::{Chunk, ChunkState, Deferred, keys_as_csv};
pub use local::SledLedger;
pub use postgres::PostgresLedger;
pub use shared::{HandIn, Offer, SharedLedger, Standing, Terms};

pub use crate::model::Key;
use crate::model::Report;

/// Each method is atomic. A transition says its guard in its name, and changes nothing where the guard fails.
///
/// An error stops the run, so a ledger waits out passing faults itself.
#[async_trait]
pub trait Ledger: Send + Sync {
    /// Records a run and reserves its rules for its operation. Returns the rules that another run has reserved.
    async fn begin_run(&self, report: &Report, terms: &Terms) -> Result<Vec<String>>;

    /// Replaces the run's report. One that says why it stopped is the last, and frees the rules.
    async fn save_run_if_open(&self, report: &Report) -> Result<()>;

    /// Where the last pass of the run's operation left this walk.
    async fn cursor(&self, run: &str, rule: &str, walk: &str) -> Result<Option<Key>>;

    async fn set_cursor(&self, run: &str, rule: &str, walk: &str, after: Option<Key>) -> Result<()>;

    /// Adds a waiting chunk. A shared ledger may be given one again, and lets it wait again if it has ended.
    async fn enqueue(&self, run: &str, chunk: NewChunk) -> Result<()>;

    /// Waits for one of the seats that all consumers share, wherever they run. A shared ledger may instead
    /// refuse claims while all are taken.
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

    /// `Some` if other nodes can help with a run.
    fn shared(&self) -> Option<&dyn SharedLedger> {
        None
    }
}

/// The right to work on a chunk, until it is dropped.
pub type Seat = Box<dyn Send + Sync>;

pub struct NewChunk {
    pub id: u64,
    pub rule: String,
    /// Which of the rule's jobs it is for.
    pub job: usize,
    pub keys: Arc<[Key]>,
}

pub struct Claim {
    pub chunk: Chunk,
    pub job: usize,
    /// May be empty where the run keeps no keys, or they were forgotten: the producer has its own.
    pub keys: Arc<[Key]>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
