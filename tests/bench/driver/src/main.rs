//! The parts of the benchmarks that call Rust. Each prints JSON for the Python side to read.

mod hook;
mod ledger;
mod library;

use anyhow::{Result, bail};

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["library", config] => library::serve(config).await,
        ["ledger", state, chunks] => ledger::saturate(state, chunks.parse()?).await,
        ["hook", component, batches] => hook::compare(component, batches.parse()?),
        _ => bail!("usage: rowvault-bench library CONFIG | ledger STATE CHUNKS | hook COMPONENT BATCHES"),
    }
}
