//! The whole product against real databases. `tests/run` starts them; `support` shows how to write a test.

#[macro_use]
mod support;

mod brakes;
mod crashes;
mod lifecycle;
mod plugins;
mod tls;
mod writers;
