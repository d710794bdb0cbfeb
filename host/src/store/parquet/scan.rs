//! Goes through the rows of one slice, and reads no more than it must: the catalog's bounds may
//! settle a whole file, a file's statistics a row group, and the rest is read column by column.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;

use super::Vault;
use super::cache::Cache;
use super::check::{Check, Group, place};
use super::collation::Collated;
use super::form::Cells;
use super::format::Shape;
use super::reader::{Damaged, FileReader};
use super::register::{Pack, Slice};
use crate::database::{Lock, Mode, Session};
use crate::model::{ErrorKind, Layout, RecordId, Table};
use crate::store::Filter;

const PACKS_BUDGET: usize = 8 << 20;
const FILES_BUDGET: usize = 40 << 20;
const CELLS_BUDGET: usize = 24 << 20;

/// What an errand has read of a store. A pack never changes, so none of it goes out of date.
pub struct Caches {
    packs: Cache<String, Pack>,
    files: Cache<(String, usize), OpenFile>,
    cells: Cache<(String, usize, usize, usize), Cells>,
    /// Packs of which a file could not be opened.
    broken: Mutex<HashMap<(String, usize), Damaged>>,
}

impl Default for Caches {
    fn default() -> Self {
        let (packs, files, cells) = (Cache::new(PACKS_BUDGET), Cache::new(FILES_BUDGET), Cache::new(CELLS_BUDGET));
        Self { packs, files, cells, broken: Mutex::default() }
    }
}

pub struct OpenFile {
    reader: FileReader,
    /// Consumers want the same row group at the same time, and one of them reads it.
    turn: tokio::sync::Mutex<()>,
}

/// A [`Filter`], and the columns to read of the rows that pass it.
pub struct Query {
    pub place: usize,
    root_only: bool,
    check: Check,
    collated: Option<Collated>,
    pub columns: Vec<usize>,
}

/// The rows of one row group that a scan found.
pub struct Hits {
    /// Stays open for as long as these are kept.
    _file: Arc<OpenFile>,
    pub group: Group,
    /// Each row's record, and its place in the row group.
    pub rows: Vec<(RecordId, usize)>,
}

pub struct Scanner {
    pub vault: Arc<Vault>,
    pub layout: Layout,
    pub shapes: Vec<Arc<Shape>>,
}

impl Scanner {
    pub fn new(vault: &Arc<Vault>, layout: &Layout) -> Self {
        let shapes = layout.tables.iter().map(|table| Arc::new(Shape::of(table))).collect();
        Self { vault: Arc::clone(vault), layout: layout.clone(), shapes }
    }

    pub fn query(&self, filter: &Filter, columns: &[String]) -> Result<Query> {
        let table = &self.layout.tables[filter.place];
        // A test that does not suit its column is refused in the same words on every store.
        self.vault
            .database
            .dialect()
            .condition(&Table::new(table.name.clone(), table.columns.clone()), &filter.condition)?;
        Ok(Query {
            place: filter.place,
            root_only: filter.root_only,
            check: Check::new(&table.columns, &filter.condition)?,
            collated: Collated::find(&table.columns, &filter.condition),
            columns: columns.iter().map(|name| place(&table.columns, name)).collect::<Result<_>>()?,
        })
    }

    /// Each slice with its pack. One that has gone since it was read is left out.
    pub async fn with_packs(
        &self,
        session: &mut dyn Session,
        mut slices: Vec<Slice>,
    ) -> Result<Vec<(Slice, Arc<Pack>)>> {
        let (register, cache) = (&self.vault.register, &self.vault.caches.packs);
        loop {
            let mut packs: HashMap<String, Option<Arc<Pack>>> =
                slices.iter().map(|slice| (slice.pack.clone(), cache.get(&slice.pack))).collect();
            let unknown: Vec<&str> = packs.iter().filter(|(_, pack)| pack.is_none()).map(|(name, _)| &**name).collect();
            if !unknown.is_empty() {
                for pack in register.packs(session, &unknown).await? {
                    let bytes = 1024 * pack.files.len();
                    packs.insert(pack.name.clone(), Some(cache.put(pack.name.clone(), pack, bytes)));
                }
            }
            let found: Option<Vec<Arc<Pack>>> = slices.iter().map(|slice| packs[&slice.pack].clone()).collect();
            if let Some(found) = found {
                return Ok(slices.into_iter().zip(found).collect());
            }
            // A rewrite came between the two statements.
            let batches: Vec<i64> = slices.iter().map(|slice| slice.batch).collect();
            let again = register.slices_of(session, &batches, Lock::None).await?;
            if again.iter().map(|slice| &slice.pack).eq(slices.iter().map(|slice| &slice.pack)) {
                return Err(ErrorKind::Refused.error("rowvault_pack has lost a row: recover it from a backup"));
            }
            slices = again;
        }
    }

    /// Whether the catalog alone tells that every record of the slice passes, or that none does.
    pub fn verdict(&self, query: &Query, slice: &Slice, pack: &Pack) -> Option<bool> {
        let Some(facts) = pack.file(query.place).filter(|_| slice.share.rows[query.place] > 0) else {
            return Some(false);
        };
        let bounds = |column| facts.bounds.iter().find(|(n, _)| *n == column).map(|(_, bounds)| *bounds);
        // Only in the rule's own table is every record sure to have a row.
        query.check.verdict(&self.shapes[query.place].forms, &bounds).filter(|&passes| !passes || query.place == 0)
    }

    /// The slice's rows that pass, in order, of `records` or else of all that it has. If its pack
    /// has been rewritten meanwhile, they are read from the new one.
    pub async fn scan(
        &self,
        query: &Query,
        slice: &Slice,
        pack: &Pack,
        records: Option<&[RecordId]>,
    ) -> Result<Vec<Hits>> {
        let mut successor: Option<(Slice, Arc<Pack>)> = None;
        loop {
            let (now, pack) = successor.as_ref().map_or((slice, pack), |(slice, pack)| (slice, &**pack));
            let error = match self.scan_pack(query, now, pack, records).await {
                Err(error) if error.is::<Damaged>() => error,
                other => return other,
            };
            let mut session = self.vault.database.begin(Mode::Glance).await?;
            let current = self.vault.register.slices_of(&mut *session, &[slice.batch], Lock::None).await?;
            let current = self.with_packs(&mut *session, current).await?.pop();
            let has_left =
                |record: &RecordId| slice.has(*record) && current.as_ref().is_none_or(|(now, _)| !now.has(*record));
            match &current {
                Some((current, _)) if current.pack == pack.name => return Err(error),
                _ if !query.columns.is_empty() && records.into_iter().flatten().any(has_left) => {
                    return Err(ErrorKind::Changed.error("it was restored or destroyed meanwhile"));
                }
                None => return Ok(Vec::new()),
                Some(_) => successor = current,
            }
        }
    }

    async fn scan_pack(
        &self,
        query: &Query,
        slice: &Slice,
        pack: &Pack,
        records: Option<&[RecordId]>,
    ) -> Result<Vec<Hits>> {
        if self.verdict(query, slice, pack) == Some(false) {
            return Ok(Vec::new());
        }
        let (shape, columns) = (&self.shapes[query.place], &self.layout.tables[query.place].columns);
        let file = self.open(pack, query.place).await?;
        let mut found = Vec::new();
        for n in records.map_or_else(|| file.reader.groups_in(&slice.ids()), |records| file.reader.groups_with(records))
        {
            let verdict = query.check.verdict(&shape.forms, &|column| shape.bounds(file.reader.group(n), column));
            let mut needed = BTreeSet::from([shape.record()]);
            match verdict {
                Some(false) => continue,
                Some(true) => {}
                None => query.check.reads(&mut needed),
            }
            needed.extend(query.root_only.then(|| shape.row()));
            let mut group = vec![None; shape.exact()];
            self.load(pack, &file, n, needed, &mut group).await?;

            let ints = |column: usize| group[column].as_ref().map_or(&[][..], |cells| cells.ints());
            let (ids, numbers, span) = (ints(shape.record()), ints(shape.row()), slice.ids());
            let range = ids.partition_point(|id| id < span.start())..ids.partition_point(|id| id <= span.end());
            let mut respelled = None;
            if let Some(keys) = &query.collated {
                let condition = keys.respell(&*self.vault.database, columns, &group, range.clone()).await?;
                respelled = Some(Check::new(columns, &condition)?);
            }
            let check = respelled.as_ref().unwrap_or(&query.check);
            let passes = |&row: &usize| {
                slice.has(ids[row])
                    && records.is_none_or(|records| records.binary_search(&ids[row]).is_ok())
                    && (!query.root_only || numbers[row] == 0)
                    && (verdict.is_some() || check.passes(columns, &group, row))
            };
            let rows: Vec<_> = range.filter(passes).map(|row| (ids[row], row)).collect();
            if !rows.is_empty() {
                self.load(pack, &file, n, query.columns.iter().copied().collect(), &mut group).await?;
            }
            found.push(Hits { _file: Arc::clone(&file), group, rows });
        }
        Ok(found)
    }

    async fn open(&self, pack: &Pack, place: usize) -> Result<Arc<OpenFile>> {
        let (caches, key) = (&self.vault.caches, (pack.name.clone(), place));
        let broken = || caches.broken.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(file) = caches.files.get(&key) {
            return Ok(file);
        }
        if let Some(damaged) = broken().get(&key) {
            return Err(damaged.clone().into());
        }
        let facts =
            pack.file(place).ok_or_else(|| ErrorKind::Other.error("a pack has no file for rows that it has"))?;
        let reader = FileReader::open(&self.vault.bucket, &self.shapes[place], &pack.name, facts).await;
        let reader = reader.inspect_err(|error| {
            broken().extend(error.downcast_ref().cloned().map(|damaged| (key.clone(), damaged)))
        })?;
        let bytes = reader.bytes();
        Ok(caches.files.put(key, OpenFile { reader, turn: tokio::sync::Mutex::default() }, bytes))
    }

    async fn load(
        &self,
        pack: &Pack,
        file: &OpenFile,
        n: usize,
        columns: BTreeSet<usize>,
        group: &mut Group,
    ) -> Result<()> {
        let cache = &self.vault.caches.cells;
        let key = |column: usize| (pack.name.clone(), file.reader.facts().place, n, column);
        let _turn = file.turn.lock().await;
        let mut missing = Vec::new();
        for column in columns {
            group[column] = group[column].take().or_else(|| cache.get(&key(column)));
            missing.extend(group[column].is_none().then_some(column));
        }
        if !missing.is_empty() {
            for (&column, cells) in missing.iter().zip(file.reader.cells(n, &missing).await?) {
                let bytes = cells.bytes() + 256;
                group[column] = Some(cache.put(key(column), cells, bytes));
            }
        }
        Ok(())
    }
}
