//! `rowvault_link`: links that a move set to NULL, kept so that a restore can set them again.

use std::collections::HashMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Catalog, from_json, int, to_json};
use crate::database::{Lock, Session, Sql, sql};
use crate::model::{Key, RecordId, Row, TableName, Value, digest};

/// A link from one row to a record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Link {
    #[serde(skip)]
    pub record: RecordId,
    pub table: TableName,
    /// The columns by which the row is found again, and its values in them.
    pub key: Vec<String>,
    pub row: Key,
    /// The columns that were set to NULL, and the values that they had.
    pub columns: Vec<String>,
    pub values: Row,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub witnesses: Option<Witnesses>,
}

/// In a table that [reissues keys](crate::model::Table::reissues_keys): what the row looked like, and a few above it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Witnesses {
    pub columns: Vec<String>,
    /// The link's own row first. Each has its key, and for each column a digest too short to give the value away.
    pub rows: Vec<(i64, Vec<u16>)>,
}

impl Link {
    /// Stands for the row that had a link, so that the link can be found when that row is destroyed.
    pub fn digest(table: &TableName, key: &[Value]) -> i64 {
        digest(&table.to_string(), key)
    }
}

impl Catalog {
    pub async fn save_links(&self, session: &mut dyn Session, links: &[Link]) -> Result<()> {
        self.insert_links(session, links, 1).await
    }

    /// Keeps links that could not be set although their records are live again. They go under the negated record id.
    pub async fn keep_waiting(&self, session: &mut dyn Session, links: &[Link]) -> Result<()> {
        self.insert_links(session, links, -1).await
    }

    async fn insert_links(&self, session: &mut dyn Session, links: &[Link], sign: i64) -> Result<()> {
        if links.is_empty() {
            return Ok(());
        }
        let records = links.iter().map(|link| (sign * link.record).into()).collect();
        let digests = links.iter().map(|link| Link::digest(&link.table, &link.row).into()).collect();
        let bodies = links.iter().map(to_json).collect::<Result<_>>()?;
        session.execute(self.insert_many(&self.tables.link, [records, digests, bodies])).await.map(drop)
    }

    /// Removes the links to these records from the catalog, and hands them over.
    pub async fn take_links(&self, session: &mut dyn Session, records: &[RecordId]) -> Result<Vec<Link>> {
        self.take_links_where(session, self.among(&self.tables.link, "record", records)).await
    }

    pub async fn take_waiting_links(&self, session: &mut dyn Session) -> Result<Vec<Link>> {
        self.take_links_where(session, WAITING.into()).await
    }

    async fn take_links_where(&self, session: &mut dyn Session, test: Sql) -> Result<Vec<Link>> {
        let (ids, links): (Vec<_>, _) = self.links_where(session, test, Lock::Wait).await?.into_iter().unzip();
        self.delete_links(session, &ids).await?;
        Ok(links)
    }

    /// Each with its id.
    pub async fn waiting_links(&self, session: &mut dyn Session) -> Result<Vec<(i64, Link)>> {
        self.links_where(session, WAITING.into(), Lock::None).await
    }

    async fn links_where(&self, session: &mut dyn Session, test: Sql, lock: Lock) -> Result<Vec<(i64, Link)>> {
        let table = &self.tables.link;
        let (from, lock) = (self.dialect().from(table), self.dialect().lock(table, lock));
        let rows = session.query(sql!["SELECT id, record, body FROM ", from, " WHERE ", test, " ", lock]).await?;
        rows.iter()
            .map(|row| Ok((int(&row[0])?, Link { record: int(&row[1])?.abs(), ..from_json(&row[2])? })))
            .collect()
    }

    /// Drops the links that some rows once had. `rows` gives the record that each left with, by its [digest](Link::digest).
    pub async fn drop_links_from(&self, session: &mut dyn Session, rows: &HashMap<i64, RecordId>) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let table = &self.tables.link;
        let among = self.among(table, "digest", &rows.keys().copied().collect::<Vec<_>>());
        let mut ids = Vec::new();
        for link in session.query(sql!["SELECT id, record, digest FROM ", self.name(table), " WHERE ", among]).await? {
            // A link that was cleared after the row had left is that of a later row with the same key.
            if Some(&int(&link[1])?.abs()) < rows.get(&int(&link[2])?) {
                ids.push(int(&link[0])?);
            }
        }
        self.delete_links(session, &ids).await
    }

    pub async fn delete_links(&self, session: &mut dyn Session, ids: &[i64]) -> Result<()> {
        let table = &self.tables.link;
        if !ids.is_empty() {
            session.execute(sql!["DELETE FROM ", self.name(table), " WHERE ", self.among(table, "id", ids)]).await?;
        }
        Ok(())
    }
}

const WAITING: &str = "record < 0";
