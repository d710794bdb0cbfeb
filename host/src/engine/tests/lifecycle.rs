//! The effect of each property, and the rounds for deferred records.

use super::*;
use crate::model::Stop;

#[tokio::test(start_paused = true)]
async fn chunks_have_at_most_chunk_size_keys() {
    let (bench, table) = (bench(3, 1), table("a", 0..7).taking(MOMENT));
    let report = bench.run(&[&table]).await;
    assert_eq!((report.stopped, report.total().moved, report.rules[0].chunks), (Some(Stop::Finished), 7, 3));
    let keys: Vec<_> = bench.chunks().await.into_iter().map(|chunk| chunk.keys).collect();
    assert_eq!(keys, ["0,1,2", "3,4,5", "6"]);
}

#[tokio::test(start_paused = true)]
async fn single_passes_go_on_behind_kept_records_and_wrap_round() {
    let mut bench = bench(2, 2);
    (bench.engine.properties.max_rule_records, bench.options.once) = (4, true);
    let table = Arc::new(Table { keeps: |id| id < 5, ..table("a", 0..7) });
    for expected in [[0, 1, 2, 3], [4, 5, 6, 0], [1, 2, 3, 4]] {
        assert_eq!(bench.run(&[&table]).await.stopped, Some(Stop::PassLimit));
        assert_eq!(table.calls.lock().unwrap().drain(..).flat_map(|(_, ids)| ids).collect::<Vec<_>>(), expected);
    }
    bench.run(&[&table]).await;
    bench.engine.properties.max_rule_records = 100;
    let report = bench.run(&[&table]).await;
    assert_eq!((report.stopped, report.rules[0].queued), (Some(Stop::Finished), 5));
}

#[tokio::test(start_paused = true)]
async fn the_jobs_of_a_rule_share_its_pass_and_none_starves() {
    let mut bench = bench(10, 1);
    (bench.engine.properties.max_rule_records, bench.options.once) = (5, true);
    let stuck = Arc::new(Table { keeps: |_| true, ..table("a", 0..100) });
    let other = Arc::new(Table { walk: "other", ..table("a", 0..3) });
    for _ in 0..2 {
        assert_eq!(bench.run(&[&stuck, &other]).await.rules[0].queued, 5);
    }
    assert!(other.left().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_drain_chains_passes_and_keeps_all_consumers_busy() {
    let mut bench = bench(2, 4);
    bench.engine.properties.max_rule_records = 2;
    let (table, started) = (table("a", 0..80).taking(SECOND), Instant::now());
    assert_eq!(bench.run(&[&table]).await.total().moved, 80);
    assert_eq!(table.busy.most.load(SeqCst), 4);
    assert!(started.elapsed() < SECOND * 10 + MOMENT * 50, "{:?}", started.elapsed());
}

#[tokio::test(start_paused = true)]
async fn consumers_take_chunks_of_any_rule_and_retire_after_max_batches() {
    let mut bench = bench(1, 1);
    bench.engine.properties.max_batches = 2;
    bench.run(&[&table("a", 0..3).taking(MOMENT), &table("b", 0..2).taking(MOMENT)]).await;
    let chunks = bench.chunks().await;
    let served: Vec<_> = chunks.iter().map(|chunk| (chunk.rule.as_str(), chunk.consumer.unwrap())).collect();
    assert_eq!(served, [("a", 1), ("b", 1), ("a", 2), ("b", 2), ("a", 3)]);
}

#[tokio::test(start_paused = true)]
async fn runs_share_the_consumer_limit_and_leave_a_running_rule_alone() {
    let (bench, a) = (bench(1, 3), table("a", 0..12).taking(SECOND));
    let b = Table { busy: a.busy.clone(), ..table("b", 0..12) }.taking(SECOND);
    let (only_a, both) = ([&a], [&a, &b]);
    let (first, second) = tokio::join!(bench.run(&only_a), bench.run(&both));
    assert_eq!((first.total().moved, second.total().moved, a.busy.most.load(SeqCst)), (12, 12, 3));
    assert_eq!((second.rules[0].already_running, second.rules[0].queued), (true, 0));
}

#[tokio::test(start_paused = true)]
async fn an_overdue_chunk_turns_error_while_its_consumer_goes_on() {
    let mut bench = bench(2, 1);
    bench.engine.properties.max_process_time = SECOND;
    let table = table("a", 0..4).scripted(|ids| (if ids[0] == 0 { SECOND * 2 } else { MOMENT }, None));
    let tables = [&table];
    let (report, ()) = tokio::join!(bench.run(&tables), async {
        sleep(SECOND * 3 / 2).await;
        assert_eq!((bench.states().await[0], table.left().len()), (ChunkState::Error, 4));
    });
    assert_eq!((report.total().moved, report.rules[0].overdue_chunks, report.succeeded()), (4, 1, true));
    assert_eq!(bench.states().await, [ChunkState::Error, ChunkState::Done]);
    assert_eq!(bench.chunks().await[0].moved, 2);
}

#[tokio::test(start_paused = true)]
async fn a_chain_moves_in_few_rounds_whichever_way_it_points() {
    let directions: [fn(i64) -> Option<i64>; 2] = [|id| Some(id + 1), |id| Some(id - 1)];
    for waits_for in directions {
        let table = Arc::new(Table { waits_for, ..table("a", 0..200) });
        let report = bench(2, 4).run(&[&table]).await;
        assert_eq!((report.total().moved, report.rules[0].queued), (200, 200));
        assert!(table.sizes().len() <= 400, "{}", table.sizes().len());
    }
}

#[tokio::test(start_paused = true)]
async fn records_whose_turn_never_comes_are_counted_with_their_reason() {
    let table = Arc::new(Table { waits_for: Some, ..table("a", -2..100_050) });
    let total = bench(50_000, 1).run(&[&table]).await.total();
    assert_eq!(codes(&total.kept), [(ReasonCode::Referenced, 100_050)]);
    assert_eq!(codes(&total.failed), [(ReasonCode::Referenced, 2)]);
}

#[test]
fn run_ids_are_unique_and_sort_by_time() {
    let ids: Vec<_> = std::iter::repeat_with(new_run_id).take(10_000).collect();
    assert!(ids.is_sorted_by(|earlier, later| earlier < later));
}
