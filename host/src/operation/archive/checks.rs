//! A row that plugins have changed must still pass its table's checks, or it could never be restored.

use anyhow::{Context, Result};

use super::Recipe;
use super::gather::last_number;
use super::graph::{Graph, Standing, Stay};
use super::judge::Judgement;
use crate::database::{Cargo, Mode, Own, Sql, sql};
use crate::model::{Column, ReasonCode, Value};
use crate::operation::Errand;

/// Has the database try each check on the values as they would be archived, and fails the rows that break one.
pub async fn apply(errand: &Errand, recipe: &Recipe, graph: &Graph, judgement: &mut Judgement) -> Result<()> {
    let dialect = errand.database().dialect();
    for (place, (table, part)) in recipe.tree.tables.iter().zip(&recipe.parts).enumerate() {
        for check in &part.checks {
            let columns = table.columns_in(check).filter_map(|column| Some((column, part.slot(&column.name)?)));
            let columns: Vec<(&Column, usize)> = columns.collect();
            let mut nodes = graph.of_table(place);
            nodes.retain(|&node| columns.iter().any(|&(_, slot)| judgement.changes.contains_key(&(node, slot))));
            if nodes.is_empty() {
                continue;
            }
            let values = |slot| nodes.iter().map(|&node| judgement.value(graph, node, slot).clone()).collect();
            let cargo = columns.iter().map(|&(column, slot)| Cargo { column: column.clone(), values: values(slot) });
            let numbers = nodes.iter().map(|&node| Value::Int(node as i64)).collect();
            let numbers = Cargo { column: dialect.own_column("_rv_n", Own::Int), values: numbers };
            let rows = dialect.values(&cargo.chain([numbers]).collect::<Vec<_>>());
            let rows = sql!["(SELECT * FROM ", rows, ") AS ", dialect.quote(&table.name.name)];
            let select = sql!["SELECT _rv_n FROM ", rows, " WHERE NOT ", Sql::from_operator(check)];

            let broken = errand.begin(Mode::Glance).await?.query(select).await;
            let reason = ReasonCode::Rejected.because(format!(
                "as a plugin changes it, a row of {} could not be restored, since it breaks CHECK ({check})",
                table.name
            ));
            for mut row in broken.with_context(|| format!("cannot try a check of {} on changed values", table.name))? {
                let stay = || Stay { reason: reason.clone(), standing: Standing::Failed };
                judgement.stays.entry(last_number(&mut row)?).or_insert_with(stay);
            }
        }
    }
    Ok(())
}
