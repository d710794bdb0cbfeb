//! What a shared ledger must do besides. A lease of no length stands for a node that has died.

use std::time::Duration;

use jiff::Timestamp;

use super::{begin, chunks, end, key, queue, report, start};
use crate::ledger::{Chunk, ChunkState, Deferred, HandIn, Ledger, NewChunk, Offer, SharedLedger, Terms};
use crate::model::{Operation, ReasonCode, Stop, Tally};

const LONG: Duration = Duration::from_secs(60);

pub async fn check(ledger: &dyn Ledger, shared: &dyn SharedLedger) {
    open_runs_are_offered_with_their_terms(ledger, shared).await;
    a_helper_gets_only_its_rules_and_the_producer_its_hand_in(ledger, shared).await;
    a_lapsed_chunk_waits_again_and_its_late_hand_in_is_kept(ledger, shared).await;
    a_lapsed_run_has_crashed_and_can_be_begun_again(ledger, shared).await;
    forgetting_reaches_waiting_chunks_and_hand_ins(ledger, shared).await;
    a_seat_that_falls_free_goes_to_the_run_with_none(ledger).await;
}

fn hand_in(chunk: &Chunk) -> HandIn {
    let deferred = vec![Deferred { key: key("secret"), reason: ReasonCode::Locked.because("secret"), fails: false }];
    let tally = Tally { moved: 1, ..Tally::default() };
    HandIn { chunk: chunk.id, started: chunk.started.unwrap(), rule: chunk.rule.clone(), tally, deferred }
}

fn done(chunk: &Chunk) -> Chunk {
    Chunk { state: ChunkState::Done, ..chunk.clone() }
}

async fn open_runs_are_offered_with_their_terms(ledger: &dyn Ledger, shared: &dyn SharedLedger) {
    let (first, second) = (begin(ledger, "holder").await, report("offer", Operation::Archive, &["b", "c"]));
    let fingerprints = [("c".to_owned(), "digest".to_owned())].into();
    let terms = Terms { keep_keys: true, now: Timestamp::now(), drains: true, reason: Some("'".into()), fingerprints };
    ledger.begin_run(&second, &terms).await.unwrap();
    end(ledger, first).await;
    let offer = Offer { run: "offer".into(), operation: Operation::Archive, rules: vec!["c".into()], terms };
    assert_eq!(shared.offers().await.unwrap(), [offer]);
    end(ledger, second).await;
    assert_eq!(shared.offers().await.unwrap(), []);
}

async fn a_helper_gets_only_its_rules_and_the_producer_its_hand_in(ledger: &dyn Ledger, shared: &dyn SharedLedger) {
    let run = begin(ledger, "help").await;
    queue(ledger, "help", "a", 0, vec![key(1)]).await;
    queue(ledger, "help", "b", 2, vec![key("nul \0")]).await;
    let claim = shared.claim_to_help("help", &["b".into()], 1).await.unwrap().unwrap();
    assert_eq!((claim.chunk.id, claim.job, &*claim.keys), (2, 2, &[key("nul \0")][..]));
    assert!(shared.claim_to_help("help", &["b".into()], 1).await.unwrap().is_none());
    let standing = shared.check_in("help", true, &[], LONG).await.unwrap();
    assert_eq!((standing.open, standing.waiting, standing.claimed), (true, vec![1], vec![2]));

    shared.hand_in(&done(&claim.chunk), &hand_in(&claim.chunk)).await.unwrap();
    assert_eq!(shared.check_in("help", false, &[], LONG).await.unwrap().hand_ins, []);
    let standing = shared.check_in("help", true, &[], LONG).await.unwrap();
    assert_eq!((standing.claimed, standing.hand_ins), (vec![], vec![hand_in(&claim.chunk)]));
    assert_eq!(shared.check_in("help", true, &[], LONG).await.unwrap().hand_ins, []);
    end(ledger, run).await;
}

async fn a_lapsed_chunk_waits_again_and_its_late_hand_in_is_kept(ledger: &dyn Ledger, shared: &dyn SharedLedger) {
    let run = begin(ledger, "lapse").await;
    let (first, _alive) = (start(ledger, "lapse", "a", key(1)).await, start(ledger, "lapse", "a", key(2)).await);
    shared.check_in("lapse", false, &[1], Duration::ZERO).await.unwrap();
    let standing = shared.check_in("lapse", true, &[1, 2], LONG).await.unwrap();
    assert_eq!((standing.waiting, standing.claimed), (vec![1], vec![2]));
    let second = ledger.claim_if_waiting("lapse", 2).await.unwrap().unwrap().chunk;
    assert_eq!((second.id, second.attempt), (1, 2));

    shared.hand_in(&done(&first), &hand_in(&first)).await.unwrap();
    assert_eq!(chunks(ledger, "lapse").await[0].state, ChunkState::Running);
    assert_eq!(shared.check_in("lapse", true, &[], LONG).await.unwrap().hand_ins, [hand_in(&first)]);
    end(ledger, run).await;
}

async fn a_lapsed_run_has_crashed_and_can_be_begun_again(ledger: &dyn Ledger, shared: &dyn SharedLedger) {
    let run = begin(ledger, "crash").await;
    start(ledger, "crash", "a", key(1)).await;
    queue(ledger, "crash", "a", 0, vec![key(2)]).await;
    shared.check_in("crash", true, &[1], Duration::ZERO).await.unwrap();
    assert!(!shared.check_in("crash", true, &[], LONG).await.unwrap().open);
    assert_eq!(ledger.runs().await.unwrap()[0].stopped, Some(Stop::Crashed));
    let states: Vec<_> = chunks(ledger, "crash").await.iter().map(|chunk| chunk.state).collect();
    assert!(matches!(states[..], [ChunkState::Error, ChunkState::Cancelled]), "{states:?}");

    let heir = report("heir", Operation::Archive, &["b"]);
    assert!(ledger.begin_run(&heir, &super::terms(true)).await.unwrap().is_empty());
    assert_eq!(ledger.begin_run(&run, &super::terms(true)).await.unwrap(), ["b"]);
    ledger.enqueue("crash", NewChunk { id: 2, rule: "a".into(), job: 0, keys: [key(2)].into() }).await.unwrap();
    let standing = shared.check_in("crash", true, &[], LONG).await.unwrap();
    assert_eq!((standing.open, standing.waiting), (true, vec![2]));
    end(ledger, run).await;
    end(ledger, heir).await;
}

async fn forgetting_reaches_waiting_chunks_and_hand_ins(ledger: &dyn Ledger, shared: &dyn SharedLedger) {
    let run = begin(ledger, "scrub").await;
    let chunk = start(ledger, "scrub", "a", key("secret")).await;
    shared.hand_in(&done(&chunk), &hand_in(&chunk)).await.unwrap();
    queue(ledger, "scrub", "a", 0, vec![key("secret")]).await;
    ledger.forget("a").await.unwrap();
    assert!(shared.claim_to_help("scrub", &["a".into()], 1).await.unwrap().is_none());
    let claim = ledger.claim_if_waiting("scrub", 1).await.unwrap().unwrap();
    let hand_ins = shared.check_in("scrub", true, &[], LONG).await.unwrap().hand_ins;
    assert!(!format!("{:?}{:?}{hand_ins:?}", claim.chunk, claim.keys).contains("secret"));
    assert_eq!((hand_ins[0].tally.moved, hand_ins[0].tally.kept_records()), (1, 1));
    end(ledger, run).await;
}

async fn a_seat_that_falls_free_goes_to_the_run_with_none(ledger: &dyn Ledger) {
    let (busy, patient) = (begin(ledger, "busy").await, report("patient", Operation::Archive, &["c"]));
    ledger.begin_run(&patient, &super::terms(true)).await.unwrap();
    queue(ledger, "patient", "c", 0, vec![key(1)]).await;
    start(ledger, "busy", "a", key(0)).await;
    let mut chunk = start(ledger, "busy", "a", key(1)).await;
    // A ledger may forget a waiter that is slow to ask again, so this gets several tries.
    for turn in 2.. {
        queue(ledger, "busy", "a", 0, vec![key(turn)]).await;
        assert!(ledger.claim_if_waiting("patient", 1).await.unwrap().is_none());
        ledger.finish_if_latest(&done(&chunk)).await.unwrap();
        let Some(claim) = ledger.claim_if_waiting("busy", 1).await.unwrap() else { break };
        chunk = claim.chunk;
        assert!(turn < 20, "a busy run keeps all seats");
    }
    assert!(ledger.claim_if_waiting("patient", 1).await.unwrap().is_some());
    end(ledger, busy).await;
    end(ledger, patient).await;
}
