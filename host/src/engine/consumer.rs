//! A consumer claims chunks of any rule and works through each, one transaction at a time.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use tokio::time::Instant;

use super::faults::{Course, HOPELESS_AFTER, Step, Streak};
use super::retry::contain;
use super::rounds::Piled;
use super::run::{Run, RunJob};
use super::{Deferred, Outcome, brakes, watchdog};
use crate::ledger::{Chunk, ChunkState, Claim};
use crate::model::{Key, Reason, Tally};

/// A line of consumers: each retires after `max_batches` chunks, and its successor takes over.
pub async fn consume(run: Arc<Run>) -> Result<()> {
    while !run.halt.is_cancelled() {
        let mut number = None;
        let mut chunks = 0;
        while chunks < run.properties.max_batches.max(1) && run.until(|state| state.waiting_chunks > 0).await {
            let Some(_seat) = brakes::clearance(&run).await? else { break };
            let number = *number.get_or_insert_with(|| {
                let mut state = run.state();
                state.consumers += 1;
                state.consumers
            });
            match run.ledger.claim_if_waiting(&run.id, number).await? {
                Some(claim) => {
                    chunks += 1;
                    serve(&run, claim).await?;
                }
                None => tokio::task::yield_now().await,
            }
        }
        if let Some(number) = number {
            tracing::debug!("consumer {number} retires after {chunks} chunks");
        }
    }
    Ok(())
}

async fn serve(run: &Run, Claim { chunk, job: index, keys }: Claim) -> Result<()> {
    let started = Instant::now();
    run.update(|state| {
        state.waiting_chunks -= 1;
        state.waiting_records -= keys.len();
        if state.reached[index].as_ref().is_none_or(|(latest, _)| *latest < chunk.id) {
            state.reached[index] = keys.last().map(|key| (chunk.id, key.clone()));
        }
    });
    let job = &run.jobs[index];
    let mut turn = Turn { run, job, index, chunk, keys, done: 0, deferred: Vec::new() };
    let places = turn.work().await;
    let chunk = turn.close(places);

    if started.elapsed() >= run.properties.max_process_time {
        watchdog::look(run).await?;
    }
    run.ledger.finish_if_latest(&chunk).await?;
    if !run.is_active(job.rule) {
        run.cancel_waiting(job.rule).await?;
    }
    run.update(|state| state.open_chunks -= 1);
    Ok(())
}

/// A chunk in a consumer's hands.
struct Turn<'a> {
    run: &'a Run,
    job: &'a RunJob,
    index: usize,
    chunk: Chunk,
    keys: Vec<Key>,
    /// Keys before this one have been counted or deferred.
    done: usize,
    deferred: Vec<Deferred>,
}

impl Turn<'_> {
    /// Goes on until every key is dealt with, the rule stops, or the run halts during a wait.
    /// Returns the keys in their first order, if it has changed that.
    async fn work(&mut self) -> Option<Vec<Key>> {
        let (run, job) = (self.run, self.job);
        let mut course = Course::new(&job.health);
        let mut first_order = None;
        if let Some(reason) = course.blocked() {
            self.defer(self.keys.len(), &reason);
        }
        while self.done < self.keys.len() && run.is_active(job.rule) {
            let rest = &self.keys[self.done..];
            let tried = rest.len().min(course.size()).min(job.throttle.most_records());
            let started = Instant::now();
            let step = match contain(process(job, &rest[..tried])).await {
                Ok(Outcome { taken, tally, deferred }) => {
                    course.succeeded(taken, started.elapsed());
                    self.done += taken;
                    self.deferred.extend(deferred);
                    self.count(&tally);
                    self.judge(started, taken, &tally);
                    match job.throttle.pay(run, &tally).await {
                        Ok(true) => continue,
                        Ok(false) => break,
                        Err(error) => Step::StopRule(error),
                    }
                }
                Err(error) => course.failed(error, tried, started),
            };
            match step {
                Step::Again => {}
                Step::Pause(time) => {
                    if !run.sleep(time).await {
                        break;
                    }
                }
                Step::Fail(reason) => {
                    let mut tally = Tally::default();
                    tally.fail(reason, 1);
                    self.done += 1;
                    self.count(&tally);
                    self.judge(started, 1, &tally);
                }
                Step::Defer { reason, look_elsewhere } => {
                    self.defer(1, &reason);
                    if look_elsewhere {
                        first_order.get_or_insert_with(|| self.keys.clone());
                        let rest = &mut self.keys[self.done..];
                        rest.rotate_left(rest.len() / 2);
                    }
                }
                Step::DeferAll(reason) => self.defer(self.keys.len() - self.done, &reason),
                Step::StopRule(error) => {
                    self.chunk.error = Some(format!("{error:#}"));
                    run.stop_rule(job.rule, &error);
                }
            }
        }
        first_order
    }

    fn count(&mut self, tally: &Tally) {
        self.chunk.moved += tally.moved;
        self.chunk.kept += tally.kept_records();
        self.chunk.failed += tally.failed_records();
        if let (None, Some(failed)) = (&self.chunk.error, tally.failed.first()) {
            self.chunk.error = Some(failed.reason.message.clone());
        }
        self.run.account(self.job.rule, |report| report.tally.add(tally));
    }

    /// Stops a rule whose records have done nothing but fail, slowly.
    fn judge(&self, started: Instant, taken: usize, tally: &Tally) {
        let hopeless = {
            let streak = &mut self.run.state().failing[self.job.rule];
            if tally.failed_records() < taken as u64 {
                *streak = Streak::default();
            } else {
                streak.extend(started, taken as u64);
            }
            streak.is_hopeless()
        };
        if let (true, Some(failed)) = (hopeless, tally.failed.first()) {
            let (seconds, cause) = (HOPELESS_AFTER.as_secs(), &failed.reason.message);
            self.run.stop_rule(self.job.rule, &anyhow!("every record has failed for {seconds} s: {cause}"));
        }
    }

    fn defer(&mut self, records: usize, reason: &Reason) {
        let keys = self.keys[self.done..][..records].iter();
        self.deferred.extend(keys.map(|key| Deferred { key: key.clone(), reason: reason.clone(), fails: false }));
        self.done += records;
    }

    /// Accounts for the deferred and the untouched, and settles the chunk's state.
    fn close(mut self, first_order: Option<Vec<Key>>) -> Chunk {
        if !self.deferred.is_empty() {
            let places: HashMap<_, _> = first_order.as_ref().unwrap_or(&self.keys).iter().zip(0..).collect();
            let mut overflow = Tally::default();
            let mut state = self.run.state();
            for record in std::mem::take(&mut self.deferred) {
                let place = (self.chunk.id, places.get(&record.key).copied().unwrap_or(0));
                match state.deferred.push(Piled { job: self.index, place, record }) {
                    Some(record) => record.count(&mut overflow),
                    None => self.chunk.kept += 1,
                }
            }
            drop(state);
            self.count(&overflow);
        }
        let (erred, left) = (self.chunk.error.is_some(), self.keys.len() - self.done);
        if left > 0 {
            self.count(&self.run.unserved(self.job.rule, left));
        }
        self.chunk.state = match (erred, left) {
            (true, _) => ChunkState::Error,
            (false, 0) => ChunkState::Done,
            (false, _) => ChunkState::Cancelled,
        };
        self.chunk
    }
}

async fn process(job: &RunJob, keys: &[Key]) -> Result<Outcome> {
    let outcome = job.job.process(keys).await?;
    let (taken, given) = (outcome.taken, keys.len());
    ensure!((1..=given).contains(&taken), "internal error, please report it: a job took {taken} of {given} keys");
    Ok(outcome)
}
