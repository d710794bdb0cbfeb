//! Write plugins for rowvault.

mod time;

pub use time::{parse_duration, parse_time};
