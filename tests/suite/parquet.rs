//! What is particular to a store of files: what others can read in it, how many files it has, and whose it is.

use std::path::PathBuf;

use rowvault::{Archiver, Destruction, DifferenceCode, Erasure, Restoration, RunOptions, Selection};
use serde_json::json;

use crate::support::*;

suite!([sqlite, postgres, mysql] x [folder, s3]: after_each_command_the_glob_shows_exactly_the_archive);
suite!([sqlite, postgres, mysql] x [folder]:
    a_copy_of_the_database_changes_nothing_until_it_adopts_the_store,
    a_rewound_catalog_changes_nothing_until_it_adopts_the_store,
    restores_and_compactions_that_race_leave_each_record_once,
);
suite!([sqlite] x [folder, s3]:
    a_large_run_ends_with_few_files,
    compaction_merges_files_and_alters_no_value,
    a_run_joins_large_row_groups_as_they_are_and_a_compaction_packs_them,
    a_file_that_the_catalog_does_not_know_is_reported_and_stays,
    any_table_name_gets_a_folder_of_its_own,
);
suite!([sqlite] x [folder]:
    only_the_owner_can_read_the_files,
    previews_leave_the_store_unmade,
    older_batches_are_served_from_the_store_that_they_went_to,
    a_store_that_is_not_mounted_is_not_begun_again,
    compaction_waits_while_work_is_paused,
    the_demo_suggests_a_query_that_duckdb_answers,
);
suite!([postgres] x [s3]:
    a_search_by_key_opens_only_the_files_that_can_have_it,
    a_search_fetches_only_the_columns_that_it_needs,
    a_wholly_due_file_is_dropped_unread,
    every_write_asks_for_the_configured_encryption,
);

/// The helpdesk's rule, with a retention that has ended.
pub fn in_chunks_of(size: usize) -> String {
    let retention = "retention = { for = '1y', from = 'closed_at' }";
    format!("[properties]\n'glide.db.archive.chunk_size' = {size}\n{CLOSED_TICKETS}{retention}\n")
}

pub fn query(text: &str) -> Selection {
    Selection::Query(text.to_owned())
}

pub async fn restore(archiver: &Archiver, selection: Selection) -> u64 {
    let report = archiver.restore("tickets", &Restoration::Selected(selection), &RunOptions::default()).await.unwrap();
    assert!(report.completed(), "{report:#?}");
    report.total().moved
}

/// The first column of the rows found.
pub async fn search(archiver: &Archiver, rule: &str, selection: Selection) -> Vec<i64> {
    let (mut search, mut ids) = (archiver.search(rule, None, &selection).await.unwrap(), Vec::new());
    while let Some(rows) = search.next().await.unwrap() {
        ids.extend(rows.iter().filter(|row| row.table == 0).map(|row| row.values[0].as_int().unwrap()));
    }
    assert_eq!(search.undecidable(), []);
    ids.sort_unstable();
    ids
}

/// The store agrees with the catalog, and has no file but those that the catalog lists and its deed.
pub async fn assert_settled(site: &Site) {
    let verified = site.open().await.verify().await.unwrap();
    assert!(verified.differences.is_empty() && verified.unsettled_files == 0, "{verified:#?}");
    assert_eq!(site.files().len() as u64, verified.files + 1, "{:#?}", site.files());
}

fn contents(site: &Site) -> Vec<(PathBuf, Vec<u8>)> {
    site.files().into_iter().map(|file| (file.clone(), std::fs::read(file).unwrap())).collect()
}

fn requests(site: &Site) -> Vec<String> {
    serde_json::from_value(outsider(json!(["seen", site.bucket()]))).unwrap()
}

async fn after_each_command_the_glob_shows_exactly_the_archive(site: Site) {
    site.helpdesk(12).await;
    site.execute("UPDATE ticket SET closed_at = '2999-01-01 00:00:00' WHERE id IN (6, 7)").await;
    site.configure(&in_chunks_of(4));
    let (archiver, options) = (site.open().await, RunOptions::default());
    site.run().await;
    site.assert_archived(12, |_| true).await;
    assert_eq!(search(&archiver, "tickets", query("priority=2")).await, [1, 6, 11]);

    assert_eq!(restore(&archiver, query("id<=2")).await, 2);
    site.assert_archived(12, |id| id > 2).await;

    let selection = query("email=USER7@example.com");
    let erasure = Erasure { rules: vec!["tickets".into()], table: None, selection, override_retention: false };
    assert!(archiver.erase(&erasure, &options).await.unwrap().is_complete());
    assert_eq!(site.archived_ids("ticket").await, [3, 4, 5, 6, 8, 9, 10, 11, 12]);
    assert_settled(&site).await;

    let held = archiver.add_hold("dispute", "comment", &query("body=answer 9"), None).await.unwrap();
    assert_eq!(held.archived_rows, 1);
    assert_eq!(archiver.destroy(&Destruction::default(), &options).await.unwrap().total().moved, 7);
    assert_eq!(site.archived_ids("ticket").await, [6, 9]);
    assert_eq!(site.archived_ids("comment").await, [11, 12, 17, 18]);
    assert_settled(&site).await;
}

async fn a_large_run_ends_with_few_files(site: Site) {
    site.helpdesk(120).await;
    site.configure(&in_chunks_of(10));
    site.run().await;
    assert_eq!([site.parquet_files("ticket").len(), site.parquet_files("comment").len()], [1, 1]);
    site.assert_archived(120, |_| true).await;
    assert_settled(&site).await;
}

async fn compaction_merges_files_and_alters_no_value(site: Site) {
    site.helpdesk(12).await;
    site.execute("UPDATE ticket SET priority = 'high', closed_at = '2020-01-15T13:00:00+01:00' WHERE id % 3 = 0").await;
    let before = site.dump().await;
    site.configure(&in_chunks_of(4));
    site.run().await;
    let archiver = site.open().await;
    archiver.add_hold("dispute", "ticket", &query("id=5"), None).await.unwrap();
    let rows = || ["ticket", "comment"].map(|table| site.read_parquet(table, "*", "ORDER BY ALL"));
    let (files, archived) = (site.parquet_files("ticket").len(), rows());

    assert_eq!(site.rowvault(&["compact", "--json"]).await.exits(0).json()["total"]["moved"], 12);
    assert_eq!((files, site.parquet_files("ticket").len()), (3, 1));
    assert_eq!(rows(), archived);
    assert_settled(&site).await;
    assert_eq!(archiver.compact(&[], &RunOptions::default()).await.unwrap().total().moved, 0);
    assert_eq!(restore(&archiver, Selection::All).await, 12);
    assert_eq!(site.dump().await, before);
}

async fn a_run_joins_large_row_groups_as_they_are_and_a_compaction_packs_them(site: Site) {
    site.execute(
        "CREATE TABLE scan (id INTEGER PRIMARY KEY, due INTEGER, image BLOB);
         INSERT INTO scan SELECT n, 1, randomblob(8000) FROM {numbers 80}",
    )
    .await;
    site.configure(&due("scan", 8));
    let before = site.dump().await;
    let size = || std::fs::metadata(&site.parquet_files("scan")[0]).unwrap().len();

    site.run().await;
    let (joined, rows) = (size(), site.read_parquet("scan", "id, md5(image), _rv_record", "ORDER BY id"));
    assert_eq!((site.parquet_files("scan").len(), rows.len()), (1, 80));
    assert_settled(&site).await;

    for moved in [80, 0] {
        assert_eq!(site.rowvault(&["compact", "--json"]).await.exits(0).json()["total"]["moved"], moved);
    }
    assert!(size() < joined);
    assert_eq!(site.read_parquet("scan", "id, md5(image), _rv_record", "ORDER BY id"), rows);
    site.assert_restores("old", &before).await;
}

async fn compaction_waits_while_work_is_paused(site: Site) {
    site.helpdesk(4).await;
    site.configure(&in_chunks_of(2));
    site.run().await;
    let archiver = site.open().await;
    archiver.pause(None).await.unwrap();
    let compaction = site.spawn(&["compact"]);
    until("it says that it waits", async || compaction.stderr().contains("paused")).await;
    assert_eq!(site.parquet_files("ticket").len(), 2);
    archiver.resume(None).await.unwrap();
    compaction.wait().await.exits(0);
    assert_eq!(site.parquet_files("ticket").len(), 1);
}

async fn restores_and_compactions_that_race_leave_each_record_once(site: Site) {
    site.helpdesk(70).await;
    site.configure(&in_chunks_of(10));
    site.run().await;
    let elsewhere = async |state: &str| {
        let mut config = site.config().unwrap();
        config.state = site.path(state);
        Archiver::open(config).await.unwrap()
    };
    let (a, b, c, options) = (elsewhere("a").await, elsewhere("b").await, elsewhere("c").await, RunOptions::default());
    let reading = async {
        for _ in 0..5 {
            assert_eq!(search(&a, "tickets", query("priority=5")).await.len(), 14);
        }
    };
    let (first, second, compacted, ()) = tokio::join!(
        restore(&a, query("priority<=2")),
        restore(&b, query("priority<=3")),
        c.compact(&[], &options),
        reading
    );
    assert!(compacted.as_ref().unwrap().succeeded(), "{compacted:#?}");
    assert_eq!(first + second, 42);
    site.assert_archived(70, |id| id % 5 >= 3).await;
    assert_settled(&site).await;
}

async fn a_file_that_the_catalog_does_not_know_is_reported_and_stays(site: Site) {
    site.helpdesk(2).await;
    site.configure(&in_chunks_of(2));
    site.run().await;
    let stray = site.path("archive/ticket/stray.parquet");
    site.replace_file(&stray, Some(&std::fs::read(&site.parquet_files("ticket")[0]).unwrap()));

    assert_contains(site.rowvault(&["verify"]).await.exits(1).stdout, "ticket/stray.parquet");
    site.rowvault(&["destroy", "--yes"]).await.exits(0);
    assert_eq!(site.parquet_files("ticket"), [stray]);
}

async fn any_table_name_gets_a_folder_of_its_own(site: Site) {
    let long = ["a", "b"].map(|end| "%".repeat(70) + end);
    let names = ["../up", "_staging", "a/b", "a%2Fb", "a*[b]#1", "größe", "Mixed Case", ".", &long[0], &long[1]];
    let mut rules = String::new();
    for (n, name) in names.iter().enumerate() {
        site.execute(&format!("CREATE TABLE {0} (id INTEGER PRIMARY KEY); INSERT INTO {0} VALUES ({n})", quote(name)))
            .await;
        rules += &format!("[rules.r{n}]\ntable = '{name}'\nwhere = '1 = 1'\n");
    }
    site.configure(&rules);
    site.run().await;
    let archiver = site.open().await;
    for (n, name) in (0..).zip(names) {
        if name.len() < long[0].len() {
            assert_eq!(site.archived_ids(name).await, [n], "{name}");
        }
        assert_eq!(search(&archiver, &format!("r{n}"), Selection::All).await, [n]);
    }
    assert_eq!(
        std::fs::read_dir(site.path("archive"))
            .unwrap()
            .flatten()
            .filter(|entry| entry.file_name().as_encoded_bytes()[0] != b'_')
            .count(),
        names.len()
    );
    assert_settled(&site).await;
}

async fn only_the_owner_can_read_the_files(site: Site) {
    use std::os::unix::fs::PermissionsExt;
    site.helpdesk(2).await;
    site.configure(CLOSED_TICKETS);
    site.run().await;
    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    let modes: Vec<_> = site.files().iter().map(|file| (mode(file), mode(file.parent().unwrap()))).collect();
    assert_eq!(modes, [(0o600, 0o700); 3]);
}

async fn previews_leave_the_store_unmade(site: Site) {
    site.helpdesk(2).await;
    site.configure(&in_chunks_of(2));
    for command in ["plan", "destroy", "verify", "compact"] {
        site.rowvault(&[command]).await.exits(0);
    }
    assert!(!site.path("archive").exists());
    assert_eq!(site.tables().await, ["comment", "ticket"]);
}

async fn older_batches_are_served_from_the_store_that_they_went_to(site: Site) {
    site.helpdesk(6).await;
    let stores = "[stores.cold]\nurl = 'file:cold'\n";
    for (last, store) in [(2, "table"), (4, "cold"), (6, "file:archive")] {
        let rule = in_chunks_of(5).replace("state = 'closed'", &format!("id <= {last}"));
        site.configure(&format!("{rule}store = '{store}'\n{stores}"));
        assert_eq!(site.run().await.total().moved, 2);
    }
    let archiver = site.open().await;
    assert_eq!(search(&archiver, "tickets", Selection::All).await, [1, 2, 3, 4, 5, 6]);
    assert_eq!(restore(&archiver, query("idIN1,3,5")).await, 3);

    site.configure(&in_chunks_of(5));
    assert_contains(site.rowvault(&["search", "tickets"]).await.exits(1).stderr, "put [stores.cold] back");
    assert_eq!(archiver.destroy(&Destruction::default(), &RunOptions::default()).await.unwrap().total().moved, 3);
    assert_eq!(site.live_ids("ticket").await, [1, 3, 5]);
    assert_eq!(std::fs::read_dir(site.path("cold/ticket")).unwrap().count(), 0);
    assert_settled(&site).await;
}

async fn a_store_that_is_not_mounted_is_not_begun_again(site: Site) {
    site.helpdesk(4).await;
    site.configure(&in_chunks_of(2).replace("state = 'closed'", "id <= 2"));
    site.run().await;
    std::fs::rename(site.path("archive"), site.path("unmounted")).unwrap();
    site.configure(&in_chunks_of(2));
    for command in [&["run"][..], &["destroy", "--yes"]] {
        assert_contains(site.rowvault(command).await.exits(1).stderr, "mount it");
    }
    std::fs::rename(site.path("unmounted"), site.path("archive")).unwrap();
    site.assert_archived(4, |id| id <= 2).await;
}

/// Each command that writes is refused with `words`, and no file changes.
async fn assert_refused(site: &Site, words: &str) {
    let before = contents(site);
    for command in [&["destroy", "--yes"][..], &["compact"], &["restore", "tickets", "--all"], &["run"]] {
        assert_contains(site.rowvault(command).await.exits(1).stderr, words);
    }
    let differences = site.open().await.verify().await.unwrap().differences;
    assert_eq!(differences[0].code, DifferenceCode::NotOwner);
    assert_eq!(contents(site), before);
}

async fn a_copy_of_the_database_changes_nothing_until_it_adopts_the_store(site: Site) {
    site.helpdesk(4).await;
    site.configure(&in_chunks_of(2));
    site.rowvault(&["run"]).await.exits(0);

    let (name, copy) = (&site.name, format!("{}_copy", site.name));
    let url = match site.database {
        Database::Sqlite => {
            site.execute(&format!("VACUUM INTO '{}'", site.path("copy.db").display())).await;
            "sqlite:copy.db".to_owned()
        }
        Database::Postgres => {
            site.execute(&format!("CREATE DATABASE {copy} TEMPLATE {name}")).await;
            site.afterwards(format!("DROP DATABASE {copy} WITH (FORCE)"));
            edit_url(&site.url, |url| url.set_path(&copy))
        }
        Database::Mysql => {
            site.execute(&format!("CREATE DATABASE {copy}")).await;
            site.afterwards(format!("DROP DATABASE {copy}"));
            for table in site.tables().await {
                site.execute(&format!(
                    "CREATE TABLE {copy}.{table} LIKE {table}; INSERT INTO {copy}.{table} SELECT * FROM {table}"
                ))
                .await;
            }
            edit_url(&site.url, |url| url.set_path(&copy))
        }
    };
    site.configure_as(&url, &in_chunks_of(2));
    assert_refused(&site, "belongs to another database").await;
    assert_eq!(search(&site.open().await, "tickets", Selection::All).await, [1, 2, 3, 4]);

    site.rowvault(&["verify", "--adopt"]).await.exits(0);
    site.rowvault(&["restore", "tickets", "--key", "1"]).await.exits(0);
    assert_eq!(site.archived_ids("ticket").await, [2, 3, 4]);
    site.configure(&in_chunks_of(2));
    assert_refused(&site, "belongs to another database").await;
}

async fn a_rewound_catalog_changes_nothing_until_it_adopts_the_store(site: Site) {
    site.helpdesk(4).await;
    site.configure(&in_chunks_of(2).replace("state = 'closed'", "id <= 2"));
    site.run().await;
    let tables = ["ticket", "comment", "rowvault_batch", "rowvault_pack", "rowvault_slice", "rowvault_store"];
    for table in tables {
        site.execute(&format!("CREATE TABLE backup_{table} AS SELECT * FROM {table}")).await;
    }
    site.configure(&in_chunks_of(2));
    site.run().await;
    for table in tables {
        site.execute(&format!("DELETE FROM {table}; INSERT INTO {table} SELECT * FROM backup_{table}")).await;
    }
    assert_refused(&site, "is ahead of this database").await;

    // The later files are the only sign of what happened after the backup, so they stay.
    assert_contains(site.rowvault(&["verify", "--adopt"]).await.exits(1).stdout, "the catalog does not know");
    site.rowvault(&["destroy", "--yes"]).await.exits(0);
    assert_eq!(site.archived_ids("ticket").await, [3, 4]);
}

/// The files of `table` that were read since the last look.
fn files_read(site: &Site, table: &str) -> usize {
    let mut reads = requests(site);
    reads.retain(|request| request.starts_with("GET") && request.contains(&format!("/archive/{table}/")));
    reads.into_iter().collect::<std::collections::HashSet<_>>().len()
}

async fn a_search_by_key_opens_only_the_files_that_can_have_it(site: Site) {
    site.helpdesk(20).await;
    site.configure(&in_chunks_of(4));
    site.run().await;
    let archiver = site.open().await;
    for (selection, found, files) in
        [(Selection::Keys(vec!["7".into()]), 1, 1), (query("id>12"), 8, 2), (query("closed_at>2021-01-01"), 0, 0)]
    {
        requests(&site);
        assert_eq!(search(&archiver, "tickets", selection).await.len(), found);
        assert_eq!(files_read(&site, "ticket"), files);
    }
}

async fn a_search_fetches_only_the_columns_that_it_needs(site: Site) {
    site.execute(
        "CREATE TABLE ticket (id int PRIMARY KEY, subject text, body text);
         INSERT INTO ticket SELECT n, 'subject ' || n, (SELECT string_agg(md5(n || '-' || m), '') FROM generate_series(1, 300) m)
         FROM generate_series(1, 100) n",
    )
    .await;
    site.configure("[rules.tickets]\ntable = 'ticket'\nwhere = 'true'");
    site.run().await;
    // The middle of the file is the column `body`, and whoever reads that will notice.
    let file = &site.parquet_files("ticket")[0];
    let mut bytes = std::fs::read(file).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    site.replace_file(file, Some(&bytes));
    site.rowvault(&["search", "tickets", "--query", "subjectLIKEnothing"]).await.exits(0);
    for query in ["bodyLIKEnothing", "subject=subject 7"] {
        assert_contains(site.rowvault(&["search", "tickets", "--query", query]).await.exits(1).stderr, "checksum");
    }
}

async fn a_wholly_due_file_is_dropped_unread(site: Site) {
    site.helpdesk(12).await;
    site.execute("UPDATE ticket SET closed_at = '2999-01-01' WHERE id > 8").await;
    site.configure(&in_chunks_of(4));
    site.run().await;
    requests(&site);
    assert_eq!(site.rowvault(&["destroy", "--yes", "--json"]).await.exits(0).json()["total"]["moved"], 8);
    let seen = requests(&site);
    assert!(seen.iter().all(|request| !(request.starts_with("GET") && request.contains(".parquet"))), "{seen:#?}");
    assert_eq!(site.archived_ids("ticket").await, [9, 10, 11, 12]);
    assert_settled(&site).await;
}

async fn every_write_asks_for_the_configured_encryption(site: Site) {
    site.helpdesk(2).await;
    site.configure(CLOSED_TICKETS);
    let config = std::fs::read_to_string(site.path("rowvault.toml")).unwrap();
    std::fs::write(site.path("rowvault.toml"), config + "server_side_encryption = 'AES256'\n").unwrap();
    site.run().await;
    let mut writes = requests(&site);
    writes.retain(|request| request.starts_with("PUT") || request.starts_with("COPY"));
    assert!(writes.len() >= 5 && writes.iter().all(|request| request.ends_with("AES256")), "{writes:#?}");
}

async fn the_demo_suggests_a_query_that_duckdb_answers(site: Site) {
    let folder = site.path("it's a demo");
    let demo = site.rowvault(&["demo", folder.to_str().unwrap(), "--store", "parquet", "--json"]).await.exits(0).json();
    let by_year = duckdb(demo["duckdb"].as_str().unwrap().trim_end_matches(';'));
    let tickets: u64 = by_year.iter().map(|row| row.split_once('|').unwrap().1.parse::<u64>().unwrap()).sum();
    assert!(by_year.len() > 1 && demo["total"]["moved"] == tickets, "{by_year:?}");
}
