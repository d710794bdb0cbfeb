//! Restore gives back every value as it was.

use rowvault::Selection;

use crate::support::*;

suite!(every_store:
    every_value_of_every_type_comes_back,
    a_blob_of_50_megabytes_comes_back,
    generated_and_hidden_columns_come_back_and_the_next_insert_works,
);
suite!([sqlite] x [table, parquet]: a_strict_table_keeps_its_storage_classes);
suite!([postgres] x [table, parquet]: dropping_a_type_takes_no_archived_column_along);

const EVERYTHING: &str = "[rules.all]\ntable = 'sample'\nwhere = 'id >= 0'";

/// Archives all of `sample`, which has `rows` rows, and restores it.
async fn there_and_back(site: &Site, rows: u64) {
    site.configure(EVERYTHING);
    let archiver = site.open().await;
    assert_eq!(archiver.archive_by("all").await.moved, rows);
    assert_eq!(site.count("sample").await, 0);
    assert_eq!(archiver.found_ids("all", None, Selection::All).await.len() as u64, rows);
    assert_eq!(archiver.restored("all", Selection::All).await.moved, rows);
    assert!(site.archived_ids("sample").await.is_empty());
}

async fn every_value_of_every_type_comes_back(site: Site) {
    let types = site.database.column_types();
    let columns: Vec<String> = types.iter().enumerate().map(|(n, (name, _))| format!("c{n} {name}")).collect();
    site.execute(site.database.type_setup()).await;
    site.execute(&format!("CREATE TABLE sample (id INTEGER PRIMARY KEY, {})", columns.join(", "))).await;
    let longest = types.iter().map(|(_, values)| values.len()).max().unwrap();
    for id in 0..=longest {
        let values: Vec<&str> = types.iter().map(|(_, values)| values.get(id).copied().unwrap_or("NULL")).collect();
        site.execute(&format!("INSERT INTO sample VALUES ({id}, {})", values.join(", "))).await;
    }
    let before = site.dump().await;

    there_and_back(&site, longest as u64 + 1).await;

    assert_eq!(site.dump().await, before);
}

async fn a_blob_of_50_megabytes_comes_back(site: Site) {
    // MySQL makes no value longer than `max_allowed_packet`.
    let most = site.int(site.database.pick("SELECT 1 << 30", "SELECT 1 << 30", "SELECT @@max_allowed_packet")).await;
    let size = 50_000_000.min(most - 4096) / 4 * 4;
    let blob = site.database.pick(
        format!("CAST(x'e9ff' || zeroblob({}) || x'5c01' AS BLOB)", size - 4),
        format!("decode(repeat('00e9ff5c', {}), 'hex')", size / 4),
        format!("repeat(x'00e9ff5c', {})", size / 4),
    );
    site.execute(&format!(
        "CREATE TABLE sample (id INTEGER PRIMARY KEY, body {{blob}}); INSERT INTO sample VALUES (1, {blob}), (2, NULL)"
    ))
    .await;

    there_and_back(&site, 2).await;

    assert_eq!(site.ints(&format!("SELECT length(body) FROM sample WHERE body = {blob}")).await, [size]);
}

async fn generated_and_hidden_columns_come_back_and_the_next_insert_works(site: Site) {
    site.execute(site.database.pick(
        "CREATE TABLE sample (id INTEGER PRIMARY KEY AUTOINCREMENT, n INT, secret TEXT DEFAULT 'default',
             twice INT GENERATED ALWAYS AS (2 * n) STORED, next INT GENERATED ALWAYS AS (n + 1) VIRTUAL);
         INSERT INTO sample (id, n, secret) VALUES (0, 1, 'hidden'), (7, 2, NULL)",
        "CREATE TABLE sample (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n int, secret text DEFAULT 'default',
             twice int GENERATED ALWAYS AS (2 * n) STORED);
         INSERT INTO sample (id, n, secret) OVERRIDING SYSTEM VALUE VALUES (0, 1, 'hidden'), (7, 2, NULL)",
        "SET sql_mode = CONCAT(@@sql_mode, ',NO_AUTO_VALUE_ON_ZERO');
         CREATE TABLE sample (id INT AUTO_INCREMENT PRIMARY KEY, n INT, secret VARCHAR(9) DEFAULT 'default' INVISIBLE,
             twice INT GENERATED ALWAYS AS (2 * n) STORED, next INT GENERATED ALWAYS AS (n + 1) VIRTUAL,
             touched TIMESTAMP NULL DEFAULT '2020-01-01' ON UPDATE CURRENT_TIMESTAMP);
         INSERT INTO sample (id, n, secret) VALUES (0, 1, 'hidden'), (7, 2, NULL)",
    ))
    .await;
    site.configure(EVERYTHING);
    let before = site.dump().await;
    let archiver = site.open().await;

    archiver.archive_by("all").await;
    assert_eq!(site.archived("sample", "id, secret, twice").await, ["0|hidden|2", "7|NULL|4"]);
    archiver.restored("all", Selection::All).await;

    assert_eq!(site.dump().await, before);
    site.execute("INSERT INTO sample (n) VALUES (3)").await;
    assert_eq!(site.live_ids("sample").await, [0, 7, 8]);
}

async fn a_strict_table_keeps_its_storage_classes(site: Site) {
    site.execute(
        "CREATE TABLE sample (id INTEGER PRIMARY KEY, anything ANY) STRICT;
         INSERT INTO sample (anything) VALUES ('007'), ('1.0'), (1.0), (1), (x'31')",
    )
    .await;
    let before = site.dump().await;

    there_and_back(&site, 5).await;

    assert_eq!(site.dump().await, before);
}

async fn dropping_a_type_takes_no_archived_column_along(site: Site) {
    let create = "CREATE TYPE mood AS ENUM ('glad', 'sad'); CREATE TABLE sample (id int PRIMARY KEY, mood mood)";
    site.execute(&format!("{create}; INSERT INTO sample VALUES (1, 'sad')")).await;
    site.configure(EVERYTHING);
    site.run().await;

    site.execute(&format!("DROP TYPE mood CASCADE; DROP TABLE sample; {create}")).await;
    site.open().await.restored("all", Selection::All).await;

    assert_eq!(site.rows("SELECT * FROM sample").await, ["1|sad"]);
}
