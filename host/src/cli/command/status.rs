//! `rowvault status`.

use anyhow::Result;
use rowvault::{Report, RuleStatus};

use crate::cli::text::{Page, elapsed, moment, number, table, word};
use crate::cli::{Context, Exit};

/// Ended runs beyond these are in the JSON only.
const RECENT_RUNS: usize = 5;

/// Show each rule's backlog and archive, and the recent runs
#[derive(clap::Args)]
pub struct Status;

impl Status {
    pub async fn execute(&self, context: &Context) -> Result<Exit> {
        let status = context.open().await?.status().await?;
        context.show(&status, |page| {
            write_rules(page, &status.rules);
            write_runs(page, &status.runs);
            if status.paused {
                page.section("Paused: every run waits at its next chunk. To go on:", [context.suggest(&["resume"])]);
            }
        })?;
        Ok(Exit::done_if(status.rules.iter().all(|rule| rule.error.is_none())))
    }
}

fn write_rules(page: &mut Page, rules: &[RuleStatus]) {
    if rules.is_empty() {
        return page.line("The configuration has no rules.");
    }
    let headings = ["rule", "table", "backlog", "archived", "due", "held", "restored", "destroyed", ""];
    let row = |rule: &RuleStatus| {
        let [backlog, archived, due, held, restored, destroyed] =
            [rule.backlog, rule.archived, rule.due, rule.held, rule.restored, rule.destroyed].map(number);
        let remark = if rule.active { "" } else { "inactive" }.to_owned();
        [rule.rule.clone(), rule.table.clone(), backlog, archived, due, held, restored, destroyed, remark]
    };
    page.lines(table("llrrrrrr", headings, rules.iter().map(row)));
    let errors = rules.iter().filter_map(|rule| Some(format!("{}: {}", rule.rule, rule.error.as_ref()?)));
    page.section("Not all could be counted:", errors);
}

fn write_runs(page: &mut Page, runs: &[Report]) {
    if runs.is_empty() {
        return;
    }
    let row = |(_, run): (usize, &Report)| {
        let total = run.total();
        let [moved, kept, failed] = [total.moved, total.kept_records(), total.failed_records()].map(number);
        let took = run.ended.map(|ended| elapsed(run.started, ended)).unwrap_or_default();
        let mut state = run.stopped.map_or("running".to_owned(), |stop| word(stop).replace('_', " "));
        if !run.succeeded() {
            state += ", with errors";
        }
        [run.run.clone(), word(run.operation), moment(run.started), took, moved, kept, failed, state]
    };
    let shown = runs.iter().enumerate().filter(|(n, run)| *n < RECENT_RUNS || run.stopped.is_none());
    let headings = ["run", "operation", "started (UTC)", "took", "records", "kept", "failed", "state"];
    page.gap();
    page.lines(table("lllrrrr", headings, shown.map(row)));
}
