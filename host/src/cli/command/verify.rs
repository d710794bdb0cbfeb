//! `rowvault verify`.

use anyhow::Result;
use rowvault::Difference;

use crate::cli::text::{counted, table, word};
use crate::cli::{Context, Exit, output};

/// Check the stores against the catalog; changes nothing
#[derive(clap::Args)]
pub struct Verify;

impl Verify {
    pub async fn execute(&self, context: &Context) -> Result<Exit> {
        let found = context.open().await?.verify().await?;
        context.show(&found, |page| {
            let [records, rows, batches] = [(found.records, "record"), (found.rows, "row"), (found.batches, "batch")]
                .map(|(n, noun)| counted(n, noun));
            let stock = format!("The catalog lists {records} with {rows} in {batches}");
            if found.differences.is_empty() {
                return page.line(format!("{stock}, and the stores agree."));
            }
            let row = |difference: &Difference| {
                [word(difference.code), difference.rule.clone().unwrap_or_default(), difference.message.clone()]
            };
            page.line(format!("{stock}."));
            page.gap();
            page.lines(table("", ["difference", "rule", ""], found.differences.iter().map(row)));
        })?;
        if !found.differences.is_empty() {
            output::note(&format!("error: found {}", counted(found.differences.len() as u64, "difference")));
        }
        Ok(Exit::done_if(found.differences.is_empty()))
    }
}
