//! Making and changing rowvault's own tables.

use anyhow::{Context, Result};

use super::session::PostgresSession;
use super::{Postgres, describe, types};
use crate::database::{Dialect, Mode, NewTable, Session, Sql, ddl, sql};
use crate::model::{Column, ErrorKind, Table, TableName, Value};

/// The server would cut a longer name short, and two tables could come to share it.
const MOST_NAME_BYTES: usize = 63;

/// Every `REVOKE` that it takes to leave `target` and its sequences to their owner.
const REVOKES: &str = "
    SELECT DISTINCT format('REVOKE ALL ON %s %s FROM %s', CASE c.relkind WHEN 'S' THEN 'SEQUENCE' ELSE 'TABLE' END,
        c.oid::regclass, CASE acl.grantee WHEN 0 THEN 'PUBLIC' ELSE acl.grantee::regrole::text END)
    FROM pg_class c, aclexplode(c.relacl) acl
    WHERE acl.grantee <> c.relowner AND c.oid IN (
        SELECT oid FROM target
        UNION SELECT objid FROM pg_depend, target
        WHERE classid = 'pg_class'::regclass AND refclassid = classid AND refobjid = target.oid)";

/// A transaction that is the only one to change `table`: `IF NOT EXISTS` alone fails in a race.
async fn alone_with(database: &Postgres, table: &TableName) -> Result<PostgresSession> {
    let mut session = database.session(Mode::Write).await?;
    // Rewriting a large archive takes long, and holds no lock on a live table.
    session.batch("SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '60s'").await?;
    let name = Value::from(format!("rowvault {}", database.dialect.table(table)));
    session.query(sql!["SELECT pg_advisory_xact_lock(hashtextextended(", name, ", 0))"]).await?;
    Ok(session)
}

fn oid(database: &Postgres, table: &TableName) -> Sql {
    sql!["to_regclass(", Value::from(database.dialect.table(table)), ")"]
}

pub async fn create_table(database: &Postgres, table: &NewTable<'_>) -> Result<()> {
    if table.name.name.len() > MOST_NAME_BYTES {
        let limit = format!("PostgreSQL allows {MOST_NAME_BYTES} bytes");
        return Err(ErrorKind::Refused.error(format!("the name {} is too long: {limit}", table.name)));
    }
    let mut session = alone_with(database, table.name).await?;
    let (name, oid) = (database.dialect.table(table.name), oid(database, table.name));
    if !describe::exists(&mut session, &database.dialect, table.name).await? {
        let create = ddl::create_table(&*database.dialect, table, str::to_owned);
        session.batch(&create).await.with_context(|| format!("cannot create {}", table.name))?;
        let revokes = session.query(sql!["WITH target(oid) AS (SELECT ", &oid, "::oid) ", REVOKES]).await?;
        let mut steps: Vec<String> = revokes.iter().map(|row| row[0].to_text().into_owned()).collect();
        // In a publication of all tables, one with neither key nor identity refuses every delete.
        if session.query(sql!["SELECT FROM pg_index WHERE indisprimary AND indrelid = ", oid]).await?.is_empty() {
            steps.push(format!("ALTER TABLE {name} REPLICA IDENTITY FULL"));
        }
        if let Some(source) = table.source {
            let secured =
                sql!["SELECT FROM pg_class WHERE relrowsecurity AND oid = ", self::oid(database, &source.name)];
            if !session.query(secured).await?.is_empty() {
                steps.push(format!("ALTER TABLE {name} ENABLE ROW LEVEL SECURITY"));
            }
        }
        session.batch(&steps.join("; ")).await?;
    }
    Box::new(session).commit().await
}

async fn current_type(session: &mut PostgresSession, oid: Sql, column: &str) -> Result<Option<String>> {
    let find = "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE NOT attisdropped AND attrelid = ";
    let rows = session.query(sql![find, oid, " AND attname = ", Value::from(column)]).await?;
    Ok(rows.first().map(|row| row[0].to_text().into_owned()))
}

pub async fn add_column(database: &Postgres, table: &TableName, column: &Column) -> Result<()> {
    let mut session = alone_with(database, table).await?;
    if current_type(&mut session, oid(database, table), &column.name).await?.is_none() {
        let (table, name) = (database.dialect.table(table), database.dialect.quote(&column.name));
        session.batch(&format!("ALTER TABLE {table} ADD COLUMN {name} {}", column.sql_type)).await?;
    }
    Box::new(session).commit().await
}

pub async fn widen_column(database: &Postgres, table: &TableName, column: &Column) -> Result<()> {
    let mut session = alone_with(database, table).await?;
    // Another process may have made it wider still.
    let now = current_type(&mut session, oid(database, table), &column.name).await?;
    if !now.is_some_and(|now| types::widens(&column.sql_type, &now)) {
        let (table, name) = (database.dialect.table(table), database.dialect.quote(&column.name));
        session.batch(&format!("ALTER TABLE {table} ALTER COLUMN {name} TYPE {}", column.sql_type)).await?;
    }
    Box::new(session).commit().await
}

pub async fn create_index(database: &Postgres, table: &Table, columns: &[String]) -> Result<()> {
    if table.indexes.iter().any(|index| index.columns.starts_with(columns)) {
        return Ok(());
    }
    let mut session = alone_with(database, &table.name).await?;
    match session.batch(&ddl::create_index(&*database.dialect, &table.name, columns)).await {
        // Such as json, which has no order.
        Err(error) if ErrorKind::of(&error) == ErrorKind::Config && error.to_string().contains("btree") => Ok(()),
        Err(error) => Err(error),
        Ok(()) => Box::new(session).commit().await,
    }
}
