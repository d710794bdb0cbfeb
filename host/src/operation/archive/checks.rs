//! A row that plugins have changed must still pass its table's checks, or it could never be restored.

use anyhow::{Context, Result};

use super::Recipe;
use super::gather::last_number;
use super::graph::{Graph, Standing, Stay};
use super::judge::Judgement;
use crate::database::{Cargo, Dialect, Mode, Own, Sql, sql};
use crate::model::{Column, ReasonCode, Table, Value};
use crate::operation::Errand;

/// Fails the rows that would break a check as they are to be archived.
pub async fn apply(errand: &Errand, recipe: &Recipe, graph: &Graph, judgement: &mut Judgement) -> Result<()> {
    for (place, (table, part)) in recipe.tree.tables.iter().zip(&recipe.parts).enumerate() {
        for check in &part.checks {
            let mut nodes = graph.of_table(place);
            nodes.retain(|node| !judgement.stays.contains_key(node));
            if nodes.is_empty() {
                break;
            }
            let values = |column: &Column| {
                let slot = part.slot(&column.name).context("a column of a check was not read")?;
                Ok(nodes.iter().map(|&node| judgement.value(graph, node, slot).clone()).collect())
            };
            let select = breaking(errand.database().dialect(), table, check, &nodes, values)?;
            let broken = errand.begin(Mode::Glance).await?.query(select).await;
            for mut row in broken.with_context(|| format!("cannot try a check of {} on changed values", table.name))? {
                let reason = ReasonCode::Rejected.because(format!(
                    "as a plugin changes it, a row of {} could not be restored, since it breaks CHECK ({check})",
                    table.name
                ));
                judgement.stays.insert(last_number(&mut row)?, Stay { reason, standing: Standing::Failed });
            }
        }
    }
    Ok(())
}

/// Selects those of `nodes` for which `check` is false. `values` gives a column's value for each of them.
fn breaking(
    dialect: &dyn Dialect,
    table: &Table,
    check: &str,
    nodes: &[usize],
    values: impl Fn(&Column) -> Result<Vec<Value>>,
) -> Result<Sql> {
    let (generated, stored): (Vec<&Column>, Vec<&Column>) =
        table.inputs(check).into_iter().partition(|column| table.formula(&column.name).is_some());
    let numbers = nodes.iter().map(|&node| Value::Int(node as i64)).collect();
    let mut cargo = vec![Cargo { column: dialect.own_column("_rv_n", Own::Int), values: numbers }];
    for column in stored {
        cargo.push(Cargo { column: column.clone(), values: values(column)? });
    }

    let named = |value: Sql, column: &Column| sql![dialect.as_held(value, column), " AS ", dialect.quote(&column.name)];
    let as_table =
        |items: Sql, from: Sql| sql!["(SELECT ", items, " FROM ", from, ") AS ", dialect.quote(&table.name.name)];
    let items = cargo.iter().map(|Cargo { column, .. }| named(dialect.quote(&column.name).into(), column));
    let mut rows = as_table(Sql::join(items, ", "), dialect.values(&cargo));
    // A restore computes them again.
    for column in generated {
        let formula = Sql::from_operator(table.formula(&column.name).unwrap_or_default());
        rows = as_table(sql!["*, ", named(formula, column)], rows);
    }
    Ok(sql!["SELECT _rv_n FROM ", rows, " WHERE NOT ", Sql::from_operator(check)])
}
