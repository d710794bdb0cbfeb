//! Writes one staged file, a row group at a time, and reads it back before anything relies on it.

use std::hash::Hasher;

use anyhow::{Context, Result};
use arrow_array::RecordBatch;
use jiff::Timestamp;
use tokio::task::spawn_blocking;

use super::bucket::{Bucket, Upload, published_path, staged_path};
use super::encoder::{Effort, Encoder, to_batch};
use super::failpoint;
use super::format::{Facts, Shape, checksum};
use super::reader::FileReader;
use crate::model::{ErrorKind, Layout};
use crate::store::Rows;

/// A row group is what must be decoded to read one row, so it ends at either of these.
const GROUP_ROWS: usize = 32_768;
const GROUP_BYTES: usize = 8 << 20;

pub struct FileWriter<'a> {
    bucket: &'a Bucket,
    shape: &'a Shape,
    staged: String,
    upload: Upload,
    /// `None` only while another thread works on it.
    encoder: Option<Encoder>,
    facts: Facts,
    hasher: twox_hash::XxHash3_64,
    /// Of the open row group.
    group_rows: usize,
    group_bytes: usize,
    last_record: i64,
}

impl<'a> FileWriter<'a> {
    pub async fn create(
        bucket: &'a Bucket,
        layout: &Layout,
        place: usize,
        shape: &'a Shape,
        pack: &str,
        effort: Effort,
    ) -> Result<Self> {
        let staged = staged_path(pack, place);
        Ok(Self {
            encoder: Some(Encoder::new(layout, place, shape, effort)?),
            upload: bucket.create(&staged).await?,
            facts: Facts { place, path: published_path(&layout.tables[place].name, pack), ..Facts::default() },
            hasher: twox_hash::XxHash3_64::new(),
            group_rows: 0,
            group_bytes: 0,
            last_record: 0,
            bucket,
            shape,
            staged,
        })
    }

    /// Writes rows that come from the live database.
    pub async fn write_rows(&mut self, layout: &Layout, rows: &Rows<'_>, at: Timestamp) -> Result<()> {
        let size = |row: usize| rows.columns.iter().map(|values| 8 + values[row].identity().2.len()).sum::<usize>();
        let (mut start, mut bytes) = (0, 0);
        for end in 1..=rows.owners.len() {
            bytes += size(end - 1);
            if end == rows.owners.len() || end - start == GROUP_ROWS || bytes >= GROUP_BYTES {
                let batch = to_batch(layout, self.shape, rows, start..end, at)?;
                self.write(batch, rows.owners[start].0..=rows.owners[end - 1].0, bytes).await?;
                (start, bytes) = (end, 0);
            }
        }
        Ok(())
    }

    /// `batch` is in order of record, and takes about `bytes` in memory.
    pub async fn write(
        &mut self,
        batch: RecordBatch,
        records: std::ops::RangeInclusive<i64>,
        bytes: usize,
    ) -> Result<()> {
        let rows = self.group_rows;
        // A reader finds a record in a row group by bisection.
        let out_of_order = *records.start() < std::mem::replace(&mut self.last_record, *records.end());
        if rows > 0 && (out_of_order || rows + batch.num_rows() > GROUP_ROWS || self.group_bytes + bytes > GROUP_BYTES)
        {
            let group = self.end_group().await?;
            self.send(group, false).await?;
        }
        self.group_rows += batch.num_rows();
        self.group_bytes += bytes;
        self.facts.bytes += bytes as u64;
        self.facts.rows += batch.num_rows() as u64;
        self.encode(move |encoder| encoder.write(&batch)).await
    }

    /// Takes over a row group of another file as it is encoded.
    pub async fn splice(&mut self, source: &FileReader, group: usize) -> Result<()> {
        let columns: Vec<usize> = (0..self.shape.schema.fields().len()).collect();
        let (pieces, group) = (source.pieces(group, &columns).await?, source.group(group).clone());
        let rows = group.num_rows() as u64;
        self.facts.bytes += source.facts().bytes * rows / source.facts().rows;
        self.facts.rows += rows;
        self.facts.spliced = true;
        self.encode(move |encoder| encoder.splice(&group, &pieces)).await?;
        let bytes = self.end_group().await?;
        self.send(bytes, false).await
    }

    /// The file is durable, and is what it was meant to be.
    pub async fn finish(mut self) -> Result<Facts> {
        let mut rest = self.end_group().await?;
        let encoder = self.encoder.take().context("a file was written to after an error")?;
        self.facts.bounds = self.shape.common_bounds(encoder.groups());
        let footer = encoder.into_footer()?;
        (self.facts.footer, self.facts.footer_checksum) = (self.facts.size + rest.len() as u64, checksum(&footer));
        rest.extend(footer);
        self.send(rest, true).await?;
        self.facts.checksum = self.hasher.finish();
        failpoint::reach("written")?;

        match self.bucket.measure(&self.staged).await? {
            Some(found) if found == (self.facts.size, self.facts.checksum) => Ok(self.facts),
            None => Err(ErrorKind::Changed.error("another process cleared its staged files away")),
            Some(_) => Err(ErrorKind::Other.error(format!(
                "{}/{} does not read back as it was written: check that storage",
                self.bucket.shown, self.staged
            ))),
        }
    }

    /// The bytes that have not been sent yet.
    async fn end_group(&mut self) -> Result<Vec<u8>> {
        (self.group_rows, self.group_bytes) = (0, 0);
        self.encode(|encoder| encoder.end_group().and_then(|()| encoder.take())).await
    }

    async fn send(&mut self, bytes: Vec<u8>, last: bool) -> Result<()> {
        self.hasher.write(&bytes);
        self.facts.size += bytes.len() as u64;
        self.bucket.append(&self.staged, &mut self.upload, bytes.into(), last).await
    }

    async fn encode<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Encoder) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut encoder = self.encoder.take().context("a file was written to after an error")?;
        let (result, encoder) = spawn_blocking(move || (work(&mut encoder), encoder)).await?;
        self.encoder = Some(encoder);
        result
    }
}
