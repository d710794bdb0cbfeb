//! What a plugin says of itself, with no rule and no settings.

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::host::printable;
use super::sandbox::{Instance, Limits};
use super::{Plugins, Purpose, Stage, off_thread};
use crate::model::ErrorKind;

const MOST_SETTINGS: usize = 100;

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PluginInfo {
    pub name: String,
    pub version: String,
    pub hooks: Vec<Stage>,
    /// The names of its settings.
    pub settings: Vec<String>,
    pub sha256: String,
    /// It can send HTTP requests, if `allow_hosts` lets it.
    pub imports_http: bool,
}

impl Plugins {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.known.keys().map(String::as_str)
    }

    pub async fn describe(&self, name: &str) -> Result<PluginInfo> {
        let (entry, compiled) = self.load(name).await?;
        let limits = Limits::new(name, entry, Timestamp::now(), Purpose::Preview);
        let (sha256, imports_http) = (compiled.sha256.clone(), compiled.imports_http);
        let about = off_thread(move || Instance::new(&compiled, limits)?.describe(&compiled)).await;
        let about = about.map_err(|cause| ErrorKind::Plugin.error(format!("plugin {name}: {cause}")))?;
        let hooks: Vec<Stage> = Stage::ALL.into_iter().filter(|stage| about.hooks.contains(&stage.to_wire())).collect();
        Ok(PluginInfo {
            name: name.to_owned(),
            version: printable(&about.version),
            // With no hook at all, it can only be one that selects by its plan alone.
            hooks: if hooks.is_empty() { vec![Stage::Select] } else { hooks },
            settings: about.settings.iter().take(MOST_SETTINGS).map(|name| printable(name)).collect(),
            sha256,
            imports_http,
        })
    }
}
