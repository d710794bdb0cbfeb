//! The policy for each kind of error.

use super::*;

fn failing(kind: ErrorKind, time: Duration, bad: fn(&i64) -> bool) -> Arc<Table> {
    table("a", 0..1000).scripted(move |ids| if ids.iter().any(bad) { (time, Some(kind)) } else { (MOMENT, None) })
}

#[tokio::test(start_paused = true)]
async fn bad_records_fail_alone_in_few_attempts() {
    for (kind, code) in [
        (ErrorKind::Conflict, ReasonCode::Conflict),
        (ErrorKind::Rejected, ReasonCode::Rejected),
        (ErrorKind::Plugin, ReasonCode::PluginFailed),
        (ErrorKind::TooLarge, ReasonCode::TooLarge),
    ] {
        let (bench, table) = (bench(1000, 1), failing(kind, MOMENT, |id| [0, 637].contains(id)));
        assert_eq!(codes(&bench.run(&[&table]).await.total().failed), [(code, 2)]);
        assert_eq!((table.left(), bench.states().await), (vec![0, 637], vec![ChunkState::Error]));
        assert!(table.sizes().len() < 50, "{kind:?}: {:?}", table.sizes());
    }
}

#[tokio::test(start_paused = true)]
async fn where_all_fail_quickly_each_is_tried_about_once() {
    let table = failing(ErrorKind::Conflict, MOMENT * 22, |_| true);
    let report = bench(1000, 1).run(&[&table]).await;
    assert_eq!((codes(&report.total().failed), &report.rules[0].error), (vec![(ReasonCode::Conflict, 1000)], &None));
    assert!(table.sizes().len() < 1020);
}

#[tokio::test(start_paused = true)]
async fn a_rule_that_only_fails_slowly_is_stopped_but_one_slow_record_is_not_enough() {
    let (table, started) = (failing(ErrorKind::Plugin, SECOND * 5, |_| true), Instant::now());
    assert!(bench(100, 4).run(&[&table]).await.rules[0].error.as_ref().unwrap().contains("scripted fault"));
    assert!(started.elapsed() < SECOND * 31);

    for bad in [|id: &i64| *id == 0, |id: &i64| *id == 637] {
        let report = bench(1000, 1).run(&[&failing(ErrorKind::Plugin, SECOND * 30, bad)]).await;
        assert_eq!((report.total().moved, &report.rules[0].error), (999, &None));
    }
}

#[tokio::test(start_paused = true)]
async fn passing_faults_are_tried_again_as_they_are() {
    for (kind, times) in [(ErrorKind::Unreachable, 10), (ErrorKind::Locked, 2), (ErrorKind::Changed, 1)] {
        let calls = AtomicUsize::new(0);
        let table = table("a", 0..8).scripted(move |_| (MOMENT, (calls.fetch_add(1, SeqCst) < times).then_some(kind)));
        assert_eq!(bench(8, 1).run(&[&table]).await.total().moved, 8);
        assert_eq!(table.sizes(), vec![8; times + 1]);
    }
}

#[tokio::test(start_paused = true)]
async fn transactions_that_long_freezes_have_cost_are_tried_again() {
    let calls = AtomicUsize::new(0);
    let frozen = (SECOND * 100, Some(ErrorKind::Unreachable));
    let table =
        table("a", 0..8).scripted(move |_| if calls.fetch_add(1, SeqCst) < 3 { frozen } else { (MOMENT, None) });
    assert_eq!(bench(8, 1).run(&[&table]).await.total().moved, 8);
}

#[tokio::test(start_paused = true)]
async fn a_run_ends_although_a_rule_that_has_stopped_has_locked_records() {
    let faults = [Some(ErrorKind::Locked), None, Some(ErrorKind::Refused)];
    let table = table("a", 0..3).scripted(move |ids| (MOMENT, faults[ids[0] as usize]));
    let total = bench(1, 1).run(&[&table]).await.total();
    assert_eq!((total.moved, codes(&total.kept)), (1, vec![(ReasonCode::Locked, 1)]));
}

#[tokio::test(start_paused = true)]
async fn lasting_faults_and_panics_stop_their_rule_only() {
    for kind in [ErrorKind::Unreachable, ErrorKind::Config, ErrorKind::Refused, ErrorKind::Other, ErrorKind::Plugin] {
        let broken = table("a", 0..4).scripted(move |_| {
            assert_ne!(kind, ErrorKind::Plugin, "a scripted panic");
            (MOMENT, Some(kind))
        });
        let (bench, started) = (bench(2, 1), Instant::now());
        let report = bench.run(&[&broken, &table("b", 0..2).taking(MOMENT)]).await;
        assert!(report.rules[0].error.as_ref().unwrap().contains("scripted"));
        assert_eq!((codes(&report.total().failed), report.total().moved), (vec![(ReasonCode::Stopped, 4)], 2));
        assert_eq!(bench.states().await, [ChunkState::Error, ChunkState::Done, ChunkState::Cancelled]);
        assert_eq!((30..35).contains(&started.elapsed().as_secs()), kind == ErrorKind::Unreachable);
    }
}

#[tokio::test(start_paused = true)]
async fn records_that_stay_locked_or_keep_changing_are_kept_and_their_neighbours_move() {
    for (kind, code, time) in [
        (ErrorKind::Locked, ReasonCode::Locked, MOMENT),
        (ErrorKind::Locked, ReasonCode::Locked, SECOND * 2),
        (ErrorKind::Changed, ReasonCode::Changed, MOMENT),
    ] {
        let report = bench(1000, 1).run(&[&failing(kind, time, |id| *id < 5 || *id > 994)]).await;
        assert_eq!((codes(&report.total().kept), report.succeeded()), (vec![(code, 10)], true), "{time:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_locked_table_costs_no_timeout_for_each_record() {
    for chunk_size in [2, 1000] {
        let (table, started) = (failing(ErrorKind::Locked, SECOND * 2, |_| true), Instant::now());
        assert_eq!(codes(&bench(chunk_size, 4).run(&[&table]).await.total().kept), [(ReasonCode::Locked, 1000)]);
        assert!(started.elapsed() < SECOND * 25, "{:?}", started.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn consumers_that_lock_each_other_out_get_a_round_alone() {
    let table = table("a", 0..4);
    let busy = table.busy.clone();
    let crowded = move |ids: &[i64]| ids[0] > 0 && busy.now.load(SeqCst) > 0;
    let table = table.scripted(move |ids| (SECOND, crowded(ids).then_some(ErrorKind::Locked)));
    assert_eq!(bench(1, 4).run(&[&table]).await.total().moved, 4);
}

#[tokio::test(start_paused = true)]
async fn transactions_shrink_after_timeouts_and_grow_back() {
    let table =
        table("a", 0..8000).scripted(|ids| (MOMENT, (ids[0] < 2000 && ids.len() > 30).then_some(ErrorKind::TooLarge)));
    assert_eq!(bench(200, 1).run(&[&table]).await.total().moved, 8000);
    let calls = table.calls.lock().unwrap();
    let refused = calls.iter().filter(|(_, ids)| ids[0] < 2000 && ids.len() > 30).count();
    assert!(refused * 5 < calls.len(), "{refused} of {}", calls.len());
    assert_eq!(calls.last().unwrap().1.len(), 200);
}

#[tokio::test(start_paused = true)]
async fn long_transactions_shrink() {
    let table = table("a", 0..500).scripted(|ids| (MOMENT * 100 * ids.len() as u32, None));
    bench(100, 1).run(&[&table]).await;
    assert!(table.sizes()[3..].iter().all(|size| *size <= 20), "{:?}", table.sizes());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn every_record_is_counted_once_under_random_faults_on_real_threads() {
    let random = Mutex::new(fastrand::Rng::with_seed(7));
    let kinds = [ErrorKind::Locked, ErrorKind::Changed, ErrorKind::TooLarge, ErrorKind::Conflict];
    let table =
        Table { keeps: |id| id % 7 == 0, waits_for: |id| (id % 5 == 0).then_some(id + 9), ..table("a", 0..600) };
    let table = table.scripted(move |_| (Duration::ZERO, kinds.get(random.lock().unwrap().usize(..25)).copied()));
    let report = bench(3, 8).run(&[&table]).await;
    assert_eq!((report.rules[0].queued, &report.rules[0].error), (600, &None));
    assert_eq!(report.total().moved + table.left().len() as u64, 600);
}
