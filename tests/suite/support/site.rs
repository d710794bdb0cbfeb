//! A fresh database and a folder with its `rowvault.toml`, both removed after the test.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rowvault::{Archiver, Config, Error, Report, RunOptions};
use tempfile::TempDir;
use url::Url;

use super::{Connection, Database, Store, sample_plugin, variable};

#[derive(Clone)]
pub struct Site {
    pub database: Database,
    pub store: Store,
    /// Unique, and the name of the database on a server.
    pub name: String,
    /// With every privilege.
    pub url: String,
    folder: Arc<TempDir>,
    connection: Arc<tokio::sync::Mutex<Connection>>,
    cleanup: Arc<Mutex<Vec<String>>>,
}

/// A login of the site's own, with no privileges yet.
pub struct Account {
    /// For `GRANT … TO {name}`.
    pub name: String,
    pub url: String,
}

impl Site {
    pub(super) async fn create(database: Database, store: Store) -> Self {
        let name = format!("site_{:012x}", fastrand::u64(..1 << 48));
        let folder = Arc::new(TempDir::with_prefix("rowvault-site.").unwrap());
        let url = match server(database) {
            None => format!("sqlite:{}", folder.path().join("site.db").display()),
            Some(server) => {
                Connection::open(&server).await.execute(&format!("CREATE DATABASE {name}")).await;
                edit_url(&server, |url| url.set_path(&name))
            }
        };
        let connection = Arc::new(Connection::open(&url).await.into());
        Self { database, store, name, url, folder, connection, cleanup: Arc::default() }
    }

    pub(super) async fn remove(self) {
        let Some(server) = server(self.database) else { return };
        let mut server = Connection::open(&server).await;
        let name = &self.name;
        if self.database == Database::Mysql {
            for (id, _) in server.sessions(name).await {
                // It may have ended by itself.
                server.try_execute(&format!("KILL {id}")).await.ok();
            }
            server.execute("SET foreign_key_checks = 0").await;
        }
        server.execute(&format!("DROP DATABASE {name} {}", self.database.pick("", "WITH (FORCE)", ""))).await;
        let cleanup = std::mem::take(&mut *self.cleanup.lock().unwrap());
        for sql in cleanup {
            server.execute(&sql).await;
        }
    }

    /// Runs `sql` on the server once the site's database is gone, even if the test fails.
    pub fn afterwards(&self, sql: impl Into<String>) {
        self.cleanup.lock().unwrap().push(sql.into());
    }

    /// The same folder with another database, which the caller removes.
    pub async fn at(&self, url: &str) -> Self {
        Self { url: url.to_owned(), connection: Arc::new(Connection::open(url).await.into()), ..self.clone() }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    /// A further connection, such as for a transaction that stays open.
    pub async fn connect(&self) -> Connection {
        Connection::open(&self.url).await
    }

    pub async fn account(&self, role: &str) -> Account {
        let name = format!("{}_{role}", self.name);
        let password = self.database.pick("", "PASSWORD", "IDENTIFIED BY");
        self.execute(&format!("CREATE USER {name} {password} 'account-secret'")).await;
        self.afterwards(format!("DROP USER {name}"));
        let url = edit_url(&self.url, |url| {
            url.set_username(&name).unwrap();
            url.set_password(Some("account-secret")).unwrap();
        });
        Account { name, url }
    }

    pub async fn execute(&self, sql: &str) {
        self.connection.lock().await.execute(sql).await;
    }

    pub async fn try_execute(&self, sql: &str) -> anyhow::Result<()> {
        self.connection.lock().await.try_execute(sql).await
    }

    /// Each row as one line, such as `7|closed|NULL`.
    pub async fn rows(&self, sql: &str) -> Vec<String> {
        self.connection.lock().await.rows(sql).await
    }

    pub async fn try_rows(&self, sql: &str) -> anyhow::Result<Vec<String>> {
        self.connection.lock().await.try_rows(sql).await
    }

    pub async fn ints(&self, sql: &str) -> Vec<i64> {
        self.connection.lock().await.ints(sql).await
    }

    pub async fn int(&self, sql: &str) -> i64 {
        self.ints(sql).await[0]
    }

    pub async fn count(&self, table: &str) -> i64 {
        self.int(&format!("SELECT count(*) FROM {table}")).await
    }

    pub async fn live_ids(&self, table: &str) -> Vec<i64> {
        self.ints(&format!("SELECT id FROM {table} ORDER BY id")).await
    }

    /// Every table of the default schema, rowvault's too.
    pub async fn tables(&self) -> Vec<String> {
        self.connection.lock().await.tables().await
    }

    /// An exact listing of the application's rows in the default schema, to compare with an earlier one.
    pub async fn dump(&self) -> Vec<String> {
        let mut connection = self.connection.lock().await;
        let mut dump = Vec::new();
        for table in connection.tables().await {
            if !table.starts_with("ar_") && !table.starts_with("rowvault_") {
                dump.extend(connection.dump(&table).await);
            }
        }
        dump
    }

    /// Writes `rowvault.toml`, with the site's database and store. `{sample NAME}` is the path of a sample plugin.
    pub fn configure(&self, toml: &str) {
        self.configure_as(&self.url, toml);
    }

    /// The same with another URL, such as an [`Account`]'s. Line 1 names the database, and `toml` starts on line 2.
    pub fn configure_as(&self, url: &str, toml: &str) {
        let mut text = format!("database = '{url}'\n{}", self.with_store(toml));
        while let Some((before, rest)) = text.split_once("{sample ") {
            let (name, after) = rest.split_once('}').unwrap();
            text = format!("{before}{}{after}", sample_plugin(name).display());
        }
        std::fs::write(self.path("rowvault.toml.new"), text).unwrap();
        std::fs::rename(self.path("rowvault.toml.new"), self.path("rowvault.toml")).unwrap();
    }

    pub fn config(&self) -> Result<Config, Error> {
        Config::load(self.path("rowvault.toml"))
    }

    pub async fn try_open(&self) -> Result<Archiver, Error> {
        Archiver::open(self.config()?).await
    }

    pub async fn open(&self) -> Archiver {
        self.try_open().await.unwrap()
    }

    /// Runs every active rule through the library, whatever comes of it.
    pub async fn try_run(&self) -> Result<Report, Error> {
        self.try_open().await?.run(&[], &RunOptions::default()).await
    }

    /// The same, and nothing may fail.
    pub async fn run(&self) -> Report {
        let report = self.try_run().await.unwrap();
        assert!(report.completed(), "{report:#?}");
        report
    }
}

fn server(database: Database) -> Option<String> {
    database.pick(None, Some("ROWVAULT_TEST_POSTGRES"), Some("ROWVAULT_TEST_MYSQL")).map(variable)
}

pub fn edit_url(url: &str, edit: impl FnOnce(&mut Url)) -> String {
    let mut url = Url::parse(url).unwrap();
    edit(&mut url);
    url.into()
}
