//! On PostgreSQL, records of one row move by a shortcut, which must leave alone all that the full move would.

use rowvault::ReasonCode::{Changed, Held, Locked, Restored};
use rowvault::{Restoration, RunOptions, Selection, Tally};

use crate::support::*;

suite!([postgres] x [table, parquet]:
    lone_rows_are_swept_whatever_their_key,
    held_and_restored_rows_stay,
    a_locked_row_is_left_for_later,
    a_row_that_changed_stays_and_one_between_the_keys_is_not_taken_for_it,
    large_rows_still_make_small_transactions,
    a_hold_that_is_placed_while_a_sweep_waits_is_obeyed,
    a_hold_that_is_placed_between_two_sweeps_is_obeyed,
    rows_that_are_restored_between_two_sweeps_stay,
);
suite!([postgres] x [table]:
    only_a_rule_without_where_sweeps_on_one_snapshot,
    a_row_that_the_archive_does_not_take_stays,
    a_write_between_the_copy_and_the_delete_is_not_lost,
);

const QUERY: &str = "select = [{ plugin = 'query', query = 'due=1' }]";

/// As [`due`], but through a plugin.
fn selected(chunk_size: usize) -> String {
    due("item", chunk_size).replace("where = 'due = 1'", QUERY)
}

/// Rows 1 to 30, of which every third is not due.
async fn items(site: &Site) {
    site.execute(
        "CREATE TABLE item (id BIGINT PRIMARY KEY, due INTEGER, body TEXT);
         INSERT INTO item SELECT n, sign(n % 3), 'body ' || n FROM {numbers 30}",
    )
    .await;
    site.configure(&selected(100));
}

/// Makes the catalog and the archive, by archiving row 1.
async fn warm_up(site: &Site) {
    site.configure("[rules.old]\ntable = 'item'\nwhere = 'id = 1'");
    site.run().await;
    site.configure(&selected(100));
}

/// A run whose first sweep waits to enter the catalog, while `statements` commit.
async fn run_behind(site: &Site, statements: &str) -> Tally {
    site.configure(&format!("[limits]\nlock_timeout = '100s'\n{}", selected(100)));
    let mut application = site.connect().await;
    application.execute("BEGIN; LOCK rowvault_meta IN EXCLUSIVE MODE").await;
    let running = site.start().await;
    let waiting = "pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'";
    until("it waits", async || site.count(waiting).await > 0).await;
    application.execute(&format!("{statements}; COMMIT")).await;
    running.completed().await.total()
}

async fn lone_rows_are_swept_whatever_their_key(site: Site) {
    let keys = [
        ("BIGINT PRIMARY KEY", "n - 9223372036854775807 - 2"),
        ("SMALLINT PRIMARY KEY", "n * 1000"),
        ("UUID PRIMARY KEY", "md5(n::text)::uuid"),
        ("INTEGER", "1"),
    ];
    for (n, (definition, key)) in keys.into_iter().enumerate() {
        site.execute(&format!(
            "CREATE TABLE t{n} (id {definition}, due INTEGER, at TIMESTAMPTZ);
             INSERT INTO t{n} SELECT {key}, sign(n % 3), now() - n * interval '1 day' FROM {{numbers 30}}"
        ))
        .await;
        // The statement by which the full move locks its rows has neither word. The brackets keep this test from having them.
        let only_sweeps = "due = 1 AND current_query() ~ 'DEL[E]TE|LIM[I]T'";
        site.configure(&format!("[rules.r{n}]\ntable = 't{n}'\nwhere = \"{only_sweeps}\""));
        let before = site.dump().await;

        assert_eq!(site.run().await.total().moved, 20, "{definition}");

        let records = site.archived(&format!("t{n}"), "_rv_record").await;
        assert!(records.iter().map(|record| record.parse::<i64>().unwrap() % 1_000_000).eq(1..=20), "{records:?}");
        site.assert_restores(&format!("r{n}"), &before).await;
    }
}

async fn held_and_restored_rows_stay(site: Site) {
    items(&site).await;
    site.rowvault(&["hold", "add", "case", "item", "--key", "4"]).await.exits(0);
    let first = site.run().await.total();
    assert_eq!((first.moved, counted(&first.kept, Held, "case")), (19, 1));

    site.rowvault(&["hold", "release", "case"]).await.exits(0);
    let seventh = Restoration::Selected(Selection::Query("id=7".into()));
    site.open().await.restore("old", &seventh, &RunOptions::default()).await.unwrap();
    let second = site.run().await.total();

    assert_eq!((second.moved, counted(&second.kept, Restored, "")), (1, 1));
    assert_eq!(site.ints("SELECT id FROM item WHERE due = 1").await, [7]);
}

async fn a_locked_row_is_left_for_later(site: Site) {
    items(&site).await;
    site.configure(&format!("[limits]\nlock_timeout = '1h'\n{}", selected(100)));
    let mut application = site.connect().await;
    application.execute("BEGIN; SELECT FROM item WHERE id = 20 FOR UPDATE").await;

    let total = site.run().await.total();

    assert_eq!((total.moved, counted(&total.kept, Locked, "")), (19, 1));
    site.open().await.assert_verified().await;
}

async fn a_row_that_changed_stays_and_one_between_the_keys_is_not_taken_for_it(site: Site) {
    items(&site).await;
    warm_up(&site).await;

    let total = run_behind(&site, "UPDATE item SET due = 1 - due WHERE id IN (5, 6)").await;

    assert_eq!((total.moved, counted(&total.kept, Changed, "")), (18, 1));
    assert_eq!(site.ints("SELECT id FROM item WHERE id BETWEEN 4 AND 7 ORDER BY id").await, [5, 6]);
}

async fn large_rows_still_make_small_transactions(site: Site) {
    items(&site).await;
    site.execute("UPDATE item SET body = repeat('x', 1500000)").await;

    assert_eq!(site.run().await.total().moved, 20);

    assert!(site.int("SELECT max(records) FROM rowvault_batch").await <= 11);
}

/// A `where` may read another table, which looks empty to a snapshot from before it was reloaded.
async fn only_a_rule_without_where_sweeps_on_one_snapshot(site: Site) {
    items(&site).await;
    warm_up(&site).await;
    site.execute("ALTER TABLE rowvault_batch ADD isolation TEXT DEFAULT current_setting('transaction_isolation')")
        .await;
    site.configure(&due("item", 100).replace("due = 1", "due = 1 AND id < 10"));
    site.run().await;
    site.configure(&selected(100));
    site.run().await;

    let batches = site.rows("SELECT records, isolation FROM rowvault_batch ORDER BY id OFFSET 1").await;
    assert_eq!(batches, ["5|read committed", "14|repeatable read"]);
    site.open().await.assert_verified().await;
}

async fn a_row_that_the_archive_does_not_take_stays(site: Site) {
    items(&site).await;
    warm_up(&site).await;
    site.trigger("swallow", "BEFORE INSERT", "ar_item", "IF NEW.id = 8 THEN RETURN NULL; END IF").await;

    let total = site.try_run().await.unwrap().total();

    assert_eq!((total.moved, total.failed_records()), (18, 1));
    assert_eq!(site.ints("SELECT id FROM item WHERE due = 1").await, [8]);
}

async fn a_write_between_the_copy_and_the_delete_is_not_lost(site: Site) {
    items(&site).await;
    warm_up(&site).await;
    // A sweep would not wait for a lock.
    let wait =
        "PERFORM nextval('copied'); WHILE NOT pg_try_advisory_xact_lock(1) LOOP PERFORM pg_sleep(0.01); END LOOP";
    site.execute("CREATE SEQUENCE copied; SELECT pg_advisory_lock(1)").await;
    site.trigger("hesitate", "AFTER INSERT", "ar_item", wait).await;
    let running = site.start().await;
    until("it has copied", async || site.int("SELECT is_called::int FROM copied").await == 1).await;

    site.execute("UPDATE item SET body = 'newer' WHERE id = 2; SELECT pg_advisory_unlock(1)").await;

    assert_eq!(running.completed().await.total().moved, 19);
    assert_eq!(site.archived("item", "id, body").await[1], "2|newer");
}

async fn a_hold_that_is_placed_while_a_sweep_waits_is_obeyed(site: Site) {
    items(&site).await;
    warm_up(&site).await;
    site.rowvault(&["hold", "add", "case", "item", "--key", "29"]).await.exits(0);
    site.execute("CREATE TABLE later AS TABLE rowvault_hold; DELETE FROM rowvault_hold").await;

    let total = run_behind(&site, "INSERT INTO rowvault_hold TABLE later").await;

    assert_eq!((total.moved, counted(&total.kept, Held, "case")), (18, 1));
}

/// A run that stands still after the first of its four chunks, while these commands are given.
async fn run_around(site: &Site, commands: &'static [&'static [&'static str]]) -> Tally {
    items(site).await;
    let rule = selected(5).replace("[rules", "'glide.db.archiving.max_consumer_workers' = 1\n[rules");
    site.configure(&format!("state = 'elsewhere'\n{rule}"));
    let other = site.clone();
    let interlude = move |_: &Seen| {
        other.configure(&rule);
        commands.iter().for_each(|command| assert!(other.command(command).output().unwrap().status.success()));
    };
    site.start_with(RunOptions::default(), interlude).await.completed().await.total()
}

async fn a_hold_that_is_placed_between_two_sweeps_is_obeyed(site: Site) {
    let total = run_around(&site, &[&["hold", "add", "case", "item", "--key", "29"]]).await;

    assert_eq!((total.moved, counted(&total.kept, Held, "case")), (19, 1));
    assert_eq!(site.ints("SELECT id FROM item WHERE due = 1").await, [29]);
}

async fn rows_that_are_restored_between_two_sweeps_stay(site: Site) {
    let total = run_around(&site, &[&["run"], &["restore", "old", "--all"]]).await;

    assert_eq!((total.moved, counted(&total.kept, Restored, "")), (5, 15));
    assert_eq!(site.count("item").await, 30);
}
