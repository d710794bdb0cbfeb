//! One transaction of a destruction or an erasure: judge, claim, spare the held, remove, record.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use jiff::Timestamp;

use super::retention::current_retention;
use super::traces;
use crate::catalog::{Catalog, Departure, spell_records};
use crate::config::Rule;
use crate::database::{Mode, Session};
use crate::engine::{Job, Outcome};
use crate::model::{Condition, ErrorKind, Key, Operation, ReasonCode, RecordId, Retention, Table, Tally, batch_of};
use crate::operation::verdict::interpret;
use crate::operation::walk::{Walk, first_records};
use crate::operation::{Errand, check_size, links};
use crate::plugin::{Batch, Hook, Part, Stage};
use crate::store::{Filter, Need};

pub struct Destroyer {
    errand: Arc<Errand>,
    catalog: Arc<Catalog>,
    rule: String,
    walk: Walk,
    /// `on_destroy`.
    hooks: Vec<Hook>,
    retention: Option<Retention>,
    /// For the audit log.
    option: Option<&'static str>,
    operation: Operation,
    in_earnest: bool,
}

impl Destroyer {
    pub fn new(
        errand: &Arc<Errand>,
        catalog: &Arc<Catalog>,
        rule: &Rule,
        walk: Walk,
        operation: Operation,
        in_earnest: bool,
    ) -> Self {
        let (errand, catalog) = (Arc::clone(errand), Arc::clone(catalog));
        Self {
            errand,
            catalog,
            rule: rule.name.clone(),
            walk,
            hooks: Vec::new(),
            retention: None,
            option: None,
            operation,
            in_earnest,
        }
    }

    /// The same, and the audit log says that this option was given.
    pub fn with_option(self, option: Option<&'static str>) -> Self {
        Self { option, ..self }
    }

    /// The same, but it asks the rule's `on_destroy` plugins first.
    pub async fn asking_plugins(self, rule: &Rule) -> Result<Self> {
        // A plugin is shown the live columns too, so that its settings are valid for every lot.
        let (errand, lot) = (&self.errand, &self.walk.lot);
        let tables = lot.layout.tables.iter().zip(&lot.live).map(|(table, live)| {
            let later =
                live.iter().flat_map(|live| &live.columns).filter(|column| table.column(&column.name).is_none());
            Table::new(table.name.clone(), table.columns.iter().chain(later).cloned().collect())
        });
        let tables: Vec<Table> = tables.collect();
        let hooks = errand.hooks(rule, Stage::Destroy, &tables[0], &tables[1..].iter().collect::<Vec<_>>()).await?;
        Ok(Self { hooks, retention: current_retention(errand, rule, lot)?, ..self })
    }

    /// All that will be read of the records: nothing, unless a hold, a plugin or a link asks for it.
    async fn needs(&self) -> Result<Vec<Need>> {
        let (lot, mut session) = (&self.walk.lot, self.errand.begin(Mode::Glance).await?);
        let holds = self.catalog.holds(&mut *session).await?;
        let asked = self.hooks.iter().flat_map(|hook| lot.sieve_roots(&hook.condition).possible);
        let filters = holds.iter().flat_map(|hold| lot.held_by(hold)).chain(asked);
        let mut needs: Vec<Need> = filters.map(|filter| Need { filter, columns: Vec::new() }).collect();
        let shown = self.hooks.iter().flat_map(|hook| &hook.reads).map(|read| (read.table.clone(), read.names.clone()));
        let linked =
            links::relations(&self.catalog, &mut *session).await?.into_iter().map(|link| (link.child, link.key));
        for (table, names) in linked.chain(shown) {
            needs.extend(lot.layout.places_of(&table).map(|place| lot.need(place, &names)));
        }
        Ok(needs)
    }

    /// Takes the held ones out of `records`.
    async fn spare_held(
        &self,
        session: &mut dyn Session,
        records: &mut Vec<RecordId>,
        tally: &mut Tally,
    ) -> Result<()> {
        for hold in self.catalog.holds(session).await? {
            if records.is_empty() {
                break;
            }
            let held = self.walk.lot.shelf.matching(session, &self.walk.lot.held_by(&hold), records).await?;
            records.retain(|record| held.binary_search(record).is_err());
            tally.keep(ReasonCode::Held.because(format!("held by {:?}", hold.name)), held.len() as u64);
        }
        Ok(())
    }

    /// Takes out of `records` those that a plugin keeps. Archived rows never change, so no lock is
    /// needed for its verdict to stand.
    async fn judge(&self, hook: &Hook, records: &mut Vec<RecordId>, tally: &mut Tally) -> Result<()> {
        let lot = &self.walk.lot;
        let mut session = self.errand.begin(Mode::Snapshot).await?;
        let asked = lot.shelf.matching(&mut *session, &lot.sieve_roots(&hook.condition).possible, records).await?;
        if asked.is_empty() {
            session.rollback().await;
            return Ok(());
        }
        check_size(asked.len(), 0, lot.shelf.measure(&mut *session, &asked).await?.1)?;
        let batch = self.batch(&mut *session, hook, &asked).await?;
        session.rollback().await;

        let mut spared = Vec::new();
        for (record, verdict) in asked.into_iter().zip(hook.judge(batch).await?) {
            let Err(reason) = interpret(hook, verdict) else { continue };
            spared.push(record);
            if reason.code == ReasonCode::PluginFailed { tally.fail(reason, 1) } else { tally.keep(reason, 1) }
        }
        records.retain(|record| spared.binary_search(record).is_err());
        Ok(())
    }

    async fn batch(&self, session: &mut dyn Session, hook: &Hook, records: &[RecordId]) -> Result<Batch> {
        let lot = &self.walk.lot;
        let mut parts = Vec::new();
        for (n, read) in hook.reads.iter().enumerate() {
            let mut rows = Vec::new();
            for place in lot.layout.places_of(&read.table).filter(|&place| (place == 0) == (n == 0)) {
                let filter = Filter { place, root_only: n == 0, condition: Condition::TRUE };
                rows.extend(lot.read(session, &filter, records, &read.names).await?);
            }
            rows.sort_by_key(|row| row.record);
            if n == 0 {
                rows.dedup_by_key(|row| row.record);
                if rows.len() != records.len() {
                    return Err(ErrorKind::Changed.error("it was restored or destroyed meanwhile"));
                }
            }
            let owners = rows.iter().map(|row| records.partition_point(|&record| record < row.record) as u32).collect();
            parts.push(Part { owners, rows: rows.into_iter().map(|row| row.values).collect() });
        }
        let since = self.since(session, records).await?;
        Ok(Batch { ids: records.iter().map(|&record| record as u64).collect(), since, parts })
    }

    /// When each record's retention began.
    async fn since(&self, session: &mut dyn Session, records: &[RecordId]) -> Result<Vec<Option<Timestamp>>> {
        let Some(retention @ Retention { from: Some(from), .. }) = &self.retention else {
            let mut batches: Vec<i64> = records.iter().copied().map(batch_of).collect();
            batches.dedup();
            let times = self.catalog.archive_times(session, &batches).await?;
            return Ok(records.iter().map(|&record| times.get(&batch_of(record)).copied()).collect());
        };
        let rows =
            self.walk.lot.read(session, &Filter::root(Condition::TRUE), records, std::slice::from_ref(from)).await?;
        let times: BTreeMap<_, _> = rows.iter().map(|row| (row.record, retention.start(&row.values[0]))).collect();
        Ok(records.iter().map(|record| times.get(record).copied().flatten()).collect())
    }
}

#[async_trait]
impl Job for Destroyer {
    fn rule(&self) -> &str {
        &self.rule
    }

    fn walk(&self) -> String {
        self.walk.name()
    }

    async fn candidates(&self, after: Option<&Key>, limit: usize) -> Result<Vec<Key>> {
        self.walk.candidates(&self.errand, after, limit).await
    }

    async fn process(&self, keys: &[Key]) -> Result<Outcome> {
        let (lot, catalog) = (&self.walk.lot, &self.catalog);
        let mut records = first_records(keys)?;
        let mut outcome = Outcome { taken: records.len(), ..Outcome::default() };
        let tally = &mut outcome.tally;
        let _in_hand =
            lot.fetch(&self.errand, &self.needs().await?, &mut records, tally).await?.for_transaction(records.len())?;
        for (n, hook) in self.hooks.iter().enumerate() {
            if n == 0 {
                // A plugin may have side effects, so it does not hear of records that are held.
                self.spare_held(&mut *self.errand.begin(Mode::Glance).await?, &mut records, tally).await?;
            }
            if !records.is_empty() {
                self.judge(hook, &mut records, tally).await?;
            }
        }
        if records.is_empty() {
            return Ok(outcome);
        }

        let mut session = self.errand.begin(if self.in_earnest { Mode::Write } else { Mode::Snapshot }).await?;
        if self.in_earnest {
            catalog.enter(&mut *session).await?;
            let claimed = lot.shelf.claim(&mut *session, &records).await?;
            tally.gone += (records.len() - claimed.len()) as u64;
            records = claimed;
        }
        self.spare_held(&mut *session, &mut records, tally).await?;
        let census = lot.measure(&mut *session, &records, tally).await?;
        if records.is_empty() || !self.in_earnest {
            session.rollback().await;
            return Ok(outcome);
        }
        traces::forget(catalog, &mut *session, lot, &records).await?;
        lot.shelf.remove(&mut *session, &records, &census).await?;
        catalog.deduct(&mut *session, &census, Departure::Destroyed).await?;

        let mut entry =
            self.errand.entry(if self.operation == Operation::Erase { "erase" } else { "destroy" }, Some(&self.rule));
        (entry.counts, entry.record_ids) = ((&*tally).into(), spell_records(&records));
        entry.option = self.option.map(str::to_owned);
        self.errand.commit(catalog, session, entry).await?;
        Ok(outcome)
    }
}
