//! `[properties]`: the settings of the lifecycle, under ServiceNow's names.

use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Properties {
    /// `glide.db.archive.chunk_size`
    pub chunk_size: usize,
    /// `glide.db.archive.max.rule.records`
    pub max_rule_records: usize,
    /// `glide.db.archiving.max_consumer_workers`
    pub max_consumer_workers: usize,
    /// `glide.db.archive.max.batches`
    pub max_batches: usize,
    /// `glide.db.archive.chunk.max.process.time`
    pub max_process_time: Duration,
    /// `glide.db.archive.debug`
    pub debug: bool,
}

impl Default for Properties {
    fn default() -> Self {
        Self {
            chunk_size: 1000,
            max_rule_records: 10_000,
            max_consumer_workers: 4,
            max_batches: 10,
            max_process_time: Duration::from_secs(600),
            debug: false,
        }
    }
}
