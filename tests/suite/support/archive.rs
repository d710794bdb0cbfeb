//! All that the tests know of stores. A new one is added here and in the `suite!` macro's list.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::{Site, duckdb, outsider, quote};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    Table,
    /// Parquet in the site's folder `archive`.
    Folder,
    /// Parquet in a bucket of the site's own.
    S3,
}

impl Store {
    pub fn named(name: &str) -> Self {
        match name {
            "table" => Self::Table,
            "parquet" if std::env::var_os("ROWVAULT_TEST_S3").is_some() => Self::S3,
            "folder" | "parquet" => Self::Folder,
            "s3" => Self::S3,
            _ => panic!("no store is called {name}"),
        }
    }
}

impl Site {
    /// The configuration, with its rules pointed at the site's store.
    pub(super) fn with_store(&self, toml: &str) -> String {
        let store = match self.store {
            Store::Table => return toml.to_owned(),
            Store::Folder => "file:archive",
            Store::S3 => "bucket",
        };
        // At the end of each rule, so that the first rule's lines keep their numbers.
        let add = |section: &str| {
            let has = |start: &str| section.lines().any(|line| line.starts_with(start));
            let is_rule = section.trim_start_matches('[').starts_with("rules.") && has("table");
            let wanted = is_rule && !has("store") && !has("purge = true");
            if wanted { format!("{section}\nstore = '{store}'") } else { section.to_owned() }
        };
        let toml = toml.lines().map(str::trim_start).collect::<Vec<_>>().join("\n");
        let toml = toml.split("\n[").map(add).collect::<Vec<_>>().join("\n[");
        if self.store == Store::Folder {
            return toml;
        }
        // The endpoint and keys are explicit, so that the client looks nowhere else.
        let (bucket, endpoint) = (self.bucket(), outsider(json!(["endpoint", self.bucket()])));
        let keys = "region = 'us-east-1'\naccess_key_id = 'test'\nsecret_access_key = 'bucket-secret'";
        format!("{toml}\n[stores.bucket]\nurl = 's3://{bucket}/archive'\nendpoint = {endpoint}\n{keys}\n")
    }

    pub fn bucket(&self) -> String {
        self.name.replace('_', "-")
    }

    /// Every file of a Parquet store, in order, in the folder `archive`. A bucket is copied there first.
    pub fn files(&self) -> Vec<PathBuf> {
        fn below(path: &Path) -> Vec<PathBuf> {
            match std::fs::read_dir(path) {
                Ok(entries) => entries.flat_map(|entry| below(&entry.unwrap().path())).collect(),
                Err(_) => Vec::from_iter(path.is_file().then(|| path.to_owned())),
            }
        }
        if self.store == Store::S3 {
            outsider(json!(["download", self.bucket(), self.folder()]));
        }
        let mut files = below(&self.path("archive"));
        files.sort();
        files
    }

    /// What `archive/<table>/**/*.parquet` finds.
    pub fn parquet_files(&self, table: &str) -> Vec<PathBuf> {
        let is_its = |file: &PathBuf| {
            let folder = file.strip_prefix(self.path("archive")).unwrap().iter().next().unwrap().to_str().unwrap();
            let (name, _) = url::form_urlencoded::parse(folder.as_bytes()).next().unwrap();
            name == table && file.extension().is_some_and(|extension| extension == "parquet")
        };
        self.files().into_iter().filter(is_its).collect()
    }

    /// Replaces one of [`Self::files`] in the store, or removes it.
    pub fn replace_file(&self, file: &Path, content: Option<&[u8]>) {
        match (self.store, content) {
            (Store::S3, _) => {
                let name = file.strip_prefix(self.folder()).unwrap();
                outsider(json!(["replace", self.bucket(), name, content.map(hex::encode)]));
            }
            (_, Some(content)) => std::fs::write(file, content).unwrap(),
            (_, None) => std::fs::remove_file(file).unwrap(),
        }
    }

    /// DuckDB's answer to `SELECT {items} FROM` the files of `table`, and then `rest`.
    pub fn read_parquet(&self, table: &str, items: &str, rest: &str) -> Vec<String> {
        let files = self.parquet_files(table);
        let Some(folder) = files.first().and_then(|file| file.parent()) else { return Vec::new() };
        let files = format!("read_parquet('{}/**/*.parquet', union_by_name = true)", folder.display());
        duckdb(&format!("SELECT {items} FROM {files} {rest}"))
    }

    /// The archived rows of `table` or `schema.table`, as lines like `7|closed|NULL`, ordered by `columns`.
    /// These are plain names with `, ` between them. Empty if nothing was ever archived.
    pub async fn archived(&self, table: &str, columns: &str) -> Vec<String> {
        match self.store {
            Store::Table => {
                let archive = match table.split_once('.') {
                    Some((schema, table)) => format!("{}.{}", quote(schema), quote(&format!("ar_{table}"))),
                    None => quote(&format!("ar_{table}")),
                };
                if self.try_rows(&format!("SELECT 1 FROM {archive} LIMIT 0")).await.is_err_and(is_missing_table) {
                    return Vec::new();
                }
                let columns =
                    columns.split(", ").map(|name| format!("a.{}", quote(name))).collect::<Vec<_>>().join(", ");
                self.rows(&format!("SELECT {columns} FROM {archive} a ORDER BY {columns}")).await
            }
            Store::Folder | Store::S3 => {
                let columns = columns.split(", ").map(quote).collect::<Vec<_>>().join(", ");
                self.read_parquet(table, &columns, "ORDER BY ALL")
            }
        }
    }

    /// The archived values of the column `id`, in order.
    pub async fn archived_ids(&self, table: &str) -> Vec<i64> {
        self.archived(table, "id").await.iter().map(|id| id.parse().unwrap()).collect()
    }
}

fn is_missing_table(error: anyhow::Error) -> bool {
    ["no such table", "does not exist", "doesn't exist"].iter().any(|words| format!("{error:#}").contains(words))
}
