//! Values in native Parquet types, and back.
//!
//! A value is first written natively and read again. If that does not give the very same value, its
//! exact form is kept beside it. So exactness never rests on guessing how a database spells things.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int64Type, TimestampMicrosecondType, UInt64Type,
};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, BinaryArray, BooleanArray, PrimitiveArray, StringArray};
use arrow_schema::{DataType, TimeUnit};
use jiff::SignedDuration;
use jiff::civil::DateTime;

use crate::model::{Column, Kind, Value};

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
const MICROS_A_DAY: i64 = 86_400_000_000;

/// How a column is stored, and how a stored value is spelled when it is read. Part of the file
/// format: files that exist are read by what [`Form::of`] says of their columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Bool,
    Int,
    Unsigned,
    Single,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    /// A decimal with no fixed scale, or too many digits for one: the nearest double.
    Digits,
    /// SQLite's NUMERIC, which stores a whole number as an integer.
    Numeric,
    Date,
    /// With so many `digits` after the second, or else with no trailing zeros.
    Time {
        zoned: bool,
        digits: Option<u8>,
    },
    Text,
    Bytes,
}

impl Form {
    pub fn of(column: &Column) -> Self {
        let declared = column.archive_type.to_lowercase();
        let inside = declared.split(['(', ')']).nth(1).unwrap_or_default();
        let limits: Option<Vec<u8>> = inside.split(',').map(|limit| limit.trim().parse().ok()).collect();
        let is = |name: &str| !column.loose && declared.starts_with(name);
        match (column.kind, &limits.unwrap_or_default()[..]) {
            (Kind::Bool, _) => Self::Bool,
            (Kind::Int, _) if (is("bigint") && declared.contains("unsigned")) || is("bit(64)") => Self::Unsigned,
            (Kind::Int, _) => Self::Int,
            (Kind::Float, _) if is("real") || is("float") => Self::Single,
            (Kind::Float, _) => Self::Double,
            (Kind::Decimal, _) if column.loose => Self::Numeric,
            (Kind::Decimal, &[precision @ 1..=38, scale]) if scale <= precision => Self::Decimal { precision, scale },
            (Kind::Decimal, _) => Self::Digits,
            (Kind::Date, _) => Self::Date,
            (Kind::Timestamp, limits) if !column.loose && !declared.contains("time zone") => {
                Self::Time { zoned: false, digits: Some(limits.first().map_or(0, |&digits| digits.min(6))) }
            }
            (Kind::Timestamp, _) => Self::Time { zoned: !column.loose && declared.contains("with time"), digits: None },
            (Kind::Bytes, _) => Self::Bytes,
            (Kind::Text | Kind::Json | Kind::Other, _) => Self::Text,
        }
    }

    pub fn data_type(self) -> DataType {
        match self {
            Self::Bool => DataType::Boolean,
            Self::Int => DataType::Int64,
            Self::Unsigned => DataType::UInt64,
            Self::Single => DataType::Float32,
            Self::Double | Self::Digits | Self::Numeric => DataType::Float64,
            Self::Decimal { precision, scale } => DataType::Decimal128(precision, scale as i8),
            Self::Date => DataType::Date32,
            Self::Time { zoned, .. } => DataType::Timestamp(TimeUnit::Microsecond, zoned.then(|| "UTC".into())),
            Self::Text => DataType::Utf8,
            Self::Bytes => DataType::Binary,
        }
    }

    /// The nearest native values: NULL where there is none.
    pub fn encode(self, values: &[&Value]) -> ArrayRef {
        let real = |value: &Value| match value {
            Value::Real(real) => Some(*real),
            Value::Int(int) => Some(*int as f64),
            _ => text(value)?.parse().ok(),
        };
        match self {
            Self::Bool => Arc::new(BooleanArray::from_iter(values.iter().map(|value| Some(value.int()? != 0)))),
            Self::Int => self.array::<Int64Type>(values, Value::int),
            Self::Unsigned => self.array::<UInt64Type>(values, |value| match value {
                Value::Int(int) => u64::try_from(*int).ok(),
                _ => text(value)?.parse().ok(),
            }),
            Self::Single => self.array::<Float32Type>(values, |value| Some(real(value)? as f32)),
            Self::Double | Self::Digits | Self::Numeric => self.array::<Float64Type>(values, real),
            Self::Decimal { precision, scale } => self.array::<Decimal128Type>(values, |value| {
                let text = value.to_text();
                let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
                let units: i128 = [whole, fraction].concat().parse().ok()?;
                let fits = fraction.len() == usize::from(scale) && units.unsigned_abs() < 10u128.pow(precision.into());
                fits.then_some(units)
            }),
            Self::Date => self.array::<Date32Type>(values, |value| {
                micros(text(value)?).map(|micros| micros.div_euclid(MICROS_A_DAY) as i32)
            }),
            Self::Time { .. } => self.array::<TimestampMicrosecondType>(values, |value| micros(text(value)?)),
            Self::Text => {
                Arc::new(StringArray::from_iter(values.iter().map(|value| (!value.is_null()).then(|| value.to_text()))))
            }
            Self::Bytes => Arc::new(BinaryArray::from_iter(values.iter().map(|value| match value {
                Value::Null | Value::Int(_) | Value::Real(_) => None,
                _ => Some(value.identity().2),
            }))),
        }
    }

    fn array<T: ArrowPrimitiveType>(self, values: &[&Value], native: impl Fn(&Value) -> Option<T::Native>) -> ArrayRef {
        let array: PrimitiveArray<T> = values.iter().map(|value| native(value)).collect();
        Arc::new(array.with_data_type(self.data_type()))
    }

    /// Whether [`Self::decode`] gives `value`, which is what was encoded in that row.
    pub fn gives_back(self, array: &dyn Array, row: usize, value: &Value) -> bool {
        match (self, value) {
            (_, Value::Null) | (Self::Int, Value::Int(_)) => true,
            (Self::Text, Value::Text(_)) | (Self::Bytes, Value::Bytes(_)) => true,
            _ => self.decode(array, row) == *value,
        }
    }

    fn decode(self, array: &dyn Array, row: usize) -> Value {
        if array.is_null(row) {
            return Value::Null;
        }
        let double = || array.as_primitive::<Float64Type>().value(row);
        match self {
            Self::Bool => Value::Int(array.as_boolean().value(row).into()),
            Self::Int => Value::Int(array.as_primitive::<Int64Type>().value(row)),
            Self::Unsigned => {
                let int = array.as_primitive::<UInt64Type>().value(row);
                i64::try_from(int).map_or_else(|_| int.to_string().into(), Value::Int)
            }
            Self::Single => Value::Real(array.as_primitive::<Float32Type>().value(row).into()),
            Self::Numeric if double().fract() == 0.0 && double().abs() < 1e18 => Value::Int(double() as i64),
            Self::Double | Self::Numeric => Value::Real(double()),
            Self::Digits => double().to_string().into(),
            Self::Decimal { scale, .. } => {
                let units = array.as_primitive::<Decimal128Type>().value(row);
                let (sign, scale) = (if units < 0 { "-" } else { "" }, usize::from(scale));
                let mut text = format!("{sign}{:01$}", units.unsigned_abs(), scale + 1);
                if scale > 0 {
                    text.insert(text.len() - scale, '.');
                }
                text.into()
            }
            Self::Date => {
                let days = array.as_primitive::<Date32Type>().value(row);
                wall_time(i64::from(days).saturating_mul(MICROS_A_DAY)).map(|time| time.date().to_string()).into()
            }
            Self::Time { zoned, digits } => {
                let time = wall_time(array.as_primitive::<TimestampMicrosecondType>().value(row));
                time.map(|time| spell(time, zoned, digits)).into()
            }
            Self::Text => array.as_string::<i32>().value(row).into(),
            Self::Bytes => Value::Bytes(array.as_binary::<i32>().value(row).to_vec()),
        }
    }

    /// For a date or time: how many nanoseconds one native unit is.
    pub fn nanoseconds(self) -> Option<i128> {
        match self {
            Self::Date => Some(i128::from(MICROS_A_DAY) * 1000),
            Self::Time { .. } => Some(1000),
            _ => None,
        }
    }
}

fn text(value: &Value) -> Option<&str> {
    if let Value::Text(text) = value { Some(text) } else { None }
}

/// Since 1970 in UTC, rounded down.
fn micros(text: &str) -> Option<i64> {
    let (time, offset) = rowvault_sdk::parse_wall_time(text)?;
    let since = time.duration_since(EPOCH);
    let seconds = since.as_secs() - offset.map_or(0, |offset| i64::from(offset.seconds()));
    Some(seconds * 1_000_000 + i64::from(since.subsec_nanos().div_euclid(1000)))
}

fn wall_time(micros: i64) -> Option<DateTime> {
    EPOCH.checked_add(SignedDuration::from_micros(micros)).ok()
}

fn spell(time: DateTime, zoned: bool, digits: Option<u8>) -> String {
    const PRINTER: jiff::fmt::temporal::DateTimePrinter = jiff::fmt::temporal::DateTimePrinter::new().separator(b' ');
    let mut text = String::with_capacity(32);
    // Writing to a string cannot fail.
    let _ = PRINTER.precision(digits).print_datetime(&time, &mut text);
    let _ = text.write_str(if zoned { "+00" } else { "" });
    text
}

/// One column of one row group, as it was read.
pub struct Cells {
    pub form: Form,
    pub native: ArrayRef,
    /// By row: the values that `native` does not give back.
    pub exact: HashMap<usize, Value>,
}

impl Cells {
    pub fn value(&self, row: usize) -> Value {
        self.exact.get(&row).cloned().unwrap_or_else(|| self.form.decode(&self.native, row))
    }

    /// A time in nanoseconds, where it can be had without spelling it.
    pub fn moment(&self, row: usize) -> Option<i128> {
        let times = self.native.as_primitive_opt::<TimestampMicrosecondType>()?;
        (times.is_valid(row) && !self.exact.contains_key(&row)).then(|| i128::from(times.value(row)) * 1000)
    }

    /// Of one of rowvault's own integer columns, which are never NULL.
    pub fn ints(&self) -> &[i64] {
        self.native.as_primitive::<Int64Type>().values()
    }

    pub fn bytes(&self) -> usize {
        let exact: usize = self.exact.values().map(|value| 64 + value.identity().2.len()).sum();
        self.native.get_buffer_memory_size() + exact
    }
}
