//! Write plugins for rowvault.

#[doc(hidden)]
pub mod columnar;
mod time;
mod value;

pub use time::{parse_duration, parse_time, parse_wall_time};
pub use value::{FromValue, Json, Value, is_number};
