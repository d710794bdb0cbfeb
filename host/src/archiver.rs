//! The one public way in.

use std::sync::Arc;

use crate::catalog::{AuditEntry, AuditFilter, Catalog, Hold};
use crate::config::Config;
use crate::database::Mode;
use crate::engine::RunOptions;
use crate::ledger::{Chunk, Ledger};
use crate::model::{Error, Report};
use crate::operation::archive::trial::{Trial, TrialFilter};
use crate::operation::destroy::{self, Destruction};
use crate::operation::erase::{self, Erasure, Receipt};
use crate::operation::hold::{self, Coverage};
use crate::operation::plan::{self, Plan};
use crate::operation::restore::{self, Restoration};
use crate::operation::search::Search;
use crate::operation::status::{self, Status};
use crate::operation::verify::{self, Verification};
use crate::operation::{Context, Errand, Selection, archive, compact, control, init};
use crate::plugin::Purpose;

/// One database with its rules. Clones share connections, compiled plugins and the ledger.
///
/// An operation returns `Err` when it could not start, and then has changed nothing. Once it has
/// started, what went wrong with a rule or a record is in its [`Report`].
#[derive(Clone)]
pub struct Archiver {
    context: Arc<Context>,
    actor: String,
}

impl Archiver {
    /// Checks the configuration and connects. Nothing is created until an operation needs it.
    pub async fn open(config: Config) -> Result<Self, Error> {
        Ok(Self { context: Arc::new(Context::open(config, None).await?), actor: whoami() })
    }

    /// As [`open`](Self::open), with runs and chunks in `ledger` and not where the configuration says. The ledger's
    /// own number of seats then limits the consumers of all runs together.
    pub async fn with_ledger(config: Config, ledger: Arc<dyn Ledger>) -> Result<Self, Error> {
        Ok(Self { context: Arc::new(Context::open(config, Some(ledger)).await?), actor: whoami() })
    }

    /// The same archiver, under another name in the audit log than that of the process's user.
    pub fn acting_as(&self, actor: impl Into<String>) -> Self {
        Self { context: Arc::clone(&self.context), actor: actor.into() }
    }

    pub fn config(&self) -> &Config {
        &self.context.config
    }

    /// The text of a configuration with proposed, inactive rules, which names the database as `url`.
    pub async fn propose(&self, url: &str) -> Result<String, Error> {
        Ok(init::propose(&*self.context.database, url).await?)
    }

    /// What [`run`](Self::run) would do for these rules, or for all. Changes nothing.
    pub async fn plan(&self, rules: &[String]) -> Result<Vec<Plan>, Error> {
        Ok(plan::plan(&self.dry_run(Purpose::Preview), rules).await?)
    }

    /// Asks a rule's plugins about its first `limit` candidates, each plugin on its own. Changes nothing.
    pub async fn test_plugins(&self, rule: &str, which: &TrialFilter, limit: usize) -> Result<Vec<Trial>, Error> {
        Ok(archive::trial::on_candidates(&self.dry_run(Purpose::Trial), rule, which, limit).await?)
    }

    /// Archives by these rules, or by all active ones.
    ///
    /// In a cluster, a rule that another node is running is helped with until that run ends, and taken over if it ends
    /// early. The report of such a rule counts this node's share.
    pub async fn run(&self, rules: &[String], options: &RunOptions) -> Result<Report, Error> {
        Ok(Box::pin(archive::run(&self.errand(options.reason.as_deref()), rules, options)).await?)
    }

    /// Helps with the runs that other nodes of the cluster start, and takes over from nodes that die, until it is
    /// cancelled. Of `options` only `cancel` and `progress` count: the rest is each run's own.
    /// Trouble is logged. Outside a cluster it returns at once.
    pub async fn assist(&self, options: &RunOptions) {
        archive::assist(&self.errand(None), options).await;
    }

    /// Reads a rule's archive. `table` is one of its related tables, or else its own.
    pub async fn search(&self, rule: &str, table: Option<&str>, selection: &Selection) -> Result<Search, Error> {
        Ok(Search::new(self.errand(None), rule, table, selection).await?)
    }

    /// One whole record of a rule's archive, by its `_rv_record`. Unlike a key, that is never reused.
    pub async fn record(&self, rule: &str, record: i64) -> Result<Search, Error> {
        Ok(Search::of_record(self.errand(None), rule, record).await?)
    }

    pub async fn restore(&self, rule: &str, which: &Restoration, options: &RunOptions) -> Result<Report, Error> {
        Ok(restore::run(&self.errand(options.reason.as_deref()), rule, which, options).await?)
    }

    /// Destroys, for good, the records whose retention has ended.
    pub async fn destroy(&self, which: &Destruction, options: &RunOptions) -> Result<Report, Error> {
        Ok(destroy::run(&self.errand(options.reason.as_deref()), which, Some(options)).await?)
    }

    /// What [`destroy`](Self::destroy) would report. Changes nothing.
    pub async fn preview_destroy(&self, which: &Destruction) -> Result<Report, Error> {
        Ok(destroy::run(&self.dry_run(Purpose::Preview), which, None).await?)
    }

    /// Destroys, for good, archived records that are not due yet.
    pub async fn erase(&self, which: &Erasure, options: &RunOptions) -> Result<Receipt, Error> {
        Ok(erase::run(&self.errand(options.reason.as_deref()), which, Some(options)).await?)
    }

    /// What [`erase`](Self::erase) would report. Changes nothing.
    pub async fn preview_erase(&self, which: &Erasure) -> Result<Receipt, Error> {
        Ok(erase::run(&self.dry_run(Purpose::Preview), which, None).await?)
    }

    /// Places a legal hold, which is in force for every process once this returns.
    pub async fn add_hold(
        &self,
        name: &str,
        table: &str,
        selection: &Selection,
        reason: Option<&str>,
    ) -> Result<Coverage, Error> {
        Ok(hold::add(&self.errand(reason), name, table, selection).await?)
    }

    /// Every hold that was ever placed, oldest first.
    pub async fn holds(&self) -> Result<Vec<Hold>, Error> {
        Ok(hold::list(&self.errand(None)).await?)
    }

    pub async fn release_hold(&self, name: &str, reason: Option<&str>) -> Result<(), Error> {
        Ok(hold::release(&self.errand(reason), name).await?)
    }

    /// Makes every run on this database wait at its next chunk, until [`resume`](Self::resume).
    pub async fn pause(&self, reason: Option<&str>) -> Result<(), Error> {
        Ok(control::set_paused(&self.errand(reason), true).await?)
    }

    pub async fn resume(&self, reason: Option<&str>) -> Result<(), Error> {
        Ok(control::set_paused(&self.errand(reason), false).await?)
    }

    /// Ends a run at its next chunk, in whichever process it is.
    pub async fn cancel(&self, run: &str, reason: Option<&str>) -> Result<(), Error> {
        Ok(control::cancel(&self.errand(reason), run).await?)
    }

    pub async fn status(&self) -> Result<Status, Error> {
        Ok(status::status(&self.errand(None)).await?)
    }

    /// As [`status`](Self::status) with no runs, so it does not need the ledger.
    pub async fn counts(&self) -> Result<Status, Error> {
        Ok(status::counts(&self.errand(None)).await?)
    }

    /// A rule's live candidates, which is one of the counts in [`status`](Self::status).
    pub async fn backlog(&self, rule: &str) -> Result<u64, Error> {
        let errand = self.errand(None);
        Ok(status::backlog(&errand, errand.rule(rule)?).await?)
    }

    /// The ledger's recent runs, newest first.
    pub async fn runs(&self) -> Result<Vec<Report>, Error> {
        Ok(self.context.engine.runs().await?)
    }

    /// The ledger's recent chunks.
    pub async fn chunks(&self) -> Result<Vec<Chunk>, Error> {
        Ok(self.context.engine.chunks().await?)
    }

    /// Up to `limit` entries of the audit log, oldest first unless the filter has a `before`.
    pub async fn log(&self, filter: &AuditFilter, limit: usize) -> Result<Vec<AuditEntry>, Error> {
        let database = &self.context.database;
        let Some(catalog) = Catalog::find(database).await? else { return Ok(Vec::new()) };
        Ok(catalog.read_log(&mut *database.begin(Mode::Glance).await?, filter, limit).await?)
    }

    /// Checks the stores against the catalog. Changes nothing.
    pub async fn verify(&self) -> Result<Verification, Error> {
        Ok(verify::verify(&self.errand(None)).await?)
    }

    /// Makes this database the owner of its Parquet stores, and names those that had another.
    /// Only for a database that has replaced their owner for good, or was brought back from a backup.
    pub async fn adopt(&self, reason: Option<&str>) -> Result<Vec<String>, Error> {
        Ok(verify::adopt(&self.errand(reason)).await?)
    }

    /// Merges the small Parquet files of these rules, or of all.
    pub async fn compact(&self, rules: &[String], options: &RunOptions) -> Result<Report, Error> {
        Ok(compact::run(&self.errand(options.reason.as_deref()), rules, options).await?)
    }

    fn errand(&self, reason: Option<&str>) -> Arc<Errand> {
        Errand::new(&self.context, &self.actor, reason, Purpose::Run)
    }

    fn dry_run(&self, purpose: Purpose) -> Arc<Errand> {
        Errand::new(&self.context, &self.actor, None, purpose)
    }
}

fn whoami() -> String {
    whoami::username().unwrap_or_else(|_| "unknown".to_owned())
}
