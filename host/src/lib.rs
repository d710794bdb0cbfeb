//! rowvault moves old records out of a live database.

pub mod config;
pub mod database;
pub mod engine;
pub mod ledger;
pub mod model;
pub mod operation;
pub mod plugin;
