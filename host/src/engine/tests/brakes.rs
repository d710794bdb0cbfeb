//! Pause, cancel, the window, the time limit, the token and the rate.

use jiff::{Timestamp, tz::TimeZone};

use super::*;
use crate::config::Window;
use crate::engine::Progress;
use crate::ledger::ChunkState::{Cancelled, Done};
use crate::model::Stop;

#[tokio::test(start_paused = true)]
async fn a_pause_holds_chunks_back_and_is_told_once() {
    let (mut bench, told) = (bench(1, 2), Arc::new(Mutex::new(Vec::new())));
    bench.signal = |time| if (1..9).contains(&time.as_secs()) { Signal::Wait("paused".into()) } else { Signal::Go };
    let log = told.clone();
    bench.options.progress = Some(Arc::new(move |progress| match progress {
        Progress::Waiting(why) => log.lock().unwrap().push(why),
        Progress::Resumed => log.lock().unwrap().push("resumed".into()),
        Progress::Started { .. } | Progress::Rule(_) | Progress::Counted { .. } => {}
    }));
    let (table, started) = (table("a", 0..4).taking(SECOND), Instant::now());
    assert_eq!(bench.run(&[&table]).await.total().moved, 4);
    let starts: Vec<_> = table.calls.lock().unwrap().iter().map(|(at, _)| (*at - started).as_secs()).collect();
    assert_eq!(starts, [0, 0, 9, 9]);
    assert_eq!(*told.lock().unwrap(), ["paused", "resumed"]);
}

#[tokio::test(start_paused = true)]
async fn a_stop_lets_the_chunk_under_way_finish_and_counts_the_rest() {
    for stop in [Stop::Cancelled, Stop::TimeLimit, Stop::Interrupted] {
        let mut bench = bench(2, 1);
        match stop {
            Stop::Cancelled => bench.signal = |time| if time < SECOND / 2 { Signal::Go } else { Signal::Cancel },
            Stop::TimeLimit => bench.options.time_limit = Some(SECOND / 2),
            _ => {}
        }
        let token = bench.options.cancel.clone();
        let table = table("a", 0..6).scripted(move |_| {
            if stop == Stop::Interrupted {
                token.cancel();
            }
            (SECOND, None)
        });
        let report = bench.run(&[&table]).await;
        assert_eq!((report.stopped, report.total().moved, report.succeeded()), (Some(stop), 2, true));
        assert_eq!(codes(&report.total().kept), [(ReasonCode::Stopped, 4)]);
        assert_eq!(bench.states().await, [Done, Cancelled, Cancelled]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_time_limit_ends_every_kind_of_waiting() {
    for waiting in ["pause", "backoff", "throttle"] {
        let mut bench = bench(10, 1);
        bench.options.time_limit = Some(SECOND * 3);
        bench.engine.limits.max_rows_per_second = Some(1);
        if waiting == "pause" {
            bench.signal = |_| Signal::Wait("paused".into());
        }
        let fault = (waiting == "backoff").then_some(ErrorKind::Unreachable);
        let table = Table { rows_per_record: 500, ..table("a", 0..10) }.scripted(move |_| (MOMENT, fault));
        let started = Instant::now();
        assert_eq!(bench.run(&[&table]).await.stopped, Some(Stop::TimeLimit));
        assert_eq!((started.elapsed().as_secs(), bench.states().await), (3, vec![Cancelled]), "{waiting}");
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_moves_outside_the_window() {
    let in_hours = |hours: u32| (Timestamp::now() + SECOND * 3600 * hours).to_zoned_datetime(TimeZone::UTC).time();
    for (opens, stop, moved) in [(1, Stop::OutsideWindow, 0), (23, Stop::Finished, 3)] {
        let mut bench = bench(1, 1);
        bench.engine.limits.window = Some(Window { opens: in_hours(opens), closes: in_hours(2), zone: TimeZone::UTC });
        let report = bench.run(&[&table("a", 0..3).taking(MOMENT)]).await;
        assert_eq!((report.stopped, report.total().moved), (Some(stop), moved));
    }
}

#[tokio::test(start_paused = true)]
async fn the_row_rate_holds_in_every_second() {
    let mut bench = bench(250, 4);
    bench.engine.limits.max_rows_per_second = Some(1000);
    let (table, started) = (Table { rows_per_record: 5, ..table("a", 0..2000) }.taking(MOMENT), Instant::now());
    bench.run(&[&table]).await;
    assert_eq!(started.elapsed().as_secs(), 10);
    let calls = table.calls.lock().unwrap();
    for (from, _) in calls.iter() {
        let within = calls.iter().filter(|(at, _)| (*from..*from + SECOND).contains(at));
        assert!(within.map(|(_, ids)| ids.len() * 5).sum::<usize>() <= 1500);
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_run_is_closed_as_interrupted() {
    let (bench, table) = (bench(1, 1), table("a", 0..100).taking(SECOND));
    assert!(tokio::time::timeout(SECOND / 2, bench.run(&[&table])).await.is_err());
    while bench.engine.runs().await.unwrap()[0].stopped.is_none() {
        sleep(SECOND).await;
    }
    assert_eq!((bench.engine.runs().await.unwrap()[0].stopped, table.left().len()), (Some(Stop::Interrupted), 99));
}
