//! `rowvault_batch`: what each transaction archived, and how much of it is still in its store.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::{Catalog, from_json, int, stamp, to_json};
use crate::database::{Lock, Session, Sql, sql};
use crate::model::{Census, ErrorKind, Layout, RecordId, Share, Value, records_of};

/// The batches of one layout, added up.
#[derive(Clone, Debug)]
pub struct Stock {
    /// Records in the store now.
    pub records: u64,
    pub restored: u64,
    pub destroyed: u64,
    /// Every record's id lies in here.
    pub span: RangeInclusive<RecordId>,
}

/// How records left their store.
#[derive(Clone, Copy)]
pub enum Departure {
    Restored,
    Destroyed,
}

impl Catalog {
    pub async fn add_batch(
        &self,
        session: &mut dyn Session,
        layout: &Layout,
        run: &str,
        at: Timestamp,
        share: &Share,
    ) -> Result<i64> {
        let records = Value::Int(share.records as i64);
        let row = [layout.id.into(), run.into(), stamp(at), records, 0.into(), 0.into(), to_json(&share.rows)?];
        session.insert_id(self.insert(&self.tables.batch, row)).await
    }

    /// Gives its records to a batch that was added empty.
    pub async fn fill_batch(&self, session: &mut dyn Session, batch: i64, share: &Share) -> Result<()> {
        let set = sql![" SET records = ", Value::Int(share.records as i64), ", row_counts = ", to_json(&share.rows)?];
        match session
            .execute(sql!["UPDATE ", self.name(&self.tables.batch), set, " WHERE id = ", Value::Int(batch)])
            .await?
        {
            1 => Ok(()),
            _ => Err(ErrorKind::Changed.error("its batch is no longer in the catalog")),
        }
    }

    /// Takes what has left a store off its batches.
    pub async fn deduct(&self, session: &mut dyn Session, left: &Census, how: Departure) -> Result<()> {
        let table = &self.tables.batch;
        let among = self.among(table, "id", &left.keys().copied().collect::<Vec<_>>());
        // In order of id, so that two transactions cannot each hold a batch that the other wants.
        let (from, lock) = (self.dialect().from(table), self.dialect().lock(table, Lock::Wait));
        let rows = session.query(sql!["SELECT id, row_counts FROM ", from, " WHERE ", among, " ORDER BY id ", lock]);
        let counter = match how {
            Departure::Restored => "restored",
            Departure::Destroyed => "destroyed",
        };
        for row in rows.await? {
            let share = left.get(&int(&row[0])?).context("the catalog gave a batch that was not asked for")?;
            let mut counts: Vec<u64> = from_json(&row[1])?;
            counts.iter_mut().zip(&share.rows).for_each(|(count, left)| *count = count.saturating_sub(*left));
            let records = share.records;
            let sums = format!(" SET records = records - {records}, {counter} = {counter} + {records}, row_counts = ");
            session
                .execute(sql!["UPDATE ", self.name(table), sums, to_json(&counts)?, " WHERE id = ", row[0].clone()])
                .await?;
        }
        Ok(())
    }

    /// By layout id, for the layouts that have batches.
    pub async fn stock(&self, session: &mut dyn Session) -> Result<BTreeMap<i64, Stock>> {
        let sums = "SELECT layout, SUM(records), SUM(restored), SUM(destroyed), MIN(id), MAX(id) FROM ";
        let rows = session.query(sql![sums, self.name(&self.tables.batch), " GROUP BY layout"]).await?;
        let entry = |row: &Vec<Value>| {
            let count = |n: usize| int(&row[n]).map(|count| count.max(0) as u64);
            let span = records_of(int(&row[4])?, int(&row[5])?);
            Ok((int(&row[0])?, Stock { records: count(1)?, restored: count(2)?, destroyed: count(3)?, span }))
        };
        rows.iter().map(entry).collect()
    }

    /// What the store should have of each of the layout's batches that is not empty.
    pub async fn census(&self, session: &mut dyn Session, layout: &Layout) -> Result<Census> {
        let rows = session.query(self.of_layout("id, records, row_counts", layout)).await?;
        let share = |row: &Vec<Value>| Ok(Share { records: int(&row[1])? as u64, rows: from_json(&row[2])? });
        rows.iter().map(|row| share(row).and_then(|share| Ok((int(&row[0])?, share)))).collect()
    }

    /// Ranges of ids that, within the layout, hold just the records archived by `run`.
    pub async fn spans_of_run(
        &self,
        session: &mut dyn Session,
        layout: &Layout,
        run: &str,
    ) -> Result<Vec<RangeInclusive<RecordId>>> {
        self.spans(session, layout, sql!["run = ", Value::from(run)]).await
    }

    /// Ranges of ids that, within the layout, hold just the records archived at or before `time`.
    pub async fn spans_until(
        &self,
        session: &mut dyn Session,
        layout: &Layout,
        time: Timestamp,
    ) -> Result<Vec<RangeInclusive<RecordId>>> {
        self.spans(session, layout, sql!["archived_at <= ", stamp(time)]).await
    }

    async fn spans(
        &self,
        session: &mut dyn Session,
        layout: &Layout,
        test: Sql,
    ) -> Result<Vec<RangeInclusive<RecordId>>> {
        let rows = session.query(self.of_layout(sql!["id, CASE WHEN ", test, " THEN 1 ELSE 0 END"], layout)).await?;
        let passing = rows.chunk_by(|a, b| a[1] == b[1]).filter(|alike| alike[0][1] == Value::Int(1));
        passing.map(|alike| Ok(records_of(int(&alike[0][0])?, int(&alike[alike.len() - 1][0])?))).collect()
    }

    /// When each of these batches was archived.
    pub async fn archive_times(&self, session: &mut dyn Session, batches: &[i64]) -> Result<BTreeMap<i64, Timestamp>> {
        let table = &self.tables.batch;
        let select =
            sql!["SELECT id, archived_at FROM ", self.name(table), " WHERE ", self.among(table, "id", batches)];
        session.query(select).await?.iter().map(|row| Ok((int(&row[0])?, super::time(&row[1])?))).collect()
    }

    fn of_layout(&self, columns: impl Into<Sql>, layout: &Layout) -> Sql {
        let table = self.name(&self.tables.batch);
        sql![
            "SELECT ",
            columns,
            " FROM ",
            table,
            " WHERE records > 0 AND layout = ",
            Value::from(layout.id),
            " ORDER BY id"
        ]
    }
}
