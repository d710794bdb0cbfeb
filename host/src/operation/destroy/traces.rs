//! What is left of a destroyed record outside its store, and how that goes too.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::catalog::Catalog;
use crate::database::Session;
use crate::model::{RecordId, Report};
use crate::operation::Errand;
use crate::operation::links::{self, Doomed};
use crate::operation::lot::Lot;

/// Drops what the catalog keeps of these records, which are still in their store.
pub async fn forget(catalog: &Catalog, session: &mut dyn Session, lot: &Lot, records: &[RecordId]) -> Result<()> {
    catalog.take_links(session, records).await?;
    catalog.forget_dangling(session, records).await?;
    links::forget(catalog, session, Doomed::Archived(lot, records)).await
}

/// Clears the ledger of keys, and the database's files of deleted bytes. The records are gone by
/// now whatever happens here, so a failure goes into their report.
pub async fn leave_no_trace(errand: &Errand, report: &mut Report) {
    let clear = async {
        // Any rule's chunks may name a destroyed row: as a record that was kept before it moved with another.
        let engine = &errand.context.engine;
        let runs = engine.runs().await?;
        let ran = runs.iter().flat_map(|run| &run.rules).map(|rule| &rule.rule);
        for rule in errand.config().rules.iter().map(|rule| &rule.name).chain(ran).collect::<BTreeSet<_>>() {
            engine.forget(rule).await?;
        }
        errand.database().scrub().await
    };
    if let Err(error) = clear.await {
        report.fail_rules(&error.context("traces of destroyed records may remain"));
    }
}
