//! Compares every byte in the store with what the catalog says of it. Changes nothing.

use std::collections::HashSet;

use anyhow::Result;

use super::Vault;
use super::bucket::{STAGING, staged_pack};
use super::format::Facts;
use super::reader::{Damaged, whereabouts};
use super::register::State;
use crate::model::{ErrorKind, Layout};
use crate::store::Inspection;

impl Vault {
    pub(super) async fn inspect(&self, layouts: &[&Layout]) -> Result<Inspection> {
        let mut found = Inspection::default();
        let deed = match self.deed().await {
            Err(error) if ErrorKind::of(&error) == ErrorKind::Refused => {
                found.disowned = Some(format!("{error:#}"));
                None
            }
            deed => deed?,
        };
        if !self.register.exists().await? {
            return Ok(found);
        }
        for layout in layouts {
            let (mut checked, mut damage) = (HashSet::new(), Vec::new());
            // Until no pack is new: one that was rewritten meanwhile is not missing, and has a successor.
            loop {
                let entries = self.entries(Some(&[layout.id])).await?;
                let current = || entries.iter().filter(|entry| entry.state.is_archive()).map(|entry| &entry.pack);
                let known = damage.len();
                for pack in current().filter(|pack| checked.insert(pack.name.clone())).collect::<Vec<_>>() {
                    for file in &pack.files {
                        damage.extend(self.check(&pack.name, file).await?);
                    }
                }
                if damage.len() == known {
                    damage.retain(|damaged| current().any(|pack| pack.name == damaged.pack));
                    let unsettled = entries
                        .iter()
                        .filter(|entry| entry.is_stale() || matches!(entry.state, State::Committed | State::Retired));
                    found.unsettled += unsettled.map(|entry| entry.pack.files.len() as u64).sum::<u64>();
                    found.files += current().map(|pack| pack.files.len() as u64).sum::<u64>();
                    break;
                }
            }
            found.damaged.extend(damage.iter().map(|damaged| (layout.rule.clone(), damaged.to_string())));
        }

        // Listed first, since a file has its entry before it exists.
        let paths = self.bucket.list("").await?;
        let entries = self.entries(None).await?;
        let packs: HashSet<&str> = entries.iter().map(|entry| entry.pack.name.as_str()).collect();
        let files: HashSet<&String> =
            entries.iter().flat_map(|entry| &entry.pack.files).map(|file| &file.path).collect();
        for path in paths {
            let is_known = match staged_pack(&path) {
                Some(pack) => packs.contains(pack) || deed.as_ref().is_some_and(|deed| pack.ends_with(&deed.id)),
                None => files.contains(&path) || !(path.ends_with(".parquet") || path.starts_with(STAGING)),
            };
            if !is_known && self.bucket.size(&path).await?.is_some() {
                found.strays.push(format!("{}/{path} is a file that the catalog does not know", self.bucket.shown));
            }
        }
        Ok(found)
    }

    async fn check(&self, pack: &str, file: &Facts) -> Result<Option<Damaged>> {
        for path in whereabouts(pack, file) {
            if let Some(found) = self.bucket.measure(&path).await? {
                let intact = found == (file.size, file.checksum);
                return Ok((!intact).then(|| Damaged::new(&self.bucket, pack, file, Some(found.0))));
            }
        }
        Ok(Some(Damaged::new(&self.bucket, pack, file, None)))
    }
}
