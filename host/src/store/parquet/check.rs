//! A [`Condition`] as the host applies it: to rows, and to the bounds of many rows at once.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::form::{Cells, Form};
use super::format::Bounds;
use super::reading::{self, Reading, Way};
use crate::model::{Column, Comparison, Condition, Kind, Literal, Position, Test};

/// Columns go by their places in the table.
#[derive(Debug)]
pub enum Check {
    All(Vec<Check>),
    Any(Vec<Check>),
    Not(Box<Check>),
    IsNull(usize),
    /// False for a value that cannot be read that way.
    Read(usize, Way, Ask),
}

#[derive(Debug)]
pub enum Ask {
    Anything,
    Compare(Comparison, Reading),
    /// Sorted.
    Among(Vec<Reading>),
    Contains(Position, String),
    CompareColumn(Comparison, usize),
}

/// The columns of a row group that have been read, by place.
pub type Group = Vec<Option<Arc<Cells>>>;

impl Check {
    pub fn new(columns: &[Column], condition: &Condition) -> Result<Self> {
        let each = |parts: &[Condition]| parts.iter().map(|part| Self::new(columns, part)).collect::<Result<Vec<_>>>();
        Ok(match condition {
            Condition::All(parts) => Self::All(each(parts)?),
            Condition::Any(parts) => Self::any(each(parts)?),
            Condition::Not(inner) => Self::Not(Box::new(Self::new(columns, inner)?)),
            Condition::Test { column, test } => Self::test(columns, place(columns, column)?, test)?,
        })
    }

    fn test(columns: &[Column], n: usize, test: &Test) -> Result<Self> {
        let column = &columns[n];
        let compare = |comparison, literal: &Literal| match (read(column, literal), comparison) {
            (None, _) => Self::Any(Vec::new()),
            (Some((way, reading)), Comparison::Eq) => Self::Read(n, way, Ask::Among(vec![reading])),
            (Some((way, reading)), _) => Self::Read(n, way, Ask::Compare(comparison, reading)),
        };
        Ok(match test {
            Test::IsEmpty if column.loose || matches!(column.kind, Kind::Text | Kind::Other) => {
                Self::Any(vec![Self::IsNull(n), compare(Comparison::Eq, &Literal::Text(String::new()))])
            }
            Test::IsNull | Test::IsEmpty => Self::IsNull(n),
            Test::IsTime => Self::Read(n, Way::Time, Ask::Anything),
            Test::Compare(comparison, literal) => compare(*comparison, literal),
            Test::In(literals) => Self::any(literals.iter().map(|literal| compare(Comparison::Eq, literal)).collect()),
            Test::Contains(position, part) => Self::Read(n, Way::Text, Ask::Contains(*position, part.to_lowercase())),
            Test::CompareColumn(comparison, other) => {
                let other = place(columns, other)?;
                let kinds = [column.kind, columns[other].kind];
                let way = match kinds {
                    _ if kinds.into_iter().any(is_temporal) => Way::Time,
                    _ if kinds.into_iter().all(is_numeric) => Way::Number,
                    _ => Way::Text,
                };
                Self::Read(n, way, Ask::CompareColumn(*comparison, other))
            }
        })
    }

    /// Equalities on one column become one lookup, however many they are.
    fn any(parts: Vec<Self>) -> Self {
        let mut joined: Vec<Self> = Vec::new();
        for part in parts {
            match (joined.last_mut(), part) {
                (Some(Self::Read(n, way, Ask::Among(known))), Self::Read(m, how, Ask::Among(more)))
                    if (*n, *way) == (m, how) =>
                {
                    known.extend(more);
                }
                (_, part) => joined.push(part),
            }
        }
        for part in &mut joined {
            if let Self::Read(_, _, Ask::Among(readings)) = part {
                readings.sort_by(Reading::compare);
            }
        }
        Self::Any(joined)
    }

    /// Adds the columns that it reads.
    pub fn reads(&self, into: &mut BTreeSet<usize>) {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().for_each(|part| part.reads(into)),
            Self::Not(inner) => inner.reads(into),
            Self::Read(n, _, Ask::CompareColumn(_, other)) => into.extend([n, other]),
            Self::IsNull(n) | Self::Read(n, ..) => into.extend([n]),
        }
    }

    /// `group` has the columns that it reads.
    pub fn passes(&self, columns: &[Column], group: &Group, row: usize) -> bool {
        let read = |n: usize, way: Way| {
            let cells = group[n].as_ref()?;
            let moment = if way == Way::Time { cells.moment(row) } else { None };
            moment.map(Reading::Int).or_else(|| way.read(&columns[n], &cells.value(row)))
        };
        match self {
            Self::All(parts) => parts.iter().all(|part| part.passes(columns, group, row)),
            Self::Any(parts) => parts.iter().any(|part| part.passes(columns, group, row)),
            Self::Not(inner) => !inner.passes(columns, group, row),
            Self::IsNull(n) => group[*n].as_ref().is_some_and(|cells| cells.value(row).is_null()),
            Self::Read(n, way, ask) => read(*n, *way).is_some_and(|value| match (ask, &value) {
                (Ask::Anything, _) => true,
                (Ask::Compare(comparison, literal), _) => holds(*comparison, value.compare(literal)),
                (Ask::Among(literals), _) => literals.binary_search_by(|literal| literal.compare(&value)).is_ok(),
                (Ask::Contains(Position::Start, part), Reading::Text(text)) => text.starts_with(part),
                (Ask::Contains(Position::Anywhere, part), Reading::Text(text)) => text.contains(part),
                (Ask::Contains(Position::End, part), Reading::Text(text)) => text.ends_with(part),
                (Ask::Contains(..), _) => false,
                (Ask::CompareColumn(comparison, other), _) => {
                    read(*other, *way).is_some_and(|other| holds(*comparison, value.compare(&other)))
                }
            }),
        }
    }

    /// Whether all rows within the bounds pass or all fail. `None` if they must be read to tell.
    pub fn verdict(&self, forms: &[Form], bounds: &dyn Fn(usize) -> Option<Bounds>) -> Option<bool> {
        let join = |parts: &[Self], decisive: bool| {
            let verdicts: Vec<_> = parts.iter().map(|part| part.verdict(forms, bounds)).collect();
            if verdicts.contains(&Some(decisive)) {
                Some(decisive)
            } else {
                (!verdicts.contains(&None)).then_some(!decisive)
            }
        };
        match self {
            Self::All(parts) => join(parts, false),
            Self::Any(parts) => join(parts, true),
            Self::Not(inner) => inner.verdict(forms, bounds).map(|verdict| !verdict),
            Self::IsNull(n) => bounds(*n).filter(|bounds| !bounds.2).map(|_| false),
            Self::Read(n, way, ask) => {
                let Bounds(low, high, nulls) = bounds(*n)?;
                let (low, high) = match (way, forms[*n].nanoseconds()) {
                    (Way::Number, None) => (i128::from(low), i128::from(high)),
                    // A native time may have been rounded down.
                    (Way::Time, Some(unit)) => (i128::from(low) * unit, (i128::from(high) + 1) * unit - 1),
                    // Neither an integer nor a time is spelled as nothing.
                    (Way::Text, _) => {
                        return matches!(ask, Ask::Among(all) if all.iter().all(is_blank)).then_some(false);
                    }
                    _ => return None,
                };
                let (low, high) = (Reading::Int(low), Reading::Int(high));
                let verdict = match ask {
                    Ask::Anything => true,
                    Ask::Compare(comparison, literal) => {
                        let possible = low.compare(literal)..=high.compare(literal);
                        let orders = [Ordering::Less, Ordering::Equal, Ordering::Greater].into_iter();
                        let mut verdicts =
                            orders.filter(|order| possible.contains(order)).map(|order| holds(*comparison, order));
                        let first = verdicts.next()?;
                        verdicts.all(|verdict| verdict == first).then_some(first)?
                    }
                    Ask::Among(literals) => {
                        let next = literals.get(literals.partition_point(|literal| literal.compare(&low).is_lt()));
                        next.is_none_or(|next| next.compare(&high).is_gt()).then_some(false)?
                    }
                    Ask::Contains(..) | Ask::CompareColumn(..) => return None,
                };
                (!verdict || !nulls).then_some(verdict)
            }
        }
    }
}

fn is_blank(reading: &Reading) -> bool {
    matches!(reading, Reading::Text(text) if text.is_empty())
}

/// `None` for a key that no value of the column can have.
fn read(column: &Column, literal: &Literal) -> Option<(Way, Reading)> {
    Some(match literal {
        Literal::Bool(truth) => (Way::Truth, Reading::Int((*truth).into())),
        Literal::Number(digits) => (Way::Number, reading::literal(column, digits)?),
        Literal::Text(text) => (Way::Text, Reading::Text(text.to_lowercase())),
        Literal::Time(time) => (Way::Time, Reading::Int(time.as_nanosecond())),
        Literal::Key(typed) => match (column.kind, reading::literal(column, typed)) {
            (kind, Some(number)) if is_numeric(kind) => (Way::Number, number),
            (Kind::Bool, _) if !column.loose => {
                let place = ["f", "t", "false", "true"].iter().position(|word| word.eq_ignore_ascii_case(typed))?;
                (Way::Truth, Reading::Int(place as i128 % 2))
            }
            (kind, _) if is_temporal(kind) && !column.loose => {
                read(column, &Literal::Time(rowvault_sdk::parse_time(typed)?))?
            }
            // MySQL takes a string for its bytes.
            (Kind::Bytes, _) if column.archive_type != "bytea" && !column.loose && !typed.starts_with("\\x") => {
                (Way::Spelling, Reading::Text(format!("\\x{}", hex::encode(typed))))
            }
            _ => (Way::Spelling, Reading::Text(reading::key_spelling(column, typed))),
        },
    })
}

fn holds(comparison: Comparison, order: Ordering) -> bool {
    match comparison {
        Comparison::Eq => order.is_eq(),
        Comparison::Ne => order.is_ne(),
        Comparison::Lt => order.is_lt(),
        Comparison::Le => order.is_le(),
        Comparison::Gt => order.is_gt(),
        Comparison::Ge => order.is_ge(),
    }
}

fn is_numeric(kind: Kind) -> bool {
    matches!(kind, Kind::Bool | Kind::Int | Kind::Float | Kind::Decimal)
}

fn is_temporal(kind: Kind) -> bool {
    matches!(kind, Kind::Date | Kind::Timestamp)
}

pub fn place(columns: &[Column], name: &str) -> Result<usize> {
    columns.iter().position(|column| column.name == name).with_context(|| format!("the archive has no column {name}"))
}
