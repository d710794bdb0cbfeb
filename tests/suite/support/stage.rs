//! Holds a run still at a chosen point, so that a test can act in the gap.

use std::sync::Arc;

use rowvault::{Progress, Report, RunOptions};
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use super::{Connection, Database, Site, until};

/// A run whose records are queued, and whose first transaction waits for the application's.
pub struct Stage {
    site: Site,
    /// In a transaction, until the run is let go.
    pub application: Connection,
    run: JoinHandle<Report>,
}

impl Site {
    /// SQL that is true, for a `where`. Between [`Stage::advance`] and [`Stage::finish`] it waits.
    pub fn turnstile(&self) -> String {
        let mysql = format!("GET_LOCK('{0}', 100) + RELEASE_LOCK('{0}') + id > 0", self.name);
        self.database.pick("", "length(pg_advisory_xact_lock_shared(1)::text) + id > 0", &mysql).to_owned()
    }

    /// Starts one pass of `rules`, whose first `where` must be that of a rule.
    pub async fn stage(&self, rules: &str) -> Stage {
        // A run that selects nothing makes the catalog and the archives.
        let quote = rules.split_once("where = ").unwrap().1.chars().next().unwrap();
        self.configure(&rules.replacen(&format!("where = {quote}"), &format!("where = {quote}1 = 0 AND "), 1));
        self.run().await;
        self.configure(&format!("[limits]\nlock_timeout = '100s'\n{rules}"));

        let mut application = self.connect().await;
        let gate =
            self.database.pick("", "LOCK rowvault_meta IN EXCLUSIVE MODE", "SELECT * FROM rowvault_meta FOR UPDATE");
        application.execute(&format!("{{begin}}; {gate}")).await;
        let (archiver, queued) = (self.open().await, Arc::new(Notify::new()));
        let signal = Arc::clone(&queued);
        let progress = move |progress| {
            if matches!(progress, Progress::Rule(rule) if rule.queued > 0) {
                signal.notify_one();
            }
        };
        let options = RunOptions { once: true, progress: Some(Arc::new(progress)), ..RunOptions::default() };
        let run = tokio::spawn(async move { archiver.run(&[], &options).await.unwrap() });
        queued.notified().await;
        Stage { site: self.clone(), application, run }
    }
}

impl Stage {
    /// Lets the run go on until a statement of its waits at the [`Site::turnstile`].
    pub async fn advance(&mut self) {
        let (site, name) = (&self.site, &self.site.name);
        let close = format!("DO GET_LOCK('{name}', 100); COMMIT");
        self.application.execute(site.database.pick("", "SELECT pg_advisory_lock(1); COMMIT", &close)).await;
        let mut observer = site.connect().await;
        let waits = async || match site.database {
            Database::Mysql => observer.sessions(name).await.iter().any(|(_, state)| state == "User lock"),
            _ => {
                site.count("pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'").await > 0
            }
        };
        until("the run waits at the turnstile", waits).await;
    }

    /// Commits what the application did, and lets the run end.
    pub async fn finish(mut self) -> Report {
        let open = self.site.database.pick("", "SELECT pg_advisory_unlock_all()", "DO RELEASE_ALL_LOCKS()");
        self.application.execute(&format!("COMMIT; {open}")).await;
        let report = self.run.await.unwrap();
        assert!(report.succeeded(), "{report:#?}");
        report
    }
}
