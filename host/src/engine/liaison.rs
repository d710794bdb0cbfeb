//! The liaison keeps a run in touch with a shared ledger: it renews the leases, and learns what other nodes have done.
//!
//! The producer's own queue is what counts. The ledger may have lost a chunk or the whole run, or may bring back what
//! is long settled; the first is put back, and the second is counted no second time.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::queue::Place;
use super::run::{Role, Run};
use crate::ledger::{HandIn, SharedLedger, Standing};
use crate::model::{Stop, Tally};

pub const INTERVAL: Duration = Duration::from_millis(100);
/// How many attempts are remembered as counted.
const MOST_COUNTED: usize = 100_000;

/// Runs until it is aborted, since chunks are still under way after the halt.
pub async fn keep_in_touch(run: Arc<Run>) {
    let Some(ledger) = run.ledger.shared() else { return };
    let mut counted = BTreeSet::new();
    loop {
        if let Err(error) = check_in(&run, ledger, &mut counted).await {
            run.stop_all_rules(&error);
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn check_in(run: &Run, ledger: &dyn SharedLedger, counted: &mut BTreeSet<(Timestamp, u64)>) -> Result<()> {
    // Only of chunks that the ledger had before it was asked can its silence mean anything.
    let (held, sent): (Vec<u64>, Vec<u64>) = {
        let state = run.state();
        let sent =
            state.queue.open.iter().filter(|(_, chunk)| matches!(chunk.place, Place::Waiting | Place::Elsewhere));
        (state.held.keys().copied().collect(), sent.map(|(id, _)| *id).collect())
    };
    let Standing { open, waiting, claimed, hand_ins } =
        ledger.check_in(&run.id, run.role == Role::Producer, &held, run.properties.lease()).await?;
    if run.role == Role::Helper {
        run.update(|state| state.on_offer = !waiting.is_empty());
        if !open {
            run.stop(Stop::Finished);
        }
        return Ok(());
    }

    for hand_in in hand_ins.into_iter().filter(|hand_in| counted.insert((hand_in.started, hand_in.chunk))) {
        count(run, hand_in);
    }
    while counted.len() > MOST_COUNTED {
        counted.pop_first();
    }
    if !open {
        tracing::warn!("the ledger had lost run {}, or given it up for dead; it is entered again", run.id);
        run.reserve_rules().await?;
    }
    let (waiting, claimed) = (HashSet::<u64>::from_iter(waiting), HashSet::<u64>::from_iter(claimed));
    for id in sent {
        let place = match (waiting.contains(&id), claimed.contains(&id)) {
            (true, _) => Place::Waiting,
            (_, true) => Place::Elsewhere,
            _ => Place::Unsent,
        };
        let Some(job) = run.update(|state| Some(state.queue.put(id, place)?.job)) else { continue };
        match place {
            Place::Unsent if run.is_active(run.jobs[job].rule) => run.send(id).await?,
            Place::Unsent => run.give_up(id),
            _ => {}
        }
    }
    Ok(())
}

/// The first attempt to come back settles a chunk. Of any other only what it moved is news.
fn count(run: &Run, HandIn { chunk, rule, tally, deferred, .. }: HandIn) {
    let Some(rule) = run.report().rules.iter().position(|report| report.rule == rule) else { return };
    // It stays in the queue until it is counted, or the producer could end a round without its deferred records.
    let Some(queued) = run.state().queue.put(chunk, Place::Here).cloned() else {
        run.state().moved_twice[rule] += tally.moved;
        let moved = Tally { gone: 0, kept: Vec::new(), failed: Vec::new(), ..tally };
        return run.account(rule, |report| report.tally.add(&moved));
    };
    let mut overflow = run.pile_up(queued.job, chunk, &queued.keys, deferred);
    run.tell_counted(rule, &overflow);
    overflow.add(&tally);
    run.account(rule, |report| report.tally.add(&overflow));
    run.update(|state| {
        state.reach(queued.job, chunk, &queued.keys);
        state.queue.open.remove(&chunk);
    });
}
