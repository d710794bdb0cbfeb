//! The links between tables, declared or likely, and what a rule should do about each.

use std::collections::{HashMap, HashSet, VecDeque};

use super::names::{ends_among, stem, words};
use super::{Survey, is_own};
use crate::config::Action;
use crate::model::{Column, OnDelete, Table, TableName};

/// What tables are called whose rows mean nothing without their parent.
const PARTS: &str =
    "line item detail position comment note message reply reaction attachment event history log entry tag";
/// What tables are called whose rows are records in their own right, as in `customer_order`.
const WHOLES: &str = "order invoice payment transaction ticket account contract subscription project";
/// Parts point at these too, as a comment does at its author, without belonging to them.
const BYSTANDERS: &str = "user customer account employee agent author person member staff product type status category";

pub(super) struct Link<'a> {
    pub child: &'a TableName,
    pub columns: Vec<String>,
    pub parent: &'a TableName,
    /// `None` for a guess from names.
    pub declared: Option<&'a OnDelete>,
    /// The child looks like a part of this parent, and of no other.
    is_part: bool,
}

/// What to do about one link of a record.
pub(super) struct Proposal<'a> {
    pub link: &'a Link<'a>,
    /// `None` where leaving the foreign key unlisted is safer than any entry.
    pub action: Option<Action>,
    pub reason: &'static str,
}

/// Every link, by its parent.
pub(super) struct Links<'a>(HashMap<&'a TableName, Vec<Link<'a>>>);

impl<'a> Links<'a> {
    pub fn find(surveys: &'a [Survey]) -> Self {
        let tables = || surveys.iter().map(|survey| &survey.table);
        let mut by_child: HashMap<_, Vec<Link<'a>>> = HashMap::new();
        // A key on one partition cannot be written as an entry; it is followed all the same.
        for key in tables().flat_map(|table| &table.referenced_by).filter(|key| key.parent_filter.is_none()) {
            let links = by_child.entry(&key.child).or_default();
            if !is_own(&key.child)
                && !links.iter().any(|link| link.parent == &key.parent && link.columns == key.columns)
            {
                let (columns, declared) = (key.columns.clone(), Some(&key.on_delete));
                links.push(Link { child: &key.child, columns, parent: &key.parent, declared, is_part: false });
            }
        }
        let by_stem = tables().map(|table| ((&table.name.schema, stem_of(&table.name)), table)).collect();
        for child in tables() {
            let is_declared = |column: &Column| child.references.iter().any(|key| key.columns.contains(&column.name));
            for column in child.columns.iter().filter(|column| !is_declared(column)) {
                if let Some(parent) = guess_parent(child, column, &by_stem) {
                    let (child, columns) = (&child.name, vec![column.name.clone()]);
                    let link = Link { child, columns, parent: &parent.name, declared: None, is_part: false };
                    by_child.entry(child).or_default().push(link);
                }
            }
        }

        let mut by_parent: HashMap<_, Vec<_>> = HashMap::new();
        for mut links in by_child.into_values() {
            if let Some(owner) = owner(&links) {
                links[owner].is_part = true;
            }
            links.into_iter().for_each(|link| by_parent.entry(link.parent).or_default().push(link));
        }
        by_parent.values_mut().for_each(|links| links.sort_by_key(|link| (link.child, link.columns.clone())));
        Self(by_parent)
    }

    /// The links of a record of `root`, parents first. `has_rule` tells which tables get a rule.
    pub fn propose(&'a self, root: &'a TableName, has_rule: impl Fn(&TableName) -> bool) -> Vec<Proposal<'a>> {
        let (mut proposals, mut reached, mut parents) = (Vec::new(), HashSet::from([root]), VecDeque::from([root]));
        while let Some(parent) = parents.pop_front() {
            for link in self.0.get(parent).into_iter().flatten() {
                let (action, reason) =
                    treatment(link, link.child == root || link.child == parent, has_rule(link.child));
                if action == Some(Action::Archive) && reached.insert(link.child) {
                    parents.push_back(link.child);
                }
                proposals.push(Proposal { link, action, reason });
            }
        }
        proposals
    }
}

/// Rows that are listed with `archive` move however new they are, so other records are never listed so.
fn treatment(link: &Link<'_>, loops: bool, child_has_rule: bool) -> (Option<Action>, &'static str) {
    match link.declared {
        Some(OnDelete::SetNull(columns)) if *columns == link.columns => (Some(Action::Clear), "ON DELETE SET NULL"),
        Some(OnDelete::SetNull(_)) => (None, "its foreign key says which columns are cleared"),
        Some(_) if loops => (None, "it leads back into the record, and is followed as its foreign key says"),
        Some(OnDelete::Cascade) if child_has_rule && !link.is_part => {
            (None, "it cascades, and moves along only where its own rule agrees")
        }
        Some(OnDelete::Cascade) => (Some(Action::Archive), "ON DELETE CASCADE"),
        _ if link.is_part && !loops => (Some(Action::Archive), "looks like a part of the record"),
        _ => (Some(Action::Keep), "looks like a record of its own"),
    }
}

fn stem_of(table: &TableName) -> String {
    stem(&words(&table.name))
}

/// The table that `column` seems to point at: `ticket` for `ticket_id`, `TicketId` or
/// `last_ticket_id`, and `incident` for a column of `incident_event` that is named like its key.
fn guess_parent<'a>(
    child: &'a Table,
    column: &Column,
    by_stem: &HashMap<(&'a Option<String>, String), &'a Table>,
) -> Option<&'a Table> {
    let table = |words: &[String]| by_stem.get(&(&child.name.schema, stem(words))).copied();
    let key_of = |parent: &'a Table| match parent.key()? {
        [key] => parent.column(key),
        _ => None,
    };
    let by_column = || {
        let mut named = words(&column.name);
        let last = named.pop()?;
        named.extend(Some(last.strip_suffix("id")?.to_owned()).filter(|rest| !rest.is_empty()));
        (0..named.len()).find_map(|skipped| table(&named[skipped..])).or((named == ["parent"]).then_some(child))
    };
    let by_table = || {
        let named = words(&child.name.name);
        let parent = (1..named.len()).rev().find_map(|kept| table(&named[..kept]))?;
        // Two tables that each call their own key `id` or `code` are not linked by it.
        let is_own_key = key_of(child) == Some(column) || column.name.eq_ignore_ascii_case("id");
        (key_of(parent)?.name == column.name && !is_own_key).then_some(parent)
    };
    let parent = by_column().or_else(by_table)?;
    let key = key_of(parent)?;
    let is_itself = parent.name == child.name && key.name == column.name;
    (!is_itself && (key.kind == column.kind || column.loose)).then_some(parent)
}

/// Which of one child's links leads to the table that it is a part of.
fn owner(links: &[Link<'_>]) -> Option<usize> {
    let child = stem_of(links.first()?.child);
    if ends_among(&child, WHOLES) {
        return None;
    }
    let claims = links.iter().enumerate().filter(|(_, link)| link.parent != link.child).filter_map(|(n, link)| {
        let parent = stem_of(link.parent);
        let shared = if child.starts_with(&parent) { parent.len() } else { 0 };
        let is_plain = link.columns.iter().any(|column| stem(&words(column)).starts_with(&parent));
        let cascades = link.declared == Some(&OnDelete::Cascade);
        let is_likely = ends_among(&child, PARTS) && !ends_among(&parent, BYSTANDERS) && (is_plain || cascades);
        (shared > 0 || is_likely).then_some(((shared, cascades, is_plain), n))
    });
    let mut claims: Vec<_> = claims.collect();
    claims.sort_unstable();
    match claims[..] {
        // With two equal claims, keeping both parents live is the safe mistake.
        [.., (next, _), (best, _)] if next == best => None,
        _ => claims.last().map(|(_, n)| *n),
    }
}
