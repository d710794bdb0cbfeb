//! The live tables that a layout's rows go back into, which may have changed since.

use std::sync::Arc;

use anyhow::Result;

use crate::config::Rule;
use crate::database::{Dialect, Sql, sql};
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
    pub async fn new(errand: &Errand, rule: &Rule, layout: &Layout) -> Result<Self> {
        let refuse = |message: String| ErrorKind::Refused.error(message);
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
            let mut successors = Vec::new();
            for column in &table.columns {
                successors.push(successor(errand, rule, table, &live, &column.name)?);
            }
            let mut columns = Vec::new();
            for (place, column) in table.columns.iter().enumerate() {
                // A column that another was renamed to has made way for it.
                let shared = successors.iter().filter(|other| **other == successors[place]).count() > 1;
                match successors[place].filter(|new| !(shared && new.name == column.name)) {
                    Some(new) if columns.iter().any(|(_, taken)| taken == new) => {
                        return Err(refuse(format!(
                            "renamed_columns gives two columns of {} the name {}",
                            table.name, new.name
                        )));
                    }
                    Some(new) if !new.generated => columns.push((place, new.clone())),
                    _ if column.generated => {}
                    new => targets.losses.push(loss(rule, table, &live, column, new)?),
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

/// Says that a column's values do not come back, or refuses unless the rule allows that. A rename looks like a drop and
/// an add, and the archive may have the last copy. `generated` is the column that has taken its place, if any.
fn loss(rule: &Rule, table: &TableLayout, live: &Table, column: &Column, generated: Option<&Column>) -> Result<String> {
    let qualified = format!("{}.{}", table.name, column.name);
    let fate = if generated.is_some() { "is now generated" } else { "is gone" };
    if rule.renamed_columns.get(&qualified).is_some_and(String::is_empty) {
        return Ok(format!("{qualified} {fate}, so records come back without its values"));
    }
    let new = || live.columns.iter().filter(|new| !new.generated && table.column(&new.name).is_none());
    let likely = new().find(|new| new.kind == column.kind).or_else(|| new().next());
    Err(ErrorKind::Refused.error(format!(
        "{qualified} {fate}, and a restore would lose its archived values. If it was renamed, give the rule \
         renamed_columns = {{ {qualified:?} = {:?} }}; to restore without them, {{ {qualified:?} = \"\" }}",
        likely.map_or("NEW_NAME", |new| &new.name)
    )))
}

/// The live column that an archived one goes back into, or `None` if it is gone.
fn successor<'a>(
    errand: &Errand,
    rule: &Rule,
    table: &TableLayout,
    live: &'a Table,
    name: &str,
) -> Result<Option<&'a Column>> {
    let qualified = format!("{}.{name}", table.name);
    let renamed = |name: &str| rule.renamed_columns.get(&format!("{}.{name}", table.name));
    match (live.column(name), renamed(name)) {
        (present, Some(new)) if new.is_empty() => Ok(present),
        // The name may be in use again. Rows that were archived with both columns mean the new one by it.
        (Some(column), Some(new)) if table.column(new).is_some() && renamed(new).is_none() => Ok(Some(column)),
        (_, Some(new)) => Ok(live.column(&resolve_column(live, new).map_err(|error| errand.locate(rule, new, error))?)),
        (None, None) => Ok(None),
        (Some(column), None) => match displaced_by(table, live, name) {
            None => Ok(Some(column)),
            Some(new) => Err(ErrorKind::Refused.error(format!(
                "{0} stands where {qualified} was. If that was renamed and its name used again, give the rule \
                 renamed_columns = {{ {qualified:?} = {0:?} }}; if not, {{ {qualified:?} = {name:?} }}",
                new.name
            ))),
        },
    }
}

/// A new column with the very definition and place of the archived one, whose name is now that of a later column.
fn displaced_by<'a>(table: &TableLayout, live: &'a Table, name: &str) -> Option<&'a Column> {
    let survives = |column: &&Column| {
        column.name != name && table.column(&column.name).is_some() && live.column(&column.name).is_some()
    };
    let place = |columns: &[Column], name: &str| {
        columns.iter().take_while(|column| column.name != name).filter(survives).count()
    };
    // A name that is in use again belongs to a column that was added at the end. Only MySQL, which
    // has no row id, can also add one in front of the last.
    let moved = place(&live.columns, name) > place(&table.columns, name);
    let last = place(&live.columns, name) == live.columns.iter().filter(survives).count();
    let old = table.column(name).filter(|old| !old.generated && last && (moved || !live.row_id.is_empty()))?;
    live.columns.iter().take_while(|column| column.name != name).find(|new| {
        table.column(&new.name).is_none()
            && (&old.sql_type, old.nullable) == (&new.sql_type, new.nullable)
            && place(&live.columns, &new.name) == place(&table.columns, name)
    })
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
