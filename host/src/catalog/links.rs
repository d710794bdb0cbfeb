//! `rowvault_link`: links that a move set to NULL, kept so that a restore can set them again.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Catalog, from_json, int, to_json};
use crate::database::{Lock, Session, Sql, sql};
use crate::model::{Key, RecordId, Row, TableName};

/// Links from rows of one table to one record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Links {
    pub table: TableName,
    /// The columns by which a row is found again.
    pub key: Vec<String>,
    /// The columns that were set to NULL.
    pub columns: Vec<String>,
    /// Each row's key, and the values that it had.
    pub rows: Vec<(Key, Row)>,
}

pub struct SavedLinks {
    pub record: RecordId,
    pub links: Links,
}

impl SavedLinks {
    /// Stands in for the record once that is live again, while the rows that pointed at it are not.
    pub const WAITING: RecordId = 0;
}

impl Catalog {
    pub async fn save_links(&self, session: &mut dyn Session, saved: &[SavedLinks]) -> Result<()> {
        if saved.is_empty() {
            return Ok(());
        }
        let records = saved.iter().map(|saved| saved.record.into()).collect();
        let bodies = saved.iter().map(|saved| to_json(&saved.links)).collect::<Result<_>>()?;
        session.execute(self.insert_many(&self.tables.link, [records, bodies])).await.map(drop)
    }

    /// Removes the links to these records from the catalog, and hands them over.
    pub async fn take_links(&self, session: &mut dyn Session, records: &[RecordId]) -> Result<Vec<Links>> {
        let table = &self.tables.link;
        let (from, lock) = (self.dialect().from(table), self.dialect().lock(table, Lock::Wait));
        let among: Sql = self.among(table, "record", records);
        let rows = session.query(sql!["SELECT id, body FROM ", from, " WHERE ", among, " ", lock]).await?;
        if !rows.is_empty() {
            let ids = rows.iter().map(|row| int(&row[0])).collect::<Result<Vec<_>>>()?;
            session.execute(sql!["DELETE FROM ", self.name(table), " WHERE ", self.among(table, "id", &ids)]).await?;
        }
        rows.iter().map(|row| from_json(&row[1])).collect()
    }
}
