//! The ledger's contents as plain data, and how they are merged, pruned and scrubbed.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::ledger::{Chunk, ChunkState, scrub};
use crate::model::{Key, Operation, Report, Stop};

const MOST_RUNS: usize = 20;
const MOST_CHUNKS: usize = 2000;
const MOST_KEYS: u64 = 200_000;
const MOST_TEXT_BYTES: usize = 4 << 20;
const MOST_CURSORS: usize = 1000;

/// For each rule, a token that names the latest request to forget it.
pub type Markers = BTreeMap<String, String>;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Book {
    pub runs: BTreeMap<String, Entry>,
    pub cursors: Cursors,
    /// The requests that this book has obeyed.
    pub forgotten: Markers,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// Counts changes, so that the later of two copies can be told.
    pub revision: u64,
    pub report: Report,
    pub chunks: BTreeMap<u64, Chunk>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursors(Vec<Cursor>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    pub operation: Operation,
    pub rule: String,
    pub walk: String,
    pub after: Option<Key>,
    pub set: Timestamp,
}

impl Cursors {
    pub fn get(&self, operation: Operation, rule: &str, walk: &str) -> Option<Key> {
        self.0[self.position(operation, rule, walk)?].after.clone()
    }

    pub fn set_if_newer(&mut self, cursor: Cursor) {
        match self.position(cursor.operation, &cursor.rule, &cursor.walk) {
            Some(at) if self.0[at].set > cursor.set => {}
            Some(at) => self.0[at] = cursor,
            None => self.0.push(cursor),
        }
        if self.0.len() > MOST_CURSORS {
            self.0.sort_by_key(|cursor| Reverse(cursor.set));
            self.0.pop();
        }
    }

    fn position(&self, operation: Operation, rule: &str, walk: &str) -> Option<usize> {
        self.0.iter().position(|cursor| cursor.operation == operation && cursor.rule == rule && cursor.walk == walk)
    }
}

impl Book {
    /// Both books must have obeyed the same markers.
    pub fn merge(&mut self, other: Self) {
        for (run, entry) in other.runs {
            if self.runs.get(&run).is_none_or(|mine| mine.revision < entry.revision) {
                self.runs.insert(run, entry);
            }
        }
        other.cursors.0.into_iter().for_each(|cursor| self.cursors.set_if_newer(cursor));
    }

    /// Closes what a process left open when it died.
    pub fn mark_crashed(&mut self) {
        for entry in self.runs.values_mut().filter(|entry| entry.report.stopped.is_none()) {
            entry.report.stopped = Some(Stop::Crashed);
            for chunk in entry.chunks.values_mut() {
                match chunk.state {
                    ChunkState::Waiting => chunk.state = ChunkState::Cancelled,
                    ChunkState::Running => {
                        chunk.state = ChunkState::Error;
                        chunk.error = Some("its process died; the next run takes the records that are left".into());
                    }
                    _ => {}
                }
            }
        }
    }

    pub fn obey(&mut self, markers: &Markers) {
        for (rule, token) in markers {
            if self.forgotten.insert(rule.clone(), token.clone()).as_ref() != Some(token) {
                self.forget(rule);
            }
        }
    }

    pub fn forget(&mut self, rule: &str) {
        self.cursors.0.retain(|cursor| cursor.rule != rule);
        for entry in self.runs.values_mut() {
            entry.report.rules.iter_mut().filter(|report| report.rule == rule).for_each(scrub::rule);
            entry.chunks.values_mut().filter(|chunk| chunk.rule == rule).for_each(scrub::chunk);
        }
    }

    /// Drops old runs and finished chunks. Whatever is still under way stays.
    pub fn prune(&mut self) {
        let ended = self.newest_first().into_iter().filter(|entry| entry.report.stopped.is_some());
        for run in ended.skip(MOST_RUNS).map(|entry| entry.report.run.clone()).collect::<Vec<_>>() {
            self.runs.remove(&run);
        }

        let mut finished = Vec::new();
        for entry in self.newest_first() {
            let stopped = entry.report.stopped.is_some();
            finished.extend(entry.chunks.values().rev().filter(|chunk| stopped || chunk.ended.is_some()));
        }
        // Errors come first, but get only half of the room, or old ones would hide all that has happened since.
        let (mut room, mut dropped) = (Room::default(), Vec::new());
        finished.retain(|chunk| !(chunk.state == ChunkState::Error && room.admit(chunk, 2)));
        for chunk in finished.into_iter().filter(|chunk| !room.admit(chunk, 1)) {
            dropped.push((chunk.run.clone(), chunk.id));
        }
        for (run, id) in dropped {
            self.runs.entry(run).and_modify(|entry| drop(entry.chunks.remove(&id)));
        }
    }

    pub fn newest_first(&self) -> Vec<&Entry> {
        let mut entries: Vec<_> = self.runs.values().collect();
        entries.sort_by_key(|entry| Reverse((entry.report.started, &entry.report.run)));
        entries
    }
}

/// What the chunks that are kept so far take up.
#[derive(Default)]
struct Room {
    chunks: usize,
    keys: u64,
    bytes: usize,
}

impl Room {
    /// Lets a chunk in while less than one in `parts` of each limit is used.
    fn admit(&mut self, chunk: &Chunk, parts: usize) -> bool {
        let fits = self.chunks < MOST_CHUNKS / parts
            && self.keys < MOST_KEYS / parts as u64
            && self.bytes < MOST_TEXT_BYTES / parts;
        if fits {
            self.chunks += 1;
            self.keys = self.keys.saturating_add(chunk.records);
            self.bytes += chunk.keys.len() + chunk.error.as_ref().map_or(0, String::len);
        }
        fits
    }
}
