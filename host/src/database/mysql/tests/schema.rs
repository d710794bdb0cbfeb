//! What is seen of a schema, and what is made in it.

use super::*;
use crate::model::{Event, OnDelete};

const PARENT: &str = "CREATE TABLE `größe-1` (id int PRIMARY KEY); CREATE DATABASE `$db.ö`;
    CREATE TABLE `$db.ö`.`a``b/c` (`x, y` int, FOREIGN KEY (`x, y`) REFERENCES $db.`größe-1` (ID) ON DELETE CASCADE);
    CREATE TABLE aux (p int, FOREIGN KEY (p) REFERENCES `größe-1` (id) ON DELETE SET NULL)";

#[tokio::test]
async fn foreign_keys_are_found_in_every_schema_whatever_the_names() {
    let f = Fixture::new(PARENT).await;
    let parent = f.table("größe-1").await;
    let [near, far] = &parent.referenced_by[..] else { panic!("{parent:?}") };
    assert_eq!((&near.child, &near.on_delete), (&TableName::new("aux"), &OnDelete::SetNull(vec!["p".into()])));
    assert_eq!(far.child, TableName { schema: Some(format!("{}.ö", f.name)), name: "a`b/c".into() });
    assert_eq!((&*far.columns[0], &*far.references[0], &far.on_delete), ("x, y", "id", &OnDelete::Cascade));
    assert_eq!(f.table("aux").await.references, std::slice::from_ref(near));
    assert!(
        parent.obstacles.is_empty() && parent.missing_grants.to_remove.is_empty() && parent.unseen_references.is_none()
    );

    f.run("INSERT INTO `größe-1` VALUES (1); INSERT INTO `$db.ö`.`a``b/c` VALUES (1)").await;
    let (child, mut session) = (f.database.describe(&far.child).await.unwrap().unwrap(), f.write().await);
    let rows = f.lock(&mut *session, &child, sql!["TRUE"], Lock::Wait).await.unwrap();
    assert_eq!(session.execute(f.dialect().delete(&picked(&child, &rows))).await.unwrap(), 1);
}

#[tokio::test]
async fn what_an_account_cannot_see_is_never_taken_for_absent() {
    let f = Fixture::new(PARENT).await;
    let describe = async |grants: &str| {
        let database = f.account(grants).await;
        let table = database.describe(&TableName::new("größe-1")).await.unwrap().unwrap();
        let pinned = database.begin(Mode::Write).await.unwrap().pin(&[&table]).await;
        assert!(pinned.is_ok_and(|same| same) || !table.obstacles.is_empty());
        table
    };
    let reader = describe("GRANT SELECT ON $db.* TO $user").await;
    assert!(reader.unseen_references.is_some() || reader.obstacles.concat().contains("a`b/c"));
    assert!(reader.missing_grants.to_remove[0].starts_with("GRANT DELETE ON"));
    assert!(
        reader.triggers.iter().any(|trigger| trigger.event == Event::Delete && trigger.name.contains("GRANT TRIGGER"))
    );

    let owner = describe("GRANT ALL ON $db.* TO $user; GRANT PROCESS ON *.* TO $user").await;
    assert!(
        owner.unseen_references.is_none() && owner.triggers.is_empty() && owner.missing_grants.to_remove.is_empty()
    );
    assert!(owner.obstacles.concat().contains("a`b/c"), "{owner:?}");

    let partial = describe("GRANT SELECT (id), DELETE ON $db.`größe-1` TO $user").await;
    assert!(partial.obstacles.concat().contains("GRANT SELECT ON"));
}

#[tokio::test]
async fn privileges_count_through_roles_and_patterns() {
    let f = Fixture::new("CREATE TABLE t (id int PRIMARY KEY); CREATE ROLE $db; GRANT ALL ON `$db%`.* TO $db").await;
    let default_role =
        if f.is_mariadb().await { "SET DEFAULT ROLE $db FOR $user" } else { "SET DEFAULT ROLE $db TO $user" };
    let member = f.account(&format!("GRANT $db TO $user; {default_role}")).await;
    let table = member.describe(&TableName::new("t")).await.unwrap().unwrap();
    assert!(
        table.missing_grants.to_remove.is_empty() && table.obstacles.is_empty() && table.triggers.is_empty(),
        "{table:?}"
    );
    assert_eq!(member.missing_create_grant(&table.name).await.unwrap(), None);

    let reader = f.account("GRANT SELECT, INSERT ON $db.* TO $user").await;
    assert!(
        reader.missing_create_grant(&table.name).await.unwrap().unwrap().starts_with("GRANT UPDATE, DELETE, CREATE")
    );
}

#[tokio::test]
async fn tables_that_cannot_give_up_a_row_atomically_are_obstacles() {
    let f = Fixture::new("CREATE TABLE m (id int) ENGINE = MyISAM; CREATE VIEW v AS SELECT * FROM m").await;
    assert!(f.table("m").await.obstacles[0].contains("MyISAM"));
    assert!(f.table("v").await.obstacles[0].contains("view"));
    if f.is_mariadb().await {
        f.run("CREATE TABLE s (id int PRIMARY KEY) WITH SYSTEM VERSIONING").await;
        assert!(f.table("s").await.obstacles[0].contains("system-versioned"));
    }
}

#[tokio::test]
async fn a_pin_notices_columns_keys_and_triggers_but_not_the_counter() {
    let f = Fixture::new("CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY); CREATE TABLE other (id int)").await;
    for (change, same) in [
        ("INSERT INTO t VALUES (50)", true),
        ("ALTER TABLE t ADD hidden int INVISIBLE", false),
        ("CREATE TABLE c (p int, FOREIGN KEY (p) REFERENCES t (id) ON DELETE CASCADE)", false),
        ("CREATE TRIGGER gone AFTER DELETE ON t FOR EACH ROW SET @gone = 1", false),
        ("DROP TABLE c; DROP TABLE t", false),
    ] {
        let tables = [&f.table("other").await, &f.table("t").await];
        f.run(change).await;
        let mut session = f.write().await;
        assert_eq!(session.pin(&tables).await.unwrap(), same, "{change}");
        let alter = f.write().await.execute(sql!["SET lock_wait_timeout = 1; ALTER TABLE other ADD more int"]).await;
        assert_eq!(kind(alter), Some(ErrorKind::Locked));
        session.rollback().await;
    }
}

#[tokio::test]
async fn a_table_at_the_limit_of_a_row_has_an_archive_that_can_follow_it() {
    let columns: Vec<String> = (0..16).map(|n| format!("c{n} varchar(1021)")).collect();
    let f = Fixture::new(&format!("CREATE TABLE t ({})", columns.join(", "))).await;
    let table = f.table("t").await;
    let twin = f.twin(&table).await;
    assert!(
        table
            .columns
            .iter()
            .zip(&twin.columns)
            .all(|(live, kept)| f.dialect().widens(&live.archive_type, &kept.sql_type))
    );
    for _ in 0..2 {
        f.database.create_index(&twin, &["c0".into(), "_rv_rule".into()]).await.unwrap();
    }
    assert_eq!(f.table("ar_t").await.indexes.len(), 1);

    f.database.add_column(&table.name, &Column { name: "more".into(), ..table.columns[0].clone() }).await.unwrap();
    assert_eq!(f.table("t").await.columns.len(), 17);
}
