//! Making and changing rowvault's own tables.
//!
//! MySQL has no owners and no way to deny: a new table is open to the accounts that may read its
//! whole schema, which can read the live table beside it too.

use anyhow::Result;
use sha2::{Digest, Sha256};

use super::connection::{Connection, text};
use super::describe;
use super::dialect::{MySqlDialect, quote};
use super::error::{self, DUPLICATE_COLUMN, DUPLICATE_INDEX, ROW_TOO_WIDE};
use super::types::{Shape, Type};
use crate::database::{Dialect, NewTable, sql};
use crate::model::{Column, Table, TableName};

/// InnoDB's limits on an index.
const INDEX_BYTES: u64 = 3072;
const INDEX_COLUMNS: usize = 16;

/// What a `TEXT` or `BLOB` leaves in its row.
const POINTER_BYTES: u64 = 20;

pub(super) async fn create_table(
    connection: &mut Connection,
    dialect: &MySqlDialect,
    table: &NewTable<'_>,
) -> Result<()> {
    let mut keys = Vec::new();
    if !table.primary_key.is_empty() {
        let names: Vec<String> = table.primary_key.iter().map(|name| quote(name)).collect();
        keys.push(format!("PRIMARY KEY ({})", names.join(", ")));
    } else if !table.columns.iter().any(is_serial) && demands_primary_key(connection).await? {
        keys.push("_rv_serial bigint INVISIBLE AUTO_INCREMENT PRIMARY KEY".to_owned());
    }
    let encryption = match table.source {
        Some(source) => encryption(connection, dialect, &source.name).await?,
        None => String::new(),
    };
    let create = |narrow: bool| {
        let columns = table.columns.iter().map(|column| {
            let in_key = table.primary_key.contains(&column.name.as_str());
            define(column, column.nullable && !in_key, narrow && !in_key)
        });
        let items = columns.chain(keys.iter().cloned()).collect::<Vec<_>>().join(", ");
        let name = dialect.table(table.name);
        sql![format!("CREATE TABLE IF NOT EXISTS {name} ({items}) ENGINE = InnoDB ROW_FORMAT = DYNAMIC {encryption}")]
    };
    // A live table may be at the limit on a row's width, and its twin has more columns.
    match connection.run(create(false)).await {
        Err(error) if error::is(&error, &[ROW_TOO_WIDE]) => connection.run(create(true)).await.map(drop),
        created => created.map(drop),
    }
}

/// `verb` is `ADD` or `MODIFY`.
pub(super) async fn alter(
    connection: &mut Connection,
    dialect: &MySqlDialect,
    table: &TableName,
    verb: &str,
    column: &Column,
) -> Result<()> {
    let alter = |narrow| format!("ALTER TABLE {} {verb} COLUMN {}", dialect.table(table), define(column, true, narrow));
    let mut altered = connection.run(sql![alter(false)]).await;
    if altered.as_ref().is_err_and(|error| error::is(error, &[ROW_TOO_WIDE]))
        && let Some(table) = describe::table(connection, dialect, table).await?
    {
        let indexed = |other: &Column| table.indexes.iter().any(|index| index.columns.contains(&other.name));
        let others =
            table.columns.iter().filter(|other| other.name != column.name && is_wide(other) && !indexed(other));
        let room: String = others.map(|other| format!(", MODIFY {}", define(other, other.nullable, true))).collect();
        altered = connection.run(sql![alter(!indexed(column)), room]).await;
    }
    match altered {
        Err(error) if error::is(&error, &[DUPLICATE_COLUMN]) => Ok(()),
        altered => altered.map(drop),
    }
}

pub(super) async fn create_index(
    connection: &mut Connection,
    dialect: &MySqlDialect,
    table: &Table,
    columns: &[String],
) -> Result<()> {
    let picked = table.pick(&columns[..columns.len().min(INDEX_COLUMNS)]);
    let share = INDEX_BYTES / picked.len().max(1) as u64;
    let part = |column: &Column| {
        let (name, of) = (quote(&column.name), Type::of(column));
        let prefix = share / 4;
        match of.shape {
            Shape::Json | Shape::Packed => None,
            Shape::Short { length, .. } if length <= prefix => Some(name),
            Shape::Short { .. } => Some(format!("{name}({prefix})")),
            Shape::Long { bytes } => Some(format!("{name}({})", prefix.min(bytes / 4).min(190))),
            _ => Some(name),
        }
    };
    let parts = picked.iter().map_while(part).collect::<Vec<_>>().join(", ");
    if parts.is_empty() {
        return Ok(());
    }
    // Processes that race choose the same name, so only one makes it.
    let name = format!("rv_{}", hex::encode(&Sha256::digest(format!("{columns:?}"))[..8]));
    match connection.run(sql![format!("CREATE INDEX {name} ON {} ({parts})", dialect.table(&table.name))]).await {
        Err(error) if error::is(&error, &[DUPLICATE_INDEX]) => Ok(()),
        created => created.map(drop),
    }
}

/// Without `NULL`, a `TIMESTAMP` may be given a default and set itself on every update.
fn define(column: &Column, nullable: bool, narrow: bool) -> String {
    let sql_type = if narrow && is_wide(column) { Type::of(column).off_row() } else { column.sql_type.clone() };
    format!("{} {sql_type} {}", quote(&column.name), if nullable && !is_serial(column) { "NULL" } else { "NOT NULL" })
}

fn is_serial(column: &Column) -> bool {
    column.sql_type.ends_with(" PRIMARY KEY")
}

/// Whether it is a live column's twin that would take less room in its row as `TEXT` or `BLOB`.
fn is_wide(column: &Column) -> bool {
    let of = Type::of(column);
    !column.name.starts_with("_rv_")
        && matches!(of.shape, Shape::Short { length, .. } if length * of.character_bytes() > POINTER_BYTES)
}

/// Whether the server would refuse a table with no primary key, or add one under a name of its own.
async fn demands_primary_key(connection: &mut Connection) -> Result<bool> {
    let settings = "SHOW VARIABLES WHERE Value = 'ON' AND Variable_name IN
        ('sql_require_primary_key', 'sql_generate_invisible_primary_key', 'innodb_force_primary_key')";
    Ok(!connection.query(sql![settings]).await?.is_empty())
}

/// The table options that encrypt `source`.
async fn encryption(connection: &mut Connection, dialect: &MySqlDialect, source: &TableName) -> Result<String> {
    let about = describe::about(&dialect.server, source, "table_schema", "table_name");
    let rows = connection.query(sql!["SELECT create_options FROM information_schema.tables", about]).await?;
    let options = rows.first().map(|row| text(&row[0])).unwrap_or_default();
    let encrypts = |option: &&str| option.trim_start_matches('`').to_uppercase().starts_with("ENCRYPT");
    Ok(options.split(' ').filter(encrypts).collect::<Vec<_>>().join(" "))
}
