//! A small helpdesk.

use super::{Connection, Site};

/// The rule `tickets`, which takes closed tickets with their comments. Keys that follow it belong to the rule.
pub const CLOSED_TICKETS: &str = r#"
[rules.tickets]
table = "ticket"
where = "state = 'closed'"
related = [{ table = "comment", column = "ticket_id", action = "archive" }]
"#;

impl Site {
    /// Tickets 1 to `tickets`, all closed on 15 January 2020. Ticket `n` has the comments `2n - 1` and `2n`.
    pub async fn helpdesk(&self, tickets: i64) {
        self.execute(&format!(
            "CREATE TABLE ticket (
                 id INTEGER PRIMARY KEY, state VARCHAR(20) NOT NULL, priority INTEGER, subject VARCHAR(200),
                 email VARCHAR(200), closed_at {{timestamp}});
             CREATE TABLE comment (
                 id INTEGER PRIMARY KEY, ticket_id INTEGER NOT NULL, author VARCHAR(200), body TEXT,
                 FOREIGN KEY (ticket_id) REFERENCES ticket (id));
             CREATE INDEX comment_ticket ON comment (ticket_id);
             INSERT INTO ticket
                 SELECT n, 'closed', 1 + n % 5, 'subject ' || n, 'user' || n || '@example.com', '2020-01-15 12:00:00'
                 FROM {{numbers {tickets}}};
             INSERT INTO comment SELECT 2 * id - 1, id, email, 'question ' || id FROM ticket;
             INSERT INTO comment SELECT 2 * id, id, 'agent@example.com', 'answer ' || id FROM ticket"
        ))
        .await;
    }

    /// Lets the configured rule make its archive, with no ticket to move yet.
    pub async fn prepare_archive(&self) {
        self.execute("UPDATE ticket SET state = 'open'").await;
        assert_eq!(self.run().await.total().moved, 0);
        self.execute("UPDATE ticket SET state = 'closed'").await;
    }

    /// Others can read `table` but not change it, until the connection is dropped.
    pub async fn lock_against_writes(&self, table: &str) -> Connection {
        let lock =
            self.database.pick("BEGIN IMMEDIATE", "BEGIN; LOCK TABLE {} IN EXCLUSIVE MODE", "LOCK TABLES {} READ");
        let mut connection = self.connect().await;
        connection.execute(&lock.replace("{}", table)).await;
        connection
    }

    /// Of `helpdesk(tickets)`, exactly the records that `is_archived` are archived, whole and once, and the rest live.
    pub async fn assert_archived(&self, tickets: i64, is_archived: impl Fn(i64) -> bool) {
        let (archived, live): (Vec<_>, Vec<_>) = (1..=tickets).partition(|&id| is_archived(id));
        let comments = |tickets: &[i64]| tickets.iter().flat_map(|id| [2 * id - 1, 2 * id]).collect::<Vec<_>>();
        assert_eq!(self.archived_ids("ticket").await, archived, "archived tickets");
        assert_eq!(self.archived_ids("comment").await, comments(&archived), "archived comments");
        assert_eq!(self.live_ids("ticket").await, live, "live tickets");
        assert_eq!(self.live_ids("comment").await, comments(&live), "live comments");
    }
}
