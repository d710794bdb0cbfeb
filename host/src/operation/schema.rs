//! The live schema as one command sees it, and the names that people type for its parts.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use tokio::sync::Mutex;

use crate::database::{Database, Sql};
use crate::model::{Condition, ErrorKind, Lookup, Table, TableName, find_name};

/// Describes each table once, until it is told to forget.
pub struct Schema {
    database: Arc<dyn Database>,
    described: Mutex<HashMap<TableName, Option<Arc<Table>>>>,
}

impl Schema {
    pub fn new(database: &Arc<dyn Database>) -> Self {
        Self { database: Arc::clone(database), described: Mutex::default() }
    }

    pub async fn describe(&self, name: &TableName) -> Result<Option<Arc<Table>>> {
        let mut described = self.described.lock().await;
        if let Some(table) = described.get(name) {
            return Ok(table.clone());
        }
        let table = self.database.describe(name).await?.map(Arc::new);
        described.insert(name.clone(), table.clone());
        Ok(table)
    }

    /// A table that the database itself named.
    pub async fn require(&self, name: &TableName) -> Result<Arc<Table>> {
        self.describe(name).await?.ok_or_else(|| {
            ErrorKind::Refused.error(format!("this account cannot see the table {name}: grant it SELECT on that table"))
        })
    }

    pub async fn forget(&self) {
        self.described.lock().await.clear();
    }

    /// The table that a user means by `table` or `schema.table`.
    pub async fn resolve(&self, typed: &str) -> Result<Arc<Table>> {
        let qualified = typed.split_once('.').map(|(schema, name)| TableName {
            schema: (schema != self.database.default_schema()).then(|| schema.to_owned()),
            name: name.to_owned(),
        });
        for name in qualified.iter().chain([&TableName::new(typed)]) {
            if let Some(table) = self.describe(name).await? {
                return Ok(table);
            }
        }
        let tables = self.database.tables().await?;
        let names: Vec<String> = tables.iter().map(|table| table.name.to_string()).collect();
        match find_name(&qualified.map_or(typed.to_owned(), |name| name.to_string()), &names) {
            Lookup::Found(n) => self.require(&tables[n].name).await,
            Lookup::Missing(hint) => Err(ErrorKind::Config.error(format!("there is no table {typed:?}{hint}"))),
        }
    }

    pub async fn resolve_if_present(&self, typed: &str) -> Result<Option<Arc<Table>>> {
        match self.resolve(typed).await {
            Err(error) if ErrorKind::of(&error) == ErrorKind::Config => Ok(None),
            found => found.map(Some),
        }
    }

    /// True of the live rows of `table` that a hold's `condition` on the table named `on` covers. `None` if it is about
    /// another table.
    ///
    /// A hold covers what it cannot rule out. Its column may be gone or of another type, and if its table is gone, any
    /// table that has its columns may be that one under a new name.
    pub async fn covered(&self, table: &Table, on: &TableName, condition: &Condition) -> Result<Option<Sql>> {
        let gone = |name: &str| table.column(name).is_none();
        if !table.is_known_as(on) && (condition.columns().into_iter().any(gone) || self.describe(on).await?.is_some()) {
            return Ok(None);
        }
        let render = |condition: &Condition| self.database.dialect().condition(table, condition);
        render(&condition.assuming(&gone, true)).or_else(|_| render(&Condition::TRUE)).map(Some)
    }

    /// A table and those that inherit from it.
    pub async fn family(&self, table: Arc<Table>) -> Result<Vec<Arc<Table>>> {
        let mut family = vec![Arc::clone(&table)];
        for heir in &table.heirs {
            family.push(self.require(heir).await?);
        }
        Ok(family)
    }
}

/// The column that a user means, as the table spells it.
pub fn resolve_column(table: &Table, typed: &str) -> Result<String> {
    let names: Vec<&str> = table.columns.iter().map(|column| column.name.as_str()).collect();
    match find_name(typed, &names) {
        Lookup::Found(n) => Ok(names[n].to_owned()),
        Lookup::Missing(hint) => Err(ErrorKind::Config.error(format!("{} has no column {typed:?}{hint}", table.name))),
    }
}

/// An order of `tables` in which each comes after those that it refers to, and otherwise keeps its
/// place. `None` when their foreign keys form a cycle, as those of a self-reference do.
pub fn parents_first(tables: &[&Table]) -> Option<Vec<usize>> {
    let mut order = Vec::new();
    while order.len() < tables.len() {
        let waiting = || (0..tables.len()).filter(|n| !order.contains(n));
        let refers = |child: usize, parent: usize| {
            tables[child].references.iter().any(|key| tables[parent].is_known_as(&key.parent))
        };
        let ready = waiting().find(|&child| waiting().all(|parent| !refers(child, parent)))?;
        order.push(ready);
    }
    Some(order)
}
