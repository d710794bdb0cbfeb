//! How long an archived record is kept, and from when.

use jiff::fmt::strtime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Comparison, Condition, Literal, Period, Test, Value};

/// March 1973, in seconds. A smaller count is a 0 for "never", a `20200115` or seconds taken for milliseconds, and
/// would make its record due at once.
const EARLIEST_EPOCH: i64 = 100_000_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Retention {
    #[serde(rename = "for")]
    pub period: Period,
    /// The column that it counts from. The time of archiving when absent.
    #[serde(default)]
    pub from: Option<String>,
    /// How that column spells a time: `unix`, `unix_ms` or a strftime pattern. When absent, as an `age` entry of the
    /// rule says of the same column, or else as a date.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub format: Option<String>,
    /// The IANA zone of the times in that column that have none. When absent, as such an `age` entry says, or else UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timezone: Option<String>,
}

impl Retention {
    /// For an epoch column, how many of its units make a second.
    pub(crate) fn per_second(&self) -> Option<i64> {
        match self.format.as_deref()? {
            "unix" => Some(1),
            "unix_ms" => Some(1000),
            _ => None,
        }
    }

    pub(crate) fn pattern(&self) -> Option<&str> {
        self.format.as_deref().filter(|format| format.contains('%'))
    }

    /// The time that a value of `from` stands for.
    pub(crate) fn start(&self, value: &Value) -> Option<Timestamp> {
        let text = value.to_text();
        if let Some(per_second) = self.per_second() {
            let seconds = text.trim().parse::<f64>().ok()? / per_second as f64;
            return Timestamp::from_millisecond((seconds * 1e3) as i64)
                .ok()
                .filter(|_| seconds >= EARLIEST_EPOCH as f64);
        }
        let (wall, offset) = match self.pattern() {
            None => rowvault_sdk::parse_wall_time(&text)?,
            Some(pattern) => {
                let parsed = strtime::parse(pattern, text.trim()).ok()?;
                if let Some(instant) = parsed.timestamp() {
                    return Some(instant);
                }
                // `%Y` also accepts the "25" of 5/5/25, and a zone's name alone does not give its offset.
                let certain = parsed.iana_time_zone().is_none() || parsed.offset().is_some();
                (parsed.to_datetime().ok().filter(|time| time.year() >= 1000 && certain)?, parsed.offset())
            }
        };
        let zone = match (offset, &self.timezone) {
            (Some(offset), _) => offset.to_time_zone(),
            (None, Some(name)) => TimeZone::get(name).ok()?,
            (None, None) => TimeZone::UTC,
        };
        // Where the clocks went back, the later reading. A timestamp ends a day short of 9999-12-31.
        Some(zone.to_ambiguous_timestamp(wall).later().unwrap_or(Timestamp::MAX))
    }

    /// Whether a time needs a pattern or a zone to be read, which only [`Self::start`] can apply.
    pub(crate) fn needs_host(&self) -> bool {
        self.per_second().is_none() && (self.pattern().is_some() || self.timezone.is_some())
    }

    /// True of the rows whose `from` is a time, no later than `cutoff` if there is one. If the retention
    /// [needs the host](Self::needs_host), it is true of others too.
    pub(crate) fn began_by(&self, from: &str, cutoff: Option<Timestamp>) -> Condition {
        let compare = |comparison, literal| Condition::test(from, Test::Compare(comparison, literal));
        if self.pattern().is_some() {
            return Condition::test(from, Test::IsEmpty).negate();
        }
        let Some(per_second) = self.per_second() else {
            // No zone is a day ahead of UTC.
            let slack = SignedDuration::from_hours(if self.timezone.is_some() { 24 } else { 0 });
            return match cutoff.and_then(|cutoff| cutoff.checked_add(slack).ok()) {
                Some(time) => compare(Comparison::Le, Literal::Time(time)),
                None => Condition::test(from, Test::IsTime),
            };
        };
        let count = |comparison, seconds: i64| compare(comparison, Literal::Number((seconds * per_second).to_string()));
        let last = cutoff.unwrap_or(Timestamp::MAX).as_second();
        Condition::all([count(Comparison::Ge, EARLIEST_EPOCH), count(Comparison::Le, last)])
    }
}
