//! When a record is due.

use anyhow::Result;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::catalog::Catalog;
use crate::config::Rule;
use crate::database::Mode;
use crate::model::{Column, Condition, Kind, Retention, Table, Test, Value};
use crate::operation::Errand;
use crate::operation::lot::Lot;
use crate::operation::schema::resolve_column;
use crate::operation::walk::{HostTest, Walk};

/// The rule's retention, with its column spelled as `table` spells it, and the format and zone that it is read in.
pub fn resolve_retention(errand: &Errand, rule: &Rule, table: &Table) -> Result<Option<Retention>> {
    let Some(retention) = &rule.retention else { return Ok(None) };
    let wrong = |word: &str, message: String| Err(errand.config().error_at(&rule.name, word, message));
    let Some(typed) = &retention.from else {
        return match retention.format.as_ref().or(retention.timezone.as_ref()) {
            Some(word) => {
                wrong(word, "a retention's `format` or `timezone` needs the column that it counts `from`".into())
            }
            None => Ok(Some(retention.clone())),
        };
    };
    let name = resolve_column(table, typed).map_err(|error| errand.locate(rule, typed, error))?;
    let column = table.column(&name).cloned().unwrap_or_default();
    let format = retention.format.clone().or_else(|| by_age(rule, table, &name, "format"));
    let timezone = retention.timezone.clone().or_else(|| by_age(rule, table, &name, "timezone"));
    if let Some(zone) = timezone.as_ref().filter(|zone| TimeZone::get(zone).is_err()) {
        return wrong(zone, format!("{zone:?} is not an IANA time zone such as \"Europe/Berlin\""));
    }
    let timezone = timezone.filter(|_| !column.has_zone());
    let retention = Retention { period: retention.period.clone(), from: Some(name.clone()), format, timezone };

    let Column { kind, loose, sql_type, .. } = column;
    let is_number = matches!(kind, Kind::Int | Kind::Float | Kind::Decimal);
    let fix = match &retention.format {
        None if matches!(kind, Kind::Date | Kind::Timestamp) || (loose && matches!(kind, Kind::Text | Kind::Other)) => {
            None
        }
        None => Some("name a date or timestamp column, give its `format`, or leave out `from` to count from archiving"),
        Some(format) if retention.per_second().is_none() && retention.pattern().is_none() => {
            return wrong(format, format!("{format:?} is not \"unix\", \"unix_ms\" or a strftime pattern"));
        }
        Some(_) if loose || is_number || kind == Kind::Text => None,
        Some(_) => Some("a `format` is for numbers and text"),
    };
    match fix {
        Some(fix) => {
            wrong(typed, format!("retention cannot count from {}.{name}, of type {sql_type}: {fix}", table.name))
        }
        None => Ok(Some(retention)),
    }
}

/// A setting of an `age` entry on that column.
fn by_age(rule: &Rule, table: &Table, column: &str, wanted: &str) -> Option<String> {
    rule.select.iter().filter(|usage| usage.plugin == "age").find_map(|usage| {
        let setting = |name| usage.settings.get(name)?.as_str();
        (resolve_column(table, setting("column")?).ok()? == column).then_some(setting(wanted)?.to_owned())
    })
}

/// The records whose retentions all began by their cutoffs, or at any time for `None`.
fn begun(lot: Lot, retentions: &[(Retention, Option<Timestamp>)]) -> Walk {
    let (mut tests, mut spelled) = (Vec::new(), Vec::new());
    for (retention, cutoff) in retentions {
        let Some(from) = &retention.from else { continue };
        let as_text = |column: &Column| retention.format.is_some() && column.kind == Kind::Text && !column.loose;
        let is_text = lot.stored(0, from).is_some_and(as_text);
        tests.push(if is_text {
            Condition::test(from, Test::IsEmpty).negate()
        } else {
            retention.began_by(from, *cutoff)
        });
        if is_text || retention.needs_host() {
            let (retention, cutoff) = (retention.clone(), cutoff.unwrap_or(Timestamp::MAX));
            let passes = move |value: &Value| retention.start(value).is_some_and(|start| start <= cutoff);
            spelled.push(HostTest { column: from.clone(), passes: Box::new(passes) });
        }
    }
    tests.dedup();
    let filters = lot.sieve_roots(&Condition::all(tests)).certain;
    Walk { tests: spelled, ..Walk::new(lot, filters) }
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
    let end = |retention: Retention| {
        let cutoff = retention.period.before(errand.now);
        (retention, Some(cutoff))
    };
    let mut retentions: Vec<_> = original.into_iter().chain([current]).map(end).collect();
    retentions.dedup();
    let archived_by =
        retentions.iter().filter(|(retention, _)| retention.from.is_none()).filter_map(|(_, cutoff)| *cutoff).min();
    let mut walk = begun(lot, &retentions);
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
        let filled = lot.sieve_roots(&Condition::test(column, Test::IsEmpty).negate()).possible;
        let mut session = errand.begin(Mode::Snapshot).await?;
        let filled = lot.count(&mut *session, &filled).await?;
        let readable = begun(lot.clone(), &[(current.clone(), None)]).count(&mut *session).await?;
        session.rollback().await;
        let count = filled.saturating_sub(readable);
        if count > 0 {
            warnings.push(format!("{count} records are never due, because their {column} cannot be read as a date"));
        }
    }
    Ok(warnings)
}
