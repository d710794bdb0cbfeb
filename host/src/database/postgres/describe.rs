//! Reading PostgreSQL's catalog, which shows every account all of itself.

use anyhow::Result;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::dialect::{PostgresDialect, row_id};
use super::types;
use crate::database::{Dialect, Part, Session, Sql, TableSummary, ddl, sql};
use crate::model::{
    Column, Event, Expressions, ForeignKey, Index, Kind, MissingGrants, OnDelete, Row, Table, TableName, Trigger, Value,
};

const TABLES: &str = "
    SELECT n.nspname, c.relname, (
        SELECT sum(greatest(heap.reltuples, pg_stat_get_live_tuples(heap.oid)))::bigint FROM pg_class heap
        WHERE heap.relkind = 'r' AND heap.oid = ANY (c.oid || ARRAY(
            SELECT relid::oid FROM pg_partition_tree(CASE c.relkind WHEN 'p' THEN c.oid END))))
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition AND has_schema_privilege(n.oid, 'USAGE')
      AND n.nspname <> 'information_schema' AND left(n.nspname, 3) <> 'pg_'
    ORDER BY 1, 2";

/// `xmin` is the transaction that last wrote a row of the catalog. A foreign key shows as triggers
/// on both of its tables, and those, unlike the keys, are indexed by table.
const MEMBER_STAMP: &str = "concat(family.oid::oid, row_security_active(family.oid),
    ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = family.oid AND attnum > 0 ORDER BY attnum),
    ARRAY(SELECT xmin FROM pg_trigger WHERE tgrelid = family.oid ORDER BY tgname),
    ARRAY(SELECT xmin FROM pg_rewrite WHERE ev_class = family.oid ORDER BY rulename),
    EXISTS (SELECT FROM pg_inherits WHERE inhparent = family.oid))";

const FAMILY: &str = "
    WITH RECURSIVE family(oid) AS (
        SELECT oid FROM pg_class WHERE relname = wanted.name
           AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = wanted.schema)
        UNION ALL SELECT unnest(ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = family.oid)) FROM family)";

const TARGET: &str = "
    SELECT c.oid, relkind, relnamespace, relhastriggers, relhasrules, relhassubclass,
        format('%I.%I', nspname, relname) AS name
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'p', 'v', 'm', 'f')";

type Name = (String, String);

#[derive(Deserialize)]
struct Found {
    sort: char,
    hides_rows: bool,
    has_ties: bool,
    columns: Vec<FoundColumn>,
    indexes: Vec<FoundIndex>,
    missing_grants: MissingGrants,
}

#[derive(Default, Deserialize)]
struct Ties {
    has_foreign_rows: bool,
    unseen_operator_schema: Option<String>,
    below: Vec<Name>,
    above: Vec<Name>,
    expressions: Expressions,
    keys: Vec<FoundKey>,
    triggers: Vec<FoundTrigger>,
}

#[derive(Deserialize)]
struct FoundColumn {
    name: String,
    declared: String,
    built_in: Option<String>,
    is_string: bool,
    restricted: bool,
    collation: Option<String>,
    nullable: bool,
    defaulted: bool,
    generated: bool,
}

#[derive(Deserialize)]
struct FoundIndex {
    columns: Vec<String>,
    unique: bool,
    primary: bool,
}

#[derive(Deserialize)]
struct FoundKey {
    incoming: bool,
    child: Name,
    parent: Name,
    partition: Option<u32>,
    on_delete: char,
    columns: Vec<String>,
    references: Vec<String>,
    cleared: Vec<String>,
}

#[derive(Deserialize)]
struct FoundTrigger {
    name: String,
    event: String,
    columns: Vec<String>,
}

pub async fn tables(session: &mut dyn Session, dialect: &PostgresDialect) -> Result<Vec<TableSummary>> {
    let summary = |row: &Row| TableSummary {
        name: dialect.name(row[0].to_text().into_owned(), row[1].to_text().into_owned()),
        rows: row[2].as_int().unwrap_or(0).max(0).unsigned_abs(),
    };
    Ok(session.query(TABLES.into()).await?.iter().map(summary).collect())
}

/// Selects a row for each table, in order, for [`stamp`]. The tables are locked.
pub fn restamps(dialect: &PostgresDialect, tables: &[&Table]) -> Sql {
    if tables.iter().any(|table| !table.partitions.is_empty() || !table.heirs.is_empty()) {
        return stamps(dialect, tables.iter().map(|table| &table.name));
    }
    // Every move asks. With no parameter it is planned only once, if it is prepared.
    let names = tables.iter().map(|table| format!("'{}'", dialect.table(&table.name).replace('\'', "''")));
    sql![
        format!("SELECT {MEMBER_STAMP} FROM unnest(ARRAY["),
        Sql::join(names, ", "),
        "]::text[]::regclass[]) AS family(oid)"
    ]
}

fn stamps<'a>(dialect: &PostgresDialect, tables: impl IntoIterator<Item = &'a TableName>) -> Sql {
    let pair = |table| (Value::from(dialect.schema_of(table)), Value::from(&*table.name));
    let (schemas, names): (Vec<_>, Vec<_>) = tables.into_iter().map(pair).unzip();
    sql![
        format!("SELECT ({FAMILY} SELECT string_agg({MEMBER_STAMP}, '' ORDER BY family.oid) FROM family) FROM unnest("),
        Part::List(schemas.into()),
        "::text[], ",
        Part::List(names.into()),
        "::text[]) WITH ORDINALITY AS wanted(schema, name, n) ORDER BY n",
    ]
}

pub fn stamp(row: &Row) -> String {
    ddl::digest(&row[0].to_text())
}

/// This reads the catalog afresh, where `to_regclass` could answer from a cache.
pub async fn exists(session: &mut dyn Session, dialect: &PostgresDialect, table: &TableName) -> Result<bool> {
    let select = sql![
        "SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE n.nspname = ",
        Value::from(dialect.schema_of(table)),
        " AND c.relname = ",
        Value::from(&*table.name),
    ];
    Ok(!session.query(select).await?.is_empty())
}

pub async fn table(session: &mut dyn Session, dialect: &PostgresDialect, name: &TableName) -> Result<Option<Table>> {
    let stamps = session.query(stamps(dialect, [name])).await?;
    let Some(stamp) = stamps.first().filter(|row| !row[0].is_null()).map(stamp) else { return Ok(None) };
    let schema = dialect.schema_of(name);
    let Some(found) = ask::<Found>(session, schema, name, include_str!("describe.sql")).await? else { return Ok(None) };
    let ties = if found.has_ties {
        ask(session, schema, name, include_str!("ties.sql")).await?
    } else {
        Some(Ties::default())
    };
    let Some(ties) = ties else { return Ok(None) };

    let named = |(schema, name): Name| dialect.name(schema, name);
    let mut table = Table::new(dialect.name(schema.to_owned(), name.name.clone()), Vec::new());
    table.stamp = stamp;
    table.obstacles = obstacles(&table.name, &found, &ties);
    table.unseen_rows = found.hides_rows.then(|| {
        format!(
            "row-level security may hide rows of {name} from this account; \
             connect as one that has BYPASSRLS, or as the owner if the table does not force it."
        )
    });
    table.obstacles.extend(table.unseen_rows.clone());
    table.partitioned = found.sort == 'p';
    table.row_id = row_id(table.partitioned);
    table.defaulted = found.columns.iter().filter(|it| it.defaulted).map(|it| it.name.clone()).collect();
    table.columns = found.columns.into_iter().map(column).collect();
    table.triggers = ties.triggers.into_iter().map(trigger).collect();
    table.expressions = ties.expressions;
    table.missing_grants = found.missing_grants;
    table.aliases = ties.above.into_iter().map(named).collect();
    if table.partitioned { &mut table.partitions } else { &mut table.heirs }.extend(ties.below.into_iter().map(named));
    table.aliases.extend_from_slice(&table.partitions);
    for FoundIndex { columns, unique, primary } in found.indexes {
        table.indexes.push(Index { columns, unique, primary });
    }
    for key in ties.keys {
        let heap = dialect.column(&table, "tableoid");
        let described = ForeignKey {
            child: named(key.child),
            parent: if key.incoming { table.name.clone() } else { named(key.parent) },
            on_delete: match key.on_delete {
                'c' => OnDelete::Cascade,
                'n' if key.cleared.is_empty() => OnDelete::SetNull(key.columns.clone()),
                'n' => OnDelete::SetNull(key.cleared),
                _ => OnDelete::Restrict,
            },
            columns: key.columns,
            references: key.references,
            parent_filter: key.partition.map(|oid| format!("{heap} IN (SELECT relid FROM pg_partition_tree({oid}))")),
        };
        if key.incoming { &mut table.referenced_by } else { &mut table.references }.push(described);
    }
    Ok(Some(table))
}

/// `query` goes on from a `WITH` in which `target` is the relation.
async fn ask<T: DeserializeOwned>(
    session: &mut dyn Session,
    schema: &str,
    table: &TableName,
    query: &str,
) -> Result<Option<T>> {
    let (schema, name) = (Value::from(schema), Value::from(&*table.name));
    let select =
        sql!["WITH RECURSIVE target AS (", TARGET, " AND nspname = ", schema, " AND relname = ", name, "),\n", query];
    Ok(session.query(select).await?.first().map(|row| serde_json::from_str(&row[0].to_text())).transpose()?)
}

fn column(found: FoundColumn) -> Column {
    let FoundColumn { name, declared, built_in, is_string, restricted, collation, nullable, generated, .. } = found;
    let kind = built_in.as_deref().map_or(if is_string { Kind::Text } else { Kind::Other }, types::kind);
    let archive_type = built_in.unwrap_or_else(|| "text".to_owned());
    Column { name, kind, sql_type: declared, archive_type, nullable, generated, loose: false, restricted, collation }
}

fn trigger(found: FoundTrigger) -> Trigger {
    let event = match &*found.event {
        "insert" => Event::Insert,
        "update" => Event::Update(found.columns),
        _ => Event::Delete,
    };
    Trigger { name: found.name, event }
}

fn obstacles(name: &TableName, found: &Found, ties: &Ties) -> Vec<String> {
    let mut obstacles = Vec::new();
    if matches!(found.sort, 'v' | 'm') {
        obstacles.push(format!("{name} is a view; name the table behind it."));
    }
    if ties.has_foreign_rows {
        obstacles.push(format!(
            "{name} is a foreign table or has one as a partition, and no transaction spans both servers; \
             archive those rows where they are stored."
        ));
    }
    // Another `=` would be used in its place, and a child that it missed would be cascaded away.
    if let Some(schema) = &ties.unseen_operator_schema {
        obstacles.push(format!(
            "a foreign key to {name} compares with an operator of the schema {schema}; \
             add that schema to the end of this account's search_path."
        ));
    }
    obstacles
}
