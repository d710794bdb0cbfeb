//! `rowvault_restored`: marks that keep restored records from being archived again at once.
//! A mark is a digest of the row's [witness](crate::model::Layout::witness), so it gives no key away.

use anyhow::Result;
use jiff::Timestamp;

use super::{Catalog, int, stamp, time};
use crate::database::{Session, sql};
use crate::model::RecordId;

impl Catalog {
    /// Leaves a mark for each pair of digest and record. The pairs are distinct.
    pub async fn mark(&self, session: &mut dyn Session, marks: &[(i64, RecordId)], at: Timestamp) -> Result<()> {
        let (digests, records) = marks.iter().map(|&(digest, record)| (digest.into(), record.into())).unzip();
        let insert = self.insert_many(&self.tables.restored, [digests, records, vec![stamp(at); marks.len()]]);
        session.execute(insert).await.map(drop)
    }

    /// Those of `digests` that are marked, each with the time of its restore.
    pub async fn marks(&self, session: &mut dyn Session, digests: &[i64]) -> Result<Vec<(i64, Timestamp)>> {
        let table = &self.tables.restored;
        let among = self.among(table, "digest", digests);
        let select =
            sql!["SELECT digest, MAX(restored_at) FROM ", self.name(table), " WHERE ", among, " GROUP BY digest"];
        session.query(select).await?.iter().map(|row| Ok((int(&row[0])?, time(&row[1])?))).collect()
    }

    /// Each mark that has one of `digests`, with the record that its row was restored from.
    pub async fn marked_records(&self, session: &mut dyn Session, digests: &[i64]) -> Result<Vec<(i64, RecordId)>> {
        let table = &self.tables.restored;
        let among = self.among(table, "digest", digests);
        let select = sql!["SELECT digest, record FROM ", self.name(table), " WHERE ", among];
        session.query(select).await?.iter().map(|row| Ok((int(&row[0])?, int(&row[1])?))).collect()
    }

    pub async fn unmark(&self, session: &mut dyn Session, digests: &[i64]) -> Result<()> {
        let table = &self.tables.restored;
        let delete = sql!["DELETE FROM ", self.name(table), " WHERE ", self.among(table, "digest", digests)];
        session.execute(delete).await.map(drop)
    }
}
