//! `rowvault_dangling`: foreign keys that pointed at nothing already when their rows were archived.
//! A note is a digest of the missing row's table and key, so it gives no value away.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;

use super::{Catalog, int};
use crate::database::{Session, sql};
use crate::model::{RecordId, TableName, Value, digest};

/// A record refers to a row that does not exist.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Dangling {
    record: RecordId,
    digest: i64,
}

impl Dangling {
    pub fn new(record: RecordId, parent: &TableName, link: &[Value]) -> Self {
        Self { record, digest: digest(&parent.to_string(), link) }
    }
}

impl Catalog {
    pub async fn note_dangling(&self, session: &mut dyn Session, notes: &BTreeSet<Dangling>) -> Result<()> {
        if notes.is_empty() {
            return Ok(());
        }
        let (records, digests) = notes.iter().map(|note| (note.record.into(), note.digest.into())).unzip();
        session.execute(self.insert_many(&self.tables.dangling, [records, digests])).await.map(drop)
    }

    pub async fn dangling(&self, session: &mut dyn Session, records: &[RecordId]) -> Result<HashSet<Dangling>> {
        let table = &self.tables.dangling;
        let select =
            sql!["SELECT record, digest FROM ", self.name(table), " WHERE ", self.among(table, "record", records)];
        let rows = session.query(select).await?;
        rows.iter().map(|row| Ok(Dangling { record: int(&row[0])?, digest: int(&row[1])? })).collect()
    }

    pub async fn forget_dangling(&self, session: &mut dyn Session, records: &[RecordId]) -> Result<()> {
        if self.database.enforces_foreign_keys() {
            return Ok(());
        }
        let table = &self.tables.dangling;
        let delete = sql!["DELETE FROM ", self.name(table), " WHERE ", self.among(table, "record", records)];
        session.execute(delete).await.map(drop)
    }
}
