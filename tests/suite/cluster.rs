//! Several nodes with one ledger in PostgreSQL.
//!
//! `ROWVAULT_TEST_CLUSTER_RECORDS` makes the test of three processes as large as it says, with no limit on the rate.
//! That takes a release build, which `ROWVAULT_TEST_BINARY` can name.

use std::sync::Arc;
use std::time::Duration;

use rowvault::ledger::{Ledger, PostgresLedger, SledLedger, conformance};
use rowvault::{Archiver, ChunkState, Report, RunOptions, Stop};
use serde_json::json;
use tokio::task::JoinHandle;

use crate::support::*;

suite!([postgres, mysql] x [table, s3]: three_processes_outlive_a_freeze_a_kill_and_a_restart_of_the_ledger);
suite!([sqlite, postgres, mysql] x [table, folder]: a_node_joins_a_run_which_then_accounts_for_its_share);
suite!([postgres, mysql] x [table]:
    a_frozen_node_loses_its_locks_and_nothing_else,
    a_node_that_waits_for_a_plugin_keeps_its_transaction,
);
suite!([sqlite] x [table]:
    the_ledger_in_postgres_conforms,
    an_embedder_supplies_the_ledger,
    a_node_whose_rule_or_store_differs_takes_no_chunk_and_says_so,
    a_run_outlives_the_loss_and_the_rollback_of_its_ledger,
    reading_the_ledger_outlasts_its_restart,
    a_frozen_node_does_not_keep_the_lock_of_the_ledger,
    any_node_sees_and_cancels_a_run,
    a_service_joins_a_run_between_its_ticks_and_takes_it_over,
    each_record_is_in_the_metrics_of_the_node_that_moved_it,
    the_ledger_stays_small_and_private_and_forgets_keys,
);

const WORKERS: i64 = 3;
const LAST_MOVED: &str = "SELECT max(id) - 1 FROM ticket t WHERE NOT EXISTS (SELECT 1 FROM ticket WHERE id = t.id - 1)";
const TABLES: [&str; 5] = ["run", "chunk", "hand_in", "cursor", "waiter"];

/// A database for a ledger, which notes each claim with the chunks that are running after it.
struct Cluster {
    url: String,
    ledger: Connection,
}

impl Cluster {
    /// On the server that all tests share.
    async fn new(site: &Site) -> Self {
        let (server, name) = (variable("ROWVAULT_TEST_POSTGRES"), format!("{}_ledger", site.name));
        Connection::open(&server).await.execute(&format!("CREATE DATABASE {name}")).await;
        Self::at(&edit_url(&server, |url| url.set_path(&name))).await
    }

    async fn at(url: &str) -> Self {
        let mut ledger = Connection::open(url).await;
        ledger.execute("ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC").await;
        PostgresLedger::new(url, 1, PATIENCE).forget("").await.unwrap();
        let watch = "CREATE TABLE claim (node text, running bigint);
            CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                INSERT INTO claim SELECT NEW.node, count(*) FROM rowvault_ledger_chunk WHERE state = 'running';
                RETURN NULL;
            END $$;
            CREATE TRIGGER note AFTER UPDATE ON rowvault_ledger_chunk FOR EACH ROW
                WHEN (NEW.attempt > OLD.attempt) EXECUTE FUNCTION note()";
        ledger.execute(watch).await;
        Self { url: url.to_owned(), ledger }
    }

    fn configure(&self, site: &Site, chunk_size: i64, timeout_ms: i64, rest: &str) {
        site.configure(&format!(
            "state = '{}'\n[properties]\nglide.db.archive.chunk_size = {chunk_size}
             glide.db.archiving.max_consumer_workers = {WORKERS}
             glide.db.archive.chunk.max.process.time = {timeout_ms}\n{rest}",
            self.url
        ));
    }

    async fn int(&mut self, sql: &str) -> i64 {
        self.ledger.ints(sql).await[0]
    }

    async fn until(&mut self, what: &str, rows: &str) {
        until(what, async || self.ledger.try_rows(rows).await.is_ok_and(|rows| !rows.is_empty())).await;
    }

    /// Waits until so many nodes have claimed chunks.
    async fn until_served_by(&mut self, nodes: i64) {
        self.until("the nodes share chunks", &format!("SELECT 1 FROM claim HAVING count(DISTINCT node) >= {nodes}"))
            .await;
    }

    /// Waits for an open run, and takes its producer out of `nodes`.
    async fn producer(&mut self, nodes: &mut Vec<Process>) -> Process {
        let mut found = None;
        until("one of the nodes produces", async || {
            let producers =
                "SELECT split_part(r.node, '/', 2) FROM rowvault_ledger_run r JOIN rowvault_ledger_chunk USING (run)
                WHERE r.lease > now() AND rules <> '{}' AND state = 'running'";
            let producers = self.ledger.ints(producers).await;
            found = nodes.iter().position(|node| producers.contains(&node.id().into()));
            found.is_some()
        })
        .await;
        nodes.remove(found.unwrap())
    }

    async fn contents(&mut self) -> String {
        let selects = TABLES.map(|table| format!("SELECT t::text FROM rowvault_ledger_{table} t"));
        self.ledger.rows(&selects.join(" UNION ALL ")).await.concat()
    }

    async fn remove(self, site: &Site) {
        let drop = format!("DROP DATABASE {}_ledger WITH (FORCE)", site.name);
        Connection::open(&variable("ROWVAULT_TEST_POSTGRES")).await.execute(&drop).await;
    }
}

/// Slow enough for a test to act while the run goes on.
fn paced(rows_per_second: i64) -> String {
    format!("[limits]\nmax_rows_per_second = {rows_per_second}\n{CLOSED_TICKETS}")
}

fn start(node: &Archiver) -> JoinHandle<Report> {
    let node = node.clone();
    tokio::spawn(async move { node.run(&[], &RunOptions::default()).await.unwrap() })
}

/// Starts a run that waits for `resume`, and gives its id.
async fn start_paused(node: &Archiver, cluster: &mut Cluster) -> (JoinHandle<Report>, String) {
    node.pause(None).await.unwrap();
    let run = start(node);
    cluster.until("chunks wait", "SELECT 1 FROM rowvault_ledger_chunk").await;
    (run, cluster.ledger.rows("SELECT run FROM rowvault_ledger_run").await.remove(0))
}

#[track_caller]
fn assert_accounts_for_all(report: &Report) {
    let (rule, total) = (&report.rules[0], report.total());
    assert_eq!(total.moved + total.gone + total.kept_records() + total.failed_records(), rule.queued, "{report:#?}");
}

async fn three_processes_outlive_a_freeze_a_kill_and_a_restart_of_the_ledger(site: Site) {
    let large = large_cluster();
    // At its pace the small backlog outlasts the patience of any wait below.
    let records = large.unwrap_or(2400);
    let mut server = OwnPostgres::start().await;
    let mut cluster = Cluster::at(&server.url).await;
    site.helpdesk(records).await;
    match large {
        Some(_) => cluster.configure(&site, 1000, 3000, CLOSED_TICKETS),
        None => cluster.configure(&site, 10, 5000, &paced(60)),
    }
    let mut nodes: Vec<_> = (0..3).map(|_| site.spawn(&["run", "--json"])).collect();
    cluster.until_served_by(3).await;

    let frozen = cluster.producer(&mut nodes).await;
    frozen.signal("STOP");
    let doomed = cluster.producer(&mut nodes).await;
    let running =
        format!("SELECT 1 FROM rowvault_ledger_chunk WHERE state = 'running' AND node LIKE '%/{}/%'", frozen.id());
    cluster.until("the frozen node's chunks are taken back", &format!("SELECT 1 WHERE NOT EXISTS ({running})")).await;
    frozen.signal("CONT");
    nodes.push(frozen);
    cluster.until("the thawed node works again", &running).await;

    doomed.kill();
    let heir = cluster.producer(&mut nodes).await;
    nodes.push(heir);
    let most_running = "SELECT max(running) FROM claim";
    cluster.until("all seats were in use", &format!("SELECT 1 FROM claim WHERE running >= {WORKERS}")).await;
    assert_eq!(cluster.int(most_running).await, WORKERS);
    server.crash().await;
    server.launch().await;
    cluster.ledger = Connection::open(&server.url).await;
    let at_last_fault = site.count("ticket").await;
    assert!(at_last_fault > 200, "the backlog was gone before the last fault");
    println!("{at_last_fault} of {records} records were left after the last fault");

    // What was only there to last through the faults is reopened, so the nodes pass over it.
    let mut wanted = records;
    if large.is_none() {
        until("records move again", async || site.count("ticket").await < at_last_fault - 30).await;
        site.rowvault(&["pause"]).await.exits(0);
        wanted = records.min(site.int(LAST_MOVED).await + 60);
        site.execute(&format!("UPDATE ticket SET state = 'open' WHERE id > {wanted}")).await;
        site.rowvault(&["resume"]).await.exits(0);
    }

    let mut left = records;
    while !nodes.iter_mut().all(Process::has_ended) {
        let before = left;
        until("more records move", async || {
            tokio::time::sleep(Duration::from_micros(records as u64)).await;
            left = site.count("ticket").await;
            left < before || nodes.iter_mut().all(Process::has_ended)
        })
        .await;
    }
    for node in nodes {
        assert!(!node.wait().await.exits(0).stderr.contains("ledger-secret"));
    }
    site.assert_archived(records, |id| id <= wanted).await;
    assert!(cluster.int(most_running).await <= WORKERS);
    assert!(!cluster.contents().await.contains("secret"));
    site.rowvault(&["verify"]).await.exits(0);
}

/// Each transaction has its tickets locked for `millis`, during which it has nothing to say to the database.
fn slowly_judged(millis: u32) -> String {
    format!(
        "[limits]\nidle_timeout = '2s'\n[plugins.scripted]\npath = '{{sample scripted}}'\ntimeout = '2min'
         {CLOSED_TICKETS}on_archive = [{{ plugin = 'scripted', burn_ms = {millis} }}]"
    )
}

async fn a_frozen_node_loses_its_locks_and_nothing_else(site: Site) {
    site.helpdesk(3).await;
    site.configure(&slowly_judged(3000));
    let node = site.spawn(&["run"]);
    let unlocked = "SELECT id FROM comment FOR UPDATE SKIP LOCKED";
    until("the node has locked the records", async || site.ints(unlocked).await.is_empty()).await;
    node.signal("STOP");

    until("the locks are gone", async || site.ints(unlocked).await.len() == 6).await;
    site.execute("UPDATE ticket SET state = 'open' WHERE id = 1").await;
    site.rowvault(&["hold", "add", "case", "ticket", "--key", "2"]).await.exits(0);
    node.signal("CONT");

    node.wait().await.exits(0);
    site.assert_archived(3, |id| id == 3).await;
}

async fn a_node_that_waits_for_a_plugin_keeps_its_transaction(site: Site) {
    site.helpdesk(3).await;
    site.configure(&slowly_judged(5000));
    site.run().await;
    site.assert_archived(3, |_| true).await;
}

async fn a_node_joins_a_run_which_then_accounts_for_its_share(site: Site) {
    let mut cluster = Cluster::new(&site).await;
    site.helpdesk(200).await;
    cluster.configure(&site, 5, 600_000, &paced(150));
    let (producer, helper, helping) = (site.open().await, site.open().await, RunOptions::default());
    let (run, id) = start_paused(&producer, &mut cluster).await;

    let (report, ()) = tokio::join!(
        async {
            producer.resume(None).await.unwrap();
            cluster.until_served_by(2).await;
            // It leaves in the middle of a chunk, whose other records must get their turn all the same.
            helping.cancel.cancel();
            run.await.unwrap()
        },
        helper.assist(&helping),
    );

    assert!(report.completed(), "{report:#?}");
    assert_eq!((report.total().moved, report.rules[0].queued, report.total().gone), (200, 200, 0));
    site.assert_archived(200, |_| true).await;
    assert_eq!(site.rows("SELECT DISTINCT run FROM rowvault_batch").await, [id]);
    assert!(cluster.int("SELECT max(running) FROM claim").await <= WORKERS);
    assert!(!site.path(".rowvault/ledger").exists());
    cluster.remove(&site).await;
}

async fn a_service_joins_a_run_between_its_ticks_and_takes_it_over(site: Site) {
    let mut cluster = Cluster::new(&site).await;
    site.helpdesk(200).await;
    cluster.configure(&site, 5, 2000, &format!("{}schedule = '0 0 29 2 *'", paced(150)));
    let service = site.spawn(&["serve", "--listen", "127.0.0.1:0"]);
    let producer = site.spawn(&["run"]);
    cluster.until_served_by(2).await;

    producer.kill();

    assert!(site.count("ticket").await > 30, "the backlog was gone too soon");
    until("the service has drained the backlog", async || site.count("ticket").await == 0).await;
    service.signal("TERM");
    service.wait().await.exits(0);
    site.assert_archived(200, |_| true).await;
    cluster.remove(&site).await;
}

async fn each_record_is_in_the_metrics_of_the_node_that_moved_it(site: Site) {
    let mut cluster = Cluster::new(&site).await;
    site.helpdesk(200).await;
    cluster.configure(&site, 5, 600_000, &format!("{}{ON_REQUEST}", paced(300)));
    let (producer, helper) = (site.serve(&[]).await, site.serve(&[]).await);
    producer.post("pause", json!({})).await.json(200);
    let run = producer.post("runs", json!({})).await.json(202)["run"].take();
    helper.says("this node helps").await;
    producer.post("resume", json!({})).await.json(200);

    assert_eq!(producer.outcome(run.as_str().unwrap()).await["report"]["total"]["moved"], 200);

    let moved = r#"records_total{rule="tickets",operation="archive",outcome="moved"}"#;
    let (produced, helped) = (producer.metric(moved).await.unwrap(), helper.metric(moved).await.unwrap());
    assert_eq!(produced + helped, 200);
    let chunks =
        format!("SELECT sum(moved)::int FROM rowvault_ledger_chunk WHERE node LIKE '%/{}/%'", helper.process.id());
    assert_eq!(cluster.int(&chunks).await.unsigned_abs(), helped);
    cluster.remove(&site).await;
}

async fn the_ledger_in_postgres_conforms(site: Site) {
    let cluster = Cluster::new(&site).await;
    conformance::check(&PostgresLedger::new(&cluster.url, 2, PATIENCE)).await;
    cluster.remove(&site).await;
}

async fn an_embedder_supplies_the_ledger(site: Site) {
    site.helpdesk(3).await;
    site.configure(CLOSED_TICKETS);
    let ledger = Arc::new(SledLedger::new(&site.path("elsewhere"), 2));
    let archiver = Archiver::with_ledger(site.config().unwrap(), ledger.clone()).await.unwrap();

    let report = start(&archiver).await.unwrap();

    assert_eq!(ledger.runs().await.unwrap(), [report]);
    assert_eq!(ledger.chunks().await.unwrap()[0].keys, "1,2,3");
    assert!(!site.path(".rowvault/ledger").exists());
}

async fn a_node_whose_rule_or_store_differs_takes_no_chunk_and_says_so(site: Site) {
    let mut cluster = Cluster::new(&site).await;
    site.helpdesk(20).await;
    let rule = format!("{CLOSED_TICKETS}store = 'cold'\n[stores.cold]\nurl = 'file:here'");
    cluster.configure(&site, 5, 600_000, &rule);
    let producer = site.open().await;
    let (run, id) = start_paused(&producer, &mut cluster).await;

    // A copy passes for the store itself.
    std::fs::create_dir(site.path("there")).unwrap();
    std::fs::copy(site.path("here/_rowvault.json"), site.path("there/_rowvault.json")).unwrap();
    for (ours, theirs) in [("state = 'closed'", "id > 0"), ("file:here", "file:there")] {
        cluster.configure(&site, 5, 600_000, &rule.replace(ours, theirs));
        assert_contains(site.rowvault(&["run"]).await.exits(0).stdout, &format!("takes no chunks of run {id}"));
    }

    producer.resume(None).await.unwrap();
    assert_eq!(run.await.unwrap().total().moved, 20);
    assert_eq!(cluster.int("SELECT count(DISTINCT node) FROM claim").await, 1);
    assert_eq!(cluster.ledger.rows("SELECT run FROM rowvault_ledger_run").await, [id], "runs that had no rule stay");
    cluster.remove(&site).await;
}

async fn a_run_outlives_the_loss_and_the_rollback_of_its_ledger(site: Site) {
    let mut cluster = Cluster::new(&site).await;
    site.helpdesk(300).await;
    cluster.configure(&site, 5, 2000, &paced(150));
    let runs = [start(&site.open().await), start(&site.open().await)];
    cluster.until_served_by(2).await;
    let for_each = |statement: &str| {
        let statements = TABLES.map(|table| statement.replace("{}", &format!("rowvault_ledger_{table}")));
        format!("SELECT pg_advisory_xact_lock(hashtextextended('rowvault ledger', 0)); {}", statements.join(";"))
    };
    let more_move = async || {
        let left = site.count("ticket").await;
        assert!(left > 30, "the backlog was gone too soon");
        until("more records move", async || site.count("ticket").await < left - 30).await;
    };

    cluster.ledger.execute(&for_each("CREATE TABLE old_{} AS TABLE {}")).await;
    more_move().await;
    cluster.ledger.execute(&for_each("DELETE FROM {}; INSERT INTO {} TABLE old_{}")).await;
    more_move().await;
    cluster.ledger.execute(&for_each("DROP TABLE {}")).await;

    for run in runs {
        let report = run.await.unwrap();
        assert!(report.succeeded() && report.total().moved <= 300, "{report:#?}");
        assert_accounts_for_all(&report);
    }
    site.assert_archived(300, |_| true).await;
    cluster.remove(&site).await;
}

async fn reading_the_ledger_outlasts_its_restart(site: Site) {
    let mut server = OwnPostgres::start().await;
    site.helpdesk(2).await;
    Cluster::at(&server.url).await.configure(&site, 10, 600_000, &format!("{CLOSED_TICKETS}{ON_REQUEST}"));
    let (node, service) = (site.open().await, site.serve(&[]).await);
    node.runs().await.unwrap();
    assert_eq!(service.metric("ledger_up").await, Some(1));

    server.crash().await;
    let outage = async {
        let page = service.call_as(&service.token, "GET /metrics", "").await.text;
        assert_contains(&page, "rowvault_ledger_up 0");
        assert_contains(&page, "rowvault_database_up 1");
        server.launch().await;
    };
    let (runs, chunks, ()) = tokio::join!(node.runs(), node.chunks(), outage);

    assert_eq!((runs.unwrap().len(), chunks.unwrap().len()), (0, 0));
    assert_eq!(service.metric("ledger_up").await, Some(1));
}

async fn a_frozen_node_does_not_keep_the_lock_of_the_ledger(site: Site) {
    let mut cluster = Cluster::new(&site).await;
    site.helpdesk(1).await;
    cluster.configure(&site, 10, 600_000, CLOSED_TICKETS);
    site.open().await.pause(None).await.unwrap();
    let node = site.spawn(&["run"]);
    cluster.until("a chunk waits", "SELECT 1 FROM rowvault_ledger_chunk").await;
    let lock = "(hashtextextended('rowvault ledger', 0))";
    cluster.ledger.execute(&format!("SELECT pg_advisory_lock{lock}")).await;
    let sessions = "FROM pg_stat_activity WHERE datname = current_database()";
    let queue = format!("SELECT pid {sessions} AND wait_event = 'advisory' AND query_start < now() - interval '1 s'");
    cluster.until("the node waits for the lock", &queue).await;
    let waiter = cluster.int(&queue).await;

    node.signal("STOP");
    cluster.ledger.execute(&format!("SELECT pg_advisory_unlock{lock}")).await;

    let open = format!("SELECT 1 {sessions} AND pid = {waiter} AND xact_start IS NOT NULL");
    cluster.until("its transaction has ended", &format!("SELECT 1 WHERE NOT EXISTS ({open})")).await;
    let left = cluster.ledger.rows(&format!("SELECT state {sessions} AND pid = {waiter}")).await;
    assert_eq!(left, ["idle"], "the server had to end the session");
    cluster.remove(&site).await;
}

async fn any_node_sees_and_cancels_a_run(site: Site) {
    let mut cluster = Cluster::new(&site).await;
    site.helpdesk(10).await;
    cluster.configure(&site, 10, 600_000, CLOSED_TICKETS);
    let (run, id) = start_paused(&site.open().await, &mut cluster).await;
    let other = site.open().await;

    assert_eq!(other.status().await.unwrap().runs[0].run, id);
    let chunk = other.chunks().await.unwrap().remove(0);
    assert_eq!((chunk.state, &*chunk.keys), (ChunkState::Waiting, "1,2,3,4,5,6,7,8,9,10"));
    other.cancel(&id, None).await.unwrap();

    let report = run.await.unwrap();
    assert_eq!((report.stopped, report.total().kept_records()), (Some(Stop::Cancelled), 10));
    assert_eq!(other.status().await.unwrap().runs, [report]);
    assert_eq!(other.chunks().await.unwrap()[0].state, ChunkState::Cancelled);
    cluster.remove(&site).await;
}

async fn the_ledger_stays_small_and_private_and_forgets_keys(site: Site) {
    let mut cluster = Cluster::new(&site).await;
    let history = "INSERT INTO rowvault_ledger_run (run, report, began)
            SELECT n, json_build_object('run', n::text, 'operation', 'archive', 'started', now(), 'rules', '[]'::json),
                now() - n * interval '1 hour' FROM generate_series(1, 150) n;
        INSERT INTO rowvault_ledger_chunk (run, id, rule, state, keys, queued, ended)
            SELECT 1, n, 'people', CASE n WHEN 3000 THEN 'error' ELSE 'done' END, '', now() - n * interval '1 s', now()
            FROM generate_series(1, 3000) n";
    cluster.ledger.execute(history).await;
    site.execute("CREATE TABLE person (name VARCHAR(20) PRIMARY KEY NOT NULL); INSERT INTO person VALUES ('private')")
        .await;
    cluster.configure(&site, 10, 600_000, "[rules.people]\ntable = 'person'\nwhere = '1 = 1'");

    site.run().await;

    assert_eq!(cluster.int("SELECT count(*) FROM rowvault_ledger_run").await, 100);
    assert_eq!(cluster.int("SELECT count(*) FROM rowvault_ledger_chunk").await, 2000);
    assert_eq!(cluster.int("SELECT count(*) FROM rowvault_ledger_chunk WHERE state = 'error'").await, 1);
    let public = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'
        AND has_table_privilege('public', (schemaname || '.' || tablename)::regclass, 'SELECT')";
    assert_eq!(cluster.ledger.rows(public).await, ["claim"]);
    assert_contains(cluster.contents().await, "private");
    site.rowvault(&["erase", "people", "--key", "private", "--yes"]).await.exits(0);
    assert!(!cluster.contents().await.contains("private"));
    cluster.remove(&site).await;
}
