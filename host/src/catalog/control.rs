//! `rowvault_control`: what operators have asked of every run, wherever it runs.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::{Catalog, int};
use crate::database::{Session, sql};
use crate::model::Value;

/// Its amount is the microsecond up to which the writers' shared time is booked.
pub(super) const PACE: &str = "pace";
const PAUSE: &str = "pause";

/// A request to cancel is dropped after this long, in seconds. A run notices it within a chunk.
const CANCEL_LIFE: i64 = 7 * 24 * 3600;

/// A booking further ahead than this, in microseconds, comes from a clock that was wrong.
const LONGEST_BOOKING: i64 = 3600 * 1_000_000;

fn cancel_flag(run: &str) -> String {
    format!("cancel {run}")
}

impl Catalog {
    /// Whether all work is paused, and whether `run` is cancelled.
    pub async fn requests(&self, session: &mut dyn Session, run: &str) -> Result<(bool, bool)> {
        let names = session.query(sql!["SELECT name FROM ", self.name(&self.tables.control)]).await?;
        let has = |flag: &str| names.iter().any(|row| row[0].to_text() == flag);
        Ok((has(PAUSE), has(&cancel_flag(run))))
    }

    pub async fn set_paused(&self, session: &mut dyn Session, paused: bool) -> Result<()> {
        self.set_flag(session, PAUSE, paused).await
    }

    pub async fn cancel(&self, session: &mut dyn Session, run: &str) -> Result<()> {
        let stale = Value::from(Timestamp::now().as_second() - CANCEL_LIFE);
        let table = self.name(&self.tables.control);
        session.execute(sql!["DELETE FROM ", table, " WHERE name LIKE 'cancel %' AND amount < ", stale]).await?;
        self.set_flag(session, &cancel_flag(run), true).await
    }

    async fn set_flag(&self, session: &mut dyn Session, flag: &str, on: bool) -> Result<()> {
        let table = &self.tables.control;
        session.execute(sql!["DELETE FROM ", self.name(table), " WHERE name = ", Value::from(flag)]).await?;
        if on {
            session.execute(self.insert(table, [flag.into(), Timestamp::now().as_second().into()])).await?;
        }
        Ok(())
    }

    /// Books `cost` after all that is booked already, and tells how long from now that ends.
    pub async fn book(&self, session: &mut dyn Session, cost: Duration) -> Result<Duration> {
        let table = self.name(&self.tables.control);
        let now = Timestamp::now().as_microsecond();
        let start = format!("CASE WHEN amount BETWEEN {now} AND {} THEN amount ELSE {now} END", now + LONGEST_BOOKING);
        let pace = sql![" WHERE name = ", Value::from(PACE)];
        session
            .execute(sql!["UPDATE ", &table, format!(" SET amount = {start} + {}", cost.as_micros()), &pace])
            .await?;
        let rows = session.query(sql!["SELECT amount FROM ", table, pace]).await?;
        let end = int(&rows.first().context("rowvault_control has lost its row \"pace\"")?[0])?;
        Ok(Duration::from_micros((end - now).max(0) as u64))
    }
}
