//! Where foreign keys are not enforced, a row may refer to nothing. Noting that as it is archived
//! lets a restore tell such a row from one whose parent has gone since.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use super::Recipe;
use crate::catalog::Dangling;
use crate::database::{Cargo, Own, Picked, Session, Sql, sql};
use crate::model::ForeignKey;
use crate::operation::Errand;
use crate::store::Batch;

pub async fn find(
    errand: &Errand,
    session: &mut dyn Session,
    recipe: &Recipe,
    batch: &Batch<'_>,
) -> Result<BTreeSet<Dangling>> {
    let (dialect, mut found) = (errand.database().dialect(), BTreeSet::new());
    for part in batch.parts.iter().filter(|_| !errand.database().enforces_foreign_keys()) {
        let table = part.rows.table;
        for key in table.references.iter().filter(|key| !is_only_way_in(recipe, recipe.archived[part.place], key)) {
            let Some(parent) = errand.schema.describe(&key.parent).await? else { continue };
            let records = Cargo {
                column: dialect.own_column("_rv_record", Own::Int),
                values: part.owners.iter().map(|&(record, _)| record.into()).collect(),
            };
            let rows = dialect.picked(&Picked { table, addresses: part.rows.addresses.clone(), cargo: vec![records] });
            let links: Vec<String> = key.columns.iter().map(|name| dialect.column(table, name)).collect();
            let linked = Sql::join(links.iter().map(|link| format!("{link} IS NOT NULL")), " AND ");
            let equal = key.references.iter().zip(&links);
            let equal = equal.map(|(name, link)| format!("_rv_parent.{} = {link}", dialect.quote(name)));
            let live = sql![dialect.table(&parent.name), " AS _rv_parent WHERE ", Sql::join(equal, " AND ")];
            let select = sql![
                sql!["SELECT ", &rows.cargo[0], ", ", Sql::join(&links, ", "), " FROM ", rows.from],
                sql![" WHERE ", linked, " AND NOT EXISTS (SELECT 1 FROM ", live, ")"],
            ];
            for row in session.query(select).await? {
                let record = row[0].as_int().context("the database answered a record id with something else")?;
                found.insert(Dangling::new(record, &key.parent, &row[1..]));
            }
        }
    }
    Ok(found)
}

/// Whether the table's rows were all found through this key, and so have their parents.
fn is_only_way_in(recipe: &Recipe, table: usize, key: &ForeignKey) -> bool {
    let mut edges = recipe.tree.edges.iter().filter(|edge| edge.child == table && edge.moves());
    table != 0
        && edges.all(|edge| {
            (&edge.columns, &edge.references) == (&key.columns, &key.references)
                && recipe.tree.tables[edge.parent].name == key.parent
        })
}
