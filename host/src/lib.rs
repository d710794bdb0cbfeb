//! rowvault moves old records out of a live database, keeps them searchable and restorable, and
//! destroys them when their retention ends.
//!
//! ```no_run
//! # async fn example() -> Result<(), rowvault::Error> {
//! use rowvault::{Archiver, Config, RunOptions};
//!
//! let archiver = Archiver::open(Config::load("rowvault.toml")?).await?;
//! let report = archiver.run(&[], &RunOptions::default()).await?;
//! println!("{} records archived", report.total().moved);
//! # Ok(())
//! # }
//! ```

mod archiver;
mod catalog;
pub mod config;
#[cfg(all(feature = "parquet", feature = "sqlite"))]
pub mod conformance;
mod database;
mod engine;
#[cfg(test)]
#[path = "../../tests/fuzz.rs"]
mod fuzz;
pub mod ledger;
mod model;
mod operation;
mod plugin;
mod store;

pub use archiver::Archiver;
pub use catalog::{AuditEntry, AuditFilter, Counts, Hold};
pub use config::Config;
pub use engine::{Progress, RunOptions, new_run_id};
pub use ledger::{Chunk, ChunkState};
pub use model::{
    Count, Error, ErrorKind, Kind, Operation, Period, Reason, ReasonCode, Report, RuleReport, Stop, TableName, Tally,
    Value,
};
#[cfg(feature = "parquet")]
pub use object_store;
pub use operation::Selection;
pub use operation::archive::trial::{ChangedValue, Trial, TrialFilter, TrialRecord, TrialVerdict};
pub use operation::destroy::Destruction;
pub use operation::erase::{Erasure, Receipt};
pub use operation::hold::Coverage;
pub use operation::plan::{Plan, PlannedRelation};
pub use operation::restore::{Restoration, UnsureLinks};
pub use operation::search::{FoundRow, FoundTable, Search};
pub use operation::status::{RuleStatus, Status};
pub use operation::verify::{Difference, DifferenceCode, Verification};
pub use operation::workbench::Workbench;
pub use plugin::{LogLevel, LogLine, PluginInfo, Stage, Usage};
pub use tokio_util::sync::CancellationToken;
