//! The archive follows the live schema, and what it cannot follow exactly stops the rule.

use crate::support::*;

suite!(every_store:
    added_dropped_and_reordered_columns_shift_nothing,
    a_widened_column_is_not_cut,
    a_column_renamed_to_another_letter_case_is_followed,
    changes_during_a_run_are_followed,
);
suite!([postgres, mysql]: a_type_that_cannot_be_followed_stops_the_rule);

/// Makes `item` anew, as a migration might, and archives one row of it.
async fn archive_one(site: &Site, columns: &str, values: &str) {
    site.execute(&format!(
        "DROP TABLE IF EXISTS item; CREATE TABLE item (id INTEGER PRIMARY KEY, due INTEGER, {columns});
         INSERT INTO item VALUES ({values})"
    ))
    .await;
    site.configure(&due("item", 2));
    assert_eq!(site.run_as_planned().await.moved, 1);
}

async fn added_dropped_and_reordered_columns_shift_nothing(site: Site) {
    archive_one(&site, "a TEXT, b TEXT", "1, 1, 'a1', 'b1'").await;
    archive_one(&site, "b TEXT, a TEXT", "2, 1, 'b2', 'a2'").await;
    archive_one(&site, "b TEXT", "3, 1, 'b3'").await;
    archive_one(&site, "c VARCHAR(9) NOT NULL DEFAULT 'fresh', b TEXT, a TEXT", "4, 1, 'c4', 'b4', 'a4'").await;

    assert_eq!(
        site.archived("item", "id, a, b, c").await,
        ["1|a1|b1|NULL", "2|a2|b2|NULL", "3|NULL|b3|NULL", "4|a4|b4|c4"]
    );
    assert_eq!(site.try_restore_all("old").await.total().moved, 4);
    let live = site.rows("SELECT a, b, c FROM item ORDER BY id").await;
    assert_eq!(live, ["a1|b1|fresh", "a2|b2|fresh", "NULL|b3|fresh", "a4|b4|c4"]);
}

async fn a_widened_column_is_not_cut(site: Site) {
    archive_one(&site, "s VARCHAR(2), n SMALLINT, d DECIMAL(3,1), t DATE", "1, 1, 'ab', 7, 1.5, '2020-01-01'").await;
    let wide = "2, 1, 'abcdef', 9007199254740993, 1234.125, '2020-01-01 10:00:00.123456'";
    archive_one(&site, "s TEXT, n BIGINT, d DECIMAL(9,3), t {timestamp}", wide).await;

    assert_eq!(site.try_restore_all("old").await.total().moved, 2);

    let live = site.rows("SELECT s, n, d, t FROM item ORDER BY id").await;
    assert!(live[0].starts_with("ab|7|1.5") && live[0].contains("|2020-01-01"), "{live:?}");
    assert_eq!(live[1], "abcdef|9007199254740993|1234.125|2020-01-01 10:00:00.123456");
}

async fn a_column_renamed_to_another_letter_case_is_followed(site: Site) {
    archive_one(&site, "\"Note\" TEXT", "1, 1, 'first'").await;
    archive_one(&site, "note TEXT", "2, 1, 'second'").await;

    assert_eq!(site.archived("item", "id, note").await[1], "2|second");
    assert_eq!(site.archived("item", "id, Note").await[0], "1|first");
    assert!(site.open().await.verify().await.unwrap().differences.is_empty());
    site.configure(&(due("item", 2) + "renamed_columns = { 'item.Note' = 'note' }"));
    assert_eq!(site.try_restore_all("old").await.total().moved, 2);
    assert_eq!(site.rows("SELECT note FROM item ORDER BY id").await, ["first", "second"]);
}

async fn a_type_that_cannot_be_followed_stops_the_rule(site: Site) {
    archive_one(&site, "v DECIMAL(30,10)", "1, 1, 0.1").await;
    site.execute("ALTER TABLE item DROP v; ALTER TABLE item ADD v DATE; INSERT INTO item VALUES (2, 1, '2020-01-01')")
        .await;

    assert_contains(site.refusal().await, "item.v is now date");
}

async fn changes_during_a_run_are_followed(site: Site) {
    site.helpdesk(2).await;
    let mut stage = site.stage(CLOSED_TICKETS).await;

    // MySQL commits before DDL, which would let the run go.
    let mut beside = site.connect().await;
    let migration = if site.database == Database::Sqlite { &mut stage.application } else { &mut beside };
    let widen =
        site.database.pick("", "ALTER TABLE ticket ALTER email TYPE text;", "ALTER TABLE ticket MODIFY email TEXT;");
    let email = "x".repeat(300);
    let changes = format!(
        "{widen} ALTER TABLE ticket DROP subject; ALTER TABLE comment ADD mood TEXT;
         UPDATE ticket SET email = '{email}'; UPDATE comment SET mood = 'calm';
         CREATE TABLE late (id INTEGER, up INTEGER, FOREIGN KEY (up) REFERENCES ticket (id) ON DELETE CASCADE);
         INSERT INTO late VALUES (7, 2)"
    );
    migration.execute(&changes).await;
    stage.finish().await;

    assert_eq!(site.archived("ticket", "email").await, [email.clone(), email]);
    assert_eq!(site.archived("comment", "mood").await, ["calm"; 4]);
    assert_eq!(site.archived_ids("late").await, [7]);
}
