//! `rowvault verify`.

use anyhow::Result;
use rowvault::Difference;

use super::Reason;
use crate::cli::text::{counted, table, word};
use crate::cli::{Context, Exit, output};

/// Check the stores against the catalog
#[derive(clap::Args)]
pub struct Verify {
    /// First make this database the owner of its Parquet stores. Never on a copy whose original is in use
    #[arg(long)]
    adopt: bool,
    #[command(flatten)]
    reason: Reason,
}

impl Verify {
    pub async fn execute(&self, context: &Context) -> Result<Exit> {
        let archiver = context.open().await?;
        if self.adopt {
            for store in archiver.adopt(self.reason.text()).await? {
                output::note(&format!("The store {store} now belongs to this database."));
            }
        }
        let found = archiver.verify().await?;
        if found.unsettled_files > 0 {
            let files = counted(found.unsettled_files, "file");
            output::note(&format!(
                "warning: {files} not yet published, rewritten or removed: if no command is at work, run `rowvault compact`"
            ));
        }
        context.show(&found, |page| {
            let [records, rows, batches] = [(found.records, "record"), (found.rows, "row"), (found.batches, "batch")]
                .map(|(n, noun)| counted(n, noun));
            let stock = format!("The catalog lists {records} with {rows} in {batches}");
            if found.differences.is_empty() {
                page.line(format!("{stock}, and the stores agree."));
                return page.line("Files are checked byte by byte, and ar_ tables by their counts, not their values.");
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
