//! Breaks the contract in the way that its `fault` setting names. The SDK allows none of these, so
//! it is written against the WIT world itself.

#![cfg(target_family = "wasm")]

use std::sync::OnceLock;

use exports::rowvault::plugin::hooks::{
    About, Access, Answer, Batch, Change, Comparison, Context, Guest, Literal, Needs, Node, Objection, Stage, Test,
    Value,
};

wit_bindgen::generate!({ path: "../../plugin-sdk/wit", world: "plugin" });

static FAULT: OnceLock<String> = OnceLock::new();

struct Malformed;

impl Guest for Malformed {
    fn describe() -> About {
        let hooks = vec![Stage::Select, Stage::Archive, Stage::Destroy];
        About { version: env!("CARGO_PKG_VERSION").into(), hooks, settings: vec!["fault".into()] }
    }

    fn plan(context: Context) -> Result<Needs, String> {
        // The settings are `{}` or `{"fault":"NAME"}`.
        let fault = FAULT.get_or_init(|| context.settings.split('"').nth(3).unwrap_or("short").to_owned());
        let column = context.table.columns[0].name.clone();
        let test = |test| Node::Test((column.clone(), test));
        let condition = match fault.as_str() {
            "deep-condition" => [test(Test::IsNull)].into_iter().chain(vec![Node::Not; 100]).collect(),
            "large-condition" => vec![test(Test::IsNull); 100_000],
            "broken-condition" => vec![test(Test::IsNull), Node::All(2)],
            "bad-number" => vec![test(Test::Compare((Comparison::Eq, Literal::Number("1 OR 1=1".into()))))],
            "test-secret" => vec![Node::Test(("secret".into(), Test::IsNull))],
            _ => Vec::new(),
        };
        let reads = vec![if fault == "read-secret" { "secret".into() } else { column }];
        let changes = if fault == "stray-change" { reads.clone() } else { Vec::new() };
        Ok(Needs { condition, exact: false, access: vec![Access { table: context.table.name, reads, changes }] })
    }

    fn select(batch: Batch) -> Result<Answer, String> {
        let mut answer = Answer { verdicts: vec![0; batch.ids.len()], objections: Vec::new(), changes: Vec::new() };
        let change = |row| Change { part: 0, row, column: 0, value: Value::Null };
        match FAULT.get().map_or("", String::as_str) {
            "long" => answer.verdicts.push(0),
            "dangling" => answer.verdicts.fill(1),
            "huge" => answer.objections.push(Objection::Keep("x".repeat(65 << 20))),
            "undeclared-change" => answer.changes.push(change(0)),
            "stray-change" => answer.changes.push(change(u32::MAX)),
            _ => drop(answer.verdicts.pop()),
        }
        Ok(answer)
    }

    fn archive(batch: Batch) -> Result<Answer, String> {
        Self::select(batch)
    }

    fn destroy(batch: Batch) -> Result<Answer, String> {
        Self::select(batch)
    }
}

export!(Malformed);
