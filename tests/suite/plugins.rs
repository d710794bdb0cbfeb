//! Real components decide what moves, and one that misbehaves moves nothing.

use rowvault::{ErrorKind, ReasonCode, Report};

use crate::support::*;

suite!(
    the_bundled_plugins_must_all_agree,
    a_plugin_of_ones_own_selects_and_gives_its_reason,
    a_trap_leaves_the_records_live,
    an_endless_loop_leaves_the_records_live,
    eating_memory_leaves_the_records_live,
    an_answer_of_the_wrong_length_leaves_the_records_live,
    one_bad_record_of_three_stays_alone,
    a_broken_plugin_stops_only_its_rule,
    redact_changes_the_archive_and_not_the_live_rows,
    redact_hashes_equal_values_alike,
    a_change_that_would_break_a_check_leaves_its_record_live,
    a_check_sees_generated_columns_as_a_restore_would_compute_them,
    a_mask_is_refused_where_any_index_needs_values_to_differ,
    a_mistake_in_the_configuration_touches_nothing,
);

const SCRIPTED: &str = "[plugins.scripted]\npath = '{sample scripted}'";

#[track_caller]
fn assert_failed(report: &Report, records: u64, cause: &str) {
    let failed = report.total().failed;
    assert_eq!(report.total().failed_records(), records, "{report:#?}");
    for count in failed {
        assert_eq!(count.reason.code, ReasonCode::PluginFailed);
        assert_contains(&count.reason.message, cause);
    }
}

async fn the_bundled_plugins_must_all_agree(site: Site) {
    site.helpdesk(10).await;
    site.execute(
        "UPDATE ticket SET closed_at = CURRENT_TIMESTAMP WHERE id = 2;
         UPDATE ticket SET closed_at = NULL WHERE id = 3;
         UPDATE ticket SET state = 'open' WHERE id = 4",
    )
    .await;
    site.configure(&format!(
        "{CLOSED_TICKETS}select = [
           {{ plugin = 'age', column = 'closed_at', older_than = '2y' }},
           {{ plugin = 'query', query = 'priority>2^ORsubject=subject 1' }},
         ]"
    ));

    site.run().await;

    site.assert_archived(10, |id| [1, 7, 8, 9].contains(&id)).await;
}

async fn a_plugin_of_ones_own_selects_and_gives_its_reason(site: Site) {
    site.helpdesk(3).await;
    std::fs::copy(sample_plugin("scripted"), site.path("own.wasm")).unwrap();
    site.configure(&format!(
        "{CLOSED_TICKETS}select = [{{ plugin = 'own', table = 'comment', column = 'body', keep = ['answer 2'] }}]
         [plugins.own]
         path = 'own.wasm'"
    ));

    let kept = site.run().await.total().kept;

    assert_eq!((kept.len(), kept[0].records), (1, 1));
    assert_eq!(kept[0].reason, ReasonCode::Plugin.because("plugin own: told to keep"));
    site.assert_archived(3, |id| id != 2).await;
}

async fn fails_closed(site: Site, sample: &str, limit: &str, cause: &str) {
    site.helpdesk(2).await;
    let before = site.dump().await;
    for hook in ["select", "on_archive"] {
        site.configure(&format!(
            "{CLOSED_TICKETS}{hook} = ['bad']\n[plugins.bad]\npath = '{{sample {sample}}}'\n{limit}"
        ));

        assert_failed(&site.try_run().await.unwrap(), 2, cause);
    }
    assert_contains(site.rowvault(&["run"]).await.exits(1).stdout, cause);
    site.assert_archived(2, |_| false).await;
    assert_eq!(site.dump().await, before);
}

async fn a_trap_leaves_the_records_live(site: Site) {
    fails_closed(site, "trap", "", "always traps").await;
}

async fn an_endless_loop_leaves_the_records_live(site: Site) {
    fails_closed(site, "spin", "timeout = '300ms'", "time limit").await;
}

async fn eating_memory_leaves_the_records_live(site: Site) {
    fails_closed(site, "hog", "memory = '16MiB'", "memory limit").await;
}

async fn an_answer_of_the_wrong_length_leaves_the_records_live(site: Site) {
    fails_closed(site, "malformed", "", "wrong length").await;
}

async fn one_bad_record_of_three_stays_alone(site: Site) {
    site.helpdesk(12).await;
    let cases = [("select", "fail"), ("select", "trap"), ("on_archive", "fail"), ("on_archive", "trap")];
    for (last, (hook, fault)) in (3..).step_by(3).zip(cases) {
        let rule = CLOSED_TICKETS.replace("state = 'closed'", &format!("id BETWEEN {} AND {last}", last - 2));
        let bad = last - 1;
        site.configure(&format!(
            "{rule}{hook} = [{{ plugin = 'scripted', column = 'id', {fault} = [{bad}] }}]\n{SCRIPTED}"
        ));

        let report = site.try_run().await.unwrap();

        assert_eq!(report.total().moved, 2);
        assert_failed(&report, 1, &format!("told to {fault}"));
    }
    site.assert_archived(12, |id| id % 3 != 2).await;
}

async fn a_broken_plugin_stops_only_its_rule(site: Site) {
    site.helpdesk(3).await;
    site.execute("CREATE TABLE event (id INTEGER PRIMARY KEY); INSERT INTO event VALUES (1)").await;
    site.configure(&format!(
        "[rules.events]
         table = 'event'
         select = [{{ plugin = 'scripted', trap_in_plan = true }}]
         {CLOSED_TICKETS}select = ['scripted']
         {SCRIPTED}"
    ));

    let report = site.try_run().await.unwrap();

    assert_contains(report.rules[0].error.as_ref().unwrap(), "told to trap in plan");
    assert_eq!((report.rules[1].error.as_ref(), report.succeeded()), (None, false));
    assert_eq!(site.live_ids("event").await, [1]);
    site.assert_archived(3, |_| true).await;
}

async fn redact_changes_the_archive_and_not_the_live_rows(site: Site) {
    site.helpdesk(3).await;
    site.execute("UPDATE ticket SET email = NULL WHERE id = 2").await;
    site.configure(&format!(
        "{CLOSED_TICKETS}on_archive = [
           {{ plugin = 'redact', columns = ['email'] }},
           {{ plugin = 'redact', table = 'comment', columns = ['author'], mode = 'null' }},
           {{ plugin = 'scripted', column = 'id', keep = [3] }},
         ]
         {SCRIPTED}"
    ));
    let before = site.dump().await;

    site.run().await;

    assert_eq!(site.archived("ticket", "id, subject, email").await, ["1|subject 1|***", "2|subject 2|NULL"]);
    let comments = ["1|NULL|question 1", "2|NULL|answer 1", "3|NULL|question 2", "4|NULL|answer 2"];
    assert_eq!(site.archived("comment", "id, author, body").await, comments);
    site.assert_archived(3, |id| id < 3).await;
    assert!(site.dump().await.iter().all(|row| before.contains(row)));
}

async fn a_change_that_would_break_a_check_leaves_its_record_live(site: Site) {
    site.execute(
        "CREATE TABLE person (id INTEGER PRIMARY KEY, due INTEGER, email VARCHAR(40) CHECK (email <> ''), note TEXT,
             CONSTRAINT reachable CHECK (email LIKE '%@%' OR note = 'it''s (by post'));
         INSERT INTO person VALUES (1, 1, 'a@example.com', 'none'), (2, 1, 'b@example.com', 'it''s (by post'),
             (3, 1, NULL, 'none')",
    )
    .await;
    site.configure(&(due("person", 10) + "on_archive = [{ plugin = 'redact', columns = ['email'] }]"));

    for tally in [site.plan().await.tally, site.try_run().await.unwrap().total()] {
        assert_eq!((tally.moved, counted(&tally.failed, rowvault::ReasonCode::Rejected, "'%@%'")), (2, 1), "{tally:?}");
    }

    assert!(site.try_restore_all("old").await.completed());
    assert_eq!(site.rows("SELECT email FROM person ORDER BY id").await, ["a@example.com", "***", "NULL"]);
}

async fn a_check_sees_generated_columns_as_a_restore_would_compute_them(site: Site) {
    let lenient = r#"TEXT COLLATE NOCASE CHECK (state IN ("open", "closed") AND email <> ""),
        zip TEXT DEFAULT 12345 CHECK (zip BETWEEN 10000 AND 99999 AND email <> ""),
        digits INTEGER AS (length(email) || '') CHECK (digits < 99)"#;
    site.execute(&format!(
        "CREATE TABLE person (id INTEGER PRIMARY KEY, due INTEGER, email VARCHAR(40), state {},
             twice INTEGER GENERATED ALWAYS AS (due * 2) STORED,
             size INTEGER GENERATED ALWAYS AS (length(email)) STORED,
             CHECK (twice IS NOT NULL), CHECK (size > 4 OR state = 'Closed'));
         INSERT INTO person (id, due, email, state) VALUES (1, 1, 'a@example.com', 'open'), (2, 1, 'b@', 'Closed')",
        site.database.pick(lenient, "TEXT", "TEXT")
    ))
    .await;
    site.configure(&(due("person", 10) + "on_archive = [{ plugin = 'redact', columns = ['email'] }]"));

    assert_eq!(site.try_run().await.unwrap().total().failed_records(), 1);

    assert!(site.try_restore_all("old").await.completed());
    assert_eq!(site.rows("SELECT email, size FROM person ORDER BY id").await, ["a@example.com|13", "***|3"]);
}

async fn a_mask_is_refused_where_any_index_needs_values_to_differ(site: Site) {
    site.execute(
        "CREATE TABLE person (id INTEGER PRIMARY KEY, due INTEGER, email VARCHAR(40), login VARCHAR(40), name TEXT,
             pin VARCHAR(4) UNIQUE, folded VARCHAR(40) GENERATED ALWAYS AS (lower(login)) STORED UNIQUE)",
    )
    .await;
    let partial = "CREATE UNIQUE INDEX one_each ON person (lower(email)) WHERE due = 1";
    site.execute(site.database.pick(partial, partial, "CREATE UNIQUE INDEX one_each ON person (email(9))")).await;
    let redact = |settings: &str| format!("{}on_archive = [{{ plugin = 'redact', {settings} }}]", due("person", 10));

    for column in ["email", "login"] {
        site.configure(&redact(&format!("columns = ['{column}']")));
        assert_contains(site.refusal().await, "is unique");
    }
    if site.database != Database::Sqlite {
        site.configure(&redact("columns = ['pin'], mode = 'hash', key = 'pepper'"));
        assert_contains(site.refusal().await, "hashes would repeat");
    }
    site.configure(&redact("columns = ['name']"));
    site.run().await;
}

async fn redact_hashes_equal_values_alike(site: Site) {
    site.helpdesk(2).await;
    site.configure(&format!(
        "{CLOSED_TICKETS}on_archive = [
           {{ plugin = 'redact', columns = ['email'], mode = 'hash', key = 'pepper' }},
           {{ plugin = 'redact', table = 'comment', columns = ['author'], mode = 'hash', key = 'pepper' }},
         ]"
    ));

    site.run().await;

    let (emails, authors) =
        (site.archived("ticket", "id, email").await, site.archived("comment", "ticket_id, author").await);
    assert!(emails.len() == 2 && emails.iter().all(|email| authors.contains(email)), "{emails:?} {authors:?}");
    assert_ne!(emails[0][2..], emails[1][2..]);
    assert!(!authors.concat().contains('@'));
}

async fn a_mistake_in_the_configuration_touches_nothing(site: Site) {
    site.helpdesk(2).await;
    std::fs::write(site.path("text.wasm"), "not a component").unwrap();
    let before = (site.tables().await, site.dump().await);
    let wrong_hash = format!("select = ['own']\n[plugins.own]\npath = '{{sample scripted}}'\nsha256 = '{:064}'", 0);
    let mistakes = [
        ("selekt = []", "select"),
        ("select = ['aeg']", "age"),
        ("select = [{ plugin = 'age', column = 'closed_on', older_than = '2y' }]", "closed_at"),
        ("select = [{ plugin = 'age', column = 'closed_at', older_than = '2m' }]", "2m"),
        ("select = [{ plugin = 'query', query = 'prioritty=1' }]", "priority"),
        ("on_archive = [{ plugin = 'redact', columns = ['priority'] }]", "only text"),
        (
            "on_archive = [{ plugin = 'scripted', set = { id = 9 } }]\n[plugins.scripted]\npath = '{sample scripted}'",
            "id",
        ),
        ("select = ['own']\n[plugins.own]\npath = 'absent.wasm'", "absent.wasm"),
        ("select = ['own']\n[plugins.own]\npath = 'text.wasm'", "not WebAssembly"),
        (&wrong_hash, "sha256"),
    ];
    for (mistake, named) in mistakes {
        // The sound rule comes first, and must not run either.
        site.configure(&format!("{CLOSED_TICKETS}[rules.wrong]\ntable = 'ticket'\nwhere = 'id > 0'\n{mistake}"));

        let error = site.try_run().await.expect_err(mistake);

        assert_eq!(error.kind(), ErrorKind::Config, "{error}");
        assert_contains(error.to_string(), named);
    }
    assert_contains(site.rowvault(&["run"]).await.exits(2).stderr, "sha256");
    assert_eq!((site.tables().await, site.dump().await), before);
    assert!(!site.path(".rowvault").exists());
}
