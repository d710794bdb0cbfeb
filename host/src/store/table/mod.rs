//! The `table` store: `ar_<table>` beside each table. Rows never leave the database server.

mod follow;
mod shelf;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use sha2::{Digest, Sha256};

use super::{Batch, BatchPart, Copier, Intake, Receipt, Shelf, Store};
use crate::database::{Cargo, Database, Own, Reach, Session, Sql, sql};
use crate::model::{Column, ErrorKind, Layout, Table, TableLayout, TableName, Value};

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
        let archived_at = batch.archived_at.strftime("%Y-%m-%d %H:%M:%S").to_string();
        for part in batch.parts {
            let (archive, expected) = (&self.archives[part.place].name, part.count);
            let copied = session.execute(self.insert(part, &archived_at)?).await;
            let copied = copied.with_context(|| format!("cannot write to {archive}"))?;
            if copied != expected {
                return Err(ErrorKind::Rejected.error(format!("{archive} took {copied} rows instead of {expected}")));
            }
        }
        Ok(Receipt(()))
    }
}

impl TableIntake {
    fn insert(&self, part: BatchPart<'_>, archived_at: &str) -> Result<Sql> {
        let dialect = self.database.dialect();
        let (table, archive) = (&self.layout.tables[part.place], &self.archives[part.place]);
        let twin = |name: &str| archive.column(name).with_context(|| format!("{} has no column {name}", archive.name));
        let mut rows = part.rows;
        let mut carry = |column: Column, values: Vec<Value>| {
            rows.cargo.push(Cargo { column: Column { name: format!("_rv_{}", rows.cargo.len()), ..column }, values });
        };

        let (records, numbers) = part.owners.iter().map(|&(record, number)| (record.into(), number.into())).unzip();
        carry(dialect.own_column(RECORD, Own::Int), records);
        carry(dialect.own_column(ROW, Own::Int), numbers);
        let mut carried = vec![twin(RECORD)?, twin(ROW)?];
        for (name, values) in table.changed.iter().zip(part.changed) {
            carry(twin(name)?.clone(), values);
            carried.push(twin(name)?);
        }
        let Reach { from, cargo } = dialect.picked(&rows);

        let text = dialect.own_column(ARCHIVED_AT, Own::Text);
        // It goes into a subquery, or PostgreSQL would parse it again for each row.
        let archived_at = dialect.convert(Value::from(archived_at).into(), &text, twin(ARCHIVED_AT)?);
        let mut items: Vec<(&Column, Sql)> = carried.into_iter().zip(cargo).collect();
        items.extend([
            (twin(RULE)?, Value::from(self.layout.rule.as_str()).into()),
            (twin(LAYOUT)?, Value::from(self.layout.id).into()),
            (twin(ARCHIVED_AT)?, sql!["(SELECT ", archived_at, ")"]),
        ]);
        for column in table.columns.iter().filter(|column| table.has_intact(&column.name)) {
            let live = dialect.column(rows.table, &column.name).into();
            items.push((twin(&column.name)?, dialect.convert(live, column, twin(&column.name)?)));
        }
        let (columns, values): (Vec<_>, Vec<_>) = items.into_iter().unzip();
        Ok(dialect.insert(archive, &columns, sql!["SELECT ", Sql::join(values, ", "), " FROM ", from]))
    }
}
