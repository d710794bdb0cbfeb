//! Reading the archive, a page at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::Result;

use super::lot::Lot;
use super::selection::{Selection, Subject};
use super::walk::Walk;
use super::{Errand, MOST_BYTES};
use crate::catalog::Catalog;
use crate::database::Mode;
use crate::model::{Condition, Count, Error, ErrorKind, Kind, RecordId, Row, TableLayout, Tally, Value};
use crate::store::{Filter, Need};

/// Pages start this small, in records, and grow while their rows turn out to be small.
const FIRST_PAGE: usize = 8;
const LARGEST_PAGE: usize = 4096;

/// The rows that a search finds, by record, in the order of their archiving.
pub struct Search {
    errand: Arc<Errand>,
    tables: Vec<FoundTable>,
    key: Vec<String>,
    undecidable: Tally,
    /// Each with the rows to show of the records that it finds, and the table that they are shown as.
    walks: VecDeque<(Walk, Vec<(Filter, usize)>)>,
    after: RecordId,
    page: usize,
}

/// A table with every column that any of its archived rows has.
#[derive(Clone, Debug)]
pub struct FoundTable {
    pub name: String,
    pub columns: Vec<(String, Kind)>,
}

#[derive(Clone, Debug)]
pub struct FoundRow {
    /// `_rv_record`.
    pub record: i64,
    /// A place in [`Search::tables`].
    pub table: usize,
    /// One for each of that table's columns: NULL where the row was archived without it.
    pub values: Row,
}

impl Search {
    /// By key it finds whole records, and otherwise the rows of `table` that match.
    pub(crate) async fn new(
        errand: Arc<Errand>,
        rule: &str,
        table: Option<&str>,
        selection: &Selection,
    ) -> Result<Self> {
        Self::open(errand, rule, table, selection, matches!(selection, Selection::Keys(_))).await
    }

    pub(crate) async fn of_record(errand: Arc<Errand>, rule: &str, record: RecordId) -> Result<Self> {
        let mut search = Self::open(errand, rule, None, &Selection::All, true).await?;
        search.walks = search.walks.into_iter().map(|(walk, shown)| (walk.only(record), shown)).collect();
        Ok(search)
    }

    async fn open(
        errand: Arc<Errand>,
        rule: &str,
        table: Option<&str>,
        selection: &Selection,
        whole_records: bool,
    ) -> Result<Self> {
        let rule = errand.rule(rule)?;
        let catalog = Catalog::find(errand.database()).await?;
        let lots = Lot::all(&errand, catalog.as_ref(), |layout| rule.owns(layout)).await?;
        let subject = Subject::of_rule(&errand, rule, table, &lots).await?;
        let condition = subject.condition(&errand, selection, false).await?;

        let columns = subject.table.columns.iter().map(|column| (column.name.clone(), column.kind)).collect();
        let mut tables = vec![FoundTable { name: subject.name().to_string(), columns }];
        let (mut walks, mut undecidable) = (VecDeque::new(), Tally::default());
        for lot in lots {
            let sieve = lot.sieve(subject.name(), &condition);
            if let Some(count) = sieve.undecidable(&mut *errand.begin(Mode::Glance).await?, &lot).await? {
                undecidable.fail(count.reason, count.records);
            }
            let whole = (0..lot.layout.tables.len()).map(|place| Filter {
                place,
                root_only: false,
                condition: Condition::TRUE,
            });
            let shown: Vec<Filter> = if whole_records { whole.collect() } else { sieve.certain.clone() };
            let shown = shown.into_iter().map(|filter| {
                let table = &lot.layout.tables[filter.place];
                let name = if table.is_known_as(subject.name()) { subject.name() } else { &table.name };
                (filter, include(&mut tables, name.to_string(), table))
            });
            let shown = shown.collect();
            walks.push_back((Walk::new(lot, sieve.certain), shown));
        }
        Ok(Self { errand, tables, key: subject.key, undecidable, walks, after: 0, page: FIRST_PAGE })
    }

    /// The table that was searched comes first.
    pub fn tables(&self) -> &[FoundTable] {
        &self.tables
    }

    /// The key columns of the table that was searched, if it has any.
    pub fn key(&self) -> &[String] {
        &self.key
    }

    /// Records that may match, though they are not among the rows found. Complete after the last page.
    pub fn undecidable(&self) -> &[Count] {
        &self.undecidable.failed
    }

    /// The rows of the next few records, or `None` after the last.
    pub async fn next(&mut self) -> Result<Option<Vec<FoundRow>>, Error> {
        while let Some((walk, shown)) = self.walks.front() {
            let (records, mut damaged) = (walk.records(&self.errand, self.after, self.page).await?, Tally::default());
            let rows = match self.read(&walk.lot, shown, records.clone(), &mut damaged).await {
                // Some of them have left, and their files with them.
                Err(error) if ErrorKind::of(&error) == ErrorKind::Changed => continue,
                rows => rows?,
            };
            damaged.failed.extend(self.errand.stores.damage.take(|_| true));
            self.undecidable.add(&damaged);
            self.after = records.get(self.page - 1).copied().unwrap_or(0);
            if records.len() < self.page {
                self.walks.pop_front();
            }
            let size = |value: &Value| size_of::<Value>() + value.identity().2.len();
            let bytes: usize = rows.iter().flat_map(|row| &row.values).map(size).sum();
            self.page =
                (self.page * (MOST_BYTES as usize / 8) / bytes.max(1)).min(self.page * 4).clamp(1, LARGEST_PAGE);
            if !rows.is_empty() {
                return Ok(Some(rows));
            }
        }
        Ok(None)
    }

    /// On one snapshot, so that a record which is restored meanwhile is shown whole or not at all.
    async fn read(
        &self,
        lot: &Lot,
        shown: &[(Filter, usize)],
        mut records: Vec<RecordId>,
        damaged: &mut Tally,
    ) -> Result<Vec<FoundRow>> {
        if records.is_empty() {
            return Ok(Vec::new());
        }
        let everything = lot.need_everything();
        let need = |(filter, _): &(Filter, usize)| Need {
            filter: filter.clone(),
            columns: everything[filter.place].columns.clone(),
        };
        let _in_hand = lot.fetch(&self.errand, &Vec::from_iter(shown.iter().map(need)), &mut records, damaged).await?;
        if records.is_empty() {
            return Ok(Vec::new());
        }
        let mut session = self.errand.begin(Mode::Snapshot).await?;
        let mut found = Vec::new();
        for (filter, table) in shown {
            let names: Vec<String> = self.tables[*table].columns.iter().map(|(name, _)| name.clone()).collect();
            let rows = lot.read(&mut *session, filter, &records, &names).await?;
            found.extend(rows.into_iter().map(|row| FoundRow {
                record: row.record,
                table: *table,
                values: row.values,
            }));
        }
        session.rollback().await;
        found.sort_by_key(|row| row.record);
        Ok(found)
    }
}

/// The place of the table `name`, which now has all the columns of `layout`.
fn include(tables: &mut Vec<FoundTable>, name: String, layout: &TableLayout) -> usize {
    let place = tables.iter().position(|table| table.name == name).unwrap_or_else(|| {
        tables.push(FoundTable { name, columns: Vec::new() });
        tables.len() - 1
    });
    let columns = &mut tables[place].columns;
    for column in &layout.columns {
        if columns.iter().all(|(name, _)| *name != column.name) {
            columns.push((column.name.clone(), column.kind));
        }
    }
    place
}
