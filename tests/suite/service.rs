//! `rowvault serve`: its schedules, its API, and who gets in.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::*;

const OFTEN: &str = "schedule = '100ms'\n";
const DUE: &str = "retention = { for = '1y', from = 'closed_at' }\n";
const PASSES_OF_TWO: &str = "[properties]\nglide.db.archive.max.rule.records = 2\n";
const TICKS: &str = r#"ticks_total{rule="tickets",operation="archive",outcome="ok"}"#;

suite!(every_operation_works_over_http);
suite!([postgres, mysql] x [table]: the_service_outlives_its_database);
suite!([postgres] x [table]: long_plans_are_polled_and_keep_out_neither_runs_nor_a_stop);
suite!([sqlite] x [folder]: a_store_is_adopted_over_http);
suite!([sqlite] x [table]:
    a_tick_makes_one_pass_unless_the_rule_drains,
    only_a_destroy_schedule_destroys,
    a_rule_has_one_tick_at_a_time_and_sigterm_ends_it_cleanly,
    a_backlog_that_outgrows_the_passes_gets_a_warning,
    a_changed_configuration_takes_over_and_a_bad_one_does_not,
    a_configuration_whose_writer_stalls_is_not_acted_on,
    nothing_but_health_and_the_sign_in_page_is_open,
    a_bad_request_is_refused_and_changes_nothing,
    a_page_is_bounded_in_rows_and_bytes,
);

async fn until_archived(site: &Site, tickets: usize) {
    until("the tickets are archived", async || site.archived_ids("ticket").await.len() == tickets).await;
}

async fn ticks(service: &Service) -> Value {
    service.get("rules").await["rules"][0]["ticks"].take()
}

/// One member of each item.
fn each<'a>(list: &'a Value, pointer: &str) -> Vec<&'a Value> {
    list.as_array().unwrap().iter().map(|item| item.pointer(pointer).unwrap()).collect()
}

async fn every_operation_works_over_http(site: Site) {
    site.helpdesk(6).await;
    site.configure(&format!("{CLOSED_TICKETS}{ON_REQUEST}{DUE}"));
    let service = site.serve(&[]).await;
    assert_eq!(service.run("plan", json!({ "rules": ["tickets"] })).await["plan"]["rules"][0]["moved"], 6);
    assert_eq!(service.run("plan", json!({ "rules": ["tikets"] })).await["error"]["kind"], "config");

    service.post("pause", json!({})).await.json(200);
    assert_eq!(service.get("status").await["paused"], true);
    let waiting = service.post("runs", json!({})).await.json(202)["run"].as_str().unwrap().to_owned();
    until("the run is listed", async || service.get("runs").await["runs"][0]["run"] == waiting).await;
    service.post(&format!("runs/{waiting}/cancel"), json!({})).await.json(200);
    assert_eq!(service.outcome(&waiting).await["report"]["stopped"], "cancelled");
    service.post("resume", json!({})).await.json(200);

    let run = service.run("runs", json!({ "rules": ["tickets"], "for": "1h", "reason": "tidying" })).await;
    site.assert_archived(6, |_| true).await;
    assert_eq!(run["report"]["total"]["rows"], json!({ "ticket": 6, "comment": 12 }));
    let chunks = service.get(&format!("runs/{}/chunks?state=done", run["run"].as_str().unwrap())).await;
    assert_eq!(chunks["chunks"][0]["keys"], "1,2,3,4,5,6");
    assert_eq!(service.metric(r#"archived_records{rule="tickets"}"#).await, Some(6));
    assert_eq!(service.metric(r#"records_total{rule="tickets",operation="archive",outcome="moved"}"#).await, Some(6));
    assert_eq!(service.get("throughput").await["minutes"][0]["records"], 6);

    let found = service.post("rules/tickets/search", json!({ "keys": ["2"] })).await.json(200);
    assert_eq!(found["rows"], site.rowvault(&["search", "tickets", "--key", "2", "--json"]).await.json()["rows"]);
    let record = &found["rows"][0]["record"];
    assert_eq!(service.get(&format!("rules/tickets/records/{record}")).await["rows"], found["rows"]);
    service.run("rules/tickets/restore", json!({ "record": record })).await;
    site.assert_archived(6, |id| id != 2).await;
    service.try_get(&format!("rules/tickets/records/{record}")).await.json(404);
    service.post("rules/tickets/restore", json!({ "record": record })).await.json(400);

    assert_eq!(service.run("compact", json!({})).await["report"]["operation"], "compact");

    let hold = service.post("holds", json!({ "name": "case 7", "table": "ticket", "query": "id=1" })).await.json(200);
    assert_eq!(hold["archived_rows"], 1);
    let erasure = json!({ "table": "ticket", "query": "idIN1,3", "confirm": "erase" });
    assert_eq!(service.run("erase/preview", erasure.clone()).await["receipt"]["erased"], 1);
    let preview = service.run("destroy/preview", json!({})).await["report"].take();
    assert_eq!([&preview["preview"], &preview["total"]["moved"]], [&json!(true), &json!(4)]);
    site.assert_archived(6, |id| id != 2).await;
    let receipt = service.run("erase", erasure).await["receipt"].take();
    assert_eq!([&receipt["erased"], &receipt["held"], &receipt["complete"]], [&json!(1), &json!(1), &json!(false)]);
    service.run("destroy", json!({ "confirm": "destroy" })).await;
    assert_eq!(site.archived_ids("ticket").await, [1]);
    service.post("holds/release", json!({ "name": "case 7" })).await.json(200);
    assert!(service.get("holds").await["holds"][0]["released_at"].is_string());
    assert_eq!(service.run("verify", json!({})).await["verification"]["differences"], json!([]));

    let latest = service.get("log?limit=3").await;
    assert_eq!(each(&latest["entries"], "/action"), ["release", "destroy", "erase"]);
    let earlier = service.get(&format!("log?limit=3&before={}", latest["entries"][2]["id"])).await;
    assert_eq!(each(&earlier["entries"], "/action"), ["hold", "restore", "archive"]);
    assert_eq!(each(&earlier["entries"], "/actor"), ["token:admin"; 3]);
    assert_eq!(earlier["entries"][2]["reason"], "tidying");
    assert_eq!(service.get("log?after=0").await["entries"][0]["action"], "pause");
}

async fn a_store_is_adopted_over_http(site: Site) {
    site.helpdesk(2).await;
    site.configure(&format!("{CLOSED_TICKETS}{ON_REQUEST}"));
    site.run().await;
    site.execute(&format!("VACUUM INTO '{}'", site.path("copy.db").display())).await;
    site.configure_as("sqlite:copy.db", &format!("{CLOSED_TICKETS}{ON_REQUEST}"));
    let service = site.serve(&[]).await;
    let differences = async || service.run("verify", json!({})).await["verification"]["differences"].take();
    assert_eq!(each(&differences().await, "/code"), ["not_owner"]);

    let answer = service.post("verify/adopt", json!({ "confirm": "adopt", "reason": "moved house" })).await.json(200);

    assert_eq!(answer["adopted"], json!(["file:archive"]));
    assert_eq!(differences().await, json!([]));
    let entry = service.get("log").await["entries"][0].take();
    assert_eq!([&entry["action"], &entry["actor"], &entry["reason"]], ["adopt", "token:admin", "moved house"]);
}

async fn long_plans_are_polled_and_keep_out_neither_runs_nor_a_stop(site: Site) {
    site.helpdesk(1).await;
    site.configure(&format!("[limits]\nlock_timeout = '1h'\n{CLOSED_TICKETS}{ON_REQUEST}"));
    let service = site.serve(&[]).await;
    let mut application = site.connect().await;
    application.execute("BEGIN; LOCK TABLE comment").await;
    let plan = async || service.post("plan", json!({ "rules": ["tickets"] })).await;
    let first = plan().await.json(202)["run"].as_str().unwrap().to_owned();
    for _ in 1..8 {
        plan().await.json(202);
    }
    plan().await.json(429);
    assert_eq!(service.get(&format!("runs/{first}")).await["done"], false);
    service.run("compact", json!({})).await;

    service.post(&format!("runs/{first}/cancel"), json!({})).await.json(200);
    assert_eq!(service.outcome(&first).await["error"]["message"], "it was cancelled");
    plan().await.json(202);
    service.process.signal("TERM");
    service.process.wait().await.exits(0);
}

async fn a_tick_makes_one_pass_unless_the_rule_drains(site: Site) {
    site.helpdesk(7).await;
    // An interval ticks at the start, and this one not again.
    let rule = format!("{PASSES_OF_TWO}{CLOSED_TICKETS}schedule = '36500d'\n");
    site.configure(&rule);
    let service = site.serve(&[]).await;
    until("a tick has ended", async || service.metric(TICKS).await == Some(1)).await;
    site.assert_archived(7, |id| id <= 2).await;

    site.configure(&format!("{rule}drain = true"));
    until("another has", async || service.metric(TICKS).await == Some(2)).await;
    site.assert_archived(7, |_| true).await;
    assert_eq!(service.get("log").await["entries"][0]["actor"], "scheduler");
}

async fn only_a_destroy_schedule_destroys(site: Site) {
    site.helpdesk(3).await;
    let rule = format!("{CLOSED_TICKETS}{OFTEN}{DUE}");
    site.configure(&rule);
    let service = site.serve(&[]).await;
    until("three ticks have ended", async || service.metric(TICKS).await >= Some(3)).await;
    site.assert_archived(3, |_| true).await;
    until("all count as due", async || service.get("status").await["rules"][0]["due"] == 3).await;

    site.configure(&format!("{rule}destroy_schedule = '100ms'"));
    until_archived(&site, 0).await;

    site.configure(&format!("{CLOSED_TICKETS}destroy_schedule = '1d'"));
    assert_contains(site.rowvault(&["serve", "--listen", "0"]).await.exits(2).stderr, "needs a \"retention\"");
}

async fn a_rule_has_one_tick_at_a_time_and_sigterm_ends_it_cleanly(site: Site) {
    site.helpdesk(3).await;
    let other = "[rules.other]\ntable = 'comment'\nwhere = '1 = 0'\nactive = false\n";
    site.configure(&format!("{CLOSED_TICKETS}{OFTEN}{other}{OFTEN}"));
    site.open().await.pause(None).await.unwrap();
    let service = site.serve(&[]).await;
    until("the tick has been waiting for five intervals", async || {
        let started = service.get("runs").await["runs"][0]["started"].as_str().map(|time| time.parse().unwrap());
        started.is_some_and(|time| jiff::Timestamp::now().duration_since(time).as_millis() > 500)
    })
    .await;
    assert_eq!(each(&service.get("runs").await["runs"], "/rules/0/rule"), ["tickets"]);
    service.post("rules/tickets/restore", json!({ "all": true })).await.json(202);

    service.process.signal("TERM");
    service.process.wait().await.exits(0);
    let runs = site.open().await.runs().await.unwrap();
    assert_eq!(runs.iter().map(|run| run.ended.is_some()).collect::<Vec<_>>(), [true; 2]);
    assert_eq!(runs[1].stopped, Some(rowvault::Stop::Interrupted));
    site.assert_archived(3, |_| false).await;
}

async fn a_backlog_that_outgrows_the_passes_gets_a_warning(site: Site) {
    site.helpdesk(5).await;
    // Two tickets arrive for each one that leaves.
    let ticket = "INSERT INTO ticket (state) VALUES ('closed')";
    site.execute(&format!("CREATE TRIGGER influx AFTER DELETE ON comment BEGIN {ticket}; END")).await;
    site.configure(&format!("{PASSES_OF_TWO}{CLOSED_TICKETS}{OFTEN}fire_triggers = true"));
    let service = site.serve(&[]).await;
    service.says("the backlog grew from 7 to 9 records, faster than passes of 2 remove it: set drain = true").await;

    until("the passes catch up", async || site.count("ticket").await == 0).await;
    assert_eq!(ticks(&service).await["warning"], Value::Null);
}

async fn a_configuration_whose_writer_stalls_is_not_acted_on(site: Site) {
    site.execute("CREATE TABLE ticket (id INTEGER PRIMARY KEY); INSERT INTO ticket VALUES (1), (2)").await;
    let rule = "[rules.tickets]\ntable = 'ticket'\nschedule = '100ms'\nwhere = 'id > 0'\n";
    site.configure(&format!("{rule}select = {{ plugin = 'query', query = 'id=7' }}"));
    let service = site.serve(&[]).await;
    let whole = std::fs::read_to_string(site.path("rowvault.toml")).unwrap();

    std::fs::write(site.path("rowvault.toml"), whole.split("select").next().unwrap()).unwrap();
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    std::fs::write(site.path("rowvault.toml"), whole.replace("id=7", "id<0")).unwrap();

    service.says("the changed configuration is in force").await;
    assert_eq!(site.live_ids("ticket").await, [1, 2]);
}

async fn a_changed_configuration_takes_over_and_a_bad_one_does_not(site: Site) {
    site.helpdesk(4).await;
    site.execute("UPDATE ticket SET state = 'open' WHERE id > 1").await;
    let rule = format!("{CLOSED_TICKETS}{OFTEN}");
    site.configure(&rule);
    let service = site.serve(&[]).await;

    let bad = [(format!("{rule}drian = true"), "drian"), (rule.replace("\"ticket\"", "\"tickt\""), "tickt")];
    for (ticket, (toml, word)) in (2..).zip(bad) {
        site.configure(&toml);
        service.says(word).await;
        assert_contains(service.get("rules").await["reload_error"].to_string(), word);
        assert_eq!(service.metric("config_in_force").await, Some(0));
        site.execute(&format!("UPDATE ticket SET state = 'closed' WHERE id = {ticket}")).await;
        until_archived(&site, ticket).await;
    }

    site.configure(&rule.replace("'closed'", "'open'"));
    until_archived(&site, 4).await;
    assert_eq!(service.get("rules").await["reload_error"], Value::Null);
}

async fn the_service_outlives_its_database(site: Site) {
    site.helpdesk(2).await;
    site.execute("UPDATE ticket SET state = 'open' WHERE id = 2").await;
    let proxy = Proxy::start(&site).await;
    site.configure_as(&proxy.url, &format!("{CLOSED_TICKETS}{OFTEN}"));
    let service = site.serve(&[]).await;
    until_archived(&site, 1).await;

    proxy.set_down(true);
    until("it has noticed", async || service.metric("database_up").await == Some(0)).await;
    assert_eq!(service.try_get("status").await.json(503)["error"]["kind"], "unreachable");
    assert_eq!(http(service.port, "GET /healthz", &[], "").await.status, 200);
    site.execute("UPDATE ticket SET state = 'closed'").await;

    proxy.set_down(false);
    until_archived(&site, 2).await;
    site.assert_archived(2, |_| true).await;
    assert_eq!(service.metric("database_up").await, Some(1));
}

async fn nothing_but_health_and_the_sign_in_page_is_open(site: Site) {
    site.helpdesk(1).await;
    site.configure(&format!("{CLOSED_TICKETS}{ON_REQUEST}"));
    let service = site.serve(&["--allow-host", "vault.example"]).await;
    let (port, reader) = (service.port, site.token("auditor", "read-only").await);
    assert_eq!(service.get("openapi.json").await, *OPENAPI);

    for (path, methods) in OPENAPI["paths"].as_object().unwrap().iter().filter(|(path, _)| *path != "/healthz") {
        for (method, operation) in methods.as_object().unwrap() {
            let path = path.replace("{rule}", "tickets").replace("{run}", "x").replace("{record}", "1");
            let request = format!("{} {path}", method.to_uppercase());
            assert_eq!(http(port, &request, &[], "{}").await.status, 401, "{request}");
            assert_eq!(service.call_as(&reader[..reader.len() - 1], &request, "{}").await.status, 401, "{request}");
            let refused = service.call_as(&reader, &request, "{}").await.status == 403;
            assert_eq!(refused, operation["x-role"] == "admin", "{request}");
        }
    }
    let cookie = [("Cookie", &*format!("token={reader}"))];
    for request in ["GET /elsewhere", "DELETE /api/v1/holds", &format!("GET /api/v1/status?token={reader}")] {
        assert_eq!(http(port, request, &cookie, "").await.status, 401, "{request}");
    }
    for (host, status) in [("localhost:80", 200), ("[::1]", 200), ("vault.example", 200), ("localhost.example", 403)] {
        let page = http(port, "GET /", &[("Host", host)], "").await;
        assert_eq!(page.status, status, "{host}");
        assert_contains(page.header("content-security-policy").unwrap(), "default-src 'none'");
    }
    site.assert_archived(1, |_| false).await;

    for file in std::fs::read_dir(site.path(".rowvault/tokens")).unwrap().map(|entry| entry.unwrap().path()) {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        let text = std::fs::read_to_string(&file).unwrap();
        assert!(!text.contains(&reader) && text.contains(&service.token) == file.ends_with("admin.token"), "{file:?}");
    }
    assert!(!service.process.stderr().contains(&service.token));
    for name in ["auditor", "../outside"] {
        site.rowvault(&["token", "add", name]).await.exits(2);
    }
    assert_eq!(service.call_as(&reader, "GET /api/v1/token", "").await.json(200)["role"], "read-only");
    site.rowvault(&["token", "revoke", "auditor"]).await.exits(0);
    assert_eq!(service.call_as(&reader, "GET /api/v1/token", "").await.status, 401);
    assert_eq!(each(&site.rowvault(&["token", "list", "--json"]).await.json()["tokens"], "/name"), ["admin"]);
    assert_eq!(site.serve(&[]).await.token, service.token);
}

async fn a_bad_request_is_refused_and_changes_nothing(site: Site) {
    site.helpdesk(2).await;
    site.configure(&format!("{CLOSED_TICKETS}{ON_REQUEST}{DUE}"));
    site.run().await;
    let service = site.serve(&[]).await;
    for (path, body, words) in [
        ("destroy", json!({}), "cannot be undone"),
        ("destroy", json!({ "confirm": "erase" }), "cannot be undone"),
        ("destroy", json!({ "confirm": "destroy", "rule": "other" }), "unknown field `rule`"),
        ("erase", json!({ "table": "ticket", "keys": ["1"] }), "cannot be undone"),
        ("erase", json!({ "table": "ticket", "confirm": "erase" }), "\"keys\" or \"query\""),
        ("erase", json!({ "table": "ticket", "query": "email=", "confirm": "erase" }), "email="),
        ("rules/tickets/restore", json!({}), "give one of"),
        ("rules/tickets/restore", json!({ "keys": [] }), "1 to 1000"),
        ("rules/tickets/restore", json!({ "keys": ["1"], "all": true }), "give one of"),
        ("rules/tickets/search", json!({ "where": "1 = 1" }), "unknown field `where`"),
        ("rules/tickets/search", json!({ "table": "ticket WHERE 1 = 1" }), "ticket WHERE"),
        ("rules/tickets/search", json!({ "limit": 1001 }), "1 to 1000"),
        ("rules/tickets/search", json!({ "offset": 100_001 }), "at most"),
        ("verify/adopt", json!({}), "present owner"),
        ("verify", json!({ "adopt": true }), "unknown field `adopt`"),
        ("runs", json!({ "rules": ["tikets"] }), "tickets"),
        ("pause", json!({ "reason": "x".repeat(1001) }), "1000 characters"),
    ] {
        assert_contains(service.post(path, body).await.json(400)["error"]["message"].as_str().unwrap(), words);
    }
    service.post("pause", json!({ "reason": "x".repeat(256 << 10) })).await.json(413);
    service.try_get("runs/unknown").await.json(404);
    let form = [("Authorization", &*format!("Bearer {}", service.token)), ("Content-Type", "text/plain")];
    http(service.port, "POST /api/v1/destroy", &form, r#"{"confirm":"destroy"}"#).await.json(415);

    site.assert_archived(2, |_| true).await;
    assert_eq!(each(&service.get("log").await["entries"], "/action"), ["archive"]);
}

async fn a_page_is_bounded_in_rows_and_bytes(site: Site) {
    site.helpdesk(5).await;
    site.execute("UPDATE ticket SET subject = hex(zeroblob(1100000)) WHERE id > 3").await;
    site.configure(&format!("{CLOSED_TICKETS}{ON_REQUEST}"));
    site.run().await;
    let service = site.serve(&[]).await;
    for (offset, limit, ids, more) in [(0, 2, vec![1, 2], true), (2, 100, vec![3, 4], true), (4, 1, vec![5], false)] {
        let page = service.post("rules/tickets/search", json!({ "offset": offset, "limit": limit })).await.json(200);
        assert_eq!((json!(each(&page["rows"], "/values/id")), &page["more"]), (json!(ids), &json!(more)));
    }
}
