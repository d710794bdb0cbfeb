//! The brakes that live outside the process: pause and cancel, the shared rate, and replica lag.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use async_trait::async_trait;
use tokio::sync::Mutex;

use super::Context;
use crate::catalog::Catalog;
use crate::config::replace_passwords;
use crate::database::{self, Database, Mode};
use crate::engine::{Control, Signal};
use crate::model::ErrorKind;

/// Replicas that were within their lag are trusted for this long.
const LAG_CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// Consumers that start their chunks this close together ask the catalog once.
const REQUEST_CHECK_INTERVAL: Duration = Duration::from_millis(25);

pub struct Brakes {
    context: Arc<Context>,
    catalog: Arc<Catalog>,
    run: String,
    /// When the catalog was last asked, if it had no request then.
    unrequested: Mutex<Option<Instant>>,
    replicas: Mutex<Replicas>,
}

struct Replicas {
    /// One for each URL, once it has been reached.
    connections: Vec<Option<Arc<dyn Database>>>,
    last_good: Option<Instant>,
}

impl Brakes {
    pub fn new(context: &Arc<Context>, catalog: &Arc<Catalog>, run: &str) -> Self {
        let replicas = Replicas { connections: vec![None; context.config.limits.replicas.len()], last_good: None };
        Self {
            context: Arc::clone(context),
            catalog: Arc::clone(catalog),
            run: run.to_owned(),
            unrequested: Mutex::default(),
            replicas: replicas.into(),
        }
    }

    /// Whether all work is paused, and whether this run is cancelled.
    async fn requests(&self) -> Result<(bool, bool)> {
        if self.unrequested.lock().await.is_some_and(|asked| asked.elapsed() < REQUEST_CHECK_INTERVAL) {
            return Ok((false, false));
        }
        let (asked, mut session) = (Instant::now(), self.context.database.begin(Mode::Glance).await?);
        let requests = self.catalog.requests(&mut *session, &self.run).await?;
        *self.unrequested.lock().await = (requests == (false, false)).then_some(asked);
        Ok(requests)
    }

    /// Why a replica holds the work up, if one does. One that cannot be asked counts as lagging.
    async fn lagging(&self) -> Option<String> {
        let limits = &self.context.config.limits;
        let mut replicas = self.replicas.lock().await;
        if replicas.last_good.is_some_and(|checked| checked.elapsed() < LAG_CHECK_INTERVAL) {
            return None;
        }
        // A replica that has only just been started can report no lag for a moment.
        if replicas.last_good.take().is_none()
            && !limits.replicas.is_empty()
            && self.check(&mut replicas).await.is_none()
        {
            tokio::time::sleep(LAG_CHECK_INTERVAL).await;
        }
        let trouble = self.check(&mut replicas).await;
        replicas.last_good = trouble.is_none().then(Instant::now);
        trouble
    }

    async fn check(&self, replicas: &mut Replicas) -> Option<String> {
        let limits = &self.context.config.limits;
        for (url, connection) in limits.replicas.iter().zip(&mut replicas.connections) {
            let trouble = match self.lag(url, connection).await {
                Ok(lag) if lag <= limits.max_replica_lag() => continue,
                Ok(_) => format!("is more than {:?} behind", limits.max_replica_lag()),
                Err(error) => format!("counts as lagging: {error:#}"),
            };
            return Some(format!("the replica {} {trouble}", replace_passwords(url, "***")));
        }
        None
    }

    async fn lag(&self, url: &str, connection: &mut Option<Arc<dyn Database>>) -> Result<Duration> {
        let options = database::Options {
            lock_timeout: self.context.config.limits.lock_timeout(),
            read_only: true,
            ..Default::default()
        };
        let replica = match connection {
            Some(replica) => replica,
            None => connection.insert(database::open(url, &options).await?),
        };
        replica.replica_lag(&*self.context.database).await
    }
}

#[async_trait]
impl Control for Brakes {
    async fn signal(&self) -> Result<Signal> {
        Ok(match self.requests().await? {
            (_, true) => Signal::Cancel,
            (true, _) => Signal::Wait("paused until `rowvault resume`".to_owned()),
            _ => self.lagging().await.map_or(Signal::Go, Signal::Wait),
        })
    }

    async fn book(&self, cost: Duration) -> Result<Duration> {
        let mut session = self.context.database.begin(Mode::Write).await?;
        let wait = match self.catalog.book(&mut *session, cost).await {
            // A node that froze while booking must not stop the others, which then pay as if all were busy.
            Err(error) if ErrorKind::of(&error) == ErrorKind::Locked => {
                return Ok(cost.mul_f64(self.context.config.properties.max_consumer_workers as f64));
            }
            wait => wait?,
        };
        session.commit().await?;
        Ok(wait)
    }
}

/// For work that writes nothing.
pub struct NoBrakes;

#[async_trait]
impl Control for NoBrakes {
    async fn signal(&self) -> Result<Signal> {
        Ok(Signal::Go)
    }

    async fn book(&self, _cost: Duration) -> Result<Duration> {
        Ok(Duration::ZERO)
    }
}
