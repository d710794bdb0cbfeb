//! Reading the archive, in pages that are bounded in rows and in bytes.

use axum::extract::State;
use rowvault::{Count, FoundRow, FoundTable, Search, Selection};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Limit, Shared, Window, selection};
use crate::json::{RowJson, cells};
use crate::server::reply::{Body, Parameters, Problem, Reply, Segments, reply};

/// A row that is larger still gets a page to itself, so that it can be read at all.
const MOST_PAGE_BYTES: usize = 4 << 20;
/// The rows before the offset are read to be skipped.
const LARGEST_OFFSET: usize = 100_000;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Request {
    table: Option<String>,
    keys: Option<Vec<String>>,
    query: Option<String>,
    offset: usize,
    limit: Limit,
}

pub async fn search(State(service): Shared, Segments(rule): Segments<String>, Body(request): Body<Request>) -> Reply {
    let Request { table, keys, query, offset, limit } = request;
    let selection = selection(keys, query)?.unwrap_or(Selection::All);
    let mut search = service.archiver().search(&rule, table.as_deref(), &selection).await?;
    let (rows, more) = read(&mut search, &Window { offset, limit }).await?;
    answer(&rule, &search, &rows, more)
}

pub async fn record(
    State(service): Shared,
    Segments((rule, record)): Segments<(String, i64)>,
    Parameters(window): Parameters<Window>,
) -> Reply {
    let mut search = service.archiver().record(&rule, record).await?;
    let (rows, more) = read(&mut search, &window).await?;
    if rows.is_empty() && window.offset == 0 {
        let message =
            format!("the archive of rule {rule} has no record {record}: it may have been restored or destroyed");
        return Err(Problem::not_found(message));
    }
    answer(&rule, &search, &rows, more)
}

/// The rows of one page, and whether more follow.
async fn read(search: &mut Search, window: &Window) -> Result<(Vec<FoundRow>, bool), Problem> {
    if window.offset > LARGEST_OFFSET {
        let advice = "narrow the query, or export with `rowvault search`";
        return Err(Problem::bad_request(format!("\"offset\" may be {LARGEST_OFFSET} at most: {advice}")));
    }
    let (mut page, mut bytes, mut to_skip) = (Vec::new(), 0, window.offset);
    while let Some(rows) = search.next().await? {
        let skipped = to_skip.min(rows.len());
        to_skip -= skipped;
        for row in rows.into_iter().skip(skipped) {
            let size = cells(&search.tables()[row.table], &row).map(|(name, cell)| name.len() + cell.text().len());
            bytes += size.sum::<usize>();
            if page.len() == window.limit.0 || (bytes > MOST_PAGE_BYTES && !page.is_empty()) {
                return Ok((page, true));
            }
            page.push(row);
        }
    }
    Ok((page, false))
}

#[derive(Serialize)]
struct Page<'a> {
    rule: &'a str,
    table: &'a str,
    key: &'a [String],
    tables: Vec<serde_json::Value>,
    rows: Vec<RowJson<'a>>,
    count: usize,
    more: bool,
    undecidable: &'a [Count],
}

fn answer(rule: &str, search: &Search, rows: &[FoundRow], more: bool) -> Reply {
    let tables = search.tables();
    let describe = |table: &FoundTable| {
        let columns = table.columns.iter().map(|(name, kind)| json!({ "name": name, "kind": kind }));
        json!({ "name": table.name, "columns": columns.collect::<Vec<_>>() })
    };
    reply(Page {
        rule,
        table: &tables[0].name,
        key: search.key(),
        tables: tables.iter().map(describe).collect(),
        rows: rows.iter().map(|row| RowJson::new(tables, row)).collect(),
        count: rows.len(),
        more,
        undecidable: search.undecidable(),
    })
}
