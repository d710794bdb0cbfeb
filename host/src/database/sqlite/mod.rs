//! SQLite: one writer that takes turns with the application, and any number of readers.

mod connection;
mod describe;
mod dialect;
mod functions;
mod session;
mod terms;
mod types;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use tokio::sync::Mutex;

use self::connection::{Connection, File};
use self::dialect::SqliteDialect;
use self::session::{Link, SqliteSession, blocking};
use self::writer::Writer;
use super::pool::Pool;
use super::{Database, Dialect, Mode, NewTable, Options, Session, TableSummary, ddl, sql};
use crate::model::{Column, ErrorKind, Table, TableName, Value};

pub(super) struct Sqlite {
    file: File,
    readers: Arc<Pool<Connection>>,
    writer: Arc<Mutex<Writer>>,
}

impl Sqlite {
    pub async fn open(url: &str, options: &Options) -> Result<Self> {
        let path = url.split_once(':').map_or(url, |(_, path)| path);
        let file = File::find(path.strip_prefix("//").unwrap_or(path), options)?;
        let writer = blocking({
            let file = file.clone();
            move || Writer::open(&file)
        });
        Ok(Self { writer: Arc::new(Mutex::new(writer.await?)), readers: Arc::default(), file })
    }

    async fn session(&self, mode: Mode) -> Result<SqliteSession> {
        if mode == Mode::Write {
            let mut link = Link::Writer(Arc::clone(&self.writer).lock_owned().await);
            return blocking(move || link.begin().map(|()| SqliteSession::new(link, mode))).await;
        }
        let connection = match self.readers.take() {
            Some(connection) => connection,
            None => {
                let file = self.file.clone();
                blocking(move || Connection::open(&file, false)).await?
            }
        };
        let mut link = Link::Reader(Some(connection), Arc::clone(&self.readers));
        if mode == Mode::Snapshot {
            // A deferred BEGIN touches no file, so it does not block.
            link.begin()?;
        }
        Ok(SqliteSession::new(link, mode))
    }

    async fn change(&self, work: impl FnOnce(&mut Connection) -> Result<()> + Send + 'static) -> Result<()> {
        let mut session = self.session(Mode::Write).await?;
        session.with(work).await?;
        Box::new(session).commit().await
    }
}

#[async_trait]
impl Database for Sqlite {
    fn dialect(&self) -> &dyn Dialect {
        &SqliteDialect
    }

    fn has_one_writer(&self) -> bool {
        true
    }

    /// That is up to each connection, and off by default.
    fn enforces_foreign_keys(&self) -> bool {
        false
    }

    async fn begin(&self, mode: Mode) -> Result<Box<dyn Session>> {
        Ok(Box::new(self.session(mode).await?))
    }

    async fn tables(&self) -> Result<Vec<TableSummary>> {
        self.session(Mode::Glance).await?.with(|connection| describe::tables(connection)).await
    }

    fn default_schema(&self) -> &str {
        "main"
    }

    async fn describe(&self, table: &TableName) -> Result<Option<Table>> {
        let table = table.clone();
        self.session(Mode::Snapshot).await?.with(move |connection| describe::table(connection, &table)).await
    }

    async fn create_table(&self, table: &NewTable<'_>) -> Result<()> {
        let create = ddl::create_table(&SqliteDialect, table, types::spell);
        self.change(move |connection| connection.batch(&create)).await
    }

    async fn add_column(&self, table: &TableName, column: &Column) -> Result<()> {
        let (table, column) = (table.clone(), column.clone());
        self.change(move |connection| match declared_type(connection, &table, &column.name)? {
            Some(_) => Ok(()),
            None => connection.batch(&add_column(&table, &column.name, &column.sql_type)),
        })
        .await
    }

    async fn widen_column(&self, table: &TableName, column: &Column) -> Result<()> {
        let (table, column) = (table.clone(), column.clone());
        self.change(move |connection| widen(connection, &table, &column)).await
    }

    async fn create_index(&self, table: &Table, columns: &[String]) -> Result<()> {
        let create = ddl::create_index(&SqliteDialect, &table.name, columns);
        self.change(move |connection| connection.batch(&create)).await
    }

    async fn missing_create_grant(&self, _: &TableName) -> Result<Option<String>> {
        Ok(None)
    }

    async fn replica_lag(&self, _: &dyn Database) -> Result<Duration> {
        Err(ErrorKind::Config.error("a SQLite database is not a replica; remove it from `replicas`"))
    }

    async fn identity(&self) -> Result<String> {
        Ok(format!("SQLite at {}", self.file.real_path()?.display()))
    }

    async fn scrub(&self) -> Result<()> {
        let mut writer = Arc::clone(&self.writer).lock_owned().await;
        blocking(move || writer.empty_log()).await
    }
}

fn declared_type(connection: &Connection, table: &TableName, column: &str) -> Result<Option<String>> {
    let (table, column) = (Value::from(&*table.name), Value::from(column));
    let find = sql!["SELECT type FROM pragma_table_xinfo(", table, ") WHERE name = ", column, " COLLATE NOCASE"];
    Ok(connection.query(&find)?.first().map(|row| row[0].to_text().into_owned()))
}

fn add_column(table: &TableName, name: &str, declared: &str) -> String {
    let (table, name) = (SqliteDialect.table(table), SqliteDialect.quote(name));
    format!("ALTER TABLE {table} ADD COLUMN {name} {}", types::spell(declared))
}

/// SQLite cannot alter a column, so the values move to a new one, which then takes its name.
fn widen(connection: &Connection, table: &TableName, column: &Column) -> Result<()> {
    // Only affinity bears on what a column holds: VARCHAR(10) already takes any string.
    if declared_type(connection, table, &column.name)?.is_some_and(|now| SqliteDialect.widens(&column.sql_type, &now)) {
        return Ok(());
    }
    let indexes = connection.query(&sql![
        "SELECT s.name, s.sql FROM sqlite_schema s WHERE s.type = 'index' AND s.tbl_name = ",
        Value::from(&*table.name),
        " AND EXISTS (SELECT 1 FROM pragma_index_info(s.name) i WHERE i.name = ",
        Value::from(&*column.name),
        ")",
    ])?;
    for index in &indexes {
        connection.batch(&format!("DROP INDEX {}", SqliteDialect.quote(&index[0].to_text())))?;
    }
    connection.batch(&add_column(table, "_rv_wider", &column.sql_type))?;
    let (table, name) = (SqliteDialect.table(table), SqliteDialect.quote(&column.name));
    connection.batch(&format!(
        "UPDATE {table} SET _rv_wider = {name};
         ALTER TABLE {table} DROP COLUMN {name};
         ALTER TABLE {table} RENAME COLUMN _rv_wider TO {name}"
    ))?;
    indexes.iter().try_for_each(|index| connection.batch(&index[1].to_text()))
}
