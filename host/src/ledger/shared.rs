//! What a ledger adds so that several nodes can work on one run.
//!
//! An open run and a claimed chunk are each held on a *lease*, which their node renews. A run whose lease lapses has
//! crashed, and its rules are free. A chunk whose lease lapses gives up its seat and waits for another attempt.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Chunk, Claim, Deferred, scrub};
use crate::model::{Operation, Tally};

/// In a shared ledger `begin_run` and the claims each start a lease, of a second or more. A run that is begun again
/// keeps its chunks and hand-ins, and reserves those of its rules that are not `already_running`.
#[async_trait]
pub trait SharedLedger: Send + Sync {
    /// The open runs, oldest first.
    async fn offers(&self) -> Result<Vec<Offer>>;

    /// As [`claim_if_waiting`](super::Ledger::claim_if_waiting), among the chunks of `rules` whose keys it has.
    async fn claim_to_help(&self, run: &str, rules: &[String], consumer: u64) -> Result<Option<Claim>>;

    /// Finishes `chunk` if its attempt is the latest, and in any case keeps `hand_in` for the run's producer.
    async fn hand_in(&self, chunk: &Chunk, hand_in: &HandIn) -> Result<()>;

    /// Lets the leases that have not lapsed end `lease` from now: those of the chunks that this node has `held`, and
    /// the run's if this node is `producing`. The producer also takes the hand-ins.
    async fn check_in(&self, run: &str, producing: bool, held: &[u64], lease: Duration) -> Result<Standing>;
}

/// How a run is to be kept, and what another node must know to help with it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    /// Without it, none of the run's keys, cursors and error texts may reach a disk, so nobody can help.
    pub keep_keys: bool,
    /// The moment that records are judged against.
    pub now: Timestamp,
    /// Whether it is meant to go on until the backlog is gone.
    pub drains: bool,
    pub reason: Option<String>,
    /// For each rule that can be helped with, a digest of all that decides what happens to a record.
    pub fingerprints: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Offer {
    pub run: String,
    pub operation: Operation,
    /// The rules that it has reserved.
    pub rules: Vec<String>,
    pub terms: Terms,
}

/// A run at one moment. A chunk that is in neither list has ended, or the ledger has lost it.
#[derive(Debug, Default)]
pub struct Standing {
    pub open: bool,
    pub waiting: Vec<u64>,
    /// Claimed and not finished, overdue or not.
    pub claimed: Vec<u64>,
    pub hand_ins: Vec<HandIn>,
}

/// What a helping node made of a chunk.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HandIn {
    pub chunk: u64,
    /// The start of its attempt, which names the attempt even in a ledger that was rolled back.
    pub started: Timestamp,
    pub rule: String,
    pub tally: Tally,
    pub deferred: Vec<Deferred>,
}

impl HandIn {
    /// Removes its keys and texts. Counts stay.
    pub fn scrub(&mut self) {
        self.deferred.drain(..).for_each(|record| record.count(&mut self.tally));
        scrub::tally(&mut self.tally);
    }
}
