//! `--key` and `--query`, turned into a condition on a table that is live, archived or both.

use std::sync::Arc;

use anyhow::Result;

use super::Errand;
use super::lot::{Lot, Sieve};
use super::schema::resolve_column;
use crate::config::{PluginUse, Rule};
use crate::database::Session;
use crate::model::{
    Comparison, Condition, Count, ErrorKind, Kind, Literal, Lookup, ReasonCode, Table, TableName, Test, find_name,
};
use crate::plugin::{self, Stage};

/// Each becomes up to three parameters of one statement, of which SQLite takes 32,766.
const MOST_KEY_PARTS: usize = 5000;

/// Which rows of a table.
#[derive(Clone, Debug)]
pub enum Selection {
    /// Keys as text. The parts of a composite key are one line of CSV.
    Keys(Vec<String>),
    /// An encoded query.
    Query(String),
    All,
}

/// A table as conditions see it: with every column that it has, or had when rows were archived.
pub struct Subject {
    pub table: Table,
    pub key: Vec<String>,
    /// Where its live rows are, which is under another name if it was renamed.
    live: Option<Arc<Table>>,
}

impl Subject {
    /// The table that a user means by `typed`. It need not be live any more if `lots` have it.
    pub async fn find(errand: &Errand, typed: &str, rule: Option<&Rule>, lots: &[Lot]) -> Result<Self> {
        let archived = || lots.iter().rev().flat_map(|lot| &lot.layout.tables);
        let mut subject = match errand.schema.resolve(typed).await {
            Ok(live) => {
                Self { key: live.key().unwrap_or_default().to_vec(), table: Table::clone(&live), live: Some(live) }
            }
            Err(error) if ErrorKind::of(&error) == ErrorKind::Config => {
                let names: std::collections::BTreeSet<String> =
                    archived().map(|table| table.name.to_string()).collect();
                let names: Vec<String> = names.into_iter().collect();
                let Lookup::Found(n) = find_name(typed, &names) else { return Err(error) };
                let newest = archived().find(|table| table.name.to_string() == names[n]).ok_or(error)?;
                let successor =
                    |lot: &Lot| lot.layout.places_of(&newest.name).find_map(|place| lot.live[place].clone());
                let live = lots.iter().rev().find_map(successor);
                Self { key: newest.key.clone(), table: Table::new(newest.name.clone(), Vec::new()), live }
            }
            Err(error) => return Err(error),
        };
        let name = subject.table.name.clone();
        for column in archived().filter(|table| table.is_known_as(&name)).flat_map(|table| &table.columns) {
            if subject.table.column(&column.name).is_none() {
                subject.table.columns.push(column.clone());
            }
        }
        for rule in errand.config().rules.iter().filter(|other| rule.is_none_or(|rule| rule.name == other.name)) {
            if !rule.key.is_empty()
                && errand.schema.resolve_if_present(&rule.table).await?.is_some_and(|table| table.name == name)
            {
                subject.key =
                    rule.key.iter().map(|typed| resolve_column(&subject.table, typed)).collect::<Result<_>>()?;
            }
        }
        Ok(subject)
    }

    /// As [`Self::find`], for `table` or else the rule's own, which the rule's archive must be able to hold.
    pub async fn of_rule(errand: &Errand, rule: &Rule, table: Option<&str>, lots: &[Lot]) -> Result<Self> {
        let subject = Self::find(errand, table.unwrap_or(&rule.table), Some(rule), lots).await?;
        if table.is_some() && !lots.is_empty() && !subject.is_in(lots) {
            let message = format!("the archive of rule {} has no rows of {}", rule.name, subject.name());
            return Err(ErrorKind::Config.error(message));
        }
        Ok(subject)
    }

    pub fn name(&self) -> &TableName {
        &self.table.name
    }

    pub fn is_in(&self, lots: &[Lot]) -> bool {
        lots.iter().any(|lot| lot.layout.places_of(self.name()).next().is_some())
    }

    /// The rows of the live table and its heirs that may match.
    pub async fn count_live(&self, errand: &Errand, condition: &Condition) -> Result<u64> {
        let Some(live) = &self.live else { return Ok(0) };
        let mut count = 0;
        for table in errand.schema.family(Arc::clone(live)).await? {
            if let Some(test) = errand.schema.covered(&table, &live.name, condition).await? {
                count += errand.count(&table, &test).await?;
            }
        }
        Ok(count)
    }

    /// `strict` refuses a bare `field=`, which is what an unset shell variable leaves behind.
    pub async fn condition(&self, errand: &Errand, selection: &Selection, strict: bool) -> Result<Condition> {
        let condition = match selection {
            Selection::All => Condition::TRUE,
            Selection::Keys(keys) if keys.len() * self.key.len() > MOST_KEY_PARTS => {
                let most = MOST_KEY_PARTS / self.key.len();
                return Err(ErrorKind::Config.error(format!("give up to {most} keys of {} at a time", self.name())));
            }
            Selection::Keys(keys) => {
                Condition::any(keys.iter().map(|key| self.key_condition(key)).collect::<Result<Vec<_>>>()?)
            }
            Selection::Query(query) => {
                let usage = PluginUse::new("query", serde_json::json!({ "query": query, "strict": strict }));
                let context = plugin::Context {
                    rule: "",
                    table: &self.table,
                    related: &[],
                    now: errand.now,
                    purpose: errand.purpose,
                };
                let hook = errand.context.plugins.plan(&usage, Stage::Select, &context).await?;
                if !hook.exact {
                    return Err(ErrorKind::Config.error("the plugin named query does not give an exact condition"));
                }
                hook.condition
            }
        };
        errand.database().dialect().condition(&self.table, &condition)?;
        Ok(condition)
    }

    fn key_condition(&self, typed: &str) -> Result<Condition> {
        let (table, key) = (self.name(), self.key.join(","));
        let wrong = |message: String| Err(ErrorKind::Config.error(message));
        let parts: Vec<String> = match self.key.len() {
            0 => return wrong(format!("{table} has no key: select its rows with a query")),
            _ if typed.is_empty() => return wrong("the key is empty".to_owned()),
            1 => vec![typed.to_owned()],
            _ => {
                let mut reader = csv::ReaderBuilder::new().has_headers(false).from_reader(typed.as_bytes());
                reader.records().next().transpose()?.iter().flatten().map(str::to_owned).collect()
            }
        };
        if parts.len() != self.key.len() {
            return wrong(format!(
                "the key of {table} is {key}: give {} values with commas between them",
                self.key.len()
            ));
        }
        for (column, part) in self.table.pick(&self.key).iter().zip(&parts) {
            match column.kind {
                Kind::Int | Kind::Decimal if !rowvault_sdk::is_number(part) => {
                    return wrong(format!("{table}.{} is a number, and {part:?} is not", column.name));
                }
                Kind::Bytes if !column.loose && !part.starts_with("\\x") => {
                    return wrong(format!("{table}.{} holds bytes: write \\x and their hex digits", column.name));
                }
                _ => {}
            }
        }
        let test = |(column, part)| Condition::test(column, Test::Compare(Comparison::Eq, Literal::Key(part)));
        Ok(Condition::all(self.key.iter().zip(parts).map(test)))
    }
}

impl Sieve {
    /// The records of which it cannot be told whether they match, with the reason.
    pub async fn undecidable(&self, session: &mut dyn Session, lot: &Lot) -> Result<Option<Count>> {
        if self.doubts.is_empty() {
            return Ok(None);
        }
        let records =
            lot.count(session, &self.possible).await?.saturating_sub(lot.count(session, &self.certain).await?);
        let doubts: Vec<&str> = self.doubts.iter().map(String::as_str).collect();
        let reason = ReasonCode::Undecidable.because(format!("cannot tell whether they match: {}", doubts.join("; ")));
        Ok((records > 0).then_some(Count { reason, records }))
    }
}
