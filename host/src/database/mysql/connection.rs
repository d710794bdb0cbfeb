//! Connections with their settings pinned, and the values that come back on them.

use std::time::Duration;

use anyhow::Result;
use mysql_async::consts::{ColumnType, StatusFlags};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, DriverError, Opts, OptsBuilder};

use super::url::{self, SslMode, Target};
use super::{error, statement};
use crate::database::pool::Pool;
use crate::database::{Options, Sql, sql};
use crate::model::{ErrorKind, Row, TableName, Value};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Nothing is ever cut, yet whatever date or id a table holds can be written again.
const SETTINGS: &str = "SET NAMES utf8mb4,
    sql_mode = 'STRICT_ALL_TABLES,ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION',
    time_zone = '+00:00', autocommit = 1, completion_type = 'NO_CHAIN', foreign_key_checks = 1, unique_checks = 1,
    sql_select_limit = 18446744073709551615, sql_big_selects = 1, sql_safe_updates = 0, sql_auto_is_null = 0,
    sql_quote_show_create = 1, max_sort_length = 8192, optimizer_switch = 'derived_merge=on'";

/// What is known of the server for as long as the database is open.
#[derive(Clone, Debug)]
pub(super) struct Server {
    pub mariadb: bool,
    /// The database that the URL names.
    pub schema: String,
    /// Table names are stored, or at least compared, in lower case.
    pub folds_names: bool,
}

impl Server {
    pub fn schema_of<'a>(&'a self, table: &'a TableName) -> &'a str {
        table.schema.as_deref().unwrap_or(&self.schema)
    }

    pub fn table_name(&self, schema: &str, name: &str) -> TableName {
        let default = self.fold(schema) == self.fold(&self.schema);
        TableName { schema: (!default).then(|| schema.to_owned()), name: name.to_owned() }
    }

    pub fn fold(&self, name: &str) -> String {
        if self.folds_names { name.to_lowercase() } else { name.to_owned() }
    }
}

/// Opens connections to one server, and keeps those that are idle.
pub(super) struct Connector {
    pub server: Server,
    pub place: String,
    pub idle_timeout: Duration,
    opts: Opts,
    settings: String,
    pool: Pool<Connection>,
}

impl Connector {
    pub async fn open(url: &str, options: &Options) -> Result<Self> {
        let Target { mut opts, ssl_mode, place } = url::parse(url)?;
        let mut first = dial(&opts).await;
        if let Some(other) = first.as_ref().err().and_then(|error| second_try(&opts, ssl_mode, error)) {
            opts = other;
            first = dial(&opts).await;
        }
        let mut first = Connection::new(first, &opts, &place)?;
        let facts =
            first.query(sql!["SELECT @@version LIKE '%MariaDB%', DATABASE(), @@lower_case_table_names"]).await?;
        let server = Server {
            mariadb: facts[0][0] == Value::Int(1),
            schema: text(&facts[0][1]),
            folds_names: facts[0][2] != Value::Int(0),
        };
        if first.conn.server_version() < if server.mariadb { (10, 6, 0) } else { (8, 0, 22) } {
            let message = format!("{place} is too old: rowvault needs MySQL 8.0.22 or MariaDB 10.6, or later");
            return Err(ErrorKind::Refused.error(message));
        }
        let settings = settings(&server, options);
        first.prepare(&settings).await?;
        let connector =
            Self { server, place, idle_timeout: options.idle_timeout, opts, settings, pool: Pool::default() };
        connector.put(first);
        Ok(connector)
    }

    /// A connection on which `first` has run, which also shows that it is alive.
    pub async fn take(&self, first: &str) -> Result<Connection> {
        while let Some(mut idle) = self.pool.take() {
            if idle.run(sql![first]).await.is_ok() {
                return Ok(idle);
            }
        }
        let mut fresh = Connection::new(dial(&self.opts).await, &self.opts, &self.place)?;
        fresh.prepare(&self.settings).await?;
        fresh.run(sql![first]).await?;
        Ok(fresh)
    }

    /// Keeps a connection that is in no transaction.
    pub fn put(&self, connection: Connection) {
        if !connection.busy {
            self.pool.put(connection);
        }
    }
}

fn settings(server: &Server, options: &Options) -> String {
    // The server counts in whole seconds, and takes 0 for "never wait".
    let wait = options.lock_timeout.as_millis().div_ceil(1000).clamp(1, 31_536_000);
    // Past these limits a long list of keys is no longer looked up in its index.
    let long_lists = if server.mariadb {
        "in_predicate_conversion_threshold = 0, optimizer_switch = 'derived_with_keys=on'"
    } else {
        "range_optimizer_max_mem_size = 0"
    };
    // For a client that falls silent halfway through a statement or an answer.
    let idle = options.idle_timeout.as_secs().max(1);
    let hidden_keys = "/*!80030 , show_gipk_in_create_table_and_information_schema = ON */";
    format!(
        "{SETTINGS}, lock_wait_timeout = {wait}, innodb_lock_wait_timeout = {wait},
         net_read_timeout = {idle}, net_write_timeout = {idle}, {long_lists} {};
         SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, {}",
        if server.mariadb { "" } else { hidden_keys },
        if options.read_only { "READ ONLY" } else { "READ WRITE" },
    )
}

async fn dial(opts: &Opts) -> mysql_async::Result<Conn> {
    let late = |_| std::io::Error::from(std::io::ErrorKind::TimedOut);
    tokio::time::timeout(CONNECT_TIMEOUT, Conn::new(opts.clone())).await.map_err(late)?
}

/// Other options that `ssl_mode` allows, if they would get past this error.
fn second_try(opts: &Opts, ssl_mode: SslMode, error: &mysql_async::Error) -> Option<Opts> {
    let ssl = match (ssl_mode, error) {
        (SslMode::Preferred, mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer)) => None,
        // The driver forgives a wrong name only where the error's text has this word. Its TLS library has stopped
        // writing it, but does quote the name that was expected, and only once the signature has been checked.
        (SslMode::VerifyCa, _) if error.to_string().contains("not valid for name") => {
            Some(opts.ssl_opts()?.clone().with_danger_tls_hostname_override(Some("NotValidForName")))
        }
        _ => return None,
    };
    Some(OptsBuilder::from_opts(opts.clone()).ssl_opts(ssl).into())
}

/// The rows of one statement.
#[derive(Default)]
pub(super) struct Answer {
    pub names: Vec<String>,
    pub rows: Vec<Row>,
}

impl Answer {
    pub fn field<'a>(&self, row: &'a Row, name: &str) -> Option<&'a Value> {
        row.get(self.names.iter().position(|known| known == name)?)
    }
}

pub(super) struct Connection {
    conn: Conn,
    opts: Opts,
    place: String,
    /// A statement was sent and its end was not seen, because the caller gave up or the line broke.
    busy: bool,
    /// The server's identity, and its number for this connection.
    thread: Row,
    most_bytes: usize,
    /// Whether the server has each commit on disk before it answers.
    pub syncs_commits: bool,
    /// Until the server has refused to flush its log for this account.
    pub may_flush: bool,
}

const THREAD: &str = "SELECT CONNECTION_ID(), @@hostname, @@port, @@server_id";

impl Connection {
    fn new(conn: mysql_async::Result<Conn>, opts: &Opts, place: &str) -> Result<Self> {
        Ok(Self {
            conn: conn.map_err(|error| error::from_driver(error, place))?,
            opts: opts.clone(),
            place: place.to_owned(),
            busy: false,
            thread: Row::new(),
            most_bytes: usize::MAX,
            syncs_commits: true,
            may_flush: true,
        })
    }

    async fn prepare(&mut self, settings: &str) -> Result<()> {
        let limits = "SELECT @@max_allowed_packet, @@innodb_flush_log_at_trx_commit IN (1, 3),
                             @@log_bin AND @@binlog_format = 'STATEMENT'";
        let mut answers = self.run(sql![settings, ";", limits, ";", THREAD]).await?;
        let mut last_row = || answers.pop().and_then(|mut answer| answer.rows.pop()).unwrap_or_default();
        self.thread = last_row();
        let limits = last_row();
        self.most_bytes = limits[0].as_int().map_or(usize::MAX, |bytes| bytes as usize);
        self.syncs_commits = limits[1] == Value::Int(1);
        // READ COMMITTED cannot be logged as statements. If this is denied, the first write says what to do.
        if limits[2] == Value::Int(1) {
            let _ = self.run(sql!["SET binlog_format = 'ROW'"]).await;
        }
        Ok(())
    }

    /// Runs statements that semicolons separate, in one round trip, up to the first that fails.
    /// Each that selects has an answer.
    pub async fn run(&mut self, sql: Sql) -> Result<Vec<Answer>> {
        if self.busy {
            return Err(ErrorKind::Unreachable.error(format!("the connection to {} was broken off", self.place)));
        }
        let bytes = statement::render(&sql)?;
        // The server would answer by hanging up.
        if bytes.len() + 1 >= self.most_bytes {
            let (size, most) = (bytes.len(), self.most_bytes);
            let message = format!("a statement of {size} bytes is past max_allowed_packet, which is {most}; raise it");
            return Err(ErrorKind::TooLarge.error(message));
        }
        self.busy = true;
        let answers = exchange(&mut self.conn, bytes).await;
        self.busy = answers.as_ref().is_err_and(mysql_async::Error::is_fatal);
        answers.map_err(|error| error::from_driver(error, &self.place))
    }

    /// The last of the answers.
    pub async fn answer(&mut self, sql: Sql) -> Result<Answer> {
        Ok(self.run(sql).await?.pop().unwrap_or_default())
    }

    pub async fn query(&mut self, sql: Sql) -> Result<Vec<Row>> {
        Ok(self.answer(sql).await?.rows)
    }

    /// How many rows the last statement matched.
    pub fn matched(&self) -> u64 {
        self.conn.affected_rows()
    }

    pub fn inserted_id(&self) -> Option<u64> {
        self.conn.last_insert_id()
    }

    /// Asks the server, since an error does not say whether it took the transaction along.
    pub async fn in_transaction(&mut self) -> bool {
        self.run(sql!["DO 0"]).await.is_ok()
            && self
                .conn
                .last_ok_packet()
                .is_some_and(|ok| ok.status_flags().contains(StatusFlags::SERVER_STATUS_IN_TRANS))
    }
}

/// The driver hangs up, which rolls back. But the server notices only between statements, so one
/// that is under way is ended from a second connection.
impl Drop for Connection {
    fn drop(&mut self) {
        let (true, Ok(runtime)) = (self.busy, tokio::runtime::Handle::try_current()) else { return };
        let (opts, thread) = (self.opts.clone(), std::mem::take(&mut self.thread));
        runtime.spawn(async move {
            let mut second = dial(&opts).await.ok()?;
            let here = exchange(&mut second, THREAD.into()).await.ok()?.pop()?.rows.pop()?;
            // Behind a load balancer, or after a restart, that number is someone else's.
            let id = thread.first()?.as_int().filter(|id| here[1..] == thread[1..] && here[0].as_int() > Some(*id))?;
            second.query_drop(format!("KILL {id}")).await.ok()
        });
    }
}

async fn exchange(conn: &mut Conn, statements: Vec<u8>) -> mysql_async::Result<Vec<Answer>> {
    let mut result = conn.query_iter(statements).await?;
    let mut answers = Vec::new();
    while !result.is_empty() {
        let columns = result.columns().unwrap_or_default();
        let mut rows = Vec::new();
        while let Some(row) = result.next().await? {
            rows.push(row.unwrap().into_iter().zip(&*columns).map(|(value, of)| decode(value, of)).collect());
        }
        if !columns.is_empty() {
            answers.push(Answer { names: columns.iter().map(|column| column.name_str().into_owned()).collect(), rows });
        }
    }
    // The error of a later statement waits here.
    result.drop_result().await?;
    Ok(answers)
}

fn decode(value: mysql_async::Value, column: &mysql_async::Column) -> Value {
    use ColumnType::*;
    const BINARY: u16 = 63;
    let mysql_async::Value::Bytes(bytes) = value else { return Value::Null };
    let digits = || std::str::from_utf8(&bytes).unwrap_or_default();
    let number = match column.column_type() {
        MYSQL_TYPE_TINY | MYSQL_TYPE_SHORT | MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG | MYSQL_TYPE_LONGLONG
        | MYSQL_TYPE_YEAR => digits().parse().ok().map(Value::Int),
        MYSQL_TYPE_FLOAT | MYSQL_TYPE_DOUBLE => digits().parse().ok().map(Value::Real),
        MYSQL_TYPE_NEWDECIMAL
        | MYSQL_TYPE_JSON
        | MYSQL_TYPE_DATE
        | MYSQL_TYPE_TIME
        | MYSQL_TYPE_DATETIME
        | MYSQL_TYPE_TIMESTAMP => None,
        _ if column.character_set() == BINARY => return Value::Bytes(bytes),
        _ => None,
    };
    number.unwrap_or_else(|| String::from_utf8(bytes).map_or_else(|raw| Value::RawText(raw.into_bytes()), Value::Text))
}

/// A value from the server's catalog, which has some of its text as bytes.
pub(super) fn text(value: &Value) -> String {
    match value {
        Value::Bytes(bytes) => String::from_utf8_lossy(bytes).into_owned(),
        other => other.to_text().into_owned(),
    }
}
