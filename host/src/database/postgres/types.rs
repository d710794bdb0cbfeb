//! Type names, as `format_type` spells them.

use crate::model::{Column, Kind};

/// A type name in its pieces: `numeric(5,2)[]` is `numeric`, 5 and 2, and an array.
struct Parsed {
    name: String,
    limits: Vec<i64>,
    array: bool,
}

fn parse(spelled: &str) -> Parsed {
    let element = spelled.strip_suffix("[]");
    let (array, spelled) = (element.is_some(), element.unwrap_or(spelled));
    // A quoted name may hold parentheses of its own.
    let (quoted, tail) = spelled.split_at(spelled.rfind('"').map_or(0, |quote| quote + 1));
    let (start, rest) = tail.split_once('(').unwrap_or((tail, ""));
    let (limits, end) = rest.split_once(')').unwrap_or_default();
    let limits = limits.split(',').filter_map(|limit| limit.parse().ok()).collect();
    Parsed { name: format!("{quoted}{start}{end}"), limits, array }
}

/// The type to cast to for a column. An explicit cast to a length cuts a value in silence, and so
/// does one to a domain that has a length, while storing the value in the column fails.
pub fn unlimited(column: &Column) -> String {
    let is_own = matches!(&*column.archive_type, "" | "text");
    let Parsed { name, array, .. } = parse(if is_own { &column.sql_type } else { &column.archive_type });
    let name = match &*name {
        // Without a length, these two would mean a length of 1.
        "character" => "bpchar",
        "bit" => "\"bit\"",
        fields if fields.starts_with("interval ") && !is_own => "interval",
        name => name,
    };
    format!("{name}{}", if array { "[]" } else { "" })
}

pub fn is_string(unlimited: &str) -> bool {
    matches!(unlimited, "text" | "character varying" | "bpchar")
}

pub fn is_numeric(column: &Column) -> bool {
    matches!(column.kind, Kind::Int | Kind::Float | Kind::Decimal)
}

pub fn is_temporal(column: &Column) -> bool {
    matches!(column.kind, Kind::Date | Kind::Timestamp)
}

/// The kind of a built-in type.
pub fn kind(spelled: &str) -> Kind {
    let Parsed { name, array: false, .. } = parse(spelled) else { return Kind::Other };
    match &*name {
        "boolean" => Kind::Bool,
        "smallint" | "integer" | "bigint" => Kind::Int,
        "real" | "double precision" => Kind::Float,
        "numeric" => Kind::Decimal,
        "text" | "character varying" | "character" | "bpchar" | "name" => Kind::Text,
        "bytea" => Kind::Bytes,
        "date" => Kind::Date,
        "timestamp with time zone" | "timestamp without time zone" => Kind::Timestamp,
        "json" | "jsonb" => Kind::Json,
        _ => Kind::Other,
    }
}

pub fn widens(narrow: &str, wide: &str) -> bool {
    if narrow == wide {
        return true;
    }
    let (narrow, wide) = (parse(narrow), parse(wide));
    let digits = |of: &Parsed| [("smallint", 5), ("integer", 10), ("bigint", 19)].into_iter().find(|i| i.0 == of.name);
    let roomy = |unset: i64| wide.limits.first().unwrap_or(&unset) >= narrow.limits.first().unwrap_or(&unset);
    let holds = |whole: i64, scale: i64| match wide.limits[..] {
        [wide_digits, wide_scale] => wide_scale >= scale && wide_digits - wide_scale >= whole,
        _ => true,
    };
    narrow.array == wide.array
        && match (&*narrow.name, &*wide.name) {
            ("numeric", "numeric") => matches!(narrow.limits[..], [digits, scale] if holds(digits - scale, scale)),
            (_, "numeric") => digits(&narrow).is_some_and(|(_, digits)| holds(digits, 0)),
            ("smallint", "integer" | "bigint") | ("integer", "bigint") | ("real", "double precision") => true,
            ("text" | "character varying" | "character", "text" | "character varying")
            | ("character", "character")
            | ("bit" | "bit varying", "bit varying") => roomy(i64::MAX),
            // Not into a type with a zone: the live rows got that of whoever altered the table.
            ("date", "timestamp without time zone") => true,
            (narrow, wide) => narrow == wide && (narrow.starts_with("time") || narrow == "interval") && roomy(6),
        }
}
