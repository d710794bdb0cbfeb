//! A row of the chunk table.

use std::fmt::Write;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{Key, Reason, Tally, Value};

/// Up to `chunk_size` record keys of one rule: the unit of scheduling.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Chunk {
    /// Its number within its run, from 1.
    pub id: u64,
    pub run: String,
    pub rule: String,
    pub state: ChunkState,
    /// How often it has been claimed.
    pub attempt: u32,
    /// The number of the consumer that claimed it last.
    pub consumer: Option<u64>,
    /// In a cluster, that consumer's host and process.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    pub records: u64,
    /// CSV with one field for each record; a key of several columns is CSV within its field.
    /// Empty where the run keeps no keys, or they were forgotten.
    pub keys: String,
    pub moved: u64,
    pub kept: u64,
    pub failed: u64,
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChunkState {
    #[default]
    Waiting,
    Running,
    Done,
    Error,
    Cancelled,
}

/// A record that cannot move now, but may once other records have, or a lock is gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deferred {
    pub key: Key,
    pub reason: Reason,
    /// Whether it counts as failed, not as kept, if its turn never comes.
    pub fails: bool,
}

impl Deferred {
    /// Counts it with its last reason.
    pub(crate) fn count(self, tally: &mut Tally) {
        if self.fails { tally.fail(self.reason, 1) } else { tally.keep(self.reason, 1) }
    }
}

pub(super) fn overdue(limit: Duration) -> String {
    format!("overdue: it ran past glide.db.archive.chunk.max.process.time ({} ms)", limit.as_millis())
}

/// The text of [`Chunk::keys`].
pub fn keys_as_csv(keys: &[Key]) -> String {
    let mut line = String::new();
    for key in keys {
        match key.as_slice() {
            // Writing to a string cannot fail.
            [Value::Int(int)] => _ = write!(line, "{int},"),
            [value] => push_field(&mut line, &value.to_text()),
            values => {
                let mut inner = String::new();
                values.iter().for_each(|value| push_field(&mut inner, &value.to_text()));
                inner.pop();
                push_field(&mut line, &inner);
            }
        }
    }
    line.pop();
    line
}

/// With the comma after it.
fn push_field(line: &mut String, field: &str) {
    if field.is_empty() || field.contains([',', '"', '\n', '\r']) {
        line.extend(["\"", &field.replace('"', "\"\""), "\","]);
    } else {
        line.extend([field, ","]);
    }
}
