//! The lifecycle: a producer queues chunks, consumers take them, and a watchdog looks on.

mod job;

pub use job::{Control, Deferred, Job, Outcome, Signal};
