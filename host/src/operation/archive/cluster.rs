//! Archiving as one node of several: helping with another node's run, and taking over from one that is gone.
//!
//! A helper works under the run's id and its "now", so its records belong to that run in the catalog and the audit
//! log. Its moves check everything again like any other, so nothing that a ledger says can move a wrong record.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::setup::{check, fingerprint, produce};
use super::{Mover, Recipe};
use crate::catalog::Catalog;
use crate::engine::RunOptions;
use crate::ledger::Offer;
use crate::model::{Operation, Report, RuleReport, Stop};
use crate::operation::errand::{Agenda, Errand};

/// How often a node looks for runs to help with.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);

/// Archives by the named rules, or by all active ones. Those that another node is producing for are seen through
/// with that node, or after it.
pub async fn run(errand: &Arc<Errand>, names: &[String], options: &RunOptions) -> Result<Report> {
    let started = Instant::now();
    let mut report = produce(errand, names, options).await?;
    if errand.context.engine.is_shared() {
        let remaining = || RunOptions {
            time_limit: options.time_limit.map(|limit| limit.saturating_sub(started.elapsed())),
            ..options.clone()
        };
        if let Err(error) = see_through(errand, &mut report, remaining).await {
            for rule in report.rules.iter_mut().filter(|rule| rule.already_running) {
                rule.error.get_or_insert_with(|| format!("{error:#}"));
            }
        }
    }
    Ok(report)
}

async fn see_through(errand: &Errand, report: &mut Report, options: impl Fn() -> RunOptions) -> Result<()> {
    let mut pending = names(report, |rule| rule.already_running);
    while !pending.is_empty() && matches!(report.stopped, Some(Stop::Finished | Stop::PassLimit)) {
        let offers = errand.context.engine.offers(Operation::Archive).await?;
        let free = match offers.iter().find(|offer| offer.rules.iter().any(|rule| pending.contains(rule))) {
            None => std::mem::take(&mut pending),
            Some(offer) => {
                let rules: Vec<_> = pending.extract_if(.., |rule| offer.rules.contains(rule)).collect();
                if errand.context.engine.is_producing(&offer.run) {
                    continue;
                }
                let Share { report: mut share, fate } = help(errand, offer, &rules, &options()).await?;
                let goes_on = match fate {
                    None | Some(Stop::Finished | Stop::Cancelled) => false,
                    Some(Stop::PassLimit) => !options().once,
                    Some(_) => true,
                };
                let free = names(&share, |rule| goes_on && !rule.already_running);
                share.stopped = fate.filter(|_| !goes_on).or(share.stopped);
                share.rules.iter_mut().for_each(|rule| rule.already_running = true);
                absorb(report, share);
                free
            }
        };
        if !free.is_empty() {
            let own = produce(&errand.anew(), &free, &options()).await?;
            pending.extend(names(&own, |rule| rule.already_running));
            report.run.clone_from(&own.run);
            absorb(report, own);
        }
    }
    Ok(())
}

/// Helps with each run that other nodes start, once, until it is cancelled. Where one crashes, it takes over.
pub async fn assist(errand: &Errand, options: &RunOptions) {
    let engine = &errand.context.engine;
    let (mut seen, mut helping, mut warned) = (HashSet::new(), FuturesUnordered::new(), false);
    while engine.is_shared() {
        let look = options.cancel.run_until_cancelled(async {
            tokio::time::sleep(LOOK_INTERVAL).await;
            engine.offers(Operation::Archive).await
        });
        let mut look = std::pin::pin!(look);
        let offers = loop {
            tokio::select! {
                offers = &mut look => break offers,
                Some(()) = helping.next() => {}
            }
        };
        match offers {
            None => break,
            Some(Err(error)) if !std::mem::replace(&mut warned, true) => tracing::warn!("{error:#}"),
            Some(Err(_)) => {}
            Some(Ok(offers)) => {
                let before = std::mem::replace(&mut seen, offers.iter().map(|offer| offer.run.clone()).collect());
                let new = offers.into_iter().filter(|offer| !before.contains(&offer.run));
                helping.extend(new.filter(|offer| !engine.is_producing(&offer.run)).map(|offer| async move {
                    if let Err(error) = stand_by(errand, &offer, options).await {
                        tracing::warn!("cannot help with run {}: {error:#}", offer.run);
                    }
                }));
                warned = false;
            }
        }
    }
    while helping.next().await.is_some() {}
}

async fn stand_by(errand: &Errand, offer: &Offer, options: &RunOptions) -> Result<()> {
    let reason = offer.terms.reason.clone();
    let options = RunOptions { once: !offer.terms.drains, reason, time_limit: None, ..options.clone() };
    let Share { mut report, fate } = help(errand, offer, &offer.rules, &options).await?;
    let is_active = |name: &str| errand.rule(name).is_ok_and(|rule| rule.active);
    let orphans = names(&report, |rule| !rule.already_running && is_active(&rule.rule));
    if fate == Some(Stop::Crashed) && !orphans.is_empty() {
        tracing::info!("run {} has lost its producer", offer.run);
        absorb(&mut report, run(&errand.anew(), &orphans, &options).await?);
    }
    for RuleReport { rule, error, .. } in &report.rules {
        error.iter().for_each(|error| tracing::warn!("rule {rule} stopped on this node: {error}"));
    }
    Ok(())
}

/// This node's part in another's run.
struct Share {
    /// A rule that it left alone is `already_running`.
    report: Report,
    /// Why the run itself stopped, if this node stayed until then. One that lost its rules counts as crashed.
    fate: Option<Stop>,
}

/// Works on the offered run until it ends.
async fn help(errand: &Errand, offer: &Offer, rules: &[String], options: &RunOptions) -> Result<Share> {
    let errand = errand.joining(offer);
    let catalog = Catalog::find(errand.database()).await?.map(Arc::new);
    let (mut agenda, mut declined) = (Agenda::new(Operation::Archive), Vec::new());
    for name in rules {
        match (alike(&errand, offer, name, catalog.as_deref()).await, &catalog) {
            (Ok(Some(recipes)), Some(catalog)) => {
                tracing::info!("rule {name}: this node helps with run {}", offer.run);
                let mut movers = Vec::new();
                for recipe in recipes {
                    movers.push(Mover::new(&errand, catalog, recipe).await?);
                }
                agenda.add(name, Ok((movers, Vec::new())))?;
            }
            (Err(error), _) => agenda.add::<Mover>(name, Err(error))?,
            _ => {
                let mut warnings = Vec::new();
                if offer.terms.keep_keys && offer.terms.fingerprints.contains_key(name) {
                    let warning = format!(
                        "this node takes no chunks of run {}: the rule, its plugins, its store, the database or the \
                         version of rowvault differ from the run's",
                        offer.run
                    );
                    tracing::warn!("rule {name}: {warning}");
                    warnings.push(warning);
                }
                declined.push(RuleReport { rule: name.clone(), already_running: true, warnings, ..Default::default() });
            }
        }
    }
    let joins = !agenda.jobs.is_empty();
    let mut report = errand.help(agenda, catalog.as_ref(), options).await?;
    let mut fate = None;
    if joins && report.stopped == Some(Stop::Finished) && report.rules.iter().any(|rule| rule.error.is_none()) {
        let kept_rules =
            |run: &Report| run.rules.iter().all(|rule| !rule.already_running || !rules.contains(&rule.rule));
        let run = errand.context.engine.runs().await?.into_iter().find(|run| run.run == offer.run);
        fate = Some(run.filter(kept_rules).and_then(|run| run.stopped).unwrap_or(Stop::Crashed));
    }
    report.rules.extend(declined);
    Ok(Share { report, fate })
}

/// This node's recipes for a rule, if they are those of the offered run.
async fn alike(errand: &Errand, offer: &Offer, name: &str, catalog: Option<&Catalog>) -> Result<Option<Vec<Recipe>>> {
    let offered = offer.terms.fingerprints.get(name).filter(|_| offer.terms.keep_keys);
    let (Ok(rule), Some(catalog), Some(offered)) = (errand.rule(name), catalog, offered) else { return Ok(None) };
    let recipes = check(errand, rule, Some(catalog)).await?;
    Ok((fingerprint(errand, catalog, &recipes).await? == *offered).then_some(recipes))
}

/// The rules that pass `test` and that no error has stopped.
fn names(report: &Report, test: impl Fn(&RuleReport) -> bool) -> Vec<String> {
    report.rules.iter().filter(|rule| rule.error.is_none() && test(rule)).map(|rule| rule.rule.clone()).collect()
}

/// Adds a later part of the same command.
fn absorb(report: &mut Report, part: Report) {
    report.ended = Some(jiff::Timestamp::now());
    report.stopped = part.stopped.filter(|stop| *stop != Stop::Finished).or(report.stopped);
    for more in part.rules {
        let Some(rule) = report.rules.iter_mut().find(|rule| rule.rule == more.rule) else { continue };
        rule.tally.add(&more.tally);
        rule.queued += more.queued;
        rule.chunks += more.chunks;
        rule.overdue_chunks += more.overdue_chunks;
        (rule.already_running, rule.error) = (more.already_running, more.error);
        let new: Vec<_> = more.warnings.into_iter().filter(|warning| !rule.warnings.contains(warning)).collect();
        rule.warnings.extend(new);
    }
}
