//! The application writes while records move, and nothing that it commits is lost.

use rowvault::ReasonCode;

use crate::support::*;

suite!(every_store: what_is_committed_after_queueing_decides, a_record_that_a_plugin_keeps_stays_and_the_others_move);
suite!(a_where_that_changes_its_mind_drops_no_child, a_row_that_the_store_rejects_stays_and_the_others_move);
suite!([postgres, mysql]:
    a_child_that_is_committed_as_its_parent_is_locked_is_archived,
    a_table_that_is_made_as_its_parent_is_locked_loses_no_row,
    a_record_with_a_locked_row_stays_whole,
    a_locked_row_of_a_key_that_is_not_unique_is_reported,
    transactions_shrink_to_fit_a_statement_timeout,
);
suite!([postgres]: a_child_that_slips_between_two_entries_is_not_cascaded_away);

const SCRIPTED: &str = "[plugins.scripted]\npath = '{sample scripted}'\n";

async fn what_is_committed_after_queueing_decides(site: Site) {
    site.helpdesk(5).await;
    let select = "select = [{ plugin = 'scripted', column = 'subject', keep = ['precious'] }]";
    let mut stage = site.stage(&format!("{SCRIPTED}{CLOSED_TICKETS}{select}")).await;

    let edits = "UPDATE ticket SET state = 'open' WHERE id = 1;
        UPDATE ticket SET subject = 'precious' WHERE id = 2;
        UPDATE ticket SET email = 'new@example.com' WHERE id = 3;
        UPDATE comment SET ticket_id = 1 WHERE id = 7;
        INSERT INTO comment (id, ticket_id) VALUES (11, 4);
        DELETE FROM comment WHERE ticket_id = 5; DELETE FROM ticket WHERE id = 5";
    stage.application.execute(edits).await;
    let done = stage.finish().await.total();

    assert_eq!(site.archived("ticket", "id, email").await, ["3|new@example.com", "4|user4@example.com"]);
    assert_eq!(site.archived_ids("comment").await, [5, 6, 8, 11]);
    assert_eq!(site.live_ids("comment").await, [1, 2, 3, 4, 7]);
    assert_eq!((done.gone, done.kept_records(), counted(&done.kept, ReasonCode::Changed, "")), (1, 2, 1));
}

async fn a_where_that_changes_its_mind_drops_no_child(site: Site) {
    parents(&site).await;
    children(&site, "child", "parent", "CASCADE", "(1, 1), (2, 2)").await;
    site.execute("INSERT INTO parent SELECT n + 3, 1 FROM {numbers 60}; INSERT INTO child SELECT id, id FROM parent WHERE id > 2")
        .await;
    let coin = site.database.pick("random() > 0 * id", "random() > 0.5 + 0 * id", "rand() > 0.5 + 0 * id");
    let related = format!("related = [{{ table = 'child', column = 'up', where = '{coin}', action = 'archive' }}]");
    site.configure(&(due("parent", 100) + &related));

    assert!(site.run().await.total().moved > 0);

    assert_eq!(site.archived_ids("child").await, site.archived_ids("parent").await);
}

async fn a_child_that_slips_between_two_entries_is_not_cascaded_away(site: Site) {
    parents(&site).await;
    children(&site, "child", "parent", "CASCADE", "(1, 1), (20, 1)").await;
    let filter = format!("id < 10 AND {}", site.turnstile());
    let related = format!("related = [{{ table = 'child', column = 'up', where = '{filter}', action = 'archive' }}]");
    let mut stage = site.stage(&(due("parent", 2) + &related)).await;
    stage.advance().await;

    site.execute("UPDATE child SET id = 2 WHERE id = 20").await;
    stage.finish().await;

    assert_eq!(site.archived_ids("child").await, [1, 2]);
}

/// Stops the statement that locks the parents at the first of them.
async fn while_parents_are_locked(site: &Site) -> Stage {
    let rule = format!("[rules.old]\ntable = 'parent'\nwhere = \"due = 1 AND {}\"", site.turnstile());
    let mut stage = site.stage(&rule).await;
    stage.advance().await;
    stage
}

async fn a_child_that_is_committed_as_its_parent_is_locked_is_archived(site: Site) {
    parents(&site).await;
    children(&site, "child", "parent", "CASCADE", "(1, 1)").await;
    let stage = while_parents_are_locked(&site).await;

    site.execute("INSERT INTO child VALUES (2, 2)").await;
    stage.finish().await;

    assert_eq!(site.archived_ids("child").await, [1, 2]);
}

async fn a_table_that_is_made_as_its_parent_is_locked_loses_no_row(site: Site) {
    parents(&site).await;
    let stage = while_parents_are_locked(&site).await;

    // MySQL, unlike MariaDB and PostgreSQL, makes this wait for the move.
    site.execute(site.database.pick("", "SET lock_timeout = '1s'", "SET lock_wait_timeout = 1")).await;
    let made = site
        .try_execute(
            "CREATE TABLE late (id INTEGER, up INTEGER, FOREIGN KEY (up) REFERENCES parent (id) ON DELETE CASCADE);
             INSERT INTO late VALUES (7, 2)",
        )
        .await;
    stage.finish().await;

    assert_eq!(site.archived_ids("parent").await, [1, 2]);
    assert_eq!(site.archived_ids("late").await, Vec::from_iter(made.map(|()| 7)));
}

async fn a_record_with_a_locked_row_stays_whole(site: Site) {
    parents(&site).await;
    site.execute("INSERT INTO parent VALUES (4, 1), (5, 1), (6, 1)").await;
    children(&site, "child", "parent", "CASCADE", "(1, 1), (2, 2), (4, 4), (5, 5), (6, 6)").await;
    children(&site, "grandchild", "child", "CASCADE", "(2, 2), (6, 6)").await;
    children(&site, "fan", "parent", "SET NULL", "(4, 4), (6, 6)").await;
    site.configure(&due("parent", 10));
    let mut application = site.connect().await;
    let locks = "BEGIN; SELECT * FROM parent WHERE id = 1 FOR UPDATE; SELECT * FROM grandchild WHERE id = 2 FOR UPDATE;
        SELECT * FROM fan WHERE id = 4 FOR UPDATE; INSERT INTO grandchild VALUES (5, 5)";
    application.execute(locks).await;

    let done = site.run().await.total();

    assert_eq!((done.moved, counted(&done.kept, ReasonCode::Locked, "")), (1, 4), "{done:?}");
    application.execute("COMMIT").await;
    assert_eq!((site.live_ids("child").await, site.live_ids("grandchild").await), (vec![1, 2, 4, 5], vec![2, 5]));
    assert_eq!(site.run().await.total().moved, 4);
    assert_eq!(site.archived_ids("grandchild").await, [2, 5, 6]);
}

async fn a_locked_row_of_a_key_that_is_not_unique_is_reported(site: Site) {
    site.execute(
        "CREATE TABLE item (id INTEGER, code INTEGER, due INTEGER);
         CREATE INDEX by_code ON item (code); CREATE UNIQUE INDEX by_id ON item (id);
         INSERT INTO item VALUES (1, 1, 1), (2, 1, 1), (3, 1, 1), (4, 2, 1)",
    )
    .await;
    site.configure(&(due("item", 10) + "key = 'code'"));
    let mut application = site.connect().await;
    application.execute("BEGIN; UPDATE item SET due = 1 WHERE id = 3; UPDATE item SET due = 1 WHERE id = 4").await;

    let done = site.run().await.total();

    assert_eq!((done.moved, counted(&done.kept, ReasonCode::Locked, "")), (2, 2), "{done:?}");
}

async fn a_row_that_the_store_rejects_stays_and_the_others_move(site: Site) {
    site.helpdesk(3).await;
    site.configure(&CLOSED_TICKETS.replace("'closed'", "'none'"));
    site.run().await;
    let check = "ALTER TABLE ar_comment ADD CONSTRAINT unlucky CHECK (id <> 4)";
    let raise = "CREATE TRIGGER t BEFORE INSERT ON ar_comment WHEN NEW.id = 4 BEGIN SELECT RAISE(FAIL, 'unlucky'); END";
    site.execute(site.database.pick(raise, check, check)).await;
    site.configure(CLOSED_TICKETS);

    let done = site.try_run().await.unwrap().total();

    assert_eq!((done.moved, counted(&done.failed, ReasonCode::Rejected, "unlucky")), (2, 1), "{done:?}");
    site.assert_archived(3, |id| id != 2).await;
}

async fn a_record_that_a_plugin_keeps_stays_and_the_others_move(site: Site) {
    site.helpdesk(3).await;
    let keep = "on_archive = [{ plugin = 'scripted', table = 'comment', column = 'id', keep = [4] }]";
    site.configure(&format!("{SCRIPTED}{CLOSED_TICKETS}{keep}"));

    let done = site.run_as_planned().await;

    assert_eq!(counted(&done.kept, ReasonCode::Plugin, "told to keep"), 1);
    site.assert_archived(3, |id| id != 2).await;
}

/// Deleting all twelve tickets would take half as long again as a statement may.
async fn transactions_shrink_to_fit_a_statement_timeout(site: Site) {
    site.helpdesk(12).await;
    let sleep = site.database.pick("", "PERFORM pg_sleep(0.125)", "SET @slept = SLEEP(0.125)");
    site.trigger("slow", "BEFORE DELETE", "ticket", sleep).await;
    let mut url = site.url.clone();
    if site.database == Database::Postgres {
        site.execute(&format!("ALTER DATABASE {} SET statement_timeout = '1s'", site.name)).await;
    } else {
        // Only MariaDB has a timeout for statements that write.
        let Account { name, url: own } = site.account("hasty").await;
        site.execute(&format!("GRANT ALL ON *.* TO {name} /*M! WITH MAX_STATEMENT_TIME 1 */")).await;
        url = own;
    }
    site.configure_as(&url, &format!("{CLOSED_TICKETS}fire_triggers = true"));

    site.run().await;

    site.assert_archived(12, |_| true).await;
}
