//! Archives tickets that were closed more than two years ago.
//!
//! `cargo run --example archive -- sqlite:helpdesk.db`

use rowvault::config::{PluginUse, Rule};
use rowvault::{Archiver, Config, RunOptions};
use serde_json::json;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut rule = Rule::new("old-tickets", "ticket");
    rule.select.push(PluginUse::new("age", json!({ "column": "closed_at", "older_than": "2y" })));

    let mut config = Config::new(std::env::args().nth(1).unwrap_or_default());
    config.rules.push(rule);

    let report = Archiver::open(config).await?.run(&[], &RunOptions::default()).await?;
    println!("{} archived, {} kept", report.total().moved, report.total().kept_records());
    anyhow::ensure!(report.succeeded(), "some work failed: {:?}", report.rules);
    Ok(())
}
