//! `rowvault serve` in a site's folder. Each answer that passes through here is held against the OpenAPI document.

use std::sync::LazyLock;

use serde_json::{Map, Value};

use super::{Answer, Process, Site, http, until};

/// A schedule that leaves a rule to the test.
pub const ON_REQUEST: &str = "schedule = '0 0 29 2 *'\n";

pub static OPENAPI: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("../../../host/src/server/openapi.json")).unwrap());

pub struct Service {
    pub process: Process,
    pub port: u16,
    /// The first one, an admin's.
    pub token: String,
}

impl Site {
    pub async fn serve(&self, arguments: &[&str]) -> Service {
        let mut process = self.spawn(&[&["serve", "--listen", "0"], arguments].concat());
        let port = process.port_after(|process| process.stderr(), "listening on http://127.0.0.1:").await;
        let token = std::fs::read_to_string(self.path(".rowvault/tokens/admin.token")).unwrap().trim().to_owned();
        Service { process, port, token }
    }

    pub async fn token(&self, name: &str, role: &str) -> String {
        self.rowvault(&["token", "add", name, "--role", role]).await.exits(0).stdout.trim().to_owned()
    }
}

impl Process {
    /// Waits for it to say which port it took.
    pub async fn port_after(&mut self, output: fn(&Self) -> String, words: &str) -> u16 {
        let mut port = None;
        until("it listens", async || {
            assert!(!self.has_ended(), "{}", self.stderr());
            let said = output(self);
            let line = said.split_once(words).and_then(|(_, rest)| rest.split_once('\n'));
            port = line.map(|(port, _)| port.trim_end_matches('.').parse().unwrap());
            port.is_some()
        })
        .await;
        port.unwrap()
    }
}

impl Service {
    /// `request` is a method and a whole path.
    pub async fn call_as(&self, token: &str, request: &str, body: &str) -> Answer {
        let answer = http(self.port, request, &[("Authorization", &format!("Bearer {token}"))], body).await;
        conforms(request, body, &answer);
        answer
    }

    pub async fn try_get(&self, path: &str) -> Answer {
        self.call_as(&self.token, &format!("GET /api/v1/{path}"), "").await
    }

    pub async fn get(&self, path: &str) -> Value {
        self.try_get(path).await.json(200)
    }

    pub async fn post(&self, path: &str, body: Value) -> Answer {
        self.call_as(&self.token, &format!("POST /api/v1/{path}"), &body.to_string()).await
    }

    /// Starts a run, and waits for its end.
    pub async fn run(&self, path: &str, body: Value) -> Value {
        self.outcome(self.post(path, body).await.json(202)["run"].as_str().unwrap()).await
    }

    pub async fn outcome(&self, run: &str) -> Value {
        until("the run is done", async || self.get(&format!("runs/{run}")).await["done"] == true).await;
        self.get(&format!("runs/{run}")).await
    }

    /// The sample with this name and labels, after `rowvault_`.
    pub async fn metric(&self, sample: &str) -> Option<u64> {
        let page = self.call_as(&self.token, "GET /metrics", "").await.text;
        page.lines().find_map(|line| line.strip_prefix(&format!("rowvault_{sample} "))?.parse().ok())
    }

    pub async fn says(&self, words: &str) {
        until(&format!("the service says {words:?}"), async || self.process.stderr().contains(words)).await;
    }
}

fn conforms(request: &str, body: &str, answer: &Answer) {
    let (method, path) = request.split('?').next().unwrap().split_once(' ').unwrap();
    let fits = |pattern: &str| {
        pattern.split('/').count() == path.split('/').count()
            && pattern.split('/').zip(path.split('/')).all(|(part, given)| part == given || part.starts_with('{'))
    };
    let methods = OPENAPI["paths"].as_object().unwrap().iter().find(|(pattern, _)| fits(pattern));
    let operation = &methods.unwrap_or_else(|| panic!("{request} is not described")).1[method.to_lowercase()];
    let succeeded = answer.status < 300;
    let response = &operation["responses"][if succeeded { answer.status.to_string() } else { "default".into() }];
    assert!(!response.is_null(), "{request} is not described as answering {}", answer.status);
    for (message, text) in [(resolve(response), &*answer.text), (&operation["requestBody"], body)] {
        if let Some(schema) = message.pointer("/content/application~1json/schema").filter(|_| succeeded || text != body)
        {
            check(schema, &serde_json::from_str(text).unwrap(), request);
        }
    }
}

fn resolve(schema: &Value) -> &Value {
    schema["$ref"].as_str().map_or(schema, |path| OPENAPI.pointer(&path[1..]).unwrap())
}

/// Stricter than JSON Schema: a member that the document does not name is a fault.
fn check(schema: &Value, value: &Value, place: &str) {
    let schema = resolve(schema);
    if let Some(nullable) = schema["anyOf"].get(0) {
        if !value.is_null() {
            check(nullable, value, place);
        }
        return;
    }
    let kinds: &[&str] = match value {
        Value::Null => &["null"],
        Value::Bool(_) => &["boolean"],
        Value::Number(number) if number.is_f64() => &["number"],
        Value::Number(_) => &["number", "integer"],
        Value::String(_) => &["string"],
        Value::Array(_) => &["array"],
        Value::Object(_) => &["object"],
    };
    if schema.as_object().is_some_and(Map::is_empty) {
        return;
    }
    let allowed = schema.get("type").map_or("object".to_owned(), Value::to_string);
    assert!(kinds.iter().any(|kind| allowed.contains(kind)), "{place} is {value}, and not {allowed}");
    assert!(schema["enum"].as_array().is_none_or(|words| words.contains(value)), "{place} is {value}");
    for item in value.as_array().into_iter().flatten() {
        check(&schema["items"], item, place);
    }
    let Some(members) = value.as_object() else { return };
    let parts = parts(schema);
    for name in parts.iter().filter_map(|part| part["required"].as_array()).flatten() {
        assert!(members.contains_key(name.as_str().unwrap()), "{place} lacks {name}");
    }
    for (name, member) in members {
        let named = parts.iter().find_map(|part| part["properties"].get(name));
        let described = named.or(schema.get("additionalProperties").filter(|any| any.is_object()));
        check(
            described.unwrap_or_else(|| panic!("{place}.{name} is not described")),
            member,
            &format!("{place}.{name}"),
        );
    }
}

fn parts(schema: &Value) -> Vec<&Value> {
    let schema = resolve(schema);
    schema["allOf"].as_array().map_or(vec![schema], |all| all.iter().flat_map(parts).collect())
}
