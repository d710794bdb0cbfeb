//! `rowvault pause`, `resume` and `cancel`.

use anyhow::Result;
use serde_json::json;

use super::Reason;
use crate::cli::{Context, Exit};

/// Make every run on this database wait at its next chunk
#[derive(clap::Args)]
pub struct Pause {
    #[command(flatten)]
    reason: Reason,
}

impl Pause {
    pub async fn execute(&self, context: &Context) -> Result<Exit> {
        context.open().await?.pause(self.reason.text()).await?;
        context.show(&json!({ "paused": true }), |page| {
            page.section("Paused: every run waits at its next chunk. To go on:", [context.suggest(&["resume"])]);
        })?;
        Ok(Exit::Done)
    }
}

/// Let paused runs go on
#[derive(clap::Args)]
pub struct Resume {
    #[command(flatten)]
    reason: Reason,
}

impl Resume {
    pub async fn execute(&self, context: &Context) -> Result<Exit> {
        context.open().await?.resume(self.reason.text()).await?;
        context.show(&json!({ "paused": false }), |page| page.line("Resumed."))?;
        Ok(Exit::Done)
    }
}

/// End a run at its next chunk, in whichever process it is
#[derive(clap::Args)]
pub struct Cancel {
    /// The run's id, as `status` shows it
    run: String,
    #[command(flatten)]
    reason: Reason,
}

impl Cancel {
    pub async fn execute(&self, context: &Context) -> Result<Exit> {
        context.open().await?.cancel(&self.run, self.reason.text()).await?;
        context.show(&json!({ "cancelled": self.run }), |page| {
            page.line(format!("Run {} ends after the chunks under way.", self.run));
        })?;
        Ok(Exit::Done)
    }
}
