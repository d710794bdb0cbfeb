//! `rowvault token add`, `list` and `revoke`.

use std::path::PathBuf;

use anyhow::Result;
use rowvault::Config;
use serde_json::json;

use crate::cli::text::{moment, table, word};
use crate::cli::{Context, Exit, output};
use crate::server::tokens::{self, Role, Tokens};

/// Make, list and revoke the tokens that `serve` accepts
#[derive(clap::Args)]
pub struct Token {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    folder: Folder,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a token and print it, this once
    Add {
        /// Who or what it is for, as the audit log will say
        name: String,
        #[arg(long, default_value = "read-only")]
        role: Role,
    },
    /// List the tokens' names and roles
    List,
    /// End a token, from the next request on
    Revoke { name: String },
}

#[derive(clap::Args)]
pub struct Folder {
    /// The folder of the tokens [default: tokens, in the state folder]
    #[arg(long, global = true, value_name = "DIR")]
    tokens: Option<PathBuf>,
}

impl Folder {
    pub fn open(&self, context: &Context) -> Result<Tokens> {
        Ok(Tokens::new(match &self.tokens {
            Some(folder) => folder.clone(),
            None => Config::load(context.config_file())?.state.join("tokens"),
        }))
    }
}

impl Token {
    pub fn execute(&self, context: &Context) -> Result<Exit> {
        let tokens = self.folder.open(context)?;
        match &self.action {
            Action::Add { name, role } => {
                let secret = tokens.add(name, *role)?;
                output::note(&format!("Keep this {} token safe: it cannot be shown again.", word(role)));
                context.show(&json!({ "name": name, "role": role, "token": secret }), |page| page.line(&secret))?;
            }
            Action::List => {
                let tokens = tokens.list()?;
                let row = |token: &tokens::Token| [token.name.clone(), word(token.role), moment(token.created)];
                context.show(&json!({ "tokens": tokens }), |page| match tokens[..] {
                    [] => page.line("There is no token. `rowvault serve` makes the first one."),
                    _ => page.lines(table("", ["token", "role", "made (UTC)"], tokens.iter().map(row))),
                })?;
            }
            Action::Revoke { name } => {
                tokens.revoke(name)?;
                context.show(&json!({ "revoked": name }), |page| page.line(format!("Token {name} is revoked.")))?;
            }
        }
        Ok(Exit::Done)
    }
}
