//! Erasure: destroying archived records early, with a receipt for all that matched.

use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

use super::Errand;
use super::destroy::{Destroyer, carry_out};
use super::errand::Agenda;
use super::lot::Lot;
use super::selection::{Selection, Subject};
use super::walk::Walk;
use crate::catalog::Catalog;
use crate::database::Mode;
use crate::engine::RunOptions;
use crate::model::{Condition, Count, ErrorKind, Operation, ReasonCode, Report, Table, TableName, Tally};

#[derive(Clone, Debug)]
pub struct Erasure {
    /// When empty: every rule whose archive has rows of `table`, active or not.
    pub rules: Vec<String>,
    /// The table that `selection` is about; each rule's own when absent. A record is erased whole
    /// when any of its rows in that table matches.
    pub table: Option<String>,
    pub selection: Selection,
    /// Do not ask the `on_destroy` plugins. Holds still apply.
    pub override_retention: bool,
}

/// What became of all that matched.
#[derive(Clone, Debug, Serialize)]
pub struct Receipt {
    /// Records.
    pub erased: u64,
    pub held: u64,
    /// Kept by an `on_destroy` plugin.
    pub retained: u64,
    /// Rows that match in the live table, which an erasure does not touch.
    pub still_live: u64,
    /// Records that may match, and records that match in the archive of a rule that is gone.
    pub unresolved: Vec<Count>,
    pub report: Report,
}

impl Receipt {
    /// Whether nothing that matches, or may match, remains.
    pub fn is_complete(&self) -> bool {
        self.report.completed()
            && self.report.total().kept.is_empty()
            && self.still_live == 0
            && self.unresolved.is_empty()
    }
}

/// Erases, or with no `options` only counts.
pub async fn run(errand: &Arc<Errand>, request: &Erasure, options: Option<&RunOptions>) -> Result<Receipt> {
    let wrong = |message: &str| Err(ErrorKind::Config.error(message));
    match (&request.selection, &request.rules[..], &request.table) {
        (Selection::All, ..) => return wrong("an erasure needs a key or a query"),
        (_, [], None) => return wrong("name the rules to erase from, or a table"),
        _ => {}
    }
    let rules = errand.rules(&request.rules, |_| true)?;
    let catalog = Catalog::find(errand.database()).await?.map(Arc::new);
    let named = |layout: &_| request.rules.is_empty() || rules.iter().any(|rule| rule.owns(layout));
    let mut lots = Lot::all(errand, catalog.as_deref(), named).await?;

    // The same query can only mean one thing for one table, however many rules archive it.
    let mut subjects: Vec<(Subject, Condition)> = Vec::new();
    let mut subject_of = async |typed: &str, lots: &[Lot]| -> Result<(TableName, Condition)> {
        let subject = Subject::find(errand, typed, None, lots).await?;
        // Archived rows do not remember their partition, so those of all the others would match too.
        let whole = |live: &&Arc<Table>| live.partitions.contains(subject.name());
        if let Some(whole) = lots.iter().flat_map(|lot| lot.live.iter().flatten()).find(whole) {
            let message = format!("{} is a partition: erase from {} instead", subject.name(), whole.name);
            return Err(ErrorKind::Config.error(message));
        }
        let (name, condition) = (subject.name().clone(), subject.condition(errand, &request.selection, true).await?);
        if subjects.iter().all(|(known, _)| *known.name() != name) {
            subjects.push((subject, condition.clone()));
        }
        Ok((name, condition))
    };
    let common = match &request.table {
        Some(table) => Some(subject_of(table, &lots).await?),
        None => None,
    };

    let (mut agenda, mut unresolved) = (Agenda::new(Operation::Erase), Tally::default());
    for rule in &rules {
        let (table, condition) = match &common {
            Some(common) => common.clone(),
            None => subject_of(&rule.table, &lots).await?,
        };
        let own: Vec<Lot> = lots
            .extract_if(.., |lot| rule.owns(&lot.layout) && lot.layout.places_of(&table).next().is_some())
            .collect();
        if own.is_empty() && request.rules.is_empty() {
            continue;
        }
        let jobs = async {
            let mut jobs = Vec::new();
            for (lot, catalog) in own.into_iter().zip(catalog.iter().cycle()) {
                let sieve = lot.sieve(&table, &condition);
                if let Some(count) = sieve.undecidable(&mut *errand.begin(Mode::Glance).await?, &lot).await? {
                    unresolved.fail(count.reason, count.records);
                }
                let job = Destroyer::new(
                    errand,
                    catalog,
                    rule,
                    Walk::new(lot, sieve.certain),
                    Operation::Erase,
                    options.is_some(),
                );
                jobs.push(match request.override_retention {
                    true => job.with_option(Some("override-retention")),
                    false => job.asking_plugins(rule).await?,
                });
            }
            Ok((jobs, Vec::new()))
        };
        agenda.add(&rule.name, jobs.await)?;
    }
    for (lot, (table, condition)) in lots.iter().zip(common.iter().cycle()) {
        let records = lot.count(&mut *errand.begin(Mode::Glance).await?, &lot.sieve(table, condition).possible).await?;
        let message = format!(
            "they were archived by the rule {:?}, which is gone: name it in a rule's renamed_from",
            lot.layout.rule
        );
        unresolved.fail(ReasonCode::Orphaned.because(message), records);
    }

    let report = carry_out(errand, agenda, catalog.as_ref(), options).await?;
    for count in errand.stores.damage.take(|_| true) {
        unresolved.fail(count.reason, count.records);
    }
    let mut still_live = 0;
    for (subject, condition) in &subjects {
        still_live += subject.count_live(errand, condition).await?;
    }
    let total = report.total();
    let kept = |codes: &[ReasonCode]| {
        total.kept.iter().filter(|kept| codes.contains(&kept.reason.code)).map(|kept| kept.records).sum()
    };
    Ok(Receipt {
        erased: total.moved,
        held: kept(&[ReasonCode::Held]),
        retained: kept(&[ReasonCode::Plugin, ReasonCode::Unreadable]),
        still_live,
        unresolved: unresolved.failed,
        report,
    })
}
