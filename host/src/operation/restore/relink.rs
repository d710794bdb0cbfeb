//! Sets cleared links again, where they are still NULL.
//!
//! A link that cannot be set waits in the catalog, and is tried again after every restore. It is dropped only when its
//! row has another link or can no longer come back, or on the user's word.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;

use crate::catalog::{Catalog, Hold, Link};
use crate::config::Rule;
use crate::database::{Cargo, Lock, Mode, Own, Picked, Session, Sql, sql};
use crate::model::{Action, Column, Key, Layout, RecordId, Row, Table, TableName, Tally, Value};
use crate::operation::{Errand, links};

/// What to do with links whose rows cannot be told for sure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnsureLinks {
    /// Give each to the row that has its key now.
    Set,
    Drop,
}

/// Why a link was not set.
#[derive(Clone, Copy, PartialEq)]
enum Wait {
    /// No live row has its key.
    Row,
    /// The row that it points at has left again.
    Parent,
    Held,
    /// The row with its key may be another, or it has no key and no row looks like it, or its table has changed.
    Unsure,
}

/// Sets the links to `records`, which are live again. Gives how many, by table.
pub async fn relink(
    errand: &Errand,
    catalog: &Catalog,
    session: &mut dyn Session,
    records: &[RecordId],
) -> Result<BTreeMap<String, u64>> {
    let links = catalog.take_links(session, records).await?;
    let (set, waiting) = set_all(errand, catalog, session, links).await?;
    catalog.keep_waiting(session, &Vec::from_iter(waiting.into_iter().map(|(link, _)| link))).await?;
    Ok(set)
}

/// Tries the waiting links again, and drops those that have nothing left to wait for. Gives what was set, and a warning
/// for each table in which `rule` has left unsure ones.
pub async fn relink_waiting(
    errand: &Errand,
    catalog: &Catalog,
    rule: Option<&Rule>,
    decision: Option<UnsureLinks>,
) -> Result<(Tally, Vec<String>)> {
    let mut session = errand.begin(Mode::Write).await?;
    catalog.enter(&mut *session).await?;
    let mut links = catalog.take_waiting_links(&mut *session).await?;
    if links.is_empty() {
        session.rollback().await;
        return Ok(Default::default());
    }
    let (stock, layouts) = (catalog.stock(&mut *session).await?, catalog.layouts(&mut *session).await?);
    let clears = |layout: &Layout, table: &TableName| {
        layout.relations.iter().any(|relation| relation.action == Action::Clear && relation.child == *table)
    };
    let is_own = |link: &Link| {
        layouts.iter().any(|layout| rule.is_some_and(|rule| rule.owns(layout)) && clears(layout, &link.table))
    };
    for link in links.iter_mut().filter(|link| decision == Some(UnsureLinks::Set) && is_own(link)) {
        link.witnesses = None;
    }
    let (set, mut waiting) = set_all(errand, catalog, &mut *session, links).await?;

    let stocked = || layouts.iter().filter(|layout| stock.get(&layout.id).is_some_and(|stock| stock.records > 0));
    waiting.retain(|(link, wait)| match wait {
        Wait::Row => stocked().any(|layout| layout.places_of(&link.table).next().is_some()),
        Wait::Parent => stocked().any(|layout| clears(layout, &link.table)),
        Wait::Held => true,
        Wait::Unsure => !(decision == Some(UnsureLinks::Drop) && is_own(link)),
    });
    let mut unsure = BTreeMap::<String, u64>::new();
    for (link, _) in waiting.iter().filter(|(link, wait)| *wait == Wait::Unsure && is_own(link)) {
        *unsure.entry(link.table.to_string()).or_default() += 1;
    }
    catalog.keep_waiting(&mut *session, &Vec::from_iter(waiting.into_iter().map(|(link, _)| link))).await?;

    let tally = Tally { links: set, ..Tally::default() };
    match decision {
        Some(decision) => {
            let mut entry = errand.entry("restore", rule.map(|rule| rule.name.as_str()));
            entry.counts = (&tally).into();
            entry.option = Some(format!("unsure-links {decision:?}").to_lowercase());
            errand.commit(catalog, session, entry).await?;
        }
        None => session.commit().await?,
    }
    let warn = |(table, count)| {
        format!(
            "{count} cleared links in {table} are not set, because it cannot be told which rows had them. They wait in \
             rowvault_link: look at them, then restore with `--unsure-links set` or `--unsure-links drop`"
        )
    };
    Ok((tally, unsure.into_iter().map(warn).collect()))
}

async fn set_all(
    errand: &Errand,
    catalog: &Catalog,
    session: &mut dyn Session,
    links: Vec<Link>,
) -> Result<(BTreeMap<String, u64>, Vec<(Link, Wait)>)> {
    let mut groups = BTreeMap::<_, Vec<Link>>::new();
    for link in links {
        groups.entry((link.table.clone(), link.key.clone(), link.columns.clone())).or_default().push(link);
    }
    let holds = if groups.is_empty() { Vec::new() } else { catalog.holds(session).await? };
    let (mut set, mut waiting) = (BTreeMap::new(), Vec::new());
    for ((name, key, columns), links) in groups {
        let live = errand.schema.describe(&name).await?;
        let find = |names: &[String]| -> Option<Vec<Column>> {
            let column = |old: &String| {
                let mut renames = errand.config().rules.iter().map(|rule| &rule.renamed_columns);
                let new = renames.find_map(|renamed| renamed.get(&format!("{name}.{old}")));
                live.as_ref()?.column(old).or_else(|| live.as_ref()?.column(new?)).cloned()
            };
            names.iter().map(column).collect()
        };
        let (Some(table), Some(key), Some(columns)) = (&live, find(&key), find(&columns)) else {
            waiting.extend(links.into_iter().map(|link| (link, Wait::Unsure)));
            continue;
        };
        let count = Group { errand, table, key, columns }.set(session, &holds, links, &mut waiting).await?;
        if count > 0 {
            *set.entry(name.to_string()).or_default() += count;
        }
    }
    Ok((set, waiting))
}

/// Links of one table that are found by the same `key` and set in the same `columns`.
struct Group<'a> {
    errand: &'a Errand,
    table: &'a Table,
    key: Vec<Column>,
    columns: Vec<Column>,
}

/// The live rows that have one key.
#[derive(Default)]
struct Found {
    /// The addresses of those that are free to be linked.
    free: Vec<Row>,
    held: bool,
    /// How many have a link again.
    linked: usize,
}

impl Group<'_> {
    /// Gives how many it set, and adds to `waiting` those that have to wait.
    async fn set(
        &self,
        session: &mut dyn Session,
        holds: &[Hold],
        links: Vec<Link>,
        waiting: &mut Vec<(Link, Wait)>,
    ) -> Result<u64> {
        let (dialect, table) = (self.errand.database().dialect(), self.table);
        let mut found = self.lock(session, holds, &links).await?;
        let dangling = self.dangling(session, &links).await?;
        let doubtful = links::doubtful(session, dialect, table, &links).await?;
        let names = Vec::from_iter(self.key.iter().map(|column| column.name.clone()));
        let keyed = table.indexes.iter().any(|index| index.unique && index.columns == names);

        let (mut addresses, mut values) = (Vec::new(), Vec::new());
        for (n, link) in links.into_iter().enumerate() {
            let wait = match found.get_mut(&link.row) {
                _ if dangling.contains(&(n as i64)) => Wait::Parent,
                Some(Found { free, .. }) if !free.is_empty() && doubtful.contains(&n) => Wait::Unsure,
                Some(Found { free, .. }) if !free.is_empty() => {
                    addresses.extend(free.pop());
                    values.push(link.values);
                    continue;
                }
                Some(Found { held: true, .. }) => Wait::Held,
                Some(Found { linked, .. }) if keyed || *linked > 0 => {
                    *linked = linked.saturating_sub(1);
                    continue;
                }
                _ if keyed => Wait::Row,
                _ => Wait::Unsure,
            };
            waiting.push((link, wait));
        }
        if addresses.is_empty() {
            return Ok(0);
        }
        let picked = Picked { table, addresses: addresses.iter().collect(), cargo: cargo(&self.columns, &values) };
        let assignments: Vec<_> =
            self.columns.iter().enumerate().map(|(n, column)| (column, sql![format!("_rv_set._rv_{n}")])).collect();
        session.execute(dialect.update(&picked, &assignments)).await
    }

    async fn lock(&self, session: &mut dyn Session, holds: &[Hold], links: &[Link]) -> Result<HashMap<Key, Found>> {
        let (dialect, table) = (self.errand.database().dialect(), self.table);
        let mut held = Sql::default();
        for hold in holds {
            if let Some(test) = self.errand.schema.covered(table, &hold.table, &hold.condition).await? {
                held.push(sql![" WHEN ", test, " THEN 1"]);
            }
        }
        let linked = self.columns.iter().map(|column| sql![dialect.column(table, &column.name), " IS NOT NULL"]);
        let state = sql!["CASE WHEN ", Sql::join(linked, " OR "), " THEN 0", held, " END"];
        let items = self.key.iter().map(|column| dialect.read(table, column)).chain(dialect.address(table));
        let keys: Vec<Key> = links.iter().map(|link| link.row.clone()).collect();
        let rows = sql![dialect.from(table), " WHERE ", dialect.among(table, &self.key, &keys)];
        let select = sql!["SELECT ", Sql::join(items.chain([state]), ", "), " FROM ", rows];

        let mut found = HashMap::<Key, Found>::new();
        for mut row in session.query(sql![select, " ", dialect.lock(table, Lock::Wait)]).await? {
            let (state, address) = (row.pop(), row.split_off(self.key.len()));
            let found = found.entry(row).or_default();
            match state {
                Some(Value::Int(0)) => found.linked += 1,
                Some(Value::Int(_)) => found.held = true,
                // Rows that share an address are set together, by the first of their links.
                _ if found.free.contains(&address) => found.linked += 1,
                _ => found.free.push(address),
            }
        }
        Ok(found)
    }

    /// The places in `links` of those whose parent has left again while they waited.
    async fn dangling(&self, session: &mut dyn Session, links: &[Link]) -> Result<HashSet<i64>> {
        let dialect = self.errand.database().dialect();
        let mut keys = self.table.references.iter();
        let Some(key) = keys.find(|key| self.columns.iter().all(|column| key.columns.contains(&column.name))) else {
            return Ok(HashSet::new());
        };
        let parent = self.errand.schema.require(&key.parent).await?;
        let equal = key.columns.iter().zip(&key.references).filter_map(|(name, reference)| {
            let n = self.columns.iter().position(|column| column.name == *name)?;
            Some(format!("{} = _rv_set._rv_{n}", dialect.column(&parent, reference)))
        });
        let mut rows = cargo(&self.columns, &Vec::from_iter(links.iter().map(|link| link.values.clone())));
        rows.push(Cargo {
            column: dialect.own_column("_rv_n", Own::Int),
            values: (0..links.len() as i64).map(Value::Int).collect(),
        });
        let live = sql!["SELECT 1 FROM ", dialect.from(&parent), " WHERE ", Sql::join(equal, " AND ")];
        let rows = session
            .query(sql!["SELECT _rv_set._rv_n FROM ", dialect.values(&rows), " WHERE NOT EXISTS (", live, ")"])
            .await?;
        Ok(rows.iter().filter_map(|row| row[0].as_int()).collect())
    }
}

/// The links column by column, as `_rv_0`, `_rv_1` and so on.
fn cargo(columns: &[Column], links: &[Row]) -> Vec<Cargo> {
    let cargo = |(n, column): (usize, &Column)| Cargo {
        column: Column { name: format!("_rv_{n}"), ..column.clone() },
        values: links.iter().map(|link| link[n].clone()).collect(),
    };
    columns.iter().enumerate().map(cargo).collect()
}
