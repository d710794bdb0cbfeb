//! Records go when their retention has ended, no sooner, and leave nothing behind.

use std::path::Path;

use rowvault::ReasonCode::{Plugin, PluginFailed};
use rowvault::Selection::All;
use rowvault::{Archiver, Destruction, RunOptions};

use crate::support::*;

suite!(every_store:
    retention_counts_from_a_column_and_null_is_never_due,
    retention_counts_from_archiving_by_default,
    retention_reads_times_in_the_zone_that_age_reads_them_in,
    retention_counts_from_epochs_and_from_text_in_a_format,
    a_slip_from_years_to_days_destroys_nothing_until_shorten,
    retention_follows_a_renamed_column,
    a_preview_counts_and_changes_nothing,
    retain_keeps_matching_records_longer,
    a_plugin_that_fails_keeps_its_record,
    a_destroyed_record_leaves_no_trace,
    a_destroyed_row_leaves_no_key_in_a_cleared_link,
);
suite!(
    a_rule_without_retention_keeps_its_records_for_ever,
    a_longer_retention_applies_at_once,
    the_log_says_when_a_retention_was_set_aside,
    a_purge_keeps_no_archive_and_asks_on_destroy,
    a_purged_record_leaves_no_trace,
);
suite!([sqlite, mysql] x [table, parquet]: a_date_that_cannot_be_read_is_never_due);
suite!([sqlite]: a_log_that_could_not_be_emptied_is_reported_and_emptied_next_time);

const FIVE_YEARS: &str = "retention = { for = '5y', from = 'closed_at' }\n";

async fn with(site: &Site, settings: &str) -> Archiver {
    site.configure(&format!("{CLOSED_TICKETS}{settings}"));
    site.open().await
}

async fn archived_with(site: &Site, settings: &str) -> Archiver {
    let archiver = with(site, settings).await;
    archiver.archive_by("tickets").await;
    archiver
}

async fn close(site: &Site, id: i64, days_ago: i64) {
    let time = jiff::Timestamp::now() - std::time::Duration::from_secs(86_400 * days_ago as u64);
    site.execute(&format!("UPDATE ticket SET closed_at = '{}' WHERE id = {id}", time.strftime("%F %T"))).await;
}

async fn retention_counts_from_a_column_and_null_is_never_due(site: Site) {
    site.helpdesk(4).await;
    close(&site, 2, 5 * 365 + 3).await;
    close(&site, 3, 5 * 365 - 1).await;
    site.execute("UPDATE ticket SET closed_at = NULL WHERE id = 4").await;
    let archiver = archived_with(&site, FIVE_YEARS).await;

    let tally = completed(archiver.destroy_due().await);

    assert_eq!((tally.moved, tally.rows["comment"]), (2, 4));
    assert_eq!((site.archived_ids("ticket").await, site.archived_ids("comment").await), (vec![3, 4], vec![5, 6, 7, 8]));
    archiver.assert_verified().await;
}

async fn retention_reads_times_in_the_zone_that_age_reads_them_in(site: Site) {
    // Taken for UTC, the times would be ten hours older in the first, and fourteen younger in the second.
    for (n, zone) in ["Pacific/Honolulu", "Pacific/Kiritimati"].into_iter().enumerate() {
        let now = jiff::Timestamp::now().to_zoned_datetime(jiff::tz::TimeZone::get(zone).unwrap());
        let ago = |hours| now.saturating_sub(jiff::SignedDuration::from_hours(hours)).strftime("%F %T");
        site.execute(&format!(
            "CREATE TABLE t{n} (id INTEGER PRIMARY KEY, at {{timestamp}}); INSERT INTO t{n} VALUES (1, '{}'), (2, '{}')",
            ago(49),
            ago(47),
        ))
        .await;
        site.configure(&format!(
            "[rules.r{n}]\ntable = 't{n}'\nretention = {{ for = '2d', from = 'at' }}
             select = [{{ plugin = 'age', column = 'at', older_than = '1d', timezone = '{zone}' }}]"
        ));
        assert_eq!(site.run().await.total().moved, 2);

        completed(site.open().await.destroy_due().await);

        assert_eq!(site.archived_ids(&format!("t{n}")).await, [2], "{zone}");
    }
}

async fn retention_counts_from_epochs_and_from_text_in_a_format(site: Site) {
    // Of each: 2001, 2020, the far future, and something that is no time in that format.
    let cases = [
        ("BIGINT", "unix", ["1000000000", "1600000000", "4000000000", "0"]),
        ("BIGINT", "unix_ms", ["1000000000000", "1600000000000", "4000000000000", "1600000000"]),
        ("VARCHAR(20)", "unix", ["'1000000000'", "'1600000000'", "'4000000000'", "'never'"]),
        ("VARCHAR(20)", "%d/%m/%Y", ["'31/01/2001'", "'15/01/2020'", "'01/01/2096'", "'5/5/25'"]),
    ];
    for (n, (kind, format, [a, b, c, d])) in cases.into_iter().enumerate() {
        site.execute(&format!(
            "CREATE TABLE t{n} (id INTEGER PRIMARY KEY, at {kind});
             INSERT INTO t{n} VALUES (1, {a}), (2, {b}), (3, {c}), (4, {d}), (5, NULL)"
        ))
        .await;
        let retain = "on_destroy = [{ plugin = 'retain', query = 'id>0', for = '20y' }]";
        let rule =
            format!("[rules.r{n}]\ntable = 't{n}'\nwhere = 'id > 0'\n{retain}\nretention = {{ for = '1y', from = 'at'");
        site.configure(&format!("{rule}, format = '{format}' }}"));
        site.run().await;
        site.configure(&format!(
            "{rule} }}\nselect = [{{ plugin = 'age', column = 'AT', older_than = '1d', format = '{format}' }}]"
        ));

        let report = site.open().await.destroy_due().await;

        assert_contains(&report.rules[0].warnings[0], "1 records are never due");
        assert_eq!(by_code(&completed(report).kept), [(Plugin, 1)], "{format}");
        assert_eq!(site.archived_ids(&format!("t{n}")).await, [2, 3, 4, 5], "{format}");
    }
}

async fn the_log_says_when_a_retention_was_set_aside(site: Site) {
    site.helpdesk(3).await;
    let archiver = archived_with(&site, FIVE_YEARS).await;
    archiver.erased(erasure(by_key(1))).await;
    archiver.erased(rowvault::Erasure { override_retention: true, ..erasure(by_key(2)) }).await;
    archiver.destroy(&Destruction { shorten: true, ..Destruction::default() }, &RunOptions::default()).await.unwrap();

    let log = archiver.log(&rowvault::AuditFilter::default(), 10).await.unwrap();

    let options: Vec<_> = log.iter().map(|entry| entry.option.as_deref()).collect();
    assert_eq!(options, [None, None, Some("override-retention"), Some("shorten")]);
}

async fn a_date_that_cannot_be_read_is_never_due(site: Site) {
    site.helpdesk(2).await;
    site.execute(site.database.type_setup()).await;
    site.execute("UPDATE ticket SET closed_at = '0000-00-00 00:00:00' WHERE id = 2").await;

    let report = archived_with(&site, FIVE_YEARS).await.destroy_due().await;

    assert_eq!(site.archived_ids("ticket").await, [2]);
    assert_contains(&report.rules[0].warnings[0], "1 records are never due");
}

async fn retention_counts_from_archiving_by_default(site: Site) {
    site.helpdesk(3).await;
    site.execute("UPDATE ticket SET state = 'open' WHERE id > 1").await;
    let archiver = archived_with(&site, "retention = '1y'").await;
    for id in [2, 3] {
        site.execute(&format!("UPDATE ticket SET state = 'closed' WHERE id = {id}")).await;
        archiver.archive_by("tickets").await;
    }
    assert_eq!(completed(archiver.destroy_due().await).moved, 0);

    let [first, _, last] = site.live_ids("rowvault_batch").await[..] else { panic!("expected three batches") };
    let age = "UPDATE rowvault_batch SET archived_at = '2020-01-01T00:00:00.000000Z'";
    site.execute(&format!("{age} WHERE id IN ({first}, {last})")).await;
    completed(archiver.destroy_due().await);

    assert_eq!(site.archived_ids("ticket").await, [2]);
}

async fn a_rule_without_retention_keeps_its_records_for_ever(site: Site) {
    site.helpdesk(2).await;
    archived_with(&site, FIVE_YEARS).await;
    let request = Destruction { rules: vec!["tickets".to_owned()], shorten: true };

    let report = with(&site, "").await.destroy(&request, &RunOptions::default()).await.unwrap();

    assert_contains(&report.rules[0].warnings[0], "no retention");
    site.assert_archived(2, |_| true).await;
}

async fn a_slip_from_years_to_days_destroys_nothing_until_shorten(site: Site) {
    site.helpdesk(2).await;
    close(&site, 1, 30).await;
    close(&site, 2, 3).await;
    archived_with(&site, "retention = { for = '7y', from = 'closed_at' }").await;
    let archiver = with(&site, "retention = { for = '7d', from = 'closed_at' }").await;

    let report = archiver.destroy_due().await;
    assert_contains(&report.rules[0].warnings[0], "retention of 7y, which holds until `destroy --shorten`");
    site.assert_archived(2, |_| true).await;

    let shorten = Destruction { shorten: true, ..Destruction::default() };
    completed(archiver.destroy(&shorten, &RunOptions::default()).await.unwrap());
    assert_eq!(site.archived_ids("ticket").await, [2]);
}

async fn a_longer_retention_applies_at_once(site: Site) {
    site.helpdesk(2).await;
    archived_with(&site, FIVE_YEARS).await;

    completed(with(&site, "retention = { for = '500y', from = 'closed_at' }").await.destroy_due().await);

    site.assert_archived(2, |_| true).await;
}

async fn retention_follows_a_renamed_column(site: Site) {
    site.helpdesk(2).await;
    close(&site, 2, 1).await;
    archived_with(&site, FIVE_YEARS).await;
    site.execute("ALTER TABLE ticket RENAME COLUMN closed_at TO ended_at").await;
    let retention = FIVE_YEARS.replace("closed_at", "ended_at");

    assert_eq!(with(&site, &retention).await.destroy_due().await.total().moved, 0);
    let renamed = format!("{retention}renamed_columns = {{ 'ticket.closed_at' = 'ended_at' }}");
    completed(with(&site, &renamed).await.destroy_due().await);

    assert_eq!(site.archived_ids("ticket").await, [2]);
}

async fn a_preview_counts_and_changes_nothing(site: Site) {
    site.helpdesk(3).await;
    let archiver = archived_with(&site, FIVE_YEARS).await;
    archiver.hold("audit", "ticket", by_key(2)).await;
    let before = everything(&site).await;

    let preview = completed(archiver.preview_destroy(&Destruction::default()).await.unwrap());

    assert_eq!(everything(&site).await, before);
    assert_eq!((preview.moved, preview.kept_records()), (2, 1));
    assert_eq!(preview, completed(archiver.destroy_due().await));
}

async fn retain_keeps_matching_records_longer(site: Site) {
    site.helpdesk(4).await;
    let hooks = "on_destroy = [{ plugin = 'retain', query = 'priority=2', for = '500y' },
                               { plugin = 'retain', query = 'priority=3', for = '6y' }]";
    site.execute("UPDATE ticket SET closed_at = '2001-01-01 00:00:00'; UPDATE ticket SET priority = 3 WHERE id = 3")
        .await;
    close(&site, 3, 5 * 365 + 100).await;

    let tally = completed(archived_with(&site, &format!("{FIVE_YEARS}{hooks}")).await.destroy_due().await);

    assert_eq!(by_code(&tally.kept), [(Plugin, 1), (Plugin, 1)]);
    assert_eq!(site.archived_ids("ticket").await, [1, 3]);
}

async fn a_plugin_that_fails_keeps_its_record(site: Site) {
    site.helpdesk(5).await;
    let hook =
        "on_destroy = [{ plugin = 'scripted', table = 'comment', column = 'id', keep = [1], fail = [4], trap = [7] }]
                [plugins.scripted]\npath = '{sample scripted}'";

    let tally = archived_with(&site, &format!("{FIVE_YEARS}{hook}")).await.destroy_due().await.total();

    assert_eq!((tally.moved, by_code(&tally.kept)), (2, vec![(Plugin, 1)]));
    assert_eq!(by_code(&tally.failed), [(PluginFailed, 1), (PluginFailed, 1)]);
    assert_eq!(site.archived_ids("comment").await, [1, 2, 3, 4, 7, 8]);
}

async fn a_purge_keeps_no_archive_and_asks_on_destroy(site: Site) {
    site.helpdesk(3).await;
    site.configure(&format!(
        "{}purge = true\non_destroy = [{{ plugin = 'scripted', column = 'id', keep = [2] }}]
         [plugins.scripted]\npath = '{{sample scripted}}'",
        CLOSED_TICKETS.replace("\"archive\"", "\"delete\"")
    ));

    let tally = site.run().await.total();

    assert_eq!((tally.moved, tally.deleted["comment"], by_code(&tally.kept)), (2, 4, vec![(Plugin, 1)]));
    assert_eq!((site.live_ids("ticket").await, site.live_ids("comment").await), (vec![2], vec![3, 4]));
    assert!(site.archived_ids("ticket").await.is_empty());
}

const MARKER: &str = "zq7marker";

/// Two people, of whom one has the marker in a key and in values, short and long. A device points at each.
async fn people(site: &Site) {
    let long = format!("{MARKER}-note ").repeat(2000);
    site.execute(&format!(
        "{}
         CREATE TABLE person (login VARCHAR(40) NOT NULL PRIMARY KEY, name VARCHAR(40), left_at {{timestamp}});
         CREATE TABLE note (id INTEGER PRIMARY KEY, login VARCHAR(40), body TEXT,
             FOREIGN KEY (login) REFERENCES person (login) ON DELETE CASCADE);
         CREATE TABLE device (id INTEGER PRIMARY KEY, login VARCHAR(40),
             FOREIGN KEY (login) REFERENCES person (login) ON DELETE SET NULL);
         INSERT INTO person VALUES ('{MARKER}-key', '{MARKER}-name', '2001-01-01'), ('other', 'other', NULL);
         INSERT INTO note VALUES (1, '{MARKER}-key', '{long}'), (2, 'other', 'other');
         INSERT INTO device VALUES (1, '{MARKER}-key'), (2, 'other')",
        site.database.pick("PRAGMA journal_mode = WAL; PRAGMA secure_delete = ON;", "", "")
    ))
    .await;
}

const PEOPLE: &str =
    "[rules.people]\ntable = 'person'\nwhere = 'name IS NOT NULL'\nretention = { for = '5y', from = 'left_at' }\n";

/// Every row of every table, rowvault's too.
async fn everything(site: &Site) -> Vec<String> {
    let (mut connection, mut rows) = (site.connect().await, Vec::new());
    for table in site.tables().await {
        rows.extend(connection.dump(&table).await);
    }
    rows
}

/// The rows and files that have the marker. The folder holds the ledger, and any SQLite database.
async fn traces(site: &Site) -> Vec<String> {
    fn search(folder: &Path, found: &mut Vec<String>) {
        for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                search(&path, found);
            } else if String::from_utf8_lossy(&std::fs::read(&path).unwrap_or_default()).contains(MARKER) {
                found.push(path.display().to_string());
            }
        }
    }
    let mut found = everything(site).await;
    found.retain(|row| row.contains(MARKER));
    found.iter_mut().for_each(|row| row.truncate(200));
    search(site.folder(), &mut found);
    found
}

async fn a_destroyed_record_leaves_no_trace(site: Site) {
    people(&site).await;
    site.configure(&format!("{PEOPLE}rearchive_after = '1ms'"));
    let archiver = site.open().await;
    archiver.archive_by("people").await;
    archiver.restored("people", by_key(format!("{MARKER}-key"))).await;
    until("it is archived again", async || archiver.archive_by("people").await.moved == 1).await;
    // A database's message about a conflict quotes the key.
    site.execute(&format!("INSERT INTO person (login) VALUES ('{MARKER}-key')")).await;
    assert_eq!(archiver.try_restore("people", by_key(format!("{MARKER}-key"))).await.total().failed_records(), 1);
    site.execute("DELETE FROM person").await;
    assert!(traces(&site).await.iter().any(|place| place.contains(".rowvault")));

    assert_eq!(completed(archiver.destroy_due().await).moved, 1);

    assert_eq!(traces(&site).await, [""; 0]);
    assert_eq!(archiver.restored("people", All).await.links["device"], 1);
}

async fn a_purged_record_leaves_no_trace(site: Site) {
    people(&site).await;
    site.configure(
        "[rules.people]\ntable = 'person'\nwhere = 'left_at IS NOT NULL'\npurge = true
         related = [{ table = 'note', column = 'login', action = 'delete' }]",
    );

    assert_eq!(site.run().await.total().moved, 1);

    assert_eq!(traces(&site).await, [""; 0]);
}

async fn a_destroyed_row_leaves_no_key_in_a_cleared_link(site: Site) {
    people(&site).await;
    site.helpdesk(1).await;
    site.execute("ALTER TABLE person ADD COLUMN ticket_id INTEGER; UPDATE person SET ticket_id = 1").await;
    let clear = r#"}, { table = "person", column = "ticket_id", action = "clear" }]"#;
    site.configure(&format!("{}{PEOPLE}", CLOSED_TICKETS.replace("}]", clear)));
    let archiver = site.open().await;
    archiver.archive_by("tickets").await;
    archiver.archive_by("people").await;

    assert_eq!(completed(archiver.destroy_due().await).moved, 1);

    assert_eq!(traces(&site).await, [""; 0]);
    archiver.restored("people", All).await;
    archiver.restored("tickets", All).await;
    assert_eq!(site.rows("SELECT login, ticket_id FROM person").await, ["other|1"]);
}

async fn a_log_that_could_not_be_emptied_is_reported_and_emptied_next_time(site: Site) {
    people(&site).await;
    site.configure(&format!("{PEOPLE}[limits]\nlock_timeout = '100ms'"));
    let archiver = site.open().await;
    archiver.archive_by("people").await;
    let mut reader = site.connect().await;
    reader.execute("BEGIN").await;
    reader.int("SELECT count(*) FROM device").await;

    let report = archiver.destroy_due().await;
    assert_eq!(report.total().moved, 1);
    assert_contains(report.rules[0].error.as_ref().unwrap(), "write-ahead log");

    reader.execute("COMMIT").await;
    assert_eq!(completed(archiver.destroy_due().await).moved, 0);
    assert_eq!(traces(&site).await, [""; 0]);
}
