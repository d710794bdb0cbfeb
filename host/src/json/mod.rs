//! The JSON that the command line and the HTTP API have in common.

mod value;

use rowvault::{ErrorKind, FoundRow, FoundTable, Receipt, Report, Tally};
use serde::{Serialize, Serializer};

pub use self::value::Cell;

/// Goes up when a member of a JSON document is removed or changes its meaning.
const FORMAT_VERSION: u32 = 1;

/// A whole JSON document: the format version, then the members of `body`.
#[derive(Serialize)]
pub struct Document<T> {
    format_version: u32,
    #[serde(flatten)]
    body: T,
}

impl<T> Document<T> {
    pub fn new(body: T) -> Self {
        Self { format_version: FORMAT_VERSION, body }
    }
}

/// The `error` member of a document.
pub fn describe(error: &anyhow::Error) -> serde_json::Value {
    serde_json::json!({ "kind": ErrorKind::of(error), "message": format!("{error:#}") })
}

/// A report, or the preview of one.
#[derive(Serialize)]
pub struct ReportJson<'a> {
    pub preview: bool,
    #[serde(flatten)]
    pub report: &'a Report,
    pub total: Tally,
}

impl<'a> ReportJson<'a> {
    pub fn new(report: &'a Report, preview: bool) -> Self {
        Self { preview, report, total: report.total() }
    }
}

/// The receipt of an erasure, or the preview of one.
#[derive(Serialize)]
pub struct ReceiptJson<'a> {
    preview: bool,
    complete: bool,
    #[serde(flatten)]
    receipt: &'a Receipt,
}

impl<'a> ReceiptJson<'a> {
    pub fn new(receipt: &'a Receipt, preview: bool) -> Self {
        Self { preview, complete: receipt.is_complete(), receipt }
    }
}

/// A row that a search found.
#[derive(Serialize)]
pub struct RowJson<'a> {
    record: i64,
    table: &'a str,
    values: Values<'a>,
}

impl<'a> RowJson<'a> {
    pub fn new(tables: &'a [FoundTable], row: &'a FoundRow) -> Self {
        let table = &tables[row.table];
        Self { record: row.record, table: &table.name, values: Values(table, row) }
    }
}

/// An object whose members keep the order of the columns.
struct Values<'a>(&'a FoundTable, &'a FoundRow);

impl Serialize for Values<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(cells(self.0, self.1))
    }
}

/// A row's values with the names of their columns.
pub fn cells<'a>(table: &'a FoundTable, row: &'a FoundRow) -> impl Iterator<Item = (&'a str, Cell<'a>)> {
    table.columns.iter().zip(&row.values).map(|((name, kind), value)| (name.as_str(), Cell(value, *kind)))
}
