//! The configuration: what `rowvault.toml` says, or an embedder builds as values.
//!
//! `file` turns text into values and refuses what has the wrong shape. `validate` refuses values
//! that make no sense, wherever they came from. Names of tables, columns and plugins are checked
//! later, by the layers that know them.

mod environment;
mod file;
mod hosts;
mod limits;
mod node;
mod origin;
mod password;
mod properties;
mod rule;
mod schedule;
mod store;
#[cfg(test)]
mod tests;
mod validate;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use environment::escape_variables;
pub(crate) use hosts::AllowedHost;
pub use limits::{Limits, Window};
use origin::{Origin, Section};
pub(crate) use password::replace_passwords;
pub use properties::Properties;
pub use rule::{PluginUse, Relation, Rule};
pub use schedule::Schedule;
pub(crate) use store::{Location, TABLE_STORE};
pub use store::{S3Options, StoreEntry};

pub use crate::model::{Action, Retention};
use crate::model::{Error, Period};

#[derive(Clone)]
pub struct Config {
    /// `sqlite:PATH`, `postgres://…` or `mysql://…`. It may hold a password: never print it.
    pub database: String,
    /// The folder of the ledger.
    pub state: PathBuf,
    /// The `postgres://` URL of a cluster's ledger, which is then not in `state`. It may hold a password.
    pub cluster: Option<String>,
    pub properties: Properties,
    pub limits: Limits,
    pub plugins: BTreeMap<String, PluginEntry>,
    pub stores: BTreeMap<String, StoreEntry>,
    /// What the path of a `file:` store is relative to.
    pub folder: PathBuf,
    /// In the order of the file.
    pub rules: Vec<Rule>,
    origin: Arc<Origin>,
}

impl Config {
    /// The defaults and no rules, with the state in `.rowvault` under the current folder.
    pub fn new(database: impl Into<String>) -> Self {
        Self {
            database: database.into(),
            state: ".rowvault".into(),
            cluster: None,
            properties: Properties::default(),
            limits: Limits::default(),
            plugins: BTreeMap::new(),
            stores: BTreeMap::new(),
            folder: PathBuf::new(),
            rules: Vec::new(),
            origin: Arc::default(),
        }
    }

    /// Reads and validates a configuration file. Its paths are relative to its folder.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let folder = path.parent().unwrap_or(Path::new(""));
        Ok(file::parse(&file::read(path)?, Some(path), folder, &|name| std::env::var(name))?)
    }

    /// Reads and validates the text of a configuration file. Its paths are relative to `base_dir`.
    pub fn parse(text: &str, base_dir: impl AsRef<Path>) -> Result<Self, Error> {
        Ok(file::parse(text, None, base_dir.as_ref(), &|name| std::env::var(name))?)
    }

    /// Checks all that can be checked without the database and the plugins.
    pub fn validate(&self) -> Result<(), Error> {
        Ok(validate::config(self)?)
    }

    /// The database's URL with `***` for its password.
    pub fn shown_database(&self) -> String {
        replace_passwords(&self.database, "***")
    }

    /// Where the Parquet store with this name or URL is.
    pub(crate) fn locate(&self, store: &str) -> Option<Location> {
        self.stores.get(store).unwrap_or(&StoreEntry::new(store)).locate(&self.folder).ok()
    }

    /// A configuration error about something that `rule` names. Where the configuration came from
    /// a file, it gives the line on which `word` stands in that rule.
    pub(crate) fn error_at(&self, rule: &str, word: &str, message: impl fmt::Display) -> anyhow::Error {
        self.origin.error(&Section::Rule(rule.to_owned()), word, message)
    }
}

/// Leaves out what may hold a secret: passwords, and rules, whose settings can come from the environment.
impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("database", &self.shown_database())
            .field("state", &self.state)
            .field("properties", &self.properties)
            .finish_non_exhaustive()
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
    /// `name` or `name:port` of each server that it may send HTTP requests to.
    pub allow_hosts: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum PluginSource {
    Path(PathBuf),
    Bytes(Arc<[u8]>),
}
