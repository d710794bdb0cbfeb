//! Finding, reading and removing the records of one layout in its archive tables.

use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;

use super::{LAYOUT, RECORD, ROW, archive_name, describe_archive};
use crate::database::{Database, Dialect, Lock, Session, Sql, sql};
use crate::model::{
    Census, Column, Condition, ErrorKind, Key, Layout, RECORDS_PER_BATCH, RecordId, Row, Share, Table, Value, batch_of,
};
use crate::store::{ArchivedRow, Filter, Shelf, Source};

pub struct TableShelf {
    database: Arc<dyn Database>,
    layout: Layout,
    /// With the kinds of the live columns, so that a condition means here what it meant there.
    archives: Vec<Table>,
}

impl TableShelf {
    pub async fn open(database: &Arc<dyn Database>, layout: &Layout) -> Result<Self> {
        let mut archives = Vec::new();
        for table in &layout.tables {
            let name = archive_name(&table.name);
            let lost = |what: String| {
                ErrorKind::Refused
                    .error(format!("{what} is missing, though the catalog has records in it: recover it from a backup"))
            };
            let mut archive =
                describe_archive(&**database, table).await?.ok_or_else(|| lost(format!("the archive table {name}")))?;
            for column in &table.columns {
                let twin = archive.columns.iter_mut().find(|twin| twin.name == column.name);
                let twin = twin.ok_or_else(|| lost(format!("the column {name}.{}", column.name)))?;
                if twin.archive_type == column.archive_type {
                    twin.kind = column.kind;
                }
                if twin.kind == column.kind {
                    twin.collation.clone_from(&column.collation);
                }
            }
            archives.push(archive);
        }
        Ok(Self { database: Arc::clone(database), layout: layout.clone(), archives })
    }

    fn dialect(&self) -> &dyn Dialect {
        self.database.dialect()
    }

    fn among(&self, place: usize, records: &[RecordId]) -> Sql {
        let archive = &self.archives[place];
        let keys: Vec<Key> = records.iter().map(|&record| vec![record.into()]).collect();
        self.dialect().among(archive, &archive.pick(&[RECORD.to_owned()]), &keys)
    }

    /// ` FROM … WHERE …` for the layout's rows that pass the filter and lie `within` some records.
    fn rows(&self, filter: &Filter, within: Sql) -> Result<Sql> {
        let archive = &self.archives[filter.place];
        let mut sql =
            sql![" FROM ", self.dialect().from(archive), format!(" WHERE {LAYOUT} = {} AND ", self.layout.id), within];
        if filter.root_only {
            sql.push(format!(" AND {ROW} = 0"));
        }
        if filter.condition != Condition::TRUE {
            sql.push(sql![" AND ", self.dialect().condition(archive, &filter.condition)?]);
        }
        Ok(sql)
    }

    /// Selects, once each, the records that pass any of the filters, which are at least one.
    fn passing(&self, filters: &[Filter], within: impl Fn(usize) -> Sql) -> Result<Sql> {
        let select = |filter: &Filter| {
            let distinct = if filter.root_only && self.rows_are_numbered() { "" } else { "DISTINCT " };
            Ok(sql![format!("SELECT {distinct}{RECORD}"), self.rows(filter, within(filter.place))?])
        };
        Ok(Sql::join(filters.iter().map(select).collect::<Result<Vec<_>>>()?, " UNION "))
    }

    /// Whether each record has just one row with the number 0.
    fn rows_are_numbered(&self) -> bool {
        self.archives[0].indexes.iter().any(|index| index.primary)
    }

    /// Counts the rows `within` some records by batch, and adds up their `size`.
    async fn tally(
        &self,
        session: &mut dyn Session,
        within: impl Fn(usize) -> Sql,
        sized: bool,
    ) -> Result<(Census, u64)> {
        let (mut census, mut bytes) = (Census::new(), 0);
        for (place, archive) in self.archives.iter().enumerate() {
            let size = if sized { sql!["SUM(", self.dialect().row_size(archive), ")"] } else { sql!["0"] };
            let roots = match (place, self.rows_are_numbered()) {
                (0, true) => format!("COUNT(CASE WHEN {ROW} = 0 THEN 1 END)"),
                (0, false) => format!("COUNT(DISTINCT CASE WHEN {ROW} = 0 THEN {RECORD} END)"),
                _ => "0".to_owned(),
            };
            let rows = self.rows(&Filter { place, root_only: false, condition: Condition::TRUE }, within(place))?;
            let items = format!("SELECT {RECORD} - {RECORD} % {RECORDS_PER_BATCH}, COUNT(*), {roots}, ");
            for row in session.query(sql![items, size, rows, " GROUP BY 1"]).await? {
                let empty = || Share { records: 0, rows: vec![0; self.archives.len()] };
                let share = census.entry(batch_of(int(&row[0])?)).or_insert_with(empty);
                share.rows[place] = int(&row[1])? as u64;
                share.records += int(&row[2])? as u64;
                bytes += int(&row[3])? as u64;
            }
        }
        Ok((census, bytes))
    }

    fn columns(&self, place: usize, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Vec<Column>> {
        let archive = &self.archives[place];
        let column = |name: &str| {
            archive.column(name).cloned().with_context(|| format!("{} has no column {name}", archive.name))
        };
        names.into_iter().map(|name| column(name.as_ref())).collect()
    }
}

fn between(span: &RangeInclusive<RecordId>) -> Sql {
    format!("{RECORD} BETWEEN {} AND {}", span.start(), span.end()).into()
}

fn int(value: &Value) -> Result<i64> {
    value.as_int().context("an archive table holds a record id that cannot be read")
}

fn ids(rows: Vec<Row>) -> Result<Vec<RecordId>> {
    let mut ids = rows.iter().map(|row| int(&row[0])).collect::<Result<Vec<_>>>()?;
    ids.sort_unstable();
    ids.dedup();
    Ok(ids)
}

#[async_trait]
impl Shelf for TableShelf {
    async fn find(
        &self,
        session: &mut dyn Session,
        filters: &[Filter],
        span: RangeInclusive<RecordId>,
        limit: usize,
    ) -> Result<Vec<RecordId>> {
        let mut rows = Vec::new();
        for filter in filters.chunks(1) {
            let select = self.passing(filter, |_| between(&span))?;
            rows.extend(session.query(sql![select, format!(" ORDER BY {RECORD} LIMIT {limit}")]).await?);
        }
        let mut records = ids(rows)?;
        records.truncate(limit);
        Ok(records)
    }

    async fn count(
        &self,
        session: &mut dyn Session,
        filters: &[Filter],
        span: RangeInclusive<RecordId>,
    ) -> Result<u64> {
        if filters.is_empty() {
            return Ok(0);
        }
        let select = sql!["SELECT COUNT(*) FROM (", self.passing(filters, |_| between(&span))?, ") AS _rv_found"];
        Ok(int(&session.query(select).await?[0][0])? as u64)
    }

    async fn count_rows(&self, session: &mut dyn Session, filter: &Filter) -> Result<u64> {
        Ok(int(&session.query(sql!["SELECT COUNT(*)", self.rows(filter, sql!["1 = 1"])?]).await?[0][0])? as u64)
    }

    async fn matching(
        &self,
        session: &mut dyn Session,
        filters: &[Filter],
        records: &[RecordId],
    ) -> Result<Vec<RecordId>> {
        if filters.is_empty() {
            return Ok(Vec::new());
        }
        ids(session.query(self.passing(filters, |place| self.among(place, records))?).await?)
    }

    async fn read(
        &self,
        session: &mut dyn Session,
        filter: &Filter,
        records: &[RecordId],
        columns: &[String],
    ) -> Result<Vec<ArchivedRow>> {
        let archive = &self.archives[filter.place];
        let columns = self.columns(filter.place, columns)?;
        let items = columns.iter().map(|column| self.dialect().read(archive, column)).chain([RECORD.into()]);
        let rows = self.rows(filter, self.among(filter.place, records))?;
        let rows =
            session.query(sql!["SELECT ", Sql::join(items, ", "), rows, format!(" ORDER BY {RECORD}, {ROW}")]).await?;
        let row = |mut values: Row| Ok(ArchivedRow { record: int(&values.pop().unwrap_or_default())?, values });
        rows.into_iter().map(row).collect()
    }

    async fn claim(&self, session: &mut dyn Session, records: &[RecordId]) -> Result<Vec<RecordId>> {
        let rows = self.rows(&Filter::root(Condition::TRUE), self.among(0, records))?;
        let lock = self.dialect().lock(&self.archives[0], Lock::Wait);
        ids(session.query(sql![format!("SELECT {RECORD}"), rows, " ", lock]).await?)
    }

    async fn measure(&self, session: &mut dyn Session, records: &[RecordId]) -> Result<(Census, u64)> {
        self.tally(session, |place| self.among(place, records), true).await
    }

    async fn source(&self, _: &mut dyn Session, place: usize, records: &[RecordId]) -> Result<Source> {
        let archive = &self.archives[place];
        let columns = self.columns(place, self.layout.tables[place].columns.iter().map(|column| &column.name))?;
        let names = Sql::join(columns.iter().map(|column| self.dialect().quote(&column.name)), ", ");
        let from = self.dialect().from(archive);
        let select = sql![format!("SELECT {RECORD}, "), names, " FROM ", from, " WHERE ", self.among(place, records)];
        Ok(Source { select, columns })
    }

    async fn remove(&self, session: &mut dyn Session, records: &[RecordId], census: &Census) -> Result<()> {
        for (place, archive) in self.archives.iter().enumerate() {
            let expected: u64 = census.values().map(|share| share.rows[place]).sum();
            if expected == 0 {
                continue;
            }
            let delete =
                sql!["DELETE FROM ", self.dialect().table(&archive.name), " WHERE ", self.among(place, records)];
            let removed = session.execute(delete).await?;
            if removed != expected {
                return Err(ErrorKind::Rejected
                    .error(format!("{} let go of {removed} rows instead of {expected}", archive.name)));
            }
        }
        Ok(())
    }

    async fn census(&self, session: &mut dyn Session) -> Result<Census> {
        Ok(self.tally(session, |_| sql!["1 = 1"], false).await?.0)
    }
}
