//! The move: lock, judge, copy or stage, remove, record, commit.
//!
//! One transaction takes some records whole, with their catalog entry, or takes nothing. It
//! believes nothing that the producer saw: conditions, holds and verdicts are applied to the rows
//! as they are under its locks.

mod advice;
mod checks;
mod cluster;
mod cut;
mod dangling;
mod examine;
mod gather;
mod graph;
mod judge;
mod recipe;
mod remove;
mod selector;
mod setup;
mod stage;
mod sweep;
pub mod trial;

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use jiff::Timestamp;
use tokio::sync::Mutex;

pub(super) use advice::{missing_grants, missing_indexes, missing_insight, obstacles, triggers};
pub use cluster::{assist, run};
use cut::Cut;
use gather::{Gatherer, Locking};
use graph::Graph;
pub(super) use recipe::Recipe;
use setup::Ready;
pub(super) use setup::recipes;
use stage::StagedBatch;

use super::{Errand, MOST_ROWS, links};
use crate::catalog::{Catalog, spell_records};
use crate::database::{Mode, Session};
use crate::engine::{Job, Outcome};
use crate::model::{ErrorKind, Key, Row, Table, record_ids};
use crate::store::{Intake, Receipt};

/// Moves the records of one rule out of one table.
pub(super) struct Mover {
    errand: Arc<Errand>,
    catalog: Arc<Catalog>,
    rule: String,
    walk: String,
    /// Replaced when the schema changes under a run.
    ready: Mutex<Arc<Ready>>,
}

#[async_trait]
impl Job for Mover {
    fn rule(&self) -> &str {
        &self.rule
    }

    fn walk(&self) -> String {
        self.walk.clone()
    }

    async fn candidates(&self, after: Option<&Key>, limit: usize) -> Result<Vec<Key>> {
        let ready = Arc::clone(&*self.ready.lock().await);
        ready.recipe.candidates(&self.errand, after, limit).await
    }

    async fn process(&self, keys: &[Key]) -> Result<Outcome> {
        let keys = &keys[..keys.len().min(MOST_ROWS as usize)];
        let ready = Arc::clone(&*self.ready.lock().await);
        if let Some(outcome) = self.sweep(&ready, keys).await? {
            return Ok(outcome);
        }
        let recipe = &ready.recipe;

        // A plugin or an upload may be slow, so where one writer shuts out all others they work on a
        // snapshot, and what they did stands only if the records are still the same under the write lock.
        let on_snapshot = (recipe.asks_plugins() || ready.stages()) && self.errand.database().has_one_writer();
        let mut beforehand = None;
        if on_snapshot {
            let (snapshot, judged) = self.gather(&ready, keys, Locking::None).await?;
            snapshot.rollback().await;
            let cut = decide(&self.errand, recipe, &judged).await?;
            if cut.records.is_empty() {
                return Ok(cut.outcome(recipe, &judged, keys.len()));
            }
            let staged = self.stage_cut(&ready, &judged, &cut).await?;
            beforehand = Some((judged, cut, staged));
        }

        let (mut session, graph) = self.lock(&ready, keys).await?;
        let moved = async {
            let (cut, staged) = match beforehand {
                Some((judged, cut, staged)) if judged == graph => (cut, staged),
                Some(_) => return Err(ErrorKind::Changed.error("it changed while it was being judged or written")),
                None => {
                    let cut = decide(&self.errand, recipe, &graph).await?;
                    let staged = self.stage_cut(&ready, &graph, &cut).await?;
                    (cut, staged)
                }
            };
            let batch = if cut.records.is_empty() {
                None
            } else {
                self.carry_out(&mut *session, &ready, &graph, &cut, staged).await?
            };
            Ok((cut.outcome(recipe, &graph, keys.len()), batch))
        };
        let moved = moved.await;
        self.end(session, moved).await
    }
}

async fn decide(errand: &Errand, recipe: &Recipe, graph: &Graph) -> Result<Cut> {
    let mut judgement = judge::judge(recipe, graph, errand.now).await?;
    checks::apply(errand, recipe, graph, &mut judgement).await?;
    Ok(Cut::new(recipe, graph, judgement))
}

impl Mover {
    /// Locks the records. Finding out which related rows someone else has locked costs a second
    /// reading of each relation, so that is done only once the quick way has met such a row.
    async fn lock(&self, ready: &Arc<Ready>, keys: &[Key]) -> Result<(Box<dyn Session>, Graph)> {
        match self.gather(ready, keys, Locking::Hopeful).await {
            Err(error) if ErrorKind::of(&error) == ErrorKind::Locked && !ready.recipe.tree.edges.is_empty() => {
                self.gather(ready, keys, Locking::Careful).await
            }
            other => other,
        }
    }

    async fn gather(&self, ready: &Arc<Ready>, keys: &[Key], locking: Locking) -> Result<(Box<dyn Session>, Graph)> {
        let recipe = &ready.recipe;
        let mut session =
            self.errand.begin(if locking == Locking::None { Mode::Snapshot } else { Mode::Write }).await?;
        if locking != Locking::None {
            self.catalog.enter(&mut *session).await?;
        }
        let tables = recipe.tree.at(&recipe.written);
        // The schema is checked last. MariaDB lets a new table refer to one that is in use, and
        // only the locks on the rows keep that table from getting children of theirs.
        match Gatherer::new(&self.errand, recipe, &mut *session, locking).gather(keys, Some(&self.catalog)).await {
            Ok(graph) if session.pin(&tables).await? => return Ok((session, graph)),
            Ok(_) => session.rollback().await,
            Err(error) => {
                session.rollback().await;
                let passing = [ErrorKind::Locked, ErrorKind::TooLarge, ErrorKind::Unreachable];
                if passing.contains(&ErrorKind::of(&error)) || self.is_current(&tables).await? {
                    return Err(error);
                }
            }
        }
        self.follow_schema(ready).await?;
        Err(ErrorKind::Changed.error("the schema changed"))
    }

    /// Whether the tables are still as they were described.
    async fn is_current(&self, tables: &[&Table]) -> Result<bool> {
        let mut session = self.errand.begin(Mode::Snapshot).await?;
        let current = session.pin(tables).await;
        session.rollback().await;
        current
    }

    /// Gives the batch, of which a purge has none.
    async fn carry_out(
        &self,
        session: &mut dyn Session,
        ready: &Ready,
        graph: &Graph,
        cut: &Cut,
        staged: Option<StagedBatch>,
    ) -> Result<Option<i64>> {
        let (recipe, catalog, dialect) = (&ready.recipe, &self.catalog, self.errand.database().dialect());
        let (batch, receipt) = match &ready.intake {
            Some((layout, intake)) => {
                let (share, now) = (cut.share(recipe, graph), Timestamp::now());
                let (id, at) = match &staged {
                    Some(staged) => (staged.batch, staged.archived_at),
                    None => (catalog.add_batch(session, layout, &self.errand.run, now, &share).await?, now),
                };
                let ids = record_ids(id, cut.records.len());
                links::save(catalog, session, dialect, &recipe.tree, cut.links(recipe, graph, &ids)).await?;
                let batch = cut.batch(recipe, graph, &ids, at);
                let dangling = dangling::find(&self.errand, session, recipe, &batch).await?;
                catalog.note_dangling(session, &dangling).await?;
                let receipt = match intake {
                    Intake::Direct(copier) => copier.copy(session, batch).await?,
                    Intake::Staged(_) => {
                        staged.context("a batch was not staged")?.commit(catalog, session, &share).await?
                    }
                };
                (Some(id), receipt)
            }
            None => (None, Receipt::for_purge()),
        };
        for table in 0..recipe.tree.tables.len() {
            let deleted = cut.rows(graph, table).filter(|(_, fate)| !fate.archived).map(|(node, _)| node);
            let deleted = cut::picked(recipe, graph, table, deleted);
            links::forget(catalog, session, links::Doomed::Live(dialect, &deleted)).await?;
        }
        remove::remove(session, dialect, recipe, graph, cut, receipt).await?;

        let marks = cut.spent_marks(graph);
        if !marks.is_empty() {
            catalog.unmark(session, &marks).await?;
        }
        Ok(batch)
    }

    /// Logs and commits what has `moved` into a batch, or with none was purged. Otherwise it rolls back, and waits for
    /// that: a session that is only dropped could still have its rows locked at the next try.
    async fn end(&self, session: Box<dyn Session>, moved: Result<(Outcome, Option<i64>)>) -> Result<Outcome> {
        let (outcome, batch) = match moved {
            Ok((outcome, batch)) if outcome.tally.moved > 0 => (outcome, batch),
            nothing => {
                session.rollback().await;
                return nothing.map(|(outcome, _)| outcome);
            }
        };
        let mut entry = self.errand.entry(if batch.is_some() { "archive" } else { "purge" }, Some(&self.rule));
        entry.counts = (&outcome.tally).into();
        if let Some(batch) = batch {
            entry.record_ids = spell_records(&record_ids(batch, outcome.tally.moved as usize));
        }
        self.errand.commit(&self.catalog, session, entry).await.map(|()| outcome)
    }
}

/// Counts what a [`Mover`] would do, and neither locks nor changes anything.
pub(super) struct Rehearsal {
    errand: Arc<Errand>,
    catalog: Option<Arc<Catalog>>,
    recipe: Arc<Recipe>,
    /// Rows that several records can reach, which a real run would find gone the second time.
    counted: Mutex<HashSet<(usize, Row)>>,
}

impl Rehearsal {
    pub fn new(errand: &Arc<Errand>, catalog: Option<&Arc<Catalog>>, recipe: &Arc<Recipe>) -> Self {
        Self {
            errand: Arc::clone(errand),
            catalog: catalog.cloned(),
            recipe: Arc::clone(recipe),
            counted: Mutex::default(),
        }
    }
}

#[async_trait]
impl Job for Rehearsal {
    fn rule(&self) -> &str {
        &self.recipe.rule.name
    }

    fn walk(&self) -> String {
        self.recipe.walk()
    }

    async fn candidates(&self, after: Option<&Key>, limit: usize) -> Result<Vec<Key>> {
        self.recipe.candidates(&self.errand, after, limit).await
    }

    async fn process(&self, keys: &[Key]) -> Result<Outcome> {
        let (keys, recipe) = (&keys[..keys.len().min(MOST_ROWS as usize)], &*self.recipe);
        let mut session = self.errand.begin(Mode::Snapshot).await?;
        let graph = Gatherer::new(&self.errand, recipe, &mut *session, Locking::None)
            .gather(keys, self.catalog.as_deref())
            .await;
        session.rollback().await;
        let graph = graph?;

        let mut cut = decide(&self.errand, recipe, &graph).await?;
        if recipe.shares_rows() {
            let mut counted = self.counted.lock().await;
            cut.retain(|node| counted.insert((graph.nodes[node].table, graph.nodes[node].address.clone())));
        }
        let mut outcome = cut.outcome(recipe, &graph, keys.len());
        for deferred in std::mem::take(&mut outcome.deferred) {
            outcome.tally.keep(deferred.reason, 1);
        }
        Ok(outcome)
    }
}
