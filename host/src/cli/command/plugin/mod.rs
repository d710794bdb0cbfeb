//! `rowvault plugin`.

mod build;
mod list;
mod new;
mod test;

use std::collections::BTreeMap;

use anyhow::Result;
use rowvault::Config;
use rowvault::config::PluginEntry;

use crate::cli::{Context, Exit};

/// Write, build, test and list plugins
#[derive(clap::Args)]
pub struct Plugin {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    New(new::New),
    Build(build::Build),
    Test(test::Test),
    List(list::List),
}

impl Plugin {
    pub async fn execute(&self, context: &Context) -> Result<Exit> {
        match &self.action {
            Action::New(command) => command.execute(context),
            Action::Build(command) => command.execute(context),
            Action::Test(command) => command.execute(context).await,
            Action::List(command) => command.execute(context).await,
        }
    }
}

/// The configuration's plugins. An author may have no configuration yet.
fn configured(context: &Context) -> Result<BTreeMap<String, PluginEntry>> {
    let is_absent = context.config.is_none() && !context.config_file().exists();
    Ok(if is_absent { BTreeMap::new() } else { Config::load(context.config_file())?.plugins })
}
