//! The commands. Each is a struct of its arguments with an `execute`, in the file of its name.

mod chunks;
mod plan;
mod run;
mod status;

use anyhow::Result;

use super::Exit;
use super::context::Context;

#[derive(clap::Subcommand)]
pub enum Command {
    Plan(plan::Plan),
    Run(run::Run),
    Status(status::Status),
    Chunks(chunks::Chunks),
}

impl Command {
    pub(super) async fn execute(&self, context: &Context) -> Result<Exit> {
        match self {
            Self::Plan(command) => command.execute(context).await,
            Self::Run(command) => command.execute(context).await,
            Self::Status(command) => command.execute(context).await,
            Self::Chunks(command) => command.execute(context).await,
        }
    }

    /// `--format json` stands for `--json`, for errors too.
    pub fn asks_for_json(&self) -> bool {
        match self {
            Self::Chunks(command) => command.format.is_json(),
            _ => false,
        }
    }
}

/// For the commands that write.
#[derive(clap::Args)]
struct Reason {
    /// Why, for the audit log
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

impl Reason {
    fn text(&self) -> Option<&str> {
        self.reason.as_deref()
    }
}
