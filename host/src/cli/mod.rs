//! The command line: parse, call [`rowvault::Archiver`], print, and choose the exit status.

mod command;
mod context;
mod listing;
mod output;
mod progress;
mod summary;
mod text;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Arg, ArgAction, ArgMatches, CommandFactory, FromArgMatches, Parser};
use rowvault::ErrorKind;

use self::command::Command;
use self::context::Context;

/// Moves old records out of a live database, keeps them restorable, and destroys them when retention ends
#[derive(Parser)]
#[command(name = "rowvault", version, after_help = "New here? `rowvault demo` makes a sample database to try it on.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    context: Context,
}

/// How a command ended. The numbers are the exit status.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
}

impl Exit {
    fn done_if(done: bool) -> Self {
        if done { Self::Done } else { Self::Failed }
    }
}

pub fn main() -> ExitCode {
    std::panic::set_hook(Box::new(|panic| {
        // sled panics on some damaged files. The ledger expects that, says so and is made again.
        if !std::thread::current().name().is_some_and(|name| name.contains("sled")) {
            output::note(&format!("error: a bug in rowvault: {panic}"));
        }
    }));
    let exit = std::panic::catch_unwind(|| match parse() {
        Ok(cli) => execute(&cli).unwrap_or_else(|error| fail(&error, cli.context.json)),
        Err(usage) => explain(&usage),
    });
    ExitCode::from(exit.unwrap_or(Exit::Failed) as u8)
}

fn parse() -> Result<Cli, clap::Error> {
    let matches = with_set(Cli::command()).try_get_matches()?;
    let mut cli = Cli::from_arg_matches(&matches)?;
    let levels = std::iter::successors(Some(&matches), |level| level.subcommand().map(|(_, below)| below));
    let settings = |level: &ArgMatches| level.get_many("set").into_iter().flatten().cloned().collect::<Vec<_>>();
    cli.context.settings = levels.flat_map(settings).collect();
    cli.context.json |= cli.command.asks_for_json();
    Ok(cli)
}

/// Not one of clap's global options, whose values after a subcommand replace those before it.
fn with_set(command: clap::Command) -> clap::Command {
    let split = |text: &str| match text.split_once('=') {
        Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
        None => Err("write it as in glide.db.archive.chunk_size=500"),
    };
    let set = Arg::new("set").long("set").value_name("PROPERTY=VALUE").action(ArgAction::Append).value_parser(split);
    command.arg(set.help("Override a glide.db.* property").help_heading(context::HEADING)).mut_subcommands(with_set)
}

fn execute(cli: &Cli) -> Result<Exit> {
    output::forward_logs();
    // Each blocking thread keeps freed memory of its own, and they take turns. By default, all that a burst of file
    // operations has started would stay for the rest of a run.
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.enable_all().thread_keep_alive(std::time::Duration::from_millis(20));
    runtime.build()?.block_on(cli.command.execute(&cli.context))
}

fn fail(error: &anyhow::Error, json: bool) -> Exit {
    output::complain(error);
    if json {
        let _ = output::print_json(&serde_json::json!({ "error": crate::json::describe(error) }));
    }
    if ErrorKind::of(error) == ErrorKind::Config { Exit::Usage } else { Exit::Failed }
}

/// Prints the help, the version, or what is wrong with the arguments.
fn explain(usage: &clap::Error) -> Exit {
    let text = usage.render().to_string();
    let Some(message) = text.strip_prefix("error: ") else {
        let _ = usage.print();
        return if usage.use_stderr() { Exit::Usage } else { Exit::Done };
    };
    fail(&ErrorKind::Config.error(message.trim_end()), std::env::args_os().any(|argument| argument == "--json"))
}
