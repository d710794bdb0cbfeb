//! Transactions.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;

use super::connection::{Answer, Connection, Connector};
use super::dialect::MySqlDialect;
use super::{describe, durability, error};
use crate::database::{Dialect, Mode, Session, Sql, render, sql};
use crate::model::{self, Column, ErrorKind, Key, Row, Table, TableName};

/// MySQL has no limit on idle transactions, only on idle connections. So that is low for as long as one is open.
const AT_EASE: &str = "SET wait_timeout = DEFAULT";

pub(super) struct MySqlSession {
    connector: Arc<Connector>,
    dialect: Arc<MySqlDialect>,
    connection: Connection,
    mode: Mode,
    /// What made the server roll the transaction back. Later statements would each commit on their own.
    ended_by: Option<model::Error>,
    /// Settings are changed for a moment. If that is broken off, the connection is of no more use.
    unsettled: bool,
}

impl MySqlSession {
    pub async fn begin(connector: Arc<Connector>, dialect: Arc<MySqlDialect>, mode: Mode) -> Result<Self> {
        let start = match mode {
            Mode::Glance => "DO 0",
            Mode::Snapshot => {
                "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION READ ONLY, WITH CONSISTENT SNAPSHOT"
            }
            Mode::Write => "START TRANSACTION",
        };
        let idle = connector.idle_timeout.as_secs().max(1);
        let limited = format!("SET wait_timeout = CAST(LEAST(@@GLOBAL.wait_timeout, {idle}) AS UNSIGNED); {start}");
        let connection = connector.take(if mode == Mode::Glance { start } else { &limited }).await?;
        Ok(Self { connector, dialect, connection, mode, ended_by: None, unsettled: false })
    }

    async fn run(&mut self, sql: Sql) -> Result<Vec<Answer>> {
        if self.unsettled {
            return Err(ErrorKind::Unreachable.error("the transaction was broken off"));
        }
        self.run_unsettled(sql).await
    }

    async fn run_unsettled(&mut self, sql: Sql) -> Result<Vec<Answer>> {
        if let Some(cause) = &self.ended_by {
            return Err(cause.clone().into());
        }
        let answers = self.connection.run(sql).await;
        if let Err(error) = &answers
            && self.mode != Mode::Glance
            && !self.connection.in_transaction().await
        {
            self.ended_by =
                Some(ErrorKind::of(error).error(format!("the transaction was rolled back: {error:#}")).into());
        }
        answers
    }

    /// Runs `statements` between two `SET`s, and gives their counts. The second is run whatever happens.
    async fn with_settings(&mut self, set: &str, statements: Vec<Sql>, reset: &str) -> Result<Vec<u64>> {
        self.run(sql!["SET ", set]).await?;
        self.unsettled = true;
        let counts = async {
            let mut counts = Vec::new();
            for statement in statements {
                self.run_unsettled(statement).await?;
                counts.push(self.connection.matched());
            }
            Ok(counts)
        }
        .await;
        self.connection.run(sql!["SET ", reset]).await?;
        self.unsettled = false;
        counts
    }
}

#[async_trait]
impl Session for MySqlSession {
    async fn query(&mut self, sql: Sql) -> Result<Vec<Row>> {
        Ok(self.run(sql).await?.pop().unwrap_or_default().rows)
    }

    async fn query_all(&mut self, queries: Vec<Sql>) -> Result<Vec<Vec<Row>>> {
        Ok(self.run(Sql::join(queries, "; ")).await?.into_iter().map(|answer| answer.rows).collect())
    }

    async fn execute(&mut self, sql: Sql) -> Result<u64> {
        self.run(sql).await?;
        Ok(self.connection.matched())
    }

    async fn execute_together(&mut self, statements: Vec<Sql>) -> Result<Vec<u64>> {
        self.with_settings("foreign_key_checks = 0", statements, "foreign_key_checks = 1").await
    }

    async fn insert_id(&mut self, insert: Sql) -> Result<i64> {
        self.run(insert).await?;
        let id = self.connection.inserted_id().and_then(|id| i64::try_from(id).ok());
        id.ok_or_else(|| ErrorKind::Other.error("an insert was given no id"))
    }

    async fn walk(
        &mut self,
        table: &Table,
        columns: &[Column],
        filter: &Sql,
        after: Option<&Key>,
        limit: usize,
    ) -> Result<Vec<Key>> {
        let dialect = self.dialect.clone();
        render::walk(self, &*dialect, table, columns, filter, after, limit).await
    }

    async fn pin(&mut self, tables: &[&Table]) -> Result<bool> {
        if tables.is_empty() {
            return Ok(true);
        }
        // Opening a table takes its metadata lock for the rest of the transaction.
        let open = tables.iter().map(|table| sql!["SELECT 1 FROM ", self.dialect.from(table), " LIMIT 0"]);
        let dialect = self.dialect.clone();
        let stamps = describe::Stamps::new(&dialect, tables);
        match self.run(sql![Sql::join(open, "; "), "; ", stamps.statements()]).await {
            Ok(answers) => Ok(stamps.hold(&answers[tables.len()..])),
            Err(error) if error::is(&error, &[error::NO_SUCH_TABLE, error::UNKNOWN_DATABASE]) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// InnoDB queues a shared lock behind an exclusive one that waits.
    async fn gate(&mut self, table: &TableName, exclusive: bool) -> Result<()> {
        let read = sql!["SELECT * FROM ", self.dialect.table(table)];
        if !exclusive {
            return self.run(sql![read, " LOCK IN SHARE MODE"]).await.map(drop);
        }
        let timeout = if self.dialect.server.mariadb { "max_statement_time" } else { "max_execution_time" };
        let patient = format!(
            "@rv_wait = @@innodb_lock_wait_timeout, @rv_timeout = @@{timeout}, innodb_lock_wait_timeout = 60, {timeout} = 0"
        );
        let reset = format!("innodb_lock_wait_timeout = @rv_wait, {timeout} = @rv_timeout");
        self.with_settings(&patient, vec![sql![read, " FOR UPDATE"]], &reset).await.map(drop)
    }

    /// InnoDB moves its counter past every value that is inserted.
    async fn advance_sequences(&mut self, _table: &Table) -> Result<()> {
        Ok(())
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        if self.mode != Mode::Glance {
            self.run(sql![AT_EASE, "; COMMIT"]).await?;
        }
        if self.mode == Mode::Write && !self.connection.syncs_commits && self.connection.may_flush {
            durability::sync_log(&mut self.connection, self.dialect.server.mariadb, &self.connector.place).await?;
        }
        self.connector.put(self.connection);
        Ok(())
    }

    async fn rollback(mut self: Box<Self>) {
        if !self.unsettled
            && (self.mode == Mode::Glance || self.connection.run(sql![AT_EASE, "; ROLLBACK"]).await.is_ok())
        {
            self.connector.put(self.connection);
        }
    }
}
