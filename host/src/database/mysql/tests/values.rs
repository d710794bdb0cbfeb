//! Values stay exact, and conditions mean what they mean elsewhere.

use super::*;
use crate::database::Cargo;
use crate::model::{Comparison, Condition, Literal, Test};

const COLUMNS: &[(&str, &[&str])] = &[
    ("float", &["0.1", "3.4028234663852886e38", "1.0000001", "-0e0"]),
    ("double", &["0.1e0 + 0.2e0", "5e-324", "-1.7976931348623157e308"]),
    ("float(7,2)", &["1.1", "99999.99"]),
    ("bit(64)", &["0", "18446744073709551615"]),
    ("bit(1)", &["0", "1"]),
    ("bigint unsigned", &["0", "18446744073709551615"]),
    ("bigint", &["-9223372036854775808", "9223372036854775807"]),
    ("decimal(65,30)", &["-99999999999999999999999999999999999.000000000000000000000000000001", "1.50"]),
    ("decimal(6,2) zerofill", &["1.5"]),
    ("year", &["0", "2155"]),
    ("date", &["'0000-00-00'", "'2020-02-30'", "'0001-00-01'"]),
    ("datetime(6)", &["'0000-00-00'", "'9999-12-31 23:59:59.999999'"]),
    ("timestamp(3)", &["0", "'2020-11-01 05:30:00.001'"]),
    ("time(6)", &["'-838:59:59'", "'-00:00:00.000001'"]),
    ("varchar(9)", &["''", "'a  '", "'NULL'", "'\\\\N'", "'\\t\\n\\0''\\\\'", "'😀'"]),
    ("varchar(9)", &["'a '", "'b '"]),
    ("char(3) CHARACTER SET latin1", &["X'E9'", "X'81'"]),
    ("text CHARACTER SET cp932", &["'日本'", "X'ED40'", "X'FA5C'"]),
    ("text CHARACTER SET ascii", &["'a'", "'?'"]),
    ("text CHARACTER SET utf16", &["'😀'", "''"]),
    ("binary(3)", &["X'00'", "X'ff2020'"]),
    ("longblob", &["''", "REPEAT(X'00275cffe2', 100000)"]),
    ("enum('b','2','1','it''s\\\\')", &["'1'", "'2'", "'it''s\\\\'"]),
    ("enum('😀','x') CHARACTER SET utf8mb4", &["'😀'"]),
    ("set('b','a')", &["''", "'a,b'"]),
    ("json", &["'{\"w\": 2.0}'", "'null'", "'\"\\\\\\\\\"'"]),
    ("geometry", &["ST_GeomFromText('POINT(0.1 2)', 4326)", "ST_GeomFromText('LINESTRING(0 0,1 1)')"]),
];

const MARIADB_COLUMNS: &[(&str, &[&str])] = &[
    ("varchar(1)", &["X'EDA080'"]),
    ("inet6", &["'::1'", "'::ffff:1.2.3.4'"]),
    ("text COMPRESSED", &["REPEAT('a', 999)"]),
];

#[tokio::test]
async fn every_type_comes_back_the_same_through_an_archive_table_and_through_the_host() {
    let f = Fixture::new("DO 0").await;
    let dialect = f.dialect();
    let own = if f.is_mariadb().await { MARIADB_COLUMNS } else { &[] };
    for (n, (declared, values)) in COLUMNS.iter().chain(own).enumerate() {
        let rows: Vec<String> = values.iter().enumerate().map(|(id, value)| format!("({id}, {value})")).collect();
        let tables = format!("CREATE TABLE t{n} (id int AUTO_INCREMENT PRIMARY KEY, v {declared} NULL INVISIBLE)");
        f.run(&format!("{tables}; INSERT INTO t{n} (id, v) VALUES {}, (99, NULL)", rows.join(", "))).await;
        let checksum = format!("SELECT id, v, HEX(CAST(v AS BINARY)) FROM t{n} ORDER BY id");
        let (table, before) = (f.table(&format!("t{n}")).await, f.run(&checksum).await);
        let (twin, columns) = (f.twin(&table).await, table.columns.iter().collect::<Vec<_>>());

        let mut session = f.write().await;
        let read = Sql::join(columns.iter().map(|column| dialect.read(&table, column)), ", ");
        let read = sql!["SELECT ", read, " FROM ", dialect.from(&table), " ORDER BY id"];
        let held = session.query(read.clone()).await.unwrap();
        let cargo =
            |n: usize| Cargo { column: columns[n].clone(), values: held.iter().map(|row| row[n].clone()).collect() };
        let copy = |from: &Table, to: &Table| {
            let v = dialect.convert(sql!["v"], &from.columns[1], &to.columns[1]);
            dialect.insert(to, &columns, sql!["SELECT id, ", v, " FROM ", dialect.from(from)])
        };
        session.execute(copy(&table, &twin)).await.expect(declared);
        let fits = dialect.fits(sql!["v"], &twin.columns[1], &table.columns[1]);
        assert_eq!(
            ints(session.query(sql![format!("SELECT id FROM ar_t{n} WHERE NOT "), fits]).await.unwrap()),
            [0; 0]
        );
        let from_host = sql!["SELECT * FROM ", dialect.values(&[cargo(0), cargo(1)])];
        for restore in [copy(&twin, &table), dialect.insert(&table, &columns, from_host)] {
            session.execute(sql![format!("DELETE FROM t{n}")]).await.unwrap();
            session.execute(restore).await.expect(declared);
            assert!(session.query(sql![&checksum]).await.unwrap() == before, "{declared}");
            assert!(session.query(read.clone()).await.unwrap() == held, "{declared}");
        }
    }
}

/// A type, a value of it, another type, and whether the value fits that.
const FITS: &[(&str, &str, &str, bool)] = &[
    ("bigint", "255", "tinyint unsigned", true),
    ("bigint", "-1", "tinyint unsigned", false),
    ("bigint", "9007199254740993", "double", false),
    ("decimal(9,3)", "1.500", "decimal(2,1)", true),
    ("decimal(9,3)", "1.55", "decimal(2,1)", false),
    ("decimal(9,3)", "10", "decimal(2,1)", false),
    ("double", "0.5", "float", true),
    ("double", "0.1", "float", false),
    ("text", "'12'", "int", true),
    ("text", "'12x'", "int", false),
    ("text", "'é'", "varchar(1) CHARACTER SET latin1", true),
    ("text", "'😀'", "varchar(1) CHARACTER SET latin1", false),
    ("text", "'a '", "varchar(1)", false),
    ("text", "'a '", "char(5)", false),
    ("blob", "'a'", "binary(2)", false),
    ("datetime(6)", "'2020-01-01 00:00:00.100'", "datetime(1)", true),
    ("datetime(6)", "'0000-00-00'", "datetime", true),
    ("datetime(6)", "'2020-01-01 00:00:00.001'", "datetime", false),
    ("datetime", "'2020-01-01 00:00:01'", "date", false),
    ("enum('a','1')", "'a'", "enum('b','a')", true),
    ("enum('a','1')", "'1'", "enum('b','a')", false),
    ("set('a','b','c')", "'a,c'", "set('a','c')", true),
    ("set('a','b','c')", "'a,b'", "set('a','c')", false),
];

#[tokio::test]
async fn a_value_fits_only_where_it_is_neither_cut_nor_rounded() {
    let f = Fixture::new("DO 0").await;
    for (n, (from, value, to, expected)) in FITS.iter().enumerate() {
        f.run(&format!("CREATE TABLE t{n} (a {from}, b {to}); INSERT INTO t{n} (a) VALUES ({value}), (NULL)")).await;
        let table = f.table(&format!("t{n}")).await;
        let fits = f.dialect().fits(sql!["a"], &table.columns[0], &table.columns[1]);
        let answers = f.write().await.query(sql!["SELECT ", fits, format!(" FROM t{n}")]).await.unwrap();
        assert_eq!(ints(answers), [i64::from(*expected), 1], "{value} of {from} in {to}");
    }
}

#[tokio::test]
async fn a_type_widens_only_to_one_that_keeps_every_value() {
    let pairs = [
        ("int unsigned", "bigint", true),
        ("int", "bigint unsigned", false),
        ("int", "decimal(10,0)", true),
        ("decimal(5,2)", "decimal(6,3)", true),
        ("decimal(5,2)", "decimal(5,3)", false),
        ("float", "double", true),
        ("char(9) CHARACTER SET latin1", "varchar(9)", true),
        ("varchar(9)", "char(20)", false),
        ("varchar(99)", "tinytext", false),
        ("varchar(999)", "text", true),
        ("varchar(9)", "varchar(99) CHARACTER SET latin1", false),
        ("text CHARACTER SET latin1", "text", false),
        ("text CHARACTER SET latin1", "mediumtext", true),
        ("binary(2)", "binary(3)", false),
        ("blob", "longblob", true),
        ("blob", "longtext", false),
        ("timestamp(3)", "datetime(6)", false),
        ("datetime", "timestamp", false),
        ("time(3)", "time(2)", false),
        ("enum('a','b')", "enum('a','c','b')", true),
        ("enum('a','b')", "enum('a','bb')", false),
        ("set('a','b')", "set('a','b','c')", true),
        ("set('a','b')", "set('b','a')", false),
    ];
    let columns = pairs.iter().enumerate().map(|(n, (from, to, _))| format!("a{n} {from} NULL, b{n} {to} NULL"));
    let f = Fixture::new(&format!("CREATE TABLE t ({})", columns.collect::<Vec<_>>().join(", "))).await;
    for (columns, (from, to, expected)) in f.table("t").await.columns.chunks(2).zip(pairs) {
        assert_eq!(f.dialect().widens(&columns[0].archive_type, &columns[1].archive_type), expected, "{from} to {to}");
    }
}

#[tokio::test]
async fn cargo_that_the_column_would_change_is_rejected() {
    let f =
        Fixture::new("CREATE TABLE t (a varchar(2) CHARACTER SET latin1, b decimal(3,1), c datetime, d tinyint)").await;
    let (table, dialect) = (f.table("t").await, f.dialect());
    for (n, value) in
        [(0, "abc"), (0, "ab "), (0, "😀"), (1, "1.25"), (2, "2020-01-01 00:00:00.5"), (3, "128"), (3, "x")]
    {
        let cargo = Cargo { column: table.columns[n].clone(), values: vec![value.into()] };
        let insert = dialect.insert(&table, &[&table.columns[n]], sql!["SELECT * FROM ", dialect.values(&[cargo])]);
        assert_eq!(kind(f.write().await.execute(insert).await), Some(ErrorKind::Rejected), "{value}");
    }
}

#[tokio::test]
async fn a_zero_date_is_neither_a_time_nor_null() {
    let f = Fixture::new(
        "CREATE TABLE t (id int PRIMARY KEY, at datetime NOT NULL, KEY (at)); CREATE TABLE found (id int);
         INSERT INTO t VALUES (1, '0000-00-00'), (2, '2019-00-01'), (3, '2019-02-30'), (4, '2019-01-31'), (5, '2021-01-01')",
    )
    .await;
    let table = f.table("t").await;
    let old = Condition::test("at", Test::Compare(Comparison::Lt, Literal::Time("2020-01-01T00:00Z".parse().unwrap())));
    for (condition, expected) in [
        (old.clone(), &[4][..]),
        (old.negate(), &[1, 2, 3, 5]),
        (Condition::test("at", Test::IsTime), &[4, 5]),
        (Condition::test("at", Test::IsNull), &[]),
    ] {
        // In an insert, a mere warning would be an error.
        let filter = f.dialect().condition(&table, &condition).unwrap();
        let script = sql!["INSERT INTO found SELECT id FROM t WHERE ", filter, "; SELECT id FROM found ORDER BY id"];
        assert_eq!(ints(f.write().await.query(script).await.unwrap()), expected, "{condition:?}");
    }
}

#[tokio::test]
async fn a_typed_key_is_read_whole_or_matches_nothing() {
    let f = Fixture::new(
        "CREATE TABLE t (n int, s varchar(9) CHARACTER SET latin1, d date, b binary(2));
         INSERT INTO t VALUES (0, '?', '0000-00-00', 'ab'), (7, 'é', '2020-01-02', X'00ff')",
    )
    .await;
    let table = f.table("t").await;
    let found = [("n", "7"), ("s", "É"), ("d", "2020-01-02"), ("b", "\\x00ff")].map(|key| (key, &[7][..]));
    let missed = [("n", "7up"), ("n", "x"), ("s", "😀"), ("d", "x"), ("b", "a")].map(|key| (key, &[][..]));
    for ((column, typed), expected) in found.into_iter().chain(missed) {
        let key = Condition::test(column, Test::Compare(Comparison::Eq, Literal::Key(typed.into())));
        let select = sql!["SELECT n FROM t WHERE ", f.dialect().condition(&table, &key).unwrap()];
        assert_eq!(ints(f.write().await.query(select).await.unwrap()), expected, "{column} = {typed}");
    }
}

#[tokio::test]
async fn an_update_leaves_a_self_setting_timestamp_alone() {
    let f = Fixture::new(
        "CREATE TABLE t (id int PRIMARY KEY, link int, at timestamp NULL ON UPDATE CURRENT_TIMESTAMP);
         INSERT INTO t VALUES (1, 5, '2020-01-01'), (2, NULL, NULL)",
    )
    .await;
    let (table, mut session) = (f.table("t").await, f.write().await);
    let rows = f.lock(&mut *session, &table, sql!["TRUE"], Lock::Wait).await.unwrap();
    let clear = f.dialect().update(&picked(&table, &rows), &[(&table.columns[1], sql!["NULL"])]);
    assert_eq!(session.execute(clear).await.unwrap(), 2);
    let first = session.query(sql!["SELECT link, at FROM t WHERE id = 1"]).await.unwrap();
    assert_eq!(first, [[Value::Null, "2020-01-01 00:00:00".into()]]);
}
