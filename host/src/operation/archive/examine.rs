//! Finds out all that the database can say about rows that are gathered: rules, holds, marks and values.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;

use super::gather::{Gatherer, NO_LONGER_SELECTED, last_number};
use super::graph::Stay;
use crate::catalog::{Catalog, Hold};
use crate::database::{Reach, Sql, sql};
use crate::model::{Column, Layout, ReasonCode, Row, digest};

impl Gatherer<'_> {
    pub(super) async fn examine(&mut self, catalog: Option<&Catalog>) -> Result<()> {
        self.count_twins().await?;
        self.apply_rules().await?;
        if let Some(catalog) = catalog {
            let (holds, restored) = catalog.restraints(self.session).await?;
            self.apply_holds(&holds).await?;
            self.apply_marks(catalog, &restored).await?;
        }
        self.read_values().await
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

    async fn apply_holds(&mut self, holds: &[Hold]) -> Result<()> {
        for hold in holds {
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
    async fn apply_marks(&mut self, catalog: &Catalog, layouts: &[Layout]) -> Result<()> {
        let (root, heads) = (self.recipe.tree.root(), self.graph.heads());
        let expiry = self.recipe.rule.rearchive_after.as_ref().map(|period| period.before(self.errand.now));
        let of_root = layouts.iter().filter(|layout| root.is_known_as(&layout.root().name));
        let witnesses: BTreeSet<_> = of_root.map(|layout| (&layout.root().name, &layout.witness)).collect();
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
            if part.early.len() < part.reads.len() {
                let columns = self.recipe.tree.tables[place].pick(&part.reads);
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
        let Reach { from, cargo } = self.numbered(table, nodes);
        let items = columns.iter().map(|column| self.dialect.read(&self.recipe.tree.tables[table], column));
        let select = sql!["SELECT ", Sql::join(items.chain(cargo), ", "), " FROM ", from];
        let rows = self.session.query(select).await?;
        rows.into_iter().map(|mut row| Ok((last_number(&mut row)?, row))).collect()
    }

    /// Those of `nodes` that pass `test`, in order.
    async fn passing(&mut self, table: usize, nodes: &[usize], test: &Sql) -> Result<Vec<usize>> {
        if nodes.is_empty() {
            return Ok(Vec::new());
        }
        let Reach { from, cargo } = self.numbered(table, nodes);
        let rows = self.session.query(sql!["SELECT ", &cargo[0], " FROM ", from, " WHERE ", test]).await?;
        let mut passing = rows.into_iter().map(|mut row| last_number(&mut row)).collect::<Result<Vec<_>>>()?;
        passing.sort_unstable();
        Ok(passing)
    }
}
