//! From rules to movers. Every rule is checked before anything is created, and DDL comes before
//! any move.

use std::sync::Arc;

use anyhow::Result;
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;

use super::sweep::Stance;
use super::{Mover, Recipe, advice};
use crate::catalog::Catalog;
use crate::config::{Location, Rule, Schedule};
use crate::database::Mode;
use crate::engine::RunOptions;
use crate::model::{ErrorKind, Layout, Operation, Report};
use crate::operation::errand::{Agenda, Errand, stops_only_its_rule};
use crate::store::Intake;

/// A recipe whose store is ready for it.
pub struct Ready {
    pub recipe: Recipe,
    /// `None` for a purge.
    pub intake: Option<(Layout, Intake)>,
    pub stance: Mutex<Stance>,
}

/// Archives by the named rules, or by all active ones, but for those that another run has.
pub async fn produce(errand: &Arc<Errand>, names: &[String], options: &RunOptions) -> Result<Report> {
    let rules = errand.rules(names, |rule| rule.active)?;
    let mut catalog = Catalog::find(errand.database()).await?.map(Arc::new);
    let mut checked = Vec::new();
    for rule in &rules {
        checked.push(stops_only_its_rule(check(errand, rule, catalog.as_deref()).await)?);
    }

    let mut agenda = Agenda::new(Operation::Archive);
    agenda.keep_keys = !rules.iter().any(|rule| rule.purge);
    for (rule, recipes) in rules.iter().zip(checked) {
        let movers = async {
            let recipes = recipes?;
            let catalog = match &mut catalog {
                Some(catalog) => catalog,
                none => none.insert(Arc::new(Catalog::ensure(errand.database()).await?)),
            };
            agenda.fingerprints.insert(rule.name.clone(), fingerprint(errand, catalog, &recipes).await?);
            let (mut movers, mut warnings) = (Vec::new(), Vec::new());
            for recipe in recipes {
                warnings.extend(advice::warnings(errand.database().dialect(), &recipe));
                movers.push(Mover::new(errand, catalog, recipe).await?);
            }
            Ok((movers, warnings))
        };
        let movers = movers.await;
        agenda.add(&rule.name, movers)?;
    }
    let mut report = errand.perform(agenda, catalog.as_ref(), options).await?;
    if catalog.is_some() && rules.iter().any(|rule| rule.purge) {
        crate::operation::destroy::leave_no_trace(errand, &mut report).await;
    }
    Ok(report)
}

/// One recipe for the rule's table, and one for each of its heirs.
pub async fn recipes(errand: &Errand, rule: &Rule, catalog: Option<&Catalog>) -> Result<Vec<Recipe>> {
    let (table, ()) = tokio::join!(errand.schema.resolve(&rule.table), errand.context.plugins.warm_up(rule));
    let table = table.map_err(|error| errand.locate(rule, &rule.table, error))?;
    let mut recipes = Vec::new();
    for table in errand.schema.family(table).await? {
        recipes.push(Box::pin(Recipe::new(errand, rule, table, catalog)).await?);
    }
    Ok(recipes)
}

/// A digest of all that two nodes must agree on to treat a rule's records alike. Settings may be secret, so the run's
/// id goes in as salt.
pub async fn fingerprint(errand: &Errand, catalog: &Catalog, recipes: &[Recipe]) -> Result<String> {
    let database = catalog.database_id().await?;
    let mut digest = Sha256::new_with_prefix([env!("CARGO_PKG_VERSION"), &errand.run, &database].join(" "));
    for recipe in recipes {
        let plugins: Vec<_> = recipe.selector.hooks.iter().chain(&recipe.actions).map(|hook| &hook.sha256).collect();
        // When a rule runs has no bearing on what it does.
        let rule = Rule {
            active: true,
            schedule: Schedule::hourly(),
            drain: false,
            destroy_schedule: None,
            ..recipe.rule.clone()
        };
        // One name can stand for different places on two nodes.
        let store = errand.config().locate(&rule.store).map(|location| match location {
            Location::Folder(path) => std::path::absolute(&path).unwrap_or(path).display().to_string(),
            #[cfg(feature = "parquet")]
            Location::Custom(objects) => objects.to_string(),
            Location::S3 { bucket, prefix, options } => format!("{:?} {bucket} {prefix}", options.endpoint),
        });
        digest.update(format!("{:?}", (rule, recipe.walk(), plugins, store)));
    }
    Ok(hex::encode(digest.finalize()))
}

pub async fn check(errand: &Errand, rule: &Rule, catalog: Option<&Catalog>) -> Result<Vec<Recipe>> {
    let recipes = recipes(errand, rule, catalog).await?;
    for recipe in &recipes {
        recipe.refuse_if_unsafe(errand).await?;
    }
    Ok(recipes)
}

impl Recipe {
    /// Fails with all that stands against running it. Changes nothing.
    async fn refuse_if_unsafe(&self, errand: &Errand) -> Result<()> {
        let mut obstacles = advice::obstacles(self);
        obstacles.extend(
            advice::missing_grants(self).iter().map(|grant| format!("this account lacks a privilege: {grant}")),
        );
        if !obstacles.is_empty() {
            return Err(ErrorKind::Refused.error(obstacles.join("\n")));
        }
        self.check_store(errand).await
    }

    /// Fails if the store could not take its rows. Changes nothing.
    pub async fn check_store(&self, errand: &Errand) -> Result<()> {
        let Some(layout) = self.layout() else { return Ok(()) };
        // The archives first and the catalog second: another process registers before it creates.
        let present = errand.store(&layout)?.survey(&layout).await?;
        if present.is_empty() {
            return Ok(());
        }
        let known = match Catalog::find(errand.database()).await? {
            Some(catalog) => catalog.layouts(&mut *errand.begin(Mode::Glance).await?).await?,
            None => Vec::new(),
        };
        let known = || known.iter().filter(|known| known.store == layout.store).flat_map(|known| &known.tables);
        match present.iter().find(|(table, _)| known().all(|known| known.name != *table)) {
            Some((_, archive)) => Err(ErrorKind::Refused
                .error(format!("{archive} exists, and this database's catalog does not know it: rename it"))),
            None => Ok(()),
        }
    }
}

impl Ready {
    async fn new(errand: &Errand, catalog: &Catalog, mut recipe: Recipe) -> Result<Self> {
        let stance = Stance::Resting(0).into();
        let Some(mut layout) = recipe.layout() else { return Ok(Self { recipe, intake: None, stance }) };
        let known = catalog.layouts(&mut *errand.begin(Mode::Glance).await?).await?;
        catalog.register(&mut layout, &known).await?;
        let intake = errand.store(&layout)?.prepare(&layout, &recipe.tree.at(&recipe.archived)).await?;
        if let Intake::Staged(_) = intake {
            recipe.read_archived_rows();
        }
        Ok(Self { recipe, intake: Some((layout, intake)), stance })
    }

    pub fn stages(&self) -> bool {
        matches!(self.intake, Some((_, Intake::Staged(_))))
    }
}

impl Mover {
    pub(super) async fn new(errand: &Arc<Errand>, catalog: &Arc<Catalog>, recipe: Recipe) -> Result<Self> {
        Ok(Self {
            errand: Arc::clone(errand),
            catalog: Arc::clone(catalog),
            rule: recipe.rule.name.clone(),
            walk: recipe.walk(),
            ready: Arc::new(Ready::new(errand, catalog, recipe).await?).into(),
        })
    }

    /// Replaces `stale`, unless another consumer has done so already.
    pub(super) async fn follow_schema(&self, stale: &Arc<Ready>) -> Result<()> {
        let mut ready = self.ready.lock().await;
        if !Arc::ptr_eq(&ready, stale) {
            return Ok(());
        }
        let errand = &self.errand;
        errand.schema.forget().await;
        let table = errand.schema.require(&stale.recipe.tree.root().name).await?;
        let recipe = Recipe::new(errand, &stale.recipe.rule, table, Some(&self.catalog)).await?;
        if recipe.walk() != self.walk {
            let message = format!("the key of {} changed during the run: run again", recipe.tree.root().name);
            return Err(ErrorKind::Refused.error(message));
        }
        recipe.refuse_if_unsafe(errand).await?;
        *ready = Arc::new(Ready::new(errand, &self.catalog, recipe).await?);
        Ok(())
    }
}
