//! What only MySQL and MariaDB can get wrong, against the servers that `tests/run` starts.

mod locks;
mod schema;
mod server;
mod values;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use crate::database::{Database, Dialect, Lock, Mode, NewTable, Options, Picked, Session, Sql, open, sql};
use crate::model::{Column, ErrorKind, Row, Table, TableName, Value};

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run the tests with tests/run"))
}

fn options() -> Options {
    Options { lock_timeout: Duration::from_secs(1), ..Options::default() }
}

fn kind<T>(outcome: Result<T>) -> Option<ErrorKind> {
    outcome.err().map(|error| ErrorKind::of(&error))
}

fn ints(rows: Vec<Row>) -> Vec<i64> {
    rows.iter().map(|row| row[0].as_int().unwrap()).collect()
}

/// A database of one test's own.
struct Fixture {
    name: String,
    url: url::Url,
    database: Arc<dyn Database>,
}

impl Fixture {
    async fn new(script: &str) -> Self {
        let name = format!("t{:016x}", fastrand::u64(..));
        let mut url = url::Url::parse(&variable("ROWVAULT_TEST_MYSQL")).unwrap();
        let admin = open(url.as_str(), &options()).await.unwrap();
        admin.begin(Mode::Glance).await.unwrap().execute(sql!["CREATE DATABASE ", &name]).await.unwrap();
        url.set_path(&name);
        let fixture = Self { database: open(url.as_str(), &options()).await.unwrap(), name, url };
        fixture.run(script).await;
        fixture
    }

    fn dialect(&self) -> &dyn Dialect {
        self.database.dialect()
    }

    /// `$db` stands for the name of the database.
    async fn run(&self, script: &str) -> Vec<Row> {
        let mut session = self.database.begin(Mode::Glance).await.unwrap();
        session.query(script.replace("$db", &self.name).into()).await.unwrap()
    }

    async fn is_mariadb(&self) -> bool {
        self.run("SELECT @@version LIKE '%MariaDB%'").await == [[Value::Int(1)]]
    }

    async fn write(&self) -> Box<dyn Session> {
        self.database.begin(Mode::Write).await.unwrap()
    }

    async fn table(&self, name: &str) -> Table {
        self.database.describe(&TableName::new(name)).await.unwrap().unwrap()
    }

    /// The database as an account that has these grants, in which `$user` stands for it.
    async fn account(&self, grants: &str) -> Arc<dyn Database> {
        let user = format!("u{:016x}", fastrand::u64(..));
        self.run(&format!("CREATE USER {user} IDENTIFIED BY 'p@ss/word'; {}", grants.replace("$user", &user))).await;
        let mut url = self.url.clone();
        url.set_username(&user).unwrap();
        url.set_password(Some("p@ss/word")).unwrap();
        open(url.as_str(), &options()).await.unwrap()
    }

    /// Makes and describes `ar_<table>`.
    async fn twin(&self, table: &Table) -> Table {
        let twin = |column: &Column| Column { sql_type: column.archive_type.clone(), nullable: true, ..column.clone() };
        let mut columns: Vec<Column> = table.columns.iter().map(twin).collect();
        columns.push(self.dialect().own_column("_rv_rule", crate::database::Own::Name));
        let name = TableName::new(format!("ar_{}", table.name));
        let new = NewTable { name: &name, columns: &columns, primary_key: &[], source: Some(table) };
        self.database.create_table(&new).await.unwrap();
        self.table(&name.name).await
    }

    /// The distinct addresses of the rows that pass `filter`.
    async fn lock(&self, session: &mut dyn Session, table: &Table, filter: Sql, lock: Lock) -> Result<Vec<Row>> {
        let dialect = self.dialect();
        let address = Sql::join(dialect.address(table), ", ");
        let select =
            sql!["SELECT ", address, " FROM ", dialect.from(table), " WHERE ", filter, dialect.lock(table, lock)];
        let mut seen = std::collections::HashSet::new();
        Ok(session.query(select).await?.into_iter().filter(|row| seen.insert(row.clone())).collect())
    }
}

fn picked<'a>(table: &'a Table, addresses: &'a [Row]) -> Picked<'a> {
    Picked { table, addresses: addresses.iter().collect(), cargo: Vec::new() }
}
