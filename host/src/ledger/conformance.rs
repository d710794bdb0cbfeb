//! What every ledger must do. There is one way in, so that none can skip a check.

use std::time::Duration;

use futures_util::FutureExt;
use jiff::Timestamp;

use super::{Chunk, ChunkState, Ledger};
use crate::model::{Key, Operation, ReasonCode, Report, RuleReport, Stop, Value};

/// `ledger` is empty and has two seats.
pub async fn check(ledger: &dyn Ledger) {
    chunks_are_claimed_once_and_in_order(ledger).await;
    only_the_latest_attempt_finishes_and_only_once(ledger).await;
    an_expired_chunk_takes_late_counts_and_stays_error(ledger).await;
    cancelling_spares_running_chunks_and_other_rules(ledger).await;
    a_rule_has_one_run_of_each_operation(ledger).await;
    cursors_outlive_their_run(ledger).await;
    forgetting_removes_one_rules_texts_and_keeps_its_counts(ledger).await;
    seats_are_limited(ledger).await;
    let runs = ledger.runs().await.unwrap();
    assert!(runs.len() > 5 && runs.is_sorted_by(|newer, older| newer.started >= older.started));
}

pub fn report(run: &str, operation: Operation, rules: &[&str]) -> Report {
    let rules = rules.iter().map(|rule| RuleReport { rule: (*rule).into(), ..RuleReport::default() }).collect();
    Report { run: run.into(), operation, started: Timestamp::now(), ended: None, stopped: None, rules }
}

pub fn key(value: impl Into<Value>) -> Key {
    vec![value.into()]
}

/// Begins an archiving run of rules `a` and `b`.
pub async fn begin(ledger: &dyn Ledger, run: &str) -> Report {
    let report = report(run, Operation::Archive, &["a", "b"]);
    assert!(ledger.begin_run(&report, true).await.unwrap().is_empty());
    report
}

pub async fn end(ledger: &dyn Ledger, report: Report) {
    let report = Report { stopped: Some(Stop::Finished), ended: Some(Timestamp::now()), ..report };
    ledger.save_run_if_open(&report).await.unwrap();
}

/// Queues a chunk of one key and claims it.
pub async fn start(ledger: &dyn Ledger, run: &str, rule: &str, key: Key) -> Chunk {
    ledger.enqueue(run, rule, 0, vec![key]).await.unwrap();
    ledger.claim_if_waiting(run, 1).await.unwrap().unwrap().chunk
}

async fn chunks(ledger: &dyn Ledger, run: &str) -> Vec<Chunk> {
    ledger.chunks().await.unwrap().into_iter().filter(|chunk| chunk.run == run).collect()
}

async fn chunks_are_claimed_once_and_in_order(ledger: &dyn Ledger) {
    let run = begin(ledger, "order").await;
    let keys = vec![key(1), key("a,\"b\""), vec![2.into(), Value::Real(f64::NAN)]];
    ledger.enqueue("order", "a", 3, keys.clone()).await.unwrap();
    ledger.enqueue("order", "b", 4, vec![key(9)]).await.unwrap();
    let first = ledger.claim_if_waiting("order", 7).await.unwrap().unwrap();
    assert_eq!((first.job, first.keys), (3, keys));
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
    ledger.enqueue("cancel", "a", 0, vec![key(2)]).await.unwrap();
    ledger.enqueue("cancel", "b", 1, vec![key(3)]).await.unwrap();
    assert_eq!(ledger.cancel_if_waiting("cancel", "a").await.unwrap().len(), 1);
    let states: Vec<_> = chunks(ledger, "cancel").await.iter().map(|chunk| chunk.state).collect();
    assert_eq!(states, [ChunkState::Running, ChunkState::Cancelled, ChunkState::Waiting]);
    assert_eq!(ledger.claim_if_waiting("cancel", 1).await.unwrap().unwrap().keys, [key(3)]);
    end(ledger, run).await;
}

async fn a_rule_has_one_run_of_each_operation(ledger: &dyn Ledger) {
    let first = begin(ledger, "first").await;
    let second = report("second", Operation::Archive, &["b", "c"]);
    let destroy = report("destroy", Operation::Destroy, &["b"]);
    assert_eq!(ledger.begin_run(&second, true).await.unwrap(), ["b"]);
    assert!(ledger.begin_run(&destroy, false).await.unwrap().is_empty());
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
    let (first, _second) = (ledger.take_seat().await.unwrap(), ledger.take_seat().await.unwrap());
    let mut third = ledger.take_seat();
    assert!((&mut third).now_or_never().is_none());
    drop(first);
    third.await.unwrap();
}
