//! The ledger alone: a producer and the default number of consumers, with chunks that take no time.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use rowvault::config::Properties;
use rowvault::ledger::{Ledger, NewChunk, PostgresLedger, SledLedger, Terms};
use rowvault::{Chunk, ChunkState, Operation, Report, RuleReport, Stop, Value};
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

const RULE: &str = "tickets";
/// Nothing here renews a lease.
const LEASE: Duration = Duration::from_secs(3600);

struct Run {
    id: String,
    ledger: Box<dyn Ledger>,
    /// The chunks that the producer may still add to its pass, and those that wait for a consumer.
    room: Semaphore,
    waiting: Semaphore,
}

/// `state` is a folder or a PostgreSQL URL, as in the configuration.
pub async fn saturate(state: &str, chunks: u64) -> Result<()> {
    let Properties { chunk_size, max_rule_records, max_consumer_workers: seats, .. } = Properties::default();
    let ledger: Box<dyn Ledger> = match state.starts_with("postgres://") {
        true => Box::new(PostgresLedger::new(state, seats, LEASE)),
        false => Box::new(SledLedger::new(Path::new(state), seats)),
    };
    let (started, room) = (Timestamp::now(), Semaphore::new(max_rule_records / chunk_size));
    let run = Arc::new(Run { id: started.as_millisecond().to_string(), ledger, room, waiting: Semaphore::new(0) });
    let rules = vec![RuleReport { rule: RULE.into(), ..RuleReport::default() }];
    let report =
        Report { run: run.id.clone(), operation: Operation::Archive, started, ended: None, stopped: None, rules };
    let reserved = run.ledger.begin_run(&report, &Terms { keep_keys: true, ..Terms::default() }).await?;
    ensure!(reserved.is_empty(), "another run has the rule; use an empty ledger");

    let (clock, mut tasks, seats) = (Instant::now(), JoinSet::new(), seats as u64);
    tasks.spawn(produce(run.clone(), chunks, chunk_size as u64));
    for consumer in 0..seats {
        tasks.spawn(consume(run.clone(), consumer + 1, (chunks + consumer) / seats));
    }
    let mut keys = 0;
    while let Some(finished) = tasks.join_next().await {
        keys += finished??;
    }
    let ended = Report { ended: Some(Timestamp::now()), stopped: Some(Stop::Finished), ..report };
    run.ledger.save_run_if_open(&ended).await?;
    println!("{}", json!({ "keys": keys, "seconds": clock.elapsed().as_secs_f64() }));
    Ok(())
}

/// Like a consumer it gives the keys that it has finished, which are none.
async fn produce(run: Arc<Run>, chunks: u64, size: u64) -> Result<u64> {
    for id in 1..=chunks {
        run.room.acquire().await?.forget();
        let keys = (id * size..(id + 1) * size).map(|key| vec![Value::Int(key.cast_signed())]).collect();
        run.ledger.enqueue(&run.id, NewChunk { id, rule: RULE.into(), job: 0, keys }).await?;
        run.waiting.add_permits(1);
    }
    Ok(0)
}

async fn consume(run: Arc<Run>, consumer: u64, chunks: u64) -> Result<u64> {
    let mut keys = 0;
    for _ in 0..chunks {
        run.waiting.acquire().await?.forget();
        let _seat = run.ledger.take_seat().await?;
        let chunk = loop {
            match run.ledger.claim_if_waiting(&run.id, consumer).await? {
                Some(claim) => break claim.chunk,
                None => tokio::task::yield_now().await,
            }
        };
        let done = Chunk { state: ChunkState::Done, moved: chunk.records, ..chunk };
        ensure!(run.ledger.finish_if_latest(&done).await?, "the ledger would not finish chunk {}", done.id);
        keys += done.moved;
        run.room.add_permits(1);
    }
    Ok(keys)
}
