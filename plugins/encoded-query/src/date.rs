//! Dates in a query: written out, relative to now, or named by a `javascript:gs.…` call. All are in UTC.

use rowvault_sdk::jiff::civil::{DateTime, Time};
use rowvault_sdk::jiff::{Error, SignedDuration, Span, Timestamp, tz::Offset};
use rowvault_sdk::parse_time;

use crate::quote;

const SCRIPT: &str = "javascript:";

#[derive(Clone, Copy)]
enum Unit {
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
}

/// Which moment of the unit of time that a date falls in.
#[derive(Clone, Copy)]
enum Edge {
    Same,
    Start,
    End,
}

pub fn is_script(value: &str) -> bool {
    value.get(..SCRIPT.len()).is_some_and(|start| start.eq_ignore_ascii_case(SCRIPT))
}

pub fn read(value: &str, now: Timestamp) -> Result<Timestamp, String> {
    if !is_script(value) {
        return parse_time(value).ok_or_else(|| format!("{} is not a date; write YYYY-MM-DD[ HH:MM:SS]", quote(value)));
    }
    let unknown = || "no script runs; only date functions such as javascript:gs.daysAgo(30) are recognised".to_owned();
    let call = value[SCRIPT.len()..].trim().trim_end_matches(';').strip_prefix("gs.");
    let (name, arguments) = call.and_then(|call| call.strip_suffix(')')?.split_once('(')).ok_or_else(unknown)?;
    if name == "dateGenerate" {
        return generate(arguments).ok_or_else(|| "dateGenerate takes ('YYYY-MM-DD', 'HH:MM:SS')".into());
    }
    if let Some((unit, edge)) = counted(name) {
        return moment(now, unit, -count(unquote(arguments))?, edge);
    }
    let (unit, count, edge) = named(name).filter(|_| arguments.trim().is_empty()).ok_or_else(unknown)?;
    moment(now, unit, count, edge)
}

pub fn relative(unit: &str, direction: &str, amount: &str, now: Timestamp) -> Result<Timestamp, String> {
    let unit = match unit {
        "minute" => Unit::Minute,
        "hour" => Unit::Hour,
        "dayofweek" => Unit::Day,
        "month" => Unit::Month,
        "quarter" => Unit::Quarter,
        "year" => Unit::Year,
        _ => return Err("the unit is not minute, hour, dayofweek (for days), month, quarter or year".into()),
    };
    match direction {
        "ago" => moment(now, unit, -count(amount)?, Edge::Same),
        "ahead" => moment(now, unit, count(amount)?, Edge::Same),
        _ => Err("the direction is not ago or ahead".into()),
    }
}

/// A function such as `daysAgoStart`.
fn counted(name: &str) -> Option<(Unit, Edge)> {
    let (unit, edge) = name.split_once("Ago")?;
    let unit = match unit {
        "minutes" => Unit::Minute,
        "hours" => Unit::Hour,
        "days" => Unit::Day,
        "months" => Unit::Month,
        "quarters" => Unit::Quarter,
        "years" if edge.is_empty() => Unit::Year,
        _ => return None,
    };
    match edge {
        "" => Some((unit, Edge::Same)),
        "Start" => Some((unit, Edge::Start)),
        "End" => Some((unit, Edge::End)),
        _ => None,
    }
}

/// A function such as `endOfLastMonth`.
fn named(name: &str) -> Option<(Unit, i64, Edge)> {
    let (edge, period) = match name.split_once("Of")? {
        ("beginning", period) => (Edge::Start, period),
        ("end", period) => (Edge::End, period),
        _ => return None,
    };
    let (unit, count) = match period {
        "Today" => (Unit::Day, 0),
        "Yesterday" => (Unit::Day, -1),
        "ThisWeek" => (Unit::Week, 0),
        "LastWeek" => (Unit::Week, -1),
        "ThisMonth" => (Unit::Month, 0),
        "LastMonth" => (Unit::Month, -1),
        "ThisQuarter" => (Unit::Quarter, 0),
        "ThisYear" => (Unit::Year, 0),
        "LastYear" => (Unit::Year, -1),
        _ => return None,
    };
    Some((unit, count, edge))
}

fn generate(arguments: &str) -> Option<Timestamp> {
    let (date, time) = arguments.split_once(',')?;
    let time = match unquote(time) {
        "start" => "00:00:00",
        "end" => "23:59:59.999999",
        "" => return None,
        time => time,
    };
    parse_time(&format!("{} {time}", unquote(date)))
}

fn unquote(argument: &str) -> &str {
    let argument = argument.trim();
    ['\'', '"'].iter().find_map(|&mark| argument.strip_prefix(mark)?.strip_suffix(mark)).unwrap_or(argument)
}

fn count(text: &str) -> Result<i64, String> {
    text.parse::<i32>().map(i64::from).map_err(|_| format!("{} is not a whole number", quote(text)))
}

/// `count` units from now, moved to an edge of that unit.
fn moment(now: Timestamp, unit: Unit, count: i64, edge: Edge) -> Result<Timestamp, String> {
    let compute = || {
        let time = unit.add(Offset::UTC.to_datetime(now), count)?;
        Offset::UTC.to_timestamp(match edge {
            Edge::Same => time,
            Edge::Start => unit.start(time)?,
            // No database here keeps finer times, so none falls between an end and the next start.
            Edge::End => unit.add(unit.start(time)?, 1)?.checked_sub(SignedDuration::from_micros(1))?,
        })
    };
    compute().map_err(|_| "the date is out of range".into())
}

impl Unit {
    fn add(self, time: DateTime, count: i64) -> Result<DateTime, Error> {
        let span = Span::new();
        time.checked_add(match self {
            Self::Minute => span.try_minutes(count),
            Self::Hour => span.try_hours(count),
            Self::Day => span.try_days(count),
            Self::Week => span.try_weeks(count),
            Self::Month => span.try_months(count),
            Self::Quarter => span.try_months(count * 3),
            Self::Year => span.try_years(count),
        }?)
    }

    fn start(self, time: DateTime) -> Result<DateTime, Error> {
        let day = time.date().to_datetime(Time::midnight());
        match self {
            Self::Minute => Ok(day.date().at(time.hour(), time.minute(), 0, 0)),
            Self::Hour => Ok(day.date().at(time.hour(), 0, 0, 0)),
            Self::Day => Ok(day),
            Self::Week => Self::Day.add(day, -i64::from(day.weekday().to_monday_zero_offset())),
            Self::Month => Ok(day.first_of_month()),
            Self::Quarter => Self::Month.add(day.first_of_month(), -i64::from((day.month() - 1) % 3)),
            Self::Year => Ok(day.first_of_year()),
        }
    }
}
