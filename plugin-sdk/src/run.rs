//! Drives a plugin, the same way in the sandbox and in a native test: settings, plan, then batches.

use std::borrow::Cow;

use crate::columnar::{Batch, Reader};
use crate::record::Change;
use crate::{Changes, Context, Plan, Plugin, Record, Result, Stage, Verdict, settings};

pub struct Planned<P> {
    plugin: P,
    pub plan: Plan,
    dry_run: bool,
}

#[derive(PartialEq)]
pub enum Objection {
    Keep(Cow<'static, str>),
    Unreadable(Cow<'static, str>),
    Fail(String),
}

pub struct Answer {
    /// 0 to proceed, or n for `objections[n - 1]`.
    pub verdicts: Vec<u32>,
    pub objections: Vec<Objection>,
    pub changes: Vec<Change>,
}

impl<P: Plugin> Planned<P> {
    pub fn new(context: &Context, settings: &str) -> Result<Self> {
        let mut plugin: P = settings::read(settings)?;
        let plan = plugin.plan(context)?;
        plan.check(context)?;
        Ok(Self { plugin, plan, dry_run: context.dry_run })
    }

    pub fn judge(&self, stage: Stage, batch: &Batch) -> Answer {
        match stage {
            Stage::Select => self.each(batch, |record, _| self.plugin.select(record)),
            Stage::Archive => self.each(batch, |record, changes| self.plugin.archive(record, changes)),
            Stage::Destroy => self.each(batch, |record, _| self.plugin.destroy(record)),
        }
    }

    /// A function for each hook, so that none competes with another for registers.
    #[inline(never)]
    fn each(&self, batch: &Batch, hook: impl Fn(&Record, &mut Changes) -> Result<Verdict>) -> Answer {
        let mut changes = Changes { access: &self.plan.access, made: Vec::new() };
        let mut objections = Vec::new();
        let columns: Vec<Vec<_>> =
            batch.parts.iter().map(|part| part.vectors.iter().map(Reader::new).collect()).collect();
        // The last reason that was a literal, and its number. Its address tells it again.
        let mut usual: (*const str, u32) = ("", 0);
        let mut verdicts = vec![0; batch.ids.len()];
        for (index, verdict) in verdicts.iter_mut().enumerate() {
            let (record, earlier_changes) = (Record::new(batch, &columns, index, self.dry_run), changes.made.len());
            let objection = match hook(&record, &mut changes) {
                Ok(Verdict::Proceed) => continue,
                Ok(Verdict::Keep(Cow::Borrowed(reason))) => {
                    changes.made.truncate(earlier_changes);
                    if usual.1 == 0 || !std::ptr::eq(usual.0, reason) {
                        usual = (reason, number(Objection::Keep(reason.into()), &mut objections));
                    }
                    *verdict = usual.1;
                    continue;
                }
                Ok(Verdict::Keep(reason)) => Objection::Keep(reason),
                Ok(Verdict::Unreadable(reason)) => Objection::Unreadable(reason),
                Err(error) => Objection::Fail(error.to_string()),
            };
            changes.made.truncate(earlier_changes);
            *verdict = number(objection, &mut objections);
        }
        Answer { verdicts, objections, changes: changes.made }
    }
}

/// Most plugins have a few reasons. Looking no further back keeps the others linear.
fn number(objection: Objection, objections: &mut Vec<Objection>) -> u32 {
    let recent = (0..objections.len()).rev().take(8).find(|&n| objections[n] == objection);
    let index = recent.unwrap_or_else(|| {
        objections.push(objection);
        objections.len() - 1
    });
    index as u32 + 1
}
