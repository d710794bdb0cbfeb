//! What is left of a destroyed record outside its store, and how that goes too.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;

use crate::catalog::{Catalog, Links};
use crate::database::Session;
use crate::model::{Action, Condition, RecordId, Report, TableName};
use crate::operation::Errand;
use crate::operation::lot::Lot;
use crate::store::Filter;

/// Drops what the catalog keeps in order to restore these records, which are still in their store.
pub async fn forget(catalog: &Catalog, session: &mut dyn Session, lot: &Lot, records: &[RecordId]) -> Result<()> {
    catalog.take_links(session, records).await?;
    catalog.forget_dangling(session, records).await?;

    // A row whose link was cleared before it was archived itself has its key in that link's entry.
    let mut rows = HashMap::new();
    for (table, key) in link_keys(catalog, session).await? {
        for place in lot.layout.places_of(&table) {
            let filter = Filter { place, root_only: false, condition: Condition::TRUE };
            let found = lot.read(session, &filter, records, &key).await?;
            rows.extend(found.iter().map(|row| (Links::digest(&table, &row.values), row.record)));
        }
    }
    catalog.drop_links_from(session, &rows).await
}

/// Each table in which a link was ever cleared, with the columns by which the catalog knows its rows.
pub async fn link_keys(catalog: &Catalog, session: &mut dyn Session) -> Result<BTreeSet<(TableName, Vec<String>)>> {
    let relations = catalog.layouts(session).await?.into_iter().flat_map(|layout| layout.relations);
    Ok(relations.filter(|link| link.action == Action::Clear).map(|link| (link.child, link.key)).collect())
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
