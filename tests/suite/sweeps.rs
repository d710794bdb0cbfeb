//! On PostgreSQL, records of one row move in one statement, which must leave alone all that the full move would.

use rowvault::ReasonCode::{Changed, Held, Locked, Restored};
use rowvault::{Restoration, RunOptions, Selection};

use crate::support::*;

suite!([postgres] x [table, parquet]:
    lone_rows_move_in_one_statement_whatever_their_key,
    held_and_restored_rows_stay,
    a_locked_row_is_left_for_later,
    a_row_that_changed_stays_and_one_between_the_keys_is_not_taken_for_it,
    large_rows_still_make_small_transactions,
);
suite!([postgres] x [table]: a_row_that_the_archive_does_not_take_stays, rows_that_are_restored_meanwhile_stay);

/// Rows 1 to 30, of which every third is not due.
async fn items(site: &Site) {
    site.execute(
        "CREATE TABLE item (id BIGINT PRIMARY KEY, due INTEGER, body TEXT);
         INSERT INTO item SELECT n, sign(n % 3), 'body ' || n FROM {numbers 30}",
    )
    .await;
    site.configure(&due("item", 100));
}

async fn lone_rows_move_in_one_statement_whatever_their_key(site: Site) {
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
        // The statement by which the full move locks its rows has neither word.
        let only_sweeps = "due = 1 AND current_query() ~ 'DELETE|LIMIT'";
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
    site.configure(&format!("[limits]\nlock_timeout = '1h'\n{}", due("item", 100)));
    let mut application = site.connect().await;
    application.execute("BEGIN; SELECT FROM item WHERE id = 20 FOR UPDATE").await;

    let total = site.run().await.total();

    assert_eq!((total.moved, counted(&total.kept, Locked, "")), (19, 1));
    site.open().await.assert_verified().await;
}

async fn a_row_that_changed_stays_and_one_between_the_keys_is_not_taken_for_it(site: Site) {
    items(&site).await;
    let mut stage = site.stage(&due("item", 100)).await;
    stage.application.execute("UPDATE item SET due = 1 - due WHERE id IN (5, 6)").await;

    let total = stage.finish().await.total();

    assert_eq!((total.moved, counted(&total.kept, Changed, "")), (19, 1));
    assert_eq!(site.ints("SELECT id FROM item WHERE id BETWEEN 4 AND 7 ORDER BY id").await, [5, 6]);
}

async fn large_rows_still_make_small_transactions(site: Site) {
    items(&site).await;
    site.execute("UPDATE item SET body = repeat('x', 1500000)").await;

    assert_eq!(site.run().await.total().moved, 20);

    assert!(site.int("SELECT max(records) FROM rowvault_batch").await <= 11);
}

async fn a_row_that_the_archive_does_not_take_stays(site: Site) {
    items(&site).await;
    site.configure("[rules.old]\ntable = 'item'\nwhere = 'id = 1'");
    site.run().await;
    site.trigger("swallow", "BEFORE INSERT", "ar_item", "IF NEW.id = 8 THEN RETURN NULL; END IF").await;
    site.configure(&due("item", 100));

    let total = site.try_run().await.unwrap().total();

    assert_eq!((total.moved, total.failed_records()), (18, 1));
    assert_eq!(site.ints("SELECT id FROM item WHERE due = 1").await, [8]);
}

/// The first sweep waits, with no row locked yet, while another run archives its rows and a restore brings them back.
async fn rows_that_are_restored_meanwhile_stay(site: Site) {
    items(&site).await;
    site.configure("[rules.old]\ntable = 'item'\nwhere = 'id = 1'");
    site.run().await;
    let wait_once = "IF nextval('turn') = 1 THEN PERFORM pg_advisory_xact_lock(1); END IF";
    site.execute("CREATE SEQUENCE turn; SELECT pg_advisory_lock(1)").await;
    site.trigger("hesitate", "BEFORE INSERT", "rowvault_batch", wait_once).await;
    let rule = format!("[limits]\nlock_timeout = '100s'\n{}", due("item", 100));
    site.configure(&format!("state = 'elsewhere'\n{rule}"));
    let slow = site.start().await;
    until("it waits", async || site.int("SELECT is_called::int FROM turn").await == 1).await;
    site.configure(&rule);
    site.run().await;
    site.try_restore_all("old").await;

    site.execute("SELECT pg_advisory_unlock(1)").await;

    assert_eq!(counted(&slow.completed().await.total().kept, Restored, ""), 19);
    assert_eq!(site.count("item").await, 30);
}
