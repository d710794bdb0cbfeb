//! The live tables that a layout's rows go back into, which may have changed since.

use std::sync::Arc;

use anyhow::Result;

use crate::catalog::Catalog;
use crate::config::Rule;
use crate::database::{Dialect, Mode, Sql, sql};
use crate::model::{Action, Column, ErrorKind, Event, Layout, Table, TableLayout};
use crate::operation::Errand;
use crate::operation::lot::live_tables;
use crate::operation::schema::resolve_column;
use crate::store::Source;

pub struct Targets {
    /// One for each of the layout's tables.
    pub tables: Vec<Target>,
    /// A sentence for each archived column whose values have nowhere to go.
    pub losses: Vec<String>,
}

pub struct Target {
    pub live: Arc<Table>,
    /// Each archived column that is restored, by its place in the layout, and its live column.
    pub columns: Vec<(usize, Column)>,
    /// The tables that it refers to, one for each of `live.references`, where they exist.
    pub parents: Vec<Option<Arc<Table>>>,
}

impl Targets {
    pub async fn new(errand: &Errand, catalog: &Catalog, rule: &Rule, layout: &Layout) -> Result<Self> {
        let refuse = |message: String| ErrorKind::Refused.error(message);
        let history = catalog.layouts(&mut *errand.begin(Mode::Glance).await?).await?;
        let mut targets = Self { tables: Vec::new(), losses: Vec::new() };
        for (table, live) in layout.tables.iter().zip(live_tables(errand, layout).await?) {
            let live = live.ok_or_else(|| {
                refuse(format!("{} no longer exists: create it again to restore into it", table.name))
            })?;
            if let Some(obstacle) = live.obstacles.first() {
                return Err(refuse(obstacle.clone()));
            }
            if let Some(trigger) =
                live.triggers.iter().find(|trigger| trigger.event == Event::Insert && !rule.fire_triggers)
            {
                let message = format!(
                    "a restore would fire {} on {}: if it should, set fire_triggers = true",
                    trigger.name, live.name
                );
                return Err(refuse(message));
            }
            let later = history.iter().filter(|later| later.id > layout.id).flat_map(|later| &later.tables);
            let later: Vec<&TableLayout> = later.filter(|later| later.name == table.name).collect();
            let mut columns = Vec::new();
            for (place, column) in table.columns.iter().enumerate() {
                match successor(errand, rule, table, &live, &later, &column.name)? {
                    Some(live) if live.generated && column.generated => {}
                    Some(live) if live.generated => targets.losses.push(format!(
                        "{}.{} is now generated, so its archived values do not come back",
                        table.name, live.name
                    )),
                    Some(column) => columns.push((place, column.clone())),
                    None => targets
                        .losses
                        .push(format!("{}.{} was dropped, so records come back without it", table.name, column.name)),
                }
            }
            let mut parents = Vec::new();
            for key in &live.references {
                parents.push(errand.schema.describe(&key.parent).await?);
            }
            targets.tables.push(Target { live, columns, parents });
        }
        // Described now, because SQLite may shut readers out of a transaction that has written much.
        for relation in layout.relations.iter().filter(|relation| relation.action == Action::Clear) {
            errand.schema.describe(&relation.child).await?;
        }
        Ok(targets)
    }

    pub fn live(&self) -> Vec<&Table> {
        self.tables.iter().map(|target| &*target.live).collect()
    }
}

/// The live column that an archived one goes back into, or `None` if it was dropped.
///
/// A rename looks like a drop and an add, and taking it for that would lose the column's values. So
/// a new column of the same type in the same place stops the restore until the rule says which it is.
fn successor<'a>(
    errand: &Errand,
    rule: &Rule,
    table: &TableLayout,
    live: &'a Table,
    later: &[&TableLayout],
    name: &str,
) -> Result<Option<&'a Column>> {
    let qualified = format!("{}.{name}", table.name);
    match (live.column(name), rule.renamed_columns.get(&qualified)) {
        // The name may be in use again. Rows that were archived with both columns mean the new one by it.
        (Some(column), Some(new)) if new.is_empty() || table.column(new).is_some() => return Ok(Some(column)),
        (None, Some(new)) if new.is_empty() => return Ok(None),
        (_, Some(new)) => {
            return Ok(live.column(&resolve_column(live, new).map_err(|error| errand.locate(rule, new, error))?));
        }
        (_, None) => {}
    }
    let survives = |column: &&Column| {
        column.name != name && table.column(&column.name).is_some() && live.column(&column.name).is_some()
    };
    let place = |columns: &[Column], name: &str| {
        columns.iter().take_while(|column| column.name != name).filter(survives).count()
    };
    let could_be_it = |new: &&Column| {
        let apart = |later: &&TableLayout| later.column(name).is_some() == later.column(&new.name).is_some();
        let seen_apart = live.column(name).is_none() && later.iter().any(apart);
        // While the name is still there, it takes the very same definition to cast doubt on it.
        let alike = |old: &Column| match live.column(name) {
            Some(_) => old.sql_type == new.sql_type && old.nullable == new.nullable,
            None => old.kind == new.kind,
        };
        table.column(&new.name).is_none()
            && !seen_apart
            && table.column(name).is_some_and(|old| alike(old) && !old.generated)
            && place(&live.columns, &new.name) == place(&table.columns, name)
    };
    // A name that is in use again belongs to a column that was added at the end. Only MySQL, which
    // has no row id, can also add one in front of the last.
    let present = live.column(name);
    let moved = place(&live.columns, name) > place(&table.columns, name);
    let last = place(&live.columns, name) == live.columns.iter().filter(survives).count();
    if present.is_some() && !(last && (moved || !live.row_id.is_empty())) {
        return Ok(present);
    }
    match live.columns.iter().take_while(|column| column.name != name).find(could_be_it) {
        None => Ok(present),
        Some(new) if present.is_some() => Err(ErrorKind::Refused.error(format!(
            "{0} stands where {qualified} was. If that was renamed and its name used again, give the rule \
             renamed_columns = {{ {qualified:?} = {0:?} }}; if not, {{ {qualified:?} = {name:?} }}",
            new.name
        ))),
        Some(new) => Err(ErrorKind::Refused.error(format!(
            "{qualified} is gone, and {0} stands in its place. If it was renamed, give the rule \
             renamed_columns = {{ {qualified:?} = {0:?} }}; if it was dropped, {{ {qualified:?} = \"\" }}",
            new.name
        ))),
    }
}

impl Target {
    /// The column of `source` that goes back into the one named `live`, and that one.
    pub fn archived<'a>(&'a self, source: &'a Source, live: &str) -> Option<(&'a Column, &'a Column)> {
        let (place, column) = self.columns.iter().find(|(_, column)| column.name == live)?;
        Some((&source.columns[*place], column))
    }

    /// An archived column of `source`, which goes by `alias`, as its live column would hold it.
    pub fn value(&self, dialect: &dyn Dialect, source: &Source, alias: &str, live: &str) -> Option<Sql> {
        let (archived, column) = self.archived(source, live)?;
        Some(dialect.convert(sql![alias, ".", dialect.quote(&archived.name)], archived, column))
    }

    pub fn insert(&self, dialect: &dyn Dialect, source: &Source) -> Sql {
        let columns: Vec<&Column> = self.columns.iter().map(|(_, column)| column).collect();
        let values = columns.iter().filter_map(|column| self.value(dialect, source, "_rv_rows", &column.name));
        dialect.insert(
            &self.live,
            &columns,
            sql!["SELECT ", Sql::join(values, ", "), " FROM (", &source.select, ") AS _rv_rows"],
        )
    }
}
