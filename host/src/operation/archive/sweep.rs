//! A shortcut for records that are one row each and that the database can judge alone: a single statement tests them,
//! deletes them and hands them to the store, with no step before it to lock them.
//!
//! It counts only if it takes every key. Otherwise it is rolled back, and the full move finds out what became of each.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::setup::Ready;
use super::stage::StagedBatch;
use super::{Mover, Recipe};
use crate::catalog::spell_records;
use crate::database::{Mode, Session, Sql, Sweep, sql};
use crate::engine::Outcome;
use crate::model::{Key, Row, Share, Value, record_ids};
use crate::operation::MOST_BYTES;
use crate::store::{Intake, Rows};

/// Transactions that make the full move after a sweep has missed, since what stopped it tends to last.
const REST: u32 = 16;

/// How many transactions are still to pass before the next sweep.
#[derive(Default)]
pub struct Rest(AtomicU32);

/// Where the deleted rows are.
enum Swept {
    InBatch(i64),
    InHand(Vec<Row>),
}

impl Recipe {
    fn can_sweep(&self) -> bool {
        self.tree.edges.is_empty() && !(self.asks_plugins() || self.rule.fire_triggers || self.rule.purge)
    }
}

impl Mover {
    /// `None` if nothing has moved.
    pub(super) async fn sweep(&self, ready: &Ready, keys: &[Key]) -> Result<Option<Outcome>> {
        let possible = ready.recipe.can_sweep() && self.errand.database().can_sweep();
        if !possible || self.rest.0.try_update(Relaxed, Relaxed, |rest| rest.checked_sub(1)).is_ok() {
            return Ok(None);
        }
        let share = Share { records: keys.len() as u64, rows: vec![keys.len() as u64] };
        let mut session = self.errand.begin(Mode::Write).await?;
        let batch = match self.take_all(&mut *session, ready, keys, &share).await {
            Ok(Some(Swept::InBatch(batch))) => batch,
            Ok(Some(Swept::InHand(rows))) => self.file(&mut *session, ready, &rows, &share).await?,
            // The full move meets the same error, and knows what to make of it.
            Ok(None) | Err(_) => {
                session.rollback().await;
                self.rest.0.store(REST, Relaxed);
                return Ok(None);
            }
        };

        let mut outcome = Outcome { taken: keys.len(), ..Outcome::default() };
        outcome.tally.moved = share.records;
        outcome.tally.rows.insert(ready.recipe.tree.root().name.to_string(), share.records);
        let mut entry = self.errand.entry("archive", Some(&self.rule));
        entry.counts = (&outcome.tally).into();
        entry.record_ids = spell_records(&record_ids(batch, keys.len()));
        self.errand.commit(&self.catalog, session, entry).await?;
        Ok(Some(outcome))
    }

    async fn take_all(
        &self,
        session: &mut dyn Session,
        ready: &Ready,
        keys: &[Key],
        share: &Share,
    ) -> Result<Option<Swept>> {
        let (table, columns) = (ready.recipe.tree.root(), &ready.recipe.cursor);
        let Some(test) = self.test(session, &ready.recipe, share.records).await? else { return Ok(None) };
        let (mut batch, mut insert) = (None, None);
        if let Some((layout, Intake::Direct(copier))) = &ready.intake {
            let now = Timestamp::now();
            let id = self.catalog.add_batch(session, layout, &self.errand.run, now, share).await?;
            (batch, insert) = (Some(id), Some(copier.insert_swept(table, id, now)?));
        }
        let (rows, count) = session.sweep(Sweep { table, columns, keys, test, insert }).await?;
        Ok((count == share.records).then(|| batch.map_or(Swept::InHand(rows), Swept::InBatch)))
    }

    /// All that a row must pass to be one of so many `records`. `None` if no test can say that.
    async fn test(&self, session: &mut dyn Session, recipe: &Recipe, records: u64) -> Result<Option<Sql>> {
        let (root, dialect) = (recipe.tree.root(), self.errand.database().dialect());
        self.catalog.enter(session).await?;
        if !session.pin(&[root]).await? {
            return Ok(None);
        }
        let (holds, restored) = self.catalog.restraints(session).await?;
        if restored.iter().any(|layout| root.is_known_as(&layout.root().name)) {
            return Ok(None);
        }
        let small = sql![dialect.row_size(root), " <= ", Value::Int((MOST_BYTES / records) as i64)];
        // No row is locked yet, so a restore could still bring one of these keys back.
        let mut tests = vec![recipe.selector.sql.clone(), small, self.catalog.restored_only_from(&restored)];
        for hold in &holds {
            let held = self.errand.schema.covered(root, &hold.table, &hold.condition).await?;
            tests.extend(held.map(|held| sql!["(", held, ") IS NOT TRUE"]));
        }
        Ok(Some(Sql::join(tests, " AND ")))
    }

    /// Writes the rows to files, which count if the session commits, and gives their batch.
    async fn file(&self, session: &mut dyn Session, ready: &Ready, rows: &[Row], share: &Share) -> Result<i64> {
        let columns = (0..rows[0].len()).map(|n| rows.iter().map(|row| &row[n]).collect()).collect();
        let owners = |batch| record_ids(batch, rows.len()).into_iter().map(|record| (record, 0)).collect();
        let staged = self.stage(ready, |batch| vec![Rows { place: 0, owners: owners(batch), columns }]).await?;
        let StagedBatch { batch, files, .. } = staged.context("a batch was not staged")?;
        self.catalog.fill_batch(session, batch, share).await?;
        files.commit(session, share).await.map(|_| batch)
    }
}
