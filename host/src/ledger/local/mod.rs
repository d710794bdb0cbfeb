//! The ledger in the state folder.
//!
//! Transitions happen in memory, so they neither wait for the disk nor fail with it. While a run is open, a scribe
//! copies them to sled and to a snapshot; between runs no file is held.

mod book;
mod folder;
mod history;
mod scribe;
mod seats;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, VecDeque};
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use jiff::Timestamp;
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use self::book::{Book, Cursor, Cursors, Entry};
use self::folder::{Folder, Lock};
use self::scribe::Scribe;
use self::seats::Seats;
use super::chunk::{keys_as_csv, overdue};
use super::{Chunk, ChunkState, Claim, Ledger, NewChunk, Seat, Terms, lock, scrub};
use crate::model::{Key, Report};

/// How far the files may lag behind.
const WRITE_INTERVAL: Duration = Duration::from_millis(400);
/// How long `forget` waits for other processes to obey. One that takes longer still finds the marker.
const FORGET_PATIENCE: Duration = Duration::from_secs(5);

/// The ledger in a state folder, for the processes of one machine.
pub struct SledLedger {
    shared: Arc<Shared>,
    seats: Seats,
}

struct Shared {
    folder: Folder,
    memory: Mutex<Memory>,
    /// Locked before `memory`.
    desk: Mutex<Desk>,
}

#[derive(Default)]
struct Desk {
    scribe: Option<Scribe>,
    ticking: bool,
    warned: bool,
}

#[derive(Default)]
struct Memory {
    /// All that goes to disk. The rest never does.
    book: Book,
    open: HashMap<String, OpenRun>,
    private_cursors: Cursors,
}

#[derive(Default)]
struct OpenRun {
    keep_keys: bool,
    /// By lock name. Without a usable folder there is no lock, and the name alone counts.
    rules: HashMap<String, Option<Lock>>,
    waiting: VecDeque<(u64, usize, Arc<[Key]>)>,
    running: HashMap<u64, Instant>,
}

impl Shared {
    /// Brings the files up to date, and lets go of them if no run is open. It blocks.
    fn write(self: &Arc<Self>, desk: &mut Desk) {
        let scribe = desk.scribe.get_or_insert_with(|| Scribe::new(self.folder.clone()));
        let written = scribe.write(&self.memory);
        if let Err(error) = &written
            && !std::mem::replace(&mut desk.warned, true)
        {
            tracing::warn!("cannot write to the state folder, so `status` may miss this run: {error:#}");
        }
        let mut memory = lock(&self.memory);
        let saved = scribe.has_written(&memory.book);
        if memory.open.is_empty() && (saved || written.is_err()) {
            if saved {
                memory.book = Book::default();
            }
            drop(memory);
            desk.scribe = None;
        } else if !desk.ticking {
            let shared = Arc::downgrade(self);
            desk.ticking = thread::Builder::new().name("rowvault-ledger".into()).spawn(move || tick(&shared)).is_ok();
        }
    }
}

fn tick(shared: &Weak<Shared>) {
    loop {
        thread::sleep(WRITE_INTERVAL);
        let Some(shared) = shared.upgrade() else { return };
        let mut desk = lock(&shared.desk);
        if desk.scribe.is_none() {
            desk.ticking = false;
            return;
        }
        shared.write(&mut desk);
    }
}

impl SledLedger {
    /// Touches no file.
    pub fn new(state: &Path, seats: usize) -> Self {
        let folder = Folder::new(state);
        let seats = Seats::new(folder.clone(), seats);
        Self { shared: Arc::new(Shared { folder, memory: Mutex::default(), desk: Mutex::default() }), seats }
    }

    async fn write(&self) -> Result<()> {
        let shared = self.shared.clone();
        Ok(spawn_blocking(move || shared.write(&mut lock(&shared.desk))).await?)
    }

    async fn read(&self) -> Result<Book> {
        let (folder, book) = (self.shared.folder.clone(), lock(&self.shared.memory).book.clone());
        Ok(spawn_blocking(move || scribe::read_all(&folder, book)).await?)
    }

    /// Applies a transition to an open run. One that changes something says so by returning `Some`.
    fn change<T>(&self, run: &str, change: impl FnOnce(&mut Entry, &mut OpenRun) -> Option<T>) -> Option<T> {
        let Memory { book, open, .. } = &mut *lock(&self.shared.memory);
        let entry = book.runs.get_mut(run)?;
        change(entry, open.get_mut(run)?).inspect(|_| entry.revision += 1)
    }
}

fn not_open(run: &str) -> String {
    format!("run {run} is not open in the ledger")
}

#[async_trait]
impl Ledger for SledLedger {
    async fn begin_run(&self, report: &Report, terms: &Terms) -> Result<Vec<String>> {
        let (mut taken, keep_keys) = (Vec::new(), terms.keep_keys);
        {
            let mut memory = lock(&self.shared.memory);
            let mut run = OpenRun { keep_keys, ..OpenRun::default() };
            for rule in report.rules.iter().map(|rule| &rule.rule) {
                let name = format!("rule-{}", folder::file_name(&format!("{:?} {rule}", report.operation)));
                let here = memory.open.values().any(|other| other.rules.contains_key(&name));
                match self.shared.folder.lock(&name) {
                    file if here || matches!(file, Ok(None)) => taken.push(rule.clone()),
                    file => drop(run.rules.insert(name, file.ok().flatten())),
                }
            }
            let entry =
                Entry { revision: 0, report: scrub::unless_kept(report, keep_keys), chunks: Default::default() };
            memory.book.runs.insert(report.run.clone(), entry);
            memory.open.insert(report.run.clone(), run);
        }
        self.write().await?;
        Ok(taken)
    }

    async fn save_run_if_open(&self, report: &Report) -> Result<()> {
        self.change(&report.run, |entry, run| {
            let report = scrub::unless_kept(report, run.keep_keys);
            (entry.report != report).then(|| entry.report = report)
        });
        if report.stopped.is_some() {
            // The rules stay reserved until the cursors are on disk.
            let ended = lock(&self.shared.memory).open.remove(&report.run);
            if ended.is_some() {
                self.write().await?;
            }
        }
        Ok(())
    }

    async fn cursor(&self, run: &str, rule: &str, walk: &str) -> Result<Option<Key>> {
        let operation = {
            let memory = lock(&self.shared.memory);
            let (open, entry) = memory.open.get(run).zip(memory.book.runs.get(run)).with_context(|| not_open(run))?;
            if !open.keep_keys {
                return Ok(memory.private_cursors.get(entry.report.operation, rule, walk));
            }
            entry.report.operation
        };
        Ok(self.read().await?.cursors.get(operation, rule, walk))
    }

    async fn set_cursor(&self, run: &str, rule: &str, walk: &str, after: Option<Key>) -> Result<()> {
        let Memory { book, open, private_cursors } = &mut *lock(&self.shared.memory);
        let (open, entry) = open.get(run).zip(book.runs.get(run)).with_context(|| not_open(run))?;
        let operation = entry.report.operation;
        let cursors = if open.keep_keys { &mut book.cursors } else { private_cursors };
        cursors.set_if_newer(Cursor { operation, rule: rule.into(), walk: walk.into(), after, set: Timestamp::now() });
        Ok(())
    }

    async fn enqueue(&self, run: &str, NewChunk { id, rule, job, keys }: NewChunk) -> Result<()> {
        let queued = self.change(run, |entry, open| {
            let mut chunk = Chunk { id, run: run.into(), rule, ..Chunk::default() };
            chunk.records = keys.len() as u64;
            if open.keep_keys {
                chunk.keys = keys_as_csv(&keys);
            }
            entry.chunks.insert(id, chunk);
            open.waiting.push_back((id, job, keys));
            Some(())
        });
        queued.with_context(|| not_open(run))
    }

    async fn take_seat(&self) -> Result<Seat> {
        self.seats.take().await
    }

    async fn claim_if_waiting(&self, run: &str, consumer: u64) -> Result<Option<Claim>> {
        Ok(self.change(run, |entry, open| {
            let (id, job, keys) = open.waiting.pop_front()?;
            let chunk = entry.chunks.get_mut(&id)?;
            chunk.state = ChunkState::Running;
            chunk.attempt += 1;
            chunk.consumer = Some(consumer);
            chunk.started = Some(Timestamp::now());
            open.running.insert(id, Instant::now());
            Some(Claim { chunk: chunk.clone(), job, keys })
        }))
    }

    async fn finish_if_latest(&self, result: &Chunk) -> Result<bool> {
        let finished = self.change(&result.run, |entry, open| {
            let chunk = entry.chunks.get_mut(&result.id)?;
            if chunk.attempt != result.attempt || chunk.started.is_none() || chunk.ended.is_some() {
                return None;
            }
            (chunk.moved, chunk.kept, chunk.failed) = (result.moved, result.kept, result.failed);
            chunk.ended = Some(Timestamp::now());
            if open.running.remove(&result.id).is_some() {
                chunk.state = result.state;
                chunk.error.clone_from(&result.error);
                if !open.keep_keys {
                    scrub::chunk(chunk);
                }
            }
            Some(())
        });
        Ok(finished.is_some())
    }

    async fn expire_if_overdue(&self, run: &str, limit: Duration) -> Result<Vec<Chunk>> {
        let expired = self.change(run, |entry, open| {
            let mut expired = Vec::new();
            for (id, _) in open.running.extract_if(|_, started| started.elapsed() >= limit) {
                let chunk = entry.chunks.get_mut(&id)?;
                chunk.state = ChunkState::Error;
                chunk.error = Some(overdue(limit));
                expired.push(chunk.clone());
            }
            (!expired.is_empty()).then_some(expired)
        });
        Ok(expired.unwrap_or_default())
    }

    async fn cancel_if_waiting(&self, run: &str, rule: &str) -> Result<Vec<Chunk>> {
        let cancelled = self.change(run, |entry, open| {
            let mut cancelled = Vec::new();
            open.waiting.retain(|(id, ..)| {
                let Some(chunk) = entry.chunks.get_mut(id).filter(|chunk| chunk.rule == rule) else { return true };
                chunk.state = ChunkState::Cancelled;
                chunk.ended = Some(Timestamp::now());
                cancelled.push(chunk.clone());
                false
            });
            Some(cancelled)
        });
        Ok(cancelled.unwrap_or_default())
    }

    async fn runs(&self) -> Result<Vec<Report>> {
        Ok(self.read().await?.newest_first().into_iter().map(|entry| entry.report.clone()).collect())
    }

    async fn chunks(&self) -> Result<Vec<Chunk>> {
        Ok(self.read().await?.newest_first().into_iter().flat_map(|entry| entry.chunks.values().cloned()).collect())
    }

    async fn forget(&self, rule: &str) -> Result<()> {
        lock(&self.shared.memory).book.forget(rule);
        let (shared, rule) = (self.shared.clone(), rule.to_owned());
        spawn_blocking(move || {
            let (folder, token) = (&shared.folder, folder::unique_name());
            if !folder.exists() {
                return Ok(());
            }
            folder.write_marker(&rule, &token).with_context(|| {
                format!("cannot remove the keys of rule {rule} from the state folder; delete the folder instead")
            })?;
            let deadline = std::time::Instant::now() + FORGET_PATIENCE;
            loop {
                shared.write(&mut lock(&shared.desk));
                let markers = folder.markers();
                let obeyed = |process: &String| {
                    folder.read_snapshot(process).is_some_and(|book| book.forgotten.get(&rule) == markers.get(&rule))
                };
                if folder.processes().iter().all(obeyed) {
                    return Ok(());
                }
                if std::time::Instant::now() > deadline {
                    tracing::warn!("another process still has keys of rule {rule} in the state folder until it wakes");
                    return Ok(());
                }
                thread::sleep(WRITE_INTERVAL / 4);
            }
        })
        .await?
    }
}
