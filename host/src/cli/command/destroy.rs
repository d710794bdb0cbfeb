//! `rowvault destroy`.

use anyhow::Result;
use rowvault::Destruction;

use super::Reason;
use crate::cli::summary::Summary;
use crate::cli::text::counted;
use crate::cli::{Context, Exit, progress};

/// Destroy, for good, the archived records whose retention has ended
#[derive(clap::Args)]
pub struct Destroy {
    /// The rules whose records to destroy [default: all active ones that have a retention]
    #[arg(value_name = "RULE")]
    rules: Vec<String>,
    /// Do it; without this, preview, and ask on a terminal
    #[arg(long)]
    yes: bool,
    /// Go by the rule's retention alone, even where records were archived under a longer one
    #[arg(long)]
    shorten: bool,
    #[command(flatten)]
    reason: Reason,
}

impl Destroy {
    pub async fn execute(&self, context: &Context) -> Result<Exit> {
        let archiver = context.open().await?;
        let which = Destruction { rules: self.rules.clone(), shorten: self.shorten };
        if !self.yes {
            let preview = archiver.preview_destroy(&which).await?;
            Summary::new(&preview, true).show(context)?;
            let due = preview.total().moved;
            if due == 0 || !context.confirm(&format!("Destroy {} for good?", counted(due, "record")))? {
                return Ok(Exit::done_if(preview.completed()));
            }
        }
        let destroy = async |options| archiver.destroy(&which, &options).await;
        let report = progress::attend(self.reason.text(), destroy).await?;
        Summary::new(&report, false).show(context)?;
        Ok(Exit::done_if(report.completed()))
    }
}
