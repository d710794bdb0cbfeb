//! Writing the proposal: surveyed tables in, commented TOML out.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;

use super::clock::{self, Clock, Format};
use super::links::{Links, Proposal};
use super::names::words;
use super::{LARGE_TABLE, MOST_RULES, Survey, shortlist};
use crate::config::{Action, escape_variables, replace_passwords};
use crate::model::TableName;

const PREFACE: &str = "\
# Proposed by `rowvault init`. Every rule is inactive: it runs only when a command names it.
# For each rule that you want: check its age and its relations, see what it would do with
# `rowvault plan RULE`, then set `active = true`. Delete the others.
";

const BRAKES: &str = "
# Brakes for a busy database:
# [limits]
# max_rows_per_second = 5000
# window = \"22:00-06:00 UTC\"
";

const ACTIONS: &str = "\
# Related rows: \"archive\" moves them with the record, \"clear\" sets their link to NULL,
# \"delete\" drops them for good, and \"keep\" leaves a record live while it has any.
";

/// `surveys` come largest first. `notes` are sentences for the reader.
pub(super) fn configuration(url: &str, surveys: &[Survey], notes: &[String]) -> String {
    let mut text = format!("{PREFACE}\n{}{BRAKES}", database(url));

    let dated = shortlist(surveys).into_iter().filter_map(|n| Some((&surveys[n], clock::choose(&surveys[n])?)));
    let rules: Vec<_> = dated.collect();
    let has_rule = |table: &TableName| rules.iter().any(|(survey, _)| survey.table.name == *table);
    let links = Links::find(surveys);
    let proposals: Vec<_> = rules.iter().map(|(survey, _)| links.propose(&survey.table.name, has_rule)).collect();
    // The tables whose rows move with another table's records, each with one such table.
    let mut wholes = HashMap::new();
    for ((survey, _), related) in rules.iter().zip(&proposals) {
        let parts = related.iter().filter(|entry| entry.action == Some(Action::Archive));
        wholes.extend(parts.map(|entry| (entry.link.child, &survey.table.name)));
    }
    if rules.is_empty() {
        text += "\n# No table with a time column was found. A rule looks like this:\n# [rules.old-rows]\n";
        text += "# table = \"my_table\"\n# where = \"state = 'closed'\"\n";
    } else {
        text += &format!("\n{ACTIONS}");
    }
    let mut names = HashSet::new();
    for ((survey, clock), related) in rules.iter().zip(&proposals) {
        let table = &survey.table.name;
        text += &rule(&unused_name(table, &mut names), survey, clock, related, wholes.get(table).copied());
    }

    let is_left = |survey: &&Survey| !has_rule(&survey.table.name) && !wholes.contains_key(&survey.table.name);
    let left = surveys.iter().filter(|survey| survey.rows >= LARGE_TABLE).filter(is_left).take(MOST_RULES);
    let left = left.map(|survey| format!("{} is large too, and has no rule yet.", size(survey)));
    let remarks: String = left.chain(notes.iter().cloned()).map(comment).collect();
    if remarks.is_empty() { text } else { format!("{text}\n{remarks}") }
}

fn database(url: &str) -> String {
    // A NUL marks the passwords until the rest is escaped; no URL that connects can hold one.
    let marked = replace_passwords(url, "\0");
    let url = escape_variables(&marked).replace('\0', "${DB_PASSWORD}");
    let advice = "# Set the environment variable DB_PASSWORD to the password as it is, with no URL escapes.\n";
    format!("{}database = {}\n", if marked.contains('\0') { advice } else { "" }, string(&url))
}

fn size(survey: &Survey) -> String {
    match survey.rows {
        0 => quoted(&survey.table.name),
        rows => format!("{} (about {rows} rows)", quoted(&survey.table.name)),
    }
}

fn rule(name: &str, survey: &Survey, clock: &Clock<'_>, related: &[Proposal<'_>], whole: Option<&TableName>) -> String {
    let table = &survey.table;
    let mut text = format!("\n{}", comment(size(survey)));
    if let Some(whole) = whole {
        text += &comment(format!("These rows also move as parts of the records of {}.", quoted(whole)));
        text += &comment("Activate only one of the two rules, or this one takes rows out of those records.");
    }
    text.extend(table.obstacles.iter().chain(&table.unseen_references).map(|fix| comment(format!("First: {fix}"))));
    text += &format!("[rules.{name}]\nactive = false\ntable = {}\n", quoted(&table.name));
    if table.key().is_none() && table.row_id.is_empty() {
        text += "# The table has no key. Name the columns that tell its rows apart:\n# key = []\n";
    }
    text += &select(clock);

    let (listed, unlisted): (Vec<_>, Vec<_>) = related.iter().partition(|proposal| proposal.action.is_some());
    if !listed.is_empty() {
        let entries: String = listed.iter().filter_map(|proposal| entry(proposal, &table.name)).collect();
        text += &format!("related = [\n{entries}]\n");
    }
    for Proposal { link, reason, .. } in unlisted {
        text += &comment(format!("{} by {} needs no entry: {reason}.", quoted(link.child), list(&link.columns)));
    }
    text + "# retention = { for = \"7y\" }   # without it, the archive is kept for ever\n"
}

fn select(clock: &Clock<'_>) -> String {
    let (advice, format) = match &clock.format {
        Format::Native => (String::new(), String::new()),
        Format::Given(format) => {
            (comment("The format is a guess from the first rows."), format!(", format = {}", quoted(format)))
        }
        Format::Either(one, other) => {
            let (one, other) = (quoted(one), quoted(other));
            (
                comment(format!("The first rows fit two formats. Add the right one: format = {one} or {other}.")),
                String::new(),
            )
        }
        Format::Unseen => (
            comment("A guess from the column's name. Unless it holds ISO 8601 text, add a format such as \"unix\"."),
            String::new(),
        ),
    };
    let column = quoted(&clock.column.name);
    format!("{advice}select = [{{ plugin = \"age\", column = {column}, older_than = \"2y\"{format} }}]\n")
}

fn entry(Proposal { link, action, reason }: &Proposal<'_>, root: &TableName) -> Option<String> {
    let parent = if link.parent == root { String::new() } else { format!(", parent = {}", quoted(link.parent)) };
    let guess = if link.declared.is_none() { "a guess from names, with no foreign key; " } else { "" };
    let (table, column, action) = (quoted(link.child), list(&link.columns), serde_json::json!((*action)?));
    Some(format!("  {{ table = {table}, column = {column}{parent}, action = {action} }},  # {guess}{reason}\n"))
}

/// A valid rule name for `table` that is not yet `taken`.
fn unused_name(table: &TableName, taken: &mut HashSet<String>) -> String {
    let mut slug = words(&table.to_string()).join("-");
    slug.retain(|letter| letter.is_ascii());
    slug.truncate(50);
    let base = format!("old-{}", Some(slug.trim_matches('-')).filter(|slug| !slug.is_empty()).unwrap_or("rows"));
    let (mut name, mut count) = (base.clone(), 1);
    while !taken.insert(name.clone()) {
        count += 1;
        name = format!("{base}-{count}");
    }
    name
}

fn list(names: &[String]) -> String {
    match names {
        [only] => quoted(only),
        _ => format!("[{}]", names.iter().map(quoted).collect::<Vec<_>>().join(", ")),
    }
}

/// A TOML string that reads back as exactly `name`.
pub(super) fn quoted(name: impl Display) -> String {
    string(&escape_variables(&name.to_string()))
}

fn string(text: &str) -> String {
    format!("\"{}\"", one_line(&text.replace('\\', "\\\\").replace('"', "\\\"")))
}

fn comment(text: impl AsRef<str>) -> String {
    format!("# {}\n", one_line(text.as_ref()))
}

/// A line break in a table's name must not end a comment and start a line of configuration.
fn one_line(text: &str) -> String {
    let escape = |letter: char| match letter.is_control() {
        true => format!("\\u{:04X}", u32::from(letter)),
        false => letter.to_string(),
    };
    text.chars().map(escape).collect()
}
