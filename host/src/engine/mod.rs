//! The lifecycle: a producer queues chunks, consumers take them, and a watchdog looks on.

mod job;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio_util::sync::CancellationToken;

pub use job::{Control, Deferred, Job, Outcome, Signal};

use crate::config::{Limits, Properties};
use crate::ledger::Chunk;
use crate::model::{Operation, Report, RuleReport};

pub struct Engine;

impl Engine {
    pub fn new(_state: &Path, _properties: Properties, _limits: Limits) -> Self {
        Self
    }

    pub async fn run(&self, _work: Work, _options: &RunOptions) -> Result<Report> {
        bail!("the engine cannot run jobs yet")
    }

    pub async fn runs(&self) -> Result<Vec<Report>> {
        bail!("the engine has no ledger yet")
    }

    pub async fn chunks(&self) -> Result<Vec<Chunk>> {
        bail!("the engine has no ledger yet")
    }

    pub async fn forget(&self, _rule: &str) -> Result<()> {
        bail!("the engine has no ledger yet")
    }
}

pub fn new_run_id() -> String {
    format!("{:011x}{:05x}", jiff::Timestamp::now().as_millisecond(), fastrand::u32(..1 << 20))
}

pub struct Work {
    pub run: String,
    pub operation: Operation,
    pub rules: Vec<RuleReport>,
    pub jobs: Vec<Arc<dyn Job>>,
    pub control: Arc<dyn Control>,
    pub keep_keys: bool,
}

#[derive(Clone, Default)]
pub struct RunOptions {
    pub once: bool,
    pub time_limit: Option<Duration>,
    pub reason: Option<String>,
    pub cancel: CancellationToken,
    pub progress: Option<Arc<dyn Fn(Progress) + Send + Sync>>,
}

#[derive(Clone, Debug)]
pub enum Progress {
    Started { run: String },
    Rule(RuleReport),
    Waiting(String),
    Resumed,
}
