//! Never returns, to meet the time limit.

use rowvault_sdk::{Changes, Plugin, Record, Result, Verdict};

#[derive(serde::Deserialize)]
struct Spin;

impl Plugin for Spin {
    fn select(&self, _: &Record) -> Result<Verdict> {
        loop {
            std::hint::spin_loop();
        }
    }

    fn archive(&self, record: &Record, _: &mut Changes) -> Result<Verdict> {
        self.select(record)
    }

    fn destroy(&self, record: &Record) -> Result<Verdict> {
        self.select(record)
    }
}
rowvault_sdk::export!(Spin);
