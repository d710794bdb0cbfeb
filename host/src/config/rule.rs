//! `[rules.NAME]`: which records move, with what, where to and for how long.

use std::collections::BTreeMap;

use super::Schedule;
use crate::model::{Action, Period, Retention};

#[derive(Clone, Debug)]
pub struct Rule {
    pub name: String,
    /// `table` or `schema.table`, as typed.
    pub table: String,
    /// An inactive rule runs only when a command names it.
    pub active: bool,
    /// The columns that name a record. Empty for the table's own key.
    pub key: Vec<String>,
    /// `where`: the operator's own SQL.
    pub filter: Option<String>,
    pub select: Vec<PluginUse>,
    pub on_archive: Vec<PluginUse>,
    pub on_destroy: Vec<PluginUse>,
    pub related: Vec<Relation>,
    /// `table`, the URL of a Parquet store, or the name of one.
    pub store: String,
    pub retention: Option<Retention>,
    /// Delete with no archive.
    pub purge: bool,
    pub fire_triggers: bool,
    /// Go on although foreign keys of schemas that this account cannot see may point at the table.
    pub trust_visible_schema: bool,
    pub rearchive_after: Option<Period>,
    /// Earlier names, whose archived records now belong to this rule.
    pub renamed_from: Vec<String>,
    /// For restore: `table.column` as it was archived, and its name now. Empty if it was dropped.
    pub renamed_columns: BTreeMap<String, String>,
    /// When the service archives.
    pub schedule: Schedule,
    /// A tick works until the backlog is gone, instead of making one pass.
    pub drain: bool,
    /// When the service destroys what is due. It never does without one.
    pub destroy_schedule: Option<Schedule>,
}

impl Rule {
    /// An active rule that archives into `ar_` tables. It is valid once it has `select` or `filter`.
    pub fn new(name: impl Into<String>, table: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            table: table.into(),
            active: true,
            key: Vec::new(),
            filter: None,
            select: Vec::new(),
            on_archive: Vec::new(),
            on_destroy: Vec::new(),
            related: Vec::new(),
            store: super::TABLE_STORE.into(),
            retention: None,
            purge: false,
            fire_triggers: false,
            trust_visible_schema: false,
            rearchive_after: None,
            renamed_from: Vec::new(),
            renamed_columns: BTreeMap::new(),
            schedule: Schedule::hourly(),
            drain: false,
            destroy_schedule: None,
        }
    }
}

/// One entry of `select`, `on_archive` or `on_destroy`.
#[derive(Clone, Debug)]
pub struct PluginUse {
    pub plugin: String,
    /// The entry's other keys.
    pub settings: serde_json::Map<String, serde_json::Value>,
}

impl PluginUse {
    /// A use of `plugin` with the settings in a JSON object, or with none for `null`.
    ///
    /// # Panics
    /// When `settings` is any other JSON value, since dropping it could widen what a rule selects.
    pub fn new(plugin: impl Into<String>, settings: serde_json::Value) -> Self {
        let settings = match settings {
            serde_json::Value::Object(settings) => settings,
            serde_json::Value::Null => serde_json::Map::new(),
            _ => panic!("the settings of a plugin must be a JSON object"),
        };
        Self { plugin: plugin.into(), settings }
    }
}

#[derive(Clone, Debug)]
pub struct Relation {
    pub table: String,
    /// `column`: the link in `table`.
    pub columns: Vec<String>,
    /// The rule's table when absent.
    pub parent: Option<String>,
    /// The parent's columns. Empty when a foreign key or the parent's key says which they are.
    pub references: Vec<String>,
    /// `where`: the operator's own SQL, on `table`.
    pub filter: Option<String>,
    pub action: Action,
}

impl Relation {
    /// The rows of `table` whose `column` points at the rule's table.
    pub fn new(table: impl Into<String>, column: impl Into<String>, action: Action) -> Self {
        let (table, columns) = (table.into(), vec![column.into()]);
        Self { table, columns, parent: None, references: Vec::new(), filter: None, action }
    }
}
