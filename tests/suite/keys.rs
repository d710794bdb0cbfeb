//! Whatever names a row, and whatever its table is called, each old row moves once and no other does.

use rowvault::ReasonCode;

use crate::support::*;

suite!(every_store:
    rows_with_no_key_move_with_their_twins,
    every_shape_of_key_moves_exactly_the_old_rows,
    a_unique_key_with_nulls_loses_no_row,
    a_reissued_key_makes_a_second_record,
    awkward_names_work,
);
suite!(a_key_that_is_not_unique_takes_only_old_rows, long_names_never_share_an_archive);
suite!([postgres, mysql] x [table, parquet]: one_name_in_two_schemas_has_two_archives, partitions_keep_their_new_rows);

async fn rows_with_no_key_move_with_their_twins(site: Site) {
    site.execute(
        "CREATE TABLE log (line VARCHAR(20), due INTEGER);
         INSERT INTO log VALUES ('same', 1), ('same', 1), ('same', 0), (NULL, 1), ('SAME', 1)",
    )
    .await;
    site.configure(&due("log", 1));
    if site.database == Database::Mysql {
        assert_contains(site.refusal().await, "key = [");
        site.configure(&(due("log", 1) + "key = 'line'"));
    }
    let before = site.dump().await;

    assert_eq!(site.run_as_planned().await.rows["log"], 4);

    assert_eq!(site.rows("SELECT line, due FROM log").await, ["same|0"]);
    assert_eq!(site.archived("log", "due").await, ["1"; 4]);
    site.assert_restores("old", &before).await;
}

/// The definitions of key columns `a` and perhaps `b`, and four keys.
fn key_shapes(database: Database) -> Vec<(&'static str, &'static str, [&'static str; 4])> {
    let big = "DECIMAL(30,0)";
    let bigs = ["10000000000000000000000001", "10000000000000000000000002", "10000000000000000000000003", "-1"];
    let uuids = [
        "'f0000000-0000-1000-8000-000000000001'",
        "'00000000-0000-1000-8000-00000000000f'",
        "'0a000000-ffff-1000-8000-000000000002'",
        "'0a000000-0000-1fff-8000-000000000002'",
    ];
    let letters = ["'a'", "'B'", "'c'", "'D'"];
    let mut shapes = vec![
        ("BIGINT", "", ["-9223372036854775807", "9007199254740992", "9007199254740993", "9223372036854775807"]),
        ("VARCHAR(20)", "", ["'a,b'", "'it''s \"x\"'", "'two\nlines'", "''"]),
        ("VARCHAR(20)", "", ["'10'", "'1e1'", "'010'", "'NULL'"]),
        ("DOUBLE PRECISION", "", ["0.3", "0.30000000000000004", "1e-300", "-1e300"]),
        (
            "{timestamp}",
            "",
            [
                "'2020-11-01 01:30:00.000001'",
                "'2020-11-01 01:30:00.000002'",
                "'2020-03-08 02:30:00'",
                "'1900-01-01 00:00:00'",
            ],
        ),
        ("INTEGER", "VARCHAR(9)", ["1, 'z'", "1, 'y'", "2, 'y'", "2, 'a'"]),
    ];
    shapes.extend(database.pick(
        vec![
            ("TEXT COLLATE NOCASE", "", letters),
            ("BLOB", "", ["x'00'", "x'0000'", "x'ff'", "x''"]),
            ("", "", ["1", "'1'", "x'31'", "1.5"]),
        ],
        vec![
            ("uuid", "", uuids),
            (big, "", bigs),
            ("BIT(3)", "", ["b'010'", "b'001'", "b'111'", "b'000'"]),
            ("real", "", ["0.1", "0.10000001", "'NaN'", "'-Infinity'"]),
            ("bytea", "", [r"'\x00'", r"'\x0000'", r"'\xff'", "''"]),
            ("CHAR(4)", "inet", ["'a', '10.0.0.9'", "'a', '10.0.0.10'", "'b', '::1'", "' b', '10.0.0.0/8'"]),
            ("int[]", "", ["'{1,2}'", "'{1}'", "'{}'", "'{10}'"]),
            ("mood", "", ["'z'", "'y'", "'x'", "'w'"]),
        ],
        vec![
            ("VARCHAR(9) COLLATE utf8mb4_general_ci", "", letters),
            ("VARCHAR(9) CHARACTER SET latin1", "", ["'é'", "'f'", "'ß'", "'Z'"]),
            ("CHAR(36) CHARACTER SET ascii", "", uuids),
            (big, "", bigs),
            ("BIT(3)", "", ["b'010'", "b'001'", "b'111'", "b'000'"]),
            ("FLOAT", "", ["0.1", "0.10000001", "16777216", "-0.1"]),
            ("VARBINARY(16)", "", ["x'00'", "x'0000'", "x'ff'", "x''"]),
            ("BIGINT UNSIGNED", "", ["18446744073709551615", "18446744073709551614", "9223372036854775808", "0"]),
            ("ENUM('z', 'y', 'x', 'w')", "", ["'z'", "'y'", "'x'", "'w'"]),
        ],
    ));
    shapes
}

async fn every_shape_of_key_moves_exactly_the_old_rows(site: Site) {
    site.execute(site.database.pick("", "CREATE TYPE mood AS ENUM ('z', 'y', 'x', 'w')", "DO 0")).await;
    let shapes = key_shapes(site.database);
    // Passes of two records make each walk go on from a key.
    let mut rules =
        "[properties]\n'glide.db.archive.chunk_size' = 1\n'glide.db.archive.max.rule.records' = 2\n".to_owned();
    for (n, (a, b, keys)) in shapes.iter().enumerate() {
        let (columns, key, order) = match *b {
            "" => (format!("a {a} NOT NULL"), "a", "a"),
            _ => (
                format!("a {a} NOT NULL, b {b} NOT NULL"),
                "a, b",
                site.database.pick("a, b DESC", "a, b", "a, b DESC"),
            ),
        };
        let rows: Vec<_> = (1..).zip(keys).map(|(id, key)| format!("({key}, {id}, {})", u8::from(id != 2))).collect();
        let options = if n % 2 == 1 { site.database.pick("WITHOUT ROWID", "", "") } else { "" };
        site.execute(&format!(
            "CREATE TABLE t{n} ({columns}, id INTEGER, due INTEGER, PRIMARY KEY ({order})) {options};
             CREATE TABLE c{n} ({columns}, id INTEGER, FOREIGN KEY ({key}) REFERENCES t{n} ({key}) ON DELETE CASCADE);
             INSERT INTO t{n} VALUES {};
             INSERT INTO c{n} SELECT {key}, id FROM t{n}",
            rows.join(", ")
        ))
        .await;
        rules += &format!("[rules.t{n}]\ntable = 't{n}'\nwhere = 'due = 1'\n");
    }
    site.configure(&rules);

    let report = site.run().await;

    for (n, shape) in shapes.iter().enumerate() {
        assert_eq!((report.rules[n].queued, report.rules[n].tally.moved), (3, 3), "{shape:?}");
        for table in [format!("t{n}"), format!("c{n}")] {
            assert_eq!(site.archived_ids(&table).await, [1, 3, 4], "{shape:?}");
            assert_eq!(site.live_ids(&table).await, [2], "{shape:?}");
        }
    }
}

async fn a_unique_key_with_nulls_loses_no_row(site: Site) {
    site.execute(
        "CREATE TABLE item (a INTEGER, b INTEGER, id INTEGER, due INTEGER, UNIQUE (a, b));
         INSERT INTO item VALUES (NULL, NULL, 1, 1), (NULL, NULL, 2, 0), (NULL, NULL, 3, 1), (NULL, 1, 4, 1),
             (1, NULL, 5, 1), (1, NULL, 6, 0), (1, 1, 7, 1)",
    )
    .await;
    site.configure(&due("item", 1).replace("[rules", "'glide.db.archive.max.rule.records' = 1\n[rules"));
    let before = site.dump().await;

    assert_eq!(site.run_as_planned().await.moved, 5);

    assert_eq!(site.archived_ids("item").await, [1, 3, 4, 5, 7]);
    assert_eq!(site.live_ids("item").await, [2, 6]);
    site.assert_restores("old", &before).await;
}

async fn a_key_that_is_not_unique_takes_only_old_rows(site: Site) {
    site.execute(
        "CREATE TABLE item (id INTEGER PRIMARY KEY, code VARCHAR(9), due INTEGER);
         INSERT INTO item VALUES (1, 'a', 1), (2, 'a', 0), (3, 'a', 1), (4, NULL, 1), (5, 'A', 1)",
    )
    .await;
    site.configure(&(due("item", 2) + "key = 'code'"));

    assert_eq!(site.run_as_planned().await.moved, 4);

    assert_eq!(site.archived_ids("item").await, [1, 3, 4, 5]);
    assert_eq!(site.live_ids("item").await, [2]);
}

async fn a_reissued_key_makes_a_second_record(site: Site) {
    site.helpdesk(1).await;
    site.configure(CLOSED_TICKETS);
    site.run().await;
    site.execute(
        "INSERT INTO ticket (id, state, subject) VALUES (1, 'closed', 'again');
         INSERT INTO comment (id, ticket_id, body) VALUES (3, 1, 'later')",
    )
    .await;
    site.run().await;
    assert_eq!(site.archived("ticket", "id, subject").await, ["1|again", "1|subject 1"]);

    let restored = site.try_restore_all("tickets").await.total();

    assert_eq!(restored.moved, 1);
    assert_eq!(counted(&[restored.kept, restored.failed].concat(), ReasonCode::Conflict, ""), 1);
    let first_is_back = site.rows("SELECT subject FROM ticket").await == ["subject 1"];
    let (live, archived) = if first_is_back { (vec![1, 2], vec![3]) } else { (vec![3], vec![1, 2]) };
    assert_eq!((site.live_ids("comment").await, site.archived_ids("comment").await), (live, archived));
}

async fn awkward_names_work(site: Site) {
    let names = ["order", "Mixed Case", "a\"b", "größe", "x`y; --", "50% $1?"];
    let mut rules = String::new();
    for (n, name) in names.iter().enumerate() {
        let [it, part, pin] =
            [name.to_string(), format!("{name} part"), format!("{name} pin")].map(|name| quote(&name));
        site.execute(&format!(
            "CREATE TABLE {it} ({it} INTEGER PRIMARY KEY, \"select\" {{timestamp}});
             CREATE TABLE {part} (id INTEGER PRIMARY KEY, {it} INTEGER,
                 FOREIGN KEY ({it}) REFERENCES {it} ({it}) ON DELETE CASCADE);
             CREATE TABLE {pin} (id INTEGER PRIMARY KEY, {it} INTEGER,
                 FOREIGN KEY ({it}) REFERENCES {it} ({it}) ON DELETE SET NULL);
             INSERT INTO {it} VALUES (1, '2001-01-01 00:00:00'), (2, NULL);
             INSERT INTO {part} VALUES (1, 1), (2, 2);
             INSERT INTO {pin} VALUES (1, 1), (2, 2)"
        ))
        .await;
        let select = "{ plugin = 'age', column = 'select', older_than = '1y' }";
        rules += &format!("[rules.r{n}]\ntable = '{name}'\nselect = [{select}]\n");
    }
    site.configure(&rules);
    let before = site.dump().await;

    site.run().await;

    for (n, name) in names.iter().enumerate() {
        assert_eq!(site.archived(name, name).await, ["1"], "{name}");
        assert_eq!(site.archived_ids(&format!("{name} part")).await, [1], "{name}");
        assert_eq!(site.try_restore_all(&format!("r{n}")).await.total().moved, 1, "{name}");
    }
    assert_eq!(site.dump().await, before);
}

async fn long_names_never_share_an_archive(site: Site) {
    let names = ["x".repeat(62) + "1", "x".repeat(62) + "2", "ö".repeat(31) + "1", "ö".repeat(31) + "2"];
    let mut rules = String::new();
    for (n, name) in names.iter().enumerate() {
        site.execute(&format!(
            "CREATE TABLE {name} ({name} INTEGER PRIMARY KEY, due INTEGER); INSERT INTO {name} VALUES ({n}, 1)"
        ))
        .await;
        rules += &format!("[rules.r{n}]\ntable = '{name}'\nwhere = 'due = 1'\n");
    }
    site.configure(&rules);

    assert_eq!(site.run().await.total().moved, 4);

    assert_eq!(site.tables().await.iter().filter(|table| table.starts_with("ar_")).count(), 4);
    for (n, name) in names.iter().enumerate() {
        site.try_restore_all(&format!("r{n}")).await;
        assert_eq!(site.ints(&format!("SELECT {name} FROM {name}")).await, [n as i64]);
    }
}

async fn one_name_in_two_schemas_has_two_archives(site: Site) {
    let other = site.other_schema().await;
    let home = site.database.pick("", "public", &site.name);
    site.execute(&format!(
        "CREATE TABLE item (id INTEGER PRIMARY KEY, due INTEGER);
         CREATE TABLE {other}.item (id INTEGER PRIMARY KEY, item_id INTEGER,
             FOREIGN KEY (item_id) REFERENCES {home}.item (id) ON DELETE CASCADE);
         INSERT INTO item VALUES (1, 1), (2, 0);
         INSERT INTO {other}.item VALUES (2, 1), (1, 2)"
    ))
    .await;
    site.configure(&due("item", 2));

    site.run_as_planned().await;

    assert_eq!(site.archived_ids("item").await, [1]);
    assert_eq!(site.archived_ids(&format!("{other}.item")).await, [2]);
    site.try_restore_all("old").await;
    assert_eq!(site.live_ids(&format!("{other}.item")).await, [1, 2]);
}

/// On PostgreSQL, rows 1 and 11 have the same physical address, and so have 2 and 12.
async fn partitions_keep_their_new_rows(site: Site) {
    site.execute(site.database.pick(
        "",
        "CREATE TABLE event (id INTEGER, due INTEGER) PARTITION BY RANGE (id);
         CREATE TABLE event_a PARTITION OF event FOR VALUES FROM (0) TO (10);
         CREATE TABLE event_b (due INTEGER, id INTEGER);
         ALTER TABLE event ATTACH PARTITION event_b DEFAULT",
        "CREATE TABLE event (id INTEGER PRIMARY KEY, due INTEGER)
         PARTITION BY RANGE (id) (PARTITION a VALUES LESS THAN (10), PARTITION b VALUES LESS THAN MAXVALUE)",
    ))
    .await;
    site.execute("INSERT INTO event VALUES (1, 1), (2, 0), (3, 1), (11, 0), (12, 1), (13, 1)").await;
    site.configure(&due("event", 2));
    let before = site.dump().await;

    site.run_as_planned().await;

    assert_eq!(site.archived_ids("event").await, [1, 3, 12, 13]);
    assert_eq!(site.live_ids("event").await, [2, 11]);
    site.assert_restores("old", &before).await;
}
