//! The whole product against real databases. `tests/run` starts them; `support` shows how to write a test.

#[macro_use]
mod support;

mod brakes;
mod cli;
mod crashes;
mod keys;
mod lifecycle;
mod partitions;
mod plan;
mod plugins;
mod races;
mod relations;
mod schema_changes;
mod surroundings;
mod times;
mod tls;
mod triggers;
mod writers;
