//! `rowvault_link`: links that a move set to NULL, kept so that a restore can set them again.

use std::collections::HashMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Catalog, from_json, int, to_json};
use crate::database::{Lock, Session, Sql, sql};
use crate::model::{Key, RecordId, Row, TableName, Value, digest};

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

impl Links {
    /// Stands for the row that had a link, so that the link can be found when that row is destroyed.
    pub fn digest(table: &TableName, key: &[Value]) -> i64 {
        digest(&table.to_string(), key)
    }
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
        let (mut records, mut digests, mut bodies) = (Vec::new(), Vec::new(), Vec::new());
        for SavedLinks { record, links: Links { table, key, columns, rows } } in saved {
            let mut one = Links { table: table.clone(), key: key.clone(), columns: columns.clone(), rows: Vec::new() };
            for row in rows {
                one.rows = vec![row.clone()];
                records.push((*record).into());
                digests.push(Links::digest(table, &row.0).into());
                bodies.push(to_json(&one)?);
            }
        }
        session.execute(self.insert_many(&self.tables.link, [records, digests, bodies])).await.map(drop)
    }

    /// Removes the links to these records from the catalog, and hands them over.
    pub async fn take_links(&self, session: &mut dyn Session, records: &[RecordId]) -> Result<Vec<Links>> {
        let table = &self.tables.link;
        let (from, lock) = (self.dialect().from(table), self.dialect().lock(table, Lock::Wait));
        let among: Sql = self.among(table, "record", records);
        let rows = session.query(sql!["SELECT id, body FROM ", from, " WHERE ", among, " ", lock]).await?;
        self.delete_links(session, &rows.iter().map(|row| int(&row[0])).collect::<Result<Vec<_>>>()?).await?;
        rows.iter().map(|row| from_json(&row[1])).collect()
    }

    /// Drops the links that archived rows once had. `rows` gives the record of each by its [digest](Links::digest).
    pub async fn drop_links_from(&self, session: &mut dyn Session, rows: &HashMap<i64, RecordId>) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let table = &self.tables.link;
        let among = self.among(table, "digest", &rows.keys().copied().collect::<Vec<_>>());
        let mut ids = Vec::new();
        for link in session.query(sql!["SELECT id, record, digest FROM ", self.name(table), " WHERE ", among]).await? {
            // A link that was cleared after the row had left is that of a later row with the same key.
            if Some(&int(&link[1])?) < rows.get(&int(&link[2])?) {
                ids.push(int(&link[0])?);
            }
        }
        self.delete_links(session, &ids).await
    }

    async fn delete_links(&self, session: &mut dyn Session, ids: &[i64]) -> Result<()> {
        let table = &self.tables.link;
        if !ids.is_empty() {
            session.execute(sql!["DELETE FROM ", self.name(table), " WHERE ", self.among(table, "id", ids)]).await?;
        }
        Ok(())
    }
}
