//! Foreign keys.
//!
//! The standard catalog shows an account only the keys of its own tables, while InnoDB cascades
//! through all. So InnoDB's list says which tables refer to one, and their definitions say how.

use super::connection::{Server, text};
use crate::database::{Sql, sql};
use crate::model::{ForeignKey, OnDelete, Row, TableName, Value};

/// Where the keys that point at a table are listed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum List {
    /// All of them. MariaDB shows it only to an account with `PROCESS`.
    InnoDb,
    Visible,
}

/// Selects the keys that point at any of `tables`: see [`referrer`] and [`points_at`] for their rows.
pub(super) fn incoming(server: &Server, list: List, tables: &[&TableName]) -> Sql {
    let path = |table: &TableName| {
        let (schema, name) = (Value::from(server.fold(server.schema_of(table))), Value::from(server.fold(&table.name)));
        match server.mariadb && list == List::InnoDb {
            true => sql!["CONCAT(", encoded(schema), ", '/', ", encoded(name), ")"],
            false => sql!["CONCAT(", schema, ", '/', ", name, ")"],
        }
    };
    let paths = Sql::join(tables.iter().map(|table| path(table)), ", ");
    match (list, server.mariadb) {
        (List::InnoDb, true) => sql![
            format!("SELECT CONCAT({}, '/', {}), ", decoded("ref_name", 1), decoded("ref_name", -1)),
            format!("{}, {}, id, type, n_cols ", decoded("for_name", 1), decoded("for_name", -1)),
            // A table that is being altered has a twin, with a name of this form.
            "FROM information_schema.innodb_sys_foreign WHERE for_name NOT LIKE '%/#sql%' ",
            "AND CAST(REPLACE(ref_name, '@@@', '') AS BINARY) IN (",
            paths,
            ")",
        ],
        (List::InnoDb, false) => sql![
            "SELECT ref_name, SUBSTRING_INDEX(for_name, '/', 1), SUBSTRING(for_name, LOCATE('/', for_name) + 1), ",
            "id, type, n_cols FROM information_schema.innodb_foreign WHERE ref_name IN (",
            paths,
            ")",
        ],
        (List::Visible, _) => sql![
            "SELECT CONCAT(referenced_table_schema, '/', referenced_table_name) AS path, table_schema, table_name, ",
            "constraint_name, column_name FROM information_schema.key_column_usage ",
            "WHERE table_schema NOT IN ('information_schema', 'performance_schema', 'sys') HAVING path IN (",
            paths,
            ")",
        ],
    }
}

/// MariaDB lists a table by its file's name: `a-b` is `a@002db`, and `aux` is `aux@@@`.
fn encoded(name: Value) -> Sql {
    sql!["CAST(CONVERT(", name, " USING filename) AS BINARY)"]
}

fn decoded(path: &str, part: i8) -> String {
    let file = format!("CAST(REPLACE(SUBSTRING_INDEX({path}, '/', {part}), '@@@', '') AS BINARY)");
    format!("CONVERT(CONVERT({file} USING filename) USING utf8mb4)")
}

pub(super) fn points_at(server: &Server, row: &Row, table: &TableName) -> bool {
    server.fold(&text(&row[0])) == server.fold(&format!("{}/{}", server.schema_of(table), table.name))
}

pub(super) fn referrer(server: &Server, row: &Row) -> TableName {
    server.table_name(&text(&row[1]), &text(&row[2]))
}

/// The keys in what `SHOW CREATE TABLE` gives. Unlike the catalog, it asks for no more than `SELECT`.
pub(super) fn declared(server: &Server, child: &TableName, definition: &str) -> Vec<ForeignKey> {
    let key = |mut rest: &str| {
        identifier(&mut rest)?;
        rest = rest.strip_prefix(" FOREIGN KEY")?;
        let columns = identifiers(&mut rest)?;
        rest = rest.strip_prefix(" REFERENCES ")?;
        let first = identifier(&mut rest)?;
        let parent = match rest.strip_prefix('.') {
            Some(after) => {
                rest = after;
                server.table_name(&first, &identifier(&mut rest)?)
            }
            None => server.table_name(server.schema_of(child), &first),
        };
        let references = identifiers(&mut rest)?;
        let on_delete = match rest {
            _ if rest.starts_with(" ON DELETE CASCADE") => OnDelete::Cascade,
            _ if rest.starts_with(" ON DELETE SET NULL") => OnDelete::SetNull(columns.clone()),
            _ => OnDelete::Restrict,
        };
        Some(ForeignKey { child: child.clone(), columns, parent, references, on_delete, parent_filter: None })
    };
    definition.split("\n  CONSTRAINT ").skip(1).filter_map(key).collect()
}

/// Takes a quoted name off the start of `text`.
pub(super) fn identifier(text: &mut &str) -> Option<String> {
    let mut name = String::new();
    loop {
        let (piece, rest) = text.strip_prefix('`')?.split_once('`')?;
        name.push_str(piece);
        *text = rest;
        if !rest.starts_with('`') {
            return Some(name);
        }
        name.push('`');
    }
}

/// Takes a blank and a list of names in parentheses off the start of `text`.
fn identifiers(text: &mut &str) -> Option<Vec<String>> {
    *text = text.strip_prefix(" (")?;
    let mut names = vec![identifier(text)?];
    while let Some(rest) = text.strip_prefix(',') {
        *text = rest.trim_start();
        names.push(identifier(text)?);
    }
    *text = text.strip_prefix(')')?;
    Some(names)
}
