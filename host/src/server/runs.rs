//! Runs that a request started. They outlive it, and are polled.
//!
//! The ledger has their reports too, but not an erasure's receipt, nor what an operation does
//! after its last chunk. So a run is done when it is done here.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use rowvault::{Error, Progress, Receipt, Report, RunOptions};
use serde_json::json;
use tokio::sync::{Semaphore, watch};

use super::reply::{Problem, Reply, reply};
use super::{Service, lock};

const MOST_AT_ONCE: u32 = 8;
const MOST_REMEMBERED: usize = 100;

#[derive(Clone)]
pub enum Outcome {
    Running,
    Report(Report),
    Receipt(Receipt),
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

    fn remember(&self, run: &str, outcome: Outcome) {
        let mut outcomes = lock(&self.outcomes);
        outcomes.insert(run.to_owned(), outcome);
        let oldest = outcomes.iter().find(|(_, outcome)| !matches!(outcome, Outcome::Running));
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
    if service.stop.is_cancelled() {
        return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, "stopping", "the service is stopping"));
    }
    let Ok(place) = Arc::clone(&service.runs.places).try_acquire_owned() else {
        let message = format!("{MOST_AT_ONCE} requested runs are under way: wait for one, or cancel it");
        return Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, "busy", message));
    };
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
        let ended = tokio::spawn(work).await.unwrap_or_else(|panic| Err(anyhow::Error::from(panic).into()));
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
    let location = [(header::LOCATION, format!("/api/v1/runs/{run}"))];
    Ok((StatusCode::ACCEPTED, location, reply(json!({ "run": run }))?).into_response())
}
