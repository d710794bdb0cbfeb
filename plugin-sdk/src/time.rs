//! Durations and times in text, read the same way by the host and by every plugin.

use jiff::civil::{DateTime, Time};
use jiff::fmt::temporal::Pieces;
use jiff::{Span, Timestamp, tz::Offset};

/// Reads a length of time such as `90d`, `1h 30min` or `7 years`.
pub fn parse_duration(text: &str) -> Result<Span, String> {
    let lower = text.trim().to_lowercase();
    if lower.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "m") {
        return Err(format!("the \"m\" in {text:?} is ambiguous: write \"min\" for minutes or \"mo\" for months"));
    }
    match jiff::fmt::friendly::SpanParser::new().parse_span(&lower) {
        Ok(span) if !span.is_negative() => Ok(span),
        _ => Err(format!(
            "{text:?} is not a duration: write a whole number and s, min, h, d, w, mo or y, such as \"90d\""
        )),
    }
}

/// Reads an ISO 8601 date, or a date and time with `T` or a blank between them, in UTC unless it
/// gives an offset.
pub fn parse_time(text: &str) -> Option<Timestamp> {
    let (time, offset) = parse_wall_time(text)?;
    // A timestamp ends a day short of 9999-12-31, which many schemas use for "never".
    Some(offset.unwrap_or(Offset::UTC).to_timestamp(time).unwrap_or(Timestamp::MAX))
}

/// Reads what [`parse_time`] does, and gives the time as written, with its offset if it has one.
pub fn parse_wall_time(text: &str) -> Option<(DateTime, Option<Offset>)> {
    let text = text.trim();
    // ISO 8601 also allows 20200505, which a number of some other meaning could pass for.
    if text.as_bytes().get(4) != Some(&b'-') {
        return None;
    }
    let pieces = Pieces::parse(text).ok()?;
    let time = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
    Some((time, pieces.to_numeric_offset()))
}
