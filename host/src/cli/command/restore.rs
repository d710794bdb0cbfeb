//! `rowvault restore`.

use anyhow::Result;
use rowvault::Restoration;

use super::{Reason, Which};
use crate::cli::summary::Summary;
use crate::cli::{Context, Exit, progress};

/// Bring archived records back, whole
#[derive(clap::Args)]
#[command(mut_group("which", |group| group.args(["run", "all"]).required(true)))]
pub struct Restore {
    /// The rule that archived them
    rule: String,
    #[command(flatten)]
    which: Which,
    /// The records that this run archived
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// Every record of the rule
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    reason: Reason,
}

impl Restore {
    pub async fn execute(&self, context: &Context) -> Result<Exit> {
        let archiver = context.open().await?;
        let which = self.run.clone().map_or_else(|| Restoration::Selected(self.which.selection()), Restoration::Run);
        let restore = async |options| archiver.restore(&self.rule, &which, &options).await;
        let report = progress::attend(self.reason.text(), restore).await?;
        Summary::new(&report, false).show(context)?;
        // Unlike in a run, a record that stays where it is was asked for in vain.
        Ok(Exit::done_if(report.completed() && report.total().kept.is_empty()))
    }
}
