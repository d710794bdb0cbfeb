//! Attending to a run: its progress goes to standard error, and signals stop it.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use indicatif::{ProgressBar, ProgressStyle};
use rowvault::{CancellationToken, Progress, RuleReport, RunOptions};

use super::output::{BARS, note};
use super::text::number;

const BAR: &str = "{spinner} {prefix}  {bar:24}  {human_pos} of {human_len} queued  {elapsed}  {wide_msg}";

/// Does `work` with options that report its progress and let a signal stop it.
pub async fn attend<T>(
    reason: Option<&str>,
    work: impl AsyncFnOnce(RunOptions) -> Result<T, rowvault::Error>,
) -> Result<T> {
    let cancel = CancellationToken::new();
    stop_on_signals(cancel.clone()).context("cannot listen for signals")?;
    let meter = Arc::new(Meter::default());
    let watcher = Arc::clone(&meter);
    let progress: Arc<dyn Fn(Progress) + Send + Sync> = Arc::new(move |progress| watcher.show(progress));
    let reason = reason.map(str::to_owned);
    let result = work(RunOptions { reason, cancel, progress: Some(progress), ..RunOptions::default() }).await;
    meter.clear();
    Ok(result?)
}

/// A bar for each rule that has queued something.
#[derive(Default)]
struct Meter(Mutex<HashMap<String, ProgressBar>>);

impl Meter {
    fn show(&self, progress: Progress) {
        match progress {
            Progress::Started { run } => note(&format!("run {run}")),
            Progress::Waiting(reason) => note(&format!("waiting: {reason}")),
            Progress::Resumed => note("resumed"),
            Progress::Rule(rule) if rule.queued > 0 && !BARS.is_hidden() => self.draw(&rule),
            Progress::Rule(_) | Progress::Counted { .. } => {}
        }
    }

    fn draw(&self, rule: &RuleReport) {
        let mut bars = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let bar = bars.entry(rule.rule.clone()).or_insert_with(|| {
            let style = ProgressStyle::with_template(BAR).expect("the template is valid").progress_chars("━╸─");
            let bar = BARS.add(ProgressBar::new(rule.queued).with_style(style).with_prefix(rule.rule.clone()));
            bar.enable_steady_tick(Duration::from_millis(120));
            bar
        });
        let (kept, failed) = (rule.tally.kept_records(), rule.tally.failed_records());
        bar.set_length(rule.queued);
        bar.set_position(rule.tally.moved + rule.tally.gone + kept + failed);
        let stayed = [(kept, "kept"), (failed, "failed")].into_iter().filter(|(records, _)| *records > 0);
        bar.set_message(stayed.map(|(records, how)| format!("{} {how}  ", number(records))).collect::<String>());
    }

    fn clear(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).values().for_each(ProgressBar::finish_and_clear);
    }
}

/// `timeout` signals both a process and its group, so one signal can arrive twice within this time.
const ECHO: Duration = Duration::from_millis(200);

/// Exiting at once is as safe as waiting: the database rolls back what was not committed.
pub fn stop_on_signals(cancel: CancellationToken) -> io::Result<()> {
    let mut signals = Signals::new()?;
    tokio::spawn(async move {
        let (first, at) = (signals.next().await, Instant::now());
        cancel.cancel();
        note("stopping after the chunks under way; press Ctrl-C again to exit at once");
        loop {
            let next = signals.next().await;
            if next != first || at.elapsed() > ECHO {
                std::process::exit(next);
            }
        }
    });
    Ok(())
}

#[cfg(unix)]
struct Signals {
    interrupt: tokio::signal::unix::Signal,
    terminate: tokio::signal::unix::Signal,
}

#[cfg(unix)]
impl Signals {
    fn new() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self { interrupt: signal(SignalKind::interrupt())?, terminate: signal(SignalKind::terminate())? })
    }

    /// Waits for a signal, and gives the status that a shell reports for a process that it has ended.
    async fn next(&mut self) -> i32 {
        tokio::select! {
            _ = self.interrupt.recv() => 130,
            _ = self.terminate.recv() => 143,
        }
    }
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn new() -> io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn next(&mut self) -> i32 {
        self.0.recv().await;
        130
    }
}
