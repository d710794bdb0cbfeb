//! What to do when a transaction fails, and how large to make the next one.
//!
//! | Kind | First | Then | A record alone |
//! | --- | --- | --- | --- |
//! | `Unreachable` | again, for 30 s | stop the rule | |
//! | `Locked` | again, twice a chunk | split | deferred |
//! | `Changed` | again, once | fewer, remembered | deferred |
//! | `TooLarge` | | fewer, remembered | fails |
//! | `Conflict`, `Rejected`, `Plugin` | | split | fails |
//! | any other | stop the rule | | |

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use super::retry::{Backoff, gave_up};
use super::run::lock;
use crate::model::{ErrorKind, Reason, ReasonCode};

/// Transactions that take longer are made smaller.
const LONG_TRANSACTION: Duration = Duration::from_secs(2);
/// Quick, full transactions in a row before the size grows by a quarter.
const GROW_AFTER: u32 = 4;
/// A failure that takes this long was a timeout, and halving would pay it ten times over.
const SLOW_FAILURE: Duration = Duration::from_millis(500);
const LOCKED_RETRIES: u32 = 2;
/// So many records locked in a row, for so long, mean that the table is.
const TABLE_LOCKED: (u64, Duration) = (3, Duration::from_secs(3));
/// After this long, a locked table is tried only once in each interval, not once in each chunk.
const LOCK_PATIENCE: Duration = Duration::from_secs(15);
const LOCK_PROBE_INTERVAL: Duration = Duration::from_secs(5);
pub const HOPELESS_AFTER: Duration = Duration::from_secs(20);
/// Records that fail faster than this are worth going through, however many they are.
const CHEAP_FAILURE: Duration = Duration::from_millis(25);

/// Records that went wrong in a row, with no success between them.
#[derive(Clone, Default)]
pub struct Streak {
    since: Option<Instant>,
    records: u64,
}

impl Streak {
    pub fn extend(&mut self, started: Instant, records: u64) {
        self.since.get_or_insert(started);
        self.records += records;
    }

    fn length(&self) -> Duration {
        self.since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// One bad record proves nothing about the rest, however long it took.
    pub fn is_hopeless(&self) -> bool {
        self.records > 1 && self.length() >= HOPELESS_AFTER.max(CHEAP_FAILURE.mul_f64(self.records as f64))
    }
}

/// What all consumers have learnt about a job.
pub struct Health {
    size: usize,
    quick: u32,
    locked: Streak,
    last_lock: Option<(Instant, Reason)>,
}

impl Health {
    pub fn new(size: usize) -> Self {
        Self { size: size.max(1), quick: 0, locked: Streak::default(), last_lock: None }
    }

    fn shrink(&mut self, size: usize) {
        (self.size, self.quick) = (self.size.min(size).max(1), 0);
    }

    fn table_is_locked(&self) -> bool {
        self.locked.records >= TABLE_LOCKED.0 && self.locked.length() >= TABLE_LOCKED.1
    }
}

pub enum Step {
    Again,
    Pause(Duration),
    /// The first record.
    Fail(Reason),
    /// The first record. If `look_elsewhere`, the next try is best made far from it: neighbours share locks.
    Defer {
        reason: Reason,
        look_elsewhere: bool,
    },
    DeferAll(Reason),
    StopRule(anyhow::Error),
}

/// One consumer's way through one chunk.
pub struct Course<'a> {
    health: &'a Mutex<Health>,
    size_at_start: usize,
    limit: usize,
    /// So many of the next keys are known to include a bad one.
    suspects: usize,
    /// Records since the last bad one: the best guess at the distance to the next.
    good: usize,
    unreachable: Backoff,
    locked: Backoff,
    changed: bool,
}

impl<'a> Course<'a> {
    pub fn new(health: &'a Mutex<Health>) -> Self {
        let known = lock(health);
        let limit = if known.table_is_locked() { 1 } else { usize::MAX };
        let (unreachable, locked) = Default::default();
        Self { health, size_at_start: known.size, limit, suspects: 0, good: 0, unreachable, locked, changed: false }
    }

    /// Why the chunk is not worth a try just now.
    pub fn blocked(&self) -> Option<Reason> {
        let health = lock(self.health);
        let (tried, reason) = health.last_lock.as_ref()?;
        let for_long = health.table_is_locked() && health.locked.length() >= LOCK_PATIENCE;
        (for_long && tried.elapsed() < LOCK_PROBE_INTERVAL).then(|| reason.clone())
    }

    /// The most keys for the next transaction.
    pub fn size(&self) -> usize {
        let half = if self.suspects > 0 { self.suspects.div_ceil(2) } else { usize::MAX };
        self.limit.min(half).min(lock(self.health).size)
    }

    pub fn succeeded(&mut self, taken: usize, took: Duration) {
        self.limit = self.limit.saturating_mul(2);
        self.suspects = self.suspects.saturating_sub(taken);
        self.good += taken;
        (self.unreachable, self.changed) = Default::default();

        let mut health = lock(self.health);
        health.locked = Streak::default();
        if took > LONG_TRANSACTION {
            // By no more than half: the time may have gone on waiting, which a smaller transaction does as well.
            let share = LONG_TRANSACTION.div_duration_f64(took).clamp(0.5, 0.8);
            health.shrink((taken as f64 * share) as usize);
        } else if taken >= health.size && took < LONG_TRANSACTION * 3 / 4 {
            health.quick += 1;
            if health.quick >= GROW_AFTER {
                (health.size, health.quick) = (health.size + health.size.div_ceil(4), 0);
            }
        }
    }

    /// Decides on a transaction over `tried` keys, which began at `started`.
    pub fn failed(&mut self, error: anyhow::Error, tried: usize, started: Instant) -> Step {
        let (kind, slow) = (ErrorKind::of(&error), started.elapsed() >= SLOW_FAILURE);
        if kind == ErrorKind::Unreachable {
            return self.unreachable.next(started).map_or_else(|| Step::StopRule(gave_up(error)), Step::Pause);
        }
        self.unreachable = Backoff::default();
        let code = match kind {
            ErrorKind::Locked => ReasonCode::Locked,
            ErrorKind::Changed => ReasonCode::Changed,
            ErrorKind::TooLarge => ReasonCode::TooLarge,
            ErrorKind::Conflict => ReasonCode::Conflict,
            ErrorKind::Rejected => ReasonCode::Rejected,
            ErrorKind::Plugin => ReasonCode::PluginFailed,
            _ => return Step::StopRule(error),
        };
        let reason = code.because(format!("{error:#}"));
        match kind {
            ErrorKind::Locked => self.on_locked(reason, tried, started, slow),
            ErrorKind::Changed if !std::mem::replace(&mut self.changed, true) => Step::Again,
            ErrorKind::Changed | ErrorKind::TooLarge => self.try_fewer(reason, tried),
            _ if tried > 1 => self.split(tried, slow),
            _ => {
                self.isolated();
                Step::Fail(reason)
            }
        }
    }

    fn on_locked(&mut self, reason: Reason, tried: usize, started: Instant, slow: bool) -> Step {
        let mut health = lock(self.health);
        health.locked.extend(started, 0);
        health.last_lock = Some((Instant::now(), reason.clone()));
        let retries = if slow { 1 } else { LOCKED_RETRIES };
        if !health.table_is_locked()
            && self.locked.tries < retries
            && let Some(pause) = self.locked.next(started)
        {
            return Step::Pause(pause);
        }
        if tried > 1 {
            return self.split(tried, slow);
        }
        health.locked.extend(started, 1);
        self.isolated();
        if health.table_is_locked() { Step::DeferAll(reason) } else { Step::Defer { reason, look_elsewhere: slow } }
    }

    fn try_fewer(&mut self, reason: Reason, tried: usize) -> Step {
        let mut health = lock(self.health);
        if tried > 1 {
            health.shrink(tried / 2);
            return Step::Again;
        }
        // The fault was this record's, so the others need not crawl.
        health.size = health.size.max(self.size_at_start / 2);
        self.isolated();
        match reason.code {
            ReasonCode::Changed => Step::Defer { reason, look_elsewhere: false },
            _ => Step::Fail(reason),
        }
    }

    fn split(&mut self, tried: usize, slow: bool) -> Step {
        self.suspects = tried;
        if slow {
            self.limit = 1;
        }
        Step::Again
    }

    /// Where bad records are dense this goes on one by one, and where they are rare in large steps.
    fn isolated(&mut self) {
        self.limit = std::mem::take(&mut self.good).max(1);
        (self.suspects, self.changed) = (0, false);
    }
}
