//! `rowvault erase`.

use anyhow::Result;
use rowvault::{Erasure, Receipt};

use super::{Reason, Which};
use crate::cli::summary::{Summary, fate};
use crate::cli::text::{Page, counted, grid, moment, number};
use crate::cli::{Context, Exit, output, progress};
use crate::json::ReceiptJson;

/// Destroy archived records before they are due, as for an erasure request
#[derive(clap::Args)]
#[command(mut_group("which", |group| group.required(true)))]
pub struct Erase {
    /// The rules to erase from [default: every rule that archives --table]
    #[arg(value_name = "RULE", required_unless_present = "table")]
    rules: Vec<String>,
    /// The table that the key or query is about [default: each rule's own]
    #[arg(long)]
    table: Option<String>,
    #[command(flatten)]
    which: Which,
    /// Do it; without this, preview, and ask on a terminal
    #[arg(long)]
    yes: bool,
    /// Do not ask the on_destroy plugins; holds still apply
    #[arg(long)]
    override_retention: bool,
    #[command(flatten)]
    reason: Reason,
}

impl Erase {
    pub async fn execute(&self, context: &Context) -> Result<Exit> {
        let archiver = context.open().await?;
        let which = Erasure {
            rules: self.rules.clone(),
            table: self.table.clone(),
            selection: self.which.selection(),
            override_retention: self.override_retention,
        };
        if !self.yes {
            let preview = archiver.preview_erase(&which).await?;
            let exit = show(context, &preview, true)?;
            let question = format!("Erase {} for good?", counted(preview.erased, "record"));
            if preview.erased == 0 || !context.confirm(&question)? {
                return Ok(exit);
            }
        }
        let erase = async |options| archiver.erase(&which, &options).await;
        show(context, &progress::attend(self.reason.text(), erase).await?, false)
    }
}

fn show(context: &Context, receipt: &Receipt, preview: bool) -> Result<Exit> {
    let (summary, complete) = (Summary::new(&receipt.report, preview), receipt.is_complete());
    context.show(&ReceiptJson::new(receipt, preview), |page| {
        summary.write_rules(page);
        write_receipt(page, receipt, preview);
        page.gap();
        page.line(match (complete, preview) {
            (true, _) if receipt.erased == 0 => "Nothing matches.",
            (true, true) => "Nothing that matches would remain.",
            (true, false) => "Nothing that matches remains.",
            (false, true) => "The erasure would be incomplete.",
            (false, false) => "The erasure is incomplete.",
        });
        summary.write_stop(page);
    })?;
    summary.complain();
    if !complete && !preview {
        output::note("error: something that matches, or may match, remains");
    }
    Ok(Exit::done_if(complete))
}

/// It names no key or query, so it can be filed after the data is gone.
fn write_receipt(page: &mut Page, receipt: &Receipt, preview: bool) {
    let line = |count: u64, how: &str, advice: &str| {
        [number(count), how.to_owned(), if count > 0 { advice } else { "" }.to_owned()]
    };
    let lines = [
        line(receipt.erased, if preview { "to erase" } else { "erased" }, ""),
        line(receipt.held, "held", "until the hold is released"),
        line(receipt.retained, "retained", "by on_destroy, which --override-retention passes over"),
        line(receipt.still_live, "still live", "rows in the live table, which an erasure does not touch"),
    ];
    let unresolved = receipt.unresolved.iter().map(|count| fate("unresolved", count));
    let heading = match preview {
        true => "In all".to_owned(),
        false => format!("Receipt of run {}, {} UTC", receipt.report.run, moment(receipt.report.started)),
    };
    page.section(&heading, grid("r", lines.into_iter().chain(unresolved)));
}
