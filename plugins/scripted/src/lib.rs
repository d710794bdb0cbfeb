//! Does what its settings say, in any hook, so that a test can stage what it needs.

use std::collections::BTreeMap;
use std::time::Duration;

use rowvault_sdk::{Changes, Context, Level, Plan, Plugin, Record, Result, Row, Value, Verdict};
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Scripted {
    /// The related table whose rows `column` and `set` are about, if not the record's own row.
    table: Option<String>,
    column: Option<String>,
    keep: Vec<Scalar>,
    fail: Vec<Scalar>,
    trap: Vec<Scalar>,
    set: BTreeMap<String, Scalar>,
    burn_ms: u64,
    log_lines: u32,
    trap_in_plan: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Scalar {
    Int(i64),
    Real(f64),
    Text(String),
}

impl Scalar {
    fn value(&self) -> Value<'_> {
        match self {
            Self::Int(int) => Value::Int(*int),
            Self::Real(real) => Value::Real(*real),
            Self::Text(text) => Value::Text(text),
        }
    }
}

impl Scripted {
    fn rows<'a>(&self, record: &Record<'a>) -> Result<impl Iterator<Item = Row<'a>>> {
        let related = self.table.as_ref().map(|table| record.related(table)).transpose()?;
        Ok(related.is_none().then_some(**record).into_iter().chain(related.into_iter().flatten()))
    }
}

impl Plugin for Scripted {
    fn plan(&mut self, context: &Context) -> Result<Plan> {
        assert!(!self.trap_in_plan, "told to trap in plan");
        let plan = Plan::new(context);
        Ok(match &self.table {
            None => plan.read(&self.column).change(self.set.keys()),
            Some(table) => plan.read_related(table, &self.column).change_related(table, self.set.keys()),
        })
    }

    fn select(&self, record: &Record) -> Result<Verdict> {
        // The stopwatch starts with the call, so only a batch's first record waits.
        while self.burn_ms > 0 && rowvault_sdk::elapsed() < Duration::from_millis(self.burn_ms) {}
        for line in 0..self.log_lines {
            rowvault_sdk::log(Level::Info, format_args!("line {line} for record {}", record.id()));
        }
        let Some(column) = &self.column else { return Ok(Verdict::Proceed) };
        for row in self.rows(record)? {
            let value: Value = row.get(column)?;
            let is_in = |list: &[Scalar]| list.iter().any(|listed| listed.value() == value);
            assert!(!is_in(&self.trap), "told to trap");
            if is_in(&self.fail) {
                return Err("told to fail".into());
            }
            if is_in(&self.keep) {
                return Ok(Verdict::keep("told to keep"));
            }
        }
        Ok(Verdict::Proceed)
    }

    fn archive(&self, record: &Record, changes: &mut Changes) -> Result<Verdict> {
        for row in self.rows(record)? {
            self.set.iter().try_for_each(|(column, new)| changes.set(&row, column, new.value()))?;
        }
        self.select(record)
    }

    fn destroy(&self, record: &Record) -> Result<Verdict> {
        self.select(record)
    }
}
rowvault_sdk::export!(Scripted);

#[cfg(test)]
mod tests {
    use rowvault_sdk::testing::{Hook, json};
    use rowvault_sdk::{Column, Kind, Stage, Table};

    use super::*;

    #[test]
    fn a_kept_record_loses_the_changes_made_to_it() {
        let table = Table::new("ticket", [Column::new("id", Kind::Int), Column::new("note", Kind::Text)]);
        let settings = json!({ "column": "id", "keep": [2], "set": { "note": "new" } });
        let hook = Hook::<Scripted>::plan(&Context::new(Stage::Archive, table), settings).unwrap();
        for (id, verdict, note) in [(1, Verdict::Proceed, "new"), (2, Verdict::keep("told to keep"), "old")] {
            let mut record = json!({ "id": id, "note": "old" });
            assert_eq!(hook.apply(&mut record).unwrap(), verdict);
            assert_eq!(record["note"], note);
        }
    }
}
