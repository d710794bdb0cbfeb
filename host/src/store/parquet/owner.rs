//! Whose store it is. A copy of a database has a copy of its catalog, and would destroy the
//! original's files with a good conscience. So the store itself names its database, and says how far
//! that database's catalog had come when a file was last published or removed.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::Vault;
use super::format::VERSION;
use crate::database::Mode;
use crate::model::ErrorKind;

pub const DEED: &str = "_rowvault.json";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Deed {
    format: u32,
    /// New with each adoption. The names of the packs that are written under it end in it.
    pub id: String,
    database: String,
    progress: i64,
}

impl Vault {
    /// The deed, if this database may change the store. `None` for a store that nobody has used.
    pub(super) async fn deed(&self) -> Result<Option<Deed>> {
        let refuse = |problem: &str, adopt_if: &str| {
            let fix = format!("If {adopt_if}, run `rowvault verify --adopt`");
            Err(ErrorKind::Refused.error(format!("the store {} {problem}. {fix}", self.bucket.shown)))
        };
        // The catalog advances before the deed does, so the deed is read first.
        let known = self.register.exists().await?;
        let Some(text) = self.bucket.read(DEED).await? else {
            let mut session = self.database.begin(Mode::Glance).await?;
            let used = known && self.register.is_established(&mut *session).await?;
            // Another process may have begun it this moment.
            if used && self.bucket.size(DEED).await?.is_none() {
                let problem = format!("has no {DEED}, though it has been in use: mount it, or correct its URL");
                return refuse(&problem, "it is the right place all the same");
            }
            return Ok(None);
        };
        let Ok(deed) = serde_json::from_slice::<Deed>(&text) else {
            return refuse(&format!("has a {DEED} that cannot be read"), "it is this database's");
        };
        if deed.format > VERSION {
            let message = format!("the store {} has format {}: upgrade rowvault", self.bucket.shown, deed.format);
            return Err(ErrorKind::Refused.error(message));
        }
        let progress = match known || self.register.exists().await? {
            true => self.register.progress(&mut *self.database.begin(Mode::Glance).await?, &deed.id).await?,
            false => None,
        };
        if deed.database != self.database.identity().await? {
            let problem = format!("belongs to another database ({}): give this one a store of its own", deed.database);
            return refuse(&problem, "this database has replaced that one for good");
        }
        if progress.is_none_or(|progress| progress < deed.progress) {
            return refuse("is ahead of this database's catalog", "the database was brought back from a backup");
        }
        Ok(Some(deed))
    }

    /// The deed, which is made if the store is new.
    pub(super) async fn own(&self) -> Result<Deed> {
        // A file that was removed would not come back with the catalog entry that a crash brings back.
        self.database.require_durable_commits().await?;
        if let Some(deed) = self.deed().await? {
            return Ok(deed);
        }
        self.write_new_deed(false).await
    }

    /// Gives the deed that the store has then, which is another process's if that came first.
    pub(super) async fn write_new_deed(&self, replace: bool) -> Result<Deed> {
        self.register.create().await?;
        let id = format!("{:08x}", fastrand::u32(..));
        let mut session = self.database.begin(Mode::Write).await?;
        self.register.add_store(&mut *session, &id).await?;
        session.commit().await?;
        let deed = Deed { format: VERSION, id, database: self.database.identity().await?, progress: 0 };
        self.bucket.put(DEED, serde_json::to_vec_pretty(&deed)?, replace).await?;
        let deed =
            self.deed().await?.with_context(|| format!("{}/{DEED} vanished as it was written", self.bucket.shown))?;
        // From here on, a node that finds no deed is looking in the wrong place.
        self.advance(&deed).await?;
        Ok(deed)
    }

    /// After this, no backup that was taken before it passes for the owner.
    pub(super) async fn advance(&self, deed: &Deed) -> Result<()> {
        let mut session = self.database.begin(Mode::Write).await?;
        let progress = self.register.advance(&mut *session, &deed.id).await?;
        session.commit().await?;
        self.bucket.put(DEED, serde_json::to_vec_pretty(&Deed { progress, ..deed.clone() })?, true).await
    }
}
