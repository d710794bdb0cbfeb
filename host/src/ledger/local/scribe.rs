//! Copies a process's book to disk, away from the consumers' path.
//!
//! Every process writes a snapshot of its own. The one that holds the owner's lock also keeps sled, and takes over
//! the snapshots of processes that have ended. Each round starts from what is on disk, so it mends what was deleted.

use std::sync::Mutex;

use anyhow::Result;

use super::book::{Book, Markers};
use super::folder::{self, Folder, Lock};
use super::history::History;
use super::{Memory, lock};

pub struct Scribe {
    folder: Folder,
    process: String,
    /// In this order, so that sled is closed before the next owner can open it.
    owned: Option<(History, Lock)>,
    presence: Option<Lock>,
    /// What the snapshot holds.
    written: Option<Book>,
}

impl Scribe {
    pub fn new(folder: Folder) -> Self {
        Self { folder, process: folder::unique_name(), owned: None, presence: None, written: None }
    }

    pub fn has_written(&self, book: &Book) -> bool {
        self.written.as_ref() == Some(book)
    }

    pub fn write(&mut self, memory: &Mutex<Memory>) -> Result<()> {
        let markers = self.folder.markers();
        // Even when the disk refuses all that follows, the book in memory must stay small.
        lock(memory).book.prune();
        if !self.presence.as_ref().is_some_and(Lock::is_in_place) {
            self.presence = self.folder.attend(&self.process)?;
        }

        let mut inherited = Vec::from_iter(self.take_ownership()?);
        let mut ended = Vec::new();
        if self.owned.is_some() {
            ended.extend(self.folder.processes());
            ended.retain(|process| *process != self.process && !self.folder.is_alive(process));
            inherited.extend(ended.iter().filter_map(|process| self.folder.read_snapshot(process)));
        }
        let unchanged = inherited.is_empty() && self.folder.has_snapshot(&self.process);
        let book = lock(memory).inherit(inherited, &markers);

        if !(unchanged && self.has_written(&book)) {
            let json = serde_json::to_vec(&book)?;
            // sled comes first: a snapshot that has obeyed a marker vouches for both.
            let stored = self.owned.as_mut().map_or(Ok(()), |(history, _)| history.store(&book, json.len()));
            self.folder.write_snapshot(&self.process, &json)?;
            self.written = Some(book);
            stored?;
        }
        Ok(ended.iter().try_for_each(|process| self.folder.remove_snapshot(process))?)
    }

    /// Returns what sled holds, if this process has just become its owner.
    fn take_ownership(&mut self) -> Result<Option<Book>> {
        if self.owned.as_ref().is_some_and(|(_, lock)| lock.is_in_place()) {
            return Ok(None);
        }
        self.owned = None;
        Ok(self.folder.lock("owner")?.map(|lock| {
            let (history, book) = History::open(&self.folder);
            self.owned = Some((history, lock));
            book
        }))
    }
}

impl Memory {
    /// Takes in the books of processes that have ended, and returns a copy of the result.
    fn inherit(&mut self, books: Vec<Book>, markers: &Markers) -> Book {
        self.book.obey(markers);
        for mut book in books {
            book.runs.retain(|run, _| !self.open.contains_key(run));
            book.mark_crashed();
            book.obey(markers);
            self.book.merge(book);
        }
        self.book.prune();
        self.book.clone()
    }
}

/// Adds what all other processes know to `book`, without opening sled or writing anything.
pub fn read_all(folder: &Folder, mut book: Book) -> Book {
    let markers = folder.markers();
    book.obey(&markers);
    let mut processes = folder.processes();
    // The owner may take a snapshot over between the listing and the reading.
    for _ in 0..3 {
        for process in &processes {
            // Asked first: a process writes its last snapshot before it lets go of its lock.
            let alive = folder.is_alive(process);
            let Some(mut other) = folder.read_snapshot(process) else { continue };
            if !alive {
                other.mark_crashed();
            }
            other.obey(&markers);
            book.merge(other);
        }
        let before = std::mem::replace(&mut processes, folder.processes());
        if before == processes {
            break;
        }
    }
    book.prune();
    book
}
