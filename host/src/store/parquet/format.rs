//! What a file holds: its columns, its description of itself, and the bounds of its values.

use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema, SchemaRef, TimeUnit};
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::statistics::Statistics;
use serde::{Deserialize, Serialize};

use super::form::Form;
use crate::model::TableLayout;

pub const VERSION: u32 = 1;

/// Keys of a file's metadata.
pub const DESCRIPTION: &str = "rowvault";
pub const CHECKSUMS: &str = "rowvault.checksums";

/// The catalog keeps the bounds of no more columns than this.
const MOST_BOUNDS: usize = 32;

pub fn checksum(bytes: &[u8]) -> u64 {
    twox_hash::XxHash3_64::oneshot(bytes)
}

/// The columns of one table's files: those of the table, and then rowvault's own.
pub struct Shape {
    pub forms: Vec<Form>,
    pub schema: SchemaRef,
}

impl Shape {
    pub fn of(table: &TableLayout) -> Self {
        let forms: Vec<Form> = table.columns.iter().map(Form::of).collect();
        let theirs =
            table.columns.iter().zip(&forms).map(|(column, form)| Field::new(&column.name, form.data_type(), true));
        let ours = [
            Field::new("_rv_record", DataType::Int64, false),
            Field::new("_rv_row", DataType::Int64, false),
            Field::new("_rv_rule", DataType::Utf8, false),
            Field::new("_rv_archived_at", DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())), false),
            Field::new("_rv_exact", DataType::Utf8, true),
        ];
        Self { schema: Arc::new(Schema::new(theirs.chain(ours).collect::<Vec<_>>())), forms }
    }

    pub fn record(&self) -> usize {
        self.forms.len()
    }

    pub fn row(&self) -> usize {
        self.forms.len() + 1
    }

    pub fn exact(&self) -> usize {
        self.forms.len() + 4
    }

    pub fn has_exact_forms(&self, group: &RowGroupMetaData) -> bool {
        let nulls = group.column(self.exact()).statistics().and_then(Statistics::null_count_opt);
        nulls != Some(group.num_rows() as u64)
    }

    /// For a column of integers, dates or times whose every value is NULL or lies within them.
    pub fn bounds(&self, group: &RowGroupMetaData, column: usize) -> Option<Bounds> {
        let form = self.forms.get(column).copied().unwrap_or(Form::Int);
        let statistics = group.column(column).statistics()?;
        let nulls = statistics.null_count_opt()? > 0;
        let (low, high) = match (form, statistics) {
            // A native NULL may stand for a value that has only an exact form.
            _ if nulls && self.has_exact_forms(group) => return None,
            (Form::Date, Statistics::Int32(days)) => (i64::from(*days.min_opt()?), i64::from(*days.max_opt()?)),
            (Form::Int | Form::Unsigned | Form::Time { .. }, Statistics::Int64(ints)) => {
                (*ints.min_opt()?, *ints.max_opt()?)
            }
            _ => return None,
        };
        (form != Form::Unsigned || high >= 0).then_some(Bounds(low, high, nulls))
    }

    /// The bounds that hold in all of `groups`, by column.
    pub fn common_bounds(&self, groups: &[RowGroupMetaData]) -> Vec<(usize, Bounds)> {
        let join = |a: Option<Bounds>, b: Option<Bounds>| {
            a.zip(b).map(|(a, b)| Bounds(a.0.min(b.0), a.1.max(b.1), a.2 || b.2))
        };
        let of = |column| Some((column, groups.iter().map(|group| self.bounds(group, column)).reduce(join)??));
        (0..self.forms.len()).filter_map(of).take(MOST_BOUNDS).collect()
    }
}

/// A column's lowest and highest native value, and whether it has NULLs.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Bounds(pub i64, pub i64, pub bool);

/// What the catalog knows of a file that has been written and read back.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Facts {
    /// Of its table in the layout.
    pub place: usize,
    /// Within the store, once it is published.
    pub path: String,
    pub size: u64,
    pub checksum: u64,
    /// Where the footer starts. It holds a checksum for each column of each row group.
    pub footer: u64,
    pub footer_checksum: u64,
    pub rows: u64,
    /// The size of its values in memory.
    pub bytes: u64,
    pub bounds: Vec<(usize, Bounds)>,
    /// It has row groups of other files as they were, which a compaction would make larger and fewer.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub spliced: bool,
}
