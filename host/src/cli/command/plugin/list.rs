//! `rowvault plugin list`.

use anyhow::Result;
use rowvault::Workbench;
use serde_json::json;

use crate::cli::text::table;
use crate::cli::{Context, Exit, output};

/// List the bundled and the configured plugins, with their hooks, settings, version and hash
#[derive(clap::Args)]
pub struct List {}

impl List {
    pub async fn execute(&self, context: &Context) -> Result<Exit> {
        let bench = Workbench::new(super::configured(context)?)?;
        let (mut plugins, mut broken) = (Vec::new(), Vec::new());
        for name in bench.names() {
            match bench.describe(name).await.map_err(anyhow::Error::from) {
                Ok(plugin) => plugins.push(plugin),
                Err(error) => {
                    output::complain(&error);
                    broken.push(json!({ "name": name, "error": crate::json::describe(&error) }));
                }
            }
        }
        context.show(&json!({ "plugins": plugins, "broken": broken }), |page| {
            let rows = plugins.iter().map(|plugin| {
                let hooks = plugin.hooks.iter().map(|hook| hook.hook()).collect::<Vec<_>>().join(", ");
                [plugin.name.clone(), plugin.version.clone(), hooks, plugin.settings.join(", "), plugin.sha256.clone()]
            });
            page.lines(table("", ["plugin", "version", "hooks", "settings", "sha256"], rows));
        })?;
        Ok(Exit::done_if(broken.is_empty()))
    }
}
