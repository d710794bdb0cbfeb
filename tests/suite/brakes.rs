//! What slows a run, holds it up or ends it early.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use jiff::Timestamp;
use rowvault::{ChunkState, ReasonCode, RunOptions, Stop};

use crate::support::*;

suite!(
    the_rate_binds_all_consumers_and_processes_together,
    nothing_moves_outside_the_window,
    a_time_limit_ends_the_run,
    a_pause_holds_the_run_at_its_next_chunk_until_resume,
    a_cancel_ends_the_run_at_its_next_chunk,
    a_locked_table_is_given_up_on_after_the_lock_timeout,
);
suite!([postgres, mysql]: a_record_with_a_locked_row_is_left_for_later, an_unreachable_replica_counts_as_lagging);
suite!([postgres, mysql] x [table]: a_run_waits_for_a_stopped_replica, a_run_waits_while_a_replica_lags);

const TWO_AT_A_TIME: &str = "
[properties]
'glide.db.archive.chunk_size' = 2
'glide.db.archiving.max_consumer_workers' = 1";

fn limit(site: &Site, limits: &str) {
    site.configure(&format!("{TWO_AT_A_TIME}\n[limits]\n{limits}\n{CLOSED_TICKETS}"));
}

async fn the_rate_binds_all_consumers_and_processes_together(site: Site) {
    site.helpdesk(60).await;
    let mut archivers = Vec::new();
    for half in 0..2 {
        let rule = CLOSED_TICKETS.replace("state = 'closed'", &format!("id % 2 = {half}"));
        site.configure(&format!(
            "state = 'state-{half}'
             properties = {{ 'glide.db.archive.chunk_size' = 3 }}
             limits = {{ max_rows_per_second = 60 }}
             {rule}"
        ));
        archivers.push(site.open().await);
    }

    let (started, options) = (Instant::now(), RunOptions::default());
    let (even, odd) = tokio::join!(archivers[0].run(&[], &options), archivers[1].run(&[], &options));

    // 180 rows. A rate for each process would take half as long; a busy machine only takes longer.
    assert!(started.elapsed() >= Duration::from_millis(2400), "{:?}", started.elapsed());
    assert!(even.unwrap().completed() && odd.unwrap().completed());
    site.assert_archived(60, |_| true).await;
}

async fn nothing_moves_outside_the_window(site: Site) {
    site.helpdesk(3).await;
    // India keeps UTC+05:30 all year, so a window that is read in the wrong zone misses.
    let clock = |hours: i64| {
        let minute = (Timestamp::now().as_second() / 60 + 330 + 60 * hours) % (24 * 60);
        format!("{:02}:{:02}", minute / 60, minute % 60)
    };

    limit(&site, &format!("window = '{}-{} Asia/Kolkata'", clock(1), clock(-1)));
    assert_eq!(site.try_run().await.unwrap().stopped, Some(Stop::OutsideWindow));
    site.assert_archived(3, |_| false).await;

    limit(&site, &format!("window = '{}-{} Asia/Kolkata'", clock(-1), clock(1)));
    site.run().await;
    site.assert_archived(3, |_| true).await;
}

async fn a_time_limit_ends_the_run(site: Site) {
    site.helpdesk(100).await;
    limit(&site, "max_rows_per_second = 6");

    let report = site.rowvault(&["run", "--for", "1s", "--json"]).await.exits(0).json();

    assert_eq!(report["stopped"], "time_limit");
    let moved = report["rules"][0]["moved"].as_i64().unwrap();
    assert!(moved < 10, "{report:#}");
    site.assert_archived(100, |id| id <= moved).await;
}

async fn a_pause_holds_the_run_at_its_next_chunk_until_resume(site: Site) {
    site.helpdesk(10).await;
    limit(&site, "");
    let other = site.clone();
    let pause = move |_: &Seen| assert!(other.command(&["pause"]).output().unwrap().status.success());

    let mut running = site.start_with(RunOptions::default(), pause).await;
    running.waits_for("paused").await;
    assert!(running.archiver.status().await.unwrap().paused);
    site.assert_archived(10, |id| id <= 2).await;
    site.rowvault(&["resume"]).await.exits(0);

    assert_eq!(running.completed().await.total().moved, 10);
    site.assert_archived(10, |_| true).await;
}

async fn a_cancel_ends_the_run_at_its_next_chunk(site: Site) {
    site.helpdesk(10).await;
    limit(&site, "");
    let other = site.clone();
    let cancel = move |seen: &Seen| assert!(other.command(&["cancel", &seen.run]).output().unwrap().status.success());

    let report = site.start_with(RunOptions::default(), cancel).await.report().await;

    assert_eq!((report.stopped, report.total().moved), (Some(Stop::Cancelled), 2));
    assert_eq!(report.total().kept_records(), report.rules[0].queued - 2);
    let chunks = site.open().await.chunks().await.unwrap();
    assert!(chunks[1..].iter().all(|chunk| chunk.state == ChunkState::Cancelled), "{chunks:#?}");
    site.assert_archived(10, |id| id <= 2).await;
    assert_eq!(site.run().await.total().moved, 8, "a cancel is for one run only");
}

async fn a_locked_table_is_given_up_on_after_the_lock_timeout(site: Site) {
    site.helpdesk(1).await;
    limit(&site, "lock_timeout = '50ms'");
    site.prepare_archive().await;
    let blocker = site.lock_against_writes("ticket").await;

    let kept = site.run().await.total().kept;

    assert_eq!((kept[0].reason.code, kept[0].records), (ReasonCode::Locked, 1));
    site.assert_archived(1, |_| false).await;
    drop(blocker);
    until("it moves", async || site.run().await.total().moved == 1).await;
}

async fn a_record_with_a_locked_row_is_left_for_later(site: Site) {
    site.helpdesk(50).await;
    // Longer than the test may take: the run must pass locked rows by, not wait for them.
    site.configure(&format!("[limits]\nlock_timeout = '1h'\n{CLOSED_TICKETS}"));
    let mut application = site.connect().await;
    application
        .execute(
            "BEGIN; UPDATE ticket SET subject = 'edited' WHERE id = 2; UPDATE comment SET body = 'edited' WHERE id = 7",
        )
        .await;

    let tally = site.run().await.total();

    assert_eq!((tally.moved, tally.kept_records()), (48, 2));
    assert!(tally.kept.iter().all(|kept| kept.reason.code == ReasonCode::Locked), "{tally:#?}");
    site.assert_archived(50, |id| id != 2 && id != 4).await;

    application.execute("COMMIT").await;
    site.run().await;
    assert_eq!(site.archived("ticket", "id, subject").await[1], "2|edited");
    assert_eq!(site.archived("comment", "id, body").await[6], "7|edited");
}

async fn an_unreachable_replica_counts_as_lagging(site: Site) {
    site.helpdesk(3).await;
    // Bound and not listening, so that it refuses connections and nobody else can take the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let replica = edit_url(&site.url, |url| url.set_port(Some(socket.local_addr().unwrap().port())).unwrap());
    limit(&site, &format!("replicas = ['{replica}']"));
    let options = RunOptions::default();

    let mut running = site.start_with(options.clone(), |_| {}).await;
    let reason = running.waits_for("counts as lagging").await.waiting.unwrap();
    options.cancel.cancel();

    assert!(!reason.contains(url::Url::parse(&replica).unwrap().password().unwrap()), "{reason}");
    assert_eq!(running.report().await.stopped, Some(Stop::Interrupted));
    site.assert_archived(3, |_| false).await;
}

/// The replica's URL, and a lock that lets only one test at a time hinder it.
async fn borrow_replica(site: &Site) -> (Connection, String) {
    let server = site.database.pick("", "ROWVAULT_TEST_POSTGRES", "ROWVAULT_TEST_MYSQL");
    let mut turn = Connection::open(&variable(server)).await;
    turn.rows(site.database.pick("", "SELECT pg_advisory_lock(1)", "SELECT GET_LOCK('replica', 600)")).await;
    let url = variable(&format!("{server}_REPLICA"));
    let mut replica = Connection::open(&url).await;
    let names = site.database.pick("", "SELECT datname FROM pg_database", "SHOW DATABASES");
    until("the site has been replicated", async || replica.rows(names).await.contains(&site.name)).await;
    (turn, url)
}

async fn a_run_waits_for_a_stopped_replica(site: Site) {
    site.helpdesk(3).await;
    let (_turn, url) = borrow_replica(&site).await;
    limit(&site, &format!("replicas = ['{url}']"));
    let mut replica = Connection::open(&url).await;

    replica.execute(site.database.pick("", "SELECT pg_wal_replay_pause()", "STOP REPLICA")).await;
    let held_up = AssertUnwindSafe(async {
        let mut running = site.start().await;
        running.waits_for(site.database.pick("", "paused", "not replicating")).await;
        site.assert_archived(3, |_| false).await;
        running
    });
    let outcome = held_up.catch_unwind().await;
    replica.execute(site.database.pick("", "SELECT pg_wal_replay_resume()", "START REPLICA")).await;

    outcome.unwrap_or_else(|panic| resume_unwind(panic)).completed().await;
    site.assert_archived(3, |_| true).await;
}

async fn a_run_waits_while_a_replica_lags(site: Site) {
    site.helpdesk(2000).await;
    site.execute("CREATE TABLE obstacle (id INTEGER)").await;
    let (_turn, url) = borrow_replica(&site).await;
    limit(&site, &format!("replicas = ['{url}']\nmax_replica_lag = '100ms'\nmax_rows_per_second = 30"));
    let options = RunOptions::default();
    let mut running = site.start_with(options.clone(), |_| {}).await;
    running.until("it moves something", |seen| seen.moved > 0).await;

    // A reader on the replica holds up the replay of a change to its table, until the server throws it out.
    let url = edit_url(&url, |url| url.set_path(&site.name));
    let (reader, held_up) = loop {
        let mut reader = Connection::open(&url).await;
        reader.try_execute("BEGIN; SELECT * FROM obstacle").await.ok();
        site.execute("TRUNCATE obstacle").await;
        if let Ok(seen) = tokio::time::timeout(Duration::from_secs(5), running.waits_for("behind")).await {
            break (reader, seen);
        }
    };
    drop(reader);

    running.until("it goes on", |seen| seen.moved > held_up.moved).await;
    options.cancel.cancel();
    let moved = running.report().await.total().moved as i64;
    site.assert_archived(2000, |id| id <= moved).await;
}
