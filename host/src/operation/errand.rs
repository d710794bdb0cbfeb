//! What every operation has to hand: the database, the plugins, the engine, and who asked when.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::brakes::{Brakes, NoBrakes};
use super::schema::Schema;
use super::stores::Stores;
use crate::catalog::{AuditEntry, Catalog, Counts};
use crate::config::{Config, Limits, Rule};
use crate::database::{self, Database, Mode, Session, Sql, sql};
use crate::engine::{Engine, Job, RunOptions, Work, new_run_id};
use crate::ledger::{Ledger, Offer, PostgresLedger, SledLedger, Terms};
use crate::model::{ErrorKind, Operation, Report, RuleReport, Table, did_you_mean};
use crate::plugin::{self, Hook, Plugins, Purpose, Stage};

/// How often to ask, a second apart, whether a commit whose answer was lost took effect.
const INQUIRIES: u32 = 30;

/// What lasts from one operation to the next.
pub struct Context {
    pub config: Config,
    pub database: Arc<dyn Database>,
    pub plugins: Plugins,
    pub engine: Engine,
}

impl Context {
    pub async fn open(config: Config, ledger: Option<Arc<dyn Ledger>>) -> Result<Self> {
        config.validate()?;
        let seats = config.properties.max_consumer_workers;
        let ledger = ledger.unwrap_or_else(|| match &config.cluster {
            Some(url) => Arc::new(PostgresLedger::new(url, seats, config.properties.lease())),
            None => Arc::new(SledLedger::new(&config.state, seats)),
        });
        let (lock_timeout, idle_timeout) = (config.limits.lock_timeout(), config.limits.idle_timeout());
        let options = database::Options { lock_timeout, idle_timeout, read_only: false };
        Ok(Self {
            database: database::open(&config.database, &options).await?,
            plugins: Plugins::new(&config.plugins, compile_cache().as_deref())?,
            engine: Engine::new(ledger, config.properties.clone(), config.limits.clone()),
            config,
        })
    }
}

/// Compiled plugins belong to the user and not to a database, so that previews change no state.
pub(super) fn compile_cache() -> Option<PathBuf> {
    let home = || std::env::home_dir().map(|home| home.join(".cache"));
    let caches = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(home)?;
    Some(caches.join("rowvault").join("compiled"))
}

/// One command or request.
pub struct Errand {
    pub context: Arc<Context>,
    /// Fixed once, so that every chunk is judged against the same cutoffs.
    pub now: Timestamp,
    pub run: String,
    pub actor: String,
    pub reason: Option<String>,
    pub purpose: Purpose,
    pub(super) schema: Schema,
    pub(super) stores: Stores,
}

impl Errand {
    pub fn new(context: &Arc<Context>, actor: &str, reason: Option<&str>, purpose: Purpose) -> Arc<Self> {
        Arc::new(Self {
            context: Arc::clone(context),
            now: Timestamp::now(),
            run: new_run_id(),
            actor: actor.to_owned(),
            reason: reason.map(str::to_owned),
            purpose,
            schema: Schema::new(&context.database),
            stores: Stores::default(),
        })
    }

    /// The same request, as another run at a later time.
    pub(super) fn anew(&self) -> Arc<Self> {
        Self::new(&self.context, &self.actor, self.reason.as_deref(), self.purpose)
    }

    /// This node's part in another's run.
    pub(super) fn joining(&self, offer: &Offer) -> Arc<Self> {
        Arc::new(Self {
            context: Arc::clone(&self.context),
            now: offer.terms.now,
            run: offer.run.clone(),
            actor: self.actor.clone(),
            reason: offer.terms.reason.clone(),
            purpose: self.purpose,
            schema: Schema::new(&self.context.database),
            stores: Stores::default(),
        })
    }

    pub fn config(&self) -> &Config {
        &self.context.config
    }

    pub fn database(&self) -> &Arc<dyn Database> {
        &self.context.database
    }

    pub async fn begin(&self, mode: Mode) -> Result<Box<dyn Session>> {
        self.database().begin(mode).await
    }

    /// How many live rows pass `test`.
    pub(super) async fn count(&self, table: &Table, test: &Sql) -> Result<u64> {
        let select = sql!["SELECT COUNT(*) FROM ", self.database().dialect().from(table), " WHERE ", test];
        let rows = self.begin(Mode::Glance).await?.query(select).await?;
        Ok(rows[0][0].as_int().context("the database answered a count with something else")? as u64)
    }

    pub fn rule(&self, name: &str) -> Result<&Rule> {
        let rules = &self.config().rules;
        rules.iter().find(|rule| rule.name == name).ok_or_else(|| {
            let names: Vec<&str> = rules.iter().map(|rule| rule.name.as_str()).collect();
            ErrorKind::Config.error(format!("there is no rule {name:?}{}", did_you_mean(name, &names)))
        })
    }

    /// The named rules, once each. With no names, those that `by_default` picks.
    pub fn rules(&self, names: &[String], by_default: impl Fn(&Rule) -> bool) -> Result<Vec<&Rule>> {
        names.iter().try_for_each(|name| self.rule(name).map(drop))?;
        let wanted = |rule: &&Rule| if names.is_empty() { by_default(rule) } else { names.contains(&rule.name) };
        Ok(self.config().rules.iter().filter(wanted).collect())
    }

    /// Lets each plugin of one of the rule's lists plan.
    pub(super) async fn hooks(
        &self,
        rule: &Rule,
        stage: Stage,
        table: &Table,
        related: &[&Table],
    ) -> Result<Vec<Hook>> {
        let context = plugin::Context { rule: &rule.name, table, related, now: self.now, purpose: self.purpose };
        let uses = stage.uses(rule);
        let plans: Vec<_> = uses.iter().map(|usage| self.context.plugins.plan(usage, stage, &context)).collect();
        let planned = futures_util::future::join_all(plans).await.into_iter().zip(uses);
        planned.map(|(hook, usage)| hook.map_err(|error| self.locate(rule, &usage.plugin, error))).collect()
    }

    /// Points a configuration error at the place where `word` stands in the rule.
    pub(super) fn locate(&self, rule: &Rule, word: &str, error: anyhow::Error) -> anyhow::Error {
        match ErrorKind::of(&error) {
            ErrorKind::Config => self.config().error_at(&rule.name, word, format!("{error:#}")),
            _ => error,
        }
    }

    /// An entry for the audit log, with no counts yet.
    pub fn entry(&self, action: &str, subject: Option<&str>) -> AuditEntry {
        AuditEntry {
            id: 0,
            time: Timestamp::now(),
            actor: self.actor.clone(),
            action: action.to_owned(),
            subject: subject.map(str::to_owned),
            run: Some(self.run.clone()),
            reason: self.reason.clone(),
            option: None,
            counts: Counts::default(),
            record_ids: String::new(),
        }
    }

    /// Logs `entry` and commits a transaction that has entered the catalog. If the answer to the
    /// commit is lost, the log tells what became of it.
    pub async fn commit(&self, catalog: &Catalog, mut session: Box<dyn Session>, mut entry: AuditEntry) -> Result<()> {
        catalog.log(&mut *session, &mut entry).await?;
        let lost = match session.commit().await {
            Err(error) if ErrorKind::of(&error) == ErrorKind::Unreachable => error,
            other => return other,
        };
        let inquire = async || {
            let mut session = self.begin(Mode::Write).await?;
            // This waits for the transaction in question, should it still be committing.
            catalog.enter_alone(&mut *session).await?;
            let logged = catalog.has_logged(&mut *session, &entry).await?;
            // On MySQL it may be visible and not yet durable, which any later commit makes it.
            session.commit().await.map(|()| logged)
        };
        for _ in 0..INQUIRIES {
            match inquire().await {
                Ok(true) => return Ok(()),
                Ok(false) => break,
                Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
            }
        }
        Err(lost)
    }

    /// Logs something that was no transaction of its own.
    pub(super) async fn log(&self, catalog: &Catalog, entry: AuditEntry) -> Result<()> {
        let mut session = self.begin(Mode::Write).await?;
        catalog.enter(&mut *session).await?;
        self.commit(catalog, session, entry).await
    }

    /// Runs the jobs through the producer and the consumers, under the brakes, and then settles their stores.
    pub(super) async fn perform(
        &self,
        mut agenda: Agenda,
        catalog: Option<&Arc<Catalog>>,
        options: &RunOptions,
    ) -> Result<Report> {
        let Some(catalog) = catalog else {
            return self.context.engine.run(self.work(agenda, None, options), options).await;
        };
        // A move has checked the one store that it writes to, and does not depend on the rule's earlier ones.
        let archives = agenda.operation == Operation::Archive;
        if !archives {
            self.check_owners(catalog, &mut agenda.rules).await?;
        }
        let (rules, ended) = (agenda.rules.clone(), CancellationToken::new());
        let run = async {
            let _ending = ended.drop_guard_ref();
            self.context.engine.run(self.work(agenda, Some(catalog), options), options).await
        };
        let mut report =
            tokio::join!(run, self.keep_settling(catalog, if archives { &rules } else { &[] }, &ended)).0?;
        self.settle(catalog, &rules, &mut report).await;
        self.report_damage(&mut report);
        // Two runs of a rule do the same work, but two restores or erasures are about different records.
        if matches!(report.operation, Operation::Restore | Operation::Erase) {
            for rule in report.rules.iter_mut().filter(|rule| rule.already_running) {
                rule.error.get_or_insert_with(|| "nothing was done: ask again when the other run has ended".to_owned());
            }
        }
        Ok(report)
    }

    /// Lends consumers to the run that this errand has joined. It settles too, since it may commit after the producer
    /// has ended.
    pub(super) async fn help(
        &self,
        agenda: Agenda,
        catalog: Option<&Arc<Catalog>>,
        options: &RunOptions,
    ) -> Result<Report> {
        let rules = agenda.rules.clone();
        let mut report = self.context.engine.help(self.work(agenda, catalog, options), options).await?;
        if let Some(catalog) = catalog {
            self.settle(catalog, &rules, &mut report).await;
        }
        Ok(report)
    }

    /// Runs jobs that change nothing, with a throwaway ledger and no brakes.
    pub(super) async fn preview(&self, agenda: Agenda) -> Result<Report> {
        let state = tempfile::tempdir().context("cannot make a temporary folder")?;
        let (properties, options) = (self.config().properties.clone(), RunOptions::default());
        let ledger = Arc::new(SledLedger::new(state.path(), properties.max_consumer_workers));
        let work = self.work(Agenda { keep_keys: false, ..agenda }, None, &options);
        let mut report = Engine::new(ledger, properties, Limits::default()).run(work, &options).await?;
        self.report_damage(&mut report);
        Ok(report)
    }

    fn work(&self, agenda: Agenda, catalog: Option<&Arc<Catalog>>, options: &RunOptions) -> Work {
        let control: Arc<dyn crate::engine::Control> = match catalog {
            Some(catalog) => Arc::new(Brakes::new(&self.context, catalog, &self.run)),
            None => Arc::new(NoBrakes),
        };
        let Agenda { operation, rules, jobs, keep_keys, fingerprints } = agenda;
        let drains = !options.once && options.time_limit.is_none();
        let terms = Terms { keep_keys, now: self.now, drains, reason: self.reason.clone(), fingerprints };
        Work { run: self.run.clone(), operation, rules, jobs, control, terms }
    }
}

/// The jobs of a run, as they are gathered rule by rule.
pub(super) struct Agenda {
    operation: Operation,
    pub rules: Vec<RuleReport>,
    pub jobs: Vec<Arc<dyn Job>>,
    /// Whether the ledger may have the keys. It may not have those of records that are destroyed.
    pub keep_keys: bool,
    /// Of the rules that other nodes may help with.
    pub fingerprints: BTreeMap<String, String>,
}

impl Agenda {
    pub fn new(operation: Operation) -> Self {
        Self { operation, rules: Vec::new(), jobs: Vec::new(), keep_keys: true, fingerprints: BTreeMap::new() }
    }

    /// Adds a rule with its jobs and warnings. A fault of the rule's own stops only that rule.
    pub fn add<J: Job + 'static>(&mut self, rule: &str, jobs: Result<(Vec<J>, Vec<String>)>) -> Result<()> {
        let mut report = RuleReport { rule: rule.to_owned(), ..RuleReport::default() };
        match stops_only_its_rule(jobs)? {
            Ok((jobs, warnings)) => {
                self.jobs.extend(jobs.into_iter().map(|job| Arc::new(job) as Arc<dyn Job>));
                report.warnings = warnings;
            }
            Err(error) => report.error = Some(format!("{error:#}")),
        }
        self.rules.push(report);
        Ok(())
    }
}

/// The outer error ends the command: the configuration is wrong, or the database is gone.
pub(super) fn stops_only_its_rule<T>(result: Result<T>) -> Result<Result<T>> {
    match result {
        Err(error) if matches!(ErrorKind::of(&error), ErrorKind::Config | ErrorKind::Unreachable) => Err(error),
        other => Ok(other),
    }
}
