//! Which row a cleared link belongs to, for as long as the catalog keeps the link.
//!
//! A key names a row, unless the table reissues keys. It can do so only once the row and every row above it are gone,
//! so a link in such a table remembers a few of those, and any of them that is still there vouches for the key.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;

use super::lot::Lot;
use super::tree::Tree;
use crate::catalog::{Catalog, Link, Witnesses};
use crate::database::{Dialect, Picked, Session, Sql, sql};
use crate::model::{Action, Condition, Key, Kind, RecordId, RelationLayout, Row, Table, TableName, Value, digest};
use crate::store::Filter;

/// How many rows, from the highest of a batch's linked ones upwards, are witnesses besides a link's own.
const NEIGHBOURS: usize = 4;

/// Keeps the links that a move is about to clear.
pub async fn save(
    catalog: &Catalog,
    session: &mut dyn Session,
    dialect: &dyn Dialect,
    tree: &Tree,
    mut links: Vec<Link>,
) -> Result<()> {
    for (place, table) in tree.tables.iter().enumerate().filter(|(_, table)| table.reissues_keys) {
        let by_key = |link: &&mut Link| link.table == table.name && table.key() == Some(&link.key);
        let links: Vec<&mut Link> = links.iter_mut().filter(by_key).collect();
        let keys: Vec<Key> = links.iter().map(|link| link.row.clone()).collect();
        let Some(highest) = keys.iter().filter_map(|key| key[0].as_int()).max() else { continue };
        let key = table.pick(&links[0].key);
        let cleared = |name| tree.edges.iter().any(|edge| edge.child == place && edge.cleared.contains(name));
        let others = table.columns.iter().filter(|column| **column != key[0] && !cleared(&column.name));
        // Blobs may be large, so they are read only where nothing else tells rows apart.
        let (blobs, rest): (Vec<_>, Vec<_>) = others.partition(|column| column.kind == Kind::Bytes);
        let columns: Vec<String> =
            if rest.is_empty() { blobs } else { rest }.iter().map(|column| column.name.clone()).collect();

        let own = look(session, dialect, table, &columns, dialect.among(table, &key, &keys)).await?;
        let id = dialect.column(table, &key[0].name);
        let above = sql![&id, " >= ", Value::Int(highest), format!(" ORDER BY {id} LIMIT {NEIGHBOURS}")];
        let above = look(session, dialect, table, &columns, above).await?;
        for link in links {
            let Some(own) = link.row[0].as_int().and_then(|id| own.get_key_value(&id)) else { continue };
            let rows = [own].into_iter().chain(above.iter().filter(|(id, _)| *id != own.0));
            let rows = rows.map(|(id, marks)| (*id, marks.clone())).collect();
            link.witnesses = Some(Witnesses { columns: columns.clone(), rows });
        }
    }
    catalog.save_links(session, &links).await
}

/// A short digest of each of `columns`, by key, for the rows that pass `test`.
async fn look(
    session: &mut dyn Session,
    dialect: &dyn Dialect,
    table: &Table,
    columns: &[String],
    test: Sql,
) -> Result<HashMap<i64, Vec<u16>>> {
    let columns = table.pick(&[table.key().unwrap_or_default(), columns].concat());
    let items = Sql::join(columns.iter().map(|column| dialect.read(table, column)), ", ");
    let rows = session.query(sql!["SELECT ", items, " FROM ", dialect.from(table), " WHERE ", test]).await?;
    let marks = |row: &Row| row[1..].iter().map(|value| digest("", [value]) as u16).collect();
    Ok(rows.iter().filter_map(|row| Some((row[0].as_int()?, marks(row)))).collect())
}

/// The places in `links`, which have the same key columns, of those whose key may belong to another row by now.
pub async fn doubtful(
    session: &mut dyn Session,
    dialect: &dyn Dialect,
    table: &Table,
    links: &[Link],
) -> Result<HashSet<usize>> {
    let witnessed = || links.iter().enumerate().filter_map(|(n, link)| Some((n, link.witnesses.as_ref()?)));
    let ids: BTreeSet<i64> = witnessed().flat_map(|(_, then)| &then.rows).map(|(id, _)| *id).collect();
    let Some(key) = table.key().filter(|key| !ids.is_empty() && key.len() == 1) else { return Ok(HashSet::new()) };
    let keys: Vec<Key> = ids.into_iter().map(|id| vec![id.into()]).collect();
    let seen: HashSet<&String> = witnessed().flat_map(|(_, then)| &then.columns).collect();
    let columns = table.columns.iter().filter(|column| seen.contains(&column.name));
    let columns: Vec<String> = columns.map(|column| column.name.clone()).collect();
    let now = look(session, dialect, table, &columns, dialect.among(table, &table.pick(key), &keys)).await?;
    Ok(witnessed().filter(|(_, then)| !vouches(then, &columns, &now)).map(|(n, _)| n).collect())
}

/// Whether the rows as they are `now`, in `columns`, show that the first witness still has its key.
fn vouches(then: &Witnesses, columns: &[String], now: &HashMap<i64, Vec<u16>>) -> bool {
    let place = |(old, name)| Some((old, columns.iter().position(|column| column == name)?));
    let places: Vec<(usize, usize)> = then.columns.iter().enumerate().filter_map(place).collect();
    let pairs: Vec<(&Vec<u16>, &Vec<u16>)> =
        then.rows.iter().filter_map(|(id, old)| Some((old, now.get(id)?))).collect();
    let agreeing = |(old, new): &(&Vec<u16>, &Vec<u16>)| places.iter().filter(|&&(a, b)| old[a] == new[b]).count();

    let replaced = places.len() > 1 && pairs.first().is_some_and(|own| agreeing(own) == 0);
    let comparable = !places.is_empty() || then.columns.is_empty();
    let unchanged = comparable && pairs.iter().any(|pair| agreeing(pair) == places.len());
    // After an update of every row, a column that tells them apart is as it was.
    let tells_apart = |&(a, b): &(usize, usize)| {
        let same: HashSet<u16> = pairs.iter().filter(|(old, new)| old[a] == new[b]).map(|(old, _)| old[a]).collect();
        same.len() == pairs.len().max(2)
    };
    !replaced && (unchanged || places.iter().any(tells_apart))
}

/// Each relation along which a link was ever cleared.
pub async fn relations(catalog: &Catalog, session: &mut dyn Session) -> Result<Vec<RelationLayout>> {
    let mut found = Vec::new();
    for relation in catalog.layouts(session).await?.into_iter().flat_map(|layout| layout.relations) {
        if relation.action == Action::Clear && !found.contains(&relation) {
            found.push(relation);
        }
    }
    Ok(found)
}

/// Rows that are about to go for good.
pub enum Doomed<'a> {
    /// Live ones, which a move deletes.
    Live(&'a dyn Dialect, &'a Picked<'a>),
    /// Those of these records, which are still in their store.
    Archived(&'a Lot, &'a [RecordId]),
}

impl Doomed<'_> {
    /// Some columns of those that are rows of `table`, each with the record that it left with.
    async fn read(
        &self,
        session: &mut dyn Session,
        table: &TableName,
        names: &[String],
    ) -> Result<Vec<(Row, RecordId)>> {
        let mut found = Vec::new();
        match *self {
            Self::Live(dialect, rows) => {
                let columns = rows.table.pick(names);
                if rows.table.is_known_as(table) && columns.len() == names.len() {
                    let items = Sql::join(columns.iter().map(|column| dialect.read(rows.table, column)), ", ");
                    let rows = session.query(sql!["SELECT ", items, " FROM ", dialect.picked(rows).from]).await?;
                    found.extend(rows.into_iter().map(|row| (row, RecordId::MAX)));
                }
            }
            Self::Archived(lot, records) => {
                for place in lot.layout.places_of(table) {
                    let filter = Filter { place, root_only: false, condition: Condition::TRUE };
                    let rows = lot.read(session, &filter, records, names).await?;
                    found.extend(rows.into_iter().map(|row| (row.values, row.record)));
                }
            }
        }
        Ok(found)
    }
}

/// Drops the links that have the key of any of these rows.
pub async fn forget(catalog: &Catalog, session: &mut dyn Session, doomed: Doomed<'_>) -> Result<()> {
    if matches!(doomed, Doomed::Live(_, rows) if rows.addresses.is_empty()) {
        return Ok(());
    }
    let relations = relations(catalog, session).await?;
    let waiting = if relations.is_empty() { Vec::new() } else { catalog.waiting_links(session).await? };
    for relation in &relations {
        // A link has the key of the row that it was cleared in.
        let children = doomed.read(session, &relation.child, &relation.key).await?;
        let children = children.iter().map(|(key, record)| (Link::digest(&relation.child, key), *record)).collect();
        catalog.drop_links_from(session, &children).await?;

        // One that waits has outlived the record that it pointed at, and has that row's key as well.
        let mut along = Vec::new();
        for (id, link) in &waiting {
            along.extend((link.table == relation.child && link.columns == relation.columns).then_some((*id, link)));
        }
        if !along.is_empty() {
            let parents: HashMap<Row, RecordId> =
                doomed.read(session, &relation.parent, &relation.references).await?.into_iter().collect();
            along.retain(|(_, link)| Some(&link.record) < parents.get(&link.values));
            catalog.delete_links(session, &Vec::from_iter(along.iter().map(|(id, _)| *id))).await?;
        }
    }
    Ok(())
}
