//! Runs a test, written once, on every database and store.
//!
//! ```ignore
//! use crate::support::*;
//!
//! suite!(closed_tickets_move);            // closed_tickets_move::sqlite::table, ::postgres::table, …
//! suite!([postgres, mysql]: a, b);        // only on these databases
//! suite!(every_store: d);                 // in ar_ tables and in Parquet: a folder, or S3 if ROWVAULT_TEST_S3 is set
//! suite!([sqlite] x [table]: c);          // and only in these stores
//!
//! async fn closed_tickets_move(site: Site) {
//!     site.helpdesk(10).await;
//!     site.execute("UPDATE ticket SET state = 'open' WHERE id > 2").await;
//!     site.configure(CLOSED_TICKETS);
//!
//!     assert_eq!(site.run().await.total().moved, 2); // or site.rowvault(&["run", "--json"]).await.json()
//!     assert_eq!(site.archived("ticket", "id, state").await, ["1|closed", "2|closed"]);
//!     assert_eq!(site.int("SELECT count(*) FROM ticket").await, 8);
//! }
//! ```
//!
//! Nothing here reads a database or an archive through the product.

mod archive;
mod browser;
mod connection;
mod fixture;
mod http;
mod outcome;
mod outsider;
mod own_postgres;
mod process;
mod proxy;
mod requests;
mod running;
mod servers;
mod service;
mod site;
mod stage;
mod types;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use self::{
    archive::*, browser::*, connection::*, fixture::*, http::*, outcome::*, outsider::*, own_postgres::*, process::*,
    proxy::*, requests::*, running::*, servers::*, service::*, site::*, stage::*,
};

/// No test waits longer than this for anything, however busy the machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

macro_rules! suite {
    (every_store: $($test:ident),+ $(,)?) => { suite!([sqlite, postgres, mysql] x [table, parquet]: $($test),+); };
    ($databases:tt x $stores:tt: $($test:ident),+ $(,)?) => {
        $(mod $test { suite!(@databases $test $databases $stores); })+
    };
    (@databases $test:ident [$($database:ident),+] $stores:tt) => {
        $(mod $database { suite!(@stores $test $database $stores); })+
    };
    (@stores $test:ident $database:ident [$($store:ident),+]) => {
        $(#[test]
        fn $store() {
            $crate::support::run_test(stringify!($database), stringify!($store), super::super::$test);
        })+
    };
    // The stores that a test runs in unless it names its own.
    ([$($database:ident),+]: $($test:ident),+ $(,)?) => { suite!([$($database),+] x [table]: $($test),+); };
    ($($test:ident),+ $(,)?) => { suite!([sqlite, postgres, mysql]: $($test),+); };
}

pub fn run_test(database: &str, store: &str, test: impl AsyncFnOnce(Site)) {
    let new_runtime = || tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
    let runtime = new_runtime();
    let site = runtime.block_on(Site::create(Database::named(database), Store::named(store)));
    let limit = if large_cluster().is_some() { 100 } else { 3 } * PATIENCE;
    let bounded = async { within(limit, test(site.clone())).await.expect("the test hangs") };
    let outcome = catch_unwind(AssertUnwindSafe(|| runtime.block_on(bounded)));
    // Whatever the test left running goes first, with its locks.
    runtime.shutdown_timeout(Duration::from_secs(5));
    new_runtime().block_on(site.remove());
    outcome.unwrap_or_else(|panic| resume_unwind(panic));
}

/// A timeout that counts its seconds one by one, so that a suspended process does not wake to find them gone.
async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    let mut work = std::pin::pin!(work);
    for _ in 0..limit.as_secs() {
        if let Ok(done) = tokio::time::timeout(Duration::from_secs(1), &mut work).await {
            return Some(done);
        }
    }
    None
}

/// Polls until `is_so`, for what gives no other signal.
pub async fn until(what: &str, mut is_so: impl AsyncFnMut() -> bool) {
    let poll = async {
        while !is_so().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    within(PATIENCE, poll).await.unwrap_or_else(|| panic!("waited in vain until {what}"));
}

/// The records for the test of three processes, where it is to be a large one.
pub fn large_cluster() -> Option<i64> {
    std::env::var("ROWVAULT_TEST_CLUSTER_RECORDS").ok().map(|records| records.parse().unwrap())
}

/// One of the variables that `tests/servers` writes.
pub fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run the tests with tests/run"))
}

/// A sample plugin, by its name in `plugins/README.md`.
pub fn sample_plugin(name: &str) -> PathBuf {
    let default = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/plugins");
    let folder = std::env::var_os("ROWVAULT_TEST_PLUGINS").map_or_else(default, PathBuf::from);
    let path = folder.join(format!("{name}.wasm"));
    path.canonicalize().unwrap_or_else(|_| panic!("{} is missing; run plugins/build", path.display()))
}

#[track_caller]
pub fn assert_contains(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "expected {part:?} in:\n{}", text.as_ref());
}
