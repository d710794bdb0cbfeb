//! The commands. Each is a struct of its arguments with an `execute`, in the file of its name.

mod chunks;
mod compact;
mod control;
#[cfg(feature = "sqlite")]
mod demo;
mod destroy;
mod erase;
mod hold;
mod init;
mod log;
mod plan;
mod plugin;
mod restore;
mod run;
mod search;
#[cfg(feature = "server")]
mod serve;
mod status;
#[cfg(feature = "server")]
mod token;
mod verify;

use anyhow::Result;
use rowvault::Selection;

use super::{Context, Exit};

#[derive(clap::Subcommand)]
pub enum Command {
    #[cfg(feature = "sqlite")]
    Demo(demo::Demo),
    Init(init::Init),
    Plan(plan::Plan),
    Run(run::Run),
    Pause(control::Pause),
    Resume(control::Resume),
    Cancel(control::Cancel),
    Status(status::Status),
    Chunks(chunks::Chunks),
    Log(log::Log),
    Search(search::Search),
    Restore(restore::Restore),
    Destroy(destroy::Destroy),
    Erase(erase::Erase),
    #[command(subcommand)]
    Hold(hold::Hold),
    Verify(verify::Verify),
    Compact(compact::Compact),
    #[cfg(feature = "server")]
    Serve(serve::Serve),
    #[cfg(feature = "server")]
    Token(token::Token),
    Plugin(plugin::Plugin),
}

impl Command {
    pub async fn execute(&self, context: &Context) -> Result<Exit> {
        match self {
            #[cfg(feature = "sqlite")]
            Self::Demo(command) => command.execute(context).await,
            Self::Init(command) => command.execute(context).await,
            Self::Plan(command) => command.execute(context).await,
            Self::Plugin(command) => command.execute(context).await,
            Self::Run(command) => command.execute(context).await,
            Self::Pause(command) => command.execute(context).await,
            Self::Resume(command) => command.execute(context).await,
            Self::Cancel(command) => command.execute(context).await,
            Self::Status(command) => command.execute(context).await,
            Self::Chunks(command) => command.execute(context).await,
            Self::Log(command) => command.execute(context).await,
            Self::Search(command) => command.execute(context).await,
            Self::Restore(command) => command.execute(context).await,
            Self::Destroy(command) => command.execute(context).await,
            Self::Erase(command) => command.execute(context).await,
            Self::Hold(command) => command.execute(context).await,
            Self::Verify(command) => command.execute(context).await,
            Self::Compact(command) => command.execute(context).await,
            #[cfg(feature = "server")]
            Self::Serve(command) => command.execute(context).await,
            #[cfg(feature = "server")]
            Self::Token(command) => command.execute(context),
        }
    }

    /// `--format json` stands for `--json`, for errors too.
    pub fn asks_for_json(&self) -> bool {
        match self {
            Self::Chunks(command) => command.format.is_json(),
            Self::Log(command) => command.format.is_json(),
            Self::Search(command) => command.format.is_json(),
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

/// Which rows. A command for which neither must not mean all of them makes the group required.
#[derive(clap::Args)]
#[group(id = "which", multiple = false)]
struct Which {
    /// A key, with commas between the parts of a composite one; may be repeated
    #[arg(long = "key", value_name = "KEY", allow_negative_numbers = true)]
    keys: Vec<String>,
    /// An encoded query, such as 'state=closed^priority>2'
    #[arg(long)]
    query: Option<String>,
}

impl Which {
    fn selection(&self) -> Selection {
        match (&self.query, &self.keys[..]) {
            (Some(query), _) => Selection::Query(query.clone()),
            (None, []) => Selection::All,
            (None, keys) => Selection::Keys(keys.to_vec()),
        }
    }
}
