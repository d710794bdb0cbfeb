//! The store's part of the catalog: which files there are, and which of their records still count.
//!
//! A *pack* is one file for each table, which together hold some batches whole. It goes through
//! these states, and only `committed` and `published` ones are part of the archive:
//!
//! ```text
//! staged ──▶ committed ──▶ published ──▶ retired ──▶ (forgotten)
//!    └──▶ (abandoned)
//! ```
//!
//! A *slice* is what is left of one batch. Restore and destroy strike records off their slices, and
//! touch no file: the packs are rewritten once, when the command ends.

use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::format::Facts;
use crate::database::Own::{self, Int, Name, Text};
use crate::database::{Database, Lock, NewTable, Session, Sql, sql};
use crate::model::{ErrorKind, Key, RECORDS_PER_BATCH, RecordId, Row, Share, Table, TableName, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Staged,
    Committed,
    Published,
    Retired,
}

impl State {
    const ALL: [Self; 4] = [Self::Staged, Self::Committed, Self::Published, Self::Retired];

    fn word(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn is_archive(self) -> bool {
        matches!(self, Self::Committed | Self::Published)
    }
}

/// Never changes once it is committed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pack {
    #[serde(skip)]
    pub name: String,
    /// How many it was written with.
    pub records: u64,
    /// None for a table of which it has no rows.
    pub files: Vec<Facts>,
}

impl Pack {
    pub fn file(&self, place: usize) -> Option<&Facts> {
        self.files.iter().find(|file| file.place == place)
    }

    pub fn is_spliced(&self) -> bool {
        self.files.iter().any(|file| file.spliced)
    }

    pub fn size(&self) -> u64 {
        self.files.iter().map(|file| file.size).max().unwrap_or(0)
    }
}

pub struct Entry {
    pub state: State,
    pub pack: Pack,
    /// How many of its records are still archived.
    pub left: u64,
}

impl Entry {
    /// Whether it holds rows that have been restored or destroyed, or none at all.
    pub fn is_stale(&self) -> bool {
        self.state.is_archive() && self.left < self.pack.records.max(1)
    }
}

#[derive(Clone, Debug)]
pub struct Slice {
    pub batch: i64,
    pub pack: String,
    /// How many records the batch began with.
    size: i64,
    /// A bit for each of those that has left.
    gone: Vec<u8>,
    /// What is left.
    pub share: Share,
}

impl Slice {
    pub fn ids(&self) -> RangeInclusive<RecordId> {
        self.batch * RECORDS_PER_BATCH + 1..=self.batch * RECORDS_PER_BATCH + self.size
    }

    pub fn has(&self, record: RecordId) -> bool {
        let n = (record % RECORDS_PER_BATCH) as usize;
        self.ids().contains(&record) && self.gone.get(n / 8).is_none_or(|bits| bits & (1 << (n % 8)) == 0)
    }

    pub fn records(&self) -> impl Iterator<Item = RecordId> {
        self.ids().filter(|&record| self.has(record))
    }
}

pub struct Register {
    database: Arc<dyn Database>,
    /// As the configuration names it.
    store: Value,
    packs: Table,
    slices: Table,
    stores: Table,
}

impl Register {
    pub fn new(database: &Arc<dyn Database>, store: &str) -> Self {
        let table = |name: &str, columns: &[(&str, Own)]| {
            let columns = columns.iter().map(|&(name, own)| database.dialect().own_column(name, own));
            Table::new(TableName::new(name), columns.collect())
        };
        let packs = [
            ("name", Name),
            ("store", Text),
            ("layout", Int),
            ("state", Name),
            ("run", Name),
            ("since", Int),
            ("body", Text),
        ];
        let slices = [
            ("batch", Int),
            ("layout", Int),
            ("pack", Name),
            ("size", Int),
            ("records", Int),
            ("row_counts", Text),
            ("gone", Text),
        ];
        Self {
            database: Arc::clone(database),
            store: store.into(),
            packs: table("rowvault_pack", &packs),
            slices: table("rowvault_slice", &slices),
            stores: table("rowvault_store", &[("id", Name), ("store", Text), ("progress", Int)]),
        }
    }

    /// The table that is made last stands for all.
    pub async fn exists(&self) -> Result<bool> {
        self.database.exists(&self.stores.name).await
    }

    pub async fn create(&self) -> Result<()> {
        for table in [&self.packs, &self.slices, &self.stores] {
            let primary_key = &[table.columns[0].name.as_str()];
            let new = NewTable { name: &table.name, columns: &table.columns, primary_key, source: None };
            self.database.create_table(&new).await?;
        }
        Ok(())
    }

    fn name(&self, table: &Table) -> String {
        self.database.dialect().table(&table.name)
    }

    fn insert<const N: usize>(&self, table: &Table, values: [Value; N]) -> Sql {
        let names = Sql::join(table.columns.iter().map(|column| &column.name), ", ");
        sql!["INSERT INTO ", self.name(table), " (", names, ") VALUES (", Sql::join(values, ", "), ")"]
    }

    /// ` WHERE` the table's key is one of `keys`.
    fn keyed(&self, table: &Table, keys: impl IntoIterator<Item = impl Into<Value>>) -> Sql {
        let keys: Vec<Key> = keys.into_iter().map(|key| vec![key.into()]).collect();
        sql![" WHERE ", self.database.dialect().among(table, &table.columns[..1], &keys)]
    }

    /// How far this catalog has come with the store that goes by `id`, if it knows it.
    pub async fn progress(&self, session: &mut dyn Session, id: &str) -> Result<Option<i64>> {
        let select = sql!["SELECT progress FROM ", self.name(&self.stores), self.keyed(&self.stores, [id])];
        session.query(select).await?.first().map(|row| int(&row[0])).transpose()
    }

    /// Whether a deed was ever written to a store of this name.
    pub async fn is_established(&self, session: &mut dyn Session) -> Result<bool> {
        let select =
            sql!["SELECT id FROM ", self.name(&self.stores), " WHERE progress > 0 AND store = ", self.store.clone()];
        Ok(!session.query(select).await?.is_empty())
    }

    pub async fn add_store(&self, session: &mut dyn Session, id: &str) -> Result<()> {
        session.execute(self.insert(&self.stores, [id.into(), self.store.clone(), 0.into()])).await.map(drop)
    }

    pub async fn advance(&self, session: &mut dyn Session, id: &str) -> Result<i64> {
        let update = sql!["UPDATE ", self.name(&self.stores), " SET progress = progress + 1"];
        session.execute(sql![update, self.keyed(&self.stores, [id])]).await?;
        self.progress(session, id).await?.context("rowvault_store has lost a row")
    }

    pub async fn stage(&self, session: &mut dyn Session, name: &str, layout: i64, run: &str) -> Result<()> {
        let (state, now) = (State::Staged.word().into(), Timestamp::now().as_second().into());
        let row = [
            name.into(),
            self.store.clone(),
            layout.into(),
            state,
            run.into(),
            now,
            serde_json::to_string(&Pack::default())?.into(),
        ];
        session.execute(self.insert(&self.packs, row)).await.map(drop)
    }

    pub async fn commit_if_staged(&self, session: &mut dyn Session, pack: &Pack) -> Result<()> {
        let body = Value::from(serde_json::to_string(pack)?);
        let set = sql![" SET state = 'committed', body = ", body, self.keyed(&self.packs, [&*pack.name])];
        match session.execute(sql!["UPDATE ", self.name(&self.packs), set, " AND state = 'staged'"]).await? {
            1 => Ok(()),
            _ => Err(ErrorKind::Changed.error("another process cleared its staged files away")),
        }
    }

    pub async fn publish_if_committed(&self, session: &mut dyn Session, names: &[&str]) -> Result<()> {
        let set = sql![" SET state = 'published'", self.keyed(&self.packs, names.iter().copied())];
        session.execute(sql!["UPDATE ", self.name(&self.packs), set, " AND state = 'committed'"]).await.map(drop)
    }

    /// The compare-and-swap of a rewrite.
    pub async fn retire_if_current(&self, session: &mut dyn Session, names: &[&str]) -> Result<()> {
        let set = sql![" SET state = 'retired'", self.keyed(&self.packs, names.iter().copied())];
        let update = sql!["UPDATE ", self.name(&self.packs), set, " AND state IN ('committed', 'published')"];
        if session.execute(update).await? != names.len() as u64 {
            return Err(ErrorKind::Changed.error("another process rewrote the same files"));
        }
        Ok(())
    }

    /// Its writer's commit will fail, should it still come, and its files are then nobody's.
    pub async fn forget_if(&self, session: &mut dyn Session, names: &[&str], state: State) -> Result<()> {
        let which = sql![self.keyed(&self.packs, names.iter().copied()), " AND state = ", Value::from(state.word())];
        session.execute(sql!["DELETE FROM ", self.name(&self.packs), which]).await.map(drop)
    }

    /// The store's staged packs that `run` began, or that were begun before `time`.
    pub async fn staged(&self, session: &mut dyn Session, run: &str, time: i64) -> Result<Vec<String>> {
        let whose = sql![" AND state = 'staged' AND (run = ", Value::from(run), format!(" OR since < {time})")];
        let select = sql!["SELECT name FROM ", self.name(&self.packs), " WHERE store = ", self.store.clone(), whose];
        Ok(session.query(select).await?.iter().map(|row| row[0].to_text().into()).collect())
    }

    /// The packs of `layouts`, or of all, as one statement sees them. Oldest batch first.
    pub async fn entries(&self, session: &mut dyn Session, layouts: Option<&[i64]>) -> Result<Vec<Entry>> {
        let only = layouts.map(of_layouts).unwrap_or_default();
        let left = sql!["SELECT pack, SUM(records) AS n, MIN(batch) AS oldest FROM ", self.name(&self.slices), &only];
        let from = sql![self.name(&self.packs), " LEFT JOIN (", left, " GROUP BY pack) AS _rv_left ON pack = name"];
        let select = sql!["SELECT name, body, state, COALESCE(n, 0) FROM ", from, only, " ORDER BY oldest"];
        let entry = |row: &Row| {
            let state = State::ALL.into_iter().find(|state| state.word() == row[2].to_text());
            let state = state.context("the catalog holds a file in a state that this rowvault does not know")?;
            Ok(Entry { state, pack: pack(row)?, left: int(&row[3])? as u64 })
        };
        session.query(select).await?.iter().map(entry).collect()
    }

    pub async fn packs(&self, session: &mut dyn Session, names: &[&str]) -> Result<Vec<Pack>> {
        let which = self.keyed(&self.packs, names.iter().copied());
        session.query(sql!["SELECT name, body FROM ", self.name(&self.packs), which]).await?.iter().map(pack).collect()
    }

    pub async fn add_slice(
        &self,
        session: &mut dyn Session,
        layout: i64,
        batch: i64,
        pack: &str,
        share: &Share,
    ) -> Result<()> {
        let (records, rows) = (Value::Int(share.records as i64), serde_json::to_string(&share.rows)?.into());
        let row = [batch.into(), layout.into(), pack.into(), records.clone(), records, rows, "".into()];
        session.execute(self.insert(&self.slices, row)).await.map(drop)
    }

    /// The first `limit` among `batches`.
    pub async fn slices_in(
        &self,
        session: &mut dyn Session,
        layout: i64,
        batches: RangeInclusive<i64>,
        limit: usize,
    ) -> Result<Vec<Slice>> {
        let (first, last) = batches.into_inner();
        let which = format!(" AND batch BETWEEN {first} AND {last} ORDER BY batch LIMIT {limit}");
        self.slices_where(session, sql![of_layouts(&[layout]), which]).await
    }

    /// In order of batch, so that two transactions cannot each lock one that the other wants.
    pub async fn slices_of(&self, session: &mut dyn Session, batches: &[i64], lock: Lock) -> Result<Vec<Slice>> {
        let lock = self.database.dialect().lock(&self.slices, lock);
        self.slices_where(session, sql![self.keyed(&self.slices, batches.iter().copied()), " ORDER BY batch ", lock])
            .await
    }

    pub async fn slices_of_packs(&self, session: &mut dyn Session, names: &[&str]) -> Result<Vec<Slice>> {
        let names: Vec<Key> = names.iter().map(|&name| vec![name.into()]).collect();
        let among = self.database.dialect().among(&self.slices, &self.slices.pick(&["pack".to_owned()]), &names);
        self.slices_where(session, sql![" WHERE ", among, " ORDER BY batch"]).await
    }

    async fn slices_where(&self, session: &mut dyn Session, which: Sql) -> Result<Vec<Slice>> {
        let select = sql!["SELECT batch, pack, size, records, row_counts, gone FROM ", self.name(&self.slices), which];
        let slice = |row: &Row| {
            Ok(Slice {
                batch: int(&row[0])?,
                pack: row[1].to_text().into(),
                size: int(&row[2])?,
                share: Share { records: int(&row[3])? as u64, rows: serde_json::from_str(&row[4].to_text())? },
                gone: hex::decode(&*row[5].to_text())?,
            })
        };
        session.query(select).await?.iter().map(slice).collect()
    }

    /// Takes `records`, which `share` counts, off a slice that the session has locked.
    pub async fn strike(
        &self,
        session: &mut dyn Session,
        mut slice: Slice,
        records: &[RecordId],
        share: &Share,
    ) -> Result<()> {
        let (table, which) = (self.name(&self.slices), self.keyed(&self.slices, [slice.batch]));
        let left = slice.share.records.saturating_sub(share.records);
        if left == 0 {
            return session.execute(sql!["DELETE FROM ", table, which]).await.map(drop);
        }
        slice.gone.resize(slice.size as usize / 8 + 1, 0);
        for n in records.iter().map(|record| (record % RECORDS_PER_BATCH) as usize) {
            slice.gone[n / 8] |= 1 << (n % 8);
        }
        slice.share.rows.iter_mut().zip(&share.rows).for_each(|(rows, gone)| *rows = rows.saturating_sub(*gone));
        let (rows, gone) = (serde_json::to_string(&slice.share.rows)?, hex::encode(&slice.gone));
        let set =
            sql![format!(" SET records = {left}, row_counts = "), Value::from(rows), ", gone = ", Value::from(gone)];
        session.execute(sql!["UPDATE ", table, set, which]).await.map(drop)
    }

    pub async fn move_slices(&self, session: &mut dyn Session, batches: &[i64], to: &str) -> Result<()> {
        let set = sql![" SET pack = ", Value::from(to), self.keyed(&self.slices, batches.iter().copied())];
        session.execute(sql!["UPDATE ", self.name(&self.slices), set]).await.map(drop)
    }
}

fn of_layouts(layouts: &[i64]) -> Sql {
    sql![" WHERE layout IN (", Sql::join(layouts.iter().map(i64::to_string), ", "), ")"]
}

fn pack(row: &Row) -> Result<Pack> {
    let pack = serde_json::from_str(&row[1].to_text()).context("the catalog holds a file that cannot be read")?;
    Ok(Pack { name: row[0].to_text().into(), ..pack })
}

fn int(value: &Value) -> Result<i64> {
    value.as_int().context("the catalog holds a number that cannot be read")
}
