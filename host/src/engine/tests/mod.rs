//! The engine against jobs in memory, on tokio's paused clock.

mod brakes;
mod faults;
mod lifecycle;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use super::{Control, Deferred, Engine, Job, Outcome, RunOptions, Signal, Work, new_run_id};
use crate::config::{Limits, Properties};
use crate::ledger::{Chunk, ChunkState, SledLedger};
use crate::model::{Count, ErrorKind, Key, Operation, ReasonCode, Report, RuleReport};

const SECOND: Duration = Duration::from_secs(1);
const MOMENT: Duration = Duration::from_millis(1);

/// Given its keys: how long a transaction takes, and how it fails.
type Script = Box<dyn Fn(&[i64]) -> (Duration, Option<ErrorKind>) + Send + Sync>;

struct Table {
    rule: &'static str,
    walk: &'static str,
    live: Mutex<BTreeSet<i64>>,
    script: Script,
    keeps: fn(i64) -> bool,
    /// A record is deferred while the one that this names is live.
    waits_for: fn(i64) -> Option<i64>,
    rows_per_record: u64,
    calls: Mutex<Vec<(Instant, Vec<i64>)>>,
    busy: Arc<Gauge>,
}

#[derive(Default)]
struct Gauge {
    now: AtomicUsize,
    most: AtomicUsize,
}

fn table(rule: &'static str, ids: Range<i64>) -> Table {
    Table {
        rule,
        walk: "by id",
        live: Mutex::new(ids.collect()),
        script: Box::new(|_| (MOMENT, None)),
        keeps: |_| false,
        waits_for: |_| None,
        rows_per_record: 1,
        calls: Mutex::default(),
        busy: Arc::default(),
    }
}

impl Table {
    fn scripted(self, script: impl Fn(&[i64]) -> (Duration, Option<ErrorKind>) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { script: Box::new(script), ..self })
    }

    fn taking(self, time: Duration) -> Arc<Self> {
        self.scripted(move |_| (time, None))
    }

    fn left(&self) -> Vec<i64> {
        self.live.lock().unwrap().iter().copied().collect()
    }

    fn sizes(&self) -> Vec<usize> {
        self.calls.lock().unwrap().iter().map(|(_, ids)| ids.len()).collect()
    }
}

#[async_trait]
impl Job for Table {
    fn rule(&self) -> &str {
        self.rule
    }

    fn walk(&self) -> String {
        self.walk.into()
    }

    async fn candidates(&self, after: Option<&Key>, limit: usize) -> Result<Vec<Key>> {
        let after = after.map_or(i64::MIN, |key| key[0].as_int().unwrap());
        Ok(self.live.lock().unwrap().range(after + 1..).take(limit).map(|id| vec![(*id).into()]).collect())
    }

    async fn process(&self, keys: &[Key]) -> Result<Outcome> {
        let ids: Vec<_> = keys.iter().map(|key| key[0].as_int().unwrap()).collect();
        self.calls.lock().unwrap().push((Instant::now(), ids.clone()));
        let mut seen = self.live.lock().unwrap().clone();
        let (time, fault) = (self.script)(&ids);
        self.busy.most.fetch_max(self.busy.now.fetch_add(1, SeqCst) + 1, SeqCst);
        sleep(time).await;
        self.busy.now.fetch_sub(1, SeqCst);
        if let Some(kind) = fault {
            return Err(kind.error("scripted fault"));
        }
        let mut outcome = Outcome { taken: ids.len(), ..Outcome::default() };
        for id in ids {
            if (self.keeps)(id) {
                outcome.tally.keep(ReasonCode::Plugin.because("kept"), 1);
            } else if (self.waits_for)(id).is_some_and(|other| seen.contains(&other)) {
                let reason = ReasonCode::Referenced.because("referenced");
                outcome.deferred.push(Deferred { key: vec![id.into()], reason, fails: id < 0 });
            } else {
                assert!(seen.remove(&id) && self.live.lock().unwrap().remove(&id), "{id} came twice");
                outcome.tally.moved += 1;
            }
        }
        outcome.tally.rows.insert("table".into(), outcome.tally.moved * self.rows_per_record);
        Ok(outcome)
    }
}

/// Gives the signal for each moment since its start.
struct Operator {
    started: Instant,
    signal: fn(Duration) -> Signal,
    booked_until: Mutex<Instant>,
}

#[async_trait]
impl Control for Operator {
    async fn signal(&self) -> Result<Signal> {
        Ok((self.signal)(self.started.elapsed()))
    }

    async fn book(&self, cost: Duration) -> Result<Duration> {
        let mut until = self.booked_until.lock().unwrap();
        *until = Instant::now().max(*until) + cost;
        Ok(*until - Instant::now())
    }
}

struct Bench {
    engine: Engine,
    options: RunOptions,
    signal: fn(Duration) -> Signal,
    _state: TempDir,
}

fn bench(chunk_size: usize, max_consumer_workers: usize) -> Bench {
    let (state, properties) = (TempDir::new().unwrap(), Properties::default());
    let properties = Properties { chunk_size, max_consumer_workers, ..properties };
    let engine =
        Engine::new(Arc::new(SledLedger::new(state.path(), max_consumer_workers)), properties, Limits::default());
    Bench { engine, options: RunOptions::default(), signal: |_| Signal::Go, _state: state }
}

impl Bench {
    /// Also checks that the report accounts for every queued record once, and that no chunk is left open.
    async fn run(&self, tables: &[&Arc<Table>]) -> Report {
        let mut rules: Vec<_> =
            tables.iter().map(|table| RuleReport { rule: table.rule.into(), ..RuleReport::default() }).collect();
        rules.dedup();
        let jobs = tables.iter().map(|table| Arc::clone(table) as Arc<dyn Job>).collect();
        let now = Instant::now();
        let control = Arc::new(Operator { started: now, signal: self.signal, booked_until: Mutex::new(now) });
        let terms = crate::ledger::conformance::terms(true);
        let work = Work { run: new_run_id(), operation: Operation::Archive, rules, jobs, control, terms };
        let report = self.engine.run(work, &self.options).await.unwrap();
        for RuleReport { tally, queued, .. } in &report.rules {
            assert_eq!(tally.moved + tally.gone + tally.kept_records() + tally.failed_records(), *queued, "{report:?}");
        }
        assert!(self.engine.runs().await.unwrap().contains(&report));
        assert!(self.chunks().await.iter().all(|chunk| chunk.run != report.run || chunk.ended.is_some()));
        report
    }

    async fn chunks(&self) -> Vec<Chunk> {
        self.engine.chunks().await.unwrap()
    }

    async fn states(&self) -> Vec<ChunkState> {
        self.chunks().await.iter().map(|chunk| chunk.state).collect()
    }
}

fn codes(counts: &[Count]) -> Vec<(ReasonCode, u64)> {
    counts.iter().map(|count| (count.reason.code, count.records)).collect()
}
