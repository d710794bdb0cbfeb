//! Asks the plugins about the records of a graph. It touches no database.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use jiff::Timestamp;

use super::Recipe;
use super::graph::{Graph, Standing, Stay, belongs};
use crate::model::{ReasonCode, Row, Value, digest};
use crate::operation::verdict::interpret;
use crate::plugin::{Batch, Hook, Part, Stage, Verdict};

pub struct Judgement {
    /// The graph's, and those that plugins and other rules add.
    pub stays: BTreeMap<usize, Stay>,
    /// Values to archive in place of the live ones, by row and by place in its table's `reads`.
    pub changes: BTreeMap<(usize, usize), Value>,
}

pub async fn judge(recipe: &Recipe, graph: &Graph, now: Timestamp) -> Result<Judgement> {
    let mut court =
        Court { recipe, graph, now, judgement: Judgement { stays: graph.stays.clone(), changes: BTreeMap::new() } };
    for hook in recipe.selector.inexact() {
        court.decide(hook, graph.heads()).await?;
    }
    court.apply_guards().await?;
    for (n, hook) in recipe.actions.iter().enumerate() {
        // An action may have side effects, so it hears only of rows that are about to move. Those
        // of the rule's table that ride in another's record need the same treatment as their own.
        let moving = super::cut::moving(recipe, graph, &mut court.judgement.stays);
        let mut subjects = graph.asked.get(n).cloned().unwrap_or_else(|| graph.of_table(0));
        subjects.retain(|&node| moving[node]);
        court.decide(hook, subjects).await?;
    }
    for (place, part) in recipe.parts.iter().enumerate() {
        for slot in part.blanked.iter().filter_map(|name| part.slot(name)) {
            court.judgement.changes.extend(graph.of_table(place).into_iter().map(|node| ((node, slot), Value::Null)));
        }
    }
    Ok(court.judgement)
}

/// One hook's verdicts on `subjects` as they are, and for each part of the batch the rows that were shown.
pub async fn ask_alone(
    recipe: &Recipe,
    graph: &Graph,
    now: Timestamp,
    hook: &Hook,
    subjects: &[usize],
) -> Result<(Vec<Verdict>, Vec<Vec<usize>>)> {
    let judgement = Judgement { stays: BTreeMap::new(), changes: BTreeMap::new() };
    Court { recipe, graph, now, judgement }.ask(hook, subjects).await
}

struct Court<'a> {
    recipe: &'a Recipe,
    graph: &'a Graph,
    now: Timestamp,
    judgement: Judgement,
}

impl Court<'_> {
    /// Asks about those of `subjects` that may still move, and notes the answers.
    async fn decide(&mut self, hook: &Hook, mut subjects: Vec<usize>) -> Result<()> {
        subjects.retain(|node| !self.judgement.stays.contains_key(node));
        let (verdicts, shown) = self.ask(hook, &subjects).await?;
        for (subject, verdict) in subjects.into_iter().zip(verdicts) {
            let changes = match interpret(hook, verdict) {
                Ok(changes) => changes,
                Err(reason) => {
                    let standing =
                        if reason.code == ReasonCode::PluginFailed { Standing::Failed } else { Standing::Kept };
                    self.judgement.stays.insert(subject, Stay { reason, standing });
                    continue;
                }
            };
            for change in changes {
                let node = shown[change.part][change.row];
                let slot = self.slot(self.graph.nodes[node].table, &hook.reads[change.part].names[change.column]);
                self.judgement.changes.extend(slot.map(|slot| ((node, slot), change.value)));
            }
        }
        Ok(())
    }

    /// Keeps the parent of each row that a cascade would take against its own table's rule.
    async fn apply_guards(&mut self) -> Result<()> {
        let (recipe, graph) = (self.recipe, self.graph);
        let mut satisfied = HashSet::new();
        for (place, part) in recipe.parts.iter().enumerate() {
            for (n, guard) in part.guards.iter().flatten().enumerate() {
                let mut nodes = graph.of_table(place);
                nodes.retain(|node| graph.passed_guards.get(node).is_some_and(|passed| passed.contains(&n)));
                for hook in guard.inexact() {
                    let mut verdicts = self.ask(hook, &nodes).await?.0.into_iter();
                    nodes.retain(|_| matches!(verdicts.next(), Some(Verdict::Proceed(_))));
                }
                satisfied.extend(nodes);
            }
        }
        let edge = |link: &super::graph::Link| &recipe.tree.edges[link.edge];
        let guarded =
            || graph.links.iter().filter(|link| edge(link).moves() && recipe.parts[edge(link).child].guards.is_some());
        satisfied.extend(guarded().filter(|link| !edge(link).implicit).map(|link| link.child));
        for link in guarded().filter(|link| !satisfied.contains(&link.child)) {
            self.judgement.stays.entry(link.parent).or_insert_with(|| Stay::referenced(recipe, edge(link)));
        }
        Ok(())
    }

    /// One verdict for each subject, and for each part of the batch the rows that were shown.
    async fn ask(&self, hook: &Hook, subjects: &[usize]) -> Result<(Vec<Verdict>, Vec<Vec<usize>>)> {
        if subjects.is_empty() {
            return Ok(Default::default());
        }
        let (recipe, nodes) = (self.recipe, &self.graph.nodes);
        let mut shown = vec![Vec::new(); hook.reads.len()];
        let mut owners = vec![Vec::new(); hook.reads.len()];
        for (owner, &subject) in (0..).zip(subjects) {
            shown[0].push(subject);
            owners[0].push(owner);
            if hook.reads.len() > 1 {
                let mut seen = HashSet::new();
                self.graph.descend(recipe, subject, belongs, |node| {
                    let new = seen.insert(node);
                    let table = &recipe.tree.tables[nodes[node].table];
                    for part in (1..hook.reads.len())
                        .filter(|&part| new && node != subject && table.is_known_as(&hook.reads[part].table))
                    {
                        shown[part].push(node);
                        owners[part].push(owner);
                    }
                    new
                });
            }
        }
        let parts = owners.into_iter().zip(&shown).zip(&hook.reads);
        let id = |&node: &usize| {
            digest(&recipe.rule.name, if nodes[node].key.is_empty() { &nodes[node].address } else { &nodes[node].key })
        };
        let batch = Batch {
            ids: subjects.iter().map(|node| id(node) as u64).collect(),
            since: if hook.stage() == Stage::Destroy { vec![Some(self.now); subjects.len()] } else { Vec::new() },
            parts: parts.map(|((owners, shown), read)| Part { owners, rows: self.rows(shown, &read.names) }).collect(),
        };
        Ok((hook.judge(batch).await?, shown))
    }

    /// The rows in the named columns, as earlier plugins left them.
    fn rows(&self, nodes: &[usize], names: &[String]) -> Vec<Row> {
        let slots_in = |table: usize| names.iter().filter_map(|name| self.slot(table, name)).collect();
        let slots: Vec<Vec<usize>> = (0..self.recipe.parts.len()).map(slots_in).collect();
        let row = |&node: &usize| {
            let slots = slots[self.graph.nodes[node].table].iter();
            slots.map(|&slot| self.judgement.value(self.graph, node, slot).clone()).collect()
        };
        nodes.iter().map(row).collect()
    }

    fn slot(&self, table: usize, name: &str) -> Option<usize> {
        self.recipe.parts[table].slot(name)
    }
}

impl Judgement {
    /// A value that the host has read, as it will be archived.
    pub fn value<'a>(&'a self, graph: &'a Graph, node: usize, slot: usize) -> &'a Value {
        self.changes.get(&(node, slot)).unwrap_or(&graph.nodes[node].values[slot])
    }
}
