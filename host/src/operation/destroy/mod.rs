//! Destroying archived records: those that are due, and those that an erasure names.

mod destroyer;
mod retention;
mod traces;

use std::sync::Arc;

use anyhow::Result;

pub(super) use destroyer::Destroyer;
use retention::explain_not_due;
pub(super) use retention::{due, resolve_retention};
pub(super) use traces::leave_no_trace;

use super::errand::Agenda;
use super::lot::Lot;
use super::{Errand, restore};
use crate::catalog::Catalog;
use crate::engine::RunOptions;
use crate::model::{Operation, Report};

/// Which records are due.
#[derive(Clone, Debug, Default)]
pub struct Destruction {
    /// All active rules that have a retention, when empty.
    pub rules: Vec<String>,
    /// Go by the rule's retention alone, even where records were archived under a longer one.
    pub shorten: bool,
}

/// Destroys what is due, or with no `options` only counts it.
pub async fn run(errand: &Arc<Errand>, request: &Destruction, options: Option<&RunOptions>) -> Result<Report> {
    let catalog = Catalog::find(errand.database()).await?.map(Arc::new);
    let mut agenda = Agenda::new(Operation::Destroy);
    for rule in errand.rules(&request.rules, |rule| rule.active && rule.retention.is_some())? {
        let jobs = async {
            let (mut jobs, mut warnings) = (Vec::new(), Vec::new());
            if rule.retention.is_none() {
                warnings.push("it has no retention, so its records are kept for ever".to_owned());
            }
            let Some(catalog) = &catalog else { return Ok((jobs, warnings)) };
            for lot in Lot::all(errand, Some(catalog), |layout| rule.owns(layout)).await? {
                let walk = due(errand, catalog, rule, lot, request.shorten).await?;
                warnings.extend(explain_not_due(errand, rule, &walk.lot, request.shorten).await?);
                jobs.push(
                    Destroyer::new(errand, catalog, rule, walk, Operation::Destroy, options.is_some())
                        .with_option(request.shorten.then_some("shorten"))
                        .asking_plugins(rule)
                        .await?,
                );
            }
            Ok((jobs, warnings))
        };
        agenda.add(&rule.name, jobs.await)?;
    }
    carry_out(errand, agenda, catalog.as_ref(), options).await
}

pub(super) async fn carry_out(
    errand: &Errand,
    mut agenda: Agenda,
    catalog: Option<&Arc<Catalog>>,
    options: Option<&RunOptions>,
) -> Result<Report> {
    let Some(options) = options else { return errand.preview(agenda).await };
    agenda.keep_keys = false;
    let mut report = errand.perform(agenda, catalog, options).await?;
    // Also when nothing was destroyed just now: an earlier run may have died before this point.
    if let Some(catalog) = catalog {
        if let Err(error) = restore::relink_waiting(errand, catalog, None, None).await {
            report.fail_rules(&error);
        }
        leave_no_trace(errand, &mut report).await;
    }
    Ok(report)
}
