//! `[limits]`: the brakes on every operation that writes.

use jiff::{civil::Time, tz::TimeZone};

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

/// The hours of each day in which work may be done, such as `22:00-06:00 Europe/Berlin`.
#[derive(Clone, Debug)]
pub struct Window {
    pub opens: Time,
    pub closes: Time,
    pub zone: TimeZone,
}
