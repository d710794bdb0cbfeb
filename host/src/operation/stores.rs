//! The stores of an errand: opening them, making sure that they are this database's, and leaving
//! their files in agreement with the catalog, whatever an earlier command left undone.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use super::Errand;
use crate::catalog::Catalog;
use crate::config::TABLE_STORE;
use crate::database::Mode;
use crate::model::{Layout, Operation, Report, RuleReport, Stop};
use crate::store::{self, Damage, Settling, Store, Surroundings};

/// A long run publishes and merges its files this often.
const SETTLING_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Stores {
    open: Mutex<HashMap<String, Arc<dyn Store>>>,
    pub damage: Arc<Damage>,
}

/// The layouts of one rule that name one store of files.
pub struct Holding {
    /// A place among the rules that were asked about.
    pub rule: usize,
    pub layouts: Vec<Layout>,
}

impl Holding {
    async fn settle(&self, errand: &Errand, settling: Settling) -> Result<Vec<String>> {
        errand.store(&self.layouts[0])?.settle(&Vec::from_iter(&self.layouts), settling).await
    }
}

impl Errand {
    pub(super) fn store(&self, layout: &Layout) -> Result<Arc<dyn Store>> {
        self.store_named(&layout.store)
    }

    pub(super) fn store_named(&self, name: &str) -> Result<Arc<dyn Store>> {
        let mut open = self.stores.open.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(store) = open.get(name) {
            return Ok(Arc::clone(store));
        }
        let (config, database) = (self.config(), self.database());
        let store = store::open(name, &Surroundings { config, database, run: &self.run, damage: &self.stores.damage })?;
        open.insert(name.to_owned(), Arc::clone(&store));
        Ok(store)
    }

    /// Where those of `rules` that have no error keep files, as far as the configuration still says.
    pub(super) async fn holdings(&self, catalog: &Catalog, rules: &[RuleReport]) -> Result<Vec<Holding>> {
        let mut holdings = BTreeMap::<(usize, String), Vec<Layout>>::new();
        for layout in catalog.layouts(&mut *self.begin(Mode::Glance).await?).await? {
            let owns = |report: &RuleReport| self.rule(&report.rule).is_ok_and(|rule| rule.owns(&layout));
            if let Some(rule) = rules.iter().position(owns).filter(|&rule| rules[rule].error.is_none())
                && layout.store != TABLE_STORE
                && self.config().locate(&layout.store).is_some()
            {
                holdings.entry((rule, layout.store.clone())).or_default().push(layout);
            }
        }
        Ok(holdings.into_iter().map(|((rule, _), layouts)| Holding { rule, layouts }).collect())
    }

    /// Stops each rule that has records in a store which is not this database's to change.
    pub(super) async fn check_owners(&self, catalog: &Catalog, rules: &mut [RuleReport]) -> Result<()> {
        let mut holdings = self.holdings(catalog, rules).await?;
        if !holdings.is_empty() {
            let stock = catalog.stock(&mut *self.begin(Mode::Glance).await?).await?;
            let has_records = |layout: &Layout| stock.get(&layout.id).is_some_and(|stock| stock.records > 0);
            holdings.retain(|holding| holding.layouts.iter().any(has_records));
        }
        for holding in holdings {
            let checked = async { self.store(&holding.layouts[0])?.check_owner().await };
            if let Err(error) = checked.await {
                rules[holding.rule].error = Some(format!("{error:#}"));
            }
        }
        Ok(())
    }

    /// Goes on until the run has `ended`. What fails here is tried again, and reported, at the end.
    pub(super) async fn keep_settling(&self, catalog: &Catalog, rules: &[RuleReport], ended: &CancellationToken) {
        while ended.run_until_cancelled(tokio::time::sleep(SETTLING_INTERVAL)).await.is_some() {
            for holding in self.holdings(catalog, rules).await.unwrap_or_default() {
                if let Err(error) = holding.settle(self, Settling { last: false, merge: true, sweep: false }).await {
                    tracing::debug!("cannot publish files yet: {error:#}");
                }
            }
        }
    }

    /// `rules` are as they were before the run: one that it stopped may still have moved records.
    pub(super) async fn settle(&self, catalog: &Catalog, rules: &[RuleReport], report: &mut Report) {
        let in_a_hurry = matches!(report.stopped, Some(Stop::Interrupted | Stop::Cancelled));
        let settling = Settling {
            last: true,
            merge: report.operation == Operation::Archive && !in_a_hurry,
            sweep: matches!(report.operation, Operation::Destroy | Operation::Erase | Operation::Compact),
        };
        let unsettled = |error: anyhow::Error| error.context("the files lag behind the catalog until a later command");
        let holdings = match self.holdings(catalog, rules).await {
            Ok(holdings) => holdings,
            Err(error) => return report.fail_rules(&unsettled(error)),
        };
        for holding in holdings {
            let rule = &mut report.rules[holding.rule];
            match holding.settle(self, settling).await {
                Ok(warnings) => rule.warnings.extend(warnings),
                Err(error) => drop(rule.error.get_or_insert(format!("{:#}", unsettled(error)))),
            }
        }
    }

    /// Counts as failed the records that were passed over because their files are damaged.
    pub(super) fn report_damage(&self, report: &mut Report) {
        for report in &mut report.rules {
            let Ok(rule) = self.rule(&report.rule) else { continue };
            for count in
                self.stores.damage.take(|name| rule.name == name || rule.renamed_from.iter().any(|old| old == name))
            {
                report.tally.fail(count.reason, count.records);
            }
        }
    }
}
