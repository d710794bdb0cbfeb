//! One blocking connection: its settings, its statements and its errors.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rusqlite::config::DbConfig;
use rusqlite::{ErrorCode, OpenFlags, ffi};

use super::functions::{self, Lists};
use crate::database::{Options, Part, Sql};
use crate::model::{ErrorKind, Row, TableName, Value};

/// A database file that exists, and how to open it.
#[derive(Clone)]
pub struct File {
    path: PathBuf,
    pub options: Options,
}

impl File {
    pub fn real_path(&self) -> Result<PathBuf> {
        Ok(self.path.canonicalize()?)
    }

    pub fn find(path: &str, options: &Options) -> Result<Self> {
        // SQLite reads no special meaning, such as `:memory:` or `file:`, into an absolute path.
        match std::path::absolute(path) {
            Ok(path) if path.is_file() => Ok(Self { path, options: options.clone() }),
            _ => Err(ErrorKind::Config.error(format!("there is no SQLite database at {path:?}; check the path"))),
        }
    }
}

pub struct Connection {
    raw: rusqlite::Connection,
    lists: Lists,
    /// The stamps of tables as of one `schema_version`.
    pub stamps: (i64, HashMap<TableName, Option<String>>),
}

impl Connection {
    pub fn open(file: &File, writes: bool) -> Result<Self> {
        let lists = Lists::default();
        let open = || {
            // A connection opened read-only could neither recover a journal nor tidy the log away.
            let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
            let raw = rusqlite::Connection::open_with_flags(&file.path, flags)?;
            raw.busy_timeout(file.options.lock_timeout.min(Duration::from_millis(i32::MAX as u64)))?;
            raw.set_prepared_statement_cache_capacity(64);
            // Otherwise a column that is gone would be read as a string of its name.
            raw.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
            raw.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DDL, false)?;
            raw.pragma_update(None, "query_only", !writes || file.options.read_only)?;
            functions::register(&raw, &lists)?;
            raw.execute_batch("SELECT 1 FROM sqlite_schema LIMIT 0")?;
            Ok(raw)
        };
        let raw = open().map_err(classify).with_context(|| format!("cannot open {}", file.path.display()))?;
        Ok(Self { raw, lists, stamps: Default::default() })
    }

    /// The column's collation, and whether it is `AUTOINCREMENT`. No pragma tells either.
    pub fn column_traits(&self, table: &str, column: &str) -> Result<(String, bool)> {
        let (_, collation, _, _, counts) = self.raw.column_metadata(Some("main"), table, column).map_err(classify)?;
        Ok((collation.unwrap_or_default().to_string_lossy().to_ascii_uppercase(), counts))
    }

    pub fn batch(&self, statements: &str) -> Result<()> {
        self.raw.execute_batch(statements).map_err(classify)
    }

    pub fn query(&self, sql: &Sql) -> Result<Vec<Row>> {
        let (mut text, mut values, mut lists) = (String::new(), Vec::new(), Vec::new());
        for part in sql.parts() {
            match part {
                Part::Text(more) => text.push_str(more),
                Part::Value(value) => {
                    text.push('?');
                    values.push(functions::lend(value));
                }
                Part::List(list) => {
                    text.push('?');
                    values.push(rusqlite::types::ValueRef::Integer(lists.len() as i64));
                    lists.push(Arc::clone(list));
                }
                #[cfg(feature = "postgres")]
                Part::Packed(..) => anyhow::bail!("SQLite takes no packed list"),
            }
        }
        let mut statement = self.raw.prepare_cached(&text).map_err(|error| match error.sqlite_error_code() {
            None | Some(ErrorCode::Unknown) => {
                ErrorKind::Config.error(format!("SQLite refused a statement: {}", message(&error)))
            }
            Some(_) => classify(error),
        })?;
        if statement.parameter_count() != values.len() {
            return Err(ErrorKind::Config.error("a `where` holds a parameter such as ?; write the value in its place"));
        }
        let width = statement.column_count();
        self.lists.set(lists);
        let rows = statement.query_map(rusqlite::params_from_iter(values), |row| {
            let mut values = Vec::with_capacity(width);
            for n in 0..width {
                values.push(functions::own(row.get_ref(n)?));
            }
            Ok(values)
        });
        let rows = rows.and_then(Iterator::collect).map_err(classify);
        self.lists.set(Vec::new());
        rows
    }

    pub fn execute(&self, sql: &Sql) -> Result<u64> {
        let before = self.raw.total_changes();
        let rows = self.query(sql)?;
        // `changes` still tells of an earlier statement when this one was of no kind that sets it.
        Ok(if self.raw.total_changes() == before { rows.len() as u64 } else { self.raw.changes() })
    }

    /// The first value that a statement gives, or 0.
    pub fn int(&self, statement: &str) -> Result<i64> {
        Ok(self.query(&statement.into())?.first().and_then(|row| row.first().and_then(Value::as_int)).unwrap_or(0))
    }

    pub fn last_id(&self) -> i64 {
        self.raw.last_insert_rowid()
    }

    pub fn in_transaction(&self) -> bool {
        !self.raw.is_autocommit()
    }

    pub fn wait_for_locks(&self, time: Duration) -> Result<()> {
        self.raw.busy_timeout(time.min(Duration::from_millis(i32::MAX as u64))).map_err(classify)
    }
}

fn message(error: &rusqlite::Error) -> String {
    match error {
        rusqlite::Error::SqlInputError { msg, .. } => msg.clone(),
        other => other.to_string(),
    }
}

fn classify(error: rusqlite::Error) -> anyhow::Error {
    let conflict = matches!(
        error.sqlite_error().map(|error| error.extended_code.get()),
        Some(ffi::SQLITE_CONSTRAINT_PRIMARYKEY | ffi::SQLITE_CONSTRAINT_UNIQUE | ffi::SQLITE_CONSTRAINT_ROWID)
    );
    let (kind, fix) = match error.sqlite_error_code() {
        _ if conflict => (ErrorKind::Conflict, ""),
        Some(ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch) => (ErrorKind::Rejected, ""),
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => (ErrorKind::Locked, " by another connection"),
        Some(ErrorCode::TooBig) => (ErrorKind::TooLarge, ""),
        Some(ErrorCode::SchemaChanged) => (ErrorKind::Changed, ""),
        Some(ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => {
            (ErrorKind::Refused, "; check that this account may write the file and its folder")
        }
        Some(ErrorCode::CannotOpen) => (ErrorKind::Unreachable, "; check the permissions of the file and its folder"),
        Some(ErrorCode::NotADatabase) => (ErrorKind::Config, "; check the path"),
        Some(ErrorCode::DiskFull) => (ErrorKind::Other, "; free some space and run again"),
        _ => (ErrorKind::Other, ""),
    };
    kind.error(format!("{}{fix}", message(&error)))
}
