//! SQL through the drivers themselves, in one dialect as far as that goes.

use anyhow::Result;
use mysql_async::prelude::Queryable;
use rusqlite::types::ValueRef;
use tokio::task::block_in_place;
use tokio_postgres::SimpleQueryMessage;

use super::PATIENCE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Database {
    Sqlite,
    Postgres,
    Mysql,
}

impl Database {
    pub fn named(name: &str) -> Self {
        match name {
            "sqlite" => Self::Sqlite,
            "postgres" => Self::Postgres,
            "mysql" => Self::Mysql,
            _ => panic!("no database is called {name}"),
        }
    }

    pub fn pick<T>(self, sqlite: T, postgres: T, mysql: T) -> T {
        match self {
            Self::Sqlite => sqlite,
            Self::Postgres => postgres,
            Self::Mysql => mysql,
        }
    }

    /// Fills in the placeholders. `FROM {numbers 10}` is a table whose column `n` counts from 1 to 10.
    fn expand(self, sql: &str) -> String {
        let mut sql = sql.to_owned();
        for (placeholder, sqlite, postgres, mysql) in [
            ("{timestamp}", "TIMESTAMP", "timestamp", "DATETIME(6)"),
            ("{blob}", "BLOB", "bytea", "LONGBLOB"),
            ("{serial}", "INTEGER PRIMARY KEY", "bigserial PRIMARY KEY", "BIGINT AUTO_INCREMENT PRIMARY KEY"),
            ("{begin}", "BEGIN IMMEDIATE", "BEGIN", "BEGIN"),
            ("{for update}", "", "FOR UPDATE", "FOR UPDATE"),
        ] {
            sql = sql.replace(placeholder, self.pick(sqlite, postgres, mysql));
        }
        while let Some((before, rest)) = sql.split_once("{numbers ") {
            let (last, after) = rest.split_once('}').unwrap();
            sql = format!("{before}{}{after}", numbers(last));
        }
        sql
    }
}

/// A join of digits, since a MySQL replica would stop at a recursion that is deeper than its own limit.
fn numbers(last: &str) -> String {
    let digits = (0..10).map(|digit| format!("SELECT {digit} AS d")).collect::<Vec<_>>().join(" UNION ALL ");
    let places = 0..(last.trim().parse::<u64>().unwrap().max(2) - 1).ilog10() + 1;
    let n: String = places.clone().map(|place| format!(" + {} * d{place}.d", 10_u64.pow(place))).collect();
    let tables = places.map(|place| format!("({digits}) d{place}")).collect::<Vec<_>>().join(", ");
    format!("(SELECT 1{n} AS n FROM {tables} ORDER BY 1 LIMIT {last}) numbers")
}

/// Every connection enforces foreign keys, works in UTC, quotes names with `"` and joins text with `||`.
pub struct Connection {
    database: Database,
    driver: Driver,
}

enum Driver {
    Sqlite(rusqlite::Connection),
    Postgres(tokio_postgres::Client),
    Mysql(mysql_async::Conn),
}

impl Connection {
    pub async fn open(url: &str) -> Self {
        let database = Database::named(url.split_once(':').unwrap().0);
        let driver = match database {
            Database::Sqlite => {
                let connection = rusqlite::Connection::open(&url["sqlite:".len()..]).unwrap();
                connection.busy_timeout(PATIENCE).unwrap();
                Driver::Sqlite(connection)
            }
            Database::Postgres => {
                let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await.unwrap();
                tokio::spawn(connection);
                Driver::Postgres(client)
            }
            Database::Mysql => {
                let options = mysql_async::OptsBuilder::from_opts(mysql_async::Opts::from_url(url).unwrap());
                Driver::Mysql(mysql_async::Conn::new(options.prefer_socket(false)).await.unwrap())
            }
        };
        let mut connection = Self { database, driver };
        let settings = database.pick(
            "PRAGMA foreign_keys = ON; PRAGMA synchronous = OFF",
            "SET timezone = 'UTC'; SET extra_float_digits = 3",
            "SET time_zone = '+00:00', sql_mode = CONCAT(@@sql_mode, ',ANSI_QUOTES,PIPES_AS_CONCAT')",
        );
        connection.execute(settings).await;
        connection
    }

    /// One statement, or several with `;` between them.
    pub async fn try_execute(&mut self, sql: &str) -> Result<()> {
        let sql = self.database.expand(sql);
        match &mut self.driver {
            Driver::Sqlite(connection) => block_in_place(|| connection.execute_batch(&sql))?,
            Driver::Postgres(client) => client.batch_execute(&sql).await?,
            Driver::Mysql(connection) => connection.query_drop(sql).await?,
        }
        Ok(())
    }

    pub async fn execute(&mut self, sql: &str) {
        self.try_execute(sql).await.unwrap_or_else(|error| panic!("{error:#}\nin: {sql}"));
    }

    /// Each value as the database prints it, and bytes as `\x00ff`.
    pub async fn try_cells(&mut self, sql: &str) -> Result<Vec<Vec<Option<String>>>> {
        let sql = self.database.expand(sql);
        Ok(match &mut self.driver {
            Driver::Sqlite(connection) => block_in_place(|| {
                let mut statement = connection.prepare(&sql)?;
                let width = statement.column_count();
                statement
                    .query_map([], |row| (0..width).map(|place| row.get_ref(place).map(sqlite_text)).collect())?
                    .collect::<rusqlite::Result<_>>()
            })?,
            Driver::Postgres(client) => {
                let cells = |message| match message {
                    SimpleQueryMessage::Row(row) => {
                        Some((0..row.len()).map(|place| row.get(place).map(str::to_owned)).collect())
                    }
                    _ => None,
                };
                client.simple_query(&sql).await?.into_iter().filter_map(cells).collect()
            }
            Driver::Mysql(connection) => connection.query(sql).await?.iter().map(mysql_texts).collect(),
        })
    }

    /// Each row as one line, such as `7|closed|NULL`.
    pub async fn try_rows(&mut self, sql: &str) -> Result<Vec<String>> {
        let line = |row: &Vec<Option<String>>| {
            row.iter().map(|cell| cell.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join("|")
        };
        Ok(self.try_cells(sql).await?.iter().map(line).collect())
    }

    pub async fn rows(&mut self, sql: &str) -> Vec<String> {
        self.try_rows(sql).await.unwrap_or_else(|error| panic!("{error:#}\nin: {sql}"))
    }

    pub async fn ints(&mut self, sql: &str) -> Vec<i64> {
        self.rows(sql).await.iter().map(|row| row.parse().unwrap()).collect()
    }

    pub async fn int(&mut self, sql: &str) -> i64 {
        self.ints(sql).await[0]
    }

    /// The id and the state of each MySQL session in `database`.
    pub async fn sessions(&mut self, database: &str) -> Vec<(String, String)> {
        // `information_schema.processlist` fails while any session's statement has an emoji in it.
        let rows = self.try_cells("SHOW PROCESSLIST").await.unwrap();
        let own = rows.into_iter().filter(|row| row[3].as_deref() == Some(database));
        own.map(|mut row| (row[0].take().unwrap(), row[6].take().unwrap_or_default())).collect()
    }

    /// The tables of the default schema, by name.
    pub async fn tables(&mut self) -> Vec<String> {
        let sql = self.database.pick(
            "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite_%'",
            "SELECT tablename FROM pg_tables WHERE schemaname = 'public'",
            "SELECT table_name FROM information_schema.tables WHERE table_schema = database() AND table_type <> 'VIEW'",
        );
        let mut tables = self.rows(sql).await;
        tables.sort();
        tables
    }

    /// A table's rows, sorted, in a form that differs whenever a value or its storage class does.
    pub async fn dump(&mut self, table: &str) -> Vec<String> {
        let literal = table.replace('\'', "''");
        let columns = match self.database {
            Database::Sqlite => format!(
                r#"SELECT printf('typeof("%w"), "%w", hex("%w")', name, name, name) FROM pragma_table_xinfo('{literal}')"#
            ),
            Database::Postgres => "SELECT '*'".to_owned(),
            // A FLOAT prints with six digits only.
            Database::Mysql => format!(
                r#"SELECT '"' || replace(column_name, '"', '""') || IF(data_type = 'float', '" + 0e0', '"')
                   FROM information_schema.columns WHERE table_schema = database() AND table_name = '{literal}'
                   ORDER BY ordinal_position"#
            ),
        };
        let sql = format!("SELECT {} FROM {}", self.rows(&columns).await.join(", "), quote(table));
        let mut rows: Vec<_> =
            self.try_cells(&sql).await.unwrap().iter().map(|row| format!("{table} {row:?}")).collect();
        rows.sort();
        rows
    }
}

pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn sqlite_text(value: ValueRef) -> Option<String> {
    Some(match value {
        ValueRef::Null => return None,
        ValueRef::Integer(int) => int.to_string(),
        ValueRef::Real(real) => format!("{real:?}"),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into_owned(),
        ValueRef::Blob(bytes) => hex(bytes),
    })
}

fn mysql_texts(row: &mysql_async::Row) -> Vec<Option<String>> {
    const BINARY: u16 = 63;
    let text = |(place, column): (usize, &mysql_async::Column)| {
        let bytes = row.get::<Option<Vec<u8>>, _>(place).unwrap()?;
        let is_binary = column.character_set() == BINARY && column.column_type().is_character_type();
        Some(String::from_utf8(bytes.clone()).ok().filter(|_| !is_binary).unwrap_or_else(|| hex(&bytes)))
    };
    row.columns_ref().iter().enumerate().map(text).collect()
}

fn hex(bytes: &[u8]) -> String {
    format!("\\x{}", hex::encode(bytes))
}
