//! Real components in the real sandbox.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::json;

use super::*;
use crate::config::PluginSource;
use crate::model::{Column, Comparison, Kind, Literal, Row, Test, Value};

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn run_build(option: &str) {
    let output = Command::new(repository().join("plugins/build")).arg(option).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

static SAMPLES: LazyLock<PathBuf> = LazyLock::new(|| {
    run_build("--samples");
    std::env::var_os("ROWVAULT_TEST_PLUGINS").map_or_else(|| repository().join("target/plugins"), PathBuf::from)
});

fn sample(name: &str) -> PluginEntry {
    PluginEntry { source: Some(PluginSource::Path(SAMPLES.join(format!("{name}.wasm")))), ..PluginEntry::default() }
}

fn table(name: &str, columns: &[(&str, Kind, &str)]) -> Table {
    let column = |&(name, kind, sql_type): &(&str, Kind, &str)| Column {
        name: name.into(),
        kind,
        sql_type: sql_type.into(),
        archive_type: sql_type.into(),
        loose: sql_type.is_empty(),
        ..Column::default()
    };
    Table::new(TableName::new(name), columns.iter().map(column).collect())
}

async fn plan_in(
    cache: &Path,
    name: &str,
    entry: PluginEntry,
    stage: Stage,
    settings: serde_json::Value,
) -> Result<Hook> {
    let columns = [
        ("id", Kind::Int, "integer"),
        ("secret", Kind::Text, "character varying(8)"),
        ("instant", Kind::Timestamp, "timestamp(3) with time zone"),
        ("wall", Kind::Timestamp, "timestamp without time zone"),
        ("any", Kind::Other, ""),
    ];
    let (ticket, comment) = (table("ticket", &columns), table("comment", &[("body", Kind::Text, "text")]));
    let context =
        Context { rule: "old", table: &ticket, related: &[&comment], now: time("2020-06-15"), purpose: Purpose::Run };
    let usage = PluginUse { plugin: name.into(), settings: settings.as_object().unwrap().clone() };
    Plugins::new(&[(name.to_owned(), entry)].into(), Some(cache))?.plan(&usage, stage, &context).await
}

async fn plan(name: &str, entry: PluginEntry, stage: Stage, settings: serde_json::Value) -> Result<Hook> {
    plan_in(&repository().join("target/plugin-cache"), name, entry, stage, settings).await
}

async fn bundled(name: &str, stage: Stage, settings: serde_json::Value) -> Result<Hook> {
    plan(name, PluginEntry::default(), stage, settings).await
}

fn time(text: &str) -> Timestamp {
    rowvault_sdk::parse_time(text).unwrap()
}

/// A record for each value, which fills every column that the hook reads.
fn batch(hook: &Hook, values: impl IntoIterator<Item: Into<Value>>) -> Batch {
    let rows: Vec<Row> = values.into_iter().map(|value| vec![value.into(); hook.reads[0].names.len()]).collect();
    let (ids, owners) = (0..rows.len() as u32).map(|n| (u64::from(n), n)).unzip();
    Batch { ids, since: Vec::new(), parts: vec![Part { owners, rows }] }
}

fn keep(reason: &str) -> Verdict {
    Verdict::Keep { reason: reason.into(), unreadable: false }
}

const PROCEED: Verdict = Verdict::Proceed(Vec::new());

#[track_caller]
fn assert_fails<T>(result: Result<T>, kind: ErrorKind, expected: &str) {
    let error = result.err().unwrap_or_else(|| panic!("no error, where {expected:?} was due"));
    assert!(ErrorKind::of(&error) == kind && error.to_string().contains(expected), "{error:#}");
}

#[test]
fn the_bundled_components_are_as_new_as_their_sources() {
    run_build("--check");
}

#[tokio::test]
async fn a_query_crosses_the_sandbox_as_an_exact_condition() {
    let hook = bundled("query", Stage::Select, json!({ "query": "idIN1,2^secretISNOTEMPTY^ORwall<2020-01-01" }));
    let hook = hook.await.unwrap();
    let expected = Condition::all([
        Condition::test("id", Test::In(vec![Literal::Number("1".into()), Literal::Number("2".into())])),
        Condition::any([
            Condition::test("secret", Test::IsEmpty).negate(),
            Condition::test("wall", Test::Compare(Comparison::Lt, Literal::Time(time("2020-01-01")))),
        ]),
    ]);
    assert_eq!((hook.condition, hook.exact), (expected, true));
}

#[tokio::test]
async fn time_zones_work_in_the_sandbox() {
    for (column, bound) in [("instant", "2020-05-05 10:00"), ("wall", "2020-05-05 12:00")] {
        let settings = json!({ "column": column, "before": "2020-05-05 12:00", "timezone": "Europe/Berlin" });
        let hook = bundled("age", Stage::Select, settings).await.unwrap();
        assert_eq!(hook.condition, Condition::test(column, Test::Compare(Comparison::Lt, Literal::Time(time(bound)))));
    }
}

#[tokio::test]
async fn one_column_can_hold_every_class_of_value() {
    let settings = json!({ "column": "any", "before": "1970-01-02", "format": "unix" });
    let hook = bundled("age", Stage::Select, settings).await.unwrap();
    let values = [Value::Null, Value::Real(0.5), "7".into(), 86_400.into(), Value::RawText(vec![0xe9]), "8".into()];
    let unreadable = Verdict::Keep { reason: "any is not a date in the given `format`".into(), unreadable: true };
    let expected = [keep("it has no date"), PROCEED, PROCEED, keep("not old enough"), unreadable, PROCEED];
    assert_eq!(hook.judge(batch(&hook, values)).await.unwrap(), expected);
}

#[tokio::test]
async fn changes_reach_the_record_that_owns_the_row() {
    let hook = bundled("redact", Stage::Archive, json!({ "table": "comment", "columns": ["body"] })).await.unwrap();
    assert_eq!(hook.changes, [Columns { table: TableName::new("comment"), names: vec!["body".into()] }]);
    let mut records = batch(&hook, [1, 2, 3]);
    records
        .parts
        .push(Part { owners: vec![0, 2, 2], rows: vec![vec!["a".into()], vec![Value::Null], vec!["c".into()]] });
    let masked = |row| Verdict::Proceed(vec![Change { part: 1, row, column: 0, value: "***".into() }]);
    assert_eq!(hook.judge(records).await.unwrap(), [masked(0), PROCEED, masked(2)]);
}

#[tokio::test]
async fn a_hash_fits_the_declared_length() {
    let settings = json!({ "columns": ["secret"], "mode": "hash", "key": "Jefe" });
    let hook = bundled("redact", Stage::Archive, settings).await.unwrap();
    let hashed = Verdict::Proceed(vec![Change { part: 0, row: 0, column: 0, value: "5bdcc146".into() }]);
    assert_eq!(hook.judge(batch(&hook, ["what do ya want for nothing?"])).await.unwrap(), [hashed]);
}

#[tokio::test]
async fn a_destroy_hook_sees_when_retention_began() {
    let hook = bundled("retain", Stage::Destroy, json!({ "query": "id=1", "for": "10y" })).await.unwrap();
    let since = vec![Some(time("2010-01-01")), Some(time("2011-01-01"))];
    let verdicts = hook.judge(Batch { since, ..batch(&hook, [1, 1]) }).await.unwrap();
    assert_eq!((verdicts, hook.exact), (vec![PROCEED, keep("retained for 10y")], false));
}

#[tokio::test]
async fn an_error_fails_one_record_and_a_trap_one_call() {
    let settings = json!({ "column": "id", "keep": [2], "fail": [3], "trap": [4] });
    let hook = plan("mine", sample("scripted"), Stage::Select, settings).await.unwrap();
    assert_fails(hook.judge(batch(&hook, [1, 4])).await, ErrorKind::Plugin, "told to trap");
    let expected = [PROCEED, keep("told to keep"), Verdict::Fail("told to fail".into())];
    assert_eq!(hook.judge(batch(&hook, [1, 2, 3])).await.unwrap(), expected);
}

#[tokio::test]
async fn a_runaway_plugin_is_stopped_with_the_cause() {
    for (name, timeout, expected) in [
        ("trap", None, "this plugin always traps"),
        ("spin", Some("500ms"), "plugin spin: it went past its time limit of 500ms"),
        ("hog", None, "plugin hog: it went past its memory limit of 256 MiB"),
    ] {
        let entry = PluginEntry { timeout: timeout.map(|text| text.parse().unwrap()), ..sample(name) };
        let hook = plan(name, entry, Stage::Select, json!({})).await.unwrap();
        assert_eq!(hook.reads[0].names.len(), 5, "with no plan of its own, it reads every column");
        assert_fails(hook.judge(batch(&hook, [1])).await, ErrorKind::Plugin, expected);
    }
    let trapped = plan("mine", sample("scripted"), Stage::Select, json!({ "trap_in_plan": true })).await;
    assert_fails(trapped, ErrorKind::Plugin, "told to trap in plan");
}

#[tokio::test]
async fn the_time_limit_is_for_each_call() {
    let entry = PluginEntry { timeout: Some("1s".parse().unwrap()), ..sample("scripted") };
    let hook = plan("mine", entry, Stage::Select, json!({ "burn_ms": 150 })).await.unwrap();
    for _ in 0..8 {
        assert_eq!(hook.judge(batch(&hook, [1, 2])).await.unwrap(), [PROCEED, PROCEED]);
    }
}

#[tokio::test]
async fn a_malformed_plan_or_answer_is_refused() {
    for (fault, expected) in [
        ("short", "too few verdicts"),
        ("long", "too many verdicts"),
        ("dangling", "points at no objection"),
        ("huge", "over the limit of 64 MiB"),
        ("undeclared-change", "did not declare"),
        ("stray-change", "a row that it was not given"),
        ("deep-condition", "levels deep"),
        ("large-condition", "more than 4000 parts"),
        ("broken-condition", "joins more parts"),
        ("bad-number", "is not a number"),
        ("test-secret", "no column \"secret\" that it is allowed"),
        ("read-secret", "no column \"secret\" that it is allowed"),
    ] {
        let entry = PluginEntry { allow_columns: Some(vec!["id".into()]), ..sample("malformed") };
        let stage = if fault.ends_with("change") { Stage::Archive } else { Stage::Select };
        let attempt = async {
            let hook = plan("mine", entry, stage, json!({ "fault": fault })).await?;
            hook.judge(batch(&hook, [1, 2])).await
        };
        assert_fails(attempt.await, ErrorKind::Plugin, expected);
    }
}

#[tokio::test]
async fn a_plugin_is_shown_only_its_allowed_columns() {
    let only = |name| PluginEntry { allow_columns: Some(vec!["id".into(), "ticket.wall".into()]), ..sample(name) };
    assert_eq!(plan("mine", only("trap"), Stage::Select, json!({})).await.unwrap().reads[0].names, ["id", "wall"]);
    for settings in [json!({ "column": "secret" }), json!({ "table": "comment", "column": "body" })] {
        assert_fails(plan("mine", only("scripted"), Stage::Select, settings).await, ErrorKind::Config, "allow_columns");
    }
}

#[tokio::test]
async fn a_wrong_entry_is_a_configuration_error() {
    let refused = |result, expected| assert_fails::<Hook>(result, ErrorKind::Config, expected);
    refused(bundled("query", Stage::Destroy, json!({ "query": "id=1" })).await, "it has no destroy hook");
    refused(bundled("query", Stage::Select, json!({ "qurey": "id=1" })).await, "did you mean \"query\"?");
    refused(bundled("query", Stage::Select, json!({ "query": "id=1^id=x" })).await, "term \"id=x\"");
    refused(plan("trap", sample("trap"), Stage::Select, json!({ "x": 1 })).await, "takes no settings");

    let ticket = table("ticket", &[]);
    let context =
        Context { rule: "old", table: &ticket, related: &[], now: Timestamp::UNIX_EPOCH, purpose: Purpose::Run };
    let usage = PluginUse { plugin: "aeg".into(), settings: serde_json::Map::new() };
    let plugins = Plugins::new(&BTreeMap::new(), None).unwrap();
    refused(plugins.plan(&usage, Stage::Select, &context).await, "did you mean \"age\"?");
}

#[tokio::test]
async fn a_wrong_file_is_named_for_what_it_is() {
    let good = std::fs::read(SAMPLES.join("malformed.wasm")).unwrap();
    let mut newer = good.clone();
    for at in (0..good.len()).filter(|&at| good[at..].starts_with(b"hooks@0.1.0")) {
        newer[at + "hooks@0.".len()] = b'9';
    }
    for (bytes, expected) in [
        (b"#!/bin/sh".to_vec(), "is not WebAssembly"),
        (b"\0asm\x01\0\0\0".to_vec(), "core WebAssembly module"),
        (b"\0asm\x0d\0\x01\0".to_vec(), "not a rowvault plugin"),
        (good[..good.len() / 2].to_vec(), "not a valid component"),
        (newer, "version 0.9.0 of the plugin interface"),
        (vec![0; 65 << 20], "over the limit of 64 MiB"),
    ] {
        let entry = PluginEntry { source: Some(PluginSource::Bytes(bytes.into())), ..PluginEntry::default() };
        assert_fails(plan("mine", entry, Stage::Select, json!({})).await, ErrorKind::Config, expected);
    }
    assert_fails(plan("mine", sample("absent"), Stage::Select, json!({})).await, ErrorKind::Config, "absent.wasm");
}

#[tokio::test]
async fn only_the_pinned_code_runs() {
    let pinned = |sha256| plan("mine", PluginEntry { sha256, ..sample("malformed") }, Stage::Select, json!({}));
    let sha256 = pinned(None).await.unwrap().sha256;
    assert!(pinned(Some(sha256.to_uppercase())).await.is_ok());
    assert_fails(pinned(Some("0".repeat(64))).await, ErrorKind::Config, &sha256);
}

#[tokio::test]
async fn a_damaged_cache_is_replaced_and_an_unusable_one_ignored() {
    let folder = tempfile::tempdir().unwrap();
    let plan = |cache| plan_in(cache, "mine", sample("malformed"), Stage::Select, json!({}));
    let file = folder.path().join(plan(folder.path()).await.unwrap().sha256);
    let whole = std::fs::read(&file).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 4] ^= 1;
    for damaged in [&flipped, &whole[..10]] {
        std::fs::write(&file, damaged).unwrap();
        plan(folder.path()).await.unwrap();
        assert!(std::fs::read(&file).unwrap() == whole);
    }
    let under_a_file = file.join("cache");
    plan(&under_a_file).await.unwrap();
}

#[test]
fn a_message_cannot_flood_or_steer_a_terminal() {
    assert_eq!(host::printable("a\x1b[2J\nb"), "a [2J b");
    assert_eq!(host::printable(&"é".repeat(1000)), "é".repeat(500) + "…");
}
