//! One running copy of a plugin, inside its limits of time, memory and answer size.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::Serialize;
use wasmtime::{ResourceLimiter, Store, Trap, UpdateDeadline, bail};

use super::compile::Compiled;
use super::host::{LogLine, printable};
use super::{Purpose, Stage, http, wasi, wire, wit};
use crate::config::PluginEntry;
use crate::model::Period;

const DEFAULT_MEMORY: u64 = 256 << 20;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ANSWER: usize = 64 << 20;

/// What the instances of one hook may use, and have used.
#[derive(Clone)]
pub struct Limits {
    pub plugin: String,
    memory: u64,
    timeout: Duration,
    pub http: http::Grant,
    /// The only time of day that it is told.
    pub now: Timestamp,
    pub purpose: Purpose,
    usage: Arc<Mutex<Usage>>,
}

/// What a plugin has used, beside its limits.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Usage {
    /// Of its longest call.
    pub time_ms: f64,
    pub time_limit_ms: f64,
    /// Of its largest instance.
    pub memory_bytes: u64,
    pub memory_limit_bytes: u64,
    pub log: Vec<LogLine>,
}

impl Limits {
    pub fn new(plugin: &str, entry: &PluginEntry, now: Timestamp, purpose: Purpose) -> Self {
        let memory = entry.memory.unwrap_or(DEFAULT_MEMORY);
        let timeout = entry.timeout.as_ref().map_or(DEFAULT_TIMEOUT, Period::duration);
        let usage = Usage { time_limit_ms: milliseconds(timeout), memory_limit_bytes: memory, ..Usage::default() };
        let (http, usage) = (http::Grant::new(&entry.allow_hosts), Arc::new(usage.into()));
        Self { plugin: plugin.to_owned(), memory, timeout, http, now, purpose, usage }
    }

    pub fn usage(&self) -> MutexGuard<'_, Usage> {
        self.usage.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn milliseconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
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
    pub wasi: wasi::Used,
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

    /// Of the current call. An error once there is none.
    pub fn time_left(&self) -> wasmtime::Result<Duration> {
        let Limits { plugin, timeout, .. } = &self.limits;
        let Some(left) = timeout.checked_sub(self.began.elapsed()) else {
            bail!("it went past its time limit of {timeout:?}; if it needs more, set `timeout` in [plugins.{plugin}]");
        };
        Ok(left)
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
    plugin: wit::RustPlugin,
}

impl Instance {
    pub fn new(compiled: &Compiled, limits: Limits) -> Result<Self, String> {
        let state = State { limits, memory: 0, began: Instant::now(), logged: 0, wasi: wasi::Used::new() };
        let mut store = Store::new(compiled.linked.engine(), state);
        store.limiter(|state| state);
        store.set_hostcall_fuel(MAX_ANSWER);
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(|store| store.data().time_left().map(|_| UpdateDeadline::Continue(1)));
        let plugin = compiled.linked.instantiate(&mut store).map_err(explain)?;
        Ok(Self { store, plugin })
    }

    pub fn describe(&mut self, compiled: &Compiled) -> Result<wire::About, String> {
        let mut about = self.call(|hooks, store| hooks.call_describe(store))?;
        about.hooks.retain(|&hook| compiled.lacks.iter().all(|lacked| lacked.to_wire() != hook));
        Ok(about)
    }

    /// The inner error is the plugin's own refusal.
    pub fn plan(&mut self, context: &wire::Context) -> Result<Result<wire::Needs, String>, String> {
        self.call(|hooks, store| hooks.call_plan(store, context))
    }

    pub fn judge(&mut self, stage: Stage, batch: &wire::Batch) -> Result<wire::Answer, String> {
        let answer = self.call(|hooks, store| match stage {
            Stage::Select => hooks.call_select(store, batch),
            Stage::Archive => hooks.call_archive(store, batch),
            Stage::Destroy => hooks.call_destroy(store, batch),
        });
        answer?.map_err(|error| printable(&error))
    }

    /// Each call has its own time and its own share of the log.
    fn call<T>(
        &mut self,
        call: impl FnOnce(&wire::Guest, &mut Store<State>) -> wasmtime::Result<T>,
    ) -> Result<T, String> {
        let state = self.store.data_mut();
        (state.began, state.logged) = (Instant::now(), 0);
        let answer = call(self.plugin.rowvault_plugin_hooks(), &mut self.store);

        let state = self.store.data();
        let mut usage = state.limits.usage();
        usage.time_ms = usage.time_ms.max(milliseconds(state.began.elapsed()));
        usage.memory_bytes = usage.memory_bytes.max(state.memory);
        answer.map_err(explain)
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
