//! A service for two tenants, each with a database of its own. A tenant uploads a plugin that says
//! which of its orders to archive. The service trusts neither the plugin nor its settings.
//!
//! ```sh
//! cargo run --example tenants -- FOLDER 127.0.0.1:8080    # FOLDER has acme.db and globex.db
//! curl --data-binary @small-orders.wasm 'http://127.0.0.1:8080/acme?below=10'
//! ```
//!
//! It speaks just enough HTTP for that. A real one would use a web framework, and know who is asking.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rowvault::config::{PluginEntry, PluginSource, PluginUse, Rule};
use rowvault::{Archiver, Config, ErrorKind, Progress, Report, RunOptions};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

const TENANTS: [&str; 2] = ["acme", "globex"];
const MOST_BYTES: u64 = 4 << 20;

struct Upload {
    tenant: &'static str,
    component: Vec<u8>,
    settings: Value,
}

async fn archive(folder: &Path, Upload { tenant, component, settings }: Upload) -> Result<Report> {
    let plugin = PluginEntry {
        source: Some(PluginSource::Bytes(component.into())),
        memory: Some(32 << 20),
        timeout: Some("2s".parse().map_err(anyhow::Error::msg)?),
        allow_columns: Some(vec!["id".into(), "total".into()]),
        ..PluginEntry::default()
    };
    // Whatever the plugin says, it can only narrow this.
    let mut rule = Rule::new("orders", "orders");
    rule.filter = Some("state = 'shipped'".into());
    rule.select.push(PluginUse::new("upload", settings));

    let mut config = Config::new(format!("sqlite:{}", folder.join(format!("{tenant}.db")).display()));
    config.state = folder.join(format!("{tenant}.state"));
    config.plugins.insert("upload".into(), plugin);
    config.rules.push(rule);

    let progress = move |event| {
        if let Progress::Rule(rule) = event {
            eprintln!("{tenant}: {} of {} archived", rule.tally.moved, rule.queued);
        }
    };
    let options = RunOptions { progress: Some(Arc::new(progress)), ..RunOptions::default() };
    Ok(Archiver::open(config).await?.acting_as(tenant).run(&[], &options).await?)
}

async fn respond(mut stream: TcpStream, folder: PathBuf) -> Result<()> {
    let (status, body) = match receive(&mut stream).await {
        Err(error) => ("400 Bad Request", json!({ "error": error.to_string() })),
        Ok(upload) => match archive(&folder, upload).await {
            Ok(report) if report.succeeded() => ("200 OK", json!(report)),
            Ok(report) => ("422 Unprocessable Content", json!(report)),
            Err(error) if ErrorKind::of(&error) == ErrorKind::Config => {
                ("400 Bad Request", json!({ "error": error.to_string() }))
            }
            Err(error) => {
                eprintln!("{error:#}");
                ("500 Internal Server Error", json!({ "error": "try again later" }))
            }
        },
    };
    let response = format!("HTTP/1.0 {status}\r\ncontent-type: application/json\r\n\r\n{body}\n");
    Ok(stream.write_all(response.as_bytes()).await?)
}

async fn receive(stream: &mut TcpStream) -> Result<Upload> {
    let mut reader = BufReader::new(stream.take(MOST_BYTES));
    let mut head = String::new();
    while reader.read_line(&mut head).await? > 2 {}
    let target = head.strip_prefix("POST /").and_then(|rest| rest.split(' ').next()).context("use POST /TENANT")?;
    let (tenant, query) = target.split_once('?').unwrap_or((target, ""));
    let tenant = TENANTS.into_iter().find(|known| *known == tenant).context("no such tenant")?;
    let length = head.to_lowercase().lines().find_map(|line| line.strip_prefix("content-length:")?.trim().parse().ok());
    let length: u64 = length.context("the upload needs a content-length")?;
    ensure!(length < MOST_BYTES, "the upload is too large");

    let mut component = vec![0; length as usize];
    reader.read_exact(&mut component).await?;
    Ok(Upload { tenant, component, settings: url::form_urlencoded::parse(query.as_bytes()).collect() })
}

#[tokio::main]
async fn main() -> Result<()> {
    let argument = |n| std::env::args().nth(n).context("usage: tenants FOLDER ADDRESS");
    let (folder, listener) = (PathBuf::from(argument(1)?), TcpListener::bind(argument(2)?).await?);
    eprintln!("listening on {}", listener.local_addr()?);
    loop {
        tokio::spawn(respond(listener.accept().await?.0, folder.clone()));
    }
}
