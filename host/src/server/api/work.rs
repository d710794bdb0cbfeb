//! The operations that move records, and their previews. Each starts a run to poll. Adopting a store is done at once.

use axum::Extension;
use axum::extract::State;
use rowvault::{Destruction, Erasure, Period, Restoration, RunOptions, Selection};
use serde::Deserialize;
use serde_json::json;

use super::{Caller, Reason, Shared, required_selection, selection};
use crate::server::reply::{Body, Problem, Reply, Segments, reply};
use crate::server::runs::{Outcome, inquire, start};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Run {
    rules: Vec<String>,
    once: bool,
    #[serde(rename = "for")]
    time_limit: Option<Period>,
    reason: Reason,
}

pub async fn run(State(service): Shared, Extension(token): Caller, Body(request): Body<Run>) -> Reply {
    let (archiver, Run { rules, once, time_limit, reason }) = (service.archiver_for(&token), request);
    let time_limit = time_limit.as_ref().map(Period::duration);
    start(&service, "archive", reason.0, |options| async move {
        archiver.run(&rules, &RunOptions { once, time_limit, ..options }).await.map(Outcome::Report)
    })
    .await
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Compact {
    rules: Vec<String>,
    reason: Reason,
}

pub async fn compact(State(service): Shared, Extension(token): Caller, Body(request): Body<Compact>) -> Reply {
    let (archiver, Compact { rules, reason }) = (service.archiver_for(&token), request);
    start(&service, "compact", reason.0, |options| async move {
        archiver.compact(&rules, &options).await.map(Outcome::Report)
    })
    .await
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Restore {
    keys: Option<Vec<String>>,
    query: Option<String>,
    record: Option<i64>,
    run: Option<String>,
    all: bool,
    reason: Reason,
}

pub async fn restore(
    State(service): Shared,
    Extension(token): Caller,
    Segments(rule): Segments<String>,
    Body(request): Body<Restore>,
) -> Reply {
    let which = match (selection(request.keys, request.query)?, request.record, request.run, request.all) {
        (Some(selection), None, None, false) => Restoration::Selected(selection),
        (None, Some(record), None, false) => Restoration::Record(record),
        (None, None, Some(run), false) => Restoration::Run(run),
        (None, None, None, true) => Restoration::Selected(Selection::All),
        _ => return Err(Problem::bad_request(r#"give one of "keys", "query", "record", "run" and "all""#)),
    };
    let archiver = service.archiver_for(&token);
    start(&service, "restore", request.reason.0, |options| async move {
        archiver.restore(&rule, &which, &options).await.map(Outcome::Report)
    })
    .await
}

/// A preview takes the same body, so that what is confirmed is what was previewed.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Destroy {
    rules: Vec<String>,
    shorten: bool,
    confirm: String,
    reason: Reason,
}

impl Destroy {
    fn which(&self) -> Destruction {
        Destruction { rules: self.rules.clone(), shorten: self.shorten }
    }
}

pub async fn preview_destroy(State(service): Shared, Body(request): Body<Destroy>) -> Reply {
    let (archiver, which) = (service.archiver(), request.which());
    inquire(service, async move { archiver.preview_destroy(&which).await.map(Outcome::Report) })
}

pub async fn destroy(State(service): Shared, Extension(token): Caller, Body(request): Body<Destroy>) -> Reply {
    confirmed(&request.confirm, "destroy")?;
    let (archiver, which) = (service.archiver_for(&token), request.which());
    start(&service, "destroy", request.reason.0, |options| async move {
        archiver.destroy(&which, &options).await.map(Outcome::Report)
    })
    .await
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Erase {
    rules: Vec<String>,
    table: Option<String>,
    keys: Option<Vec<String>>,
    query: Option<String>,
    override_retention: bool,
    confirm: String,
    reason: Reason,
}

impl Erase {
    fn which(&self) -> Result<Erasure, Problem> {
        Ok(Erasure {
            rules: self.rules.clone(),
            table: self.table.clone(),
            selection: required_selection(self.keys.clone(), self.query.clone())?,
            override_retention: self.override_retention,
        })
    }
}

pub async fn preview_erase(State(service): Shared, Body(request): Body<Erase>) -> Reply {
    let (archiver, which) = (service.archiver(), request.which()?);
    inquire(service, async move { archiver.preview_erase(&which).await.map(Outcome::Receipt) })
}

pub async fn erase(State(service): Shared, Extension(token): Caller, Body(request): Body<Erase>) -> Reply {
    confirmed(&request.confirm, "erase")?;
    let (archiver, which) = (service.archiver_for(&token), request.which()?);
    start(&service, "erase", request.reason.0, |options| async move {
        archiver.erase(&which, &options).await.map(Outcome::Receipt)
    })
    .await
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Adopt {
    confirm: String,
    reason: Reason,
}

pub async fn adopt(State(service): Shared, Extension(token): Caller, Body(request): Body<Adopt>) -> Reply {
    if request.confirm != "adopt" {
        return Err(Problem::bad_request(
            "this shuts the stores' present owner out: unless that database is still in use, send \"confirm\": \"adopt\"",
        ));
    }
    let adopted = service.archiver_for(&token).adopt(request.reason.0.as_deref()).await?;
    service.changed();
    reply(json!({ "adopted": adopted }))
}

fn confirmed(given: &str, word: &str) -> Result<(), Problem> {
    if given == word {
        return Ok(());
    }
    Err(Problem::bad_request(format!(
        "this cannot be undone: look at /api/v1/{word}/preview, then send the same with \"confirm\": \"{word}\""
    )))
}
