//! The terms that conditions and key sets are made of.

use anyhow::Result;
use jiff::Timestamp;

use super::dialect::{MySqlDialect, RAW_MARK, collated, survives};
use super::types::{Shape, Type};
use crate::database::render::{self, Reading, Terms};
use crate::database::{Dialect, Sql, sql};
use crate::model::{Column, Comparison, Condition, Key, Kind, Literal, Table, Test, Value};

pub(super) fn condition(dialect: &MySqlDialect, table: &Table, condition: &Condition) -> Result<Sql> {
    let mut parts = vec![render::condition(dialect, table, &without_false_nulls(table, condition))?];
    time_bounds(dialect, table, condition, &mut parts);
    Ok(render::all(parts))
}

/// In a `NOT NULL` column, the server takes a zero date for NULL.
fn without_false_nulls(table: &Table, condition: &Condition) -> Condition {
    let each = |part: &Condition| without_false_nulls(table, part);
    let never_null = |column: &Column| !column.nullable && matches!(column.kind, Kind::Date | Kind::Timestamp);
    match condition {
        Condition::All(parts) => Condition::All(parts.iter().map(each).collect()),
        Condition::Any(parts) => Condition::Any(parts.iter().map(each).collect()),
        Condition::Not(inner) => Condition::Not(Box::new(each(inner))),
        Condition::Test { column, test: Test::IsNull | Test::IsEmpty }
            if table.column(column).is_some_and(never_null) =>
        {
            Condition::FALSE
        }
        test => test.clone(),
    }
}

/// What `condition` implies of bare time columns, for an index to use: its own tests of them first
/// set the zero dates aside, and so hide the column.
fn time_bounds(dialect: &MySqlDialect, table: &Table, condition: &Condition, bounds: &mut Vec<Sql>) {
    match condition {
        Condition::All(parts) => parts.iter().for_each(|part| time_bounds(dialect, table, part, bounds)),
        Condition::Test { column, test: Test::Compare(comparison, Literal::Time(time)) } => {
            let sign = match comparison {
                Comparison::Lt | Comparison::Le => " <= ",
                Comparison::Gt | Comparison::Ge => " >= ",
                Comparison::Eq | Comparison::Ne => return,
            };
            bounds.push(sql![dialect.column(table, column), sign, moment(*time)]);
        }
        _ => {}
    }
}

fn moment(time: Timestamp) -> Sql {
    let text = time.strftime("%Y-%m-%d %H:%M:%S%.6f").to_string();
    sql!["TIMESTAMP ", Value::from(if text.starts_with('-') { "0000-01-01 00:00:00" } else { &text })]
}

pub(super) fn among(dialect: &MySqlDialect, table: &Table, columns: &[Column], keys: &[Key]) -> Sql {
    // Keys of `Kind::Int` would be read as a range, which locks the rows between and behind them.
    let columns: Vec<Column> = columns.iter().map(|column| Column { kind: Kind::Other, ..column.clone() }).collect();
    render::among(dialect, table, &columns, keys)
}

/// A value in its exact form, as a literal of the class that its column has.
pub(super) fn exact(of: &Type<'_>, value: &Value) -> Sql {
    match value {
        // A string would be compared as a double.
        Value::Text(digits) if of.is_number() && rowvault_sdk::is_number(digits) => digits.into(),
        Value::Text(time) if matches!(of.shape, Shape::Moment(_)) => Value::from(time.trim_end_matches("+00")).into(),
        _ => value.clone().into(),
    }
}

impl Terms for MySqlDialect {
    fn operand(&self, table: &Table, column: &Column, reading: Reading<'_>) -> Sql {
        let (name, of) = (self.column(table, &column.name), Type::of(column));
        match (reading, &of.shape) {
            // Against these two, the server would take 5 for 2005, and round a literal to the column's digits.
            (Reading::Number, Shape::Year) => sql![format!("({name} + 0)")],
            (Reading::Number, Shape::Float { rounded: Some(_), .. } | Shape::Bit { .. }) => self.read(table, column),
            (Reading::Number, _) => name.into(),
            // A zero in a date, or the 30th of February, is no time. `LAST_DAY` warns of the former.
            (Reading::Time, _) => sql![format!(
                "IF(MONTH({name}) > 0 AND DAYOFMONTH({name}) > 0 \
                 AND (DAYOFMONTH({name}) < 29 OR DAYOFMONTH({name}) <= DAYOFMONTH(LAST_DAY({name}))), {name}, NULL)"
            )],
            (Reading::Text(_), shape) => {
                let text = match shape {
                    _ if of.is_bytes() => sql!["CONCAT(", Value::from("\\x"), format!(", HEX({name}))")],
                    Shape::Bit { .. } => self.read(table, column),
                    _ => name.into(),
                };
                // The collation decides which letters have a lower case, and older ones know few.
                let letters = if self.server.mariadb { "utf8mb4_unicode_520_ci" } else { "utf8mb4_0900_ai_ci" };
                let exact = self.exact_collation();
                sql!["(LOWER(CONVERT(", text, format!(" USING utf8mb4) COLLATE {letters}) COLLATE {exact})")]
            }
        }
    }

    fn literal(&self, column: &Column, literal: &Literal) -> Sql {
        match (literal, Type::of(column).shape) {
            (Literal::Number(digits), Shape::Float { single, .. }) => float(digits, single).into(),
            (Literal::Number(digits), _) => digits.into(),
            (Literal::Time(time), _) => moment(*time),
            (Literal::Text(text) | Literal::Key(text), _) => Value::from(text.as_str()).into(),
            (Literal::Bool(truth), _) => Value::Int(i64::from(*truth)).into(),
        }
    }

    fn is_key(&self, table: &Table, column: &Column, typed: &str) -> Sql {
        let (name, of) = (self.column(table, &column.name), Type::of(column));
        let text = Sql::from(Value::from(typed));
        // Left to itself, the server reads what it can of a string: `7up` is 7, and `x` is 0.
        let value = match &of.shape {
            Shape::Float { single, .. } => typed.parse::<f64>().is_ok().then(|| float(typed, *single).into()),
            _ if of.is_number() => rowvault_sdk::is_number(typed).then(|| typed.into()),
            _ if of.is_bytes() => {
                let bytes = typed.strip_prefix("\\x").and_then(|digits| hex::decode(digits).ok());
                Some(Value::Bytes(bytes.unwrap_or_else(|| typed.into())).into())
            }
            Shape::Date | Shape::Moment(_) => time(typed).map(moment),
            Shape::Time(_) => is_clock(typed).then_some(text),
            Shape::Json => return sql![format!("CAST({name} AS CHAR) = "), text],
            _ => match of.text {
                Some((charset, _)) => Some(sql![collated(text.clone(), &of), " AND ", survives(&text, charset)]),
                None => Some(text),
            },
        };
        value.map_or_else(|| sql!["1 = 0"], |value| sql![name, " = ", value])
    }

    fn in_keys(&self, table: &Table, columns: &[Column], keys: &[Key]) -> Sql {
        let types: Vec<Type<'_>> = columns.iter().map(Type::of).collect();
        let names = Sql::join(columns.iter().map(|column| self.column(table, &column.name)), ", ");
        let tuple = |key: &Key| Sql::join(types.iter().zip(key).map(|(of, value)| comparable(of, value)), ",");
        match columns {
            [_] => sql![names, " IN (", Sql::join(keys.iter().map(tuple), ","), ")"],
            // MariaDB does not look up a label that stands in a tuple.
            _ if types.iter().any(|of| matches!(of.shape, Shape::Enum(_) | Shape::Set(_))) => {
                let equal = |((column, of), value): ((&Column, &Type<'_>), &Value)| {
                    sql![self.column(table, &column.name), " = ", comparable(of, value)]
                };
                let each = |key: &Key| render::all(columns.iter().zip(&types).zip(key).map(equal).collect());
                render::any(keys.iter().map(each).collect())
            }
            _ => sql!["(", names, ") IN ((", Sql::join(keys.iter().map(tuple), "),("), "))"],
        }
    }

    /// Labels sort by their number, but compare with a string as text.
    fn value(&self, column: &Column, value: &Value) -> Sql {
        let of = Type::of(column);
        let place = |labels: &[String], label: &str| labels.iter().position(|known| known == label);
        let number = match (&of.shape, value) {
            (Shape::Enum(labels), Value::Text(label)) => {
                place(labels, label).map(|n| n as u64 + 1).or(label.is_empty().then_some(0))
            }
            (Shape::Set(labels), Value::Text(list)) => {
                list.split_terminator(',').map(|label| place(labels, label).map(|n| 1 << n)).sum()
            }
            _ => None,
        };
        number.map_or_else(|| comparable(&of, value), |number| number.to_string().into())
    }
}

fn comparable(of: &Type<'_>, value: &Value) -> Sql {
    match (value, of.lossy_charset()) {
        (Value::Text(text), Some(_)) => {
            let raw = text.strip_prefix(RAW_MARK).and_then(|digits| hex::decode(digits).ok());
            collated(raw.map_or_else(|| value.clone(), Value::Bytes).into(), of)
        }
        _ => exact(of, value),
    }
}

/// The nearest value that the column can hold, or one past all of them.
fn float(digits: &str, single: bool) -> Value {
    let nearest = if single { digits.parse::<f32>().map(f64::from) } else { digits.parse() };
    Value::Real(nearest.ok().filter(|real| !real.is_nan()).unwrap_or(f64::MAX).clamp(f64::MIN, f64::MAX))
}

/// ISO 8601, in UTC unless it gives an offset.
fn time(typed: &str) -> Option<Timestamp> {
    [typed.to_owned(), format!("{typed}Z"), format!("{typed}T00:00Z")].iter().find_map(|text| text.parse().ok())
}

fn is_clock(typed: &str) -> bool {
    typed.split(':').count() == 3 && typed.split(':').all(rowvault_sdk::is_number)
}
