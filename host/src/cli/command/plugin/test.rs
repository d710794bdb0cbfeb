//! `rowvault plugin test`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use rowvault::config::{PluginEntry, PluginSource, PluginUse};
use rowvault::{ChangedValue, ErrorKind, Stage, Trial, TrialFilter, TrialRecord, TrialVerdict, Usage, Workbench};
use serde_json::{Map, Value as Json, json};

use crate::cli::text::{Page, counted, shorten, table, word};
use crate::cli::{Context, Exit};
use crate::json::Cell;

const MOST_BYTES: u64 = 4 << 20;

/// Show what a plugin answers for JSON records or a rule's real rows. Changes nothing
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("input").args(["records", "rule"]).required(true))]
pub struct Test {
    /// A plugin's name, or with --records a .wasm file [default with --rule: all that the rule lists]
    #[arg(required_unless_present = "rule")]
    plugin: Option<String>,
    /// A JSON array of objects, or one object to a line; - for standard input
    #[arg(long, value_name = "FILE")]
    records: Option<PathBuf>,
    /// Take the first candidates of this rule, and the settings that it gives
    #[arg(long)]
    rule: Option<String>,
    /// The hook to call [default: the plugin's first; with --rule, all]
    #[arg(long, value_parser = hook_parser())]
    hook: Option<Stage>,
    /// A setting, with its value as in TOML; text needs no quotes
    #[arg(long, value_name = "NAME=VALUE", value_parser = setting, conflicts_with = "rule")]
    setting: Vec<(String, Json)>,
    /// The name of the records' table
    #[arg(long, default_value = "records", conflicts_with = "rule")]
    table: String,
    /// How many of the rule's candidates
    #[arg(long, default_value_t = 10, conflicts_with = "records")]
    limit: usize,
}

impl Test {
    pub async fn execute(&self, context: &Context) -> Result<Exit> {
        let trials = match (&self.records, &self.plugin) {
            (Some(file), Some(plugin)) => vec![self.on_records(context, plugin, file).await?],
            _ => {
                let which = TrialFilter { plugin: self.plugin.clone(), hook: self.hook };
                let rule = self.rule.as_deref().unwrap_or_default();
                context.open().await?.test_plugins(rule, &which, self.limit).await?
            }
        };
        let document = json!({ "trials": trials.iter().map(to_json).collect::<Vec<_>>() });
        context.show(&document, |page| trials.iter().for_each(|trial| write(page, trial)))?;
        let mut records = trials.iter().flat_map(|trial| &trial.records);
        Ok(Exit::done_if(records.all(|record| record.verdict != TrialVerdict::Fail)))
    }

    async fn on_records(&self, context: &Context, plugin: &str, file: &Path) -> Result<Trial> {
        let records = read_records(file).map_err(|error| {
            ErrorKind::Config.error(format!("cannot read records from {}: {error:#}", file.display()))
        })?;
        let mut entries = super::configured(context)?;
        let mut name = plugin.to_owned();
        if plugin.ends_with(".wasm") {
            // It gets the limits and grants of the entry that has its name, if there is one.
            let stem = Path::new(plugin).file_stem().unwrap_or_default().to_string_lossy();
            name = stem.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-', "_");
            let entry = entries.remove(&name).unwrap_or_default();
            let source = Some(PluginSource::Path(plugin.into()));
            entries.insert(name.clone(), PluginEntry { source, sha256: None, ..entry });
        }
        let bench = Workbench::new(entries)?;
        let hook = match self.hook {
            Some(hook) => hook,
            None => bench.describe(&name).await?.hooks[0],
        };
        let usage = PluginUse { plugin: name, settings: self.setting.iter().cloned().collect() };
        Ok(bench.test(usage, hook, &self.table, &records).await?)
    }
}

fn hook_parser() -> impl TypedValueParser<Value = Stage> {
    let named = |name: String| Stage::ALL.into_iter().find(|stage| stage.hook() == name).ok_or("no such hook");
    PossibleValuesParser::new(Stage::ALL.map(Stage::hook)).try_map(named)
}

fn setting(text: &str) -> Result<(String, Json), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as in below=10")?;
    let typed = value.parse::<toml::Value>().ok().filter(|typed| !typed.is_datetime());
    Ok((name.to_owned(), typed.map_or_else(|| value.into(), |typed| json!(typed))))
}

fn read_records(file: &Path) -> Result<Vec<Map<String, Json>>> {
    let input: Box<dyn Read> = if file == "-" { Box::new(std::io::stdin()) } else { Box::new(File::open(file)?) };
    let mut bytes = Vec::new();
    input.take(MOST_BYTES + 1).read_to_end(&mut bytes)?;
    anyhow::ensure!(bytes.len() as u64 <= MOST_BYTES, "it is over the limit of {} MiB", MOST_BYTES >> 20);
    let text = str::from_utf8(&bytes).context("it is in another encoding: save it as UTF-8")?;
    let text = text.trim_start_matches('\u{feff}');
    match text.trim_start().starts_with('[') {
        true => serde_json::from_str(text),
        false => serde_json::Deserializer::from_str(text).into_iter().collect(),
    }
    .context("it is not plain JSON, as an array of objects or one object to a line")
}

fn key(record: &TrialRecord) -> String {
    record.key.iter().map(|value| value.to_text()).collect::<Vec<_>>().join(",")
}

fn to_json(trial: &Trial) -> Json {
    let change = |ChangedValue { table, column, kind, before, after, .. }: &ChangedValue| json!({ "table": table, "column": column, "before": Cell(before, *kind), "after": Cell(after, *kind) });
    let record = |record: &TrialRecord| {
        let changes: Vec<Json> = record.changes.iter().map(change).collect();
        json!({ "key": key(record), "verdict": record.verdict, "reason": record.reason, "changes": changes })
    };
    let Trial { plugin, hook, condition, usage, .. } = trial;
    let records: Vec<Json> = trial.records.iter().map(record).collect();
    json!({ "plugin": plugin, "hook": hook, "condition": condition, "records": records, "usage": usage })
}

fn write(page: &mut Page, trial: &Trial) {
    page.gap();
    let records = counted(trial.records.len() as u64, "record");
    page.line(format!("{} in {}, on {records}", trial.plugin, trial.hook.list()));
    page.lines(trial.condition.iter().map(|condition| format!("Condition: {}", shorten(condition, 500))));

    let mut rows = Vec::new();
    for record in &trial.records {
        let mut details = record.reason.iter().cloned().chain(record.changes.iter().map(describe));
        rows.push([key(record), word(record.verdict), details.next().unwrap_or_default()]);
        rows.extend(details.map(|detail| [String::new(), String::new(), detail]));
    }
    if !rows.is_empty() {
        page.gap();
        page.lines(table("", ["record", "verdict", "details"], rows));
    }
    let Usage { time_ms, time_limit_ms, memory_bytes, memory_limit_bytes, log, .. } = &trial.usage;
    page.section("Log:", log.iter().map(|line| format!("{}: {}", word(line.level), line.message)));
    let [memory, limit] = [memory_bytes, memory_limit_bytes].map(|bytes| *bytes as f64 / f64::from(1 << 20));
    page.gap();
    page.line(format!(
        "Longest call: {time_ms:.1} ms of {time_limit_ms} ms. Memory: {memory:.1} MiB of {limit:.0} MiB."
    ));
}

fn describe(change: &ChangedValue) -> String {
    let [before, after] = [&change.before, &change.after].map(|value| json!(Cell(value, change.kind)).to_string());
    format!("{}.{}: {} -> {}", change.table, change.column, shorten(&before, 70), shorten(&after, 70))
}
