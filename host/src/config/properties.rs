//! `[properties]`: the settings of the lifecycle, under ServiceNow's names.

use std::time::Duration;

use super::node::{parse_bool, parse_number};
use crate::model::{Error, ErrorKind, did_you_mean};

const CHUNK_SIZE: &str = "glide.db.archive.chunk_size";
const MAX_RULE_RECORDS: &str = "glide.db.archive.max.rule.records";
const MAX_CONSUMER_WORKERS: &str = "glide.db.archiving.max_consumer_workers";
const MAX_BATCHES: &str = "glide.db.archive.max.batches";
const MAX_PROCESS_TIME: &str = "glide.db.archive.chunk.max.process.time";
const DEBUG: &str = "glide.db.archive.debug";
/// How ServiceNow's German manual spells [`DEBUG`].
const DEBUGGEN: &str = "glide.db.archive.debuggen";
const NAMES: [&str; 6] = [CHUNK_SIZE, MAX_RULE_RECORDS, MAX_CONSUMER_WORKERS, MAX_BATCHES, MAX_PROCESS_TIME, DEBUG];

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

impl Properties {
    /// Sets the property of this name from text, as `--set NAME=VALUE` does. An error changes nothing.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), Error> {
        self.assign(name.trim(), value).map(drop).map_err(|message| ErrorKind::Config.error(message).into())
    }

    /// As [`set`](Self::set). It gives the property's usual name, by which a caller can tell repeats.
    pub(super) fn assign<'a>(&mut self, name: &'a str, value: &str) -> Result<&'a str, String> {
        let name = if name == DEBUGGEN { DEBUG } else { name };
        let named = |problem| format!("{name} {problem}");
        let number = || parse_number(value).map_err(named);
        let count = || number().map(|number| usize::try_from(number).unwrap_or(usize::MAX));
        let mut changed = self.clone();
        match name {
            CHUNK_SIZE => changed.chunk_size = count()?,
            MAX_RULE_RECORDS => changed.max_rule_records = count()?,
            MAX_CONSUMER_WORKERS => changed.max_consumer_workers = count()?,
            MAX_BATCHES => changed.max_batches = count()?,
            MAX_PROCESS_TIME => changed.max_process_time = Duration::from_millis(number()?),
            DEBUG => changed.debug = parse_bool(value).map_err(named)?,
            _ => return Err(format!("unknown property {name:?}{}", nearest(name))),
        }
        changed.check()?;
        *self = changed;
        Ok(name)
    }

    /// How long a node of a cluster may be silent before its runs and chunks go to others.
    pub(crate) fn lease(&self) -> Duration {
        self.max_process_time.clamp(Duration::from_secs(1), Duration::from_secs(15))
    }

    pub(super) fn check(&self) -> Result<(), String> {
        let ranges = [
            (CHUNK_SIZE, self.chunk_size as u128, 1_000_000),
            (MAX_RULE_RECORDS, self.max_rule_records as u128, 1_000_000_000),
            (MAX_CONSUMER_WORKERS, self.max_consumer_workers as u128, 256),
            (MAX_BATCHES, self.max_batches as u128, 1_000_000_000),
            (MAX_PROCESS_TIME, self.max_process_time.as_millis(), 1_000_000_000),
        ];
        match ranges.into_iter().find(|(_, value, most)| !(1..=*most).contains(value)) {
            Some((name, value, most)) => Err(format!("{name} must be from 1 to {most}, not {value}")),
            None => Ok(()),
        }
    }
}

/// The names share a long prefix, so one typed without it is found by how it ends.
fn nearest(typed: &str) -> String {
    match NAMES.iter().find(|name| name.ends_with(typed)) {
        Some(name) => did_you_mean(typed, &[name]),
        None => did_you_mean(typed, &NAMES),
    }
}
