//! Statements and values as they cross the wire: most parameters as text, and results in binary.

use std::error::Error;
use std::fmt::Write;
use std::sync::Arc;

use anyhow::Result;
use bytes::{BufMut, BytesMut};
use futures_util::TryStreamExt;
use jiff::Timestamp;
use tokio_postgres::types::{Format, FromSql, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Statement};

use super::error::classify;
use crate::database::sql::Packing;
use crate::database::{Part, Sql};
use crate::model::{Row, Value};

type Failure = Box<dyn Error + Send + Sync>;

/// One statement, ready to be sent.
pub struct Request<'a> {
    pub text: String,
    parameters: Vec<(Parameter<'a>, Type)>,
    /// `text`, where the server has parsed it already.
    pub statement: Option<Statement>,
}

impl<'a> Request<'a> {
    pub fn new(sql: &'a Sql) -> Self {
        let (mut text, mut parameters) = (String::new(), Vec::<(Parameter<'a>, Type)>::new());
        for part in sql.parts() {
            match part {
                Part::Text(more) => text.push_str(more),
                Part::Value(Value::Null) => text.push_str("NULL"),
                Part::Packed(ints, _) if let Some(n) = parameters.iter().position(|(sent, _)| sent.is(ints)) => {
                    text += &format!("${}", n + 1);
                }
                bound => {
                    // The server gives an unknown the type that its place calls for.
                    let of_type = match bound {
                        Part::Value(Value::Int(_)) => Type::INT8,
                        Part::Value(Value::Real(_)) => Type::FLOAT8,
                        Part::Value(Value::Bytes(_)) => Type::BYTEA,
                        Part::Packed(_, Packing::Bigint) => Type::INT8_ARRAY,
                        Part::Packed(_, Packing::Tid) => Type::TID_ARRAY,
                        _ => Type::UNKNOWN,
                    };
                    parameters.push((Parameter(bound), of_type));
                    text += &format!("${}", parameters.len());
                }
            }
        }
        Self { text, parameters, statement: None }
    }

    pub fn types(&self) -> Vec<Type> {
        self.parameters.iter().map(|(_, of_type)| of_type.clone()).collect()
    }

    /// Gives its rows and its count, in one round trip.
    pub async fn run(&self, client: &Client) -> Result<(Vec<Row>, u64)> {
        let stream = match &self.statement {
            Some(statement) => client.query_raw(statement, self.values()).await,
            None => client.query_typed_raw(&self.text, self.parameters.clone()).await,
        };
        let (mut stream, mut rows) = (std::pin::pin!(stream.map_err(classify)?), Vec::new());
        while let Some(row) = stream.try_next().await.map_err(classify)? {
            let mut values = Vec::with_capacity(row.len());
            for n in 0..row.len() {
                values.push(row.try_get::<_, Cell>(n)?.0);
            }
            rows.push(values);
        }
        Ok((rows, stream.rows_affected().unwrap_or(0)))
    }

    fn values(&self) -> Vec<Parameter<'a>> {
        self.parameters.iter().map(|(value, _)| *value).collect()
    }
}

#[derive(Clone, Copy, Debug)]
struct Parameter<'a>(&'a Part);

impl Parameter<'_> {
    fn is(&self, ints: &Arc<[i64]>) -> bool {
        matches!(self.0, Part::Packed(own, _) if Arc::ptr_eq(own, ints))
    }
}

impl ToSql for Parameter<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Failure> {
        match self.0 {
            Part::Value(Value::RawText(bytes)) => out.extend_from_slice(bytes),
            Part::Value(value) => out.extend_from_slice(value.to_text().as_bytes()),
            Part::List(values) => write_array(values, out)?,
            Part::Packed(ints, packing) => pack_array(ints, *packing, out)?,
            Part::Text(_) => return Err("SQL text is not a parameter".into()),
        }
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        if matches!(self.0, Part::Packed(..)) { Format::Binary } else { Format::Text }
    }

    to_sql_checked!();
}

/// One dimension, no NULLs, the elements' type, their number and the first index; then each with its length.
fn pack_array(ints: &[i64], packing: Packing, out: &mut BytesMut) -> Result<(), Failure> {
    let (element, width) = match packing {
        Packing::Bigint => (Type::INT8, 8),
        Packing::Tid => (Type::TID, 6),
    };
    [1, 0, element.oid(), ints.len().try_into()?, 1].into_iter().for_each(|word| out.put_u32(word));
    for &int in ints {
        out.put_u32(width as u32);
        out.put_int(int, width);
    }
    Ok(())
}

fn write_array(values: &[Value], out: &mut BytesMut) -> std::fmt::Result {
    out.write_char('{')?;
    for (n, value) in values.iter().enumerate() {
        out.write_str(if n > 0 { "," } else { "" })?;
        match value {
            Value::Null => out.write_str("NULL")?,
            Value::Int(int) => write!(out, "{int}")?,
            other => {
                let text = other.to_text();
                let (mut rest, special) = (&*text, ['"', '\\']);
                out.write_char('"')?;
                while let Some(at) = rest.find(special) {
                    write!(out, "{}\\{}", &rest[..at], &rest[at..=at])?;
                    rest = &rest[at + 1..];
                }
                out.write_str(rest)?;
                out.write_char('"')?;
            }
        }
    }
    out.write_char('}')
}

/// A `tid` is an `Int` of its page and its slot in it, so that it sorts as the server sorts it.
pub fn tid(page: i64, slot: i64) -> i64 {
    page << 16 | slot
}

pub fn page(tid: i64) -> i64 {
    tid >> 16
}

pub fn tid_text(tid: i64) -> String {
    format!("({},{})", page(tid), tid & 0xffff)
}

struct Cell(Value);

impl FromSql<'_> for Cell {
    fn from_sql(of_type: &Type, raw: &[u8]) -> Result<Self, Failure> {
        Ok(Self(match *of_type {
            Type::BOOL => Value::Int(i64::from(u8::from_be_bytes(raw.try_into()?) != 0)),
            Type::INT2 => Value::Int(i16::from_be_bytes(raw.try_into()?).into()),
            Type::INT4 => Value::Int(i32::from_be_bytes(raw.try_into()?).into()),
            Type::INT8 => Value::Int(i64::from_be_bytes(raw.try_into()?)),
            Type::OID => Value::Int(u32::from_be_bytes(raw.try_into()?).into()),
            Type::TID => Value::Int(<[u8; 6]>::try_from(raw)?.iter().fold(0, |tid, &byte| tid << 8 | i64::from(byte))),
            Type::FLOAT4 => Value::Real(f32::from_be_bytes(raw.try_into()?).into()),
            Type::FLOAT8 => Value::Real(f64::from_be_bytes(raw.try_into()?)),
            Type::BYTEA => Value::Bytes(raw.to_vec()),
            Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::JSON => {
                Value::Text(std::str::from_utf8(raw)?.to_owned())
            }
            // `read` gives these two as text, but a sum or a column of rowvault's may come bare.
            Type::NUMERIC => Value::Text(numeric(raw).ok_or("a numeric that is not finite must be read as text")?),
            Type::TIMESTAMPTZ => {
                const YEAR_2000: i64 = 946_684_800_000_000;
                let time = Timestamp::from_microsecond(i64::from_be_bytes(raw.try_into()?).saturating_add(YEAR_2000))?;
                Value::Text(time.strftime("%Y-%m-%d %H:%M:%S%.f+00").to_string())
            }
            Type::VOID => Value::Null,
            _ => return Err(format!("a value of type {of_type} must be read as text").into()),
        }))
    }

    fn from_sql_null(_: &Type) -> Result<Self, Failure> {
        Ok(Self(Value::Null))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

/// A count of digits, the weight of the first, a sign and a scale; then digits in base 10000.
fn numeric(raw: &[u8]) -> Option<String> {
    let words: Vec<i16> = raw.as_chunks().0.iter().map(|word| i16::from_be_bytes(*word)).collect();
    let [count, weight, sign @ (0 | 0x4000), scale, ref digits @ ..] = words[..] else { return None };
    if usize::from(count.cast_unsigned()) != digits.len() || digits.iter().any(|digit| !(0..10_000).contains(digit)) {
        return None;
    }
    let (weight, scale) = (i32::from(weight), usize::try_from(scale).ok()?);
    let group = |n: i32| format!("{:04}", usize::try_from(n).ok().and_then(|n| digits.get(n)).unwrap_or(&0));
    let whole: String = (0..=weight).map(group).collect();
    let fraction: String = (weight + 1..).take(scale.div_ceil(4)).map(group).collect();
    let (minus, point) = (if sign == 0 { "" } else { "-" }, if scale == 0 { "" } else { "." });
    Some(format!("{minus}{:0>1}{point}{}", whole.trim_start_matches('0'), fraction.get(..scale)?))
}

#[cfg(test)]
mod fuzz;
