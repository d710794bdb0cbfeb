//! Decides, from a graph and its verdicts, which rows move and in which record. Pure logic.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::Recipe;
use super::graph::{Graph, Link, Standing, Stay, belongs};
use super::judge::Judgement;
use crate::catalog;
use crate::config::Action;
use crate::database::Picked;
use crate::engine::{Deferred, Outcome};
use crate::model::{ReasonCode, RecordId, Share};
use crate::operation::tree::Edge;
use crate::store::{Batch, BatchPart, Rows};

pub struct Cut {
    /// The head of each record that moves.
    pub records: Vec<usize>,
    /// For each row of the graph; `None` if it stays.
    pub fates: Vec<Option<Fate>>,
    /// Links from rows that move to rows that stay.
    pub cleared: Vec<Link>,
    judgement: Judgement,
}

#[derive(Clone, Copy)]
pub struct Fate {
    /// Its record's place in `records`.
    record: usize,
    /// Its number in the record, from 0 for the head.
    number: i64,
    /// False for a row that is deleted for good.
    pub archived: bool,
}

/// Which rows move. Adds to `stays` every row that another row holds back.
pub fn moving(recipe: &Recipe, graph: &Graph, stays: &mut BTreeMap<usize, Stay>) -> Vec<bool> {
    let edge = |link: &Link| &recipe.tree.edges[link.edge];
    // Clearing a link alters the row that has it, which a hold forbids.
    for link in graph.links.iter().filter(|link| edge(link).action == Action::Clear) {
        if let Some(held) = stays.get(&link.child).filter(|stay| stay.reason.code == ReasonCode::Held).cloned() {
            stays.entry(link.parent).or_insert(held);
        }
    }
    let mut upwards: Vec<&Link> = graph.links.iter().filter(|link| edge(link).moves()).collect();
    upwards.sort_by_key(|link| link.child);
    let mut fresh: Vec<usize> = stays.keys().copied().collect();
    loop {
        while let Some(child) = fresh.pop() {
            let start = upwards.partition_point(|link| link.child < child);
            for link in upwards[start..].iter().take_while(|link| link.child == child) {
                if !stays.contains_key(&link.parent) {
                    stays.insert(link.parent, inherited(recipe, edge(link), &stays[&child]));
                    fresh.push(link.parent);
                }
            }
        }
        let mut moving = vec![false; graph.nodes.len()];
        for head in (0..graph.queued).filter(|head| !stays.contains_key(head)) {
            graph.descend(recipe, head, Edge::moves, |node| !std::mem::replace(&mut moving[node], true));
        }
        for link in graph
            .links
            .iter()
            .filter(|link| edge(link).action == Action::Keep && moving[link.parent] && !moving[link.child])
        {
            stays.insert(link.parent, Stay::referenced(recipe, edge(link)));
            fresh.push(link.parent);
        }
        if fresh.is_empty() {
            return moving;
        }
    }
}

/// Why a parent stays when its child does.
fn inherited(recipe: &Recipe, edge: &Edge, child: &Stay) -> Stay {
    let own_merits = matches!(
        child.reason.code,
        ReasonCode::Changed | ReasonCode::Plugin | ReasonCode::Unreadable | ReasonCode::Restored
    );
    if edge.promotes() && own_merits { Stay::referenced(recipe, edge) } else { child.clone() }
}

impl Cut {
    pub fn new(recipe: &Recipe, graph: &Graph, mut judgement: Judgement) -> Self {
        let moving = moving(recipe, graph, &mut judgement.stays);
        let edge = |link: &Link| &recipe.tree.edges[link.edge];
        let from_moving = || graph.links.iter().filter(|link| moving[link.parent]);

        let mut rides = vec![false; graph.nodes.len()];
        let mut archived: Vec<bool> = graph.nodes.iter().map(|node| node.head).collect();
        for link in from_moving().filter(|link| belongs(edge(link))) {
            rides[link.child] = true;
            archived[link.child] |= edge(link).action == Action::Archive;
        }
        // A row belongs to the first record that reaches it. A head that a listed relation reaches
        // rides in that record, so such heads start records last, as in a cycle they must.
        let mut heads = graph.heads();
        heads.retain(|&head| moving[head]);
        heads.sort_by_key(|&head| rides[head]);
        let (mut records, mut fates) = (Vec::new(), vec![None; graph.nodes.len()]);
        for head in heads {
            let mut number = 0;
            graph.descend(recipe, head, belongs, |node| {
                let new = fates[node].is_none();
                if new {
                    fates[node] =
                        Some(Fate { record: records.len(), number, archived: archived[node] && !recipe.rule.purge });
                    number += 1;
                }
                new
            });
            if number > 0 {
                records.push(head);
            }
        }
        let cleared =
            from_moving().filter(|link| edge(link).action == Action::Clear && !moving[link.child]).copied().collect();
        Self { records, fates, cleared, judgement }
    }

    /// Leaves out of the count the rows that `keep` does not pick.
    pub fn retain(&mut self, mut keep: impl FnMut(usize) -> bool) {
        for (node, fate) in self.fates.iter_mut().enumerate() {
            fate.take_if(|_| !keep(node));
        }
        self.records.retain(|&head| self.fates[head].is_some());
    }

    /// The rows of one table that move.
    pub fn rows(&self, graph: &Graph, table: usize) -> impl Iterator<Item = (usize, Fate)> {
        let fates = self.fates.iter().enumerate().filter_map(|(node, fate)| Some((node, (*fate)?)));
        fates.filter(move |(node, _)| graph.nodes[*node].table == table)
    }

    fn count(&self, graph: &Graph, table: usize, archived: bool) -> u64 {
        self.rows(graph, table)
            .filter(|(_, fate)| fate.archived == archived)
            .map(|(node, _)| graph.nodes[node].copies)
            .sum()
    }

    pub fn outcome(&self, recipe: &Recipe, graph: &Graph, taken: usize) -> Outcome {
        let mut outcome = Outcome { taken, ..Outcome::default() };
        let tally = &mut outcome.tally;
        tally.moved = self.records.len() as u64;
        for (place, table) in recipe.tree.tables.iter().enumerate() {
            let cleared = self.cleared.iter().map(|link| &graph.nodes[link.child]).filter(|child| child.table == place);
            let counts = [
                (&mut tally.rows, self.count(graph, place, true)),
                (&mut tally.deleted, self.count(graph, place, false)),
                (&mut tally.links, cleared.map(|child| child.copies).sum()),
            ];
            for (by_table, count) in counts.into_iter().filter(|(_, count)| *count > 0) {
                by_table.insert(table.name.to_string(), count);
            }
        }
        let left = (0..graph.queued).filter(|&head| self.fates[head].is_none_or(|fate| fate.number != 0));
        let left = left.map(|head| (&graph.nodes[head].key, self.judgement.stays.get(&head)));
        for (key, stay) in left.chain(graph.absent.iter().map(|(key, stay)| (key, stay.as_ref()))) {
            match stay.cloned() {
                None => tally.gone += 1,
                Some(Stay { reason, standing: Standing::Kept }) => tally.keep(reason, 1),
                Some(Stay { reason, standing: Standing::Failed }) => tally.fail(reason, 1),
                Some(Stay { reason, .. }) => outcome.deferred.push(Deferred { key: key.clone(), reason, fails: false }),
            }
        }
        outcome
    }

    pub fn share(&self, recipe: &Recipe, graph: &Graph) -> Share {
        Share {
            records: self.records.len() as u64,
            rows: recipe.archived.iter().map(|&table| self.count(graph, table, true)).collect(),
        }
    }

    /// The rows of one table that the store takes, by record.
    fn archived(&self, graph: &Graph, table: usize) -> Vec<(usize, Fate)> {
        let mut rows: Vec<(usize, Fate)> = self.rows(graph, table).filter(|(_, fate)| fate.archived).collect();
        rows.sort_by_key(|(_, fate)| (fate.record, fate.number));
        rows
    }

    /// What a store must take that is handed the values, which the graph [has](Recipe::read_archived_rows).
    pub fn values<'a>(&'a self, recipe: &Recipe, graph: &'a Graph, ids: &[RecordId]) -> Vec<Rows<'a>> {
        let part = |(place, &table): (usize, &usize)| {
            let twins = |row: (usize, Fate)| std::iter::repeat_n(row, graph.nodes[row.0].copies as usize);
            let rows: Vec<(usize, Fate)> = self.archived(graph, table).into_iter().flat_map(twins).collect();
            let column = |slot: usize| rows.iter().map(|(node, _)| self.judgement.value(graph, *node, slot)).collect();
            (!rows.is_empty()).then(|| Rows {
                place,
                owners: rows.iter().map(|(_, fate)| (ids[fate.record], fate.number)).collect(),
                columns: (0..recipe.parts[table].reads.len()).map(column).collect(),
            })
        };
        recipe.archived.iter().enumerate().filter_map(part).collect()
    }

    /// What the store must take. `ids` are those of the records.
    pub fn batch<'a>(
        &self,
        recipe: &'a Recipe,
        graph: &'a Graph,
        ids: &[RecordId],
        archived_at: Timestamp,
    ) -> Batch<'a> {
        let part = |(place, &table): (usize, &usize)| {
            let rows = self.archived(graph, table);
            let part = &recipe.parts[table];
            let values =
                |slot: usize| rows.iter().map(|(node, _)| self.judgement.value(graph, *node, slot).clone()).collect();
            (!rows.is_empty()).then(|| BatchPart {
                place,
                rows: picked(recipe, graph, table, rows.iter().map(|(node, _)| *node)),
                count: self.count(graph, table, true),
                owners: rows.iter().map(|(_, fate)| (ids[fate.record], fate.number)).collect(),
                changed: part.changed.iter().filter_map(|name| part.slot(name)).map(values).collect(),
            })
        };
        Batch { archived_at, parts: recipe.archived.iter().enumerate().filter_map(part).collect() }
    }

    /// The cleared links, by record, but for those to rows that will not come back.
    pub fn links(&self, recipe: &Recipe, graph: &Graph, ids: &[RecordId]) -> Vec<catalog::Link> {
        let mut saved = Vec::new();
        for link in &self.cleared {
            let Some(fate) = self.fates[link.parent].filter(|fate| fate.archived) else { continue };
            let (edge, child) = (&recipe.tree.edges[link.edge], &graph.nodes[link.child]);
            let part = &recipe.parts[edge.child];
            let values = |names: &[String]| {
                names.iter().filter_map(|name| part.slot(name)).map(|slot| child.values[slot].clone()).collect()
            };
            saved.push(catalog::Link {
                record: ids[fate.record],
                table: recipe.tree.tables[edge.child].name.clone(),
                key: part.link_key.clone(),
                row: values(&part.link_key),
                columns: edge.cleared.clone(),
                values: values(&edge.cleared),
                witnesses: None,
            });
        }
        saved
    }

    /// The restore marks of the records that move.
    pub fn spent_marks(&self, graph: &Graph) -> Vec<i64> {
        graph.marks.iter().filter(|(node, _)| self.fates[*node].is_some()).map(|(_, digest)| *digest).collect()
    }
}

pub fn picked<'a>(
    recipe: &'a Recipe,
    graph: &'a Graph,
    table: usize,
    nodes: impl Iterator<Item = usize>,
) -> Picked<'a> {
    Picked {
        table: &recipe.tree.tables[table],
        addresses: nodes.map(|node| &graph.nodes[node].address).collect(),
        cargo: Vec::new(),
    }
}
