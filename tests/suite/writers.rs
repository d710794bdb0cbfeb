//! The application keeps writing while rowvault runs.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use rowvault::CancellationToken;

use crate::support::*;

suite!(every_store: no_committed_write_is_lost);
suite!(no_committed_write_is_lost_while_a_plugin_judges);
suite!([sqlite]: a_slow_plugin_never_keeps_a_writer_out, a_record_that_changes_under_a_slow_plugin_is_judged_again);

const TICKETS: i64 = 300;

/// What the writer was told is committed: rows by table and id, as lines.
#[derive(Default)]
struct Committed(BTreeMap<(&'static str, i64), String>);

const COLUMNS: [(&str, &str); 3] =
    [("ticket", "id, state, subject"), ("comment", "id, ticket_id, body"), ("reaction", "id, comment_id")];

impl Committed {
    async fn read(&mut self, connection: &mut Connection, table: &'static str, test: &str) -> anyhow::Result<()> {
        let columns = COLUMNS.iter().find(|(name, _)| *name == table).unwrap().1;
        for row in connection.try_rows(&format!("SELECT {columns} FROM {table} WHERE {test}")).await? {
            self.0.insert((table, row.split('|').next().unwrap().parse()?), row);
        }
        Ok(())
    }
}

/// Writes next to the lowest closed tickets, which is where the run is at work.
async fn write(mut connection: Connection, stop: CancellationToken) -> (Committed, u32) {
    let (mut rng, mut committed, mut writes) = (Rng::with_seed(24), Committed::default(), 0);
    for n in 10_000.. {
        if stop.is_cancelled() {
            break;
        }
        let front = connection.ints("SELECT id FROM ticket WHERE state = 'closed' ORDER BY id LIMIT 20").await;
        let ticket = rng.choice(front).unwrap_or(1);
        let (comment, reopened) = (2 * ticket, rng.i64(1..=TICKETS));
        let (table, id, sql) = match rng.u8(..9) {
            0 => ("ticket", ticket, format!("UPDATE ticket SET subject = 'edit {n}' WHERE id = {ticket}")),
            1 => ("ticket", ticket, format!("UPDATE ticket SET state = 'open' WHERE id = {ticket}")),
            2 => ("ticket", reopened, format!("UPDATE ticket SET state = 'closed' WHERE id = {reopened}")),
            3 => ("ticket", n, format!("INSERT INTO ticket (id, state) VALUES ({n}, 'open')")),
            4 => ("comment", comment, format!("UPDATE comment SET body = 'edit {n}' WHERE id = {comment}")),
            5 => ("comment", comment, format!("UPDATE comment SET ticket_id = {ticket} + 3 WHERE id = {comment}")),
            6 => ("comment", n, format!("INSERT INTO comment (id, ticket_id, body) VALUES ({n}, {ticket}, 'late')")),
            _ => ("reaction", n, format!("INSERT INTO reaction VALUES ({n}, {comment})")),
        };
        let mut written = Committed::default();
        let transaction = async {
            connection.try_execute(&format!("{{begin}}; {sql}")).await?;
            written.read(&mut connection, table, &format!("id = {id} {{for update}}")).await?;
            connection.try_execute("COMMIT").await
        };
        match transaction.await {
            Ok(()) => {
                writes += written.0.len() as u32;
                committed.0.extend(written.0);
            }
            // Its parent has just been archived, or the server chose it to end a deadlock.
            Err(error) => {
                let cause = format!("{error:#}").to_lowercase();
                assert!(cause.contains("foreign key") || cause.contains("deadlock"), "{cause}");
                connection.execute("ROLLBACK").await;
            }
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    (committed, writes)
}

async fn race(site: Site, more: &str) {
    site.helpdesk(TICKETS).await;
    // The rule does not list it, and a row that the move missed would be cascaded away unnoticed.
    site.execute(
        "CREATE TABLE reaction (
             id INTEGER PRIMARY KEY, comment_id INTEGER NOT NULL,
             FOREIGN KEY (comment_id) REFERENCES comment (id) ON DELETE CASCADE);
         CREATE INDEX reaction_comment ON reaction (comment_id)",
    )
    .await;
    site.configure(&format!(
        "properties = {{ 'glide.db.archive.chunk_size' = 5 }}\nlimits = {{ max_rows_per_second = 400 }}\n{CLOSED_TICKETS}{more}"
    ));
    let (mut expected, mut connection) = (Committed::default(), site.connect().await);
    for (table, _) in COLUMNS {
        expected.read(&mut connection, table, "id > 0").await.unwrap();
    }

    let stop = CancellationToken::new();
    let mut running = site.start().await;
    running.until("it has begun", |seen| !seen.run.is_empty()).await;
    let writer = tokio::spawn(write(connection, stop.clone()));
    let report = running.completed().await;
    stop.cancel();
    let (committed, writes) = writer.await.unwrap();

    assert!(writes > 0, "the writer never got a turn");
    expected.0.extend(committed.0);
    for (table, columns) in COLUMNS {
        let mut found = site.rows(&format!("SELECT {columns} FROM {table}")).await;
        found.extend(site.archived(table, columns).await);
        found.sort_by_key(|row| row.split('|').next().unwrap().parse::<i64>().unwrap());
        let wanted: Vec<_> =
            expected.0.iter().filter(|((name, _), _)| *name == table).map(|(_, row)| row.clone()).collect();
        assert_eq!(found, wanted, "{table}");
    }
    let tickets = site.archived("ticket", "id, state").await;
    assert!(tickets.iter().all(|ticket| ticket.ends_with("|closed")), "a reopened ticket moved");
    assert_eq!(report.total().moved, tickets.len() as u64);
    for (child, link, parent) in [("comment", "ticket_id", "ticket"), ("reaction", "comment_id", "comment")] {
        let (links, parents) = (site.archived(child, link).await, site.archived(parent, "id").await);
        assert!(links.iter().all(|link| parents.contains(link)), "a {child} moved without its {parent}");
        assert_eq!(site.count(&format!("{child} WHERE {link} NOT IN (SELECT id FROM {parent})")).await, 0);
    }
}

async fn no_committed_write_is_lost(site: Site) {
    race(site, "").await;
}

async fn no_committed_write_is_lost_while_a_plugin_judges(site: Site) {
    let select = "select = [{ plugin = 'scripted', column = 'state', keep = ['open'], burn_ms = 5 }]";
    race(site, &format!("{select}\n[plugins.scripted]\npath = '{{sample scripted}}'")).await;
}

fn slow_plugin(site: &Site, milliseconds: u32) {
    site.configure(&format!(
        "{CLOSED_TICKETS}on_archive = [
           {{ plugin = 'scripted', column = 'subject', keep = ['keep me'], burn_ms = {milliseconds} }},
         ]
         [plugins.scripted]
         path = '{{sample scripted}}'
         timeout = '1min'"
    ));
}

async fn a_slow_plugin_never_keeps_a_writer_out(site: Site) {
    site.helpdesk(3).await;
    slow_plugin(&site, 6000);
    let mut writer = site.connect().await;
    writer.execute("CREATE TABLE visit (id {serial}); PRAGMA busy_timeout = 5000").await;

    let running = site.start().await;
    until("the run ends", async || {
        writer.execute("INSERT INTO visit VALUES (NULL)").await;
        running.has_ended()
    })
    .await;

    assert_eq!(running.completed().await.total().moved, 3);
}

async fn a_record_that_changes_under_a_slow_plugin_is_judged_again(site: Site) {
    site.helpdesk(3).await;
    slow_plugin(&site, 0);
    site.prepare_archive().await;
    // Uncommitted, so the plugin sees the old rows; and the move cannot begin before the commit.
    let mut writer = site.connect().await;
    writer
        .execute(
            "{begin}; UPDATE ticket SET subject = 'keep me' WHERE id = 1;
             INSERT INTO comment (id, ticket_id) VALUES (99, 2)",
        )
        .await;
    slow_plugin(&site, 1000);

    let running = site.start().await;
    until("a chunk is running", async || {
        running.archiver.chunks().await.unwrap().iter().any(|chunk| chunk.attempt > 0)
    })
    .await;
    tokio::time::sleep(Duration::from_millis(300)).await;
    writer.execute("COMMIT").await;

    assert_eq!(running.completed().await.total().kept_records(), 1);
    assert_eq!(site.archived_ids("ticket").await, [2, 3]);
    assert_eq!(site.archived_ids("comment").await, [3, 4, 5, 6, 99]);
}
