//! How things stand: each rule's backlog and archive, and the recent runs.

use anyhow::Result;
use serde::Serialize;

use super::lot::Lot;
use super::{Errand, archive, destroy};
use crate::catalog::Catalog;
use crate::config::Rule;
use crate::database::Mode;
use crate::model::{Condition, ErrorKind, Report};
use crate::store::Filter;

#[derive(Clone, Debug, Serialize)]
pub struct Status {
    pub paused: bool,
    pub rules: Vec<RuleStatus>,
    /// Newest first.
    pub runs: Vec<Report>,
}

/// All counts are of records.
#[derive(Clone, Debug, Default, Serialize)]
pub struct RuleStatus {
    pub rule: String,
    pub table: String,
    pub active: bool,
    /// Live candidates. Plugins, holds and relations may yet keep some; `plan` tells how many.
    pub backlog: u64,
    /// In the archive now.
    pub archived: u64,
    /// Of the archived, past their retention.
    pub due: u64,
    /// Of the archived, under a hold.
    pub held: u64,
    pub restored: u64,
    pub destroyed: u64,
    /// What kept some of these from being counted.
    pub error: Option<String>,
}

pub async fn status(errand: &Errand) -> Result<Status> {
    let counts = counts(errand).await?;
    Ok(Status { runs: errand.context.engine.runs().await?, ..counts })
}

/// All but the runs.
pub async fn counts(errand: &Errand) -> Result<Status> {
    let catalog = Catalog::find(errand.database()).await?;
    let mut rules = Vec::new();
    for rule in &errand.config().rules {
        let mut status = RuleStatus {
            rule: rule.name.clone(),
            table: rule.table.clone(),
            active: rule.active,
            ..RuleStatus::default()
        };
        let archive = match &catalog {
            Some(catalog) => count_archive(errand, catalog, rule, &mut status).await,
            None => Ok(()),
        };
        if let Err(error) = backlog(errand, rule).await.map(|records| status.backlog = records).and(archive) {
            if ErrorKind::of(&error) == ErrorKind::Unreachable {
                return Err(error);
            }
            status.error = Some(format!("{error:#}"));
        }
        rules.push(status);
    }
    let paused = match &catalog {
        Some(catalog) => catalog.requests(&mut *errand.begin(Mode::Glance).await?, &errand.run).await?.0,
        None => false,
    };
    Ok(Status { paused, rules, runs: Vec::new() })
}

pub async fn backlog(errand: &Errand, rule: &Rule) -> Result<u64> {
    let mut records = 0;
    for recipe in archive::recipes(errand, rule, None).await? {
        records += errand.count(recipe.tree.root(), &recipe.selector.sql).await?;
    }
    Ok(records)
}

async fn count_archive(errand: &Errand, catalog: &Catalog, rule: &Rule, status: &mut RuleStatus) -> Result<()> {
    let mut session = errand.begin(Mode::Glance).await?;
    let (stock, holds) = (catalog.stock(&mut *session).await?, catalog.holds(&mut *session).await?);
    for stock in catalog
        .layouts(&mut *session)
        .await?
        .iter()
        .filter(|layout| rule.owns(layout))
        .filter_map(|layout| stock.get(&layout.id))
    {
        status.archived += stock.records;
        status.restored += stock.restored;
        status.destroyed += stock.destroyed;
    }
    for lot in Lot::all(errand, Some(catalog), |layout| rule.owns(layout)).await? {
        let mut held = vec![Vec::new(); lot.layout.tables.len()];
        for filter in holds.iter().flat_map(|hold| lot.held_by(hold)) {
            held[filter.place].push(filter.condition);
        }
        // One filter for each table: SQLite takes only 500 in a statement.
        let held = held.into_iter().enumerate().filter(|(_, conditions)| !conditions.is_empty());
        let held =
            held.map(|(place, conditions)| Filter { place, root_only: false, condition: Condition::any(conditions) });
        status.held += lot.count(&mut *session, &Vec::from_iter(held)).await?;
        status.due += destroy::due(errand, catalog, rule, lot, false).await?.count(&mut *session).await?;
    }
    Ok(())
}
