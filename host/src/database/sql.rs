//! SQL under construction: text and the values bound into it, kept apart until a driver sends it.

use std::sync::Arc;

use crate::model::Value;

#[derive(Clone, Debug, Default)]
pub struct Sql {
    parts: Vec<Part>,
}

#[derive(Clone, Debug)]
pub enum Part {
    Text(String),
    Value(Value),
    /// Many values as one parameter.
    List(Arc<[Value]>),
    /// The same, for a database that takes them in binary: integers, and the type that each stands for.
    #[cfg(feature = "postgres")]
    Packed(Arc<[i64]>, Packing),
}

#[cfg(feature = "postgres")]
#[derive(Clone, Copy, Debug)]
pub enum Packing {
    Bigint,
    Tid,
}

/// Builds [`Sql`] from pieces in order. Strings are SQL text; a [`Value`] is bound.
macro_rules! sql {
    ($($piece:expr),* $(,)?) => {{
        let mut sql = $crate::database::Sql::default();
        $(sql.push($piece);)*
        sql
    }};
}
pub(crate) use sql;

impl Sql {
    pub fn push(&mut self, more: impl Into<Sql>) {
        self.parts.append(&mut more.into().parts);
    }

    pub fn join<S: Into<Sql>>(pieces: impl IntoIterator<Item = S>, separator: &str) -> Self {
        let mut sql = Self::default();
        for (n, piece) in pieces.into_iter().enumerate() {
            if n > 0 {
                sql.push(separator);
            }
            sql.push(piece);
        }
        sql
    }

    /// SQL that an operator wrote in the configuration, closed off from what follows: it may hold
    /// an `OR`, or end in a comment.
    pub fn from_operator(text: &str) -> Self {
        sql!["(", text, "\n)"]
    }

    pub fn parts(&self) -> &[Part] {
        &self.parts
    }
}

/// For a reader, with values written in. Never for a database.
impl std::fmt::Display for Sql {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.parts.iter().try_for_each(|part| match part {
            Part::Text(text) => f.write_str(&text.replace("\n)", ")")),
            Part::Value(Value::Null) => f.write_str("NULL"),
            Part::Value(number @ (Value::Int(_) | Value::Real(_))) => f.write_str(&number.to_text()),
            Part::Value(other) => write!(f, "'{}'", other.to_text().replace('\'', "''")),
            _ => f.write_str("?"),
        })
    }
}

impl From<Part> for Sql {
    fn from(part: Part) -> Self {
        Self { parts: vec![part] }
    }
}

impl From<Value> for Sql {
    fn from(value: Value) -> Self {
        Part::Value(value).into()
    }
}

impl From<String> for Sql {
    fn from(text: String) -> Self {
        Part::Text(text).into()
    }
}

impl From<&str> for Sql {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<&String> for Sql {
    fn from(text: &String) -> Self {
        text.clone().into()
    }
}

impl From<&Sql> for Sql {
    fn from(sql: &Sql) -> Self {
        sql.clone()
    }
}
