//! `[rules.NAME]`: which records move, with what, where to and for how long.

use serde::{Deserialize, Serialize};

use crate::model::Period;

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
}

/// One entry of `select`, `on_archive` or `on_destroy`.
#[derive(Clone, Debug)]
pub struct PluginUse {
    pub plugin: String,
    /// The entry's other keys.
    pub settings: serde_json::Map<String, serde_json::Value>,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Move with the record.
    Archive,
    /// Set the link to NULL, and set it again on restore.
    Clear,
    /// Drop for good.
    Delete,
    /// A record that has such rows stays live.
    Keep,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Retention {
    #[serde(rename = "for")]
    pub period: Period,
    /// The column that it counts from. The time of archiving when absent.
    #[serde(default)]
    pub from: Option<String>,
}
