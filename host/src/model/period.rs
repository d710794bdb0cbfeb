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
