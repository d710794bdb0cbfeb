//! A consumer claims chunks of any rule and works through each, one transaction at a time.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::time::Instant;

use super::faults::{Course, HOPELESS_AFTER, Step, Streak};
use super::queue::Place;
use super::retry::contain;
use super::run::{Role, Run, RunJob, State};
use super::{Deferred, Outcome, brakes, watchdog};
use crate::ledger::{Chunk, ChunkState, Claim, HandIn, Seat};
use crate::model::{Key, Reason, ReasonCode, Stop, Tally};

/// Between two claims that a shared ledger refuses.
const CLAIM_INTERVAL: Duration = Duration::from_millis(50);

/// A line of consumers: each retires after `max_batches` chunks, and its successor takes over.
pub async fn consume(run: Arc<Run>) -> Result<()> {
    while !run.halt.is_cancelled() {
        let mut number = None;
        let mut chunks = 0;
        while chunks < run.properties.max_batches.max(1)
            && let Some((claim, _seat)) = claim(&run, &mut number).await?
        {
            chunks += 1;
            serve(&run, claim).await?;
        }
        if let Some(number) = number {
            tracing::debug!("consumer {number} retires after {chunks} chunks");
        }
    }
    Ok(())
}

/// Waits for a chunk. `None` if the run halts first.
async fn claim(run: &Run, number: &mut Option<u64>) -> Result<Option<(Claim, Seat)>> {
    let shared = run.ledger.shared();
    let _alone = if shared.is_some() { Some(run.asking.lock().await) } else { None };
    while run.until(|state: &State| state.on_offer || state.queue.waiting().next().is_some()).await {
        let Some(seat) = brakes::clearance(run).await? else { break };
        let number = *number.get_or_insert_with(|| {
            let mut state = run.state();
            state.consumers += 1;
            state.consumers
        });
        let claimed = match shared.filter(|_| run.role == Role::Helper) {
            Some(ledger) => ledger.claim_to_help(&run.id, &active_rules(run), number).await?,
            None => run.ledger.claim_if_waiting(&run.id, number).await?,
        };
        if let Some(claim) = claimed {
            return Ok(Some((claim, seat)));
        }
        drop(seat);
        match shared {
            Some(_) => _ = run.sleep(CLAIM_INTERVAL).await,
            None => tokio::task::yield_now().await,
        }
    }
    Ok(None)
}

fn active_rules(run: &Run) -> Vec<String> {
    run.jobs.iter().filter(|job| run.is_active(job.rule)).map(|job| job.job.rule().to_owned()).collect()
}

async fn serve(run: &Run, claim: Claim) -> Result<()> {
    let started = Instant::now();
    let (id, attempt) = (claim.chunk.id, (claim.chunk.attempt, claim.chunk.started));
    // The ledger has taken back a chunk that is still being worked on here. That work becomes this attempt.
    if let Some(held) = run.state().held.get_mut(&id) {
        *held = attempt;
        return Ok(());
    }
    let Some((index, keys)) = take(run, &claim)? else {
        // It is settled already, which the ledger has missed.
        return run.ledger.finish_if_latest(&Chunk { state: ChunkState::Done, ..claim.chunk }).await.map(drop);
    };
    run.state().held.insert(id, attempt);
    let (job, chunk) = (&run.jobs[index], claim.chunk);
    let mut turn =
        Turn { run, job, chunk, keys: Cow::Borrowed(&keys), done: 0, tally: Tally::default(), deferred: Vec::new() };
    turn.work().await;
    let (mut chunk, hand_in) = turn.close(index, &keys);

    if started.elapsed() >= run.properties.max_process_time {
        watchdog::look(run).await.unwrap_or_default();
    }
    (chunk.attempt, chunk.started) = run.state().held.remove(&id).unwrap_or(attempt);
    let finished = match run.ledger.shared().zip(hand_in) {
        Some((ledger, hand_in)) => ledger.hand_in(&chunk, &hand_in).await,
        None => run.ledger.finish_if_latest(&chunk).await.map(drop),
    };
    run.update(|state| state.queue.open.remove(&id));
    finished?;
    match run.role {
        Role::Producer if !run.is_active(job.rule) => run.cancel_waiting(job.rule).await?,
        Role::Helper if active_rules(run).is_empty() => run.stop(Stop::Finished),
        _ => {}
    }
    Ok(())
}

/// The job and the keys of a claimed chunk: a producer's own, and for a helper those of the ledger.
fn take(run: &Run, Claim { chunk, job, keys }: &Claim) -> Result<Option<(usize, Arc<[Key]>)>> {
    if run.role == Role::Producer {
        return Ok(run.update(|state| {
            let queued = state.queue.put(chunk.id, Place::Here)?.clone();
            state.reach(queued.job, chunk.id, &queued.keys);
            Some((queued.job, queued.keys))
        }));
    }
    let index = (0..run.jobs.len()).filter(|index| run.jobs[*index].job.rule() == chunk.rule).nth(*job);
    let index = index.with_context(|| format!("the ledger's chunk {} fits no job of rule {}", chunk.id, chunk.rule))?;
    run.account(run.jobs[index].rule, |report| {
        report.chunks += 1;
        report.queued += keys.len() as u64;
    });
    Ok(Some((index, keys.clone())))
}

/// A chunk in a consumer's hands.
struct Turn<'a> {
    run: &'a Run,
    job: &'a RunJob,
    chunk: Chunk,
    keys: Cow<'a, [Key]>,
    /// Keys before this one have been counted or deferred.
    done: usize,
    tally: Tally,
    deferred: Vec<Deferred>,
}

impl Turn<'_> {
    /// Goes on until every key is dealt with, the rule stops, or the run halts during a wait.
    async fn work(&mut self) {
        let (run, job) = (self.run, self.job);
        let mut course = Course::new(&job.health);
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
                        let rest = &mut self.keys.to_mut()[self.done..];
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
    }

    fn count(&mut self, tally: &Tally) {
        self.tally.add(tally);
        self.chunk.moved += tally.moved;
        self.chunk.kept += tally.kept_records();
        self.chunk.failed += tally.failed_records();
        if let (None, Some(failed)) = (&self.chunk.error, tally.failed.first()) {
            self.chunk.error = Some(failed.reason.message.clone());
        }
        self.run.tell_counted(self.job.rule, tally);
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

    /// Accounts for the deferred and the untouched, and settles the chunk's state. A helper leaves both to the
    /// producer, so that no trouble of one node's costs a record its turn.
    fn close(mut self, index: usize, queued: &[Key]) -> (Chunk, Option<HandIn>) {
        let (run, left) = (self.run, self.keys.len() - self.done);
        if run.role == Role::Helper {
            self.defer(left, &ReasonCode::Stopped.because("the node that had them stopped before their turn"));
            self.chunk.kept += self.deferred.len() as u64;
            run.account(self.job.rule, |report| report.queued -= self.deferred.len() as u64);
        } else if !self.deferred.is_empty() {
            let records = self.deferred.len() as u64;
            let overflow = run.pile_up(index, self.chunk.id, queued, std::mem::take(&mut self.deferred));
            self.chunk.kept += records - overflow.kept_records() - overflow.failed_records();
            self.count(&overflow);
        }
        self.chunk.state = match (&self.chunk.error, left) {
            (Some(_), _) => ChunkState::Error,
            (None, 0) => ChunkState::Done,
            (None, _) => ChunkState::Cancelled,
        };
        if self.done < self.keys.len() {
            self.count(&run.unserved(self.job.rule, left));
        }
        let Self { chunk, tally, deferred, .. } = self;
        let started = chunk.started.filter(|_| run.role == Role::Helper);
        let hand_in =
            started.map(|started| HandIn { chunk: chunk.id, started, rule: chunk.rule.clone(), tally, deferred });
        (chunk, hand_in)
    }
}

async fn process(job: &RunJob, keys: &[Key]) -> Result<Outcome> {
    let outcome = job.job.process(keys).await?;
    let (taken, given) = (outcome.taken, keys.len());
    ensure!((1..=given).contains(&taken), "internal error, please report it: a job took {taken} of {given} keys");
    Ok(outcome)
}
