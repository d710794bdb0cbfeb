//! Calling jobs and controls: panics become errors, and passing faults are tried again.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use tokio::time::Instant;

use super::run::Run;
use crate::model::ErrorKind;

/// How long a fault may last and still count as passing.
const PATIENCE: Duration = Duration::from_secs(30);
/// However long they took. A process that was frozen finds its connection closed and its patience spent.
const FEWEST_TRIES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

pub async fn contain<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(call).catch_unwind().await.unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(anyhow!("internal error, please report it: {}", text.unwrap_or("a panic")))
    })
}

/// The pauses between tries at one thing.
#[derive(Default)]
pub struct Backoff {
    pub tries: u32,
    since: Option<Instant>,
}

impl Backoff {
    /// Notes a failed try that began at `started`. `None` once patience has run out.
    pub fn next(&mut self, started: Instant) -> Option<Duration> {
        let longest = (FIRST_PAUSE * (1 << self.tries.min(10))).min(LONGEST_PAUSE);
        self.tries += 1;
        let patient = self.since.get_or_insert(started).elapsed() < PATIENCE || self.tries < FEWEST_TRIES;
        // Uneven, so that two consumers that have collided do not do so again.
        patient.then(|| longest.mul_f64(0.5 + fastrand::f64() / 2.0))
    }
}

pub fn gave_up(error: anyhow::Error) -> anyhow::Error {
    error.context(format!("gave up after trying for {} s", PATIENCE.as_secs()))
}

/// Calls until it works or the fault is no passing one. `None` if the run halts first.
///
/// Each call is a task, which a halt leaves to end by itself: dropping it could leave a connection mid-statement.
pub async fn patiently<T, F>(run: &Run, mut call: impl FnMut() -> F) -> Result<Option<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<T>> + Send + 'static,
{
    let mut backoff = Backoff::default();
    loop {
        let started = Instant::now();
        let Some(answer) = run.halt.run_until_cancelled(tokio::spawn(contain(call()))).await else { return Ok(None) };
        let error = match answer? {
            Ok(value) => return Ok(Some(value)),
            Err(error) => error,
        };
        if !matches!(ErrorKind::of(&error), ErrorKind::Unreachable | ErrorKind::Locked | ErrorKind::Changed) {
            return Err(error);
        }
        let Some(pause) = backoff.next(started) else { return Err(gave_up(error)) };
        if !run.sleep(pause).await {
            return Ok(None);
        }
    }
}
