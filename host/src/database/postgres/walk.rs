//! Walking a table in steps whose cost does not grow with the table.

use anyhow::Result;

use super::dialect::PostgresDialect;
use super::session::PostgresSession;
use super::wire;
use crate::database::{Dialect, Mode, Session, Sql, render, sql};
use crate::model::{Column, ErrorKind, Key, Kind, Table, Value};

const FIRST_PAGES: i64 = 16;
const MOST_PAGES: i64 = 8192;
const MOST_KEYS: usize = 16_384;

/// Its longest heap in pages, and how many heaps it has.
const PAGES: &str = "SELECT max(pg_relation_size(relid)) / current_setting('block_size')::int, count(*)
    FROM (SELECT relid FROM target UNION SELECT p.relid FROM target, pg_partition_tree(target.relid) p) heaps";

pub struct Walk<'a> {
    pub dialect: &'a PostgresDialect,
    pub table: &'a Table,
    pub columns: &'a [Column],
    pub filter: &'a Sql,
    pub limit: usize,
}

/// A timeout spoils a transaction, but a glance can try again with less.
fn timed_out(session: &PostgresSession, error: &anyhow::Error) -> bool {
    session.mode == Mode::Glance && ErrorKind::of(error) == ErrorKind::TooLarge
}

impl Walk<'_> {
    pub async fn step(&self, session: &mut PostgresSession, after: Option<&Key>) -> Result<Vec<Key>> {
        if self.columns == self.table.row_id {
            return self.by_pages(session, after).await;
        }
        let filter = render::walk_filter(self.table, self.columns, self.filter, after);
        let keys = match self.columns {
            [Column { kind: Kind::Int, nullable: false, .. }] => self.integers(session, filter, after).await,
            _ => render::walk(session, self.dialect, self.table, self.columns, &filter, after, self.limit).await,
        };
        match keys {
            Err(error) if timed_out(session, &error) => self.by_windows(session, after).await,
            keys => keys,
        }
    }

    /// True of the rows that pass `filter` and are still to come.
    fn rest(&self, filter: &Sql, after: Option<&Key>) -> Sql {
        let later = after.map(|key| self.dialect.after(self.table, self.columns, key));
        render::all(later.into_iter().chain([sql!["(", filter, ")"]]).collect())
    }

    /// Has the keys sent as one string of bytes, which costs both sides far less than a row for each.
    async fn integers(&self, session: &mut PostgresSession, filter: Sql, after: Option<&Key>) -> Result<Vec<Key>> {
        let Self { dialect, table, columns, limit, .. } = *self;
        let keys = render::first_keys(dialect, table, columns, self.rest(&filter, after), limit);
        let rows =
            session.query(sql!["SELECT string_agg(int8send(key), '') FROM (", keys, ") AS _rv_keys(key)"]).await?;
        let Value::Bytes(bytes) = &rows[0][0] else { return Ok(Vec::new()) };
        let mut ints: Vec<i64> = bytes.as_chunks().0.iter().map(|&int| i64::from_be_bytes(int)).collect();
        ints.sort_unstable();
        Ok(ints.into_iter().map(|int| vec![int.into()]).collect())
    }

    /// No index has `ctid` in order, so each statement sorts one window of pages. The window grows
    /// while it yields too little, which keeps the pages read in proportion to the pages passed.
    async fn by_pages(&self, session: &mut PostgresSession, after: Option<&Key>) -> Result<Vec<Key>> {
        let name = Value::from(self.dialect.table(&self.table.name));
        let size = session.query(sql!["WITH target(relid) AS (SELECT ", name, "::regclass) ", PAGES]).await?;
        let [pages, heaps] = [0, 1].map(|n| size.first().and_then(|row| row[n].as_int()).unwrap_or(0));
        let mut first = after.and_then(|key| key[0].as_int()).map_or(0, wire::page);
        let (mut window, mut most) = ((FIRST_PAGES / heaps.max(1)).max(1), MOST_PAGES);
        let ctid = self.dialect.column(self.table, "ctid");
        let start = |page| sql![Value::from(wire::tid_text(wire::tid(page, 0))), "::tid"];
        let mut keys = Vec::new();
        while first < pages && keys.len() < self.limit {
            let range = sql![&ctid, " >= ", start(first), " AND ", &ctid, " < ", start(pages.min(first + window))];
            let filter = sql![range, " AND ", render::opaque(self.rest(self.filter, after))];
            let select = render::first_keys(self.dialect, self.table, self.columns, filter, self.limit - keys.len());
            match session.query(select).await {
                Err(error) if timed_out(session, &error) && window > 1 => most = window / 2,
                found => {
                    keys.extend(found?);
                    first += window;
                }
            }
            window = most.min(window * 2);
        }
        Ok(keys)
    }

    /// For when matches lie too far apart to be found within the server's `statement_timeout`:
    /// reads a window of keys, and then asks which of those pass.
    async fn by_windows(&self, session: &mut PostgresSession, after: Option<&Key>) -> Result<Vec<Key>> {
        let (mut after, mut window, mut keys) = (after.cloned(), MOST_KEYS, Vec::new());
        while keys.len() < self.limit {
            match self.window(session, after.as_ref(), window, self.limit - keys.len()).await {
                Err(error) if timed_out(session, &error) && window > 1 => window = window.div_ceil(4),
                Err(error) => return Err(error),
                Ok(None) => break,
                Ok(Some((found, last))) => {
                    keys.extend(found);
                    after = Some(last);
                }
            }
        }
        Ok(keys)
    }

    /// The first `wanted` keys that pass among the next `size`, and the last of those looked at.
    async fn window(
        &self,
        session: &mut PostgresSession,
        after: Option<&Key>,
        size: usize,
        wanted: usize,
    ) -> Result<Option<(Vec<Key>, Key)>> {
        let Self { dialect, table, columns, filter, .. } = *self;
        let window = render::walk(session, dialect, table, columns, &render::all(Vec::new()), after, size).await?;
        let Some(last) = window.last() else { return Ok(None) };
        let filter = sql![dialect.among(table, columns, &window), " AND ", render::opaque(filter.clone())];
        Ok(Some((session.query(render::first_keys(dialect, table, columns, filter, wanted)).await?, last.clone())))
    }
}
