//! Finds the records that cannot come back as they were, before any row is inserted.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result};

use super::target::{Target, Targets};
use crate::catalog::{Catalog, Dangling};
use crate::database::{Dialect, Session, Sql, sql};
use crate::model::{Condition, ErrorKind, ForeignKey, Kind, Reason, ReasonCode, RecordId, Table, TableName, Value};
use crate::operation::lot::Lot;
use crate::store::{Filter, Source};

/// A record refers to a row that is not live. `provider` is the record that would bring it.
struct Need {
    record: RecordId,
    provider: Option<RecordId>,
    reason: Reason,
}

pub async fn refusals(
    session: &mut dyn Session,
    dialect: &dyn Dialect,
    catalog: &Catalog,
    lot: &Lot,
    targets: &Targets,
    records: &[RecordId],
) -> Result<BTreeMap<RecordId, Reason>> {
    let (mut refused, mut needs) = (BTreeMap::new(), Vec::new());
    if records.is_empty() {
        return Ok(refused);
    }
    // A restore that leaves values behind destroys them, which a hold forbids.
    if let Some(loss) = targets.losses.first() {
        for hold in catalog.holds(session).await? {
            let reason = ReasonCode::Held.because(format!("held by {:?}, and {loss}", hold.name));
            let held = lot.shelf.matching(session, &lot.held_by(&hold), records).await?;
            refused.extend(held.into_iter().map(|record| (record, reason.clone())));
        }
    }
    for (place, target) in targets.tables.iter().enumerate() {
        refused.extend(misfits(session, dialect, lot, place, target, records).await?);
        for (key, parent) in target.live.references.iter().zip(&target.parents) {
            let Some(parent) = parent else { continue };
            let parent_place = targets.tables.iter().position(|other| other.live.is_known_as(&key.parent));
            let doubtful = doubtful(session, lot, targets, (place, parent_place), key, records).await?;
            if doubtful.is_empty() {
                continue;
            }
            let source = lot.shelf.source(session, place, &doubtful).await?;
            let coming = match parent_place {
                Some(place) => Some((&targets.tables[place], lot.shelf.source(session, place, records).await?)),
                None => None,
            };
            let Some(select) = orphans(dialect, (target, &source), key, parent, coming.as_ref()) else { continue };
            let message = format!(
                "{}.{} refers to a row of {} that is not live: restore that first",
                key.child,
                key.columns.join(", "),
                key.parent
            );
            let rows = session.query(select).await?;
            let links = rows.iter().map(|row| Ok((record(&row[0])?, row[1].as_int(), &row[2..])));
            let mut links = links.collect::<Result<Vec<_>>>()?;
            // A record needs nothing for a parent that it brings itself, or that it never had.
            let own = links.iter().filter(|(record, provider, _)| *provider == Some(*record));
            let own: HashSet<_> = own.map(|&(record, _, link)| (record, link)).collect();
            links.retain(|&(record, _, link)| !own.contains(&(record, link)));
            if !links.is_empty() {
                let dangling = catalog.dangling(session, records).await?;
                links.retain(|(record, _, link)| !dangling.contains(&Dangling::new(*record, &key.parent, link)));
            }
            let reason = ReasonCode::MissingParent.because(message);
            needs.extend(links.iter().map(|&(record, provider, _)| Need { record, provider, reason: reason.clone() }));
        }
    }
    loop {
        let unmet = needs.extract_if(.., |need| need.provider.is_none_or(|provider| refused.contains_key(&provider)));
        let unmet: Vec<Need> = unmet.collect();
        if unmet.is_empty() {
            return Ok(refused);
        }
        for need in unmet {
            refused.entry(need.record).or_insert(need.reason);
        }
    }
}

/// Those of `records` with a value at `place` that its live column would round or cut.
async fn misfits(
    session: &mut dyn Session,
    dialect: &dyn Dialect,
    lot: &Lot,
    place: usize,
    target: &Target,
    records: &[RecordId],
) -> Result<Vec<(RecordId, Reason)>> {
    // Only a column whose type has changed, and not just grown, can do so.
    let archived_as = |column: usize| &lot.layout.tables[place].columns[column].archive_type;
    let narrowed = target.columns.iter().filter(|(column, live)| {
        *archived_as(*column) != live.archive_type && !dialect.widens(archived_as(*column), &live.archive_type)
    });
    let narrowed: Vec<_> = narrowed.collect();
    let mut refused = Vec::new();
    if narrowed.is_empty() {
        return Ok(refused);
    }
    let source = lot.shelf.source(session, place, records).await?;
    for (column, live) in narrowed {
        let archived = &source.columns[*column];
        if archived.kind != Kind::Text && archived.has_zone() != live.has_zone() {
            return Err(ErrorKind::Refused.error(format!(
                "{}.{} was archived as {} and is now {}, and there is no telling in which time zone it was \
                 converted: convert the ar_ table's column in the same way, or the live one back until this is restored",
                target.live.name, live.name, archived.archive_type, live.archive_type
            )));
        }
        let fits = dialect.fits(sql!["_rv_rows.", dialect.quote(&archived.name)], archived, live);
        let select =
            sql!["SELECT DISTINCT _rv_record FROM (", &source.select, ") AS _rv_rows WHERE (", fits, ") IS NOT TRUE"];
        let message =
            format!("a value does not fit {}.{}, which is now {}", target.live.name, live.name, live.sql_type);
        for row in session.query(select).await.context(message.clone())? {
            refused.push((record(&row[0])?, ReasonCode::Rejected.because(&message)));
        }
    }
    Ok(refused)
}

/// Those of `records` that have a link which is not, to the byte, that of a parent in the same record.
/// Only the database can tell about those. Its join could take a time that is quadratic in the rows.
async fn doubtful(
    session: &mut dyn Session,
    lot: &Lot,
    targets: &Targets,
    (child, parent): (usize, Option<usize>),
    key: &ForeignKey,
    records: &[RecordId],
) -> Result<Vec<RecordId>> {
    let mut read = async |place: usize, live: &[String]| {
        let archived = |name: &String| {
            let (column, _) = targets.tables[place].columns.iter().find(|(_, column)| column.name == *name)?;
            Some(lot.layout.tables[place].columns[*column].name.clone())
        };
        let Some(names) = live.iter().map(archived).collect::<Option<Vec<_>>>() else { return Ok(Vec::new()) };
        lot.shelf.read(session, &Filter { place, root_only: false, condition: Condition::TRUE }, records, &names).await
    };
    let Some(parent) = parent else { return Ok(records.to_vec()) };
    let (links, parents) = (read(child, &key.columns).await?, read(parent, &key.references).await?);
    let brought: HashSet<_> = parents.iter().map(|row| (row.record, &row.values)).collect();
    let links = links.iter().filter(|row| !row.values.iter().any(Value::is_null));
    let mut doubtful: Vec<RecordId> =
        links.filter(|row| !brought.contains(&(row.record, &row.values))).map(|row| row.record).collect();
    doubtful.dedup();
    Ok(doubtful)
}

/// Selects, for each link to a row that is not live, its record, that of a parent among the rows
/// that are `coming` or NULL, and the link. `None` if the key has a column that is not restored.
fn orphans(
    dialect: &dyn Dialect,
    child: (&Target, &Source),
    key: &ForeignKey,
    parent: &Table,
    coming: Option<&(&Target, Source)>,
) -> Option<Sql> {
    let links: Vec<Sql> =
        key.columns.iter().map(|name| child.0.value(dialect, child.1, "_rv_rows", name)).collect::<Option<_>>()?;
    let equal = |parents: Vec<Sql>| {
        Sql::join(parents.into_iter().zip(&links).map(|(parent, link)| sql![parent, " = ", link]), " AND ")
    };
    let coming = coming.and_then(|(target, source)| {
        let values = key
            .references
            .iter()
            .map(|name| target.value(dialect, source, "_rv_coming", name))
            .collect::<Option<_>>()?;
        let mut rows = source.select.clone();
        if parent.pick(&key.references).iter().any(|column| column.loose) {
            // SQLite's archives have no collations. A union takes those of its first, here empty, part.
            let archived = |name: &String| Some(dialect.quote(&target.archived(source, name)?.0.name));
            let names: Vec<String> = key.references.iter().map(archived).collect::<Option<_>>()?;
            let live = key.references.iter().zip(&names).map(|(live, name)| sql![dialect.quote(live), " AS ", name]);
            rows = sql![
                sql!["SELECT 0 AS _rv_record, ", Sql::join(live, ", "), " FROM ", dialect.from(parent), " WHERE 0"],
                sql![" UNION ALL SELECT _rv_record, ", names.join(", "), " FROM (", rows, ") LIMIT -1"],
            ];
        }
        Some(sql![" LEFT JOIN (", rows, ") AS _rv_coming ON ", equal(values)])
    });
    let provider = if coming.is_some() { "_rv_coming._rv_record" } else { "NULL" };
    let linked = Sql::join(links.iter().map(|link| sql![link, " IS NOT NULL"]), " AND ");
    let rows = Table::new(TableName::new("_rv_rows"), Vec::new());
    let shown = key.columns.iter().filter_map(|name| Some(dialect.read(&rows, child.0.archived(child.1, name)?.0)));
    let live = equal(key.references.iter().map(|name| dialect.column(parent, name).into()).collect());
    Some(sql![
        sql![format!("SELECT DISTINCT _rv_rows._rv_record, {provider}, "), Sql::join(shown, ", "), " FROM ("],
        &child.1.select,
        ") AS _rv_rows",
        coming.unwrap_or_default(),
        sql![" WHERE ", linked, " AND NOT EXISTS (SELECT 1 FROM ", dialect.from(parent), " WHERE ", live, ")"],
    ])
}

fn record(value: &Value) -> Result<RecordId> {
    value.as_int().context("the store holds a record id that cannot be read")
}
