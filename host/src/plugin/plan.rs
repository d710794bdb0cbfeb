//! What a plugin is shown of the schema, and the check that it asks for no more than that.

use super::host::printable;
use super::{Columns, Context, Purpose, Stage, wire};
use crate::config::PluginUse;
use crate::model::{Column, Kind, Table};

/// The rule's tables, cut down to `allow_columns`.
pub struct View {
    pub table: Table,
    related: Vec<Table>,
}

impl View {
    pub fn new(context: &Context, allowed: Option<&[String]>) -> Self {
        let cut = |table: &Table| {
            let allows = |column: &&Column| {
                let qualified = format!("{}.{}", table.name, column.name);
                let is_own = table.name == context.table.name;
                allowed.is_none_or(|names| names.contains(&qualified) || is_own && names.contains(&column.name))
            };
            Table::new(table.name.clone(), table.columns.iter().filter(allows).cloned().collect())
        };
        let mut related: Vec<Table> = Vec::new();
        for table in context.related.iter().map(|table| cut(table)) {
            if !table.columns.is_empty() && !related.contains(&table) {
                related.push(table);
            }
        }
        Self { table: cut(context.table), related }
    }

    pub fn to_wire(&self, usage: &PluginUse, stage: Stage, context: &Context) -> wire::Context {
        let table = |shown: &Table| {
            // Columns that the plugin may not see can make those that it sees unique.
            let whole = context.related.iter().find(|table| table.name == shown.name).unwrap_or(&context.table);
            let unique = whole.unique_columns();
            let columns = shown.columns.iter().map(|column| describe(whole, column, unique.contains(&*column.name)));
            wire::Table { name: shown.name.to_string(), columns: columns.collect() }
        };
        wire::Context {
            rule: context.rule.to_owned(),
            stage: stage.to_wire(),
            settings: serde_json::Value::Object(usage.settings.clone()).to_string(),
            now: context.now.as_microsecond(),
            dry_run: context.purpose != Purpose::Run,
            table: table(&self.table),
            related: self.related.iter().map(table).collect(),
        }
    }

    /// The columns that a plan reads, and those that it may change.
    pub fn check_access(&self, access: &[wire::Access], stage: Stage) -> Result<(Vec<Columns>, Vec<Columns>), String> {
        if access.is_empty() {
            return Err("it does not list the record's own row".into());
        }
        let (mut reads, mut changes) = (Vec::<Columns>::new(), Vec::new());
        for (n, asked) in access.iter().enumerate() {
            let offered = if n == 0 { std::slice::from_ref(&self.table) } else { &self.related };
            let Some(table) = offered.iter().find(|table| table.name.to_string() == asked.table) else {
                return Err(format!("it reads table {:?}, which it was not offered", printable(&asked.table)));
            };
            if reads.iter().skip(1).any(|earlier| earlier.table == table.name) {
                return Err(format!("it lists table {} twice", table.name));
            }
            for (n, name) in asked.reads.iter().enumerate() {
                if asked.reads[..n].contains(&offered_column(table, name)?.name) {
                    return Err(format!("it lists column {name:?} twice"));
                }
            }
            if let Some(name) = asked.changes.iter().find(|name| !asked.reads.contains(name)) {
                return Err(format!("it changes column {:?} without reading it", printable(name)));
            }
            reads.push(Columns { table: table.name.clone(), names: asked.reads.clone() });
            if stage == Stage::Archive && !asked.changes.is_empty() {
                let names = asked.reads.iter().filter(|name| asked.changes.contains(name)).cloned().collect();
                changes.push(Columns { table: table.name.clone(), names });
            }
        }
        Ok((reads, changes))
    }
}

pub fn offered_column<'a>(table: &'a Table, name: &str) -> Result<&'a Column, String> {
    let missing = || format!("{} has no column {:?} that it is allowed to read", table.name, printable(name));
    table.column(name).ok_or_else(missing)
}

fn describe(table: &Table, column: &Column, unique: bool) -> wire::Column {
    // A domain shows its base type only in its archive type. SQLite enforces neither length nor zone.
    let types = [&column.sql_type, &column.archive_type].map(|name| name.to_lowercase());
    let types = if column.loose { &[] } else { &types[..] };
    let length = |name: &String| name.split_once('(')?.1.split_once(')')?.0.trim().parse().ok();
    wire::Column {
        name: column.name.clone(),
        kind: match column.kind {
            Kind::Bool => wire::Kind::Boolean,
            Kind::Int => wire::Kind::Int,
            Kind::Float => wire::Kind::Float,
            Kind::Decimal => wire::Kind::Decimal,
            Kind::Text => wire::Kind::Text,
            Kind::Bytes => wire::Kind::Bytes,
            Kind::Date => wire::Kind::Date,
            Kind::Timestamp => wire::Kind::Timestamp,
            Kind::Json => wire::Kind::Json,
            Kind::Other => wire::Kind::Other,
        },
        sql_type: column.sql_type.clone(),
        nullable: column.nullable,
        loose: column.loose,
        zoned: column.kind == Kind::Timestamp && column.has_zone(),
        max_length: types.iter().find_map(length).filter(|_| column.kind == Kind::Text),
        unique,
        restricted: column.restricted || table.references.iter().any(|key| key.columns.contains(&column.name)),
    }
}
