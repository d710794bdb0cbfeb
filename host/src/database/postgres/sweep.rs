//! Deleting rows and handing them on, as one statement.

use super::dialect::{PostgresDialect, unseen};
use crate::database::sql::Packing;
use crate::database::{Dense, Dialect, Part, Sql, Sweep, render, sql};
use crate::model::Value;

/// `DELETE` has no `NOWAIT`, and locking the rows beforehand would add a fifth to its cost. The limit must leave time
/// to wait for another backend that is extending the archive.
///
/// Its rows are found by their keys whatever those are, so one plan serves every chunk. That can stay so to the end
/// of the transaction, which touches only single rows of the catalog.
pub const SETTINGS: &str = "SET LOCAL lock_timeout = '50ms'; SET LOCAL plan_cache_mode = force_generic_plan;";

pub fn statement(dialect: &PostgresDialect, Sweep { table, columns, keys, test, insert }: Sweep<'_>) -> Sql {
    let (rows, test, place) = match Dense::of(columns, keys) {
        // For each number of the range, its place among the keys, or else 0.
        Some(dense) => {
            let places = dense.present().iter().scan(0, |count, &present| {
                *count += i64::from(present);
                Some(if present { *count } else { 0 })
            });
            let places = unseen(Part::Packed(places.collect(), Packing::Bigint), "bigint");
            let offset = sql![dialect.column(table, &columns[0].name), " - ", Value::Int(*dense.range().start())];
            let (range, place) =
                (dialect.within(table, &columns[0], &dense.range()), sql!["(", places, ")[", offset, " + 1]"]);
            let is_key = sql!["CASE WHEN ", &range, " THEN ", &place, " > 0 END"];
            (range, sql![is_key, " AND ", test], place)
        }
        None => (dialect.among(table, columns, keys), test, sql!["row_number() OVER ()"]),
    };
    let delete =
        sql!["DELETE FROM ", dialect.from(table), " WHERE ", rows, " AND ", render::opaque(test), " RETURNING "];
    let Some(insert) = insert else {
        return sql![delete, Sql::join(table.columns.iter().map(|column| dialect.read(table, column)), ", ")];
    };
    let name = dialect.quote(&table.name.name);
    let numbered = sql![&name, " AS (SELECT *, ", place, " AS _rv_n FROM _rv_gone AS ", &name, ")"];
    sql!["WITH _rv_gone AS (", delete, "*), ", numbered, " ", insert]
}
