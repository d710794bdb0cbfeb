//! `[limits]`: the brakes on every operation that writes.

use std::fmt;
use std::str::FromStr;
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
    pub idle_timeout: Option<Period>,
    pub window: Option<Window>,
}

impl Limits {
    /// How long a statement may wait for a lock.
    pub fn lock_timeout(&self) -> Duration {
        self.lock_timeout.as_ref().map_or(Duration::from_secs(2), Period::duration)
    }

    /// How long the database keeps the transaction, and so the locks, of a process that is frozen or cut off.
    /// The default is within the minute that placing a hold waits for.
    pub fn idle_timeout(&self) -> Duration {
        self.idle_timeout.as_ref().map_or(Duration::from_secs(30), Period::duration)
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

impl FromStr for Window {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed =
            || format!("{text:?} is not a window: write 24-hour times and a zone, as in \"22:00-06:00 Europe/Berlin\"");
        let (opens, rest) = text.split_once(['-', '–']).ok_or_else(malformed)?;
        let (opens, rest) = (opens.trim(), rest.trim());
        let (closes, zone) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
        let clock = |text| Time::strptime("%H:%M", text).map_err(|_| malformed());
        let opens = clock(opens)?;
        let closes = match closes {
            "24:00" => Time::midnight(),
            _ if clock(closes)? == opens => {
                return Err(format!("{text:?} opens and closes at the same time: leave it out to work all day"));
            }
            _ => clock(closes)?,
        };
        let zone = match zone.trim() {
            "" => TimeZone::UTC,
            name => TimeZone::get(name).map_err(|_| {
                format!("{text:?} names no known time zone: write one such as \"Europe/Berlin\" or \"UTC\"")
            })?,
        };
        Ok(Self { opens, closes, zone })
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.opens.strftime("%H:%M"), self.closes.strftime("%H:%M"))?;
        self.zone.iana_name().map_or(Ok(()), |zone| write!(f, " {zone}"))
    }
}
