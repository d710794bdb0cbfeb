//! A run in the background, to watch and to interfere with.

use std::sync::Arc;

use rowvault::{Archiver, Progress, Report, RunOptions};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::{PATIENCE, Site};

pub struct Running {
    pub archiver: Archiver,
    seen: watch::Receiver<Seen>,
    task: JoinHandle<Report>,
}

#[derive(Clone, Debug, Default)]
pub struct Seen {
    pub run: String,
    /// By the rule that reported last.
    pub moved: u64,
    /// Why no chunk can start.
    pub waiting: Option<String>,
}

impl Site {
    pub async fn start(&self) -> Running {
        self.start_with(RunOptions::default(), |_| {}).await
    }

    /// The run stands still while `after_first_move` is called, right after its first commit.
    pub async fn start_with(
        &self,
        mut options: RunOptions,
        after_first_move: impl Fn(&Seen) + Send + Sync + 'static,
    ) -> Running {
        let (sender, seen) = watch::channel(Seen::default());
        options.progress = Some(Arc::new(move |progress| {
            let mut seen = sender.borrow().clone();
            match progress {
                Progress::Started { run } => seen.run = run,
                Progress::Waiting(reason) => seen.waiting = Some(reason),
                Progress::Resumed => seen.waiting = None,
                Progress::Counted { .. } => {}
                Progress::Rule(rule) => {
                    if std::mem::replace(&mut seen.moved, rule.tally.moved) == 0 && seen.moved > 0 {
                        tokio::task::block_in_place(|| after_first_move(&seen));
                    }
                }
            }
            sender.send_replace(seen);
        }));
        let archiver = self.open().await;
        let runner = archiver.clone();
        let task = tokio::spawn(async move { runner.run(&[], &options).await.unwrap() });
        Running { archiver, seen, task }
    }
}

impl Running {
    pub async fn until(&mut self, what: &str, is_so: impl Fn(&Seen) -> bool) -> Seen {
        let seen =
            tokio::time::timeout(PATIENCE, self.seen.wait_for(is_so)).await.map(|seen| seen.map(|seen| seen.clone()));
        match seen {
            Ok(Ok(seen)) => seen,
            Ok(Err(_)) => panic!("the run ended before {what}: {:#?}", (&mut self.task).await),
            Err(_) => panic!("waited in vain until {what}: {:?}", self.seen.borrow()),
        }
    }

    /// Waits until the run is held up for a reason that contains `words`.
    pub async fn waits_for(&mut self, words: &str) -> Seen {
        let is_so = |seen: &Seen| seen.waiting.as_ref().is_some_and(|reason| reason.contains(words));
        self.until(&format!("it waits for {words:?}"), is_so).await
    }

    pub fn has_ended(&self) -> bool {
        self.task.is_finished()
    }

    pub async fn report(self) -> Report {
        self.task.await.unwrap()
    }

    /// The report, in which nothing may have failed.
    pub async fn completed(self) -> Report {
        let report = self.report().await;
        assert!(report.completed(), "{report:#?}");
        report
    }
}
