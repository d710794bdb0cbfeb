//! The `select` hook of the `measured` plugin, against a plain loop over the same columns.
//!
//! The host's sandbox is private, so this calls the component itself, with the same engine settings.
//! The time covers the whole call: copying the batch in, the SDK's loop, and copying the verdicts out.

use std::hint::black_box;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use rowvault_sdk::Value;
use rowvault_sdk::columnar::Vector;
use serde_json::json;
use wasmtime::component::{Component, Linker};
use wasmtime::{Config, Engine, Store};

use self::exports::rowvault::plugin::hooks as wire;

wasmtime::component::bindgen!({ path: "../../../host/wit", world: "plugin" });

const RECORDS: u32 = 1000;
/// Enough that the processor cannot learn their branches.
const DISTINCT_BATCHES: usize = 100;
const COLUMNS: [(&str, wire::Kind); 3] =
    [("state", wire::Kind::Text), ("priority", wire::Kind::Int), ("caller_id", wire::Kind::Int)];

pub fn compare(component: &str, calls: usize) -> Result<()> {
    let (least_priority, least_caller) = black_box((3, 5000));
    let engine = Engine::new(Config::new().epoch_interruption(true))?;
    let (component, mut linker) = (Component::from_file(&engine, component)?, Linker::new(&engine));
    linker.define_unknown_imports_as_traps(&component)?;
    let mut store = Store::new(&engine, ());
    store.set_epoch_deadline(1);
    let plugin = Plugin::instantiate(&mut store, &component, &linker)?;
    let hooks = plugin.rowvault_plugin_hooks();
    let settings = json!({ "least_priority": least_priority, "least_caller": least_caller });
    hooks.call_plan(&mut store, &context(settings.to_string()))?.map_err(|refusal| anyhow!(refusal))?;

    let mut sandboxed = |batch: &wire::Batch| -> Result<Vec<u32>> {
        Ok(hooks.call_select(&mut store, batch)?.map_err(|error| anyhow!(error))?.verdicts)
    };
    let mut native = |batch: &wire::Batch| Ok(select(batch, least_priority, least_caller));
    let mut dice = fastrand::Rng::with_seed(1);
    let batches: Vec<_> = (0..DISTINCT_BATCHES).map(|_| batch(&mut dice)).collect();
    for batch in &batches {
        ensure!(sandboxed(batch)? == native(batch)?, "the plugin and the native loop disagree");
    }

    let nanoseconds_a_record = |judge: &mut dyn FnMut(&wire::Batch) -> Result<Vec<u32>>| -> Result<f64> {
        let clock = Instant::now();
        for batch in batches.iter().cycle().take(calls) {
            black_box(judge(black_box(batch))?);
        }
        Ok(clock.elapsed().as_secs_f64() * 1e9 / calls as f64 / f64::from(RECORDS))
    };
    let times = [nanoseconds_a_record(&mut sandboxed)?, nanoseconds_a_record(&mut native)?];
    println!("{}", json!(times));
    Ok(())
}

/// 0 takes a record, and 1 keeps it.
fn select(batch: &wire::Batch, least_priority: i64, least_caller: i64) -> Vec<u32> {
    let [state, priority, caller] = [0, 1, 2].map(|column| &batch.parts[0].vectors[column]);
    let take = |row: usize| {
        state.bytes[state.offsets[row] as usize..state.offsets[row + 1] as usize] == *b"closed"
            && priority.numbers[row].cast_signed() >= least_priority
            && caller.numbers[row].cast_signed() >= least_caller
    };
    (0..batch.ids.len()).map(|row| u32::from(!take(row))).collect()
}

/// The values are spread as in workload.py.
fn batch(dice: &mut fastrand::Rng) -> wire::Batch {
    let mut value = |column: &str| match column {
        "state" if dice.f64() < 0.9 => Value::Text("closed"),
        "state" => Value::Text(["new", "active", "waiting"][dice.usize(..3)]),
        "priority" => Value::Int(dice.i64(1..=5)),
        _ => Value::Int(dice.i64(0..50_000)),
    };
    let vectors = COLUMNS.map(|(name, _)| {
        let Vector { name, classes, numbers, offsets, bytes } =
            Vector::new(name, (0..RECORDS).map(|_| value(name))).expect("a few kilobytes fit in a vector");
        wire::Vector { name, classes, numbers, offsets, bytes }
    });
    let part = wire::Part { table: "ticket".into(), owners: (0..RECORDS).collect(), vectors: vectors.into() };
    wire::Batch { ids: (0..RECORDS.into()).collect(), since: Vec::new(), parts: vec![part] }
}

fn context(settings: String) -> wire::Context {
    let columns = COLUMNS.map(|(name, kind)| wire::Column {
        name: name.into(),
        kind,
        sql_type: String::new(),
        nullable: true,
        loose: false,
        zoned: false,
        max_length: None,
        unique: false,
        restricted: false,
    });
    let (stage, table) = (wire::Stage::Select, wire::Table { name: "ticket".into(), columns: columns.into() });
    wire::Context { rule: "tickets".into(), stage, settings, now: 0, dry_run: false, table, related: Vec::new() }
}
