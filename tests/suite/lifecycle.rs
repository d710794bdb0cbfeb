//! The producer, the consumers and the watchdog, as each property shapes them.

use std::collections::BTreeSet;

use rowvault::{Chunk, ChunkState, RunOptions, Stop};

use crate::support::*;

suite!(
    a_record_moves_whole_and_the_others_stay_as_they_were,
    chunks_hold_at_most_chunk_size_keys,
    a_pass_queues_at_most_max_rule_records_and_a_plain_run_drains,
    kept_records_do_not_starve_those_behind_them,
    no_more_consumers_work_at_once_than_allowed,
    a_consumer_retires_after_max_batches_and_a_successor_follows,
    one_consumer_takes_chunks_of_two_rules,
    an_overdue_chunk_turns_error_while_its_consumer_goes_on,
    debug_logs_the_column_definitions,
    a_second_run_of_a_running_rule_does_nothing,
    commands_work_while_another_process_runs,
);

fn configure(site: &Site, properties: &[(&str, u64)], rest: &str) {
    let lines: String = properties.iter().map(|(name, value)| format!("'glide.db.{name}' = {value}\n")).collect();
    site.configure(&format!("[properties]\n{lines}{rest}"));
}

async fn chunks(site: &Site) -> Vec<Chunk> {
    site.open().await.chunks().await.unwrap()
}

fn once() -> RunOptions {
    RunOptions { once: true, ..RunOptions::default() }
}

async fn a_record_moves_whole_and_the_others_stay_as_they_were(site: Site) {
    site.helpdesk(10).await;
    site.execute("UPDATE ticket SET state = 'open' WHERE id > 2").await;
    site.configure(CLOSED_TICKETS);
    let before = site.dump().await;

    let tally = site.run().await.total();

    assert_eq!((tally.moved, tally.rows["ticket"], tally.rows["comment"]), (2, 2, 4));
    site.assert_archived(10, |id| id <= 2).await;
    assert_eq!(site.archived("ticket", "id, email").await, ["1|user1@example.com", "2|user2@example.com"]);
    assert!(site.dump().await.iter().all(|row| before.contains(row)));
    assert_eq!(site.run().await.total().moved, 0);
}

async fn chunks_hold_at_most_chunk_size_keys(site: Site) {
    site.helpdesk(10).await;
    configure(&site, &[("archive.chunk_size", 4)], CLOSED_TICKETS);

    site.run().await;

    let chunks = chunks(&site).await;
    assert_eq!(chunks.iter().map(|chunk| &chunk.keys).collect::<Vec<_>>(), ["1,2,3,4", "5,6,7,8", "9,10"]);
    assert!(chunks.iter().all(|chunk| chunk.state == ChunkState::Done && chunk.moved == chunk.records));
    site.assert_archived(10, |_| true).await;
}

async fn a_pass_queues_at_most_max_rule_records_and_a_plain_run_drains(site: Site) {
    site.helpdesk(25).await;
    configure(&site, &[("archive.chunk_size", 4), ("archive.max.rule.records", 7)], CLOSED_TICKETS);

    let pass = site.open().await.run(&[], &once()).await.unwrap();
    assert_eq!((pass.rules[0].queued, pass.rules[0].chunks, pass.stopped), (7, 2, Some(Stop::PassLimit)));
    site.assert_archived(25, |id| id <= 7).await;

    assert_eq!(site.run().await.total().moved, 18);
    site.assert_archived(25, |_| true).await;
}

async fn kept_records_do_not_starve_those_behind_them(site: Site) {
    site.helpdesk(6).await;
    site.execute(
        "CREATE TABLE invoice (id INTEGER PRIMARY KEY, ticket_id INTEGER, FOREIGN KEY (ticket_id) REFERENCES ticket (id));
         INSERT INTO invoice VALUES (1, 1), (2, 2), (3, 3)",
    )
    .await;
    configure(&site, &[("archive.max.rule.records", 3)], CLOSED_TICKETS);

    for (moved, kept) in [(0, 3), (3, 0)] {
        let tally = site.open().await.run(&[], &once()).await.unwrap().total();
        assert_eq!((tally.moved, tally.kept_records()), (moved, kept));
    }
    site.assert_archived(6, |id| id > 3).await;
}

async fn no_more_consumers_work_at_once_than_allowed(site: Site) {
    site.helpdesk(60).await;
    // The rate makes each chunk last, so that every consumer gets to work.
    let slowly = format!("[limits]\nmax_rows_per_second = 90\n{CLOSED_TICKETS}");
    configure(&site, &[("archive.chunk_size", 5), ("archiving.max_consumer_workers", 3)], &slowly);

    site.run().await;

    let chunks = chunks(&site).await;
    let at_work = |time| chunks.iter().filter(|chunk| chunk.started <= time && time < chunk.ended).count();
    assert_eq!(chunks.iter().map(|chunk| at_work(chunk.started)).max(), Some(3), "{chunks:#?}");
    site.assert_archived(60, |_| true).await;
}

async fn a_consumer_retires_after_max_batches_and_a_successor_follows(site: Site) {
    site.helpdesk(7).await;
    let properties = [("archive.chunk_size", 1), ("archiving.max_consumer_workers", 1), ("archive.max.batches", 3)];
    configure(&site, &properties, CLOSED_TICKETS);

    site.run().await;

    let consumers: Vec<_> = chunks(&site).await.iter().map(|chunk| chunk.consumer.unwrap()).collect();
    assert_eq!(consumers, [1, 1, 1, 2, 2, 2, 3]);
    site.assert_archived(7, |_| true).await;
}

async fn one_consumer_takes_chunks_of_two_rules(site: Site) {
    site.helpdesk(4).await;
    site.execute("CREATE TABLE event (id INTEGER PRIMARY KEY); INSERT INTO event VALUES (1), (2), (3), (4)").await;
    let rules = format!("{CLOSED_TICKETS}[rules.events]\ntable = 'event'\nwhere = 'id > 0'");
    configure(&site, &[("archive.chunk_size", 2), ("archiving.max_consumer_workers", 1)], &rules);

    site.run().await;

    let chunks = chunks(&site).await;
    assert_eq!(chunks.iter().map(|chunk| &chunk.rule).collect::<Vec<_>>(), ["tickets", "events", "tickets", "events"]);
    assert_eq!(chunks.iter().map(|chunk| chunk.consumer).collect::<BTreeSet<_>>(), [Some(1)].into());
    site.assert_archived(4, |_| true).await;
    assert_eq!(site.archived_ids("event").await, [1, 2, 3, 4]);
}

async fn an_overdue_chunk_turns_error_while_its_consumer_goes_on(site: Site) {
    site.helpdesk(5).await;
    let patiently = format!("[limits]\nlock_timeout = '2min'\n{CLOSED_TICKETS}");
    configure(&site, &[("archive.chunk.max.process.time", 50)], &patiently);
    site.prepare_archive().await;
    let blocker = site.lock_against_writes("ticket").await;

    let running = site.start().await;
    let newest = async || running.archiver.chunks().await.unwrap().first().map(|chunk| chunk.state);
    until("the chunk is overdue", async || newest().await == Some(ChunkState::Error)).await;
    assert_eq!(site.count("ticket").await, 5);
    drop(blocker);

    let report = running.completed().await;
    assert_eq!((report.total().moved, report.rules[0].chunks, report.rules[0].overdue_chunks), (5, 1, 1));
    let chunk = &chunks(&site).await[0];
    assert_eq!((chunk.state, chunk.attempt, chunk.moved), (ChunkState::Error, 1, 5));
    site.assert_archived(5, |_| true).await;
}

async fn debug_logs_the_column_definitions(site: Site) {
    site.helpdesk(1).await;
    site.configure(CLOSED_TICKETS);

    for name in ["glide.db.archive.debug", "glide.db.archive.debuggen"] {
        let log = site.rowvault(&["run", "--set", &format!("{name}=true")]).await.exits(0).stderr.to_lowercase();
        assert_contains(
            &log,
            site.database.pick("state varchar(20)", "state character varying(20)", "state varchar(20)"),
        );
        assert_contains(&log, "body text");
    }
    assert!(!site.rowvault(&["run"]).await.exits(0).stderr.contains("body"));
}

async fn a_second_run_of_a_running_rule_does_nothing(site: Site) {
    site.helpdesk(5).await;
    site.configure(CLOSED_TICKETS);
    site.open().await.pause(None).await.unwrap();
    let mut first = site.start().await;
    first.waits_for("paused").await;

    let second = site.rowvault(&["run"]).await.exits(0);
    assert_contains(second.stdout + &second.stderr, "already running");
    let third = site.try_run().await.unwrap();
    assert_eq!((third.rules[0].already_running, third.rules[0].queued), (true, 0));

    first.archiver.resume(None).await.unwrap();
    assert_eq!(first.completed().await.total().moved, 5);
    site.assert_archived(5, |_| true).await;
}

async fn commands_work_while_another_process_runs(site: Site) {
    site.helpdesk(5).await;
    configure(&site, &[("archive.chunk_size", 3)], CLOSED_TICKETS);
    site.rowvault(&["pause"]).await.exits(0);
    let run = site.spawn(&["run", "--json"]);

    until("its chunks can be seen", async || chunks(&site).await.len() == 2).await;
    assert_contains(site.rowvault(&["chunks", "--json"]).await.exits(0).stdout, "1,2,3");
    let status = site.rowvault(&["status", "--json"]).await.exits(0).json();
    assert_eq!((&status["paused"], &status["rules"][0]["backlog"]), (&true.into(), &5.into()));
    assert!(status["runs"][0]["stopped"].is_null(), "{status:#}");
    for command in [
        &["plan"][..],
        &["log"],
        &["verify"],
        &["search", "tickets"],
        &["hold", "add", "audit", "ticket", "--key", "2"],
    ] {
        site.rowvault(command).await.exits(0);
    }
    site.rowvault(&["resume"]).await.exits(0);

    assert_eq!(run.wait().await.exits(0).json()["run"], status["runs"][0]["run"]);
    site.assert_archived(5, |id| id != 2).await;
}
