//! Placing and releasing legal holds.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::Serialize;

use super::Errand;
use super::lot::Lot;
use super::restore::relink_waiting;
use super::selection::{Selection, Subject};
use crate::catalog::{Catalog, Hold};
use crate::database::Mode;
use crate::model::{ErrorKind, did_you_mean};

const LONGEST_NAME: usize = 100;

/// A hold, and what it covered when it was placed.
#[derive(Clone, Debug, Serialize)]
pub struct Coverage {
    #[serde(flatten)]
    pub hold: Hold,
    pub live_rows: u64,
    /// With those of which it cannot be told whether they match.
    pub archived_rows: u64,
}

/// Once this returns, no transaction that has not seen the hold can commit.
pub async fn add(errand: &Errand, name: &str, table: &str, selection: &Selection) -> Result<Coverage> {
    let wrong = |message: String| Err(ErrorKind::Config.error(message));
    if name.trim().is_empty() || name.chars().count() > LONGEST_NAME || name.contains(char::is_control) {
        return wrong(format!("the name of a hold is one line of 1 to {LONGEST_NAME} characters"));
    }
    let lots = Lot::all(errand, Catalog::find(errand.database()).await?.as_ref(), |_| true).await?;
    let subject = Subject::find(errand, table, None, &lots).await?;
    if subject.table.columns.iter().any(|column| column.name.starts_with("_rv_")) {
        return wrong(format!("{} is an archive: place the hold on its live table, which covers both", subject.name()));
    }
    let is_table = errand.database().tables().await?.iter().any(|table| table.name == *subject.name());
    if !is_table && subject.table.aliases.is_empty() && !subject.is_in(&lots) {
        return wrong(format!("{} is a view: place the hold on the table that has the rows", subject.name()));
    }
    let archived = lots.iter().flat_map(|lot| &lot.layout.tables).filter(|table| table.is_known_as(subject.name()));
    let mut former_names = Vec::new();
    for name in archived.map(|table| &table.name).collect::<BTreeSet<_>>() {
        former_names.extend(errand.schema.describe(name).await?.is_none().then(|| name.clone()));
    }
    let hold = Hold {
        former_names,
        name: name.to_owned(),
        table: subject.name().clone(),
        wording: match selection {
            Selection::Keys(keys) => format!("key {}", keys.join(" or ")),
            Selection::Query(query) => query.clone(),
            Selection::All => "all rows".to_owned(),
        },
        condition: subject.condition(errand, selection, true).await?,
        placed_at: errand.now,
        placed_by: errand.actor.clone(),
        reason: errand.reason.clone(),
        released_at: None,
    };

    let catalog = Catalog::ensure(errand.database()).await?;
    let mut session = errand.begin(Mode::Write).await?;
    catalog.enter_alone(&mut *session).await?;
    if catalog.holds(&mut *session).await?.iter().any(|other| other.name == name) {
        return wrong(format!("a hold named {name:?} is in force: choose another name, or release it first"));
    }
    catalog.add_hold(&mut *session, &hold).await?;
    errand.commit(&catalog, session, errand.entry("hold", Some(name))).await?;

    // Counted only now, when the rows that it covers have stopped moving.
    let mut archived_rows = 0;
    for lot in Lot::all(errand, Some(&catalog), |_| true).await? {
        for filter in lot.held_by(&hold) {
            archived_rows += lot.shelf.count_rows(&mut *errand.begin(Mode::Glance).await?, &filter).await?;
        }
    }
    for count in errand.stores.damage.take(|_| true) {
        tracing::warn!(
            "the hold also covers {} records that were not counted: {}",
            count.records,
            count.reason.message
        );
    }
    Ok(Coverage { live_rows: subject.count_live(errand, &hold.condition).await?, archived_rows, hold })
}

pub async fn list(errand: &Errand) -> Result<Vec<Hold>> {
    match Catalog::find(errand.database()).await? {
        Some(catalog) => catalog.all_holds(&mut *errand.begin(Mode::Glance).await?).await,
        None => Ok(Vec::new()),
    }
}

pub async fn release(errand: &Errand, name: &str) -> Result<()> {
    if let Some(catalog) = Catalog::find(errand.database()).await? {
        let mut session = errand.begin(Mode::Write).await?;
        catalog.enter(&mut *session).await?;
        if catalog.release_hold(&mut *session, name, errand.now).await? {
            errand.commit(&catalog, session, errand.entry("release", Some(name))).await?;
            if let Err(error) = relink_waiting(errand, &catalog, None, None).await {
                tracing::warn!("links that waited for this hold are left for the next restore: {error:#}");
            }
            return Ok(());
        }
        session.rollback().await;
    }
    let in_force: Vec<String> =
        list(errand).await?.into_iter().filter(|hold| hold.released_at.is_none()).map(|hold| hold.name).collect();
    Err(ErrorKind::Config.error(format!("no hold named {name:?} is in force{}", did_you_mean(name, &in_force))))
}
