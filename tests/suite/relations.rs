//! Related rows go with their record, hold it back or let go of it, and no cascade drops one.

use rowvault::{AuditFilter, ReasonCode};

use crate::support::*;

suite!(every_store:
    each_action_works_at_depth,
    a_chain_stays_whole_while_its_end_is_new_and_then_moves_in_one_run,
    a_cycle_of_two_tables_moves,
    a_row_that_is_reached_twice_is_archived_once,
    children_with_no_key_move_with_their_twins,
    a_cleared_self_reference_comes_back,
);
suite!(
    unlisted_cascades_are_archived_at_every_depth,
    a_restricting_child_keeps_only_its_own_parent,
    large_records_stay_whole_in_bounded_transactions,
    composite_and_polymorphic_links_take_only_their_own_rows,
    rows_that_no_where_picks_still_follow_their_foreign_key,
    a_link_to_a_unique_column_is_followed,
    a_cascade_into_another_rules_table_obeys_that_rule,
    a_parent_follows_the_children_that_another_rule_moves,
    a_purge_must_list_its_cascades,
);
suite!([postgres] x [table]: a_key_whose_operator_is_out_of_sight_is_refused);

async fn unlisted_cascades_are_archived_at_every_depth(site: Site) {
    let child = match site.database {
        Database::Sqlite => "child".to_owned(),
        _ => format!("{}.child", site.other_schema().await),
    };
    let parent = site.database.pick("parent".to_owned(), "parent".to_owned(), format!("{}.parent", site.name));
    parents(&site).await;
    children(&site, &child, &parent, "CASCADE", "(1, 1), (2, 1), (3, 3), (4, NULL)").await;
    children(&site, "grandchild", &child, "CASCADE", "(1, 2), (2, 3)").await;
    children(&site, "fan", "grandchild", "SET NULL", "(1, 1), (2, 2)").await;
    site.configure(&due("parent", 1));
    let before = site.dump().await;

    site.run_as_planned().await;

    assert_eq!(site.archived_ids(&child).await, [1, 2]);
    assert_eq!(site.archived_ids("grandchild").await, [1]);
    assert_eq!(site.rows("SELECT * FROM fan ORDER BY id").await, ["1|NULL", "2|2"]);
    site.assert_restores("old", &before).await;
}

async fn a_restricting_child_keeps_only_its_own_parent(site: Site) {
    parents(&site).await;
    children(&site, "child", "parent", "CASCADE", "(1, 1), (2, 2)").await;
    children(&site, "invoice", "child", "RESTRICT", "(1, 1)").await;
    site.configure(&due("parent", 2));

    let done = site.run_as_planned().await;

    assert_eq!((site.archived_ids("parent").await, site.live_ids("child").await), (vec![2], vec![1]));
    let entry = r#"{ table = "invoice", column = "up", parent = "child", action = "archive" }"#;
    assert_eq!(counted(&done.kept, ReasonCode::Referenced, entry), 1, "{done:?}");

    site.configure(&format!("{}related = [{entry}]", due("parent", 2)));
    site.run_as_planned().await;
    assert_eq!(site.archived_ids("invoice").await, [1]);
}

async fn each_action_works_at_depth(site: Site) {
    parents(&site).await;
    children(&site, "child", "parent", "NO ACTION", "(1, 1), (2, 2), (3, 3)").await;
    // Each entry overrules what its foreign key declares.
    children(&site, "part", "child", "SET NULL", "(1, 1), (2, 2), (3, 3)").await;
    children(&site, "cache", "part", "RESTRICT", "(1, 1), (2, 2), (3, 3)").await;
    children(&site, "fan", "part", "CASCADE", "(1, 1), (2, 2), (3, 3)").await;
    children(&site, "claim", "part", "CASCADE", "(1, 2)").await;
    site.configure(&format!(
        "{}related = [
            {{ table = 'claim', column = 'up', parent = 'part', action = 'keep' }},
            {{ table = 'fan', column = 'up', parent = 'part', action = 'clear' }},
            {{ table = 'cache', column = 'up', parent = 'part', action = 'delete' }},
            {{ table = 'part', column = 'up', parent = 'child', action = 'archive' }},
            {{ table = 'child', column = 'up', action = 'archive' }},
        ]",
        due("parent", 2)
    ));
    let mut before = site.dump().await;

    let done = site.run_as_planned().await;

    assert_eq!((done.moved, done.deleted["cache"], done.links["fan"]), (1, 1, 1));
    assert_eq!(counted(&done.kept, ReasonCode::Referenced, "claim"), 1);
    assert_eq!((site.archived_ids("part").await, site.archived_ids("cache").await), (vec![1], vec![]));
    assert_eq!(site.rows("SELECT * FROM fan ORDER BY id").await, ["1|NULL", "2|2", "3|3"]);
    assert!(before.remove(0).starts_with("cache"));
    site.assert_restores("old", &before).await;
}

async fn a_chain_stays_whole_while_its_end_is_new_and_then_moves_in_one_run(site: Site) {
    // In the second chain, keys run against the links.
    for (n, (on_delete, chunk_size)) in [("RESTRICT", 1), ("CASCADE", 1), ("NO ACTION", 9)].into_iter().enumerate() {
        let table = format!("node{n}");
        site.execute(&format!(
            "CREATE TABLE {table} (id INTEGER PRIMARY KEY, up INTEGER, due INTEGER,
                 FOREIGN KEY (up) REFERENCES {table} (id) ON DELETE {on_delete});
             INSERT INTO {table} VALUES (1, NULL, 1), (2, 1, 1), (3, 2, 0), (6, NULL, 1), (5, 6, 1), (4, 5, 0)"
        ))
        .await;
        site.configure(&due(&table, chunk_size).replace("rules.old", &format!("rules.{table}")));

        let done = site.run_as_planned().await;
        assert_eq!((done.moved, counted(&done.kept, ReasonCode::Referenced, &table)), (0, 4), "{on_delete}");

        site.execute(&format!("UPDATE {table} SET due = 1; INSERT INTO {table} VALUES (7, 7, 1)")).await;
        let before = site.dump().await;
        assert_eq!(site.run_as_planned().await.moved, 7, "{on_delete}");
        assert_eq!(site.archived_ids(&table).await, [1, 2, 3, 4, 5, 6, 7]);
        site.assert_restores(&table, &before).await;
    }
}

async fn a_cycle_of_two_tables_moves(site: Site) {
    site.execute(&format!(
        "CREATE TABLE team (id INTEGER PRIMARY KEY, due INTEGER, captain INTEGER {})",
        site.database.pick("REFERENCES player (id)", "", "")
    ))
    .await;
    children(&site, "player", "team", "CASCADE", "(6, NULL)").await;
    site.execute("INSERT INTO team (id, due) VALUES (1, 1), (2, 1), (3, 1), (4, 1), (5, 0)").await;
    site.execute("INSERT INTO player SELECT id, id FROM team").await;
    let add_key = "ALTER TABLE team ADD FOREIGN KEY (captain) REFERENCES player (id)";
    site.execute(site.database.pick("", add_key, add_key)).await;
    // Teams 2 and 3 lend each other their captains, and 5, which is new, borrows from 4.
    site.execute("UPDATE team SET captain = CASE id WHEN 2 THEN 3 WHEN 3 THEN 2 WHEN 5 THEN 4 ELSE id END").await;
    site.configure(&due("team", 1));
    let before = site.dump().await;

    let done = site.run_as_planned().await;

    assert_eq!((done.moved, done.kept_records()), (3, 1));
    assert_eq!(site.archived_ids("player").await, [1, 2, 3]);
    site.assert_restores("old", &before).await;
}

async fn a_row_that_is_reached_twice_is_archived_once(site: Site) {
    parents(&site).await;
    site.execute(
        "CREATE TABLE bond (id INTEGER PRIMARY KEY, a INTEGER, b INTEGER,
             FOREIGN KEY (a) REFERENCES parent (id) ON DELETE CASCADE,
             FOREIGN KEY (b) REFERENCES parent (id) ON DELETE CASCADE);
         INSERT INTO bond VALUES (1, 1, 1), (2, 1, 2), (3, 3, 2), (4, 3, 3)",
    )
    .await;
    site.configure(&due("parent", 1));
    let before = site.dump().await;

    assert_eq!(site.run_as_planned().await.rows["bond"], 3);

    assert_eq!(site.archived_ids("bond").await, [1, 2, 3]);
    site.assert_restores("old", &before).await;
}

async fn large_records_stay_whole_in_bounded_transactions(site: Site) {
    site.execute(
        "CREATE TABLE parent (id INTEGER PRIMARY KEY, due INTEGER); INSERT INTO parent SELECT n, 1 FROM {numbers 6}",
    )
    .await;
    children(&site, "child", "parent", "CASCADE", "(0, NULL)").await;
    site.execute("INSERT INTO child SELECT 100 * a + n, 1 + (100 * a + n) % 6 FROM (SELECT n AS a FROM {numbers 300}) hundreds, {numbers 100}; CREATE INDEX child_up ON child (up)")
        .await;
    site.configure(&due("parent", 1000));

    assert_eq!(site.run().await.total().rows["child"], 30_000);

    let log = site.open().await.log(&AuditFilter::default(), 100).await.unwrap();
    assert!(log.len() > 1);
    for counts in log.iter().map(|entry| &entry.counts) {
        assert!(counts.records <= 4 && counts.rows["child"] == 5000 * counts.records, "{counts:?}");
    }
}

async fn composite_and_polymorphic_links_take_only_their_own_rows(site: Site) {
    site.execute(
        "CREATE TABLE doc (tenant INTEGER, id INTEGER, due INTEGER, PRIMARY KEY (tenant, id));
         CREATE TABLE line (id INTEGER PRIMARY KEY, doc INTEGER, tenant INTEGER,
             FOREIGN KEY (tenant, doc) REFERENCES doc (tenant, id));
         CREATE TABLE pin (id INTEGER PRIMARY KEY, tenant INTEGER NOT NULL, doc INTEGER,
             FOREIGN KEY (tenant, doc) REFERENCES doc (tenant, id));
         CREATE TABLE file (id INTEGER PRIMARY KEY, kind VARCHAR(9), owner VARCHAR(9));
         INSERT INTO doc VALUES (1, 2, 1), (2, 1, 0), (2, 2, 0);
         INSERT INTO line VALUES (7, 2, 1), (8, 1, 2), (9, 2, 2), (10, NULL, 1);
         INSERT INTO pin VALUES (1, 1, 2), (2, 2, 2);
         INSERT INTO file VALUES (1, 'line', '7'), (2, 'user', '7'), (3, NULL, '7'), (4, 'line', '8'),
             (5, 'line', '7up'), (6, 'draft', '7')",
    )
    .await;
    site.configure(&format!(
        r#"{}related = [
            {{ table = 'line', column = ['doc', 'tenant'], action = 'archive' }},
            {{ table = 'pin', column = ['tenant', 'doc'], action = 'clear' }},
            {{ table = 'file', column = 'owner', parent = 'line', where = "kind = 'line' OR kind = 'draft' -- both", action = 'archive' }},
        ]"#,
        due("doc", 2)
    ));
    let before = site.dump().await;

    site.run_as_planned().await;

    assert_eq!((site.archived_ids("line").await, site.archived_ids("file").await), (vec![7], vec![1, 6]));
    assert_eq!(site.rows("SELECT * FROM pin ORDER BY id").await, ["1|1|NULL", "2|2|2"]);
    site.assert_restores("old", &before).await;
}

async fn rows_that_no_where_picks_still_follow_their_foreign_key(site: Site) {
    parents(&site).await;
    children(&site, "child", "parent", "CASCADE", "(1, 1), (2, 1), (3, 1), (4, 2), (5, 2)").await;
    site.configure(&format!(
        "{}related = [
            {{ table = 'child', column = 'up', where = 'nullif(id, 2) < 3', action = 'delete' }},
            {{ table = 'child', column = 'up', where = 'id = 5', action = 'keep' }},
        ]",
        due("parent", 2)
    ));

    site.run_as_planned().await;

    assert_eq!((site.archived_ids("child").await, site.live_ids("child").await), (vec![2, 3], vec![4, 5]));
}

/// The link matches as its foreign key does, which here is in any letter case.
async fn a_link_to_a_unique_column_is_followed(site: Site) {
    let blind = site.database.pick("TEXT COLLATE NOCASE", "citext", "VARCHAR(9) COLLATE utf8mb4_general_ci");
    let link = site.database.pick("TEXT", "handle", blind);
    site.execute(site.database.pick("", "CREATE EXTENSION citext; CREATE DOMAIN handle AS citext", "DO 0")).await;
    site.execute(&format!(
        "CREATE TABLE parent (id INTEGER PRIMARY KEY, code {blind} UNIQUE, due INTEGER);
         CREATE TABLE child (id INTEGER PRIMARY KEY, code {link},
             FOREIGN KEY (code) REFERENCES parent (code) ON DELETE CASCADE);
         INSERT INTO parent VALUES (1, 'ann', 1), (2, NULL, 1), (3, 'bob', 0);
         INSERT INTO child VALUES (1, 'ann'), (2, 'ANN'), (3, NULL), (4, 'bob')"
    ))
    .await;
    site.configure(&due("parent", 2));
    let before = site.dump().await;

    site.run_as_planned().await;

    assert_eq!(site.archived_ids("child").await, [1, 2]);
    site.assert_restores("old", &before).await;
}

async fn a_key_whose_operator_is_out_of_sight_is_refused(site: Site) {
    site.execute(
        "CREATE SCHEMA extensions; CREATE EXTENSION citext SCHEMA extensions;
         CREATE TABLE parent (id INTEGER PRIMARY KEY, code extensions.citext UNIQUE, due INTEGER);
         CREATE TABLE child (id INTEGER PRIMARY KEY, code extensions.citext REFERENCES parent (code) ON DELETE CASCADE);
         INSERT INTO parent VALUES (1, 'ann', 1); INSERT INTO child VALUES (1, 'ANN')",
    )
    .await;
    site.configure(&due("parent", 2));

    let report = site.try_run().await.unwrap();

    assert!(report.rules[0].error.as_ref().unwrap().contains("schema extensions"));
    assert_eq!(site.live_ids("child").await, [1]);
}

async fn children_with_no_key_move_with_their_twins(site: Site) {
    parents(&site).await;
    site.execute(
        "CREATE TABLE tag (up INTEGER, word VARCHAR(9), FOREIGN KEY (up) REFERENCES parent (id) ON DELETE CASCADE);
         CREATE TABLE hit (up INTEGER, word VARCHAR(9));
         INSERT INTO tag VALUES (1, 'a'), (1, 'a'), (1, 'A'), (1, NULL), (2, 'a'), (3, 'a');
         INSERT INTO hit SELECT * FROM tag",
    )
    .await;
    site.configure(&(due("parent", 1) + "related = [{ table = 'hit', column = 'up', action = 'archive' }]"));
    let before = site.dump().await;

    let done = site.run_as_planned().await;

    assert_eq!((done.rows["tag"], done.rows["hit"]), (5, 5));
    assert_eq!(site.rows("SELECT * FROM tag UNION ALL SELECT * FROM hit").await, ["3|a", "3|a"]);
    site.assert_restores("old", &before).await;
}

async fn a_cascade_into_another_rules_table_obeys_that_rule(site: Site) {
    parents(&site).await;
    children(&site, "child", "parent", "CASCADE", "(1, 1), (2, 2), (3, 2)").await;
    site.configure(&(due("parent", 2) + "[rules.other]\ntable = 'child'\nwhere = 'id < 3'\nactive = false"));

    let done = site.run_as_planned().await;

    assert_eq!((site.archived_ids("child").await, site.live_ids("child").await), (vec![1], vec![2, 3]));
    assert_eq!(counted(&done.kept, ReasonCode::Referenced, "own rule"), 1);
}

async fn a_parent_follows_the_children_that_another_rule_moves(site: Site) {
    parents(&site).await;
    children(&site, "child", "parent", "RESTRICT", "(1, 1), (2, 2), (3, 2)").await;
    site.configure(&(due("parent", 1) + "[rules.other]\ntable = 'child'\nwhere = 'id < 3'"));

    site.run().await;

    assert_eq!((site.archived_ids("parent").await, site.archived_ids("child").await), (vec![1], vec![1, 2]));
}

async fn a_purge_must_list_its_cascades(site: Site) {
    parents(&site).await;
    children(&site, "child", "parent", "CASCADE", "(1, 1), (2, 3)").await;
    let (purge, entry) =
        (due("parent", 2) + "purge = true\n", r#"{ table = "child", column = "up", action = "delete" }"#);
    site.configure(&purge);
    assert_contains(site.refusal().await, entry);

    site.configure(&format!("{purge}related = [{entry}]"));
    site.run_as_planned().await;

    assert_eq!((site.live_ids("parent").await, site.live_ids("child").await), (vec![3], vec![2]));
    assert_eq!(site.archived_ids("parent").await, [0; 0]);
}

/// Row 2 loses its link to 1, and only then moves itself.
async fn a_cleared_self_reference_comes_back(site: Site) {
    site.execute(
        "CREATE TABLE node (id INTEGER PRIMARY KEY, up INTEGER, due INTEGER,
             FOREIGN KEY (up) REFERENCES node (id) ON DELETE SET NULL);
         INSERT INTO node VALUES (1, NULL, 1), (2, 1, 1), (3, 2, 0), (5, NULL, 1), (4, 5, 1)",
    )
    .await;
    site.configure(&due("node", 1).replace("[rules", "'glide.db.archiving.max_consumer_workers' = 1\n[rules"));
    let before = site.dump().await;

    assert_eq!(site.run().await.total().moved, 4);

    assert_eq!(site.rows("SELECT id, up FROM node").await, ["3|NULL"]);
    site.assert_restores("old", &before).await;
}
