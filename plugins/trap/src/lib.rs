//! Panics on every record.

use rowvault_sdk::{Changes, Plugin, Record, Result, Verdict};

#[derive(serde::Deserialize)]
struct Trap;

impl Plugin for Trap {
    fn select(&self, _: &Record) -> Result<Verdict> {
        panic!("this plugin always traps")
    }

    fn archive(&self, record: &Record, _: &mut Changes) -> Result<Verdict> {
        self.select(record)
    }

    fn destroy(&self, record: &Record) -> Result<Verdict> {
        self.select(record)
    }
}
rowvault_sdk::export!(Trap);
