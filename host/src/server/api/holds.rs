//! Legal holds.

use axum::Extension;
use axum::extract::State;
use serde::Deserialize;
use serde_json::json;

use super::{Caller, Reason, Shared, required_selection};
use crate::server::reply::{Body, Reply, reply};

pub async fn list(State(service): Shared) -> Reply {
    reply(json!({ "holds": service.archiver().holds().await? }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Add {
    name: String,
    table: String,
    keys: Option<Vec<String>>,
    query: Option<String>,
    #[serde(default)]
    reason: Reason,
}

pub async fn add(State(service): Shared, Extension(token): Caller, Body(hold): Body<Add>) -> Reply {
    let (selection, reason) = (required_selection(hold.keys, hold.query)?, hold.reason.0.as_deref());
    let coverage = service.archiver_for(&token).add_hold(&hold.name, &hold.table, &selection, reason).await?;
    service.changed();
    reply(coverage)
}

/// The name is in the body, as it may be any text, and a path cannot hold `..`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Release {
    name: String,
    #[serde(default)]
    reason: Reason,
}

pub async fn release(State(service): Shared, Extension(token): Caller, Body(hold): Body<Release>) -> Reply {
    service.archiver_for(&token).release_hold(&hold.name, hold.reason.0.as_deref()).await?;
    service.changed();
    reply(json!({ "released": hold.name }))
}
