//! A program that embeds rowvault: one `Archiver`, and an operation for each line of standard input.

use anyhow::{Result, bail};
use rowvault::{Archiver, Config, Destruction, Erasure, Restoration, RunOptions, Selection};
use serde_json::{Value as Json, json};

pub async fn serve(config: &str) -> Result<()> {
    let archiver = Archiver::open(Config::load(config)?).await?;
    println!("ready");
    for line in std::io::stdin().lines() {
        println!("{}", perform(&archiver, &line?).await?);
    }
    Ok(())
}

/// Takes `OPERATION RULE [key K | query Q]`, and answers in the form of `--json`, as far as it is read.
async fn perform(archiver: &Archiver, line: &str) -> Result<Json> {
    let (operation, rule, selection) = match line.split_whitespace().collect::<Vec<_>>()[..] {
        [operation, rule] => (operation, rule, Selection::All),
        [operation, rule, "key", key] => (operation, rule, Selection::Keys(vec![key.into()])),
        [operation, rule, "query", query] => (operation, rule, Selection::Query(query.into())),
        _ => bail!("cannot read the request {line:?}"),
    };
    let (rules, options) = (vec![rule.to_owned()], RunOptions::default());
    Ok(match operation {
        "plan" => json!({ "rules": archiver.plan(&rules).await? }),
        "run" => json!(archiver.run(&rules, &options).await?),
        "status" => json!(archiver.status().await?),
        "verify" => json!(archiver.verify().await?),
        "compact" => json!(archiver.compact(&rules, &options).await?),
        "restore" => json!(archiver.restore(rule, &Restoration::Selected(selection), &options).await?),
        "destroy" => json!(archiver.destroy(&Destruction { rules, shorten: false }, &options).await?),
        "erase" => {
            let which = Erasure { rules, table: None, selection, override_retention: false };
            json!(archiver.erase(&which, &options).await?)
        }
        "search" => {
            let (mut search, mut found) = (archiver.search(rule, None, &selection).await?, Vec::new());
            while let Some(rows) = search.next().await? {
                found.extend(rows.iter().map(|row| json!({ "record": row.record })));
            }
            json!({ "rows": found })
        }
        _ => bail!("there is no operation {operation:?}"),
    })
}
