//! `rowvault compact`.

use anyhow::Result;

use super::Reason;
use crate::cli::summary::Summary;
use crate::cli::{Context, Exit, progress};

/// Merge small Parquet files, and finish what an interrupted command left in a store
#[derive(clap::Args)]
pub struct Compact {
    /// The rules whose files to merge [default: all]
    #[arg(value_name = "RULE")]
    rules: Vec<String>,
    #[command(flatten)]
    reason: Reason,
}

impl Compact {
    pub async fn execute(&self, context: &Context) -> Result<Exit> {
        let archiver = context.open().await?;
        let report =
            progress::attend(self.reason.text(), async |options| archiver.compact(&self.rules, &options).await).await?;
        Summary::new(&report, false).show(context)?;
        Ok(Exit::done_if(report.succeeded()))
    }
}
