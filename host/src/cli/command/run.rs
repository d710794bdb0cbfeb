//! `rowvault run`.

use anyhow::Result;
use rowvault::{Period, RunOptions};

use super::Reason;
use crate::cli::summary::Summary;
use crate::cli::{Context, Exit, progress};

/// Archive the records that the rules select
#[derive(clap::Args)]
pub struct Run {
    /// The rules to run [default: all active ones]
    #[arg(value_name = "RULE")]
    rules: Vec<String>,
    /// Make one pass instead of draining the backlog
    #[arg(long)]
    once: bool,
    /// Start no chunk after this long, such as 30min
    #[arg(long = "for", value_name = "DURATION")]
    time_limit: Option<Period>,
    #[command(flatten)]
    reason: Reason,
}

impl Run {
    pub async fn execute(&self, context: &Context) -> Result<Exit> {
        let archiver = context.open().await?;
        let (once, time_limit) = (self.once, self.time_limit.as_ref().map(Period::duration));
        let report = progress::attend(self.reason.text(), async |options| {
            archiver.run(&self.rules, &RunOptions { once, time_limit, ..options }).await
        })
        .await?;
        Summary::new(&report, false).with_purges_of(archiver.config()).show(context)?;
        Ok(Exit::done_if(report.succeeded()))
    }
}
