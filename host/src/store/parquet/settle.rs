//! Makes the files agree with the catalog. The end of a command and recovery from a crash are the
//! same thing: every step starts from what the catalog says, and can be taken twice.

use std::collections::HashSet;

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use super::bucket::{STAGING, staged_pack, staged_path};
use super::encoder::Effort;
use super::owner::Deed;
use super::reader::Damaged;
use super::register::{Entry, Pack, State};
use super::rewrite::merges;
use super::{Vault, failpoint};
use crate::database::Mode;
use crate::model::{ErrorKind, Layout};
use crate::store::Settling;

/// A pack that has been staged for this long, in seconds, has lost its writer.
const LONGEST_STAGING: i64 = 3600;

/// How often to start again when another process gets in the way, or the store does not answer.
const TRIES: u32 = 5;

/// The room of a replaced file of this size is freed at once.
const WORTH_FREEING: u64 = 8 << 20;

const PUBLISHED_AT_ONCE: usize = 8;

impl Vault {
    pub(super) async fn entries(&self, layouts: Option<&[i64]>) -> Result<Vec<Entry>> {
        self.register.entries(&mut *self.database.begin(Mode::Glance).await?, layouts).await
    }

    /// Gives a warning for each thing that would have been better done, and could not be.
    pub(super) async fn settle(&self, layouts: &[&Layout], settling: Settling) -> Result<Vec<String>> {
        let ids: Vec<i64> = layouts.iter().map(|layout| layout.id).collect();
        if !self.register.exists().await? {
            return Ok(Vec::new());
        }
        let entries = self.entries(Some(&ids)).await?;
        let stale = settling.last && entries.iter().any(Entry::is_stale);
        if !stale && entries.iter().all(|entry| entry.state == State::Published) {
            return Ok(Vec::new());
        }
        let deed = patiently(|| self.own()).await?;
        if settling.last {
            // What anybody staged while a record that is now destroyed was still there may have a copy of it.
            let before =
                if stale || settling.sweep { i64::MAX } else { Timestamp::now().as_second() - LONGEST_STAGING };
            patiently(|| self.abandon(&deed, before)).await?;
        }

        let (mut purged, mut warnings) = (Ok(()), Vec::new());
        for layout in layouts {
            if stale {
                purged = purged.and(patiently(|| self.purge(&deed, layout)).await);
            }
            if settling.merge
                && let Err(error) = patiently(|| self.merge_small(&deed, layout)).await
            {
                warnings.push(format!("small files were not merged: {error:#}"));
            }
        }
        if settling.last {
            patiently(|| self.abandon(&deed, 0)).await?;
        }
        patiently(|| self.roll_forward(&deed, &ids)).await?;
        purged.context("rows that were restored or destroyed are still in the store's files")?;
        Ok(warnings)
    }

    /// Gives up this run's staged packs and those begun `before` a time, and removes their files.
    async fn abandon(&self, deed: &Deed, before: i64) -> Result<()> {
        let staged = self.register.staged(&mut *self.database.begin(Mode::Glance).await?, &self.run, before).await?;
        self.forget(&staged.iter().map(String::as_str).collect::<Vec<_>>(), State::Staged).await?;
        failpoint::reach("abandoned")?;
        // A pack is registered before it has a file, so a file that is listed first and has no entry
        // afterwards is nobody's. One from before an adoption may be another catalog's, and stays.
        let mut paths = self.bucket.list(STAGING).await?;
        let known: HashSet<String> = self.entries(None).await?.into_iter().map(|entry| entry.pack.name).collect();
        let is_ours = |pack: &str| pack.ends_with(&deed.id) || staged.iter().any(|name| name == pack);
        paths.retain(|path| staged_pack(path).is_some_and(|pack| is_ours(pack) && !known.contains(pack)));
        self.bucket.remove(paths).await
    }

    /// Rewrites each pack that holds rows which have left the archive.
    async fn purge(&self, deed: &Deed, layout: &Layout) -> Result<()> {
        let stale = self.entries(Some(&[layout.id])).await?.into_iter().filter(Entry::is_stale);
        let (empty, mixed): (Vec<Entry>, Vec<Entry>) = stale.partition(|entry| entry.left == 0);
        if !empty.is_empty() {
            let mut session = self.database.begin(Mode::Write).await?;
            let names: Vec<&str> = empty.iter().map(|entry| entry.pack.name.as_str()).collect();
            self.register.retire_if_current(&mut *session, &names).await?;
            session.commit().await?;
        }
        let mut outcome = Ok(());
        for Entry { pack, .. } in mixed {
            match self.replace(deed, layout, &[pack], Effort::Thorough).await {
                Err(error) if error.is::<Damaged>() => outcome = Err(error),
                Err(error) => return Err(error),
                // So that a destruction does not need room for a second copy of the archive.
                Ok(new) if new.size() > WORTH_FREEING => self.roll_forward(deed, &[layout.id]).await?,
                Ok(_) => {}
            }
        }
        outcome
    }

    /// A damaged pack stays out, so that it does not keep the others apart for ever.
    async fn merge_small(&self, deed: &Deed, layout: &Layout) -> Result<()> {
        let mut outcome = Ok(());
        for group in merges(&self.entries(Some(&[layout.id])).await?, false) {
            if let Some(damaged) = self.merge(deed, layout, group, Effort::Quick).await?.1.pop() {
                outcome = Err(damaged.into());
            }
        }
        outcome
    }

    /// Makes one pack of those that are not damaged.
    pub(super) async fn merge(
        &self,
        deed: &Deed,
        layout: &Layout,
        mut packs: Vec<Pack>,
        effort: Effort,
    ) -> Result<(Option<Pack>, Vec<Damaged>)> {
        let mut damage = Vec::new();
        while packs.len() > 1 || (effort == Effort::Thorough && packs.iter().any(Pack::is_spliced)) {
            match self.replace(deed, layout, &packs, effort).await {
                Ok(pack) => return Ok((Some(pack), damage)),
                Err(error) => damage.push(error.downcast::<Damaged>()?),
            }
            packs.retain(|pack| damage.iter().all(|damaged| damaged.pack != pack.name));
        }
        Ok((None, damage))
    }

    /// A file that is gone because another process has rewritten it is not damaged.
    async fn replace(&self, deed: &Deed, layout: &Layout, old: &[Pack], effort: Effort) -> Result<Pack> {
        let rewritten = self.rewrite(deed, layout, old, effort).await;
        if let Some(damaged) = rewritten.as_ref().err().and_then(|error| error.downcast_ref::<Damaged>()) {
            let entries = self.entries(Some(&[layout.id])).await?;
            if !entries.iter().any(|entry| entry.state.is_archive() && entry.pack.name == damaged.pack) {
                return Err(ErrorKind::Changed.error("another process rewrote the same files"));
            }
        }
        rewritten
    }

    /// Publishes what is committed, and only then removes what that has replaced.
    pub(super) async fn roll_forward(&self, deed: &Deed, layouts: &[i64]) -> Result<()> {
        let entries = self.entries(Some(layouts)).await?;
        let packs = |state: State| {
            entries.iter().filter(|entry| entry.state == state).map(|entry| &entry.pack).collect::<Vec<_>>()
        };
        let (committed, retired) = (packs(State::Committed), packs(State::Retired));
        if committed.is_empty() && retired.is_empty() {
            return Ok(());
        }
        failpoint::reach("committed")?;
        self.advance(deed).await?;
        failpoint::reach("advanced")?;

        let publishing: Vec<_> = committed.iter().map(|pack| self.publish(pack)).collect();
        stream::iter(publishing).buffer_unordered(PUBLISHED_AT_ONCE).boxed().try_collect::<()>().await?;
        let mut session = self.database.begin(Mode::Write).await?;
        let names: Vec<&str> = committed.iter().map(|pack| pack.name.as_str()).collect();
        self.register.publish_if_committed(&mut *session, &names).await?;
        session.commit().await?;
        failpoint::reach("published")?;

        // The staged name first, from which another process could still publish it.
        let files = || retired.iter().flat_map(|pack| pack.files.iter().map(|file| (&pack.name, file)));
        let staged = files().map(|(pack, file)| staged_path(pack, file.place)).collect();
        let published = files().map(|(_, file)| file.path.clone()).collect();
        self.bucket.remove(staged).await?;
        self.bucket.remove(published).await?;
        failpoint::reach("removed")?;
        self.forget(&retired.iter().map(|pack| pack.name.as_str()).collect::<Vec<_>>(), State::Retired).await
    }

    async fn publish(&self, pack: &Pack) -> Result<()> {
        for file in &pack.files {
            self.bucket.rename(&staged_path(&pack.name, file.place), &file.path).await?;
            failpoint::reach("publishing")?;
        }
        Ok(())
    }

    /// An entry has the bounds of its rows' keys, so it is shredded.
    async fn forget(&self, names: &[&str], state: State) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        let mut session = self.database.begin(Mode::Write).await?;
        self.register.forget_if(&mut *session, names, state).await?;
        session.commit().await
    }
}

async fn patiently<T, F: Future<Output = Result<T>>>(step: impl Fn() -> F) -> Result<T> {
    for pause in (1..TRIES).map(|tried| std::time::Duration::from_millis(fastrand::u64(25..50) << tried)) {
        match step().await {
            Err(error)
                if matches!(ErrorKind::of(&error), ErrorKind::Changed | ErrorKind::Locked | ErrorKind::Unreachable) =>
            {
                tokio::time::sleep(pause).await;
            }
            other => return other,
        }
    }
    step().await
}
