//! Values, columns and tables that could be taken for others are told apart, or refused.

use rowvault::{ErrorKind, Restoration, RunOptions, Selection};

use crate::support::*;

suite!([postgres] x [table]: a_query_goes_by_the_type_or_is_refused, a_column_that_gained_a_zone_is_not_shifted);
suite!([sqlite] x [table]: a_number_is_a_link_to_its_text);
suite!([sqlite, postgres, mysql] x [table]:
    a_hold_outlasts_the_renaming_of_a_related_table,
    a_column_name_that_is_used_again_is_not_guessed_at,
    a_generated_column_does_not_give_a_redacted_one_away,
    an_archive_that_could_never_be_restored_is_refused,
    a_key_of_the_wrong_type_is_refused,
);

const RULE: &str = "[rules.old]\ntable = 'parent'\nwhere = 'due = 1'\n";

async fn family(site: &Site) {
    site.execute(
        "CREATE TABLE parent (id INTEGER PRIMARY KEY, note VARCHAR(20), due INTEGER);
         CREATE TABLE child (id INTEGER PRIMARY KEY, up INTEGER, who VARCHAR(9),
             FOREIGN KEY (up) REFERENCES parent (id) ON DELETE CASCADE);
         INSERT INTO parent VALUES (1, 'secret', 1), (2, 'other', 0);
         INSERT INTO child VALUES (1, 1, 'x'), (2, 2, 'x')",
    )
    .await;
    site.configure(RULE);
}

async fn restore_all(site: &Site) -> rowvault::Report {
    site.open().await.restore("old", &Restoration::Selected(Selection::All), &RunOptions::default()).await.unwrap()
}

async fn a_query_goes_by_the_type_or_is_refused(site: Site) {
    site.execute(
        "CREATE TABLE parent (id INTEGER PRIMARY KEY, due INTEGER, price money, ip inet, token uuid);
         INSERT INTO parent VALUES (1, 1, 5000, '10.0.0.1', '00112233-4455-6677-8899-aabbccddeeff')",
    )
    .await;
    site.configure(RULE);
    let archiver = site.open().await;
    let hold = async |query: &str| archiver.add_hold(query, "parent", &Selection::Query(query.into()), None).await;

    assert_eq!(hold("ip=10.0.0.1").await.unwrap().live_rows, 1);
    assert_eq!(hold("token=00112233445566778899AABBCCDDEEFF").await.unwrap().live_rows, 1);
    for query in ["price<10", "price=5000", "ip>10.0.0.0", "token=nonsense"] {
        assert_eq!(hold(query).await.unwrap_err().kind(), ErrorKind::Config, "{query}");
    }
}

async fn a_column_that_gained_a_zone_is_not_shifted(site: Site) {
    site.execute(
        "CREATE TABLE parent (id INTEGER PRIMARY KEY, due INTEGER, seen timestamp);
         INSERT INTO parent VALUES (1, 1, '2020-01-01 10:00')",
    )
    .await;
    site.configure(RULE);
    site.run().await;
    let convert = "ALTER seen TYPE timestamptz USING seen AT TIME ZONE 'America/New_York'";
    site.execute(&format!("ALTER TABLE parent {convert}")).await;

    assert!(restore_all(&site).await.rules[0].error.as_ref().unwrap().contains("time zone"));

    site.execute(&format!("ALTER TABLE ar_parent {convert}")).await;
    assert!(restore_all(&site).await.succeeded());
    assert_eq!(site.ints("SELECT id FROM parent WHERE seen = '2020-01-01 15:00Z'").await, [1]);
}

async fn a_number_is_a_link_to_its_text(site: Site) {
    site.execute(
        "CREATE TABLE parent (id TEXT PRIMARY KEY, due INTEGER);
         CREATE TABLE child (id INTEGER PRIMARY KEY, up REFERENCES parent ON DELETE CASCADE);
         INSERT INTO parent VALUES ('1', 1), ('02', 1), ('2', 0); INSERT INTO child VALUES (1, 1), (2, 2), (3, '1')",
    )
    .await;
    site.configure(RULE);

    site.run().await;

    assert_eq!(site.live_ids("child").await, [2]);
}

async fn a_hold_outlasts_the_renaming_of_a_related_table(site: Site) {
    family(&site).await;
    site.run().await;
    let x = Selection::Query("who=x".into());
    site.open().await.add_hold("before", "child", &x, None).await.unwrap();
    site.execute("ALTER TABLE child RENAME TO kid; UPDATE parent SET due = 1").await;

    assert_eq!(site.run().await.total().kept_records(), 1);
    assert_eq!(site.open().await.add_hold("after", "kid", &x, None).await.unwrap().archived_rows, 1);
    assert!(restore_all(&site).await.succeeded());
    assert_eq!(site.live_ids("kid").await, [1, 2]);
}

async fn a_column_name_that_is_used_again_is_not_guessed_at(site: Site) {
    family(&site).await;
    site.run().await;
    site.execute("ALTER TABLE parent RENAME COLUMN note TO former; ALTER TABLE parent ADD note VARCHAR(20)").await;

    assert!(restore_all(&site).await.rules[0].error.as_ref().unwrap().contains("renamed_columns"));

    site.configure(&format!("{RULE}renamed_columns = {{ 'parent.note' = 'former' }}"));
    assert!(restore_all(&site).await.succeeded());
    assert_eq!(site.ints("SELECT id FROM parent WHERE former = 'secret' AND note IS NULL").await, [1]);
}

async fn a_generated_column_does_not_give_a_redacted_one_away(site: Site) {
    family(&site).await;
    let storage = site.database.pick("VIRTUAL", "STORED", "STORED");
    site.execute(&format!("ALTER TABLE parent ADD loud VARCHAR(20) GENERATED ALWAYS AS (upper(note)) {storage}")).await;
    site.configure(&format!("{RULE}on_archive = [{{ plugin = 'redact', columns = ['note'] }}]"));

    site.run().await;

    assert_eq!(site.ints("SELECT id FROM ar_parent WHERE loud IS NULL").await, [1]);
}

async fn an_archive_that_could_never_be_restored_is_refused(site: Site) {
    family(&site).await;
    site.execute("CREATE TABLE toy (id INTEGER PRIMARY KEY, up INTEGER, FOREIGN KEY (up) REFERENCES child (id) ON DELETE CASCADE)").await;
    site.configure(&format!("{RULE}related = [{{ table = 'child', column = 'up', action = 'delete' }}]"));

    let report = site.try_run().await.unwrap();

    assert!(report.rules[0].error.as_ref().unwrap().contains("rows of toy would be archived without their parents"));
    assert_eq!(site.live_ids("parent").await, [1, 2]);
}

async fn a_key_of_the_wrong_type_is_refused(site: Site) {
    family(&site).await;

    let refused = site.open().await.add_hold("h", "parent", &Selection::Keys(vec!["1abc".into()]), None).await;

    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Config);
}
