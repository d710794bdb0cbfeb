//! `rowvault hold add`, `list` and `release`.

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use super::{Reason, Which};
use crate::cli::text::{counted, moment, table};
use crate::cli::{Context, Exit};

/// Place, list and release legal holds
#[derive(clap::Subcommand)]
pub enum Hold {
    Add(Add),
    /// List the holds, released ones too
    List,
    Release(Release),
}

impl Hold {
    pub async fn execute(&self, context: &Context) -> Result<Exit> {
        match self {
            Self::Add(command) => command.execute(context).await?,
            Self::List => list(context).await?,
            Self::Release(command) => command.execute(context).await?,
        }
        Ok(Exit::Done)
    }
}

/// Protect the rows that match, now or later, live or archived
#[derive(clap::Args)]
#[command(mut_group("which", |group| group.required(true)))]
pub struct Add {
    /// A name to release it by
    name: String,
    /// The live table, whose archived rows it covers too
    table: String,
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    reason: Reason,
}

impl Add {
    async fn execute(&self, context: &Context) -> Result<()> {
        let archiver = context.open().await?;
        let covered = archiver.add_hold(&self.name, &self.table, &self.which.selection(), self.reason.text()).await?;
        context.show(&covered, |page| {
            let (live, archived) =
                (counted(covered.live_rows, "live row"), counted(covered.archived_rows, "archived row"));
            page.line(format!(
                "Hold {} is in force. It covers {live} and {archived} of {}.",
                self.name, covered.hold.table
            ));
            if covered.live_rows + covered.archived_rows == 0 {
                page.line("Nothing matches yet, so check the key or query. Rows that match later are covered.");
            }
            page.section("To end it:", [context.suggest(&["hold", "release", &self.name])]);
        })
    }
}

#[derive(Serialize)]
struct Holds<'a> {
    holds: &'a [rowvault::Hold],
}

async fn list(context: &Context) -> Result<()> {
    let holds = context.open().await?.holds().await?;
    let row = |hold: &rowvault::Hold| {
        [
            hold.name.clone(),
            hold.released_at.map_or("in force".to_owned(), |time| format!("released {}", moment(time))),
            hold.table.to_string(),
            hold.wording.clone(),
            moment(hold.placed_at),
            hold.placed_by.clone(),
            hold.reason.clone().unwrap_or_default(),
        ]
    };
    let headings = ["hold", "state", "table", "covers", "placed (UTC)", "by", "reason"];
    context.show(&Holds { holds: &holds }, |page| match holds[..] {
        [] => page.line("No hold has been placed."),
        _ => page.lines(table("", headings, holds.iter().map(row))),
    })
}

/// End a hold; it stays on record
#[derive(clap::Args)]
pub struct Release {
    /// The hold's name
    name: String,
    #[command(flatten)]
    reason: Reason,
}

impl Release {
    async fn execute(&self, context: &Context) -> Result<()> {
        context.open().await?.release_hold(&self.name, self.reason.text()).await?;
        context.show(&json!({ "released": self.name }), |page| page.line(format!("Hold {} is released.", self.name)))
    }
}
