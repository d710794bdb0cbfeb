//! Plugins with no database: what they are, and what they make of records written as JSON.
//!
//! The records go into a throwaway SQLite database, so that they take the same way as real rows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context as _, Result};
use serde_json::{Map, Value as Json};

use super::archive::trial::{self, MOST_RECORDS, Trial, TrialFilter};
use super::errand::compile_cache;
use super::{Context, Errand};
use crate::config::{Action, Config, PluginEntry, PluginUse, Relation, Rule};
use crate::database::{Dialect, Mode, Session, Sql, sql};
use crate::model::{Error, ErrorKind, Value};
use crate::plugin::{PluginInfo, Plugins, Purpose, Stage};

/// The column that numbers the records, and ties related rows to them.
const NUMBER: &str = "_record";

/// Of related tables, and of their rows in all.
const MOST_RELATED: (usize, usize) = (100, 20_000);

/// Each row, with the number of its record.
type Rows<'a> = Vec<(i64, Vec<(&'a String, &'a Json)>)>;

/// The bundled plugins and some of your own, to look at and try before a rule uses them.
pub struct Workbench {
    entries: BTreeMap<String, PluginEntry>,
    plugins: Plugins,
}

impl Workbench {
    pub fn new(entries: BTreeMap<String, PluginEntry>) -> Result<Self, Error> {
        Ok(Self { plugins: Plugins::new(&entries, compile_cache().as_deref())?, entries })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.plugins.names()
    }

    /// Compiles and starts the plugin, so an error means that no rule could use it.
    pub async fn describe(&self, plugin: &str) -> Result<PluginInfo, Error> {
        Ok(self.plugins.describe(plugin).await?)
    }

    /// Asks one hook about records of `table`, as a dry run. A member that is an array of objects holds
    /// a record's rows in the related table of that name. Needs the `sqlite` feature.
    pub async fn test(
        &self,
        usage: PluginUse,
        hook: Stage,
        table: &str,
        records: &[Map<String, Json>],
    ) -> Result<Trial, Error> {
        Ok(self.try_out(usage, hook, table, records).await?)
    }

    async fn try_out(
        &self,
        usage: PluginUse,
        hook: Stage,
        table: &str,
        records: &[Map<String, Json>],
    ) -> Result<Trial> {
        if !(1..=MOST_RECORDS).contains(&records.len()) {
            let message = format!("a plugin can be tested on 1 to {MOST_RECORDS} records, not on {}", records.len());
            return Err(ErrorKind::Config.error(message));
        }
        let (own, related) = split(records)?;
        let mut rule = Rule::new("test", table);
        rule.filter = Some("1 = 1".into());
        rule.related = related.keys().map(|&name| Relation::new(name, NUMBER, Action::Archive)).collect();
        [&mut rule.select, &mut rule.on_archive, &mut rule.on_destroy][hook as usize].push(usage);

        let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
        let file = folder.path().join("records.db");
        std::fs::File::create(&file).context("cannot make a temporary database")?;
        let mut config = Config::new(format!("sqlite:{}", file.display()));
        (config.state, config.plugins, config.rules) = (folder.path().into(), self.entries.clone(), vec![rule.clone()]);
        let errand = Errand::new(&Arc::new(Context::open(config, None).await?), "", None, Purpose::Trial);

        let mut session = errand.begin(Mode::Write).await?;
        let tables = related.iter().map(|(name, rows)| (name.as_str(), "INTEGER", rows));
        for (name, key, rows) in [(table, "INTEGER PRIMARY KEY", &own)].into_iter().chain(tables).collect::<Vec<_>>() {
            let filled = fill(&mut *session, errand.database().dialect(), name, key, rows).await;
            filled
                .map_err(|error| ErrorKind::Config.error(format!("the records make no table {name:?}: {error:#}")))?;
        }
        session.commit().await?;
        Ok(trial::on_all_rows(&errand, &rule, &TrialFilter::default()).await?.remove(0))
    }
}

/// The records' own rows, and those of each related table.
fn split(records: &[Map<String, Json>]) -> Result<(Rows<'_>, BTreeMap<&String, Rows<'_>>)> {
    let mut holds_rows = BTreeMap::new();
    for (name, value) in records.iter().flatten().filter(|(_, value)| !value.is_null()) {
        *holds_rows.entry(name).or_insert(true) &=
            value.as_array().is_some_and(|rows| rows.iter().all(Json::is_object));
    }
    let mut related: BTreeMap<_, Rows> =
        holds_rows.into_iter().filter(|(_, holds)| *holds).map(|(name, _)| (name, Vec::new())).collect();
    let lists = records.iter().flatten().filter(|(name, _)| related.contains_key(name));
    let rows: usize = lists.filter_map(|(_, rows)| rows.as_array()).map(Vec::len).sum();
    if related.len() > MOST_RELATED.0 || rows > MOST_RELATED.1 {
        let (tables, rows) = MOST_RELATED;
        return Err(
            ErrorKind::Config.error(format!("the records can have up to {rows} related rows, in {tables} tables"))
        );
    }
    let mut own = Vec::new();
    for (number, record) in (1..).zip(records) {
        own.push((number, record.iter().filter(|(name, _)| !related.contains_key(name)).collect()));
        for (&name, rows) in &mut related {
            let given = record.get(name).and_then(Json::as_array).into_iter().flatten().filter_map(Json::as_object);
            rows.extend(given.map(|row| (number, row.iter().collect())));
        }
    }
    Ok((own, related))
}

async fn fill(session: &mut dyn Session, dialect: &dyn Dialect, table: &str, key: &str, rows: &Rows<'_>) -> Result<()> {
    let (mut types, mut unquoted) = (BTreeMap::new(), BTreeSet::new());
    for &(name, value) in rows.iter().flat_map(|(_, row)| row) {
        let known = types.entry(name).or_insert(None);
        *known = match (*known, type_of(value)) {
            (Some("INTEGER"), Some("NUMERIC")) | (Some("NUMERIC"), Some("INTEGER")) => Some("NUMERIC"),
            (Some("TEXT"), Some(_)) if value.is_string() => Some("TEXT"),
            (Some(_), Some("TEXT")) if !unquoted.contains(name) => Some("TEXT"),
            (Some(one), Some(other)) if one != other => Some(""),
            (one, other) => one.or(other),
        };
        unquoted.extend((!value.is_string() && !value.is_null()).then_some(name));
    }
    let mut create = sql!["CREATE TABLE ", dialect.quote(table), " (", NUMBER, " ", key];
    for (name, of_type) in types {
        create.push(sql![", ", dialect.quote(name), " ", of_type.unwrap_or_default()]);
    }
    session.execute(sql![create, ")"]).await?;

    for (number, row) in rows {
        let (mut names, mut values): (Sql, Sql) = (NUMBER.into(), Value::Int(*number).into());
        for &(name, value) in row {
            names.push(sql![", ", dialect.quote(name)]);
            values.push(sql![", ", stored(value)]);
        }
        session.execute(sql!["INSERT INTO ", dialect.quote(table), " (", names, ") VALUES (", values, ")"]).await?;
    }
    Ok(())
}

fn type_of(value: &Json) -> Option<&'static str> {
    Some(match value {
        Json::Null => return None,
        Json::Bool(_) => "BOOLEAN",
        Json::Number(number) if number.is_i64() => "INTEGER",
        Json::Number(number) if number.is_f64() => "NUMERIC",
        Json::String(text) if is_quoted_number(text) => {
            if text.contains('.') {
                "NUMERIC"
            } else {
                "INTEGER"
            }
        }
        Json::Number(_) | Json::String(_) => "TEXT",
        Json::Array(_) | Json::Object(_) => "JSON",
    })
}

/// Exports often quote their numbers, and as text "99" would be more than "200". A code with a leading zero or with
/// more digits than a double keeps is no number.
fn is_quoted_number(text: &str) -> bool {
    let digits = text.trim_start_matches('-');
    rowvault_sdk::is_number(text)
        && digits.len() <= 15
        && (!digits.starts_with('0') || digits == "0" || digits.starts_with("0."))
}

fn stored(value: &Json) -> Value {
    match value {
        Json::Null => Value::Null,
        Json::Bool(truth) => Value::Int((*truth).into()),
        Json::Number(number) if number.is_f64() => number.as_f64().map_or(Value::Null, Value::Real),
        Json::String(text) => text.as_str().into(),
        other => other.as_i64().map_or_else(|| other.to_string().into(), Value::Int),
    }
}
