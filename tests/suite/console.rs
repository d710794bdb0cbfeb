//! The web console, in Chromium.

use crate::support::*;

const MARKUP: &str = "<img src=x onerror=alert(1)><script>alert(2)</script> &amp; <b>bold</b>";

// One visit, since a browser takes longer to start than all of this to click through.
suite!([sqlite] x [table]: a_records_officer_manages_without_a_terminal);

async fn a_records_officer_manages_without_a_terminal(site: Site) {
    site.helpdesk(6).await;
    site.execute(&format!(
        "UPDATE ticket SET subject = '{MARKUP}' WHERE id = 2;
         UPDATE comment SET body = '{MARKUP}' WHERE id = 3;
         UPDATE ticket SET closed_at = '2999-01-01 00:00:00' WHERE id > 4;
         CREATE TRIGGER guard BEFORE DELETE ON ticket WHEN old.id = 6 BEGIN SELECT RAISE(ABORT, 'not this one'); END"
    ))
    .await;
    let rule = format!("{CLOSED_TICKETS}{ON_REQUEST}fire_triggers = true\n");
    site.configure(&format!("{rule}retention = {{ for = '1y', from = 'closed_at' }}"));
    let crashed = crash_a_run(&site).await;
    let service = site.serve(&[]).await;
    let page = Browser::open(service.port).await;

    page.enter("Token", "a guess").await;
    page.click("Sign in").await;
    page.sees("That token is not valid.").await;
    sign_in(&page, &site.token("officer", "admin").await).await;

    page.click("Runs").await;
    page.click(&crashed).await;
    page.sees("crashed").await;
    assert!(!page.is_disabled("Retry").await);
    page.click("Rules").await;

    archives_and_retries(&page, &site).await;
    reads_and_restores(&page, &site).await;
    holds_and_destroys(&page, &site).await;
    erases(&page, &site).await;

    page.click("Audit log").await;
    page.sees("token:officer erase tickets 1").await;
    page.sees(MARKUP).await;
    page.click("Rules").await;
    page.sees("6 archived 1 restored 3 destroyed").await;

    site.configure(&format!("{rule}retention = '1s'"));
    service.says("the changed configuration is in force").await;
    destroys_by_a_shortened_retention(&page, &site).await;

    page.click("Sign out").await;
    sign_in(&page, &site.token("auditor", "read-only").await).await;
    page.click("Rules").await;
    assert!(page.is_disabled("Run now").await);
    assert_eq!(page.errors().await, [] as [serde_json::Value; 0]);
}

/// Gives its id. It has moved nothing.
async fn crash_a_run(site: &Site) -> String {
    site.rowvault(&["pause"]).await.exits(0);
    let run = site.spawn(&["run"]);
    let latest = async || site.rowvault(&["status", "--json"]).await.json()["runs"][0]["run"].clone();
    until("the run is listed", async || latest().await.is_string()).await;
    run.kill();
    site.rowvault(&["resume"]).await.exits(0);
    latest().await.as_str().unwrap().to_owned()
}

async fn sign_in(page: &Browser, token: &str) {
    page.enter("Token", token).await;
    page.click("Sign in").await;
}

async fn archives_and_retries(page: &Browser, site: &Site) {
    page.sees("Backlog 6").await;
    page.click("Run now").await;
    page.click("Run").await;
    page.sees("Archived 5 Kept 0 Failed 1").await;
    page.sees("not this one").await;
    site.execute("DROP TRIGGER guard").await;
    page.click("Retry").await;
    page.sees("A new run takes").await;
    page.click("Retry").await;
    page.sees("Archived 1 Kept 0 Failed 0").await;
    page.sees("1 tickets done").await;
    site.assert_archived(6, |_| true).await;
}

async fn reads_and_restores(page: &Browser, site: &Site) {
    page.click("Archive").await;
    page.sees("6 rows").await;
    page.click("comment").await;
    page.click("body").await;
    page.click("contains").await;
    page.enter("Value", "<b>").await;
    page.click("Search").await;
    page.sees("comment 1 row").await;
    page.click(page.script("return scope.querySelector('td a').textContent", "").await.as_str().unwrap()).await;
    page.sees(&format!("subject {MARKUP}")).await;
    page.sees(&format!("{MARKUP} 4 2 agent@example.com answer 2")).await;
    assert_eq!(page.script("return scope.querySelectorAll('main :is(img, script, b)').length", "").await, 0);

    page.click("Restore").await;
    page.enter("Reason", MARKUP).await;
    page.click("Restore").await;
    page.sees("Restored 1").await;
    site.assert_archived(6, |id| id != 2).await;
}

async fn holds_and_destroys(page: &Browser, site: &Site) {
    page.click("Holds").await;
    page.click("Place a hold").await;
    page.enter("Name", "case 7").await;
    page.click("email").await;
    page.enter("Value", "user1@example.com").await;
    page.click("Place hold").await;
    page.sees("case 7 covers 0 live rows and 1 archived row.").await;

    page.click("Destroy").await;
    page.sees("1 record kept: held by \"case 7\"").await;
    page.click("Destroy 2 records…").await;
    page.enter("Reason", "retention has ended").await;
    assert!(page.is_disabled("Destroy for good").await);
    assert_eq!(site.archived_ids("ticket").await, [1, 3, 4, 5, 6]);
    page.enter("Type", "destroy").await;
    page.click("Destroy for good").await;
    page.sees("Destroyed 2").await;
    assert_eq!(site.archived_ids("ticket").await, [1, 5, 6]);

    page.click("Holds").await;
    page.click("Release").await;
    page.click("Release").await;
    page.sees("case 7 released").await;
}

async fn erases(page: &Browser, site: &Site) {
    page.click("Erase").await;
    page.click("Key").await;
    page.enter("Value", "5").await;
    page.click("Preview").await;
    page.click("Erase 1 record…").await;
    page.enter("Reason", "request 12").await;
    page.enter("Type", "erase").await;
    page.click("Erase for good").await;
    page.sees("Nothing that matches remains.").await;
    assert_eq!(site.archived_ids("ticket").await, [1, 6]);
}

async fn destroys_by_a_shortened_retention(page: &Browser, site: &Site) {
    page.click("Destroy").await;
    page.sees("Destroy 1 record…").await;
    page.script("scope.querySelector('[name=shorten]').click()", "").await;
    page.click("Destroy 2 records…").await;
    page.enter("Reason", "new policy").await;
    page.enter("Type", "destroy").await;
    page.click("Destroy for good").await;
    page.sees("Destroyed 2").await;
    assert_eq!(site.archived_ids("ticket").await, [] as [i64; 0]);
}
