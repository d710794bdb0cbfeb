//! Joins a [`Plugin`] to the WIT world. Only [`export!`](crate::export) has a use for it.

use std::any::Any;
use std::cell::OnceCell;
use std::marker::PhantomData;
use std::time::Duration;

use jiff::Timestamp;
use wit::exports::rowvault::plugin::hooks as wire;
pub(crate) use wit::rowvault::plugin::lacks;
use wit::rowvault::plugin::{host, http};

use crate::columnar::{Batch, Part, Vector};
use crate::http::{Request, Response};
use crate::plan::Access;
use crate::record::{Change, Owned};
use crate::run::{Answer, Objection, Planned};
use crate::{
    Column, Comparison, Condition, Context, Kind, Level, Literal, Plugin, Position, Stage, Table, Test, settings,
};

pub mod wit {
    wit_bindgen::generate!({ world: "rust-plugin", pub_export_macro: true, export_macro_name: "export_world" });
}

thread_local! {
    /// A `Planned<P>`, which a static cannot name.
    static PLANNED: OnceCell<Box<dyn Any>> = const { OnceCell::new() };
}

/// What only the plugin's own crate knows.
pub trait Package {
    type Plugin: Plugin + 'static;
    const VERSION: &str;
}

pub struct Exported<P>(PhantomData<P>);

impl<P: Package> wire::Guest for Exported<P> {
    fn describe() -> wire::About {
        wire::About {
            version: P::VERSION.to_owned(),
            // The host takes away those that it finds among the imports from `lacks`.
            hooks: vec![wire::Stage::Select, wire::Stage::Archive, wire::Stage::Destroy],
            settings: settings::names::<P::Plugin>().iter().map(|&name| name.to_owned()).collect(),
        }
    }

    fn plan(context: wire::Context) -> Result<wire::Needs, String> {
        std::panic::set_hook(Box::new(|panic| host::abort(&panic.to_string())));
        let settings = context.settings.clone();
        let planned =
            Planned::<P::Plugin>::new(&read_context(context)?, &settings).map_err(|error| error.to_string())?;

        let plan = planned.plan.clone();
        let mut condition = Vec::new();
        flatten(plan.condition, &mut condition);
        let access = |Access { table, reads, changes }| wire::Access { table, reads, changes };
        PLANNED.with(|cell| cell.set(Box::new(planned))).map_err(|_| "plan was called twice")?;
        Ok(wire::Needs { condition, exact: plan.exact, access: plan.access.into_iter().map(access).collect() })
    }

    fn select(batch: wire::Batch) -> Result<wire::Answer, String> {
        judge::<P::Plugin>(Stage::Select, batch)
    }

    fn archive(batch: wire::Batch) -> Result<wire::Answer, String> {
        judge::<P::Plugin>(Stage::Archive, batch)
    }

    fn destroy(batch: wire::Batch) -> Result<wire::Answer, String> {
        judge::<P::Plugin>(Stage::Destroy, batch)
    }
}

pub(crate) fn log(level: Level, message: &str) {
    let level = match level {
        Level::Debug => host::Level::Debug,
        Level::Info => host::Level::Info,
        Level::Warn => host::Level::Warn,
    };
    host::log(level, message);
}

pub(crate) fn elapsed() -> Duration {
    Duration::from_millis(host::elapsed())
}

pub(crate) fn send(Request { method, url, headers, body }: Request) -> crate::Result<Response> {
    let http::Response { status, headers, body } = http::send(&http::Request { method, url, headers, body })?;
    Ok(Response { status, headers, body })
}

fn judge<P: Plugin + 'static>(stage: Stage, batch: wire::Batch) -> Result<wire::Answer, String> {
    let vector =
        |wire::Vector { name, classes, numbers, offsets, bytes }| Vector { name, classes, numbers, offsets, bytes };
    let part = |wire::Part { table, owners, vectors }| Part {
        table,
        owners,
        vectors: vectors.into_iter().map(vector).collect(),
    };
    let batch = Batch { ids: batch.ids, since: batch.since, parts: batch.parts.into_iter().map(part).collect() };
    PLANNED.with(|cell| {
        let planned: &Planned<P> = cell.get().and_then(|any| any.downcast_ref()).ok_or("plan was not called")?;
        Ok(write_answer(planned.judge(stage, &batch)))
    })
}

fn read_context(context: wire::Context) -> Result<Context, String> {
    let column = |wire::Column { name, kind, sql_type, nullable, loose, zoned, max_length, unique, restricted }| {
        let kind = match kind {
            wire::Kind::Boolean => Kind::Bool,
            wire::Kind::Int => Kind::Int,
            wire::Kind::Float => Kind::Float,
            wire::Kind::Decimal => Kind::Decimal,
            wire::Kind::Text => Kind::Text,
            wire::Kind::Bytes => Kind::Bytes,
            wire::Kind::Date => Kind::Date,
            wire::Kind::Timestamp => Kind::Timestamp,
            wire::Kind::Json => Kind::Json,
            wire::Kind::Other => Kind::Other,
        };
        Column { name, kind, sql_type, nullable, loose, zoned, max_length, unique, restricted }
    };
    let table = |table: wire::Table| Table::new(&table.name, table.columns.into_iter().map(column));
    Ok(Context {
        rule: context.rule,
        stage: match context.stage {
            wire::Stage::Select => Stage::Select,
            wire::Stage::Archive => Stage::Archive,
            wire::Stage::Destroy => Stage::Destroy,
        },
        now: Timestamp::from_microsecond(context.now).map_err(|_| "the time is out of range")?,
        dry_run: context.dry_run,
        table: table(context.table),
        related: context.related.into_iter().map(table).collect(),
    })
}

fn write_answer(answer: Answer) -> wire::Answer {
    let objection = |objection| match objection {
        Objection::Keep(reason) => wire::Objection::Keep(reason.into_owned()),
        Objection::Unreadable(reason) => wire::Objection::Unreadable(reason.into_owned()),
        Objection::Fail(cause) => wire::Objection::Fail(cause),
    };
    let change = |Change { part, row, column, value }| {
        let value = match value {
            Owned::Null => wire::Value::Null,
            Owned::Int(int) => wire::Value::Int(int),
            Owned::Real(real) => wire::Value::Real(real),
            Owned::Text(text) => wire::Value::Text(text),
            Owned::Bytes(bytes) => wire::Value::Bytes(bytes),
        };
        wire::Change { part: part as u32, row: row as u32, column: column as u32, value }
    };
    wire::Answer {
        verdicts: answer.verdicts,
        objections: answer.objections.into_iter().map(objection).collect(),
        changes: answer.changes.into_iter().map(change).collect(),
    }
}

/// WIT has no recursive types, so a condition crosses in postfix order.
fn flatten(condition: Condition, nodes: &mut Vec<wire::Node>) {
    let (node, parts) = match condition {
        Condition::All(parts) => (wire::Node::All(parts.len() as u32), parts),
        Condition::Any(parts) => (wire::Node::Any(parts.len() as u32), parts),
        Condition::Not(inner) => (wire::Node::Not, vec![*inner]),
        Condition::Test(column, test) => (wire::Node::Test((column, write_test(test))), Vec::new()),
    };
    parts.into_iter().for_each(|part| flatten(part, nodes));
    nodes.push(node);
}

fn write_test(test: Test) -> wire::Test {
    let literal = |literal| match literal {
        Literal::Bool(truth) => wire::Literal::Boolean(truth),
        Literal::Number(number) => wire::Literal::Number(number),
        Literal::Text(text) => wire::Literal::Text(text),
        Literal::Time(time) => wire::Literal::Time(time.as_microsecond()),
    };
    let comparison = |comparison| match comparison {
        Comparison::Eq => wire::Comparison::Eq,
        Comparison::Ne => wire::Comparison::Ne,
        Comparison::Lt => wire::Comparison::Lt,
        Comparison::Le => wire::Comparison::Le,
        Comparison::Gt => wire::Comparison::Gt,
        Comparison::Ge => wire::Comparison::Ge,
    };
    match test {
        Test::IsNull => wire::Test::IsNull,
        Test::IsEmpty => wire::Test::IsEmpty,
        Test::IsTime => wire::Test::IsTime,
        Test::Compare(how, value) => wire::Test::Compare((comparison(how), literal(value))),
        Test::In(values) => wire::Test::OneOf(values.into_iter().map(literal).collect()),
        Test::Contains(Position::Start, text) => wire::Test::Contains((wire::Position::Start, text)),
        Test::Contains(Position::Anywhere, text) => wire::Test::Contains((wire::Position::Anywhere, text)),
        Test::Contains(Position::End, text) => wire::Test::Contains((wire::Position::End, text)),
        Test::CompareColumn(how, other) => wire::Test::CompareColumn((comparison(how), other)),
    }
}
