//! `/metrics`, in Prometheus' text format. Counters are this process's, and gauges of records the database's.

use std::collections::BTreeMap;
use std::fmt::{Display, Write as _};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use rowvault::{ChunkState, Progress, RuleStatus};

use super::scheduler::{Duty, Ticks};
use super::{Service, lock};

/// The ledger waits out an outage for longer than a scrape lasts.
const LEDGER_PATIENCE: Duration = Duration::from_secs(3);

/// Each by its labels.
#[derive(Default)]
pub struct Counters {
    records: Mutex<BTreeMap<String, u64>>,
    ticks: Mutex<BTreeMap<String, u64>>,
}

impl Counters {
    /// Counts records as this process deals with them.
    pub fn listener(self: &Arc<Self>, operation: &'static str) -> Arc<dyn Fn(Progress) + Send + Sync> {
        let counters = Arc::clone(self);
        Arc::new(move |progress| {
            let (rule, counts) = match progress {
                Progress::Counted { rule, moved, kept, failed } => (rule, [moved, kept, failed]),
                // The series exist before their first record, so that it shows as an increase.
                Progress::Rule(report) => (report.rule, [0; 3]),
                _ => return,
            };
            for (outcome, records) in ["moved", "kept", "failed"].into_iter().zip(counts) {
                let labels = labels(&[("rule", &rule), ("operation", operation), ("outcome", outcome)]);
                *lock(&counters.records).entry(labels).or_default() += records;
            }
        })
    }

    pub fn count_tick(&self, rule: &str, operation: &str, succeeded: bool) {
        // Both series exist from the first tick, so that the first failure shows as an increase.
        for (outcome, ticks) in [("ok", succeeded), ("failed", !succeeded)] {
            let labels = labels(&[("rule", rule), ("operation", operation), ("outcome", outcome)]);
            *lock(&self.ticks).entry(labels).or_default() += u64::from(ticks);
        }
    }
}

/// It answers while the database is down, which is when it is needed most.
pub async fn metrics(State(service): State<Arc<Service>>) -> impl IntoResponse {
    let (archiver, mut page) = (service.archiver(), Page::default());
    let status = service.status().await.ok().map(|(status, _)| status);
    page.flag("database_up", "Whether the database could be counted.", status.is_some());
    page.flag("config_in_force", "Whether the file is the one in force.", lock(&service.reload_error).is_none());
    if let Some(status) = status {
        page.flag("paused", "Whether runs are paused.", status.paused);
        let mut stock = |name, help, count: fn(&RuleStatus) -> u64| {
            let counted = status.rules.iter().filter(|rule| rule.error.is_none());
            page.family(name, help, counted.map(|rule| (labels(&[("rule", &rule.rule)]), count(rule))));
        };
        stock("backlog_records", "Live candidates.", |rule| rule.backlog);
        stock("archived_records", "Records in the archive.", |rule| rule.archived);
        stock("due_records", "Archived records past their retention.", |rule| rule.due);
        stock("held_records", "Archived records under a hold.", |rule| rule.held);
    }
    let chunks = tokio::time::timeout(LEDGER_PATIENCE, archiver.chunks()).await.ok().and_then(Result::ok);
    page.flag("ledger_up", "Whether the ledger answered in time.", chunks.is_some());
    if let Some(chunks) = chunks {
        let states = [("waiting", ChunkState::Waiting), ("running", ChunkState::Running), ("error", ChunkState::Error)];
        let count = |(name, state)| (labels(&[("state", name)]), chunks.iter().filter(|c| c.state == state).count());
        page.family("chunks", "Chunks in the ledger.", states.map(count));
    }
    page.family("records_total", "Records that this process dealt with.", lock(&service.counters.records).clone());
    page.family("ticks_total", "Scheduled ticks that have ended.", lock(&service.counters.ticks).clone());

    let mut schedules: Vec<(String, Ticks)> = Vec::new();
    for rule in &archiver.config().rules {
        for duty in [Duty::Archive, Duty::Destroy] {
            let labels = labels(&[("rule", &rule.name), ("operation", duty.name())]);
            schedules.extend(service.timetable.get(&rule.name, duty).map(|ticks| (labels, ticks)));
        }
    }
    let successes = schedules.iter().filter_map(|(labels, ticks)| Some((labels, ticks.last_success?.as_second())));
    page.family("last_success_timestamp_seconds", "When a tick last ended without a failure.", successes);
    let growing = schedules.iter().map(|(labels, ticks)| (labels, u8::from(ticks.warning.is_some())));
    page.family("backlog_growing", "Whether the backlog outgrows the passes.", growing);
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page.0)
}

#[derive(Default)]
struct Page(String);

impl Page {
    fn family(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (impl Display, impl Display)>) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(self.0, "# HELP rowvault_{name} {help}\n# TYPE rowvault_{name} {kind}");
        for (labels, value) in samples {
            let _ = writeln!(self.0, "rowvault_{name}{labels} {value}");
        }
    }

    fn flag(&mut self, name: &str, help: &str, is_so: bool) {
        self.family(name, help, [("", u8::from(is_so))]);
    }
}

/// The configuration allows no rule a name that would need escaping.
fn labels(pairs: &[(&str, &str)]) -> String {
    format!("{{{}}}", pairs.iter().map(|(name, value)| format!("{name}=\"{value}\"")).collect::<Vec<_>>().join(","))
}
