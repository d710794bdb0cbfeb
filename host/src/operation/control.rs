//! Pause, resume and cancel. They go through the catalog, so they reach every process and node.

use anyhow::Result;

use super::Errand;
use crate::catalog::Catalog;
use crate::database::Mode;
use crate::model::{ErrorKind, did_you_mean};

pub async fn set_paused(errand: &Errand, paused: bool) -> Result<()> {
    let catalog = Catalog::ensure(errand.database()).await?;
    let mut session = errand.begin(Mode::Write).await?;
    // Alone, so that two requests cannot collide, and no move is under way when a pause returns.
    catalog.enter_alone(&mut *session).await?;
    catalog.set_paused(&mut *session, paused).await?;
    errand.commit(&catalog, session, errand.entry(if paused { "pause" } else { "resume" }, None)).await
}

pub async fn cancel(errand: &Errand, run: &str) -> Result<()> {
    let runs = errand.context.engine.runs().await?;
    let catalog = Catalog::find(errand.database()).await?;
    let known = match (runs.iter().find(|known| known.run == run), &catalog) {
        (Some(known), _) if known.stopped.is_some() => {
            return Err(ErrorKind::Config.error(format!("the run {run} has ended already")));
        }
        (Some(_), _) => true,
        (None, Some(catalog)) => catalog.knows_run(&mut *errand.begin(Mode::Glance).await?, run).await?,
        (None, None) => false,
    };
    let Some(catalog) = catalog.filter(|_| known) else {
        let running: Vec<&str> = runs.iter().filter(|run| run.stopped.is_none()).map(|run| run.run.as_str()).collect();
        return Err(ErrorKind::Config.error(format!("there is no run {run:?}{}", did_you_mean(run, &running))));
    };
    let mut session = errand.begin(Mode::Write).await?;
    catalog.enter_alone(&mut *session).await?;
    catalog.cancel(&mut *session, run).await?;
    errand.commit(&catalog, session, errand.entry("cancel", Some(run))).await
}
