//! A filter on one table's rows, as a typed tree that means the same on every database and store.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Logic has two values: a test of a NULL is false, `IsNull` aside, and its `Not` is true.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    /// True when empty.
    All(Vec<Condition>),
    /// False when empty.
    Any(Vec<Condition>),
    Not(Box<Condition>),
    Test {
        column: String,
        test: Test,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Test {
    IsNull,
    /// NULL or the empty string.
    IsEmpty,
    /// Holds a time that a comparison with a [`Literal::Time`] can read.
    IsTime,
    Compare(Comparison, Literal),
    /// Equal to one of these, which are all of one variant.
    In(Vec<Literal>),
    /// The column's text has this text in it, ignoring letter case. No character is a wildcard.
    Contains(Position, String),
    /// Against another column of the row: as times if either is a date or timestamp, as numbers
    /// if both are numeric or boolean, and otherwise as text that ignores letter case.
    CompareColumn(Comparison, String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Position {
    Start,
    Anywhere,
    End,
}

/// The literal says how to compare. A value that cannot be read that way fails the test.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Literal {
    /// For boolean, integer and loose columns. Any number but 0 is true.
    Bool(bool),
    /// `-?digits[.digits]`, for numeric and loose columns. Exact against integers and decimals;
    /// rounded to a float column's own precision.
    Number(String),
    /// Against any column's text, both in lower case, by code point. Accents and blanks count,
    /// but the padding of `CHAR(n)` does not.
    Text(String),
    /// For date, timestamp and loose columns. A date is its midnight in UTC. Loose text is read as
    /// ISO 8601 with `T` or a blank, in UTC unless it gives an offset.
    Time(Timestamp),
    /// A key as a user typed it: equal as the database compares that column, so an index finds it.
    /// Only with [`Comparison::Eq`], and never from a plugin.
    Key(String),
}

impl Condition {
    pub const TRUE: Self = Self::All(Vec::new());
    pub const FALSE: Self = Self::Any(Vec::new());

    pub fn test(column: impl Into<String>, test: Test) -> Self {
        Self::Test { column: column.into(), test }
    }

    /// The conjunction, without the parts that are always true.
    pub fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::join(parts, Self::All, &Self::FALSE)
    }

    /// The disjunction, without the parts that are always false.
    pub fn any(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::join(parts, Self::Any, &Self::TRUE)
    }

    fn join(parts: impl IntoIterator<Item = Self>, of: fn(Vec<Self>) -> Self, decisive: &Self) -> Self {
        let neutral = of(Vec::new());
        let mut parts: Vec<Self> = parts.into_iter().filter(|part| *part != neutral).collect();
        match parts.len() {
            _ if parts.contains(decisive) => decisive.clone(),
            1 => parts.remove(0),
            _ => of(parts),
        }
    }

    pub fn negate(self) -> Self {
        match self {
            Self::All(parts) if parts.is_empty() => Self::FALSE,
            Self::Any(parts) if parts.is_empty() => Self::TRUE,
            Self::Not(inner) => *inner,
            other => Self::Not(Box::new(other)),
        }
    }

    /// Every column that it reads.
    pub fn columns(&self) -> BTreeSet<&str> {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::columns).collect(),
            Self::Not(inner) => inner.columns(),
            Self::Test { column, test: Test::CompareColumn(_, other) } => [column.as_str(), other].into(),
            Self::Test { column, .. } => [column.as_str()].into(),
        }
    }

    /// What the condition comes to when the columns that `unknown` picks cannot be read: the rows
    /// that might match if `generous`, and otherwise the rows that certainly do.
    pub fn assuming(&self, unknown: &dyn Fn(&str) -> bool, generous: bool) -> Self {
        self.rewrite(generous, &|test, generous| match test.columns().into_iter().any(unknown) {
            true if generous => Self::TRUE,
            true => Self::FALSE,
            false => test.clone(),
        })
    }

    /// What the condition comes to when the columns that `null` picks are NULL in every row.
    pub fn with_nulls(&self, null: &dyn Fn(&str) -> bool) -> Self {
        self.rewrite(true, &|test, _| match test {
            _ if !test.columns().into_iter().any(null) => test.clone(),
            Self::Test { test: Test::IsNull | Test::IsEmpty, .. } => Self::TRUE,
            _ => Self::FALSE,
        })
    }

    /// The same condition on columns that go by other names.
    pub fn renaming(&self, rename: &dyn Fn(&str) -> String) -> Self {
        self.rewrite(true, &|test, _| match test {
            Self::Test { column, test: Test::CompareColumn(comparison, other) } => {
                Self::test(rename(column), Test::CompareColumn(*comparison, rename(other)))
            }
            Self::Test { column, test } => Self::test(rename(column), test.clone()),
            other => other.clone(),
        })
    }

    /// The same condition with each test replaced.
    #[cfg(feature = "parquet")]
    pub fn replacing(&self, replace: &dyn Fn(&Self) -> Self) -> Self {
        self.rewrite(true, &|test, _| replace(test))
    }

    /// Replaces each test. `polarity` flips under each `Not`.
    fn rewrite(&self, polarity: bool, replace: &dyn Fn(&Self, bool) -> Self) -> Self {
        let each = |part: &Self| part.rewrite(polarity, replace);
        match self {
            Self::All(parts) => Self::all(parts.iter().map(each)),
            Self::Any(parts) => Self::any(parts.iter().map(each)),
            Self::Not(inner) => inner.rewrite(!polarity, replace).negate(),
            Self::Test { .. } => replace(self, polarity),
        }
    }
}
