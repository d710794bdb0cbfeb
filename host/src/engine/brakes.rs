//! What is asked before each chunk: the time limit, the window, and the operators' signal.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use tokio::time::Instant;

use super::retry::patiently;
use super::run::Run;
use super::{Progress, Signal};
use crate::ledger::Seat;
use crate::model::Stop;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Halts the run if its time is up or the window is shut, and tells whether it goes on.
pub fn in_time(run: &Run) -> bool {
    if run.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
        run.stop(Stop::TimeLimit);
    }
    if run.limits.window.as_ref().is_some_and(|window| !window.contains(Timestamp::now())) {
        run.stop(Stop::OutsideWindow);
    }
    !run.halt.is_cancelled()
}

/// Waits until a chunk may start. `None` if the run halts first.
pub async fn clearance(run: &Run) -> Result<Option<Seat>> {
    while in_time(run) {
        // The seat comes first, or the signal would be as old as the wait for it.
        let Some(seat) = run.halt.run_until_cancelled(run.ledger.take_seat()).await.transpose()? else { break };
        let signal = patiently(run, || {
            let control = run.control.clone();
            async move { control.signal().await }
        });
        match signal.await.context("cannot tell whether runs are paused")? {
            Some(Signal::Go) => {
                announce(run, None);
                return Ok(in_time(run).then_some(seat));
            }
            Some(Signal::Wait(reason)) => {
                drop(seat);
                announce(run, Some(reason));
                run.sleep(POLL_INTERVAL).await;
            }
            Some(Signal::Cancel) => run.stop(Stop::Cancelled),
            None => break,
        }
    }
    Ok(None)
}

/// Tells the user of a change once, however many consumers notice it.
fn announce(run: &Run, reason: Option<String>) {
    let mut state = run.state();
    if state.waiting_for != reason {
        state.waiting_for.clone_from(&reason);
        run.tell(reason.map_or(Progress::Resumed, Progress::Waiting));
    }
}
