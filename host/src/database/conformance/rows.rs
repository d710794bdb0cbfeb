//! Finding, locking and moving rows.

use super::*;
use crate::database::{Cargo, Own};

pub async fn a_walk_gives_each_key_once_and_among_finds_it_again(fixture: &Fixture) -> Result<()> {
    fixture
        .run(
            "CREATE TABLE t (id INTEGER PRIMARY KEY, a INTEGER, b VARCHAR(9), c VARCHAR(9) NOT NULL, UNIQUE (a, b), UNIQUE (c, id));
            INSERT INTO t VALUES (1, 1, 'x', 'p'), (2, 1, NULL, 'p'), (3, NULL, 'a,\"b', 'q'), (4, NULL, NULL, 'q'),
                (5, NULL, NULL, 'NULL'), (6, 2, 'x', '{'), (7, 9, 'new', 'new'), (8, 2, 'y', ''), (900, 3, 'z', 'p')",
        )
        .await?;
    let table = fixture.table("t").await?;
    let keyed = [(pick(&table, &["id"]), 8), (pick(&table, &["a", "b"]), 7), (pick(&table, &["c", "id"]), 8)];
    for (columns, count) in keyed.into_iter().chain([(pick(&table, &["a"]), 4), (table.row_id.clone(), 8)]) {
        for limit in [1, 3, 100].into_iter().filter(|_| !columns.is_empty()) {
            let keys = fixture.walk(&table, &columns, "id < 7 OR id > 7", limit).await?;
            assert_eq!(keys.len(), count, "{columns:?}");
            assert_eq!(
                fixture.ids(&table, fixture.dialect().among(&table, &columns, &keys)).await?,
                [1, 2, 3, 4, 5, 6, 8, 900]
            );
        }
    }
    let id = pick(&table, &["id"]);
    for ids in [&[][..], &[2], &[2, 3, 4], &[1, 2, 4, 6]] {
        let keys: Vec<Key> = ids.iter().map(|&id| vec![Value::Int(id)]).collect();
        assert_eq!(fixture.ids(&table, fixture.dialect().among(&table, &id, &keys)).await?, ids);
    }
    assert_eq!(fixture.ids(&table, fixture.dialect().after(&table, &id, &vec![Value::Int(7)])).await?, [8, 900]);
    Ok(())
}

pub async fn children_cargo_and_deletes_reach_only_the_picked_rows(fixture: &Fixture) -> Result<()> {
    fixture
        .run(
            "CREATE TABLE p (id INTEGER PRIMARY KEY, note TEXT);
            CREATE TABLE c (id INTEGER PRIMARY KEY, p INTEGER, named VARCHAR(9), plain VARCHAR(9));
            CREATE INDEX named ON c (named);
            INSERT INTO p VALUES (1, 'a'), (2, 'b'), (3, 'c');
            INSERT INTO c VALUES (10, 1, '1', '1'), (11, 1, '1', '1'), (20, 2, '2', '2'), (30, 3, '3', '3')",
        )
        .await?;
    let (dialect, parent, child) = (fixture.dialect(), fixture.table("p").await?, fixture.table("c").await?);
    let mut session = fixture.write().await?;
    let addresses = fixture.lock(&mut *session, &parent, "id <> 2 ORDER BY id", Lock::Skip).await?;
    let mut rows = picked(&parent, &addresses);
    rows.cargo.push(Cargo { column: dialect.own_column("_rv_n", Own::Int), values: vec![7.into(), 8.into()] });
    rows.cargo
        .push(Cargo { column: dialect.own_column("_rv_new", Own::Text), values: vec!["\"\\".into(), Value::Null] });
    for link in pick(&child, &["p", "named", "plain"]) {
        let reach = dialect.picked(&rows);
        let parents = sql!["SELECT ", &reach.cargo[0], " AS _rv_n, p.id AS _rv_0 FROM ", reach.from];
        let links = [(Column { name: "_rv_0".into(), ..parent.columns[0].clone() }, link)];
        let (from, lock) = (dialect.children(parents, &child, &links), dialect.lock(&child, Lock::NoWait));
        let found =
            session.query(sql!["SELECT _rv_parent._rv_n + c.id FROM ", from, " ORDER BY 1 LIMIT 9 ", lock]).await?;
        assert_eq!(ints(found), [17, 18, 38]);
    }
    assert_eq!(session.execute(dialect.update(&rows, &[(&parent.columns[1], "_rv_set._rv_new".into())])).await?, 2);
    let doomed = fixture.lock(&mut *session, &child, "p = 1", Lock::Wait).await?;
    assert_eq!(session.execute(dialect.delete(&picked(&child, &doomed))).await?, 2);
    session.commit().await?;
    assert_eq!(
        fixture.query("SELECT note FROM p ORDER BY id").await?.concat(),
        ["\"\\".into(), "b".into(), Value::Null]
    );
    let sized = sql![dialect.row_size(&child), " > 0"];
    assert_eq!(fixture.ids(&child, sized).await?, [20, 30]);
    fixture.round_trip("p").await
}

pub async fn a_cycle_of_tables_moves_together(fixture: &Fixture) -> Result<()> {
    fixture
        .run(
            "CREATE TABLE a (id INTEGER PRIMARY KEY, other INTEGER);
            CREATE TABLE b (id INTEGER PRIMARY KEY, other INTEGER, FOREIGN KEY (other) REFERENCES a (id) ON DELETE RESTRICT)",
        )
        .await?;
    if fixture.backend != Backend::Sqlite {
        fixture.run("ALTER TABLE a ADD FOREIGN KEY (other) REFERENCES b (id) ON DELETE RESTRICT").await?;
    }
    let (dialect, tables) = (fixture.dialect(), [fixture.table("a").await?, fixture.table("b").await?]);
    let mut session = fixture.write().await?;
    let insert = |table: &Table| dialect.insert(table, &table.columns.iter().collect::<Vec<_>>(), "SELECT 1, 1".into());
    assert_eq!(session.execute_together(tables.iter().map(insert).collect()).await?, [1, 1]);
    let mut deletes = Vec::new();
    for table in &tables {
        deletes.push(dialect.delete(&picked(table, &fixture.lock(&mut *session, table, "1 = 1", Lock::Wait).await?)));
    }
    assert_eq!(session.execute_together(deletes).await?, [1, 1]);
    session.commit().await
}

pub async fn a_dropped_session_rolls_back_and_frees_its_locks(fixture: &Fixture) -> Result<()> {
    fixture.run("CREATE TABLE t (id INTEGER PRIMARY KEY);\nINSERT INTO t VALUES (1), (2)").await?;
    let (table, other) = (fixture.table("t").await?, open(&fixture.url, &options()).await?);
    let mut holder = fixture.write().await?;
    holder.execute("DELETE FROM t WHERE id = 1".into()).await?;
    if other.has_one_writer() {
        assert_eq!(kind(other.begin(Mode::Write).await), Some(ErrorKind::Locked));
    } else {
        for lock in [Lock::NoWait, Lock::Wait] {
            let locked = fixture.lock(&mut *other.begin(Mode::Write).await?, &table, "id = 1", lock).await;
            assert_eq!(kind(locked), Some(ErrorKind::Locked));
        }
        assert_eq!(fixture.lock(&mut *other.begin(Mode::Write).await?, &table, "1 = 1", Lock::Skip).await?.len(), 1);
    }
    drop(holder);
    let mut next = other.begin(Mode::Write).await?;
    assert_eq!(fixture.lock(&mut *next, &table, "1 = 1", Lock::Wait).await?.len(), 2);
    next.gate(&table.name, true).await?;
    let pass_the_gate = async || {
        let mut session = fixture.write().await?;
        session.gate(&table.name, false).await?;
        session.query("SELECT 1".into()).await
    };
    if !other.has_one_writer() {
        assert_eq!(kind(pass_the_gate().await), Some(ErrorKind::Locked));
    }
    next.rollback().await;
    pass_the_gate().await?;
    fixture.database.scrub().await
}

pub async fn errors_have_kinds(fixture: &Fixture) -> Result<()> {
    fixture.run("CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER NOT NULL);\nINSERT INTO t VALUES (1, 1)").await?;
    assert_eq!(kind(fixture.run("INSERT INTO t VALUES (1, 2)").await), Some(ErrorKind::Conflict));
    assert_eq!(kind(fixture.run("INSERT INTO t VALUES (2, NULL)").await), Some(ErrorKind::Rejected));
    assert_eq!(kind(open("oracle://host", &options()).await), Some(ErrorKind::Config));
    assert!(fixture.database.replica_lag(&*fixture.database).await.is_err());

    let reader = open(&fixture.url, &Options { read_only: true, ..options() }).await?;
    assert!(async { reader.begin(Mode::Write).await?.execute("DELETE FROM t".into()).await }.await.is_err());
    assert_eq!(ints(reader.begin(Mode::Snapshot).await?.query("SELECT sum(n) FROM t".into()).await?), [1]);
    Ok(())
}
