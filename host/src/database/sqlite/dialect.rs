//! SQLite's SQL. `CROSS JOIN` fixes the order of a join, which is how a set comes to drive it.

use anyhow::Result;

use super::types::{self, Affinity};
use crate::database::{Cargo, Dialect, Lock, Own, Part, Picked, Reach, Sql, ddl, render, sql};
use crate::model::{Column, Condition, Key, Kind, Table, TableName, Value};

pub struct SqliteDialect;

/// A `SELECT` of equally long lists, as columns of these quoted names.
pub fn select_lists(lists: impl IntoIterator<Item = (String, Vec<Value>)>) -> Sql {
    let mut rows = 0;
    let items = lists.into_iter().map(|(name, values)| {
        rows = values.len() as i64;
        sql!["_rv_at(", Part::List(values.into()), ", value) AS ", name]
    });
    sql!["SELECT ", Sql::join(items, ", "), " FROM generate_series(0, ", Value::Int(rows - 1), ")"]
}

impl SqliteDialect {
    /// The rowid, or the primary key of a table that has none.
    fn address_columns(&self, table: &Table) -> Vec<String> {
        match (&table.row_id[..], table.indexes.first()) {
            ([], Some(index)) if index.primary => index.columns.iter().map(|name| self.column(table, name)).collect(),
            (row_id, _) => vec![self.column(table, row_id.first().map_or("rowid", |column| &column.name))],
        }
    }

    /// Pairs of an expression on the table and the column of `_rv_set` that it equals.
    fn address_pairs(&self, table: &Table) -> Vec<(String, String)> {
        let mut pairs: Vec<_> =
            self.address_columns(table).into_iter().zip((0..).map(|n| format!("_rv_set._rv_address_{n}"))).collect();
        if table.row_id.is_empty() {
            // A primary key may tell apart values that its column's own collation takes for equal.
            let exact = pairs.clone().into_iter().map(|(column, set)| (format!("{column} COLLATE BINARY"), set));
            pairs.extend(exact);
        }
        pairs
    }

    fn at_address(&self, table: &Table) -> Sql {
        Sql::join(self.address_pairs(table).iter().map(|(column, set)| format!("{column} = {set}")), " AND ")
    }

    fn set(&self, picked: &Picked<'_>, cargo: &[Cargo]) -> Sql {
        let addresses = (0..self.address_columns(picked.table).len())
            .map(|n| (format!("_rv_address_{n}"), picked.addresses.iter().map(|address| address[n].clone()).collect()));
        sql!["(", select_lists(addresses.chain(self.lists(cargo))), ") AS _rv_set"]
    }

    fn lists(&self, cargo: &[Cargo]) -> impl Iterator<Item = (String, Vec<Value>)> {
        cargo.iter().map(|cargo| (self.quote(&cargo.column.name), cargo.values.clone()))
    }
}

impl Dialect for SqliteDialect {
    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    fn table(&self, table: &TableName) -> String {
        self.quote(&table.name)
    }

    fn from(&self, table: &Table) -> String {
        self.table(&table.name)
    }

    fn same_column(&self, a: &str, b: &str) -> bool {
        a.eq_ignore_ascii_case(b)
    }

    fn read(&self, table: &Table, column: &Column) -> Sql {
        self.column(table, &column.name).into()
    }

    fn row_size(&self, table: &Table) -> Sql {
        // `octet_length` reads only the row's header. Groups keep a wide table's sum shallow.
        let long = table.columns.iter().filter(|column| !matches!(column.kind, Kind::Bool | Kind::Int | Kind::Float));
        let sizes: Vec<_> =
            long.map(|column| format!(" + ifnull(octet_length({}), 0)", self.column(table, &column.name))).collect();
        let groups = sizes.chunks(100).map(|group| format!(" + (0{})", group.concat()));
        sql![format!("({}", 8 * table.columns.len()), Sql::join(groups, ""), ")"]
    }

    fn address(&self, table: &Table) -> Vec<Sql> {
        self.address_columns(table).into_iter().map(Sql::from).collect()
    }

    fn lock(&self, _: &Table, _: Lock) -> Sql {
        Sql::default()
    }

    fn condition(&self, table: &Table, condition: &Condition) -> Result<Sql> {
        render::condition(self, table, condition)
    }

    fn among(&self, table: &Table, columns: &[Column], keys: &[Key]) -> Sql {
        render::among(self, table, columns, keys)
    }

    fn after(&self, table: &Table, columns: &[Column], key: &Key) -> Sql {
        render::after(self, table, columns, key)
    }

    fn picked(&self, picked: &Picked<'_>) -> Reach {
        let (table, set) = (picked.table, self.set(picked, &picked.cargo));
        Reach::through_set(self, picked, sql![set, " CROSS JOIN ", self.from(table), " ON ", self.at_address(table)])
    }

    fn children(&self, parents: Sql, child: &Table, links: &[(Column, Column)]) -> Sql {
        let sides = |(parent, link): &(Column, Column)| {
            (format!("_rv_parent.{}", self.quote(&parent.name)), self.column(child, &link.name))
        };
        // The parent stands on the left, so that its collation decides.
        let equal = |pair: &(Column, Column)| match (
            Affinity::of(&pair.0.sql_type),
            Affinity::of(&pair.1.sql_type),
            sides(pair),
        ) {
            // A foreign key reads a number as the text that its parent would store. The second test is for the index.
            (Affinity::Text, Affinity::Numeric | Affinity::Real | Affinity::None, (parent, link)) => {
                format!("{parent} = +{link} AND ({parent} = {link} OR {link} = +CAST({parent} AS NUMERIC))")
            }
            (_, _, (parent, link)) => format!("{parent} = {link}"),
        };
        let mut on: Vec<String> = links.iter().map(equal).collect();
        // A number equals '7' and '07' alike, which no index of a text or untyped column can find.
        let mixed = |(parent, link): &&(Column, Column)| {
            Affinity::of(&parent.sql_type).is_numeric() && !Affinity::of(&link.sql_type).is_numeric()
        };
        if links.iter().any(|link| mixed(&link)) {
            let names: Vec<String> = links.iter().map(|(_, link)| link.name.clone()).collect();
            if child.references.iter().any(|key| key.columns == names) || !child.is_indexed(&names) {
                // One scan of the child, not one for each parent. LIMIT keeps the parents apart, to be indexed.
                let parents = sql!["(SELECT * FROM (", parents, ") LIMIT -1 OFFSET 0) AS _rv_parent"];
                return sql![self.from(child), " CROSS JOIN ", parents, " ON ", on.join(" AND ")];
            }
            // Where no foreign key promises more, a link is a number in its plain spelling.
            let spelled = links.iter().filter(mixed).map(sides);
            on.extend(spelled.map(|(parent, link)| format!("{link} IN (+{parent}, {parent} || '')")));
        }
        sql!["(", parents, ") AS _rv_parent CROSS JOIN ", self.from(child), " ON ", on.join(" AND ")]
    }

    fn values(&self, columns: &[Cargo]) -> Sql {
        sql!["(", select_lists(self.lists(columns)), ") AS _rv_set"]
    }

    fn delete(&self, picked: &Picked<'_>) -> Sql {
        let (columns, set): (Vec<_>, Vec<_>) = self.address_pairs(picked.table).into_iter().unzip();
        let (table, columns, set) = (self.from(picked.table), columns.join(", "), set.join(", "));
        sql![format!("DELETE FROM {table} WHERE ({columns}) IN (SELECT {set} FROM "), self.set(picked, &[]), ")"]
    }

    fn update(&self, picked: &Picked<'_>, assignments: &[(&Column, Sql)]) -> Sql {
        let (set, at_address) = (self.set(picked, &picked.cargo), self.at_address(picked.table));
        sql!["UPDATE OR ABORT ", render::set_from(self, picked.table, assignments, set, at_address)]
    }

    fn insert(&self, table: &Table, columns: &[&Column], select: Sql) -> Sql {
        let columns = ddl::names(self, columns.iter().map(|column| &column.name));
        sql![format!("INSERT OR ABORT INTO {} ({columns}) ", self.from(table)), select]
    }

    fn convert(&self, value: Sql, _: &Column, _: &Column) -> Sql {
        value
    }

    fn as_held(&self, value: Sql, column: &Column) -> Sql {
        let number = sql!["CAST(", &value, " AS NUMERIC)"];
        let held = match Affinity::of(&column.archive_type) {
            Affinity::Text => sql!["CAST(", value, " AS TEXT)"],
            // The comparison turns text into a number only where a column would.
            Affinity::Numeric | Affinity::Real => sql!["iif(", &number, " = ", &value, ", ", &number, ", ", value, ")"],
            Affinity::None => value,
        };
        sql![held, render::collate(column)]
    }

    fn fits(&self, value: Sql, from: &Column, to: &Column) -> Sql {
        // An archive type has the true affinity even of a STRICT table's ANY.
        match Affinity::of(&to.archive_type) {
            same if same == Affinity::of(&from.archive_type) => "1".into(),
            Affinity::Real => sql!["(typeof(", &value, ") <> 'integer' OR CAST(", &value, " AS REAL) = ", value, ")"],
            Affinity::Text => {
                sql!["(typeof(", &value, ") <> 'real' OR CAST(CAST(", &value, " AS TEXT) AS REAL) = ", value, ")"]
            }
            Affinity::Numeric | Affinity::None => "1".into(),
        }
    }

    fn widens(&self, narrow: &str, wide: &str) -> bool {
        [Affinity::of(narrow), Affinity::None].contains(&Affinity::of(wide))
    }

    fn own_column(&self, name: &str, own: Own) -> Column {
        let (kind, declared) = match own {
            Own::Serial => (Kind::Int, types::SERIAL),
            Own::Int => (Kind::Int, "INTEGER"),
            Own::Name | Own::Text => (Kind::Text, "TEXT"),
            Own::Time => (Kind::Timestamp, "TIMESTAMP"),
        };
        let (name, sql_type, archive_type) = (name.to_owned(), declared.to_owned(), declared.to_owned());
        Column { name, kind, sql_type, archive_type, nullable: true, loose: kind != Kind::Int, ..Column::default() }
    }
}
