//! Finding, reading and removing the records of one layout in its packs.
//!
//! Nothing is ever concluded from a damaged file. A search through one passes over its records and
//! notes them as [`Damage`](crate::store::Damage); a question about given records fails.

use std::collections::HashSet;
use std::ops::{ControlFlow, RangeInclusive};
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;

use super::reader::Damaged;
use super::register::{Pack, Slice};
use super::scan::{Hits, Query, Scanner};
use crate::database::{Cargo, Lock, Own, Session, Sql, sql};
use crate::model::{Census, Column, Condition, ErrorKind, RecordId, Share, Value, batch_of};
use crate::store::{ArchivedRow, Fetched, Filter, Need, Shelf, Source};

/// Slices are read from the catalog in pages that grow from the first size to the second.
const PAGES: (usize, usize) = (32, 4096);

/// How much one transaction may keep in hand, in bytes.
const MOST_FETCHED: usize = 48 << 20;

pub struct ParquetShelf(pub Scanner);

/// Some of a slice's records, with the slice.
struct Portion {
    slice: Slice,
    pack: Arc<Pack>,
    records: Vec<RecordId>,
}

impl ParquetShelf {
    fn queries(&self, filters: &[Filter]) -> Result<Vec<Query>> {
        filters.iter().map(|filter| self.0.query(filter, &[])).collect()
    }

    /// Those of `records` that are still here, by slice.
    async fn portions(&self, session: &mut dyn Session, records: &[RecordId], lock: Lock) -> Result<Vec<Portion>> {
        let mut batches: Vec<i64> = records.iter().copied().map(batch_of).collect();
        batches.dedup();
        let slices = self.0.vault.register.slices_of(session, &batches, lock).await?;
        let portion = |(slice, pack): (Slice, Arc<Pack>)| {
            let from = &records[records.partition_point(|&record| batch_of(record) < slice.batch)..];
            let own = from.iter().copied().take_while(|&record| batch_of(record) == slice.batch);
            let records: Vec<RecordId> = own.filter(|&record| slice.has(record)).collect();
            (!records.is_empty()).then_some(Portion { slice, pack, records })
        };
        Ok(self.0.with_packs(session, slices).await?.into_iter().filter_map(portion).collect())
    }

    async fn scan(&self, query: &Query, portion: &Portion) -> Result<Vec<Hits>> {
        self.0.scan(query, &portion.slice, &portion.pack, Some(&portion.records)).await.map_err(rejected)
    }

    /// The slice's records that pass any of the queries, among `records` or else among all.
    async fn passing(
        &self,
        queries: &[Query],
        slice: &Slice,
        pack: &Pack,
        records: Option<&[RecordId]>,
    ) -> Result<Vec<RecordId>> {
        if queries.iter().any(|query| self.0.verdict(query, slice, pack) == Some(true)) {
            return Ok(records.map_or_else(|| slice.records().collect(), <[_]>::to_vec));
        }
        let mut passing = Vec::new();
        for query in queries {
            let hits = self.0.scan(query, slice, pack, records).await?;
            passing.extend(hits.iter().flat_map(|hits| &hits.rows).map(|(record, _)| *record));
        }
        passing.sort_unstable();
        passing.dedup();
        Ok(passing)
    }

    /// The next page of the slices within `span`, which is then what lies behind them.
    async fn page(&self, session: &mut dyn Session, pager: &mut Pager) -> Result<Option<Vec<(Slice, Arc<Pack>)>>> {
        if pager.batches.is_empty() {
            return Ok(None);
        }
        let slices =
            self.0.vault.register.slices_in(session, self.0.layout.id, pager.batches.clone(), pager.size).await?;
        let last = slices.get(pager.size - 1).map_or(*pager.batches.end(), |slice| slice.batch);
        *pager = Pager { batches: last + 1..=*pager.batches.end(), size: (pager.size * 4).min(PAGES.1) };
        self.0.with_packs(session, slices).await.map(Some)
    }

    /// Hands over the records within `span` that pass, a slice at a time.
    async fn walk(
        &self,
        session: &mut dyn Session,
        filters: &[Filter],
        span: RangeInclusive<RecordId>,
        mut take: impl FnMut(Vec<RecordId>) -> ControlFlow<()> + Send,
    ) -> Result<()> {
        let (queries, mut pager) = (self.queries(filters)?, Pager::over(&span));
        while let Some(slices) = self.page(session, &mut pager).await?.filter(|_| !queries.is_empty()) {
            for (slice, pack) in slices {
                let mut records = self.noting(&slice, self.passing(&queries, &slice, &pack, None).await)?;
                records.retain(|record| span.contains(record));
                if take(records).is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// Nothing, and a note, if the slice lies in a damaged file.
    fn noting<T: Default>(&self, slice: &Slice, result: Result<T>) -> Result<T> {
        result.or_else(|error| {
            let damaged: Damaged = error.downcast()?;
            self.0.vault.damage.note(&self.0.layout.rule, slice.batch, slice.share.records, damaged.to_string());
            Ok(T::default())
        })
    }

    async fn rows(&self, session: &mut dyn Session, query: &Query, records: &[RecordId]) -> Result<Vec<ArchivedRow>> {
        let mut rows = Vec::new();
        for portion in self.portions(session, records, Lock::None).await? {
            for Hits { group, rows: found, .. } in self.scan(query, &portion).await? {
                let cells: Vec<_> = query.columns.iter().filter_map(|&column| group[column].as_ref()).collect();
                let values = |row: usize| cells.iter().map(|cells| cells.value(row)).collect();
                rows.extend(found.into_iter().map(|(record, row)| ArchivedRow { record, values: values(row) }));
            }
        }
        Ok(rows)
    }

    /// How many rows a portion has in a table, if the catalog alone can tell.
    fn counted(portion: &Portion, place: usize) -> Option<u64> {
        let (Share { records, rows }, taken) = (&portion.slice.share, portion.records.len() as u64);
        match rows[place] {
            all if all == 0 || taken == *records => Some(all),
            all => (place == 0 && all == *records).then_some(taken),
        }
    }

    /// What the portion has, and the rows that had to be read to tell.
    async fn share(&self, portion: &Portion) -> Result<(Share, Vec<Hits>)> {
        let (mut share, mut read) = (Share { records: portion.records.len() as u64, rows: Vec::new() }, Vec::new());
        for place in 0..self.0.layout.tables.len() {
            let mut rows = Self::counted(portion, place);
            if rows.is_none() {
                let hits = self.scan(&self.0.query(&whole(place), &[])?, portion).await?;
                rows = Some(hits.iter().map(|hits| hits.rows.len() as u64).sum());
                read.extend(hits);
            }
            share.rows.extend(rows);
        }
        Ok((share, read))
    }
}

struct Pager {
    batches: RangeInclusive<i64>,
    size: usize,
}

impl Pager {
    fn over(span: &RangeInclusive<RecordId>) -> Self {
        Self { batches: batch_of(*span.start())..=batch_of(*span.end()), size: PAGES.0 }
    }
}

fn whole(place: usize) -> Filter {
    Filter { place, root_only: false, condition: Condition::TRUE }
}

/// Damage fails the records that it touches, and not their rule.
fn rejected(error: anyhow::Error) -> anyhow::Error {
    if error.is::<Damaged>() { ErrorKind::Rejected.error(error) } else { error }
}

#[async_trait]
impl Shelf for ParquetShelf {
    async fn find(
        &self,
        session: &mut dyn Session,
        filters: &[Filter],
        span: RangeInclusive<RecordId>,
        limit: usize,
    ) -> Result<Vec<RecordId>> {
        let mut found = Vec::new();
        let take = |records| {
            found.extend(records);
            if found.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        self.walk(session, filters, span, take).await?;
        found.truncate(limit);
        Ok(found)
    }

    async fn count(
        &self,
        session: &mut dyn Session,
        filters: &[Filter],
        span: RangeInclusive<RecordId>,
    ) -> Result<u64> {
        let mut count = 0;
        let take = |records: Vec<RecordId>| {
            count += records.len() as u64;
            ControlFlow::Continue(())
        };
        self.walk(session, filters, span, take).await?;
        Ok(count)
    }

    async fn count_rows(&self, session: &mut dyn Session, filter: &Filter) -> Result<u64> {
        let (query, mut pager, mut count) = (self.0.query(filter, &[])?, Pager::over(&(0..=RecordId::MAX)), 0);
        while let Some(slices) = self.page(session, &mut pager).await? {
            for (slice, pack) in slices {
                let hits = self.noting(&slice, self.0.scan(&query, &slice, &pack, None).await)?;
                count += hits.iter().map(|hits| hits.rows.len() as u64).sum::<u64>();
            }
        }
        Ok(count)
    }

    async fn fetch(&self, session: &mut dyn Session, needs: &[Need], records: &[RecordId]) -> Result<Fetched> {
        let queries = needs.iter().map(|need| self.0.query(&need.filter, &need.columns)).collect::<Result<Vec<_>>>()?;
        let (mut fetched, mut seen, mut bytes) = (Fetched::default(), HashSet::new(), 0);
        for portion in self.portions(session, records, Lock::None).await? {
            let read = async {
                let mut read = self.share(&portion).await?.1;
                for query in &queries {
                    if !query.columns.is_empty() || self.0.verdict(query, &portion.slice, &portion.pack).is_none() {
                        read.extend(self.scan(query, &portion).await?);
                    }
                }
                Ok(read)
            };
            match read.await {
                Ok(read) if !fetched.partly => {
                    let cells = read.iter().flat_map(|hits| hits.group.iter().flatten());
                    bytes += cells
                        .filter(|cells| seen.insert(Arc::as_ptr(cells).addr()))
                        .map(|cells| cells.bytes())
                        .sum::<usize>();
                    fetched.in_hand.push(Box::new(read));
                    fetched.partly = bytes > MOST_FETCHED;
                }
                Ok(_) => {}
                Err(error) if ErrorKind::of(&error) == ErrorKind::Rejected => {
                    fetched.damaged.push((error.to_string(), portion.records));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(fetched)
    }

    async fn matching(
        &self,
        session: &mut dyn Session,
        filters: &[Filter],
        records: &[RecordId],
    ) -> Result<Vec<RecordId>> {
        let (queries, mut matching) = (self.queries(filters)?, Vec::new());
        for Portion { slice, pack, records } in self.portions(session, records, Lock::None).await? {
            matching.extend(self.passing(&queries, &slice, &pack, Some(&records)).await.map_err(rejected)?);
        }
        Ok(matching)
    }

    async fn read(
        &self,
        session: &mut dyn Session,
        filter: &Filter,
        records: &[RecordId],
        columns: &[String],
    ) -> Result<Vec<ArchivedRow>> {
        self.rows(session, &self.0.query(filter, columns)?, records).await
    }

    async fn claim(&self, session: &mut dyn Session, records: &[RecordId]) -> Result<Vec<RecordId>> {
        Ok(self.portions(session, records, Lock::Wait).await?.into_iter().flat_map(|portion| portion.records).collect())
    }

    async fn measure(&self, session: &mut dyn Session, records: &[RecordId]) -> Result<(Census, u64)> {
        let (mut census, mut bytes) = (Census::new(), 0);
        for portion in self.portions(session, records, Lock::None).await? {
            let share = self.share(&portion).await?.0;
            bytes += portion
                .pack
                .files
                .iter()
                .map(|file| file.bytes * share.rows[file.place] / file.rows.max(1))
                .sum::<u64>();
            census.insert(portion.slice.batch, share);
        }
        Ok((census, bytes))
    }

    async fn source(&self, session: &mut dyn Session, place: usize, records: &[RecordId]) -> Result<Source> {
        let (dialect, table) = (self.0.vault.database.dialect(), &self.0.layout.tables[place]);
        // The types of an archive table, which outlive any that a user can drop.
        let twin = |column: &Column| Column {
            sql_type: column.archive_type.clone(),
            nullable: true,
            generated: false,
            ..column.clone()
        };
        let columns: Vec<Column> = table.columns.iter().map(twin).collect();
        let names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
        let mut rows = self.read(session, &whole(place), records, &names).await?;
        // Not every database can write a list of no rows.
        let nothing = rows.is_empty();
        rows.extend(nothing.then(|| ArchivedRow { record: 0, values: vec![Value::Null; columns.len()] }));

        let ids = rows.iter().map(|row| row.record.into()).collect();
        let mut cargo = vec![Cargo { column: dialect.own_column("_rv_record", Own::Int), values: ids }];
        let mut items = vec!["_rv_set._rv_record AS _rv_record".to_owned()];
        for (n, column) in columns.iter().enumerate() {
            let values = rows.iter_mut().map(|row| std::mem::take(&mut row.values[n])).collect();
            cargo.push(Cargo { column: Column { name: format!("_rv_c{n}"), ..column.clone() }, values });
            items.push(format!("_rv_set._rv_c{n} AS {}", dialect.quote(&column.name)));
        }
        let end = if nothing { " WHERE 1 = 0" } else { "" };
        Ok(Source { select: sql!["SELECT ", Sql::join(items, ", "), " FROM ", dialect.values(&cargo), end], columns })
    }

    async fn remove(&self, session: &mut dyn Session, records: &[RecordId], census: &Census) -> Result<()> {
        let mut removed = 0;
        for Portion { slice, records, .. } in self.portions(session, records, Lock::None).await? {
            let Some(share) = census.get(&slice.batch) else { continue };
            self.0.vault.register.strike(session, slice, &records, share).await?;
            removed += records.len();
        }
        if removed != records.len() {
            return Err(ErrorKind::Changed.error("it was restored or destroyed meanwhile"));
        }
        Ok(())
    }

    /// Whether the files are what they were when these rows were counted into them is for their checksums to say.
    async fn census(&self, session: &mut dyn Session) -> Result<Census> {
        let (mut census, mut pager) = (Census::new(), Pager::over(&(0..=RecordId::MAX)));
        while let Some(slices) = self.page(session, &mut pager).await? {
            census.extend(slices.into_iter().map(|(slice, _)| (slice.batch, slice.share)));
        }
        Ok(census)
    }
}
