//! The Parquet store: files in a folder or on S3, with the catalog as the judge of which count.
//!
//! | Step | Where | A crash after it leaves |
//! | --- | --- | --- |
//! | register the pack | catalog, a transaction of its own | an entry, which is later abandoned |
//! | write, sync and read back its files | `_staging/` | files that no reader sees, and that go with the entry |
//! | commit the entry with the delete | catalog, the move's transaction | an archive that rowvault can read |
//! | publish | `<table>/` | nothing to do |
//!
//! A rewrite takes the same steps, and commits by retiring the packs that it replaces.

mod bucket;
mod cache;
mod check;
mod collation;
mod encoder;
mod failpoint;
mod form;
mod format;
mod inspect;
mod owner;
mod reader;
mod reading;
mod register;
mod rewrite;
#[cfg(feature = "s3")]
mod s3;
mod scan;
mod settle;
mod shelf;
mod writer;

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use jiff::Timestamp;

use self::bucket::Bucket;
use self::encoder::Effort;
use self::format::Shape;
use self::owner::Deed;
use self::register::{Pack, Register};
use self::scan::{Caches, Scanner};
use self::writer::FileWriter;
use super::{
    Damage, Draft, Inspection, Intake, Merge, Receipt, Rows, Settling, Shelf, Staged, Stager, Store, Surroundings,
};
use crate::config::Location;
use crate::database::{Database, Mode, Session};
use crate::model::{ErrorKind, Layout, ReasonCode, Share, Table, TableName, Tally};

pub struct ParquetStore(Arc<Vault>);

/// A store's files together with the catalog's account of them.
pub struct Vault {
    database: Arc<dyn Database>,
    bucket: Arc<Bucket>,
    register: Register,
    caches: Caches,
    damage: Arc<Damage>,
    run: String,
}

impl ParquetStore {
    pub fn open(name: &str, location: &Location, surroundings: &Surroundings<'_>) -> Result<Self> {
        Ok(Self(Arc::new(Vault {
            database: Arc::clone(surroundings.database),
            bucket: Arc::new(Bucket::open(location)?),
            register: Register::new(surroundings.database, name),
            caches: Caches::default(),
            damage: Arc::clone(surroundings.damage),
            run: surroundings.run.to_owned(),
        })))
    }
}

impl Vault {
    /// Gives the new pack's name, which sorts by age.
    async fn register_pack(&self, session: &mut dyn Session, deed: &Deed, layout: &Layout) -> Result<String> {
        let name = format!("{}-{:016x}{}", Timestamp::now().strftime("%Y%m%dT%H%M%S"), fastrand::u64(..), deed.id);
        self.register.stage(session, &name, layout.id, &self.run).await?;
        Ok(name)
    }
}

#[async_trait]
impl Store for ParquetStore {
    async fn survey(&self, layout: &Layout) -> Result<Vec<(TableName, String)>> {
        for table in &layout.tables {
            if let Some(column) = table.columns.iter().find(|column| column.name.to_lowercase().starts_with("_rv_")) {
                let message =
                    format!("{}.{} starts with _rv_, as rowvault's own columns do: rename it", table.name, column.name);
                return Err(ErrorKind::Refused.error(message));
            }
        }
        self.0.deed().await.map(|_| Vec::new())
    }

    async fn prepare(&self, layout: &Layout, _sources: &[&Table]) -> Result<Intake> {
        let deed = self.0.own().await?;
        let shapes = layout.tables.iter().map(Shape::of).collect();
        Ok(Intake::Staged(Box::new(Arc::new(Dock {
            vault: Arc::clone(&self.0),
            deed,
            layout: layout.clone(),
            shapes,
        }))))
    }

    async fn shelf(&self, layout: &Layout) -> Result<Box<dyn Shelf>> {
        if !self.0.register.exists().await? {
            return Err(
                ErrorKind::Refused.error("rowvault_store is missing from the catalog: recover it from a backup")
            );
        }
        Ok(Box::new(shelf::ParquetShelf(Scanner::new(&self.0, layout))))
    }

    async fn inspect(&self, layouts: &[&Layout]) -> Result<Inspection> {
        self.0.inspect(layouts).await
    }

    async fn check_owner(&self) -> Result<()> {
        self.0.deed().await.map(drop)
    }

    async fn adopt(&self) -> Result<()> {
        self.0.write_new_deed(true).await.map(drop)
    }

    async fn settle(&self, layouts: &[&Layout], settling: Settling) -> Result<Vec<String>> {
        self.0.settle(layouts, settling).await
    }

    async fn merges(&self, layout: &Layout) -> Result<Vec<Box<dyn Merge>>> {
        if !self.0.register.exists().await? {
            return Ok(Vec::new());
        }
        let groups = rewrite::merges(&self.0.entries(Some(&[layout.id])).await?, true);
        let merge =
            |packs| Box::new(Merger { vault: Arc::clone(&self.0), layout: layout.clone(), packs }) as Box<dyn Merge>;
        Ok(groups.into_iter().map(merge).collect())
    }
}

/// Where the batches of one layout come in.
struct Dock {
    vault: Arc<Vault>,
    deed: Deed,
    layout: Layout,
    shapes: Vec<Shape>,
}

/// The pack of one batch, on its way in.
struct Arrival {
    dock: Arc<Dock>,
    batch: i64,
    pack: Pack,
}

#[async_trait]
impl Stager for Arc<Dock> {
    async fn register(&self, session: &mut dyn Session, batch: i64) -> Result<Box<dyn Draft>> {
        let name = self.vault.register_pack(session, &self.deed, &self.layout).await?;
        Ok(Box::new(Arrival { dock: Arc::clone(self), batch, pack: Pack { name, ..Pack::default() } }))
    }
}

#[async_trait]
impl Draft for Arrival {
    async fn write(mut self: Box<Self>, tables: Vec<Rows<'_>>, archived_at: Timestamp) -> Result<Box<dyn Staged>> {
        failpoint::reach("registered")?;
        let (Dock { vault, layout, shapes, .. }, name) = (&*self.dock, &self.pack.name);
        let write = async |rows: &Rows<'_>| {
            let mut writer =
                FileWriter::create(&vault.bucket, layout, rows.place, &shapes[rows.place], name, Effort::Quick).await?;
            writer.write_rows(layout, rows, archived_at).await?;
            writer.finish().await
        };
        let writing: Vec<_> = tables.iter().map(write).collect();
        // Each to its end, so that no file comes into being after the cleanup that follows an error.
        self.pack.files = futures_util::future::join_all(writing).await.into_iter().collect::<Result<_>>()?;
        failpoint::reach("verified")?;
        Ok(self)
    }
}

#[async_trait]
impl Staged for Arrival {
    async fn commit(mut self: Box<Self>, session: &mut dyn Session, share: &Share) -> Result<Receipt> {
        let (register, layout) = (&self.dock.vault.register, &self.dock.layout);
        let written = (0..layout.tables.len()).map(|place| self.pack.file(place).map_or(0, |file| file.rows));
        if !written.eq(share.rows.iter().copied()) {
            return Err(ErrorKind::Rejected.error("the files do not have as many rows as are being removed"));
        }
        self.pack.records = share.records;
        register.commit_if_staged(session, &self.pack).await?;
        register.add_slice(session, layout.id, self.batch, &self.pack.name, share).await?;
        failpoint::reach("committing")?;
        Ok(Receipt(()))
    }
}

struct Merger {
    vault: Arc<Vault>,
    layout: Layout,
    packs: Vec<Pack>,
}

#[async_trait]
impl Merge for Merger {
    async fn carry_out(&self) -> Result<Tally> {
        let (vault, layouts, mut tally) = (&self.vault, [self.layout.id], Tally::default());
        let deed = vault.own().await?;
        let names: Vec<&str> = self.packs.iter().map(|pack| pack.name.as_str()).collect();
        let left = vault.register.slices_of_packs(&mut *vault.database.begin(Mode::Glance).await?, &names).await?;
        let mut packs = self.packs.clone();
        packs.retain(|pack| left.iter().any(|slice| slice.pack == pack.name));

        let (merged, damage) = vault.merge(&deed, &self.layout, packs, Effort::Thorough).await?;
        for damaged in damage {
            let records = left.iter().filter(|slice| slice.pack == damaged.pack).map(|slice| slice.share.records);
            tally.fail(ReasonCode::Damaged.because(damaged.to_string()), records.sum());
        }
        let Some(merged) = merged else { return Ok(tally) };
        tally.moved = merged.records;
        tally.rows.extend(merged.files.iter().map(|file| (self.layout.tables[file.place].name.to_string(), file.rows)));
        // At once, so that a compaction needs room for a few files and not for the whole archive.
        vault.roll_forward(&deed, &layouts).await?;
        Ok(tally)
    }
}
