//! Locks records level by level.
//!
//! Each level is locked, in a statement of its own, before the level below is read. A child can
//! then no longer be added through a foreign key, and one that was committed a moment ago is seen.

use anyhow::{Context, Result};
use foldhash::{HashMap, HashSet};

use super::Recipe;
use super::graph::{Graph, Link, Node, Standing, Stay};
use crate::catalog::Catalog;
use crate::config::Action;
use crate::database::{Cargo, Dense, Dialect, Lock, Own, Picked, Reach, Session, Sql, sql};
use crate::model::{Column, Key, ReasonCode, Row, Value};
use crate::operation::tree::Edge;
use crate::operation::{Errand, MOST_ROWS, MOST_ROWS_OF_A_RECORD, check_size};

/// From this many dense keys on, their range is locked and not each of them.
const MANY_KEYS: usize = 100;

#[derive(Clone, Copy, PartialEq)]
pub enum Locking {
    None,
    /// Fails on a related row that someone else has locked.
    Hopeful,
    /// Leaves the record of such a row for later.
    Careful,
}

pub struct Gatherer<'a> {
    pub(super) errand: &'a Errand,
    pub(super) dialect: &'a dyn Dialect,
    pub(super) recipe: &'a Recipe,
    pub(super) session: &'a mut dyn Session,
    pub(super) graph: Graph,
    locking: Locking,
    /// For each table whose rows may be met twice, its nodes by address.
    by_address: Vec<Option<HashMap<Row, usize>>>,
    keys: usize,
    bytes: u64,
}

/// A row that a statement found, and the row it was reached from.
struct Found {
    parent: usize,
    bytes: u64,
    key: Key,
    values: Row,
    address: Row,
}

impl<'a> Gatherer<'a> {
    pub fn new(errand: &'a Errand, recipe: &'a Recipe, session: &'a mut dyn Session, locking: Locking) -> Self {
        Self {
            errand,
            dialect: errand.database().dialect(),
            recipe,
            session,
            locking,
            graph: Graph::default(),
            by_address: (0..recipe.parts.len())
                .map(|table| recipe.may_meet_twice(table).then(HashMap::default))
                .collect(),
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
        self.examine(catalog).await?;
        Ok(self.graph)
    }

    /// Only here are locked rows simply passed over. A child that was passed over would be cascaded
    /// away with every count still matching.
    async fn lock_roots(&mut self, keys: &[Key]) -> Result<()> {
        let (recipe, dialect) = (self.recipe, self.dialect);
        let root = recipe.tree.root();
        let from = sql![" FROM ", dialect.from(root), " WHERE "];
        let dense = Dense::of(&recipe.cursor, keys).filter(|_| keys.len() >= MANY_KEYS && !recipe.cursor[0].loose);
        let wanted = match &dense {
            Some(dense) => dialect.within(root, &recipe.cursor[0], &dense.range()),
            None => dialect.among(root, &recipe.cursor, keys),
        };
        let lock = dialect.lock(root, if self.locking == Locking::None { Lock::None } else { Lock::Skip });
        let select = sql!["SELECT ", self.items(0), &from, wanted, " AND ", &recipe.selector.sql, " ", lock];
        let rows = self.session.query(select).await?;
        self.graph.nodes.reserve(rows.len());
        for row in rows {
            let found = self.found(0, row, 0)?;
            // A row between the keys that has come to satisfy the rule was never queued.
            if dense.as_ref().is_none_or(|dense| dense.has(&found.key)) {
                let node = self.add(0, found)?.0;
                self.graph.nodes[node].head = true;
            }
        }
        self.graph.queued = self.graph.nodes.len();
        // A key that is not unique may have had some of its rows passed over.
        let unique = root.has_distinct_addresses();
        if unique && self.graph.queued >= keys.len() {
            return Ok(());
        }

        let taken: HashSet<Key> = self.graph.nodes.iter().map(|node| node.key.clone()).collect();
        let doubtful: Vec<Key> = keys.iter().filter(|key| !unique || !taken.contains(*key)).cloned().collect();
        let selected = sql![", CASE WHEN ", &recipe.selector.sql, " THEN 1 ELSE 0 END"];
        let select = sql!["SELECT ", self.items(0), selected, from, dialect.among(root, &recipe.cursor, &doubtful)];
        let mut present: HashMap<Key, bool> = HashMap::default();
        let locked: HashSet<&Row> = self.graph.nodes.iter().map(|node| &node.address).collect();
        for mut row in self.session.query(select).await? {
            let selected = last_number(&mut row)?;
            let Found { key, address, .. } = self.found(0, row, 0)?;
            if !locked.contains(&address) {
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
            let child = self.node_at(rest.child, &found.address);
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
                let child = self.node_at(edge.child, &found.address);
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
                match self.node_at(edge.child, &found.address) {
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
        let select = sql!["SELECT ", self.items(edge.child), ", _rv_parent._rv_n", self.below(edge, parents), end];
        let rows = self.session.query(select).await.with_context(|| format!("cannot read {}", table.name))?;
        check_size(self.keys, rows.len() as u64, 0)?;
        rows.into_iter()
            .map(|mut row| last_number(&mut row).and_then(|parent| self.found(edge.child, row, parent)))
            .collect()
    }

    /// ` FROM … WHERE …` for the children of some rows, each beside its parent's number `_rv_n`.
    fn below(&self, edge: &Edge, parents: &[usize]) -> Sql {
        let (parent, child) = (&self.recipe.tree.tables[edge.parent], &self.recipe.tree.tables[edge.child]);
        let Reach { from, cargo } = self.numbered(edge.parent, parents);
        let mut select = sql!["SELECT ", &cargo[0], " AS _rv_n"];
        let mut links = Vec::new();
        for (n, (reference, column)) in
            parent.pick(&edge.references).into_iter().zip(child.pick(&edge.columns)).enumerate()
        {
            select.push(format!(", {} AS _rv_{n}", self.dialect.column(parent, &reference.name)));
            links.push((Column { name: format!("_rv_{n}"), ..reference }, column));
        }
        let only = |filter: &Option<Sql>| filter.as_ref().map(|filter| sql![" WHERE ", filter]).unwrap_or_default();
        select.push(sql![" FROM ", from, only(&edge.parent_filter)]);
        sql![" FROM ", self.dialect.children(select, child, &links), only(&edge.filter)]
    }

    /// Some rows of a table, each with its number in the graph as its cargo.
    pub(super) fn numbered(&self, table: usize, nodes: &[usize]) -> Reach {
        let numbers = nodes.iter().map(|&node| Value::Int(node as i64)).collect();
        self.dialect.picked(&Picked {
            table: &self.recipe.tree.tables[table],
            addresses: nodes.iter().map(|&node| &self.graph.nodes[node].address).collect(),
            cargo: vec![Cargo { column: self.dialect.own_column("_rv_n", Own::Int), values: numbers }],
        })
    }

    fn cursor(&self, table: usize) -> &'a [Column] {
        if table == 0 { &self.recipe.cursor } else { &[] }
    }

    /// What [`Self::found`] takes apart.
    fn items(&self, place: usize) -> Sql {
        let (table, dialect) = (&self.recipe.tree.tables[place], self.dialect);
        let values =
            self.cursor(place).iter().chain(&self.recipe.parts[place].early).map(|column| dialect.read(table, column));
        Sql::join(dialect.address(table).into_iter().chain(values).chain([dialect.row_size(table)]), ", ")
    }

    fn found(&self, table: usize, mut row: Row, parent: usize) -> Result<Found> {
        let bytes = last_number(&mut row)? as u64;
        let values = row.split_off(row.len() - self.recipe.parts[table].early.len());
        let key = row.split_off(row.len() - self.cursor(table).len());
        Ok(Found { parent, bytes, key, values, address: row })
    }

    /// The row's node, which is made if it is new, and its parent's.
    fn add(&mut self, table: usize, found: Found) -> Result<(usize, usize)> {
        let Found { parent, bytes, key, values, address } = found;
        if let Some(&known) = self.node_at(table, &address) {
            return Ok((known, parent));
        }
        let node = self.graph.nodes.len();
        if let Some(by_address) = &mut self.by_address[table] {
            by_address.insert(address.clone(), node);
        }
        self.graph.nodes.push(Node { table, address, copies: 1, key, head: false, values });
        self.bytes += bytes;
        check_size(self.keys, node as u64 + 1, self.bytes)?;
        Ok((node, parent))
    }

    fn node_at(&self, table: usize, address: &Row) -> Option<&usize> {
        self.by_address[table].as_ref()?.get(address)
    }

    /// The first reason found is the one reported.
    pub(super) fn stay(&mut self, node: usize, stay: impl FnOnce() -> Stay) {
        self.graph.stays.entry(node).or_insert_with(stay);
    }
}

pub(super) const NO_LONGER_SELECTED: &str = "it changed after it was queued, and no longer satisfies the rule";

/// Takes it off the row.
pub(super) fn last_number(row: &mut Row) -> Result<usize> {
    number(&row.pop().unwrap_or_default())
}

fn number(value: &Value) -> Result<usize> {
    value
        .as_int()
        .and_then(|int| usize::try_from(int).ok())
        .context("the database answered a count with something else")
}
