//! Asks a service before each record is destroyed. With no clear yes, the record stays.

use rowvault_sdk::http::Request;
use rowvault_sdk::{Context, Plan, Plugin, Record, Result, Verdict};
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize)]
struct Clearance {
    url: String,
    token: Option<String>,
}

#[derive(Deserialize)]
struct Answer {
    destroy: bool,
}

impl Plugin for Clearance {
    fn plan(&mut self, context: &Context) -> Result<Plan> {
        Ok(Plan::new(context).read(["id"]))
    }

    fn destroy(&self, record: &Record) -> Result<Verdict> {
        let question = json!({ "id": record.get::<i64>("id")?, "dry_run": record.is_dry_run() });
        let mut request = Request::post(&self.url).header("idempotency-key", record.id().to_string());
        if let Some(token) = &self.token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let answer: Answer = request.json(&question)?.send()?.json()?;
        Ok(if answer.destroy { Verdict::Proceed } else { Verdict::keep("the service says no") })
    }
}
rowvault_sdk::export!(Clearance);
