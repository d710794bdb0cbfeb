//! The consumer limit: a semaphore within a process, and one file lock for each seat between processes.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use tokio::sync::Semaphore;

use super::folder::{Folder, Lock};
use super::lock;
use crate::ledger::Seat;

/// Share-locked by every consumer that has found all seats taken.
const QUEUE: &str = "seat-queue";

pub struct Seats {
    folder: Folder,
    count: usize,
    permits: Arc<Semaphore>,
    /// Keeps this process's consumers from mistaking each other's look at the queue for a queue.
    looking: Mutex<()>,
}

impl Seats {
    pub fn new(folder: Folder, count: usize) -> Self {
        let count = count.clamp(1, Semaphore::MAX_PERMITS);
        Self { folder, count, permits: Arc::new(Semaphore::new(count)), looking: Mutex::new(()) }
    }

    pub async fn take(&self) -> Result<Seat> {
        let permit = self.permits.clone().acquire_owned().await?;
        // Where there are no file locks, the limit holds for this process alone.
        let file = self.take_file().await.ok();
        // The file is freed first, so that the next holder of the permit finds it free.
        Ok(Box::new((file, permit)))
    }

    async fn take_file(&self) -> io::Result<Lock> {
        // A newcomer joins the queue if there is one; otherwise a busy process would never let another in.
        if self.nobody_waits()?
            && let Some(seat) = self.free_seat()?
        {
            return Ok(seat);
        }
        let mut place = None;
        loop {
            if place.is_none() {
                place = self.folder.share_lock(QUEUE)?;
            }
            tokio::time::sleep(Duration::from_millis(fastrand::u64(2..20))).await;
            if let Some(seat) = self.free_seat()? {
                return Ok(seat);
            }
        }
    }

    fn nobody_waits(&self) -> io::Result<bool> {
        let _alone = lock(&self.looking);
        let free = self.folder.lock(QUEUE)?.is_some();
        Ok(free)
    }

    fn free_seat(&self) -> io::Result<Option<Lock>> {
        let _alone = lock(&self.looking);
        (0..self.count).find_map(|seat| self.folder.lock(&format!("seat-{seat}")).transpose()).transpose()
    }
}
