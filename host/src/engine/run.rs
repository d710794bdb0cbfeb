//! What the services of one run share, and the account that they keep together.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::faults::{Health, Streak};
use super::queue::{Place, Queue};
use super::rounds::Pile;
use super::throttle::Throttle;
use super::{Control, Engine, Job, Progress, RunOptions, Work, liaison};
use crate::config::{Limits, Properties};
use crate::ledger::{Ledger, NewChunk, Terms};
use crate::model::{Key, ReasonCode, Report, RuleReport, Stop, Tally};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It queues the chunks, and keeps the account of the whole run.
    Producer,
    /// It only has consumers, which work for another node's run.
    Helper,
}

pub struct Run {
    pub id: String,
    pub role: Role,
    pub ledger: Arc<dyn Ledger>,
    pub control: Arc<dyn Control>,
    pub properties: Properties,
    pub limits: Limits,
    pub options: RunOptions,
    pub jobs: Vec<RunJob>,
    pub deadline: Option<Instant>,
    /// Cancelled when no more chunks are to start. It ends all waiting.
    pub halt: CancellationToken,
    /// Held by the one consumer that asks a shared ledger for a chunk.
    pub asking: tokio::sync::Mutex<()>,
    terms: Terms,
    state: Mutex<State>,
    changed: Notify,
}

pub struct RunJob {
    pub job: Arc<dyn Job>,
    /// Its place in the report.
    pub rule: usize,
    pub health: Mutex<Health>,
    pub throttle: Throttle,
}

pub struct State {
    pub report: Report,
    /// The first cause of the halt.
    stop: Option<Stop>,
    pub queue: Queue,
    /// For a helper, which has no queue: whether the ledger had a waiting chunk when it was last asked.
    pub on_offer: bool,
    /// The chunks in the consumers' hands, with the number and the start of the attempt.
    pub held: HashMap<u64, (u32, Option<Timestamp>)>,
    /// For each rule, the records that one attempt at a chunk moved and another therefore counted as gone.
    pub moved_twice: Vec<u64>,
    pub consumers: u64,
    pub deferred: Pile,
    /// For each rule, the failed records since its last success.
    pub failing: Vec<Streak>,
    /// For each job, the number and the last key of the latest chunk that a consumer has started.
    pub reached: Vec<Option<(u64, Key)>>,
    /// What the user was last told that the run waits for.
    pub waiting_for: Option<String>,
}

impl State {
    pub fn reach(&mut self, job: usize, chunk: u64, keys: &[Key]) {
        if self.reached[job].as_ref().is_none_or(|(latest, _)| *latest < chunk) {
            self.reached[job] = keys.last().map(|key| (chunk, key.clone()));
        }
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Run {
    pub fn new(engine: &Engine, role: Role, work: Work, options: &RunOptions) -> Result<Self> {
        let Work { run: id, operation, rules, jobs, control, terms } = work;
        let (properties, limits) = (engine.properties.clone(), engine.limits.clone());
        let jobs = jobs.into_iter().map(|job| {
            let rule = rules.iter().position(|report| report.rule == job.rule());
            let rule = rule.with_context(|| format!("rule {} has a job but no report", job.rule()))?;
            let health = Mutex::new(Health::new(properties.chunk_size));
            Ok(RunJob { job, rule, health, throttle: Throttle::new(&properties, &limits) })
        });
        let jobs = jobs.collect::<Result<Vec<_>>>()?;
        let state = State {
            failing: vec![Streak::default(); rules.len()],
            moved_twice: vec![0; rules.len()],
            report: Report { run: id.clone(), operation, started: Timestamp::now(), ended: None, stopped: None, rules },
            stop: None,
            queue: Queue::default(),
            on_offer: false,
            held: HashMap::new(),
            consumers: 0,
            deferred: Pile::default(),
            reached: vec![None; jobs.len()],
            waiting_for: None,
        };
        Ok(Self {
            id,
            role,
            ledger: engine.ledger.clone(),
            control,
            properties,
            limits,
            options: options.clone(),
            jobs,
            deadline: options.time_limit.and_then(|limit| Instant::now().checked_add(limit)),
            halt: options.cancel.child_token(),
            asking: tokio::sync::Mutex::default(),
            terms,
            state: Mutex::new(state),
            changed: Notify::new(),
        })
    }

    /// Enters the run in the ledger. It leaves alone, from now on, the rules that another run has.
    pub async fn reserve_rules(&self) -> Result<()> {
        let taken = self.ledger.begin_run(&self.report(), &self.terms).await?;
        self.state().report.rules.iter_mut().for_each(|rule| rule.already_running |= taken.contains(&rule.rule));
        Ok(())
    }

    /// Once the consumers have ended: cancels the waiting chunks, and waits for those that other nodes have.
    pub async fn empty_queue(&self) {
        // Any that are still held belong to a consumer that has panicked.
        let abandoned: Vec<_> = self.state().held.drain().collect();
        self.state().queue.open.retain(|id, _| abandoned.iter().all(|(held, _)| held != id));
        if self.role == Role::Helper {
            return;
        }
        loop {
            let mut cancelled = Ok(());
            for rule in 0..self.report().rules.len() {
                cancelled = cancelled.and(self.cancel_waiting(rule).await);
            }
            let open: Vec<u64> = self.state().queue.open.keys().copied().collect();
            if open.is_empty() || cancelled.is_err() || self.ledger.shared().is_none() {
                return open.into_iter().for_each(|id| self.give_up(id));
            }
            tokio::time::sleep(liaison::INTERVAL).await;
        }
    }

    /// Counts what is left, once every service has ended.
    pub async fn end(&self) -> Report {
        let deferred = self.state().deferred.take();
        let mut report = self.report();
        for left in deferred {
            let (rule, mut tally) = (self.jobs[left.job].rule, Tally::default());
            left.record.count(&mut tally);
            self.tell_counted(rule, &tally);
            report.rules[rule].tally.add(&tally);
        }
        for (rule, moved) in report.rules.iter_mut().zip(&self.state().moved_twice) {
            rule.tally.gone = rule.tally.gone.saturating_sub(*moved);
        }
        report.stopped = Some(self.state().stop.unwrap_or(Stop::Interrupted));
        report.ended = Some(Timestamp::now());
        if self.role == Role::Producer
            && let Err(error) = self.ledger.save_run_if_open(&report).await
        {
            tracing::warn!("run {} has ended, but `status` will show it as crashed: {error:#}", self.id);
        }
        report.rules.iter().for_each(|rule| self.tell(Progress::Rule(rule.clone())));
        report
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn report(&self) -> Report {
        self.state().report.clone()
    }

    pub fn tell(&self, progress: Progress) {
        // A helper's counts are told by the producer, and a sum over all nodes would have them twice.
        let is_news = self.role == Role::Producer || !matches!(progress, Progress::Rule(_));
        if let Some(listener) = self.options.progress.as_ref().filter(|_| is_news) {
            listener(progress);
        }
    }

    /// For each count that is made here, and not handed in by another node.
    pub fn tell_counted(&self, rule: usize, tally: &Tally) {
        let (state, kept, failed) = (self.state(), tally.kept_records(), tally.failed_records());
        if tally.moved + kept + failed > 0 {
            self.tell(Progress::Counted {
                rule: state.report.rules[rule].rule.clone(),
                moved: tally.moved,
                kept,
                failed,
            });
        }
    }

    /// Changes a rule's account and tells the listener, under one lock so that its counts never go backwards.
    pub fn account(&self, rule: usize, change: impl FnOnce(&mut RuleReport)) {
        let report = &mut self.state().report.rules[rule];
        change(report);
        if self.options.progress.is_some() {
            self.tell(Progress::Rule(report.clone()));
        }
    }

    /// Changes the state and wakes those who wait for it.
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let changed = change(&mut self.state());
        self.changed.notify_waiters();
        changed
    }

    /// Waits until `ready`. False if the run halts first.
    pub async fn until(&self, ready: impl Fn(&State) -> bool) -> bool {
        loop {
            let mut changed = pin!(self.changed.notified());
            changed.as_mut().enable();
            if self.halt.is_cancelled() {
                return false;
            }
            if ready(&self.state()) {
                return true;
            }
            self.halt.run_until_cancelled(changed).await;
        }
    }

    /// False if the run halts first.
    pub async fn sleep(&self, time: Duration) -> bool {
        self.halt.run_until_cancelled(tokio::time::sleep(time)).await.is_some()
    }

    /// Lets no more chunks start. The first reason stands.
    pub fn stop(&self, why: Stop) {
        let mut state = self.state();
        if !self.halt.is_cancelled() {
            state.stop = Some(why);
            self.halt.cancel();
        }
    }

    pub fn is_active(&self, rule: usize) -> bool {
        let report = &self.state().report.rules[rule];
        report.error.is_none() && !report.already_running
    }

    pub fn stop_rule(&self, rule: usize, error: &anyhow::Error) {
        self.account(rule, |report| {
            report.error.get_or_insert_with(|| format!("{error:#}"));
        });
    }

    pub fn stop_all_rules(&self, error: &anyhow::Error) {
        for (rule, report) in self.state().report.rules.iter_mut().enumerate() {
            if !report.already_running && self.jobs.iter().any(|job| job.rule == rule) {
                report.error.get_or_insert_with(|| format!("{error:#}"));
            }
        }
        self.stop(Stop::Finished);
    }

    /// `again` says that these records have been queued, and counted, before.
    pub async fn enqueue(&self, job: usize, keys: Vec<Key>, again: bool) -> Result<()> {
        self.account(self.jobs[job].rule, |report| {
            report.chunks += 1;
            report.queued += if again { 0 } else { keys.len() as u64 };
        });
        // Noted first, since a consumer may claim the chunk as soon as the ledger has it.
        let id = self.state().queue.add(job, keys.into());
        self.send(id).await
    }

    /// Gives the ledger a chunk of the queue.
    pub async fn send(&self, id: u64) -> Result<()> {
        let Some(queued) = self.state().queue.open.get(&id).cloned() else { return Ok(()) };
        let RunJob { rule, job: work, .. } = &self.jobs[queued.job];
        let job = self.jobs[..queued.job].iter().filter(|earlier| earlier.rule == *rule).count();
        let sent =
            self.ledger.enqueue(&self.id, NewChunk { id, rule: work.rule().into(), job, keys: queued.keys }).await;
        // Even after an error, which leaves it open whether the ledger has it.
        self.update(|state| {
            let unsent = state.queue.open.get_mut(&id).filter(|queued| queued.place == Place::Unsent);
            unsent.into_iter().for_each(|queued| queued.place = Place::Waiting);
        });
        sent
    }

    pub async fn cancel_waiting(&self, rule: usize) -> Result<()> {
        let name = self.state().report.rules[rule].rule.clone();
        self.ledger.cancel_if_waiting(&self.id, &name).await?.iter().for_each(|chunk| self.give_up(chunk.id));
        Ok(())
    }

    /// Accounts for a chunk that will not get its turn.
    pub fn give_up(&self, id: u64) {
        let Some(queued) = self.update(|state| state.queue.remove_unless_here(id)) else { return };
        let rule = self.jobs[queued.job].rule;
        let tally = self.unserved(rule, queued.keys.len());
        self.tell_counted(rule, &tally);
        self.state().report.rules[rule].tally.add(&tally);
    }

    /// The account of queued records that will not get their turn.
    pub fn unserved(&self, rule: usize, records: usize) -> Tally {
        let mut tally = Tally::default();
        if self.state().report.rules[rule].error.is_none() {
            tally.keep(ReasonCode::Stopped.because("the run stopped before their turn"), records as u64);
        } else {
            tally.fail(ReasonCode::Stopped.because("an error stopped the rule before their turn"), records as u64);
        }
        tally
    }
}
