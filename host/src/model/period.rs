//! Lengths of time as people write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::{Timestamp, tz::TimeZone};
use serde::{Deserialize, Serialize};

/// A length of time such as `90d`, `1h 30min` or `7 years`. Months and years are calendar ones.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Period {
    text: String,
    span: jiff::Span,
}

impl Period {
    /// The moment this long before `time`, by the UTC calendar.
    pub fn before(&self, time: Timestamp) -> Timestamp {
        time.to_zoned_datetime(TimeZone::UTC).saturating_sub(self.span).timestamp()
    }

    /// Its length when it starts now.
    pub fn duration(&self) -> Duration {
        let now = Timestamp::now();
        let end = now.to_zoned_datetime(TimeZone::UTC).saturating_add(self.span).timestamp();
        end.duration_since(now).unsigned_abs()
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self { text: text.trim().to_owned(), span: rowvault_sdk::parse_duration(text)? })
    }
}

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Period> for String {
    fn from(period: Period) -> Self {
        period.text
    }
}

impl PartialEq for Period {
    fn eq(&self, other: &Self) -> bool {
        self.span.fieldwise() == other.span.fieldwise()
    }
}

impl Eq for Period {}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz;

    /// From the longest: the seconds of each unit that has a fixed length, and its spellings.
    const UNITS: [(i64, &[&str]); 5] = [
        (604_800, &["w", "week", "Weeks"]),
        (86_400, &["d", "day", "DAYS"]),
        (3600, &["h", "hour", "hours"]),
        (60, &["min", "minute", "minutes"]),
        (1, &["s", "second", "seconds"]),
    ];

    #[test]
    fn a_period_is_as_long_as_its_parts_however_they_are_spelled() {
        fuzz::cases(200, |random| {
            let (mut text, mut seconds, first) = (String::new(), 0, random.usize(..UNITS.len()));
            for (length, spellings) in &UNITS[first..random.usize(first + 1..=UNITS.len())] {
                let (count, unit) = (random.i64(0..10_000), random.choice(*spellings).unwrap());
                let [inner, outer] = [(); 2].map(|()| random.choice(["", " "]).unwrap());
                text += &format!("{count}{inner}{unit}{outer}");
                seconds += count * length;
            }
            let period: Period = text.parse().unwrap();
            assert_eq!(period.before(Timestamp::UNIX_EPOCH).as_second(), -seconds, "{text}");
        });
    }

    #[test]
    fn any_text_gives_an_error_or_a_period_that_looks_back_and_can_be_stored() {
        let counts =
            ["0", "1", "90", "-1", "+1", "1.5", "1,5", "19998", "239976", "7304484", "9223372036854775807", ""];
        let units = ["ms", "ns", "s", "min", "m", "M", "h", "d", "w", "mo", "y", " years", "d ago", ":00:00", ", "];
        fuzz::both_ways(2000, |random| {
            let parts = (0..random.usize(1..3)).flat_map(|_| [random.choice(counts), random.choice(units)]);
            let text: String = parts.flatten().collect();
            let text = fuzz::mangle(random, &text);
            let Ok(period) = fuzz::bounded(text.len(), || text.parse::<Period>()) else { return false };
            for time in [Timestamp::MIN, Timestamp::UNIX_EPOCH, Timestamp::MAX] {
                assert!(period.before(time) <= time, "{text}");
            }
            assert_eq!(period.duration().is_zero(), period.span.is_zero(), "{text}");
            assert_eq!(serde_json::from_value::<Period>(serde_json::json!(period)).unwrap(), period);
            true
        });
    }
}
