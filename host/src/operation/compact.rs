//! Merges a store's small files. Each merge is a chunk's work, so that the limits and brakes bind it.

use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;

use super::Errand;
use super::errand::Agenda;
use crate::catalog::Catalog;
use crate::database::Mode;
use crate::engine::{Job, Outcome, RunOptions};
use crate::model::{Key, Operation, Report};
use crate::store::Merge;

/// Compacts the files of the named rules, or of all. A record counts as moved when it is in a new file.
pub async fn run(errand: &Arc<Errand>, names: &[String], options: &RunOptions) -> Result<Report> {
    let catalog = Catalog::find(errand.database()).await?.map(Arc::new);
    let layouts = match &catalog {
        Some(catalog) => catalog.layouts(&mut *errand.begin(Mode::Glance).await?).await?,
        None => Vec::new(),
    };
    let mut agenda = Agenda::new(Operation::Compact);
    for rule in errand.rules(names, |rule| !rule.purge)? {
        let jobs = async {
            let mut jobs = Vec::new();
            for layout in
                layouts.iter().filter(|layout| rule.owns(layout) && errand.config().locate(&layout.store).is_some())
            {
                let merges = errand.store(layout)?.merges(layout).await?;
                for (n, merge) in merges.into_iter().enumerate() {
                    jobs.push(Compactor {
                        rule: rule.name.clone(),
                        walk: format!("layout {} merge {n}", layout.id),
                        merge,
                    });
                }
            }
            Ok((jobs, Vec::new()))
        };
        agenda.add(&rule.name, jobs.await)?;
    }
    agenda.keep_keys = false;
    let report = errand.perform(agenda, catalog.as_ref(), options).await?;

    for (rule, catalog) in report.rules.iter().filter(|rule| rule.tally.moved > 0).zip(catalog.iter().cycle()) {
        let mut entry = errand.entry("compact", Some(&rule.rule));
        entry.counts = (&rule.tally).into();
        errand.log(catalog, entry).await.context("the files were merged, but that is not in the audit log")?;
    }
    Ok(report)
}

/// A job of one chunk with one key.
struct Compactor {
    rule: String,
    walk: String,
    merge: Box<dyn Merge>,
}

#[async_trait]
impl Job for Compactor {
    fn rule(&self) -> &str {
        &self.rule
    }

    fn walk(&self) -> String {
        self.walk.clone()
    }

    async fn candidates(&self, after: Option<&Key>, _limit: usize) -> Result<Vec<Key>> {
        Ok(Vec::from_iter(after.is_none().then(|| vec![1.into()])))
    }

    async fn process(&self, _keys: &[Key]) -> Result<Outcome> {
        Ok(Outcome { taken: 1, tally: self.merge.carry_out().await?, deferred: Vec::new() })
    }
}
