//! Privileges, server settings, replication, and tables and rules that are not what they seem.

use rowvault::{Destruction, DifferenceCode, RunOptions};

use crate::support::*;

suite!([mysql] x [folder]: files_are_refused_where_a_crash_could_undo_their_catalog);
suite!([mysql]: mariadb_has_a_commit_on_disk_although_it_is_set_not_to_sync);
suite!(
    a_view_is_refused_by_name,
    an_archive_table_that_rowvault_did_not_make_is_left_alone,
    rules_that_share_a_table_touch_only_their_own_records,
    a_renamed_rule_is_orphaned_until_it_names_its_past,
);
suite!([postgres, mysql]: the_documented_grants_are_enough);
suite!([postgres]:
    row_level_security_is_an_error_and_not_an_empty_table,
    default_privileges_do_not_reach_the_archive,
    odd_settings_change_nothing,
    a_publication_of_all_tables_stops_nothing,
);
suite!([mysql]:
    tables_without_transactions_are_refused_by_name,
    foreign_keys_that_the_account_cannot_see_stop_the_rule,
    odd_modes_and_a_binary_log_of_statements_change_nothing,
);

async fn a_view_is_refused_by_name(site: Site) {
    parents(&site).await;
    site.execute("CREATE VIEW pane AS SELECT * FROM parent").await;
    site.configure(&due("pane", 2));

    assert_contains(site.refusal().await, "pane is a view");
}

async fn an_archive_table_that_rowvault_did_not_make_is_left_alone(site: Site) {
    site.helpdesk(1).await;
    site.execute("CREATE TABLE ar_comment (id INTEGER); INSERT INTO ar_comment VALUES (9)").await;
    site.configure(CLOSED_TICKETS);

    assert_contains(site.refusal().await, "ar_comment exists, and rowvault did not make it");
    assert_contains(site.plan().await.obstacles.concat(), "ar_comment exists");
    assert_eq!(site.rows("SELECT * FROM ar_comment").await, ["9"]);
}

async fn rules_that_share_a_table_touch_only_their_own_records(site: Site) {
    site.helpdesk(6).await;
    let rule = |name: &str, rest: u8| {
        let rule = CLOSED_TICKETS.replace("tickets", name).replace("state = 'closed'", &format!("id % 3 = {rest}"));
        rule + "retention = { for = '1y', from = 'closed_at' }\n"
    };
    site.configure(&(rule("a", 0) + &rule("b", 1) + &rule("c", 2)));
    site.run().await;

    site.try_restore_all("a").await;
    let only_b = Destruction { rules: vec!["b".to_owned()], ..Destruction::default() };
    site.open().await.destroy(&only_b, &RunOptions::default()).await.unwrap();

    assert_eq!((site.live_ids("ticket").await, site.archived_ids("ticket").await), (vec![3, 6], vec![2, 5]));
    assert_eq!(site.archived_ids("comment").await, [3, 4, 9, 10]);
}

async fn a_renamed_rule_is_orphaned_until_it_names_its_past(site: Site) {
    site.helpdesk(2).await;
    site.configure(CLOSED_TICKETS);
    let before = site.dump().await;
    site.run().await;
    let renamed = CLOSED_TICKETS.replace("tickets", "cases");

    site.configure(&renamed);
    let found = site.open().await.verify().await.unwrap().differences;
    assert_eq!((found.len(), found[0].code, found[0].rule.as_deref()), (1, DifferenceCode::Orphaned, Some("tickets")));
    assert_eq!(site.try_restore_all("cases").await.total().moved, 0);

    site.configure(&(renamed + "renamed_from = 'tickets'"));
    assert!(site.open().await.verify().await.unwrap().differences.is_empty());
    site.assert_restores("cases", &before).await;
}

/// Runs the SQL that docs/databases.md gives for `task` on this database.
async fn grant_as_documented(site: &Site, task: &str, account: &Account) {
    let manual = include_str!("../../docs/databases.md");
    let section = manual.split_once(site.database.pick("", "### PostgreSQL", "### MySQL")).unwrap().1;
    let block = section.split_once(&format!("-- To {task}")).unwrap().1.split_once('\n').unwrap().1;
    let sql = block.split("\n\n").next().unwrap().split("```").next().unwrap();
    let sql = sql.replace("archiver", &account.name).replace("planner", &account.name).replace("shop", &site.name);
    site.execute(&sql).await;
}

async fn the_documented_grants_are_enough(site: Site) {
    site.execute(
        "CREATE TABLE orders (id {serial}, due INTEGER);
         CREATE TABLE order_line (id {serial}, up BIGINT, FOREIGN KEY (up) REFERENCES orders (id) ON DELETE CASCADE);
         CREATE TABLE customer (id {serial}, up BIGINT, FOREIGN KEY (up) REFERENCES orders (id) ON DELETE SET NULL);
         CREATE TABLE dispute (id {serial}, up BIGINT, FOREIGN KEY (up) REFERENCES orders (id));
         INSERT INTO orders (due) VALUES (1), (1), (1);
         INSERT INTO order_line (up) VALUES (1); INSERT INTO customer (up) VALUES (1); INSERT INTO dispute (up) VALUES (2)",
    )
    .await;
    let before = site.dump().await;
    let (archiver, planner) = (site.account("archiver").await, site.account("planner").await);
    let rule = due("orders", 2) + "retention = '1d'";
    grant_as_documented(&site, "archive", &archiver).await;
    site.configure_as(&archiver.url, &rule);

    assert_eq!(site.plan().await.missing_privileges, [""; 0]);
    assert_eq!(site.run_as_planned().await.moved, 2);
    site.execute("ALTER TABLE order_line ADD note TEXT").await;
    site.run().await;
    site.execute("ALTER TABLE order_line DROP note").await;

    grant_as_documented(&site, "restore", &archiver).await;
    site.assert_restores("old", &before).await;

    grant_as_documented(&site, "plan", &planner).await;
    site.configure_as(&planner.url, &rule);
    assert_eq!(site.plan().await.tally.kept_records(), 3);
}

async fn row_level_security_is_an_error_and_not_an_empty_table(site: Site) {
    parents(&site).await;
    children(&site, "child", "parent", "CASCADE", "(1, 1)").await;
    children(&site, "claim", "parent", "RESTRICT", "(1, 2)").await;
    let Account { name, url } = site.account("tenant").await;
    site.execute(&format!("GRANT ALL ON parent, child, claim TO {name}; GRANT ALL ON SCHEMA public TO {name}")).await;
    site.configure_as(&url, &due("parent", 2));

    for table in ["claim", "child", "parent"] {
        site.execute(&format!("ALTER TABLE {table} ENABLE ROW LEVEL SECURITY")).await;
        assert_contains(site.refusal().await, &format!("row-level security may hide rows of {table}"));
    }

    site.execute(&format!("ALTER ROLE {name} BYPASSRLS")).await;
    assert_eq!(site.run_as_planned().await.moved, 1);
}

async fn default_privileges_do_not_reach_the_archive(site: Site) {
    site.helpdesk(1).await;
    let Account { name, url } = site.account("analyst").await;
    site.execute(&format!("ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {name}, PUBLIC")).await;
    site.configure(CLOSED_TICKETS);

    site.run().await;

    let (mut analyst, tables) = (Connection::open(&url).await, site.tables().await);
    assert!(tables.iter().any(|table| table == "ar_comment") && tables.iter().any(|table| table == "rowvault_meta"));
    for table in tables {
        let denied = analyst.try_rows(&format!("SELECT * FROM {table}")).await.unwrap_err();
        assert_contains(format!("{denied:#}"), "permission denied");
    }
}

/// Archives and restores rows whose keys and values print differently under odd settings.
async fn round_trip(site: &Site) {
    site.execute(
        r"CREATE TABLE item (at {timestamp}, ratio DOUBLE PRECISION, word VARCHAR(9), id INTEGER, PRIMARY KEY (at, ratio, word));
          CREATE TABLE fan (word VARCHAR(9) PRIMARY KEY, up INTEGER);
          INSERT INTO item VALUES ('2001-02-03 04:05:06', 0.30000000000000004, 'a\\''b', 1),
              ('2001-03-02 04:05:06', 0.3, '', 2), ('2001-04-01 00:00:00', 0.3, '', 3);
          INSERT INTO fan SELECT word, id FROM item WHERE id < 3",
    )
    .await;
    let before = site.dump().await;
    site.configure(
        "[rules.old]\ntable = 'item'\nselect = [{ plugin = 'age', column = 'at', before = '2001-03-03' }]
         related = [{ table = 'fan', column = 'up', references = 'id', action = 'clear' }]",
    );

    site.run_as_planned().await;

    assert_eq!(site.archived_ids("item").await, [1, 2]);
    site.assert_restores("old", &before).await;
}

async fn odd_settings_change_nothing(site: Site) {
    for setting in [
        "DateStyle = 'SQL, DMY'",
        "extra_float_digits = -5",
        "standard_conforming_strings = off",
        "bytea_output = escape",
        "quote_all_identifiers = on",
        "transform_null_equals = on",
        "client_encoding = LATIN1",
        "default_transaction_isolation = serializable",
        "synchronous_commit = off",
        "TimeZone = 'Pacific/Kiritimati'",
    ] {
        site.execute(&format!("ALTER DATABASE {} SET {setting}", site.name)).await;
    }
    round_trip(&site).await;
}

/// A published table with no replica identity would refuse updates and deletes.
async fn a_publication_of_all_tables_stops_nothing(site: Site) {
    site.execute("CREATE PUBLICATION everything FOR ALL TABLES").await;
    round_trip(&site).await;
}

async fn mariadb_has_a_commit_on_disk_although_it_is_set_not_to_sync(site: Site) {
    let servers = Servers::start(false);
    let site = site.at(&servers.url("ROWVAULT_TEST_MYSQL")).await;
    site.helpdesk(2).await;
    site.configure(CLOSED_TICKETS);
    site.prepare_archive().await;
    let position = async |name: &str| {
        site.int(&format!("SELECT variable_value FROM information_schema.global_status WHERE variable_name = '{name}'"))
            .await
    };
    for (id, setting) in [(1, 0), (2, 2)] {
        site.execute(&format!(
            "SET GLOBAL innodb_flush_log_at_trx_commit = {setting}, GLOBAL innodb_flush_log_at_timeout = 2700;
             UPDATE ticket SET subject = 'not synced' WHERE id = {id}"
        ))
        .await;
        let before = position("INNODB_LSN_CURRENT").await;

        site.rowvault(&["hold", "add", &format!("suit-{id}"), "ticket", "--key", &id.to_string()]).await.exits(0);

        assert!(position("INNODB_LSN_FLUSHED").await > before, "with the setting {setting}");
    }
}

/// These settings are the whole server's, so the test has a server and a replica of its own.
async fn odd_modes_and_a_binary_log_of_statements_change_nothing(site: Site) {
    let servers = Servers::start(!site.rows("SELECT version()").await[0].contains("MariaDB"));
    let site = site.at(&servers.url("ROWVAULT_TEST_MYSQL")).await;
    site.execute(
        "SET GLOBAL binlog_format = 'STATEMENT', GLOBAL sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH',
             GLOBAL sql_quote_show_create = 0, GLOBAL sql_safe_updates = 1, GLOBAL sql_select_limit = 1,
             GLOBAL autocommit = 0",
    )
    .await;

    round_trip(&site).await;

    site.helpdesk(150).await;
    site.configure(CLOSED_TICKETS);
    site.run().await;
    let mut replica = Connection::open(&servers.url("ROWVAULT_TEST_MYSQL_REPLICA")).await;
    let counts = "SELECT (SELECT count(*) FROM ar_comment), (SELECT count(*) FROM ticket)";
    until("the replica has the move", async || replica.try_rows(counts).await.is_ok_and(|rows| rows == ["300|0"]))
        .await;
    for select in ["SELECT * FROM ar_ticket ORDER BY id", "SELECT * FROM item ORDER BY id"] {
        assert_eq!(replica.rows(select).await, site.rows(select).await);
    }
}

async fn tables_without_transactions_are_refused_by_name(site: Site) {
    parents(&site).await;
    site.execute("CREATE TABLE note (id INTEGER PRIMARY KEY, up INTEGER, due INTEGER) ENGINE = MyISAM").await;
    let related = |action: &str| format!("related = [{{ table = 'note', column = 'up', action = '{action}' }}]");

    for rule in [due("note", 2), due("parent", 2) + &related("archive"), due("parent", 2) + &related("clear")] {
        site.configure(&rule);
        assert_contains(site.refusal().await, "note uses the MyISAM engine");
    }

    site.configure(&(due("parent", 2) + &related("keep")));
    assert_eq!(site.run_as_planned().await.moved, 2);
}

async fn foreign_keys_that_the_account_cannot_see_stop_the_rule(site: Site) {
    parents(&site).await;
    let hidden = format!("{}.hidden", site.other_schema().await);
    children(&site, &hidden, &format!("{}.parent", site.name), "CASCADE", "(1, 1)").await;
    let Account { name, url } = site.account("blind").await;
    site.execute(&format!("GRANT ALL ON {}.* TO {name}", site.name)).await;
    let trusting = due("parent", 2) + "trust_visible_schema = true";

    site.configure_as(&url, &due("parent", 2));
    let refusal = site.refusal().await;
    if site.rows("SELECT VERSION()").await[0].contains("MariaDB") {
        assert!(refusal.contains("GRANT PROCESS") && refusal.contains("trust_visible_schema"), "{refusal}");
    } else {
        // MySQL lists the key without that privilege.
        assert_contains(refusal, &format!("{hidden} refers to parent"));
    }

    // A key that is known of cannot be wished away.
    site.execute(&format!("GRANT PROCESS ON *.* TO {name}")).await;
    site.configure_as(&url, &trusting);
    assert_contains(site.refusal().await, &format!("{hidden} refers to parent"));

    site.execute(&format!("DROP TABLE {hidden}; REVOKE PROCESS ON *.* FROM {name}")).await;
    assert_eq!(site.run_as_planned().await.moved, 2);
}

/// The tests' MySQL does not flush its log at each commit. On MariaDB rowvault needs no privilege to see to that.
async fn files_are_refused_where_a_crash_could_undo_their_catalog(site: Site) {
    parents(&site).await;
    let Account { name, url } = site.account("hasty").await;
    site.execute(&format!("GRANT ALL ON {}.* TO {name}; GRANT PROCESS ON *.* TO {name}", site.name)).await;
    site.configure_as(&url, &due("parent", 2));

    if !site.rows("SELECT version()").await[0].contains("MariaDB") {
        assert_contains(site.try_run().await.unwrap().rules[0].error.as_ref().unwrap(), "grant this account RELOAD");
        site.execute(&format!("GRANT RELOAD ON *.* TO {name}")).await;
    }

    assert_eq!(site.run().await.total().moved, 2);
}
