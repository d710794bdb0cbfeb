//! The watchdog marks overdue chunks, keeps the ledger's copy of the report fresh, and minds the clock.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

use super::brakes;
use super::run::{Role, Run};

const INTERVAL: Duration = Duration::from_millis(100);
/// Where each look costs a server two transactions.
const SHARED_INTERVAL: Duration = Duration::from_millis(500);

/// Runs until it is aborted, since chunks can turn overdue after the halt.
pub async fn watch(run: Arc<Run>) {
    let interval = if run.ledger.shared().is_some() { SHARED_INTERVAL } else { INTERVAL };
    loop {
        let now = Instant::now();
        let deadline = run.deadline.filter(|deadline| *deadline > now);
        brakes::in_time(&run);
        if let Err(error) = look(&run).await {
            tracing::warn!("the watchdog cannot reach the ledger: {error:#}");
        }
        tokio::time::sleep_until(deadline.unwrap_or(now + interval).min(now + interval)).await;
    }
}

/// An overdue chunk's consumer is left alone: its transaction may be about to commit.
pub async fn look(run: &Run) -> Result<()> {
    if run.role == Role::Helper {
        return Ok(());
    }
    for chunk in run.ledger.expire_if_overdue(&run.id, run.properties.max_process_time).await? {
        tracing::warn!("chunk {} of rule {} is overdue; its consumer goes on", chunk.id, chunk.rule);
        if let Some(job) = run.jobs.iter().find(|job| job.job.rule() == chunk.rule) {
            run.account(job.rule, |report| report.overdue_chunks += 1);
        }
    }
    run.ledger.save_run_if_open(&run.report()).await
}
