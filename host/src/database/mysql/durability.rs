//! Makes a commit durable on a server that answers before its log is on disk.
//!
//! No session can ask for that beforehand. So it is done afterwards, on the connection that committed: a crash in
//! between then shows as an error.

use std::sync::Once;
use std::time::Duration;

use anyhow::{Context, Result};

use super::connection::{Connection, text};
use super::error;
use crate::database::sql;
use crate::model::ErrorKind;

const FLUSH_LOG: &str = "FLUSH NO_WRITE_TO_BINLOG ENGINE LOGS";

/// By itself the server syncs its log every second.
const LOOKS: u32 = 500;
const BETWEEN_LOOKS: Duration = Duration::from_millis(20);

pub(super) async fn sync_log(connection: &mut Connection, mariadb: bool, place: &str) -> Result<()> {
    let synced = if mariadb { await_sync(connection).await } else { flush(connection, place).await };
    // It has committed, but may not stay so.
    synced.map_err(|error| ErrorKind::Unreachable.error(format!("{error:#}")))
}

/// Refuses a server and an account with which [`sync_log`] could do nothing.
pub(super) async fn require(connection: &mut Connection, mariadb: bool, place: &str) -> Result<()> {
    if connection.syncs_commits || mariadb {
        return Ok(());
    }
    match connection.run(sql![FLUSH_LOG]).await {
        Err(error) if error::is(&error, &[error::NEEDS_PRIVILEGE]) => Err(ErrorKind::Refused.error(not_durable(place))),
        flushed => flushed.map(drop),
    }
}

async fn flush(connection: &mut Connection, place: &str) -> Result<()> {
    static WARNING: Once = Once::new();
    match connection.run(sql![FLUSH_LOG]).await {
        Err(error) if error::is(&error, &[error::NEEDS_PRIVILEGE]) => {
            connection.may_flush = false;
            WARNING.call_once(|| tracing::warn!("{}", not_durable(place)));
            Ok(())
        }
        flushed => flushed.map(drop),
    }
}

fn not_durable(place: &str) -> String {
    format!(
        "a crash of {place} can undo its last commits; set innodb_flush_log_at_trx_commit = 1, \
         or grant this account RELOAD so that it can flush the log"
    )
}

/// MariaDB accepts that `FLUSH`, and syncs nothing. But it tells how far its log is synced.
async fn await_sync(connection: &mut Connection) -> Result<()> {
    // InnoDB syncs its log before it makes a table's file. These only shorten the wait, so they may fail.
    let mut nudges = [
        "OPTIMIZE NO_WRITE_TO_BINLOG TABLE rowvault_sync",
        "CREATE TABLE IF NOT EXISTS rowvault_sync (id INT PRIMARY KEY) ENGINE = InnoDB",
    ]
    .into_iter();
    let committed = position(connection, "Innodb_lsn_current").await?;
    for _ in 0..LOOKS {
        match nudges.next() {
            Some(nudge) => drop(connection.run(sql![nudge]).await),
            None => tokio::time::sleep(BETWEEN_LOOKS).await,
        }
        if position(connection, "Innodb_lsn_flushed").await? >= committed {
            return Ok(());
        }
    }
    anyhow::bail!("the server does not sync its log: set innodb_flush_log_at_trx_commit = 1")
}

async fn position(connection: &mut Connection, name: &str) -> Result<u64> {
    let rows = connection.query(sql![format!("SHOW GLOBAL STATUS LIKE '{name}'")]).await?;
    let position = rows.first().and_then(|row| text(&row[1]).parse().ok());
    position.with_context(|| format!("the server does not show {name}: set innodb_flush_log_at_trx_commit = 1"))
}
