//! No operation deletes or alters a held row.

use rowvault::ReasonCode::Held;
use rowvault::Selection::All;
use rowvault::{ErrorKind, RunOptions};

use crate::support::*;

suite!(every_store:
    a_hold_on_a_child_keeps_its_record_from_destroy_and_erase,
    a_key_means_in_the_archive_what_its_collation_made_it_mean,
    a_held_record_is_not_restored_without_some_of_its_values,
    a_hold_placed_during_a_run_binds_once_it_returns,
    a_hold_keeps_rows_that_were_archived_under_an_earlier_table_name,
    a_hold_on_a_masked_column_covers_every_record_that_might_match,
    a_hold_on_a_column_that_is_gone_covers_every_record_that_might_match,
    a_hold_on_a_column_that_came_with_a_default_covers_the_older_records,
);
suite!(
    a_hold_on_a_child_keeps_its_record_from_archive_and_purge,
    a_hold_covers_rows_that_match_later,
    a_held_row_keeps_its_link,
    a_row_held_under_another_table_name_gets_its_link_only_on_release,
    a_released_hold_stays_on_record,
    a_hold_that_could_miss_its_rows_is_refused,
);

suite!([sqlite]: a_thousand_holds_are_counted_and_obeyed);

const DUE: &str = "retention = { for = '1y', from = 'closed_at' }\n";

async fn a_hold_on_a_child_keeps_its_record_from_archive_and_purge(site: Site) {
    site.helpdesk(3).await;
    site.configure(CLOSED_TICKETS);
    let coverage = site.open().await.hold("suit", "comment", by_key(4)).await;
    assert_eq!((coverage.live_rows, coverage.archived_rows), (1, 0));

    assert_eq!(by_code(&site.run().await.total().kept), [(Held, 1)]);
    site.configure(&format!("{}purge = true", CLOSED_TICKETS.replace("\"archive\"", "\"delete\"")));
    assert_eq!(by_code(&site.run().await.total().kept), [(Held, 1)]);

    site.assert_archived(3, |id| id != 2).await;
}

async fn a_hold_on_a_child_keeps_its_record_from_destroy_and_erase(site: Site) {
    site.helpdesk(3).await;
    site.configure(&format!("{CLOSED_TICKETS}{DUE}"));
    let archiver = site.open().await;
    archiver.archive_by("tickets").await;
    let coverage = archiver.hold("suit", "comment", by_query("bodyINanswer 2,question 3")).await;
    assert_eq!((coverage.live_rows, coverage.archived_rows), (0, 2));

    assert_eq!(by_code(&completed(archiver.destroy_due().await).kept), [(Held, 2)]);
    let receipt = archiver.erased(rowvault::Erasure { override_retention: true, ..erasure(by_key(2)) }).await;
    assert_eq!((receipt.erased, receipt.held, receipt.is_complete()), (0, 1, false));
    assert_eq!(site.archived_ids("comment").await, [3, 4, 5, 6]);

    assert_eq!(archiver.restored("tickets", by_key(2)).await.moved, 1);
    archiver.release_hold("suit", None).await.unwrap();
    assert_eq!(completed(archiver.destroy_due().await).moved, 1);
}

async fn a_key_means_in_the_archive_what_its_collation_made_it_mean(site: Site) {
    let blind = "CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level1', deterministic = false);";
    let (setup, collation, jose, strasse) = site.database.pick(
        ("", "NOCASE", "JOSé", "STRAßE"),
        (blind, "blind", "JOSE", "strasse"),
        ("", "utf8mb4_unicode_ci", "JOSE ", "strasse"),
    );
    site.execute(&format!(
        "{setup} CREATE TABLE person (id INTEGER, login VARCHAR(20) COLLATE {collation} PRIMARY KEY);
         INSERT INTO person VALUES (1, 'José'), (2, 'Straße'), (3, 'Ada'), (4, 'Josef')"
    ))
    .await;
    site.configure("[rules.tickets]\ntable = 'person'\nwhere = 'id > 0'");
    let archiver = site.open().await;
    archiver.archive_by("tickets").await;

    assert_eq!(archiver.found_ids("tickets", None, by_key("aDA")).await, [3]);
    assert_eq!(archiver.hold("suit", "person", by_key(jose)).await.archived_rows, 1);
    let receipt = archiver.erased(erasure(rowvault::Selection::Keys(vec!["José".into(), strasse.into()]))).await;

    assert_eq!((receipt.erased, receipt.held), (1, 1));
    assert_eq!(site.archived_ids("person").await, [1, 3, 4]);
}

async fn a_hold_keeps_rows_that_were_archived_under_an_earlier_table_name(site: Site) {
    site.helpdesk(2).await;
    site.configure(&format!("{CLOSED_TICKETS}{DUE}"));
    site.run().await;
    site.execute("ALTER TABLE comment RENAME TO remark").await;
    site.open().await.hold("suit", "remark", by_key(1)).await;
    site.execute("DROP TABLE remark").await;

    assert_eq!(by_code(&completed(site.open().await.destroy_due().await).kept), [(Held, 1)]);
}

async fn a_thousand_holds_are_counted_and_obeyed(site: Site) {
    site.helpdesk(2).await;
    children(&site, "asset", "ticket", "SET NULL", "(1, 1), (2, 2)").await;
    site.configure(CLOSED_TICKETS);
    let archiver = site.open().await;
    archiver.archive_by("tickets").await;
    archiver.hold("a", "ticket", by_key(1)).await;
    archiver.hold("b", "asset", by_key(1)).await;
    site.execute(
        "INSERT INTO rowvault_hold (name, on_table, wording, test, placed_at, placed_by)
         SELECT name || n, on_table, wording, test, placed_at, placed_by FROM rowvault_hold, {numbers 1000}",
    )
    .await;

    assert_eq!(archiver.status().await.unwrap().rules[0].held, 1);
    archiver.restored("tickets", All).await;
    assert_eq!(site.rows("SELECT up FROM asset ORDER BY id").await, ["NULL", "2"]);
}

async fn a_hold_covers_rows_that_match_later(site: Site) {
    site.helpdesk(2).await;
    site.configure(CLOSED_TICKETS);
    assert_eq!(site.open().await.hold("suit", "ticket", by_query("subjectLIKEfraud")).await.live_rows, 0);
    site.execute("UPDATE ticket SET subject = 'A FRAUD case' WHERE id = 1").await;

    site.run().await;

    site.assert_archived(2, |id| id == 2).await;
}

async fn a_held_row_keeps_its_link(site: Site) {
    site.helpdesk(2).await;
    site.execute(
        "CREATE TABLE asset (id INTEGER PRIMARY KEY, ticket_id INTEGER,
             FOREIGN KEY (ticket_id) REFERENCES ticket (id) ON DELETE SET NULL);
         INSERT INTO asset VALUES (1, 1), (2, 2)",
    )
    .await;
    site.configure(CLOSED_TICKETS);
    site.open().await.hold("suit", "asset", by_key(1)).await;

    assert_eq!(by_code(&site.run().await.total().kept), [(Held, 1)]);

    assert_eq!(site.rows("SELECT * FROM asset ORDER BY id").await, ["1|1", "2|NULL"]);
}

async fn a_row_held_under_another_table_name_gets_its_link_only_on_release(site: Site) {
    site.helpdesk(1).await;
    site.execute(
        "CREATE TABLE asset (id INTEGER PRIMARY KEY, tag INTEGER, up INTEGER); INSERT INTO asset VALUES (1, 7, 1)",
    )
    .await;
    site.configure(
        &CLOSED_TICKETS.replace("related = [", "related = [{ table = 'asset', column = 'up', action = 'clear' },"),
    );
    site.run().await;
    site.execute("ALTER TABLE asset RENAME TO gear").await;
    site.open().await.hold("suit", "gear", by_query("tag=7")).await;
    site.execute("ALTER TABLE gear RENAME TO asset").await;
    let archiver = site.open().await;

    assert_eq!(archiver.restored("tickets", All).await.moved, 1);
    assert_eq!(site.rows("SELECT up FROM asset").await, ["NULL"]);

    archiver.release_hold("suit", None).await.unwrap();
    assert_eq!(site.rows("SELECT up FROM asset").await, ["1"]);
}

async fn a_held_record_is_not_restored_without_some_of_its_values(site: Site) {
    site.helpdesk(2).await;
    site.configure(CLOSED_TICKETS);
    site.run().await;
    site.execute("ALTER TABLE comment DROP COLUMN author").await;
    site.configure(&format!("{CLOSED_TICKETS}renamed_columns = {{ 'comment.author' = '' }}"));
    let archiver = site.open().await;
    archiver.hold("suit", "ticket", by_key(1)).await;

    let tally = archiver.try_restore("tickets", All).await.total();

    assert_eq!(by_code(&tally.failed), [(Held, 1)]);
    assert_eq!(site.archived("comment", "author").await, ["agent@example.com", "user1@example.com"]);
}

async fn a_hold_placed_during_a_run_binds_once_it_returns(site: Site) {
    site.helpdesk(120).await;
    let pace = "[properties]\nglide.db.archive.chunk_size = 2\n[limits]\nmax_rows_per_second = 150";
    site.configure(&format!("{CLOSED_TICKETS}{DUE}{pace}"));
    let archiver = site.open().await;
    let counts = async || {
        let status = archiver.status().await.unwrap().rules.remove(0);
        (status.backlog, status.archived, status.destroyed)
    };
    // Loads the query plugin, so that placing a hold is quick.
    archiver.found_ids("tickets", None, by_query("id>0")).await;
    let hold_once = async |has_begun: fn((u64, u64, u64)) -> bool| {
        until("the run has begun", async || has_begun(counts().await)).await;
        archiver.hold("all", "comment", by_query("id>0")).await;
        counts().await
    };

    let (tally, at_hold) = tokio::join!(archiver.archive_by("tickets"), hold_once(|(_, archived, _)| archived > 60));
    assert_eq!((counts().await, tally.kept_records()), (at_hold, at_hold.0));

    archiver.release_hold("all", None).await.unwrap();
    let (report, at_hold) = tokio::join!(archiver.destroy_due(), hold_once(|(.., destroyed)| destroyed > 0));
    assert_eq!((counts().await, completed(report).kept_records()), (at_hold, at_hold.1));
    archiver.assert_verified().await;
}

async fn a_hold_on_a_masked_column_covers_every_record_that_might_match(site: Site) {
    site.helpdesk(4).await;
    site.configure(&format!("{CLOSED_TICKETS}{DUE}on_archive = [{{ plugin = 'redact', columns = ['email'] }}]"));
    let archiver = site.open().await;
    archiver.archive_by("tickets").await;

    assert_eq!(archiver.hold("suit", "ticket", by_query("email=user1@example.com^id<3")).await.archived_rows, 2);
    completed(archiver.destroy_due().await);

    assert_eq!(site.archived_ids("ticket").await, [1, 2]);
}

async fn a_hold_on_a_column_that_is_gone_covers_every_record_that_might_match(site: Site) {
    site.helpdesk(2).await;
    site.configure(CLOSED_TICKETS);
    site.open().await.hold("suit", "ticket", by_query("email=user1@example.com")).await;
    site.execute("ALTER TABLE ticket RENAME COLUMN email TO mail").await;

    assert_eq!(by_code(&site.run().await.total().kept), [(Held, 2)]);
}

async fn a_released_hold_stays_on_record(site: Site) {
    site.helpdesk(1).await;
    site.configure(CLOSED_TICKETS);
    let archiver = site.open().await.acting_as("counsel");
    archiver.add_hold("suit", "ticket", &by_key(1), Some("case 12")).await.unwrap();
    assert_contains(archiver.add_hold("suit", "ticket", &All, None).await.unwrap_err().to_string(), "is in force");
    assert_contains(archiver.release_hold("suite", None).await.unwrap_err().to_string(), "suit");

    archiver.release_hold("suit", None).await.unwrap();

    let [hold] = &archiver.holds().await.unwrap()[..] else { panic!("expected one hold") };
    assert_eq!((&*hold.wording, &*hold.placed_by, hold.reason.as_deref()), ("key 1", "counsel", Some("case 12")));
    assert!(hold.released_at.is_some_and(|released| released > hold.placed_at));
    assert_eq!(completed(archiver.run(&[], &RunOptions::default()).await.unwrap()).moved, 1);
}

async fn a_hold_that_could_miss_its_rows_is_refused(site: Site) {
    site.helpdesk(1).await;
    site.execute("CREATE VIEW recent AS SELECT * FROM ticket").await;
    site.configure(CLOSED_TICKETS);
    let archiver = site.open().await;

    for (table, query) in [("tiket", "id=1"), ("ticket", "mail=a"), ("ticket", "email="), ("recent", "id=1")] {
        let error = archiver.add_hold("suit", table, &by_query(query), None).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config, "{error}");
    }
    assert!(archiver.holds().await.unwrap().is_empty());
}

async fn a_hold_on_a_column_that_came_with_a_default_covers_the_older_records(site: Site) {
    site.helpdesk(2).await;
    site.configure(&format!("{CLOSED_TICKETS}{DUE}"));
    site.run().await;
    site.execute("ALTER TABLE ticket ADD COLUMN region VARCHAR(9) DEFAULT 'EU'").await;
    let archiver = site.open().await;

    archiver.hold("suit", "ticket", by_query("region=EU")).await;

    assert_eq!(by_code(&completed(archiver.destroy_due().await).kept), [(Held, 2)]);
}
