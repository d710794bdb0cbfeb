//! The options that every command takes, and what follows from them.

use std::path::{Path, PathBuf};

use anyhow::Result;
use rowvault::{Archiver, Config};
use serde::Serialize;

use super::output;
use super::text::Page;

pub const HEADING: &str = "Global options";
pub const CONFIG_FILE: &str = "rowvault.toml";

#[derive(Clone, clap::Args)]
#[command(next_help_heading = HEADING)]
pub struct Context {
    /// The configuration [default: rowvault.toml]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Print one JSON document instead of text
    #[arg(long, global = true)]
    pub json: bool,
    #[arg(skip)]
    pub settings: Vec<(String, String)>,
}

impl Context {
    pub fn config_file(&self) -> &Path {
        self.config.as_deref().unwrap_or(Path::new(CONFIG_FILE))
    }

    pub async fn open(&self) -> Result<Archiver> {
        Ok(Archiver::open(self.adjust(Config::load(self.config_file())?)?).await?)
    }

    /// Applies `--set`.
    pub fn adjust(&self, mut config: Config) -> Result<Config> {
        for (name, value) in &self.settings {
            config.properties.set(name, value)?;
        }
        Ok(config)
    }

    /// Prints a result in the form that was asked for. A reader who has left does not undo the work,
    /// so a closed pipe is no error.
    pub fn show(&self, document: &impl Serialize, write: impl FnOnce(&mut Page)) -> Result<()> {
        let printed = if self.json {
            output::print_json(document)
        } else {
            let mut page = Page::default();
            write(&mut page);
            output::print(page.as_str())
        };
        printed.or_else(|error| if output::is_closed_pipe(&error) { Ok(()) } else { Err(error) })
    }

    /// Asks whether to do what a preview has shown. With nobody there to ask, the answer is no.
    pub fn confirm(&self, question: &str) -> Result<bool> {
        let can_ask = !self.json && output::is_interactive();
        let agreed = can_ask && output::ask(question)?;
        if !agreed {
            output::note(if can_ask { "Nothing was changed." } else { "Nothing was changed. Add --yes to do it." });
        }
        Ok(agreed)
    }

    /// A command with these arguments that can be pasted into the shell from which this one was started.
    pub fn suggest(&self, arguments: &[&str]) -> String {
        let program = program();
        let config = self.config.as_ref().map(|file| file.to_string_lossy());
        let config = config.iter().flat_map(|file| ["--config", file]);
        let words = [program.as_str()].into_iter().chain(arguments.iter().copied()).chain(config);
        words.map(quote).collect::<Vec<_>>().join(" ")
    }
}

/// For a POSIX shell. `shlex` would cut a query into pieces at each `^`, which works but cannot be read.
fn quote(word: &str) -> String {
    if !word.is_empty() && word.chars().all(|letter| letter.is_alphanumeric() || "-_./:,".contains(letter)) {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// `rowvault` if that name leads to this very program, or else the path by which it was started.
fn program() -> String {
    let this = std::env::current_exe().and_then(std::fs::canonicalize).ok();
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).find_map(|folder| folder.join("rowvault").canonicalize().ok());
    match std::env::args_os().next() {
        Some(started_as) if found.is_none() || found != this => started_as.to_string_lossy().into_owned(),
        _ => "rowvault".to_owned(),
    }
}
