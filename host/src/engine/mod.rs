//! The lifecycle: a producer queues chunks, consumers take them, and a watchdog looks on.
//!
//! The engine knows nothing of databases. It runs any [`Job`], and accounts for every key that it has queued.
//! Where the ledger is shared, consumers on other nodes take chunks too, and a liaison brings their counts home.

mod brakes;
mod consumer;
mod faults;
mod job;
mod liaison;
mod producer;
mod queue;
mod retry;
mod rounds;
mod run;
#[cfg(test)]
mod tests;
mod throttle;
mod walk;
mod watchdog;

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub use job::{Control, Job, Outcome, Signal};

use self::run::{Role, Run, lock};
use crate::config::{Limits, Properties};
pub use crate::ledger::Deferred;
use crate::ledger::{Chunk, Ledger, Offer, Terms};
use crate::model::{Operation, Report, RuleReport, Stop};

/// Runs work. All runs of one engine, and of engines with the same ledger, share the consumer limit.
pub struct Engine {
    ledger: Arc<dyn Ledger>,
    properties: Properties,
    limits: Limits,
    /// The runs that are produced here.
    producing: Arc<Mutex<HashSet<String>>>,
}

/// What an operation asks the engine to do.
pub struct Work {
    /// From [`new_run_id`].
    pub run: String,
    pub operation: Operation,
    /// One for each rule, in order. A rule that has an error already is not run.
    pub rules: Vec<RuleReport>,
    pub jobs: Vec<Arc<dyn Job>>,
    pub control: Arc<dyn Control>,
    pub terms: Terms,
}

#[derive(Clone, Default)]
pub struct RunOptions {
    /// Make one pass, from where the last one ended, instead of draining the backlog.
    pub once: bool,
    /// No chunk starts after this long.
    pub time_limit: Option<Duration>,
    /// For the audit log.
    pub reason: Option<String>,
    /// Stops the run once the chunks under way are finished.
    pub cancel: CancellationToken,
    /// Called by one task at a time, which holds up the others: it should return quickly.
    pub progress: Option<Arc<dyn Fn(Progress) + Send + Sync>>,
}

#[derive(Clone, Debug)]
pub enum Progress {
    Started {
        run: String,
    },
    /// A rule's account so far, after each queueing and each transaction.
    Rule(RuleReport),
    /// Records that this process has just dealt with. In a cluster `Rule` has the work of all nodes and is told by the
    /// producer only, while these add up over the nodes.
    Counted {
        rule: String,
        moved: u64,
        kept: u64,
        failed: u64,
    },
    /// No chunk can start, for this reason.
    Waiting(String),
    Resumed,
}

impl Engine {
    pub fn new(ledger: Arc<dyn Ledger>, properties: Properties, limits: Limits) -> Self {
        Self { ledger, properties, limits, producing: Arc::default() }
    }

    /// What goes wrong with a rule or a record is in the report. Dropping the future interrupts the run.
    pub async fn run(&self, work: Work, options: &RunOptions) -> Result<Report> {
        self.start(Role::Producer, work, options).await
    }

    /// Takes chunks of another node's run, whose id `work` has, until that is open no more. Reports this node's share.
    pub async fn help(&self, work: Work, options: &RunOptions) -> Result<Report> {
        self.start(Role::Helper, work, options).await
    }

    async fn start(&self, role: Role, work: Work, options: &RunOptions) -> Result<Report> {
        let (run, producing) = (Arc::new(Run::new(self, role, work, options)?), self.producing.clone());
        let _interrupt = run.halt.clone().drop_guard();
        // A task of its own, so that the run is closed in the ledger even if the caller has gone.
        tokio::spawn(async move {
            let own = role == Role::Producer && lock(&producing).insert(run.id.clone());
            let report = drive(&run).await;
            if own {
                lock(&producing).remove(&run.id);
            }
            report
        })
        .await?
    }

    pub fn is_shared(&self) -> bool {
        self.ledger.shared().is_some()
    }

    pub fn is_producing(&self, run: &str) -> bool {
        lock(&self.producing).contains(run)
    }

    /// The open runs of all nodes. None unless the ledger is shared.
    pub async fn offers(&self, operation: Operation) -> Result<Vec<Offer>> {
        let Some(ledger) = self.ledger.shared() else { return Ok(Vec::new()) };
        Ok(ledger.offers().await?.into_iter().filter(|offer| offer.operation == operation).collect())
    }

    /// Newest first. It creates nothing, and works while other processes run.
    pub async fn runs(&self) -> Result<Vec<Report>> {
        self.ledger.runs().await
    }

    /// The newest run's first, and each run's in the order they were queued.
    pub async fn chunks(&self) -> Result<Vec<Chunk>> {
        self.ledger.chunks().await
    }

    /// Removes a rule's keys, cursors and error texts from the files of the ledger.
    pub async fn forget(&self, rule: &str) -> Result<()> {
        self.ledger.forget(rule).await
    }
}

async fn drive(run: &Arc<Run>) -> Result<Report> {
    let (mut services, mut watchers) = (JoinSet::new(), JoinSet::new());
    match run.role {
        Role::Producer => {
            run.tell(Progress::Started { run: run.id.clone() });
            run.reserve_rules().await?;
            services.spawn(producer::produce(run.clone()));
        }
        Role::Helper if run.jobs.is_empty() => run.stop(Stop::Finished),
        Role::Helper => {}
    }
    watchers.spawn(watchdog::watch(run.clone()));
    watchers.spawn(liaison::keep_in_touch(run.clone()));
    for _ in 0..run.properties.max_consumer_workers.max(1) {
        services.spawn(consumer::consume(run.clone()));
    }
    while let Some(ended) = services.join_next().await {
        if let Err(error) = ended.unwrap_or_else(|panic| Err(panic.into())) {
            run.stop_all_rules(&error);
        }
    }
    run.empty_queue().await;
    watchers.shutdown().await;
    Ok(run.end().await)
}

/// Thirteen characters that sort by time: the millisecond, then 22 random bits to tell processes apart.
pub fn new_run_id() -> String {
    const DIGITS: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
    static LAST: AtomicU64 = AtomicU64::new(0);
    let fresh = Timestamp::now().as_millisecond().unsigned_abs() << 22 | fastrand::u64(..1 << 22);
    LAST.fetch_max(fresh, Relaxed);
    let id = LAST.fetch_add(1, Relaxed);
    (0..13).rev().map(|place| char::from(DIGITS[(id >> (5 * place)) as usize % 32])).collect()
}
