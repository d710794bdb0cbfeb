//! Records that a search through a store had to pass over, so that they never look like "no match".

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::model::{Count, ReasonCode, Tally};

/// By rule and batch, so that a batch counts once however often it is met. `None` once it is counted.
#[derive(Default)]
pub struct Damage(Mutex<BTreeMap<(String, i64), Option<Count>>>);

impl Damage {
    #[cfg(feature = "parquet")]
    pub(super) fn note(&self, rule: &str, batch: i64, records: u64, fault: String) {
        let count = Count { reason: ReasonCode::Damaged.because(fault), records };
        self.notes().entry((rule.to_owned(), batch)).or_insert(Some(count));
    }

    pub fn is_empty(&self) -> bool {
        self.notes().is_empty()
    }

    /// Hands over the notes on the rules that `wanted` picks, added up by file.
    pub fn take(&self, wanted: impl Fn(&str) -> bool) -> Vec<Count> {
        let mut tally = Tally::default();
        for count in self.notes().iter_mut().filter(|((rule, _), _)| wanted(rule)).filter_map(|(_, count)| count.take())
        {
            tally.fail(count.reason, count.records);
        }
        tally.failed
    }

    fn notes(&self) -> MutexGuard<'_, BTreeMap<(String, i64), Option<Count>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
