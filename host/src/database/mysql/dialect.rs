//! The pieces of SQL that are MySQL's own.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;

use super::connection::Server;
use super::types::{Shape, Type};
use super::{rows, statement, terms};
use crate::database::{Cargo, Dialect, Lock, Own, Picked, Reach, Sql, render, sql};
use crate::model::{Column, Condition, Key, Kind, Table, TableName, Value};

/// Stands ahead of the bytes, in hex, of a text that would not come back from Unicode as it is.
/// It is a noncharacter, and a text that does start with it is marked too.
pub(super) const RAW_MARK: char = '\u{FFFF}';

/// An index that can find rows by value.
#[derive(Clone)]
pub(super) struct NamedIndex {
    pub name: String,
    pub columns: Vec<String>,
}

pub(super) struct MySqlDialect {
    pub server: Server,
    /// As each table was last described. A hint needs the names, which a `Table` does not have.
    indexes: Mutex<HashMap<TableName, Vec<NamedIndex>>>,
}

impl MySqlDialect {
    pub fn new(server: Server) -> Self {
        Self { server, indexes: Mutex::default() }
    }

    pub fn remember(&self, table: &TableName, indexes: Vec<NamedIndex>) {
        self.indexes.lock().unwrap_or_else(PoisonError::into_inner).insert(table.clone(), indexes);
    }

    pub fn indexes(&self, table: &Table) -> Vec<NamedIndex> {
        self.indexes.lock().unwrap_or_else(PoisonError::into_inner).get(&table.name).cloned().unwrap_or_default()
    }

    /// `FORCE INDEX` with the indexes that start with the most of these columns. Empty if none does.
    pub fn force_index(&self, table: &Table, columns: &[&Column]) -> String {
        let wanted = |name: &&String| columns.iter().any(|column| column.name == **name);
        let reach = |index: &NamedIndex| index.columns.iter().take_while(wanted).count();
        let indexes = self.indexes(table);
        let best = indexes.iter().map(reach).max().unwrap_or(0).max(1);
        force(indexes.iter().filter(|index| reach(index) == best))
    }

    /// Makes the statement go through an index of these columns.
    fn through(&self, table: &Table, columns: &[Column]) -> Sql {
        let force_index = self.force_index(table, &columns.iter().collect::<Vec<_>>());
        statement::through(&self.from(table), &force_index, &self.uncovered(table))
    }

    /// A test that is true, and reads a column that as few indexes as possible have. Even a forced
    /// index is scanned whole if it is small and has all that a statement reads.
    pub fn uncovered(&self, table: &Table) -> String {
        let in_index = |column: &Column, only_primary: bool| {
            table.indexes.iter().any(|index| (index.primary || !only_primary) && index.columns.contains(&column.name))
        };
        let is_large =
            |column: &Column| matches!(Type::of(column).shape, Shape::Long { .. } | Shape::Json | Shape::Packed);
        let rank = |column: &&Column| (in_index(column, true), in_index(column, false), is_large(column));
        let column = table.columns.iter().min_by_key(rank).map(|column| self.column(table, &column.name));
        format!("COALESCE(LENGTH({}), 0) >= 0", column.as_deref().unwrap_or("0"))
    }

    /// The collation that compares code points, and counts blanks at the end.
    pub fn exact_collation(&self) -> &'static str {
        if self.server.mariadb { "utf8mb4_nopad_bin" } else { "utf8mb4_0900_bin" }
    }
}

pub(super) fn force<'a>(indexes: impl IntoIterator<Item = &'a NamedIndex>) -> String {
    let names: Vec<String> = indexes.into_iter().map(|index| quote(&index.name)).collect();
    if names.is_empty() { String::new() } else { format!(" FORCE INDEX ({})", names.join(", ")) }
}

pub(super) fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// `value` in the character set and collation of `to`, if it has any.
pub(super) fn collated(value: Sql, to: &Type<'_>) -> Sql {
    match to.text {
        Some((charset, collation)) => {
            sql!["CONVERT(", value, format!(" USING {charset}) COLLATE {}", quote(collation))]
        }
        None => value,
    }
}

pub(super) fn is_marked(text: &str) -> String {
    format!("(CAST(LEFT({text}, 1) AS BINARY) = CAST('{RAW_MARK}' AS BINARY))")
}

/// True when `charset` has every character of `value`.
pub(super) fn survives(value: &Sql, charset: &str) -> Sql {
    let bytes = |text: Sql| sql!["CAST(CONVERT(", text, " USING utf8mb4) AS BINARY)"];
    sql![bytes(sql!["CONVERT(", value, format!(" USING {charset})")]), " <=> ", bytes(value.clone())]
}

impl Dialect for MySqlDialect {
    fn quote(&self, name: &str) -> String {
        quote(name)
    }

    fn table(&self, table: &TableName) -> String {
        match &table.schema {
            Some(schema) => format!("{}.{}", quote(schema), quote(&table.name)),
            None => quote(&table.name),
        }
    }

    fn from(&self, table: &Table) -> String {
        self.table(&table.name)
    }

    fn same_column(&self, a: &str, b: &str) -> bool {
        a.to_lowercase() == b.to_lowercase()
    }

    fn read(&self, table: &Table, column: &Column) -> Sql {
        let (name, of) = (self.column(table, &column.name), Type::of(column));
        sql![match (&of.shape, of.lossy_charset()) {
            // A `FLOAT` prints only six digits.
            (Shape::Float { .. }, _) => format!("CAST({name} AS DOUBLE)"),
            (Shape::Bit { .. }, _) => format!("CAST({name} AS UNSIGNED)"),
            _ if of.zerofill => format!("({name} + 0)"),
            (_, Some(charset)) => {
                let text = format!("CONVERT({name} USING utf8mb4)");
                let same = format!("CAST(CONVERT({text} USING {charset}) AS BINARY) = CAST({name} AS BINARY)");
                let marked = format!("CONVERT(CONCAT('{RAW_MARK}', HEX({name})) USING utf8mb4)");
                format!("IF({same} AND NOT {}, {text}, {marked})", is_marked(&text))
            }
            _ => name,
        }]
    }

    fn row_size(&self, table: &Table) -> Sql {
        let (mut fixed, mut size) = (0, String::new());
        for column in &table.columns {
            let measure = match Type::of(column).shape {
                Shape::Short { length: length @ ..=255, .. } => {
                    fixed += length / 2;
                    continue;
                }
                Shape::Short { .. } | Shape::Long { .. } | Shape::Packed => "LENGTH",
                Shape::Json => "JSON_STORAGE_SIZE",
                _ => {
                    fixed += 8;
                    continue;
                }
            };
            size += &format!("COALESCE({measure}({}), 0) + ", self.column(table, &column.name));
        }
        sql![format!("({size}{fixed})")]
    }

    fn address(&self, table: &Table) -> Vec<Sql> {
        rows::address(self, table)
    }

    fn lock(&self, _table: &Table, lock: Lock) -> Sql {
        statement::lock(lock).into()
    }

    fn condition(&self, table: &Table, condition: &Condition) -> Result<Sql> {
        terms::condition(self, table, condition)
    }

    fn among(&self, table: &Table, columns: &[Column], keys: &[Key]) -> Sql {
        sql![terms::among(self, table, columns, keys), self.through(table, columns)]
    }

    fn within(&self, table: &Table, column: &Column, range: &RangeInclusive<i64>) -> Sql {
        sql![render::within(self, table, column, range), self.through(table, std::slice::from_ref(column))]
    }

    fn after(&self, table: &Table, columns: &[Column], key: &Key) -> Sql {
        render::after(self, table, columns, key)
    }

    fn picked(&self, picked: &Picked<'_>) -> Reach {
        rows::in_one_scan(self, picked).unwrap_or_else(|| Reach::through_set(self, picked, rows::joined(self, picked)))
    }

    fn children(&self, parents: Sql, child: &Table, links: &[(Column, Column)]) -> Sql {
        rows::children(self, parents, child, links)
    }

    fn values(&self, columns: &[Cargo]) -> Sql {
        rows::values(self, columns.iter().map(rows::Series::from).collect())
    }

    fn delete(&self, picked: &Picked<'_>) -> Sql {
        rows::delete(self, picked)
    }

    fn update(&self, picked: &Picked<'_>, assignments: &[(&Column, Sql)]) -> Sql {
        let name = |column: &Column| self.column(picked.table, &column.name);
        let assigned = |column: &Column| assignments.iter().any(|(set, _)| set.name == column.name);
        // `ON UPDATE CURRENT_TIMESTAMP` spares a column that the statement sets.
        let clocks = picked.table.columns.iter().filter(|column| column.kind == Kind::Timestamp && !column.generated);
        let spared = clocks.filter(|column| !assigned(column)).map(|column| sql![name(column), " = ", name(column)]);
        let set = assignments.iter().map(|(column, value)| sql![name(column), " = ", value]).chain(spared);
        sql!["UPDATE ", rows::joined(self, picked), " SET ", Sql::join(set, ", ")]
    }

    fn insert(&self, table: &Table, columns: &[&Column], select: Sql) -> Sql {
        let names = Sql::join(columns.iter().map(|column| quote(&column.name)), ", ");
        sql!["INSERT INTO ", self.table(&table.name), " (", names, ") ", select]
    }

    fn convert(&self, value: Sql, from: &Column, to: &Column) -> Sql {
        let (from, to) = (Type::of(from), Type::of(to));
        match (&from.shape, &to.shape) {
            (Shape::Short { .. } | Shape::Long { .. }, Shape::Moment(_)) => {
                sql!["TRIM(TRAILING '+00' FROM ", value, ")"]
            }
            // Else the bits would be stored as a string's bytes, and a label as its number.
            (Shape::Bit { .. }, _) => sql!["CAST(", value, " AS UNSIGNED)"],
            (Shape::Enum(_) | Shape::Set(_), _) if to.is_number() => sql!["CONCAT(", value, ")"],
            _ => value,
        }
    }

    fn fits(&self, value: Sql, from: &Column, to: &Column) -> Sql {
        let (narrow, wide) = (Type::of(from), Type::of(to));
        if narrow.widens_to(&wide) {
            return sql!["(1 = 1)"];
        }
        let stored = sql!["(", self.convert(value.clone(), from, to), ")"];
        sql!["((", value, ") IS NULL OR (", render::all(bounds(&stored, &narrow, &wide)), ") IS TRUE)"]
    }

    fn widens(&self, narrow: &str, wide: &str) -> bool {
        Type::parse(narrow).widens_to(&Type::parse(wide))
    }

    fn own_column(&self, name: &str, own: Own) -> Column {
        let text = |declared| format!("{declared} CHARACTER SET utf8mb4 COLLATE {}", self.exact_collation());
        let sql_type = match own {
            Own::Serial => "bigint AUTO_INCREMENT PRIMARY KEY".to_owned(),
            Own::Int => "bigint".to_owned(),
            Own::Name => text("varchar(190)"),
            Own::Text => text("longtext"),
            Own::Time => "datetime(6)".to_owned(),
        };
        let kind = Type::parse(&sql_type).kind();
        Column {
            name: name.to_owned(),
            kind,
            archive_type: sql_type.clone(),
            sql_type,
            nullable: true,
            ..Column::default()
        }
    }
}

/// The tests that `value`, which is not NULL, passes if `to` stores it unchanged.
fn bounds(value: &Sql, from: &Type<'_>, to: &Type<'_>) -> Vec<Sql> {
    let cast = |target: &str| sql!["CAST(", value, format!(" AS {target})")];
    let between = |low: &str, high: &str| sql![value, format!(" BETWEEN {low} AND {high}")];
    let exact = if from.is_number() { value.clone() } else { cast("DECIMAL(65,30)") };
    let rounds_to = |scale: u64| sql!["ROUND(", &exact, format!(", {scale}) = "), &exact];
    let label = |label: &String| sql!["CAST(", Value::from(label.as_str()), " AS BINARY)"];
    let utf8 = sql!["CAST(CONVERT(", value, " USING utf8mb4) AS BINARY)"];
    let stored = collated(value.clone(), to);

    let mut tests = Vec::new();
    if to.is_number() && !from.is_number() {
        tests.push(sql!["CONVERT(", value, " USING utf8mb4) REGEXP '^-?[0-9]+([.][0-9]+)?$'"]);
    }
    tests.extend(to.text.map(|(charset, _)| survives(value, charset)));
    match &to.shape {
        Shape::Int { low, high } => tests.extend([between(&low.to_string(), &high.to_string()), rounds_to(0)]),
        Shape::Bit { high } => tests.extend([between("0", &high.to_string()), rounds_to(0)]),
        Shape::Year => tests.extend([sql!["(", value, " = 0 OR ", between("1901", "2155"), ")"], rounds_to(0)]),
        Shape::Decimal { whole, scale, unsigned } => {
            let most = format!("0{}.{}0", "9".repeat(*whole as usize), "9".repeat(*scale as usize));
            tests.extend([
                between(&if *unsigned { "0".to_owned() } else { format!("-{most}") }, &most),
                rounds_to(*scale),
            ]);
        }
        Shape::Float { single, rounded, .. } => {
            let back = if matches!(from.shape, Shape::Float { .. }) { "DOUBLE" } else { "DECIMAL(65,30)" };
            tests.push(sql![
                "CAST(",
                cast(if *single { "FLOAT" } else { "DOUBLE" }),
                format!(" AS {back}) = "),
                &exact
            ]);
            tests.extend(rounded.map(|(_, scale)| rounds_to(scale)));
        }
        Shape::Short { length, padded } if to.is_bytes() => {
            tests.push(sql!["LENGTH(", value, format!(") {} {length}", if *padded { "=" } else { "<=" })]);
        }
        Shape::Short { length, padded } => {
            tests.push(sql!["CHAR_LENGTH(", stored, format!(") <= {length}")]);
            tests.extend(padded.then(|| sql![&utf8, " NOT LIKE '% '"]));
        }
        Shape::Long { bytes } => tests.push(sql!["LENGTH(", stored, format!(") <= {bytes}")]),
        // Labels that the catalog cannot show are left for the insert to judge.
        Shape::Enum(labels) | Shape::Set(labels) if labels.iter().any(|label| label.contains('?')) => {}
        Shape::Enum(labels) => tests.push(sql![&utf8, " IN (", Sql::join(labels.iter().map(label), ", "), ")"]),
        Shape::Set(labels) => {
            let found =
                labels.iter().map(|one| sql!["IF(FIND_IN_SET(", label(one), ", ", &utf8, "), ", label(one), ", NULL)"]);
            tests.push(sql!["CONCAT_WS(',', ", Sql::join(found, ", "), ") = ", &utf8]);
        }
        Shape::Date => tests.push(sql![cast("DATE"), " = ", cast("DATETIME(6)")]),
        Shape::Moment(digits) => tests.push(sql![cast(&format!("DATETIME({digits})")), " = ", cast("DATETIME(6)")]),
        Shape::Time(digits) => tests.push(sql![cast(&format!("TIME({digits})")), " = ", cast("TIME(6)")]),
        Shape::Json => tests.push(sql!["JSON_VALID(", value, ")"]),
        // These are stored as they are, or the insert is rejected.
        Shape::Packed | Shape::Other => {}
    }
    tests
}
