//! Which rows a statement locks, and for how long.

use super::*;

/// A key's type, and three values of it in rising order.
const KEYS: [(&str, [&str; 3]); 14] = [
    ("int", ["1", "2", "3"]),
    ("bigint unsigned", ["1", "18446744073709551614", "18446744073709551615"]),
    ("decimal(30,0)", ["10000000000000000000000001", "10000000000000000000000002", "10000000000000000000000003"]),
    ("float", ["0.1", "0.2", "0.3"]),
    ("bit(3)", ["0", "5", "7"]),
    ("year", ["0", "1999", "2155"]),
    ("date", ["'0000-00-00'", "'2020-02-00'", "'2020-02-30'"]),
    ("timestamp(6)", ["0", "'2020-11-01 05:30:00.000001'", "'2020-11-01 06:30:00'"]),
    ("time(1)", ["'-838:59:59'", "'00:00:00.5'", "'100:00:00'"]),
    ("enum('z','1','a')", ["'z'", "'1'", "'a'"]),
    ("varchar(9) CHARACTER SET latin1", ["''", "'a,''\\\\\n'", "'É'"]),
    ("varchar(9) CHARACTER SET cp1250 COLLATE cp1250_bin", ["'a'", "X'81'", "X'83'"]),
    ("varchar(9) COLLATE utf8mb4_bin", ["'A'", "'a'", "'😀'"]),
    ("binary(2)", ["X'0000'", "X'5c27'", "X'ff20'"]),
];

#[tokio::test]
async fn rows_are_found_by_any_key_without_touching_a_locked_neighbour() {
    let f = Fixture::new("DO 0").await;
    for (n, (declared, [a, b, c])) in KEYS.into_iter().enumerate() {
        for (shape, key) in ["PRIMARY KEY (k)", "UNIQUE (k)", "PRIMARY KEY (n DESC, k)", "KEY (k)"].iter().enumerate() {
            let (name, about) = (format!("t{n}_{shape}"), format!("{declared}, {key}"));
            f.run(&format!(
                "CREATE TABLE {name} (k {declared} NOT NULL, n int NOT NULL DEFAULT 0, more int, {key});
                 INSERT INTO {name} (k) VALUES ({a}), ({b}), ({c})"
            ))
            .await;
            let (table, dialect) = (f.table(&name).await, f.dialect());
            let columns = table.pick(&table.indexes[0].columns);

            let (mut application, mut mover) = (f.write().await, f.write().await);
            let mut keys: Vec<Row> = Vec::new();
            for _ in 0..4 {
                keys.extend(mover.walk(&table, &columns, &sql!["TRUE"], keys.last(), 1).await.unwrap());
            }
            assert_eq!(keys.len(), 3, "{about}: {keys:?}");
            let among = |keys| dialect.among(&table, &columns, keys);
            assert_eq!(f.lock(&mut *application, &table, among(&keys[2..]), Lock::Wait).await.expect(&about).len(), 1);

            let rows = f.lock(&mut *mover, &table, among(&keys[..2]), Lock::NoWait).await.expect(&about);
            assert_eq!(rows.len(), 2, "{about}");
            assert_eq!(mover.execute(dialect.delete(&picked(&table, &rows))).await.expect(&about), 2, "{about}");
            let left = mover.walk(&table, &columns, &sql!["TRUE"], None, 9).await.unwrap();
            assert_eq!(left, keys[2..], "{about}");
        }
    }
}

#[tokio::test]
async fn many_rows_are_deleted_without_touching_those_around_and_between_them() {
    let f = Fixture::new("DO 0").await;
    let rows: Vec<String> = (0..=301).map(|id| format!("({id})")).collect();
    for (n, key) in
        ["id int PRIMARY KEY", "id int PRIMARY KEY, more int", "id int NOT NULL UNIQUE, more int"].iter().enumerate()
    {
        f.run(&format!(
            "CREATE TABLE t{n} ({key}); INSERT INTO t{n} (id) VALUES {}; ANALYZE TABLE t{n}",
            rows.join(",")
        ))
        .await;
        let table = f.table(&format!("t{n}")).await;
        for busy in [&[0, 301][..], &[0, 150, 301]] {
            let (mut application, mut mover) = (f.write().await, f.write().await);
            for id in busy {
                application.query(sql![format!("SELECT * FROM t{n} WHERE id = {id} FOR UPDATE")]).await.unwrap();
            }
            let rows = f.lock(&mut *mover, &table, sql!["TRUE"], Lock::Skip).await.unwrap();
            let deleted = mover
                .execute(f.dialect().delete(&picked(&table, &rows)))
                .await
                .unwrap_or_else(|error| panic!("{key}, {busy:?}: {error}"));
            assert_eq!(deleted as usize, 302 - busy.len());
            mover.rollback().await;
            application.rollback().await;
        }
    }
}

/// Selects the address of each child of the picked parents, whose `column` is in its `link`.
fn children(dialect: &dyn Dialect, parents: &Picked<'_>, column: &str, child: &Table, link: &str) -> Sql {
    let from = Column { name: "_rv_0".into(), ..parents.table.column(column).unwrap().clone() };
    let parents =
        sql!["SELECT ", dialect.column(parents.table, column), " AS _rv_0 FROM ", dialect.picked(parents).from];
    let from = dialect.children(parents, child, &[(from, child.column(link).unwrap().clone())]);
    sql!["SELECT ", Sql::join(dialect.address(child), ", "), " FROM ", from, dialect.lock(child, Lock::NoWait)]
}

#[tokio::test]
async fn children_are_locked_and_those_of_other_parents_are_not_with_or_without_an_index() {
    let f = Fixture::new("CREATE TABLE p (id int PRIMARY KEY); INSERT INTO p VALUES (1), (2)").await;
    let parent = f.table("p").await;
    for (n, shape) in ["p int, KEY (p)", "p int", "p varchar(9), KEY (p)"].into_iter().enumerate() {
        f.run(&format!("CREATE TABLE c{n} (id int PRIMARY KEY, {shape}); INSERT INTO c{n} VALUES (1,1), (2,1), (3,2)"))
            .await;
        let child = f.table(&format!("c{n}")).await;
        let (mut application, mut mover) = (f.write().await, f.write().await);
        application.execute(sql![format!("DELETE FROM c{n} WHERE id = 3")]).await.unwrap();

        let of = |id| children(f.dialect(), &picked(&parent, &[vec![Value::Int(id)]]), "id", &child, "p");
        assert_eq!(ints(mover.query(of(1)).await.expect(shape)), [1, 2]);
        assert_eq!(
            kind(f.lock(&mut *application, &child, sql!["id = 1"], Lock::NoWait).await),
            Some(ErrorKind::Locked)
        );
        assert_eq!(kind(mover.query(of(2)).await), Some(ErrorKind::Locked), "{shape}");
    }
}

#[tokio::test]
async fn a_locked_row_gets_no_new_child_through_a_secondary_key() {
    let f = Fixture::new(
        "CREATE TABLE p (id int PRIMARY KEY, code int UNIQUE); INSERT INTO p VALUES (1, 10), (2, 20);
         CREATE TABLE c (code int, FOREIGN KEY (code) REFERENCES p (code) ON DELETE CASCADE)",
    )
    .await;
    let (parent, mut mover, mut application) = (f.table("p").await, f.write().await, f.write().await);
    f.lock(&mut *mover, &parent, sql!["id = 2"], Lock::None).await.unwrap();
    let rows = f.lock(&mut *mover, &parent, sql!["id = 1"], Lock::Skip).await.unwrap();
    assert_eq!(kind(application.execute(sql!["INSERT INTO c VALUES (10)"]).await), Some(ErrorKind::Locked));
    application.execute(sql!["INSERT INTO c VALUES (20)"]).await.unwrap();
    assert_eq!(mover.execute(f.dialect().delete(&picked(&parent, &rows))).await.unwrap(), 1);
}

#[tokio::test]
async fn rows_with_no_key_share_an_address_only_when_stored_alike() {
    let f = Fixture::new(
        "CREATE TABLE c (p varchar(9), a text, b float, KEY (p));
         INSERT INTO c VALUES ('x','a',1), ('x','a',1), ('X','a',1), ('x','A',1), ('x',NULL,1), ('x','NULL',1),
                              ('x','a',1.0000001), (NULL,'a',1)",
    )
    .await;
    let (table, mut mover) = (f.table("c").await, f.write().await);
    let rows = f.lock(&mut *mover, &table, sql!["TRUE"], Lock::Wait).await.unwrap();
    assert_eq!(rows.len(), 7);
    let count = |rows| sql!["SELECT COUNT(*) FROM ", f.dialect().picked(&picked(&table, rows)).from];
    assert_eq!(ints(mover.query(count(&rows)).await.unwrap()), [8]);
    assert_eq!(mover.execute(f.dialect().delete(&picked(&table, &rows[..1]))).await.unwrap(), 2);
    assert_eq!(mover.execute(f.dialect().delete(&picked(&table, &rows[1..]))).await.unwrap(), 6);
}

#[tokio::test]
async fn a_deadlock_victim_can_neither_go_on_nor_commit() {
    let f = Fixture::new("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2), (3)").await;
    let (mut a, mut b) = (f.write().await, f.write().await);
    let delete = |id: i64| sql!["DELETE FROM t WHERE id = ", Value::Int(id)];
    for session in [&mut a, &mut b] {
        session.execute(sql!["SET innodb_lock_wait_timeout = 60"]).await.unwrap();
    }
    a.execute(delete(1)).await.unwrap();
    b.execute(delete(2)).await.unwrap();
    let (first, _) = tokio::join!(a.execute(delete(2)), b.execute(delete(1)));
    let mut victim = if first.is_err() { a } else { b };
    assert_eq!(kind(victim.execute(delete(3)).await), Some(ErrorKind::Locked));
    assert_eq!(kind(victim.commit().await), Some(ErrorKind::Locked));
    assert_eq!(ints(f.run("SELECT id FROM t WHERE id = 3").await), [3]);
}

#[tokio::test]
async fn a_session_dropped_in_a_statement_frees_its_locks() {
    let f = Fixture::new("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)").await;
    let (mut holder, mut dropped, mut next) = (f.write().await, f.write().await, f.write().await);
    holder.execute(sql!["DELETE FROM t WHERE id = 2"]).await.unwrap();
    dropped.execute(sql!["SET innodb_lock_wait_timeout = 600; DELETE FROM t WHERE id = 1"]).await.unwrap();
    assert!(futures_util::FutureExt::now_or_never(dropped.execute(sql!["DELETE FROM t WHERE id = 2"])).is_none());
    drop(dropped);
    assert_eq!(next.execute(sql!["SET innodb_lock_wait_timeout = 30; DELETE FROM t WHERE id = 1"]).await.unwrap(), 1);
}

#[tokio::test]
async fn foreign_keys_are_checked_again_after_statements_that_failed_together() {
    let f = Fixture::new("CREATE TABLE t (id int PRIMARY KEY, up int, FOREIGN KEY (up) REFERENCES t (id))").await;
    let mut session = f.write().await;
    let insert = |row| sql!["INSERT INTO t VALUES ", row];
    assert_eq!(session.execute_together(vec![insert("(1, 2)"), insert("(2, 1)")]).await.unwrap(), [1, 1]);
    assert_eq!(kind(session.execute_together(vec![insert("(1, 2)")]).await), Some(ErrorKind::Conflict));
    assert_eq!(kind(session.execute(insert("(3, 4)")).await), Some(ErrorKind::Rejected));
}
