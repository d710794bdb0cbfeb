//! Sets cleared links again, where they are still NULL.
//!
//! A link whose row is itself archived by now, or held, waits in the catalog. It is tried again
//! after every restore, until its row is back or can no longer come back.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;

use crate::catalog::{Catalog, Hold, Links, SavedLinks};
use crate::database::{Cargo, Lock, Mode, Own, Picked, Session, Sql, sql};
use crate::model::{Action, Column, Key, RecordId, Row, Table, TableName, Tally, Value};
use crate::operation::Errand;

/// Sets the links to `records`, which are live again. Gives how many, by table.
pub async fn relink(
    errand: &Errand,
    catalog: &Catalog,
    session: &mut dyn Session,
    records: &[RecordId],
) -> Result<BTreeMap<String, u64>> {
    let (set, waiting) = set_all(errand, catalog, session, records).await?;
    wait(catalog, session, waiting).await?;
    Ok(set)
}

/// Tries the waiting links again, and drops those that have nothing left to wait for.
pub async fn relink_waiting(errand: &Errand, catalog: &Catalog) -> Result<Tally> {
    let mut session = errand.begin(Mode::Write).await?;
    catalog.enter(&mut *session).await?;
    let (links, mut waiting) = set_all(errand, catalog, &mut *session, &[SavedLinks::WAITING]).await?;
    if !waiting.is_empty() {
        let (stock, holds) = (catalog.stock(&mut *session).await?, catalog.holds(&mut *session).await?);
        let mut layouts = catalog.layouts(&mut *session).await?;
        layouts.retain(|layout| stock.get(&layout.id).is_some_and(|stock| stock.records > 0));
        let archived = |table: &TableName| layouts.iter().any(|layout| layout.places_of(table).next().is_some());
        // The parent may have been archived again, which keeps its link waiting as well.
        let relations = || layouts.iter().flat_map(|layout| &layout.relations);
        let cleared = |table: &TableName| relations().any(|link| link.action == Action::Clear && link.child == *table);
        for links in std::mem::take(&mut waiting) {
            let held = held_rows(errand, &*errand.schema.require(&links.table).await?, &holds).await?.is_some();
            waiting.extend((archived(&links.table) || cleared(&links.table) || held).then_some(links));
        }
        wait(catalog, &mut *session, waiting).await?;
    }
    session.commit().await?;
    Ok(Tally { links, ..Tally::default() })
}

async fn wait(catalog: &Catalog, session: &mut dyn Session, links: Vec<Links>) -> Result<()> {
    let saved: Vec<_> = links.into_iter().map(|links| SavedLinks { record: SavedLinks::WAITING, links }).collect();
    catalog.save_links(session, &saved).await
}

async fn set_all(
    errand: &Errand,
    catalog: &Catalog,
    session: &mut dyn Session,
    records: &[RecordId],
) -> Result<(BTreeMap<String, u64>, Vec<Links>)> {
    let mut groups = BTreeMap::<_, Vec<(Key, Row)>>::new();
    for links in catalog.take_links(session, records).await? {
        groups.entry((links.table, links.key, links.columns)).or_default().extend(links.rows);
    }
    let holds = if groups.is_empty() { Vec::new() } else { catalog.holds(session).await? };
    let (mut set, mut waiting) = (BTreeMap::new(), Vec::new());
    for ((table, key, columns), rows) in groups {
        let mut links = Links { table, key, columns, rows };
        let live = errand.schema.describe(&links.table).await?;
        let whole = |live: &std::sync::Arc<Table>| {
            links.key.iter().chain(&links.columns).all(|name| live.column(name).is_some())
        };
        let Some(live) = live.filter(whole) else { continue };
        let count = set_group(errand, session, &live, &holds, &mut links).await?;
        if count > 0 {
            *set.entry(links.table.to_string()).or_default() += count;
        }
        waiting.extend((!links.rows.is_empty()).then_some(links));
    }
    Ok((set, waiting))
}

/// True of the rows that any of the holds covers. `None` if none is about this table.
async fn held_rows(errand: &Errand, table: &Table, holds: &[Hold]) -> Result<Option<Sql>> {
    let mut tests = Vec::new();
    for hold in holds {
        tests.extend(errand.schema.covered(table, &hold.table, &hold.condition).await?);
    }
    Ok((!tests.is_empty()).then(|| Sql::join(tests, " OR ")))
}

/// Leaves in `links` the rows that have to wait.
async fn set_group(
    errand: &Errand,
    session: &mut dyn Session,
    table: &Table,
    holds: &[Hold],
    links: &mut Links,
) -> Result<u64> {
    let dialect = errand.database().dialect();
    let (key, columns) = (table.pick(&links.key), table.pick(&links.columns));
    let held = held_rows(errand, table, holds).await?.unwrap_or_else(|| sql!["1 = 0"]);
    let unset = Sql::join(columns.iter().map(|column| sql![dialect.column(table, &column.name), " IS NULL"]), " AND ");
    let keys: Vec<Key> = links.rows.iter().map(|(key, _)| key.clone()).collect();
    let items = key.iter().map(|column| dialect.read(table, column)).chain(dialect.address(table));
    let select = sql![
        sql![
            "SELECT ",
            Sql::join(items, ", "),
            ", CASE WHEN NOT (",
            unset,
            ") THEN 0 WHEN ",
            held,
            " THEN 1 ELSE 2 END"
        ],
        sql![
            " FROM ",
            dialect.from(table),
            " WHERE ",
            dialect.among(table, &key, &keys),
            " ",
            dialect.lock(table, Lock::Wait)
        ],
    ];

    // Under each key: the addresses of rows that are free to be linked, and whether any is held.
    let mut found = HashMap::<Key, (Vec<Row>, bool)>::new();
    for mut row in session.query(select).await? {
        let state = row.pop();
        let address = row.split_off(key.len());
        let (free, held) = found.entry(row).or_default();
        *held |= state == Some(Value::Int(1));
        if state == Some(Value::Int(2)) && !free.contains(&address) {
            free.push(address);
        }
    }
    let dangling = dangling(errand, session, table, links).await?;
    let (mut addresses, mut values, mut place) = (Vec::new(), Vec::new(), 0..);
    links.rows.retain(|(key, link)| {
        let dangles = place.next().is_some_and(|place| dangling.contains(&place));
        let Some((free, held)) = found.get_mut(key).filter(|_| !dangles) else { return true };
        let Some(address) = free.pop() else { return *held };
        addresses.push(address);
        values.push(link.clone());
        false
    });
    if addresses.is_empty() {
        return Ok(0);
    }
    let picked = Picked { table, addresses: addresses.iter().collect(), cargo: cargo(&columns, &values) };
    let assignments: Vec<_> =
        columns.iter().enumerate().map(|(n, column)| (column, sql![format!("_rv_set._rv_{n}")])).collect();
    session.execute(dialect.update(&picked, &assignments)).await
}

/// The places in `links` of those whose parent has left again while they waited.
async fn dangling(errand: &Errand, session: &mut dyn Session, table: &Table, links: &Links) -> Result<HashSet<i64>> {
    let dialect = errand.database().dialect();
    let Some(key) = table.references.iter().find(|key| links.columns.iter().all(|name| key.columns.contains(name)))
    else {
        return Ok(HashSet::new());
    };
    let parent = errand.schema.require(&key.parent).await?;
    let equal = key.columns.iter().zip(&key.references).filter_map(|(column, reference)| {
        let n = links.columns.iter().position(|name| name == column)?;
        Some(format!("{} = _rv_set._rv_{n}", dialect.column(&parent, reference)))
    });
    let mut rows =
        cargo(&table.pick(&links.columns), &links.rows.iter().map(|(_, link)| link.clone()).collect::<Vec<_>>());
    rows.push(Cargo {
        column: dialect.own_column("_rv_n", Own::Int),
        values: (0..links.rows.len() as i64).map(Value::Int).collect(),
    });
    let live = sql!["SELECT 1 FROM ", dialect.from(&parent), " WHERE ", Sql::join(equal, " AND ")];
    let rows = session
        .query(sql!["SELECT _rv_set._rv_n FROM ", dialect.values(&rows), " WHERE NOT EXISTS (", live, ")"])
        .await?;
    Ok(rows.iter().filter_map(|row| row[0].as_int()).collect())
}

/// The links column by column, as `_rv_0`, `_rv_1` and so on.
fn cargo(columns: &[Column], links: &[Row]) -> Vec<Cargo> {
    let cargo = |(n, column): (usize, &Column)| Cargo {
        column: Column { name: format!("_rv_{n}"), ..column.clone() },
        values: links.iter().map(|link| link[n].clone()).collect(),
    };
    columns.iter().enumerate().map(cargo).collect()
}
