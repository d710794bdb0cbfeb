//! A move fires no trigger or rewrite rule unless its rule says so, and then loses no row to one.

use rowvault::ReasonCode;

use crate::support::*;

suite!(
    only_triggers_that_would_fire_stop_the_rule,
    a_childs_trigger_may_update_its_parent,
    rows_that_a_trigger_spares_or_takes_are_rolled_back,
);
suite!([postgres]: rewrite_rules_count_as_triggers, a_childs_trigger_may_update_a_parent_that_has_no_key);

const FIRE: &str = "fire_triggers = true";

async fn only_triggers_that_would_fire_stop_the_rule(site: Site) {
    parents(&site).await;
    children(&site, "child", "parent", "CASCADE", "(1, 1)").await;
    children(&site, "fan", "parent", "SET NULL", "(1, 1)").await;
    site.execute("CREATE TABLE trail (id INTEGER)").await;
    for (n, (name, when, table)) in [
        ("idle_a", "AFTER UPDATE", "parent"),
        ("idle_b", "AFTER INSERT", "child"),
        ("idle_c", "AFTER DELETE", "fan"),
        ("on_delete", "AFTER DELETE", "child"),
        ("on_clear", "BEFORE UPDATE", "fan"),
    ]
    .into_iter()
    .enumerate()
    {
        site.trigger(name, when, table, &format!("INSERT INTO trail VALUES ({n})")).await;
    }
    site.configure(&due("parent", 2));

    assert_eq!(site.plan().await.triggers, ["on_clear on fan", "on_delete on child"]);
    assert_contains(site.refusal().await, "on_delete on child: if it should, set fire_triggers = true");

    site.configure(&(due("parent", 2) + FIRE));
    assert_eq!(site.run_as_planned().await.moved, 2);
    assert_eq!(site.live_ids("trail").await, [3, 4]);
}

async fn a_childs_trigger_may_update_its_parent(site: Site) {
    site.helpdesk(3).await;
    children(&site, "fan", "ticket", "SET NULL", "(1, 1)").await;
    for (name, when, table, link) in [
        ("early", "BEFORE DELETE", "comment", "ticket_id"),
        ("late", "AFTER DELETE", "comment", "ticket_id"),
        ("parting", "AFTER UPDATE", "fan", "up"),
    ] {
        site.trigger(name, when, table, &format!("UPDATE ticket SET priority = priority - 1 WHERE id = OLD.{link}"))
            .await;
    }
    site.configure(&format!("{CLOSED_TICKETS}{FIRE}"));

    site.run().await;

    site.assert_archived(3, |_| true).await;
    assert_eq!(site.archived("ticket", "id, priority").await, ["1|2", "2|3", "3|4"]);
}

async fn a_childs_trigger_may_update_a_parent_that_has_no_key(site: Site) {
    site.execute(
        "CREATE TABLE parent (id int, due int, children int); INSERT INTO parent VALUES (1, 1, 1);
         CREATE TABLE child (id int, up int); INSERT INTO child VALUES (1, 1)",
    )
    .await;
    site.trigger("counter", "AFTER DELETE", "child", "UPDATE parent SET children = children - 1").await;
    let related = "related = [{ table = 'child', column = 'up', references = 'id', action = 'archive' }]";
    site.configure(&format!("{}{related}\n{FIRE}", due("parent", 2)));

    site.run().await;

    assert_eq!((site.archived("parent", "children").await, site.count("parent").await), (vec!["1".to_owned()], 0));
}

async fn rows_that_a_trigger_spares_or_takes_are_rolled_back(site: Site) {
    site.helpdesk(3).await;
    // MySQL's triggers cannot skip a row, so this one takes the parent before rowvault does.
    let (table, body) = site.database.pick(
        ("ticket", "SELECT RAISE(IGNORE) WHERE OLD.id = 2"),
        ("ticket", "IF OLD.id = 2 THEN RETURN NULL; END IF"),
        ("comment", "DELETE FROM ticket WHERE id = 2 AND OLD.id = 4"),
    );
    site.trigger("meddler", site.database.pick("BEFORE DELETE", "BEFORE DELETE", "AFTER DELETE"), table, body).await;
    site.configure(&format!("{CLOSED_TICKETS}{FIRE}"));

    let done = site.try_run().await.unwrap().total();

    assert_eq!(counted(&done.failed, ReasonCode::Rejected, "removed 0 rows of ticket instead of 1"), 1, "{done:?}");
    site.assert_archived(3, |id| id != 2).await;
}

async fn rewrite_rules_count_as_triggers(site: Site) {
    site.helpdesk(3).await;
    site.execute(
        "CREATE TABLE trail (id int);
         CREATE RULE noted AS ON DELETE TO comment DO ALSO INSERT INTO trail VALUES (OLD.id);
         CREATE RULE soft AS ON DELETE TO ticket WHERE OLD.id = 2 DO INSTEAD UPDATE ticket SET state = 'gone' WHERE id = OLD.id",
    )
    .await;
    site.configure(CLOSED_TICKETS);
    assert_contains(site.refusal().await, "soft on ticket");

    site.configure(&format!("{CLOSED_TICKETS}{FIRE}"));
    let done = site.try_run().await.unwrap().total();

    assert_eq!((done.moved, done.failed_records()), (2, 1), "{done:?}");
    site.assert_archived(3, |id| id != 2).await;
    assert_eq!(site.live_ids("trail").await, [1, 2, 5, 6]);
}
