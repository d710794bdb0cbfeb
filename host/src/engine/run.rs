//! What the services of one run share, and the account that they keep together.

use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::faults::{Health, Streak};
use super::rounds::Pile;
use super::throttle::Throttle;
use super::{Control, Engine, Job, Progress, RunOptions, Work};
use crate::config::{Limits, Properties};
use crate::ledger::Ledger;
use crate::model::{Key, ReasonCode, Report, RuleReport, Stop, Tally};

pub struct Run {
    pub id: String,
    pub ledger: Arc<dyn Ledger>,
    pub control: Arc<dyn Control>,
    pub properties: Properties,
    pub limits: Limits,
    pub options: RunOptions,
    pub jobs: Vec<RunJob>,
    pub deadline: Option<Instant>,
    /// Cancelled when no more chunks are to start. It ends all waiting.
    pub halt: CancellationToken,
    keep_keys: bool,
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
    pub waiting_chunks: usize,
    pub waiting_records: usize,
    /// Waiting or running.
    pub open_chunks: usize,
    pub consumers: u64,
    pub deferred: Pile,
    /// For each rule, the failed records since its last success.
    pub failing: Vec<Streak>,
    /// For each job, the number and the last key of the latest chunk that a consumer has started.
    pub reached: Vec<Option<(u64, Key)>>,
    /// What the user was last told that the run waits for.
    pub waiting_for: Option<String>,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Run {
    pub fn new(engine: &Engine, work: Work, options: &RunOptions) -> Result<Self> {
        let Work { run: id, operation, rules, jobs, control, keep_keys } = work;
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
            report: Report { run: id.clone(), operation, started: Timestamp::now(), ended: None, stopped: None, rules },
            stop: None,
            waiting_chunks: 0,
            waiting_records: 0,
            open_chunks: 0,
            consumers: 0,
            deferred: Pile::default(),
            reached: vec![None; jobs.len()],
            waiting_for: None,
        };
        Ok(Self {
            id,
            ledger: engine.ledger.clone(),
            control,
            properties,
            limits,
            options: options.clone(),
            jobs,
            deadline: options.time_limit.and_then(|limit| Instant::now().checked_add(limit)),
            halt: options.cancel.child_token(),
            keep_keys,
            state: Mutex::new(state),
            changed: Notify::new(),
        })
    }

    pub async fn begin(&self) -> Result<()> {
        self.tell(Progress::Started { run: self.id.clone() });
        let taken = self.ledger.begin_run(&self.report(), self.keep_keys).await?;
        self.state().report.rules.iter_mut().for_each(|rule| rule.already_running = taken.contains(&rule.rule));
        Ok(())
    }

    /// Counts what is left, once every service has ended.
    pub async fn end(&self) -> Result<Report> {
        for rule in 0..self.report().rules.len() {
            self.cancel_waiting(rule).await?;
        }
        let deferred = self.state().deferred.take();
        let mut report = self.report();
        for left in deferred {
            left.record.count(&mut report.rules[self.jobs[left.job].rule].tally);
        }
        report.stopped = Some(self.state().stop.unwrap_or(Stop::Interrupted));
        report.ended = Some(Timestamp::now());
        self.ledger.save_run_if_open(&report).await?;
        report.rules.iter().for_each(|rule| self.tell(Progress::Rule(rule.clone())));
        Ok(report)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn report(&self) -> Report {
        self.state().report.clone()
    }

    pub fn tell(&self, progress: Progress) {
        if let Some(listener) = &self.options.progress {
            listener(progress);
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
    pub fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.changed.notify_waiters();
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
        let (RunJob { rule, job: work, .. }, records) = (&self.jobs[job], keys.len());
        self.account(*rule, |report| {
            report.chunks += 1;
            report.queued += if again { 0 } else { records as u64 };
        });
        // Counted first, since a consumer may claim the chunk as soon as the ledger has it.
        self.update(|state| {
            state.open_chunks += 1;
            state.waiting_chunks += 1;
            state.waiting_records += records;
        });
        self.ledger.enqueue(&self.id, work.rule(), job, keys).await
    }

    pub async fn cancel_waiting(&self, rule: usize) -> Result<()> {
        let name = self.state().report.rules[rule].rule.clone();
        let cancelled = self.ledger.cancel_if_waiting(&self.id, &name).await?;
        let records = cancelled.iter().map(|chunk| chunk.records as usize).sum();
        let tally = self.unserved(rule, records);
        self.update(|state| {
            state.report.rules[rule].tally.add(&tally);
            state.open_chunks -= cancelled.len();
            state.waiting_chunks -= cancelled.len();
            state.waiting_records -= records;
        });
        Ok(())
    }

    /// The account of queued records that will not get their turn.
    pub fn unserved(&self, rule: usize, records: usize) -> Tally {
        let mut tally = Tally::default();
        if self.is_active(rule) {
            tally.keep(ReasonCode::Stopped.because("the run stopped before their turn"), records as u64);
        } else {
            tally.fail(ReasonCode::Stopped.because("an error stopped the rule before their turn"), records as u64);
        }
        tally
    }
}
