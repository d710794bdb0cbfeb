//! The relation tree: which rows go with a record, from the rule's entries and the foreign keys.

use std::sync::Arc;

use anyhow::Result;

use super::Errand;
use super::schema::resolve_column;
use crate::config::{Action, Relation, Rule};
use crate::database::{Sql, sql};
use crate::model::{ErrorKind, ForeignKey, OnDelete, Table};

/// A graph, strictly: a table can be reached by several edges, and edges can form cycles.
pub struct Tree {
    /// The rule's own table is first.
    pub tables: Vec<Arc<Table>>,
    pub edges: Vec<Edge>,
}

#[derive(Clone)]
pub struct Edge {
    pub parent: usize,
    pub child: usize,
    pub columns: Vec<String>,
    pub references: Vec<String>,
    pub action: Action,
    /// The columns that `clear` sets to NULL.
    pub cleared: Vec<String>,
    /// The rule does not list it: it is there because of a foreign key.
    pub implicit: bool,
    /// A foreign key stands behind it.
    pub enforced: bool,
    /// Which of the child's rows it is about.
    pub filter: Option<Sql>,
    /// Which of the parent's rows it is about.
    pub parent_filter: Option<Sql>,
}

impl Edge {
    /// Whether the child rows leave the live table with their parent.
    pub fn moves(&self) -> bool {
        matches!(self.action, Action::Archive | Action::Delete)
    }

    /// A row of the rule's own table that is reached only by a foreign key must satisfy the rule,
    /// and then moves in the same transaction as a record of its own, with its own retention.
    pub fn promotes(&self) -> bool {
        self.implicit && self.child == 0 && self.moves()
    }
}

/// An entry of `related`, with its tables found.
struct Entry<'a> {
    relation: &'a Relation,
    children: Vec<Arc<Table>>,
    /// `None` for the rule's table.
    parent: Option<Arc<Table>>,
    used: bool,
}

impl Tree {
    pub async fn build(errand: &Errand, rule: &Rule, root: Arc<Table>) -> Result<Self> {
        let resolve =
            async |typed: &str| errand.schema.resolve(typed).await.map_err(|error| errand.locate(rule, typed, error));
        let ruled = resolve(&rule.table).await?;
        let mut entries = Vec::new();
        for relation in &rule.related {
            let children = errand.schema.family(resolve(&relation.table).await?).await?;
            let parent = match &relation.parent {
                Some(parent) => Some(resolve(parent).await?),
                None => None,
            };
            entries.push(Entry { relation, children, parent, used: false });
        }

        let mut tree = Self { tables: vec![root], edges: Vec::new() };
        let mut expanded = Vec::new();
        while let Some(parent) = (0..tree.tables.len()).find(|&n| tree.moves(n) && !expanded.contains(&n)) {
            expanded.push(parent);
            let table = Arc::clone(&tree.tables[parent]);
            let mut listed = Vec::new();
            for entry in &mut entries {
                if entry.parent.as_ref().map_or(parent == 0, |named| table.is_known_as(&named.name)) {
                    entry.used = true;
                    let named = entry.parent.as_ref().unwrap_or(&ruled);
                    for child in &entry.children {
                        let edge = tree.listed_edge(errand, rule, (parent, named), child, entry.relation)?;
                        listed.push((tree.edges.len(), entry.relation.filter.as_deref()));
                        tree.edges.push(edge);
                    }
                }
            }
            for key in &table.referenced_by {
                let covering = listed.iter().filter(|(edge, _)| tree.follows(&tree.edges[*edge], key));
                // Rows that no entry's `where` picks are still the foreign key's to cascade to.
                let Some(filters) = covering.map(|(_, filter)| *filter).collect::<Option<Vec<&str>>>() else {
                    continue;
                };
                let child = errand.schema.require(&key.child).await?;
                let edge = tree.implicit_edge(rule, parent, &child, key, &filters)?;
                tree.edges.push(edge);
            }
        }

        match entries.iter().find(|entry| !entry.used).and_then(|entry| entry.relation.parent.as_ref()) {
            Some(parent) => Err(errand.config().error_at(
                &rule.name,
                parent,
                format!("no rows of the parent {parent:?} move with the record: list it with the action \"archive\""),
            )),
            None => Ok(tree),
        }
    }

    pub fn root(&self) -> &Table {
        &self.tables[0]
    }

    /// Whether rows are removed from this table.
    pub fn moves(&self, table: usize) -> bool {
        table == 0 || self.edges.iter().any(|edge| edge.child == table && edge.moves())
    }

    /// Whether rows of this table are removed or altered.
    pub fn writes(&self, table: usize) -> bool {
        self.moves(table) || self.reaches(table, Action::Clear)
    }

    pub fn reaches(&self, table: usize, action: Action) -> bool {
        self.edges.iter().any(|edge| edge.child == table && edge.action == action)
    }

    /// The places of the tables that pass `test`.
    pub fn places(&self, test: impl Fn(&Self, usize) -> bool) -> Vec<usize> {
        (0..self.tables.len()).filter(|&table| test(self, table)).collect()
    }

    pub fn at(&self, places: &[usize]) -> Vec<&Table> {
        places.iter().map(|&table| &*self.tables[table]).collect()
    }

    fn place(&mut self, table: &Arc<Table>) -> usize {
        self.tables.iter().position(|known| known.name == table.name).unwrap_or_else(|| {
            self.tables.push(Arc::clone(table));
            self.tables.len() - 1
        })
    }

    /// Whether the edge is that foreign key, with its columns in any order, over all of its rows.
    /// An edge to one partition or heir of the key's table is not: the rest would be cascaded away.
    fn follows(&self, edge: &Edge, key: &ForeignKey) -> bool {
        let pairs = || edge.columns.iter().zip(&edge.references);
        self.tables[edge.child].contains(&key.child)
            && edge.columns.len() == key.columns.len()
            && key.columns.iter().zip(&key.references).all(|pair| pairs().any(|own| own == pair))
    }

    /// `named` is the table that the rule gives as the parent. The one at `parent` may be its heir.
    fn listed_edge(
        &mut self,
        errand: &Errand,
        rule: &Rule,
        (parent, named): (usize, &Table),
        child: &Arc<Table>,
        relation: &Relation,
    ) -> Result<Edge> {
        let wrong = |message: String| errand.config().error_at(&rule.name, &relation.table, message);
        let resolve = |table: &Table, typed: &[String]| -> Result<Vec<String>> {
            typed
                .iter()
                .map(|name| resolve_column(table, name).map_err(|error| errand.locate(rule, name, error)))
                .collect()
        };
        let table = Arc::clone(&self.tables[parent]);
        let columns = resolve(child, &relation.columns)?;
        let declared = |key: &ForeignKey| -> Option<Vec<String>> {
            let reference = |name| key.columns.iter().position(|own| own == name).map(|n| key.references[n].clone());
            (child.is_known_as(&key.child) && key.columns.len() == columns.len())
                .then(|| columns.iter().map(reference).collect())?
        };
        let own = table.referenced_by.iter().find_map(declared);
        // An heir inherits no keys, and a foreign key to its ancestor never points at its rows.
        let inherited = named.referenced_by.iter().find_map(declared).filter(|_| own.is_none());
        let unreachable = inherited.is_some() && relation.references.is_empty() && named.heirs.contains(&table.name);
        let references = match own.or(inherited) {
            _ if !relation.references.is_empty() => resolve(&table, &relation.references)?,
            Some(references) => references,
            None => {
                // Matching such a column against this parent's key would take other records' rows.
                let same_columns = |key: &&ForeignKey| key.columns == columns && !table.is_known_as(&key.parent);
                if let Some(key) = child.references.iter().find(same_columns) {
                    return Err(wrong(format!(
                        "{}.{} refers to {}, not to {}: add parent = \"{}\", or give `references`",
                        child.name,
                        columns.join(", "),
                        key.parent,
                        table.name,
                        key.parent
                    )));
                }
                if parent == 0 && !rule.key.is_empty() {
                    resolve(&table, &rule.key)?
                } else {
                    table.key().or(named.key()).unwrap_or_default().to_vec()
                }
            }
        };
        if references.len() != columns.len() {
            return Err(wrong(format!(
                "cannot tell what {}.{} refers to: give as many columns of {} in `references`",
                child.name,
                columns.join(", "),
                table.name
            )));
        }
        let cleared = match relation.action {
            Action::Clear => nullable(child, &columns),
            _ => Vec::new(),
        };
        if relation.action == Action::Clear && cleared.is_empty() {
            return Err(wrong(format!(
                "{}.{} cannot be NULL, so it cannot be cleared",
                child.name,
                columns.join(", ")
            )));
        }
        let mut edge = Edge {
            parent,
            child: self.place(child),
            columns,
            references,
            action: relation.action,
            cleared,
            implicit: false,
            enforced: false,
            filter: relation.filter.as_deref().map(Sql::from_operator),
            parent_filter: unreachable.then(|| sql!["1 = 0"]),
        };
        let keys: Vec<&ForeignKey> = table.referenced_by.iter().filter(|key| self.follows(&edge, key)).collect();
        edge.enforced = unreachable || !keys.is_empty();
        if let [key] = keys[..] {
            edge.parent_filter = key.parent_filter.as_deref().map(Sql::from_operator);
            if let (Action::Clear, OnDelete::SetNull(columns)) = (edge.action, &key.on_delete) {
                edge.cleared = nullable(child, columns);
            }
        }
        Ok(edge)
    }

    /// The edge for a foreign key, over the rows that none of the `listed` filters picks.
    fn implicit_edge(
        &mut self,
        rule: &Rule,
        parent: usize,
        child: &Arc<Table>,
        key: &ForeignKey,
        listed: &[&str],
    ) -> Result<Edge> {
        let place = self.place(child);
        let (action, cleared) = match &key.on_delete {
            OnDelete::Cascade if rule.purge => {
                return Err(ErrorKind::Refused.error(format!(
                    "deleting from {} cascades to {}, and a purge must say so itself: add {} to `related`",
                    key.parent,
                    key.child,
                    self.entry_for(parent, place, &key.columns, "delete")
                )));
            }
            OnDelete::SetNull(columns) if nullable(child, columns) == *columns => (Action::Clear, columns.clone()),
            OnDelete::Cascade => (Action::Archive, Vec::new()),
            OnDelete::Restrict if place == 0 => (Action::Archive, Vec::new()),
            OnDelete::Restrict | OnDelete::SetNull(_) => (Action::Keep, Vec::new()),
        };
        let any_listed = Sql::join(listed.iter().copied().map(Sql::from_operator), " OR ");
        Ok(Edge {
            parent,
            child: place,
            columns: key.columns.clone(),
            references: key.references.clone(),
            action,
            cleared,
            implicit: true,
            enforced: true,
            filter: (!listed.is_empty()).then(|| sql!["((", any_listed, ") IS NOT TRUE)"]),
            parent_filter: key.parent_filter.as_deref().map(Sql::from_operator),
        })
    }

    /// An entry of `related`, as a user would write it.
    pub fn entry_for(&self, parent: usize, child: usize, columns: &[String], action: &str) -> String {
        let column = match columns {
            [only] => format!("{only:?}"),
            _ => format!("{columns:?}"),
        };
        let name = |table: usize| self.tables[table].name.to_string();
        let parent = if parent == 0 { String::new() } else { format!(", parent = {:?}", name(parent)) };
        format!("{{ table = {:?}, column = {column}{parent}, action = {action:?} }}", name(child))
    }
}

fn nullable(table: &Table, columns: &[String]) -> Vec<String> {
    table.pick(columns).into_iter().filter(|column| column.nullable).map(|column| column.name).collect()
}
