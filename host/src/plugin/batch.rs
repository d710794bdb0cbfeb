//! Lays records out in columns for a plugin, and checks its answer against them.

use jiff::Timestamp;
use rowvault_sdk::columnar::Vector;

use super::host::printable;
use super::{Stage, wire};
use crate::model::{Row, Value};

/// Records to judge.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    /// One for each record, and the same when it is judged again.
    pub ids: Vec<u64>,
    /// When each record's retention began. Empty but for [`Stage::Destroy`].
    pub since: Vec<Option<Timestamp>>,
    /// One for each of the hook's `reads`, in that order. The first has one row for each record.
    pub parts: Vec<Part>,
}

/// The records' rows in one table.
#[derive(Clone, Debug, Default)]
pub struct Part {
    /// The record of each row, in ascending order.
    pub owners: Vec<u32>,
    /// With the columns that the hook reads, in that order.
    pub rows: Vec<Row>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Proceed(Vec<Change>),
    Keep {
        reason: String,
        /// A value that decides the matter could not be read.
        unreadable: bool,
    },
    /// The plugin gave an error for this record alone.
    Fail(String),
}

/// A new value for a column that the hook declared, in a row of the record that the verdict is on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub part: usize,
    pub row: usize,
    pub column: usize,
    pub value: Value,
}

impl Batch {
    pub(super) fn into_wire(self, access: &[wire::Access]) -> Result<wire::Batch, String> {
        let fits = |(part, access): (&Part, &wire::Access)| {
            part.owners.len() == part.rows.len()
                && part.owners.is_sorted()
                && part.owners.last().is_none_or(|&last| (last as usize) < self.ids.len())
                && part.rows.iter().all(|row| row.len() == access.reads.len())
        };
        let is_sound = self.parts.len() == access.len()
            && self.parts.iter().zip(access).all(fits)
            && self.parts[0].owners.iter().map(|&owner| owner as usize).eq(0..self.ids.len());
        if !is_sound {
            return Err("it was given rows that do not match its plan, which is a bug in rowvault".into());
        }

        let part = |(part, access): (Part, &wire::Access)| {
            let vectors = access.reads.iter().enumerate().map(|(column, name)| vector(name, &part.rows, column));
            let vectors = vectors.collect::<Result<_, String>>()?;
            Ok(wire::Part { table: access.table.clone(), owners: part.owners, vectors })
        };
        Ok(wire::Batch {
            ids: self.ids,
            since: self.since.iter().map(|since| since.map(|time| time.as_microsecond())).collect(),
            parts: self.parts.into_iter().zip(access).map(part).collect::<Result<_, String>>()?,
        })
    }
}

fn vector(name: &str, rows: &[Row], column: usize) -> Result<wire::Vector, String> {
    use rowvault_sdk::Value as Cell;
    let cells = rows.iter().map(|row| match &row[column] {
        Value::Null => Cell::Null,
        Value::Int(int) => Cell::Int(*int),
        Value::Real(real) => Cell::Real(*real),
        Value::Text(text) => Cell::Text(text),
        Value::RawText(bytes) | Value::Bytes(bytes) => Cell::Bytes(bytes),
    });
    let Vector { name, classes, numbers, offsets, bytes } =
        Vector::new(name, cells).ok_or_else(|| format!("column {name:?} holds more than a plugin can address"))?;
    Ok(wire::Vector { name, classes, numbers, offsets, bytes })
}

pub(super) fn verdicts(
    answer: wire::Answer,
    batch: &wire::Batch,
    access: &[wire::Access],
    stage: Stage,
) -> Result<Vec<Verdict>, String> {
    let (given, records) = (answer.verdicts.len(), batch.ids.len());
    if given != records {
        // The counts are left out so that a report can add up the records that failed this way.
        return Err(format!(
            "it has the wrong length, with too {} verdicts",
            if given < records { "few" } else { "many" }
        ));
    }
    let verdict = |&number: &u32| {
        let Some(index) = number.checked_sub(1) else { return Ok(Verdict::Proceed(Vec::new())) };
        Ok(match answer.objections.get(index as usize).ok_or("a verdict points at no objection")? {
            wire::Objection::Keep(reason) => Verdict::Keep { reason: printable(reason), unreadable: false },
            wire::Objection::Unreadable(reason) => Verdict::Keep { reason: printable(reason), unreadable: true },
            wire::Objection::Fail(cause) => Verdict::Fail(printable(cause)),
        })
    };
    let mut verdicts = answer.verdicts.iter().map(verdict).collect::<Result<Vec<_>, String>>()?;

    for change in answer.changes {
        let (part, row, column) = (change.part as usize, change.row as usize, change.column as usize);
        let is_declared =
            |access: &wire::Access| access.reads.get(column).is_some_and(|name| access.changes.contains(name));
        if stage != Stage::Archive || !access.get(part).is_some_and(is_declared) {
            return Err("it changes a column that its plan did not declare for on_archive".into());
        }
        let owner = batch.parts[part].owners.get(row).ok_or("it changes a row that it was not given")?;
        let Verdict::Proceed(changes) = &mut verdicts[*owner as usize] else {
            return Err("it changes a record that does not proceed".into());
        };
        let value = match change.value {
            wire::Value::Null => Value::Null,
            wire::Value::Int(int) => Value::Int(int),
            wire::Value::Real(real) => Value::Real(real),
            wire::Value::Text(text) => Value::Text(text),
            wire::Value::Bytes(bytes) => Value::Bytes(bytes),
        };
        changes.push(Change { part, row, column, value });
    }
    Ok(verdicts)
}
