//! The DDL that reads the same in SQLite and PostgreSQL.

use sha2::{Digest, Sha256};

use super::{Dialect, NewTable};
use crate::model::{Column, TableName};

/// `CREATE TABLE`, with each column's type as `spell` writes it.
pub(super) fn create_table(dialect: &dyn Dialect, table: &NewTable<'_>, spell: fn(&str) -> String) -> String {
    let define = |column: &Column| {
        let null = if column.nullable { "" } else { " NOT NULL" };
        format!("{} {}{null}", dialect.quote(&column.name), spell(&column.sql_type))
    };
    let mut items: Vec<String> = table.columns.iter().map(define).collect();
    if !table.primary_key.is_empty() {
        items.push(format!("PRIMARY KEY ({})", names(dialect, table.primary_key)));
    }
    format!("CREATE TABLE IF NOT EXISTS {} ({})", dialect.table(table.name), items.join(", "))
}

pub(super) fn create_index(dialect: &dyn Dialect, table: &TableName, columns: &[String]) -> String {
    // A digest keeps the name short, and the same in every process.
    let name = format!("rowvault_index_{}", digest(&format!("{table:?}{columns:?}")));
    format!("CREATE INDEX IF NOT EXISTS {name} ON {} ({})", dialect.table(table), names(dialect, columns))
}

/// The names, quoted and with commas between them.
pub(super) fn names<S: AsRef<str>>(dialect: &dyn Dialect, names: impl IntoIterator<Item = S>) -> String {
    names.into_iter().map(|name| dialect.quote(name.as_ref())).collect::<Vec<_>>().join(", ")
}

pub(super) fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..12])
}
