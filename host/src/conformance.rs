//! Checks that an [`ObjectStore`] of your own can hold an archive.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use futures_util::TryStreamExt;
use object_store::ObjectStore;

use crate::config::{Action, Relation, Retention, Rule, StoreEntry};
use crate::{Archiver, Config, Destruction, Error, Report, Restoration, RunOptions, Selection};

const RECORDS: u64 = 60;

const SAMPLE: &str = "
    CREATE TABLE parent (id INTEGER PRIMARY KEY, note TEXT, closed DATETIME);
    CREATE TABLE child (id INTEGER PRIMARY KEY, parent INTEGER REFERENCES parent, content BLOB);
    WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 60)
    INSERT INTO parent SELECT id, hex(randomblob(20)), '2001-01-01 00:00:00' FROM n;
    INSERT INTO child SELECT id, id, randomblob(id * 100) FROM parent";

const CONTENTS: &str = "
    SELECT ifnull(group_concat(note || hex(content) ORDER BY parent.id), '')
    FROM parent JOIN child ON child.parent = parent.id";

/// Takes the records of a temporary SQLite database through their whole life in `objects`, which
/// must be empty: archive, compact, search, restore, archive again, and destroy.
pub async fn check_store(objects: Arc<dyn ObjectStore>) -> Result<(), Error> {
    let folder = tempfile::tempdir().map_err(anyhow::Error::from)?;
    Ok(live_through(objects, folder.path()).await?)
}

async fn live_through(objects: Arc<dyn ObjectStore>, folder: &Path) -> Result<()> {
    let file = folder.join("sample.db");
    let contents = || rusqlite::Connection::open(&file)?.query_row(CONTENTS, [], |row| row.get::<_, String>(0));
    rusqlite::Connection::open(&file)?.execute_batch(SAMPLE)?;
    let before = contents()?;

    let mut config = Config::new(format!("sqlite:{}", file.display()));
    config.state = folder.join("state");
    config.properties.chunk_size = 7;
    config.stores.insert("candidate".into(), StoreEntry::custom(Arc::clone(&objects)));
    config.rules.push(Rule {
        filter: Some("id > 0".into()),
        related: vec![Relation::new("child", "parent", Action::Archive)],
        store: "candidate".into(),
        retention: Some(Retention {
            period: "1y".parse().map_err(anyhow::Error::msg)?,
            from: Some("closed".into()),
            format: None,
            timezone: None,
        }),
        rearchive_after: Some("0s".parse().map_err(anyhow::Error::msg)?),
        ..Rule::new("sample", "parent")
    });
    let (archiver, options) = (Archiver::open(config).await?, RunOptions::default());
    let step = async |name: &str, report: Report, records: Option<u64>| {
        ensure!(report.completed() && records.is_none_or(|all| report.total().moved == all), "{name}: {report:?}");
        let differences = archiver.verify().await?.differences;
        ensure!(differences.is_empty(), "after {name}: {differences:?}");
        Ok(())
    };

    step("archive", archiver.run(&[], &options).await?, Some(RECORDS)).await?;
    step("compact", archiver.compact(&[], &options).await?, None).await?;
    let found = archiver.search("sample", None, &Selection::Keys(vec!["31".into()])).await?.next().await?;
    ensure!(found.is_some_and(|rows| rows.len() == 2), "search did not find a record whole");
    let all = Restoration::Selected(Selection::All);
    step("restore", archiver.restore("sample", &all, &options).await?, Some(RECORDS)).await?;
    ensure!(contents()? == before, "restore did not bring the same values back");
    step("archive again", archiver.run(&[], &options).await?, Some(RECORDS)).await?;
    step("destroy", archiver.destroy(&Destruction::default(), &options).await?, Some(RECORDS)).await?;

    let left: Vec<String> = objects.list(None).map_ok(|object| object.location.to_string()).try_collect().await?;
    ensure!(!left.iter().any(|path| path.ends_with(".parquet") || path.ends_with(".staged")), "destroy left {left:?}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use object_store::local::LocalFileSystem;
    use object_store::memory::InMemory;

    use super::*;

    #[tokio::test]
    async fn a_sound_store_passes() {
        check_store(Arc::new(InMemory::new())).await.unwrap();
    }

    #[tokio::test]
    async fn a_store_that_belongs_to_another_database_fails() {
        let folder = tempfile::tempdir().unwrap();
        let objects = Arc::new(LocalFileSystem::new_with_prefix(folder.path()).unwrap());
        check_store(objects.clone()).await.unwrap();
        assert!(check_store(objects).await.is_err());
    }
}
