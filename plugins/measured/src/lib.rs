//! What the benchmarks time: a light `select` on three columns, and an `archive` that is as heavy as asked.

use std::hash::{DefaultHasher, Hasher};
use std::hint::black_box;

use rowvault_sdk::{Changes, Context, Plan, Plugin, Record, Result, Verdict};

#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct Measured {
    least_priority: i64,
    least_caller: i64,
    /// Words that `archive` hashes for each record. Unlike a wait, that takes longer on a shared core.
    work: u64,
}

impl Plugin for Measured {
    fn plan(&mut self, context: &Context) -> Result<Plan> {
        Ok(Plan::new(context).read(["state", "priority", "caller_id"]))
    }

    // tests/bench/driver/src/hook.rs has the same test in native code.
    fn select(&self, ticket: &Record) -> Result<Verdict> {
        Ok(Verdict::take_if(
            ticket.get::<&str>("state")? == "closed"
                && ticket.get::<i64>("priority")? >= self.least_priority
                && ticket.get::<i64>("caller_id")? >= self.least_caller,
        ))
    }

    fn archive(&self, ticket: &Record, _: &mut Changes) -> Result<Verdict> {
        let mut hasher = DefaultHasher::new();
        (0..self.work).for_each(|word| hasher.write_u64(word ^ ticket.id()));
        black_box(hasher.finish());
        Ok(Verdict::Proceed)
    }
}
rowvault_sdk::export!(Measured);
