//! `rowvault chunks`.

use anyhow::Result;
use rowvault::{Chunk, Value};
use serde_json::json;

use crate::cli::listing::{FormatOption, Listing, count, plain_columns};
use crate::cli::text::{counted, moment, word};
use crate::cli::{Context, Exit};

const COLUMNS: &[&str] = &[
    "run", "chunk", "rule", "state", "attempt", "consumer", "records", "moved", "kept", "failed", "started", "keys",
    "error",
];

/// List the recent chunks, with their keys
#[derive(clap::Args)]
pub struct Chunks {
    /// Only those of this run
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// Only those of this rule
    #[arg(long)]
    rule: Option<String>,
    /// Only those in this state
    #[arg(long, value_parser = ["waiting", "running", "done", "error", "cancelled"])]
    state: Option<String>,
    #[command(flatten)]
    pub format: FormatOption,
}

impl Chunks {
    pub async fn execute(&self, context: &Context) -> Result<Exit> {
        let format = self.format.choose(context)?;
        let chunks = context.open().await?.chunks().await?;
        let mut listing = Listing::open(format, json!({}), "chunks", plain_columns(COLUMNS))?;
        let mut wanted = chunks.iter().filter(|chunk| self.wants(chunk));
        let filled = wanted.try_for_each(|chunk| listing.push(chunk, || values(chunk)));
        let footer = format!("{}.", counted(listing.rows(), "chunk"));
        listing.close(filled, json!({}), &footer)
    }

    fn wants(&self, chunk: &Chunk) -> bool {
        let tests = [(&self.run, &chunk.run), (&self.rule, &chunk.rule), (&self.state, &word(chunk.state))];
        tests.iter().all(|(wanted, actual)| wanted.as_ref().is_none_or(|wanted| wanted == *actual))
    }
}

fn values(chunk: &Chunk) -> Vec<Value> {
    vec![
        chunk.run.as_str().into(),
        count(chunk.id),
        chunk.rule.as_str().into(),
        word(chunk.state).into(),
        count(chunk.attempt.into()),
        chunk.consumer.map(count).into(),
        count(chunk.records),
        count(chunk.moved),
        count(chunk.kept),
        count(chunk.failed),
        chunk.started.map(moment).into(),
        chunk.keys.as_str().into(),
        chunk.error.clone().into(),
    ]
}
