//! `rowvault demo`.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use rowvault::ErrorKind;
use serde::Serialize;

use super::init::{create_file, create_folder, refuse_existing};
use crate::cli::context::CONFIG_FILE;
use crate::cli::summary::Summary;
use crate::cli::{Context, Exit, progress};
use crate::json::ReportJson;

const DATABASE: &str = "helpdesk.db";
const RULE: &str = "closed-tickets";

/// What to try next, in an order in which each works. The keys are those of `demo.sql`.
const TOUR: &[(&str, &[&str])] = &[
    ("Read one archived ticket, with its comments", &["search", RULE, "--key", "2000"]),
    ("Search the archive", &["search", RULE, "--query", "subjectLIKEprinter^priority=1^id<300"]),
    ("Put a legal hold on a ticket that is due", &["hold", "add", "dispute", "ticket", "--key", "42"]),
    ("Bring a ticket back", &["restore", RULE, "--key", "2000"]),
    ("Destroy what is past its retention; the held ticket stays", &["destroy", "--yes"]),
    ("See how things stand", &["status"]),
];

/// Make a sample helpdesk in SQLite, archive it, and show what to try next
#[derive(clap::Args)]
pub struct Demo {
    /// The folder to make it in
    #[arg(default_value = "rowvault-demo")]
    dir: PathBuf,
}

#[derive(Serialize)]
struct Document<'a> {
    config: &'a str,
    #[serde(flatten)]
    summary: ReportJson<'a>,
    next: &'a [String],
}

impl Demo {
    pub async fn execute(&self, context: &Context) -> Result<Exit> {
        if context.config.is_some() {
            return Err(ErrorKind::Config.error("demo writes its own configuration: give it a folder, not --config"));
        }
        // A wrong --set is refused before there are files to clear away.
        context.adjust(rowvault::Config::new(""))?;
        self.create()?;
        let context = Context { config: Some(self.dir.join(CONFIG_FILE)), ..context.clone() };
        let archiver = context.open().await?;
        let report = progress::attend(Some("demo"), async |options| archiver.run(&[], &options).await).await?;

        let (summary, config) = (Summary::new(&report, false), context.config_file().to_string_lossy());
        let next: Vec<String> = TOUR.iter().map(|(_, arguments)| context.suggest(arguments)).collect();
        context.show(&Document { config: &config, summary: ReportJson::new(&report, false), next: &next }, |page| {
            page.line(format!("Made a helpdesk with eight years of tickets in {},", self.dir.join(DATABASE).display()));
            page.line(format!("and archived the old ones by the rule in {config}."));
            summary.write(page);
            for ((purpose, _), command) in TOUR.iter().zip(&next) {
                page.section(&format!("{purpose}:"), [command]);
            }
        })?;
        summary.complain();
        Ok(Exit::done_if(report.succeeded()))
    }

    fn create(&self) -> Result<()> {
        // SQLite would take a stray journal for the new database's own.
        let journals = ["-wal", "-shm", "-journal"].map(|suffix| format!("{DATABASE}{suffix}"));
        for name in [CONFIG_FILE, DATABASE, ".rowvault"].into_iter().chain(journals.iter().map(String::as_str)) {
            refuse_existing(&self.dir.join(name), "name another folder, as in `rowvault demo second-try`")?;
        }
        create_folder(&self.dir)?;
        create_file(&self.dir.join(CONFIG_FILE), include_str!("demo.toml"))?;
        // Absolute, so that SQLite cannot take a folder named `file:…` for a URI.
        let database = std::path::absolute(self.dir.join(DATABASE))?;
        create_file(&database, "")?;
        let filled =
            rusqlite::Connection::open(&database).and_then(|sqlite| sqlite.execute_batch(include_str!("demo.sql")));
        filled.with_context(|| format!("cannot fill {}", database.display()))
    }
}
