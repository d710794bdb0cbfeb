//! `rowvault serve`.

use std::net::SocketAddr;

use anyhow::{Context as _, Result};
use rowvault::{CancellationToken, Config};

use super::token::Folder;
use crate::cli::{Context, Exit, progress};
use crate::server::{self, Options, Source};

/// Run the rules on their schedules, with an HTTP API, metrics and a web console
#[derive(clap::Args)]
pub struct Serve {
    /// The address and port; port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8780", value_parser = address)]
    listen: SocketAddr,
    /// A host name to answer to, such as a proxy's; may be repeated
    #[arg(long = "allow-host", value_name = "NAME")]
    hosts: Vec<String>,
    #[command(flatten)]
    tokens: Folder,
}

impl Serve {
    pub async fn execute(&self, context: &Context) -> Result<Exit> {
        let options = Options { listen: self.listen, hosts: self.hosts.clone(), tokens: self.tokens.open(context)? };
        let (file, context) = (context.config_file().to_owned(), context.clone());
        let source = Source::new(file, move || context.adjust(Config::load(context.config_file())?));
        let stop = CancellationToken::new();
        progress::stop_on_signals(stop.clone()).context("cannot listen for signals")?;
        server::serve(source, options, stop).await?;
        Ok(Exit::Done)
    }
}

/// A port alone means loopback.
fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost:").unwrap_or(text).parse::<u16>();
    port.map(|port| ([127, 0, 0, 1], port).into())
        .or_else(|_| text.parse())
        .map_err(|_| "write a port, or an address and a port such as 127.0.0.1:8780")
}
