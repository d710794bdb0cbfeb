//! `rowvault search`.

use anyhow::Result;
use rowvault::{FoundRow, FoundTable, Kind, Selection, Value};
use serde_json::json;

use super::Which;
use crate::cli::listing::{Format, FormatOption, Listing};
use crate::cli::text::{Page, counted, grid};
use crate::cli::{Context, Exit, output};
use crate::json::{RowJson, cells};

/// Read the archive: whole records by key, or the rows that match a query
#[derive(clap::Args)]
pub struct Search {
    /// The rule whose archive to read; all of it, with neither --key nor --query
    rule: String,
    #[command(flatten)]
    which: Which,
    /// The related table to search [default: the rule's own]
    #[arg(long)]
    table: Option<String>,
    #[command(flatten)]
    pub format: FormatOption,
}

impl Search {
    pub async fn execute(&self, context: &Context) -> Result<Exit> {
        let (format, selection) = (self.format.choose(context)?, self.which.selection());
        let mut search = context.open().await?.search(&self.rule, self.table.as_deref(), &selection).await?;
        let tables = search.tables().to_vec();
        let whole = matches!(selection, Selection::Keys(_));

        let head = json!({ "rule": self.rule, "table": tables[0].name });
        let mut listing = Listing::open(format, head, "rows", columns(&tables, whole))?;
        let mut drawn = 0;
        let filled = async {
            while let Some(rows) = search.next().await? {
                if whole && format == Format::Table {
                    for record in rows.chunk_by(|a, b| a.record == b.record) {
                        output::print(draw_record(&tables, record, drawn == 0).as_str())?;
                        drawn += 1;
                    }
                    continue;
                }
                for row in rows {
                    listing.push(RowJson::new(&tables, &row), || values(&tables, &row, whole))?;
                }
            }
            Ok(())
        };
        let (filled, undecidable) = (filled.await, search.undecidable());
        let footer = match (drawn, listing.rows()) {
            (0, 0) if !undecidable.is_empty() => String::new(),
            (0, 0) => format!("Nothing in the archive of rule {} matches.", self.rule),
            (0, rows) => format!("{}.", counted(rows, "row")),
            _ => String::new(),
        };
        let exit = listing.close(filled, json!({ "undecidable": undecidable }), &footer)?;
        for count in undecidable {
            output::note(&format!("error: {} not shown: {}", counted(count.records, "record"), count.reason.message));
        }
        Ok(if undecidable.is_empty() { exit } else { Exit::Failed })
    }
}

/// The searched table's columns. Whole records add those of the other tables, as `table.column`.
fn columns(tables: &[FoundTable], whole: bool) -> Vec<(String, Kind)> {
    let mut columns = tables[0].columns.clone();
    if whole {
        columns.splice(..0, [("_rv_record".to_owned(), Kind::Int), ("_rv_table".to_owned(), Kind::Text)]);
        for table in &tables[1..] {
            columns.extend(table.columns.iter().map(|(name, kind)| (format!("{}.{name}", table.name), *kind)));
        }
    }
    columns
}

/// One for each of [`columns`].
fn values(tables: &[FoundTable], row: &FoundRow, whole: bool) -> Vec<Value> {
    if !whole {
        return row.values.clone();
    }
    let nulls = |tables: &[FoundTable]| vec![Value::Null; tables.iter().map(|table| table.columns.len()).sum()];
    let origin = vec![row.record.into(), tables[row.table].name.as_str().into()];
    [origin, nulls(&tables[..row.table]), row.values.clone(), nulls(&tables[row.table + 1..])].concat()
}

/// Table by table, with no value cut short. A table's only row reads better from top to bottom.
fn draw_record(tables: &[FoundTable], record: &[FoundRow], first: bool) -> Page {
    let mut page = Page::default();
    if !first {
        page.line("");
    }
    for (place, table) in tables.iter().enumerate() {
        let rows: Vec<&FoundRow> = record.iter().filter(|row| row.table == place).collect();
        let lines = match rows[..] {
            [] => continue,
            [row] => grid("", cells(table, row).map(|(name, cell)| [name.into(), cell.shown()])),
            _ => {
                let headings: Vec<_> = table.columns.iter().map(|(name, _)| name.into()).collect();
                let rows = rows.iter().map(|row| cells(table, row).map(|(_, cell)| cell.shown()).collect());
                grid("", [headings].into_iter().chain(rows))
            }
        };
        let remark =
            if place == 0 { format!("record {}", record[0].record) } else { counted(rows.len() as u64, "row") };
        page.section(&format!("{} ({remark})", table.name), lines);
    }
    page
}
