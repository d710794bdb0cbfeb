//! The `table` store: `ar_<table>` beside each table. Rows never leave the database server.

mod follow;
mod shelf;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use jiff::Timestamp;
use sha2::{Digest, Sha256};

use super::{Batch, BatchPart, Copier, Intake, Receipt, Shelf, Store};
use crate::database::{Cargo, Database, Own, Reach, Session, Sql, sql};
use crate::model::{Column, ErrorKind, Layout, RECORDS_PER_BATCH, Table, TableLayout, TableName, Value};

const RULE: &str = "_rv_rule";
const RECORD: &str = "_rv_record";
const ROW: &str = "_rv_row";
const LAYOUT: &str = "_rv_layout";
const ARCHIVED_AT: &str = "_rv_archived_at";

/// The columns that every archive table has besides those of its source.
const OWN_COLUMNS: [(&str, Own); 5] =
    [(RECORD, Own::Int), (ROW, Own::Int), (RULE, Own::Name), (LAYOUT, Own::Int), (ARCHIVED_AT, Own::Time)];

/// PostgreSQL cuts longer names, in bytes. MySQL allows one more, in characters.
const LONGEST_NAME: usize = 63;

/// `ar_<table>`, or where that is too long, its start and a hash of the whole.
fn archive_name(table: &TableName) -> TableName {
    let mut name = format!("ar_{}", table.name);
    if name.len() > LONGEST_NAME {
        let hash = hex::encode(&Sha256::digest(&table.name)[..4]);
        name.truncate(name.floor_char_boundary(LONGEST_NAME - hash.len() - 1));
        name = format!("{name}_{hash}");
    }
    TableName { schema: table.schema.clone(), name }
}

/// The table's archive, with its columns in the letter case that the table has or had them in.
async fn describe_archive(database: &dyn Database, table: &TableLayout) -> Result<Option<Table>> {
    let Some(mut archive) = database.describe(&archive_name(&table.name)).await? else { return Ok(None) };
    let indexed = archive.indexes.iter_mut().flat_map(|index| &mut index.columns);
    for name in archive.columns.iter_mut().map(|column| &mut column.name).chain(indexed) {
        if let Some(live) = table.columns.iter().find(|live| database.dialect().same_column(&live.name, name)) {
            name.clone_from(&live.name);
        }
    }
    Ok(Some(archive))
}

pub struct TableStore {
    database: Arc<dyn Database>,
    debug: bool,
}

impl TableStore {
    pub fn new(database: &Arc<dyn Database>, debug: bool) -> Self {
        Self { database: Arc::clone(database), debug }
    }
}

#[async_trait]
impl Store for TableStore {
    async fn survey(&self, layout: &Layout) -> Result<Vec<(TableName, String)>> {
        let mut present = Vec::new();
        for table in &layout.tables {
            if let Some(archive) = describe_archive(&*self.database, table).await? {
                follow::changes(self.database.dialect(), table, &archive)?;
                present.push((table.name.clone(), archive.name.to_string()));
            }
        }
        Ok(present)
    }

    async fn prepare(&self, layout: &Layout, sources: &[&Table]) -> Result<Intake> {
        let mut archives = Vec::new();
        for (place, (table, source)) in layout.tables.iter().zip(sources).enumerate() {
            let archive = follow::follow(&*self.database, table, source, place == 0).await;
            let archive = archive.with_context(|| format!("cannot prepare {}", archive_name(&table.name)))?;
            if self.debug {
                for column in table.columns.iter().filter_map(|column| archive.column(&column.name)) {
                    tracing::info!(
                        "{}: column {} {} copied from {}",
                        archive.name,
                        column.name,
                        column.sql_type,
                        table.name
                    );
                }
            }
            archives.push(archive);
        }
        Ok(Intake::Direct(Box::new(TableIntake {
            database: Arc::clone(&self.database),
            layout: layout.clone(),
            archives,
        })))
    }

    async fn shelf(&self, layout: &Layout) -> Result<Box<dyn Shelf>> {
        Ok(Box::new(shelf::TableShelf::open(&self.database, layout).await?))
    }

    async fn strays(&self, session: &mut dyn Session, layouts: &[&Layout]) -> Result<Vec<String>> {
        let mut known: BTreeMap<TableName, Vec<String>> = BTreeMap::new();
        for layout in layouts {
            for table in &layout.tables {
                known.entry(archive_name(&table.name)).or_default().push(layout.id.to_string());
            }
        }
        let mut strays = Vec::new();
        for (name, layouts) in known {
            let Some(archive) = self.database.describe(&name).await? else { continue };
            let unknown = format!(" WHERE {LAYOUT} NOT IN ({})", layouts.join(", "));
            let rows =
                session.query(sql!["SELECT COUNT(*) FROM ", self.database.dialect().from(&archive), unknown]).await?;
            if rows[0][0] != Value::Int(0) {
                strays.push(format!("{name} has {} rows that the catalog does not know", rows[0][0].to_text()));
            }
        }
        Ok(strays)
    }
}

struct TableIntake {
    database: Arc<dyn Database>,
    layout: Layout,
    archives: Vec<Table>,
}

#[async_trait]
impl Copier for TableIntake {
    async fn copy(&self, session: &mut dyn Session, batch: Batch<'_>) -> Result<Receipt> {
        for part in batch.parts {
            let (archive, expected) = (&self.archives[part.place].name, part.count);
            let copied = session.execute(self.insert_picked(part, batch.archived_at)?).await;
            let copied = copied.with_context(|| format!("cannot write to {archive}"))?;
            if copied != expected {
                return Err(ErrorKind::Rejected.error(format!("{archive} took {copied} rows instead of {expected}")));
            }
        }
        Ok(Receipt(()))
    }

    fn insert_swept(&self, table: &Table, batch: i64, archived_at: Timestamp) -> Result<Sql> {
        let record = sql![Value::Int(batch * RECORDS_PER_BATCH), " + _rv_n"];
        let from = self.database.dialect().quote(&table.name.name).into();
        self.insert(0, table, Reach { from, cargo: vec![record, sql!["0"]] }, archived_at)
    }
}

impl TableIntake {
    fn twin(&self, place: usize, name: &str) -> Result<&Column> {
        let archive = &self.archives[place];
        archive.column(name).with_context(|| format!("{} has no column {name}", archive.name))
    }

    fn insert_picked(&self, part: BatchPart<'_>, archived_at: Timestamp) -> Result<Sql> {
        let (dialect, mut rows) = (self.database.dialect(), part.rows);
        let mut carry = |column: Column, values: Vec<Value>| {
            rows.cargo.push(Cargo { column: Column { name: format!("_rv_{}", rows.cargo.len()), ..column }, values });
        };
        let (records, numbers) = part.owners.iter().map(|&(record, number)| (record.into(), number.into())).unzip();
        carry(dialect.own_column(RECORD, Own::Int), records);
        carry(dialect.own_column(ROW, Own::Int), numbers);
        for (name, values) in self.layout.tables[part.place].changed.iter().zip(part.changed) {
            carry(self.twin(part.place, name)?.clone(), values);
        }
        self.insert(part.place, rows.table, dialect.picked(&rows), archived_at)
    }

    /// The cargo of `rows` is each row's record, its number in it, and its changed columns.
    fn insert(&self, place: usize, source: &Table, rows: Reach, archived_at: Timestamp) -> Result<Sql> {
        let (dialect, table) = (self.database.dialect(), &self.layout.tables[place]);
        let twin = |name: &str| self.twin(place, name);
        let carried = [RECORD, ROW].into_iter().chain(table.changed.iter().map(String::as_str)).map(twin);
        let mut items: Vec<(&Column, Sql)> = carried.collect::<Result<Vec<_>>>()?.into_iter().zip(rows.cargo).collect();

        let archived_at = Value::from(archived_at.strftime("%Y-%m-%d %H:%M:%S").to_string());
        // It goes into a subquery, or PostgreSQL would parse it again for each row.
        let archived_at =
            dialect.convert(archived_at.into(), &dialect.own_column(ARCHIVED_AT, Own::Text), twin(ARCHIVED_AT)?);
        items.extend([
            (twin(RULE)?, Value::from(self.layout.rule.as_str()).into()),
            (twin(LAYOUT)?, Value::from(self.layout.id).into()),
            (twin(ARCHIVED_AT)?, sql!["(SELECT ", archived_at, ")"]),
        ]);
        for column in table.columns.iter().filter(|column| table.has_intact(&column.name)) {
            let live = dialect.column(source, &column.name).into();
            items.push((twin(&column.name)?, dialect.convert(live, column, twin(&column.name)?)));
        }
        let (columns, values): (Vec<_>, Vec<_>) = items.into_iter().unzip();
        let select = sql!["SELECT ", Sql::join(values, ", "), " FROM ", rows.from];
        Ok(dialect.insert(&self.archives[place], &columns, select))
    }
}
