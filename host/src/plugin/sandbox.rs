//! One running copy of a plugin, inside its limits of time, memory and answer size.

use std::time::{Duration, Instant};

use wasmtime::{ResourceLimiter, Store, Trap, UpdateDeadline, bail};

use super::compile::Compiled;
use super::host::printable;
use super::{Stage, wire, wit};
use crate::config::PluginEntry;
use crate::model::Period;

const DEFAULT_MEMORY: u64 = 256 << 20;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ANSWER: usize = 64 << 20;

#[derive(Clone)]
pub struct Limits {
    pub plugin: String,
    memory: u64,
    timeout: Duration,
}

impl Limits {
    pub fn new(plugin: &str, entry: &PluginEntry) -> Self {
        Self {
            plugin: plugin.to_owned(),
            memory: entry.memory.unwrap_or(DEFAULT_MEMORY),
            timeout: entry.timeout.as_ref().map_or(DEFAULT_TIMEOUT, Period::duration),
        }
    }
}

/// What an instance has used.
pub struct State {
    pub limits: Limits,
    /// Over all its memories and tables, since a component may have many.
    memory: u64,
    /// When the current call began.
    pub began: Instant,
    /// Lines that the current call has logged.
    pub logged: usize,
}

impl State {
    /// An error ends the call at once, with a cause that a failed allocation would not give.
    fn grow(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        let Limits { plugin, memory, .. } = &self.limits;
        self.memory = self.memory.saturating_add(bytes as u64);
        if self.memory > *memory {
            let mib = *memory as f64 / f64::from(1 << 20);
            bail!("it went past its memory limit of {mib} MiB; if it needs more, set `memory` in [plugins.{plugin}]");
        }
        Ok(true)
    }

    fn check_deadline(&self) -> wasmtime::Result<UpdateDeadline> {
        let Limits { plugin, timeout, .. } = &self.limits;
        if self.began.elapsed() > *timeout {
            bail!("it went past its time limit of {timeout:?}; if it needs more, set `timeout` in [plugins.{plugin}]");
        }
        Ok(UpdateDeadline::Continue(1))
    }
}

impl ResourceLimiter for State {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.grow(desired.saturating_sub(current))
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.grow(desired.saturating_sub(current).saturating_mul(size_of::<usize>()))
    }

    /// Each reserves gigabytes of address space, however small it is.
    fn memories(&self) -> usize {
        8
    }
}

pub struct Instance {
    store: Store<State>,
    plugin: wit::Plugin,
}

impl Instance {
    /// Makes an instance and calls its `plan`. The inner error is the plugin's own refusal.
    pub fn start(
        compiled: &Compiled,
        limits: Limits,
        context: &wire::Context,
    ) -> Result<(Self, Result<wire::Needs, String>), String> {
        let state = State { limits, memory: 0, began: Instant::now(), logged: 0 };
        let mut store = Store::new(compiled.linked.engine(), state);
        store.limiter(|state| state);
        store.set_hostcall_fuel(MAX_ANSWER);
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(|store| store.data().check_deadline());
        let plugin = compiled.linked.instantiate(&mut store).map_err(explain)?;
        let needs = plugin.rowvault_plugin_hooks().call_plan(&mut store, context).map_err(explain)?;
        Ok((Self { store, plugin }, needs))
    }

    pub fn judge(&mut self, stage: Stage, batch: &wire::Batch) -> Result<wire::Answer, String> {
        let state = self.store.data_mut();
        (state.began, state.logged) = (Instant::now(), 0);
        let hooks = self.plugin.rowvault_plugin_hooks();
        let answer = match stage {
            Stage::Select => hooks.call_select(&mut self.store, batch),
            Stage::Archive => hooks.call_archive(&mut self.store, batch),
            Stage::Destroy => hooks.call_destroy(&mut self.store, batch),
        };
        answer.map_err(explain)?.map_err(|error| printable(&error))
    }
}

/// The cause alone: the backtrace around it names only function numbers.
fn explain(error: wasmtime::Error) -> String {
    let cause = printable(&error.root_cause().to_string());
    match error.downcast_ref::<Trap>() {
        Some(_) => format!("it trapped ({cause})"),
        // wasmtime does not export the type of this error.
        None if cause.contains("fuel") && cause.contains("hostcall") => {
            format!("its answer is over the limit of {} MiB", MAX_ANSWER >> 20)
        }
        None => cause,
    }
}
