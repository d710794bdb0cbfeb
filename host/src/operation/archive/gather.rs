//! Locks records level by level, and finds out all that the database can say about them.
//!
//! Each level is locked, in a statement of its own, before the level below is read. A child can
//! then no longer be added through a foreign key, and one that was committed a moment ago is seen.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};

use super::Recipe;
use super::graph::{Graph, Link, Node, Standing, Stay};
use crate::catalog::Catalog;
use crate::config::Action;
use crate::database::{Cargo, Dialect, Lock, Own, Picked, Session, Sql, sql};
use crate::model::{Column, Key, ReasonCode, Row, Table, Value, digest};
use crate::operation::tree::Edge;
use crate::operation::{Errand, MOST_ROWS, MOST_ROWS_OF_A_RECORD, check_size};

#[derive(Clone, Copy, PartialEq)]
pub enum Locking {
    None,
    /// Fails on a related row that someone else has locked.
    Hopeful,
    /// Leaves the record of such a row for later.
    Careful,
}

pub struct Gatherer<'a> {
    errand: &'a Errand,
    dialect: &'a dyn Dialect,
    recipe: &'a Recipe,
    session: &'a mut dyn Session,
    locking: Locking,
    graph: Graph,
    by_address: HashMap<(usize, Row), usize>,
    keys: usize,
    bytes: u64,
}

/// A row that a statement found, and the row it was reached from.
struct Found {
    parent: usize,
    bytes: u64,
    key: Key,
    address: Row,
}

impl<'a> Gatherer<'a> {
    pub fn new(errand: &'a Errand, recipe: &'a Recipe, session: &'a mut dyn Session, locking: Locking) -> Self {
        let dialect = errand.database().dialect();
        Self {
            errand,
            dialect,
            recipe,
            session,
            locking,
            graph: Graph::default(),
            by_address: HashMap::new(),
            keys: 0,
            bytes: 0,
        }
    }

    pub async fn gather(mut self, keys: &[Key], catalog: Option<&Catalog>) -> Result<Graph> {
        self.keys = keys.len();
        self.lock_roots(keys).await?;
        if self.graph.nodes.is_empty() {
            return Ok(self.graph);
        }
        self.follow_relations().await?;
        self.count_twins().await?;
        self.apply_rules().await?;
        if let Some(catalog) = catalog {
            self.apply_holds(catalog).await?;
            self.apply_marks(catalog).await?;
        }
        self.read_values().await?;
        Ok(self.graph)
    }

    /// Only here are locked rows simply passed over. A child that was passed over would be cascaded
    /// away with every count still matching.
    async fn lock_roots(&mut self, keys: &[Key]) -> Result<()> {
        let (recipe, dialect) = (self.recipe, self.dialect);
        let root = recipe.tree.root();
        let among =
            |keys: &[Key]| sql![" FROM ", dialect.from(root), " WHERE ", dialect.among(root, &recipe.cursor, keys)];
        let lock = dialect.lock(root, if self.locking == Locking::None { Lock::None } else { Lock::Skip });
        let select = sql!["SELECT 0, ", self.items(0), among(keys), " AND ", &recipe.selector.sql, " ", lock];
        for row in self.session.query(select).await? {
            let node = self.add(0, self.found(0, row)?)?.0;
            self.graph.nodes[node].head = true;
        }
        self.graph.queued = self.graph.nodes.len();
        // A key that is not unique may have had some of its rows passed over.
        let unique = root.has_distinct_addresses();
        if unique && self.graph.queued >= keys.len() {
            return Ok(());
        }

        let taken: HashSet<Key> = self.graph.nodes.iter().map(|node| node.key.clone()).collect();
        let doubtful: Vec<Key> = keys.iter().filter(|key| !unique || !taken.contains(*key)).cloned().collect();
        let selected = sql!["SELECT CASE WHEN ", &recipe.selector.sql, " THEN 1 ELSE 0 END, "];
        let mut present: HashMap<Key, bool> = HashMap::new();
        for row in self.session.query(sql![selected, self.items(0), among(&doubtful)]).await? {
            let Found { parent: selected, key, address, .. } = self.found(0, row)?;
            if !self.by_address.contains_key(&(0, address)) {
                *present.entry(key).or_default() |= selected == 1;
            }
        }
        for key in doubtful {
            let stay = match present.get(&key) {
                Some(true) => Some(Stay::locked(recipe, 0)),
                _ if taken.contains(&key) => continue,
                Some(false) => Some(Stay::kept(ReasonCode::Changed, NO_LONGER_SELECTED)),
                None => None,
            };
            self.graph.absent.push((key, stay));
        }
        Ok(())
    }

    async fn follow_relations(&mut self) -> Result<()> {
        let edges = || self.recipe.tree.edges.iter().enumerate();
        let (moving, others): (Vec<_>, Vec<_>) = edges().partition(|(_, edge)| edge.moves());
        let mut level = 0..self.graph.nodes.len();
        while !level.is_empty() {
            for &(n, edge) in &moving {
                let parents: Vec<usize> =
                    level.clone().filter(|&node| self.graph.nodes[node].table == edge.parent).collect();
                self.lock_children(n, edge, &parents).await?;
            }
            level = level.end..self.graph.nodes.len();
        }
        for (n, edge) in others {
            let parents: Vec<usize> =
                (0..level.end).filter(|&node| self.graph.nodes[node].table == edge.parent).collect();
            match edge.action {
                Action::Clear => self.lock_children(n, edge, &parents).await?,
                _ => self.find_keepers(n, edge, &parents).await?,
            }
        }
        self.graph.links.sort_unstable();
        self.graph.links.dedup();
        for (_, edge) in edges().filter(|(_, edge)| edge.implicit && edge.filter.is_some()) {
            self.find_strays(edge, level.end).await?;
        }
        Ok(())
    }

    /// Where entries with a `where` divide a foreign key's rows, each share is read in a statement of
    /// its own. A row that passes from one to another meanwhile is in neither, and would be cascaded
    /// away. `rest` is the share that no entry picks, and the first `moving` rows may be its parents.
    async fn find_strays(&mut self, rest: &Edge, moving: usize) -> Result<()> {
        let mut parents = self.graph.of_table(rest.parent);
        parents.retain(|node| *node < moving && !self.graph.stays.contains_key(node));
        if parents.is_empty() {
            return Ok(());
        }
        let edges = &self.recipe.tree.edges;
        let along_key = |link: &&Link| rest.columns.iter().all(|name| edges[link.edge].columns.contains(name));
        let linked: HashSet<(usize, usize)> =
            self.graph.links.iter().filter(along_key).map(|link| (link.parent, link.child)).collect();
        for found in self.children(&Edge { filter: None, ..rest.clone() }, &parents, Lock::None).await? {
            let child = self.by_address.get(&(rest.child, found.address));
            if !child.is_some_and(|&child| linked.contains(&(found.parent, child))) {
                let table = &self.recipe.tree.tables[rest.child].name;
                let reason = ReasonCode::Changed.because(format!("a row of {table} changed while it was being read"));
                self.stay(found.parent, || Stay { reason, standing: Standing::Deferred });
            }
        }
        Ok(())
    }

    async fn lock_children(&mut self, n: usize, edge: &Edge, parents: &[usize]) -> Result<()> {
        if parents.is_empty() {
            return Ok(());
        }
        let lock = match self.locking {
            Locking::None => Lock::None,
            Locking::Hopeful => Lock::NoWait,
            Locking::Careful => Lock::Skip,
        };
        let first = self.graph.links.len();
        for found in self.children(edge, parents, lock).await? {
            let (child, parent) = self.add(edge.child, found)?;
            self.graph.nodes[child].head |= edge.promotes();
            self.graph.links.push(Link { parent, edge: n, child });
        }
        if self.locking == Locking::Careful {
            let locked: HashSet<(usize, usize)> =
                self.graph.links[first..].iter().map(|link| (link.parent, link.child)).collect();
            for found in self.children(edge, parents, Lock::None).await? {
                let child = self.by_address.get(&(edge.child, found.address));
                if !child.is_some_and(|&child| locked.contains(&(found.parent, child))) {
                    self.stay(found.parent, || Stay::locked(self.recipe, edge.child));
                }
            }
        }
        Ok(())
    }

    /// A row that an entry says to keep keeps its parent. One that only a foreign key protects does
    /// so unless it moves as well, which is known once the plugins have spoken.
    async fn find_keepers(&mut self, n: usize, edge: &Edge, parents: &[usize]) -> Result<()> {
        if parents.is_empty() {
            return Ok(());
        }
        let recipe = self.recipe;
        if edge.implicit && recipe.tree.moves(edge.child) {
            for found in self.children(edge, parents, Lock::None).await? {
                match self.by_address.get(&(edge.child, found.address)) {
                    Some(&child) => self.graph.links.push(Link { parent: found.parent, edge: n, child }),
                    None => self.stay(found.parent, || Stay::referenced(recipe, edge)),
                }
            }
        } else {
            let select = sql!["SELECT DISTINCT _rv_parent._rv_n", self.below(edge, parents)];
            for row in self.session.query(select).await? {
                self.stay(number(&row[0])?, || Stay::referenced(recipe, edge));
            }
        }
        Ok(())
    }

    async fn children(&mut self, edge: &Edge, parents: &[usize], lock: Lock) -> Result<Vec<Found>> {
        let most = if self.keys == 1 { MOST_ROWS_OF_A_RECORD } else { MOST_ROWS };
        let table = &self.recipe.tree.tables[edge.child];
        let end = sql![format!(" LIMIT {} ", most + 1), self.dialect.lock(table, lock)];
        let select = sql!["SELECT _rv_parent._rv_n, ", self.items(edge.child), self.below(edge, parents), end];
        let rows = self.session.query(select).await.with_context(|| format!("cannot read {}", table.name))?;
        check_size(self.keys, rows.len() as u64, 0)?;
        rows.into_iter().map(|row| self.found(edge.child, row)).collect()
    }

    /// ` FROM … WHERE …` for the children of some rows, each beside its parent's number `_rv_n`.
    fn below(&self, edge: &Edge, parents: &[usize]) -> Sql {
        let (parent, child) = (&self.recipe.tree.tables[edge.parent], &self.recipe.tree.tables[edge.child]);
        let mut select = sql!["SELECT _rv_set._rv_n AS _rv_n"];
        let mut links = Vec::new();
        for (n, (reference, column)) in
            parent.pick(&edge.references).into_iter().zip(child.pick(&edge.columns)).enumerate()
        {
            select.push(format!(", {} AS _rv_{n}", self.dialect.column(parent, &reference.name)));
            links.push((Column { name: format!("_rv_{n}"), ..reference }, column));
        }
        let only = |filter: &Option<Sql>| filter.as_ref().map(|filter| sql![" WHERE ", filter]).unwrap_or_default();
        select.push(sql![" FROM ", self.numbered(edge.parent, parents), only(&edge.parent_filter)]);
        sql![" FROM ", self.dialect.children(select, child, &links), only(&edge.filter)]
    }

    async fn count_twins(&mut self) -> Result<()> {
        for (place, table) in self.recipe.tree.tables.iter().enumerate() {
            let nodes = self.graph.of_table(place);
            if !table.has_distinct_addresses() {
                nodes.iter().for_each(|&node| self.graph.nodes[node].copies = 0);
                for node in self.passing(place, &nodes, &sql!["1 = 1"]).await? {
                    self.graph.nodes[node].copies += 1;
                }
            }
        }
        Ok(())
    }

    /// Applies the SQL of this rule to promoted rows, and of other rules to rows of their tables.
    async fn apply_rules(&mut self) -> Result<()> {
        let recipe = self.recipe;
        let mut heads = self.graph.heads();
        // An operator's `where` may look at related rows, which were not locked when it first ran.
        if recipe.rule.filter.is_none() || recipe.tree.edges.is_empty() {
            heads.drain(..self.graph.queued);
        }
        let selected: HashSet<usize> = self.passing(0, &heads, &recipe.selector.sql).await?.into_iter().collect();
        for head in heads.into_iter().filter(|head| !selected.contains(head)) {
            self.stay(head, || Stay::kept(ReasonCode::Changed, NO_LONGER_SELECTED));
        }

        for (place, guards) in
            recipe.parts.iter().enumerate().filter_map(|(n, part)| Some((n, part.guards.as_ref()?))).collect::<Vec<_>>()
        {
            let nodes = self.graph.of_table(place);
            for (n, guard) in guards.iter().enumerate() {
                for node in self.passing(place, &nodes, &guard.sql).await? {
                    self.graph.passed_guards.entry(node).or_default().push(n);
                }
            }
        }

        for hook in recipe.actions.iter().filter(|_| recipe.rule.purge) {
            let test = self.dialect.condition(recipe.tree.root(), &hook.condition)?;
            let asked = self.passing(0, &self.graph.of_table(0), &test).await?;
            self.graph.asked.push(asked);
        }
        Ok(())
    }

    async fn apply_holds(&mut self, catalog: &Catalog) -> Result<()> {
        for hold in catalog.holds(self.session).await? {
            for (place, table) in self.recipe.tree.tables.iter().enumerate() {
                let Some(test) = self.errand.schema.covered(table, &hold.table, &hold.condition).await? else {
                    continue;
                };
                for node in self.passing(place, &self.graph.of_table(place), &test).await? {
                    self.graph.stays.insert(node, Stay::kept(ReasonCode::Held, format!("held by {:?}", hold.name)));
                }
            }
        }
        Ok(())
    }

    /// Keeps records that were restored, by whichever rule, until `rearchive_after` has passed.
    async fn apply_marks(&mut self, catalog: &Catalog) -> Result<()> {
        let (root, heads) = (self.recipe.tree.root(), self.graph.heads());
        let expiry = self.recipe.rule.rearchive_after.as_ref().map(|period| period.before(self.errand.now));
        let layouts = catalog.restored_layouts(self.session).await?;
        let of_root = layouts.iter().filter(|layout| root.is_known_as(&layout.root().name));
        let witnesses: std::collections::BTreeSet<_> =
            of_root.map(|layout| (&layout.root().name, &layout.witness)).collect();
        for (table, witness) in witnesses {
            let (label, mut nodes) = (table.to_string(), HashMap::<i64, Vec<usize>>::new());
            for (node, values) in self.read(0, &heads, &root.pick(witness)).await? {
                nodes.entry(digest(&label, &values)).or_default().push(node);
            }
            let digests: Vec<i64> = nodes.keys().copied().collect();
            for (digest, restored_at) in catalog.marks(self.session, &digests).await? {
                for &node in nodes.get(&digest).into_iter().flatten() {
                    match expiry {
                        Some(expiry) if restored_at <= expiry => self.graph.marks.push((node, digest)),
                        Some(_) => self.stay(node, || {
                            Stay::kept(ReasonCode::Restored, "restored, and rearchive_after has not passed")
                        }),
                        None => self.stay(node, || {
                            Stay::kept(ReasonCode::Restored, "restored, and the rule has no rearchive_after")
                        }),
                    }
                }
            }
        }
        self.graph.marks.sort_unstable();
        Ok(())
    }

    async fn read_values(&mut self) -> Result<()> {
        for (place, part) in self.recipe.parts.iter().enumerate() {
            let columns = self.recipe.tree.tables[place].pick(&part.reads);
            if !columns.is_empty() {
                for (node, values) in self.read(place, &self.graph.of_table(place), &columns).await? {
                    self.graph.nodes[node].values = values;
                }
            }
        }
        Ok(())
    }

    async fn read(&mut self, table: usize, nodes: &[usize], columns: &[Column]) -> Result<Vec<(usize, Row)>> {
        if nodes.is_empty() || columns.is_empty() {
            return Ok(Vec::new());
        }
        let items = self.read_items(&self.recipe.tree.tables[table], columns);
        let rows =
            self.session.query(sql!["SELECT ", items, ", _rv_set._rv_n FROM ", self.numbered(table, nodes)]).await?;
        rows.into_iter().map(|mut row| Ok((number(&row.pop().unwrap_or_default())?, row))).collect()
    }

    /// Those of `nodes` that pass `test`, in order.
    async fn passing(&mut self, table: usize, nodes: &[usize], test: &Sql) -> Result<Vec<usize>> {
        if nodes.is_empty() {
            return Ok(Vec::new());
        }
        let rows = self
            .session
            .query(sql!["SELECT _rv_set._rv_n FROM ", self.numbered(table, nodes), " WHERE ", test])
            .await?;
        let mut passing = rows.iter().map(|row| number(&row[0])).collect::<Result<Vec<_>>>()?;
        passing.sort_unstable();
        Ok(passing)
    }

    /// Some rows of a table, each with its number in the graph as `_rv_set._rv_n`.
    fn numbered(&self, table: usize, nodes: &[usize]) -> Sql {
        let numbers = nodes.iter().map(|&node| Value::Int(node as i64)).collect();
        self.dialect.picked(&Picked {
            table: &self.recipe.tree.tables[table],
            addresses: nodes.iter().map(|&node| &self.graph.nodes[node].address).collect(),
            cargo: vec![Cargo { column: self.dialect.own_column("_rv_n", Own::Int), values: numbers }],
        })
    }

    fn read_items(&self, table: &Table, columns: &[Column]) -> Sql {
        Sql::join(columns.iter().map(|column| self.dialect.read(table, column)), ", ")
    }

    fn cursor(&self, table: usize) -> &'a [Column] {
        if table == 0 { &self.recipe.cursor } else { &[] }
    }

    /// What [`Self::found`] takes apart, after the parent's number.
    fn items(&self, place: usize) -> Sql {
        let table = &self.recipe.tree.tables[place];
        let cursor = self.cursor(place).iter().map(|column| self.dialect.read(table, column));
        Sql::join([self.dialect.row_size(table)].into_iter().chain(cursor).chain(self.dialect.address(table)), ", ")
    }

    fn found(&self, table: usize, row: Row) -> Result<Found> {
        let mut values = row.into_iter();
        let mut next = || number(&values.next().unwrap_or_default());
        let (parent, bytes) = (next()?, next()? as u64);
        Ok(Found {
            parent,
            bytes,
            key: values.by_ref().take(self.cursor(table).len()).collect(),
            address: values.collect(),
        })
    }

    /// The row's node, which is made if it is new, and its parent's.
    fn add(&mut self, table: usize, found: Found) -> Result<(usize, usize)> {
        let nodes = &mut self.graph.nodes;
        let node = match self.by_address.entry((table, found.address)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                nodes.push(Node {
                    table,
                    address: new.key().1.clone(),
                    copies: 1,
                    key: found.key,
                    head: false,
                    values: Row::new(),
                });
                self.bytes += found.bytes;
                *new.insert(nodes.len() - 1)
            }
        };
        check_size(self.keys, nodes.len() as u64, self.bytes)?;
        Ok((node, found.parent))
    }

    /// The first reason found is the one reported.
    fn stay(&mut self, node: usize, stay: impl FnOnce() -> Stay) {
        self.graph.stays.entry(node).or_insert_with(stay);
    }
}

const NO_LONGER_SELECTED: &str = "it changed after it was queued, and no longer satisfies the rule";

fn number(value: &Value) -> Result<usize> {
    value
        .as_int()
        .and_then(|int| usize::try_from(int).ok())
        .context("the database answered a count with something else")
}
