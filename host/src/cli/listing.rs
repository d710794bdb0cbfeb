//! Rows of any number, printed as they come: as a table, as JSON or as CSV.

use std::io::{self, IsTerminal};

use anyhow::Result;
use rowvault::{ErrorKind, Kind, Value};
use serde::Serialize;
use serde_json::json;

use super::Exit;
use super::context::Context;
use super::output::{self, printable_json};
use super::text::{Page, grid, printable, shorten};
use crate::json::{Cell, Document, describe};

/// A table is aligned in blocks of this many rows, each under its own headings.
const BLOCK_ROWS: usize = 1000;
const WIDEST_CELL: usize = 60;
const BUFFER_BYTES: usize = 32 << 10;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
    Csv,
}

#[derive(clap::Args)]
pub struct FormatOption {
    /// How to print the rows [default: table]
    #[arg(long)]
    format: Option<Format>,
}

impl FormatOption {
    pub fn is_json(&self) -> bool {
        self.format == Some(Format::Json)
    }

    pub fn choose(&self, context: &Context) -> Result<Format> {
        match (self.format, context.json) {
            (None | Some(Format::Json), true) => Ok(Format::Json),
            (Some(_), true) => Err(ErrorKind::Config.error("--json and --format disagree: leave one of them out")),
            (format, false) => Ok(format.unwrap_or(Format::Table)),
        }
    }
}

pub struct Listing {
    format: Format,
    columns: Vec<(String, Kind)>,
    rows: u64,
    buffer: String,
    /// The rows of a table that wait to be aligned.
    block: Vec<Vec<String>>,
    /// Whether a column has held nothing but numbers, and is aligned right.
    numeric: Vec<bool>,
    on_terminal: bool,
}

impl Listing {
    /// A JSON document has the members of `head`, then the rows as an array called `name`.
    pub fn open(format: Format, head: impl Serialize, name: &str, columns: Vec<(String, Kind)>) -> Result<Self> {
        let (numeric, on_terminal) = (vec![true; columns.len()], io::stdout().is_terminal());
        let mut listing =
            Self { format, columns, rows: 0, buffer: String::new(), block: Vec::new(), numeric, on_terminal };
        match format {
            Format::Table => {}
            Format::Json => listing.buffer = format!("{{{},\"{name}\":[", members(Document::new(head))?),
            Format::Csv => {
                let names: Vec<Value> = listing.columns.iter().map(|(name, _)| name.as_str().into()).collect();
                listing.buffer = listing.csv(names.iter().map(|name| Cell(name, Kind::Text)));
            }
        }
        Ok(listing)
    }

    /// Adds `item` to JSON, and the values of its columns to the other formats.
    pub fn push(&mut self, item: impl Serialize, values: impl FnOnce() -> Vec<Value>) -> Result<()> {
        let kinds = self.columns.iter().map(|(_, kind)| *kind);
        match self.format {
            Format::Json => {
                self.buffer += if self.rows == 0 { "\n" } else { ",\n" };
                self.buffer += &printable_json(serde_json::to_string(&item)?);
            }
            Format::Csv => self.buffer += &self.csv(values().iter().zip(kinds).map(|(value, kind)| Cell(value, kind))),
            Format::Table => {
                let values = values();
                let cells = values.iter().zip(kinds).map(|(value, kind)| Cell(value, kind));
                let row = cells.zip(&mut self.numeric).map(|(cell, numeric)| {
                    *numeric &= cell.0.is_null() || cell.is_number();
                    shorten(&cell.text(), WIDEST_CELL)
                });
                self.block.push(row.collect());
            }
        }
        self.rows += 1;
        if self.block.len() >= BLOCK_ROWS || self.buffer.len() >= BUFFER_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// Ends the listing after `filled`, the outcome of reading its rows. A JSON document gets the members
    /// of `tail`, and stays one document if reading failed midway. Only a table gets the `footer`.
    pub fn close(mut self, filled: Result<()>, mut tail: serde_json::Value, footer: &str) -> Result<Exit> {
        let failure = filled.err().filter(|error| !output::is_closed_pipe(error));
        if let Some(error) = &failure {
            output::complain(error);
            tail["error"] = describe(error);
        }
        self.align();
        match self.format {
            Format::Json => {
                tail["count"] = json!(self.rows);
                self.buffer += &format!("\n],{}}}\n", members(tail)?);
            }
            Format::Table if failure.is_none() && !footer.is_empty() => {
                self.buffer.extend([if self.rows == 0 { "" } else { "\n" }, &printable(footer), "\n"]);
            }
            _ => {}
        }
        match self.flush() {
            Err(error) if failure.is_none() && !output::is_closed_pipe(&error) => Err(error),
            _ => Ok(Exit::done_if(failure.is_none())),
        }
    }

    fn csv<'a>(&self, cells: impl Iterator<Item = Cell<'a>>) -> String {
        let line = cells.map(Cell::csv).collect::<Vec<_>>().join(",");
        format!("{}\n", if self.on_terminal { printable(&line) } else { line.as_str().into() })
    }

    fn align(&mut self) {
        if self.block.is_empty() {
            return;
        }
        if self.rows > self.block.len() as u64 {
            self.buffer.push('\n');
        }
        let layout: String = self.numeric.iter().map(|&numeric| if numeric { 'r' } else { 'l' }).collect();
        let headings = self.columns.iter().map(|(name, _)| name.clone()).collect();
        let mut page = Page::default();
        page.lines(grid(&layout, [headings].into_iter().chain(self.block.drain(..))));
        self.buffer += page.as_str();
    }

    fn flush(&mut self) -> Result<()> {
        self.align();
        output::print(&std::mem::take(&mut self.buffer))
    }
}

/// Columns whose values speak for themselves.
pub fn plain_columns(names: &[&str]) -> Vec<(String, Kind)> {
    names.iter().map(|&name| (name.to_owned(), Kind::Other)).collect()
}

pub fn count(count: u64) -> Value {
    Value::Int(i64::try_from(count).unwrap_or(i64::MAX))
}

/// A JSON object without its braces.
fn members(object: impl Serialize) -> Result<String> {
    let json = serde_json::to_string(&object)?;
    Ok(printable_json(json[1..json.len() - 1].to_owned()))
}
