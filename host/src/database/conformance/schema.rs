//! Reading the schema, and making rowvault's own tables.

use futures_util::future::try_join_all;

use super::*;
use crate::database::Own;
use crate::model::{Event, Kind, OnDelete};

const FAMILY: &str = "CREATE TABLE p (id INTEGER PRIMARY KEY, code VARCHAR(9) NOT NULL UNIQUE, born DATE);
    CREATE TABLE c (id INTEGER PRIMARY KEY, p INTEGER, code VARCHAR(9),
        FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE, FOREIGN KEY (code) REFERENCES p (code) ON DELETE SET NULL)";

async fn add_trigger(fixture: &Fixture) -> Result<()> {
    let action = match fixture.backend {
        Backend::Sqlite => "BEGIN SELECT 1; END",
        Backend::MySql => "SET @fired = 1",
        Backend::Postgres => {
            fixture.run("CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN OLD; END'").await?;
            "EXECUTE FUNCTION f()"
        }
    };
    fixture.run(&format!("CREATE TRIGGER audit AFTER DELETE ON p FOR EACH ROW {action}")).await
}

pub async fn describe_gives_columns_keys_and_triggers(fixture: &Fixture) -> Result<()> {
    fixture.run(&format!("{FAMILY};\nCREATE VIEW v AS SELECT id FROM p")).await?;
    add_trigger(fixture).await?;
    let (parent, child) = (fixture.table("p").await?, fixture.table("c").await?);
    let columns: Vec<_> = parent.columns.iter().map(|column| (&*column.name, column.kind, column.nullable)).collect();
    assert_eq!(columns, [("id", Kind::Int, false), ("code", Kind::Text, false), ("born", Kind::Date, true)]);
    assert!(
        parent.indexes[0].primary && parent.key() == Some(&["id".to_owned()]) && parent.identifies(&["code".into()])
    );
    assert_eq!((parent.referenced_by.len(), child.references.len()), (2, 2));
    for (column, action) in [("p", OnDelete::Cascade), ("code", OnDelete::SetNull(vec!["code".into()]))] {
        let key = parent.referenced_by.iter().find(|key| key.columns == [column]).unwrap();
        assert!(key.on_delete == action && key.child == child.name && child.references.contains(key));
    }
    assert_eq!(
        parent.triggers.iter().map(|it| (&*it.name, &it.event)).collect::<Vec<_>>(),
        [("audit", &Event::Delete)]
    );
    assert!(parent.obstacles.is_empty() && parent.missing_grants.to_remove.is_empty() && child.triggers.is_empty());
    assert_eq!(fixture.table("v").await?.obstacles.len(), 1);
    assert_eq!(fixture.database.describe(&TableName::new("absent")).await?, None);
    assert_eq!(fixture.database.missing_create_grant(&parent.name).await?, None);
    let listed = fixture.database.tables().await?.into_iter().filter(|table| table.name.schema.is_none());
    assert_eq!(listed.map(|table| table.name.name).collect::<Vec<_>>(), ["c", "p"]);
    Ok(())
}

pub async fn pin_notices_only_changes_to_its_tables(fixture: &Fixture) -> Result<()> {
    fixture.run(FAMILY).await?;
    let pin = async |tables: &[&Table]| {
        let mut session = fixture.write().await?;
        let same = session.pin(tables).await;
        session.rollback().await;
        same
    };
    let (parent, child) = (fixture.table("p").await?, fixture.table("c").await?);
    fixture.run("CREATE TABLE unrelated (id INTEGER);\nINSERT INTO p VALUES (1, 'a', NULL)").await?;
    assert!(pin(&[&parent, &child]).await?);
    add_trigger(fixture).await?;
    assert!(!pin(&[&child, &parent]).await? && pin(&[&child]).await?);
    for change in
        ["ALTER TABLE p ADD COLUMN more INTEGER", "CREATE TABLE d (p INTEGER, FOREIGN KEY (p) REFERENCES p (id))"]
    {
        let before = fixture.table("p").await?;
        fixture.run(change).await?;
        assert!(!pin(&[&before]).await?, "{change}");
    }
    fixture.run("DROP TABLE c").await?;
    assert!(!pin(&[&child]).await?);
    Ok(())
}

pub async fn own_tables_can_be_made_and_changed_by_many_at_once(fixture: &Fixture) -> Result<()> {
    let (database, dialect, name) = (&fixture.database, fixture.dialect(), TableName::new("Own \"größe\""));
    let own = [("id", Own::Serial), ("n", Own::Int), ("label", Own::Name), ("body", Own::Text), ("moment", Own::Time)];
    let columns = own.map(|(name, own)| dialect.own_column(name, own));
    let new = NewTable { name: &name, columns: &columns, primary_key: &[], source: None };
    let typed = |of_type: &str| Column { name: "extra".into(), sql_type: of_type.into(), ..columns[1].clone() };
    let (narrow, wide) = match fixture.backend {
        Backend::Sqlite => (typed("INTEGER"), typed("BLOB")),
        _ => (typed("smallint"), typed("bigint")),
    };
    assert!(dialect.widens(&narrow.sql_type, &wide.sql_type) && !dialect.widens(&wide.sql_type, &narrow.sql_type));
    try_join_all((0..4).map(|_| database.create_table(&new))).await?;
    try_join_all((0..4).map(|_| database.add_column(&name, &narrow))).await?;
    let (table, indexed) = (fixture.table(&name.name).await?, ["extra".to_owned()]);
    try_join_all((0..4).map(|_| database.create_index(&table, &indexed))).await?;

    let (quoted, time) =
        (dialect.table(&name), dialect.convert(Value::from("2020-05-05 06:00:00").into(), &columns[3], &columns[4]));
    let mut session = fixture.write().await?;
    let insert = |values: [Value; 3]| {
        sql![
            format!("INSERT INTO {quoted} (n, label, body, moment, extra) VALUES ("),
            Sql::join(values, ", "),
            ", ",
            &time,
            ", 7)"
        ]
    };
    assert_eq!(session.insert_id(insert([i64::MAX.into(), "a".into(), "it's".into()])).await?, 1);
    assert_eq!(session.insert_id(insert([Value::Null, Value::Null, Value::Null])).await?, 2);
    let update =
        |label: &str| sql![format!("UPDATE {quoted} SET n = "), Value::Null, " WHERE label = ", Value::from(label)];
    assert_eq!((session.execute(update("a")).await?, session.execute(update("A")).await?), (1, 0));
    session.execute(dialect.insert(&table, &[&table.columns[0]], "SELECT 40".into())).await?;
    session.advance_sequences(&table).await?;
    assert_eq!(session.insert_id(insert([Value::Null, Value::Null, Value::Null])).await?, 41);
    session.commit().await?;

    try_join_all((0..4).map(|_| database.widen_column(&name, &wide))).await?;
    let table = fixture.table(&name.name).await?;
    assert!(table.is_indexed(&indexed) && table.columns[5].sql_type.starts_with(&wide.sql_type));
    let row = fixture.dump(&table).await?.remove(0);
    assert!(row[3] == "it's".into() && row[4].to_text().starts_with("2020-05-05 06:00:00") && row[5] == 7.into());
    Ok(())
}
