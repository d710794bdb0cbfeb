//! What a configuration must satisfy, whether it came from a file or was built as values.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::Result;
use url::Url;

use super::origin::Section;
use super::{Action, AllowedHost, Config, Location, PluginEntry, Relation, Rule, S3Options, StoreEntry, TABLE_STORE};
use crate::model::{Period, did_you_mean};

const MOST_RULES: usize = 1000;
/// Of one rule, in `related` and in each list of plugins.
const MOST_ENTRIES: (usize, usize) = (500, 50);

/// A word on the line at fault, and what is wrong there.
struct Fault(String, String);

type Checked = Result<(), Fault>;

fn require(holds: bool, word: &str, message: impl Into<String>) -> Checked {
    if holds { Ok(()) } else { Err(Fault(word.to_owned(), message.into())) }
}

pub(super) fn config(config: &Config) -> Result<()> {
    let within = |section: Section, checked: Checked| {
        checked.map_err(|Fault(word, message)| config.origin.error(&section, &word, message))
    };
    within(Section::Top, database(&config.database))?;
    within(Section::Top, config.cluster.as_deref().map_or(Ok(()), cluster))?;
    within(Section::Properties, config.properties.check().map_err(|message| Fault(String::new(), message)))?;
    within(Section::Limits, limits(config))?;
    for (name, entry) in &config.plugins {
        within(Section::Plugin(name.clone()), plugin(name, entry))?;
    }
    for (name, entry) in &config.stores {
        within(Section::Store(name.clone()), store(name, entry))?;
    }
    if let Some(rule) = config.rules.get(MOST_RULES) {
        return Err(config.error_at(&rule.name, "", format!("a configuration can have up to {MOST_RULES} rules")));
    }
    // An archive belongs to a name, so no two rules may share one, past or present. Names also go
    // into file names, where letter case may not count.
    let mut owners = HashMap::new();
    for each in &config.rules {
        let is_new = owners.insert(each.name.to_lowercase(), &each.name).is_none();
        let unique = require(is_new, "", "another rule has this name, letter case aside: rename one");
        within(
            Section::Rule(each.name.clone()),
            unique.and_then(|()| rule(each)).and_then(|()| store_of(config, each)),
        )?;
    }
    let current: HashSet<_> = config.rules.iter().map(|rule| &rule.name).collect();
    let mut heirs = HashMap::new();
    for (rule, old) in config.rules.iter().flat_map(|rule| rule.renamed_from.iter().map(move |old| (rule, old))) {
        let problem = match heirs.insert(old, &rule.name) {
            _ if current.contains(old) => "which is still a rule: remove that rule, or this name".to_owned(),
            Some(other) => format!("which rule {other} has already claimed: an archive has one owner"),
            None => continue,
        };
        return Err(config.error_at(&rule.name, "renamed_from", format!("renamed_from names {old:?}, {problem}")));
    }
    Ok(())
}

fn database(url: &str) -> Checked {
    const FORMS: &str = "\"sqlite:app.db\", \"postgres://user@host/name\" or \"mysql://user@host/name\"";
    require(
        !url.is_empty(),
        "",
        format!("\"database\" is missing: set it at the top of the file, to a URL such as {FORMS}"),
    )?;
    match url.strip_prefix("sqlite:") {
        Some(path) => require(!path.is_empty(), "", "\"database\" needs a path after sqlite:"),
        None => {
            require(server(url).is_some(), "", format!("\"database\" must be a URL such as {FORMS}"))?;
            well_formed("database", url)
        }
    }
}

fn cluster(url: &str) -> Checked {
    require(
        server(url) == Some("postgres"),
        "state",
        "\"state\" must be a folder, or a postgres:// URL for a cluster",
    )?;
    well_formed("state", url)
}

/// The kind of server that a URL names.
fn server(url: &str) -> Option<&'static str> {
    match url.split_once("://")?.0 {
        "postgres" | "postgresql" => Some("postgres"),
        "mysql" | "mariadb" => Some("mysql"),
        _ => None,
    }
}

/// An unescaped `/`, `?` or `#` in a password makes its first half the host or port, and its second
/// half the database's name, where the driver's errors would show them. Other faults are left to
/// the driver, which knows more forms than URLs do, such as a list of hosts.
fn well_formed(key: &str, url: &str) -> Checked {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let before_parameters = tail.split_once('=').map_or(tail, |(before, _)| before);
    let bad_port = !authority.contains(['@', ',']) && Url::parse(url) == Err(url::ParseError::InvalidPort);
    require(
        !before_parameters.contains('@') && !bad_port,
        key,
        format!(
            "{key:?} has a malformed URL: check its port, and percent-encode any @ / ? # or % in its password, or \
             write ${{DB_PASSWORD}} there and set that environment variable"
        ),
    )
}

fn limits(config: &Config) -> Checked {
    let limits = &config.limits;
    let rate = "max_rows_per_second";
    require(
        limits.max_rows_per_second != Some(0),
        rate,
        format!("{rate} must be at least 1: leave it out for no limit"),
    )?;
    wait("lock_timeout", &limits.lock_timeout)?;
    let idle = Duration::from_secs(1)..=Duration::from_secs(24 * 3600);
    require(idle.contains(&limits.idle_timeout()), "idle_timeout", "idle_timeout must be from 1s to 1d")?;
    wait("max_replica_lag", &limits.max_replica_lag)?;
    limits.replicas.iter().try_for_each(|url| {
        let alike = server(url).is_some() && server(url) == server(&config.database);
        require(
            alike,
            "replicas",
            "each of the replicas must be the URL of a server of the same kind as the database",
        )?;
        well_formed("replicas", url)
    })
}

/// Zero is refused because servers read it as "wait for ever".
fn wait(key: &str, period: &Option<Period>) -> Checked {
    let range = Duration::from_millis(1)..=Duration::from_secs(24 * 3600);
    let holds = period.as_ref().is_none_or(|period| range.contains(&period.duration()));
    require(holds, key, format!("{key} must be from 1ms to 1d"))
}

fn plugin(name: &str, entry: &PluginEntry) -> Checked {
    safe_name(name, "", "its name")?;
    let is_hash = |hash: &String| hash.len() == 64 && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
    require(entry.sha256.as_ref().is_none_or(is_hash), "sha256", "sha256 must be 64 hex digits, as sha256sum prints")?;
    let fits = entry.memory.is_none_or(|bytes| (1 << 20..=4 << 30).contains(&bytes));
    require(fits, "memory", "memory must be from \"1MiB\" to \"4GiB\"; a bare number counts bytes")?;
    wait("timeout", &entry.timeout)?;
    require(
        entry.allow_hosts.is_empty() || cfg!(feature = "http"),
        "allow_hosts",
        "allow_hosts needs a build with the http feature",
    )?;
    require(
        entry.allow_hosts.iter().all(|host| AllowedHost::parse(host).is_some()),
        "allow_hosts",
        "each of allow_hosts must be a name or name:port, such as \"api.example.com\", with no scheme, path or *",
    )
}

fn store(name: &str, entry: &StoreEntry) -> Checked {
    safe_name(name, "", "its name")?;
    require(name != TABLE_STORE, "", "that name is taken by the store of ar_ tables: choose another")?;
    let location = entry.locate("".as_ref()).map_err(|problem| Fault("url".into(), format!("\"url\" {problem}")))?;
    let s3 = &entry.s3;
    require(
        matches!(location, Location::S3 { .. }) || *s3 == S3Options::default(),
        "url",
        "a folder takes no options but \"url\"",
    )?;
    let is_plain =
        |url: Url| matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.password().is_none();
    let endpoint = s3.endpoint.as_ref().is_none_or(|endpoint| Url::parse(endpoint).is_ok_and(is_plain));
    require(endpoint, "endpoint", "\"endpoint\" must be a URL such as \"https://s3.example.com\", with no key in it")?;
    // With an empty or half a key, the client would go looking for another.
    let given = [&s3.access_key_id, &s3.secret_access_key].map(|part| part.as_ref().map(|text| !text.is_empty()));
    let whole = matches!(given, [None, None] | [Some(true), Some(true)]);
    require(whole, "access_key_id", "access_key_id and secret_access_key go together, and may not be empty")?;
    let encryption = s3.server_side_encryption.as_deref();
    let known = encryption.is_none_or(|name| ["AES256", "aws:kms", "aws:kms:dsse"].contains(&name));
    require(
        known,
        "server_side_encryption",
        "server_side_encryption must be \"AES256\", \"aws:kms\" or \"aws:kms:dsse\"",
    )?;
    let keyed = s3.sse_kms_key_id.is_none() || encryption.is_some_and(|name| name.starts_with("aws:kms"));
    require(keyed, "sse_kms_key_id", "sse_kms_key_id needs server_side_encryption = \"aws:kms\"")?;
    wait("timeout", &s3.timeout)
}

fn store_of(config: &Config, rule: &Rule) -> Checked {
    let (store, names) = (&rule.store, Vec::from_iter(config.stores.keys().map(String::as_str).chain([TABLE_STORE])));
    if store.contains(':') {
        let located = StoreEntry::new(store).locate(&config.folder);
        return located.map(drop).map_err(|problem| Fault("store".into(), format!("\"store\" {problem}")));
    }
    let forms = "write \"file:FOLDER\", \"s3://BUCKET/PREFIX\" or the name of a [stores.NAME]";
    require(
        names.contains(&store.as_str()),
        "store",
        format!("there is no store {store:?}: {forms}{}", did_you_mean(store, &names)),
    )
}

/// Names go into file names, command lines and the catalog.
fn safe_name(name: &str, word: &str, subject: &str) -> Checked {
    let is_safe = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
    let holds = (1..=64).contains(&name.len()) && name.bytes().all(is_safe) && !name.starts_with('-');
    require(holds, word, format!("{subject} must be 1 to 64 ASCII letters, digits, - and _, and may not start with -"))
}

fn rule(rule: &Rule) -> Checked {
    safe_name(&rule.name, "", "its name")?;
    rule.renamed_from.iter().try_for_each(|name| safe_name(name, "renamed_from", "each name in renamed_from"))?;
    require(!rule.table.is_empty(), "", "it needs a \"table\"")?;
    require(
        rule.filter.is_some() || !rule.select.is_empty(),
        "",
        "it has neither \"select\" nor \"where\", so it would take every row: add one (where = \"1 = 1\" takes all)",
    )?;
    let plugins = [("select", &rule.select), ("on_archive", &rule.on_archive), ("on_destroy", &rule.on_destroy)];
    let lists = plugins.map(|(key, uses)| (key, uses.len(), MOST_ENTRIES.1));
    for (key, count, most) in lists.into_iter().chain([("related", rule.related.len(), MOST_ENTRIES.0)]) {
        require(count <= most, key, format!("{key:?} can have up to {most} entries"))?;
    }
    filter(&rule.filter)?;
    columns("key", &rule.key)?;
    rule.related.iter().try_for_each(relation)?;
    require(
        rule.destroy_schedule.is_none() || rule.retention.is_some(),
        "destroy_schedule",
        "destroy_schedule needs a \"retention\", without which no record is ever due",
    )?;
    if rule.purge {
        require(rule.on_archive.is_empty(), "on_archive", against_purge("on_archive"))?;
        require(rule.retention.is_none(), "retention", against_purge("retention"))?;
        if let Some(Relation { table, .. }) = rule.related.iter().find(|relation| relation.action == Action::Archive) {
            let message = format!(
                "purge = true keeps no archive, so {table:?} cannot have action = \"archive\": write \"delete\""
            );
            return Err(Fault(table.clone(), message));
        }
    }
    Ok(())
}

pub(super) fn against_purge(key: &str) -> String {
    format!("purge = true deletes with no archive, which contradicts {key:?}: remove one of the two")
}

fn relation(relation: &Relation) -> Checked {
    let table = &relation.table;
    require(!table.is_empty(), "related", "each entry of \"related\" needs a \"table\"")?;
    require(
        !relation.columns.is_empty(),
        table,
        format!("the entry for {table:?} needs the \"column\" that links it"),
    )?;
    require(
        relation.references.is_empty() || relation.references.len() == relation.columns.len(),
        table,
        format!("the entry for {table:?} must have as many names in \"references\" as in \"column\""),
    )?;
    columns("column", &relation.columns)?;
    columns("references", &relation.references)?;
    filter(&relation.filter)
}

/// An empty `where` is most likely an empty variable, and must not come to mean "every row".
fn filter(filter: &Option<String>) -> Checked {
    match filter {
        Some(sql) => require(!sql.trim().is_empty(), sql, "\"where\" is empty: write a condition, or remove it"),
        None => Ok(()),
    }
}

fn columns(key: &str, names: &[String]) -> Checked {
    let mut seen = HashSet::new();
    names.iter().try_for_each(|name| require(seen.insert(name), name, format!("{key:?} names {name:?} twice")))
}
