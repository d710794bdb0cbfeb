//! `rowvault restore`.

use anyhow::Result;
use rowvault::{Restoration, UnsureLinks};

use super::{Reason, Which};
use crate::cli::summary::Summary;
use crate::cli::{Context, Exit, progress};

/// Bring archived records back, whole
#[derive(clap::Args)]
#[command(mut_group("which", |group| group.args(["run", "all", "unsure_links"]).required(true)))]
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
    /// No record: give the links that earlier restores were unsure of to the rows that have their keys, or drop them
    #[arg(long, value_name = "WHAT", value_parser = ["set", "drop"])]
    unsure_links: Option<String>,
    #[command(flatten)]
    reason: Reason,
}

impl Restore {
    pub async fn execute(&self, context: &Context) -> Result<Exit> {
        let archiver = context.open().await?;
        let which = match (&self.run, self.unsure_links.as_deref()) {
            (Some(run), _) => Restoration::Run(run.clone()),
            (_, Some("set")) => Restoration::UnsureLinks(UnsureLinks::Set),
            (_, Some(_)) => Restoration::UnsureLinks(UnsureLinks::Drop),
            _ => Restoration::Selected(self.which.selection()),
        };
        let restore = async |options| archiver.restore(&self.rule, &which, &options).await;
        let report = progress::attend(self.reason.text(), restore).await?;
        Summary::new(&report, false).show(context)?;
        // Unlike in a run, a record that stays where it is was asked for in vain.
        Ok(Exit::done_if(report.completed() && report.total().kept.is_empty()))
    }
}
