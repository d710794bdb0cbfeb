//! What a declared type means in SQLite, where it is mostly a hint.

use crate::model::Kind;

pub const SERIAL: &str = "INTEGER PRIMARY KEY AUTOINCREMENT";

/// How a column converts what is stored in it. Converting twice changes nothing, so a twin of the
/// same affinity holds every value exactly.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Affinity {
    /// INTEGER or NUMERIC, which store alike.
    Numeric,
    Real,
    Text,
    None,
}

impl Affinity {
    pub fn of(declared: &str) -> Self {
        let has = mentions(declared);
        match () {
            () if has(&["INT"]) => Self::Numeric,
            () if has(&["CHAR", "CLOB", "TEXT"]) => Self::Text,
            () if has(&["BLOB"]) || declared.is_empty() => Self::None,
            () if has(&["REAL", "FLOA", "DOUB"]) => Self::Real,
            () => Self::Numeric,
        }
    }

    pub fn is_numeric(self) -> bool {
        matches!(self, Self::Numeric | Self::Real)
    }
}

pub fn kind(declared: &str) -> Kind {
    let has = mentions(declared);
    match () {
        () if has(&["BOOL"]) => Kind::Bool,
        () if has(&["DATETIME", "TIMESTAMP"]) => Kind::Timestamp,
        () if has(&["DATE"]) => Kind::Date,
        () if has(&["JSON"]) => Kind::Json,
        () if has(&["POINT", "INTERVAL"]) => Kind::Other,
        () if has(&["INT"]) => Kind::Int,
        () if has(&["CHAR", "CLOB", "TEXT", "STRING"]) => Kind::Text,
        () if has(&["BLOB", "BINARY"]) => Kind::Bytes,
        () if has(&["REAL", "FLOA", "DOUB"]) => Kind::Float,
        () if has(&["DEC", "NUM", "MONEY"]) => Kind::Decimal,
        () => Kind::Other,
    }
}

fn mentions(declared: &str) -> impl Fn(&[&str]) -> bool + use<> {
    let upper = declared.to_ascii_uppercase();
    move |parts| parts.iter().any(|part| upper.contains(part))
}

/// A declared type for DDL. Any text can be one, and SQLite reports it without its quotes.
pub fn spell(declared: &str) -> String {
    let usual = ["", SERIAL, "INTEGER", "INT", "TEXT", "REAL", "BLOB", "NUMERIC", "TIMESTAMP", "DATETIME"];
    if usual.contains(&declared) { declared.to_owned() } else { format!("\"{}\"", declared.replace('"', "\"\"")) }
}
