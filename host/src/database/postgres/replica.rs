//! How far a standby is behind its primary.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::Postgres;
use crate::database::{Database, Mode, Session, sql};
use crate::model::{ErrorKind, Value};

/// After a quiet spell the last commit replayed is old, though a new one takes only a moment. So a
/// standby gets this long to catch up before that age counts.
const GRACE: Duration = Duration::from_millis(200);
const POLL: Duration = Duration::from_millis(10);

pub async fn lag(replica: &Postgres, primary: &dyn Database) -> Result<Duration> {
    let written = primary.begin(Mode::Glance).await?.query("SELECT pg_current_wal_flush_lsn()::text".into()).await?;
    let state = sql![
        "SELECT CASE WHEN NOT pg_is_in_recovery() THEN 'is not a standby; remove it from `replicas`'
                WHEN pg_is_wal_replay_paused() THEN 'has its replay paused; call pg_wal_replay_resume() on it'
                WHEN NOT EXISTS (SELECT FROM pg_stat_wal_receiver WHERE status IS NULL OR status = 'streaming')
                    THEN 'is not receiving from its primary; see its log' END,
            (1000 * extract(epoch FROM
                clock_timestamp() - coalesce(pg_last_xact_replay_timestamp(), pg_postmaster_start_time())))::bigint,
            pg_last_wal_replay_lsn() >= ",
        written.into_iter().flatten().next().unwrap_or_default(),
        "::pg_lsn",
    ];
    let (asked, mut session) = (Instant::now(), replica.session(Mode::Glance).await?);
    loop {
        match &session.query(state.clone()).await?.concat()[..] {
            [Value::Text(fault), ..] => {
                return Err(ErrorKind::Refused.error(format!("PostgreSQL at {} {fault}", replica.server.address.name)));
            }
            [_, _, Value::Int(1)] => return Ok(Duration::ZERO),
            row if asked.elapsed() >= GRACE => {
                let age = row.get(1).and_then(Value::as_int).unwrap_or(i64::MAX).max(0);
                return Ok(Duration::from_millis(age.unsigned_abs()).max(GRACE));
            }
            _ => tokio::time::sleep(POLL).await,
        }
    }
}
