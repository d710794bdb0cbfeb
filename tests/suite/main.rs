//! The whole product against real databases. `tests/run` starts them; `support` shows how to write a test.

#[macro_use]
mod support;

mod authoring;
mod brakes;
mod cli;
mod cluster;
mod console;
mod crashes;
mod dense_keys;
mod destroy;
mod erase;
mod holds;
mod keys;
mod lifecycle;
mod links;
mod look_alikes;
mod model;
mod parquet;
mod parquet_faults;
mod parquet_values;
mod partitions;
mod plan;
mod plugins;
mod races;
mod relations;
mod restore;
mod round_trip;
mod sandbox;
mod schema_changes;
mod search;
mod service;
mod stored_formats;
mod surroundings;
mod sweeps;
#[cfg(target_os = "linux")]
mod syncs;
mod times;
mod tls;
mod triggers;
mod values;
mod verify;
mod writers;
