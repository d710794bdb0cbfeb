//! The ledger of a cluster. PostgreSQL's transactions, locks and clock do all the coordinating.
//!
//! No state lives in a connection, and each transition may be sent twice, so the server can go away at any moment.

mod seats;
mod server;
mod sharing;
mod tables;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use self::server::Server;
use self::tables::{CHUNKS, CURSORS, HAND_INS, NOW, RUNS};
use super::chunk::{keys_as_csv, overdue};
use super::{Chunk, Claim, HandIn, Ledger, NewChunk, Seat, SharedLedger, Terms, lock, scrub};
use crate::database::{Part, Session, Sql, sql};
use crate::model::{Key, Operation, Report, Row, Stop, Value};

/// A long run prunes after so many chunks.
const PRUNE_EVERY: u64 = 50;

/// One node's way to the ledger in a PostgreSQL database.
pub struct PostgresLedger {
    server: Server,
    node: String,
    seats: usize,
    permits: Arc<Semaphore>,
    lease: Duration,
    /// The open runs of this node, with their operation and whether they keep keys.
    open: Mutex<HashMap<String, (Operation, bool)>>,
    /// Those of runs that keep no keys, by operation, rule and walk.
    private_cursors: Mutex<HashMap<[Value; 3], Option<Key>>>,
}

impl PostgresLedger {
    /// Connects when it is first used. `seats` is for all nodes together, and `lease` is how long a new run or claim
    /// lasts unless it is renewed.
    pub fn new(url: &str, seats: usize, lease: Duration) -> Self {
        let host = whoami::hostname().unwrap_or_default();
        let seats = seats.clamp(1, Semaphore::MAX_PERMITS);
        Self {
            server: Server::new(url),
            node: format!("{host}/{}/{:06x}", std::process::id(), fastrand::u32(..1 << 24)),
            seats,
            permits: Arc::new(Semaphore::new(seats)),
            lease,
            open: Mutex::default(),
            private_cursors: Mutex::default(),
        }
    }

    /// Another node's run does, or this one would have none of its chunks.
    fn keeps_keys(&self, run: &str) -> bool {
        lock(&self.open).get(run).is_none_or(|(_, keep_keys)| *keep_keys)
    }

    fn cursor_name(&self, run: &str, rule: &str, walk: &str) -> Result<[Value; 3]> {
        let (operation, _) = *lock(&self.open).get(run).with_context(|| format!("run {run} is not open here"))?;
        Ok([word(operation)?, rule.into(), walk.into()])
    }

    /// A chunk that was taken back and not claimed again can still be finished.
    fn finish(&self, chunk: &Chunk) -> Result<Sql> {
        let keep_keys = self.keeps_keys(&chunk.run);
        let error = chunk.error.as_ref().map(|text| if keep_keys { text } else { scrub::NOT_KEPT }.replace('\0', " "));
        let Chunk { id, attempt, moved, kept, failed, .. } = chunk;
        Ok(sql![
            format!(
                "UPDATE {CHUNKS} SET moved = {moved}, kept = {kept}, failed = {failed}, ended = {NOW}, lease = NULL"
            ),
            ", state = CASE state WHEN 'error' THEN state ELSE ",
            word(chunk.state)?,
            " END, error = CASE state WHEN 'error' THEN error ELSE ",
            Value::from(error),
            format!(" END WHERE ended IS NULL AND id = {id} AND attempt = {attempt} AND started = "),
            Value::from(chunk.started.map(|started| started.to_string())),
            " AND run = ",
            Value::from(&*chunk.run),
            " RETURNING id",
        ])
    }

    async fn prune(&self) -> Result<()> {
        let [a, b, c, d, e] = tables::prune();
        self.server.write([tables::sweep(), a, b, c, d, e].map(Sql::from)).await.map(drop)
    }
}

#[async_trait]
impl Ledger for PostgresLedger {
    async fn begin_run(&self, report: &Report, terms: &Terms) -> Result<Vec<String>> {
        let wanted: Vec<_> = report.rules.iter().filter(|rule| !rule.already_running).map(|r| r.rule.clone()).collect();
        let (run, operation) = (Value::from(&*report.run), word(report.operation)?);
        let begin = sql![
            "WITH wanted AS (SELECT name, place, EXISTS (",
            format!("SELECT FROM {RUNS} WHERE lease > {NOW} AND name = ANY(rules) AND operation = "),
            operation.clone(),
            " AND run <> ",
            run.clone(),
            ") AS taken FROM unnest(",
            list(&wanted),
            format!("::text[]) WITH ORDINALITY AS listed(name, place)), begun AS (INSERT INTO {RUNS} VALUES ("),
            Sql::join([run, operation, Value::from(&*self.node)], ", "),
            ", ARRAY(SELECT name FROM wanted WHERE NOT taken ORDER BY place), ",
            Sql::join([json(terms)?, json(&scrub::unless_kept(report, terms.keep_keys))?], ", "),
            format!(", {NOW}, {}) ON CONFLICT (run) DO UPDATE ", after(self.lease)),
            "SET rules = excluded.rules, report = excluded.report, lease = excluded.lease)
             SELECT name FROM wanted WHERE taken ORDER BY place",
        ];
        let [_, taken] = self.server.write([tables::sweep().into(), begin]).await?;
        lock(&self.open).insert(report.run.clone(), (report.operation, terms.keep_keys));
        Ok(taken.iter().map(|row| row[0].to_text().into_owned()).collect())
    }

    async fn save_run_if_open(&self, report: &Report) -> Result<()> {
        let (stored, last) =
            (json(&scrub::unless_kept(report, self.keeps_keys(&report.run)))?, report.stopped.is_some());
        let save = sql![
            format!("UPDATE {RUNS} SET lease = CASE WHEN NOT {last} THEN lease END, report = "),
            stored,
            " WHERE lease IS NOT NULL AND run = ",
            Value::from(&*report.run),
        ];
        // At each tick all nodes but one find the rule taken. Their empty runs would crowd out the real ones.
        let is_void = last && report.rules.iter().all(|rule| rule.already_running && rule.chunks == 0);
        let void = sql![format!("DELETE FROM {RUNS} WHERE run = "), Value::from(&*report.run)];
        let saved = self.server.write([if is_void && !report.rules.is_empty() { void } else { save }]).await;
        if last {
            lock(&self.open).remove(&report.run);
        }
        if saved.is_ok() && last { self.prune().await } else { saved.map(drop) }
    }

    async fn cursor(&self, run: &str, rule: &str, walk: &str) -> Result<Option<Key>> {
        let name = self.cursor_name(run, rule, walk)?;
        if !self.keeps_keys(run) {
            return Ok(lock(&self.private_cursors).get(&name).cloned().flatten());
        }
        let find = format!("SELECT after FROM {CURSORS} WHERE (operation, rule, walk) = (");
        let [found] = self.server.write([sql![find, Sql::join(name, ", "), ")"]]).await?;
        Ok(found.first().and_then(|row| parse(&row[0]).ok()))
    }

    async fn set_cursor(&self, run: &str, rule: &str, walk: &str, after: Option<Key>) -> Result<()> {
        let name = self.cursor_name(run, rule, walk)?;
        if !self.keeps_keys(run) {
            lock(&self.private_cursors).insert(name, after);
            return Ok(());
        }
        let set = sql![
            format!("INSERT INTO {CURSORS} VALUES ("),
            Sql::join(name.into_iter().chain([json(&after)?]), ", "),
            format!(", {NOW}) ON CONFLICT (operation, rule, walk) DO UPDATE SET after = excluded.after, saved = {NOW}"),
        ];
        self.server.write([set]).await.map(drop)
    }

    async fn enqueue(&self, run: &str, chunk: NewChunk) -> Result<()> {
        let NewChunk { id, rule, job, keys } = chunk;
        let stored = if self.keeps_keys(run) { json(&*keys)? } else { "".into() };
        let add = sql![
            format!(
                "INSERT INTO {CHUNKS} AS c (run, rule, keys, id, job, records, queued, state, attempt, moved, kept, failed)"
            ),
            " VALUES (",
            Sql::join([run.into(), rule.into(), stored], ", "),
            format!(", {id}, {job}, {}, {NOW}, 'waiting', 0, 0, 0, 0)", keys.len()),
            " ON CONFLICT (run, id) DO UPDATE SET state = 'waiting', ended = NULL WHERE c.ended IS NOT NULL",
        ];
        self.server.write([add]).await?;
        if id % PRUNE_EVERY == 0 { self.prune().await } else { Ok(()) }
    }

    /// The claim takes the seat. This only keeps a node from asking for more than there are.
    async fn take_seat(&self) -> Result<Seat> {
        Ok(Box::new(self.permits.clone().acquire_owned().await?))
    }

    async fn claim_if_waiting(&self, run: &str, consumer: u64) -> Result<Option<Claim>> {
        self.claim(run, None, consumer).await
    }

    async fn finish_if_latest(&self, chunk: &Chunk) -> Result<bool> {
        let [finished] = self.server.write([self.finish(chunk)?]).await?;
        Ok(!finished.is_empty())
    }

    async fn expire_if_overdue(&self, run: &str, limit: Duration) -> Result<Vec<Chunk>> {
        let expire = sql![
            format!("UPDATE {CHUNKS} AS c SET state = 'error', error = "),
            Value::from(overdue(limit)),
            format!(" WHERE state = 'running' AND {NOW} - started >= {} AND run = ", interval(limit)),
            Value::from(run),
            " RETURNING to_json(c)",
        ];
        let [expired] = self.server.write([expire]).await?;
        chunks(&expired)
    }

    async fn cancel_if_waiting(&self, run: &str, rule: &str) -> Result<Vec<Chunk>> {
        let cancel = sql![
            format!(
                "UPDATE {CHUNKS} AS c SET state = 'cancelled', ended = {NOW} WHERE state = 'waiting' AND (run, rule) = ("
            ),
            Sql::join([run, rule].map(Value::from), ", "),
            ") RETURNING to_json(c)",
        ];
        let [cancelled] = self.server.write([cancel]).await?;
        chunks(&cancelled)
    }

    async fn runs(&self) -> Result<Vec<Report>> {
        let list = format!("SELECT report, lease <= {NOW} FROM {RUNS} ORDER BY began DESC");
        let [rows] = self.server.look([list.into()]).await?;
        let report = |row: &Row| {
            let report: Report = parse(&row[0])?;
            Ok(if row[1] == Value::Int(1) { Report { stopped: Some(Stop::Crashed), ..report } } else { report })
        };
        rows.iter().map(report).collect()
    }

    async fn chunks(&self) -> Result<Vec<Chunk>> {
        let list = format!("SELECT to_json(c) FROM {CHUNKS} AS c JOIN {RUNS} USING (run) ORDER BY began DESC, id");
        let [_, rows] = self.server.look([tables::sweep(), list].map(Sql::from)).await?;
        chunks(&rows)
    }

    async fn forget(&self, rule: &str) -> Result<()> {
        lock(&self.private_cursors).retain(|[_, of_rule, _], _| of_rule.to_text() != rule);
        self.server.transact(|session| Box::pin(forget(session, rule.to_owned()))).await
    }

    fn shared(&self) -> Option<&dyn SharedLedger> {
        Some(self)
    }
}

async fn forget(session: &mut dyn Session, rule: String) -> Result<()> {
    let of_rule = sql![" rule = ", Value::from(&*rule)];
    // This commit is the one that must last.
    session.query("SELECT set_config('synchronous_commit', 'on', true)".into()).await?;
    session.execute(sql![format!("DELETE FROM {CURSORS} WHERE"), &of_rule]).await?;
    let blank = format!("UPDATE {CHUNKS} SET keys = '', error = CASE WHEN error IS NOT NULL THEN ");
    let dirty = " END WHERE (keys <> '' OR error IS NOT NULL) AND";
    session.execute(sql![blank, Value::from(scrub::NOT_KEPT), dirty, &of_rule]).await?;

    let replace = |table: &str, column: &str, old: &Value, new: Value| {
        sql![format!("UPDATE {table} SET {column} = "), new, format!(" WHERE {column} = "), old.clone()]
    };
    for row in session.query(sql![format!("SELECT body FROM {HAND_INS} WHERE"), &of_rule]).await? {
        let mut hand_in: HandIn = parse(&row[0])?;
        hand_in.scrub();
        session.execute(replace(HAND_INS, "body", &row[0], json(&hand_in)?)).await?;
    }
    for row in session.query(format!("SELECT report FROM {RUNS}").into()).await? {
        let mut report: Report = parse(&row[0])?;
        report.rules.iter_mut().filter(|report| report.rule == rule).for_each(scrub::rule);
        let scrubbed = json(&report)?;
        if scrubbed != row[0] {
            session.execute(replace(RUNS, "report", &row[0], scrubbed)).await?;
        }
    }
    Ok(())
}

/// A chunk is stored with its keys in their exact form, or with none.
fn chunk_and_keys(row: &Row) -> Result<(Chunk, Vec<Key>)> {
    let chunk: Chunk = parse(&row[0])?;
    let keys = if chunk.keys.is_empty() { Vec::new() } else { parse(&chunk.keys.as_str().into())? };
    Ok((Chunk { keys: keys_as_csv(&keys), ..chunk }, keys))
}

fn chunks(rows: &[Row]) -> Result<Vec<Chunk>> {
    rows.iter().map(|row| Ok(chunk_and_keys(row)?.0)).collect()
}

fn parse<T: DeserializeOwned>(value: &Value) -> Result<T> {
    serde_json::from_str(&value.to_text()).context("the ledger is damaged; drop its rowvault_ledger_ tables")
}

fn parse_all<'a, T: DeserializeOwned>(rows: impl Iterator<Item = &'a Row>) -> Result<Vec<T>> {
    rows.map(|row| parse(&row[0])).collect()
}

fn json(value: &(impl Serialize + ?Sized)) -> Result<Value> {
    Ok(serde_json::to_string(value)?.into())
}

/// The name of an enum's variant.
fn word(variant: impl Serialize) -> Result<Value> {
    Ok(serde_json::to_value(variant)?.as_str().into())
}

fn count(number: u64) -> Value {
    Value::Int(number.cast_signed())
}

fn list(names: &[String]) -> Part {
    Part::List(names.iter().map(|name| name.as_str().into()).collect())
}

fn interval(time: Duration) -> String {
    const CENTURY: f64 = 3.2e9;
    format!("make_interval(secs => {})", time.as_secs_f64().min(CENTURY))
}

fn after(time: Duration) -> String {
    format!("{NOW} + {}", interval(time))
}
