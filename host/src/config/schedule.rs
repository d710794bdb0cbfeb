//! `schedule` and `destroy_schedule`: when `rowvault serve` ticks.

use std::fmt;
use std::str::FromStr;

use croner::Cron;
use jiff::{Timestamp, tz::TimeZone};

use crate::model::Period;

const SHORTEST_MS: i64 = 100;

/// An interval such as `15min`, or a cron expression with an optional zone: `30 2 * * * Europe/Berlin`.
#[derive(Clone, Debug)]
pub struct Schedule {
    text: String,
    beat: Beat,
}

#[derive(Clone, Debug)]
enum Beat {
    Every { milliseconds: i64 },
    Cron(Box<Cron>, TimeZone),
}

impl Schedule {
    pub fn hourly() -> Self {
        Self { text: "1h".to_owned(), beat: Beat::Every { milliseconds: 3_600_000 } }
    }

    pub fn is_interval(&self) -> bool {
        matches!(self.beat, Beat::Every { .. })
    }

    /// The first tick after `time`. Intervals count from the Unix epoch, so that all nodes tick
    /// together and a restart puts no tick off.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        match &self.beat {
            Beat::Every { milliseconds } => {
                Timestamp::from_millisecond((time.as_millisecond().div_euclid(*milliseconds) + 1) * milliseconds).ok()
            }
            Beat::Cron(cron, zone) => {
                let second = Timestamp::from_second(time.as_second()).ok()?.to_zoned_datetime(zone.clone());
                Some(cron.find_next_occurrence(&second, false).ok()?.timestamp())
            }
        }
    }
}

impl FromStr for Schedule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let beat = match text.parse::<Period>() {
            Ok(period) => interval(&period)?,
            Err(problem) if !text.starts_with('@') && !text.contains('*') && text.split_whitespace().count() < 5 => {
                return Err(format!(
                    "{problem}; a schedule is an interval or a cron expression such as \"30 2 * * *\""
                ));
            }
            Err(_) => cron(text)?,
        };
        let schedule = Self { text: text.to_owned(), beat };
        schedule.next_after(Timestamp::now()).ok_or_else(|| format!("{text:?} names a day that never comes"))?;
        Ok(schedule)
    }
}

fn interval(period: &Period) -> Result<Beat, String> {
    let length_before = |end: Timestamp| end.as_millisecond() - period.before(end).as_millisecond();
    let after_a_leap_day = Timestamp::from_second(68_256_000).map_err(|error| error.to_string())?;
    match length_before(Timestamp::UNIX_EPOCH) {
        milliseconds if milliseconds != length_before(after_a_leap_day) => {
            Err(format!("\"{period}\" varies in length: write a cron expression, such as \"0 3 1 * *\" for monthly"))
        }
        ..SHORTEST_MS => Err(format!("\"{period}\" is too short for a schedule: the least is {SHORTEST_MS}ms")),
        milliseconds => Ok(Beat::Every { milliseconds }),
    }
}

/// Five fields only: with six, some crons put the seconds first and others the year last.
fn cron(text: &str) -> Result<Beat, String> {
    let words: Vec<&str> = text.split_whitespace().collect();
    let wrong = |problem: &dyn fmt::Display| format!("{text:?} is not a cron expression: {problem}");
    let form = "write minute, hour, day, month and weekday, then a known time zone unless it is UTC, as in \
                \"30 2 * * * Europe/Berlin\"";
    let (fields, zone) = match words.split_at_checked(if text.starts_with('@') { 1 } else { 5 }) {
        Some((fields, [])) => (fields, TimeZone::UTC),
        Some((fields, [zone])) => (fields, TimeZone::get(zone).map_err(|_| wrong(&form))?),
        _ => return Err(wrong(&form)),
    };
    Ok(Beat::Cron(Box::new(fields.join(" ").parse().map_err(|error| wrong(&error))?), zone))
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schedule_gives_the_first_tick_after_a_time() {
        for (schedule, after, tick) in [
            ("1h", "2024-03-30T10:20:00Z", "2024-03-30T11:00:00Z"),
            ("15 minutes", "2024-03-30T10:15:00Z", "2024-03-30T10:30:00Z"),
            ("30 2 * * *", "2024-03-30T02:30:00.5Z", "2024-03-31T02:30:00Z"),
            ("0 3 * * sun Europe/Berlin", "2024-01-01T00:00:00Z", "2024-01-07T02:00:00Z"),
            ("@daily America/New_York", "2024-01-01T12:00:00Z", "2024-01-02T05:00:00Z"),
            // Summer time skips half past two in March, and repeats it in October.
            ("30 2 * * * Europe/Berlin", "2024-03-30T12:00:00Z", "2024-03-31T01:00:00Z"),
            ("30 2 * * * Europe/Berlin", "2024-10-27T00:30:00Z", "2024-10-28T01:30:00Z"),
        ] {
            let next = schedule.parse::<Schedule>().unwrap().next_after(after.parse().unwrap());
            assert_eq!(next, tick.parse().ok(), "{schedule} after {after}");
        }
    }

    #[test]
    fn a_schedule_that_is_unclear_or_never_ticks_is_refused() {
        for (schedule, problem) in [
            ("", "an interval or a cron expression"),
            ("5m", "an interval or a cron expression"),
            ("1ms", "too short"),
            ("1mo", "varies in length"),
            ("1y", "varies in length"),
            ("* * *", "minute, hour"),
            ("0 0 3 * * *", "minute, hour"),
            ("0 3 * * * Mars/Olympus", "known time zone"),
            ("61 3 * * *", "not a cron expression"),
            ("0 3 30 2 *", "never comes"),
        ] {
            let message = schedule.parse::<Schedule>().unwrap_err();
            assert!(message.contains(problem), "{schedule}: {message}");
        }
    }
}
