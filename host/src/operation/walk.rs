//! Going through some records of a lot, in the order of their archiving.

use std::ops::RangeInclusive;

use anyhow::Result;

use super::Errand;
use super::lot::Lot;
use crate::database::{Mode, Session};
use crate::model::{Condition, ErrorKind, Key, RecordId, Value};
use crate::store::Filter;

/// How many records are read at once for a [`HostTest`].
const PAGE: usize = 4096;

/// A test of a column of each record's own row that no condition can express.
pub struct HostTest {
    pub column: String,
    pub passes: Box<dyn Fn(&Value) -> bool + Send + Sync>,
}

/// Some records of a lot, as a producer walks them.
pub struct Walk {
    pub lot: Lot,
    /// Ascending.
    pub spans: Vec<RangeInclusive<RecordId>>,
    pub filters: Vec<Filter>,
    /// What the filters pick must pass these as well.
    pub tests: Vec<HostTest>,
}

impl Walk {
    pub fn new(lot: Lot, filters: Vec<Filter>) -> Self {
        Self { spans: vec![lot.stock.span.clone()], lot, filters, tests: Vec::new() }
    }

    /// The same walk, over one record at most.
    pub fn only(mut self, record: RecordId) -> Self {
        self.spans.retain(|span| span.contains(&record));
        self.spans.fill(record..=record);
        self
    }

    pub fn name(&self) -> String {
        format!("layout {}", self.lot.layout.id)
    }

    /// Up to `limit` records after `after`. Fewer means that there are no more.
    pub async fn records(&self, errand: &Errand, after: RecordId, limit: usize) -> Result<Vec<RecordId>> {
        self.passing(&mut *errand.begin(Mode::Glance).await?, after, limit).await
    }

    async fn passing(&self, session: &mut dyn Session, mut after: RecordId, limit: usize) -> Result<Vec<RecordId>> {
        if self.tests.is_empty() {
            return self.picked(session, after, limit).await;
        }
        let columns: Vec<String> = self.tests.iter().map(|test| test.column.clone()).collect();
        let mut passing = Vec::new();
        while passing.len() < limit {
            let page = self.picked(session, after, PAGE).await?;
            let Some(&last) = page.last() else { break };
            let mut rows = self.lot.read(session, &Filter::root(Condition::TRUE), &page, &columns).await?;
            rows.retain(|row| self.tests.iter().zip(&row.values).all(|(test, value)| (test.passes)(value)));
            rows.dedup_by_key(|row| row.record);
            passing.extend(rows.iter().map(|row| row.record).take(limit - passing.len()));
            after = last;
        }
        Ok(passing)
    }

    async fn picked(&self, session: &mut dyn Session, after: RecordId, limit: usize) -> Result<Vec<RecordId>> {
        let mut records = Vec::new();
        for span in self.spans.iter().filter(|span| *span.end() > after) {
            let rest = (after + 1).max(*span.start())..=*span.end();
            records.extend(self.lot.shelf.find(session, &self.filters, rest, limit - records.len()).await?);
            if records.len() == limit {
                break;
            }
        }
        Ok(records)
    }

    pub async fn candidates(&self, errand: &Errand, after: Option<&Key>, limit: usize) -> Result<Vec<Key>> {
        let after = after.map(record_of).transpose()?.unwrap_or(0);
        Ok(self.records(errand, after, limit).await?.into_iter().map(|record| vec![record.into()]).collect())
    }

    pub async fn count(&self, session: &mut dyn Session) -> Result<u64> {
        let mut count = 0;
        if !self.tests.is_empty() {
            let mut after = Some(0);
            while let Some(last) = after {
                let page = self.passing(session, last, PAGE).await?;
                (count, after) = (count + page.len() as u64, page.get(PAGE - 1).copied());
            }
            return Ok(count);
        }
        for span in &self.spans {
            count += self.lot.shelf.count(session, &self.filters, span.clone()).await?;
        }
        Ok(count)
    }
}

fn record_of(key: &Key) -> Result<RecordId> {
    key.first()
        .and_then(|id| id.as_int())
        .ok_or_else(|| ErrorKind::Other.error("a chunk holds a key that is no record id"))
}

/// The first keys of a chunk, as many as one transaction could take, as ascending record ids.
pub fn first_records(keys: &[Key]) -> Result<Vec<RecordId>> {
    let mut records = keys.iter().take(super::MOST_ROWS as usize).map(record_of).collect::<Result<Vec<_>>>()?;
    records.sort_unstable();
    Ok(records)
}
