//! Blanks, masks or hashes columns as they are archived.
//!
//! Whatever it writes fits the live column too, so that the record can still be restored.

use hmac::{Hmac, KeyInit, Mac};
use rowvault_sdk::{Changes, Column, Context, Kind, Plan, Plugin, Record, Result, Row, Value, Verdict};
use serde::Deserialize;
use sha2::Sha256;

/// The same for every value, so that it does not give the length away.
const MASK: &str = "***";
/// In hex digits. Among a million such hashes, two are the same once in 500 tries.
const SHORTEST_UNIQUE_HASH: u32 = 12;

#[derive(Deserialize)]
struct Redact {
    columns: Vec<String>,
    #[serde(default)]
    mode: Mode,
    key: Option<String>,
    table: Option<String>,
    #[serde(skip)]
    targets: Vec<Column>,
    #[serde(skip)]
    own_row: bool,
    #[serde(skip)]
    related: Option<String>,
    #[serde(skip)]
    hasher: Option<Hmac<Sha256>>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Null,
    #[default]
    Mask,
    Hash,
}

impl Plugin for Redact {
    fn plan(&mut self, context: &Context) -> Result<Plan> {
        self.hasher = match (self.mode, self.key.as_deref()) {
            (Mode::Hash, None | Some("")) => {
                return Err("mode \"hash\" needs a secret `key`, or values could be found by guessing".into());
            }
            (Mode::Hash, Some(key)) => Some(Hmac::new_from_slice(key.as_bytes())?),
            (_, Some(_)) => return Err("`key` is only for mode = \"hash\"".into()),
            (_, None) => None,
        };
        if self.columns.is_empty() {
            return Err("`columns` is empty; list the columns to redact".into());
        }
        let table = match &self.table {
            Some(name) if *name != context.table.name => context.related(name)?,
            _ => &context.table,
        };
        for name in &self.columns {
            let column = table.column(name)?;
            check(column, self.mode).map_err(|cause| format!("{}.{} {cause}", table.name, column.name))?;
            if !self.targets.iter().any(|earlier| earlier.name == column.name) {
                self.targets.push(column.clone());
            }
        }

        // A table that refers to itself is both, and none of its rows may be missed.
        self.own_row = table.name == context.table.name;
        self.related = context.related.iter().any(|related| related.name == table.name).then(|| table.name.clone());
        let names = || self.targets.iter().map(|column| &column.name);
        let plan = if self.own_row { Plan::new(context).change(names()) } else { Plan::new(context) };
        Ok(self.related.iter().fold(plan, |plan, table| plan.change_related(table, names())))
    }

    fn archive(&self, record: &Record, changes: &mut Changes) -> Result<Verdict> {
        if self.own_row {
            self.redact(record, changes)?;
        }
        if let Some(table) = &self.related {
            record.related(table)?.try_for_each(|row| self.redact(&row, changes))?;
        }
        Ok(Verdict::Proceed)
    }
}
rowvault_sdk::export!(Redact);

impl Redact {
    fn redact(&self, row: &Row, changes: &mut Changes) -> Result<()> {
        for Column { name, max_length, .. } in &self.targets {
            let mut digits = [0; 64];
            let text = match (row.get(name)?, &self.hasher) {
                (Value::Null, _) => continue,
                (value, Some(hasher)) => {
                    hex::encode_to_slice(hash(hasher.clone(), value), &mut digits)?;
                    Some(str::from_utf8(&digits)?)
                }
                _ => (self.mode == Mode::Mask).then_some(MASK),
            };
            changes.set(row, name, text.map(|text| max_length.and_then(|n| text.get(..n as usize)).unwrap_or(text)))?;
        }
        Ok(())
    }
}

fn hash(hasher: Hmac<Sha256>, value: Value) -> [u8; 32] {
    let fed = match value {
        Value::Null => hasher,
        Value::Int(int) => hasher.chain_update(int.to_string()),
        Value::Real(real) => hasher.chain_update(real.to_string()),
        Value::Text(text) => hasher.chain_update(text),
        Value::Bytes(bytes) => hasher.chain_update(bytes),
    };
    fed.finalize().into_bytes().into()
}

fn check(column: &Column, mode: Mode) -> Result<(), String> {
    let takes_text = column.kind == Kind::Text || column.loose && column.kind == Kind::Other;
    match mode {
        Mode::Null if !column.nullable => {
            Err("is NOT NULL, so with mode \"null\" its records could not be restored; text can be masked".into())
        }
        Mode::Mask | Mode::Hash if !takes_text => {
            Err(format!("is of type {}, and only text can be masked or hashed; use mode = \"null\"", column.sql_type))
        }
        Mode::Mask | Mode::Hash if column.restricted => Err(
            "takes only certain values, so with a mask or hash its records could not be restored; use mode = \"null\""
                .into(),
        ),
        Mode::Mask if column.unique => {
            Err("is unique, so with the same mask in every row its records could not be restored; use mode = \"hash\""
                .into())
        }
        Mode::Hash if column.unique && column.max_length.is_some_and(|length| length < SHORTEST_UNIQUE_HASH) => {
            Err("is unique, and so short that hashes would repeat and its records could not be restored; \
                 use mode = \"null\""
                .into())
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests;
