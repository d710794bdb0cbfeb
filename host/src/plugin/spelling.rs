//! Fits a plugin's condition to types that are compared by their text, where the text that a user
//! types and the text that the database prints can differ for one and the same value.

use std::net::IpAddr;

use crate::model::{Column, Comparison, Condition, Kind, Literal, Table, Test};

/// Refuses a test whose answer as text could differ from its answer by the column's type.
pub fn respell(condition: &mut Condition, table: &Table) -> Result<(), String> {
    let (name, test) = match condition {
        Condition::All(parts) | Condition::Any(parts) => {
            return parts.iter_mut().try_for_each(|part| respell(part, table));
        }
        Condition::Not(inner) => return respell(inner, table),
        Condition::Test { column, test } => (column, test),
    };
    let by_text = |column: &&Column| !column.loose && matches!(column.kind, Kind::Other | Kind::Json | Kind::Bytes);
    let Some(column) = table.column(name).filter(by_text) else { return Ok(()) };
    let refuse = |what: &str| {
        format!("{name} is of type {}, which a query cannot {what}: use a rule's `where` for that", column.sql_type)
    };
    let literals = match test {
        Test::Compare(Comparison::Eq | Comparison::Ne, literal) => std::slice::from_mut(literal),
        Test::In(literals) => literals,
        Test::CompareColumn(Comparison::Eq | Comparison::Ne, _) => &mut [],
        Test::Compare(..) | Test::CompareColumn(..) => return Err(refuse("put in order")),
        _ => &mut [],
    };
    for literal in literals {
        if let Literal::Text(typed) = literal {
            *typed = printed(column, typed).ok_or_else(|| refuse("compare with that value"))?;
        }
    }
    Ok(())
}

/// `None` where there is no telling how the database would print it.
fn printed(column: &Column, typed: &str) -> Option<String> {
    match column.archive_type.split(['(', ' ']).next()? {
        "uuid" => {
            let digits = hex::encode(<[u8; 16] as hex::FromHex>::from_hex(typed.replace(['-', '{', '}'], "")).ok()?);
            Some([0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]).join("-"))
        }
        "inet" | "cidr" => {
            let (address, mask) = typed.split_once('/').map_or((typed, None), |(address, mask)| (address, Some(mask)));
            let address: IpAddr = address.parse().ok()?;
            Some(format!("{address}/{}", mask.unwrap_or(if address.is_ipv4() { "32" } else { "128" })))
        }
        "macaddr" | "macaddr8" => {
            let bytes = hex::decode(typed.replace([':', '-', '.'], "")).ok()?;
            Some(bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":"))
        }
        "time" | "interval" | "money" => None,
        _ => Some(typed.to_owned()),
    }
}
