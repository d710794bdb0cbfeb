//! What a chunk or a request does.

pub mod archive;
mod brakes;
pub mod compact;
pub mod control;
pub mod destroy;
pub mod erase;
mod errand;
pub mod hold;
pub mod init;
mod links;
mod lot;
pub mod plan;
pub mod restore;
mod schema;
pub mod search;
mod selection;
pub mod status;
mod stores;
mod tree;
mod verdict;
pub mod verify;
mod walk;
pub mod workbench;

use anyhow::Result;

pub use errand::{Context, Errand};
pub use selection::Selection;

use crate::model::ErrorKind;

/// A transaction takes fewer records until it is within both of these.
const MOST_ROWS: u64 = 20_000;
const MOST_BYTES: u64 = 16 << 20;

/// A record moves whole, so one that is alone may go past those bounds, up to this many rows.
const MOST_ROWS_OF_A_RECORD: u64 = 1_000_000;

/// Keeps a transaction of `records` records short.
fn check_size(records: usize, rows: u64, bytes: u64) -> Result<()> {
    match records {
        1 if rows > MOST_ROWS_OF_A_RECORD => Err(ErrorKind::TooLarge.error(format!(
            "the record has more than {MOST_ROWS_OF_A_RECORD} rows: give its largest related table a rule of its own"
        ))),
        2.. if rows > MOST_ROWS || bytes > MOST_BYTES => Err(ErrorKind::TooLarge.error("too much for one transaction")),
        _ => Ok(()),
    }
}
