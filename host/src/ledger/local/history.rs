//! A book in sled. Damage to its files, whether sled answers it with an error, a panic or a hang, costs a rebuild.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::{from_slice, to_vec};

use super::book::{Book, Entry};
use super::folder::{self, Folder};
use crate::ledger::Chunk;

const CACHE_BYTES: u64 = 4 << 20;
const PATIENCE: Duration = Duration::from_secs(5);
/// sled appends and seldom gives space back. It is rebuilt at this size plus three times that of its contents.
const SLACK_BYTES: u64 = 4 << 20;

pub struct History {
    folder: Folder,
    /// `None` when the files are not to be trusted.
    db: Option<sled::Db>,
    /// What `db` holds.
    stored: Book,
}

impl History {
    /// The caller holds the owner's lock.
    pub fn open(folder: &Folder) -> (Self, Book) {
        let path = folder.make("sled");
        let loaded = guarded(move || {
            let db = open(&path?)?;
            Ok((load(&db)?, db))
        });
        let loaded =
            loaded.inspect_err(|error| tracing::info!("the ledger is unreadable and is made again: {error:#}"));
        let (stored, db) = loaded.map_or_else(|_| Default::default(), |(book, db)| (book, Some(db)));
        (Self { folder: folder.clone(), db, stored: stored.clone() }, stored)
    }

    /// `bytes` is the size of `book` as JSON.
    pub fn store(&mut self, book: &Book, bytes: usize) -> Result<()> {
        let path = self.folder.make("sled")?;
        let worth_keeping = self.db.is_some()
            && path.join("db").is_file()
            // Deleting an entry leaves its bytes in sled's log.
            && self.stored.forgotten == book.forgotten
            && folder::restrict(&path).is_ok_and(|size| size < SLACK_BYTES + 3 * bytes as u64);
        if !worth_keeping || self.write(book).is_err() {
            self.close();
            folder::remove(&path)?;
            let path = self.folder.make("sled")?;
            self.db = Some(guarded(move || open(&path))?);
            self.write(book)?;
        }
        folder::restrict(&path)?;
        Ok(())
    }

    fn write(&mut self, book: &Book) -> Result<()> {
        let batch = changes(&self.stored, book)?;
        let db = self.db.take().context("sled is not open")?;
        self.db = Some(guarded(move || {
            db.apply_batch(batch)?;
            db.flush()?;
            Ok(db)
        })?);
        self.stored = book.clone();
        Ok(())
    }

    fn close(&mut self) {
        self.stored = Book::default();
        if let Some(db) = self.db.take() {
            let _ = guarded(move || {
                drop(db);
                Ok(())
            });
        }
    }
}

impl Drop for History {
    fn drop(&mut self) {
        self.close();
    }
}

/// Runs `work` on a thread of its own, so that a panic or a hang becomes an error.
fn guarded<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().name("rowvault-sled".into()).spawn(move || drop(sender.send(work())))?;
    receiver.recv_timeout(PATIENCE).context("sled did not answer")?
}

fn open(path: &Path) -> Result<sled::Db> {
    Ok(sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?)
}

fn load(db: &sled::Db) -> Result<Book> {
    let mut book = Book::default();
    // Backwards, so that runs come before their chunks.
    for pair in db.iter().rev() {
        let (key, value) = pair?;
        match key.split(|byte| *byte == b'/').next() {
            Some(b"run") => {
                let (revision, report) = from_slice(&value)?;
                let entry = Entry { revision, report, chunks: BTreeMap::new() };
                book.runs.insert(entry.report.run.clone(), entry);
            }
            Some(b"chunk") => {
                let chunk: Chunk = from_slice(&value)?;
                book.runs.get_mut(&chunk.run).context("a chunk has no run")?.chunks.insert(chunk.id, chunk);
            }
            Some(b"cursors") => book.cursors = from_slice(&value)?,
            Some(b"forgotten") => book.forgotten = from_slice(&value)?,
            _ => bail!("an entry is of no known kind"),
        }
    }
    Ok(book)
}

fn changes(old: &Book, new: &Book) -> Result<sled::Batch> {
    let run_key = |run: &str| format!("run/{run}").into_bytes();
    let chunk_key = |run: &str, id: &u64| format!("chunk/{run}/{id:012}").into_bytes();
    let mut batch = sled::Batch::default();
    for (run, entry) in &old.runs {
        let now = new.runs.get(run);
        if now.is_none() {
            batch.remove(run_key(run));
        }
        for id in entry.chunks.keys().filter(|id| now.is_none_or(|now| !now.chunks.contains_key(id))) {
            batch.remove(chunk_key(run, id));
        }
    }
    for (run, entry) in &new.runs {
        let before = old.runs.get(run);
        if before.is_none_or(|before| before.revision != entry.revision || before.report != entry.report) {
            batch.insert(run_key(run), to_vec(&(entry.revision, &entry.report))?);
        }
        for (id, chunk) in &entry.chunks {
            if before.and_then(|before| before.chunks.get(id)) != Some(chunk) {
                batch.insert(chunk_key(run, id), to_vec(chunk)?);
            }
        }
    }
    if old.cursors != new.cursors {
        batch.insert("cursors", to_vec(&new.cursors)?);
    }
    if old.forgotten != new.forgotten {
        batch.insert("forgotten", to_vec(&new.forgotten)?);
    }
    Ok(batch)
}
