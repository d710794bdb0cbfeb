//! What a rule asks of a row: its `where` and its `select` plugins.

use anyhow::Result;

use crate::config::Rule;
use crate::database::{Mode, Sql, sql};
use crate::model::{Condition, ErrorKind, Table};
use crate::operation::Errand;
use crate::plugin::{Hook, Stage};

pub struct Selector {
    /// All that the database can decide.
    pub sql: Sql,
    pub hooks: Vec<Hook>,
}

impl Selector {
    pub async fn new(errand: &Errand, rule: &Rule, table: &Table, related: &[&Table]) -> Result<Self> {
        let hooks = errand.hooks(rule, Stage::Select, table, related).await?;
        let dialect = errand.database().dialect();
        let mut tests: Vec<Sql> = rule.filter.iter().map(|filter| Sql::from_operator(filter)).collect();
        for hook in hooks.iter().filter(|hook| hook.condition != Condition::TRUE) {
            let test =
                dialect.condition(table, &hook.condition).map_err(|error| errand.locate(rule, &hook.name, error))?;
            tests.push(sql!["(", test, ")"]);
        }
        let sql = if tests.is_empty() { sql!["1 = 1"] } else { Sql::join(tests, " AND ") };
        Ok(Self { sql, hooks })
    }

    /// The hooks that must see each record, since their condition is not the whole of it.
    pub fn inexact(&self) -> impl Iterator<Item = &Hook> {
        self.hooks.iter().filter(|hook| !hook.exact)
    }
}

/// Has the database read a query that holds the operator's SQL, so that a slip in it is a
/// configuration error and not a failed run.
pub async fn try_filter(errand: &Errand, rule: &Rule, table: &Table, filter: &Sql) -> Result<()> {
    let from = errand.database().dialect().from(table);
    let tried =
        errand.begin(Mode::Glance).await?.query(sql!["SELECT 1 FROM ", from, " WHERE ", filter, " LIMIT 0"]).await;
    match tried {
        Err(error) if matches!(ErrorKind::of(&error), ErrorKind::Other | ErrorKind::Rejected | ErrorKind::Config) => {
            let message = format!("the database refuses the `where` on {}: {error:#}", table.name);
            Err(errand.config().error_at(&rule.name, "where", message))
        }
        other => other.map(drop),
    }
}
