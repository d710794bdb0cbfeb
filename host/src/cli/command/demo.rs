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
const ARCHIVE: &str = "archive";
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
    /// Where the archive goes
    #[arg(long, value_enum, default_value = "table")]
    store: Store,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Store {
    /// ar_ tables in the database
    Table,
    /// Parquet files in a folder beside it
    #[cfg(feature = "parquet")]
    Parquet,
}

#[derive(Serialize)]
struct Document<'a> {
    config: &'a str,
    #[serde(flatten)]
    summary: ReportJson<'a>,
    next: &'a [String],
    /// SQL for DuckDB that reads the files.
    #[serde(skip_serializing_if = "Option::is_none")]
    duckdb: Option<&'a str>,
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
        let files = self.dir.join(ARCHIVE).join("ticket/**/*.parquet").to_string_lossy().replace('\'', "''");
        let query =
            format!("SELECT year(closed_at) AS closed, count(*) AS tickets FROM '{files}' GROUP BY ALL ORDER BY ALL;");
        let duckdb = (self.store != Store::Table).then_some(query.as_str());
        context.show(
            &Document { config: &config, summary: ReportJson::new(&report, false), next: &next, duckdb },
            |page| {
                page.line(format!(
                    "Made a helpdesk with eight years of tickets in {},",
                    self.dir.join(DATABASE).display()
                ));
                page.line(format!("and archived the old ones by the rule in {config}."));
                summary.write(page);
                for ((purpose, _), command) in TOUR.iter().zip(&next) {
                    page.section(&format!("{purpose}:"), [command]);
                }
                if let Some(query) = duckdb {
                    page.section("Read the files without rowvault, in DuckDB:", [query]);
                }
            },
        )?;
        summary.complain();
        Ok(Exit::done_if(report.succeeded()))
    }

    fn create(&self) -> Result<()> {
        // SQLite would take a stray journal for the new database's own.
        let journals = ["-wal", "-shm", "-journal"].map(|suffix| format!("{DATABASE}{suffix}"));
        for name in [CONFIG_FILE, DATABASE, ARCHIVE, ".rowvault"].into_iter().chain(journals.iter().map(String::as_str))
        {
            refuse_existing(&self.dir.join(name), "name another folder, as in `rowvault demo second-try`")?;
        }
        create_folder(&self.dir)?;
        let mut config = include_str!("demo.toml").to_owned();
        if self.store != Store::Table {
            config +=
                &format!("\n# Parquet files in this folder, in place of ar_ tables.\nstore = \"file:{ARCHIVE}\"\n");
        }
        create_file(&self.dir.join(CONFIG_FILE), &config)?;
        // Absolute, so that SQLite cannot take a folder named `file:…` for a URI.
        let database = std::path::absolute(self.dir.join(DATABASE))?;
        create_file(&database, "")?;
        let filled =
            rusqlite::Connection::open(&database).and_then(|sqlite| sqlite.execute_batch(include_str!("demo.sql")));
        filled.with_context(|| format!("cannot fill {}", database.display()))
    }
}
