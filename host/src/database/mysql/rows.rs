//! Sets of rows: their addresses, the rows at some addresses, and the children of some rows.
//!
//! A set is sent as a table value constructor that drives a join, so the server makes one lookup
//! for each row and touches no other, however small the table and whatever its statistics say.

use std::collections::HashSet;

use super::dialect::{MySqlDialect, NamedIndex, collated, force, is_marked, quote, survives};
use super::types::{Shape, Type};
use super::{statement, terms};
use crate::database::{Cargo, Dense, Dialect, Part, Picked, Reach, Sql, render, sql};
use crate::model::{Column, Key, Table, Value};

/// Makes the server compute a derived table once and index it, rather than merge it into the join.
const MATERIALIZE: &str = " LIMIT 18446744073709551615";

/// From this many rows on, it pays to read or delete by integer keys without a join.
const MANY: usize = 100;

/// The primary key, or a unique one that is never NULL.
fn key(table: &Table) -> Option<Vec<&Column>> {
    let names = table.key().filter(|names| table.identifies(names))?;
    names.iter().map(|name| table.column(name)).collect()
}

/// Of a table with no key: the first column of each index, to find the rows among which to look.
fn leads(table: &Table) -> Vec<&Column> {
    table.columns.iter().filter(|column| table.is_indexed(std::slice::from_ref(&column.name))).collect()
}

/// Of a table with no key: what tells a row from all that are not stored alike.
fn digest(dialect: &MySqlDialect, table: &Table) -> Sql {
    let fields = table.columns.iter().filter(|column| !column.generated).map(|column| {
        let bytes = sql!["CAST(", dialect.read(table, column), " AS BINARY)"];
        match Type::of(column).shape {
            // A string past `max_allowed_packet` would turn into NULL.
            Shape::Long { .. } | Shape::Json | Shape::Packed => sql!["COALESCE(SHA2(", bytes, ", 256), '-')"],
            _ => sql!["COALESCE(HEX(", bytes, "), '-')"],
        }
    });
    sql!["UNHEX(SHA2(CONCAT_WS(',', ", Sql::join(fields, ", "), "), 256))"]
}

pub(super) fn address(dialect: &MySqlDialect, table: &Table) -> Vec<Sql> {
    let read = |column: &Column| dialect.read(table, column);
    let mut address: Vec<Sql> = match key(table) {
        Some(key) => key.into_iter().map(read).collect(),
        None => std::iter::once(digest(dialect, table)).chain(leads(table).into_iter().map(read)).collect(),
    };
    address.extend(referenced_entries(dialect, table));
    address
}

/// Items that are always 0, and lock the row's entry in each secondary index that a foreign key
/// points at. A new child waits for that entry alone, and a lock on the row does not cover it.
fn referenced_entries(dialect: &MySqlDialect, table: &Table) -> Vec<Sql> {
    let entry = |index: &NamedIndex| {
        let keys = table.referenced_by.iter().map(|key| &key.references);
        let columns = keys.filter(|columns| index.columns.starts_with(columns)).min_by_key(|columns| columns.len())?;
        let same = columns.iter().map(|name| format!("_rv_entry.{} = {}", quote(name), dialect.column(table, name)));
        let from = format!("{} AS _rv_entry{}", dialect.from(table), force([index]));
        Some(sql!["(SELECT COUNT(*) < 0 FROM ", from, " WHERE ", Sql::join(same, " AND "), statement::same_lock(), ")"])
    };
    // A key on the whole primary key is checked there, even if another index starts the same way.
    let primary = table.indexes.iter().find(|index| index.primary).map(|index| &index.columns);
    if table.referenced_by.iter().all(|key| Some(&key.references) == primary) {
        return Vec::new();
    }
    dialect.indexes(table).iter().filter(|index| index.name != "PRIMARY").filter_map(entry).collect()
}

/// Many rows with dense integer keys, as a range. A string with a place for each number of the range
/// tells whether it is picked, and another its cargo. The statement must not lock the table's rows.
pub(super) fn in_one_scan(dialect: &MySqlDialect, picked: &Picked<'_>) -> Option<Reach> {
    let Picked { table, addresses, cargo } = picked;
    let [column] = key(table).filter(|_| addresses.len() >= MANY)?[..] else { return None };
    let dense = Dense::of(std::slice::from_ref(column), addresses.iter().copied())
        .filter(|_| matches!(Type::of(column).shape, Shape::Int { .. }))?;
    let low = *dense.range().start();
    let offset = format!("(CAST({} AS SIGNED) - ({low}))", dialect.column(table, &column.name));
    let place = |places: String, width: usize| format!("SUBSTRING(_binary'{places}', {offset} * {width} + 1, {width})");
    let lookup = |cargo: &Cargo| {
        let ints = cargo.ints()?;
        let least = *ints.iter().min()?;
        let spread = ints.iter().max()?.checked_sub(least)?;
        let Some(width) = spread.checked_ilog10().map(|log| log as usize + 1) else {
            return Some(Value::Int(least).into());
        };
        let mut above = vec![0; dense.present().len()];
        for (address, int) in addresses.iter().zip(ints) {
            above[(address[0].int()? - low) as usize] = int - least;
        }
        let places = above.iter().map(|above| format!("{above:0width$}")).collect();
        Some(format!("({least} + CAST({} AS SIGNED))", place(places, width)).into())
    };
    let cargo = cargo.iter().map(lookup).collect::<Option<_>>()?;
    let is_picked = place(dense.present().iter().map(|&present| if present { '1' } else { '0' }).collect(), 1);
    let table_by_key = sql![dialect.from(table), dialect.force_index(table, &[column])];
    let range = render::within(dialect, table, column, &dense.range());
    let from = sql!["(SELECT 1) AS _rv_set STRAIGHT_JOIN ", table_by_key, " ON ", range, " AND ", is_picked, " = '1'"];
    Some(Reach { from, cargo })
}

/// A `FROM` clause of the picked rows joined to their cargo, which goes by `_rv_set.<name>`.
pub(super) fn joined(dialect: &MySqlDialect, picked: &Picked<'_>) -> Sql {
    let Picked { table, addresses, cargo } = picked;
    let part =
        |n: usize, of| Series { name: format!("_rv_a{n}"), of, values: addresses.iter().map(|row| &row[n]).collect() };
    let set =
        |parts: Vec<Series<'_>>| values(dialect, parts.into_iter().chain(cargo.iter().map(Series::from)).collect());
    if let Some(key) = key(table) {
        let set = set(key.iter().enumerate().map(|(n, column)| part(n, Type::of(column))).collect());
        return sql![set, by_key(dialect, table, &key, "_rv_set")];
    }

    // Here the table drives, so that a thousand children of one parent are read once and not once for each.
    let leads = leads(table);
    let mut tests = vec![sql!["_rv_set._rv_a0 = ", digest(dialect, table)], dialect.uncovered(table).into()];
    for (n, lead) in leads.iter().enumerate() {
        let distinct: HashSet<&Value> = addresses.iter().map(|row| &row[n + 1]).collect();
        let keys: Vec<Key> = distinct.into_iter().map(|value| vec![value.clone()]).collect();
        tests.push(terms::among(dialect, table, std::slice::from_ref(lead), &keys));
    }
    let set = set(vec![part(0, Type::parse("binary(32)"))]);
    // Any other index could lead past rows that were not picked, and wait for their locks.
    let pinpoints = |index: &&NamedIndex| {
        let lead = leads.iter().position(|lead| index.columns == [lead.name.as_str()]);
        table.indexes.iter().any(|own| own.unique && own.columns == index.columns)
            && lead.is_some_and(|n| addresses.iter().all(|row| !row[n + 1].is_null()))
    };
    let indexes = dialect.indexes(table);
    let hint = indexes.iter().find(pinpoints).map_or_else(|| force(&indexes), |index| force([index]));
    sql![dialect.from(table), hint, " STRAIGHT_JOIN ", set, " ON ", render::all(tests)]
}

/// A join notes its rows and then finds each again to delete it, which a plain filter does in one go.
pub(super) fn delete(dialect: &MySqlDialect, picked: &Picked<'_>) -> Sql {
    let (table, from) = (picked.table, dialect.from(picked.table));
    if let Some([column]) = key(table).as_deref()
        && matches!(Type::of(column).shape, Shape::Int { .. })
        && picked.addresses.len() >= MANY
        // A table that is all key may be scanned whatever the statement says.
        && table.columns.len() > 1
        && let Some(mut ints) = picked.addresses.iter().map(|address| address[0].int()).collect::<Option<Vec<i64>>>()
    {
        ints.sort_unstable();
        ints.dedup();
        let (name, count) = (dialect.column(table, &column.name), ints.len());
        let (low, high) = (ints[0], ints[count - 1]);
        // Every row of an unbroken run is picked, and the limit ends the scan before the next one.
        if high.abs_diff(low) == count as u64 - 1 {
            let run = format!("{name} BETWEEN {low} AND {high} ORDER BY {name} LIMIT {count}");
            return sql![format!("DELETE FROM {from} WHERE {run}")];
        }
        let keys = Part::List(ints.into_iter().map(Value::Int).collect());
        let (force_index, uncovered) = (dialect.force_index(table, &[column]), dialect.uncovered(table));
        return sql![format!("DELETE {from} FROM {from}{force_index} WHERE {uncovered} AND {name} IN ("), keys, ")"];
    }
    sql!["DELETE ", from, " FROM ", joined(dialect, picked)]
}

/// Joins the rows of `table` whose key stands in `driver` as `_rv_a0`, `_rv_a1` and so on.
fn by_key(dialect: &MySqlDialect, table: &Table, key: &[&Column], driver: &str) -> Sql {
    let same = key
        .iter()
        .enumerate()
        .map(|(n, column)| format!("{} = {driver}._rv_a{n}", dialect.column(table, &column.name)));
    let is_key = |index: &&NamedIndex| index.columns.iter().eq(key.iter().map(|column| &column.name));
    let force_index = force(dialect.indexes(table).iter().find(is_key));
    sql![" STRAIGHT_JOIN ", dialect.from(table), force_index, " ON ", Sql::join(same, " AND ")]
}

pub(super) fn children(dialect: &MySqlDialect, parents: Sql, child: &Table, links: &[(Column, Column)]) -> Sql {
    let on = render::all(links.iter().map(|(parent, column)| link(dialect, parent, child, column)).collect());
    let force_index = dialect.force_index(child, &links.iter().map(|(_, column)| column).collect::<Vec<_>>());
    if !force_index.is_empty() {
        return sql!["(", parents, ") AS _rv_parent STRAIGHT_JOIN ", dialect.from(child), force_index, " ON ", on];
    }

    // With no index the child is scanned, once. A derived table takes no locks, so it finds the
    // keys, and only those rows are locked. There is no foreign key either, for it has an index.
    let parents = sql!["(SELECT * FROM (", parents, ") AS _rv_parents", MATERIALIZE, ") AS _rv_parent"];
    let scan = sql![parents, " JOIN ", dialect.from(child), " ON ", &on];
    let Some(key) = key(child) else { return scan };
    let found =
        key.iter().enumerate().map(|(n, column)| format!("{} AS _rv_a{n}", dialect.column(child, &column.name)));
    let found = sql!["(SELECT _rv_parent.*, ", Sql::join(found, ", "), " FROM ", scan, MATERIALIZE, ") AS _rv_parent"];
    sql![found, by_key(dialect, child, &key, "_rv_parent"), " AND ", on]
}

/// A foreign key joins columns of one type. A relation without one may join any two, and then the
/// parent's value is given the child's type, for its index, and must survive that.
fn link(dialect: &MySqlDialect, parent: &Column, child: &Table, column: &Column) -> Sql {
    let (from, to) = (Type::of(parent), Type::of(column));
    let (value, name) = (sql![format!("_rv_parent.{}", quote(&parent.name))], dialect.column(child, &column.name));
    let mut tests =
        vec![sql![&name, " = ", if from.text == to.text { value.clone() } else { collated(value.clone(), &to) }]];
    if from.text.is_some() && from.text != to.text {
        tests.push(sql![collated(name.into(), &from), " = ", &value]);
        tests.extend(to.text.map(|(charset, _)| survives(&value, charset)));
    }
    render::all(tests)
}

/// One column of a set.
pub(super) struct Series<'a> {
    name: String,
    of: Type<'a>,
    values: Vec<&'a Value>,
}

impl<'a> From<&'a Cargo> for Series<'a> {
    fn from(cargo: &'a Cargo) -> Self {
        Self { name: cargo.column.name.clone(), of: Type::of(&cargo.column), values: cargo.values.iter().collect() }
    }
}

pub(super) fn values(dialect: &MySqlDialect, columns: Vec<Series<'_>>) -> Sql {
    let names = || (0..columns.len()).map(|n| format!("c{n}"));
    let count = columns.first().map_or(0, |column| column.values.len());
    let literal = |column: &Series<'_>, row: usize| match column.values[row] {
        Value::Text(text) if is_cut(&column.of, text) => {
            statement::reject(&format!("a value for {} is too long or too fine for its type", column.name))
        }
        value => terms::exact(&column.of, value),
    };
    let rows = (0..count).map(|row| Sql::join(columns.iter().map(|column| literal(column, row)), ","));
    let heading =
        || sql!["SELECT ", Sql::join(names().map(|name| format!("NULL AS {name}")), ", "), " FROM DUAL WHERE FALSE"];
    let sent = match (count, dialect.server.mariadb) {
        (0, _) => sql!["(", heading(), ") AS _rv_sent"],
        (_, true) => sql!["(", heading(), " UNION ALL VALUES (", Sql::join(rows, "),("), ")) AS _rv_sent"],
        (_, false) => {
            sql!["(VALUES ROW(", Sql::join(rows, "),ROW("), ")) AS _rv_sent (", Sql::join(names(), ", "), ")"]
        }
    };
    // No cast that could cut: a value that does not fit must reach the column that will reject it.
    let typed = columns.iter().zip(names()).map(|(column, name)| {
        let value = match column.of.shape {
            Shape::Bit { .. } => sql![format!("CAST({name} AS UNSIGNED)")],
            _ => recoded(&name, &column.of),
        };
        sql![value, " AS ", quote(&column.name)]
    });
    sql!["(SELECT ", Sql::join(typed, ", "), " FROM ", sent, ") AS _rv_set"]
}

/// The column `name` of a set, in the character set and collation of `to`.
fn recoded(name: &str, to: &Type<'_>) -> Sql {
    let Some((charset, _)) = to.text.filter(|(charset, _)| *charset != "utf8mb4") else {
        return collated(name.into(), to);
    };
    // MySQL puts `?` for a missing character without a word, so a sum is made to overflow.
    let checked =
        sql!["CONVERT(IF(~0 + (1 - (", survives(&name.into(), charset), format!(")), {name}, NULL) USING {charset})")];
    let raw = format!("CONVERT(UNHEX(SUBSTRING({name}, 2)) USING {charset})");
    match to.lossy_charset() {
        Some(_) => collated(sql![format!("IF({}, {raw}, ", is_marked(name)), checked, ")"], to),
        None => collated(checked, to),
    }
}

/// Even in strict mode the server drops excess blanks and rounds fractions, with no error.
fn is_cut(of: &Type<'_>, text: &str) -> bool {
    let fraction = || {
        let digits = text.trim_end_matches("+00").split_once('.').map_or("", |(_, digits)| digits);
        digits.trim_end_matches('0').len() as u64
    };
    match of.shape {
        Shape::Short { length, .. } => text.len() as u64 > length && text.chars().count() as u64 > length,
        Shape::Int { .. } => fraction() > 0,
        Shape::Decimal { scale: digits, .. } | Shape::Moment(digits) | Shape::Time(digits) => fraction() > digits,
        Shape::Date => text.get(10..).is_some_and(|time| time.contains(|digit| ('1'..='9').contains(&digit))),
        _ => false,
    }
}
