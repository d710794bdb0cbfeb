//! Connections, and the settings that each transaction starts with.

use std::sync::atomic::AtomicU64;

use anyhow::Result;
use tokio::task::AbortHandle;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Error};

use super::address::Address;
use super::error::{cannot_connect, classify};
use super::pooler;
use super::prepared::Prepared;
use crate::database::pool::Pool;
use crate::database::{Mode, Options};
use crate::model::ErrorKind;

/// What could change a value's text or a statement's meaning. With `row_security` off, a policy
/// that would hide rows is an error. Compiling a statement takes longer than these statements run.
const PINNED: &str = "SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO, MDY'; SET LOCAL IntervalStyle = postgres;
    SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = hex; SET LOCAL lc_monetary = 'C';
    SET LOCAL standard_conforming_strings = on; SET LOCAL array_nulls = on; SET LOCAL xmloption = content;
    SET LOCAL row_security = off; SET LOCAL jit = off; SET LOCAL enable_tidscan = on";

/// In milliseconds, for a statement that holds row locks on a server that sets no limit.
const WRITE_TIMEOUT: u32 = 120_000;

pub struct Server {
    pub address: Address,
    pub options: Options,
    pub pool: Pool<Connection>,
    /// How often a table was found changed, which outdates every prepared statement.
    pub schema_changes: AtomicU64,
}

pub struct Connection {
    pub client: Client,
    driver: AbortHandle,
    pub schema: Option<String>,
    pub unicode: bool,
    /// The server's own, in milliseconds; 0 for none.
    pub statement_timeout: u32,
    /// Has the server end a transaction whose client has stopped sending, or stopped receiving.
    deadman: String,
    /// Undoes the defaults of this account that are unsafe to write under.
    corrections: String,
    pub prepared: Prepared,
}

impl Server {
    pub fn new(address: Address, options: Options) -> Self {
        Self { address, options, pool: Pool::default(), schema_changes: AtomicU64::default() }
    }

    pub async fn connect(&self) -> Result<Connection> {
        let name = &self.address.name;
        tokio::time::timeout(self.address.patience(), self.greet()).await.unwrap_or_else(|_| {
            let fix = "check the host and port in the URL, and any firewall on the way";
            Err(ErrorKind::Unreachable.error(format!("PostgreSQL at {name} did not answer in time; {fix}")))
        })
    }

    async fn greet(&self) -> Result<Connection> {
        let Address { config, tls, name } = &self.address;
        let mut opened = config.connect(tls.clone()).await;
        // As libpq does, for an account that `pg_hba.conf` lets in only without TLS.
        let shut_out = |error: &Error| error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION);
        if config.get_ssl_mode() == SslMode::Prefer && opened.as_ref().is_err_and(shut_out) {
            opened = config.clone().ssl_mode(SslMode::Disable).connect(tls.clone()).await.or(opened);
        }
        let (client, driver) = opened.map_err(|error| cannot_connect(name, error))?;
        let driver = tokio::spawn(driver).abort_handle();
        let facts = "SELECT current_schema()::text, current_setting('server_encoding') = 'UTF8',
            (extract(epoch FROM current_setting('statement_timeout')::interval) * 1000)::int,
            current_setting('synchronous_commit') = 'off', current_setting('session_replication_role') = 'replica',
            (extract(epoch FROM current_setting('idle_in_transaction_session_timeout')::interval) * 1000)::int,
            pg_backend_pid()";
        let facts = client.query_typed_one(facts, &[]).await.map_err(classify)?;
        let mut corrections = String::new();
        if facts.try_get(3)? {
            corrections.push_str("; SET LOCAL synchronous_commit = on");
        }
        if facts.try_get(4)? {
            corrections.push_str("; SET LOCAL session_replication_role = origin");
        }
        let (schema, unicode) = (facts.try_get(0)?, facts.try_get(1)?);
        let statement_timeout = facts.try_get::<_, i32>(2)?.unsigned_abs();
        // A stricter limit of the server's own stands.
        let (ours, own) = (self.options.idle_timeout.as_millis(), facts.try_get::<_, i32>(5)?.unsigned_abs());
        let idle = if own == 0 { ours } else { ours.min(own.into()) };
        let deadman =
            format!("SET LOCAL idle_in_transaction_session_timeout = {idle}; SET LOCAL tcp_user_timeout = {ours}");
        let prepared = Prepared::new(pooler::is_direct(&client, facts.try_get(6)?).await);
        Ok(Connection { client, driver, schema, unicode, statement_timeout, deadman, corrections, prepared })
    }

    /// The statements that start a transaction.
    pub fn opening(&self, connection: &Connection, mode: Mode) -> String {
        let (how, corrections) = match mode {
            Mode::Snapshot => ("REPEATABLE READ READ ONLY", ""),
            Mode::Write if !self.options.read_only => ("READ COMMITTED", &*connection.corrections),
            _ => ("READ COMMITTED READ ONLY", ""),
        };
        let (deadman, timeouts) = (&connection.deadman, self.timeouts(connection, mode));
        format!("BEGIN ISOLATION LEVEL {how}; {PINNED}; {deadman}; {timeouts}{corrections}")
    }

    pub fn timeouts(&self, connection: &Connection, mode: Mode) -> String {
        // To the server 0 means for ever.
        let lock = self.options.lock_timeout.as_millis().clamp(1, i32::MAX as u128);
        let statement = match (connection.statement_timeout, mode) {
            (0, Mode::Write) => WRITE_TIMEOUT,
            (own, _) => own,
        };
        format!("SET LOCAL lock_timeout = {lock}; SET LOCAL statement_timeout = {statement}")
    }
}

impl Connection {
    pub async fn batch(&self, statements: &str) -> Result<()> {
        self.client.batch_execute(statements).await.map_err(classify)
    }

    /// Closes the socket, which rolls back. A server that is `busy` with a statement would notice
    /// only at its end, and hold its locks until then, so the statement is cancelled too.
    pub fn abandon(self, busy: bool, address: &Address) {
        self.driver.abort();
        if let (true, Ok(runtime)) = (busy, tokio::runtime::Handle::try_current()) {
            let (token, tls) = (self.client.cancel_token(), address.tls.clone());
            runtime.spawn(async move { token.cancel_query(tls).await });
        }
    }
}
