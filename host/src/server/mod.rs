//! `rowvault serve`: schedules, the HTTP API, metrics and the console, all through [`Archiver`].
//!
//! The service keeps nothing that matters. What it remembers between requests is for display, and
//! stopping it at any moment is as safe as stopping `rowvault run`.

mod api;
mod cache;
mod console;
mod guard;
mod metrics;
mod reload;
mod reply;
mod routes;
mod runs;
mod scheduler;
pub mod tokens;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context as _, Result};
use rowvault::{Archiver, CancellationToken, Error, Status};
use tokio::net::TcpListener;

use self::api::Throughput;
use self::cache::{Cache, Counted};
use self::guard::Guard;
use self::metrics::Counters;
pub use self::reload::Source;
use self::runs::Runs;
use self::scheduler::Timetable;
use self::tokens::Tokens;

/// How long open connections get, once the runs have ended.
const LAST_ANSWERS: Duration = Duration::from_secs(3);

pub struct Options {
    pub listen: SocketAddr,
    /// Names that the `Host` header may have, besides those of loopback.
    pub hosts: Vec<String>,
    pub tokens: Tokens,
}

/// What the scheduler and the requests share.
struct Service {
    /// Replaced when the configuration changes. Work under way keeps the one that it started with.
    archiver: Mutex<Archiver>,
    /// Why the file is not the configuration in force.
    reload_error: Mutex<Option<String>>,
    timetable: Timetable,
    runs: Runs,
    inquiries: Runs,
    counters: Arc<Counters>,
    status: Cache<Status>,
    throughput: Cache<Throughput>,
    stop: CancellationToken,
}

impl Service {
    fn archiver(&self) -> Archiver {
        lock(&self.archiver).clone()
    }

    async fn status(&self) -> Result<Counted<Status>, Error> {
        self.status.get(async { self.archiver().counts().await }).await
    }

    /// Whoever has just changed something must not be shown the counts from before.
    fn changed(&self) {
        self.status.expire();
        self.throughput.expire();
    }
}

/// Serves until `stop` is cancelled and the chunks under way are finished.
pub async fn serve(mut source: Source, options: Options, stop: CancellationToken) -> Result<()> {
    let Options { listen, hosts, tokens } = options;
    let listener = TcpListener::bind(listen).await;
    let listener = listener.with_context(|| format!("cannot listen on {listen} (--listen takes another address)"))?;
    let Some(archiver) = stop.run_until_cancelled(source.open()).await else { return Ok(()) };
    let service = Arc::new(Service {
        archiver: Mutex::new(archiver?),
        reload_error: Mutex::default(),
        timetable: Timetable::default(),
        runs: Runs::default(),
        inquiries: Runs::default(),
        counters: Arc::default(),
        status: Cache::default(),
        throughput: Cache::default(),
        stop,
    });
    if let Some(file) = tokens.add_first()? {
        tracing::info!("made the first token, named admin: it is in {}", file.display());
    }
    if !listen.ip().is_loopback() {
        tracing::warn!("this is plain HTTP beyond loopback: put a proxy with TLS in front of it");
    }
    tracing::info!("listening on http://{}", listener.local_addr()?);

    let app = routes::router(Arc::clone(&service), Guard::new(tokens, listen, hosts));
    let close = CancellationToken::new();
    let http = axum::serve(listener, app).with_graceful_shutdown(close.clone().cancelled_owned());
    let http = tokio::spawn(http.into_future());

    let mut schedules = scheduler::start(&service, Vec::new());
    while let Some(archiver) = service.stop.run_until_cancelled(source.next(&service.reload_error)).await {
        *lock(&service.archiver) = archiver;
        service.changed();
        // A tick must not go on by a rule that was just changed or switched off.
        schedules = scheduler::start(&service, schedules.stop().await);
        tracing::info!("the changed configuration is in force");
    }
    schedules.stop().await;
    service.runs.close().await;
    close.cancel();
    let _ = tokio::time::timeout(LAST_ANSWERS, http).await;
    tracing::info!("stopped");
    Ok(())
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
