//! The two streams: results go to standard output, and everything else to standard error.
//!
//! `println!` panics on a closed pipe and tears the progress bars, so all printing comes through here.

use std::fmt::{self, Write as _};
use std::io::{self, IsTerminal, Write as _};
use std::sync::LazyLock;

use anyhow::{Context as _, Result};
use indicatif::MultiProgress;
use serde::Serialize;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{self, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use super::text::{is_unprintable, printable};
use crate::json::Document;

/// Drawn only when standard error is a terminal.
pub static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).context("cannot write to standard output")
}

pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

pub fn print_json(body: &impl Serialize) -> Result<()> {
    print(&(printable_json(serde_json::to_string_pretty(&Document::new(body))?) + "\n"))
}

/// JSON escapes only the ASCII controls. The others can stand nowhere but in its strings.
pub fn printable_json(json: String) -> String {
    let is_left = |letter: char| letter != '\n' && is_unprintable(letter);
    if !json.contains(is_left) {
        return json;
    }
    let escape = |letter| if is_left(letter) { format!("\\u{:04x}", u32::from(letter)) } else { letter.to_string() };
    json.chars().map(escape).collect()
}

pub fn complain(error: &anyhow::Error) {
    note(&format!("error: {error:#}"));
}

/// Writes to standard error. Later lines are indented, so quoted data cannot pose as a message.
pub fn note(message: &str) {
    let lines: Vec<_> = message.split('\n').map(printable).collect();
    let text = lines.join("\n  ").replace("\n  \n", "\n\n") + "\n";
    let _ = BARS.suspend(|| io::stderr().write_all(text.as_bytes()));
}

/// Whether somebody is there to read a preview and answer a question about it.
pub fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal() && io::stderr().is_terminal()
}

/// Anything but a yes is a no.
pub fn ask(question: &str) -> Result<bool> {
    write!(io::stderr(), "\n{question} [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).context("cannot read the answer")?;
    note("");
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// Turns the library's log into notes, and leaves out that of every other crate.
pub fn forward_logs() {
    tracing_subscriber::registry().with(Targets::new().with_target("rowvault", Level::INFO)).with(Notes).init();
}

struct Notes;

impl<S: Subscriber> Layer<S> for Notes {
    fn on_event(&self, event: &Event<'_>, _: layer::Context<'_, S>) {
        let mut line = if *event.metadata().level() <= Level::WARN { "warning: " } else { "" }.to_owned();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ =
                if field.name() == "message" { write!(line, "{value:?}") } else { write!(line, " {field}={value:?}") };
        });
        note(&line);
    }
}
