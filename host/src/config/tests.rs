use std::env::VarError;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::*;
use crate::model::ErrorKind;

const PASSWORD: &str = "s3 @/#%+?:&cret";

const FULL: &str = r#"database = "postgres://app:${PASSWORD}@db/shop"
state = "var/state"

[properties]
"glide.db.archive.chunk_size" = 500
"glide.db.archive.max.rule.records" = 2000
"glide.db.archiving.max_consumer_workers" = 2
"glide.db.archive.max.batches" = 3
"glide.db.archive.chunk.max.process.time" = 1500
"glide.db.archive.debug" = true

[limits]
max_rows_per_second = 100
replicas = ["postgresql://watch@standby/shop"]
lock_timeout = "500ms"
window = "23:30-05:00 America/New_York"

[plugins.unpaid]
path = "unpaid.wasm"
memory = "64MiB"

[rules.orders]
table = "sales.order"
active = false
where = """
region = '${REGION}'
"""
select = [{ plugin = "age", column = "placed_at", before = 2020-01-31 }, { plugin = "unpaid" }]
retention = { for = "10 years", from = "placed_at" }
renamed_from = ["sales"]
related = [{ table = "line", column = ["order_id"], action = "archive" }]

[rules.carts]
table = "cart"
where = "abandoned"
purge = true
"#;

fn parse(text: &str) -> anyhow::Result<Config> {
    file::parse(text, None, Path::new("/etc/app"), &|name| match name {
        "PASSWORD" => Ok(PASSWORD.into()),
        "REGION" => Ok("north".into()),
        "URL" => Ok("mysql://app:a%20b@db:3307/shop".into()),
        "EMPTY" => Ok(String::new()),
        _ => Err(VarError::NotPresent),
    })
}

fn refusal(text: &str) -> String {
    let error = parse(text).expect_err(text);
    assert_eq!(ErrorKind::of(&error), ErrorKind::Config);
    format!("{error:#}")
}

/// Everything in a configuration, for comparing two.
fn contents(config: &Config) -> String {
    let Limits { max_rows_per_second, replicas, window, .. } = &config.limits;
    let limits = (max_rows_per_second, replicas, window, config.limits.lock_timeout());
    format!("{:?}", (config, &config.database, limits, &config.plugins, &config.rules))
}

#[test]
fn every_section_is_read() {
    let config = parse(FULL).unwrap();
    assert_eq!(config.state, Path::new("/etc/app/var/state"));
    let Properties { chunk_size, max_rule_records, max_consumer_workers, max_batches, .. } = config.properties;
    assert_eq!([chunk_size, max_rule_records, max_consumer_workers, max_batches], [500, 2000, 2, 3]);
    assert_eq!((config.properties.max_process_time.as_millis(), config.properties.debug), (1500, true));
    assert_eq!(config.limits.lock_timeout(), Duration::from_millis(500));
    assert_eq!(config.limits.max_replica_lag(), Duration::from_secs(5));
    let plugin = &config.plugins["unpaid"];
    assert!(matches!(&plugin.source, Some(PluginSource::Path(path)) if path == Path::new("/etc/app/unpaid.wasm")));
    assert_eq!(plugin.memory, Some(64 << 20));
    let [orders, carts] = &config.rules[..] else { panic!("two rules") };
    assert_eq!((orders.name.as_str(), orders.active, carts.active, carts.purge), ("orders", false, true, true));
    assert_eq!(orders.filter.as_deref(), Some("region = 'north'\n"));
    assert_eq!(json!(orders.select[0].settings), json!({ "column": "placed_at", "before": "2020-01-31" }));
    assert_eq!(
        orders.retention,
        Some(Retention {
            period: "10y".parse().unwrap(),
            from: Some("placed_at".into()),
            format: None,
            timezone: None
        })
    );
    assert_eq!((&*orders.related[0].columns[0], orders.related[0].action), ("order_id", Action::Archive));
}

#[test]
fn other_ways_to_save_or_type_a_file_give_the_same_configuration() {
    let related = r#"related = [{ table = "line", column = ["order_id"], action = "archive" }]"#;
    let keys = "table = 'line'\ncolumn = 'order_id'\naction = 'Archive'";
    let variants = [
        format!("\u{feff}{FULL}"),
        FULL.replace('\n', "\r\n"),
        FULL.lines().map(|line| line.replace('"', if line.contains("glide") { "" } else { "\"" }) + "\n").collect(),
        FULL.replace("archive.debug", "archive.debuggen"),
        FULL.replace("= 500", "= \" 500\"").replace("= 2000", "= '2_000'").replace("= 100", "= '100'"),
        FULL.replace("true", "'TRUE'").replace("false", "\"false\""),
        FULL.replace("\"64MiB\"", "67108864"),
        FULL.replace("64MiB", "64 mib").replace("23:30-05:00", "23:30 – 5:00"),
        FULL.replace(related, &format!("[[rules.orders.related]]\n{keys}")),
        FULL.replace(related, &format!("[rules.orders.related]\n{keys}")),
        FULL.replace("[\"sales\"]", "'sales'").replace("{ plugin = \"unpaid\" }", "'unpaid'"),
    ];
    for variant in variants {
        assert_ne!(variant, FULL);
        assert_eq!(contents(&parse(&variant).unwrap()), contents(&parse(FULL).unwrap()), "{variant}");
    }
}

#[test]
fn a_mistake_is_refused_with_its_line_and_its_cause() {
    let purge = |more: &str| format!("purge = true\n{more}");
    let cases = [
        ("state =", "stat =", 2, "unknown key \"stat\"; did you mean \"state\"?"),
        ("var/state", "mysql://db/ledger", 2, "or a postgres:// URL"),
        ("var/state", "C:\\temp", 2, "single quotes"),
        ("\"var/state\"", "“var/state”", 2, "typographic"),
        ("state = \"var/state\"", "[stores.cold]", 2, "must be \"file:FOLDER\""),
        ("state = \"var/state\"", "glide.db.archive.debug = true", 2, "under [properties]"),
        ("postgres://app", "oracle://app", 1, "must be a URL"),
        ("${PASSWORD}", "${UNSET}", 1, "UNSET, which is not set"),
        ("${REGION}", "${EMPTY}", 25, "EMPTY, which is empty"),
        ("chunk_size", "chunksize", 5, "did you mean \"glide.db.archive.chunk_size\"?"),
        ("= 500", "= 0", 5, "from 1 to 1000000"),
        ("= 500", "= -5", 5, "whole number"),
        ("= 500", "= '1,000'", 5, "whole number"),
        ("= 500", "= 1.000", 5, "whole number"),
        ("= 1500", "= 1500\nglide.db.archive.debuggen = false", 11, "set twice"),
        ("= 100", "= 0", 13, "at least 1"),
        ("postgresql://watch", "mysql://watch", 14, "same kind"),
        ("500ms", "5m", 15, "ambiguous"),
        ("500ms", "0s", 15, "from 1ms"),
        ("\"500ms\"", "2", 15, "not a duration"),
        ("New_York", "Gotham", 16, "time zone"),
        ("23:30", "05:00", 16, "same time"),
        ("23:30", "11pm", 16, "not a window"),
        ("\"64MiB\"", "64", 20, "counts bytes"),
        ("memory = \"64MiB\"", "sha256 = 'abc'", 20, "64 hex digits"),
        ("memory = \"64MiB\"", "allow_hosts = ['https://example.com']", 20, "name or name:port"),
        ("rules.orders", "rules.\"../orders\"", 22, "ASCII letters"),
        ("rules.orders", &format!("rules.{}", "o".repeat(65)), 22, "1 to 64"),
        ("active = false", "active = 'no'", 24, "true or false"),
        ("active = false", "store = 'archive'", 24, "there is no store"),
        ("active = false", "store = 'file:'", 24, "needs a folder"),
        ("active = false", "store = 's3://bucket/a/../b'", 24, "has a prefix"),
        ("state = \"var/state\"", "stores.cold = { url = 'file:a', region = 'x' }", 2, "takes no options"),
        ("state = \"var/state\"", "stores.cold = { url = 's3://a', access_key_id = 'x' }", 2, "go together"),
        ("state = \"var/state\"", "stores.cold = { url = 's3://a', endpoint = 'host:9000' }", 2, "must be a URL"),
        ("state = \"var/state\"", "stores.cold = { url = 's3://a', sse_kms_key_id = 'x' }", 2, "needs server_side"),
        ("active = false", "schedule = 'nightly'", 24, "cron expression"),
        ("active = false", "drain = 'always'", 24, "true or false"),
        ("active = false", "destroy_schedule = '* * *'", 24, "minute, hour"),
        ("active = false", "database = 'sqlite:x'", 24, "top of the file"),
        ("plugin = \"age\", ", "", 28, "no \"plugin\""),
        ("for = \"10 years\", ", "", 29, "needs \"for\""),
        ("[\"sales\"]", "'carts'", 30, "still a rule"),
        (", action = \"archive\"", "", 31, "no \"action\""),
        ("\"archive\" }", "'move' }", 31, "\"clear\""),
        ("column = [\"order_id\"]", "columns = 'x'", 31, "did you mean \"column\"?"),
        ("[\"order_id\"]", "'x', references = ['a', 'b']", 31, "as many names"),
        ("where = \"abandoned\"", &format!("select = [{}]", "'age',".repeat(51)), 35, "up to 50 entries"),
        ("rules.carts", "rules.Orders", 33, "letter case"),
        ("[rules.carts]", "[[rules.carts]]", 33, "[rules.NAME]"),
        ("where = \"abandoned\"", "select = []", 33, "neither"),
        ("abandoned", "${EMPTY}", 35, "is empty"),
        ("purge = true", "renamed_from = 'sales'", 36, "already claimed"),
        ("purge = true", &purge("store = 'table'"), 37, "contradicts \"store\""),
        ("purge = true", &purge("on_archive = 'redact'"), 37, "contradicts \"on_archive\""),
        ("purge = true", &purge("retention = '7y'"), 37, "contradicts \"retention\""),
        ("purge = true", &purge("related = { table = 'a', column = 'b', action = 'archive' }"), 37, "\"delete\""),
    ];
    for (right, wrong, line, cause) in cases {
        let message = refusal(&FULL.replacen(right, wrong, 1));
        assert!(message.starts_with(&format!("line {line}: ")) && message.contains(cause), "{wrong}: {message}");
    }
    let rules: String = (0..=1000).map(|n| format!("[rules.r{n}]\ntable = 't'\nwhere = 'true'\n")).collect();
    assert!(refusal(&format!("database = 'sqlite:x'\n{rules}")).contains("up to 1000 rules"));
    assert!(refusal("").contains("\"database\" is missing"));
}

#[test]
fn a_password_from_the_environment_survives_inside_a_url() {
    let database = |url: &str| parse(&format!("database = '{url}'")).unwrap().database;
    let encoded = "s3%20%40%2F%23%25%2B%3F%3A%26cret";
    assert_eq!(database("mysql://a:${PASSWORD}@${REGION}/x"), format!("mysql://a:{encoded}@north/x"));
    assert_eq!(database("postgres://db/x?password=${PASSWORD}"), format!("postgres://db/x?password={encoded}"));
    assert_eq!(database("${URL}"), "mysql://app:a%20b@db:3307/shop");
    assert_eq!(database("sqlite:$${REGION}/$5/${REGION}.db"), "sqlite:/etc/app/${REGION}/$5/north.db");
    assert_eq!(database("sqlite:///var/app.db"), "sqlite:/var/app.db");
}

#[test]
fn no_message_shows_a_password() {
    let rule = "database = 'sqlite:x'\n[rules.r]\ntable = 't'\nwhere = 'true'\n";
    for text in [
        "database = \"postgres://app:s3cret@db/x",
        "database = postgres://app:s3cret@db/x",
        "database = \"postgres://app:s3\\cret@db/x\"",
        "database = 'postgres://app:s3/cret@db/x'",
        "database = 'postgres://app:12#s3cret@db/x'",
        "database = 'postgres://app:s3${cret@db/x'",
        "database = 'host=db password=s3cret'",
        "database = ['postgres://app:s3cret@db/x']",
        "databse = 'postgres://app:s3cret@db/x'",
        "'postgres://app:s3cret@db/x' = 1",
        "database = 'sqlite:a'\nstate = 'mysql://app:s3cret@db/x'",
        "limits.window = 'postgres://app:s3cret@db/x'",
        "limits.lock_timeout = '${PASSWORD}'",
        "properties.glide.db.archive.debug = '${PASSWORD}'",
        &format!("{rule}store = 's3://key:s3cret@bucket'"),
        &format!("{rule}[limits]\nreplicas = 'mysql://app:s3cret@db'"),
    ] {
        let message = refusal(text);
        assert!(!message.replace("s3://", "").contains("s3") && !message.contains("cret"), "{message}");
    }
    for (url, shown) in [
        ("postgres://app:s3cret@db:5432/x", "postgres://app:***@db:5432/x"),
        ("postgres://app:s3@c/r#e?t@db/x", "postgres://app:***@db/x"),
        ("postgres://app:s3&password=cret@db/x", "postgres://app:***"),
        ("mysql://db:1/x?user=me@corp&Password=s3cret&a=b", "mysql://db:1/x?user=me@corp&Password=***&a=b"),
        ("postgres://app@db:5432/x", "postgres://app@db:5432/x"),
        ("sqlite:a:b@c.db", "sqlite:a:b@c.db"),
    ] {
        assert_eq!(Config::new(url).shown_database(), shown);
        assert!(!format!("{:?}", Config::new(url)).contains("s3"));
    }
}

#[test]
fn a_file_gives_its_name_and_lines_to_later_errors() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rowvault.toml");
    let load = |bytes: &[u8]| std::fs::write(&path, bytes).map(|()| Config::load(&path)).unwrap();
    assert!(Config::load(&path).unwrap_err().to_string().contains("rowvault init"));
    assert!(load(b"\xff\xfed\0").unwrap_err().to_string().contains("save the file as UTF-8"));
    assert!(load(&vec![b'#'; file::MAX_BYTES + 1]).unwrap_err().to_string().contains("larger than 4 MiB"));

    let rules = "[rules.a]\ntable = 'note'\nwhere = 'x'\n[rules.b]\nwhere = 'note > due'\ntable = 'Note'\n";
    let config = load(format!("database = 'sqlite:app.db'\n{rules}").as_bytes()).unwrap();
    assert_eq!(config.database, format!("sqlite:{}", folder.path().join("app.db").display()));
    assert_eq!(config.state, folder.path().join(".rowvault"));
    for (rule, word, line) in [("a", "note", 3), ("b", "note", 7), ("b", "due", 6), ("b", "absent", 5)] {
        let expected = format!("{} line {line}: rule {rule}: wrong", path.display());
        assert_eq!(config.error_at(rule, word, "wrong").to_string(), expected);
    }
}

#[test]
fn deep_nesting_is_refused_and_not_followed() {
    for deep in [format!("a = {}", "[".repeat(100_000)), format!("[properties]\n{}b = 1", "a.".repeat(100_000))] {
        assert!(refusal(&deep).contains("not valid TOML"));
    }
}

#[test]
fn values_are_held_to_the_same_rules_as_files() {
    let mut config = Config::new("sqlite:app.db");
    config.rules.push(Rule::new("old", "ticket"));
    assert!(config.validate().unwrap_err().to_string().starts_with("rule old: it has neither"));
    config.rules[0].select.push(PluginUse::new("age", json!({ "column": "at", "older_than": "1y" })));
    config.properties.set("glide.db.archive.chunk_size", "7").unwrap();
    config.properties.set("glide.db.archive.chunk_size", "0").unwrap_err();
    assert_eq!(config.properties.chunk_size, 7);
    config.validate().unwrap();
    config.properties.max_consumer_workers = 0;
    assert!(config.validate().unwrap_err().to_string().contains("max_consumer_workers must be from 1"));
}

#[test]
fn a_window_follows_its_zone_and_may_cross_midnight() {
    for (window, time, open) in [
        ("22:00-06:00 Europe/Berlin", "2024-01-10T21:00:00Z", true),
        ("22:00-06:00 Europe/Berlin", "2024-01-10T20:59:59Z", false),
        ("22:00-06:00 Europe/Berlin", "2024-01-10T04:59:59Z", true),
        ("22:00-06:00 Europe/Berlin", "2024-07-10T04:00:00Z", false),
        ("09:00-17:00", "2024-01-10T09:00:00Z", true),
        ("09:00-17:00", "2024-01-10T17:00:00Z", false),
        ("00:00-24:00", "2024-01-10T23:59:59Z", true),
    ] {
        assert_eq!(window.parse::<Window>().unwrap().contains(time.parse().unwrap()), open, "{window} at {time}");
    }
}

#[test]
fn any_text_is_refused_or_is_a_duration_that_reaches_back() {
    let pieces = "0|1|7|90|19998|99999999999999999999|.5|,| |-|+|:|s|m|M|min|h|d|w|mo|y|years|ago|µs|İ|\0";
    let pieces: Vec<_> = pieces.split('|').collect();
    let now: Timestamp = "2024-02-29T12:00:00Z".parse().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..50_000 {
        let text: String = (0..random.usize(..6)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        let Ok(period) = text.parse::<Period>() else { continue };
        accepted += 1;
        assert!(period.before(now) <= now, "{text:?}");
        assert_eq!(period.before(now) == now, period.duration().is_zero(), "{text:?}");
        assert_eq!(period.to_string().parse(), Ok(period), "{text:?}");
        assert!(!text.to_lowercase().ends_with('m'), "{text:?}");
    }
    assert!(accepted > 100, "only {accepted} durations were tried");
}

#[test]
fn a_damaged_file_never_panics_or_shows_its_password() {
    let text: Vec<char> = FULL.replace("${PASSWORD}", "s3cret").chars().collect();
    let strays: Vec<char> = "\"'[]{}=.,#$\\\n\r é0".chars().collect();
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..2000 {
        let mut damaged = text.clone();
        let at = if random.bool() { random.usize(..50) } else { random.usize(..text.len() - 3) };
        damaged.splice(at..at + random.usize(..3), random.choice(strays.iter().copied()));
        let damaged = String::from_iter(damaged);
        if let Err(error) = parse(&damaged) {
            assert!(!error.to_string().contains("s3cret"), "{error}");
        }
    }
}

#[test]
fn the_manuals_examples_are_valid() {
    let manual = include_str!("../../../docs/configuration.md").replace("${DB_PASSWORD}", "x");
    let examples: Vec<_> = manual.split("```toml\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    assert!(!examples.is_empty());
    for example in examples {
        let top = if example.starts_with("database") { "" } else { "database = 'postgres://db/shop'\n" };
        parse(&format!("{top}{example}")).unwrap();
    }
}
