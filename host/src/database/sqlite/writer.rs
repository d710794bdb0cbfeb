//! The one write connection, and how it shares the lock with the application.
//!
//! SQLite keeps no queue for its write lock. A waiting writer polls, in the end every 100 ms, so
//! transactions that follow each other closely would starve it. The writer therefore works in
//! turns, and between two turns leaves the lock free for longer than that. While the application
//! writes, a turn is one transaction, and the gap need only be as long as the turn was: a writer
//! never sleeps much longer than it has waited already.
//!
//! Much of a commit's cost is rewriting index pages that the next would rewrite again. So each
//! session is a savepoint, and those that are waiting for the writer share one commit. None is told
//! of success before that commit is durable.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::connection::{Connection, File};
use crate::model::{Error, ErrorKind};

const GAP: Duration = Duration::from_millis(110);
const TURN_ALONE: Duration = Duration::from_secs(1);
/// A transaction shorter than this leaves room for another in its turn.
const TURN_IN_COMPANY: Duration = Duration::from_millis(3);
/// SQLite sleeps 2, 5 and 10 ms after waits of 1, 3 and 8.
const MARGIN: Duration = Duration::from_millis(2);

/// How long after someone else's commit they are taken to be still about.
const COMPANY_LASTS: Duration = Duration::from_secs(2);

/// No session joins a transaction that is older than this.
const SHARED_FOR: Duration = Duration::from_millis(100);

/// What became of a shared commit, once that is known.
pub type Fate = Arc<OnceLock<Result<(), Error>>>;

pub struct Writer {
    pub connection: Connection,
    lock_timeout: Duration,
    turn_began: Instant,
    released: Instant,
    data_version: Option<i64>,
    company_seen: Option<Instant>,
    locked: Instant,
    in_session: bool,
    /// Set while the transaction holds the work of sessions that wait for its commit.
    pending: Option<Fate>,
}

impl Writer {
    pub fn open(file: &File) -> Result<Self> {
        let connection = Connection::open(file, true)?;
        // The move follows foreign keys itself. Every delete overwrites, not only a shredding one:
        // the copy that archiving left in a free page would outlive the record's destruction.
        // EXTRA is FULL, and also makes the removal of a rollback journal durable.
        connection.batch(
            "PRAGMA foreign_keys = OFF; PRAGMA secure_delete = ON; PRAGMA synchronous = EXTRA;
             PRAGMA fullfsync = ON; PRAGMA cache_size = -49152; PRAGMA wal_autocheckpoint = 0;
             PRAGMA temp_store = MEMORY",
        )?;
        let (now, lock_timeout) = (Instant::now(), file.options.lock_timeout);
        Ok(Self {
            connection,
            lock_timeout,
            turn_began: now,
            released: now,
            data_version: None,
            company_seen: None,
            locked: now,
            in_session: false,
            pending: None,
        })
    }

    pub fn begin(&mut self) -> Result<()> {
        if self.in_company() || self.locked.elapsed() > SHARED_FOR {
            self.commit();
        }
        self.in_session = true;
        if self.pending.is_none() {
            self.open_transaction()?;
        }
        self.connection.batch("SAVEPOINT session")
    }

    fn in_company(&self) -> bool {
        self.company_seen.is_some_and(|seen| seen.elapsed() < COMPANY_LASTS)
    }

    fn open_transaction(&mut self) -> Result<()> {
        let (turn, gap) = match self.in_company() {
            true => (TURN_IN_COMPANY, GAP.min(self.released.duration_since(self.turn_began) + MARGIN)),
            false => (TURN_ALONE, GAP),
        };
        if self.turn_began.elapsed() > turn {
            self.give_way(gap)?;
        }
        self.lock()?;
        self.locked = Instant::now();
        let version = self.connection.int("PRAGMA data_version")?;
        if self.data_version.replace(version).is_some_and(|before| before != version) {
            self.company_seen = Some(self.locked);
        }
        Ok(())
    }

    /// Ends the session, and leaves its work to the next [`commit`](Self::commit).
    pub fn accept(&mut self) -> Result<Fate> {
        self.connection.batch("RELEASE session")?;
        self.in_session = false;
        Ok(Arc::clone(self.pending.get_or_insert_default()))
    }

    /// Commits all that was accepted.
    pub fn commit(&mut self) {
        if self.pending.is_some() {
            let committed = self.connection.batch("COMMIT");
            self.end(committed);
            if self.in_company() {
                // Or the application's next commit would find the log long, and pay for copying it.
                let _ = self.connection.int("PRAGMA wal_checkpoint(PASSIVE)");
            }
        }
    }

    /// Undoes a session that was not accepted.
    pub fn release(&mut self) {
        if !std::mem::take(&mut self.in_session) {
            return;
        }
        // Some errors end the whole transaction, and the savepoint with it.
        if self.pending.is_none() || self.connection.batch("ROLLBACK TO session; RELEASE session").is_err() {
            self.end(Err(ErrorKind::Locked.error("the transaction was rolled back together with another")));
        }
    }

    fn end(&mut self, outcome: Result<()>) {
        if self.connection.in_transaction() {
            // Should this fail, the next BEGIN fails too, and so nothing half done commits.
            let _ = self.connection.batch("ROLLBACK");
        }
        if let Some(fate) = self.pending.take() {
            fate.get_or_init(|| outcome.map_err(Error::from));
        }
        self.released = Instant::now();
    }

    /// A passive checkpoint takes no write lock, so the gap is time for it at no cost.
    fn give_way(&mut self, gap: Duration) -> Result<()> {
        self.connection.int("PRAGMA wal_checkpoint(PASSIVE)")?;
        std::thread::sleep(gap.saturating_sub(self.released.elapsed()));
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

    pub fn empty_log(&mut self) -> Result<()> {
        self.commit();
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::database::Options;

    fn writer(folder: &tempfile::TempDir) -> Writer {
        let path = folder.path().join("test.db");
        rusqlite::Connection::open(&path).unwrap().execute_batch("CREATE TABLE t (n UNIQUE)").unwrap();
        Writer::open(&File::find(path.to_str().unwrap(), &Options::default()).unwrap()).unwrap()
    }

    /// Begins a session that shares the open transaction, however slow the machine.
    fn join(writer: &mut Writer, statement: &str) -> Result<()> {
        writer.locked = Instant::now() + Duration::from_secs(60);
        writer.begin()?;
        writer.connection.batch(statement)
    }

    #[test]
    fn a_session_that_gives_up_undoes_only_its_own_work() {
        let folder = tempfile::tempdir().unwrap();
        let mut writer = writer(&folder);
        join(&mut writer, "INSERT INTO t VALUES (1)").unwrap();
        let fate = writer.accept().unwrap();
        join(&mut writer, "INSERT INTO t VALUES (2)").unwrap();
        writer.release();
        assert!(fate.get().is_none());

        writer.commit();

        assert!(fate.get().unwrap().is_ok() && !writer.connection.in_transaction());
        assert_eq!(writer.connection.int("SELECT sum(n) FROM t").unwrap(), 1);
    }

    #[test]
    fn an_error_that_ends_the_transaction_fails_all_who_shared_it() {
        let folder = tempfile::tempdir().unwrap();
        let mut writer = writer(&folder);
        join(&mut writer, "INSERT INTO t VALUES (1)").unwrap();
        let fate = writer.accept().unwrap();

        join(&mut writer, "INSERT OR ROLLBACK INTO t VALUES (1)").unwrap_err();
        writer.release();

        assert!(fate.get().unwrap().is_err());
        assert_eq!(writer.connection.int("SELECT count(*) FROM t").unwrap(), 0);
    }
}
