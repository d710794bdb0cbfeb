//! Plain data that every other layer shares.

mod condition;
mod error;
mod layout;
mod name;
mod period;
mod report;
mod retention;
mod schema;
mod value;

pub use condition::{Comparison, Condition, Literal, Position, Test};
pub use error::{Error, ErrorKind};
pub use layout::{
    Action, Census, Layout, RECORDS_PER_BATCH, RecordId, RelationLayout, Share, TableLayout, batch_of, record_ids,
    records_of,
};
pub use name::{Lookup, did_you_mean, find_name, mentions};
pub use period::Period;
pub use report::{Count, Operation, Reason, ReasonCode, Report, RuleReport, Stop, Tally};
pub use retention::Retention;
pub use schema::{Column, Event, ForeignKey, Index, Kind, OnDelete, Table, TableName, Trigger};
#[cfg(any(feature = "postgres", feature = "mysql"))]
pub use schema::{Expressions, MissingGrants};
pub use value::{Key, Row, Value, digest};
