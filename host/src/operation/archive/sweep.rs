//! A shortcut for records that are one row each and that the database can judge alone: it tests them, deletes them and
//! hands them to the store in one go, with no step before it to lock them.
//!
//! It counts only if it takes every key. Otherwise it is rolled back, and the full move finds out what became of each.

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::setup::Ready;
use super::{Mover, Recipe};
use crate::database::{Mode, Session, Sql, Sweep, sql};
use crate::engine::Outcome;
use crate::model::{Key, Row, Share, Value, record_ids};
use crate::operation::MOST_BYTES;
use crate::store::{Intake, Rows};

/// Transactions that make the full move after a sweep has missed, since what stopped it tends to last.
const REST: u32 = 16;

pub enum Stance {
    /// For so many more transactions.
    Resting(u32),
    /// With what the rule and the holds ask of a row. No row passes it once there is a new restraint.
    Sweeping(Sql),
}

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
        if !(ready.recipe.can_sweep() && self.errand.database().can_sweep()) {
            return Ok(None);
        }
        let Some(test) = self.test(ready).await else { return Ok(None) };
        let share = Share { records: keys.len() as u64, rows: vec![keys.len() as u64] };
        let mut session = self.errand.begin(Mode::Write).await?;
        let batch = match self.take_all(&mut *session, ready, keys, test, &share).await {
            Ok(Some(Swept::InBatch(batch))) => Ok(batch),
            Ok(Some(Swept::InHand(rows))) => self.file(&mut *session, ready, &rows, &share).await,
            // The full move meets the same error, and knows what to make of it.
            Ok(None) | Err(_) => {
                session.rollback().await;
                *ready.stance.lock().await = Stance::Resting(REST);
                return Ok(None);
            }
        };

        let mut outcome = Outcome { taken: keys.len(), ..Outcome::default() };
        outcome.tally.moved = share.records;
        outcome.tally.rows.insert(ready.recipe.tree.root().name.to_string(), share.records);
        self.end(session, batch.map(|batch| (outcome, Some(batch)))).await.map(Some)
    }

    /// `None` if this transaction is not to sweep.
    async fn test(&self, ready: &Ready) -> Option<Sql> {
        let mut stance = ready.stance.lock().await;
        match &mut *stance {
            Stance::Resting(0) => *stance = self.take_stance(&ready.recipe).await.unwrap_or(Stance::Resting(REST)),
            Stance::Resting(left) => *left -= 1,
            Stance::Sweeping(_) => {}
        }
        if let Stance::Sweeping(test) = &*stance { Some(test.clone()) } else { None }
    }

    async fn take_stance(&self, recipe: &Recipe) -> Result<Stance> {
        let (root, mut session) = (recipe.tree.root(), self.errand.begin(Mode::Snapshot).await?);
        let mut tests = vec![self.catalog.no_new_restraint(&mut *session).await?, recipe.selector.sql.clone()];
        let (holds, restored) = self.catalog.restraints(&mut *session).await?;
        session.rollback().await;
        if restored.iter().any(|layout| root.is_known_as(&layout.root().name)) {
            return Ok(Stance::Resting(REST));
        }
        for hold in &holds {
            let held = self.errand.schema.covered(root, &hold.table, &hold.condition).await?;
            tests.extend(held.map(|held| sql!["(", held, ") IS NOT TRUE"]));
        }
        Ok(Stance::Sweeping(Sql::join(tests, " AND ")))
    }

    async fn take_all(
        &self,
        session: &mut dyn Session,
        ready: &Ready,
        keys: &[Key],
        test: Sql,
        share: &Share,
    ) -> Result<Option<Swept>> {
        let (table, columns) = (ready.recipe.tree.root(), &ready.recipe.cursor);
        self.catalog.enter(session).await?;
        // Files get their entries in a later transaction. And a `where` may read a table that is not pinned, which looks
        // empty to a snapshot from before it was reloaded or rewritten.
        let one_snapshot = !ready.stages() && ready.recipe.rule.filter.is_none();
        if !session.pin_to_sweep(table, one_snapshot).await? {
            return Ok(None);
        }
        let (mut batch, mut insert) = (None, None);
        if let Some((layout, Intake::Direct(copier))) = &ready.intake {
            let now = Timestamp::now();
            let id = self.catalog.add_batch(session, layout, &self.errand.run, now, share).await?;
            (batch, insert) = (Some(id), Some(copier.insert_swept(table, id, now)?));
        }
        let (size, most) = (self.errand.database().dialect().row_size(table), MOST_BYTES / share.records);
        let test = sql![test, " AND ", size, " <= ", Value::Int(most as i64)];
        let rows = session.sweep(Sweep { table, columns, keys, test, insert }).await?;
        Ok(rows.map(|rows| batch.map_or(Swept::InHand(rows), Swept::InBatch)))
    }

    /// Writes the rows to files, which count if the session commits, and gives their batch.
    async fn file(&self, session: &mut dyn Session, ready: &Ready, rows: &[Row], share: &Share) -> Result<i64> {
        let columns = (0..rows[0].len()).map(|n| rows.iter().map(|row| &row[n]).collect()).collect();
        let owners = |batch| record_ids(batch, rows.len()).into_iter().map(|record| (record, 0)).collect();
        let staged = self.stage(ready, |batch| vec![Rows { place: 0, owners: owners(batch), columns }]).await?;
        let staged = staged.context("a batch was not staged")?;
        let batch = staged.batch;
        staged.commit(&self.catalog, session, share).await.map(|_| batch)
    }
}
