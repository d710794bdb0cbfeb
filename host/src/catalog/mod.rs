//! The `rowvault_*` tables in the live database, which decide what is true.
//!
//! Whatever records a move is written in the move's own transaction, so every method takes the
//! caller's [`Session`].

mod audit;
mod batches;
mod control;
mod dangling;
mod holds;
mod layouts;
mod links;
mod marks;
mod tables;

use std::sync::Arc;

use anyhow::{Context, Result};
use jiff::Timestamp;

pub use audit::{AuditEntry, AuditFilter, Counts, spell_records};
pub use batches::{Departure, Stock};
pub use dangling::Dangling;
pub use holds::Hold;
pub use links::{Link, Witnesses};
use tables::Tables;

use crate::database::{Cargo, Database, Dialect, Mode, NewTable, Session, Sql, sql};
use crate::model::{ErrorKind, Key, Table, TableName, Value};

/// The version of the catalog and of the archive tables that this release writes.
const FORMAT: i64 = 1;

pub struct Catalog {
    database: Arc<dyn Database>,
    tables: Tables,
}

impl Catalog {
    /// The database's catalog, if it has one. Changes nothing.
    pub async fn find(database: &Arc<dyn Database>) -> Result<Option<Self>> {
        let catalog = Self::new(database);
        if !database.exists(&catalog.tables.meta.name).await? {
            return Ok(None);
        }
        let select = sql!["SELECT format FROM ", catalog.name(&catalog.tables.meta)];
        let rows = database.begin(Mode::Glance).await?.query(select).await.context("cannot read rowvault's catalog")?;
        match rows.first().map(|row| int(&row[0])).transpose()? {
            Some(format) if format > FORMAT => Err(ErrorKind::Refused.error(format!(
                "this database's catalog has format {format}, and this rowvault knows formats up to {FORMAT}: \
                 upgrade rowvault"
            ))),
            format => Ok(format.map(|_| catalog)),
        }
    }

    /// What this account lacks to read the layouts, holds and restore marks, if there is a catalog.
    pub async fn missing_read_grants(database: &Arc<dyn Database>) -> Result<Vec<String>> {
        let Tables { meta, layout, hold, restored, .. } = Tables::new(database.dialect());
        let mut missing = Vec::new();
        for table in [meta, layout, hold, restored] {
            missing.extend(database.describe(&table.name).await?.into_iter().flat_map(|it| it.missing_grants.to_read));
        }
        Ok(missing)
    }

    /// The database's catalog, made if need be.
    pub async fn ensure(database: &Arc<dyn Database>) -> Result<Self> {
        if let Some(catalog) = Self::find(database).await? {
            return Ok(catalog);
        }
        let catalog = Self::new(database);
        catalog.create().await.context("cannot create rowvault's catalog")?;
        Ok(catalog)
    }

    /// Whether `table` is one of the catalog's, or could come to be.
    pub fn owns(table: &TableName) -> bool {
        table.name.starts_with("rowvault_")
    }

    fn new(database: &Arc<dyn Database>) -> Self {
        Self { tables: Tables::new(database.dialect()), database: Arc::clone(database) }
    }

    /// The row in `rowvault_meta` comes last: a catalog without it is unfinished, and is begun again.
    async fn create(&self) -> Result<()> {
        for (table, primary_key, indexed) in self.tables.definitions() {
            let new = NewTable { name: &table.name, columns: &table.columns, primary_key, source: None };
            self.database.create_table(&new).await?;
            for &column in indexed {
                self.database.create_index(table, &[column.to_owned()]).await?;
            }
        }
        let identity = hex::encode(fastrand::u128(..).to_be_bytes());
        let mut session = self.database.begin(Mode::Write).await?;
        let rows = [
            self.insert(&self.tables.meta, [1.into(), FORMAT.into(), identity.into()]),
            self.insert(&self.tables.control, [control::PACE.into(), 0.into()]),
        ];
        for row in rows {
            match session.execute(row).await {
                Err(error) if ErrorKind::of(&error) == ErrorKind::Conflict => return Ok(()),
                other => other?,
            };
        }
        session.commit().await
    }

    /// Tells this database from others.
    pub async fn database_id(&self) -> Result<String> {
        let select = sql!["SELECT database_id FROM ", self.name(&self.tables.meta)];
        let rows = self.database.begin(Mode::Glance).await?.query(select).await?;
        Ok(rows.first().context("rowvault_meta has lost its row")?[0].to_text().into_owned())
    }

    /// Every transaction that removes or alters rows passes here before it reads the holds.
    pub async fn enter(&self, session: &mut dyn Session) -> Result<()> {
        session.gate(&self.tables.meta.name, false).await
    }

    /// Waits for every transaction that has entered to end, and keeps new ones out until this ends.
    pub async fn enter_alone(&self, session: &mut dyn Session) -> Result<()> {
        session.gate(&self.tables.meta.name, true).await
    }

    fn dialect(&self) -> &dyn Dialect {
        self.database.dialect()
    }

    fn name(&self, table: &Table) -> String {
        self.dialect().table(&table.name)
    }

    /// Inserts one row into the last `N` columns, which leaves out a leading serial id.
    fn insert<const N: usize>(&self, table: &Table, values: [Value; N]) -> Sql {
        let names = Sql::join(table.columns[table.columns.len() - N..].iter().map(|column| &column.name), ", ");
        sql!["INSERT INTO ", self.name(table), " (", names, ") VALUES (", Sql::join(values, ", "), ")"]
    }

    /// As [`Self::insert`], for many rows given column by column.
    fn insert_many<const N: usize>(&self, table: &Table, values: [Vec<Value>; N]) -> Sql {
        let columns = &table.columns[table.columns.len() - N..];
        let cargo = columns.iter().cloned().zip(values).map(|(column, values)| Cargo { column, values });
        let names = Sql::join(columns.iter().map(|column| &column.name), ", ");
        let rows = self.dialect().values(&cargo.collect::<Vec<_>>());
        sql!["INSERT INTO ", self.name(table), " (", &names, ") SELECT ", &names, " FROM ", rows]
    }

    /// True of the rows whose integer `column` is one of `values`.
    fn among(&self, table: &Table, column: &str, values: &[i64]) -> Sql {
        let keys: Vec<Key> = values.iter().map(|&value| vec![value.into()]).collect();
        self.dialect().among(table, &table.pick(&[column.to_owned()]), &keys)
    }
}

/// Times are text of one width, which sorts as they do and reads the same in every database.
fn stamp(time: Timestamp) -> Value {
    format!("{time:.6}").into()
}

fn time(value: &Value) -> Result<Timestamp> {
    value.to_text().parse().context("the catalog holds a time that cannot be read")
}

fn int(value: &Value) -> Result<i64> {
    value.as_int().context("the catalog holds a number that cannot be read")
}

fn text(value: &Value) -> Option<String> {
    (!value.is_null()).then(|| value.to_text().into_owned())
}

fn to_json(value: &impl serde::Serialize) -> Result<Value> {
    Ok(serde_json::to_string(value)?.into())
}

fn from_json<T: serde::de::DeserializeOwned>(value: &Value) -> Result<T> {
    serde_json::from_str(&value.to_text()).context("the catalog holds an entry that cannot be read")
}
