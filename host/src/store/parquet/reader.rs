//! Reads columns of a file's row groups. No byte is decoded before its checksum has matched.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use bytes::{Buf, Bytes};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaDataReader, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};
use tokio::task::spawn_blocking;

use super::bucket::{Bucket, staged_path};
use super::form::{Cells, Form};
use super::format::{Bounds, CHECKSUMS, Facts, Shape, checksum};
use crate::model::{RecordId, Value};

/// A file up to this size is fetched in one request.
const SMALL: u64 = 256 << 10;

/// A file is not what the catalog says it is.
#[derive(Clone, Debug)]
pub struct Damaged {
    pub pack: String,
    message: String,
}

impl Damaged {
    pub fn new(bucket: &Bucket, pack: &str, facts: &Facts, size: Option<u64>) -> Self {
        let fault = match size {
            None => "is missing".to_owned(),
            Some(size) if size != facts.size => format!("has {size} bytes instead of {}", facts.size),
            Some(_) => "does not match its checksum".to_owned(),
        };
        let message = format!("{}/{} {fault}: recover it from a backup", bucket.shown, facts.path);
        Self { pack: pack.to_owned(), message }
    }
}

impl fmt::Display for Damaged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Damaged {}

/// Where a file may be, in the order to look: it can be published between two looks.
pub fn whereabouts(pack: &str, facts: &Facts) -> [String; 3] {
    [facts.path.clone(), staged_path(pack, facts.place), facts.path.clone()]
}

/// A file's bytes.
struct Content {
    bucket: Arc<Bucket>,
    pack: String,
    facts: Facts,
    whole: Option<Bytes>,
}

impl Content {
    async fn open(bucket: &Arc<Bucket>, pack: &str, facts: &Facts) -> Result<Self> {
        let mut content = Self { bucket: Arc::clone(bucket), pack: pack.to_owned(), facts: facts.clone(), whole: None };
        if facts.size <= SMALL {
            content.whole = content.read(&[(0..facts.size, facts.checksum)]).await?.pop();
        }
        Ok(content)
    }

    /// Ranges, each with its checksum.
    async fn read(&self, wanted: &[(Range<u64>, u64)]) -> Result<Vec<Bytes>> {
        if let Some(whole) = &self.whole {
            return Ok(wanted.iter().map(|(range, _)| whole.slice(range.start as usize..range.end as usize)).collect());
        }
        let damaged = |size| Err(Damaged::new(&self.bucket, &self.pack, &self.facts, size).into());
        let ranges: Vec<Range<u64>> = wanted.iter().map(|(range, _)| range.clone()).collect();
        for path in whereabouts(&self.pack, &self.facts) {
            let intact = |pieces: &[Bytes]| pieces.iter().zip(wanted).all(|(piece, (_, sum))| checksum(piece) == *sum);
            match self.bucket.read_ranges(&path, &ranges).await {
                Ok(None) => {}
                Ok(Some(pieces)) if intact(&pieces) => return Ok(pieces),
                Ok(Some(_)) => return damaged(self.bucket.size(&path).await?),
                // To ask for bytes past the end is an error like any other.
                Err(error) => match self.bucket.size(&path).await {
                    Ok(Some(size)) if size != self.facts.size => return damaged(Some(size)),
                    _ => return Err(error),
                },
            }
        }
        damaged(None)
    }
}

pub struct FileReader {
    content: Content,
    shape: Arc<Shape>,
    metadata: ArrowReaderMetadata,
    checksums: Vec<u64>,
    /// The first and last record of each row group.
    spans: Vec<RangeInclusive<RecordId>>,
}

impl FileReader {
    pub async fn open(bucket: &Arc<Bucket>, shape: &Arc<Shape>, pack: &str, facts: &Facts) -> Result<Self> {
        let content = Content::open(bucket, pack, facts).await?;
        let footer = content.read(&[(facts.footer..facts.size, facts.footer_checksum)]).await?.remove(0);
        // The last eight bytes are its length and Parquet's mark.
        let metadata = ParquetMetaDataReader::decode_metadata(&footer[..footer.len() - 8])?;
        let mut pairs = metadata.file_metadata().key_value_metadata().into_iter().flatten();
        let checksums = pairs.find(|pair| pair.key == CHECKSUMS).and_then(|pair| pair.value.as_ref());
        let checksums = hex::decode(checksums.context("a file has no checksums")?)?;
        let span = |group| shape.bounds(group, shape.record()).map(|Bounds(first, last, _)| first..=last);
        let spans: Option<_> = metadata.row_groups().iter().map(span).collect();
        let options = ArrowReaderOptions::new().with_schema(Arc::clone(&shape.schema));
        Ok(Self {
            content,
            shape: Arc::clone(shape),
            checksums: checksums.as_chunks().0.iter().copied().map(u64::from_be_bytes).collect(),
            spans: spans.context("a file has no statistics")?,
            metadata: ArrowReaderMetadata::try_new(Arc::new(metadata), options)?,
        })
    }

    pub fn facts(&self) -> &Facts {
        &self.content.facts
    }

    /// Roughly, in memory.
    pub fn bytes(&self) -> usize {
        self.content.whole.as_ref().map_or(0, Bytes::len) + 512 * self.checksums.len()
    }

    pub fn group(&self, group: usize) -> &RowGroupMetaData {
        self.metadata.metadata().row_group(group)
    }

    /// The row groups that may have any of `records`, which are ascending.
    pub fn groups_with(&self, records: &[RecordId]) -> Vec<usize> {
        let has = |span: &RangeInclusive<RecordId>| {
            records.get(records.partition_point(|record| record < span.start())).is_some_and(|next| next <= span.end())
        };
        (0..self.spans.len()).filter(|&group| has(&self.spans[group])).collect()
    }

    /// The row groups that reach into `span`.
    pub fn groups_in(&self, span: &RangeInclusive<RecordId>) -> Vec<usize> {
        let overlaps = |own: &RangeInclusive<RecordId>| own.start() <= span.end() && span.start() <= own.end();
        (0..self.spans.len()).filter(|&group| overlaps(&self.spans[group])).collect()
    }

    /// The bytes of some columns of a row group.
    pub async fn pieces(&self, group: usize, columns: &[usize]) -> Result<Pieces> {
        let meta = self.group(group);
        let chunk = |&column: &usize| {
            let (start, length) = meta.column(column).byte_range();
            (start..start + length, self.checksums[group * meta.num_columns() + column])
        };
        let wanted: Vec<_> = columns.iter().map(chunk).collect();
        let pieces = wanted.iter().map(|(range, _)| range.start).zip(self.content.read(&wanted).await?);
        Ok(Pieces { pieces: pieces.collect(), size: self.facts().size })
    }

    /// Some columns of a row group, which are ascending, as they are stored.
    pub async fn native(&self, group: usize, columns: &[usize]) -> Result<RecordBatch> {
        let (meta, pieces) = (self.group(group), self.pieces(group, columns).await?);
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(pieces, self.metadata.clone())
            .with_row_groups(vec![group])
            .with_projection(ProjectionMask::roots(self.metadata.parquet_schema(), columns.iter().copied()))
            .with_batch_size(meta.num_rows() as usize);
        spawn_blocking(move || Ok(reader.build()?.next().context("a row group has no rows")??)).await?
    }

    /// The same, with the exact forms that belong to them.
    pub async fn cells(&self, group: usize, columns: &[usize]) -> Result<Vec<Cells>> {
        let shape = &self.shape;
        let with_exact = columns[0] < shape.record() && shape.has_exact_forms(self.group(group));
        let batch = self
            .native(group, &[columns, Vec::from_iter(with_exact.then(|| shape.exact())).as_slice()].concat())
            .await?;
        let cells = |(&column, native): (&usize, &Arc<dyn Array>)| {
            let form = shape.forms.get(column).copied().unwrap_or(Form::Int);
            Cells { form, native: Arc::clone(native), exact: HashMap::new() }
        };
        let mut cells: Vec<Cells> = columns.iter().zip(batch.columns()).map(cells).collect();
        let names: HashMap<&str, usize> =
            columns.iter().zip(0..).map(|(&column, n)| (shape.schema.field(column).name().as_str(), n)).collect();
        let exact = batch.columns().get(columns.len()).into_iter().flat_map(|exact| exact.as_string::<i32>());
        for (row, json) in exact.enumerate().filter_map(|(row, json)| Some((row, json?))) {
            for (name, value) in serde_json::from_str::<BTreeMap<String, Value>>(json)? {
                if let Some(&n) = names.get(name.as_str()) {
                    cells[n].exact.insert(row, value);
                }
            }
        }
        Ok(cells)
    }
}

/// The column chunks that were fetched, by their offsets in the file.
pub struct Pieces {
    pieces: BTreeMap<u64, Bytes>,
    size: u64,
}

impl Pieces {
    fn from(&self, start: u64, least: usize) -> parquet::errors::Result<Bytes> {
        match self.pieces.range(..=start).next_back().map(|(at, piece)| ((start - at) as usize, piece)) {
            Some((skip, piece)) if skip + least <= piece.len() => Ok(piece.slice(skip..)),
            _ => Err(ParquetError::General(format!("the bytes at {start} were not fetched"))),
        }
    }
}

impl Length for Pieces {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for Pieces {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(self.from(start, 0)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        Ok(self.from(start, length)?.slice(..length))
    }
}
