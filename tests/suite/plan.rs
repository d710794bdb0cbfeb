//! `plan` changes nothing, needs only to read, and names what a run lacks. That its counts are the
//! run's is checked wherever a test calls `run_as_planned`.

use rowvault::Destruction;

use crate::support::*;

suite!(previews_change_nothing, a_missing_index_is_named_with_its_statement);
suite!([postgres, mysql]: the_grants_that_plan_names_are_enough_to_run, a_reader_can_plan_beside_an_archive);
suite!([sqlite]: a_read_only_file_can_be_planned);

/// Every row of every table, and the names in the site's folder.
async fn everything(site: &Site) -> Vec<String> {
    let (mut connection, mut all) = (site.connect().await, site.tables().await);
    for table in all.clone() {
        all.extend(connection.dump(&table).await);
    }
    all.extend(site.folder().read_dir().unwrap().map(|file| file.unwrap().path().display().to_string()));
    all.sort();
    all
}

async fn previews_change_nothing(site: Site) {
    site.helpdesk(3).await;
    site.configure(&format!("{CLOSED_TICKETS}retention = {{ for = '1y', from = 'closed_at' }}"));

    for (live, archived) in [(3, 0), (0, 3)] {
        let before = everything(&site).await;
        assert_eq!(site.plan().await.tally.moved, live);
        let due = site.open().await.preview_destroy(&Destruction::default()).await.unwrap();
        assert_eq!(due.total().moved, archived);
        assert_eq!(everything(&site).await, before);
        site.run().await;
    }
}

async fn a_missing_index_is_named_with_its_statement(site: Site) {
    parents(&site).await;
    site.execute("CREATE TABLE note (id INTEGER PRIMARY KEY, up INTEGER); INSERT INTO note VALUES (1, 1)").await;
    site.configure(&(due("parent", 2) + "related = [{ table = 'note', column = 'up', action = 'archive' }]"));

    let plan = site.plan().await;
    let [create] = &plan.missing_indexes[..] else { panic!("{plan:#?}") };
    assert_contains(plan.notes.concat(), "no foreign key ties note.up to parent");
    assert_contains(site.run().await.rules[0].warnings.concat(), create);

    site.execute(create).await;
    assert_eq!(site.plan().await.missing_indexes, [""; 0]);
}

async fn reader(site: &Site, tables: &[&str]) -> Account {
    let account = site.account("reader").await;
    for table in tables {
        site.execute(&format!("GRANT SELECT ON {table} TO {}", account.name)).await;
    }
    account
}

async fn the_grants_that_plan_names_are_enough_to_run(site: Site) {
    site.helpdesk(3).await;
    children(&site, "fan", "ticket", "SET NULL", "(1, 1)").await;
    children(&site, "claim", "ticket", "RESTRICT", "(1, 2)").await;
    let account = reader(&site, &["ticket", "comment", "fan", "claim"]).await;
    site.configure_as(&account.url, CLOSED_TICKETS);
    assert_contains(site.refusal().await, "GRANT");

    let plan = site.plan().await;

    assert_eq!((plan.tally.moved, plan.tally.kept_records(), plan.tally.rows["comment"]), (2, 1, 4));
    for grant in &plan.missing_privileges {
        assert!(!(grant.contains("claim") || grant.contains("fan") && grant.contains("DELETE")), "{grant}");
        site.execute(grant).await;
    }
    assert_eq!(site.run_as_planned().await.moved, 2);
}

async fn a_reader_can_plan_beside_an_archive(site: Site) {
    site.helpdesk(3).await;
    site.configure(&CLOSED_TICKETS.replace("state = 'closed'", "id = 1"));
    site.run().await;
    site.configure_as(&reader(&site, &["ticket", "comment"]).await.url, CLOSED_TICKETS);

    let plan = site.plan().await;

    assert_eq!(plan.tally.moved, 2, "{plan:#?}");
    // MySQL does not let on that there is a catalog.
    assert_eq!(plan.notes.concat().contains("held and restored"), site.database == Database::Postgres);
}

async fn a_read_only_file_can_be_planned(site: Site) {
    site.helpdesk(3).await;
    site.configure(CLOSED_TICKETS);
    let (path, mut bytes) = (site.path("site.db"), std::fs::read(site.path("site.db")).unwrap());
    // Root may write to any file, but SQLite writes to none whose header gives a newer write version.
    bytes[18] = 3;
    std::fs::write(&path, &bytes).unwrap();
    let mut permissions = path.metadata().unwrap().permissions();
    permissions.set_readonly(true);
    std::fs::set_permissions(&path, permissions).unwrap();

    assert_eq!(site.plan().await.tally.moved, 3);

    assert!(site.try_run().await.is_ok_and(|report| !report.succeeded()));
    assert_eq!(std::fs::read(&path).unwrap(), bytes);
}
