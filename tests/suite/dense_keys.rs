//! Many integer keys that lie close together are read as a range. The rows between them take no part.

use crate::support::*;

suite!(every_store: rows_between_the_keys_stay_and_children_keep_their_own_parents);
suite!([postgres, mysql] x [table]: a_locked_row_between_the_keys_holds_nothing_up);

/// Keys from -299 to 300, stored out of order, of which every third is not due. Row `n` has `|n| % 3` children.
async fn scattered(site: &Site) {
    site.execute(
        "CREATE TABLE job (id BIGINT PRIMARY KEY, due INTEGER, name VARCHAR(20));
         CREATE TABLE step (id INTEGER PRIMARY KEY, job_id BIGINT, FOREIGN KEY (job_id) REFERENCES job (id));
         INSERT INTO job SELECT n - 300, CASE WHEN n % 3 = 1 THEN 0 ELSE 1 END, 'job ' || n
             FROM {numbers 600} ORDER BY n * 7 % 11, n;
         INSERT INTO step SELECT 2 * (id + 300), id FROM job WHERE abs(id) % 3 > 0;
         INSERT INTO step SELECT 2 * (id + 300) + 1, id FROM job WHERE abs(id) % 3 > 1",
    )
    .await;
    site.configure(&(due("job", 250) + "related = [{ table = 'step', column = 'job_id', action = 'archive' }]"));
}

async fn rows_between_the_keys_stay_and_children_keep_their_own_parents(site: Site) {
    scattered(&site).await;
    let before = site.dump().await;
    let due = site.ints("SELECT id FROM job WHERE due = 1 ORDER BY id").await;
    let mut steps = site.rows("SELECT job_id FROM step JOIN job ON job.id = job_id WHERE due = 1").await;

    assert_eq!(site.run_as_planned().await.moved, 400);

    assert_eq!(site.archived_ids("job").await, due);
    assert_eq!(site.int("SELECT count(*) FROM job WHERE due = 0").await, 200);
    let mut archived = site.archived("step", "job_id").await;
    archived.sort();
    steps.sort();
    assert_eq!(archived, steps);
    let records = site.archived("job", "id, _rv_record").await;
    assert!(site.archived("step", "job_id, _rv_record").await.iter().all(|step| records.contains(step)));
    site.assert_restores("old", &before).await;
}

async fn a_locked_row_between_the_keys_holds_nothing_up(site: Site) {
    scattered(&site).await;
    site.execute("UPDATE job SET due = due - 2").await;
    assert_eq!(site.run().await.total().moved, 0);
    site.execute("UPDATE job SET due = due + 2").await;
    let mut application = site.connect().await;
    application.execute("BEGIN; UPDATE job SET name = 'busy' WHERE id = 1").await;

    let total = site.run().await.total();

    assert_eq!((total.moved, total.kept_records(), total.failed_records()), (400, 0, 0));
}
