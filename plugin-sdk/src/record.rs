//! One record of a batch, as a hook sees it. Reading it copies nothing.

use std::ops::Deref;

use jiff::Timestamp;

use crate::columnar::{Batch, Part, Reader};
use crate::context::did_you_mean;
use crate::plan::Access;
use crate::{Error, FromValue, Result, Value};

/// A row of the rule's table, with the related rows that the plan asked for.
pub struct Record<'a> {
    batch: &'a Batch,
    /// For each part of the batch.
    columns: &'a [Vec<Reader<'a>>],
    own: Row<'a>,
    dry_run: bool,
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    rows: &'a Part,
    columns: &'a [Reader<'a>],
    part: usize,
    index: usize,
}

impl<'a> Record<'a> {
    #[inline(always)]
    pub(crate) fn new(batch: &'a Batch, columns: &'a [Vec<Reader<'a>>], index: usize, dry_run: bool) -> Self {
        Self { batch, columns, own: Row { rows: &batch.parts[0], columns: &columns[0], part: 0, index }, dry_run }
    }

    /// The same each time that a hook sees this record, for side effects to deduplicate on.
    pub fn id(&self) -> u64 {
        self.batch.ids[self.own.index]
    }

    /// Whether this is a preview or a test. If so, answer as in a real run, but have no side effects.
    pub fn is_dry_run(&self) -> bool {
        self.dry_run
    }

    /// In the destroy hook, the time that the record's retention counts from, if it has one.
    pub fn retained_since(&self) -> Option<Timestamp> {
        Timestamp::from_microsecond((*self.batch.since.get(self.own.index)?)?).ok()
    }

    /// The record's rows in a table that was named in [`Plan::read_related`](crate::Plan::read_related).
    pub fn related(&self, table: &str) -> Result<impl ExactSizeIterator<Item = Row<'a>> + use<'a>> {
        let mut parts = self.batch.parts.iter().enumerate().skip(1);
        let (part, rows) = parts
            .find(|(_, rows)| rows.table == table)
            .ok_or_else(|| format!("its plan does not read the related table {table:?}"))?;
        let first_of = |record: usize| rows.owners.partition_point(|&owner| (owner as usize) < record);
        let columns = &self.columns[part][..];
        Ok((first_of(self.own.index)..first_of(self.own.index + 1)).map(move |index| Row {
            rows,
            columns,
            part,
            index,
        }))
    }
}

impl<'a> Deref for Record<'a> {
    type Target = Row<'a>;

    #[inline]
    fn deref(&self) -> &Row<'a> {
        &self.own
    }
}

impl<'a> Row<'a> {
    /// The value of a column. NULL is an error unless `T` is an `Option` or [`Value`].
    #[inline(always)]
    pub fn get<T: FromValue<'a>>(&self, column: &str) -> Result<T> {
        // A plain loop, which a build for size still inlines.
        for reader in self.columns {
            if reader.is(column) {
                return match reader.get(self.index) {
                    Some(read) => Ok(read),
                    None => Err(self.unreadable(column, T::WHAT)),
                };
            }
        }
        Err(self.unknown(column))
    }

    fn position(&self, column: &str) -> Result<usize> {
        self.columns.iter().position(|reader| reader.is(column)).ok_or_else(|| self.unknown(column))
    }

    #[cold]
    fn unknown(&self, column: &str) -> Error {
        let hint = did_you_mean(column, self.columns.iter().map(|reader| reader.name));
        format!("{column:?} is not among the columns of {} that it reads{hint}", self.rows.table).into()
    }

    #[cold]
    fn unreadable(&self, column: &str, what: &str) -> Error {
        let table = &self.rows.table;
        match self.get(column) {
            Ok(Value::Null) => format!("{table}.{column} is NULL, where {what} was expected").into(),
            _ => format!("{table}.{column} cannot be read as {what}").into(),
        }
    }
}

/// New values for the archived copy of a record. They are dropped unless the record proceeds.
pub struct Changes<'a> {
    pub(crate) access: &'a [Access],
    pub(crate) made: Vec<Change>,
}

pub(crate) struct Change {
    pub part: usize,
    pub row: usize,
    pub column: usize,
    pub value: Owned,
}

pub(crate) enum Owned {
    Null,
    Int(i64),
    Real(f64),
    Text(String),
    Bytes(Vec<u8>),
}

impl Changes<'_> {
    /// Sets a column that was named in [`Plan::change`](crate::Plan::change), of the record itself
    /// or of one of its related rows.
    pub fn set<'v>(&mut self, row: &Row, column: &str, value: impl Into<Value<'v>>) -> Result<()> {
        if !self.access[row.part].changes.iter().any(|declared| declared == column) {
            return Err(format!("its plan does not say that it changes {}.{column}", row.rows.table).into());
        }
        let value = match value.into() {
            Value::Null => Owned::Null,
            Value::Int(int) => Owned::Int(int),
            Value::Real(real) => Owned::Real(real),
            Value::Text(text) => Owned::Text(text.to_owned()),
            Value::Bytes(bytes) => Owned::Bytes(bytes.to_owned()),
        };
        self.made.push(Change { part: row.part, row: row.index, column: row.position(column)?, value });
        Ok(())
    }
}
