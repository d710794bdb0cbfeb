//! `max_rows_per_second`: each transaction is paid for afterwards, by sleeping with no lock held.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};

use super::retry::patiently;
use super::run::Run;
use crate::config::{Limits, Properties};
use crate::model::Tally;

/// Whoever limits the rate wants the application undisturbed, so a transaction takes a hundredth of
/// a second's worth. Below this many rows it would cost more than it spares.
const SMALL_TRANSACTION: u64 = 250;

/// One job's share of the rate.
pub struct Throttle {
    rate: Option<u64>,
    /// Rows for one transaction, such that all consumers together write at most half a second's worth at once.
    burst: u64,
    /// Records for the next transaction. It starts at one, since a record may have any number of rows.
    records: AtomicU64,
}

impl Throttle {
    pub fn new(properties: &Properties, limits: &Limits) -> Self {
        let rate = limits.max_rows_per_second.map(|rate| rate.max(1));
        let share = rate.unwrap_or(0) / 2 / properties.max_consumer_workers.max(1) as u64;
        let burst = share.min(SMALL_TRANSACTION.max(rate.unwrap_or(0) / 100));
        Self { rate, burst: burst.max(1), records: AtomicU64::new(1) }
    }

    pub fn most_records(&self) -> usize {
        self.rate.and_then(|_| self.records.load(Relaxed).try_into().ok()).unwrap_or(usize::MAX)
    }

    /// Sleeps off a transaction. False if the run halts first.
    pub async fn pay(&self, run: &Run, tally: &Tally) -> Result<bool> {
        let Some(rate) = self.rate else { return Ok(true) };
        let rows = tally.touched_rows();
        let fitting = self.burst.saturating_mul(tally.moved).checked_div(rows).unwrap_or(self.burst);
        self.records.store(fitting.clamp(1, self.records.load(Relaxed).saturating_mul(4)), Relaxed);
        if rows == 0 {
            return Ok(true);
        }
        let cost = Duration::from_secs_f64(rows as f64 / rate as f64);
        let booked = patiently(run, || {
            let control = run.control.clone();
            async move { control.book(cost).await }
        });
        match booked.await.context("cannot keep to max_rows_per_second")? {
            Some(wait) => Ok(run.sleep(wait).await),
            None => Ok(false),
        }
    }
}
