//! One Python process for all tests, with the readers and the S3 server of `outsider.py`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{LazyLock, Mutex};

use serde_json::Value;

/// It ends with the tests, when its input is closed.
static OUTSIDER: LazyLock<Mutex<(Child, BufReader<ChildStdout>)>> = LazyLock::new(|| {
    let tests = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests");
    let mut python = Command::new(format!("{tests}/python"));
    python.arg(format!("{tests}/suite/support/outsider.py")).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = python.spawn().unwrap();
    let answers = BufReader::new(child.stdout.take().unwrap());
    Mutex::new((child, answers))
});

/// Calls `[function, arguments…]`.
#[track_caller]
pub fn outsider(call: Value) -> Value {
    let mut line = String::new();
    {
        let (child, answers) = &mut *OUTSIDER.lock().unwrap();
        writeln!(child.stdin.as_mut().unwrap(), "{call}").unwrap();
        answers.read_line(&mut line).unwrap();
    }
    let mut answer: Value = serde_json::from_str(&line).expect("tests/python has ended");
    assert!(answer["error"].is_null(), "{call}: {}", answer["error"]);
    answer["ok"].take()
}

/// DuckDB's answer, each row as one line such as `7|closed|NULL`.
#[track_caller]
pub fn duckdb(sql: &str) -> Vec<String> {
    let rows: Vec<Vec<Option<String>>> = serde_json::from_value(outsider(serde_json::json!(["query", sql]))).unwrap();
    rows.iter()
        .map(|row| row.iter().map(|value| value.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join("|"))
        .collect()
}
