//! The producer, the consumers and the watchdog, as each property shapes them.

use crate::support::*;

suite!(a_record_moves_whole_and_the_others_stay_as_they_were);

async fn a_record_moves_whole_and_the_others_stay_as_they_were(site: Site) {
    site.helpdesk(10).await;
    site.execute("UPDATE ticket SET state = 'open' WHERE id > 2").await;
    site.configure(CLOSED_TICKETS);
    let before = site.dump().await;
    site.assert_archived(10, |_| false).await;

    assert_eq!(site.run().await.total().moved, 2);

    site.assert_archived(10, |id| id <= 2).await;
    assert_eq!(site.archived("ticket", "id, email").await, ["1|user1@example.com", "2|user2@example.com"]);
    assert!(site.dump().await.iter().all(|row| before.contains(row)));
}
