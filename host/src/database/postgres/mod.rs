//! PostgreSQL.
//!
//! A pooler may stand in between: no setting outlives a transaction, and behind one no statement is prepared.

mod address;
mod connection;
mod ddl;
mod describe;
mod dialect;
mod error;
mod pooler;
mod prepared;
mod replica;
mod session;
mod sweep;
mod terms;
mod tls;
mod types;
mod verifier;
mod walk;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;

use self::address::Address;
use self::connection::Server;
use self::dialect::PostgresDialect;
use self::session::PostgresSession;
use super::{Database, Dialect, Mode, NewTable, Options, Session, Sql, TableSummary, heartbeat, sql};
use crate::model::{Column, ErrorKind, Row, Table, TableName, Value};

pub(super) struct Postgres {
    server: Arc<Server>,
    dialect: Arc<PostgresDialect>,
}

impl Postgres {
    pub async fn open(url: &str, options: &Options) -> Result<Self> {
        let server = Arc::new(Server::new(Address::parse(url)?, options.clone()));
        let connection = server.connect().await?;
        let Some(schema) = connection.schema.clone() else {
            return Err(ErrorKind::Config.error(
                "this account can use no schema of its search_path; GRANT USAGE ON SCHEMA to it, \
                 or add options=-csearch_path%3DNAME to the URL",
            ));
        };
        let dialect = Arc::new(PostgresDialect { schema, unicode: connection.unicode });
        server.pool.put(connection);
        Ok(Self { server, dialect })
    }

    async fn session(&self, mode: Mode) -> Result<PostgresSession> {
        PostgresSession::begin(&self.server, &self.dialect, mode).await
    }
}

#[async_trait]
impl Database for Postgres {
    fn dialect(&self) -> &dyn Dialect {
        &*self.dialect
    }

    fn has_one_writer(&self) -> bool {
        false
    }

    fn can_sweep(&self) -> bool {
        true
    }

    async fn begin(&self, mode: Mode) -> Result<Box<dyn Session>> {
        Ok(heartbeat::attend(self.session(mode).await?, mode, self.server.options.idle_timeout))
    }

    async fn submit(&self, statements: Vec<Sql>) -> Result<Vec<Vec<Row>>> {
        self.session(Mode::Write).await?.submit(&statements).await
    }

    async fn tables(&self) -> Result<Vec<TableSummary>> {
        describe::tables(&mut self.session(Mode::Glance).await?, &self.dialect).await
    }

    fn default_schema(&self) -> &str {
        &self.dialect.schema
    }

    async fn describe(&self, table: &TableName) -> Result<Option<Table>> {
        describe::table(&mut self.session(Mode::Glance).await?, &self.dialect, table).await
    }

    async fn exists(&self, table: &TableName) -> Result<bool> {
        describe::exists(&mut self.session(Mode::Glance).await?, &self.dialect, table).await
    }

    async fn create_table(&self, table: &NewTable<'_>) -> Result<()> {
        ddl::create_table(self, table).await
    }

    async fn add_column(&self, table: &TableName, column: &Column) -> Result<()> {
        ddl::add_column(self, table, column).await
    }

    async fn widen_column(&self, table: &TableName, column: &Column) -> Result<()> {
        ddl::widen_column(self, table, column).await
    }

    async fn create_index(&self, table: &Table, columns: &[String]) -> Result<()> {
        ddl::create_index(self, table, columns).await
    }

    async fn missing_create_grant(&self, table: &TableName) -> Result<Option<String>> {
        let missing = sql![
            "SELECT format('GRANT USAGE, CREATE ON SCHEMA %I TO %I;', nspname, current_user) FROM pg_namespace
             WHERE NOT (has_schema_privilege(oid, 'CREATE') AND has_schema_privilege(oid, 'USAGE')) AND nspname = ",
            Value::from(self.dialect.schema_of(table)),
        ];
        Ok(self.session(Mode::Glance).await?.query(missing).await?.first().map(|row| row[0].to_text().into_owned()))
    }

    async fn replica_lag(&self, primary: &dyn Database) -> Result<Duration> {
        replica::lag(self, primary).await
    }

    /// A server that was recovered from a backup or promoted keeps its system identifier, but not its timeline.
    async fn identity(&self) -> Result<String> {
        let select = "SELECT format('PostgreSQL system %s, timeline %s, database %s', system_identifier, timeline_id, oid) \
            FROM pg_control_system(), pg_control_checkpoint(), pg_database WHERE datname = current_database()";
        Ok(self.begin(Mode::Glance).await?.query(select.into()).await?[0][0].to_text().into())
    }

    async fn scrub(&self) -> Result<()> {
        Ok(())
    }
}
