//! A filter that the database applies, so that rows which fail it are never read.

use jiff::Timestamp;

/// Logic has two values: a test of a NULL is false, `IsNull` and `IsEmpty` aside, and its `Not` is true.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    /// True when empty.
    All(Vec<Condition>),
    /// False when empty.
    Any(Vec<Condition>),
    Not(Box<Condition>),
    /// A column of the rule's table, and its test.
    Test(String, Test),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Test {
    IsNull,
    /// NULL or the empty string.
    IsEmpty,
    /// Holds a time that a comparison with a [`Literal::Time`] can read.
    IsTime,
    Compare(Comparison, Literal),
    /// Equal to one of these, which are all of one variant.
    In(Vec<Literal>),
    /// Has this text in it, ignoring letter case. No character is a wildcard.
    Contains(Position, String),
    /// Against another column of the row: as times if either is a date or timestamp, as numbers if
    /// both are numeric, and otherwise as text.
    CompareColumn(Comparison, String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    Start,
    Anywhere,
    End,
}

/// The literal says how to compare. A value that cannot be read that way fails the test.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Literal {
    /// For boolean, integer and loose columns.
    Bool(bool),
    /// `-?digits[.digits]`, for numeric and loose columns.
    Number(String),
    /// For any column, ignoring letter case.
    Text(String),
    /// For date, timestamp and loose columns, to the microsecond. A value with no zone is in UTC.
    Time(Timestamp),
}

impl Condition {
    pub const TRUE: Self = Self::All(Vec::new());

    pub fn test(column: &str, test: Test) -> Self {
        Self::Test(column.to_owned(), test)
    }

    pub fn compare(column: &str, comparison: Comparison, literal: impl Into<Literal>) -> Self {
        Self::test(column, Test::Compare(comparison, literal.into()))
    }

    pub fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::join(parts.into_iter().collect(), Self::All)
    }

    pub fn any(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::join(parts.into_iter().collect(), Self::Any)
    }

    fn join(mut parts: Vec<Self>, of: fn(Vec<Self>) -> Self) -> Self {
        if parts.len() == 1 { parts.remove(0) } else { of(parts) }
    }
}

impl std::ops::Not for Condition {
    type Output = Self;

    fn not(self) -> Self {
        Self::Not(Box::new(self))
    }
}

impl From<bool> for Literal {
    fn from(truth: bool) -> Self {
        Self::Bool(truth)
    }
}

impl From<i64> for Literal {
    fn from(int: i64) -> Self {
        Self::Number(int.to_string())
    }
}

impl From<&str> for Literal {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<Timestamp> for Literal {
    fn from(time: Timestamp) -> Self {
        Self::Time(time)
    }
}
