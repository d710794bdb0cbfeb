//! One term: a field, an operator and perhaps a value, with nothing to mark where each ends.

use rowvault_sdk::Comparison::{self, Eq, Ge, Gt, Le, Lt, Ne};
use rowvault_sdk::{Column, Condition, Kind, Literal, Position, Test, is_number};

use crate::operator::{self, Operator};
use crate::{Parser, date, quote};

impl Parser<'_> {
    /// The column that a term starts with: the longest name that an operator follows, spelled as
    /// it is if there is one, and otherwise in another letter case.
    pub(crate) fn field<'t>(&self, term: &'t str) -> Option<(&str, Operator, &'t str)> {
        let readings = self.table.columns.iter().filter_map(|column| {
            let (name, rest) = term.split_at_checked(column.name.len())?;
            let (operator, value) = name.eq_ignore_ascii_case(&column.name).then(|| operator::strip(rest))??;
            Some(((name == column.name, name.len()), operator, value))
        });
        let ((_, length), operator, value) = readings.max_by_key(|(rank, ..)| *rank)?;
        let column = self.table.column(&term[..length]).ok()?;
        Some((&column.name, operator, value))
    }

    pub(crate) fn term(&self, term: &str) -> Result<Condition, String> {
        let (name, operator, value) = self.field(term).ok_or_else(|| self.diagnose(term))?;
        let column = self.column(name)?;
        let test = |test| Condition::test(name, test);
        let compare = |how, literal: Literal| Condition::compare(name, how, literal);
        let filled = || !test(Test::IsEmpty);

        Ok(match operator {
            Operator::IsEmpty | Operator::IsNotEmpty | Operator::Anything if !value.is_empty() => {
                return Err("its operator takes no value".into());
            }
            Operator::IsEmpty => test(Test::IsEmpty),
            Operator::IsNotEmpty => filled(),
            Operator::Anything => Condition::TRUE,
            Operator::Compare(how) => self.comparison(column, how, value)?,
            Operator::In => test(Test::In(self.list(column, value)?)),
            Operator::NotIn => {
                // The comparison shuts out values of another class, which `Not` alone would let in.
                let list = self.list(column, value)?;
                Condition::all([filled(), compare(Ne, list[0].clone()), !test(Test::In(list))])
            }
            Operator::Contains(position) => test(Test::Contains(position, text(value)?)),
            Operator::NotLike => Condition::all([filled(), !test(Test::Contains(Position::Anywhere, text(value)?))]),
            Operator::Between => {
                let [low, high] = fields(value).ok_or("BETWEEN takes low@high")?;
                Condition::all([compare(Ge, self.literal(column, low)?), compare(Le, self.literal(column, high)?)])
            }
            Operator::On | Operator::NotOn => {
                let [_, start, end] = fields(value).ok_or("ON and NOTON take label@start@end")?;
                let (start, end) = (self.time(column, start)?, self.time(column, end)?);
                match operator {
                    Operator::On => Condition::all([compare(Ge, start), compare(Le, end)]),
                    _ => Condition::any([compare(Lt, start), compare(Gt, end)]),
                }
            }
            Operator::Relative(how) => {
                let Some(["", unit, direction, count]) = fields(value) else {
                    return Err("RELATIVE takes @unit@ago@n or @unit@ahead@n".into());
                };
                expect_dates(column)?;
                compare(how, date::relative(unit, direction, count, self.now)?.into())
            }
            Operator::Field(how) => {
                let other = self.column(value)?;
                if holds_dates(column) || holds_dates(other) {
                    expect_dates(column).and(expect_dates(other))?;
                }
                let compared = test(Test::CompareColumn(how, other.name.clone()));
                match how {
                    Ne => Condition::all([filled(), !Condition::test(&other.name, Test::IsEmpty), compared]),
                    _ => compared,
                }
            }
            Operator::Unknown => return Err(UNKNOWN_OPERATOR.into()),
        })
    }

    fn comparison(&self, column: &Column, how: Comparison, value: &str) -> Result<Condition, String> {
        let empty = Condition::test(&column.name, Test::IsEmpty);
        let compare = |how, literal: Literal| Condition::compare(&column.name, how, literal);
        Ok(match (how, value) {
            (Eq | Ne, "" | "NULL") if self.strict => {
                return Err("it has no value; if empty fields are meant, write ISEMPTY or ISNOTEMPTY".into());
            }
            (Eq, "" | "NULL") => empty,
            (Ne, "" | "NULL") => !empty,
            _ => match (how, self.literal(column, value)?) {
                // An unset flag is not true.
                (Ne, Literal::Bool(true)) => !compare(Eq, true.into()),
                (Ne, text @ Literal::Text(_)) => Condition::all([!empty, compare(Ne, text)]),
                (_, literal) => compare(how, literal),
            },
        })
    }

    fn literal(&self, column: &Column, value: &str) -> Result<Literal, String> {
        let value = value.trim();
        let unreadable =
            |what| format!("{} is of type {}, and {} is not {what}", column.name, column.sql_type, quote(value));
        let truth = ["false", "true"].iter().position(|word| value.eq_ignore_ascii_case(word)).map(|n| n == 1);
        // SQLite lets a column have no type at all, and then the value says how to compare.
        let untyped = column.loose && column.kind == Kind::Other;
        match (column.kind, truth) {
            _ if value.is_empty() => Err(NO_VALUE.into()),
            _ if holds_dates(column) || date::is_script(value) => self.time(column, value),
            // Many schemas keep their flags in integers.
            (Kind::Bool | Kind::Int, Some(truth)) => Ok(truth.into()),
            (Kind::Bool, _) if value == "0" || value == "1" => Ok((value == "1").into()),
            (Kind::Bool, _) => Err(unreadable("true or false")),
            (Kind::Int | Kind::Float | Kind::Decimal, _) if is_number(value) => Ok(Literal::Number(value.into())),
            (Kind::Int | Kind::Float | Kind::Decimal, _) => Err(unreadable("a number")),
            _ if untyped && is_number(value) => Ok(Literal::Number(value.into())),
            _ => Ok(value.into()),
        }
    }

    fn time(&self, column: &Column, value: &str) -> Result<Literal, String> {
        let time = date::read(value.trim(), self.now)?;
        expect_dates(column).map(|()| time.into())
    }

    /// Never empty.
    fn list(&self, column: &Column, values: &str) -> Result<Vec<Literal>, String> {
        // The comma in `dateGenerate(date, time)` does not end a value.
        let (has_calls, mut in_call) = (date::is_script(values) || holds_dates(column), false);
        let ends_value = |c| {
            in_call = has_calls && (c == '(' || in_call && c != ')');
            c == ',' && !in_call
        };
        let list = values.split(ends_value).map(|value| self.literal(column, value)).collect::<Result<Vec<_>, _>>()?;
        match list.iter().all(|value| std::mem::discriminant(value) == std::mem::discriminant(&list[0])) {
            true => Ok(list),
            false => Err("its values are not all of one type".into()),
        }
    }

    fn column(&self, name: &str) -> Result<&Column, String> {
        self.table.column(name).map_err(|error| match name {
            "" => "a field is missing".into(),
            _ if name.contains('.') => "dot-walking to another table is not supported".into(),
            _ => error.to_string(),
        })
    }

    /// Why no column and operator can be found in a term.
    fn diagnose(&self, term: &str) -> String {
        let term = term.char_indices().nth(200).map_or(term, |(end, _)| &term[..end]);
        let starts = || term.char_indices().map(|(at, _)| at).chain([term.len()]);
        let name = &term[..starts().find(|&at| operator::strip(&term[at..]).is_some()).unwrap_or(term.len())];
        // Operators are capitals or signs, which tells `stateFOO` from the misspelt field `states`.
        let is_column = |at: usize| {
            let goes_on = term[at..].starts_with(|c: char| c.is_lowercase() || c.is_numeric() || c == '_' || c == '.');
            !goes_on && self.table.columns.iter().any(|column| column.name.eq_ignore_ascii_case(&term[..at]))
        };
        match self.column(name) {
            Err(cause) if !starts().any(is_column) => cause,
            Err(cause) if name.len() < term.len() && name.ends_with(char::is_lowercase) => cause,
            _ => UNKNOWN_OPERATOR.into(),
        }
    }
}

const NO_VALUE: &str = "a value is missing";
const UNKNOWN_OPERATOR: &str = "unknown operator; write one such as =, !=, <, IN, LIKE, BETWEEN or ISEMPTY";

fn text(value: &str) -> Result<String, String> {
    match value {
        "" => Err(NO_VALUE.into()),
        _ if date::is_script(value) => Err("no script runs, and its operator takes plain text".into()),
        _ => Ok(value.to_owned()),
    }
}

/// Exactly `N` parts between `@` signs.
fn fields<const N: usize>(value: &str) -> Option<[&str; N]> {
    value.split('@').map(str::trim).collect::<Vec<_>>().try_into().ok()
}

fn holds_dates(column: &Column) -> bool {
    matches!(column.kind, Kind::Date | Kind::Timestamp)
}

/// SQLite keeps dates as text, so any column there will do but one that is declared a number.
fn expect_dates(column: &Column) -> Result<(), String> {
    match holds_dates(column) || column.loose && matches!(column.kind, Kind::Text | Kind::Other) {
        true => Ok(()),
        false => Err(format!("{} is of type {}, and cannot be compared with a date", column.name, column.sql_type)),
    }
}
