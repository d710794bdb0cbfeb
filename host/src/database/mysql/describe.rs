//! What the server says about a table, and the stamp that tells when that has changed.

use std::collections::BTreeSet;

use anyhow::Result;
use sha2::{Digest, Sha256};

use super::connection::{Answer, Connection, Server, text};
use super::dialect::{MySqlDialect, NamedIndex, quote};
use super::error::{self, NEEDS_PRIVILEGE, NO_SUCH_TABLE, TABLE_DENIED, UNKNOWN_DATABASE};
use super::foreign_keys::{self, List};
use super::grants::Grants;
use super::types::{self, Type};
use crate::database::words::Words;
use crate::database::{Dialect, Sql, sql};
use crate::model::{Column, Event, Expressions, Index, Kind, Row, Table, TableName, Trigger, Value};

/// The statements whose answers make up the stamps of some tables.
pub(super) struct Stamps<'a> {
    dialect: &'a MySqlDialect,
    tables: &'a [&'a Table],
    list: List,
}

impl<'a> Stamps<'a> {
    pub fn new(dialect: &'a MySqlDialect, tables: &'a [&'a Table]) -> Self {
        let partial = tables.iter().any(|table| table.unseen_references.is_some());
        Self { dialect, tables, list: if partial { List::Visible } else { List::InnoDb } }
    }

    /// The keys that point at any of the tables, then each table's definition and triggers.
    pub fn statements(&self) -> Sql {
        let server = &self.dialect.server;
        let names: Vec<&TableName> = self.tables.iter().map(|table| &table.name).collect();
        let mut statements = foreign_keys::incoming(server, self.list, &names);
        for name in names {
            statements.push(sql![
                format!("; SHOW CREATE TABLE {}; ", self.dialect.table(name)),
                "SELECT trigger_name, event_manipulation FROM information_schema.triggers",
                about(server, name, "event_object_schema", "event_object_table"),
            ]);
        }
        statements
    }

    /// Whether the answers show every table as it was described.
    pub fn hold(&self, answers: &[Answer]) -> bool {
        (0..self.tables.len()).all(|n| self.stamp(answers, n) == self.tables[n].stamp)
    }

    fn stamp(&self, answers: &[Answer], n: usize) -> String {
        let keys = answers[0].rows.iter();
        let keys = keys.filter(|row| foreign_keys::points_at(&self.dialect.server, row, &self.tables[n].name));
        let lines: BTreeSet<String> = keys.chain(&answers[2 + 2 * n].rows).map(|row| format!("{row:?}")).collect();
        let definition = definition(&answers[1 + 2 * n]);
        // Each insert moves the counter, which stands among the options after the last column.
        let (body, options) = definition.split_once("\n) ").unwrap_or((&definition, ""));
        let options: Vec<&str> = options.split(' ').filter(|option| !option.starts_with("AUTO_INCREMENT=")).collect();
        hex::encode(Sha256::digest(format!("{body}{options:?}{lines:?}")))
    }
}

fn definition(shown: &Answer) -> String {
    shown.rows.first().map(|row| text(&row[1])).unwrap_or_default()
}

/// The test by which the catalog opens one table and not all.
pub(super) fn about(server: &Server, table: &TableName, schema: &str, name: &str) -> Sql {
    let (in_schema, called) = (Value::from(server.schema_of(table)), Value::from(table.name.as_str()));
    sql![format!(" WHERE {schema} = "), in_schema, format!(" AND {name} = "), called]
}

/// The table's type, engine and options, if it exists.
pub(super) async fn kind(connection: &mut Connection, server: &Server, table: &TableName) -> Result<Option<Row>> {
    // The catalog gives an error for a name that no table can have.
    let impossible = |name: &str| name.chars().count() > 64 || name.chars().any(|c| c.len_utf8() > 3);
    if impossible(server.schema_of(table)) || impossible(&table.name) {
        return Ok(None);
    }
    let select = "SELECT table_type, engine, create_options FROM information_schema.tables";
    Ok(connection.query(sql![select, about(server, table, "table_schema", "table_name")]).await?.pop())
}

pub(super) async fn table(
    connection: &mut Connection,
    dialect: &MySqlDialect,
    name: &TableName,
) -> Result<Option<Table>> {
    let server = &dialect.server;
    let schema = server.schema_of(name);
    let Some(kind) = kind(connection, server, name).await? else { return Ok(None) };
    let this = about(server, name, "table_schema", "table_name");
    let grants = Grants::read(connection).await?;
    let mut table = Table::new(server.table_name(schema, &name.name), Vec::new());
    table.obstacles.extend(obstacle(dialect, &table.name, &kind));
    table.partitioned = text(&kind[2]).contains("partitioned");
    let missing = |privileges| grants.missing(privileges, &server.fold(schema), Some(&server.fold(&name.name)));
    table.missing_grants.to_read.extend(missing(&["SELECT"]));
    table.missing_grants.to_update.extend(missing(&["SELECT", "UPDATE"]));
    table.missing_grants.to_remove.extend(missing(&["SELECT", "DELETE"]));
    let columns = sql![
        "SELECT column_name, column_type, character_set_name, collation_name, is_nullable, generation_expression, ",
        "COALESCE(column_default, 'NULL') <> 'NULL' ",
        "FROM information_schema.columns",
        &this,
        " ORDER BY ordinal_position",
    ];
    // Columns that the account may not read are left out of the catalog, and would be left out of the archive.
    table
        .obstacles
        .extend(missing(&["SELECT"]).map(|grant| format!("this account cannot read all of {name}; run {grant}")));
    if text(&kind[0]) == "VIEW" || missing(&["SELECT"]).is_some() {
        table.columns = connection.query(columns).await?.iter().map(|row| column(row, "")).collect();
        return Ok(Some(table));
    }

    let stamped = match read_stamp(connection, dialect, &mut table).await {
        Err(error) if error::is(&error, &[NEEDS_PRIVILEGE]) => {
            let grant = grants.grant("PROCESS", "*.*");
            table.unseen_references = Some(format!("run {grant}, so that foreign keys in every schema can be seen"));
            table.missing_grants.to_see_references = Some(grant);
            read_stamp(connection, dialect, &mut table).await
        }
        stamped => stamped,
    };
    let stamped = match stamped {
        Err(error) if error::is(&error, &[NO_SUCH_TABLE]) => return Ok(None),
        stamped => stamped?,
    };
    let own_definition = definition(&stamped[1]);
    let answers = connection.run(sql![columns, "; SHOW INDEX FROM ", dialect.table(name)]).await?;
    table.columns = answers[0].rows.iter().map(|row| column(row, &own_definition)).collect();
    table.defaulted = answers[0].rows.iter().filter(|row| row[6] == Value::Int(1)).map(|row| text(&row[0])).collect();
    table.indexes = indexes(dialect, &table.name, &answers[1]);
    table.expressions = expressions(&own_definition);
    table.references = foreign_keys::declared(server, &table.name, &own_definition);
    table.triggers = stamped[2].rows.iter().flat_map(|row| triggers(&text(&row[0]), &text(&row[1]))).collect();

    // The catalog hides triggers from an account that may not drop them.
    if let Some(grant) = missing(&["TRIGGER"]) {
        let unseen = format!("any trigger that this account cannot see ({grant} shows them)");
        table.triggers.extend(triggers(&unseen, "INSERT,UPDATE,DELETE"));
        table.missing_grants.to_see_triggers = Some(grant);
    }

    let keys = stamped[0].rows.iter().filter(|row| foreign_keys::points_at(server, row, name));
    for child in keys.map(|row| foreign_keys::referrer(server, row)).collect::<BTreeSet<_>>() {
        add_referrer(connection, dialect, &grants, &mut table, &child).await?;
    }
    Ok(Some(table))
}

async fn read_stamp(connection: &mut Connection, dialect: &MySqlDialect, table: &mut Table) -> Result<Vec<Answer>> {
    let tables = [&*table];
    let stamps = Stamps::new(dialect, &tables);
    let answers = connection.run(stamps.statements()).await?;
    table.stamp = stamps.stamp(&answers, 0);
    Ok(answers)
}

/// Adds the keys by which `child` points at `table`, or an obstacle if they cannot be read.
async fn add_referrer(
    connection: &mut Connection,
    dialect: &MySqlDialect,
    grants: &Grants,
    table: &mut Table,
    child: &TableName,
) -> Result<()> {
    let server = &dialect.server;
    let shown = match connection.answer(sql!["SHOW CREATE TABLE ", dialect.table(child)]).await {
        // It was dropped just now, which the stamp will show.
        Err(error) if error::is(&error, &[NO_SUCH_TABLE, UNKNOWN_DATABASE]) => return Ok(()),
        Err(error) if error::is(&error, &[TABLE_DENIED]) => Answer::default(),
        shown => shown?,
    };
    let mut keys = foreign_keys::declared(server, child, &definition(&shown));
    keys.retain(|key| server.fold(&dialect.table(&key.parent)) == server.fold(&dialect.table(&table.name)));
    if keys.is_empty() {
        let grant =
            grants.grant("SELECT, DELETE", &format!("{}.{}", quote(server.schema_of(child)), quote(&child.name)));
        table.obstacles.push(format!("{child} refers to {}, and this account cannot see how; run {grant}", table.name));
    }
    for mut key in keys {
        key.parent = table.name.clone();
        // A key may spell the columns in another letter case than their table does.
        for name in &mut key.references {
            if let Some(column) = table.columns.iter().find(|column| column.name.to_lowercase() == name.to_lowercase())
            {
                name.clone_from(&column.name);
            }
        }
        table.referenced_by.push(key);
    }
    Ok(())
}

fn obstacle(dialect: &MySqlDialect, name: &TableName, kind: &Row) -> Option<String> {
    let quoted = dialect.table(name);
    match (text(&kind[0]).as_str(), text(&kind[1]).as_str()) {
        ("BASE TABLE", "InnoDB") => None,
        ("BASE TABLE", engine) => Some(format!(
            "{name} uses the {engine} engine, and rows can be moved safely only in InnoDB's transactions; \
             run ALTER TABLE {quoted} ENGINE = InnoDB"
        )),
        ("SYSTEM VERSIONED", _) => Some(format!(
            "{name} is system-versioned, so its history would keep every row that is moved; \
             run ALTER TABLE {quoted} DROP SYSTEM VERSIONING, or use DELETE HISTORY instead"
        )),
        (other, _) => Some(format!("{name} is a {}; name a table instead", other.to_lowercase())),
    }
}

fn column(row: &Row, definition: &str) -> Column {
    let (name, charset, collation) = (text(&row[0]), text(&row[2]), text(&row[3]));
    let sql_type = types::spell(&text(&row[1]), (!charset.is_empty()).then_some((&charset, &collation)));
    // MariaDB's `JSON` is text with this check.
    let json = definition.contains(&format!(" CHECK (json_valid({}))", quote(&name)));
    Column {
        kind: match Type::parse(&sql_type).kind() {
            Kind::Text if json => Kind::Json,
            kind => kind,
        },
        archive_type: types::archive_type(&sql_type),
        collation: None,
        restricted: sql_type.starts_with("enum(") || sql_type.starts_with("set("),
        sql_type,
        nullable: text(&row[4]) == "YES",
        generated: !text(&row[5]).is_empty(),
        loose: false,
        name,
    }
}

fn expressions(definition: &str) -> Expressions {
    let words = Words { rest: definition, escapes: true };
    let unique = definition.lines().filter_map(|line| Some(line.strip_prefix("  UNIQUE KEY ")?.split_once("` (")?.1));
    Expressions {
        checks: words.groups_after("CHECK"),
        unique: unique.map(str::to_owned).collect(),
        generated: words.groups_after("AS"),
    }
}

/// Reads `SHOW INDEX`, which has the primary key first, and tells the dialect their names.
fn indexes(dialect: &MySqlDialect, table: &TableName, shown: &Answer) -> Vec<Index> {
    let field = |row: &Row, name: &str| shown.field(row, name).map(text).unwrap_or_default();
    let usable = |row: &Row| {
        field(row, "Index_type") == "BTREE"
            && !field(row, "Column_name").is_empty()
            && field(row, "Visible") != "NO"
            && field(row, "Ignored") != "YES"
    };
    let parts = shown.rows.chunk_by(|a, b| field(a, "Key_name") == field(b, "Key_name"));
    let (indexes, named) = parts
        .filter(|parts| parts.iter().all(usable))
        .map(|parts| {
            let name = field(&parts[0], "Key_name");
            let columns: Vec<String> = parts.iter().map(|part| field(part, "Column_name")).collect();
            let unique = field(&parts[0], "Non_unique") == "0";
            (Index { columns: columns.clone(), unique, primary: name == "PRIMARY" }, NamedIndex { name, columns })
        })
        .unzip();
    dialect.remember(table, named);
    indexes
}

fn triggers(name: &str, events: &str) -> Vec<Trigger> {
    let event = |event| match event {
        "INSERT" => Event::Insert,
        "UPDATE" => Event::Update(Vec::new()),
        _ => Event::Delete,
    };
    events.split(',').map(|word| Trigger { name: name.to_owned(), event: event(word) }).collect()
}
