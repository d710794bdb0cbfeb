//! A row that plugins have changed must still pass its table's checks, or it could never be restored.

use anyhow::{Context, Result};

use super::Recipe;
use super::gather::last_number;
use super::graph::{Graph, Standing, Stay};
use super::judge::Judgement;
use super::recipe::Part;
use crate::database::{Cargo, Mode, Own, Sql, sql};
use crate::model::{Column, ReasonCode, Table, Value};
use crate::operation::Errand;

/// Fails the rows that would break a check as they are to be archived.
pub async fn apply(errand: &Errand, recipe: &Recipe, graph: &Graph, judgement: &mut Judgement) -> Result<()> {
    for (place, (table, part)) in recipe.tree.tables.iter().zip(&recipe.parts).enumerate() {
        for sql in &part.checks {
            let reason = ReasonCode::Rejected.because(format!(
                "as a plugin changes it, a row of {} could not be restored, since it breaks CHECK ({sql})",
                table.name
            ));
            let check = Check { errand, table, part, sql };
            let broken =
                check.broken_by(graph.of_table(place), |node, slot| judgement.value(graph, node, slot)).await?;
            for node in broken {
                let stay = || Stay { reason: reason.clone(), standing: Standing::Failed };
                judgement.stays.entry(node).or_insert_with(stay);
            }
        }
    }
    Ok(())
}

struct Check<'a> {
    errand: &'a Errand,
    table: &'a Table,
    part: &'a Part,
    sql: &'a str,
}

impl Check<'_> {
    /// Those of `nodes` for whose values the database finds it false. `value` is given a node and a slot.
    async fn broken_by<'v>(&self, nodes: Vec<usize>, value: impl Fn(usize, usize) -> &'v Value) -> Result<Vec<usize>> {
        if nodes.is_empty() {
            return Ok(nodes);
        }
        let (table, dialect) = (self.table, self.errand.database().dialect());
        let (generated, stored): (Vec<&Column>, Vec<&Column>) =
            table.inputs(self.sql).into_iter().partition(|column| table.formula(&column.name).is_some());
        let numbers = nodes.iter().map(|&node| Value::Int(node as i64)).collect();
        let mut cargo = vec![Cargo { column: dialect.own_column("_rv_n", Own::Int), values: numbers }];
        for column in stored {
            let slot = self.part.slot(&column.name).context("a column of a check was not read")?;
            let values = nodes.iter().map(|&node| value(node, slot).clone()).collect();
            cargo.push(Cargo { column: column.clone(), values });
        }

        let named =
            |value: Sql, column: &Column| sql![dialect.as_held(value, column), " AS ", dialect.quote(&column.name)];
        let as_table =
            |items: Sql, from: Sql| sql!["(SELECT ", items, " FROM ", from, ") AS ", dialect.quote(&table.name.name)];
        let items = cargo.iter().map(|Cargo { column, .. }| named(dialect.quote(&column.name).into(), column));
        let mut rows = as_table(Sql::join(items, ", "), dialect.values(&cargo));
        // A restore computes them again.
        for column in generated {
            let formula = Sql::from_operator(table.formula(&column.name).unwrap_or_default());
            rows = as_table(sql!["*, ", named(formula, column)], rows);
        }
        let select = sql!["SELECT _rv_n FROM ", rows, " WHERE NOT ", Sql::from_operator(self.sql)];
        let rows = self.errand.begin(Mode::Glance).await?.query(select).await;
        let rows = rows.with_context(|| format!("cannot try a check of {} on changed values", table.name))?;
        rows.into_iter().map(|mut row| last_number(&mut row)).collect()
    }
}
