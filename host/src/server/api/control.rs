//! Watching and steering runs, whichever process they are in.

use axum::Extension;
use axum::extract::State;
use rowvault::{ChunkState, Receipt};
use serde::Deserialize;
use serde_json::json;

use super::{Caller, Limit, Reason, Shared};
use crate::json::{ReceiptJson, ReportJson, describe};
use crate::server::reply::{Body, Parameters, Problem, Reply, Segments, reply};
use crate::server::runs::Outcome;

pub async fn runs(State(service): Shared) -> Reply {
    let runs = service.archiver().runs().await?;
    reply(json!({ "runs": runs.iter().map(|report| ReportJson::new(report, false)).collect::<Vec<_>>() }))
}

pub async fn run(State(service): Shared, Segments(run): Segments<String>) -> Reply {
    let inquiry = service.inquiries.outcome(&run);
    let (preview, outcome) = (inquiry.is_some(), inquiry.or_else(|| service.runs.outcome(&run)));
    let report = match &outcome {
        Some(Outcome::Report(report) | Outcome::Receipt(Receipt { report, .. })) => Some(report.clone()),
        _ if preview => None,
        _ => service.archiver().runs().await?.into_iter().find(|report| report.run == run),
    };
    let done = match (&outcome, &report) {
        (Some(outcome), _) => !matches!(outcome, Outcome::Running | Outcome::Inquiring(_)),
        (None, Some(report)) => report.stopped.is_some(),
        (None, None) => {
            return Err(Problem::not_found(format!("no recent run is {run:?}: older ones are in the audit log")));
        }
    };
    let report = report.as_ref().map(|report| ReportJson::new(report, preview));
    let mut answer = json!({
        "run": run, "done": done, "report": report, "receipt": null, "plan": null, "verification": null, "error": null,
    });
    match outcome {
        Some(Outcome::Receipt(receipt)) => answer["receipt"] = json!(ReceiptJson::new(&receipt, preview)),
        Some(Outcome::Plan(rules)) => answer["plan"] = json!({ "rules": rules }),
        Some(Outcome::Verification(found)) => answer["verification"] = json!(found),
        Some(Outcome::Failed(error)) => answer["error"] = describe(&error.into()),
        _ => {}
    }
    reply(answer)
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Chunks {
    state: Option<ChunkState>,
    offset: usize,
    limit: Limit,
}

pub async fn chunks(
    State(service): Shared,
    Segments(run): Segments<String>,
    Parameters(only): Parameters<Chunks>,
) -> Reply {
    let mut chunks = service.archiver().chunks().await?;
    chunks.retain(|chunk| chunk.run == run && only.state.is_none_or(|state| state == chunk.state));
    let rest = chunks.get(only.offset..).unwrap_or_default();
    reply(json!({ "chunks": rest[..rest.len().min(only.limit.0)], "more": rest.len() > only.limit.0 }))
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Why {
    reason: Reason,
}

pub async fn cancel(
    State(service): Shared,
    Extension(token): Caller,
    Segments(run): Segments<String>,
    Body(why): Body<Why>,
) -> Reply {
    match service.inquiries.outcome(&run) {
        Some(Outcome::Inquiring(inquiry)) => inquiry.cancel(),
        _ => service.archiver_for(&token).cancel(&run, why.reason.0.as_deref()).await?,
    }
    reply(json!({ "cancelled": run }))
}

pub async fn pause(State(service): Shared, Extension(token): Caller, Body(why): Body<Why>) -> Reply {
    service.archiver_for(&token).pause(why.reason.0.as_deref()).await?;
    service.changed();
    reply(json!({ "paused": true }))
}

pub async fn resume(State(service): Shared, Extension(token): Caller, Body(why): Body<Why>) -> Reply {
    service.archiver_for(&token).resume(why.reason.0.as_deref()).await?;
    service.changed();
    reply(json!({ "paused": false }))
}
