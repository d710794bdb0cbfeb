//! `rowvault plan`.

use std::collections::HashSet;

use anyhow::Result;
use rowvault::config::Action;
use rowvault::{Operation, PlannedRelation};
use serde::Serialize;

use crate::cli::summary::account;
use crate::cli::text::{Page, grid, word};
use crate::cli::{Context, Exit};

/// Show what a run would do, and what stands in its way; changes nothing
#[derive(clap::Args)]
pub struct Plan {
    /// The rules to plan [default: all, inactive ones too]
    #[arg(value_name = "RULE")]
    rules: Vec<String>,
}

#[derive(Serialize)]
struct Plans<'a> {
    rules: &'a [rowvault::Plan],
}

impl Plan {
    pub async fn execute(&self, context: &Context) -> Result<Exit> {
        let plans = context.open().await?.plan(&self.rules).await?;
        let ready = plans.iter().all(is_ready);
        context.show(&Plans { rules: &plans }, |page| {
            plans.iter().for_each(|plan| write(page, plan));
            page.gap();
            let busy: Vec<&str> = plans.iter().filter(|plan| plan.tally.moved > 0).map(|plan| &*plan.rule).collect();
            match (&plans[..], ready, &busy[..]) {
                ([], ..) => page.line("The configuration has no rules."),
                (_, false, _) => page.line("Nothing was changed. A run would not succeed, for the reasons above."),
                (_, true, []) => page.line("Nothing was changed, and a run would move nothing."),
                _ => page.section("Nothing was changed. To do it:", [context.suggest(&[&["run"], &*busy].concat())]),
            }
        })?;
        Ok(Exit::done_if(ready))
    }
}

fn is_ready(plan: &rowvault::Plan) -> bool {
    plan.obstacles.is_empty() && plan.missing_privileges.is_empty() && plan.tally.failed.is_empty()
}

fn write(page: &mut Page, plan: &rowvault::Plan) {
    let verb = if plan.store.is_some() { "archive" } else { "purge" };
    let title = format!("{}{}", plan.rule, if plan.active { "" } else { " (inactive)" });
    page.section(&title, account(&plan.tally, Operation::Archive, &format!("to {verb}")));

    let mut tree = vec![[plan.table.clone(), verb.to_owned(), String::new()]];
    branches(&plan.relations, &plan.table, "", &mut HashSet::from([plan.table.as_str()]), &mut tree);
    page.gap();
    page.lines(grid("", tree).iter().map(|line| format!("  {line}")));

    let sections = [
        ("Candidates:", &plan.sql),
        ("Plugins called for each record:", &plan.per_record_plugins),
        ("Triggers that would fire:", &plan.triggers),
        ("Missing indexes:", &plan.missing_indexes),
        ("Missing privileges:", &plan.missing_privileges),
        ("Notes:", &plan.notes),
        ("Obstacles:", &plan.obstacles),
    ];
    for (heading, lines) in sections {
        page.section(&format!("  {heading}"), lines.iter().map(|line| format!("  {line}")));
    }
}

/// Draws the relations under `parent`. A table that is reached twice has its own drawn the first time only.
fn branches<'a>(
    relations: &'a [PlannedRelation],
    parent: &str,
    indent: &str,
    drawn: &mut HashSet<&'a str>,
    lines: &mut Vec<[String; 3]>,
) {
    let mut children = relations.iter().filter(|relation| relation.parent == parent).peekable();
    while let Some(child) = children.next() {
        let (twig, trunk) = if children.peek().is_some() { ("├─ ", "│  ") } else { ("└─ ", "   ") };
        lines.push([format!("{indent}{twig}{}", child.table), word(child.action), link(child)]);
        if matches!(child.action, Action::Archive | Action::Delete) && drawn.insert(&child.table) {
            branches(relations, &child.table, &format!("{indent}{trunk}"), drawn, lines);
        }
    }
}

fn link(relation: &PlannedRelation) -> String {
    let (columns, references) = (relation.columns.join(", "), relation.references.join(", "));
    let filter = relation.filter.as_ref().map(|filter| format!(" where {filter}")).unwrap_or_default();
    let origin = match (relation.listed, relation.foreign_key) {
        (false, _) => "  (not listed: follows from its foreign key)",
        (true, false) => "  (no foreign key)",
        (true, true) => "",
    };
    format!("{columns} → {}({references}){filter}{origin}", relation.parent)
}
