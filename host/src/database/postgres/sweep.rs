//! Deleting rows and handing them on, with no step before it to lock them.

use super::dialect::{PostgresDialect, unseen};
use crate::database::sql::Packing;
use crate::database::{Dense, Dialect, Part, Sql, Sweep, render, sql};
use crate::model::{Column, Table, Value};

/// `DELETE` has no `NOWAIT`, and locking the rows beforehand would add a fifth to its cost. The limit must leave time
/// to wait for another backend that is extending the archive.
///
/// Its rows are found by their keys whatever those are, so one plan serves every chunk. That can stay so to the end
/// of the transaction, which touches only single rows of the catalog.
pub const SETTINGS: &str = "SET LOCAL lock_timeout = '50ms'; SET LOCAL plan_cache_mode = force_generic_plan;";

/// Deleting a row that has changed since the snapshot is then an error. So is this statement if it follows a query, which
/// ensures that the snapshot is newer than the locks that were taken before it.
pub const ONE_SNAPSHOT: &str = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;";

/// The sweep has taken every key if each of them counts every key.
pub fn statements(dialect: &PostgresDialect, sweep: Sweep<'_>, one_snapshot: bool) -> Vec<Sql> {
    let Sweep { table, columns, keys, test, insert } = sweep;
    let (from, name) = (dialect.from(table), dialect.quote(&table.name.name));
    let stretch = Dense::of(columns, keys).map(|dense| Stretch::new(dialect, table, &columns[0], &dense));
    let passing = match &stretch {
        Some(stretch) => stretch.keys_that(test),
        None => sql![dialect.among(table, columns, keys), " AND ", render::opaque(test)],
    };
    let delete = |rows: Sql| sql!["DELETE FROM ", &from, " WHERE ", rows];
    let numbered = |n: Sql, rows: Sql| sql![&name, " AS (SELECT *, ", n, " AS _rv_n FROM ", rows, ") "];
    match (insert, stretch) {
        // Going along the index twice costs less than putting the deleted rows aside for the insert. The delete needs
        // no test: it sees the same rows, so if both count every key it has removed just what was copied.
        (Some(insert), Some(stretch)) if one_snapshot => {
            let removal = delete(stretch.keys_that("true".into()));
            vec![sql!["WITH ", numbered(stretch.place, sql![&from, " WHERE ", passing]), insert], removal]
        }
        (Some(insert), stretch) => {
            let n = stretch.map_or("row_number() OVER ()".into(), |stretch| stretch.place);
            let gone = numbered(n, sql!["_rv_gone AS ", &name]);
            vec![sql!["WITH _rv_gone AS (", delete(passing), " RETURNING *), ", gone, insert]]
        }
        (None, _) => {
            let values = Sql::join(table.columns.iter().map(|column| dialect.read(table, column)), ", ");
            vec![sql![delete(passing), " RETURNING ", values]]
        }
    }
}

/// The stretch of an index that dense keys lie in.
struct Stretch {
    range: Sql,
    /// For a row in the range, its place among the keys, or else 0.
    place: Sql,
}

impl Stretch {
    fn new(dialect: &PostgresDialect, table: &Table, column: &Column, dense: &Dense) -> Self {
        let places = dense.present().iter().scan(0, |count, &present| {
            *count += i64::from(present);
            Some(if present { *count } else { 0 })
        });
        let places = unseen(Part::Packed(places.collect(), Packing::Bigint), "bigint");
        let offset = sql![dialect.column(table, &column.name), " - ", Value::Int(*dense.range().start())];
        Self { range: dialect.within(table, column, &dense.range()), place: sql!["(", places, ")[", offset, " + 1]"] }
    }

    /// The planner may try the second part on any row, and outside the range the place could overflow.
    fn keys_that(&self, test: Sql) -> Sql {
        let is_key = sql!["CASE WHEN ", &self.range, " THEN ", &self.place, " > 0 END"];
        sql![&self.range, " AND ", render::opaque(sql![is_key, " AND ", test])]
    }
}
