//! One task for each schedule. It awaits its own tick, so a rule never has two at once, and the
//! ticks that fall due meanwhile are dropped.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use rowvault::config::{Rule, Schedule};
use rowvault::{Archiver, CancellationToken, Destruction, Error, Report, RunOptions, Stop};
use serde::Serialize;
use tokio::task::JoinSet;

use super::{Service, lock};

const ACTOR: &str = "scheduler";
/// Timers do not follow the wall clock when it is set or the machine is suspended.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Duty {
    Archive,
    Destroy,
}

impl Duty {
    pub fn name(self) -> &'static str {
        match self {
            Self::Archive => "archive",
            Self::Destroy => "destroy",
        }
    }
}

/// All that a tick asks of the archiver.
async fn tick(archiver: &Archiver, rule: &Rule, duty: Duty, options: RunOptions) -> Result<Report, Error> {
    let (rules, options) = (vec![rule.name.clone()], RunOptions { once: !rule.drain, ..options });
    match duty {
        Duty::Archive => archiver.run(&rules, &options).await,
        Duty::Destroy => archiver.destroy(&Destruction { rules, shorten: false }, &options).await,
    }
}

/// How one schedule is getting on.
#[derive(Clone, Default, Serialize)]
pub struct Ticks {
    pub running: bool,
    pub next: Option<Timestamp>,
    /// When the latest tick ended in which nothing failed.
    pub last_success: Option<Timestamp>,
    /// What went wrong in the latest tick.
    pub error: Option<String>,
    /// Set while the backlog grows from pass to pass, and says what to change.
    pub warning: Option<String>,
}

#[derive(Default)]
pub struct Timetable(Mutex<HashMap<(String, Duty), Ticks>>);

impl Timetable {
    /// `None` for what is not scheduled.
    pub fn get(&self, rule: &str, duty: Duty) -> Option<Ticks> {
        lock(&self.0).get(&(rule.to_owned(), duty)).cloned()
    }
}

/// The schedules of one configuration.
pub struct Schedules {
    tasks: JoinSet<Option<String>>,
    stop: CancellationToken,
}

impl Schedules {
    /// Waits for the chunks under way, and names the rules whose archiving was cut short.
    pub async fn stop(self) -> Vec<String> {
        self.stop.cancel();
        self.tasks.join_all().await.into_iter().flatten().collect()
    }
}

/// Rules with an interval, and those that were `cut_short`, archive at once. Destroying always waits for its time.
pub fn start(service: &Arc<Service>, cut_short: Vec<String>) -> Schedules {
    let (archiver, stop) = (service.archiver().acting_as(ACTOR), service.stop.child_token());
    let mut timetable = lock(&service.timetable.0);
    let (mut earlier, mut tasks) = (std::mem::take(&mut *timetable), JoinSet::new());
    for rule in archiver.config().rules.iter().filter(|rule| rule.active) {
        let destroy = rule.destroy_schedule.iter().map(|schedule| (Duty::Destroy, schedule));
        for (duty, schedule) in destroy.chain([(Duty::Archive, &rule.schedule)]) {
            let entry = (rule.name.clone(), duty);
            let last_success = earlier.remove(&entry).and_then(|ticks| ticks.last_success);
            timetable.insert(entry, Ticks { last_success, ..Ticks::default() });
            let at_once = duty == Duty::Archive && (schedule.is_interval() || cut_short.contains(&rule.name));
            let (service, archiver, stop) = (Arc::clone(service), archiver.clone(), stop.clone());
            let ticker = Ticker { service, archiver, rule: rule.clone(), duty, stop, backlog: None };
            tasks.spawn(ticker.follow(schedule.clone(), at_once));
        }
    }
    let progress = Some(service.counters.listener(Duty::Archive.name()));
    let assisting = RunOptions { cancel: stop.clone(), progress, ..Default::default() };
    tasks.spawn(async move {
        archiver.assist(&assisting).await;
        None
    });
    Schedules { tasks, stop }
}

struct Ticker {
    service: Arc<Service>,
    archiver: Archiver,
    rule: Rule,
    duty: Duty,
    stop: CancellationToken,
    /// What the pass before left behind.
    backlog: Option<u64>,
}

impl Ticker {
    /// Gives the rule's name if it was stopped while archiving.
    async fn follow(mut self, schedule: Schedule, at_once: bool) -> Option<String> {
        let mut next = if at_once { Timestamp::now() } else { schedule.next_after(Timestamp::now())? };
        loop {
            self.note(|ticks| (ticks.running, ticks.next) = (false, Some(next)));
            self.stop.run_until_cancelled(sleep_until(next)).await?;
            self.note(|ticks| (ticks.running, ticks.next) = (true, None));

            let (progress, reason) = (self.service.counters.listener(self.duty.name()), format!("schedule {schedule}"));
            let cancel = self.stop.clone();
            let options = RunOptions { reason: Some(reason), cancel, progress: Some(progress), ..Default::default() };
            let outcome = tick(&self.archiver, &self.rule, self.duty, options).await;
            self.account(&outcome);
            let stopped = outcome.ok().and_then(|report| report.stopped);
            if self.duty == Duty::Archive {
                if stopped == Some(Stop::Interrupted) && self.stop.is_cancelled() {
                    return Some(self.rule.name);
                }
                self.stop.clone().run_until_cancelled(self.watch_backlog(stopped)).await?;
            }
            next = schedule.next_after(Timestamp::now().max(next))?;
        }
    }

    fn account(&self, outcome: &Result<Report, Error>) {
        let (rule, duty) = (&self.rule.name, self.duty.name());
        let error = outcome.as_ref().map_or_else(|error| Some(error.to_string()), trouble);
        if let Some((report, total)) = outcome.as_ref().ok().map(|report| (report, report.total()))
            && total.moved > 0
        {
            let (moved, kept, failed) = (total.moved, total.kept_records(), total.failed_records());
            tracing::info!("rule {rule}: {duty} run {} took {moved} records, kept {kept}, failed {failed}", report.run);
        }
        if let Some(error) = &error {
            tracing::warn!("rule {rule}: the {duty} tick failed, and the next one tries again: {error}");
        }
        self.service.counters.count_tick(rule, duty, error.is_none());
        self.note(|ticks| {
            ticks.last_success = if error.is_none() { Some(Timestamp::now()) } else { ticks.last_success };
            ticks.error = error;
        });
    }

    /// Counts the backlog only after a pass that did not come to its end.
    async fn watch_backlog(&mut self, stopped: Option<Stop>) {
        let now = match stopped {
            Some(Stop::PassLimit) => self.archiver.backlog(&self.rule.name).await.ok(),
            Some(Stop::Finished) => None,
            _ => return,
        };
        let pass = self.archiver.config().properties.max_rule_records;
        let grown = std::mem::replace(&mut self.backlog, now).zip(now).filter(|(before, now)| now > before);
        let warning = grown.map(|(before, now)| {
            format!(
                "the backlog grew from {before} to {now} records, faster than passes of {pass} remove it: set \
                 drain = true, shorten the schedule, or raise glide.db.archive.max.rule.records"
            )
        });
        if let Some(warning) = &warning {
            tracing::warn!("rule {}: {warning}", self.rule.name);
        }
        self.note(|ticks| ticks.warning = warning);
    }

    fn note(&self, change: impl FnOnce(&mut Ticks)) {
        change(lock(&self.service.timetable.0).entry((self.rule.name.clone(), self.duty)).or_default());
    }
}

/// The first thing that went wrong in a run.
fn trouble(report: &Report) -> Option<String> {
    report.rules.iter().find_map(|rule| {
        let failed = rule.tally.failed.first();
        let records = rule.tally.failed_records();
        rule.error.clone().or(failed.map(|first| format!("{records} records failed: {}", first.reason.message)))
    })
}

async fn sleep_until(time: Timestamp) {
    while let Ok(left) = Duration::try_from(time.duration_since(Timestamp::now()))
        && !left.is_zero()
    {
        tokio::time::sleep(left.min(LONGEST_SLEEP)).await;
    }
}
