//! Runs that a request started. They outlive it, and are polled.
//!
//! The ledger has their reports too, but not an erasure's receipt, nor what an operation does
//! after its last chunk. So a run is done when it is done here.
//!
//! An *inquiry* is a run that changes nothing: a plan, a preview or a verification. It is in no ledger.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use rowvault::{CancellationToken, Error, ErrorKind, Plan, Progress, Receipt, Report, RunOptions, Verification};
use serde_json::json;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use super::reply::{Problem, Reply, reply};
use super::{Service, lock};

const MOST_AT_ONCE: u32 = 8;
const MOST_REMEMBERED: usize = 100;
/// An inquiry's answer goes stale, and can name keys that are then erased.
const ANSWER_LIFE: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub enum Outcome {
    Running,
    /// An inquiry under way, which nothing in the database can cancel.
    Inquiring(CancellationToken),
    Report(Report),
    Receipt(Receipt),
    Plan(Vec<Plan>),
    Verification(Verification),
    Failed(Error),
}

pub struct Runs {
    /// By id, which sorts by time.
    outcomes: Mutex<BTreeMap<String, Outcome>>,
    places: Arc<Semaphore>,
}

impl Default for Runs {
    fn default() -> Self {
        Self { outcomes: Mutex::default(), places: Arc::new(Semaphore::new(MOST_AT_ONCE as usize)) }
    }
}

impl Runs {
    pub fn outcome(&self, run: &str) -> Option<Outcome> {
        lock(&self.outcomes).get(run).cloned()
    }

    /// Waits for all to end, and lets no more start.
    pub async fn close(&self) {
        let _all = self.places.acquire_many(MOST_AT_ONCE).await;
        self.places.close();
    }

    fn take_place(&self, stop: &CancellationToken, what: &str) -> Result<OwnedSemaphorePermit, Problem> {
        if stop.is_cancelled() {
            return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, "stopping", "the service is stopping"));
        }
        Arc::clone(&self.places).try_acquire_owned().map_err(|_| {
            let message = format!("{MOST_AT_ONCE} {what} are under way: wait for one, or cancel it");
            Problem::new(StatusCode::TOO_MANY_REQUESTS, "busy", message)
        })
    }

    fn remember(&self, run: &str, outcome: Outcome) {
        let mut outcomes = lock(&self.outcomes);
        outcomes.insert(run.to_owned(), outcome);
        let oldest = outcomes.iter().find(|(_, outcome)| !matches!(outcome, Outcome::Running | Outcome::Inquiring(_)));
        if let Some(oldest) = oldest.map(|(run, _)| run.clone()).filter(|_| outcomes.len() > MOST_REMEMBERED) {
            outcomes.remove(&oldest);
        }
    }
}

/// Starts `work`, and answers with its id as soon as it has one, or with why it could not start.
pub async fn start<F>(
    service: &Arc<Service>,
    operation: &'static str,
    reason: Option<String>,
    work: impl FnOnce(RunOptions) -> F,
) -> Reply
where
    F: Future<Output = Result<Outcome, Error>> + Send + 'static,
{
    let place = service.runs.take_place(&service.stop, "requested runs")?;
    let (announce, mut id) = watch::channel(None::<String>);
    let (listener, count) = (Arc::clone(service), service.counters.listener(operation));
    let progress = Arc::new(move |progress: Progress| {
        if let Progress::Started { run } = &progress {
            listener.runs.remember(run, Outcome::Running);
            announce.send_replace(Some(run.clone()));
        }
        count(progress);
    });
    let work =
        work(RunOptions { reason, cancel: service.stop.clone(), progress: Some(progress), ..Default::default() });

    let (service, started) = (Arc::clone(service), id.clone());
    let task = tokio::spawn(async move {
        let _place = place;
        let ended = contain(work).await;
        service.changed();
        let run = match (started.borrow().clone(), &ended) {
            (Some(run), _) => run,
            (None, Ok(Outcome::Report(report) | Outcome::Receipt(Receipt { report, .. }))) => report.run.clone(),
            (None, _) => return ended.map(|_| String::new()),
        };
        service.runs.remember(&run, ended.unwrap_or_else(Outcome::Failed));
        Ok(run)
    });
    let announced = id.wait_for(Option::is_some).await.ok().and_then(|run| run.clone());
    let run = match announced {
        Some(run) => run,
        None => task.await??,
    };
    accepted(&run)
}

/// Starts an inquiry, and answers with its id. Any token may, so inquiries have places and a memory of their own.
pub fn inquire(service: Arc<Service>, work: impl Future<Output = Result<Outcome, Error>> + Send + 'static) -> Reply {
    let place = service.inquiries.take_place(&service.stop, "plans, previews and verifications")?;
    let (run, cancel) = (rowvault::new_run_id(), service.stop.child_token());
    service.inquiries.remember(&run, Outcome::Inquiring(cancel.clone()));
    let answer = accepted(&run);
    tokio::spawn(async move {
        let cancelled = || Err(ErrorKind::Other.error("it was cancelled").into());
        let ended = contain(async move { cancel.run_until_cancelled(work).await.unwrap_or_else(cancelled) }).await;
        drop(place);
        service.inquiries.remember(&run, ended.unwrap_or_else(Outcome::Failed));
        tokio::time::sleep(ANSWER_LIFE).await;
        lock(&service.inquiries.outcomes).remove(&run);
    });
    answer
}

/// Turns a panic into an error.
async fn contain(work: impl Future<Output = Result<Outcome, Error>> + Send + 'static) -> Result<Outcome, Error> {
    tokio::spawn(work).await.unwrap_or_else(|panic| Err(anyhow::Error::from(panic).into()))
}

fn accepted(run: &str) -> Reply {
    let location = [(header::LOCATION, format!("/api/v1/runs/{run}"))];
    Ok((StatusCode::ACCEPTED, location, reply(json!({ "run": run }))?).into_response())
}
