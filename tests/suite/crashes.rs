//! Whatever dies and whenever, each record ends up in exactly one place.

use std::fs;
use std::path::Path;
use std::time::Duration;

use fastrand::Rng;
use rowvault::{AuditFilter, Stop};

use crate::support::*;

suite!(every_store:
    a_kill_at_any_moment_leaves_each_record_in_one_place,
    a_signal_ends_the_run_after_the_chunks_under_way,
    two_processes_with_separate_ledgers_move_each_record_once,
);
suite!(a_run_that_was_killed_is_reported_as_crashed_and_not_waited_for);
suite!([postgres, mysql] x [table, parquet]: a_lost_commit_is_counted_once, a_run_outlives_cut_connections);

fn in_chunks_of(size: usize) -> String {
    format!("[properties]\n'glide.db.archive.chunk_size' = {size}\n{CLOSED_TICKETS}")
}

/// The archive, the catalog and the audit log agree that all `tickets` have moved once.
async fn assert_all_moved_once(site: &Site, tickets: i64) {
    site.assert_archived(tickets, |_| true).await;
    let archiver = site.open().await;
    let verified = archiver.verify().await.unwrap();
    assert!(verified.differences.is_empty() && verified.records == tickets as u64, "{verified:#?}");
    let log = archiver.log(&AuditFilter::default(), 100_000).await.unwrap();
    assert_eq!(log.iter().map(|entry| entry.counts.records).sum::<u64>(), tickets as u64);
}

/// Truncates, scrambles or deletes each file.
fn corrupt(folder: &Path, rng: &mut Rng) {
    for path in fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            corrupt(&path, rng);
            continue;
        }
        let mut bytes = fs::read(&path).unwrap();
        let place = rng.usize(..=bytes.len().min(2000));
        match rng.u8(..4) {
            0 => bytes.truncate(place),
            1 => rng.fill(&mut bytes[place..]),
            2 => bytes.iter_mut().skip(place).take(8).for_each(|byte| *byte = !*byte),
            _ => {
                fs::remove_file(path).unwrap();
                continue;
            }
        }
        fs::write(path, bytes).unwrap();
    }
}

async fn a_kill_at_any_moment_leaves_each_record_in_one_place(site: Site) {
    const TICKETS: i64 = 800;
    site.helpdesk(TICKETS).await;
    site.configure(&in_chunks_of(7));
    let (mut rng, state) = (Rng::with_seed(26), site.path(".rowvault"));
    let mut in_mid_run = 0;

    for round in 0..12 {
        let (live, mut run) = (site.count("ticket").await, site.spawn(&["run"]));
        // The first kills land in the set-up, the others among the moves.
        match round {
            0..3 => {
                until("it makes a table", async || site.tables().await.len() > 2 + 4 * round || run.has_ended()).await
            }
            _ => until("it moves something", async || site.count("ticket").await < live || run.has_ended()).await,
        }
        tokio::time::sleep(Duration::from_micros(rng.u64(..15_000))).await;
        if run.has_ended() {
            run.wait().await.exits(0);
            break;
        }
        run.kill();
        in_mid_run += u32::from((1..live).contains(&site.count("ticket").await));

        let halves = "SELECT count(*) FROM ticket t WHERE 2 <> (SELECT count(*) FROM comment WHERE ticket_id = t.id)";
        assert_eq!(site.int(halves).await, 0, "a live record lost a comment");
        match round % 3 {
            0 => corrupt(&state, &mut rng),
            1 if state.exists() => fs::remove_dir_all(&state).unwrap(),
            _ => {}
        }
    }
    assert!(in_mid_run > 0, "no kill met a run at work");

    site.rowvault(&["run"]).await.exits(0);
    assert_all_moved_once(&site, TICKETS).await;
}

async fn a_run_that_was_killed_is_reported_as_crashed_and_not_waited_for(site: Site) {
    site.helpdesk(100).await;
    site.configure(&format!("[limits]\nmax_rows_per_second = 1\n{CLOSED_TICKETS}"));
    let (archiver, run) = (site.open().await, site.spawn(&["run"]));
    until("a chunk is running", async || archiver.chunks().await.unwrap().iter().any(|chunk| chunk.attempt > 0)).await;
    run.kill();

    assert_eq!(archiver.status().await.unwrap().runs[0].stopped, Some(Stop::Crashed));
    site.configure(CLOSED_TICKETS);
    site.rowvault(&["run"]).await.exits(0);
    assert_all_moved_once(&site, 100).await;
}

async fn a_signal_ends_the_run_after_the_chunks_under_way(site: Site) {
    site.helpdesk(1000).await;
    site.configure(&format!("[limits]\nmax_rows_per_second = 30\n{}", in_chunks_of(2)));
    for signal in ["INT", "TERM"] {
        let (live, run) = (site.count("ticket").await, site.spawn(&["run", "--json"]));
        until("it moves something", async || site.count("ticket").await < live).await;

        run.signal(signal);

        let report = run.wait().await.json();
        assert_eq!(report["stopped"], "interrupted");
        assert_eq!(report["rules"][0]["moved"], live - site.count("ticket").await);
    }
    let live = site.live_ids("ticket").await;
    site.assert_archived(1000, |id| !live.contains(&id)).await;
}

async fn two_processes_with_separate_ledgers_move_each_record_once(site: Site) {
    site.helpdesk(300).await;
    let runs = ["one", "two"].map(|name| {
        site.configure(&format!("state = '{name}'\n{}", in_chunks_of(5)));
        let file = format!("{name}.toml");
        fs::rename(site.path("rowvault.toml"), site.path(&file)).unwrap();
        site.spawn(&["run", "--json", "--config", &file])
    });

    let mut moved = 0;
    for run in runs {
        moved += run.wait().await.exits(0).json()["rules"][0]["moved"].as_u64().unwrap();
    }

    assert_eq!(moved, 300);
    site.configure(CLOSED_TICKETS);
    assert_all_moved_once(&site, 300).await;
}

async fn a_lost_commit_is_counted_once(site: Site) {
    site.helpdesk(40).await;
    let proxy = Proxy::start(&site).await;
    site.configure_as(&proxy.url, &in_chunks_of(5));
    proxy.lose_commits(&[Loss::Reply, Loss::Request, Loss::Reply, Loss::Reply, Loss::Request]);

    let tally = site.run().await.total();

    assert_eq!(proxy.losses_left(), 0);
    assert_eq!((tally.moved, tally.gone, tally.kept_records(), tally.rows["comment"]), (40, 0, 0, 80));
    assert_all_moved_once(&site, 40).await;
}

async fn a_run_outlives_cut_connections(site: Site) {
    site.helpdesk(400).await;
    let proxy = Proxy::start(&site).await;
    site.configure_as(&proxy.url, &in_chunks_of(5));

    let mut running = site.start().await;
    for moved in [1, 60, 120, 180, 240] {
        running.until("more has moved", |seen| seen.moved >= moved).await;
        proxy.cut();
    }

    let tally = running.completed().await.total();
    assert_eq!((tally.moved, tally.gone), (400, 0));
    assert_all_moved_once(&site, 400).await;
}
