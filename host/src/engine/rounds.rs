//! Deferred records get further turns once the walks have ended.
//!
//! Each round goes the opposite way to the last, so that a chain of records comes apart from whichever end is free.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;

use super::Deferred;
use super::producer::{has_room, into_chunks};
use super::run::Run;
use crate::model::{Key, ReasonCode, Tally};

const MOST_DEFERRED: usize = 100_000;

#[derive(Default)]
pub struct Pile(Vec<Piled>);

pub struct Piled {
    pub job: usize,
    /// Its chunk's number and its place there: the order in which it was queued.
    pub place: (u64, usize),
    pub record: Deferred,
}

impl Pile {
    /// Gives the record back if there is no room for it.
    pub fn push(&mut self, piled: Piled) -> Option<Deferred> {
        if self.0.len() >= MOST_DEFERRED {
            return Some(piled.record);
        }
        self.0.push(piled);
        None
    }

    pub fn take(&mut self) -> Vec<Piled> {
        std::mem::take(&mut self.0)
    }
}

impl Run {
    /// Keeps the deferred records of a chunk with these `keys` for the next round. Counts those that find no room.
    pub fn pile_up(&self, job: usize, chunk: u64, keys: &[Key], deferred: Vec<Deferred>) -> Tally {
        let mut overflow = Tally::default();
        if !deferred.is_empty() {
            let places: HashMap<_, _> = keys.iter().zip(0..).collect();
            let mut state = self.state();
            for record in deferred {
                let place = (chunk, places.get(&record.key).copied().unwrap_or(0));
                state
                    .deferred
                    .push(Piled { job, place, record })
                    .into_iter()
                    .for_each(|left| left.count(&mut overflow));
            }
        }
        overflow
    }
}

pub async fn retry_deferred(run: &Run) -> Result<()> {
    let mut alone = false;
    while !run.halt.is_cancelled() {
        let before = run.report().total().moved;
        let tried = round(run, alone).await?;
        let moved = run.report().total().moved - before;
        let contended = |piled: &Piled| matches!(piled.record.reason.code, ReasonCode::Locked | ReasonCode::Changed);
        // The records of a rule that has stopped, or that another run has taken over, get no turn.
        if tried == 0 || moved == 0 && (alone || !run.state().deferred.0.iter().any(contended)) {
            break;
        }
        // Our own consumers lock each other out, and overtake each other on a chain. One at a time does neither.
        alone |= moved * 2 < tried;
    }
    Ok(())
}

/// Queues the pile again, waits for the outcome, and tells how many records that was.
async fn round(run: &Run, alone: bool) -> Result<u64> {
    let mut pile = run.state().deferred.take();
    let stopped: Vec<_> = pile.extract_if(.., |piled| !run.is_active(run.jobs[piled.job].rule)).collect();
    run.state().deferred.0.extend(stopped);
    pile.sort_by_key(|piled| std::cmp::Reverse(piled.place));
    let tried = pile.len() as u64;

    let mut by_job = BTreeMap::<usize, Vec<Piled>>::new();
    pile.into_iter().for_each(|piled| by_job.entry(piled.job).or_default().push(piled));
    for (job, mut records) in by_job {
        let keys: Vec<Key> = records.iter().map(|piled| piled.record.key.clone()).collect();
        let mut queued = 0;
        for chunk in into_chunks(run, keys) {
            let room = run.until(|state| if alone { state.queue.is_empty() } else { has_room(run, state) }).await;
            if !room || !run.is_active(run.jobs[job].rule) {
                break;
            }
            queued += chunk.len();
            run.enqueue(job, chunk, true).await?;
        }
        run.state().deferred.0.extend(records.drain(queued..));
    }
    run.until(|state| state.queue.is_empty()).await;
    Ok(tried)
}
