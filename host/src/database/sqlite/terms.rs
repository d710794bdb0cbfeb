//! How conditions read SQLite's columns, where any value may be of any class.

use super::dialect::{SqliteDialect, select_lists};
use super::functions::{moment, number, own};
use super::types::Affinity;
use crate::database::render::{self, Reading, Terms};
use crate::database::{Dialect, Sql, sql};
use crate::model::{Column, Key, Literal, Position, Table, Value};

fn bound(literal: &Literal) -> Value {
    match literal {
        Literal::Bool(bool) => Value::Int(i64::from(*bool)),
        Literal::Number(digits) => own(number(digits)),
        Literal::Text(text) | Literal::Key(text) => Value::Text(text.clone()),
        Literal::Time(time) => Value::Bytes(moment(*time).to_vec()),
    }
}

impl Terms for SqliteDialect {
    fn operand(&self, table: &Table, column: &Column, reading: Reading<'_>) -> Sql {
        let function = match reading {
            Reading::Number if !column.loose => "",
            Reading::Number => "_rv_number",
            Reading::Text(_) => "_rv_lower",
            Reading::Time => "_rv_time",
        };
        format!("{function}({})", self.column(table, &column.name)).into()
    }

    /// The plus takes away its affinity, and keeps the planner off its index.
    fn verbatim(&self, table: &Table, column: &Column) -> Option<Sql> {
        Some(format!("+{} COLLATE BINARY", self.column(table, &column.name)).into())
    }

    fn literal(&self, _: &Column, literal: &Literal) -> Sql {
        match literal {
            // The same as the blob, in a form that a person can read in a plan.
            Literal::Time(time) if rowvault_sdk::parse_time(&time.to_string()).is_some() => {
                sql!["_rv_time(", Value::Text(time.to_string()), ")"]
            }
            _ => bound(literal).into(),
        }
    }

    fn is_key(&self, table: &Table, column: &Column, typed: &str) -> Sql {
        let mut readings = vec![Value::from(typed)];
        // Any other affinity converts the text itself.
        if Affinity::of(&column.archive_type) == Affinity::None {
            readings.extend(Some(own(number(typed))).filter(|number| number.to_text() == typed && !number.is_null()));
        }
        readings.extend(typed.strip_prefix("\\x").and_then(|digits| hex::decode(digits).ok()).map(Value::Bytes));
        sql![self.column(table, &column.name), render::collate(column), " IN (", Sql::join(readings, ", "), ")"]
    }

    fn in_keys(&self, table: &Table, columns: &[Column], keys: &[Key]) -> Sql {
        let names = Sql::join(columns.iter().map(|column| self.column(table, &column.name)), ", ");
        let lists = (0..columns.len()).map(|n| (format!("_rv_{n}"), keys.iter().map(|key| key[n].clone()).collect()));
        sql!["(", names, ") IN (", select_lists(lists), ")"]
    }

    fn one_of(&self, operand: Sql, column: &Column, literals: &[Literal]) -> Sql {
        if literals.len() <= 10 {
            return sql![operand, " IN (", Sql::join(literals.iter().map(|one| self.literal(column, one)), ", "), ")"];
        }
        sql![operand, " IN (", select_lists([("_rv_0".to_owned(), literals.iter().map(bound).collect())]), ")"]
    }

    /// `LIKE` stops at a NUL, and limits the length of its pattern.
    fn contains(&self, text: Sql, position: Position, part: &str) -> Sql {
        match position {
            Position::Start => sql!["instr(", text, ", ", Value::from(part), ") = 1"],
            Position::End if !part.is_empty() => {
                let (text, part) = (sql!["CAST(", text, " AS BLOB)"], sql!["CAST(", Value::from(part), " AS BLOB)"]);
                sql!["substr(", text, ", -length(", &part, ")) = ", part]
            }
            _ => sql!["instr(", text, ", ", Value::from(part), ") > 0"],
        }
    }

    /// In `IS TRUE`, SQLite would prefer a column that is named "true".
    fn is_true(&self, test: Sql, wanted: bool) -> Sql {
        sql!["CASE WHEN ", test, if wanted { " THEN 1 ELSE 0 END" } else { " THEN 0 ELSE 1 END" }]
    }
}
