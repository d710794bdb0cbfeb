//! Values, and the Rust types that they can be read as.

use jiff::{Timestamp, civil};
use serde::de::DeserializeOwned;

use crate::parse_time;

/// A value as the database holds it.
///
/// Booleans are `Int` 0 and 1. Decimals, JSON and times are `Text`. A SQLite value keeps its own
/// class whatever its column declares, and text that is not UTF-8 is `Bytes`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    Int(i64),
    Real(f64),
    Text(&'a str),
    Bytes(&'a [u8]),
}

/// A type that [`Row::get`](crate::Row::get) can give. Only `Option` and [`Value`] accept NULL.
pub trait FromValue<'a>: Sized {
    /// Completes "cannot be read as …".
    const WHAT: &'static str;

    fn from_value(value: Value<'a>) -> Option<Self>;
}

/// A JSON column, read into any type that serde can make.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Json<T = serde_json::Value>(pub T);

/// Whether `text` is `-?digits[.digits]`, the form of a number in a condition.
pub fn is_number(text: &str) -> bool {
    let mut parts = text.strip_prefix('-').unwrap_or(text).splitn(2, '.');
    parts.all(|digits| !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()))
}

macro_rules! readable {
    ($type:ty, $what:literal, $($pattern:pat => $result:expr),+) => {
        impl<'a> FromValue<'a> for $type {
            const WHAT: &'static str = $what;

            #[inline(always)]
            fn from_value(value: Value<'a>) -> Option<Self> {
                match value {
                    $($pattern => $result,)+
                    _ => None,
                }
            }
        }
    };
}

readable!(bool, "a boolean", Value::Int(int) => Some(int != 0));
readable!(i64, "an integer", Value::Int(int) => Some(int), Value::Text(text) => text.parse().ok());
readable!(i32, "a 32-bit integer", Value::Int(int) => int.try_into().ok(), Value::Text(text) => text.parse().ok());
readable!(u64, "an unsigned integer", Value::Int(int) => int.try_into().ok(), Value::Text(text) => text.parse().ok());
readable!(f64, "a number",
    Value::Int(int) => Some(int as f64),
    Value::Real(real) => Some(real),
    Value::Text(text) => text.parse().ok()
);
#[cfg(feature = "decimal")]
readable!(rust_decimal::Decimal, "a decimal of up to 28 digits",
    Value::Int(int) => Some(int.into()),
    Value::Real(real) => real.try_into().ok(),
    Value::Text(text) => Self::from_str_exact(text).ok()
);
readable!(&'a str, "text", Value::Text(text) => Some(text));
readable!(String, "text", Value::Text(text) => Some(text.to_owned()));
readable!(&'a [u8], "bytes", Value::Text(text) => Some(text.as_bytes()), Value::Bytes(bytes) => Some(bytes));
readable!(Timestamp, "a time", Value::Text(text) => parse_time(text));
readable!(civil::Date, "a date", Value::Text(text) => Some(crate::parse_wall_time(text)?.0.date()));

impl<'a> FromValue<'a> for Value<'a> {
    const WHAT: &'static str = "a value";

    #[inline]
    fn from_value(value: Value<'a>) -> Option<Self> {
        Some(value)
    }
}

impl<'a, T: FromValue<'a>> FromValue<'a> for Option<T> {
    const WHAT: &'static str = T::WHAT;

    #[inline]
    fn from_value(value: Value<'a>) -> Option<Self> {
        match value {
            Value::Null => Some(None),
            value => T::from_value(value).map(Some),
        }
    }
}

impl<T: DeserializeOwned> FromValue<'_> for Json<T> {
    const WHAT: &'static str = "JSON of the expected shape";

    fn from_value(value: Value<'_>) -> Option<Self> {
        let json = match value {
            Value::Null => return None,
            // SQLite stores a JSON number as a number.
            Value::Int(int) => serde_json::from_value(int.into()),
            Value::Real(real) => serde_json::from_value(real.into()),
            Value::Text(text) => serde_json::from_str(text),
            Value::Bytes(bytes) => serde_json::from_slice(bytes),
        };
        json.ok().map(Self)
    }
}

impl From<bool> for Value<'_> {
    fn from(truth: bool) -> Self {
        Self::Int(truth.into())
    }
}

impl From<i64> for Value<'_> {
    fn from(int: i64) -> Self {
        Self::Int(int)
    }
}

impl From<f64> for Value<'_> {
    fn from(real: f64) -> Self {
        Self::Real(real)
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text)
    }
}

impl<'a> From<&'a [u8]> for Value<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self::Bytes(bytes)
    }
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
