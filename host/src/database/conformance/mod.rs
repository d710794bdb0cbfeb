//! What every back end must do, checked once for all of them against real databases.
//!
//! `ROWVAULT_TEST_POSTGRES` and `ROWVAULT_TEST_MYSQL` hold a superuser's URL for each server.

mod conditions;
#[cfg(feature = "postgres")]
mod postgres;
mod rows;
mod schema;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::{Database, Dialect, Lock, Mode, NewTable, Options, Picked, Session, Sql, open, sql};
use crate::model::{Column, ErrorKind, Key, Row, Table, TableName, Value};

/// Runs each check on each back end, so that none can leave one out.
macro_rules! checks {
    ($($file:ident::$check:ident),* $(,)?) => {
        checks!(@on on_sqlite, "sqlite", Sqlite, $($file::$check),*);
        checks!(@on on_postgres, "postgres", Postgres, $($file::$check),*);
        checks!(@on on_mysql, "mysql", MySql, $($file::$check),*);
    };
    (@on $module:ident, $feature:literal, $backend:ident, $($file:ident::$check:ident),*) => {
        #[cfg(feature = $feature)]
        mod $module {
            $(#[tokio::test]
            async fn $check() -> anyhow::Result<()> {
                super::$file::$check(&super::Fixture::new(super::Backend::$backend).await?).await
            })*
        }
    };
}

checks![
    conditions::each_test_picks_the_same_rows,
    conditions::huge_conditions_run_and_unsuited_ones_are_refused,
    conditions::an_operators_where_may_look_like_parameters,
    rows::a_walk_gives_each_key_once_and_among_finds_it_again,
    rows::children_cargo_and_deletes_reach_only_the_picked_rows,
    rows::a_cycle_of_tables_moves_together,
    rows::a_dropped_session_rolls_back_and_frees_its_locks,
    rows::errors_have_kinds,
    schema::describe_gives_columns_keys_and_triggers,
    schema::pin_notices_only_changes_to_its_tables,
    schema::own_tables_can_be_made_and_changed_by_many_at_once,
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Backend {
    Sqlite,
    Postgres,
    MySql,
}

/// An empty database of one test's own.
struct Fixture {
    backend: Backend,
    url: String,
    database: Arc<dyn Database>,
    folder: tempfile::TempDir,
}

fn options() -> Options {
    Options { lock_timeout: Duration::from_millis(500), ..Options::default() }
}

impl Fixture {
    async fn new(backend: Backend) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let on_server = async |variable: &str| -> Result<String> {
            let url = std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set; use tests/run"));
            let name = format!("t{:016x}", fastrand::u64(..));
            // PostgreSQL makes a database only outside a transaction.
            #[cfg(feature = "postgres")]
            if backend == Backend::Postgres {
                let (client, driver) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await?;
                tokio::spawn(driver);
                client.batch_execute(&format!("CREATE DATABASE {name}")).await?;
            }
            if backend == Backend::MySql {
                let mut session = open(&url, &options()).await?.begin(Mode::Glance).await?;
                session.execute(sql!["CREATE DATABASE ", &name, " CHARACTER SET utf8mb4"]).await?;
            }
            let mut url = url::Url::parse(&url)?;
            url.set_path(&name);
            Ok(url.into())
        };
        let url = match backend {
            Backend::Sqlite => {
                std::fs::write(folder.path().join("test.db"), "")?;
                format!("sqlite:{}/test.db", folder.path().display())
            }
            Backend::Postgres => on_server("ROWVAULT_TEST_POSTGRES").await?,
            Backend::MySql => on_server("ROWVAULT_TEST_MYSQL").await?,
        };
        Ok(Self { database: open(&url, &options()).await?, backend, url, folder })
    }

    fn dialect(&self) -> &dyn Dialect {
        self.database.dialect()
    }

    async fn write(&self) -> Result<Box<dyn Session>> {
        self.database.begin(Mode::Write).await
    }

    /// Runs statements that each end a line with `;`.
    async fn run(&self, script: &str) -> Result<()> {
        let mut session = self.write().await?;
        for statement in script.split(";\n") {
            session.execute(statement.into()).await?;
        }
        session.commit().await
    }

    async fn query(&self, select: impl Into<Sql>) -> Result<Vec<Row>> {
        self.database.begin(Mode::Glance).await?.query(select.into()).await
    }

    async fn table(&self, name: &str) -> Result<Table> {
        self.database.describe(&TableName::new(name)).await?.ok_or_else(|| anyhow::anyhow!("{name} is missing"))
    }

    /// The `id` of each row that passes, in order.
    async fn ids(&self, table: &Table, filter: Sql) -> Result<Vec<i64>> {
        Ok(ints(
            self.query(sql!["SELECT id FROM ", self.dialect().from(table), " WHERE ", filter, " ORDER BY id"]).await?,
        ))
    }

    async fn lock(&self, session: &mut dyn Session, table: &Table, filter: &str, lock: Lock) -> Result<Vec<Row>> {
        let dialect = self.dialect();
        let (address, from) = (Sql::join(dialect.address(table), ", "), dialect.from(table));
        session.query(sql!["SELECT ", address, " FROM ", from, " WHERE ", filter, " ", dialect.lock(table, lock)]).await
    }

    /// A whole walk, in steps of `limit`.
    async fn walk(&self, table: &Table, columns: &[Column], filter: &str, limit: usize) -> Result<Vec<Key>> {
        let (mut session, mut keys) = (self.database.begin(Mode::Glance).await?, Vec::new());
        loop {
            let step = session.walk(table, columns, &filter.into(), keys.last(), limit).await?;
            let ended = step.len() < limit;
            keys.extend(step);
            if ended {
                return Ok(keys);
            }
        }
    }

    async fn twin(&self, table: &Table) -> Result<Table> {
        let twin = |column: &Column| Column { sql_type: column.archive_type.clone(), nullable: true, ..column.clone() };
        let columns: Vec<Column> = table.columns.iter().map(twin).collect();
        let name = TableName::new(format!("ar_{}", table.name));
        self.database
            .create_table(&NewTable { name: &name, columns: &columns, primary_key: &[], source: Some(table) })
            .await?;
        self.table(&name.name).await
    }

    async fn dump(&self, table: &Table) -> Result<Vec<Row>> {
        let items = Sql::join(table.columns.iter().map(|column| self.dialect().read(table, column)), ", ");
        self.query(sql!["SELECT ", items, " FROM ", self.dialect().from(table), " ORDER BY 1"]).await
    }

    /// Takes every row to the table's twin and back, and then through the host and back.
    async fn round_trip(&self, name: &str) -> Result<()> {
        let (dialect, live) = (self.dialect(), self.table(name).await?);
        let (twin, before) = (self.twin(&live).await?, self.dump(&live).await?);
        let mut session = self.write().await?;
        for (from, to) in [(&live, &twin), (&twin, &live)] {
            let addresses = self.lock(&mut *session, from, "1 = 1", Lock::Wait).await?;
            let pairs: Vec<_> = from.columns.iter().zip(&to.columns).filter(|(_, to)| !to.generated).collect();
            let each = |with: &dyn Fn(Sql, &Column, &Column) -> Sql| {
                let items = pairs.iter().map(|(a, b)| with(dialect.column(from, &a.name).into(), a, b));
                sql!["SELECT ", Sql::join(items, ", "), " FROM ", dialect.picked(&picked(from, &addresses)).from]
            };
            let fits = session.query(each(&|value, from, to| dialect.fits(value, from, to))).await?;
            assert!(fits.iter().flatten().all(|fits| *fits == Value::Int(1)), "{fits:?}");
            let columns: Vec<&Column> = pairs.iter().map(|(_, to)| *to).collect();
            let insert = dialect.insert(to, &columns, each(&|value, from, to| dialect.convert(value, from, to)));
            assert_eq!(session.execute(insert).await?, before.len() as u64);
            assert_eq!(session.execute(dialect.delete(&picked(from, &addresses))).await?, before.len() as u64);
        }
        session.commit().await?;
        assert_eq!(self.dump(&live).await?, before);

        let stored = || live.columns.iter().enumerate().filter(|(_, column)| !column.generated);
        let values = |n: usize| before.iter().map(|row| row[n].clone()).collect();
        let cargo: Vec<_> =
            stored().map(|(n, column)| super::Cargo { column: column.clone(), values: values(n) }).collect();
        let columns: Vec<&Column> = stored().map(|(_, column)| column).collect();
        let mut session = self.write().await?;
        session.execute(sql!["DELETE FROM ", dialect.table(&live.name)]).await?;
        session.execute(dialect.insert(&live, &columns, sql!["SELECT * FROM ", dialect.values(&cargo)])).await?;
        session.commit().await?;
        assert_eq!(self.dump(&live).await?, before);
        Ok(())
    }
}

fn picked<'a>(table: &'a Table, addresses: &'a [Row]) -> Picked<'a> {
    Picked { table, addresses: addresses.iter().collect(), cargo: Vec::new() }
}

fn ints(rows: Vec<Row>) -> Vec<i64> {
    rows.iter().filter_map(|row| row[0].as_int()).collect()
}

fn kind<T>(outcome: Result<T>) -> Option<ErrorKind> {
    outcome.err().map(|error| ErrorKind::of(&error))
}

fn pick(table: &Table, names: &[&str]) -> Vec<Column> {
    table.pick(&names.iter().map(ToString::to_string).collect::<Vec<_>>())
}
