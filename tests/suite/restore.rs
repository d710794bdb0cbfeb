//! Records come back whole, never over a live row, and into the schema as it is now.

use rowvault::ReasonCode::{Conflict, MissingParent, Rejected, Restored, Undecidable};
use rowvault::Selection::All;
use rowvault::{Archiver, ErrorKind, Restoration, RunOptions};

use crate::support::*;

suite!(every_store:
    records_come_back_by_key_query_run_or_all,
    a_wrong_request_gets_a_clear_message_and_changes_nothing,
    a_conflict_leaves_both_rows_and_the_rest_come_back,
    a_reused_key_keeps_each_record_with_its_own_children,
    a_missing_parent_is_named,
    a_chain_comes_back_whatever_its_order,
    cleared_links_are_set_again_only_where_still_null,
    a_link_waits_for_a_row_that_was_archived_meanwhile,
    batches_of_older_schemas_come_back,
    a_narrowed_column_refuses_only_the_records_that_do_not_fit,
    a_renamed_column_is_never_taken_for_a_dropped_one,
    no_values_are_left_behind_unless_the_rule_says_so,
    a_restored_record_stays_live_until_rearchive_after,
    a_later_row_with_a_restored_key_is_not_exempt,
    a_query_on_a_masked_column_restores_nothing_and_says_why,
);
suite!(
    a_link_waits_for_a_parent_that_was_archived_again,
    a_link_waits_until_its_row_is_no_longer_held,
    a_sequence_that_fell_behind_is_moved_on,
);
suite!([sqlite] x [table, parquet]: a_key_that_dangled_before_archiving_comes_back_as_it_was, a_record_does_not_go_to_the_row_that_got_its_parents_key);

const ASSETS: &str = "
    CREATE TABLE asset (id INTEGER PRIMARY KEY, ticket_id INTEGER,
        FOREIGN KEY (ticket_id) REFERENCES ticket (id) ON DELETE SET NULL);
    INSERT INTO asset SELECT id, id FROM ticket";
const ASSET_RULE: &str = "[rules.assets]\ntable = 'asset'\nwhere = 'id = 1'\n";

/// Archives the helpdesk, by `CLOSED_TICKETS` and then `more`.
async fn archive(site: &Site, more: &str) -> Archiver {
    site.configure(&format!("{CLOSED_TICKETS}{more}"));
    let archiver = site.open().await;
    archiver.archive_by("tickets").await;
    archiver
}

async fn links(site: &Site) -> Vec<String> {
    site.rows("SELECT id, ticket_id FROM asset ORDER BY id").await
}

async fn records_come_back_by_key_query_run_or_all(site: Site) {
    site.helpdesk(10).await;
    let before = site.dump().await;
    site.configure(&CLOSED_TICKETS.replace("'closed'", "'closed' AND id IN (7, 8)"));
    let run = site.run().await.run;
    let archiver = archive(&site, "").await;

    let tally = archiver.restored("tickets", by_key(1)).await;
    assert_eq!((tally.moved, tally.rows["ticket"], tally.rows["comment"]), (1, 1, 2));
    site.assert_archived(10, |id| id != 1).await;

    archiver.restored("tickets", by_query("priority=5")).await;
    site.assert_archived(10, |id| ![1, 4, 9].contains(&id)).await;

    completed(archiver.restore("tickets", &Restoration::Run(run), &RunOptions::default()).await.unwrap());
    site.assert_archived(10, |id| ![1, 4, 7, 8, 9].contains(&id)).await;

    assert_eq!(archiver.restored("tickets", All).await.moved, 5);
    assert_eq!(site.dump().await, before);
    archiver.assert_verified().await;
}

async fn a_wrong_request_gets_a_clear_message_and_changes_nothing(site: Site) {
    site.helpdesk(2).await;
    let archiver = archive(&site, "").await;
    let keys = rowvault::Selection::Keys(vec!["1".to_owned(), "99".to_owned()]);

    for (rule, request, message) in [
        ("tickets", Restoration::Selected(keys), "no record with the key \"99\""),
        ("tickets", Restoration::Selected(rowvault::Selection::Keys(vec!["1".into(); 5001])), "up to 5000 keys"),
        ("tickets", Restoration::Selected(by_key("1x")), "1x"),
        ("tickets", Restoration::Selected(by_key("")), "empty"),
        ("tickets", Restoration::Selected(by_query("stat=closed")), "state"),
        ("tickets", Restoration::Selected(by_query("")), "empty"),
        ("tickets", Restoration::Run("never".to_owned()), "no records from the run"),
        ("ticket", Restoration::Selected(All), "tickets"),
    ] {
        let error = archiver.restore(rule, &request, &RunOptions::default()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config, "{error}");
        assert_contains(error.to_string(), message);
    }
    site.assert_archived(2, |_| true).await;
}

async fn a_conflict_leaves_both_rows_and_the_rest_come_back(site: Site) {
    site.helpdesk(5).await;
    let archiver = archive(&site, "").await;
    site.execute("INSERT INTO ticket (id, state) VALUES (2, 'new'); INSERT INTO comment VALUES (8, 2, 'new', 'new')")
        .await;

    let tally = archiver.try_restore("tickets", All).await.total();

    assert_eq!(tally.moved, 3);
    assert!(tally.failed_records() == 2 && tally.failed.iter().all(|count| count.reason.code == Conflict), "{tally:?}");
    assert_eq!(
        site.rows("SELECT id, state FROM ticket ORDER BY id").await,
        ["1|closed", "2|new", "3|closed", "5|closed"]
    );
    assert_eq!(site.rows("SELECT id, body FROM comment WHERE id IN (3, 4, 7, 8)").await, ["8|new"]);
    assert_eq!(site.archived_ids("comment").await, [3, 4, 7, 8]);
    archiver.assert_verified().await;
}

async fn a_reused_key_keeps_each_record_with_its_own_children(site: Site) {
    site.helpdesk(1).await;
    let archiver = archive(&site, "").await;
    site.execute("INSERT INTO ticket (id, state) VALUES (1, 'closed'); INSERT INTO comment VALUES (9, 1, 'b', 'b')")
        .await;
    archiver.archive_by("tickets").await;

    let tally = archiver.try_restore("tickets", by_key(1)).await.total();

    assert_eq!((tally.moved, by_code(&tally.failed)), (1, vec![(Conflict, 1)]));
    assert_eq!(site.rows("SELECT id, subject FROM ticket").await, ["1|subject 1"]);
    assert_eq!((site.live_ids("comment").await, site.archived_ids("comment").await), (vec![1, 2], vec![9]));
}

const ORDERS: &str = "
    CREATE TABLE customer (id INTEGER PRIMARY KEY);
    CREATE TABLE sale (id INTEGER PRIMARY KEY, customer_id INTEGER, FOREIGN KEY (customer_id) REFERENCES customer (id));
    INSERT INTO customer VALUES (1), (2);
    INSERT INTO sale VALUES (1, 1), (2, 2), (3, NULL)";
const SALES: &str = "[rules.sales]\ntable = 'sale'\nwhere = 'id > 0'";

async fn a_missing_parent_is_named(site: Site) {
    site.execute(ORDERS).await;
    site.configure(SALES);
    let archiver = site.open().await;
    archiver.archive_by("sales").await;
    site.execute("DELETE FROM customer WHERE id = 2").await;

    let tally = archiver.try_restore("sales", All).await.total();
    assert_eq!(by_code(&tally.failed), [(MissingParent, 1)]);
    assert_contains(&tally.failed[0].reason.message, "sale.customer_id refers to a row of customer");
    assert_eq!((site.live_ids("sale").await, site.archived_ids("sale").await), (vec![1, 3], vec![2]));

    site.execute("INSERT INTO customer VALUES (2)").await;
    assert_eq!(archiver.restored("sales", All).await.moved, 1);
}

async fn a_key_that_dangled_before_archiving_comes_back_as_it_was(site: Site) {
    site.execute(ORDERS).await;
    site.execute(
        "PRAGMA foreign_keys = OFF;
         CREATE TABLE line (id INTEGER PRIMARY KEY, sale_id REFERENCES sale ON DELETE CASCADE, payer REFERENCES customer);
         INSERT INTO sale VALUES (4, 77), (5, 1);
         INSERT INTO line VALUES (1, 3, 'nobody'), (2, 5, 88), (3, 5, 2)",
    )
    .await;
    site.configure(SALES);
    let (before, archiver) = (site.dump().await, site.open().await);
    archiver.archive_by("sales").await;
    site.execute("DELETE FROM customer WHERE id = 2").await;

    let tally = archiver.try_restore("sales", All).await.total();
    assert!(tally.failed.iter().all(|count| count.reason.code == MissingParent), "{tally:?}");
    assert_eq!(site.archived_ids("sale").await, [2, 5]);

    site.execute("INSERT INTO customer VALUES (2)").await;
    archiver.restored("sales", All).await;
    assert_eq!(site.dump().await, before);
    assert_eq!(site.count("rowvault_dangling").await, 0);
}

async fn a_chain_comes_back_whatever_its_order(site: Site) {
    site.execute(
        "CREATE TABLE node (id INTEGER PRIMARY KEY, up INTEGER, FOREIGN KEY (up) REFERENCES node (id));
         INSERT INTO node VALUES (1, NULL), (2, 1), (3, 2), (4, 3), (5, 4)",
    )
    .await;
    site.configure("[properties]\nglide.db.archive.chunk_size = 1\n[rules.nodes]\ntable = 'node'\nwhere = 'id > 0'");
    let (before, archiver) = (site.dump().await, site.open().await);
    assert_eq!(archiver.archive_by("nodes").await.moved, 5);

    assert_eq!(by_code(&archiver.try_restore("nodes", by_key(3)).await.total().failed), [(MissingParent, 1)]);
    archiver.restored("nodes", All).await;

    assert_eq!(site.dump().await, before);
}

async fn cleared_links_are_set_again_only_where_still_null(site: Site) {
    site.helpdesk(3).await;
    site.execute(ASSETS).await;
    let archiver = archive(&site, "").await;
    assert_eq!(links(&site).await, ["1|NULL", "2|NULL", "3|NULL"]);
    site.execute(
        "INSERT INTO ticket (id, state) VALUES (9, 'open');
         UPDATE asset SET ticket_id = 9 WHERE id = 2; DELETE FROM asset WHERE id = 3",
    )
    .await;

    assert_eq!(archiver.restored("tickets", All).await.links["asset"], 1);

    assert_eq!(links(&site).await, ["1|1", "2|9"]);
    assert_eq!(site.count("rowvault_link").await, 0);
}

async fn a_link_waits_for_a_row_that_was_archived_meanwhile(site: Site) {
    site.helpdesk(2).await;
    site.execute(ASSETS).await;
    let archiver = archive(&site, ASSET_RULE).await;
    archiver.archive_by("assets").await;

    archiver.restored("tickets", All).await;
    assert_eq!(links(&site).await, ["2|2"]);
    archiver.restored("assets", All).await;

    assert_eq!(links(&site).await, ["1|1", "2|2"]);
}

async fn a_link_waits_for_a_parent_that_was_archived_again(site: Site) {
    site.helpdesk(1).await;
    site.execute(ASSETS).await;
    let archiver = archive(&site, &format!("rearchive_after = '1ms'\n{ASSET_RULE}")).await;
    archiver.archive_by("assets").await;
    archiver.restored("tickets", All).await;
    until("the ticket is archived again", async || archiver.archive_by("tickets").await.moved == 1).await;

    archiver.restored("assets", All).await;
    assert_eq!(links(&site).await, ["1|NULL"]);
    archiver.restored("tickets", All).await;

    assert_eq!(links(&site).await, ["1|1"]);
}

async fn a_link_waits_until_its_row_is_no_longer_held(site: Site) {
    site.helpdesk(2).await;
    site.execute(ASSETS).await;
    let archiver = archive(&site, "").await;
    archiver.hold("audit", "asset", by_key(1)).await;

    archiver.restored("tickets", All).await;
    assert_eq!(links(&site).await, ["1|NULL", "2|2"]);
    archiver.release_hold("audit", None).await.unwrap();

    assert_eq!(links(&site).await, ["1|1", "2|2"]);
}

async fn a_sequence_that_fell_behind_is_moved_on(site: Site) {
    let create = "CREATE TABLE sale (id {serial}, n INTEGER)";
    site.execute(&format!("{create}; INSERT INTO sale (n) VALUES (1), (2), (3)")).await;
    site.configure(SALES);
    let archiver = site.open().await;
    archiver.archive_by("sales").await;
    site.execute(&format!("DROP TABLE sale; {create}")).await;

    archiver.restored("sales", All).await;

    site.execute("INSERT INTO sale (n) VALUES (4)").await;
    assert_eq!(site.live_ids("sale").await, [1, 2, 3, 4]);
}

/// Makes `sale` anew, with other columns.
async fn reshape(site: &Site, columns: &str) {
    site.execute(&format!("DROP TABLE IF EXISTS sale; CREATE TABLE sale (id INTEGER PRIMARY KEY, {columns})")).await;
}

async fn batches_of_older_schemas_come_back(site: Site) {
    reshape(&site, "code VARCHAR(3), n SMALLINT, gone INTEGER").await;
    site.execute("INSERT INTO sale VALUES (1, 'abc', 7, 1)").await;
    site.configure(SALES);
    let archiver = site.open().await;
    archiver.archive_by("sales").await;
    reshape(&site, "added VARCHAR(9) NOT NULL DEFAULT 'default', n BIGINT, code VARCHAR(9)").await;
    site.execute("INSERT INTO sale VALUES (2, 'given', 5000000000, 'abcdefghi')").await;
    archiver.archive_by("sales").await;
    site.configure(&format!("{SALES}\nrenamed_columns = {{ 'sale.gone' = '' }}"));

    let report = site.open().await.try_restore("sales", All).await;

    assert_eq!(report.rules[0].warnings, ["sale.gone is gone, so records come back without its values"]);
    assert_eq!(site.rows("SELECT * FROM sale ORDER BY id").await, ["1|default|7|abc", "2|given|5000000000|abcdefghi"]);
}

async fn a_narrowed_column_refuses_only_the_records_that_do_not_fit(site: Site) {
    let (wide, narrow, rows) = match site.database {
        Database::Sqlite => ("n INTEGER", "n REAL", "(1, 2), (2, 9007199254740993), (3, 9007199254740995), (4, NULL)"),
        _ => (
            "code VARCHAR(9), n DECIMAL(9, 3)",
            "code VARCHAR(3), n DECIMAL(5, 1)",
            "(1, 'abc', 1.5), (2, 'abc   ', 1), (3, 'a', 1.55), (4, NULL, NULL)",
        ),
    };
    reshape(&site, wide).await;
    site.execute(&format!("INSERT INTO sale VALUES {rows}")).await;
    site.configure(SALES);
    site.run().await;
    reshape(&site, narrow).await;

    let tally = site.open().await.try_restore("sales", All).await.total();

    assert!(tally.failed_records() == 2 && tally.failed.iter().all(|count| count.reason.code == Rejected), "{tally:?}");
    assert_eq!((site.live_ids("sale").await, site.archived_ids("sale").await), (vec![1, 4], vec![2, 3]));
}

async fn a_renamed_column_is_never_taken_for_a_dropped_one(site: Site) {
    site.helpdesk(3).await;
    let archiver = archive(&site, "").await;
    site.execute("ALTER TABLE ticket RENAME COLUMN subject TO title").await;

    let report = archiver.try_restore("tickets", All).await;
    assert_contains(report.rules[0].error.as_ref().unwrap(), r#"renamed_columns = { "ticket.subject" = "title" }"#);
    site.assert_archived(3, |_| true).await;

    site.configure(&format!("{CLOSED_TICKETS}renamed_columns = {{ 'ticket.subject' = 'title' }}"));
    site.open().await.restored("tickets", by_query("title=subject 1")).await;
    site.execute("ALTER TABLE ticket ADD COLUMN subject VARCHAR(9)").await;
    site.open().await.restored("tickets", by_key(2)).await;
    assert_eq!(site.rows("SELECT title, subject FROM ticket ORDER BY id").await, ["subject 1|NULL", "subject 2|NULL"]);

    site.execute("ALTER TABLE ticket DROP COLUMN subject").await;
    site.configure(&format!("{CLOSED_TICKETS}renamed_columns = {{ 'ticket.subject' = '' }}"));
    site.open().await.restored("tickets", All).await;
    assert_eq!(site.rows("SELECT title FROM ticket WHERE id = 3").await, ["NULL"]);
}

async fn no_values_are_left_behind_unless_the_rule_says_so(site: Site) {
    reshape(&site, "code INTEGER, a INTEGER, b INTEGER").await;
    site.execute("INSERT INTO sale VALUES (1, 7, 8, 9)").await;
    site.configure(SALES);
    site.run().await;
    let restore = async |columns: &str, renamed: &str| {
        reshape(&site, columns).await;
        site.configure(&format!("{SALES}\nrenamed_columns = {{ {renamed} }}"));
        site.try_restore_all("sales").await.rules.remove(0).error.unwrap_or_default()
    };

    let moved = "a INTEGER, b INTEGER, label VARCHAR(9)";
    assert_contains(restore(moved, "").await, r#"{ "sale.code" = "label" }"#);
    assert_contains(restore("a INTEGER, b INTEGER", "").await, "sale.code is gone");
    let generated = "a INTEGER, b INTEGER, code INTEGER GENERATED ALWAYS AS (a + b) STORED";
    assert_contains(restore(generated, "").await, "sale.code is now generated");
    assert_contains(restore("code INTEGER, a INTEGER", "'sale.b' = 'a'").await, "sale.a is gone");

    assert_eq!(restore(moved, "'sale.code' = 'label'").await, "");
    assert_eq!(site.rows("SELECT a, b, label FROM sale").await, ["8|9|7"]);
}

async fn a_restored_record_stays_live_until_rearchive_after(site: Site) {
    site.helpdesk(2).await;
    archive(&site, "").await.restored("tickets", by_key(1)).await;
    site.execute("UPDATE ticket SET subject = 'edited'").await;

    for setting in ["", "rearchive_after = '1d'"] {
        site.configure(&format!("{CLOSED_TICKETS}{setting}"));
        assert_eq!(by_code(&site.run().await.total().kept), [(Restored, 1)]);
    }
    archive(&site, "rearchive_after = '1ms'").await;

    site.assert_archived(2, |_| true).await;
    assert_eq!(site.count("rowvault_restored").await, 0);
}

async fn a_later_row_with_a_restored_key_is_not_exempt(site: Site) {
    site.helpdesk(2).await;
    let archiver = archive(&site, "select = [{ plugin = 'age', column = 'closed_at', older_than = '1y' }]").await;
    archiver.restored("tickets", All).await;
    site.execute(
        "DELETE FROM comment WHERE ticket_id = 1; DELETE FROM ticket WHERE id = 1;
         INSERT INTO ticket (id, state, closed_at) VALUES (1, 'closed', '2021-03-03 08:00:00')",
    )
    .await;

    let tally = archiver.archive_by("tickets").await;

    assert_eq!((site.archived_ids("ticket").await, by_code(&tally.kept)), (vec![1], vec![(Restored, 1)]));
}

async fn a_query_on_a_masked_column_restores_nothing_and_says_why(site: Site) {
    site.helpdesk(2).await;
    let archiver = archive(&site, "on_archive = [{ plugin = 'redact', columns = ['email'] }]").await;

    let tally = archiver.try_restore("tickets", by_query("email=user1@example.com")).await.total();

    assert_eq!(by_code(&tally.failed), [(Undecidable, 2)]);
    assert_contains(&tally.failed[0].reason.message, "a plugin changed ticket.email");
    site.assert_archived(2, |_| true).await;
}

async fn a_record_does_not_go_to_the_row_that_got_its_parents_key(site: Site) {
    site.execute("CREATE TABLE owner (id INTEGER PRIMARY KEY); INSERT INTO owner VALUES (1), (2)").await;
    children(&site, "item", "owner", "RESTRICT", "(1, 1), (2, 2)").await;
    site.configure(
        "[rules.items]\ntable = 'item'\nwhere = 'id > 0'\n[rules.owners]\ntable = 'owner'\nwhere = 'id = 2'",
    );
    let archiver = site.open().await;
    archiver.archive_by("items").await;
    archiver.archive_by("owners").await;
    // SQLite gives the new owner the key 2.
    site.execute("INSERT INTO owner DEFAULT VALUES; INSERT INTO item VALUES (3, 2)").await;
    archiver.archive_by("items").await;

    let tally = site.try_restore_all("items").await.total();

    assert_eq!(counted(&tally.failed, rowvault::ReasonCode::Conflict, "a live row has got its key"), 1);
    assert_eq!(site.live_ids("item").await, [1, 3]);

    // With the second owner archived and the first one back, nothing is in doubt.
    site.execute("DELETE FROM item WHERE id = 3").await;
    archiver.archive_by("owners").await;
    let first = site.archived("owner", "_rv_record").await.iter().map(|record| record.parse().unwrap()).min();
    archiver.restore("owners", &rowvault::Restoration::Record(first.unwrap()), &Default::default()).await.unwrap();
    assert_eq!(completed(site.try_restore_all("items").await).moved, 1);
}
