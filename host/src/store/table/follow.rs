//! Keeps an archive table in step with its source: new columns are added, wider types widened, and
//! dropped columns kept.

use anyhow::{Context, Result};

use super::{OWN_COLUMNS, RECORD, ROW, archive_name, describe_archive};
use crate::database::{Database, Dialect, NewTable};
use crate::model::{Column, ErrorKind, Table, TableLayout};

pub enum Change {
    Add(Column),
    Widen(Column),
}

/// The archive's column for a live one: nullable, with no default, generation or constraint.
fn twin(column: &Column) -> Column {
    Column { sql_type: column.archive_type.clone(), nullable: true, generated: false, ..column.clone() }
}

/// What `archive` needs in order to take the table's rows exactly, or why it never can.
pub fn changes(dialect: &dyn Dialect, table: &TableLayout, archive: &Table) -> Result<Vec<Change>> {
    let refuse = |why: String| Err(ErrorKind::Refused.error(why));
    if OWN_COLUMNS.iter().any(|(name, _)| archive.column(name).is_none()) {
        return refuse(format!("{} exists, and rowvault did not make it: rename it", archive.name));
    }
    if let Some(obstacle) = archive.obstacles.first() {
        return refuse(obstacle.clone());
    }
    let mut changes = Vec::new();
    for column in &table.columns {
        let wanted = &column.archive_type;
        match archive.column(&column.name).map(|present| &present.archive_type) {
            None => changes.push(Change::Add(twin(column))),
            Some(present) if present == wanted || dialect.widens(wanted, present) => {}
            Some(present) if dialect.widens(present, wanted) => changes.push(Change::Widen(twin(column))),
            Some(present) => {
                return refuse(format!(
                    "{}.{} is now {wanted}, but {} has it as {present}, and neither type holds all values of the \
                     other: convert the archive's column as the live one was converted",
                    table.name, column.name, archive.name
                ));
            }
        }
    }
    Ok(changes)
}

/// Makes or alters the table's archive, and describes it. A rule's own table is indexed by its key.
pub async fn follow(database: &dyn Database, table: &TableLayout, source: &Table, by_key: bool) -> Result<Table> {
    let name = archive_name(&table.name);
    let describe =
        async || describe_archive(database, table).await?.context("it was dropped while it was being prepared");
    // Rows that share an address get the same number in their record, so those cannot be a key.
    let primary_key: &[&str] = if source.has_distinct_addresses() { &[RECORD, ROW] } else { &[] };

    let mut archive = match describe_archive(database, table).await? {
        Some(archive) => archive,
        None => {
            let own = OWN_COLUMNS.iter().map(|&(name, own)| database.dialect().own_column(name, own));
            let own = own.map(|column| Column { nullable: false, ..column });
            let columns: Vec<Column> = table.columns.iter().map(twin).chain(own).collect();
            database
                .create_table(&NewTable { name: &name, columns: &columns, primary_key, source: Some(source) })
                .await?;
            describe().await?
        }
    };
    let changes = changes(database.dialect(), table, &archive)?;
    for change in &changes {
        match change {
            Change::Add(column) => database.add_column(&name, column).await?,
            Change::Widen(column) => database.widen_column(&name, column).await?,
        }
    }
    if !changes.is_empty() {
        archive = describe().await?;
    }
    for columns in [&[RECORD.to_owned()][..], if by_key { &table.key } else { &[] }] {
        if !columns.is_empty() && !archive.is_indexed(columns) {
            database.create_index(&archive, columns).await?;
        }
    }
    Ok(archive)
}
