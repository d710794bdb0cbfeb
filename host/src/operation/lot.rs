//! Archived records, a layout at a time: where they are, and which of them a condition picks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;

use super::Errand;
use crate::catalog::{Catalog, Hold, Stock};
use crate::config::Rule;
use crate::database::{Mode, Session};
use crate::model::{Census, Column, Condition, Layout, ReasonCode, RecordId, Table, TableName, Tally};
use crate::store::{ArchivedRow, Fetched, Filter, Need, Shelf};

/// The records that were archived under one layout.
#[derive(Clone)]
pub struct Lot {
    pub layout: Layout,
    pub stock: Stock,
    pub shelf: Arc<dyn Shelf>,
    /// The layout's tables as they are now, where they still exist.
    pub live: Vec<Option<Arc<Table>>>,
    /// The rule's `renamed_columns`.
    renamed: BTreeMap<String, String>,
}

/// A condition as it applies to a lot.
#[derive(Default)]
pub struct Sieve {
    /// Picks the records that match.
    pub certain: Vec<Filter>,
    /// Picks those too, and the records of which that cannot be told.
    pub possible: Vec<Filter>,
    /// Why not, for each column at fault.
    pub doubts: BTreeSet<String>,
}

impl Rule {
    pub(super) fn owns(&self, layout: &Layout) -> bool {
        self.name == layout.rule || self.renamed_from.contains(&layout.rule)
    }
}

/// The tables that the rule used to archive and that no longer exist: its table's former names.
pub async fn former_tables(errand: &Errand, catalog: &Catalog, rule: &Rule, table: &Table) -> Result<Vec<TableName>> {
    let layouts = catalog.layouts(&mut *errand.begin(Mode::Glance).await?).await?;
    let mut former = BTreeSet::new();
    for root in layouts.iter().filter(|layout| rule.owns(layout)).map(Layout::root) {
        if !table.is_known_as(&root.name) && errand.schema.describe(&root.name).await?.is_none() {
            former.insert(root.name.clone());
        }
    }
    Ok(former.into_iter().collect())
}

impl Lot {
    /// The lots that have records, oldest first, among the layouts that `wanted` picks.
    pub async fn all(
        errand: &Errand,
        catalog: Option<&Catalog>,
        wanted: impl Fn(&Layout) -> bool,
    ) -> Result<Vec<Self>> {
        let Some(catalog) = catalog else { return Ok(Vec::new()) };
        let mut session = errand.begin(Mode::Glance).await?;
        let (mut stock, layouts) = (catalog.stock(&mut *session).await?, catalog.layouts(&mut *session).await?);
        drop(session);
        let mut lots = Vec::new();
        for mut layout in layouts {
            let Some(stock) = stock.remove(&layout.id).filter(|stock| stock.records > 0 && wanted(&layout)) else {
                continue;
            };
            let shelf = errand.store(&layout)?.shelf(&layout).await?.into();
            let live = live_tables(errand, &layout).await?;
            for (table, live) in layout.tables.iter_mut().zip(live.iter()) {
                table.aliases.extend(live.iter().flat_map(|live| live.aliases.iter().chain([&live.name])).cloned());
            }
            let rule = errand.config().rules.iter().find(|rule| rule.owns(&layout));
            let renamed = rule.map(|rule| rule.renamed_columns.clone()).unwrap_or_default();
            lots.push(Self { layout, stock, shelf, live, renamed });
        }
        Ok(lots)
    }

    /// Applies a condition on `table` to the rows of that table, wherever they are in a record.
    pub fn sieve(&self, table: &TableName, condition: &Condition) -> Sieve {
        let mut sieve = Sieve::default();
        for place in self.layout.places_of(table) {
            self.sift(place, false, condition, &mut sieve);
        }
        sieve
    }

    /// Applies a condition to each record's own row.
    pub fn sieve_roots(&self, condition: &Condition) -> Sieve {
        let mut sieve = Sieve::default();
        self.sift(0, true, condition, &mut sieve);
        sieve
    }

    /// The name under which these rows have the column that is now called `name`.
    fn stored_as(&self, place: usize, name: &str) -> String {
        let table = &self.layout.tables[place];
        let became =
            |old: &&Column| self.renamed.get(&format!("{}.{}", table.name, old.name)).is_some_and(|new| new == name);
        table.column(name).or_else(|| table.columns.iter().find(became)).map_or(name, |column| &column.name).to_owned()
    }

    /// The column of the rows at `place` that is now called `name`.
    pub fn stored(&self, place: usize, name: &str) -> Option<&Column> {
        self.layout.tables[place].column(&self.stored_as(place, name))
    }

    fn sift(&self, place: usize, root_only: bool, condition: &Condition, sieve: &mut Sieve) {
        let table = &self.layout.tables[place];
        // A column that came later is NULL in these rows, unless it has a default or is an old one under a new name.
        let came_later = |name: &str| {
            let only_grew = |live: &Arc<Table>| table.columns.iter().all(|column| live.column(&column.name).is_some());
            table.column(name).is_none()
                && self.live[place].as_ref().is_some_and(|live| live.leaves_null(name) && only_grew(live))
        };
        let condition = condition.renaming(&|name| self.stored_as(place, name)).with_nulls(&came_later);
        let unknown = |name: &str| !table.has_intact(name);
        for name in condition.columns().into_iter().filter(|name| unknown(name)) {
            sieve.doubts.insert(match table.column(name) {
                Some(_) => format!("a plugin changed {}.{name} on archiving", table.name),
                None => format!("they were archived without {}.{name}", table.name),
            });
        }
        for (filters, generous) in [(&mut sieve.certain, false), (&mut sieve.possible, true)] {
            let condition = condition.assuming(&unknown, generous);
            if condition != Condition::FALSE {
                filters.push(Filter { place, root_only, condition });
            }
        }
    }

    /// Picks the records that a hold covers.
    pub fn held_by(&self, hold: &Hold) -> Vec<Filter> {
        let mut sieve = Sieve::default();
        for (place, table) in self.layout.tables.iter().enumerate() {
            if table.is_known_as(&hold.table) || hold.former_names.contains(&table.name) {
                self.sift(place, false, &hold.condition, &mut sieve);
            }
        }
        sieve.possible
    }

    /// As [`Shelf::read`], with NULL for a column that these rows were archived without.
    pub async fn read(
        &self,
        session: &mut dyn Session,
        filter: &Filter,
        records: &[RecordId],
        names: &[String],
    ) -> Result<Vec<ArchivedRow>> {
        let names: Vec<String> = names.iter().map(|name| self.stored_as(filter.place, name)).collect();
        let present: Vec<bool> =
            names.iter().map(|name| self.layout.tables[filter.place].column(name).is_some()).collect();
        let stored: Vec<String> =
            names.iter().zip(&present).filter(|(_, present)| **present).map(|(name, _)| name.clone()).collect();
        let mut rows = self.shelf.read(session, filter, records, &stored).await?;
        for row in rows.iter_mut().filter(|_| stored.len() < names.len()) {
            let mut values = std::mem::take(&mut row.values).into_iter();
            row.values =
                present.iter().map(|present| present.then(|| values.next()).flatten().unwrap_or_default()).collect();
        }
        Ok(rows)
    }

    /// Those of these columns that the rows at `place` were archived with.
    pub fn need(&self, place: usize, names: &[String]) -> Need {
        let columns = names.iter().filter(|name| self.layout.tables[place].column(name).is_some()).cloned().collect();
        Need { filter: Filter { place, root_only: false, condition: Condition::TRUE }, columns }
    }

    pub fn need_everything(&self) -> Vec<Need> {
        let names =
            |place: usize| Vec::from_iter(self.layout.tables[place].columns.iter().map(|column| column.name.clone()));
        (0..self.layout.tables.len()).map(|place| self.need(place, &names(place))).collect()
    }

    /// Reads ahead for a transaction. Records that cannot be read are taken out, and counted as failed.
    pub async fn fetch(
        &self,
        errand: &Errand,
        needs: &[Need],
        records: &mut Vec<RecordId>,
        tally: &mut Tally,
    ) -> Result<Fetched> {
        let fetched = self.shelf.fetch(&mut *errand.begin(Mode::Glance).await?, needs, records).await?;
        for (fault, damaged) in &fetched.damaged {
            records.retain(|record| damaged.binary_search(record).is_err());
            tally.fail(ReasonCode::Damaged.because(fault), damaged.len() as u64);
        }
        Ok(fetched)
    }

    /// Counts the records as moved, unless they are too much for one transaction.
    pub async fn measure(&self, session: &mut dyn Session, records: &[RecordId], tally: &mut Tally) -> Result<Census> {
        if records.is_empty() {
            return Ok(Census::new());
        }
        let (census, bytes) = self.shelf.measure(session, records).await?;
        super::check_size(records.len(), census.values().flat_map(|share| &share.rows).sum(), bytes)?;
        tally.moved = records.len() as u64;
        for (place, table) in self.layout.tables.iter().enumerate() {
            let rows = census.values().map(|share| share.rows[place]).sum();
            tally.rows.extend((rows > 0).then(|| (table.name.to_string(), rows)));
        }
        Ok(census)
    }

    pub async fn count(&self, session: &mut dyn Session, filters: &[Filter]) -> Result<u64> {
        self.shelf.count(session, filters, self.stock.span.clone()).await
    }
}

/// Where the rule's own table is gone, the table that the rule names now is its successor.
pub async fn live_tables(errand: &Errand, layout: &Layout) -> Result<Vec<Option<Arc<Table>>>> {
    let mut live = Vec::new();
    for table in &layout.tables {
        live.push(errand.schema.describe(&table.name).await?);
    }
    if let (None, Some(rule)) = (&live[0], errand.config().rules.iter().find(|rule| rule.owns(layout))) {
        live[0] = errand.schema.resolve_if_present(&rule.table).await?;
    }
    for place in 1..live.len() {
        if live[place].is_none() {
            live[place] = renamed(errand, layout, place, &live).await?;
        }
    }
    Ok(live)
}

/// What a related table that is gone is called now: the one that is new to the record, is linked
/// to it by the same columns, and has all the same columns.
async fn renamed(
    errand: &Errand,
    layout: &Layout,
    place: usize,
    live: &[Option<Arc<Table>>],
) -> Result<Option<Arc<Table>>> {
    let gone = &layout.tables[place];
    let links: Vec<&Vec<String>> =
        layout.relations.iter().filter(|link| link.child == gone.name).map(|link| &link.columns).collect();
    let declared =
        live.iter().flatten().flat_map(|parent| &parent.referenced_by).filter(|key| links.contains(&&key.columns));
    let rules = errand.config().rules.iter().filter(|rule| rule.owns(layout));
    let listed = rules.flat_map(|rule| &rule.related).filter(|relation| links.contains(&&relation.columns));
    let names: Vec<String> =
        declared.map(|key| key.child.to_string()).chain(listed.map(|relation| relation.table.clone())).collect();
    for name in names {
        let Some(table) = errand.schema.resolve_if_present(&name).await? else { continue };
        let new = layout.relations.iter().all(|link| link.child != table.name);
        if new && gone.columns.iter().all(|column| table.column(&column.name).is_some()) {
            return Ok(Some(table));
        }
    }
    Ok(None)
}
