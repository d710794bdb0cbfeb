//! A cleared link goes back to the row that had it or to none, and is never lost unasked.

use rowvault::Selection::All;
use rowvault::{Archiver, Restoration, RunOptions, UnsureLinks};

use crate::support::*;

suite!(
    an_edited_row_gets_its_link_back,
    the_link_of_an_edited_keyless_row_waits_until_it_is_given_up,
    a_link_outlasts_a_rename_of_its_column,
    a_purged_row_leaves_no_key_in_a_cleared_link,
);
suite!(every_store: a_destroyed_row_leaves_no_key_in_a_link_that_waited_for_it);
suite!([sqlite]: a_row_that_was_issued_the_same_key_does_not_get_the_link, blobs_alone_tell_rows_apart);

const TICKETS: &str = "[rules.tickets]
    table = 'ticket'
    where = 'id > 0'
    related = [
      { table = 'comment', column = 'ticket_id', action = 'archive' },
      { table = 'asset', column = 'up', action = 'clear' },
    ]
";

/// Asset `n` pointed at ticket `n`, for 1 to 3, and the tickets are archived.
async fn cleared(site: &Site, key: &str, more: &str) -> Archiver {
    site.helpdesk(3).await;
    site.execute(&format!(
        "CREATE TABLE asset (id INTEGER {key}, name VARCHAR(9), state VARCHAR(9), up INTEGER);
         INSERT INTO asset SELECT id, 'pc' || id, 'in use', id FROM ticket"
    ))
    .await;
    site.configure(&format!("{TICKETS}{more}"));
    let archiver = site.open().await;
    archiver.archive_by("tickets").await;
    archiver
}

async fn links(site: &Site) -> Vec<String> {
    site.rows("SELECT up FROM asset ORDER BY id").await
}

async fn decide(archiver: &Archiver, decision: UnsureLinks) {
    let report =
        archiver.restore("tickets", &Restoration::UnsureLinks(decision), &RunOptions::default()).await.unwrap();
    assert_eq!(report.rules[0].warnings, [""; 0]);
}

async fn an_edited_row_gets_its_link_back(site: Site) {
    let archiver = cleared(&site, "PRIMARY KEY", "").await;
    site.execute("UPDATE asset SET name = 'laptop' WHERE id = 1").await;
    archiver.restored("tickets", by_key(1)).await;
    site.execute("UPDATE asset SET state = 'sold'; ALTER TABLE asset ADD price INTEGER DEFAULT 1").await;
    archiver.restored("tickets", by_key(2)).await;

    assert_eq!(links(&site).await, ["1", "2", "NULL"]);
}

async fn a_row_that_was_issued_the_same_key_does_not_get_the_link(site: Site) {
    let archiver = cleared(&site, "PRIMARY KEY", "").await;
    site.execute("DELETE FROM asset WHERE id = 3; INSERT INTO asset (name, state) VALUES ('phone', 'in use')").await;

    let report = archiver.try_restore("tickets", All).await;
    assert_contains(&report.rules[0].warnings[0], "1 cleared links in asset are not set");
    assert_eq!(links(&site).await, ["1", "2", "NULL"]);

    site.rowvault(&["restore", "tickets", "--unsure-links", "set"]).await.exits(0);
    assert_eq!(links(&site).await, ["1", "2", "3"]);
    assert_contains(site.rowvault(&["log"]).await.stdout, "unsure-links set");
}

async fn blobs_alone_tell_rows_apart(site: Site) {
    site.helpdesk(2).await;
    site.execute(
        "CREATE TABLE asset (id INTEGER PRIMARY KEY, image BLOB, up INTEGER);
         INSERT INTO asset VALUES (1, x'01', 1), (2, x'02', 2)",
    )
    .await;
    site.configure(TICKETS);
    site.run().await;
    site.execute("DELETE FROM asset WHERE id = 2; INSERT INTO asset (image) VALUES (x'03')").await;

    site.open().await.try_restore("tickets", All).await;

    assert_eq!(links(&site).await, ["1", "NULL"]);
}

async fn the_link_of_an_edited_keyless_row_waits_until_it_is_given_up(site: Site) {
    let archiver = cleared(&site, "", "").await;
    site.execute("UPDATE asset SET state = 'lent' WHERE id > 1").await;

    let report = archiver.try_restore("tickets", All).await;
    assert_contains(&report.rules[0].warnings[0], "2 cleared links in asset are not set");
    site.execute("UPDATE asset SET state = 'in use' WHERE id = 2").await;
    decide(&archiver, UnsureLinks::Drop).await;

    assert_eq!(links(&site).await, ["1", "2", "NULL"]);
    assert_eq!(site.count("rowvault_link").await, 0);
}

async fn a_link_outlasts_a_rename_of_its_column(site: Site) {
    let archiver = cleared(&site, "PRIMARY KEY", "").await;
    site.execute("ALTER TABLE asset RENAME COLUMN up TO ticket").await;
    assert_contains(&archiver.try_restore("tickets", All).await.rules[0].warnings[0], "3 cleared links");

    site.configure(&format!("{TICKETS}renamed_columns = {{ 'asset.up' = 'ticket' }}"));
    decide(&site.open().await, UnsureLinks::Set).await;

    assert_eq!(site.ints("SELECT ticket FROM asset ORDER BY id").await, [1, 2, 3]);
}

async fn a_purged_row_leaves_no_key_in_a_cleared_link(site: Site) {
    let archiver =
        cleared(&site, "PRIMARY KEY", "[rules.assets]\ntable = 'asset'\nwhere = 'id = 2'\npurge = true").await;

    archiver.archive_by("assets").await;

    assert_eq!(site.count("rowvault_link").await, 2);
    archiver.restored("tickets", All).await;
    assert_eq!(links(&site).await, ["1", "3"]);
}

async fn a_destroyed_row_leaves_no_key_in_a_link_that_waited_for_it(site: Site) {
    let rules = "rearchive_after = '1ms'\n[rules.assets]\ntable = 'asset'\nwhere = 'id = 1'";
    let archiver = cleared(&site, "PRIMARY KEY", rules).await;
    archiver.archive_by("assets").await;
    archiver.restored("tickets", by_key(1)).await;
    until("the ticket is archived again", async || archiver.archive_by("tickets").await.moved == 1).await;

    archiver.erased(erasure(by_key(1))).await;

    assert_eq!(site.count("rowvault_link").await, 2);
    archiver.restored("assets", All).await;
    archiver.restored("tickets", All).await;
    assert_eq!(links(&site).await, ["NULL", "2", "3"]);
}
