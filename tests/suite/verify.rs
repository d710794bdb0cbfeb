//! The catalog's account of things: verify, the audit log, status and the format version.

use rowvault::DifferenceCode::{self, HoldWithoutTable, Missing, Orphaned, Unknown};
use rowvault::Selection::All;
use rowvault::{AuditFilter, ErrorKind, RunOptions};

use crate::support::*;

suite!(every_store:
    verify_names_an_orphaned_archive_until_a_rule_takes_it_over,
    rules_that_share_a_table_touch_only_their_own_records,
    status_counts_the_records_in_each_state,
);
suite!(
    verify_changes_nothing_where_nothing_was_archived,
    verify_names_a_hold_whose_table_is_gone,
    a_newer_catalog_is_refused,
    the_audit_log_tells_who_did_what_and_holds_no_values,
);
suite!([sqlite, postgres, mysql] x [table]: verify_finds_rows_that_were_removed_or_added);

async fn differences(site: &Site) -> Vec<(DifferenceCode, String)> {
    let found = site.open().await.verify().await.unwrap();
    found.differences.into_iter().map(|difference| (difference.code, difference.message)).collect()
}

#[track_caller]
fn assert_one(differences: &[(DifferenceCode, String)], code: DifferenceCode, message: &str) {
    assert!(differences.iter().any(|found| found.0 == code && found.1.contains(message)), "{differences:#?}");
}

async fn verify_changes_nothing_where_nothing_was_archived(site: Site) {
    site.helpdesk(1).await;
    site.configure(CLOSED_TICKETS);

    assert!(differences(&site).await.is_empty());
    assert_eq!(site.tables().await, ["comment", "ticket"]);
}

async fn verify_finds_rows_that_were_removed_or_added(site: Site) {
    site.helpdesk(3).await;
    site.configure(CLOSED_TICKETS);
    site.run().await;
    let found = site.open().await.verify().await.unwrap();
    assert_eq!((found.batches, found.records, found.rows, found.differences.len()), (1, 3, 9, 0));

    site.execute("DELETE FROM ar_comment WHERE id = 4").await;
    assert_one(&differences(&site).await, Missing, "5 rows of comment in its store and 6 in the catalog");

    let forge = "INSERT INTO ar_ticket (id, _rv_record, _rv_row, _rv_rule, _rv_layout, _rv_archived_at) VALUES";
    site.execute(&format!(
        "{forge} (8, 77000001, 0, 'tickets', 1, '2020-01-01'), (9, 5, 0, 'tickets', 99, '2020-01-01')"
    ))
    .await;
    assert_one(&differences(&site).await, Unknown, "batch 77 has 1 records");
    assert_one(&differences(&site).await, Unknown, "ar_ticket has 1 rows that the catalog does not know");

    site.execute("DROP TABLE ar_comment").await;
    assert_one(&differences(&site).await, Missing, "ar_comment is missing");
}

async fn verify_names_an_orphaned_archive_until_a_rule_takes_it_over(site: Site) {
    site.helpdesk(2).await;
    site.configure(CLOSED_TICKETS);
    site.run().await;
    let renamed = CLOSED_TICKETS.replace("rules.tickets", "rules.closed");

    site.configure(&renamed);
    assert_one(&differences(&site).await, Orphaned, "2 records were archived by the rule \"tickets\"");
    assert_eq!(site.open().await.restored("closed", All).await.moved, 0);

    site.configure(&format!("{renamed}renamed_from = 'tickets'"));
    assert!(differences(&site).await.is_empty());
    assert_eq!(site.open().await.restored("closed", All).await.moved, 2);
}

async fn rules_that_share_a_table_touch_only_their_own_records(site: Site) {
    site.helpdesk(4).await;
    site.execute("UPDATE ticket SET state = 'spam' WHERE id > 2").await;
    let spam = CLOSED_TICKETS.replace("rules.tickets", "rules.spam").replace("'closed'", "'spam'");
    site.configure(&format!("{CLOSED_TICKETS}{spam}retention = {{ for = '1d', from = 'closed_at' }}"));
    site.run().await;
    let archiver = site.open().await;

    assert_eq!(archiver.found_ids("spam", None, All).await, [3, 4]);
    assert_eq!(archiver.erased(erasure(by_key(3))).await.erased, 0);
    assert_eq!(archiver.restored("spam", by_query("idIN1,3")).await.moved, 1);
    assert_eq!(completed(archiver.destroy_due().await).moved, 1);

    assert_eq!((site.live_ids("ticket").await, site.archived_ids("comment").await), (vec![3], vec![1, 2, 3, 4]));
}

async fn verify_names_a_hold_whose_table_is_gone(site: Site) {
    site.helpdesk(1).await;
    site.configure(CLOSED_TICKETS);
    site.open().await.hold("suit", "comment", by_key(1)).await;

    site.execute("ALTER TABLE comment RENAME TO remark").await;

    assert_one(&differences(&site).await, HoldWithoutTable, "\"suit\"");
}

async fn a_newer_catalog_is_refused(site: Site) {
    site.helpdesk(2).await;
    site.configure(&CLOSED_TICKETS.replace("state = 'closed'", "id = 1"));
    site.run().await;
    site.execute("UPDATE rowvault_meta SET format = 2").await;
    site.configure(CLOSED_TICKETS);
    let (archiver, options) = (site.open().await, RunOptions::default());

    for error in [
        archiver.run(&[], &options).await.err(),
        archiver.restore("tickets", &rowvault::Restoration::Selected(All), &options).await.err(),
        archiver.erase(&erasure(by_key(1)), &options).await.err(),
        archiver.add_hold("suit", "ticket", &All, None).await.err(),
        archiver.verify().await.err(),
    ] {
        let error = error.unwrap();
        assert_eq!(error.kind(), ErrorKind::Refused);
        assert_contains(error.to_string(), "has format 2, and this rowvault knows formats up to 1");
    }
    site.assert_archived(2, |id| id == 1).await;
}

async fn the_audit_log_tells_who_did_what_and_holds_no_values(site: Site) {
    site.helpdesk(3).await;
    site.configure(&format!("{CLOSED_TICKETS}retention = {{ for = '1y', from = 'closed_at' }}"));
    let archiver = site.open().await.acting_as("operator");
    archiver.archive_by("tickets").await;
    archiver.hold("suit", "ticket", by_query("email=user2@example.com")).await;
    archiver.restored("tickets", by_key(2)).await;
    archiver.release_hold("suit", None).await.unwrap();
    let options = RunOptions { reason: Some("request 7".to_owned()), ..RunOptions::default() };
    let receipt = archiver.acting_as("officer").erase(&erasure(by_query("email=user1@example.com")), &options).await;
    archiver.destroy_due().await;

    let log = archiver.log(&AuditFilter::default(), 100).await.unwrap();
    let line = |entry: &rowvault::AuditEntry| {
        let subject = entry.subject.as_deref().unwrap();
        format!("{} {} {subject} {} {}", entry.actor, entry.action, entry.counts.records, entry.record_ids)
    };
    assert_eq!(
        log.iter().map(line).collect::<Vec<_>>(),
        [
            "operator archive tickets 3 1000001-1000003",
            "operator hold suit 0 ",
            "operator restore tickets 1 1000002",
            "operator release suit 0 ",
            "officer erase tickets 1 1000001",
            "operator destroy tickets 1 1000003",
        ]
    );
    assert_eq!((log[4].reason.as_deref(), log[4].counts.rows["comment"]), (Some("request 7"), 2));
    assert!(!site.rows("SELECT * FROM rowvault_audit").await.concat().contains("example.com"));

    let none = AuditFilter::default;
    for (filter, places) in [
        (AuditFilter { subject: Some("suit".to_owned()), ..none() }, &[1, 3][..]),
        (AuditFilter { action: Some("destroy".to_owned()), ..none() }, &[5]),
        (AuditFilter { actor: Some("officer".to_owned()), ..none() }, &[4]),
        (AuditFilter { run: Some(receipt.unwrap().report.run), ..none() }, &[4]),
        (AuditFilter { since: Some(log[2].time), until: Some(log[3].time), ..none() }, &[2, 3]),
        (AuditFilter { after: log[4].id, ..none() }, &[5]),
    ] {
        let found: Vec<i64> = archiver.log(&filter, 100).await.unwrap().iter().map(|entry| entry.id).collect();
        assert_eq!(found, Vec::from_iter(places.iter().map(|&place| log[place].id)), "{filter:?}");
    }
}

async fn status_counts_the_records_in_each_state(site: Site) {
    site.helpdesk(12).await;
    site.execute("UPDATE ticket SET closed_at = NULL WHERE id > 7").await;
    site.configure(&format!("{CLOSED_TICKETS}retention = {{ for = '1y', from = 'closed_at' }}"));
    let archiver = site.open().await;
    let counts = async || {
        let status = archiver.status().await.unwrap().rules.remove(0);
        assert_eq!(status.error, None);
        [status.backlog, status.archived, status.due, status.held, status.restored, status.destroyed]
    };
    assert_eq!(counts().await, [12, 0, 0, 0, 0, 0]);

    archiver.archive_by("tickets").await;
    archiver.restored("tickets", by_key(1)).await;
    archiver.erased(erasure(by_query("idIN2,3"))).await;
    archiver.hold("one", "ticket", by_query("idIN4,8")).await;
    archiver.hold("other", "comment", by_query("ticket_idIN8,9")).await;

    assert_eq!(counts().await, [1, 9, 4, 3, 1, 2]);
}
