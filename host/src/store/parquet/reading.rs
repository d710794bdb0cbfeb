//! A value as a condition reads it: as a number, as text or as a time.

use std::cmp::Ordering;

use crate::model::{Column, Kind, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Number,
    /// Any number but 0 is 1.
    Truth,
    /// In lower case.
    Text,
    Time,
    /// As a key that is compared by its spelling.
    Spelling,
}

#[derive(Clone, Debug)]
pub enum Reading {
    /// An integer, or a time in nanoseconds.
    Int(i128),
    /// Never NaN.
    Real(f64),
    /// Exact, of any length: its sign, and its digits before and after the point with no idle zeros.
    Decimal(bool, String, String),
    Text(String),
}

impl Way {
    /// `None` for NULL, and for a value that cannot be read this way.
    pub fn read(self, column: &Column, value: &Value) -> Option<Reading> {
        match (self, value) {
            (_, Value::Null) => None,
            (Self::Number, Value::Int(int)) => Some(Reading::Int((*int).into())),
            (Self::Number, Value::Real(real)) => (!real.is_nan()).then_some(Reading::Real(*real)),
            (Self::Number, Value::Text(text)) if column.loose => loose_number(text),
            (Self::Number, Value::Text(text)) => {
                decimal(text).or_else(|| self.read(column, &Value::Real(text.parse().ok()?)))
            }
            (Self::Truth, _) => {
                Some(Reading::Int(Self::Number.read(column, value)?.compare(&Reading::Int(0)).is_ne().into()))
            }
            (Self::Time, Value::Text(text)) => time(column, text).map(Reading::Int),
            (Self::Number | Self::Time, _) => None,
            (Self::Text, _) => Some(Reading::Text(text(column, value).to_lowercase())),
            (Self::Spelling, _) => Some(Reading::Text(key_spelling(column, &text(column, value)))),
        }
    }
}

/// The value as its database would cast it to text.
fn text(column: &Column, value: &Value) -> String {
    let declared = if column.loose { "" } else { column.archive_type.as_str() };
    match value {
        Value::Int(int) if declared == "boolean" => (*int != 0).to_string(),
        Value::Real(real) if declared == "real" || declared.starts_with("float") => (*real as f32).to_string(),
        Value::Real(real) if !column.loose => real.to_string(),
        Value::Text(text) if is_padded(declared) => text.trim_end_matches(' ').to_owned(),
        _ => value.to_text().into_owned(),
    }
}

fn is_padded(declared: &str) -> bool {
    declared.starts_with("character(") || declared == "bpchar"
}

/// Two keys are equal to the database when these are. For a collated column, see [`super::collation`].
pub fn key_spelling(column: &Column, text: &str) -> String {
    let declared = [column.sql_type.as_str(), &column.archive_type];
    let any = |test: fn(&str) -> bool| !column.loose && declared.into_iter().any(test);
    let text = if any(is_padded) { text.trim_end_matches(' ') } else { text };
    if any(|name| name == "uuid") {
        text.to_lowercase().replace('-', "")
    } else if any(|name| name.ends_with("citext")) || column.kind == Kind::Bytes && text.starts_with("\\x") {
        text.to_lowercase()
    } else {
        text.to_owned()
    }
}

/// A number in a condition, as it is compared with `column`.
pub fn literal(column: &Column, digits: &str) -> Option<Reading> {
    let single = column.archive_type == "real" || column.archive_type.starts_with("float");
    match column.kind {
        _ if column.loose => loose_number(digits),
        Kind::Float if single => decimal(digits).and(digits.parse::<f32>().ok()).map(|real| Reading::Real(real.into())),
        Kind::Float => decimal(digits).and(digits.parse().ok()).map(Reading::Real),
        _ => decimal(digits),
    }
}

/// SQLite has only 64-bit integers and doubles.
fn loose_number(text: &str) -> Option<Reading> {
    let text = text.trim();
    match decimal(text.strip_prefix('+').unwrap_or(text)) {
        Some(Reading::Int(int)) if i64::try_from(int).is_ok() => Some(Reading::Int(int)),
        _ => text.parse().ok().filter(|_| text.contains(|c: char| c.is_ascii_digit())).map(Reading::Real),
    }
}

fn decimal(text: &str) -> Option<Reading> {
    let (negative, unsigned) = text.strip_prefix('-').map_or((false, text), |rest| (true, rest));
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    if whole.is_empty() || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    Some(match (whole.parse::<i128>(), fraction.trim_end_matches('0')) {
        (Ok(int), "") => Reading::Int(if negative { -int } else { int }),
        (_, fraction) => Reading::Decimal(negative, whole.trim_start_matches('0').into(), fraction.into()),
    })
}

/// PostgreSQL has times that lie beyond any that a condition can name.
fn time(column: &Column, text: &str) -> Option<i128> {
    match rowvault_sdk::parse_time(text) {
        Some(time) => Some(time.as_nanosecond()),
        None if column.loose => None,
        None if text == "-infinity" => Some(i128::MIN),
        None if text == "infinity" => Some(i128::MAX),
        None if text.ends_with(" BC") => Some(i128::MIN + 1),
        None => text.find('-').filter(|&digits| digits > 4).map(|_| i128::MAX - 1),
    }
}

impl Reading {
    /// Both were read the same way.
    pub fn compare(&self, other: &Self) -> Ordering {
        let digits = |int: i128| {
            Self::Decimal(int < 0, int.unsigned_abs().to_string().trim_start_matches('0').into(), String::new())
        };
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => a.cmp(b),
            (Self::Text(a), Self::Text(b)) => a.cmp(b),
            (Self::Decimal(negative, whole, fraction), Self::Decimal(also, whole_b, fraction_b)) => {
                let size = (whole.len(), whole, fraction).cmp(&(whole_b.len(), whole_b, fraction_b));
                also.cmp(negative).then(if *negative { size.reverse() } else { size })
            }
            (Self::Int(int), Self::Decimal(..)) => digits(*int).compare(other),
            // A double that is equal after rounding is a whole number, and can be compared as one.
            (Self::Int(int), Self::Real(real)) if *int as f64 == *real => int.cmp(&(*real as i128)),
            (Self::Decimal(..) | Self::Real(_), Self::Int(_)) => other.compare(self).reverse(),
            _ => self.real().partial_cmp(&other.real()).unwrap_or(Ordering::Equal),
        }
    }

    fn real(&self) -> f64 {
        match self {
            Self::Int(int) => *int as f64,
            Self::Real(real) => *real,
            Self::Decimal(negative, whole, fraction) => {
                format!("{}0{whole}.{fraction}0", if *negative { "-" } else { "" }).parse().unwrap_or_default()
            }
            Self::Text(_) => 0.0,
        }
    }
}
