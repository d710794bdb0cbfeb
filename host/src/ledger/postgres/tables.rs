//! The ledger's tables, and the statements that keep them tidy.
//!
//! `lease` is when a run or a claimed chunk is given up for dead. It is NULL on one that has ended or is waiting.

use anyhow::Result;

use crate::database::{Database, NewTable};
use crate::model::{Column, TableName};

pub const RUNS: &str = "rowvault_ledger_run";
pub const CHUNKS: &str = "rowvault_ledger_chunk";
pub const HAND_INS: &str = "rowvault_ledger_hand_in";
pub const CURSORS: &str = "rowvault_ledger_cursor";
/// The nodes that have found no seat for a run's chunk.
pub const WAITERS: &str = "rowvault_ledger_waiter";

/// The server's clock, unlike `now()` read after the ledger's lock was granted.
pub const NOW: &str = "statement_timestamp()";

/// Each table with its primary key and its columns. Those of a chunk are named as the fields of `Chunk` are.
const TABLES: [(&str, &[&str], &str); 5] = [
    (
        RUNS,
        &["run"],
        "run text, operation text, node text, rules text[], terms text, report text, began timestamptz, lease timestamptz",
    ),
    (
        CHUNKS,
        &["run", "id"],
        "run text, id bigint, rule text, job bigint, state text, attempt bigint, consumer bigint, node text, \
         records bigint, keys text, moved bigint, kept bigint, failed bigint, error text, \
         queued timestamptz, started timestamptz, ended timestamptz, lease timestamptz",
    ),
    (HAND_INS, &["run", "chunk", "started"], "run text, chunk bigint, started timestamptz, rule text, body text"),
    (CURSORS, &["operation", "rule", "walk"], "operation text, rule text, walk text, after text, saved timestamptz"),
    (WAITERS, &["node", "run"], "node text, run text, since timestamptz, lease timestamptz"),
];

const MOST_RUNS: usize = 100;
const MOST_CHUNKS: usize = 2000;
const MOST_TEXT_BYTES: usize = 4 << 20;
const MOST_CURSORS: usize = 1000;

pub async fn create(database: &dyn Database) -> Result<()> {
    for (name, primary_key, columns) in TABLES {
        let column = |(name, sql_type): (&str, &str)| Column {
            name: name.into(),
            sql_type: sql_type.into(),
            nullable: true,
            ..Column::default()
        };
        let columns: Vec<_> = columns.split(", ").filter_map(|text| text.split_once(' ')).map(column).collect();
        let name = TableName::new(name);
        database.create_table(&NewTable { name: &name, columns: &columns, primary_key, source: None }).await?;
    }
    Ok(())
}

pub fn open_runs() -> String {
    format!("(SELECT run FROM {RUNS} WHERE lease > {NOW})")
}

/// Takes back the chunks of nodes that have fallen silent, and closes those of runs that are over.
pub fn sweep() -> String {
    let open = open_runs();
    format!(
        "UPDATE {CHUNKS} SET lease = NULL,
            state = CASE WHEN run IN {open} THEN 'waiting' WHEN lease IS NULL THEN 'cancelled' ELSE 'error' END,
            error = CASE WHEN lease IS NULL THEN error ELSE 'its node died or fell silent' END,
            ended = CASE WHEN run NOT IN {open} THEN {NOW} END
         WHERE lease <= {NOW} OR state = 'waiting' AND run NOT IN {open}"
    )
}

/// Drops old runs and finished chunks. Errors have first call on half of the room.
pub fn prune() -> [String; 5] {
    let open = open_runs();
    let size = "octet_length(keys) + coalesce(octet_length(error), 0)";
    [
        format!(
            "DELETE FROM {RUNS} WHERE run IN
                (SELECT run FROM {RUNS} WHERE run NOT IN {open} ORDER BY began DESC OFFSET {MOST_RUNS})"
        ),
        format!(
            "WITH ended AS (
                SELECT run, id, queued, {size} AS size, state = 'error'
                    AND count(*) OVER alike <= {MOST_CHUNKS} / 2 AND sum({size}) OVER alike <= {MOST_TEXT_BYTES} / 2 AS first
                FROM {CHUNKS} WHERE ended IS NOT NULL WINDOW alike AS (PARTITION BY state ORDER BY queued DESC)
             ), ranked AS (
                SELECT run, id, count(*) OVER kept > {MOST_CHUNKS} OR sum(size) OVER kept - size > {MOST_TEXT_BYTES} AS old
                FROM ended WINDOW kept AS (ORDER BY first DESC, queued DESC)
             )
             DELETE FROM {CHUNKS} WHERE (run, id) IN (SELECT run, id FROM ranked WHERE old)
                OR lease IS NULL AND run NOT IN (SELECT run FROM {RUNS})"
        ),
        format!("DELETE FROM {HAND_INS} WHERE run NOT IN (SELECT run FROM {RUNS} WHERE lease IS NOT NULL)"),
        format!("DELETE FROM {WAITERS} WHERE lease <= {NOW}"),
        format!(
            "DELETE FROM {CURSORS}
             WHERE saved <= (SELECT saved FROM {CURSORS} ORDER BY saved DESC OFFSET {MOST_CURSORS} LIMIT 1)"
        ),
    ]
}

pub fn all_exist() -> String {
    TABLES.map(|(name, ..)| format!("to_regclass('{name}') IS NOT NULL")).join(" AND ")
}
