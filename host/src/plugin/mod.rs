//! Runs WebAssembly plugins in a sandbox, and believes nothing that they answer until it is checked.
//!
//! [`Plugins::plan`] turns one entry of a rule into a [`Hook`], which judges batches of records.

mod about;
mod batch;
mod compile;
mod condition;
#[cfg(test)]
mod fuzz;
mod host;
mod http;
mod plan;
mod sandbox;
mod source;
mod spelling;
#[cfg(test)]
mod tests;
mod wasi;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;
use tokio::sync::OnceCell;

pub use about::PluginInfo;
pub use batch::{Batch, Change, Part, Verdict};
use compile::{Compiled, Compiler};
pub use host::{LogLevel, LogLine};
pub use sandbox::Usage;
use sandbox::{Instance, Limits};
use wit::exports::rowvault::plugin::hooks as wire;

use crate::config::{PluginEntry, PluginUse, Rule};
use crate::model::{Condition, ErrorKind, Table, TableName, did_you_mean};

mod wit {
    wasmtime::component::bindgen!({ path: "wit", world: "rust-plugin", imports: { default: trappable } });
}

/// The bundled plugins and the configured ones. Each is read and compiled when it is first used.
pub struct Plugins {
    known: BTreeMap<String, (PluginEntry, OnceCell<Compiled>)>,
    compiler: Arc<Compiler>,
}

/// A hook, and the list of a rule that calls it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Select,
    Archive,
    Destroy,
}

impl Stage {
    pub const ALL: [Self; 3] = [Self::Select, Self::Archive, Self::Destroy];

    pub fn hook(self) -> &'static str {
        ["select", "archive", "destroy"][self as usize]
    }

    /// Its key in a rule.
    pub fn list(self) -> &'static str {
        ["select", "on_archive", "on_destroy"][self as usize]
    }

    pub(crate) fn uses(self, rule: &Rule) -> &[PluginUse] {
        [&rule.select, &rule.on_archive, &rule.on_destroy][self as usize]
    }

    fn to_wire(self) -> wire::Stage {
        [wire::Stage::Select, wire::Stage::Archive, wire::Stage::Destroy][self as usize]
    }
}

/// What becomes of a plugin's answers. It is told that all but a run are dry runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Run,
    Preview,
    /// Its log is not written out, but kept for [`Hook::usage`].
    Trial,
}

/// What a plugin plans against.
pub struct Context<'a> {
    pub rule: &'a str,
    pub table: &'a Table,
    /// The tables whose rows belong to a record.
    pub related: &'a [&'a Table],
    pub now: Timestamp,
    pub purpose: Purpose,
}

/// Some columns of one table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Columns {
    pub table: TableName,
    pub names: Vec<String>,
}

/// One use of a plugin by one rule, planned and ready to judge.
pub struct Hook {
    pub name: String,
    pub sha256: String,
    /// On the rule's table. Select: only records that match are candidates. Destroy: records that
    /// certainly do not match proceed unasked. Archive: always true.
    pub condition: Condition,
    /// The condition decides alone, so there is nothing to judge. Only for [`Stage::Select`].
    pub exact: bool,
    /// The record's own row, perhaps with no columns, and then the related tables that it reads.
    pub reads: Vec<Columns>,
    /// Those of `reads` that it may change. Empty but for [`Stage::Archive`].
    pub changes: Vec<Columns>,
    pool: Arc<Pool>,
}

/// A hook's instances: as many as were ever busy at once. No other hook sees their memory.
struct Pool {
    stage: Stage,
    compiled: Compiled,
    limits: Limits,
    context: wire::Context,
    access: Vec<wire::Access>,
    idle: Mutex<Vec<Instance>>,
}

impl Plugins {
    /// `cache` is a folder for compiled code, which only this user may be able to write.
    pub fn new(entries: &BTreeMap<String, PluginEntry>, cache: Option<&Path>) -> Result<Self> {
        let bundled = source::BUNDLED.iter().map(|(name, _)| (name.to_string(), PluginEntry::default()));
        let known = bundled.chain(entries.clone()).map(|(name, entry)| (name, (entry, OnceCell::new()))).collect();
        Ok(Self { known, compiler: Arc::new(Compiler::new(cache)) })
    }

    async fn load(&self, name: &str) -> Result<(&PluginEntry, Compiled)> {
        let Some((entry, compiled)) = self.known.get(name) else {
            let hint = did_you_mean(name, &self.known.keys().collect::<Vec<_>>());
            return Err(ErrorKind::Config.error(format!("there is no plugin {name:?}{hint}")));
        };
        let compile = || {
            let (compiler, name, entry) = (self.compiler.clone(), name.to_owned(), entry.clone());
            off_thread(move || compiler.compile(&source::read(&name, &entry)?))
        };
        let compiled = compiled.get_or_try_init(compile).await;
        Ok((entry, compiled.map_err(|cause| ErrorKind::Config.error(format!("plugin {name}: {cause}")))?.clone()))
    }

    /// Loads the bundled plugins that the rule uses, so that they are ready once its table is described.
    pub async fn warm_up(&self, rule: &Rule) {
        let names = Stage::ALL.into_iter().flat_map(|stage| stage.uses(rule)).map(|usage| &*usage.plugin);
        let bundled = names.filter(|name| self.known.get(*name).is_some_and(|(entry, _)| entry.source.is_none()));
        futures_util::future::join_all(bundled.map(|name| self.load(name)).collect::<Vec<_>>()).await;
    }

    /// Loads the plugin, calls its `plan` and checks the answer.
    ///
    /// An unknown plugin, a bad file, a missing hook and bad settings are [`ErrorKind::Config`].
    /// A trap, a timeout and an answer that makes no sense are [`ErrorKind::Plugin`].
    pub async fn plan(&self, usage: &PluginUse, stage: Stage, context: &Context<'_>) -> Result<Hook> {
        let name = &usage.plugin;
        let (entry, compiled) = self.load(name).await?;
        let error = |kind: ErrorKind, cause: String| kind.error(format!("plugin {name}: {cause}"));

        let limits = Limits::new(name, entry, context.now, context.purpose);
        let view = plan::View::new(context, entry.allow_columns.as_deref());
        let context = view.to_wire(usage, stage, context);
        let start = {
            let (compiled, limits, context) = (compiled.clone(), limits.clone(), context.clone());
            off_thread(move || {
                let mut instance = Instance::new(&compiled, limits)?;
                Ok((instance.describe(&compiled)?.hooks, instance.plan(&context)?, instance))
            })
        };
        let (hooks, needs, instance) = start.await.map_err(|cause| error(ErrorKind::Plugin, cause))?;
        let needs = needs.map_err(|refusal| {
            let hint = if entry.allow_columns.is_some() { " (it sees only its allow_columns)" } else { "" };
            error(ErrorKind::Config, format!("{}{hint}", host::printable(&refusal)))
        })?;

        let exact = needs.exact && stage == Stage::Select;
        if !exact && !hooks.contains(&stage.to_wire()) {
            let cause = format!("it has no {} hook; take it out of `{}`", stage.hook(), stage.list());
            return Err(error(ErrorKind::Config, cause));
        }

        let unusable = |cause| error(ErrorKind::Plugin, format!("its plan cannot be used: {cause}"));
        let (reads, changes) = view.check_access(&needs.access, stage).map_err(unusable)?;
        let mut condition = match stage {
            Stage::Archive => Condition::TRUE,
            Stage::Select | Stage::Destroy => condition::read(needs.condition, &view.table).map_err(unusable)?,
        };
        spelling::respell(&mut condition, &view.table).map_err(|cause| error(ErrorKind::Config, cause))?;
        Ok(Hook {
            name: name.clone(),
            sha256: compiled.sha256.clone(),
            condition,
            exact,
            reads,
            changes,
            pool: Arc::new(Pool {
                stage,
                compiled,
                limits,
                context,
                access: needs.access,
                idle: vec![instance].into(),
            }),
        })
    }
}

impl Hook {
    pub fn stage(&self) -> Stage {
        self.pool.stage
    }

    /// What its instances have used so far.
    pub fn usage(&self) -> Usage {
        self.pool.limits.usage().clone()
    }

    /// One verdict for each record. A trap, a limit or a malformed answer fails the whole call as
    /// [`ErrorKind::Plugin`]; an error about one record is that record's [`Verdict::Fail`].
    pub async fn judge(&self, batch: Batch) -> Result<Vec<Verdict>> {
        let pool = self.pool.clone();
        let verdicts = off_thread(move || pool.judge(batch)).await;
        verdicts.map_err(|cause| ErrorKind::Plugin.error(format!("plugin {}: {cause}", self.name)))
    }
}

impl Pool {
    fn judge(&self, batch: Batch) -> Result<Vec<Verdict>, String> {
        let batch = batch.into_wire(&self.access)?;
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let reused = idle().pop();
        let mut instance = reused.map_or_else(|| self.start(), Ok)?;
        // An instance that fails is dropped here, since nothing is known of its state.
        let answer = instance.judge(self.stage, &batch)?;
        let verdicts = batch::verdicts(answer, &batch, &self.access, self.stage)
            .map_err(|cause| format!("its answer is malformed: {cause}"))?;
        idle().push(instance);
        Ok(verdicts)
    }

    fn start(&self) -> Result<Instance, String> {
        let mut instance = Instance::new(&self.compiled, self.limits.clone())?;
        instance.plan(&self.context)?.map_err(|refusal| host::printable(&refusal))?;
        Ok(instance)
    }
}

/// Compiling and running a plugin can take seconds, which an async thread must not be kept for.
async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T, String> + Send + 'static) -> Result<T, String> {
    let span = tracing::Span::current();
    tokio::task::spawn_blocking(move || span.in_scope(work)).await.map_err(|error| error.to_string())?
}
