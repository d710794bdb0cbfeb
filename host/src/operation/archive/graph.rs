//! The rows of some records and the links between them, as one transaction saw them.

use std::collections::BTreeMap;

use super::Recipe;
use crate::model::{Key, Reason, ReasonCode, Row};
use crate::operation::tree::Edge;

/// Two graphs are equal when nothing that a verdict could rest on differs.
#[derive(Default, PartialEq)]
pub struct Graph {
    /// The rows that the chunk's keys name come first.
    pub nodes: Vec<Node>,
    /// How many those are.
    pub queued: usize,
    pub links: Vec<Link>,
    /// Rows that the database says must stay. Whatever they belong to stays with them.
    pub stays: BTreeMap<usize, Stay>,
    /// Keys whose rows could not be taken: `None` for one that no longer exists.
    pub absent: Vec<(Key, Option<Stay>)>,
    /// For a row of another rule's table, the guards whose SQL it passes.
    pub passed_guards: BTreeMap<usize, Vec<usize>>,
    /// For each `on_destroy` hook of a purge, the rows that it wants to be asked about.
    pub asked: Vec<Vec<usize>>,
    /// Restore marks that have run out, by row.
    pub marks: Vec<(usize, i64)>,
}

#[derive(PartialEq)]
pub struct Node {
    /// Its table's place in the tree.
    pub table: usize,
    pub address: Row,
    /// How many rows have this address: 1, but for twins in a table with no key.
    pub copies: u64,
    /// Its cursor, in the rule's own table.
    pub key: Key,
    /// It is a record of its own: queued, or [promoted](Edge::promotes).
    pub head: bool,
    /// The columns in its table's `reads`.
    pub values: Row,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Link {
    pub parent: usize,
    pub edge: usize,
    pub child: usize,
}

/// Why a row stays live.
#[derive(Clone, PartialEq)]
pub struct Stay {
    pub reason: Reason,
    pub standing: Standing,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Kept,
    /// Worth another try later in the run.
    Deferred,
    Failed,
}

impl Stay {
    pub fn kept(code: ReasonCode, message: impl Into<String>) -> Self {
        Self { reason: code.because(message), standing: Standing::Kept }
    }

    pub fn locked(recipe: &Recipe, table: usize) -> Self {
        let message = format!("a row of {} is locked by someone else", recipe.tree.tables[table].name);
        Self { reason: ReasonCode::Locked.because(message), standing: Standing::Deferred }
    }

    /// Of a row that rows which stay refer to along `edge`.
    pub fn referenced(recipe: &Recipe, edge: &Edge) -> Self {
        let (tree, table) = (&recipe.tree, &recipe.tree.tables[edge.child].name);
        let message = if edge.promotes() {
            format!("rows of {table} that refer to it do not satisfy the rule")
        } else if edge.moves() {
            format!("rows of {table} that refer to it stay under that table's own rule")
        } else if edge.implicit {
            let entry = tree.entry_for(
                edge.parent,
                edge.child,
                &edge.columns,
                if recipe.rule.purge { "delete" } else { "archive" },
            );
            format!("rows of {table} refer to it; to take them along, add {entry} to `related`")
        } else {
            format!("it has rows in {table}, whose action is \"keep\"")
        };
        let may_go = !edge.promotes() && (recipe.parts[edge.child].ruled || tree.moves(edge.child));
        Self {
            reason: ReasonCode::Referenced.because(message),
            standing: if may_go { Standing::Deferred } else { Standing::Kept },
        }
    }
}

impl Graph {
    /// The rows of one table.
    pub fn of_table(&self, table: usize) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&node| self.nodes[node].table == table).collect()
    }

    pub fn heads(&self) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&node| self.nodes[node].head).collect()
    }

    /// The links from one row. They are sorted once all are found.
    pub fn links_from(&self, parent: usize) -> &[Link] {
        let start = self.links.partition_point(|link| link.parent < parent);
        &self.links[start..start + self.links[start..].partition_point(|link| link.parent == parent)]
    }

    /// Visits `start` and the rows below it along the edges that `follow` picks, parents first.
    /// `enter` says whether a row is new, and only then are its children visited.
    pub fn descend(
        &self,
        recipe: &Recipe,
        start: usize,
        follow: fn(&Edge) -> bool,
        mut enter: impl FnMut(usize) -> bool,
    ) {
        let mut stack = Vec::new();
        let mut next = Some(start);
        while let Some(node) = next {
            if enter(node) {
                let links = self.links_from(node).iter().rev().filter(|link| follow(&recipe.tree.edges[link.edge]));
                stack.extend(links.map(|link| link.child));
            }
            next = stack.pop();
        }
    }
}

/// The edges along which a row belongs to its parent's record.
pub fn belongs(edge: &Edge) -> bool {
    edge.moves() && !edge.promotes()
}
