//! Allocates without end, to meet the memory limit.

use rowvault_sdk::{Changes, Plugin, Record, Result, Verdict};

#[derive(serde::Deserialize)]
struct Hog;

impl Plugin for Hog {
    fn select(&self, _: &Record) -> Result<Verdict> {
        loop {
            std::hint::black_box(Vec::<u8>::with_capacity(1 << 20).leak());
        }
    }

    fn archive(&self, record: &Record, _: &mut Changes) -> Result<Verdict> {
        self.select(record)
    }

    fn destroy(&self, record: &Record) -> Result<Verdict> {
        self.select(record)
    }
}
rowvault_sdk::export!(Hog);
