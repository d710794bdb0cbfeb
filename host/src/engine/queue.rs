//! The chunks that a run has queued and not yet accounted for.
//!
//! The producer's node keeps them with their keys, so it can queue again whatever a ledger loses.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::Key;

#[derive(Default)]
pub struct Queue {
    pub open: BTreeMap<u64, Queued>,
    last: u64,
}

#[derive(Clone)]
pub struct Queued {
    pub job: usize,
    pub keys: Arc<[Key]>,
    pub place: Place,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// On its way to the ledger.
    Unsent,
    Waiting,
    /// With a consumer of this run.
    Here,
    /// With another node, when the ledger was last asked.
    Elsewhere,
}

impl Queue {
    /// Gives the new chunk's number.
    pub fn add(&mut self, job: usize, keys: Arc<[Key]>) -> u64 {
        self.last += 1;
        self.open.insert(self.last, Queued { job, keys, place: Place::Unsent });
        self.last
    }

    /// Notes where a chunk is, and gives it. One that a consumer has here stays so until it is settled.
    pub fn put(&mut self, id: u64, place: Place) -> Option<&Queued> {
        let queued = self.open.get_mut(&id).filter(|queued| queued.place != Place::Here)?;
        queued.place = place;
        Some(queued)
    }

    /// Takes out a chunk that has come to its end somewhere else than here.
    pub fn remove_unless_here(&mut self, id: u64) -> Option<Queued> {
        self.put(id, Place::Elsewhere)?;
        self.open.remove(&id)
    }

    pub fn waiting(&self) -> impl Iterator<Item = &Queued> {
        self.open.values().filter(|queued| queued.place == Place::Waiting)
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }
}
