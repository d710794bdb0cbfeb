//! MySQL 8.0.22 and MariaDB 10.6, and later versions, on InnoDB.
//!
//! InnoDB locks every row that a statement *reads* on its way, not only those that match. So each
//! statement that locks or writes names the index it must use, and looks up whole keys: a range
//! would also lock the row behind its end.

mod connection;
mod ddl;
mod describe;
mod dialect;
mod durability;
mod error;
mod foreign_keys;
mod grants;
mod rows;
mod session;
mod statement;
mod terms;
#[cfg(test)]
mod tests;
mod types;
mod url;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;

use self::connection::{Connection, Connector};
use self::dialect::MySqlDialect;
use self::grants::Grants;
use self::session::MySqlSession;
use super::{Database, Dialect, Mode, NewTable, Options, Session, TableSummary, heartbeat, sql};
use crate::model::{Column, ErrorKind, Row, Table, TableName};

pub(super) struct MySql {
    connector: Arc<Connector>,
    dialect: Arc<MySqlDialect>,
}

impl MySql {
    pub async fn open(url: &str, options: &Options) -> Result<Self> {
        let connector = Connector::open(url, options).await?;
        let dialect = MySqlDialect::new(connector.server.clone());
        Ok(Self { connector: Arc::new(connector), dialect: Arc::new(dialect) })
    }

    async fn session(&self, mode: Mode) -> Result<MySqlSession> {
        MySqlSession::begin(self.connector.clone(), self.dialect.clone(), mode).await
    }

    /// Runs `work` outside any transaction.
    async fn glance<T>(&self, work: impl AsyncFnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let mut connection = self.connector.take("DO 0").await?;
        let outcome = work(&mut connection).await?;
        self.connector.put(connection);
        Ok(outcome)
    }
}

#[async_trait]
impl Database for MySql {
    fn dialect(&self) -> &dyn Dialect {
        &*self.dialect
    }

    fn has_one_writer(&self) -> bool {
        false
    }

    async fn begin(&self, mode: Mode) -> Result<Box<dyn Session>> {
        Ok(heartbeat::attend(self.session(mode).await?, mode, self.connector.idle_timeout))
    }

    async fn tables(&self) -> Result<Vec<TableSummary>> {
        let list = sql![
            "SELECT table_schema, table_name, table_rows FROM information_schema.tables
             WHERE table_type IN ('BASE TABLE', 'SYSTEM VERSIONED')
               AND table_schema NOT IN ('information_schema', 'performance_schema', 'mysql', 'sys')
             ORDER BY 1, 2"
        ];
        let rows = self.glance(async |connection| connection.query(list).await).await?;
        let summary = |row: &Row| TableSummary {
            name: self.dialect.server.table_name(&connection::text(&row[0]), &connection::text(&row[1])),
            rows: row[2].as_int().map_or(0, i64::unsigned_abs),
        };
        Ok(rows.iter().map(summary).collect())
    }

    fn schemas_are_databases(&self) -> bool {
        true
    }

    fn default_schema(&self) -> &str {
        &self.dialect.server.schema
    }

    async fn describe(&self, table: &TableName) -> Result<Option<Table>> {
        self.glance(async |connection| describe::table(connection, &self.dialect, table).await).await
    }

    async fn exists(&self, table: &TableName) -> Result<bool> {
        Ok(self
            .glance(async |connection| describe::kind(connection, &self.dialect.server, table).await)
            .await?
            .is_some())
    }

    async fn create_table(&self, table: &NewTable<'_>) -> Result<()> {
        self.glance(async |connection| ddl::create_table(connection, &self.dialect, table).await).await
    }

    async fn add_column(&self, table: &TableName, column: &Column) -> Result<()> {
        self.glance(async |connection| ddl::alter(connection, &self.dialect, table, "ADD", column).await).await
    }

    async fn widen_column(&self, table: &TableName, column: &Column) -> Result<()> {
        self.glance(async |connection| ddl::alter(connection, &self.dialect, table, "MODIFY", column).await).await
    }

    async fn create_index(&self, table: &Table, columns: &[String]) -> Result<()> {
        self.glance(async |connection| ddl::create_index(connection, &self.dialect, table, columns).await).await
    }

    async fn missing_create_grant(&self, table: &TableName) -> Result<Option<String>> {
        let grants = self.glance(async |connection| Grants::read(connection).await).await?;
        let needed = ["SELECT", "INSERT", "UPDATE", "DELETE", "CREATE", "ALTER", "INDEX"];
        Ok(grants.missing(&needed, self.dialect.server.schema_of(table), None))
    }

    async fn replica_lag(&self, _primary: &dyn Database) -> Result<Duration> {
        let status = if self.dialect.server.mariadb { "SHOW ALL REPLICAS STATUS" } else { "SHOW REPLICA STATUS" };
        let channels = self.glance(async |connection| connection.answer(sql![status]).await).await?;
        let lag = |channel| {
            let field = |names: [&str; 2]| names.into_iter().find_map(|name| channels.field(channel, name));
            // While it cannot reach its source, MySQL still reports the lag behind what it has fetched.
            let connected = connection::text(field(["Replica_IO_Running", "Slave_IO_Running"])?) == "Yes";
            field(["Seconds_Behind_Source", "Seconds_Behind_Master"])?.as_int().filter(|_| connected)
        };
        let lags: Option<Vec<i64>> = channels.rows.iter().map(lag).collect();
        let Some(seconds) = lags.and_then(|lags| lags.into_iter().max()) else {
            let place = &self.connector.place;
            return Err(ErrorKind::Unreachable.error(format!("{place} is not replicating; see {status} there")));
        };
        Ok(Duration::from_secs(seconds.max(0).unsigned_abs()))
    }

    async fn require_durable_commits(&self) -> Result<()> {
        let (mariadb, place) = (self.dialect.server.mariadb, &self.connector.place);
        self.glance(async |connection| durability::require(connection, mariadb, place).await).await
    }

    /// MariaDB gives a server no identifier of its own.
    async fn identity(&self) -> Result<String> {
        let server =
            if self.dialect.server.mariadb { "'MariaDB on', @@hostname, @@datadir" } else { "'MySQL', @@server_uuid" };
        let select = format!("SELECT CONCAT_WS(' ', {server}, 'database', DATABASE())");
        Ok(self.begin(Mode::Glance).await?.query(select.into()).await?[0][0].to_text().into())
    }

    async fn scrub(&self) -> Result<()> {
        Ok(())
    }
}
