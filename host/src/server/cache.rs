//! Counts that are too dear to take for each scrape and each open console.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use jiff::Timestamp;
use rowvault::Error;
use tokio::sync::Mutex;

/// A count is kept this many times as long as it took. So a small database is counted afresh, and
/// one of any size spends a tenth of one connection's time on onlookers.
const REST: u32 = 9;

pub struct Cache<T> {
    /// Locked while counting, so that those who ask meanwhile share the answer.
    latest: Mutex<Option<(Counted<T>, Instant)>>,
    expired: AtomicBool,
}

/// A value, and when its counting began.
pub type Counted<T> = (Arc<T>, Timestamp);

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self { latest: Mutex::new(None), expired: AtomicBool::new(false) }
    }
}

impl<T> Cache<T> {
    pub async fn get(&self, count: impl Future<Output = Result<T, Error>>) -> Result<Counted<T>, Error> {
        let mut latest = self.latest.lock().await;
        if self.expired.swap(false, SeqCst) {
            *latest = None;
        }
        if let Some((counted, _)) = latest.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return Ok(counted.clone());
        }
        let (started, time) = (Instant::now(), Timestamp::now());
        let counted = (Arc::new(count.await?), time);
        *latest = Some((counted.clone(), Instant::now() + started.elapsed() * REST));
        Ok(counted)
    }

    pub fn expire(&self) {
        self.expired.store(true, SeqCst);
    }
}
