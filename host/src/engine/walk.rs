//! One job's way through its candidates, a page at a time.

use std::collections::HashSet;

use anyhow::Result;

use super::retry::patiently;
use super::run::Run;
use crate::model::{ErrorKind, Key};

/// About the most keys to ask for at once, however large a pass is.
const PAGE: usize = 10_000;

pub struct Walk {
    pub job: usize,
    pub ended: bool,
    after: Option<Key>,
    page: usize,
    lap: Lap,
}

/// A walk that starts from a cursor goes to the end, and then from the beginning until it meets its own tracks.
/// Only the database can compare keys, so the tracks are a set. One pass bounds its size.
enum Lap {
    Whole,
    ToEnd(HashSet<Key>),
    FromStart(HashSet<Key>),
}

impl Walk {
    pub fn new(run: &Run, job: usize, after: Option<Key>) -> Self {
        let lap = if after.is_some() { Lap::ToEnd(HashSet::new()) } else { Lap::Whole };
        Self { job, ended: false, after, page: PAGE.next_multiple_of(run.properties.chunk_size.max(1)), lap }
    }

    /// The next keys, at most `limit`. There may be none though the walk goes on.
    pub async fn read(&mut self, run: &Run, limit: usize) -> Result<Vec<Key>> {
        let limit = limit.min(self.page);
        let read = patiently(run, || {
            let (job, after) = (run.jobs[self.job].job.clone(), self.after.clone());
            async move { job.candidates(after.as_ref(), limit).await }
        });
        let mut keys = match read.await {
            Ok(Some(keys)) => keys,
            Ok(None) => return Ok(Vec::new()),
            Err(error) => return self.recover(error, limit).map(|()| Vec::new()),
        };
        self.ended = keys.len() < limit;
        self.after = keys.last().cloned();
        match &mut self.lap {
            Lap::Whole => {}
            Lap::ToEnd(seen) => {
                seen.extend(keys.iter().cloned());
                if self.ended {
                    self.lap = Lap::FromStart(std::mem::take(seen));
                    (self.ended, self.after) = (false, None);
                }
            }
            Lap::FromStart(seen) => {
                if let Some(met) = keys.iter().position(|key| seen.contains(key)) {
                    keys.truncate(met);
                    self.ended = true;
                }
            }
        }
        Ok(keys)
    }

    fn recover(&mut self, error: anyhow::Error, limit: usize) -> Result<()> {
        match (ErrorKind::of(&error), &self.lap) {
            (ErrorKind::TooLarge, _) if limit > 1 => self.page = limit.div_ceil(4),
            (ErrorKind::Unreachable | ErrorKind::Locked, _) => return Err(error),
            // The cursor may be from before the key changed its type, and a stale ledger must fail nothing.
            (_, Lap::ToEnd(seen)) if seen.is_empty() => (self.lap, self.after) = (Lap::Whole, None),
            _ => return Err(error),
        }
        Ok(())
    }
}
