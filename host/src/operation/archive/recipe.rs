//! A rule worked out against the live schema and its plugins: all that a move needs to know.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;

use super::selector::{Selector, try_filter};
use crate::catalog::Catalog;
use crate::config::{Action, Rule};
use crate::database::Mode;
use crate::model::{Column, ErrorKind, Key, Kind, Layout, RelationLayout, Retention, Table, TableLayout, mentions};
use crate::operation::Errand;
use crate::operation::errand::stops_only_its_rule;
use crate::operation::lot::former_tables;
use crate::operation::schema::resolve_column;
use crate::operation::tree::Tree;
use crate::plugin::{Columns, Hook, Stage};

pub struct Recipe {
    pub rule: Rule,
    pub tree: Tree,
    /// The places in the tree of the tables that are archived, in the layout's order.
    pub archived: Vec<usize>,
    /// The places of the tables that are written to.
    pub written: Vec<usize>,
    /// The columns that name a record to a user. Empty for a table with no key.
    pub key: Vec<String>,
    /// The columns that the producer walks: a key that is unique and never NULL, if there is one.
    pub cursor: Vec<Column>,
    pub selector: Selector,
    /// `on_archive`, or `on_destroy` for a purge.
    pub actions: Vec<Hook>,
    /// For each table of the tree.
    pub parts: Vec<Part>,
    retention: Option<Retention>,
}

/// What the move must know of one table.
#[derive(Default)]
pub struct Part {
    /// The columns that the host reads from each row.
    pub reads: Vec<String>,
    /// All of those, if they are small enough to come with a row of unknown size, and else none.
    pub early: Vec<Column>,
    /// The columns that plugins may change.
    pub changed: Vec<String>,
    /// Those of them that are archived as NULL: generated columns, which could give a changed value away.
    pub blanked: Vec<String>,
    /// The table's checks that depend on any of them.
    pub checks: Vec<String>,
    /// The columns by which a row whose link is cleared is found again.
    pub link_key: Vec<String>,
    /// The key by which rows are removed where a trigger could give them another address first.
    pub steady_key: Vec<String>,
    /// Set for another rule's table: a row that only a cascade reaches must pass one of these.
    pub guards: Option<Vec<Selector>>,
    /// Some rule moves rows out of it, so that what it keeps in place may yet be free to go.
    pub ruled: bool,
}

impl Part {
    fn read(&mut self, table: &Table, names: Vec<String>) {
        let is_small = |column: &Column| !matches!(column.kind, Kind::Text | Kind::Bytes | Kind::Json | Kind::Other);
        self.early = Some(table.pick(&names)).filter(|columns| columns.iter().all(is_small)).unwrap_or_default();
        self.reads = names;
    }

    /// The column's place in `reads`.
    pub fn slot(&self, name: &str) -> Option<usize> {
        self.reads.iter().position(|read| read == name)
    }
}

impl Recipe {
    pub async fn new(errand: &Errand, rule: &Rule, mut root: Arc<Table>, catalog: Option<&Catalog>) -> Result<Self> {
        if let Some(catalog) = catalog {
            // A hold that was placed before the table was renamed still covers it.
            let former = former_tables(errand, catalog, rule, &root).await?;
            Arc::make_mut(&mut root).aliases.extend(former);
        }
        let tree = Tree::build(errand, rule, root).await?;
        let root = tree.root();
        let column = |typed: &String| resolve_column(root, typed).map_err(|error| errand.locate(rule, typed, error));
        let key = match &rule.key[..] {
            [] => root.key().unwrap_or_default().to_vec(),
            typed => typed.iter().map(column).collect::<Result<_>>()?,
        };
        let cursor = match root.key().filter(|own| root.identifies(own)) {
            _ if root.identifies(&key) => root.pick(&key),
            Some(own) => root.pick(own),
            None if root.row_id.is_empty() => root.pick(&key),
            None => root.row_id.clone(),
        };

        let moving = tree.places(Tree::moves);
        let related = tree.at(&moving[1..]);
        let selector = Selector::new(errand, rule, root, &related).await?;
        let on_destroy = errand.hooks(rule, Stage::Destroy, root, &related).await?;
        let actions = if rule.purge { on_destroy } else { errand.hooks(rule, Stage::Archive, root, &related).await? };

        let mut recipe = Self {
            rule: rule.clone(),
            archived: tree.places(|tree, table| !rule.purge && (table == 0 || tree.reaches(table, Action::Archive))),
            written: tree.places(Tree::writes),
            retention: crate::operation::destroy::resolve_retention(errand, rule, root)?,
            parts: Vec::new(),
            key,
            cursor,
            selector,
            actions,
            tree,
        };
        for table in 0..recipe.tree.tables.len() {
            let part = recipe.part(errand, table).await?;
            recipe.parts.push(part);
        }
        recipe.try_filters(errand).await?;
        Ok(recipe)
    }

    async fn part(&self, errand: &Errand, place: usize) -> Result<Part> {
        let table = &*self.tree.tables[place];
        let mut part = Part::default();
        for other in errand.config().rules.iter().filter(|_| place != 0) {
            if !errand
                .schema
                .resolve_if_present(&other.table)
                .await?
                .is_some_and(|ruled| table.is_known_as(&ruled.name))
            {
                continue;
            }
            part.ruled = true;
            if self.tree.edges.iter().any(|edge| edge.child == place && edge.implicit && edge.moves()) {
                let guard = self.guard(errand, other, table).await?;
                part.guards.get_or_insert_default().extend(guard);
            }
        }

        let mut reads = BTreeSet::new();
        for hook in self.selector.inexact().chain(&self.actions) {
            reads.extend(self.names_in(&hook.reads, place));
        }
        for hook in part.guards.iter().flatten().flat_map(Selector::inexact) {
            reads.extend(hook.reads[0].names.iter().cloned());
        }
        let mut changed = BTreeSet::new();
        for hook in &self.actions {
            for name in self.names_in(&hook.changes, place) {
                if let Some(role) = self.fixed_role(place, &name) {
                    let message = format!("{} cannot change {}.{name}, which is {role}", hook.name, table.name);
                    return Err(errand.config().error_at(&self.rule.name, &hook.name, message));
                }
                changed.insert(name);
            }
        }
        let on_changed = |check: &&String| table.inputs(check).iter().any(|column| changed.contains(&column.name));
        part.checks = table.expressions.checks.iter().filter(on_changed).cloned().collect();
        reads.extend(part.checks.iter().flat_map(|check| table.inputs(check)).map(|column| column.name.clone()));
        let generated =
            table.columns.iter().filter(|column| column.generated && !changed.is_empty()).map(|column| &column.name);
        part.blanked = generated.filter(|name| self.fixed_role(place, name).is_none()).cloned().collect();
        changed.extend(part.blanked.iter().cloned());
        reads.extend(part.blanked.iter().cloned());
        let cleared: Vec<&String> =
            self.tree.edges.iter().filter(|edge| edge.child == place).flat_map(|edge| &edge.cleared).collect();
        if !cleared.is_empty() {
            part.link_key = link_key(table, &cleared);
            reads.extend(part.link_key.iter().chain(cleared).cloned());
        }
        if self.rule.fire_triggers && self.tree.moves(place) && !table.row_id.is_empty() {
            part.steady_key = table.key().filter(|key| table.identifies(key)).unwrap_or_default().to_vec();
            reads.extend(part.steady_key.iter().cloned());
        }
        part.read(table, reads.into_iter().collect());
        Ok(Part { changed: changed.into_iter().collect(), ..part })
    }

    /// How `other` selects rows of its table, if this rule would treat them as `other` does. If it
    /// would not, they stay until `other` has moved them, and so does what they refer to.
    async fn guard(&self, errand: &Errand, other: &Rule, table: &Table) -> Result<Option<Selector>> {
        for relation in &other.related {
            let child = errand.schema.resolve_if_present(&relation.table).await?;
            let place = child.and_then(|child| self.tree.tables.iter().position(|table| table.name == child.name));
            if !place.is_some_and(|place| self.tree.reaches(place, relation.action)) {
                return Ok(None);
            }
        }
        if !other.on_archive.is_empty() {
            return Ok(None);
        }
        match Selector::new(errand, other, table, &[]).await {
            Err(error) if ErrorKind::of(&error) == ErrorKind::Config => Ok(None),
            selector => Ok(stops_only_its_rule(selector)?.ok()),
        }
    }

    /// Has the host read what a hook needs that is not one of the recipe's own.
    pub fn also_read(&mut self, hook: &Hook) {
        for place in 0..self.parts.len() {
            let mut names = self.names_in(&hook.reads, place);
            names.retain(|name| self.parts[place].slot(name).is_none());
            let names = [self.parts[place].reads.clone(), names].concat();
            self.parts[place].read(&self.tree.tables[place], names);
        }
    }

    /// The names that a hook's lists give for the table at `place`.
    fn names_in(&self, lists: &[Columns], place: usize) -> Vec<String> {
        let about = |list: &&Columns| self.tree.tables[place].is_known_as(&list.table) && self.tree.moves(place);
        lists.iter().filter(about).flat_map(|list| list.names.iter().cloned()).collect()
    }

    /// What a column is for, if a record could not be found or put back with it changed.
    fn fixed_role(&self, place: usize, name: &String) -> Option<&'static str> {
        let table = &self.tree.tables[place];
        let linked = |edge: &crate::operation::tree::Edge| {
            (edge.child == place && edge.columns.contains(name))
                || (edge.parent == place && edge.references.contains(name))
        };
        let primary = table.indexes.iter().any(|index| index.primary && index.columns.contains(name));
        if primary || (place == 0 && self.key.contains(name)) {
            Some("a key")
        } else if self.tree.edges.iter().any(linked) {
            Some("a link")
        } else if place == 0 && self.retention.as_ref().is_some_and(|retention| retention.from.as_ref() == Some(name)) {
            Some("what retention counts from")
        } else {
            None
        }
    }

    async fn try_filters(&self, errand: &Errand) -> Result<()> {
        let root = self.rule.filter.as_ref().map(|_| (0, &self.selector.sql));
        let related = self.tree.edges.iter().filter_map(|edge| Some((edge.child, edge.filter.as_ref()?)));
        for (table, filter) in root.into_iter().chain(related).collect::<Vec<_>>() {
            let table = &self.tree.tables[table];
            if table.obstacles.is_empty() {
                try_filter(errand, &self.rule, table, filter).await?;
            }
        }
        Ok(())
    }

    /// Makes the host read every column that is archived, in its table's order.
    pub fn read_archived_rows(&mut self) {
        for &place in &self.archived {
            let table = &self.tree.tables[place];
            self.parts[place].read(table, table.columns.iter().map(|column| column.name.clone()).collect());
        }
    }

    /// Whether any plugin is called for each record.
    pub fn asks_plugins(&self) -> bool {
        let guards = self.parts.iter().filter_map(|part| part.guards.as_ref()).flatten();
        !self.actions.is_empty() || guards.chain([&self.selector]).any(|selector| selector.inexact().next().is_some())
    }

    /// Whether a row of the table can turn up again after it was gathered.
    pub fn may_meet_twice(&self, table: usize) -> bool {
        !self.tree.tables[table].has_distinct_addresses() || self.tree.edges.iter().any(|edge| edge.child == table)
    }

    /// Whether two records can reach the same row.
    pub fn shares_rows(&self) -> bool {
        let moving = || self.tree.edges.iter().filter(|edge| edge.moves());
        moving().any(|edge| {
            edge.child == 0
                || !self.tree.tables[edge.parent]
                    .indexes
                    .iter()
                    .any(|index| index.unique && index.columns == edge.references)
                || moving().filter(|other| other.child == edge.child).count() > 1
        })
    }

    pub fn walk(&self) -> String {
        let columns: Vec<String> =
            self.cursor.iter().map(|column| format!("{} {:?}", column.name, column.kind)).collect();
        format!("{}({})", self.tree.root().name, columns.join(", "))
    }

    pub async fn candidates(&self, errand: &Errand, after: Option<&Key>, limit: usize) -> Result<Vec<Key>> {
        errand.begin(Mode::Glance).await?.walk(self.tree.root(), &self.cursor, &self.selector.sql, after, limit).await
    }

    /// `None` for a purge, which archives nothing.
    pub fn layout(&self) -> Option<Layout> {
        let table = |&place: &usize| {
            let table = &self.tree.tables[place];
            TableLayout {
                name: table.name.clone(),
                aliases: table.aliases.clone(),
                columns: table.columns.clone(),
                key: if place == 0 { self.key.clone() } else { table.key().unwrap_or_default().to_vec() },
                changed: self.parts[place].changed.clone(),
            }
        };
        let relations = self.tree.edges.iter().map(|edge| RelationLayout {
            child: self.tree.tables[edge.child].name.clone(),
            columns: edge.columns.clone(),
            parent: self.tree.tables[edge.parent].name.clone(),
            references: edge.references.clone(),
            action: edge.action,
            key: self.parts[edge.child].link_key.clone(),
        });
        let hooks = self.selector.hooks.iter().chain(&self.actions);
        (!self.rule.purge).then(|| Layout {
            id: 0,
            rule: self.rule.name.clone(),
            store: self.rule.store.clone(),
            tables: self.archived.iter().map(table).collect(),
            relations: relations.collect(),
            retention: self.retention.clone(),
            plugins: hooks.map(|hook| (hook.name.clone(), hook.sha256.clone())).collect(),
            witness: self.witness(),
        })
    }

    /// The key alone would exempt a later row that reuses it, and the whole row would let any edit
    /// end the exemption. What the rule selects on lies between: a later row has other dates.
    fn witness(&self) -> Vec<String> {
        let filter = self.rule.filter.as_deref().unwrap_or_default();
        let selects_on = |name: &String| {
            let by = |hook: &Hook| {
                hook.condition.columns().contains(name.as_str()) || (!hook.exact && hook.reads[0].names.contains(name))
            };
            self.selector.hooks.iter().any(by) || mentions(filter, name)
        };
        let columns = self.tree.root().columns.iter().filter(|column| !column.generated).map(|column| &column.name);
        columns.filter(|name| self.key.is_empty() || self.key.contains(name) || selects_on(name)).cloned().collect()
    }
}

/// The table's key, or failing one, every column that can be compared and is not cleared.
fn link_key(table: &Table, cleared: &[&String]) -> Vec<String> {
    let stable = |index: &&crate::model::Index| index.primary || (index.unique && table.identifies(&index.columns));
    if let Some(index) =
        table.indexes.iter().find(stable).filter(|index| !index.columns.iter().any(|name| cleared.contains(&name)))
    {
        return index.columns.clone();
    }
    let comparable = |column: &&Column| column.loose || !matches!(column.kind, Kind::Json | Kind::Other | Kind::Float);
    let columns = table.columns.iter().filter(comparable).filter(|column| !column.generated);
    columns.map(|column| column.name.clone()).filter(|name| !cleared.contains(&name)).collect()
}
