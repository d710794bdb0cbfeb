//! Writing, testing and embedding plugins: the `plugin` commands, the tutorial, the samples and the examples.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use rowvault::ErrorKind;
use serde_json::json;

use crate::support::*;

suite!([sqlite] x [table]:
    the_tutorial_works_as_written,
    new_refuses_a_bad_name_and_a_folder_that_exists,
    a_missing_target_gets_the_command_that_installs_it,
    list_shows_what_each_plugin_has_and_which_are_broken,
    a_hook_that_was_not_written_is_a_configuration_error,
    test_shows_verdicts_changes_log_and_usage_for_json_records,
    quoted_numbers_in_json_records_are_numbers_and_too_many_rows_are_refused,
    a_python_plugin_works_record_by_record,
    the_short_example_archives,
    the_service_example_keeps_tenants_apart,
);
suite!([sqlite, postgres, mysql] x [table]:
    test_on_a_rule_changes_nothing,
    a_ticket_moves_only_when_all_its_tasks_are_closed,
    redact_refuses_what_could_not_be_restored,
);

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn binaries() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_rowvault")).parent().unwrap()
}

fn example(name: &str) -> PathBuf {
    let path = binaries().join("examples").join(name);
    assert!(path.exists(), "{} is missing; run cargo build --examples", path.display());
    path
}

/// Runs each `sh` block, writes each block that names a file, and finds each `text` block in the output before it.
async fn the_tutorial_works_as_written(site: Site) {
    let page = std::fs::read_to_string(repository().join("docs/plugin-tutorial.md")).unwrap();
    let path = format!("{}:{}", binaries().display(), variable("PATH"));
    let mut output = String::new();
    for block in page.split("```").skip(1).step_by(2) {
        let (label, text) = block.split_once('\n').unwrap();
        match label.split_once(' ') {
            Some((_, file)) => std::fs::write(site.path(file), text).unwrap(),
            None if label == "text" => text.lines().for_each(|line| assert_contains(&output, line)),
            None => {
                // Shares what `plugins/build` has compiled, and what earlier runs of this test have.
                let mut shell = Command::new("sh");
                shell.env("PATH", &path).env("CARGO_TARGET_DIR", repository().join("target/wasm"));
                let ran = shell.args(["-ec", text]).current_dir(site.folder()).output().unwrap();
                output = String::from_utf8_lossy(&[ran.stdout, ran.stderr].concat()).into_owned();
                assert!(ran.status.success(), "{text}\n{output}");
            }
        }
    }
    assert_contains(output, "archived");
}

async fn new_refuses_a_bad_name_and_a_folder_that_exists(site: Site) {
    for name in ["9lives", "two words", "rowvault_sdk", ".."] {
        assert_contains(site.rowvault(&["plugin", "new", name]).await.exits(2).stderr, "cannot name a plugin");
    }
    site.rowvault(&["plugin", "new", "mine"]).await.exits(0);
    std::fs::write(site.path("mine/src/lib.rs"), "my work").unwrap();
    assert_contains(site.rowvault(&["plugin", "new", "mine"]).await.exits(2).stderr, "exists already");
    assert_eq!(std::fs::read_to_string(site.path("mine/src/lib.rs")).unwrap(), "my work");
}

async fn a_missing_target_gets_the_command_that_installs_it(site: Site) {
    site.rowvault(&["plugin", "new", "mine"]).await.exits(0);
    let output = Process::start(site.command(&["plugin", "build", "mine"]).env("RUSTC", "false")).wait().await;
    assert_contains(output.exits(2).stderr, "rustup target add wasm32-unknown-unknown");
}

async fn list_shows_what_each_plugin_has_and_which_are_broken(site: Site) {
    let bundled = site.rowvault(&["plugin", "list", "--json"]).await.exits(0).json();
    let hooks = bundled["plugins"].as_array().unwrap().iter().map(|plugin| json!([plugin["name"], plugin["hooks"]]));
    let expected =
        json!([["age", ["select"]], ["query", ["select"]], ["redact", ["archive"]], ["retain", ["destroy"]]]);
    assert_eq!(hooks.collect::<serde_json::Value>(), expected);

    site.configure("[plugins.ask]\npath = '{sample clearance}'\n[plugins.lost]\npath = 'lost.wasm'");
    let listed = site.rowvault(&["plugin", "list", "--json"]).await.exits(1).json();
    let sha256 =
        hex::encode(<sha2::Sha256 as sha2::Digest>::digest(std::fs::read(sample_plugin("clearance")).unwrap()));
    let expected = json!({
        "name": "ask", "version": env!("CARGO_PKG_VERSION"), "hooks": ["destroy"], "settings": ["url", "token"],
        "sha256": sha256, "imports_http": true,
    });
    assert_eq!((&listed["plugins"][1], &listed["broken"][0]["name"]), (&expected, &json!("lost")));
}

async fn a_hook_that_was_not_written_is_a_configuration_error(site: Site) {
    site.helpdesk(1).await;
    for (list, expected) in [("select", "no select hook"), ("on_archive", "no archive hook")] {
        site.configure(&format!(
            "{CLOSED_TICKETS}{list} = [{{ plugin = 'ask', url = '' }}]\n[plugins.ask]\npath = '{{sample clearance}}'"
        ));
        let error = site.try_run().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert_contains(error.to_string(), &format!("{expected}; take it out of `{list}`"));
    }
}

async fn test_shows_verdicts_changes_log_and_usage_for_json_records(site: Site) {
    let records = r#"{ "n": 1, "note": [{ "body": "old" }] } { "n": 2, "note": [] } { "n": 3 }"#;
    std::fs::write(site.path("records.json"), records).unwrap();
    let test = async |plugin: &str, more: &str, code| {
        let mut arguments = vec!["plugin", "test", plugin, "--records", "records.json", "--json"];
        arguments.extend(more.split(' '));
        site.rowvault(&arguments).await.exits(code).json()["trials"][0].take()
    };
    let verdicts = |trial: &serde_json::Value| [0, 1, 2].map(|n| trial["records"][n]["verdict"].clone());

    let scripted = sample_plugin("scripted");
    let settings = "--setting column=n --setting keep=[2] --setting fail=[3] --setting log_lines='1'";
    let trial = test(scripted.to_str().unwrap(), settings, 1).await;
    assert_eq!(verdicts(&trial), ["proceed", "keep", "fail"]);
    assert_eq!(trial["records"][1]["reason"], "told to keep");
    let usage = &trial["usage"];
    assert_eq!((usage["log"].as_array().unwrap().len(), &usage["time_limit_ms"]), (3, &json!(5000.0)));
    assert!(
        (1 << 20..usage["memory_limit_bytes"].as_u64().unwrap()).contains(&usage["memory_bytes"].as_u64().unwrap())
    );

    let trial = test("redact", "--setting table=note --setting columns=['body']", 0).await;
    let change = json!([{ "table": "note", "column": "body", "before": "old", "after": "***" }]);
    assert_eq!(trial["records"][0]["changes"], change);

    assert_eq!(verdicts(&test("query", "--setting query=n!=2", 0).await), ["proceed", "keep", "proceed"]);
}

async fn test_on_a_rule_changes_nothing(site: Site) {
    site.helpdesk(5).await;
    site.configure(&format!(
        "{CLOSED_TICKETS}select = [{{ plugin = 'query', query = 'id>1' }}]
         on_archive = [{{ plugin = 'redact', columns = ['email'] }}]
         retention = {{ for = '1y' }}
         on_destroy = [{{ plugin = 'own', column = 'priority', keep = [4] }}]
         [plugins.own]
         path = '{{sample scripted}}'"
    ));
    let before = (site.tables().await, site.dump().await);

    let output = site.rowvault(&["plugin", "test", "--rule", "tickets", "--limit", "2"]).await.exits(0).stdout;

    assert_contains(&output, r#"2       proceed  ticket.email: "user2@example.com" -> "***""#);
    assert_contains(&output, "own in on_destroy, on 2 records");
    assert_contains(&output, "3       keep     told to keep");
    assert_eq!((site.tables().await, site.dump().await), before);
    assert!(!site.path(".rowvault").exists());
}

async fn a_ticket_moves_only_when_all_its_tasks_are_closed(site: Site) {
    site.execute(
        "CREATE TABLE ticket (id INTEGER PRIMARY KEY);
         CREATE TABLE task (id INTEGER PRIMARY KEY, ticket_id INTEGER, state VARCHAR(9));
         INSERT INTO ticket VALUES (1), (2), (3), (4);
         INSERT INTO task VALUES (1, 1, 'done'), (2, 1, 'dropped'), (3, 2, 'done'), (4, 2, 'open'), (5, 3, NULL)",
    )
    .await;
    site.configure(
        "[plugins.tasks-closed]
         path = '{sample tasks-closed}'
         [rules.tickets]
         table = 'ticket'
         select = [{ plugin = 'tasks-closed', closed = ['done', 'dropped'] }]
         related = [{ table = 'task', column = 'ticket_id', action = 'archive' }]",
    );
    assert_eq!(site.run().await.total().kept_records(), 2);
    assert_eq!((site.archived_ids("ticket").await, site.archived_ids("task").await), (vec![1, 4], vec![1, 2]));
}

async fn a_python_plugin_works_record_by_record(site: Site) {
    site.helpdesk(3).await;
    site.execute(
        "UPDATE ticket SET subject = CASE id WHEN 2 THEN 'A Lawsuit' WHEN 3 THEN NULL ELSE subject END;
         UPDATE comment SET body = 'write to a@example.com' WHERE id = 1",
    )
    .await;
    site.configure(&format!(
        "{CLOSED_TICKETS}on_archive = [{{ plugin = 'scrub', unless = 'lawsuit' }}]
         [plugins.scrub]
         path = '{{sample scrub}}'
         timeout = '1min'"
    ));
    // Once on each machine, a debug build compiles the interpreter, for longer than a `Process` waits.
    assert!(site.command(&["plugin", "list"]).output().unwrap().status.success());

    let output = site.rowvault(&["run"]).await.exits(1);

    site.assert_archived(3, |id| id == 1).await;
    assert_eq!(site.archived("comment", "id, body").await, ["1|write to [address]", "2|answer 1"]);
    assert_contains(&output.stdout, "it mentions lawsuit");
    assert_contains(&output.stdout, "AttributeError");
    assert_contains(&output.stderr, "plugin scrub: took out 1 of a comment");
}

async fn redact_refuses_what_could_not_be_restored(site: Site) {
    site.execute(
        "CREATE TABLE country (code VARCHAR(9) PRIMARY KEY);
         CREATE TABLE person (id INTEGER PRIMARY KEY, login VARCHAR(99) UNIQUE, country VARCHAR(9),
                              FOREIGN KEY (country) REFERENCES country (code))",
    )
    .await;
    let mut cases = vec![("login", Some("is unique")), ("country", Some("only certain values"))];
    if site.database == Database::Postgres {
        site.execute(
            "CREATE TYPE mood AS ENUM ('calm'); CREATE DOMAIN plain AS text;
             CREATE DOMAIN email AS plain CHECK (VALUE LIKE '%@%');
             ALTER TABLE person ADD mood mood, ADD email email, ADD plain plain",
        )
        .await;
        cases.extend([("mood", Some("only certain values")), ("email", Some("only certain values")), ("plain", None)]);
    } else if site.database == Database::Mysql {
        site.execute("ALTER TABLE person ADD mood ENUM('calm')").await;
        cases.push(("mood", Some("only certain values")));
    }
    for (column, refusal) in cases {
        site.configure(&format!(
            "[rules.people]\ntable = 'person'\nwhere = '1 = 1'\non_archive = [{{ plugin = 'redact', columns = ['{column}'] }}]"
        ));
        match refusal {
            Some(refusal) => assert_contains(site.try_run().await.unwrap_err().to_string(), refusal),
            None => assert!(site.run().await.succeeded()),
        }
    }
}

async fn the_short_example_archives(site: Site) {
    site.helpdesk(3).await;
    site.execute("DELETE FROM comment WHERE ticket_id < 3").await;
    let output =
        Process::start(Command::new(example("archive")).arg(&site.url).current_dir(site.folder())).wait().await;
    assert_eq!(output.exits(0).stdout, "2 archived, 1 kept\n");
    assert_eq!(site.archived_ids("ticket").await, [1, 2]);
}

async fn the_service_example_keeps_tenants_apart(site: Site) {
    let mut tenants = Vec::new();
    for tenant in ["acme", "globex"] {
        let mut database = Connection::open(&format!("sqlite:{}.db", site.path(tenant).display())).await;
        let orders = "CREATE TABLE orders (id INTEGER PRIMARY KEY, state TEXT, total REAL);
                      INSERT INTO orders VALUES (1, 'shipped', 5), (2, 'open', 5)";
        database.execute(orders).await;
        tenants.push(database);
    }
    let service = Process::start(Command::new(example("tenants")).arg(site.folder()).arg("127.0.0.1:0"));
    until("it listens", async || service.stderr().ends_with('\n')).await;
    let address = service.stderr().trim().replace("listening on ", "");
    let upload = |target: &str, sample: &str| {
        let component = std::fs::read(sample_plugin(sample)).unwrap();
        let mut stream = std::net::TcpStream::connect(&address).unwrap();
        write!(stream, "POST /{target} HTTP/1.0\r\nContent-Length: {}\r\n\r\n", component.len()).unwrap();
        stream.write_all(&component).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        response
    };

    assert_contains(upload("globex", "hog"), "memory limit of 32 MiB");
    assert_contains(upload("globex?column=state", "scripted"), "400 Bad Request");
    assert_contains(upload("acme?column=total", "scripted"), "200 OK");

    assert_eq!(tenants[0].ints("SELECT id FROM orders").await, [2]);
    assert_eq!(tenants[1].ints("SELECT id FROM orders").await, [1, 2]);
}

async fn quoted_numbers_in_json_records_are_numbers_and_too_many_rows_are_refused(site: Site) {
    let test = async |records: &str| {
        std::fs::write(site.path("r.json"), records).unwrap();
        site.rowvault(&["plugin", "test", "query", "--records=r.json", "--setting=query=n>200^zip=01", "--json"]).await
    };

    let trial = test(r#"[{ "n": "99", "zip": "01" }, { "n": "1000.5", "zip": "01" }, { "n": 300, "zip": "1" }]"#).await;
    let trial = trial.exits(0).json();
    assert_eq!([0, 1, 2].map(|n| trial["trials"][0]["records"][n]["verdict"].clone()), ["keep", "proceed", "keep"]);

    let rows = vec![r#"{"x":1}"#; 20_001].join(",");
    assert_contains(test(&format!(r#"{{ "note": [{rows}] }}"#)).await.exits(2).stdout, "up to 20000 related rows");
}
