//! What each release has stored still opens: the catalog, `ar_` tables, Parquet files, the ledger and a built plugin.
//!
//! `tests/fixtures/<version>/` has one small archive for each database. `tests/fixtures/write` writes this version's.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rowvault::ReasonCode::{Held, Plugin, Restored};
use rowvault::Selection::All;
use rowvault::{AuditFilter, RunOptions};

use crate::support::*;

suite!(every_fixture_is_searched_verified_and_restored);

/// Every fixture was made from these rows, so they never change.
const HELPDESK: &str = "
    CREATE TABLE ticket (id INTEGER PRIMARY KEY, subject VARCHAR(40), cost DECIMAL(9, 2), closed_at {timestamp});
    CREATE TABLE task (id INTEGER PRIMARY KEY, ticket_id INTEGER, state VARCHAR(9),
        FOREIGN KEY (ticket_id) REFERENCES ticket (id) ON DELETE CASCADE);
    CREATE TABLE asset (id INTEGER PRIMARY KEY, name VARCHAR(9), ticket_id INTEGER,
        FOREIGN KEY (ticket_id) REFERENCES ticket (id) ON DELETE SET NULL);
    INSERT INTO ticket SELECT n, 'Zoë''s no. ' || n, n * 1.25, '2020-01-15 12:00:00.5' FROM {numbers 7};
    UPDATE ticket SET subject = NULL, closed_at = NULL WHERE id IN (3, 6);
    INSERT INTO task SELECT id, id, CASE WHEN id = 7 THEN 'open' ELSE 'done' END FROM ticket;
    INSERT INTO asset SELECT id, 'pc ' || id, id FROM ticket";

/// Each rule with its store, and the first of the three tickets that it archives.
const RULES: [(&str, &str, i64); 2] = [("tables", "table", 1), ("files", "file:archive", 4)];

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures")
}

fn folder_name(site: &Site) -> &'static str {
    site.database.pick("sqlite", "postgres", "mariadb")
}

/// PostgreSQL's fixture has the ledger of a cluster, and SQLite's that of a state folder.
fn configure(site: &Site) {
    let state = if site.database == Database::Postgres { &site.url } else { "state" };
    let rule = |(name, store, first): (&str, &str, i64)| {
        format!(
            "[rules.{name}]\ntable = 'ticket'\nwhere = 'id BETWEEN {first} AND {}'\nstore = '{store}'
             select = [{{ plugin = 'tasks-closed', closed = ['done'] }}]
             retention = {{ for = '1y', from = 'closed_at' }}\n",
            if first == 1 { 3 } else { 7 }
        )
    };
    let rules: String = RULES.map(rule).concat();
    site.configure(&format!("state = '{state}'\n[plugins.tasks-closed]\npath = 'plugin.wasm'\n{rules}"));
}

async fn every_fixture_is_searched_verified_and_restored(site: Site) {
    site.execute(HELPDESK).await;
    let original = site.dump().await;
    configure(&site);
    if std::env::var_os("ROWVAULT_TEST_WRITE_FIXTURES").is_some() {
        write(&site, &fixtures().join(env!("CARGO_PKG_VERSION"))).await;
    }

    let versions = fs::read_dir(fixtures()).unwrap().map(|entry| entry.unwrap().path());
    let versions: Vec<PathBuf> = versions.filter(|path| path.is_dir()).collect();
    assert!(!versions.is_empty());
    for version in versions {
        load(&site, &version).await;
        open(&site).await;
        assert_eq!(site.dump().await, original, "{}", version.display());
    }
}

/// Of each rule's three records, the first is restored and the second is held.
async fn write(site: &Site, version: &Path) {
    fs::create_dir_all(version).unwrap();
    // The databases share this file, and are written at the same time.
    fs::copy(sample_plugin("tasks-closed"), version.join(&site.name)).unwrap();
    fs::rename(version.join(&site.name), version.join("plugin.wasm")).unwrap();
    fs::copy(sample_plugin("tasks-closed"), site.path("plugin.wasm")).unwrap();
    let archiver = site.open().await.acting_as("fixture");
    for (rule, _, first) in RULES {
        assert_eq!(archiver.archive_by(rule).await.moved, 3);
        archiver.restored(rule, by_key(first)).await;
        archiver.hold(rule, "task", by_query(&format!("ticket_id={}^state=done", first + 1))).await;
    }
    drop(archiver);

    let folder = version.join(folder_name(site));
    fs::remove_dir_all(&folder).ok();
    copy(&site.path("archive"), &folder.join("archive"));
    if site.database == Database::Sqlite {
        for part in ["state/ledger/sled", "state/ledger/snapshots"] {
            copy(&site.path(part), &folder.join(part));
        }
    }
    fs::write(folder.join("database.sql"), as_sql(site).await).unwrap();
    let deed = folder.join("archive/_rowvault.json");
    let mut owner: serde_json::Value = serde_json::from_slice(&fs::read(&deed).unwrap()).unwrap();
    owner["database"] = "the one that wrote this fixture".into();
    fs::write(deed, owner.to_string()).unwrap();
}

async fn load(site: &Site, version: &Path) {
    let folder = version.join(folder_name(site));
    let mut sql = fs::read_to_string(folder.join("database.sql")).unwrap();
    if site.database == Database::Mysql && !site.rows("SELECT VERSION()").await[0].contains("MariaDB") {
        sql = sql.replace("utf8mb4_nopad_bin", "utf8mb4_0900_bin");
    }
    let mut connection = site.connect().await;
    connection.execute(site.database.pick("PRAGMA foreign_keys = OFF", "", "SET foreign_key_checks = 0")).await;
    for table in site.tables().await {
        connection.execute(&format!("DROP TABLE {table} {}", site.database.pick("", "CASCADE", ""))).await;
    }
    connection.execute(&sql).await;
    for part in ["archive", "state"] {
        fs::remove_dir_all(site.path(part)).ok();
        copy(&folder.join(part), &site.path(part));
    }
    fs::copy(version.join("plugin.wasm"), site.path("plugin.wasm")).unwrap();
}

async fn open(site: &Site) {
    let archiver = site.open().await;
    let runs = async || archiver.status().await.unwrap().runs.len();
    let stored_runs = site.database.pick(4, 4, 0);
    assert_eq!(runs().await, stored_runs);
    assert_eq!(archiver.log(&AuditFilter::default(), 100).await.unwrap().len(), 6);
    assert_eq!(archiver.adopt(None).await.unwrap(), ["file:archive"]);
    assert_eq!(site.rowvault(&["log", "--action", "adopt", "--json"]).await.exits(0).json()["count"], 1);
    let found = archiver.verify().await.unwrap();
    assert!(found.differences.is_empty() && (found.records, found.files) == (4, 2), "{found:#?}");

    // A ledger that cannot be read is made again without a word, so its runs must outlast a further one.
    fs::remove_dir_all(site.path("state/ledger/snapshots")).ok();
    let again = completed(archiver.run(&[], &RunOptions::default()).await.unwrap());
    assert_eq!([Restored, Plugin].map(|code| counted(&again.kept, code, "")), [2, 1]);
    assert_eq!(runs().await, stored_runs + 1);

    let due = archiver.preview_destroy(&rowvault::Destruction::default()).await.unwrap().total();
    assert_eq!((due.moved, counted(&due.kept, Held, "")), (0, 2));
    for (rule, _, first) in RULES {
        assert_eq!(archiver.found_ids(rule, Some("task"), All).await, [first + 1, first + 2]);
        assert_eq!(archiver.found_ids(rule, None, by_query("subjectLIKEzoë")).await, [first + 1]);
        assert_eq!(archiver.restored(rule, All).await.moved, 2);
    }
    archiver.assert_verified().await;
}

/// Statements that make the whole database again.
async fn as_sql(site: &Site) -> String {
    if site.database == Database::Postgres {
        let programs = site.rows("SELECT setting FROM pg_config WHERE name = 'BINDIR'").await.remove(0);
        let mut command = Command::new(format!("{programs}/pg_dump"));
        let dump = Process::start(command.args(["--inserts", "--no-owner", "--no-acl", &site.url])).wait().await;
        let noise =
            |line: &str| ["--", "\\", "SET ", "SELECT pg_catalog.set_config"].iter().any(|it| line.starts_with(it));
        let lines = dump.exits(0).stdout;
        return lines.lines().filter(|line| !line.is_empty() && !noise(line)).map(|line| format!("{line}\n")).collect();
    }
    let mut statements = Vec::new();
    for table in site.tables().await {
        let columns = if site.database == Database::Sqlite {
            let definitions = format!("SELECT sql FROM sqlite_schema WHERE tbl_name = '{table}' AND sql NOT NULL");
            statements.extend(site.rows(&definitions).await);
            format!("SELECT name FROM pragma_table_info('{table}')")
        } else {
            statements.push(site.rows(&format!("SHOW CREATE TABLE {table}")).await[0][table.len() + 1..].to_owned());
            format!(
                "SELECT column_name FROM information_schema.columns
                 WHERE table_schema = database() AND table_name = '{table}' ORDER BY ordinal_position"
            )
        };
        let values: Vec<_> = site.rows(&columns).await.iter().map(|name| format!("quote({})", quote(name))).collect();
        let rows = site.rows(&format!("SELECT {} FROM {table}", values.join(" || ', ' || "))).await;
        statements.extend(rows.iter().map(|row| format!("INSERT INTO {table} VALUES ({row})")));
    }
    statements.join(";\n") + ";\n"
}

/// Copies the files below `from`, if it exists.
fn copy(from: &Path, to: &Path) {
    for entry in fs::read_dir(from).into_iter().flatten().map(Result::unwrap) {
        if entry.path().is_dir() {
            copy(&entry.path(), &to.join(entry.file_name()));
        } else {
            fs::create_dir_all(to).unwrap();
            fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}
