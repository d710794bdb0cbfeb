//! The binary as a user meets it: what it prints, where, and with which exit status.

use std::io::Read;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::support::*;

suite!([sqlite] x [table]:
    the_demos_commands_work_as_printed,
    the_demo_overwrites_nothing,
    init_works_from_another_folder_and_overwrites_nothing,
    mistakes_exit_2_with_one_json_document_and_no_backtrace,
    kept_records_exit_0_and_failed_ones_1,
    plan_draws_the_tree_and_exits_1_on_an_obstacle,
    settings_on_both_sides_of_the_command_apply,
    a_purge_is_not_called_archiving,
    nothing_is_destroyed_or_erased_without_yes,
    what_cannot_be_decided_or_verified_exits_1,
    a_key_shows_the_whole_record_in_every_format,
    values_keep_their_meaning_in_json_and_csv,
    control_codes_never_reach_the_terminal,
    the_log_is_filtered_and_read_past_one_page,
    a_closed_pipe_is_quiet,
    a_signal_or_cancel_ends_a_run_with_its_report,
    a_second_signal_exits_at_once,
);

/// Runs a command whose arguments hold no blanks, and checks its exit status.
async fn expect(site: &Site, code: i32, arguments: &str) -> Output {
    site.rowvault(&arguments.split(' ').collect::<Vec<_>>()).await.exits(code)
}

async fn archived_helpdesk(site: &Site, tickets: i64, more_keys: &str) {
    site.helpdesk(tickets).await;
    site.configure(&format!("{CLOSED_TICKETS}{more_keys}"));
    site.run().await;
}

async fn the_demos_commands_work_as_printed(site: Site) {
    let demo = site.rowvault(&["demo", "it's a $demo"]).await.exits(0);
    assert_contains(&demo.stdout, "links cleared: asset");
    assert_contains(&demo.stdout, "refund");

    let mut answers = String::new();
    for line in demo.stdout.lines().filter(|line| line.contains(" --config ")) {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", line]).env("PATH", "/nowhere").current_dir(site.folder()).stdin(Stdio::null());
        answers += &Process::start(&mut shell).wait().await.exits(0).stdout;
    }
    for proof in [
        "comment (3 rows)",
        "***",
        "Printer does not start",
        "1 archived row",
        "links set again: asset 1",
        "records destroyed",
        "held by \"dispute\"",
        "retained for 10y",
    ] {
        assert_contains(&answers, proof);
    }
    assert!(!answers.contains("@example.com") && !answers.contains("\n0 records destroyed"), "{answers}");
}

async fn the_demo_overwrites_nothing(site: Site) {
    std::fs::write(site.path("helpdesk.db"), "mine").unwrap();
    assert_contains(expect(&site, 2, "demo .").await.stderr, "helpdesk.db exists");
    assert_eq!(std::fs::read(site.path("helpdesk.db")).unwrap(), b"mine");
    assert!(!site.path("rowvault.toml").exists());
}

async fn init_works_from_another_folder_and_overwrites_nothing(site: Site) {
    site.helpdesk(3).await;
    expect(&site, 2, "init sqlite:absent.db").await;
    assert!(!site.path("rowvault.toml").exists() && !site.path("absent.db").exists());

    for config in ["rowvault.toml", "etc/deep/other.toml"] {
        let init = format!("init sqlite:site.db --json --config {config}");
        assert_eq!(expect(&site, 0, &init).await.json()["rules"], json!(["old-ticket"]));
        let plan = expect(&site, 0, &format!("plan --json --config {config}")).await.json();
        assert_eq!(plan["rules"][0]["rows"], json!({ "comment": 6, "ticket": 3 }));
        assert_contains(expect(&site, 0, &format!("run --config {config}")).await.stdout, "No rule is active");

        std::fs::write(site.path(config), "mine").unwrap();
        expect(&site, 2, &init).await;
        assert_eq!(std::fs::read(site.path(config)).unwrap(), b"mine");
    }
    site.assert_archived(3, |_| false).await;
}

async fn mistakes_exit_2_with_one_json_document_and_no_backtrace(site: Site) {
    archived_helpdesk(&site, 2, "").await;
    for (arguments, advice) in [
        ("serach", "'search'"),
        ("run tikets", "did you mean \"tickets\""),
        ("run --for 5m", "ambiguous"),
        ("run --set chunk_size", "glide.db.archive.chunk_size=500"),
        ("run --set glide.db.archive.chunk_size=0", "chunk_size"),
        ("status --config absent.toml", "does not exist"),
        ("restore tickets", "--all"),
        ("restore tickets --key 1 --all", "cannot be used with"),
        ("restore tickets --key 1 --key 99", "\"99\""),
        ("erase tickets --yes", "--key"),
        ("erase tickets --yes --query email=", "email"),
        ("hold add all ticket", "--key"),
        ("hold release absent", "no hold"),
        ("search tickets --query sate=1", "did you mean \"state\""),
        ("search tickets --format csv", "--json and --format"),
        ("log --since yesterday", "give a date"),
        ("cancel absent", "no run"),
    ] {
        let mut command = site.command(&arguments.split(' ').chain(["--json"]).collect::<Vec<_>>());
        let output = Process::start(command.env("RUST_BACKTRACE", "full")).wait().await.exits(2);
        let document = output.json();
        assert_eq!((&document["format_version"], &document["error"]["kind"]), (&json!(1), &json!("config")));
        assert_contains(document["error"]["message"].as_str().unwrap(), advice);
        assert_contains(&output.stderr, advice);
        assert!(!output.stderr.to_lowercase().contains("backtrace"), "{output:#?}");
    }
    assert_eq!(expect(&site, 2, "run tikets").await.stdout, "");
    site.assert_archived(2, |_| true).await;
}

async fn kept_records_exit_0_and_failed_ones_1(site: Site) {
    site.helpdesk(1200).await;
    site.configure(CLOSED_TICKETS);
    expect(&site, 0, "hold add dispute ticket --key 1").await;
    assert_contains(expect(&site, 0, "run").await.stdout, "1,199 records archived");

    let run = expect(&site, 0, "run --json").await;
    let report = run.json();
    assert_eq!((&report["stopped"], &report["total"]["kept"][0]["code"]), (&json!("finished"), &json!("held")));
    assert_eq!(run.stderr, format!("run {}\n", report["run"].as_str().unwrap()));

    site.execute("INSERT INTO ticket (id, state) VALUES (2, 'open')").await;
    let restore = expect(&site, 1, "restore tickets --key 2 --key 3 --json").await;
    let total = &restore.json()["total"];
    assert_eq!((&total["moved"], &total["failed"][0]["code"]), (&json!(1), &json!("conflict")));
    assert_contains(&restore.stderr, "1 record failed");
}

async fn plan_draws_the_tree_and_exits_1_on_an_obstacle(site: Site) {
    site.helpdesk(2).await;
    site.execute(
        "CREATE TABLE vote (id INTEGER PRIMARY KEY, comment_id INTEGER REFERENCES comment ON DELETE CASCADE);
         CREATE TABLE asset (id INTEGER PRIMARY KEY, ticket_id INTEGER REFERENCES ticket ON DELETE SET NULL)",
    )
    .await;
    site.configure(CLOSED_TICKETS);
    let plan = expect(&site, 0, "plan").await.stdout;
    for line in ["├─ comment  archive", "│  └─ vote  archive", "└─ asset    clear", "CREATE INDEX"] {
        assert_contains(&plan, line);
    }

    site.execute("CREATE TRIGGER tidy AFTER DELETE ON ticket BEGIN DELETE FROM asset; END").await;
    assert_contains(expect(&site, 1, "plan").await.stdout, "tidy");
    assert_contains(expect(&site, 1, "run").await.stderr, "tidy");
}

async fn settings_on_both_sides_of_the_command_apply(site: Site) {
    site.helpdesk(10).await;
    site.configure(CLOSED_TICKETS);
    let arguments = "--set glide.db.archive.chunk_size=2 run --once --json \
                     --set glide.db.archive.max.rule.records=4 --set glide.db.archive.debug=true";
    let run = expect(&site, 0, arguments).await;
    assert_eq!(run.json()["stopped"], "pass_limit");
    assert_contains(&run.stderr, "closed_at");

    let chunks = expect(&site, 0, "chunks --json --state done").await.json();
    assert_eq!(
        json!([chunks["count"], chunks["chunks"][0]["keys"], chunks["chunks"][1]["keys"]]),
        json!([2, "1,2", "3,4"])
    );
    let status = &expect(&site, 0, "status --json").await.json()["rules"][0];
    assert_eq!(json!([status["backlog"], status["archived"]]), json!([6, 4]));
}

async fn a_purge_is_not_called_archiving(site: Site) {
    site.helpdesk(2).await;
    site.configure("[rules.noise]\ntable = 'comment'\nwhere = 'id < 4'\npurge = true");
    let run = expect(&site, 0, "run").await.stdout;
    assert!(run.contains("3 records purged") && !run.contains("archived"), "{run}");
}

async fn nothing_is_destroyed_or_erased_without_yes(site: Site) {
    archived_helpdesk(&site, 4, "retention = { for = '1y', from = 'closed_at' }").await;
    for arguments in ["destroy", "erase tickets --key 1"] {
        let answer = site.path("answer");
        std::fs::write(&answer, "yes\n").unwrap();
        let mut command = site.command(&arguments.split(' ').collect::<Vec<_>>());
        let piped = Process::start(command.stdin(std::fs::File::open(answer).unwrap())).wait().await.exits(0);
        assert_contains(&piped.stderr, "--yes");
        assert_eq!(expect(&site, 0, &format!("{arguments} --json")).await.json()["preview"], true);
    }
    site.assert_archived(4, |_| true).await;

    expect(&site, 0, "hold add dispute comment --key 4").await;
    let receipt = expect(&site, 1, "erase tickets --key 1 --key 2 --yes --json").await.json();
    assert_eq!(json!([receipt["erased"], receipt["held"], receipt["complete"]]), json!([1, 1, false]));
    assert_eq!(expect(&site, 0, "destroy --yes --json").await.json()["total"]["moved"], 2);
    assert_eq!(site.archived_ids("ticket").await, [2]);

    expect(&site, 0, "hold release dispute").await;
    assert_contains(expect(&site, 0, "hold list").await.stdout, "released");
    assert_contains(expect(&site, 0, "erase --table comment --key 3 --yes").await.stdout, "Receipt");
    assert!(site.archived_ids("ticket").await.is_empty());
}

async fn what_cannot_be_decided_or_verified_exits_1(site: Site) {
    archived_helpdesk(&site, 2, "on_archive = [{ plugin = 'redact', columns = ['email'] }]").await;
    for command in ["search", "restore", "erase"] {
        let output = expect(&site, 1, &format!("{command} tickets --query email=user1@example.com --json")).await;
        assert_contains(output.json().to_string(), r#""code":"undecidable""#);
    }
    assert!(!expect(&site, 1, "search tickets --query email=a").await.stdout.contains("Nothing"));
    assert_contains(expect(&site, 0, "search tickets --key 99").await.stdout, "Nothing");

    expect(&site, 0, "verify").await;
    site.execute("DELETE FROM ar_comment WHERE id = 1").await;
    assert_eq!(expect(&site, 1, "verify --json").await.json()["differences"][0]["code"], "missing");
}

async fn a_key_shows_the_whole_record_in_every_format(site: Site) {
    archived_helpdesk(&site, 3, "").await;
    for format in ["table", "json", "csv"] {
        let found = expect(&site, 0, &format!("search tickets --key 1 --key 3 --format {format}")).await.stdout;
        for part in ["subject 1", "question 1", "answer 1", "subject 3", "question 3", "answer 3"] {
            assert_contains(&found, part);
        }
        assert!(!found.contains("subject 2") && !found.contains("answer 2"), "{found}");
    }
    let csv = expect(&site, 0, "search tickets --key 1 --format csv").await.stdout;
    assert_eq!(csv::Reader::from_reader(csv.as_bytes()).records().map(Result::unwrap).count(), 3);
    assert_eq!(expect(&site, 0, "search tickets --json").await.json()["count"], 3);
    assert_eq!(expect(&site, 0, "search tickets --table comment --query id>4 --json").await.json()["count"], 2);
}

async fn values_keep_their_meaning_in_json_and_csv(site: Site) {
    site.execute(
        r#"CREATE TABLE t (id INTEGER PRIMARY KEY, flag BOOLEAN, n INTEGER, x REAL, s TEXT, b BLOB);
           INSERT INTO t VALUES (1, 1, -5, -0.5, '=1+1', x'00ff'), (2, 0, 9007199254740993, 9e999, '', NULL),
               (3, NULL, '-1+A1', NULL, '-7', x''), (4, 2, 0, 1.0, '''a,"b"', NULL)"#,
    )
    .await;
    site.configure("[rules.all]\ntable = 't'\nwhere = 'id > 0'");
    site.run().await;

    let csv = expect(&site, 0, "search all --format csv").await.stdout;
    assert_eq!(
        csv.lines().collect::<Vec<_>>(),
        [
            "id,flag,n,x,s,b",
            r#"1,true,-5,-0.5,"'=1+1",\x00ff"#,
            r#"2,false,9007199254740993,Infinity,"","#,
            r#"3,,"'-1+A1",,"'-7",\x"#,
            r#"4,2,0,1.0,"''a,""b""","#,
        ]
    );
    let rows = &expect(&site, 0, "search all --format json").await.json()["rows"];
    assert_eq!(rows[0]["values"], json!({ "id": 1, "flag": true, "n": -5, "x": -0.5, "s": "=1+1", "b": "\\x00ff" }));
    assert_eq!(
        rows[1]["values"],
        json!({ "id": 2, "flag": false, "n": "9007199254740993", "x": "Infinity", "s": "", "b": null })
    );
}

async fn control_codes_never_reach_the_terminal(site: Site) {
    const NOISY: &str = "a\u{1b}[2J\u{9b}1m\u{7}\r\u{202e}z";
    site.helpdesk(1).await;
    site.execute(&format!("UPDATE ticket SET subject = '{NOISY}'")).await;
    site.configure(CLOSED_TICKETS);
    let (query, config) = (format!("{NOISY}=1"), format!("{NOISY}.toml"));
    for arguments in [
        &["run", "--reason", NOISY][..],
        &["search", "tickets"],
        &["search", "tickets", "--key", "1"],
        &["search", "tickets", "--json"],
        &["hold", "add", "h", "ticket", "--key", "1", "--reason", NOISY],
        &["hold", "list"],
        &["hold", "list", "--json"],
        &["log"],
        &["search", "tickets", "--query", &query],
        &["status", "--config", &config],
        &[NOISY],
    ] {
        let output = site.rowvault(arguments).await;
        let is_noise = |letter: char| letter != '\n' && (letter.is_control() || letter == '\u{202e}');
        assert!(!output.stdout.contains(is_noise) && !output.stderr.contains(is_noise), "{output:#?}");
    }
    assert_contains(expect(&site, 0, "search tickets").await.stdout, r"a\u{1b}[2J");
    assert_eq!(expect(&site, 0, "search tickets --json").await.json()["rows"][0]["values"]["subject"], NOISY);
}

async fn the_log_is_filtered_and_read_past_one_page(site: Site) {
    archived_helpdesk(&site, 1, "").await;
    expect(&site, 0, "pause --reason =upgrade").await;
    site.execute(
        "INSERT INTO rowvault_audit (logged_at, actor, action, counts, record_ids)
         SELECT logged_at, 'cron', 'resume', counts, record_ids FROM rowvault_audit, {numbers 2100} WHERE action = 'pause'",
    )
    .await;
    let today = jiff::Timestamp::now().strftime("%F");
    for (filter, entries) in [
        ("--since 1h".to_owned(), 2102),
        (format!("--until {today}"), 2102),
        ("--until 2001-02-03T04:05".to_owned(), 0),
        ("--actor cron".to_owned(), 2100),
        ("--rule tickets --action archive".to_owned(), 1),
        ("--after 2100".to_owned(), 2),
    ] {
        let log = expect(&site, 0, &format!("log --json {filter}")).await.json();
        assert_eq!(log["entries"].as_array().unwrap().len(), entries, "{filter}");
    }
    let csv = expect(&site, 0, "log --format csv").await.stdout;
    assert_eq!(csv.lines().count(), 2103);
    assert_contains(csv, "\"'=upgrade\"");
}

async fn a_closed_pipe_is_quiet(site: Site) {
    archived_helpdesk(&site, 3000, "").await;
    for format in ["table", "json", "csv"] {
        let mut command = site.command(&["search", "tickets", "--format", format]);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), &*String::from_utf8_lossy(&output.stderr)), (Some(0), ""));
    }
}

async fn waiting(site: &Site, arguments: &[&str]) -> Process {
    let process = site.spawn(arguments);
    until("it waits", async || process.stderr().contains("waiting: ")).await;
    process
}

async fn a_signal_or_cancel_ends_a_run_with_its_report(site: Site) {
    archived_helpdesk(&site, 2, "").await;
    site.execute("INSERT INTO ticket (id, state) VALUES (3, 'closed')").await;
    expect(&site, 0, "pause").await;

    let run = waiting(&site, &["run", "--json"]).await;
    assert_contains(expect(&site, 0, "run").await.stdout, "already running");
    run.signal("INT");
    assert_eq!(run.wait().await.exits(0).json()["stopped"], "interrupted");

    let restore = waiting(&site, &["restore", "tickets", "--all", "--json"]).await;
    assert!(!site.open().await.try_restore("tickets", by_key(1)).await.succeeded(), "a second restore did nothing");
    restore.signal("TERM");
    assert_eq!(restore.wait().await.exits(1).json()["stopped"], "interrupted");

    let run = waiting(&site, &["run", "--json"]).await;
    let id = run.stderr().lines().find_map(|line| line.strip_prefix("run ").map(str::to_owned)).unwrap();
    expect(&site, 0, &format!("cancel {id}")).await;
    assert_eq!(run.wait().await.exits(0).json()["stopped"], "cancelled");

    assert_eq!(expect(&site, 0, "run --for 1ms --json").await.json()["stopped"], "time_limit");
    assert_eq!(site.live_ids("ticket").await, [3]);

    let run = waiting(&site, &["run", "--json"]).await;
    expect(&site, 0, "resume").await;
    assert_eq!(run.wait().await.exits(0).json()["total"]["moved"], 1);
}

async fn a_second_signal_exits_at_once(site: Site) {
    site.helpdesk(2).await;
    let plugin = "select = ['spin']\n[plugins.spin]\npath = '{sample spin}'\ntimeout = '1h'";
    site.configure(&format!("{CLOSED_TICKETS}{plugin}"));
    let run = site.spawn(&["run"]);
    until("a chunk runs", async || expect(&site, 0, "chunks --state running --json").await.json()["count"] == 1).await;
    run.signal("INT");
    until("it is stopping", async || run.stderr().contains("stopping")).await;
    run.signal("TERM");
    run.wait().await.exits(143);
    site.assert_archived(2, |_| false).await;
}
