//! Reading SQLite's schema. It matches names in any ASCII case, and keeps them as they were typed.

use anyhow::Result;

use super::connection::Connection;
use super::dialect::SqliteDialect;
use super::types;
use crate::database::words::Words;
use crate::database::{Dialect, Sql, TableSummary, ddl, sql};
use crate::model::{Column, Event, ForeignKey, Index, Kind, OnDelete, Row, Table, TableName, Trigger, Value};

/// Tables are counted up to here, and estimated beyond.
const MOST_COUNTED: i64 = 10_000;

fn text(value: &Value) -> String {
    value.to_text().into_owned()
}

fn words(sql: &str) -> Words<'_> {
    Words { rest: sql, escapes: false }
}

fn is_set(value: &Value) -> bool {
    value.as_int().is_some_and(|int| int != 0)
}

pub fn tables(connection: &Connection) -> Result<Vec<TableSummary>> {
    let list = "SELECT name FROM pragma_table_list
        WHERE schema = 'main' AND type = 'table' AND name NOT LIKE 'sqlite!_%' ESCAPE '!' ORDER BY name";
    let most = connection.int("SELECT page_count * page_size / 16 FROM pragma_page_count, pragma_page_size")?;
    let summarise = |row: &Row| {
        let name = TableName::new(text(&row[0]));
        let table = SqliteDialect.table(&name);
        let mut rows = connection.int(&format!("SELECT count(*) FROM (SELECT 1 FROM {table} LIMIT {MOST_COUNTED})"))?;
        if rows == MOST_COUNTED {
            let span = format!("SELECT (SELECT max(_rowid_) FROM {table}) - (SELECT min(_rowid_) FROM {table}) + 1");
            // A table without a rowid has no span.
            rows = connection.int(&span).unwrap_or(0).min(most).max(rows);
        }
        Ok(TableSummary { name, rows: rows as u64 })
    };
    connection.query(&list.into())?.iter().map(summarise).collect()
}

pub fn table(connection: &Connection, name: &TableName) -> Result<Option<Table>> {
    let find = "SELECT name, type, wr, strict FROM pragma_table_list(";
    let found = connection.query(&sql![find, Value::from(&*name.name), ") WHERE schema = 'main'"])?;
    let (Some(found), None) = (found.first(), &name.schema) else { return Ok(None) };
    let (name, without_rowid, strict) = (&found[0], is_set(&found[2]), is_set(&found[3]));
    let mut table = Table::new(TableName::new(text(name)), Vec::new());

    let select = "SELECT name, type, \"notnull\", hidden, upper(dflt_value) <> 'NULL' FROM pragma_table_xinfo(";
    let columns = connection.query(&sql![select, name.clone(), ")"]);
    let sort = match &*found[1].to_text() {
        "table" => None,
        "view" => Some("a view; name the table behind it"),
        "virtual" => Some("a virtual table, whose rows SQLite does not keep itself; name an ordinary table"),
        _ => Some("the storage of a virtual table; name an ordinary table"),
    };
    if let Some(sort) = sort {
        // Its columns are unknown when it needs a module or function of the application's.
        table.columns = columns.unwrap_or_default().iter().map(|row| column(row, false)).collect();
        table.obstacles.push(format!("{} is {sort}.", table.name));
        return Ok(Some(table));
    }
    let columns = columns?;
    table.columns = columns.iter().map(|row| column(row, strict)).collect();
    table.defaulted = columns.iter().filter(|row| is_set(&row[4])).map(|row| text(&row[0])).collect();
    for column in &mut table.columns {
        // Any other is the application's own code, which this connection does not have.
        let collation = connection.column_traits(&table.name.name, &column.name)?.0;
        column.collation = ["NOCASE", "RTRIM"].contains(&collation.as_str()).then_some(collation);
    }
    add_indexes(connection, &mut table)?;
    if !without_rowid {
        add_row_id(connection, &mut table)?;
    }
    table.references = foreign_keys(connection, sql!["child.name = ", name.clone()])?;
    table.referenced_by = foreign_keys(connection, sql!["f.\"table\" = ", name.clone(), " COLLATE NOCASE"])?;

    let definitions = connection.query(&sql![
        "SELECT type, name, sql FROM sqlite_schema WHERE type IN ('table', 'trigger') AND tbl_name = ",
        name.clone(),
        " COLLATE NOCASE ORDER BY type, name",
    ])?;
    for row in &definitions {
        let definition = row[2].to_text();
        if row[0].to_text() == "trigger" {
            table.triggers.push(Trigger { name: text(&row[1]), event: event(&definition, &table) });
        } else {
            let after =
                |keyword| words(&definition).groups_after(keyword).into_iter().map(|sql| requoted(&sql, &table));
            (table.expressions.checks, table.expressions.generated) = (after("CHECK").collect(), after("AS").collect());
        }
    }
    table.stamp = ddl::digest(&format!("{definitions:?}{:?}{:?}", table.references, table.referenced_by));
    Ok(Some(table))
}

fn column(row: &Row, strict: bool) -> Column {
    let declared = text(&row[1]);
    let kind = types::kind(&declared);
    // Outside a STRICT table, ANY would turn '007' into 7.
    let any = strict && declared.eq_ignore_ascii_case("ANY");
    Column {
        name: text(&row[0]),
        kind,
        archive_type: if any { String::new() } else { declared.clone() },
        sql_type: declared,
        nullable: !is_set(&row[2]),
        generated: row[3].as_int() >= Some(2),
        // A STRICT table has no type for times or decimals, so its text stands in for them.
        loose: !(strict && matches!(kind, Kind::Int | Kind::Float)),
        restricted: false,
        collation: None,
    }
}

fn add_indexes(connection: &Connection, table: &mut Table) -> Result<()> {
    let rows = connection.query(&sql![
        "SELECT l.name, l.\"unique\", l.origin = 'pk', i.name, i.coll FROM pragma_index_list(",
        Value::from(&*table.name.name),
        ") l, pragma_index_xinfo(l.name) i WHERE NOT l.partial AND i.key ORDER BY l.origin <> 'pk', l.name, i.seqno",
    ])?;
    for parts in rows.chunk_by(|a, b| a[0] == b[0]).filter(|parts| parts.iter().all(|part| !part[3].is_null())) {
        let columns = parts.iter().map(|part| text(&part[3])).collect();
        table.indexes.push(Index { columns, unique: is_set(&parts[0][1]), primary: is_set(&parts[0][2]) });
    }
    let unique = connection.query(&sql![
        "SELECT substr(sql, instr(sql, '(')) FROM sqlite_schema WHERE sql LIKE 'CREATE UNIQUE INDEX%' AND tbl_name = ",
        Value::from(&*table.name.name),
    ])?;
    table.expressions.unique = unique.iter().map(|row| text(&row[0])).collect();
    Ok(())
}

fn add_row_id(connection: &Connection, table: &mut Table) -> Result<()> {
    // A primary key that has no index of its own is the rowid under another name.
    let mut alias = None;
    if !table.indexes.iter().any(|index| index.primary) {
        let key = primary_key(connection, &table.name.name)?;
        if let Some(column) = table.columns.iter_mut().find(|column| key == [column.name.as_str()]) {
            (column.nullable, column.loose) = (false, false);
            alias = Some(column.name.clone());
            table.reissues_keys = !connection.column_traits(&table.name.name, &column.name)?.1;
            table.indexes.insert(0, Index { columns: key, unique: true, primary: true });
        }
    }
    let free = ["rowid", "_rowid_", "oid"].into_iter().find(|name| spelling(table, name).is_none());
    match free.map(str::to_owned).or(alias) {
        Some(name) => {
            let (sql_type, archive_type) = ("INTEGER".to_owned(), "INTEGER".to_owned());
            table.row_id.push(Column { name, kind: Kind::Int, sql_type, archive_type, ..Column::default() });
        }
        None => table.obstacles.push(format!(
            "{} has columns named rowid, _rowid_ and oid, which hide the identity of its rows; rename one.",
            table.name
        )),
    }
    Ok(())
}

fn spelling(table: &Table, typed: &str) -> Option<String> {
    table.columns.iter().find(|column| column.name.eq_ignore_ascii_case(typed)).map(|column| column.name.clone())
}

/// In a definition, a word in double quotes that names nothing is a string. In a query it is an error.
fn requoted(sql: &str, table: &Table) -> String {
    let (mut words, mut done, mut requoted) = (words(sql), 0, String::new());
    while let Some(word) = words.next() {
        let end = sql.len() - words.rest.len();
        if let Some(before) = sql[done..end].strip_suffix(&SqliteDialect.quote(&word.text))
            && spelling(table, &word.text).is_none()
            && !words.rest.starts_with(['.', '('])
        {
            requoted += &format!("{before}'{}'", word.text.replace('\'', "''"));
            done = end;
        }
    }
    requoted + &sql[done..]
}

fn primary_key(connection: &Connection, table: &str) -> Result<Vec<String>> {
    let key = sql!["SELECT name FROM pragma_table_xinfo(", Value::from(table), ") WHERE pk > 0 ORDER BY pk"];
    Ok(connection.query(&key)?.iter().map(|row| text(&row[0])).collect())
}

/// A key whose parent table or columns do not exist links no rows, and is left out.
fn foreign_keys(connection: &Connection, which: Sql) -> Result<Vec<ForeignKey>> {
    let rows = connection.query(&sql![
        "SELECT child.name, f.id, parent.name, f.on_delete, f.\"from\",
            (SELECT c.name FROM pragma_table_xinfo(parent.name) c
             WHERE iif(f.\"to\" IS NULL, c.pk = f.seq + 1, c.name = f.\"to\" COLLATE NOCASE))
         FROM sqlite_schema child CROSS JOIN pragma_foreign_key_list(child.name) f CROSS JOIN sqlite_schema parent
         WHERE child.type = 'table' AND parent.type = 'table' AND parent.name = f.\"table\" COLLATE NOCASE AND ",
        which,
        " ORDER BY child.name, f.id DESC, f.seq",
    ])?;
    let keys = rows.chunk_by(|a, b| a[..2] == b[..2]).filter(|parts| parts.iter().all(|part| !part[5].is_null()));
    let key = |parts: &[Row]| {
        let columns: Vec<String> = parts.iter().map(|part| text(&part[4])).collect();
        ForeignKey {
            child: TableName::new(text(&parts[0][0])),
            parent: TableName::new(text(&parts[0][2])),
            references: parts.iter().map(|part| text(&part[5])).collect(),
            on_delete: match &*parts[0][3].to_text() {
                "CASCADE" => OnDelete::Cascade,
                "SET NULL" => OnDelete::SetNull(columns.clone()),
                _ => OnDelete::Restrict,
            },
            columns,
            parent_filter: None,
        }
    };
    Ok(keys.map(key).collect())
}

/// SQLite tells what fires a trigger only through the text that made it.
fn event(definition: &str, table: &Table) -> Event {
    let mut words = words(definition);
    // These are reserved words, so the trigger's name cannot be one unless it is quoted.
    match words.find(|word| ["DELETE", "INSERT", "UPDATE"].iter().any(|keyword| word.is(keyword))) {
        Some(word) if word.is("INSERT") => Event::Insert,
        Some(word) if word.is("UPDATE") => {
            let listed = words.take_while(|word| !word.is("ON")).skip(1);
            Event::Update(listed.map(|word| spelling(table, &word.text).unwrap_or(word.text)).collect())
        }
        _ => Event::Delete,
    }
}
