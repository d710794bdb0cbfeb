//! The only statements of a move that alter live rows: by address or key, children first, and counted.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};

use super::Recipe;
use super::cut::{Cut, picked};
use super::graph::Graph;
use crate::database::{Cargo, Dialect, Own, Session, sql};
use crate::model::{ErrorKind, Key, Table, Value};
use crate::operation::schema::parents_first;
use crate::store::Receipt;

pub async fn remove(
    session: &mut dyn Session,
    dialect: &dyn Dialect,
    recipe: &Recipe,
    graph: &Graph,
    cut: &Cut,
    _: Receipt,
) -> Result<()> {
    for table in 0..recipe.tree.tables.len() {
        clear(session, dialect, recipe, graph, cut, table).await?;
    }

    let places = recipe.tree.places(|_, table| cut.rows(graph, table).next().is_some());
    let tables = recipe.tree.at(&places);
    let nodes = |n: usize| cut.rows(graph, places[n]).map(|(node, _)| node);
    let delete = |n: usize| match &recipe.parts[places[n]] {
        part if part.steady_key.is_empty() => dialect.delete(&picked(recipe, graph, places[n], nodes(n))),
        part => {
            let slots: Vec<usize> = part.steady_key.iter().filter_map(|name| part.slot(name)).collect();
            let key = |node: usize| slots.iter().map(|&slot| graph.nodes[node].values[slot].clone()).collect();
            let keys: Vec<Key> = nodes(n).map(key).collect();
            let rows = dialect.among(tables[n], &tables[n].pick(&part.steady_key), &keys);
            sql!["DELETE FROM ", dialect.from(tables[n]), " WHERE ", rows]
        }
    };
    let expected = |n: usize| nodes(n).map(|node| graph.nodes[node].copies).sum();
    // A child's trigger that updates the parent gives it another physical address, which is all
    // that a parent with no key can be found by.
    let is_parent = |place: usize| recipe.tree.edges.iter().any(|edge| edge.parent == place && edge.moves());
    let adrift = |&place: &usize| is_parent(place) && recipe.parts[place].steady_key.is_empty();
    let shifting = recipe.rule.fire_triggers && !recipe.tree.root().row_id.is_empty() && places.iter().any(adrift);
    let order = parents_first(&tables);
    let together = shifting || order.is_none();
    let order: Vec<usize> = order.unwrap_or_else(|| (0..places.len()).collect()).into_iter().rev().collect();
    if together {
        let counts = session.execute_together(order.iter().map(|&n| delete(n)).collect()).await?;
        return order
            .iter()
            .zip(counts)
            .try_for_each(|(&n, count)| check_count("removed", tables[n], count, expected(n)));
    }
    for n in order {
        let count =
            session.execute(delete(n)).await.with_context(|| format!("cannot delete from {}", tables[n].name))?;
        check_count("removed", tables[n], count, expected(n))?;
    }
    Ok(())
}

/// One statement for the table, since an update can change a row's address.
async fn clear(
    session: &mut dyn Session,
    dialect: &dyn Dialect,
    recipe: &Recipe,
    graph: &Graph,
    cut: &Cut,
    table: usize,
) -> Result<()> {
    let mut rows: BTreeMap<usize, BTreeSet<&String>> = BTreeMap::new();
    for link in cut.cleared.iter().filter(|link| graph.nodes[link.child].table == table) {
        rows.entry(link.child).or_default().extend(&recipe.tree.edges[link.edge].cleared);
    }
    if rows.is_empty() {
        return Ok(());
    }
    let mut picked = picked(recipe, graph, table, rows.keys().copied());
    let table = picked.table;
    let mut assignments = Vec::new();
    for column in table.columns.iter().filter(|column| rows.values().any(|names| names.contains(&column.name))) {
        let flag = format!("_rv_{}", assignments.len());
        let values = rows.values().map(|names| Value::Int(names.contains(&column.name).into())).collect();
        picked.cargo.push(Cargo { column: dialect.own_column(&flag, Own::Int), values });
        let present = dialect.column(table, &column.name);
        assignments.push((column, sql![format!("CASE WHEN _rv_set.{flag} = 0 THEN {present} END")]));
    }
    let count = session.execute(dialect.update(&picked, &assignments)).await;
    let count = count.with_context(|| format!("cannot clear links in {}", table.name))?;
    check_count("updated", table, count, rows.keys().map(|&node| graph.nodes[node].copies).sum())
}

fn check_count(verb: &str, table: &Table, count: u64, expected: u64) -> Result<()> {
    if count == expected {
        return Ok(());
    }
    let message =
        format!("the database {verb} {count} rows of {} instead of {expected}, so that was rolled back", table.name);
    Err(ErrorKind::Rejected.error(message))
}
