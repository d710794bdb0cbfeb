//! rowvault's own SQL functions, and values on their way in and out of SQLite.

use std::sync::{Arc, Mutex, PoisonError};

use jiff::Timestamp;
use rusqlite::functions::{Context, FunctionFlags};
use rusqlite::types::{Assign, ToSql, ValueRef};

use crate::model::Value;

/// The lists of the running statement. A list is bound as its number here, and `_rv_at(list, n)`
/// reads it, so that a set of rows needs no temporary table and keeps its storage classes.
#[derive(Clone, Default)]
pub struct Lists(Arc<Mutex<Vec<Arc<[Value]>>>>);

impl Lists {
    pub fn set(&self, lists: Vec<Arc<[Value]>>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = lists;
    }

    fn item(&self, list: i64, n: i64) -> Option<Item> {
        let lists = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (list, n) = (lists.get(usize::try_from(list).ok()?)?, usize::try_from(n).ok()?);
        (n < list.len()).then(|| Item(Arc::clone(list), n))
    }
}

struct Item(Arc<[Value]>, usize);

impl ToSql for Item {
    fn to_sql(&self, target: Assign) -> rusqlite::Result<()> {
        lend(&self.0[self.1]).to_sql(target)
    }
}

pub fn register(connection: &rusqlite::Connection, lists: &Lists) -> rusqlite::Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC | FunctionFlags::SQLITE_DIRECTONLY;
    let lists = lists.clone();
    rusqlite::vtab::series::load_module(connection)?;
    connection.create_scalar_function("_rv_at", 2, flags, move |call| {
        lists.item(call.get(0)?, call.get(1)?).ok_or(rusqlite::Error::InvalidQuery)
    })?;
    connection.create_scalar_function("_rv_lower", 1, flags, |call| {
        Ok(match call.get_raw(0) {
            ValueRef::Null => None,
            ValueRef::Text(text) => Some(String::from_utf8_lossy(text).to_lowercase()),
            other => Some(own(other).to_text().to_lowercase()),
        })
    })?;
    connection.create_scalar_function("_rv_number", 1, flags, |call| {
        Ok(match call.get_raw(0) {
            ValueRef::Integer(int) => ValueRef::Integer(int),
            ValueRef::Real(real) => ValueRef::Real(real),
            _ => text(call).map_or(ValueRef::Null, number),
        })
    })?;
    connection.create_scalar_function("_rv_time", 1, flags, |call| {
        Ok(text(call).and_then(rowvault_sdk::parse_time).map(moment))
    })
}

fn text<'a>(call: &'a Context<'_>) -> Option<&'a str> {
    call.get_raw(0).as_str().ok()
}

/// The number that `text` spells, as an integer if it is one, or else NULL.
pub fn number(text: &str) -> ValueRef<'static> {
    let text = text.trim();
    let whole = text.split_once('.').filter(|(_, rest)| rest.bytes().all(|digit| digit == b'0'));
    match (whole.map_or(text, |(whole, _)| whole).parse(), text.parse()) {
        (Ok(int), _) => ValueRef::Integer(int),
        // Rust also reads "inf" and "NaN".
        (_, Ok(real)) if text.contains(|c: char| c.is_ascii_digit()) => ValueRef::Real(real),
        _ => ValueRef::Null,
    }
}

/// A blob that sorts as the time does: nanoseconds over every year do not fit an integer.
pub fn moment(time: Timestamp) -> [u8; 16] {
    (time.as_nanosecond() ^ i128::MIN).to_be_bytes()
}

pub fn lend(value: &Value) -> ValueRef<'_> {
    match value {
        Value::Null => ValueRef::Null,
        Value::Int(int) => ValueRef::Integer(*int),
        Value::Real(real) => ValueRef::Real(*real),
        Value::Text(text) => ValueRef::Text(text.as_bytes()),
        Value::RawText(bytes) => ValueRef::Text(bytes),
        Value::Bytes(bytes) => ValueRef::Blob(bytes),
    }
}

pub fn own(value: ValueRef<'_>) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(int) => Value::Int(int),
        ValueRef::Real(real) => Value::Real(real),
        ValueRef::Text(bytes) => {
            String::from_utf8(bytes.to_vec()).map_or_else(|raw| Value::RawText(raw.into_bytes()), Value::Text)
        }
        ValueRef::Blob(bytes) => Value::Bytes(bytes.to_vec()),
    }
}
