//! Leases, offers and hand-ins.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;

use super::tables::{self, CHUNKS, HAND_INS, NOW, RUNS};
use super::{PostgresLedger, after, count, json, parse, parse_all};
use crate::database::{Part, sql};
use crate::ledger::{Chunk, Claim, HandIn, Offer, SharedLedger, Standing};
use crate::model::{Row, Value};

#[async_trait]
impl SharedLedger for PostgresLedger {
    async fn offers(&self) -> Result<Vec<Offer>> {
        let open = format!("SELECT run, to_json(operation), to_json(rules), terms FROM {RUNS} WHERE lease > {NOW}");
        let [rows] = self.server.write([sql![open, " ORDER BY began"]]).await?;
        let offer = |row: &Row| {
            let run = row[0].to_text().into_owned();
            Ok(Offer { run, operation: parse(&row[1])?, rules: parse(&row[2])?, terms: parse(&row[3])? })
        };
        rows.iter().map(offer).collect()
    }

    async fn claim_to_help(&self, run: &str, rules: &[String], consumer: u64) -> Result<Option<Claim>> {
        self.claim(run, Some(rules), consumer).await
    }

    async fn hand_in(&self, chunk: &Chunk, hand_in: &HandIn) -> Result<()> {
        let keep = sql![
            format!("INSERT INTO {HAND_INS} SELECT run, "),
            count(hand_in.chunk),
            ", ",
            Value::from(hand_in.started.to_string()),
            "::timestamptz, ",
            Value::from(&*hand_in.rule),
            ", ",
            json(hand_in)?,
            format!(" FROM {RUNS} WHERE lease IS NOT NULL AND run = "),
            Value::from(&*chunk.run),
            " ON CONFLICT DO NOTHING",
        ];
        self.server.write([self.finish(chunk)?, keep]).await.map(drop)
    }

    async fn check_in(&self, run: &str, producing: bool, held: &[u64], lease: Duration) -> Result<Standing> {
        let (of_run, lease) = (sql!["run = ", Value::from(run)], after(lease));
        let renew = sql![
            format!("WITH run AS (UPDATE {RUNS} SET lease = {lease} WHERE {producing} AND lease > {NOW} AND "),
            &of_run,
            format!(") UPDATE {CHUNKS} SET lease = {lease} WHERE lease > {NOW} AND node = "),
            Value::from(&*self.node),
            " AND id = ANY(",
            Part::List(held.iter().copied().map(count).collect()),
            ") AND ",
            &of_run,
        ];
        let standing = sql![
            format!("WITH taken AS (DELETE FROM {HAND_INS} WHERE {producing} AND "),
            &of_run,
            " RETURNING body) SELECT body, 'hand-in' FROM taken",
            format!(" UNION ALL SELECT '', 'open' FROM {RUNS} WHERE lease > {NOW} AND "),
            &of_run,
            " UNION ALL SELECT id::text, CASE WHEN lease IS NULL THEN 'waiting' ELSE 'claimed' END",
            format!(" FROM {CHUNKS} WHERE ended IS NULL AND "),
            &of_run,
        ];
        let [_, _, rows] = self.server.write([renew, tables::sweep().into(), standing]).await?;
        let all = |kind: &'static str| rows.iter().filter(move |row| row[1].to_text() == kind);
        Ok(Standing {
            open: all("open").count() > 0,
            waiting: parse_all(all("waiting"))?,
            claimed: parse_all(all("claimed"))?,
            hand_ins: parse_all(all("hand-in"))?,
        })
    }
}
