//! A run's report, for people.

use std::collections::BTreeSet;

use anyhow::Result;
use rowvault::{Config, Count, Operation, Report, RuleReport, Stop, Tally};

use super::text::{Page, by_table, counted, elapsed, grid, number, word};
use super::{Context, output};
use crate::json::ReportJson;

/// A report, or the preview of one.
pub struct Summary<'a> {
    preview: bool,
    report: &'a Report,
    /// The rules that delete with no archive, of which "archived" would be a dangerous thing to say.
    purges: Vec<&'a str>,
}

impl<'a> Summary<'a> {
    pub fn new(report: &'a Report, preview: bool) -> Self {
        Self { preview, report, purges: Vec::new() }
    }

    pub fn with_purges_of(self, config: &'a Config) -> Self {
        Self { purges: config.rules.iter().filter(|rule| rule.purge).map(|rule| rule.name.as_str()).collect(), ..self }
    }

    pub fn show(&self, context: &Context) -> Result<()> {
        context.show(&ReportJson::new(self.report, self.preview), |page| {
            match (&self.report.rules[..], self.report.operation) {
                ([], Operation::Destroy) => page.line("No active rule has a retention, so nothing is due."),
                ([], _) => page.line("No rule is active. Name one, or set active = true on it."),
                _ => self.write(page),
            }
        })?;
        self.complain();
        Ok(())
    }

    pub fn write(&self, page: &mut Page) {
        self.write_rules(page);
        let (report, total) = (self.report, self.report.total());
        let verbs: BTreeSet<&str> = report.rules.iter().map(|rule| self.verb(rule)).collect();
        let (records, verb) = (counted(total.moved, "record"), Vec::from_iter(verbs).join(" or "));
        let mut line = match (self.preview, report.ended) {
            (false, Some(ended)) => format!("{records} {verb} in {}", elapsed(report.started, ended)),
            _ => format!("{records} would be {verb}"),
        };
        for (records, how) in [(total.kept_records(), "kept"), (total.failed_records(), "failed")] {
            if records > 0 {
                line += &format!(", {} {how}", number(records));
            }
        }
        page.gap();
        page.line(line + ".");
        self.write_stop(page);
    }

    pub fn write_stop(&self, page: &mut Page) {
        page.lines(self.report.stopped.and_then(why_it_stopped));
    }

    pub fn write_rules(&self, page: &mut Page) {
        for rule in &self.report.rules {
            let verb =
                if self.preview { format!("to {}", word(self.report.operation)) } else { self.verb(rule).into() };
            let account = account(&rule.tally, self.report.operation, &verb);
            let idle = (rule.already_running || rule.error.is_some()) && rule.tally == Tally::default();
            page.section(&rule.rule, account.into_iter().filter(|_| !idle).chain(remarks(rule)));
        }
    }

    /// Says on standard error what went wrong, for a log that has only that stream.
    pub fn complain(&self) {
        for rule in &self.report.rules {
            match (&rule.error, rule.tally.failed_records()) {
                (Some(error), _) => output::note(&format!("error: rule {} stopped: {error}", rule.rule)),
                (None, 0) => {}
                (None, failed) => {
                    output::note(&format!("error: rule {}: {} failed", rule.rule, counted(failed, "record")))
                }
            }
        }
    }

    fn verb(&self, rule: &RuleReport) -> &'static str {
        match self.report.operation {
            Operation::Archive if self.purges.contains(&rule.rule.as_str()) => "purged",
            Operation::Archive => "archived",
            Operation::Restore => "restored",
            Operation::Destroy => "destroyed",
            Operation::Erase => "erased",
            Operation::Compact => "merged",
        }
    }
}

/// What became of a rule's candidates, a line for each fate.
pub fn account(tally: &Tally, operation: Operation, verb: &str) -> Vec<String> {
    let rows = |label: &str, rows: String| if rows.is_empty() { rows } else { format!("{label}: {rows}") };
    let links = if operation == Operation::Restore { "links set again" } else { "links cleared" };
    let mut lines = vec![[number(tally.moved), verb.to_owned(), rows("rows", by_table(&tally.rows))]];
    let besides = [rows("rows deleted for good", by_table(&tally.deleted)), rows(links, by_table(&tally.links))];
    lines.extend(besides.into_iter().filter(|line| !line.is_empty()).map(|line| [String::new(), String::new(), line]));
    lines.extend(tally.kept.iter().map(|count| fate("kept", count)));
    lines.extend(tally.failed.iter().map(|count| fate("failed", count)));
    if tally.gone > 0 {
        lines.push([number(tally.gone), "gone".to_owned(), "removed by someone else before their turn".to_owned()]);
    }
    grid("r", lines)
}

pub fn fate(how: &str, count: &Count) -> [String; 3] {
    [number(count.records), how.to_owned(), count.reason.message.clone()]
}

fn remarks(rule: &RuleReport) -> impl Iterator<Item = String> {
    let running = rule.already_running.then(|| match rule.tally == Tally::default() {
        true => "already running in another process, so it was left alone".to_owned(),
        false => "another node's run has the rule; this is the share of this node".to_owned(),
    });
    let overdue = (rule.overdue_chunks > 0).then(|| {
        format!("warning: {} ran past glide.db.archive.chunk.max.process.time", counted(rule.overdue_chunks, "chunk"))
    });
    let warnings = rule.warnings.iter().map(|warning| format!("warning: {warning}"));
    running.into_iter().chain(overdue).chain(warnings).chain(rule.error.iter().map(|error| format!("stopped: {error}")))
}

fn why_it_stopped(stop: Stop) -> Option<&'static str> {
    Some(match stop {
        Stop::Finished => return None,
        Stop::PassLimit => "Stopped after one pass. The next one goes on from there.",
        Stop::TimeLimit => "Stopped at the time limit. Run it again for the rest.",
        Stop::OutsideWindow => "Stopped outside limits.window. Run it again within those hours.",
        Stop::Cancelled => "Cancelled. Run it again for the rest.",
        Stop::Interrupted | Stop::Crashed => "Interrupted. Run it again for the rest.",
    })
}
