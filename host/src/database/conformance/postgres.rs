//! What only PostgreSQL can get wrong.

use super::*;
use crate::database::Cargo;
use crate::model::{Event, OnDelete};

/// The database as a new role, after `script`, in which `$role` stands for it.
async fn account(fixture: &Fixture, script: &str) -> Result<Arc<dyn Database>> {
    let role = format!("r{:016x}", fastrand::u64(..));
    fixture.run(&format!("CREATE ROLE {role} LOGIN PASSWORD 'p@ss?';\n{}", script.replace("$role", &role))).await?;
    let mut url = url::Url::parse(&fixture.url)?;
    url.set_username(&role).and(url.set_password(Some("p@ss?"))).unwrap();
    open(url.as_str(), &options()).await
}

#[tokio::test]
async fn values_of_every_type_survive_under_any_server_settings() -> Result<()> {
    let mut fixture = Fixture::new(Backend::Postgres).await?;
    fixture
        .run(
            r#"CREATE TYPE mood AS ENUM ('sad', 'ok');
            CREATE TYPE pair AS (a int, b text);
            CREATE DOMAIN short AS varchar(3);
            CREATE DOMAIN shorter AS short;
            CREATE TABLE t (id bigint GENERATED ALWAYS AS IDENTITY, twice bigint GENERATED ALWAYS AS (id * 2) STORED,
                f real, g float8, n numeric, m numeric(5,2), at timestamptz(3), day date, span interval day to second(2),
                j json, k jsonb, grid int[], moods mood[], mood mood, pair pair, s shorter, c char(3), bits bit(3),
                b bytea, ok bool, r tstzrange, box box, ip inet, cash money, x xml, u uuid, words text[]);
            INSERT INTO t (f, g, n, m, at, day, span, j, k, grid, moods, mood, pair, s, c, bits, b, ok, r, box, ip, cash, x, u, words)
            VALUES (0.1, '-0', 1.50, 'NaN', 'infinity', '0044-03-15 BC', '-1 day 2 s', '{"w": 2.0}', 'null', '[0:1][1:1]={{1},{2}}',
                '{sad,NULL}', 'ok', '(,"")', 'a"\', 'a', '101', '\x005c', true, '[2020-01-01,)', '(1,1),(0,0)', '10.0.0.1',
                1.5, 'a<b/>', gen_random_uuid(), '{"NULL",NULL,""}');
            INSERT INTO t (f, g, at) VALUES ('NaN', 0.1::float8 + 0.2, '2020-10-25 00:30:00.123Z'), ('-inf', 5e-324, NULL)"#,
        )
        .await?;
    let before = fixture.dump(&fixture.table("t").await?).await?;
    let odd = ["TimeZone = 'Asia/Tokyo'", "DateStyle = German", "extra_float_digits = -3", "array_nulls = off"];
    let odd = odd.map(|setting| format!("ALTER ROLE $role SET {setting};\n")).concat();
    fixture.database = account(&fixture, &format!("{odd}ALTER ROLE $role SUPERUSER")).await?;
    fixture.round_trip("t").await?;
    fixture.run("DROP TYPE mood, pair, short CASCADE").await?;
    assert_eq!(fixture.table("ar_t").await?.columns.len(), before[0].len());
    assert_eq!(fixture.query("SELECT at::text FROM t WHERE id = 2").await?, [[before[1][6].clone()]]);
    let bare = fixture.query("SELECT -0.00120, 100000000::numeric, 0::numeric, at FROM t WHERE id = 2").await?;
    assert_eq!(bare, [["-0.00120", "100000000", "0", "2020-10-25 00:30:00.123+00"].map(Value::from)]);
    Ok(())
}

#[tokio::test]
async fn a_value_that_is_too_long_is_refused_and_never_cut() -> Result<()> {
    let fixture = Fixture::new(Backend::Postgres).await?;
    let create = "CREATE TABLE t (a varchar(2), b short, c char(2), d bit(2), wide numeric, narrow numeric(3,1))";
    fixture
        .run(&format!("CREATE DOMAIN short AS varchar(2);\n{create};\nINSERT INTO t (wide) VALUES (1.25), (1.50)"))
        .await?;
    let (dialect, table) = (fixture.dialect(), fixture.table("t").await?);
    for column in &table.columns[..4] {
        let values = dialect.values(&[Cargo { column: column.clone(), values: vec!["101".into()] }]);
        let insert = dialect.insert(&table, &[column], sql!["SELECT * FROM ", values]);
        assert_eq!(kind(fixture.write().await?.execute(insert).await), Some(ErrorKind::Rejected));
    }
    let fits = dialect.fits("wide".into(), &table.columns[4], &table.columns[5]);
    assert_eq!(ints(fixture.query(sql!["SELECT ", fits, " FROM t ORDER BY wide"]).await?), [0, 1]);
    Ok(())
}

#[tokio::test]
async fn partitions_and_heirs_keep_their_rows_and_keys_apart() -> Result<()> {
    let fixture = Fixture::new(Backend::Postgres).await?;
    fixture
        .run(
            "CREATE TABLE p (id int PRIMARY KEY) PARTITION BY RANGE (id);
            CREATE TABLE low PARTITION OF p FOR VALUES FROM (0) TO (5000);
            CREATE TABLE high PARTITION OF p DEFAULT;
            CREATE TABLE c (p int REFERENCES p ON DELETE SET NULL (p)) PARTITION BY HASH (p);
            CREATE TABLE c0 PARTITION OF c FOR VALUES WITH (MODULUS 1, REMAINDER 0);
            CREATE TABLE d (p int REFERENCES high);
            CREATE TABLE elder (id int);
            CREATE TABLE heir (more int) INHERITS (elder);
            CREATE RULE keep AS ON DELETE TO heir DO INSTEAD NOTHING;
            INSERT INTO heir VALUES (1, 1);
            INSERT INTO p SELECT generate_series(0, 9999)",
        )
        .await?;
    let (table, elder) = (fixture.table("p").await?, fixture.table("elder").await?);
    assert!(table.partitioned && table.aliases.len() == 2 && table.referenced_by.len() == 2);
    assert_eq!(table.referenced_by[0].on_delete, OnDelete::SetNull(vec!["p".into()]));
    assert_eq!(fixture.ids(&table, table.referenced_by[1].parent_filter.as_ref().unwrap().into()).await?[0], 5000);
    assert_eq!((fixture.table("c").await?.references.len(), fixture.table("c0").await?.references.len()), (1, 1));
    assert_eq!(fixture.table("low").await?.referenced_by.len(), 1);
    assert!(elder.heirs == [TableName::new("heir")] && fixture.ids(&elder, "true".into()).await?.is_empty());
    assert_eq!(fixture.table("heir").await?.triggers[0].event, Event::Delete);

    let keys = fixture.walk(&table, &table.row_id, "id % 2 = 0", 333).await?;
    let among = fixture.dialect().among(&table, &table.row_id, &keys);
    assert_eq!(fixture.ids(&table, among).await?, (0..10_000).step_by(2).collect::<Vec<_>>());
    let mut session = fixture.write().await?;
    let addresses = fixture.lock(&mut *session, &table, "id = 0", Lock::Wait).await?;
    assert_eq!(session.execute(fixture.dialect().delete(&picked(&table, &addresses))).await?, 1);
    Ok(())
}

#[tokio::test]
async fn hidden_rows_are_an_error_and_an_archive_is_its_owners_alone() -> Result<()> {
    let fixture = Fixture::new(Backend::Postgres).await?;
    let script = "CREATE TABLE t (id int);
        ALTER TABLE t ENABLE ROW LEVEL SECURITY;
        ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO $role, PUBLIC;
        GRANT SELECT ON t TO $role";
    let guest = account(&fixture, script).await?;
    let seen = guest.describe(&TableName::new("t")).await?.unwrap();
    assert!(
        seen.obstacles[0].contains("row-level security") && seen.missing_grants.to_remove[0].contains("UPDATE, DELETE")
    );
    assert!(guest.missing_create_grant(&seen.name).await?.is_some());
    fixture.twin(&seen).await?;
    for table in ["t", "ar_t"] {
        assert_eq!(kind(guest.begin(Mode::Glance).await?.query(sql!["TABLE ", table]).await), Some(ErrorKind::Refused));
    }
    let closed = "SELECT relrowsecurity AND coalesce(cardinality(relacl), 1) = 1 FROM pg_class WHERE relname = 'ar_t'";
    assert_eq!(ints(fixture.query(closed).await?), [1]);
    Ok(())
}

#[tokio::test]
async fn a_walk_outlasts_the_statement_timeout() -> Result<()> {
    let mut fixture = Fixture::new(Backend::Postgres).await?;
    let script = "CREATE TABLE t AS SELECT generate_series(1, 300) AS id;
        ALTER TABLE t ADD PRIMARY KEY (id);
        GRANT SELECT ON t TO $role;
        ALTER ROLE $role SET statement_timeout = 250";
    let (guest, table) = (account(&fixture, script).await?, fixture.table("t").await?);
    fixture.database = guest;
    let slow = "id % 100 = 0";
    let keys = fixture
        .walk(&table, &table.columns, &format!("CASE WHEN pg_sleep(0.001)::text = '' THEN {slow} END"), 9)
        .await?;
    assert_eq!(ints(keys), [100, 200, 300]);
    Ok(())
}

#[tokio::test]
async fn a_commit_after_an_error_is_no_success() -> Result<()> {
    let fixture = Fixture::new(Backend::Postgres).await?;
    let mut session = fixture.write().await?;
    assert!(session.query("SELECT 1 / 0".into()).await.is_err() && session.commit().await.is_err());
    assert_eq!(ints(fixture.query("SELECT count(*) FROM pg_prepared_statements").await?), [0]);
    Ok(())
}

#[tokio::test]
async fn a_server_that_hangs_up_is_named_without_the_password() -> Result<()> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let (place, options) = (listener.local_addr()?, options());
    let url = format!("postgres://app:secret@{place}/db");
    let (opened, _) = tokio::join!(open(&url, &options), async { listener.accept().await.map(drop) });
    let error = opened.err().unwrap();
    let message = format!("{error:#}");
    assert!(ErrorKind::of(&error) == ErrorKind::Unreachable, "{message}");
    assert!(message.contains(&place.to_string()) && !message.contains("secret"), "{message}");
    assert_eq!(kind(open(&format!("{url}?sslmode=verify-ca"), &options).await), Some(ErrorKind::Config));
    Ok(())
}

#[tokio::test]
async fn tls_checks_as_much_as_the_mode_asks() -> Result<()> {
    let root = format!("sslrootcert={}", std::env::var("ROWVAULT_TEST_CA")?);
    let mut url = url::Url::parse(&std::env::var("ROWVAULT_TEST_POSTGRES")?)?;
    let cases = [
        ("127.0.0.1", "disable".to_owned(), Some(0)),
        ("127.0.0.1", "prefer".to_owned(), Some(1)),
        ("127.0.0.1", "require".to_owned(), Some(1)),
        ("127.0.0.1", format!("verify-ca&{root}"), Some(1)),
        ("127.0.0.1", format!("verify-full&{root}"), None),
        ("localhost", format!("verify-full&{root}"), Some(1)),
        ("localhost", "verify-full".to_owned(), None),
    ];
    for (host, mode, encrypted) in cases {
        url.set_host(Some(host))?;
        url.set_query(Some(&format!("sslmode={mode}")));
        let ask = async {
            let mut session = open(url.as_str(), &options()).await?.begin(Mode::Glance).await?;
            session.query("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()".into()).await
        };
        assert_eq!(ask.await.ok().map(|rows| ints(rows)[0]), encrypted, "{host} {mode}");
    }
    Ok(())
}

#[tokio::test]
async fn a_standby_that_has_caught_up_has_no_lag() -> Result<()> {
    let fixture = Fixture::new(Backend::Postgres).await?;
    let standby = open(&std::env::var("ROWVAULT_TEST_POSTGRES_REPLICA")?, &options()).await?;
    let caught_up = async { while standby.replica_lag(&*fixture.database).await.ok() != Some(Duration::ZERO) {} };
    Ok(tokio::time::timeout(Duration::from_secs(60), caught_up).await?)
}

#[tokio::test]
async fn a_frequent_statement_is_prepared_and_outlives_a_change_of_type() -> Result<()> {
    let mut fixture = Fixture::new(Backend::Postgres).await?;
    let mut url = url::Url::parse(&fixture.url)?;
    url.query_pairs_mut().append_pair("sslmode", "require");
    fixture.database = open(url.as_str(), &options()).await?;
    fixture.run("CREATE TABLE t (n int);\nINSERT INTO t VALUES (7)").await?;
    let read = async || {
        let mut session = fixture.write().await?;
        let rows = session.query(sql!["SELECT n FROM t WHERE n > 1"]).await;
        session.rollback().await;
        rows.map(ints)
    };
    for _ in 0..5 {
        assert_eq!(read().await?, [7]);
    }
    let prepared = "SELECT count(*) FROM pg_prepared_statements WHERE statement LIKE 'SELECT n FROM t %'";
    assert_eq!(ints(fixture.query(prepared).await?), [1]);

    fixture.run("ALTER TABLE t ALTER n TYPE bigint").await?;

    assert_eq!(kind(read().await), Some(ErrorKind::Changed));
    assert_eq!(read().await?, [7]);
    Ok(())
}
