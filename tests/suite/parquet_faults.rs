//! Crashes at each step of the Parquet store's protocol, a full disk, a failing S3, and damaged files.

use rowvault::{ReasonCode, Restoration, RunOptions, Selection};
use serde_json::json;

use crate::parquet::{assert_settled, in_chunks_of, query, restore};
use crate::support::*;

// A release build has no failpoints.
#[cfg(debug_assertions)]
suite!([sqlite, postgres, mysql] x [folder]: a_move_survives_a_kill_at_each_step, a_full_disk_loses_nothing);
#[cfg(debug_assertions)]
suite!([sqlite] x [folder, s3]:
    a_rewrite_survives_a_kill_at_each_step,
    an_erasure_removes_the_copy_that_a_dead_writer_staged,
);
#[cfg(debug_assertions)]
suite!([postgres] x [s3]: a_move_to_s3_survives_a_kill_at_each_step);
suite!([postgres] x [s3]: s3_errors_and_timeouts_leave_each_row_once, a_refusal_by_s3_stops_the_rule_and_shows_no_key);
suite!([sqlite] x [s3]: a_slow_store_never_keeps_a_writer_out, a_writer_whose_files_were_cleared_away_does_not_commit);
suite!([sqlite, postgres, mysql] x [folder]: a_damaged_file_is_named_and_fails_only_its_own_records);
suite!([sqlite] x [s3]: a_damaged_object_is_named_and_fails_only_its_own_records);

const SETTLING: [&str; 6] = ["abandoned", "committed", "advanced", "publishing", "published", "removed"];

async fn with_failpoint(site: &Site, failpoint: &str, arguments: &[&str]) -> Output {
    Process::start(site.command(arguments).env("ROWVAULT_FAILPOINT", failpoint)).wait().await
}

/// Each round opens four more tickets to the rule.
async fn close_up_to(site: &Site, last: usize) {
    site.execute(&format!("UPDATE ticket SET state = CASE WHEN id <= {last} THEN 'closed' ELSE 'open' END")).await;
}

async fn a_move_survives_a_kill_at_each_step(site: Site) {
    let steps = [&["registered", "writing", "written", "verified", "committing"][..], &SETTLING].concat();
    let tickets = 4 * steps.len() as i64;
    site.helpdesk(tickets).await;
    site.configure(&in_chunks_of(2));
    for (round, step) in (1..).zip(&steps) {
        close_up_to(&site, 4 * round).await;
        let nth = if SETTLING.contains(step) { 1 } else { 2 };
        with_failpoint(&site, &format!("{step}:{nth}:kill"), &["run"]).await.exits(137);
        site.run().await;
        site.assert_archived(tickets, |id| id <= 4 * round as i64).await;
        let verified = site.open().await.verify().await.unwrap();
        assert!(verified.differences.is_empty() && verified.unsettled_files == 0, "{step}: {verified:#?}");
    }
    site.rowvault(&["compact"]).await.exits(0);
    assert_settled(&site).await;
}

async fn a_move_to_s3_survives_a_kill_at_each_step(site: Site) {
    a_move_survives_a_kill_at_each_step(site).await;
}

/// Restore, erase and compact take turns, for the last steps are the same in all.
async fn a_rewrite_survives_a_kill_at_each_step(site: Site) {
    let steps = [&["writing", "written", "rewritten", "swapped"][..], &SETTLING].concat();
    site.helpdesk(60).await;
    site.configure(&in_chunks_of(2));
    let (archiver, mut archived) = (site.open().await, Vec::new());
    for (round, step) in (1..).zip(&steps) {
        close_up_to(&site, 4 * round).await;
        site.run().await;
        let (last, key) = (4 * round as i64, (4 * round).to_string());
        let command = match round % 3 {
            0 => vec!["compact"],
            1 => vec!["restore", "tickets", "--key", &key],
            _ => vec!["erase", "tickets", "--key", &key, "--yes"],
        };
        with_failpoint(&site, &format!("{step}:1:kill"), &command).await.exits(137);
        assert!(archiver.verify().await.unwrap().differences.is_empty(), "{step}");

        site.run().await;
        archived.extend((last - 3..=last).filter(|&id| id < last || round % 3 == 0));
        assert_eq!(site.archived_ids("ticket").await, archived, "{step}");
        assert_eq!(site.archived_ids("comment").await.len(), 2 * archived.len(), "{step}");
        assert_eq!(site.live_ids("ticket").await.contains(&last), round % 3 == 1, "{step}");
        site.execute(&format!("DELETE FROM comment WHERE ticket_id = {last}; DELETE FROM ticket WHERE id = {last}"))
            .await;
    }
    site.rowvault(&["compact"]).await.exits(0);
    assert_settled(&site).await;
}

async fn an_erasure_removes_the_copy_that_a_dead_writer_staged(site: Site) {
    site.helpdesk(2).await;
    site.configure(&in_chunks_of(2));
    with_failpoint(&site, "verified:1:kill", &["run"]).await.exits(137);
    site.run().await;
    // It could be another process's work in hand, so a run leaves it alone.
    assert_eq!(site.files().iter().filter(|file| file.starts_with(site.path("archive/_staging"))).count(), 2);
    site.rowvault(&["erase", "tickets", "--key", "1", "--yes"]).await.exits(0);
    assert_eq!(site.archived_ids("ticket").await, [2]);
    assert_settled(&site).await;
}

async fn a_full_disk_loses_nothing(site: Site) {
    site.helpdesk(8).await;
    site.configure(&in_chunks_of(2));
    let serial = ["--set", "glide.db.archiving.max_consumer_workers=1"];
    let stopped = with_failpoint(&site, "writing:4:full", &[&["run"][..], &serial].concat()).await.exits(1);
    assert_contains(stopped.stderr, "no storage space");
    site.assert_archived(8, |id| id <= 2).await;
    assert_settled(&site).await;

    site.run().await;
    let erased = with_failpoint(&site, "writing:1:full", &["erase", "tickets", "--key", "8", "--yes"]).await.exits(1);
    assert_contains(erased.stdout + &erased.stderr, "still in the store's files");
    with_failpoint(&site, "writing:1:full", &["compact"]).await.exits(1);
    site.run().await;
    assert_eq!(site.archived_ids("ticket").await, [1, 2, 3, 4, 5, 6, 7]);
    assert_settled(&site).await;
}

/// The next `times` such requests get a 500 after `delay` seconds, having been carried out if they `land`.
/// Gives how many the fault before it had left.
fn fail(site: &Site, (verb, path): (&str, &str), times: u32, lands: bool, delay: f64) -> u64 {
    let fault = json!({ "verb": verb, "path": path, "times": times, "lands": lands, "delay": delay, "status": 500 });
    outsider(json!(["fail", site.bucket(), fault])).as_u64().unwrap()
}

fn heal(site: &Site) -> u64 {
    fail(site, ("", ""), 0, false, 0.0)
}

async fn s3_errors_and_timeouts_leave_each_row_once(site: Site) {
    let requests =
        [("PUT", ".staged"), ("GET", ".staged"), ("PUT", "_rowvault"), ("COPY", ".parquet"), ("POST", "delete")];
    // The client itself tries three times, so that is what it takes for rowvault to see an error.
    let errors = requests.into_iter().flat_map(|request| [(request, 3, false, 0.0), (request, 3, true, 0.0)]);
    let faults: Vec<_> = errors.chain([(requests[0], 1, true, 4.0), (requests[3], 1, true, 4.0)]).collect();
    let tickets = 2 * faults.len() as i64;
    site.helpdesk(tickets).await;
    site.execute("DELETE FROM comment").await;
    site.configure(&in_chunks_of(2));
    let config = std::fs::read_to_string(site.path("rowvault.toml")).unwrap();
    std::fs::write(site.path("rowvault.toml"), config + "timeout = '3s'\n").unwrap();
    close_up_to(&site, 0).await;
    site.run().await;

    for (round, (request, times, lands, delay)) in (1..).zip(faults) {
        close_up_to(&site, 2 * round).await;
        fail(&site, request, times, lands, delay);
        site.try_run().await.unwrap();
        assert!(heal(&site) < times.into(), "{request:?} was never made");
        site.run().await;
        assert_eq!(site.archived_ids("ticket").await, Vec::from_iter(1..=2 * round as i64), "{request:?} {lands}");
        assert_eq!(site.count("ticket").await, tickets - 2 * round as i64);
        assert_settled(&site).await;
    }
}

async fn a_refusal_by_s3_stops_the_rule_and_shows_no_key(site: Site) {
    site.helpdesk(2).await;
    site.configure(CLOSED_TICKETS);
    for status in [301, 400, 403, 501] {
        let fault =
            json!({ "verb": "PUT", "path": ".staged", "times": 99, "lands": false, "delay": 0, "status": status });
        outsider(json!(["fail", site.bucket(), fault]));
        let refused = site.rowvault(&["run"]).await.exits(1);
        assert_contains(&refused.stderr, "cannot write s3://");
        assert!(!(refused.stdout + &refused.stderr).contains("bucket-secret"));
        // Two tables, and the client's own two retries of a server's error.
        let left = outsider(json!(["fail", site.bucket(), null])).as_i64().unwrap();
        assert!(left >= 99 - 2 * 3, "{status} was taken for an outage");
    }
    site.assert_archived(2, |_| false).await;
    assert_settled(&site).await;
}

async fn until_requested(site: &Site, verb: &str, path: &str) {
    until("the request is made", async || {
        let seen: Vec<String> = serde_json::from_value(outsider(json!(["seen", site.bucket()]))).unwrap();
        seen.iter().any(|request| request.starts_with(verb) && request.contains(path))
    })
    .await;
}

async fn a_slow_store_never_keeps_a_writer_out(site: Site) {
    site.helpdesk(3).await;
    site.configure(CLOSED_TICKETS);
    site.execute("CREATE TABLE visit (id INTEGER); PRAGMA busy_timeout = 0").await;
    let (run, bring_back) = (&["run"][..], |key| ["restore", "tickets", "--key", key]);
    for (request, command) in
        [(("PUT", ".0.staged"), run), (("GET", ".parquet"), &bring_back("1")), (("PUT", ".0.staged"), &bring_back("2"))]
    {
        outsider(json!(["seen", site.bucket()]));
        fail(&site, request, 1, false, 2.0);
        let process = site.spawn(command);
        until_requested(&site, request.0, request.1).await;
        site.execute("INSERT INTO visit VALUES (1)").await;
        process.wait().await.exits(0);
    }
    site.assert_archived(3, |id| id == 3).await;
}

async fn a_writer_whose_files_were_cleared_away_does_not_commit(site: Site) {
    site.helpdesk(2).await;
    site.configure(CLOSED_TICKETS);
    fail(&site, ("PUT", ".0.staged"), 1, false, 1.0);
    let slow = site.spawn(&["run"]);
    until_requested(&site, "PUT", ".0.staged").await;
    slow.signal("STOP");
    site.rowvault(&["compact"]).await.exits(0);
    assert_eq!(site.count("rowvault_pack").await, 0);
    slow.signal("CONT");
    slow.wait().await.exits(0);
    site.assert_archived(2, |_| true).await;
    assert_settled(&site).await;
}

async fn a_damaged_file_is_named_and_fails_only_its_own_records(site: Site) {
    site.helpdesk(10).await;
    site.configure(&in_chunks_of(2));
    site.run().await;
    let file_with = |table: &str, id: i64| {
        std::path::PathBuf::from(site.read_parquet(table, "filename", &format!("WHERE id = {id}")).remove(0))
    };
    let damaged = [file_with("ticket", 1), file_with("comment", 5), file_with("ticket", 5)];
    let intact = damaged.clone().map(|file| std::fs::read(file).unwrap());
    let mut flipped = intact[0].clone();
    flipped[40] ^= 1;
    for (file, content) in damaged.iter().zip([Some(&flipped[..]), Some(&intact[1][..intact[1].len() / 2]), None]) {
        site.replace_file(file, content);
    }

    let verified = site.rowvault(&["verify"]).await.exits(1).stdout;
    for (file, fault) in damaged.iter().zip(["does not match its checksum", "has ", "is missing"]) {
        assert_contains(&verified, &format!("{} {fault}", file.file_name().unwrap().display()));
    }
    let searched = site.rowvault(&["search", "tickets", "--query", "email=user1@example.com"]).await.exits(1);
    assert!(!searched.stdout.contains("Nothing") && searched.stderr.contains("not shown"), "{searched:#?}");
    site.rowvault(&["search", "tickets", "--key", "3"]).await.exits(1);
    site.rowvault(&["search", "tickets", "--key", "7"]).await.exits(0);
    site.rowvault(&["restore", "tickets", "--key", "5"]).await.exits(1);
    site.rowvault(&["erase", "tickets", "--query", "email=user1@example.com", "--yes"]).await.exits(1);
    assert_eq!(site.rowvault(&["compact", "--json"]).await.exits(1).json()["total"]["moved"], 4);

    // A hold covers what cannot be ruled out.
    let archiver = site.open().await;
    archiver.add_hold("dispute", "comment", &query("body=no such text"), None).await.unwrap();
    let preview = archiver.preview_destroy(&Default::default()).await.unwrap().total();
    assert_eq!((preview.moved, preview.failed_records()), (8, 2));

    let everything = Restoration::Selected(Selection::All);
    let restored = archiver.restore("tickets", &everything, &RunOptions::default()).await.unwrap().total();
    assert_eq!((restored.moved, restored.failed_records()), (4, 6));
    assert!(restored.failed.iter().all(|count| count.reason.code == ReasonCode::Damaged), "{restored:#?}");
    assert_eq!(site.live_ids("ticket").await, [7, 8, 9, 10]);

    damaged.iter().zip(&intact).for_each(|(file, content)| site.replace_file(file, Some(content)));
    assert_eq!(restore(&archiver, Selection::All).await, 6);
    site.assert_archived(10, |_| false).await;
    assert_settled(&site).await;
}

async fn a_damaged_object_is_named_and_fails_only_its_own_records(site: Site) {
    a_damaged_file_is_named_and_fails_only_its_own_records(site).await;
}
