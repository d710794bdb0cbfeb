//! The consumer limit across nodes. A seat is a chunk with a lease, so a claim is what takes one.
//!
//! A consumer that finishes a chunk asks for the next at once, and would keep its seat for ever. So it leaves a seat
//! to each waiter that holds fewer, and where both hold none, to the one that has waited longer.

use anyhow::{Context, Result};

use super::tables::{self, CHUNKS, NOW, WAITERS};
use super::{PostgresLedger, after, chunk_and_keys, count, list};
use crate::database::{Sql, sql};
use crate::ledger::Claim;
use crate::model::Value;

/// A waiter asks again within this even on a busy machine. If it has gone, a seat stays empty for as long.
const WAITER_LEASE: &str = "interval '2 s'";

impl PostgresLedger {
    /// `helping` names the rules of a node that has no keys of its own.
    pub(super) async fn claim(&self, run: &str, helping: Option<&[String]>, consumer: u64) -> Result<Option<Claim>> {
        let fitting =
            helping.map_or_else(Sql::default, |rules| sql![" AND keys <> '' AND rule = ANY(", list(rules), ")"]);
        let (seats, open) = (self.seats, tables::open_runs());
        let claim = sql![
            "WITH me(node, run) AS (SELECT ",
            Value::from(&*self.node),
            "::text, ",
            Value::from(run),
            format!(
                "::text), seated AS (SELECT node, run FROM {CHUNKS} WHERE lease IS NOT NULL),
                 waiting AS (SELECT node, run, since FROM {WAITERS} WHERE lease > {NOW} AND run IN {open}),
                 line AS (
                    SELECT node, run, coalesce(since, {NOW}) AS since,
                        (SELECT count(*) FROM seated WHERE (node, run) = (party.node, party.run)) AS held
                    FROM (me FULL JOIN waiting USING (node, run)) AS party
                 ), ahead AS (
                    SELECT FROM line AS other, line AS mine JOIN me USING (node, run)
                    WHERE other.held < mine.held OR other.held = 0 AND other.since < mine.since
                 ), next AS (
                    SELECT min(id) AS id FROM {CHUNKS} JOIN me USING (run) WHERE state = 'waiting'"
            ),
            fitting,
            format!("), claimed AS (UPDATE {CHUNKS} AS c SET state = 'running', attempt = attempt + 1, consumer = "),
            count(consumer),
            format!(
                ", node = me.node, started = {NOW}, error = NULL, lease = {}
                    FROM me, next WHERE (c.run, c.id) = (me.run, next.id)
                        AND (SELECT count(*) FROM seated) + (SELECT count(*) FROM ahead) < {seats}
                    RETURNING to_json(c), c.job
                 ), refused AS (SELECT FROM next WHERE id IS NOT NULL AND NOT EXISTS (SELECT FROM claimed)),
                 served AS (
                    DELETE FROM {WAITERS} WHERE (node, run) IN (TABLE me) AND NOT EXISTS (SELECT FROM refused)
                 ), waits AS (
                    INSERT INTO {WAITERS} SELECT node, run, since, {NOW} + {WAITER_LEASE}
                    FROM line JOIN me USING (node, run), refused
                    ON CONFLICT (node, run) DO UPDATE SET since = excluded.since, lease = excluded.lease
                 )
                 TABLE claimed",
                after(self.lease)
            ),
        ];
        let [_, claimed] = self.server.write([tables::sweep().into(), claim]).await?;
        let Some(row) = claimed.first() else { return Ok(None) };
        let (chunk, keys) = chunk_and_keys(row)?;
        let job = row[1].as_int().context("a chunk in the ledger has no job")?.try_into()?;
        Ok(Some(Claim { chunk, job, keys: keys.into() }))
    }
}
