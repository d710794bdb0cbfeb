//! What a DBA should know about a recipe: what stops it, and what would make it faster or safer.

use std::collections::BTreeSet;

use super::Recipe;
use crate::catalog::Catalog;
use crate::config::Action;
use crate::database::Dialect;
use crate::model::Event;

/// Reasons not to move anything, each with its fix.
pub fn obstacles(recipe: &Recipe) -> Vec<String> {
    let (rule, tree) = (&recipe.rule, &recipe.tree);
    let mut obstacles = Vec::new();
    for &place in &recipe.written {
        let table = &tree.tables[place];
        obstacles.extend(table.obstacles.iter().cloned());
        if let Some(fix) = table.unseen_references.as_ref().filter(|_| tree.moves(place) && !rule.trust_visible_schema)
        {
            obstacles.push(format!(
                "{fix}; or, if no other schema refers to {}, set trust_visible_schema = true",
                table.name
            ));
        }
        let parts = tree.at(&recipe.written).into_iter().filter(|other| table.partitions.contains(&other.name));
        obstacles.extend(parts.map(|part| {
            let (part, whole) = (&part.name, &table.name);
            format!("records reach both {whole} and its partition {part}, so a row could move twice: name only {whole}")
        }));
        if Catalog::owns(&table.name) {
            obstacles.push(format!("{} is named like a table of rowvault's own catalog", table.name));
        }
        if let Some(column) = table.columns.iter().find(|column| column.name.starts_with("_rv_")) {
            obstacles.push(format!(
                "{}.{} starts with _rv_, which is kept for rowvault's own columns",
                table.name, column.name
            ));
        }
    }
    let keepers = tree.at(&tree.places(|tree, place| !tree.writes(place)));
    obstacles.extend(keepers.iter().filter_map(|table| table.unseen_rows.clone()));
    if recipe.cursor.is_empty() && obstacles.is_empty() {
        let table = &tree.root().name;
        obstacles
            .push(format!("{table} has no primary or unique key: name the columns of a record with key = [\"…\"]"));
    }
    for edge in tree.edges.iter().filter(|edge| edge.action == Action::Clear) {
        let table = &tree.tables[edge.child];
        if recipe.parts[edge.child].link_key.is_empty() && !rule.purge {
            obstacles
                .push(format!("{} has no key by which a cleared link could be set again: give it one", table.name));
        }
        for key in
            table.referenced_by.iter().filter(|key| key.references.iter().any(|name| edge.cleared.contains(name)))
        {
            obstacles.push(format!(
                "clearing {}.{} would alter or orphan rows of {}: give that relation another action",
                table.name,
                edge.cleared.join(", "),
                key.child
            ));
        }
    }
    let dropped = |table: usize| table != 0 && tree.moves(table) && !tree.reaches(table, Action::Archive);
    for edge in tree.edges.iter().filter(|edge| edge.action == Action::Archive && edge.enforced && edge.child != 0) {
        if dropped(edge.parent) && !rule.purge {
            let (child, parent) = (&tree.tables[edge.child].name, &tree.tables[edge.parent].name);
            let entry = tree.entry_for(edge.parent, edge.child, &edge.columns, "delete");
            obstacles.push(format!(
                "rows of {child} would be archived without their parents in {parent}, so no restore could put them \
                 back: archive {parent} too, or list {entry}"
            ));
        }
    }
    if !rule.fire_triggers {
        let fired = triggers(recipe).into_iter();
        obstacles.extend(
            fired.map(|trigger| format!("the move would fire {trigger}: if it should, set fire_triggers = true")),
        );
    }
    obstacles
}

/// The triggers and rewrite rules that a move fires, as `NAME on TABLE`.
pub fn triggers(recipe: &Recipe) -> Vec<String> {
    let tree = &recipe.tree;
    let mut fired = BTreeSet::new();
    for (place, table) in tree.tables.iter().enumerate() {
        let cleared = || tree.edges.iter().filter(|edge| edge.child == place).flat_map(|edge| &edge.cleared);
        let fires = |event: &Event| match event {
            Event::Insert => false,
            Event::Delete => tree.moves(place),
            Event::Update(columns) => cleared().any(|name| columns.is_empty() || columns.contains(name)),
        };
        let triggers = table.triggers.iter().filter(|trigger| fires(&trigger.event));
        fired.extend(triggers.map(|trigger| format!("{} on {}", trigger.name, table.name)));
    }
    fired.into_iter().collect()
}

pub fn missing_grants(recipe: &Recipe) -> Vec<String> {
    let (tree, mut missing) = (&recipe.tree, BTreeSet::new());
    for (place, table) in tree.tables.iter().enumerate() {
        let grants = &table.missing_grants;
        let needs = [
            (tree.moves(place), &grants.to_remove),
            (tree.reaches(place, Action::Clear), &grants.to_update),
            (!tree.writes(place), &grants.to_read),
        ];
        missing.extend(needs.into_iter().filter(|(needed, _)| *needed).flat_map(|(_, grants)| grants));
    }
    missing.into_iter().cloned().collect()
}

/// The grants that would show the triggers and foreign keys which the rule does not take on trust.
pub fn missing_insight(recipe: &Recipe) -> Vec<String> {
    let (rule, tree) = (&recipe.rule, &recipe.tree);
    let of = |&place: &usize| {
        let grants = &tree.tables[place].missing_grants;
        let references = grants.to_see_references.clone().filter(|_| tree.moves(place) && !rule.trust_visible_schema);
        grants.to_see_triggers.clone().filter(|_| !rule.fire_triggers).into_iter().chain(references)
    };
    recipe.written.iter().flat_map(of).collect()
}

/// A `CREATE INDEX` for each link that makes every chunk scan a whole table.
pub fn missing_indexes(dialect: &dyn Dialect, recipe: &Recipe) -> Vec<String> {
    let tree = &recipe.tree;
    let links = tree.edges.iter().map(|edge| (edge.child, &edge.columns));
    let key = (tree.root().row_id.is_empty() && !recipe.key.is_empty()).then_some((0, &recipe.key));
    let missing = links.chain(key).filter(|(table, columns)| !tree.tables[*table].is_indexed(columns));
    let create = |(table, columns): (usize, &Vec<String>)| {
        let table = &tree.tables[table].name;
        let mut name = format!("{}_{}", table.name, columns.join("_"));
        name.truncate(name.floor_char_boundary(59));
        let columns: Vec<String> = columns.iter().map(|column| dialect.quote(column)).collect();
        format!(
            "CREATE INDEX {} ON {} ({});",
            dialect.quote(&format!("{name}_idx")),
            dialect.table(table),
            columns.join(", ")
        )
    };
    missing.map(create).collect::<BTreeSet<_>>().into_iter().collect()
}

/// What `run` says before it starts.
pub fn warnings(dialect: &dyn Dialect, recipe: &Recipe) -> Vec<String> {
    let indexes = missing_indexes(dialect, recipe).into_iter();
    indexes.map(|create| format!("each chunk scans a whole table for want of an index: {create}")).collect()
}
