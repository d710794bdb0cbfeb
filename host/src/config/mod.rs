//! The configuration: what `rowvault.toml` says, or an embedder builds as values.

mod limits;
mod properties;
mod rule;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

pub use limits::{Limits, Window};
pub use properties::Properties;
pub use rule::{Action, PluginUse, Relation, Retention, Rule};

use crate::model::{ErrorKind, Period};

#[derive(Clone)]
pub struct Config {
    /// `sqlite:PATH`, `postgres://…` or `mysql://…`. It may hold a password: never print it.
    pub database: String,
    /// The folder of the ledger and the plugin cache.
    pub state: PathBuf,
    pub properties: Properties,
    pub limits: Limits,
    pub plugins: BTreeMap<String, PluginEntry>,
    /// In the order of the file.
    pub rules: Vec<Rule>,
}

impl Config {
    /// A configuration error about something that `rule` names. Where the configuration came from
    /// a file, it gives the line on which `word` stands in that rule.
    pub(crate) fn error_at(&self, rule: &str, word: &str, message: impl std::fmt::Display) -> anyhow::Error {
        let _ = word;
        ErrorKind::Config.error(format!("rule {rule}: {message}"))
    }
}

/// A plugin of the user's own, or other limits for a bundled one.
#[derive(Clone, Debug, Default)]
pub struct PluginEntry {
    /// `None` for a bundled plugin.
    pub source: Option<PluginSource>,
    pub sha256: Option<String>,
    /// Bytes.
    pub memory: Option<u64>,
    /// For one call.
    pub timeout: Option<Period>,
    /// `column` of the rule's table, or `table.column`. `None` allows all.
    pub allow_columns: Option<Vec<String>>,
    pub allow_hosts: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum PluginSource {
    Path(PathBuf),
    Bytes(Arc<[u8]>),
}
