//! Writes one staged file, a row group at a time, and reads it back before anything relies on it.

use std::collections::BTreeMap;
use std::hash::Hasher;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use jiff::Timestamp;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;
use tokio::task::spawn_blocking;

use super::bucket::{Bucket, Upload, published_path, staged_path};
use super::failpoint;
use super::form::Form;
use super::format::{CHECKSUMS, DESCRIPTION, Facts, Shape, VERSION, checksum};
use crate::model::{ErrorKind, Layout, Value};
use crate::store::Rows;

/// A row group is what must be decoded to read one row, so it ends at either of these.
const GROUP_ROWS: usize = 32_768;
const GROUP_BYTES: usize = 8 << 20;

/// How hard to compress: a move holds locks, and its files are soon merged.
#[derive(Clone, Copy)]
pub enum Effort {
    Quick = 1,
    Thorough = 4,
}

pub struct FileWriter<'a> {
    bucket: &'a Bucket,
    shape: &'a Shape,
    staged: String,
    upload: Upload,
    /// `None` only while another thread works on it.
    encoder: Option<ArrowWriter<Vec<u8>>>,
    facts: Facts,
    hasher: twox_hash::XxHash3_64,
    checksums: Vec<u8>,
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
        let description = serde_json::json!({
            "format": VERSION,
            "rule": layout.rule,
            "root": layout.root().name,
            "table": layout.tables[place],
            "relations": layout.relations,
            "retention": layout.retention,
        });
        // Without page indexes, every byte lies in a column chunk or the footer, and has a checksum.
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::try_new(effort as i32)?))
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_max_row_group_row_count(None)
            .set_dictionary_page_size_limit(32 << 10)
            .set_key_value_metadata(Some(vec![KeyValue::new(DESCRIPTION.to_owned(), description.to_string())]));
        let table = &layout.tables[place];
        let rising = table
            .columns
            .iter()
            .zip(&shape.forms)
            .filter(|(column, form)| **form == Form::Int && table.key.first() == Some(&column.name));
        for name in rising.map(|(column, _)| column.name.as_str()).chain(["_rv_record"]) {
            let column = ColumnPath::from(name);
            properties = properties
                .set_column_dictionary_enabled(column.clone(), false)
                .set_column_encoding(column, Encoding::DELTA_BINARY_PACKED);
        }
        let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
        let staged = staged_path(pack, place);
        Ok(Self {
            encoder: Some(ArrowWriter::try_new_with_options(Vec::new(), Arc::clone(&shape.schema), options)?),
            upload: bucket.create(&staged).await?,
            facts: Facts { place, path: published_path(&table.name, pack), ..Facts::default() },
            hasher: twox_hash::XxHash3_64::new(),
            checksums: Vec::new(),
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
                let batch = encode(layout, self.shape, rows, start..end, at)?;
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
        let rows = self.encoder.as_ref().map_or(0, ArrowWriter::in_progress_rows);
        // A reader finds a record in a row group by bisection.
        let out_of_order = *records.start() < std::mem::replace(&mut self.last_record, *records.end());
        if rows > 0 && (out_of_order || rows + batch.num_rows() > GROUP_ROWS || self.group_bytes + bytes > GROUP_BYTES)
        {
            let group = self.end_group().await?;
            self.send(group, false).await?;
        }
        self.group_bytes += bytes;
        self.facts.bytes += bytes as u64;
        self.facts.rows += batch.num_rows() as u64;
        self.encode(move |encoder| encoder.write(&batch)).await
    }

    /// The file is durable, and is what it was meant to be.
    pub async fn finish(mut self) -> Result<Facts> {
        let mut rest = self.end_group().await?;
        let checksums = KeyValue::new(CHECKSUMS.to_owned(), hex::encode(&self.checksums));
        let mut encoder = self.encoder.take().context("a file was written to after an error")?;
        encoder.append_key_value_metadata(checksums);
        self.facts.bounds = self.shape.common_bounds(encoder.flushed_row_groups());
        let footer = encoder.into_inner()?;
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
        let (sent, done) = (self.facts.size, self.checksums.len() / 8 / self.shape.schema.fields().len());
        let (bytes, checksums) = self
            .encode(move |encoder| {
                encoder.flush()?;
                encoder.sync()?;
                let bytes = std::mem::take(encoder.inner_mut());
                let chunks = encoder.flushed_row_groups()[done..].iter().flat_map(|group| group.columns());
                let checksums = chunks.map(|chunk| chunk.byte_range()).flat_map(|(start, length)| {
                    checksum(&bytes[(start - sent) as usize..][..length as usize]).to_be_bytes()
                });
                let checksums: Vec<u8> = checksums.collect();
                Ok((bytes, checksums))
            })
            .await?;
        self.checksums.extend(checksums);
        self.group_bytes = 0;
        Ok(bytes)
    }

    async fn send(&mut self, bytes: Vec<u8>, last: bool) -> Result<()> {
        self.hasher.write(&bytes);
        self.facts.size += bytes.len() as u64;
        self.bucket.append(&self.staged, &mut self.upload, bytes.into(), last).await
    }

    async fn encode<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut ArrowWriter<Vec<u8>>) -> parquet::errors::Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut encoder = self.encoder.take().context("a file was written to after an error")?;
        let (result, encoder) = spawn_blocking(move || (work(&mut encoder), encoder)).await?;
        self.encoder = Some(encoder);
        Ok(result?)
    }
}

fn encode(
    layout: &Layout,
    shape: &Shape,
    rows: &Rows<'_>,
    range: std::ops::Range<usize>,
    at: Timestamp,
) -> Result<RecordBatch> {
    let owners = &rows.owners[range.clone()];
    let mut exact: Vec<BTreeMap<&str, &Value>> = vec![BTreeMap::new(); owners.len()];
    let mut arrays: Vec<ArrayRef> = Vec::new();
    for ((column, form), values) in layout.tables[rows.place].columns.iter().zip(&shape.forms).zip(&rows.columns) {
        let values = &values[range.clone()];
        let array = form.encode(values);
        for (row, value) in values.iter().enumerate().filter(|(row, value)| !form.gives_back(&array, *row, value)) {
            exact[row].insert(&column.name, value);
        }
        arrays.push(array);
    }
    let exact = exact.iter().map(|row| (!row.is_empty()).then(|| serde_json::to_string(row)).transpose());
    arrays.extend::<[ArrayRef; 5]>([
        Arc::new(Int64Array::from_iter_values(owners.iter().map(|owner| owner.0))),
        Arc::new(Int64Array::from_iter_values(owners.iter().map(|owner| owner.1))),
        Arc::new(StringArray::from_iter_values(owners.iter().map(|_| &layout.rule))),
        Arc::new(TimestampMicrosecondArray::from_value(at.as_microsecond(), owners.len()).with_timezone("UTC")),
        Arc::new(exact.collect::<Result<StringArray, _>>()?),
    ]);
    Ok(RecordBatch::try_new(Arc::clone(&shape.schema), arrays)?)
}
