//! From a URL to its back end.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::Database;
use crate::model::ErrorKind;

#[derive(Clone, Debug)]
pub struct Options {
    /// How long a statement waits for someone else's lock before it fails as `Locked`.
    pub lock_timeout: Duration,
    /// How long a server keeps the transaction of a process that has fallen silent.
    #[cfg_attr(not(any(feature = "postgres", feature = "mysql")), allow(dead_code, reason = "only for servers"))]
    pub idle_timeout: Duration,
    /// The database refuses every change that these connections attempt.
    pub read_only: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { lock_timeout: Duration::from_secs(2), idle_timeout: Duration::from_secs(30), read_only: false }
    }
}

/// Connects to `sqlite:PATH`, `postgres://…` or `mysql://…`, and creates nothing.
pub async fn open(url: &str, options: &Options) -> Result<Arc<dyn Database>> {
    match url.split_once(':').map_or("", |(scheme, _)| scheme) {
        #[cfg(feature = "sqlite")]
        "sqlite" => Ok(Arc::new(super::sqlite::Sqlite::open(url, options).await?)),
        #[cfg(feature = "postgres")]
        "postgres" | "postgresql" => Ok(Arc::new(super::postgres::Postgres::open(url, options).await?)),
        #[cfg(feature = "mysql")]
        "mysql" | "mariadb" => Ok(Arc::new(super::mysql::MySql::open(url, options).await?)),
        scheme if ["sqlite", "postgres", "postgresql", "mysql", "mariadb"].contains(&scheme) => {
            Err(ErrorKind::Config
                .error(format!("this build has no {scheme} support; build it with the default features")))
        }
        // The text is not repeated: it may hold a password.
        _ => Err(ErrorKind::Config.error("the database URL must start with sqlite:, postgres:// or mysql://")),
    }
}
