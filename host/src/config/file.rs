//! `rowvault.toml`: from its bytes to a [`Config`].

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use toml::de::{DeTable, DeValue};

use super::environment::Environment;
use super::node::{Document, Node, parse_number};
use super::origin::{Origin, Section};
use super::validate;
use super::{
    Action, Config, Limits, PluginEntry, PluginSource, PluginUse, Properties, Relation, Retention, Rule, StoreEntry,
};
use crate::model::ErrorKind;

const MAX_MIB: usize = 4;
pub(super) const MAX_BYTES: usize = MAX_MIB << 20;

const TOP_KEYS: &[&str] = &["database", "state", "properties", "limits", "plugins", "stores", "rules"];
const STORE_KEYS: &[&str] = &[
    "url",
    "endpoint",
    "region",
    "access_key_id",
    "secret_access_key",
    "session_token",
    "server_side_encryption",
    "sse_kms_key_id",
    "timeout",
];
const LIMIT_KEYS: &[&str] =
    &["max_rows_per_second", "replicas", "max_replica_lag", "lock_timeout", "idle_timeout", "window"];
const PLUGIN_KEYS: &[&str] = &["path", "sha256", "memory", "timeout", "allow_columns", "allow_hosts"];
const RELATION_KEYS: &[&str] = &["table", "column", "action", "parent", "references", "where"];
const RULE_KEYS: &[&str] = &[
    "table",
    "active",
    "key",
    "where",
    "select",
    "on_archive",
    "on_destroy",
    "related",
    "store",
    "retention",
    "purge",
    "fire_triggers",
    "trust_visible_schema",
    "rearchive_after",
    "renamed_from",
    "renamed_columns",
    "schedule",
    "drain",
    "destroy_schedule",
];

pub(super) fn read(path: &Path) -> Result<String> {
    let refuse = |problem: &str| ErrorKind::Config.error(format!("{} {problem}", path.display()));
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(refuse(
            "does not exist: run `rowvault init DATABASE` to write a configuration, `rowvault demo` to try a \
             sample, or name another file with --config",
        )),
        Err(error) => Err(refuse(&format!("cannot be read: {error}"))),
        Ok(size) if size > MAX_BYTES => Err(refuse(&too_large())),
        Ok(_) => String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = valid.split(|&byte| byte == b'\n').count();
            refuse(&format!("line {line}: the text is in another encoding, such as UTF-16: save the file as UTF-8"))
        }),
    }
}

fn too_large() -> String {
    format!("is larger than {MAX_MIB} MiB, the limit for a configuration")
}

pub(super) fn parse(text: &str, file: Option<&Path>, folder: &Path, environment: Environment<'_>) -> Result<Config> {
    if text.len() > MAX_BYTES {
        return Err(ErrorKind::Config.error(format!("the text {}", too_large())));
    }
    // TOML keeps the line ends of a multi-line string, and a `where` must not depend on the editor.
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let origin = || Origin { file: file.map(Path::to_owned), ..Origin::default() };
    let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
    let document = Document { origin: origin(), folder, environment, line_ends };
    let table = DeTable::parse(&text).map_err(|error| syntax_error(&error, &text, &document))?;
    let value = DeValue::Table(table.into_inner());

    let mut origin = origin();
    let mut config = top(&Node::root(&value, &document), &mut origin)?;
    config.folder = folder.to_owned();
    config.origin = Arc::new(origin);
    validate::config(&config)?;
    Ok(config)
}

/// Gives the place and never the line's text, as the parser's own rendering would: it may hold a password.
fn syntax_error(error: &toml::de::Error, text: &str, document: &Document<'_>) -> anyhow::Error {
    let line = error.span().map(|span| document.line(span.start));
    let typed = line.and_then(|line| text.lines().nth(line - 1)).unwrap_or_default();
    let hint = if typed.contains(['“', '”', '„', '‘', '’']) {
        "; replace the typographic quotes with straight ones"
    } else if typed.contains('\u{a0}') {
        "; replace the no-break spaces with plain ones"
    } else if typed.contains('\0') {
        "; save the file as UTF-8"
    } else if typed.contains('\\') {
        "; put text with backslashes in 'single quotes'"
    } else {
        ""
    };
    document.origin.error_on(line, &Section::Top, format!("not valid TOML: {}{hint}", error.message()))
}

fn top(root: &Node<'_>, origin: &mut Origin) -> Result<Config> {
    let mut config = Config::new("");
    config.state = root.resolve(".rowvault")?;
    let mut enter = |node: &Node<'_>| origin.words.extend([node.words()]);
    for node in root.entries()? {
        match node.key {
            "database" => {
                config.database = database(&node)?;
                enter(&node);
            }
            "state" => match node.text()? {
                url if url.contains("://") => {
                    config.cluster = Some(node.url()?);
                    enter(&node);
                }
                path => config.state = node.resolve(&path)?,
            },
            "properties" => {
                properties(&node.heading(Section::Properties), "", &mut config.properties, &mut HashSet::new())?;
            }
            "limits" => {
                let node = node.heading(Section::Limits);
                config.limits = limits(&node)?;
                enter(&node);
            }
            "plugins" => {
                for node in named(&node, Section::Plugin)? {
                    config.plugins.insert(node.key.to_owned(), plugin(&node)?);
                    enter(&node);
                }
            }
            "rules" => {
                for node in named(&node, Section::Rule)? {
                    config.rules.push(rule(&node)?);
                    enter(&node);
                }
            }
            "stores" => {
                for node in named(&node, Section::Store)? {
                    config.stores.insert(node.key.to_owned(), store(&node)?);
                    enter(&node);
                }
            }
            _ => return Err(unknown(&node, TOP_KEYS)),
        }
    }
    Ok(config)
}

/// In TOML a key belongs to the last heading above it, so a good key often lands in the wrong place.
fn unknown(node: &Node<'_>, known: &[&str]) -> anyhow::Error {
    let home = match node.key {
        "database" | "state" => "at the top of the file, above the first [heading]",
        key if key == "glide" || key.starts_with("glide.") => "under [properties]",
        key if LIMIT_KEYS.contains(&key) => "under [limits]",
        key if RULE_KEYS.contains(&key) => "directly under a [rules.NAME]",
        _ => return node.unknown(known),
    };
    node.error(format!("unknown key {:?} here: it belongs {home}", node.key))
}

/// The sections under `[rules]`, `[plugins]` or `[stores]`.
fn named<'a>(node: &Node<'a>, section: fn(String) -> Section) -> Result<Vec<Node<'a>>> {
    let misshapen =
        |at: &Node<'_>| at.error(format!("each of the {0} needs a heading of the form [{0}.NAME]", node.key));
    if node.is_list() {
        return Err(misshapen(node));
    }
    let headed = |entry: Node<'a>| match entry.is_table() {
        true => Ok(entry.clone().heading(section(entry.key.to_owned()))),
        false => Err(misshapen(&entry)),
    };
    node.entries()?.into_iter().map(headed).collect()
}

fn database(node: &Node<'_>) -> Result<String> {
    let url = node.url()?;
    let Some(path) = url.strip_prefix("sqlite:") else { return Ok(url) };
    let path = node.resolve(path.strip_prefix("//").unwrap_or(path))?;
    let path = path.to_str().ok_or_else(|| node.problem("is in a folder whose name is not UTF-8"))?;
    Ok(format!("sqlite:{path}"))
}

/// A dotted name without quotes arrives as nested tables, and `prefix` is the way down to `node`.
fn properties(node: &Node<'_>, prefix: &str, into: &mut Properties, seen: &mut HashSet<String>) -> Result<()> {
    for entry in node.entries()? {
        let name = format!("{prefix}{}", entry.key);
        if entry.is_table() {
            properties(&entry, &format!("{name}."), into, seen)?;
        } else if matches!(name.as_str(), "database" | "state") || LIMIT_KEYS.contains(&name.as_str()) {
            return Err(unknown(&entry, &[]));
        } else {
            let name = into.assign(&name, &entry.scalar()?).map_err(|problem| entry.error(problem))?;
            if !seen.insert(name.to_owned()) {
                return Err(entry.error(format!("{name} is set twice, under two spellings: remove one")));
            }
        }
    }
    Ok(())
}

fn limits(node: &Node<'_>) -> Result<Limits> {
    let mut limits = Limits::default();
    for entry in node.entries()? {
        match entry.key {
            "max_rows_per_second" => limits.max_rows_per_second = Some(entry.number()?),
            "replicas" => limits.replicas = entry.list(Node::url)?,
            "max_replica_lag" => limits.max_replica_lag = Some(entry.parse()?),
            "lock_timeout" => limits.lock_timeout = Some(entry.parse()?),
            "idle_timeout" => limits.idle_timeout = Some(entry.parse()?),
            "window" => limits.window = Some(entry.parse()?),
            _ => return Err(unknown(&entry, LIMIT_KEYS)),
        }
    }
    Ok(limits)
}

fn plugin(node: &Node<'_>) -> Result<PluginEntry> {
    let mut plugin = PluginEntry::default();
    for entry in node.entries()? {
        match entry.key {
            "path" => plugin.source = Some(PluginSource::Path(entry.resolve(&entry.text()?)?)),
            "sha256" => plugin.sha256 = Some(entry.text()?.trim().to_ascii_lowercase()),
            "memory" => plugin.memory = Some(bytes(&entry)?),
            "timeout" => plugin.timeout = Some(entry.parse()?),
            "allow_columns" => plugin.allow_columns = Some(entry.list(Node::text)?),
            "allow_hosts" => plugin.allow_hosts = entry.list(Node::text)?,
            _ => return Err(unknown(&entry, PLUGIN_KEYS)),
        }
    }
    Ok(plugin)
}

fn store(node: &Node<'_>) -> Result<StoreEntry> {
    let mut store = StoreEntry::default();
    for entry in node.entries()? {
        let s3 = &mut store.s3;
        match entry.key {
            "url" => store.url = entry.text()?,
            "endpoint" => s3.endpoint = Some(entry.text()?),
            "region" => s3.region = Some(entry.text()?),
            "access_key_id" => s3.access_key_id = Some(entry.text()?),
            "secret_access_key" => s3.secret_access_key = Some(entry.text()?),
            "session_token" => s3.session_token = Some(entry.text()?),
            "server_side_encryption" => s3.server_side_encryption = Some(entry.text()?),
            "sse_kms_key_id" => s3.sse_kms_key_id = Some(entry.text()?),
            "timeout" => s3.timeout = Some(entry.parse()?),
            _ => return Err(unknown(&entry, STORE_KEYS)),
        }
    }
    Ok(store)
}

fn bytes(node: &Node<'_>) -> Result<u64> {
    let text = node.scalar()?.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = match unit {
        "" | "b" => Some(1),
        "kib" => Some(1 << 10),
        "mib" => Some(1 << 20),
        "gib" => Some(1 << 30),
        "kb" => Some(1_000),
        "mb" => Some(1_000_000),
        "gb" => Some(1_000_000_000),
        _ => None,
    };
    let size = parse_number(number).ok().zip(unit).map(|(number, unit)| number.saturating_mul(unit));
    size.ok_or_else(|| node.problem("must be a whole number of bytes, KiB, MiB or GiB, such as \"64MiB\""))
}

fn rule(node: &Node<'_>) -> Result<Rule> {
    let mut rule = Rule::new(node.key, "");
    let mut store = None;
    for entry in node.entries()? {
        match entry.key {
            "table" => rule.table = entry.text()?,
            "active" => rule.active = entry.bool()?,
            "key" => rule.key = entry.list(Node::text)?,
            "where" => rule.filter = Some(entry.text()?),
            "select" => rule.select = entry.list(plugin_use)?,
            "on_archive" => rule.on_archive = entry.list(plugin_use)?,
            "on_destroy" => rule.on_destroy = entry.list(plugin_use)?,
            "related" => rule.related = entry.list(relation)?,
            "store" => (rule.store, store) = (entry.text()?, Some(entry)),
            "retention" => rule.retention = Some(retention(&entry)?),
            "purge" => rule.purge = entry.bool()?,
            "fire_triggers" => rule.fire_triggers = entry.bool()?,
            "trust_visible_schema" => rule.trust_visible_schema = entry.bool()?,
            "rearchive_after" => rule.rearchive_after = Some(entry.parse()?),
            "renamed_from" => rule.renamed_from = entry.list(Node::text)?,
            "renamed_columns" => rule.renamed_columns = renamed_columns(&entry)?.into_iter().collect(),
            "schedule" => rule.schedule = entry.parse()?,
            "drain" => rule.drain = entry.bool()?,
            "destroy_schedule" => rule.destroy_schedule = Some(entry.parse()?),
            _ => return Err(unknown(&entry, RULE_KEYS)),
        }
    }
    // Only here can a store that was asked for be told from the default.
    match store {
        Some(store) if rule.purge => Err(store.error(validate::against_purge("store"))),
        _ => Ok(rule),
    }
}

/// Takes `"ticket.note" = …` and `ticket.note = …` alike.
fn renamed_columns(node: &Node<'_>) -> Result<Vec<(String, String)>> {
    let mut renamed = Vec::new();
    for entry in node.entries()? {
        if entry.is_table() {
            renamed
                .extend(renamed_columns(&entry)?.into_iter().map(|(old, new)| (format!("{}.{old}", entry.key), new)));
        } else {
            renamed.push((entry.key.to_owned(), entry.text()?));
        }
    }
    Ok(renamed)
}

fn plugin_use(node: &Node<'_>) -> Result<PluginUse> {
    if !node.is_table() {
        return Ok(PluginUse { plugin: node.text()?, settings: Default::default() });
    }
    let (mut plugin, mut settings) = (None, serde_json::Map::new());
    for entry in node.entries()? {
        match entry.key {
            "plugin" => plugin = Some(entry.text()?),
            key => drop(settings.insert(key.to_owned(), entry.json()?)),
        }
    }
    let plugin =
        plugin.ok_or_else(|| node.problem("has an entry with no \"plugin\": add one, as in plugin = \"age\""))?;
    Ok(PluginUse { plugin, settings })
}

fn relation(node: &Node<'_>) -> Result<Relation> {
    const ACTIONS: &str = "\"archive\", \"clear\", \"delete\" or \"keep\"";
    let (mut table, mut columns, mut parent, mut references, mut filter, mut action) = Default::default();
    for entry in node.entries()? {
        match entry.key {
            "table" => table = entry.text()?,
            "column" => columns = entry.list(Node::text)?,
            "parent" => parent = Some(entry.text()?),
            "references" => references = entry.list(Node::text)?,
            "where" => filter = Some(entry.text()?),
            "action" => {
                action = Some(match entry.text()?.trim().to_ascii_lowercase().as_str() {
                    "archive" => Action::Archive,
                    "clear" => Action::Clear,
                    "delete" => Action::Delete,
                    "keep" => Action::Keep,
                    _ => return Err(entry.problem(format!("must be {ACTIONS}"))),
                });
            }
            _ => return Err(unknown(&entry, RELATION_KEYS)),
        }
    }
    let action = action.ok_or_else(|| node.problem(format!("has an entry with no \"action\": give it {ACTIONS}")))?;
    Ok(Relation { table, columns, parent, references, filter, action })
}

fn retention(node: &Node<'_>) -> Result<Retention> {
    if !node.is_table() {
        return Ok(Retention { period: node.parse()?, from: None, format: None, timezone: None });
    }
    let (mut period, mut from, mut format, mut timezone) = (None, None, None, None);
    for entry in node.entries()? {
        match entry.key {
            "for" => period = Some(entry.parse()?),
            "from" => from = Some(entry.text()?),
            "format" => format = Some(entry.text()?),
            "timezone" => timezone = Some(entry.text()?),
            _ => return Err(unknown(&entry, &["for", "from", "format", "timezone"])),
        }
    }
    let period = period.ok_or_else(|| node.problem("needs \"for\", as in { for = \"7y\" }"))?;
    Ok(Retention { period, from, format, timezone })
}
