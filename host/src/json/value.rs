//! A value from the database, as a cell of a table, a field of CSV and a JSON value.

use std::borrow::Cow;

use rowvault::{Kind, Value};
use serde::{Serialize, Serializer};

/// JavaScript and `jq` round whole numbers beyond this, and a rounded key names another record.
const LARGEST_EXACT: u64 = (1 << 53) - 1;

/// A value with the kind of its column. In SQLite the two need not agree, and the value decides.
#[derive(Clone, Copy)]
pub struct Cell<'a>(pub &'a Value, pub Kind);

impl<'a> Cell<'a> {
    fn as_bool(self) -> Option<bool> {
        match self {
            Self(Value::Int(int @ (0 | 1)), Kind::Bool) => Some(*int == 1),
            _ => None,
        }
    }

    pub fn is_number(self) -> bool {
        match self {
            Self(Value::Int(_), _) => self.as_bool().is_none(),
            Self(Value::Real(real), _) => real.is_finite(),
            Self(Value::Text(text), Kind::Int | Kind::Float | Kind::Decimal) => {
                text.ends_with(|letter: char| letter.is_ascii_digit()) && text.parse::<f64>().is_ok()
            }
            _ => false,
        }
    }

    /// NULL is empty.
    pub fn text(self) -> Cow<'a, str> {
        match (self.0, self.as_bool()) {
            (_, Some(truth)) => truth.to_string().into(),
            (Value::Real(real), _) if real.is_infinite() => if *real > 0.0 { "Infinity" } else { "-Infinity" }.into(),
            (value, _) => value.to_text(),
        }
    }

    pub fn shown(self) -> Cow<'a, str> {
        if self.0.is_null() { "NULL".into() } else { self.text() }
    }

    /// NULL is an empty field and the empty string a quoted one, which no CSV writer lets its caller choose.
    pub fn csv(self) -> Cow<'a, str> {
        let text = self.text();
        if self.0.is_null() || self.is_number() {
            return text;
        }
        // An apostrophe gets one too, so that a reader can always take the first one off.
        let guarded = text.starts_with(['\'', '\t', '\r', '\n']) || text.trim_start().starts_with(FORMULA_STARTS);
        if guarded || text.is_empty() || text.contains(['"', ',', ';', '\t', '\r', '\n']) {
            format!("\"{}{}\"", if guarded { "'" } else { "" }, text.replace('"', "\"\"")).into()
        } else {
            text
        }
    }
}

const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

impl Serialize for Cell<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match (self.0, self.as_bool()) {
            (_, Some(truth)) => serializer.serialize_bool(truth),
            (Value::Null, _) => serializer.serialize_none(),
            (Value::Int(int), _) if int.unsigned_abs() <= LARGEST_EXACT => serializer.serialize_i64(*int),
            (Value::Real(real), _) if real.is_finite() => serializer.serialize_f64(*real),
            _ => serializer.serialize_str(&self.text()),
        }
    }
}
