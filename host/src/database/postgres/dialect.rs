//! PostgreSQL's SQL.

use std::sync::Arc;

use anyhow::Result;

use super::types::{self, is_numeric, is_temporal, unlimited};
use super::wire;
use crate::database::sql::Packing;
use crate::database::{Cargo, Dialect, Lock, Own, Part, Picked, Reach, Sql, ddl, render, sql};
use crate::model::{Column, Condition, Key, Kind, Table, TableName, Value};

pub struct PostgresDialect {
    pub schema: String,
    /// The database's encoding is UTF-8.
    pub unicode: bool,
}

/// `ctid`, and `tableoid` to tell partitions apart.
pub fn row_id(partitioned: bool) -> Vec<Column> {
    let column = |(name, of_type): (&str, &str)| Column {
        name: name.to_owned(),
        sql_type: of_type.to_owned(),
        archive_type: of_type.to_owned(),
        ..Column::default()
    };
    [("ctid", "tid"), ("tableoid", "oid")].into_iter().take(1 + usize::from(partitioned)).map(column).collect()
}

/// A value as the server reads it for that column.
pub fn spelled(column: &Column, value: &Value) -> Value {
    match value {
        Value::Int(tid) if column.sql_type == "tid" => wire::tid_text(*tid).into(),
        other => other.clone(),
    }
}

pub fn list<'a>(column: &Column, values: impl IntoIterator<Item = &'a Value>) -> Part {
    let values: Vec<&Value> = values.into_iter().collect();
    let packing = match &*unlimited(column) {
        "tid" => Some(Packing::Tid),
        "bigint" | "integer" | "smallint" => Some(Packing::Bigint),
        _ => None,
    };
    let packed = |packing| Some(Part::Packed(values.iter().map(|value| value.int()).collect::<Option<_>>()?, packing));
    packing.and_then(packed).unwrap_or_else(|| Part::List(values.iter().map(|value| spelled(column, value)).collect()))
}

/// An array whose length the planner cannot see, so that it expects a few rows and looks each up.
/// Told of a thousand, it would scan any table of middling size instead, and again for each chunk.
pub fn unseen(list: Part, of_type: &str) -> Sql {
    sql!["(SELECT ", list, format!("::{of_type}[])::{of_type}[]")]
}

pub fn cast(value: Sql, of_type: &str) -> Sql {
    sql!["CAST(", value, format!(" AS {of_type})")]
}

impl PostgresDialect {
    pub fn schema_of<'a>(&'a self, table: &'a TableName) -> &'a str {
        table.schema.as_deref().unwrap_or(&self.schema)
    }

    pub fn name(&self, schema: String, name: String) -> TableName {
        TableName { schema: (schema != self.schema).then_some(schema), name }
    }

    /// The table with its partitions and without its heirs.
    pub fn reach(&self, table: &Table) -> String {
        format!("{}{}", if table.partitioned { "" } else { "ONLY " }, self.table(&table.name))
    }

    /// A `SELECT` of equally long lists, as columns of these quoted names.
    pub fn select_lists<'a>(&self, lists: impl IntoIterator<Item = (String, &'a Column, Part)>) -> Sql {
        let (mut items, mut arrays, mut names) = (Vec::new(), Vec::new(), Vec::new());
        for (n, (name, column, list)) in lists.into_iter().enumerate() {
            let of_type = unlimited(column);
            // Not every type has an array, or one that is written with commas.
            let direct = matches!(&*of_type, "tid" | "oid" | "integer" | "bigint");
            items.push(format!("CAST(_rv_{n} AS {of_type}) AS {name}"));
            arrays.push(unseen(list, if direct { &of_type } else { "text" }));
            names.push(format!("_rv_{n}"));
        }
        let (items, names) = (items.join(", "), names.join(", "));
        sql![format!("SELECT {items} FROM unnest("), Sql::join(arrays, ", "), format!(") AS _rv_lists({names})")]
    }

    fn lists<'a>(&self, cargo: &'a [Cargo]) -> impl Iterator<Item = (String, &'a Column, Part)> {
        cargo.iter().map(|Cargo { column, values }| (self.quote(&column.name), column, list(column, values)))
    }

    fn set(&self, picked: &Picked<'_>, cargo: &[Cargo]) -> Sql {
        let columns = row_id(picked.table.partitioned);
        let addresses = columns.iter().enumerate().map(|(n, column)| {
            (format!("_rv_{}", column.name), column, list(column, picked.addresses.iter().map(|address| &address[n])))
        });
        sql!["(", self.select_lists(addresses.chain(self.lists(cargo))), ") AS _rv_set"]
    }

    /// One scan for all the addresses, where a join would start one for each. A row finds its cargo
    /// by a binary search of them, and only an array of plain integers then gives it at once.
    fn picked_in_one_scan(&self, picked: &Picked<'_>) -> Option<Reach> {
        let Picked { table, addresses, cargo } = picked;
        if table.partitioned {
            return None;
        }
        let tids: Vec<i64> = addresses.iter().map(|address| address[0].int()).collect::<Option<_>>()?;
        let mut order: Vec<usize> = (0..tids.len()).collect();
        order.sort_by_key(|&n| tids[n]);
        let in_order = |ints: &[i64]| order.iter().map(|&n| ints[n]).collect::<Arc<[i64]>>();
        let (ctid, tids) = (self.column(table, "ctid"), unseen(Part::Packed(in_order(&tids), Packing::Tid), "tid"));
        let place = sql!["width_bucket(", &ctid, ", ", &tids, ")"];
        let lookup = |cargo: &Cargo| {
            let ints = in_order(&cargo.ints().filter(|_| cargo.column.sql_type == "bigint")?);
            let rises_by = |step: i64| ints.windows(2).all(|pair| pair[0].checked_add(step) == Some(pair[1]));
            let first = Value::Int(*ints.first()?);
            Some(match (rises_by(0), rises_by(1)) {
                (true, _) => first.into(),
                (_, true) => sql!["(", &place, " - 1 + ", first, ")"],
                _ => sql!["(", unseen(Part::Packed(ints, Packing::Bigint), "bigint"), ")[", &place, "]"],
            })
        };
        let cargo = cargo.iter().map(lookup).collect::<Option<_>>()?;
        Some(Reach { from: sql![self.from(table), " JOIN (SELECT) AS _rv_set ON ", ctid, " = ANY(", tids, ")"], cargo })
    }

    fn at_address(&self, table: &Table) -> Sql {
        let equal = |name| sql![self.column(table, name), " = _rv_set._rv_", name];
        match table.partitioned {
            // Seen as a second selective test, it would have the planner expect a single row.
            true => sql![equal("ctid"), " AND ", render::opaque(equal("tableoid"))],
            false => equal("ctid"),
        }
    }
}

impl Dialect for PostgresDialect {
    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    fn table(&self, table: &TableName) -> String {
        format!("{}.{}", self.quote(self.schema_of(table)), self.quote(&table.name))
    }

    fn from(&self, table: &Table) -> String {
        self.reach(table)
    }

    fn same_column(&self, a: &str, b: &str) -> bool {
        a == b
    }

    fn read(&self, table: &Table, column: &Column) -> Sql {
        let name = self.column(table, &column.name).into();
        let of_type = unlimited(column);
        let binary = matches!(types::kind(&of_type), Kind::Bool | Kind::Int | Kind::Float | Kind::Bytes);
        if binary || types::is_string(&of_type) || matches!(&*of_type, "tid" | "oid") {
            name
        } else {
            cast(name, "text")
        }
    }

    fn row_size(&self, table: &Table) -> Sql {
        let size = |column: &Column| {
            let name = self.column(table, &column.name);
            // Neither fetches a value that is stored out of line. Only the first sees through compression.
            match (column.kind, &*unlimited(column)) {
                (Kind::Bool | Kind::Int | Kind::Float | Kind::Decimal | Kind::Date | Kind::Timestamp, _) => None,
                (_, "text" | "character varying" | "bpchar" | "bytea") => Some(format!("octet_length({name})")),
                _ => Some(format!("pg_column_size({name})")),
            }
        };
        let sizes: String =
            table.columns.iter().filter_map(size).map(|size| format!(" + coalesce({size}, 0)")).collect();
        format!("({}::bigint{sizes})", 8 * table.columns.len()).into()
    }

    fn address(&self, table: &Table) -> Vec<Sql> {
        row_id(table.partitioned).iter().map(|column| self.read(table, column)).collect()
    }

    fn lock(&self, table: &Table, lock: Lock) -> Sql {
        let how = match lock {
            Lock::None => return Sql::default(),
            Lock::Wait => "",
            Lock::NoWait => " NOWAIT",
            Lock::Skip => " SKIP LOCKED",
        };
        sql![" FOR UPDATE OF ", self.quote(&table.name.name), how]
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
        self.picked_in_one_scan(picked).unwrap_or_else(|| {
            let (table, set) = (picked.table, self.set(picked, &picked.cargo));
            Reach::through_set(self, picked, sql![set, " JOIN ", self.from(table), " ON ", self.at_address(table)])
        })
    }

    fn children(&self, parents: Sql, child: &Table, links: &[(Column, Column)]) -> Sql {
        let equal = |(key, link): &(Column, Column)| {
            let (parent, own) = (sql!["_rv_parent.", self.quote(&key.name)], sql![self.column(child, &link.name)]);
            let (key_type, link_type) = (unlimited(key), unlimited(link));
            let both = |is: fn(&Column) -> bool| is(key) && is(link);
            // Such as citext and a domain over it, which as text would not match in every letter case.
            let users_own = |column: &Column| column.archive_type == "text" && !types::is_string(&unlimited(column));
            let declared = child.references.iter().any(|key| key.columns.contains(&link.name));
            if key_type == link_type || both(is_numeric) || both(is_temporal) || (declared && both(users_own)) {
                sql![parent, " = ", own]
            } else if key_type == "bpchar" && types::is_string(&link_type) {
                sql![parent, " = ", cast(own, "bpchar")]
            } else if link_type == "bpchar" {
                sql![cast(parent, "text"), "::bpchar = ", own]
            } else {
                // Such as a column of text that names records of several tables.
                sql![cast(parent, "text"), " = ", cast(own, "text")]
            }
        };
        let on = Sql::join(links.iter().map(equal), " AND ");
        sql!["(", parents, ") AS _rv_parent JOIN ", self.from(child), " ON ", on]
    }

    fn values(&self, columns: &[Cargo]) -> Sql {
        sql!["(", self.select_lists(self.lists(columns)), ") AS _rv_set"]
    }

    fn delete(&self, picked: &Picked<'_>) -> Sql {
        let table = picked.table;
        let rows = match table.partitioned {
            true => sql![" USING ", self.set(picked, &[]), " WHERE ", self.at_address(table)],
            false => {
                let tids = list(&row_id(false)[0], picked.addresses.iter().map(|address| &address[0]));
                sql![" WHERE ctid = ANY(", unseen(tids, "tid"), ")"]
            }
        };
        sql!["DELETE FROM ", self.from(table), rows]
    }

    fn update(&self, picked: &Picked<'_>, assignments: &[(&Column, Sql)]) -> Sql {
        let (set, at_address) = (self.set(picked, &picked.cargo), self.at_address(picked.table));
        sql!["UPDATE ", render::set_from(self, picked.table, assignments, set, at_address)]
    }

    fn insert(&self, table: &Table, columns: &[&Column], select: Sql) -> Sql {
        let columns = ddl::names(self, columns.iter().map(|column| &column.name));
        sql![format!("INSERT INTO {} ({columns}) OVERRIDING SYSTEM VALUE ", self.table(&table.name)), select]
    }

    fn convert(&self, value: Sql, from: &Column, to: &Column) -> Sql {
        let (from_type, to_type) = (unlimited(from), unlimited(to));
        let is_number = |of_type: &str| matches!(types::kind(of_type), Kind::Int | Kind::Float | Kind::Decimal);
        if from_type == to_type {
            value
        } else if is_number(&from_type) && is_number(&to_type) && to_type != "numeric" {
            cast(value, &to_type)
        } else {
            // Every type has a text form, and a float's has all the digits that a direct cast drops.
            cast(cast(value, "text"), &to_type)
        }
    }

    fn as_held(&self, value: Sql, column: &Column) -> Sql {
        sql![cast(value, &unlimited(column)), render::collate(column)]
    }

    fn fits(&self, value: Sql, from: &Column, to: &Column) -> Sql {
        if from.sql_type == to.sql_type {
            return "true".into();
        }
        let value = cast(value, &unlimited(from));
        let converted = self.convert(value.clone(), from, to);
        let stored = cast(cast(converted.clone(), &to.sql_type), &unlimited(to));
        // Numbers and times are compared as such, since 1.5 fits as 1.50. Other types may have no `=`.
        let same = if is_numeric(from) || is_temporal(from) {
            sql![self.convert(stored, to, from), " = ", &value]
        } else if is_numeric(to) {
            sql![stored, " = ", converted]
        } else {
            sql![cast(stored, "text"), " = ", cast(converted, "text")]
        };
        sql!["CASE WHEN ", value, " IS NULL THEN true ELSE ", same, " END"]
    }

    fn widens(&self, narrow: &str, wide: &str) -> bool {
        types::widens(narrow, wide)
    }

    fn own_column(&self, name: &str, own: Own) -> Column {
        let of_type = match own {
            Own::Serial | Own::Int => "bigint",
            Own::Name | Own::Text => "text",
            Own::Time => "timestamp with time zone",
        };
        let serial = if own == Own::Serial { " GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY" } else { "" };
        Column {
            name: name.to_owned(),
            kind: types::kind(of_type),
            sql_type: format!("{of_type}{serial}"),
            archive_type: of_type.to_owned(),
            nullable: true,
            ..Column::default()
        }
    }
}
