//! Turns rows into the bytes of a Parquet file, a row group at a time. It blocks, and touches no storage.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use jiff::Timestamp;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::{KeyValue, RowGroupMetaData};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::ColumnPath;

use super::form::Form;
use super::format::{CHECKSUMS, DESCRIPTION, Shape, VERSION, checksum};
use super::reader::Pieces;
use crate::model::{Layout, Value};
use crate::store::Rows;

/// How hard to compress: a move holds locks, and its files are soon merged.
#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    Quick = 1,
    Thorough = 4,
}

pub struct Encoder {
    file: SerializedFileWriter<Vec<u8>>,
    factory: ArrowRowGroupWriterFactory,
    /// Of the row group that is open, if one is.
    columns: Vec<ArrowColumnWriter>,
    /// Of each column of each row group whose bytes have been taken.
    checksums: Vec<u64>,
    taken: u64,
}

impl Encoder {
    pub fn new(layout: &Layout, place: usize, shape: &Shape, effort: Effort) -> Result<Self> {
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
            .set_dictionary_enabled(effort == Effort::Thorough)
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
        let (file, factory) = ArrowWriter::try_new_with_options(Vec::new(), Arc::clone(&shape.schema), options)?
            .into_serialized_writer()?;
        Ok(Self { file, factory, columns: Vec::new(), checksums: Vec::new(), taken: 0 })
    }

    /// Adds rows to the open row group, or to a new one.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if self.columns.is_empty() {
            self.columns = self.factory.create_column_writers(self.groups().len())?;
        }
        for ((writer, field), array) in self.columns.iter_mut().zip(batch.schema_ref().fields()).zip(batch.columns()) {
            compute_leaves(field, array)?.iter().try_for_each(|leaf| writer.write(leaf))?;
        }
        Ok(())
    }

    pub fn end_group(&mut self) -> Result<()> {
        if !self.columns.is_empty() {
            let mut group = self.file.next_row_group()?;
            self.columns.drain(..).try_for_each(|column| column.close()?.append_to_row_group(&mut group))?;
            group.close()?;
        }
        Ok(())
    }

    /// Adds a row group of another file byte for byte.
    pub fn splice(&mut self, source: &RowGroupMetaData, bytes: &Pieces) -> Result<()> {
        self.end_group()?;
        let mut group = self.file.next_row_group()?;
        for column in source.columns() {
            let closed = ColumnCloseResult {
                bytes_written: column.byte_range().1,
                rows_written: source.num_rows() as u64,
                metadata: column.clone(),
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            };
            group.append_column(bytes, closed)?;
        }
        group.close()?;
        Ok(())
    }

    /// The row groups that have ended.
    pub fn groups(&self) -> &[RowGroupMetaData] {
        self.file.flushed_row_groups()
    }

    /// The bytes since the last call.
    pub fn take(&mut self) -> Result<Vec<u8>> {
        self.file.flush()?;
        let bytes = std::mem::take(self.file.inner_mut());
        let done = self.checksums.len() / self.file.schema_descr().num_columns();
        for chunk in self.file.flushed_row_groups()[done..].iter().flat_map(|group| group.columns()) {
            let (start, length) = chunk.byte_range();
            self.checksums.push(checksum(&bytes[(start - self.taken) as usize..][..length as usize]));
        }
        self.taken += bytes.len() as u64;
        Ok(bytes)
    }

    /// All else has been taken.
    pub fn into_footer(mut self) -> Result<Vec<u8>> {
        let checksums: Vec<u8> = self.checksums.iter().flat_map(|sum| sum.to_be_bytes()).collect();
        self.file.append_key_value_metadata(KeyValue::new(CHECKSUMS.to_owned(), hex::encode(checksums)));
        Ok(self.file.into_inner()?)
    }
}

/// Some of `rows` in their native types, with rowvault's own columns.
pub fn to_batch(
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
