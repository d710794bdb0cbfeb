//! `[limits]`: the brakes on every operation that writes.

use std::time::Duration;

use jiff::{Timestamp, civil::Time, tz::TimeZone};

use crate::model::Period;

#[derive(Clone, Default)]
pub struct Limits {
    pub max_rows_per_second: Option<u64>,
    /// URLs, which may hold passwords.
    pub replicas: Vec<String>,
    pub max_replica_lag: Option<Period>,
    pub lock_timeout: Option<Period>,
    pub window: Option<Window>,
}

impl Limits {
    /// How long a statement may wait for a lock.
    pub fn lock_timeout(&self) -> Duration {
        self.lock_timeout.as_ref().map_or(Duration::from_secs(2), Period::duration)
    }

    /// How far behind a replica may be before work waits for it.
    pub fn max_replica_lag(&self) -> Duration {
        self.max_replica_lag.as_ref().map_or(Duration::from_secs(5), Period::duration)
    }
}

/// The hours of each day in which work may be done, such as `22:00-06:00 Europe/Berlin`.
#[derive(Clone, Debug)]
pub struct Window {
    pub opens: Time,
    pub closes: Time,
    pub zone: TimeZone,
}

impl Window {
    /// Whether work may be done at `time`: from the opening minute up to, but not at, the closing one.
    pub fn contains(&self, time: Timestamp) -> bool {
        let clock = time.to_zoned_datetime(self.zone.clone()).time();
        if self.opens < self.closes {
            self.opens <= clock && clock < self.closes
        } else {
            self.opens <= clock || clock < self.closes
        }
    }
}
