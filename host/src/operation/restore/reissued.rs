//! Where a table reissues keys, archiving a parent can free its key for a new row. A record that referred to the old
//! one must not come back as the child of the new.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;

use super::target::Targets;
use crate::catalog::Catalog;
use crate::database::{Mode, Session, Sql, sql};
use crate::model::{Condition, Key, Layout, Literal, Reason, ReasonCode, RecordId, Row, Table, Test, batch_of, digest};
use crate::operation::Errand;
use crate::operation::lot::Lot;
use crate::store::Filter;

/// The lots whose records are rows that `targets` may refer to, in tables that reissue keys.
pub async fn parent_lots(errand: &Errand, catalog: &Catalog, targets: &Targets) -> Result<Vec<Lot>> {
    let parents = targets.tables.iter().flat_map(|target| &target.parents).flatten();
    let parents: Vec<&Table> = parents.map(|parent| &**parent).filter(|parent| parent.reissues_keys).collect();
    let wanted = |layout: &Layout| parents.iter().any(|parent| parent.is_known_as(&layout.root().name));
    Lot::all(errand, Some(catalog).filter(|_| !parents.is_empty()), wanted).await
}

/// Those of `records` that refer to a key which is live, and whose row of that time was archived after them.
pub async fn refusals(
    errand: &Errand,
    catalog: &Catalog,
    lot: &Lot,
    targets: &Targets,
    parent_lots: &[Lot],
    records: &[RecordId],
) -> Result<BTreeMap<RecordId, Reason>> {
    let mut refused = BTreeMap::new();
    if parent_lots.is_empty() || records.is_empty() {
        return Ok(refused);
    }
    let session = &mut *errand.begin(Mode::Glance).await?;
    for (place, target) in targets.tables.iter().enumerate() {
        for (key, parent) in target.live.references.iter().zip(&target.parents) {
            let by_reissued_key = |parent: &&Table| parent.reissues_keys && parent.key() == Some(&key.references);
            let Some(parent) = parent.as_deref().filter(by_reissued_key) else { continue };
            let rows = Filter { place, root_only: false, condition: Condition::TRUE };
            let links = lot.read(session, &rows, records, &key.columns).await?;
            let links: Vec<(RecordId, i64)> =
                links.iter().filter_map(|row| Some((row.record, row.values[0].as_int()?))).collect();
            let keys = links.iter().map(|link| link.1).collect();
            let bearers = bearers(errand, catalog, session, parent, parent_lots, keys).await?;
            for (record, link) in links {
                // Its parent is the first row with that key to have been archived since.
                let since = bearers.get(&link).into_iter().flatten().find(|(it, _)| batch_of(**it) >= batch_of(record));
                if since.is_some_and(|(&bearer, &is_live)| bearer != record && !is_live) {
                    let reason = ReasonCode::Conflict.because(format!(
                        "{}.{} refers to an archived row of {}, and a live row has got its key: \
                         give that row another key, and restore the archived one first",
                        key.child, key.columns[0], key.parent
                    ));
                    refused.insert(record, reason);
                }
            }
        }
    }
    Ok(refused)
}

/// For each of `keys` that is both live and archived: the records that have had it, and which is the live row, restored.
async fn bearers(
    errand: &Errand,
    catalog: &Catalog,
    session: &mut dyn Session,
    table: &Table,
    lots: &[Lot],
    keys: BTreeSet<i64>,
) -> Result<HashMap<i64, BTreeMap<RecordId, bool>>> {
    let (dialect, name) = (errand.database().dialect(), table.key().unwrap_or_default());
    let select = |names: &[String], keys: &[Key]| {
        let items = Sql::join(table.pick(names).iter().map(|column| dialect.read(table, column)), ", ");
        sql!["SELECT ", items, " FROM ", dialect.from(table), " WHERE ", dialect.among(table, &table.pick(name), keys)]
    };
    let keys: Vec<Key> = keys.into_iter().map(|key| vec![key.into()]).collect();
    let live = session.query(select(name, &keys)).await?;
    let live: Vec<Literal> = live.iter().map(|row| Literal::Number(row[0].to_text().into())).collect();

    let mut bearers = HashMap::<i64, BTreeMap<RecordId, bool>>::new();
    for lot in lots.iter().filter(|lot| !live.is_empty() && table.is_known_as(&lot.layout.root().name)) {
        let filters = lot.sieve_roots(&Condition::test(&name[0], Test::In(live.clone()))).certain;
        let found = lot.shelf.find(session, &filters, lot.stock.span.clone(), i32::MAX as usize).await?;
        if found.is_empty() {
            continue;
        }
        let mut reissued = Vec::new();
        for row in lot.read(session, &Filter::root(Condition::TRUE), &found, name).await? {
            let Some(key) = row.values[0].as_int() else { continue };
            bearers.entry(key).or_default().insert(row.record, false);
            reissued.push(row.values);
        }
        let rows = session.query(select(&[name, &lot.layout.witness].concat(), &reissued)).await?;
        let mark = |row: &Row| Some((digest(&lot.layout.root().name.to_string(), &row[1..]), row[0].as_int()?));
        let keys: HashMap<i64, i64> = rows.iter().filter_map(mark).collect();
        for (mark, record) in catalog.marked_records(session, &Vec::from_iter(keys.keys().copied())).await? {
            bearers.entry(keys[&mark]).or_default().insert(record, true);
        }
    }
    Ok(bearers)
}
