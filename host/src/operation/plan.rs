//! What a run would do, and what stands in its way. Changes nothing, and needs only to read.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

use super::Errand;
use super::archive::{self, Recipe, Rehearsal};
use super::errand::{Agenda, stops_only_its_rule};
use crate::catalog::Catalog;
use crate::config::Rule;
use crate::database::{Dialect, Sql, sql};
use crate::model::{Action, Operation, TableName, Tally};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Plan {
    pub rule: String,
    pub table: String,
    pub active: bool,
    /// `None` for a purge.
    pub store: Option<String>,
    /// What a run would report if it started now.
    #[serde(flatten)]
    pub tally: Tally,
    /// The relation tree, edge by edge. A parent's edges come before its children's.
    pub relations: Vec<PlannedRelation>,
    /// The query for candidates, with its values written in; one for each heir of the table too.
    pub sql: Vec<String>,
    /// The plugins that are called for each record.
    pub per_record_plugins: Vec<String>,
    /// `CREATE INDEX` statements.
    pub missing_indexes: Vec<String>,
    /// `GRANT` statements.
    pub missing_privileges: Vec<String>,
    /// Those that a move would fire.
    pub triggers: Vec<String>,
    pub notes: Vec<String>,
    /// What would stop the rule, besides missing privileges.
    pub obstacles: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct PlannedRelation {
    pub table: String,
    pub columns: Vec<String>,
    pub parent: String,
    pub references: Vec<String>,
    pub action: Action,
    /// Whether the rule lists it. If not, it follows from a foreign key.
    pub listed: bool,
    pub foreign_key: bool,
    #[serde(rename = "where")]
    pub filter: Option<String>,
}

/// Plans the named rules, or all of them: an inactive rule is one that somebody is trying out.
pub async fn plan(errand: &Arc<Errand>, names: &[String]) -> Result<Vec<Plan>> {
    let closed = Catalog::missing_read_grants(errand.database()).await?;
    let catalog = if closed.is_empty() { Catalog::find(errand.database()).await?.map(Arc::new) } else { None };
    let (mut plans, mut agenda) = (Vec::new(), Agenda::new(Operation::Archive));
    for rule in errand.rules(names, |_| true)? {
        let store = (!rule.purge).then(|| rule.store.clone());
        let mut plan =
            Plan { rule: rule.name.clone(), table: rule.table.clone(), active: rule.active, store, ..Plan::default() };
        if !closed.is_empty() {
            plan.notes.push(format!(
                "this account cannot read rowvault's catalog, so held and restored records are counted as moving: {}",
                closed.join(" ")
            ));
        }
        let jobs = plan.examine(errand, rule, catalog.as_ref(), closed.is_empty()).await;
        agenda.add(&rule.name, jobs.map(|jobs| (jobs, Vec::new())))?;
        plans.push(plan);
    }
    for (plan, counted) in plans.iter_mut().zip(errand.preview(agenda).await?.rules) {
        plan.tally = counted.tally;
        plan.obstacles.extend(counted.error);
    }
    Ok(plans)
}

impl Plan {
    async fn examine(
        &mut self,
        errand: &Arc<Errand>,
        rule: &Rule,
        catalog: Option<&Arc<Catalog>>,
        sees_catalog: bool,
    ) -> Result<Vec<Rehearsal>> {
        let mut jobs = Vec::new();
        let mut privileges = BTreeSet::new();
        for recipe in archive::recipes(errand, rule, catalog.map(|catalog| &**catalog)).await? {
            self.describe(errand.database().dialect(), &recipe);
            self.obstacles.extend(archive::obstacles(&recipe));
            if sees_catalog && let Err(error) = stops_only_its_rule(recipe.check_store(errand).await)? {
                self.obstacles.push(format!("{error:#}"));
            }
            privileges.extend(archive::missing_grants(&recipe));
            privileges.extend(archive::missing_insight(&recipe));
            let homes = recipe.tree.at(&recipe.archived).into_iter().map(|table| table.name.clone());
            for table in homes.chain([TableName::new("rowvault_meta")]).collect::<Vec<_>>() {
                privileges.extend(errand.database().missing_create_grant(&table).await?);
            }
            if !recipe.cursor.is_empty() && recipe.tree.root().obstacles.is_empty() {
                jobs.push(Rehearsal::new(errand, catalog, &Arc::new(recipe)));
            }
        }
        self.missing_privileges = privileges.into_iter().collect();
        Ok(jobs)
    }

    fn describe(&mut self, dialect: &dyn Dialect, recipe: &Recipe) {
        let (tree, root) = (&recipe.tree, recipe.tree.root());
        if self.sql.is_empty() {
            self.table = root.name.to_string();
            self.per_record_plugins =
                recipe.selector.inexact().chain(&recipe.actions).map(|hook| hook.name.clone()).collect();
        }
        let cursor = Sql::join(recipe.cursor.iter().map(|column| dialect.quote(&column.name)), ", ");
        let rows = sql![" FROM ", dialect.from(root), " WHERE ", &recipe.selector.sql];
        if !recipe.cursor.is_empty() {
            self.sql.push(sql!["SELECT ", &cursor, rows, " ORDER BY ", &cursor].to_string());
        }
        self.missing_indexes.extend(archive::missing_indexes(dialect, recipe));
        self.triggers.extend(archive::triggers(recipe));
        for edge in &tree.edges {
            let (table, parent) = (tree.tables[edge.child].name.to_string(), tree.tables[edge.parent].name.to_string());
            if !edge.enforced {
                self.notes.push(format!(
                    "no foreign key ties {table}.{} to {parent}, so nothing stops the application from adding such a row after its parent has moved",
                    edge.columns.join(", ")
                ));
            }
            self.relations.push(PlannedRelation {
                table,
                columns: edge.columns.clone(),
                parent,
                references: edge.references.clone(),
                action: edge.action,
                listed: !edge.implicit,
                foreign_key: edge.enforced,
                filter: edge.filter.as_ref().map(Sql::to_string),
            });
        }
    }
}
