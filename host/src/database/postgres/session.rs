//! Transactions. Statements that need no answer from each other are sent together.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use async_trait::async_trait;
use futures_util::future::{join, join_all, join3};

use super::connection::{Connection, Server};
use super::dialect::PostgresDialect;
use super::wire::Request;
use super::{describe, sweep, walk};
use crate::database::{Dialect, Mode, Part, Session, Sql, Sweep, sql};
use crate::model::{Column, ErrorKind, Key, Kind, Row, Table, TableName, Value};

/// After an error, COMMIT alone would roll back and report success.
const COMMIT: &str = "SELECT; COMMIT";

const TAKEN: &str = "only `drop` takes the connection";

pub struct PostgresSession {
    server: Arc<Server>,
    dialect: Arc<PostgresDialect>,
    connection: Option<Connection>,
    pub mode: Mode,
    /// The connection comes from the pool, and has not yet shown that it is alive.
    untried: bool,
    in_transaction: bool,
    /// It writes under REPEATABLE READ.
    one_snapshot: bool,
    /// Statements that go ahead of the next one.
    postponed: String,
    /// A statement was sent and not answered, which outlasts a call only if that was cancelled.
    busy: bool,
}

type Answer = (Vec<Row>, u64);

impl PostgresSession {
    /// The transaction starts with its first statement.
    pub async fn begin(server: &Arc<Server>, dialect: &Arc<PostgresDialect>, mode: Mode) -> Result<Self> {
        let (connection, untried) = match std::iter::from_fn(|| server.pool.take()).find(|it| !it.client.is_closed()) {
            Some(connection) => (Some(connection), true),
            None => (Some(server.connect().await?), false),
        };
        let (server, dialect, postponed) = (Arc::clone(server), Arc::clone(dialect), String::new());
        Ok(Self {
            server,
            dialect,
            connection,
            mode,
            untried,
            in_transaction: false,
            one_snapshot: false,
            postponed,
            busy: false,
        })
    }

    fn connection(&self) -> &Connection {
        self.connection.as_ref().expect(TAKEN)
    }

    pub async fn batch(&mut self, statements: &str) -> Result<()> {
        self.run(statements, &[]).await.map(drop)
    }

    async fn run_one(&mut self, before: &str, sql: Sql) -> Result<Answer> {
        Ok(self.run(before, &[sql]).await?.remove(0))
    }

    /// Runs `statements` after those in `before`, if any, in one round trip.
    async fn run(&mut self, before: &str, statements: &[Sql]) -> Result<Vec<Answer>> {
        let before = std::mem::take(&mut self.postponed) + before;
        // A write that was sent behind a `BEGIN` which then failed would commit on its own.
        if !self.in_transaction && self.mode == Mode::Write && !statements.iter().all(is_select) {
            self.send_afresh_if_lost(&before, &[]).await?;
            return self.send("", statements).await;
        }
        self.send_afresh_if_lost(&before, statements).await
    }

    async fn send_afresh_if_lost(&mut self, before: &str, statements: &[Sql]) -> Result<Vec<Answer>> {
        let outcome = self.send(before, statements).await;
        let lost = outcome.as_ref().is_err_and(|error| ErrorKind::of(error) == ErrorKind::Unreachable);
        if !(std::mem::take(&mut self.untried) && lost) {
            return outcome;
        }
        // Nothing that was sent can have committed.
        let fresh = self.server.connect().await?;
        self.connection.replace(fresh).into_iter().for_each(|dead| dead.abandon(false, &self.server.address));
        self.in_transaction = false;
        self.send(before, statements).await
    }

    async fn send(&mut self, before: &str, statements: &[Sql]) -> Result<Vec<Answer>> {
        let opens = !std::mem::replace(&mut self.in_transaction, true);
        self.busy = true;
        let connection = self.connection.as_mut().expect(TAKEN);
        let before =
            if opens { format!("{}; {before}", self.server.opening(connection, self.mode)) } else { before.into() };
        // Settings last for a transaction, so a glance has one around each round trip.
        let after = if self.mode == Mode::Glance { "ROLLBACK" } else { "" };
        let mut requests: Vec<Request<'_>> = statements.iter().map(Request::new).collect();
        let changes = self.server.schema_changes.load(Relaxed);
        let frequent =
            if self.mode == Mode::Write { connection.prepared.equip(&mut requests, changes) } else { Vec::new() };

        let batch = async |text: &str| if text.is_empty() { Ok(()) } else { connection.batch(text).await };
        let answers: Vec<_> = requests.iter().map(|request| request.run(&connection.client)).collect();
        // Each is sent when it is first polled, which is in this order.
        let (began, answers, ended) = join3(batch(&before), join_all(answers), batch(after)).await;
        let mut outcome = began.and(answers.into_iter().collect());
        for n in frequent {
            if outcome.is_ok() {
                outcome = connection.prepared.add(&connection.client, &requests[n]).await.and(outcome);
            }
        }
        if outcome.is_err() {
            connection.prepared.forget();
        }
        self.busy = false;
        self.in_transaction = self.mode != Mode::Glance || ended.is_err();
        outcome
    }

    /// Runs the statements and commits, in one round trip.
    pub async fn submit(mut self, statements: &[Sql]) -> Result<Vec<Vec<Row>>> {
        self.batch("").await?;
        self.busy = true;
        let connection = self.connection();
        let requests: Vec<Request<'_>> = statements.iter().map(Request::new).collect();
        let answers = join_all(requests.iter().map(|request| request.run(&connection.client)).collect::<Vec<_>>());
        let (answers, committed) = join(answers, connection.batch(COMMIT)).await;
        (self.busy, self.in_transaction) = (false, committed.is_err());
        let rows = answers.into_iter().map(|answer| Ok(answer?.0)).collect::<Result<_>>()?;
        committed.map(|()| rows)
    }

    /// [`Session::pin`], with `settings` made between the locks and the first query.
    async fn pin_and_set(&mut self, tables: &[&Table], settings: &str) -> Result<bool> {
        // Only ROW EXCLUSIVE keeps out new triggers and foreign keys, and it takes a right to write.
        let writes = self.mode == Mode::Write;
        let lock = |table: &&Table| {
            let mode =
                if writes && table.missing_grants.to_update.is_empty() { "ROW EXCLUSIVE" } else { "ACCESS SHARE" };
            format!("LOCK TABLE {} IN {mode} MODE;", self.dialect.reach(table))
        };
        let locks: String = tables.iter().map(lock).collect();
        let stamps = describe::restamps(&self.dialect, tables);
        let current = match self.run_one(&(locks + settings), stamps).await {
            Ok((rows, _)) => tables.iter().map(|table| table.stamp.clone()).eq(rows.iter().map(describe::stamp)),
            // A table is gone, or is a table no longer.
            Err(error) if ErrorKind::of(&error) == ErrorKind::Config => false,
            Err(error) => return Err(error),
        };
        self.server.schema_changes.fetch_add(u64::from(!current), Relaxed);
        Ok(current)
    }

    async fn end(&mut self, statements: &str) -> Result<()> {
        if self.in_transaction {
            self.busy = true;
            let ended = self.connection().batch(statements).await;
            (self.busy, self.in_transaction) = (false, ended.is_err());
            ended?;
        }
        Ok(())
    }
}

impl Drop for PostgresSession {
    fn drop(&mut self) {
        match self.connection.take() {
            Some(connection) if self.in_transaction || self.busy => connection.abandon(self.busy, &self.server.address),
            Some(connection) => self.server.pool.put(connection),
            None => {}
        }
    }
}

fn is_select(sql: &Sql) -> bool {
    matches!(sql.parts().first(), Some(Part::Text(text)) if text.starts_with("SELECT "))
}

fn first_int(rows: &[Row]) -> Result<i64> {
    rows.first().and_then(|row| row[0].as_int()).ok_or_else(|| ErrorKind::Other.error("the insert made no row"))
}

#[async_trait]
impl Session for PostgresSession {
    async fn query(&mut self, sql: Sql) -> Result<Vec<Row>> {
        Ok(self.run_one("", sql).await?.0)
    }

    async fn query_all(&mut self, queries: Vec<Sql>) -> Result<Vec<Vec<Row>>> {
        Ok(self.run("", &queries).await?.into_iter().map(|(rows, _)| rows).collect())
    }

    async fn execute(&mut self, sql: Sql) -> Result<u64> {
        Ok(self.run_one("", sql).await?.1)
    }

    /// Foreign keys are checked when a statement ends, and these make one statement.
    async fn execute_together(&mut self, statements: Vec<Sql>) -> Result<Vec<u64>> {
        if statements.is_empty() {
            return Ok(Vec::new());
        }
        let counts = Sql::join((0..statements.len()).map(|n| format!("(SELECT count(*) FROM _rv_step_{n})")), ", ");
        let steps = statements.into_iter().enumerate();
        let steps = steps.map(|(n, step)| sql![format!("_rv_step_{n} AS ("), step, " RETURNING 1)"]);
        let rows = self.query(sql!["WITH ", Sql::join(steps, ", "), " SELECT ", counts]).await?;
        Ok(rows.iter().flatten().filter_map(Value::as_int).map(i64::unsigned_abs).collect())
    }

    async fn pin_to_sweep(&mut self, table: &Table, one_snapshot: bool) -> Result<bool> {
        let settings = [sweep::SETTINGS, if one_snapshot { sweep::ONE_SNAPSHOT } else { "" }].concat();
        let current = self.pin_and_set(&[table], &settings).await?;
        self.one_snapshot = one_snapshot;
        Ok(current)
    }

    async fn sweep(&mut self, sweep: Sweep<'_>) -> Result<Option<Vec<Row>>> {
        let keys = sweep.keys.len() as u64;
        let mut answers = self.run("", &sweep::statements(&self.dialect, sweep, self.one_snapshot)).await?;
        self.postponed = self.server.timeouts(self.connection(), self.mode) + ";";
        Ok(answers.iter().all(|(_, count)| *count == keys).then(|| answers.remove(0).0))
    }

    async fn insert_id(&mut self, insert: Sql) -> Result<i64> {
        first_int(&self.query(sql![insert, " RETURNING id"]).await?)
    }

    async fn walk(
        &mut self,
        table: &Table,
        columns: &[Column],
        filter: &Sql,
        after: Option<&Key>,
        limit: usize,
    ) -> Result<Vec<Key>> {
        let dialect = Arc::clone(&self.dialect);
        walk::Walk { dialect: &dialect, table, columns, filter, limit }.step(self, after).await
    }

    async fn pin(&mut self, tables: &[&Table]) -> Result<bool> {
        self.pin_and_set(tables, "").await
    }

    /// Waiters for a table lock form a queue, which those who share a row lock do not.
    async fn gate(&mut self, table: &TableName, exclusive: bool) -> Result<()> {
        let table = self.dialect.table(table);
        if !exclusive {
            self.postponed += &format!("LOCK TABLE {table} IN ROW SHARE MODE;");
            return Ok(());
        }
        let (long, usual) = (
            "SET LOCAL lock_timeout = '60s'; SET LOCAL statement_timeout = 0",
            self.server.timeouts(self.connection(), self.mode),
        );
        self.batch(long).await?;
        self.batch(&format!("LOCK TABLE {table} IN EXCLUSIVE MODE; {usual}")).await
    }

    async fn advance_sequences(&mut self, table: &Table) -> Result<()> {
        let name = Value::from(self.dialect.table(&table.name));
        for row in self.query(sql!["WITH target(oid) AS (SELECT to_regclass(", name, ")) ", SEQUENCES]).await? {
            let Some(column) = table.column(&row[0].to_text()).filter(|column| column.kind == Kind::Int) else {
                continue;
            };
            let (sequence, column) = (row[1].to_text(), self.dialect.column(table, &column.name));
            let (edge, past) = if row[2] == Value::Int(1) { ("max", ">") } else { ("min", "<") };
            // The sequence is read after the table, so that it is as fresh as it can be.
            self.query(sql![
                "SELECT setval(",
                row[1].clone(),
                format!(", edge) FROM (SELECT {edge}({column}) FROM {}) AS _rv_rows(edge)", self.dialect.from(table)),
                format!(
                    " WHERE (SELECT edge {past} last_value OR edge = last_value AND NOT is_called FROM {sequence})"
                ),
                " AND edge BETWEEN ",
                row[3].clone(),
                " AND ",
                row[4].clone(),
            ])
            .await?;
        }
        Ok(())
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        self.end(COMMIT).await
    }

    async fn rollback(mut self: Box<Self>) {
        // If this fails, dropping the session closes the connection.
        let _ = self.end("ROLLBACK").await;
    }
}

/// The sequences behind identity columns and plain `nextval` defaults, as far as they can be read.
const SEQUENCES: &str = "
    SELECT a.attname, s.seqrelid::regclass::text, s.seqincrement > 0, s.seqmin, s.seqmax
    FROM target JOIN pg_attribute a ON a.attrelid = target.oid, LATERAL (
        SELECT d.objid FROM pg_depend d
        WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = a.attrelid AND d.refobjsubid = a.attnum
          AND d.classid = 'pg_class'::regclass AND d.deptype = 'i'
        UNION
        SELECT d.refobjid FROM pg_attrdef f JOIN pg_depend d ON d.classid = 'pg_attrdef'::regclass AND d.objid = f.oid
        WHERE f.adrelid = a.attrelid AND f.adnum = a.attnum AND d.refclassid = 'pg_class'::regclass
          AND pg_get_expr(f.adbin, f.adrelid) LIKE 'nextval(%::regclass)'
    ) AS used(oid) JOIN pg_sequence s ON s.seqrelid = used.oid
    WHERE has_sequence_privilege(s.seqrelid, 'SELECT')";
