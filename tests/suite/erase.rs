//! An erasure destroys what matches, and accounts for all that it could not.

use rowvault::ReasonCode::{Orphaned, Undecidable};
use rowvault::{Archiver, Erasure, ErrorKind, RunOptions, Selection};

use crate::support::*;

suite!(every_store:
    a_record_is_erased_whole_before_it_is_due,
    the_receipt_counts_what_is_erased_held_retained_and_live,
    a_table_alone_is_erased_from_every_rule,
    an_erasure_on_a_masked_column_says_that_it_cannot_tell,
    matches_in_the_archive_of_a_rule_that_is_gone_are_reported,
);
suite!(a_request_that_could_erase_too_much_is_refused);
suite!([postgres]: erasing_by_the_name_of_a_partition_is_refused);

async fn archived_with(site: &Site, settings: &str) -> Archiver {
    site.configure(&format!("{CLOSED_TICKETS}{settings}"));
    site.run().await;
    site.open().await
}

fn everywhere(table: &str, query: &str) -> Erasure {
    Erasure { rules: Vec::new(), table: Some(table.to_owned()), ..erasure(by_query(query)) }
}

async fn a_record_is_erased_whole_before_it_is_due(site: Site) {
    site.helpdesk(3).await;
    let archiver = archived_with(&site, "retention = '100y'").await;
    assert_eq!(archiver.preview_erase(&erasure(by_key(1))).await.unwrap().erased, 1);
    site.assert_archived(3, |_| true).await;

    for (request, erased) in
        [(erasure(by_key(1)), 1), (erasure(by_key(1)), 0), (everywhere("comment", "body=answer 3"), 1)]
    {
        let receipt = archiver.erased(request).await;
        assert_eq!((receipt.erased, receipt.is_complete()), (erased, true));
    }

    assert_eq!((site.archived_ids("ticket").await, site.archived_ids("comment").await), (vec![2], vec![3, 4]));
    archiver.assert_verified().await;
}

async fn the_receipt_counts_what_is_erased_held_retained_and_live(site: Site) {
    site.helpdesk(5).await;
    site.execute("UPDATE ticket SET state = 'open' WHERE id = 4").await;
    let archiver = archived_with(&site, "on_destroy = [{ plugin = 'retain', query = 'id=3', for = '10y' }]").await;
    archiver.hold("suit", "ticket", by_key(2)).await;

    let receipt = archiver.erased(erasure(by_query("id<5"))).await;
    assert_eq!((receipt.erased, receipt.held, receipt.retained, receipt.still_live), (1, 1, 1, 1));
    assert!(!receipt.is_complete());

    let receipt = archiver.erased(Erasure { override_retention: true, ..erasure(by_query("id<5")) }).await;
    assert_eq!((receipt.erased, receipt.held, receipt.retained, receipt.still_live), (1, 1, 0, 1));
    assert_eq!((site.archived_ids("ticket").await, site.live_ids("ticket").await), (vec![2, 5], vec![4]));
}

async fn a_table_alone_is_erased_from_every_rule(site: Site) {
    site.helpdesk(3).await;
    site.execute("UPDATE ticket SET state = 'open' WHERE id = 1").await;
    let archiver = archived_with(&site, "[rules.comments]\ntable = 'comment'\nwhere = 'ticket_id = 1'").await;

    assert_eq!(archiver.erased(erasure(by_query("id=1"))).await.erased, 0);
    let receipt = archiver.erased(everywhere("comment", "idIN1,3")).await;

    assert_eq!((receipt.erased, receipt.is_complete()), (2, true));
    assert_eq!(site.archived_ids("comment").await, [2, 5, 6]);
}

async fn an_erasure_on_a_masked_column_says_that_it_cannot_tell(site: Site) {
    site.helpdesk(3).await;
    let archiver = archived_with(&site, "on_archive = [{ plugin = 'redact', columns = ['email'] }]").await;

    let receipt = archiver.erased(erasure(by_query("email=user1@example.com^ORid=3"))).await;

    assert_eq!((receipt.erased, by_code(&receipt.unresolved)), (1, vec![(Undecidable, 2)]));
    assert!(!receipt.is_complete());
    assert_eq!(site.archived_ids("ticket").await, [1, 2]);
}

async fn matches_in_the_archive_of_a_rule_that_is_gone_are_reported(site: Site) {
    site.helpdesk(2).await;
    archived_with(&site, "").await;
    site.configure(&CLOSED_TICKETS.replace("rules.tickets", "rules.other"));

    let receipt = site.open().await.erased(everywhere("ticket", "id=1")).await;

    assert_eq!((receipt.erased, by_code(&receipt.unresolved), receipt.is_complete()), (0, vec![(Orphaned, 1)], false));
}

async fn a_request_that_could_erase_too_much_is_refused(site: Site) {
    site.helpdesk(2).await;
    site.execute("UPDATE ticket SET email = NULL").await;
    let archiver = archived_with(&site, "").await;
    let nowhere = Erasure { rules: Vec::new(), ..erasure(by_key(1)) };
    let selections = [
        Selection::All,
        by_key(""),
        by_query(""),
        by_query("email="),
        by_query("email=NULL"),
        by_query("emailLIKE"),
        by_query("mail=a"),
    ];

    for request in selections.map(erasure).into_iter().chain([nowhere]) {
        let outcome = archiver.erase(&request, &RunOptions::default()).await;
        assert_eq!(outcome.err().map(|error| error.kind()), Some(ErrorKind::Config), "{request:?}");
    }
    site.assert_archived(2, |_| true).await;
}

async fn erasing_by_the_name_of_a_partition_is_refused(site: Site) {
    site.execute(
        "CREATE TABLE event (id int PRIMARY KEY) PARTITION BY RANGE (id);
         CREATE TABLE early PARTITION OF event FOR VALUES FROM (1) TO (2);
         CREATE TABLE late PARTITION OF event DEFAULT;
         INSERT INTO event VALUES (1), (2)",
    )
    .await;
    site.configure("[rules.events]\ntable = 'event'\nwhere = 'true'");
    site.run().await;

    let outcome = site.open().await.erase(&everywhere("early", "id>0"), &RunOptions::default()).await;

    assert_contains(outcome.unwrap_err().to_string(), "erase from event instead");
    assert_eq!(site.archived_ids("event").await, [1, 2]);
}
