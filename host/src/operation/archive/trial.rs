//! Shows a plugin's author what it answers, record by record. It neither locks nor changes anything.

use std::collections::HashSet;

use anyhow::Result;
use serde::Serialize;

use super::gather::{Gatherer, Locking};
use super::graph::Graph;
use super::{Recipe, judge};
use crate::config::Rule;
use crate::database::{Mode, Sql, sql};
use crate::model::{Condition, ErrorKind, Key, Kind, Value};
use crate::operation::Errand;
use crate::operation::tree::Tree;
use crate::plugin::{Change, Hook, Stage, Usage, Verdict};

pub const MOST_RECORDS: usize = 1000;

/// Which entries of a rule to try. The default is all of them.
#[derive(Clone, Debug, Default)]
pub struct TrialFilter {
    pub plugin: Option<String>,
    pub hook: Option<Stage>,
}

/// What one entry of a rule made of some records, which it was given in one call.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trial {
    pub plugin: String,
    pub hook: Stage,
    /// What it has the database apply first, as SQL.
    pub condition: Option<String>,
    pub records: Vec<TrialRecord>,
    pub usage: Usage,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TrialRecord {
    pub key: Vec<Value>,
    pub verdict: TrialVerdict,
    /// Why it is kept or has failed, or why the hook was not asked.
    pub reason: Option<String>,
    pub changes: Vec<ChangedValue>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TrialVerdict {
    Proceed,
    Keep,
    Fail,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ChangedValue {
    pub table: String,
    pub column: String,
    pub kind: Kind,
    pub before: Value,
    pub after: Value,
}

pub async fn on_candidates(errand: &Errand, rule: &str, which: &TrialFilter, limit: usize) -> Result<Vec<Trial>> {
    if !(1..=MOST_RECORDS).contains(&limit) {
        return Err(ErrorKind::Config.error(format!("a plugin can be tested on 1 to {MOST_RECORDS} records")));
    }
    try_out(errand, recipe(errand, errand.rule(rule)?).await?, which, limit).await
}

/// Takes every row of the rule's table, so that those which a condition leaves out are shown too.
pub async fn on_all_rows(errand: &Errand, rule: &Rule, which: &TrialFilter) -> Result<Vec<Trial>> {
    let mut recipe = recipe(errand, rule).await?;
    recipe.selector.sql = sql!["1 = 1"];
    try_out(errand, recipe, which, MOST_RECORDS).await
}

async fn recipe(errand: &Errand, rule: &Rule) -> Result<Recipe> {
    let table = errand.schema.resolve(&rule.table).await.map_err(|error| errand.locate(rule, &rule.table, error))?;
    let recipe = Recipe::new(errand, rule, table, None).await?;
    match recipe.tree.root().obstacles.first() {
        Some(obstacle) => Err(ErrorKind::Refused.error(obstacle)),
        None => Ok(recipe),
    }
}

async fn try_out(errand: &Errand, mut recipe: Recipe, which: &TrialFilter, limit: usize) -> Result<Vec<Trial>> {
    // A run shows `on_destroy` archived records. Live ones have the same shape, and exist from the start.
    let mut at_the_end = Vec::new();
    if !recipe.rule.purge {
        let related = recipe.tree.at(&recipe.tree.places(Tree::moves)[1..]);
        at_the_end = errand.hooks(&recipe.rule, Stage::Destroy, recipe.tree.root(), &related).await?;
        at_the_end.iter().for_each(|hook| recipe.also_read(hook));
    }
    let wanted = |hook: &&Hook| {
        which.plugin.as_ref().is_none_or(|name| *name == hook.name) && which.hook.is_none_or(|one| one == hook.stage())
    };
    let hooks: Vec<&Hook> =
        recipe.selector.hooks.iter().chain(&recipe.actions).chain(&at_the_end).filter(wanted).collect();
    if hooks.is_empty() {
        let plugin = which.plugin.as_ref().map_or("plugin".into(), |name| format!("plugin {name:?}"));
        let list = which.hook.map(|hook| format!(" in `{}`", hook.list())).unwrap_or_default();
        return Err(ErrorKind::Config.error(format!("rule {} lists no {plugin}{list}", recipe.rule.name)));
    }

    let keys = recipe.candidates(errand, None, limit).await?;
    let mut graph = Graph::default();
    if !keys.is_empty() {
        let mut session = errand.begin(Mode::Snapshot).await?;
        graph = Gatherer::new(errand, &recipe, &mut *session, Locking::None).gather(&keys, None).await?;
        session.rollback().await;
    }
    let sample = Sample { errand, recipe: &recipe, graph, keys };
    let mut trials = Vec::new();
    for hook in hooks {
        trials.push(sample.show_to(hook).await?);
    }
    Ok(trials)
}

struct Sample<'a> {
    errand: &'a Errand,
    recipe: &'a Recipe,
    graph: Graph,
    keys: Vec<Key>,
}

impl Sample<'_> {
    async fn show_to(&self, hook: &Hook) -> Result<Trial> {
        let Self { errand, recipe, graph, .. } = self;
        let condition = (hook.condition != Condition::TRUE)
            .then(|| errand.database().dialect().condition(recipe.tree.root(), &hook.condition))
            .transpose()?;
        let matching = self.matching(condition.as_ref()).await?;
        let matches = |node: usize| matching.contains(&graph.nodes[node].key);

        let asked: Vec<usize> = (0..graph.queued).filter(|&node| !hook.exact && matches(node)).collect();
        let (verdicts, shown) = match judge::ask_alone(recipe, graph, errand.now, hook, &asked).await {
            Err(error) if ErrorKind::of(&error) == ErrorKind::Plugin => {
                (vec![Verdict::Fail(format!("{error:#}")); asked.len()], Vec::new())
            }
            other => other?,
        };
        let mut verdicts = verdicts.into_iter();
        let mut records = Vec::new();
        for node in 0..graph.queued {
            let mut changes = Vec::new();
            let (verdict, reason) = if !matches(node) {
                let verdict = if hook.stage() == Stage::Select { TrialVerdict::Keep } else { TrialVerdict::Proceed };
                (verdict, Some("it does not match the condition".to_owned()))
            } else {
                // An exact condition has no verdicts to add.
                match verdicts.next().unwrap_or(Verdict::Proceed(Vec::new())) {
                    Verdict::Proceed(made) => {
                        changes.extend(made.into_iter().filter_map(|change| self.explain(hook, &shown, change)));
                        (TrialVerdict::Proceed, None)
                    }
                    Verdict::Keep { reason, .. } => (TrialVerdict::Keep, Some(reason)),
                    Verdict::Fail(cause) => (TrialVerdict::Fail, Some(cause)),
                }
            };
            records.push(TrialRecord { key: graph.nodes[node].key.clone(), verdict, reason, changes });
        }
        let condition = condition.map(|test| test.to_string());
        Ok(Trial { plugin: hook.name.clone(), hook: hook.stage(), condition, records, usage: hook.usage() })
    }

    /// The keys of the sample that pass `test`.
    async fn matching(&self, test: Option<&Sql>) -> Result<HashSet<Key>> {
        let Some(test) = test.filter(|_| !self.keys.is_empty()) else { return Ok(self.keys.iter().cloned().collect()) };
        let (root, cursor) = (self.recipe.tree.root(), &self.recipe.cursor);
        let filter = sql!["(", self.errand.database().dialect().among(root, cursor, &self.keys), ") AND (", test, ")"];
        let mut session = self.errand.begin(Mode::Glance).await?;
        Ok(session.walk(root, cursor, &filter, None, self.keys.len()).await?.into_iter().collect())
    }

    fn explain(&self, hook: &Hook, shown: &[Vec<usize>], change: Change) -> Option<ChangedValue> {
        let node = &self.graph.nodes[shown[change.part][change.row]];
        let (table, column) = (&self.recipe.tree.tables[node.table], &hook.reads[change.part].names[change.column]);
        Some(ChangedValue {
            table: table.name.to_string(),
            column: column.clone(),
            kind: table.column(column)?.kind,
            before: node.values[self.recipe.parts[node.table].slot(column)?].clone(),
            after: change.value,
        })
    }
}
