//! `rowvault init`.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context as _, Result};
use rowvault::{Archiver, Config, ErrorKind};
use serde_json::json;

use crate::cli::text::{counted, grid};
use crate::cli::{Context, Exit};

/// Read a database's schema and write a configuration with proposed, inactive rules
#[derive(clap::Args)]
pub struct Init {
    /// sqlite:PATH, postgres://USER:PASSWORD@HOST/NAME or mysql://USER:PASSWORD@HOST/NAME
    database: String,
}

impl Init {
    pub async fn execute(&self, context: &Context) -> Result<Exit> {
        let file = context.config_file();
        refuse_existing(file, "name another file with --config")?;
        let archiver = Archiver::open(context.adjust(Config::new(&self.database))?).await?;
        let folder = file.parent().unwrap_or(Path::new(""));
        create_folder(folder)?;
        let text = archiver.propose(&self.seen_from(folder)?).await?;
        create_file(file, &text)?;

        // Not read as a `Config`, which would need the password's variable.
        let written: toml::Table = text.parse()?;
        let rules = written.get("rules").and_then(toml::Value::as_table).into_iter().flatten();
        let rules: Vec<[&str; 2]> =
            rules.filter_map(|(name, rule)| Some([name.as_str(), rule.get("table")?.as_str()?])).collect();
        let names: Vec<&str> = rules.iter().map(|[name, _]| *name).collect();
        context.show(&json!({ "config": file.to_string_lossy(), "rules": names }), |page| {
            let file = file.display();
            if rules.is_empty() {
                page.line(format!("Wrote {file}. No table has a time column, so the rules are yours to add."));
            }
            page.section(
                &format!("Wrote {file} with {}:", counted(rules.len() as u64, "inactive rule")),
                grid("", &rules),
            );
            if archiver.config().shown_database() != self.database {
                page.gap();
                page.line("The password is not in the file: set the environment variable DB_PASSWORD to it.");
            }
            page.section("Edit it, then see what a run would do:", [context.suggest(&["plan"])]);
        })?;
        Ok(Exit::Done)
    }

    /// The URL for a configuration in `folder`, to which its paths are relative.
    fn seen_from(&self, folder: &Path) -> Result<String> {
        let path = self.database.strip_prefix("sqlite:").map(|path| Path::new(path.strip_prefix("//").unwrap_or(path)));
        let Some(path) = path.filter(|path| path.is_relative() && folder != Path::new("")) else {
            return Ok(self.database.clone());
        };
        let (path, folder) = (path.canonicalize()?, folder.canonicalize()?);
        let path = path.strip_prefix(&folder).unwrap_or(&path);
        let path = path.to_str().ok_or_else(|| ErrorKind::Config.error("the database's path is not UTF-8"))?;
        Ok(format!("sqlite:{path}"))
    }
}

/// A link counts too, even one that leads nowhere.
pub(super) fn refuse_existing(path: &Path, advice: &str) -> Result<()> {
    match path.symlink_metadata() {
        Ok(_) => Err(ErrorKind::Config.error(format!("{} exists, and is left as it is: {advice}", path.display()))),
        Err(_) => Ok(()),
    }
}

pub(super) fn create_folder(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {}", folder.display()))
}

/// Fails if the file exists, however late it appeared.
pub(super) fn create_file(path: &Path, text: &str) -> Result<()> {
    let written = File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.with_context(|| format!("cannot write {}", path.display()))
}
