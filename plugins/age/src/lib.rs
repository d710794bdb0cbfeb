//! Selects the records whose date lies before a cutoff.
//!
//! Where the column's type guarantees a date, the database decides alone. Where it does not, each
//! doubtful value is read here, so that the unreadable ones are counted and not passed over.

mod cutoff;

use cutoff::Cutoff;
use rowvault_sdk::Comparison::{Ge, Lt};
use rowvault_sdk::jiff::fmt::strtime;
use rowvault_sdk::{Column, Condition, Context, Kind, Plan, Plugin, Record, Result, Test, Value, Verdict};

#[derive(serde::Deserialize)]
struct Age {
    column: String,
    older_than: Option<String>,
    before: Option<String>,
    #[serde(default)]
    format: Format,
    timezone: Option<String>,
    #[serde(skip)]
    cutoff: Cutoff,
    #[serde(skip)]
    unreadable: &'static str,
}

#[derive(Default, serde::Deserialize)]
#[serde(try_from = "String")]
enum Format {
    #[default]
    Iso,
    Unix {
        per_second: i64,
    },
    Pattern(String),
}

impl TryFrom<String> for Format {
    type Error = String;

    fn try_from(format: String) -> Result<Self, String> {
        match format.as_str() {
            "unix" => Ok(Self::Unix { per_second: 1 }),
            "unix_ms" => Ok(Self::Unix { per_second: 1000 }),
            _ if format.contains('%') => Ok(Self::Pattern(format)),
            _ => Err(format!("{format:?} is not {FORMATS}")),
        }
    }
}

const FORMATS: &str = "\"unix\", \"unix_ms\" or a strftime pattern such as \"%d/%m/%Y %H:%M\"";

impl Plugin for Age {
    fn plan(&mut self, context: &Context) -> Result<Plan> {
        let zone = cutoff::zone(self.timezone.as_deref())?;
        self.cutoff = match (&self.older_than, &self.before) {
            (Some(age), None) => Cutoff::older_than(age, context.now, &zone)?,
            (None, Some(date)) => Cutoff::before(date, &zone)?,
            _ => return Err("give it either `older_than` or `before`".into()),
        };
        let column = context.table.column(&self.column)?;
        self.column.clone_from(&column.name);
        self.unreadable = match &self.format {
            Format::Iso => format!("{} is not an ISO 8601 date; if it is a date, give its `format`", column.name),
            _ => format!("{} is not a date in the given `format`", column.name),
        }
        .leak();
        self.push_down(column, Plan::new(context))
    }

    fn select(&self, record: &Record) -> Result<Verdict> {
        Ok(match record.get(&self.column)? {
            Value::Null | Value::Text("") => Verdict::keep("it has no date"),
            value => match self.is_old(value) {
                Some(true) => Verdict::Proceed,
                Some(false) => Verdict::keep("not old enough"),
                None => Verdict::unreadable(self.unreadable),
            },
        })
    }
}
rowvault_sdk::export!(Age);

impl Age {
    fn push_down(&self, column: &Column, plan: Plan) -> Result<Plan> {
        let Column { name, kind, sql_type, loose, zoned, .. } = column;
        let refuse = |problem: &str| Err(format!("{name} is of type {sql_type}{problem}").into());
        let filled = !Condition::test(name, Test::IsEmpty);
        let is_time = matches!(kind, Kind::Date | Kind::Timestamp);
        let is_number = matches!(kind, Kind::Int | Kind::Float | Kind::Decimal);

        let doubtful = match self.format {
            Format::Iso if is_number => return refuse(&format!(", so its dates need a `format`: {FORMATS}")),
            Format::Iso if *loose => {
                let bound = self.cutoff.instant.max(self.cutoff.wall_as_utc());
                let unreadable = Condition::all([filled, !Condition::test(name, Test::IsTime)]);
                Condition::any([Condition::compare(name, Lt, bound), unreadable])
            }
            Format::Unix { per_second } if *loose => {
                Condition::all([filled, !Condition::compare(name, Ge, self.cutoff.unix(per_second))])
            }
            Format::Iso if is_time => {
                let bound = if *zoned { self.cutoff.instant } else { self.cutoff.wall_as_utc() };
                return Ok(plan.select_exactly(Condition::compare(name, Lt, bound)));
            }
            Format::Unix { per_second } if is_number => {
                return Ok(plan.select_exactly(Condition::compare(name, Lt, self.cutoff.unix(per_second))));
            }
            _ if *loose || is_number || *kind == Kind::Text => filled,
            _ if is_time => return refuse(", which needs no `format`; remove it"),
            _ => return refuse(", which holds no dates; name another `column`"),
        };
        Ok(plan.narrow(doubtful).read([name]))
    }

    /// `None` if the value cannot be read.
    fn is_old(&self, value: Value) -> Option<bool> {
        match (&self.format, value) {
            (Format::Iso, Value::Text(text)) => {
                let (time, offset) = rowvault_sdk::parse_wall_time(text)?;
                Some(self.cutoff.is_after(time, offset))
            }
            (Format::Unix { per_second }, _) => {
                // Exact for whole numbers of milliseconds far beyond the year 9999.
                let count = <f64 as rowvault_sdk::FromValue>::from_value(value).filter(|count| count.is_finite())?;
                Some(count < self.cutoff.unix(*per_second) as f64)
            }
            (Format::Pattern(pattern), Value::Text(text)) => self.is_old_by(pattern, text),
            (Format::Pattern(pattern), Value::Int(int)) => self.is_old_by(pattern, &int.to_string()),
            _ => None,
        }
    }

    fn is_old_by(&self, pattern: &str, text: &str) -> Option<bool> {
        let parsed = strtime::parse(pattern, text.trim()).ok()?;
        if let Some(instant) = parsed.timestamp() {
            return Some(instant < self.cutoff.instant);
        }
        // `%Y` also accepts the "25" of 5/5/25, which would make every record ancient.
        let time = parsed.to_datetime().ok().filter(|time| time.year() >= 1000)?;
        let names_a_zone = parsed.iana_time_zone().is_some() && parsed.offset().is_none();
        (!names_a_zone).then(|| self.cutoff.is_after(time, parsed.offset()))
    }
}

#[cfg(test)]
mod tests;
