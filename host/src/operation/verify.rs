//! Reconciles the stores with the catalog, and the catalog with the configuration.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::Serialize;

use super::Errand;
use crate::catalog::Catalog;
use crate::database::{Mode, Session};
use crate::model::{Census, ErrorKind, Layout, Share};
use crate::store::Inspection;

/// A layout that differs in more batches than this gets one line for the rest.
const MOST_BATCHES_NAMED: usize = 20;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Verification {
    /// What the catalog says is archived.
    pub batches: u64,
    pub records: u64,
    pub rows: u64,
    pub files: u64,
    /// Files that a command has yet to publish, rewrite or remove: one that is running, or else the next.
    pub unsettled_files: u64,
    /// Empty when all is well.
    pub differences: Vec<Difference>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    pub code: DifferenceCode,
    pub rule: Option<String>,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DifferenceCode {
    /// The store lacks what the catalog says it has.
    Missing,
    /// The store has what the catalog does not know.
    Unknown,
    /// A file is missing, or not as it was written.
    Damaged,
    /// The store belongs to another database, or is ahead of this one.
    NotOwner,
    /// No rule of the configuration owns these records.
    Orphaned,
    /// A hold names a table that is neither live nor archived.
    HoldWithoutTable,
}

pub async fn verify(errand: &Errand) -> Result<Verification> {
    let mut found = Verification::default();
    let Some(catalog) = Catalog::find(errand.database()).await? else { return Ok(found) };
    // One snapshot for both sides, so that work under way makes no difference.
    let mut session = errand.begin(Mode::Snapshot).await?;
    let layouts = catalog.layouts(&mut *session).await?;
    let (mut orphans, mut stores) = (BTreeMap::<&str, u64>::new(), BTreeMap::<&str, Vec<&Layout>>::new());
    for layout in &layouts {
        let expected = catalog.census(&mut *session, layout).await?;
        let records: u64 = expected.values().map(|share| share.records).sum();
        found.batches += expected.len() as u64;
        found.records += records;
        found.rows += expected.values().flat_map(|share| &share.rows).sum::<u64>();
        if records > 0 && !errand.config().rules.iter().any(|rule| rule.owns(layout)) {
            *orphans.entry(&layout.rule).or_default() += records;
        }
        stores.entry(&layout.store).or_default().push(layout);
        found.compare(errand, &mut *session, layout, &expected).await?;
    }
    // One that cannot be opened has been named already, if it has any records.
    let stores: Vec<_> =
        stores.values().filter_map(|layouts| Some((errand.store(layouts[0]).ok()?, layouts))).collect();
    for (store, layouts) in &stores {
        for stray in store.strays(&mut *session, layouts).await? {
            found.add(DifferenceCode::Unknown, None, stray);
        }
    }
    for (rule, records) in orphans {
        let message = format!(
            "{records} records were archived by the rule {rule:?}, which is not in the configuration: \
             bring it back, or give its successor renamed_from = {rule:?}"
        );
        found.add(DifferenceCode::Orphaned, Some(rule), message);
    }
    for hold in catalog.holds(&mut *session).await? {
        let archived = layouts.iter().any(|layout| layout.places_of(&hold.table).next().is_some());
        if !archived && errand.schema.describe(&hold.table).await?.is_none() {
            let message = format!(
                "the hold {:?} is on {}, which no longer exists: place it again, or release it",
                hold.name, hold.table
            );
            found.add(DifferenceCode::HoldWithoutTable, None, message);
        }
    }
    session.rollback().await;

    // Reading every file takes long, and no snapshot is held meanwhile.
    for (store, layouts) in &stores {
        let Inspection { files, unsettled, damaged, strays, disowned } = store.inspect(layouts).await?;
        found.files += files;
        found.unsettled_files += unsettled;
        disowned.into_iter().for_each(|message| found.add(DifferenceCode::NotOwner, None, message));
        damaged.into_iter().for_each(|(rule, message)| found.add(DifferenceCode::Damaged, Some(&rule), message));
        strays.into_iter().for_each(|message| found.add(DifferenceCode::Unknown, None, message));
    }
    Ok(found)
}

/// Makes this database the owner of each store that its rules or its batches name and that refuses it.
pub async fn adopt(errand: &Errand) -> Result<Vec<String>> {
    let catalog = Catalog::ensure(errand.database()).await?;
    let layouts = catalog.layouts(&mut *errand.begin(Mode::Glance).await?).await?;
    let names = layouts.iter().map(|layout| &layout.store).chain(errand.config().rules.iter().map(|rule| &rule.store));
    let mut adopted = Vec::new();
    for name in names.filter(|name| errand.config().locate(name).is_some()).collect::<BTreeSet<_>>() {
        let store = errand.store_named(name)?;
        match store.check_owner().await {
            Err(error) if ErrorKind::of(&error) == ErrorKind::Refused => store.adopt().await?,
            owned => {
                owned?;
                continue;
            }
        }
        errand.log(&catalog, errand.entry("adopt", None)).await?;
        adopted.push(name.clone());
    }
    Ok(adopted)
}

impl Verification {
    fn add(&mut self, code: DifferenceCode, rule: Option<&str>, message: String) {
        self.differences.push(Difference { code, rule: rule.map(str::to_owned), message });
    }

    async fn compare(
        &mut self,
        errand: &Errand,
        session: &mut dyn Session,
        layout: &Layout,
        expected: &Census,
    ) -> Result<()> {
        let rule = Some(layout.rule.as_str());
        let actual = match async { errand.store(layout)?.shelf(layout).await }.await {
            Ok(shelf) => shelf.census(session).await?,
            Err(error) if ErrorKind::of(&error) == ErrorKind::Refused => {
                if !expected.is_empty() {
                    self.add(DifferenceCode::Missing, rule, format!("{error:#}"));
                }
                return Ok(());
            }
            Err(error) => return Err(error),
        };
        let batches: BTreeSet<&i64> =
            expected.keys().chain(actual.keys()).filter(|batch| expected.get(batch) != actual.get(batch)).collect();
        let nothing = Share { records: 0, rows: vec![0; layout.tables.len()] };
        for batch in batches.iter().take(MOST_BATCHES_NAMED) {
            let (expected, actual) = (expected.get(batch).unwrap_or(&nothing), actual.get(batch).unwrap_or(&nothing));
            let names = layout.tables.iter().map(|table| format!("rows of {}", table.name));
            let counts = names
                .zip(expected.rows.iter().zip(&actual.rows))
                .chain([("records".to_owned(), (&expected.records, &actual.records))]);
            for (what, (expected, actual)) in counts.filter(|(_, (expected, actual))| expected != actual) {
                let code = if actual < expected { DifferenceCode::Missing } else { DifferenceCode::Unknown };
                self.add(
                    code,
                    rule,
                    format!("batch {batch} has {actual} {what} in its store and {expected} in the catalog"),
                );
            }
        }
        if batches.len() > MOST_BATCHES_NAMED {
            self.add(
                DifferenceCode::Missing,
                rule,
                format!("{} more batches differ", batches.len() - MOST_BATCHES_NAMED),
            );
        }
        Ok(())
    }
}
