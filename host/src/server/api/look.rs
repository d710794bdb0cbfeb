//! How things stand. Nothing here changes anything.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Extension;
use axum::extract::State;
use jiff::Timestamp;
use rowvault::config::{Action, Rule};
use rowvault::{Archiver, AuditFilter, Error, Status};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Caller, LARGEST_PAGE, Limit, Shared};
use crate::server::lock;
use crate::server::reply::{Body, Parameters, Reply, reply};
use crate::server::runs::{Outcome, inquire};
use crate::server::scheduler::Duty;

const THROUGHPUT_SPAN: Duration = Duration::from_secs(24 * 3600);
const MOST_THROUGHPUT_PAGES: usize = 50;

pub async fn token(Extension(token): Caller) -> Reply {
    reply(token)
}

pub async fn status(State(service): Shared) -> Reply {
    let (counted, counted_at) = service.status().await?;
    let mut status = json!(Status { runs: service.archiver().runs().await?, ..Status::clone(&counted) });
    status["counted_at"] = json!(counted_at);
    reply(status)
}

/// Leaves out `where` and the plugins' settings, which can come from the environment and be secret.
pub async fn rules(State(service): Shared) -> Reply {
    let describe = |rule: &Rule| {
        let archived = rule.related.iter().filter(|relation| relation.action == Action::Archive);
        json!({
            "rule": rule.name,
            "table": rule.table,
            "active": rule.active,
            "purge": rule.purge,
            "related": archived.map(|relation| &relation.table).collect::<Vec<_>>(),
            "retention": rule.retention.as_ref().map(|kept| json!({ "for": kept.period, "from": kept.from })),
            "drain": rule.drain,
            "schedule": rule.schedule.to_string(),
            "ticks": service.timetable.get(&rule.name, Duty::Archive),
            "destroy_schedule": rule.destroy_schedule.as_ref().map(ToString::to_string),
            "destroy_ticks": service.timetable.get(&rule.name, Duty::Destroy),
        })
    };
    let rules: Vec<_> = service.archiver().config().rules.iter().map(describe).collect();
    reply(json!({ "rules": rules, "reload_error": *lock(&service.reload_error) }))
}

/// Records by the minute. It comes from the audit log, so it has the work of every node and command.
#[derive(Serialize)]
pub struct Throughput {
    /// A day ago, or later if the log has too many entries to read.
    since: Timestamp,
    minutes: Vec<serde_json::Value>,
}

pub async fn throughput(State(service): Shared) -> Reply {
    reply(&*service.throughput.get(count_throughput(service.archiver())).await?.0)
}

async fn count_throughput(archiver: Archiver) -> Result<Throughput, Error> {
    let mut since = Timestamp::now() - THROUGHPUT_SPAN;
    let (mut sums, mut filter) =
        (BTreeMap::<_, u64>::new(), AuditFilter { before: Some(i64::MAX), ..Default::default() });
    for page in 1..=MOST_THROUGHPUT_PAGES {
        // Time has no index, so `since` in the filter would have the database read the whole log.
        let entries = archiver.log(&filter, LARGEST_PAGE).await?;
        for entry in entries.iter().filter(|entry| entry.time >= since && entry.counts.records > 0) {
            let minute = Timestamp::from_second(entry.time.as_second() / 60 * 60).unwrap_or(entry.time);
            *sums.entry((minute, entry.subject.clone(), entry.action.clone())).or_default() += entry.counts.records;
        }
        let Some(last) = entries.get(LARGEST_PAGE - 1).filter(|last| last.time >= since) else { break };
        filter.before = Some(last.id);
        if page == MOST_THROUGHPUT_PAGES {
            since = last.time;
        }
    }
    let minutes = sums.into_iter().map(
        |((time, rule, action), records)| json!({ "time": time, "rule": rule, "action": action, "records": records }),
    );
    Ok(Throughput { since, minutes: minutes.collect() })
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    rules: Vec<String>,
}

pub async fn plan(State(service): Shared, Body(only): Body<Rules>) -> Reply {
    let archiver = service.archiver();
    inquire(service, async move { archiver.plan(&only.rules).await.map(Outcome::Plan) })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}

pub async fn verify(State(service): Shared, _: Body<Nothing>) -> Reply {
    let archiver = service.archiver();
    inquire(service, async move { archiver.verify().await.map(Outcome::Verification) })
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Entries {
    subject: Option<String>,
    action: Option<String>,
    actor: Option<String>,
    run: Option<String>,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    after: Option<i64>,
    before: Option<i64>,
    limit: Limit,
}

/// Newest first, unless it goes on `after` an id.
pub async fn log(State(service): Shared, Parameters(wanted): Parameters<Entries>) -> Reply {
    let Entries { subject, action, actor, run, since, until, after, before, limit: Limit(limit) } = wanted;
    let before = before.or(after.is_none().then_some(i64::MAX));
    let filter = AuditFilter { subject, action, actor, run, since, until, after: after.unwrap_or(0), before };
    let mut entries = service.archiver().log(&filter, limit + 1).await?;
    let more = entries.len() > limit;
    entries.truncate(limit);
    reply(json!({ "entries": entries, "more": more }))
}
