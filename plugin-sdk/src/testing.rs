//! Runs a plugin natively on records written as JSON, with no database and no WebAssembly.
//!
//! A record is an object of its columns. Its related rows are an array under their table's name.
//! A column that is left out is NULL, and one that the plan does not read is hidden.

use std::cell::{Cell, RefCell};
use std::time::Instant;

use jiff::Timestamp;
use serde_json::Value as Json;
pub use serde_json::json;

use crate::columnar::{Batch, Part, Vector};
use crate::http::{Request, Response};
use crate::plan::Access;
use crate::record::Owned;
use crate::run::{Objection, Planned};
use crate::{Condition, Context, Plugin, Result, Stage, Value, Verdict};

thread_local! {
    pub(crate) static BEGAN: Cell<Instant> = Cell::new(Instant::now());
    static SERVICE: RefCell<Option<Box<Service>>> = const { RefCell::new(None) };
}

type Service = dyn FnMut(&Request) -> Result<Response>;

/// Answers this thread's [HTTP requests](crate::http) from now on. A native test sends none.
pub fn serve(service: impl FnMut(&Request) -> Result<Response> + 'static) {
    SERVICE.set(Some(Box::new(service)));
}

#[cfg(not(target_family = "wasm"))]
pub(crate) fn respond(request: &Request) -> Result<Response> {
    SERVICE.with_borrow_mut(|service| service.as_mut().ok_or("answer requests with testing::serve")?(request))
}

/// A plugin that has read its settings and planned.
pub struct Hook<P> {
    planned: Planned<P>,
    stage: Stage,
    /// What [`Record::retained_since`](crate::Record::retained_since) gives.
    pub retained_since: Option<Timestamp>,
}

impl<P: Plugin> Hook<P> {
    pub fn plan(context: &Context, settings: Json) -> Result<Self> {
        Ok(Self { planned: Planned::new(context, &settings.to_string())?, stage: context.stage, retained_since: None })
    }

    /// What the plan asks the database to apply. [`judge`](Self::judge) does not apply it.
    pub fn condition(&self) -> &Condition {
        &self.planned.plan.condition
    }

    pub fn is_exact(&self) -> bool {
        self.planned.plan.exact
    }

    /// Calls the hook of the context's stage.
    pub fn judge(&self, mut record: Json) -> Result<Verdict> {
        self.apply(&mut record)
    }

    /// As [`judge`](Self::judge), and makes the hook's changes to `record`.
    pub fn apply(&self, record: &mut Json) -> Result<Verdict> {
        let access = &self.planned.plan.access;
        let related =
            access[1..].iter().map(|access| part(access, record[&access.table].as_array().map_or(&[], Vec::as_slice)));
        let parts = [part(&access[0], std::slice::from_ref(record))].into_iter().chain(related).collect();
        let since = vec![self.retained_since.map(|time| time.as_microsecond())];

        BEGAN.set(Instant::now());
        let answer = self.planned.judge(self.stage, &Batch { ids: vec![1], since, parts });
        for change in answer.changes {
            let access = &access[change.part];
            let row = if change.part == 0 { &mut *record } else { &mut record[&access.table][change.row] };
            row[&access.reads[change.column]] = match change.value {
                Owned::Null => Json::Null,
                Owned::Int(int) => int.into(),
                Owned::Real(real) => real.into(),
                Owned::Text(text) => text.into(),
                Owned::Bytes(bytes) => bytes.into(),
            };
        }
        match answer.verdicts[0].checked_sub(1).and_then(|n| answer.objections.into_iter().nth(n as usize)) {
            None => Ok(Verdict::Proceed),
            Some(Objection::Keep(reason)) => Ok(Verdict::Keep(reason)),
            Some(Objection::Unreadable(reason)) => Ok(Verdict::Unreadable(reason)),
            Some(Objection::Fail(cause)) => Err(cause.into()),
        }
    }
}

fn part(access: &Access, rows: &[Json]) -> Part {
    let vector = |name: &String| {
        let texts: Vec<String> = rows.iter().map(|row| row[name].to_string()).collect();
        let values = rows.iter().zip(&texts).map(|(row, text)| match &row[name] {
            Json::Null => Value::Null,
            Json::Bool(truth) => Value::from(*truth),
            Json::Number(number) if number.is_f64() => Value::from(number.as_f64()),
            Json::Number(number) => number.as_i64().map_or(Value::Text(text), Value::Int),
            Json::String(string) => Value::Text(string),
            Json::Array(_) | Json::Object(_) => Value::Text(text),
        });
        Vector::new(name, values).expect("a test's record is under 4 GiB")
    };
    Part {
        table: access.table.clone(),
        owners: vec![0; rows.len()],
        vectors: access.reads.iter().map(vector).collect(),
    }
}
