//! What every ledger must do. There is one way in, so that none can skip a check.

mod shared;

use std::time::Duration;

use futures_util::FutureExt;
use jiff::Timestamp;

use super::{Chunk, ChunkState, Ledger, NewChunk, Terms};
use crate::model::{Key, Operation, ReasonCode, Report, RuleReport, Stop, Value};

/// Checks `ledger`, which must be empty and have two seats. A shared one must let a lease last through a busy moment:
/// a minute is safe.
///
/// # Panics
/// Where the ledger breaks the contract.
pub async fn check(ledger: &dyn Ledger) {
    chunks_are_claimed_once_and_in_order(ledger).await;
    only_the_latest_attempt_finishes_and_only_once(ledger).await;
    an_expired_chunk_takes_late_counts_and_stays_error(ledger).await;
    cancelling_spares_running_chunks_and_other_rules(ledger).await;
    a_rule_has_one_run_of_each_operation(ledger).await;
    cursors_outlive_their_run(ledger).await;
    forgetting_removes_one_rules_texts_and_keeps_its_counts(ledger).await;
    seats_are_limited(ledger).await;
    if let Some(sharing) = ledger.shared() {
        shared::check(ledger, sharing).await;
    }
    let runs = ledger.runs().await.unwrap();
    assert!(runs.len() > 5 && runs.is_sorted_by(|newer, older| newer.started >= older.started));
}

pub(crate) fn report(run: &str, operation: Operation, rules: &[&str]) -> Report {
    let rules = rules.iter().map(|rule| RuleReport { rule: (*rule).into(), ..RuleReport::default() }).collect();
    Report { run: run.into(), operation, started: Timestamp::now(), ended: None, stopped: None, rules }
}

pub(crate) fn terms(keep_keys: bool) -> Terms {
    Terms { keep_keys, ..Terms::default() }
}

/// Queues the run's next chunk.
pub(crate) async fn queue(ledger: &dyn Ledger, run: &str, rule: &str, job: usize, keys: Vec<Key>) {
    let id = chunks(ledger, run).await.last().map_or(1, |chunk| chunk.id + 1);
    ledger.enqueue(run, NewChunk { id, rule: rule.into(), job, keys: keys.into() }).await.unwrap();
}

pub(crate) fn key(value: impl Into<Value>) -> Key {
    vec![value.into()]
}

/// Begins an archiving run of rules `a` and `b`.
pub(crate) async fn begin(ledger: &dyn Ledger, run: &str) -> Report {
    let report = report(run, Operation::Archive, &["a", "b"]);
    assert!(ledger.begin_run(&report, &terms(true)).await.unwrap().is_empty());
    report
}

/// Finishes the chunks under way, as the engine would, and then the run.
pub(crate) async fn end(ledger: &dyn Ledger, report: Report) {
    for chunk in chunks(ledger, &report.run).await.into_iter().filter(|chunk| chunk.state == ChunkState::Running) {
        ledger.finish_if_latest(&Chunk { state: ChunkState::Done, ..chunk }).await.unwrap();
    }
    let report = Report { stopped: Some(Stop::Finished), ended: Some(Timestamp::now()), ..report };
    ledger.save_run_if_open(&report).await.unwrap();
}

/// Queues a chunk of one key and claims it.
pub(crate) async fn start(ledger: &dyn Ledger, run: &str, rule: &str, key: Key) -> Chunk {
    queue(ledger, run, rule, 0, vec![key]).await;
    ledger.claim_if_waiting(run, 1).await.unwrap().unwrap().chunk
}

async fn chunks(ledger: &dyn Ledger, run: &str) -> Vec<Chunk> {
    ledger.chunks().await.unwrap().into_iter().filter(|chunk| chunk.run == run).collect()
}

async fn chunks_are_claimed_once_and_in_order(ledger: &dyn Ledger) {
    let run = begin(ledger, "order").await;
    let keys = vec![key(1), key("a,\"b\""), vec![2.into(), Value::Real(f64::NAN)]];
    queue(ledger, "order", "a", 3, keys.clone()).await;
    queue(ledger, "order", "b", 4, vec![key(9)]).await;
    let first = ledger.claim_if_waiting("order", 7).await.unwrap().unwrap();
    assert_eq!((first.job, first.keys.to_vec()), (3, keys));
    let Chunk { id, state, attempt, consumer, records, keys, .. } = first.chunk;
    assert_eq!((id, state, attempt, consumer, records), (1, ChunkState::Running, 1, Some(7), 3));
    assert_eq!(keys, r#"1,"a,""b""","2,NaN""#);
    assert_eq!(ledger.claim_if_waiting("order", 8).await.unwrap().unwrap().chunk.rule, "b");
    assert!(ledger.claim_if_waiting("order", 9).await.unwrap().is_none());
    end(ledger, run).await;
}

async fn only_the_latest_attempt_finishes_and_only_once(ledger: &dyn Ledger) {
    let run = begin(ledger, "guard").await;
    let done = Chunk { state: ChunkState::Done, moved: 1, ..start(ledger, "guard", "a", key(1)).await };
    assert!(!ledger.finish_if_latest(&Chunk { attempt: 0, moved: 5, ..done.clone() }).await.unwrap());
    assert!(ledger.finish_if_latest(&done).await.unwrap());
    assert!(!ledger.finish_if_latest(&Chunk { moved: 5, ..done }).await.unwrap());
    end(ledger, run.clone()).await;
    ledger.save_run_if_open(&run).await.unwrap();
    assert_eq!(ledger.runs().await.unwrap()[0].stopped, Some(Stop::Finished));
    let stored = &chunks(ledger, "guard").await[0];
    assert_eq!((stored.state, stored.moved, stored.ended.is_some()), (ChunkState::Done, 1, true));
}

async fn an_expired_chunk_takes_late_counts_and_stays_error(ledger: &dyn Ledger) {
    let run = begin(ledger, "late").await;
    let chunk = start(ledger, "late", "a", key(1)).await;
    assert!(ledger.expire_if_overdue("late", Duration::from_secs(3600)).await.unwrap().is_empty());
    assert_eq!(ledger.expire_if_overdue("late", Duration::ZERO).await.unwrap().len(), 1);
    assert!(ledger.expire_if_overdue("late", Duration::ZERO).await.unwrap().is_empty());
    assert!(ledger.finish_if_latest(&Chunk { state: ChunkState::Done, moved: 1, ..chunk }).await.unwrap());
    let stored = &chunks(ledger, "late").await[0];
    assert_eq!((stored.state, stored.moved, stored.error.is_some()), (ChunkState::Error, 1, true));
    end(ledger, run).await;
}

async fn cancelling_spares_running_chunks_and_other_rules(ledger: &dyn Ledger) {
    let run = begin(ledger, "cancel").await;
    start(ledger, "cancel", "a", key(1)).await;
    queue(ledger, "cancel", "a", 0, vec![key(2)]).await;
    queue(ledger, "cancel", "b", 1, vec![key(3)]).await;
    assert_eq!(ledger.cancel_if_waiting("cancel", "a").await.unwrap().len(), 1);
    let states: Vec<_> = chunks(ledger, "cancel").await.iter().map(|chunk| chunk.state).collect();
    assert_eq!(states, [ChunkState::Running, ChunkState::Cancelled, ChunkState::Waiting]);
    assert_eq!(*ledger.claim_if_waiting("cancel", 1).await.unwrap().unwrap().keys, [key(3)]);
    end(ledger, run).await;
}

async fn a_rule_has_one_run_of_each_operation(ledger: &dyn Ledger) {
    let first = begin(ledger, "first").await;
    let second = report("second", Operation::Archive, &["b", "c"]);
    let destroy = report("destroy", Operation::Destroy, &["b"]);
    assert_eq!(ledger.begin_run(&second, &terms(true)).await.unwrap(), ["b"]);
    assert!(ledger.begin_run(&destroy, &terms(false)).await.unwrap().is_empty());
    assert_eq!(start(ledger, "destroy", "b", key(1)).await.keys, "");
    for run in [first, second, destroy] {
        end(ledger, run).await;
    }
}

async fn cursors_outlive_their_run(ledger: &dyn Ledger) {
    let run = begin(ledger, "set").await;
    ledger.set_cursor("set", "a", "by id", Some(key(5))).await.unwrap();
    end(ledger, run).await;
    let run = begin(ledger, "get").await;
    assert_eq!(ledger.cursor("get", "a", "by id").await.unwrap(), Some(key(5)));
    assert_eq!(ledger.cursor("get", "a", "by name").await.unwrap(), None);
    assert_eq!(ledger.cursor("get", "b", "by id").await.unwrap(), None);
    ledger.set_cursor("get", "a", "by id", None).await.unwrap();
    assert_eq!(ledger.cursor("get", "a", "by id").await.unwrap(), None);
    end(ledger, run).await;
}

async fn forgetting_removes_one_rules_texts_and_keeps_its_counts(ledger: &dyn Ledger) {
    let mut run = begin(ledger, "forget").await;
    let chunk = start(ledger, "forget", "a", key("secret")).await;
    ledger.finish_if_latest(&Chunk { state: ChunkState::Error, error: Some("secret".into()), ..chunk }).await.unwrap();
    start(ledger, "forget", "b", key("public")).await;
    ledger.set_cursor("forget", "a", "by id", Some(key("secret"))).await.unwrap();
    run.rules[0].tally.fail(ReasonCode::Conflict.because("secret"), 1);
    end(ledger, run).await;

    ledger.forget("a").await.unwrap();
    let (runs, chunks) = (ledger.runs().await.unwrap(), ledger.chunks().await.unwrap());
    let all = format!("{runs:?}{chunks:?}");
    assert!(!all.contains("secret") && all.contains("public"));
    assert_eq!(runs[0].total().failed_records(), 1);
    let run = begin(ledger, "after").await;
    assert_eq!(ledger.cursor("after", "a", "by id").await.unwrap(), None);
    assert_eq!(start(ledger, "after", "a", key("new")).await.keys, "new");
    end(ledger, run).await;
    assert_eq!(self::chunks(ledger, "after").await[0].keys, "new");
}

async fn seats_are_limited(ledger: &dyn Ledger) {
    let run = begin(ledger, "seats").await;
    let (seat, chunk) = (ledger.take_seat().await.unwrap(), start(ledger, "seats", "a", key(1)).await);
    let _second = (ledger.take_seat().await.unwrap(), start(ledger, "seats", "a", key(2)).await);
    queue(ledger, "seats", "a", 0, vec![key(3)]).await;
    if ledger.shared().is_some() {
        assert!(ledger.claim_if_waiting("seats", 3).await.unwrap().is_none());
    } else {
        assert!(ledger.take_seat().now_or_never().is_none());
    }
    ledger.finish_if_latest(&Chunk { state: ChunkState::Done, ..chunk }).await.unwrap();
    drop(seat);
    let _third = ledger.take_seat().await.unwrap();
    assert!(ledger.claim_if_waiting("seats", 3).await.unwrap().is_some());
    end(ledger, run).await;
}
