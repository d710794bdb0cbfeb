//! Restore: the move backwards. Claim, check, insert, relink, remove, record, commit.
//!
//! A record comes back whole or not at all, and never over a live row.

mod check;
mod reissued;
mod relink;
mod target;

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use jiff::Timestamp;
use tokio::sync::Mutex;

pub use relink::UnsureLinks;
pub(super) use relink::relink_waiting;
use target::Targets;

use super::Errand;
use super::errand::Agenda;
use super::lot::Lot;
use super::schema::parents_first;
use super::selection::{Selection, Subject};
use super::walk::{Walk, first_records};
use crate::catalog::{Catalog, Departure, spell_records};
use crate::config::Rule;
use crate::database::{Mode, Session};
use crate::engine::{Deferred, Job, Outcome, RunOptions};
use crate::model::{
    Census, Condition, ErrorKind, Key, Operation, ReasonCode, RecordId, Report, Tally, batch_of, digest, records_of,
};
use crate::store::Filter;

/// Which of a rule's records to bring back.
#[derive(Clone, Debug)]
pub enum Restoration {
    /// Those with a row of the rule's table that is selected.
    Selected(Selection),
    /// Those that one run archived.
    Run(String),
    /// The one with this `_rv_record`.
    Record(i64),
    /// No record: decide on the cleared links that earlier restores could not set.
    UnsureLinks(UnsureLinks),
}

pub async fn run(errand: &Arc<Errand>, rule: &str, request: &Restoration, options: &RunOptions) -> Result<Report> {
    let rule = errand.rule(rule)?;
    let catalog = Catalog::find(errand.database()).await?.map(Arc::new);
    let lots = Lot::all(errand, catalog.as_deref(), |layout| rule.owns(layout)).await?;
    let mut undecidable = Tally::default();
    let walks = walks(errand, catalog.as_deref(), rule, lots, request, &mut undecidable).await?;

    let mut agenda = Agenda::new(Operation::Restore);
    let jobs = async {
        let (mut jobs, mut warnings) = (Vec::new(), BTreeSet::new());
        for (walk, catalog) in walks.into_iter().zip(catalog.iter().cycle()) {
            let targets = Targets::new(errand, rule, &walk.lot.layout).await?;
            warnings.extend(targets.losses.iter().cloned());
            let parent_lots = reissued::parent_lots(errand, catalog, &targets).await?;
            let (errand, catalog, targets) = (Arc::clone(errand), Arc::clone(catalog), Arc::new(targets).into());
            jobs.push(Restorer { errand, catalog, rule: rule.clone(), walk, targets, parent_lots });
        }
        for job in &jobs {
            job.catalog.expect_restores(&job.walk.lot.layout).await?;
        }
        Ok((jobs, warnings.into_iter().collect()))
    };
    agenda.add(&rule.name, jobs.await)?;

    let mut report = errand.perform(agenda, catalog.as_ref(), options).await?;
    report.rules[0].tally.add(&undecidable);
    // Also when nothing was restored just now: an earlier run may have died before this point.
    if let Some(catalog) = &catalog {
        let decision = if let Restoration::UnsureLinks(decision) = request { Some(*decision) } else { None };
        match relink_waiting(errand, catalog, Some(rule), decision).await {
            Ok((tally, warnings)) => {
                report.rules[0].tally.add(&tally);
                report.rules[0].warnings.extend(warnings);
            }
            Err(error) => report.fail_rules(&error.context("cannot set the links that were waiting")),
        }
    }
    Ok(report)
}

/// The lots that have something to restore. A key or a run that names nothing is an error.
async fn walks(
    errand: &Errand,
    catalog: Option<&Catalog>,
    rule: &Rule,
    lots: Vec<Lot>,
    request: &Restoration,
    undecidable: &mut Tally,
) -> Result<Vec<Walk>> {
    let mut session = errand.begin(Mode::Glance).await?;
    let nothing =
        |what: String| Err(ErrorKind::Config.error(format!("the archive of rule {} has no {what}", rule.name)));
    let whole = |lot| Walk::new(lot, vec![Filter::root(Condition::TRUE)]);
    let mut walks = Vec::new();
    match request {
        Restoration::UnsureLinks(_) => {}
        Restoration::Selected(Selection::All) => walks.extend(lots.into_iter().map(whole)),
        Restoration::Record(record) => {
            for walk in lots.into_iter().map(|lot| whole(lot).only(*record)) {
                if walk.count(&mut *session).await? > 0 {
                    walks.push(walk);
                }
            }
            if walks.is_empty() {
                return nothing(format!("record {record}"));
            }
        }
        Restoration::Run(run) => {
            for (lot, catalog) in lots.into_iter().zip(catalog.iter().cycle()) {
                let spans = catalog.spans_of_run(&mut *session, &lot.layout, run).await?;
                walks.extend((!spans.is_empty()).then(|| Walk { spans, ..whole(lot) }));
            }
            if walks.is_empty() {
                return nothing(format!("records from the run {run:?}"));
            }
        }
        Restoration::Selected(selection) => {
            let subject = Subject::of_rule(errand, rule, None, &lots).await?;
            let condition = subject.condition(errand, selection, false).await?;
            for key in if let Selection::Keys(keys) = selection { &keys[..] } else { &[] } {
                let condition = subject.condition(errand, &Selection::Keys(vec![key.clone()]), false).await?;
                let mut found = 0;
                for lot in &lots {
                    found += lot.count(&mut *session, &lot.sieve(subject.name(), &condition).possible).await?;
                }
                if found == 0 && errand.stores.damage.is_empty() {
                    return nothing(format!("record with the key {key:?}"));
                }
            }
            for lot in lots {
                let sieve = lot.sieve(subject.name(), &condition);
                if let Some(count) = sieve.undecidable(&mut *session, &lot).await? {
                    undecidable.fail(count.reason, count.records);
                }
                let walk = Walk::new(lot, sieve.certain);
                if !walk.records(errand, 0, 1).await?.is_empty() {
                    walks.push(walk);
                }
            }
        }
    }
    Ok(walks)
}

struct Restorer {
    errand: Arc<Errand>,
    catalog: Arc<Catalog>,
    rule: Rule,
    walk: Walk,
    /// Replaced when the schema changes under a run.
    targets: Mutex<Arc<Targets>>,
    parent_lots: Vec<Lot>,
}

#[async_trait]
impl Job for Restorer {
    fn rule(&self) -> &str {
        &self.rule.name
    }

    fn walk(&self) -> String {
        self.walk.name()
    }

    async fn candidates(&self, after: Option<&Key>, limit: usize) -> Result<Vec<Key>> {
        self.walk.candidates(&self.errand, after, limit).await
    }

    async fn process(&self, keys: &[Key]) -> Result<Outcome> {
        let mut outcome = self.restore(first_records(keys)?).await?;
        if parents_first(&self.targets.lock().await.live()).is_none() {
            // Records that refer to each other left in one batch, and can come back only together.
            // They stay deferred: if this works their next turn finds them gone, and if not it says why.
            let batches: BTreeSet<i64> =
                outcome.deferred.iter().filter_map(|record| record.key[0].as_int()).map(batch_of).collect();
            for batch in batches {
                if let Ok(rest) = self.restore_rest_of(batch).await {
                    outcome.tally.add(&Tally { gone: 0, failed: Vec::new(), ..rest.tally });
                }
            }
        }
        Ok(outcome)
    }
}

impl Restorer {
    /// Restores those of a batch's records that were asked for and are still archived.
    async fn restore_rest_of(&self, batch: i64) -> Result<Outcome> {
        let before = records_of(batch, batch).start() - 1;
        let mut records = self.walk.records(&self.errand, before, super::MOST_ROWS as usize).await?;
        records.retain(|&record| batch_of(record) == batch);
        if records.len() < 2 { Ok(Outcome::default()) } else { self.restore(records).await }
    }

    async fn restore(&self, mut wanted: Vec<RecordId>) -> Result<Outcome> {
        let (lot, catalog, dialect) = (&self.walk.lot, &self.catalog, self.errand.database().dialect());
        let targets = Arc::clone(&*self.targets.lock().await);
        let mut outcome = Outcome { taken: wanted.len(), ..Outcome::default() };
        let fetched = lot.fetch(&self.errand, &lot.need_everything(), &mut wanted, &mut outcome.tally).await?;
        let _in_hand = fetched.for_transaction(wanted.len())?;
        let strangers = reissued::refusals(&self.errand, catalog, lot, &targets, &self.parent_lots, &wanted).await?;
        wanted.retain(|record| !strangers.contains_key(record));
        strangers.into_values().for_each(|reason| outcome.tally.fail(reason, 1));
        if wanted.is_empty() {
            return Ok(outcome);
        }

        let mut session = self.errand.begin(Mode::Write).await?;
        catalog.enter(&mut *session).await?;
        if !session.pin(&targets.live()).await? {
            session.rollback().await;
            self.errand.schema.forget().await;
            *self.targets.lock().await = Arc::new(Targets::new(&self.errand, &self.rule, &lot.layout).await?);
            return Err(ErrorKind::Changed.error("the schema changed"));
        }
        let mut records = lot.shelf.claim(&mut *session, &wanted).await?;
        outcome.tally.gone = (wanted.len() - records.len()) as u64;
        let mut census = lot.measure(&mut *session, &records, &mut outcome.tally).await?;

        let refused = check::refusals(&mut *session, dialect, catalog, lot, &targets, &records).await?;
        if !refused.is_empty() {
            records.retain(|record| !refused.contains_key(record));
            outcome.tally = Tally { gone: outcome.tally.gone, failed: outcome.tally.failed, ..Tally::default() };
            census = lot.measure(&mut *session, &records, &mut outcome.tally).await?;
        }
        for (record, reason) in refused {
            match reason.code {
                ReasonCode::MissingParent => {
                    outcome.deferred.push(Deferred { key: vec![record.into()], reason, fails: true })
                }
                _ => outcome.tally.fail(reason, 1),
            }
        }
        if records.is_empty() {
            session.rollback().await;
            return Ok(outcome);
        }

        self.insert(&mut *session, &targets, &records, &census).await?;
        outcome.tally.links = relink::relink(&self.errand, catalog, &mut *session, &records).await?;
        self.mark(&mut *session, &targets, &records).await?;
        catalog.forget_dangling(&mut *session, &records).await?;
        lot.shelf.remove(&mut *session, &records, &census).await?;
        catalog.deduct(&mut *session, &census, Departure::Restored).await?;

        let mut entry = self.errand.entry("restore", Some(&self.rule.name));
        (entry.counts, entry.record_ids) = ((&outcome.tally).into(), spell_records(&records));
        self.errand.commit(catalog, session, entry).await?;
        Ok(outcome)
    }

    /// Parents first.
    async fn insert(
        &self,
        session: &mut dyn Session,
        targets: &Targets,
        records: &[RecordId],
        census: &Census,
    ) -> Result<()> {
        let expected = |place: usize| census.values().map(|share| share.rows[place]).sum::<u64>();
        let (live, dialect) = (targets.live(), self.errand.database().dialect());
        let order = parents_first(&live);
        let mut places = order.clone().unwrap_or_else(|| (0..live.len()).collect());
        places.retain(|&place| expected(place) > 0);

        let mut inserts = Vec::new();
        for &place in &places {
            inserts.push(
                targets.tables[place].insert(dialect, &self.walk.lot.shelf.source(session, place, records).await?),
            );
        }
        let mut counts = Vec::new();
        if order.is_some() {
            for (insert, &place) in inserts.into_iter().zip(&places) {
                counts.push(
                    session
                        .execute(insert)
                        .await
                        .with_context(|| format!("cannot put it back into {}", live[place].name))?,
                );
            }
        } else {
            counts = session.execute_together(inserts).await.context("cannot put it back")?;
        }
        for (place, count) in places.into_iter().zip(counts) {
            if count != expected(place) {
                let message = format!(
                    "{} took {count} rows instead of {}, so that was rolled back",
                    live[place].name,
                    expected(place)
                );
                return Err(ErrorKind::Rejected.error(message));
            }
            session.advance_sequences(live[place]).await?;
        }
        Ok(())
    }

    /// Marks every row of the rule's table, since each would be a candidate again.
    async fn mark(&self, session: &mut dyn Session, targets: &Targets, records: &[RecordId]) -> Result<()> {
        let lot = &self.walk.lot;
        let rows = Filter { place: 0, root_only: false, condition: Condition::TRUE };
        // A move can read only those of the witness that the live table still has.
        let witness: Vec<String> =
            targets.tables[0].live.pick(&lot.layout.witness).into_iter().map(|column| column.name).collect();
        let rows = lot.shelf.read(session, &rows, records, &witness).await?;
        let label = lot.layout.root().name.to_string();
        let marks: BTreeSet<_> = rows.iter().map(|row| (digest(&label, &row.values), row.record)).collect();
        self.catalog.mark(session, &Vec::from_iter(marks), Timestamp::now()).await
    }
}
