//! What this account may do. Only `SHOW GRANTS` counts the roles that are in force.

use anyhow::Result;

use super::connection::{Connection, text};
use super::dialect::quote;
use super::foreign_keys::identifier;
use crate::database::sql;

pub(super) struct Grants {
    account: String,
    lines: Vec<Line>,
}

struct Line {
    /// MySQL can take a privilege on all schemas back for one.
    revoked: bool,
    privileges: Vec<String>,
    /// `None` for all.
    schema: Option<String>,
    table: Option<String>,
}

impl Grants {
    pub async fn read(connection: &mut Connection) -> Result<Self> {
        let answers = connection.run(sql!["SELECT CURRENT_USER(); SHOW GRANTS"]).await?;
        let account = text(&answers[0].rows[0][0]);
        let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
        let lines = answers[1].rows.iter().filter_map(|row| Line::parse(&text(&row[0]))).collect();
        Ok(Self { account: format!("{}@{}", quote(user), quote(host)), lines })
    }

    /// Whether it has `privilege` on the whole of `table`, or with none, on the whole schema.
    pub fn has(&self, privilege: &str, schema: &str, table: Option<&str>) -> bool {
        let lines = || self.lines.iter().filter(|line| line.covers(privilege, schema, table));
        let revoked = lines().any(|line| line.revoked);
        lines().any(|line| !line.revoked && (line.schema.is_some() || !revoked))
    }

    /// The `GRANT` of those of `privileges` that it lacks.
    pub fn missing(&self, privileges: &[&str], schema: &str, table: Option<&str>) -> Option<String> {
        let lacking: Vec<&str> = privileges.iter().copied().filter(|one| !self.has(one, schema, table)).collect();
        let on = format!("{}.{}", quote(schema), table.map_or("*".to_owned(), quote));
        (!lacking.is_empty()).then(|| self.grant(&lacking.join(", "), &on))
    }

    pub fn grant(&self, privileges: &str, on: &str) -> String {
        format!("GRANT {privileges} ON {on} TO {}", self.account)
    }
}

impl Line {
    /// `None` for the grant of a role, a routine or a proxy.
    fn parse(line: &str) -> Option<Self> {
        let (verb, rest) = line.split_once(' ')?;
        let (privileges, mut scope) = rest.split_once(" ON ")?;
        let schema = name_or_all(&mut scope)?;
        scope = scope.strip_prefix('.')?;
        let table = name_or_all(&mut scope)?;
        // One on columns keeps their list, as in `SELECT (`a`)`, and so equals none that is asked for.
        let privileges = privileges.split(", ").map(str::to_owned).collect();
        Some(Self { revoked: verb == "REVOKE", privileges, schema, table })
    }

    fn covers(&self, privilege: &str, schema: &str, table: Option<&str>) -> bool {
        let within = match (&self.schema, &self.table) {
            (None, _) => true,
            (Some(pattern), None) => like(&pattern.chars().collect::<Vec<_>>(), schema),
            (Some(own_schema), Some(own)) => own_schema == schema && Some(own.as_str()) == table,
        };
        within && self.privileges.iter().any(|own| own == privilege || own == "ALL PRIVILEGES")
    }
}

fn name_or_all(text: &mut &str) -> Option<Option<String>> {
    match text.strip_prefix('*') {
        Some(rest) => {
            *text = rest;
            Some(None)
        }
        None => identifier(text).map(Some),
    }
}

/// A grant on a schema names it by a `LIKE` pattern.
fn like(pattern: &[char], name: &str) -> bool {
    let mut characters = name.chars();
    match (pattern, characters.next()) {
        ([], next) => next.is_none(),
        (['%', rest @ ..], next) => like(rest, name) || (next.is_some() && like(pattern, characters.as_str())),
        (['_', rest @ ..], Some(_)) => like(rest, characters.as_str()),
        (['\\', wanted, rest @ ..] | [wanted, rest @ ..], next) => {
            next == Some(*wanted) && like(rest, characters.as_str())
        }
    }
}
