//! `rowvault plugin new`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use rowvault::ErrorKind;
use serde_json::json;

use crate::cli::{Context, Exit};

const TEMPLATE: &[(&str, &str)] = &[
    ("Cargo.toml", include_str!("template/manifest.txt")),
    ("src/lib.rs", include_str!("template/lib.txt")),
    ("records.json", "[\n  { \"id\": 1, \"total\": 9.5 },\n  { \"id\": 2, \"total\": 120 }\n]\n"),
    (".gitignore", "/target\n/*.wasm\n"),
];

/// Start a plugin in Rust, in a new folder with a copy of the SDK
#[derive(clap::Args)]
pub struct New {
    /// Its name, or a path that ends in its name
    name: PathBuf,
}

impl New {
    pub fn execute(&self, context: &Context) -> Result<Exit> {
        let (folder, shown) = (&self.name, self.name.to_string_lossy());
        let name = folder.file_name().and_then(|name| name.to_str()).filter(|name| is_valid(name));
        let name = name.ok_or_else(|| {
            let rule =
                "use up to 64 ASCII letters, digits, - and _, start with a letter, and leave `rowvault-sdk` to the SDK";
            ErrorKind::Config.error(format!("{shown:?} cannot name a plugin: {rule}"))
        })?;
        if folder.symlink_metadata().is_ok() {
            return Err(ErrorKind::Config.error(format!("{shown} exists already: choose another name")));
        }
        for (path, text) in TEMPLATE {
            write(&folder.join(path), &text.replace("PLUGIN_NAME", name))?;
        }
        for (path, text) in rowvault_sdk::source::FILES {
            write(&folder.join("rowvault-sdk").join(path), text)?;
        }

        let inside = |file: &str| folder.join(file).to_string_lossy().into_owned();
        let (component, records) = (inside(&format!("{name}.wasm")), inside("records.json"));
        context.show(&json!({ "name": name, "folder": shown }), |page| {
            page.line(format!("Created the plugin {name}. Its code is in {}.", inside("src/lib.rs")));
            let test = ["plugin", "test", &component, "--records", &records, "--setting", "below=10"];
            page.section("Next:", [context.suggest(&["plugin", "build", &shown]), context.suggest(&test)]);
        })?;
        Ok(Exit::Done)
    }
}

/// For a crate and for an entry of the configuration.
fn is_valid(name: &str) -> bool {
    name.len() <= 64
        && name.starts_with(|letter: char| letter.is_ascii_alphabetic())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter))
        && name.replace('_', "-") != "rowvault-sdk"
}

fn write(path: &Path, text: &str) -> Result<()> {
    let made = path.parent().map_or(Ok(()), fs::create_dir_all);
    made.and_then(|()| fs::write(path, text)).with_context(|| format!("cannot write {}", path.display()))
}
