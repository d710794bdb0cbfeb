//! The pieces of SQL that differ between databases.

use std::ops::RangeInclusive;

use anyhow::Result;

use super::{Sql, render, sql};
use crate::model::{Column, Condition, Key, Kind, Row, Table, TableName, Value};

/// Wherever a statement reads a table, the table goes by its bare name (see [`Dialect::from`]), so
/// that an operator's `where` can name it and its columns. All other names start with `_rv_`.
pub trait Dialect: Send + Sync {
    fn quote(&self, name: &str) -> String;

    /// The quoted, qualified name, for DDL and inserts.
    fn table(&self, table: &TableName) -> String;

    /// The table as an item of `FROM`, under its bare name and without the rows of its heirs.
    fn from(&self, table: &Table) -> String;

    /// `"table"."column"`.
    fn column(&self, table: &Table, column: &str) -> String {
        format!("{}.{}", self.quote(&table.name.name), self.quote(column))
    }

    /// Whether these are names of one column.
    fn same_column(&self, a: &str, b: &str) -> bool;

    /// An item of `SELECT` that gives the column's exact form.
    fn read(&self, table: &Table, column: &Column) -> Sql;

    /// An expression for roughly how many bytes a row has. It is never NULL, and is cheap.
    fn row_size(&self, table: &Table) -> Sql;

    /// Items of `SELECT` that give a row's *address*: how later statements of the transaction find
    /// the row that it has locked. An address holds until the row is updated. In a MySQL table with
    /// no key, rows that are alike in every column share one.
    fn address(&self, table: &Table) -> Vec<Sql>;

    /// The end of a `SELECT` that locks the rows of `table` against any change and any new child.
    fn lock(&self, table: &Table, lock: Lock) -> Sql;

    /// True of the rows that pass. An error of kind `Config` when a test does not suit its column.
    fn condition(&self, table: &Table, condition: &Condition) -> Result<Sql>;

    /// True of the rows whose `columns` equal one of `keys`, by an index if there is one. A NULL in
    /// a key matches a NULL. The columns may be the table's `row_id`.
    fn among(&self, table: &Table, columns: &[Column], keys: &[Key]) -> Sql;

    /// True of the rows whose integer `column` lies in `range`, by an index if there is one. A
    /// statement that locks must pass over locked rows, since it may meet the one behind the range.
    fn within(&self, table: &Table, column: &Column, range: &RangeInclusive<i64>) -> Sql {
        render::within(self, table, column, range)
    }

    /// True of the rows that come after `key` in `ORDER BY columns`, by an index if there is one.
    #[cfg_attr(not(feature = "postgres"), allow(dead_code, reason = "the others walk range by range"))]
    fn after(&self, table: &Table, columns: &[Column], key: &Key) -> Sql;

    /// How a `SELECT` reads the picked rows and their cargo. Its time grows with the rows picked,
    /// not with the table.
    fn picked(&self, picked: &Picked<'_>) -> Reach;

    /// Joins `child` to a subquery of a few parent rows that is aliased `_rv_parent`, as a `FROM`
    /// clause without the word. `links` pairs each column of the subquery with one of the child,
    /// and they are compared as a foreign key compares them. The parent rows drive the join.
    fn children(&self, parents: Sql, child: &Table, links: &[(Column, Column)]) -> Sql;

    /// A derived table `(…) AS _rv_set` of just these columns, which are equally long.
    fn values(&self, columns: &[Cargo]) -> Sql;

    fn delete(&self, picked: &Picked<'_>) -> Sql;

    /// Sets columns of the picked rows to expressions, in which the cargo goes by `_rv_set.<name>`.
    /// No other column changes, not even one that is `ON UPDATE CURRENT_TIMESTAMP`.
    fn update(&self, picked: &Picked<'_>, assignments: &[(&Column, Sql)]) -> Sql;

    /// Inserts the rows of `select` as they are, identity columns and zeros included. It fails on a
    /// conflict, whatever the table declares, and never cuts a value.
    fn insert(&self, table: &Table, columns: &[&Column], select: Sql) -> Sql;

    /// Turns an expression of `from`'s `sql_type` into one that an insert stores in `to`: a live
    /// column into its archive twin, or back.
    fn convert(&self, value: Sql, from: &Column, to: &Column) -> Sql;

    /// An expression as `column` would hold and compare it, as far as the database needs to be told.
    fn as_held(&self, value: Sql, _column: &Column) -> Sql {
        value
    }

    /// True when `value`, of `from`'s `sql_type`, is NULL or would be stored in `to` with no
    /// rounding or cutting. For a value that does not fit it may also fail as `Rejected`.
    fn fits(&self, value: Sql, from: &Column, to: &Column) -> Sql;

    /// Whether every value of the archive type `narrow` stays the same in the archive type `wide`.
    fn widens(&self, narrow: &str, wide: &str) -> bool;

    /// A nullable column of rowvault's own.
    fn own_column(&self, name: &str, own: Own) -> Column;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    /// Read without locking.
    None,
    /// Wait for a locked row, up to the lock timeout.
    Wait,
    /// Fail as `Locked` on a locked row.
    NoWait,
    /// Pass over locked rows.
    Skip,
}

/// The types of rowvault's own columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Own {
    /// A 64-bit primary key that the database assigns in rising order, from 1.
    Serial,
    /// A 64-bit integer.
    Int,
    /// Up to 190 characters that can be indexed and compare exactly.
    Name,
    /// Text of any length.
    Text,
    /// A moment in UTC, bound and read as `YYYY-MM-DD HH:MM:SS[.ffffff][+00]`.
    Time,
}

/// Rows of one table by their addresses, which are distinct and at least one.
pub struct Picked<'a> {
    pub table: &'a Table,
    pub addresses: Vec<&'a Row>,
    pub cargo: Vec<Cargo>,
}

/// Picked rows as a statement reads them.
pub struct Reach {
    /// A `FROM` clause, without the word.
    pub from: Sql,
    /// For each cargo, an expression for the row's value.
    pub cargo: Vec<Sql>,
}

impl Reach {
    /// `from` joins the rows to a derived table `_rv_set` that has their cargo.
    pub(super) fn through_set(dialect: &impl Dialect, picked: &Picked<'_>, from: Sql) -> Self {
        let cargo = picked.cargo.iter().map(|cargo| sql!["_rv_set.", dialect.quote(&cargo.column.name)]).collect();
        Self { from, cargo }
    }
}

/// Values that the host sends along, one for each row, in their exact form.
#[derive(Clone, Debug)]
pub struct Cargo {
    /// Its name, and the `sql_type` that the values arrive as. One that does not fit that type
    /// fails the statement as `Rejected`, at the latest when it is stored; it is never cut.
    pub column: Column,
    pub values: Vec<Value>,
}

impl Cargo {
    /// Its values, if they are all integers.
    #[cfg_attr(not(any(feature = "postgres", feature = "mysql")), allow(dead_code, reason = "only for servers"))]
    pub(super) fn ints(&self) -> Option<Vec<i64>> {
        self.values.iter().map(Value::int).collect::<Option<_>>().filter(|_| self.column.kind == Kind::Int)
    }
}
