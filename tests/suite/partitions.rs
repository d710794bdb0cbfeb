//! PostgreSQL's partitions and heirs, where one row goes by several table names.

use crate::support::*;

suite!([postgres]:
    partitioned_children_follow_partitioned_parents,
    a_rule_may_name_one_partition,
    foreign_keys_to_and_from_single_partitions_are_followed,
    listing_one_partition_never_lets_the_others_cascade_away,
    listing_an_heir_never_lets_its_ancestor_cascade_away,
    heirs_move_with_their_own_columns,
    an_heir_never_takes_the_children_of_its_ancestors_rows,
    heirs_find_their_children_by_their_ancestors_key,
);

/// `table`, split into `<table>_a` for ids below 10 and `<table>_b` for the rest.
async fn partitioned(site: &Site, table: &str, column: &str, rows: &str) {
    site.execute(&format!(
        "CREATE TABLE {table} (id int PRIMARY KEY, {column}) PARTITION BY RANGE (id);
         CREATE TABLE {table}_a PARTITION OF {table} FOR VALUES FROM (0) TO (10);
         CREATE TABLE {table}_b PARTITION OF {table} FOR VALUES FROM (10) TO (99);
         INSERT INTO {table} VALUES {rows}"
    ))
    .await;
}

async fn events_with_notes(site: &Site) {
    partitioned(site, "event", "due int", "(1, 1), (2, 0), (11, 0), (12, 1)").await;
    partitioned(site, "note", "up int REFERENCES event ON DELETE CASCADE", "(1, 12), (2, 2), (11, 11), (12, 1)").await;
}

async fn partitioned_children_follow_partitioned_parents(site: Site) {
    events_with_notes(&site).await;
    partitioned(&site, "fan", "up int REFERENCES note ON DELETE SET NULL", "(1, 12), (11, 11)").await;
    site.configure(&due("event", 2));
    let before = site.dump().await;

    site.run_as_planned().await;

    assert_eq!((site.archived_ids("note").await, site.live_ids("note").await), (vec![1, 12], vec![2, 11]));
    assert_eq!(site.rows("SELECT * FROM fan ORDER BY id").await, ["1|NULL", "11|11"]);
    site.assert_restores("old", &before).await;
}

async fn a_rule_may_name_one_partition(site: Site) {
    events_with_notes(&site).await;
    site.configure(&due("event_a", 2));
    let before = site.dump().await;

    site.run_as_planned().await;

    assert_eq!((site.archived_ids("event_a").await, site.archived_ids("note").await), (vec![1], vec![12]));
    site.assert_restores("old", &before).await;
}

/// Only `event_a` has a key, and its id 1 is not that of `event_b`.
async fn foreign_keys_to_and_from_single_partitions_are_followed(site: Site) {
    site.execute(
        "CREATE TABLE event (id int, due int, side text) PARTITION BY LIST (side);
         CREATE TABLE event_a PARTITION OF event (PRIMARY KEY (id)) FOR VALUES IN ('a');
         CREATE TABLE event_b PARTITION OF event FOR VALUES IN ('b');
         INSERT INTO event VALUES (1, 0, 'a'), (1, 1, 'b'), (2, 1, 'a')",
    )
    .await;
    partitioned(&site, "note", "up int", "(1, 1), (2, 2), (12, 2)").await;
    site.execute("ALTER TABLE note_a ADD FOREIGN KEY (up) REFERENCES event_a ON DELETE CASCADE").await;
    site.configure(&due("event", 2));
    let before = site.dump().await;

    site.run_as_planned().await;

    assert_eq!((site.archived_ids("note_a").await, site.live_ids("note").await), (vec![2], vec![1, 12]));
    site.assert_restores("old", &before).await;
}

async fn listing_one_partition_never_lets_the_others_cascade_away(site: Site) {
    events_with_notes(&site).await;
    site.configure(&(due("event", 2) + "related = [{ table = 'note_a', column = 'up', action = 'archive' }]"));

    assert_contains(site.refusal().await, "both note and its partition note_a");
}

async fn listing_an_heir_never_lets_its_ancestor_cascade_away(site: Site) {
    parents(&site).await;
    children(&site, "note", "parent", "CASCADE", "(1, 1)").await;
    site.execute("CREATE TABLE memo () INHERITS (note); INSERT INTO memo VALUES (2, 1)").await;
    site.configure(&(due("parent", 2) + "related = [{ table = 'memo', column = 'up', action = 'archive' }]"));

    site.run_as_planned().await;

    assert_eq!((site.archived_ids("note").await, site.archived_ids("memo").await), (vec![1], vec![2]));
}

async fn heirs_move_with_their_own_columns(site: Site) {
    parents(&site).await;
    site.execute(
        "CREATE TABLE heir (extra text) INHERITS (parent); CREATE TABLE scion () INHERITS (heir);
         INSERT INTO heir VALUES (1, 0, 'new'), (3, 1, 'old'); INSERT INTO scion VALUES (4, 1, 'older')",
    )
    .await;
    site.configure(&due("parent", 2));
    let before = site.dump().await;

    assert_eq!(site.run_as_planned().await.moved, 4);

    assert_eq!(site.rows("SELECT * FROM parent ORDER BY id").await, ["1|0", "3|0"]);
    assert_eq!(site.archived("heir", "id, extra").await, ["3|old"]);
    site.assert_restores("old", &before).await;
}

async fn an_heir_never_takes_the_children_of_its_ancestors_rows(site: Site) {
    parents(&site).await;
    children(&site, "child", "parent", "RESTRICT", "(1, 1), (3, 3)").await;
    site.execute("CREATE TABLE heir (PRIMARY KEY (id)) INHERITS (parent); INSERT INTO heir VALUES (3, 1)").await;
    site.configure(&(due("parent", 2) + "related = [{ table = 'child', column = 'up', action = 'archive' }]"));

    assert_eq!(site.run_as_planned().await.moved, 3);

    assert_eq!(site.live_ids("child").await, [3]);
}

async fn heirs_find_their_children_by_their_ancestors_key(site: Site) {
    parents(&site).await;
    site.execute(
        "CREATE TABLE heir () INHERITS (parent); INSERT INTO heir VALUES (4, 1);
         CREATE TABLE child (id int, up int); INSERT INTO child VALUES (1, 1), (3, 3), (4, 4)",
    )
    .await;
    site.configure(&(due("parent", 2) + "related = [{ table = 'child', column = 'up', action = 'archive' }]"));

    site.run_as_planned().await;

    assert_eq!(site.archived_ids("child").await, [1, 4]);
}
