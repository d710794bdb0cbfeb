//! The one write connection, and how it shares the lock with the application.
//!
//! SQLite keeps no queue for its write lock. A waiting writer polls, in the end every 100 ms, so
//! transactions that follow each other closely would starve it. The writer therefore works in
//! turns, and between two turns leaves the lock free for longer than that.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::connection::{Connection, File};
use crate::model::ErrorKind;

const GAP: Duration = Duration::from_millis(110);
const TURN_ALONE: Duration = Duration::from_secs(1);
const TURN_IN_COMPANY: Duration = Duration::from_millis(60);

/// How long after someone else's commit they are taken to be still about.
const COMPANY_LASTS: Duration = Duration::from_secs(2);

pub struct Writer {
    pub connection: Connection,
    lock_timeout: Duration,
    turn_began: Instant,
    released: Instant,
    data_version: Option<i64>,
    company_seen: Option<Instant>,
}

impl Writer {
    pub fn open(file: &File) -> Result<Self> {
        let connection = Connection::open(file, true)?;
        // The move follows foreign keys itself. Every delete overwrites, not only a shredding one:
        // the copy that archiving left in a free page would outlive the record's destruction.
        // EXTRA is FULL, and also makes the removal of a rollback journal durable.
        connection.batch(
            "PRAGMA foreign_keys = OFF; PRAGMA secure_delete = ON; PRAGMA synchronous = EXTRA;
             PRAGMA fullfsync = ON; PRAGMA cache_size = -49152; PRAGMA wal_autocheckpoint = 0",
        )?;
        let (now, lock_timeout) = (Instant::now(), file.options.lock_timeout);
        Ok(Self { connection, lock_timeout, turn_began: now, released: now, data_version: None, company_seen: None })
    }

    pub fn begin(&mut self) -> Result<()> {
        let in_company = self.company_seen.is_some_and(|seen| seen.elapsed() < COMPANY_LASTS);
        if self.turn_began.elapsed() > if in_company { TURN_IN_COMPANY } else { TURN_ALONE } {
            self.give_way()?;
        }
        self.lock()?;
        let version = self.connection.int("PRAGMA data_version")?;
        if self.data_version.replace(version).is_some_and(|before| before != version) {
            self.company_seen = Some(Instant::now());
        }
        Ok(())
    }

    pub fn release(&mut self) {
        self.released = Instant::now();
    }

    /// A passive checkpoint takes no write lock, so the gap is time for it at no cost.
    fn give_way(&mut self) -> Result<()> {
        self.connection.int("PRAGMA wal_checkpoint(PASSIVE)")?;
        std::thread::sleep(GAP.saturating_sub(self.released.elapsed()));
        // The log starts over only when all of it is copied, which a reader may have held up.
        self.connection.int("PRAGMA wal_checkpoint(PASSIVE)")?;
        self.turn_began = Instant::now();
        Ok(())
    }

    /// Polls more often than SQLite would, to find the short gaps that a busy application leaves.
    fn lock(&self) -> Result<()> {
        let asked = Instant::now();
        self.connection.wait_for_locks(Duration::from_millis(1))?;
        let locked = loop {
            match self.connection.batch("BEGIN IMMEDIATE") {
                Err(error) if ErrorKind::of(&error) == ErrorKind::Locked && asked.elapsed() < self.lock_timeout => {}
                outcome => break outcome,
            }
        };
        self.connection.wait_for_locks(self.lock_timeout)?;
        locked
    }

    pub fn empty_log(&self) -> Result<()> {
        // The bulk of the copying is done first, without the write lock.
        self.connection.int("PRAGMA wal_checkpoint(PASSIVE)")?;
        match self.connection.int("PRAGMA wal_checkpoint(TRUNCATE)")? {
            0 => Ok(()),
            _ => Err(ErrorKind::Locked.error(
                "another connection is using the write-ahead log, so deleted bytes may remain in it; \
                 run again when that transaction has ended",
            )),
        }
    }
}
