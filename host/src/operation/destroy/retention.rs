//! When a record is due.

use anyhow::Result;
use jiff::Timestamp;

use crate::catalog::Catalog;
use crate::config::Rule;
use crate::database::Mode;
use crate::model::{Comparison, Condition, Kind, Literal, Retention, Table, Test};
use crate::operation::Errand;
use crate::operation::lot::{Lot, Walk};
use crate::operation::schema::resolve_column;

/// The rule's retention, with its column spelled as `table` spells it.
pub fn resolve_retention(errand: &Errand, rule: &Rule, table: &Table) -> Result<Option<Retention>> {
    let Some(Retention { period, from: Some(typed) }) = &rule.retention else { return Ok(rule.retention.clone()) };
    let name = resolve_column(table, typed).map_err(|error| errand.locate(rule, typed, error))?;
    let is_time = |kind, loose| {
        matches!(kind, Kind::Date | Kind::Timestamp) || (loose && matches!(kind, Kind::Text | Kind::Other))
    };
    if !table.column(&name).is_some_and(|column| is_time(column.kind, column.loose)) {
        let message = format!(
            "retention cannot count from {}.{name}, which is no date or timestamp column: name one, or leave out `from` to count from the time of archiving",
            table.name
        );
        return Err(errand.config().error_at(&rule.name, typed, message));
    }
    Ok(Some(Retention { period: period.clone(), from: Some(name) }))
}

/// The rule's retention as it applies to a lot, which may lack a column that the live table has.
pub fn current_retention(errand: &Errand, rule: &Rule, lot: &Lot) -> Result<Option<Retention>> {
    let root = lot.layout.root();
    let archived = resolve_retention(errand, rule, &Table::new(root.name.clone(), root.columns.clone()));
    match &lot.live[0] {
        Some(live) if archived.is_err() => resolve_retention(errand, rule, live),
        _ => archived,
    }
}

/// The records whose retention has ended: the rule's, and the one that they were archived under.
pub async fn due(errand: &Errand, catalog: &Catalog, rule: &Rule, lot: Lot, shorten: bool) -> Result<Walk> {
    let Some(current) = current_retention(errand, rule, &lot)? else { return Ok(Walk::new(lot, Vec::new())) };
    let original = lot.layout.retention.clone().filter(|_| !shorten);
    let (mut tests, mut archived_by) = (Vec::new(), None::<Timestamp>);
    for retention in original.into_iter().chain([current]) {
        let cutoff = retention.period.before(errand.now);
        match retention.from {
            Some(column) => tests.push(Condition::test(column, Test::Compare(Comparison::Le, Literal::Time(cutoff)))),
            None => archived_by = Some(archived_by.map_or(cutoff, |other| other.min(cutoff))),
        }
    }
    tests.dedup();
    let filters = lot.sieve_roots(&Condition::all(tests)).certain;
    let mut walk = Walk::new(lot, filters);
    if let Some(time) = archived_by {
        walk.spans = catalog.spans_until(&mut *errand.begin(Mode::Glance).await?, &walk.lot.layout, time).await?;
    }
    Ok(walk)
}

/// Why records are not due although their owner may think so.
pub async fn explain_not_due(errand: &Errand, rule: &Rule, lot: &Lot, shorten: bool) -> Result<Vec<String>> {
    let Some(current) = current_retention(errand, rule, lot)? else { return Ok(Vec::new()) };
    let (mut warnings, records) = (Vec::new(), lot.stock.records);
    let longer = |original: &&Retention| original.period.before(errand.now) < current.period.before(errand.now);
    if let Some(original) = lot.layout.retention.as_ref().filter(longer).filter(|_| !shorten) {
        warnings.push(format!(
            "{records} records were archived under a retention of {}, which holds until `destroy --shorten`",
            original.period
        ));
    }
    if let Some(column) = &current.from {
        let unreadable =
            Condition::all([Test::IsEmpty, Test::IsTime].map(|test| Condition::test(column, test).negate()));
        let sieve = lot.sieve_roots(&unreadable);
        let count = lot.count(&mut *errand.begin(Mode::Glance).await?, &sieve.possible).await?;
        if count > 0 {
            warnings.push(format!("{count} records are never due, because their {column} cannot be read as a date"));
        }
    }
    Ok(warnings)
}
