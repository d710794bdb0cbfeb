//! What only SQLite can get wrong.

use super::*;
use crate::model::{Comparison, Condition, Event, Literal, Test};

fn application(fixture: &Fixture) -> Result<rusqlite::Connection> {
    let connection = rusqlite::Connection::open(fixture.folder.path().join("test.db"))?;
    connection.busy_timeout(Duration::from_secs(5))?;
    connection.execute_batch("PRAGMA journal_mode = WAL")?;
    Ok(connection)
}

#[tokio::test]
async fn every_storage_class_survives_in_every_sort_of_table() -> Result<()> {
    let fixture = Fixture::new(Backend::Sqlite).await?;
    let values = "(1, 7), (2, 1.0), (3, '007'), (4, x'00ff'), (5, CAST(x'e9' AS TEXT)), (6, NULL), (7, 'a' || char(0)), (8, 9e999)";
    let shapes = [
        "(id INTEGER PRIMARY KEY, v)",
        "(id INT, v \"odd; type\", rowid TEXT DEFAULT 'same', twice AS (id * 2))",
        "(id INTEGER PRIMARY KEY, v ANY) STRICT",
        "(id INT, v VARCHAR(2), PRIMARY KEY (id DESC) ON CONFLICT IGNORE) WITHOUT ROWID",
    ];
    for (n, shape) in shapes.iter().enumerate() {
        fixture.run(&format!("CREATE TABLE t{n} {shape};\nINSERT INTO t{n} (id, v) VALUES {values}")).await?;
        fixture.round_trip(&format!("t{n}")).await?;
    }
    let table = fixture.table("t3").await?;
    let again = fixture.dialect().insert(&table, &[&table.columns[0]], "SELECT 1".into());
    assert_eq!(kind(fixture.write().await?.execute(again).await), Some(ErrorKind::Conflict));
    Ok(())
}

#[tokio::test]
async fn an_address_names_one_row_whatever_the_collation() -> Result<()> {
    let fixture = Fixture::new(Backend::Sqlite).await?;
    let create = "CREATE TABLE t (id, k TEXT COLLATE NOCASE, PRIMARY KEY (k COLLATE BINARY)) WITHOUT ROWID";
    fixture.run(&format!("{create};\nINSERT INTO t VALUES (1, 'a'), (2, 'A')")).await?;
    let (table, mut session) = (fixture.table("t").await?, fixture.write().await?);
    let addresses = fixture.lock(&mut *session, &table, "id = 1", Lock::Wait).await?;
    assert_eq!(session.execute(fixture.dialect().delete(&picked(&table, &addresses))).await?, 1);
    Ok(())
}

#[tokio::test]
async fn keys_and_triggers_are_read_however_they_were_typed() -> Result<()> {
    let fixture = Fixture::new(Backend::Sqlite).await?;
    fixture
        .run(
            "CREATE TABLE Parent (A, B, \"on\", PRIMARY KEY (B, A));
            CREATE TABLE c (X, Y, FOREIGN KEY (x, y) REFERENCES PARENT, FOREIGN KEY (x) REFERENCES absent);
            CREATE TRIGGER \"delete\" /* INSERT */ AFTER UPDATE OF a, [ON] ON parent BEGIN DELETE FROM c; END;
            CREATE VIRTUAL TABLE words USING fts5(body)",
        )
        .await?;
    let parent = fixture.table("parent").await?;
    assert_eq!(parent.referenced_by, fixture.table("c").await?.references);
    assert!(parent.referenced_by[0].columns == ["X", "Y"] && parent.referenced_by[0].references == ["B", "A"]);
    assert_eq!(parent.triggers[0].event, Event::Update(vec!["A".into(), "on".into()]));
    assert_eq!(fixture.table("words").await?.obstacles.len(), 1);
    assert_eq!(kind(fixture.query("SELECT \"gone\" FROM c").await), Some(ErrorKind::Config));
    Ok(())
}

#[tokio::test]
async fn text_is_compared_as_the_time_that_it_spells() -> Result<()> {
    let fixture = Fixture::new(Backend::Sqlite).await?;
    let rows = "(1, '2020-05-05 18:00:00'), (2, '2020-05-05T06:00:00Z'), (3, '2020-05-05T13:00:00+02:00'), (4, 'soon'), (5, 7)";
    fixture.run(&format!("CREATE TABLE t (id, at TEXT);\nINSERT INTO t VALUES {rows}")).await?;
    let table = fixture.table("t").await?;
    let old = Condition::test("at", Test::Compare(Comparison::Lt, Literal::Time("2020-05-05T12:00:00Z".parse()?)));
    assert_eq!(fixture.ids(&table, fixture.dialect().condition(&table, &old)?).await?, [2, 3]);
    Ok(())
}

#[tokio::test]
async fn no_statement_scans_a_table_for_each_row_of_a_set() -> Result<()> {
    let fixture = Fixture::new(Backend::Sqlite).await?;
    fixture
        .run(
            "CREATE TABLE p (id INTEGER PRIMARY KEY, note);
            CREATE TABLE w (a TEXT, b INT, note, PRIMARY KEY (a, b)) WITHOUT ROWID;
            CREATE TABLE c (untyped REFERENCES p, bare INTEGER, named TEXT);
            CREATE INDEX named ON c (named)",
        )
        .await?;
    let (dialect, child, addresses) = (fixture.dialect(), fixture.table("c").await?, [vec![1.into(), 2.into()]]);
    let (parent, keyed) = (fixture.table("p").await?, fixture.table("w").await?);
    let mut statements = Vec::new();
    for rows in [picked(&parent, &addresses), picked(&keyed, &addresses)] {
        statements.extend([dialect.delete(&rows), sql!["SELECT * FROM ", dialect.picked(&rows).from]]);
        statements.push(dialect.update(&rows, &[(&parent.columns[1], "1".into())]));
    }
    for link in &child.columns {
        let parents = sql!["SELECT p.id FROM ", dialect.picked(&picked(&parent, &addresses)).from];
        statements.push(sql![
            "SELECT * FROM ",
            dialect.children(parents, &child, &[(parent.columns[0].clone(), link.clone())])
        ]);
    }
    for statement in statements {
        let plan = fixture.write().await?.query(sql!["EXPLAIN QUERY PLAN ", &statement]).await?;
        let scans: Vec<_> = plan.iter().filter(|step| step[3].to_text().starts_with("SCAN")).collect();
        assert!(scans.iter().any(|step| step[3].to_text().contains("generate_series")), "{plan:?}");
        assert!(scans.windows(2).all(|pair| pair[0][1] != pair[1][1]), "{statement}: {plan:?}");
        assert!(!scans.iter().any(|step| ["SCAN p", "SCAN w"].contains(&&*step[3].to_text())), "{plan:?}");
    }
    Ok(())
}

#[tokio::test]
async fn an_application_gets_its_turn_between_back_to_back_transactions() -> Result<()> {
    let fixture = Fixture::new(Backend::Sqlite).await?;
    let application = application(&fixture)?;
    fixture.run("CREATE TABLE t (id)").await?;
    let mut session = fixture.write().await?;
    let writer = std::thread::spawn(move || application.execute_batch("INSERT INTO t VALUES (0)"));
    while !writer.is_finished() {
        session.execute("INSERT INTO t SELECT count(*) FROM generate_series(1, 500000)".into()).await?;
        session.commit().await?;
        session = fixture.write().await?;
    }
    Ok(writer.join().unwrap()?)
}

#[tokio::test]
async fn no_file_keeps_deleted_bytes_after_a_scrub() -> Result<()> {
    let fixture = Fixture::new(Backend::Sqlite).await?;
    let _application = application(&fixture)?;
    fixture.run("CREATE TABLE t (v);\nINSERT INTO t VALUES ('marker'), (printf('%.9000c', 'x') || 'marker')").await?;
    fixture.run("DELETE FROM t").await?;
    fixture.database.scrub().await?;
    for file in std::fs::read_dir(fixture.folder.path())? {
        assert!(!std::fs::read(file?.path())?.windows(6).any(|bytes| bytes == b"marker"));
    }
    Ok(())
}

#[tokio::test]
async fn a_missing_file_is_refused_and_not_made() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let opened = open(&format!("sqlite:{}/absent.db", folder.path().display()), &options()).await;
    assert_eq!((kind(opened), std::fs::read_dir(folder.path())?.count()), (Some(ErrorKind::Config), 0));
    Ok(())
}
