//! Removing the keys, and the texts that might quote one, from what a ledger holds. Counts stay.

use std::mem::take;

use super::Chunk;
use crate::model::{Report, RuleReport, Tally};

/// Stands for a text that might have held a key or a value.
pub const NOT_KEPT: &str = "details are not kept";

pub fn chunk(chunk: &mut Chunk) {
    chunk.keys = String::new();
    chunk.error = chunk.error.as_ref().map(|_| NOT_KEPT.into());
}

pub fn rule(report: &mut RuleReport) {
    report.error = report.error.as_ref().map(|_| NOT_KEPT.into());
    tally(&mut report.tally);
}

/// A copy that may be stored.
pub fn unless_kept(report: &Report, keep_keys: bool) -> Report {
    let mut report = report.clone();
    if !keep_keys {
        report.rules.iter_mut().for_each(rule);
    }
    report
}

pub(super) fn tally(tally: &mut Tally) {
    for count in take(&mut tally.kept) {
        tally.keep(count.reason.code.because(NOT_KEPT), count.records);
    }
    for count in take(&mut tally.failed) {
        tally.fail(count.reason.code.because(NOT_KEPT), count.records);
    }
}
