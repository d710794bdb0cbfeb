//! Connections that are open and not in use.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Servers and firewalls cut idle connections without a word, so an older one is not trusted.
const MOST_IDLE_TIME: Duration = Duration::from_secs(30);

/// It sets no bound: a caller that finds it empty opens a connection, and so never waits.
pub(super) struct Pool<C> {
    idle: Mutex<Vec<(C, Instant)>>,
}

impl<C> Default for Pool<C> {
    fn default() -> Self {
        Self { idle: Mutex::default() }
    }
}

impl<C> Pool<C> {
    /// The connection that was used last.
    pub fn take(&self) -> Option<C> {
        let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        idle.retain(|(_, since)| since.elapsed() < MOST_IDLE_TIME);
        idle.pop().map(|(connection, _)| connection)
    }

    /// Keeps a connection that is in no transaction.
    pub fn put(&self, connection: C) {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).push((connection, Instant::now()));
    }
}
