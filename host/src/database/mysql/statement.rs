//! From [`Sql`] to the bytes that are sent.
//!
//! Values are written in as literals. That takes one round trip where a prepared statement takes
//! two, has no limit on their number, and lets the optimizer see the keys.
//!
//! The dialect hands out a statement piece by piece, and a few pieces depend on the whole. They are
//! *notes*: comments that are acted on here and never sent.

use std::io::Write;

use anyhow::Result;

use crate::database::{Lock, Part, Sql};
use crate::model::{ErrorKind, Value};

const WAIT: &str = " FOR UPDATE";
const NO_WAIT: &str = " FOR UPDATE NOWAIT";
const SKIP: &str = " FOR UPDATE SKIP LOCKED";

const SAME_LOCK: &str = " /* and locked */";
const INDEX: &str = " /* through ";
const REJECT: &str = " /* rejected: ";
const END: &str = " */";

pub(super) fn lock(lock: Lock) -> &'static str {
    match lock {
        Lock::None => "",
        Lock::Wait => WAIT,
        Lock::NoWait => NO_WAIT,
        Lock::Skip => SKIP,
    }
}

/// Ends a subquery that must lock if its statement does. It never passes over a row.
pub(super) fn same_lock() -> Sql {
    SAME_LOCK.into()
}

/// If the statement has `FROM from WHERE`, the table gets `force_index`, and the filter starts with
/// `always`, which is true. On stale statistics the server would scan, and lock, the whole table.
pub(super) fn through(from: &str, force_index: &str, always: &str) -> Sql {
    if force_index.is_empty() {
        Sql::default()
    } else {
        format!("{INDEX}{from}{force_index} WHERE {always}{END}").into()
    }
}

/// Fails the statement as `Rejected`.
pub(super) fn reject(why: &str) -> Sql {
    format!("{REJECT}{why}{END}").into()
}

pub(super) fn render(sql: &Sql) -> Result<Vec<u8>> {
    let texts = || sql.parts().iter().filter_map(|part| if let Part::Text(text) = part { Some(&**text) } else { None });
    let lock = texts().rfind(|text| [WAIT, NO_WAIT, SKIP].contains(text));
    let forced = texts().filter_map(|text| note(text, INDEX)).filter_map(|forced| {
        let (from, _) = forced.rsplit_once(" FORCE INDEX (`")?;
        Some((from, forced))
    });
    let mut forced = forced.peekable();

    let mut out = Vec::new();
    // The text since the last value: only there can a table be named.
    let mut pending = String::new();
    let mut flush = |pending: &mut String, out: &mut Vec<u8>| {
        while let Some((from, forced)) = forced.next_if(|(from, _)| pending.contains(&format!("FROM {from} WHERE"))) {
            // Only the form of a delete that names its table twice takes a hint.
            *pending = pending
                .replacen(&format!("DELETE FROM {from} WHERE"), &format!("DELETE {from} FROM {from} WHERE"), 1)
                .replacen(&format!("FROM {from} WHERE"), &format!("FROM {forced} AND"), 1);
        }
        out.extend_from_slice(pending.as_bytes());
        pending.clear();
    };
    for part in sql.parts() {
        let values = match part {
            Part::Text(text) => {
                match (&**text, note(text, REJECT)) {
                    (_, Some(why)) => return Err(ErrorKind::Rejected.error(why)),
                    (SAME_LOCK, _) => {
                        pending.push_str(lock.map_or("", |lock| if lock == SKIP { NO_WAIT } else { lock }))
                    }
                    _ if text.starts_with(INDEX) => {}
                    _ => pending.push_str(text),
                }
                continue;
            }
            Part::Value(value) => std::slice::from_ref(value),
            Part::List(values) => values,
            #[cfg(feature = "postgres")]
            Part::Packed(..) => anyhow::bail!("MySQL takes no packed list"),
        };
        flush(&mut pending, &mut out);
        for (n, value) in values.iter().enumerate() {
            out.extend((n > 0).then_some(b','));
            literal(value, &mut out)?;
        }
    }
    flush(&mut pending, &mut out);
    Ok(out)
}

fn note<'a>(text: &'a str, start: &str) -> Option<&'a str> {
    text.strip_prefix(start)?.strip_suffix(END)
}

fn literal(value: &Value, out: &mut Vec<u8>) -> Result<()> {
    match value {
        Value::Null => out.extend(b"NULL"),
        Value::Int(int) => write!(out, "{int}")?,
        // Without an exponent it would be read as a decimal.
        Value::Real(real) if real.is_finite() => write!(out, "{real:e}")?,
        Value::Real(real) => return Err(ErrorKind::Rejected.error(format!("MySQL cannot hold the number {real}"))),
        Value::Text(text) => quoted("", text.as_bytes(), out),
        Value::RawText(bytes) => write!(out, "_utf8mb4 X'{}'", hex::encode(bytes))?,
        // Hex digits are legible in the server's logs, but would halve the largest value that fits a packet.
        Value::Bytes(bytes) if bytes.len() <= 64 => write!(out, "_binary X'{}'", hex::encode(bytes))?,
        Value::Bytes(bytes) => quoted("_binary", bytes, out),
    }
    Ok(())
}

/// Doubling keeps the literal closed under any `sql_mode`, and in UTF-8 no other character holds these bytes.
fn quoted(introducer: &str, bytes: &[u8], out: &mut Vec<u8>) {
    let special = |byte: &u8| matches!(byte, b'\'' | b'\\');
    out.extend(introducer.as_bytes());
    out.push(b'\'');
    for piece in bytes.split_inclusive(special) {
        out.extend_from_slice(piece);
        out.extend(piece.last().filter(|last| special(last)));
    }
    out.push(b'\'');
}
