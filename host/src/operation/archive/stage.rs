//! A store of files takes its rows before the move commits, and the commit decides whether they count.

use anyhow::Result;
use jiff::Timestamp;

use super::Mover;
use super::cut::Cut;
use super::graph::Graph;
use super::setup::Ready;
use crate::catalog::Catalog;
use crate::database::{Mode, Session};
use crate::model::{Share, record_ids};
use crate::store::{Intake, Receipt, Rows, Staged};

/// A batch whose files are durable, and that is in no archive yet.
pub struct StagedBatch {
    pub batch: i64,
    pub archived_at: Timestamp,
    files: Box<dyn Staged>,
}

impl StagedBatch {
    /// Keeps the batch, which `share` counts, if and only if the session's transaction commits.
    pub async fn commit(self, catalog: &Catalog, session: &mut dyn Session, share: &Share) -> Result<Receipt> {
        catalog.fill_batch(session, self.batch, share).await?;
        self.files.commit(session, share).await
    }
}

impl Mover {
    /// `None` if there are no files to write. `rows` is given the number of the batch.
    pub(super) async fn stage<'a>(
        &self,
        ready: &Ready,
        rows: impl FnOnce(i64) -> Vec<Rows<'a>>,
    ) -> Result<Option<StagedBatch>> {
        let Some((layout, Intake::Staged(stager))) = &ready.intake else { return Ok(None) };
        // The rows carry their record ids, so the batch gets its number now, and stays empty until the move.
        let (archived_at, mut session) = (Timestamp::now(), self.errand.begin(Mode::Write).await?);
        let batch =
            self.catalog.add_batch(&mut *session, layout, &self.errand.run, archived_at, &Share::default()).await?;
        let draft = stager.register(&mut *session, batch).await?;
        session.commit().await?;
        Ok(Some(StagedBatch { batch, archived_at, files: draft.write(rows(batch), archived_at).await? }))
    }

    pub(super) async fn stage_cut(&self, ready: &Ready, graph: &Graph, cut: &Cut) -> Result<Option<StagedBatch>> {
        if cut.records.is_empty() {
            return Ok(None);
        }
        self.stage(ready, |batch| cut.values(&ready.recipe, graph, &record_ids(batch, cut.records.len()))).await
    }
}
