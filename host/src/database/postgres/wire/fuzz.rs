//! Any bytes for a value give an error or a value, and a real server agrees with what is made of its own.

use fastrand::Rng;

use super::*;
use crate::database::sql;
use crate::fuzz::{both_ways, bounded, cases, mangle};

/// Each with the length of its values, or a usual one.
const TYPES: [(Type, usize); 14] = [
    (Type::BOOL, 1),
    (Type::INT2, 2),
    (Type::INT4, 4),
    (Type::INT8, 8),
    (Type::OID, 4),
    (Type::TID, 6),
    (Type::FLOAT4, 4),
    (Type::FLOAT8, 8),
    (Type::BYTEA, 5),
    (Type::TEXT, 3),
    (Type::NUMERIC, 12),
    (Type::TIMESTAMPTZ, 8),
    (Type::VOID, 0),
    (Type::POINT, 16),
];

/// PostgreSQL's limits before and after the point. Ten bytes can stand for a numeric that long.
const MOST_DIGITS: usize = 131_072 + 16_383;

#[test]
fn any_bytes_give_an_error_or_a_value() {
    both_ways(2000, |random| {
        let (of_type, length) = random.choice(TYPES).unwrap();
        let length = if random.bool() { length } else { random.usize(..24) };
        let byte = |any: u8| [0, 0, 0, 0x40, 0x7f, 0x80, 0xff].get(usize::from(any % 10)).copied().unwrap_or(any);
        let mut raw: Vec<u8> = (0..length).map(|_| byte(random.u8(..))).collect();
        if of_type == Type::NUMERIC && length >= 8 && random.bool() {
            // The right count of digits, so that the rest is looked at.
            raw[..2].copy_from_slice(&(length as u16 / 2 - 4).to_be_bytes());
        }
        let stands_for = if of_type == Type::NUMERIC { MOST_DIGITS } else { length };
        let Ok(Cell(value)) = bounded(stands_for, || Cell::from_sql(&of_type, &raw)) else { return false };
        match of_type {
            Type::NUMERIC => assert!(rowvault_sdk::is_number(&value.to_text()), "{raw:?}"),
            Type::BOOL | Type::TID => assert_eq!(length, if of_type == Type::TID { 6 } else { 1 }),
            _ => {}
        }
        true
    });
}

fn digits(random: &mut Rng) -> String {
    (0..random.usize(1..30)).map(|_| if random.bool() { '0' } else { random.digit(10) }).collect()
}

fn text(random: &mut Rng) -> Value {
    let pieces = ["\"", "\\", ",", "{", "}", " ", "NULL", "'", "\n", "é"];
    let text: String = (0..random.usize(..4)).map(|_| random.choice(pieces).unwrap()).collect();
    mangle(random, &text).replace('\0', "").into()
}

/// A value, and a type that holds it as it is.
fn value(random: &mut Rng) -> (Value, &'static str) {
    match random.u8(..7) {
        0 => (Value::Int(random.i64(..) >> random.u8(..64)), "int8"),
        1 => {
            (Value::Real(Some(f64::from_bits(random.u64(..))).filter(|real| !real.is_nan()).unwrap_or(-0.0)), "float8")
        }
        2 => (Value::Bytes((0..random.usize(..9)).map(|_| random.u8(..)).collect()), "bytea"),
        3 => {
            let (sign, whole) = (random.choice(["", "-"]).unwrap(), format!("{}{}", random.u8(1..10), digits(random)));
            let spellings = [
                format!("{sign}{whole}"),
                format!("{sign}{whole}.{}", digits(random)),
                format!("0.{}", digits(random)),
            ];
            (random.choice(spellings).unwrap().into(), "numeric")
        }
        4 => {
            let time = Timestamp::from_microsecond(random.i64(-62_000_000_000_000_000..253_000_000_000_000_000));
            (time.unwrap().to_string().replace('T', " ").replace('Z', "+00").into(), "timestamptz")
        }
        5 => (Value::Null, "text"),
        _ => (text(random), "text"),
    }
}

#[test]
fn any_value_comes_back_from_the_server_as_it_was_sent() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let url = std::env::var("ROWVAULT_TEST_POSTGRES")?;
    let (client, connection) = runtime.block_on(tokio_postgres::connect(&url, tokio_postgres::NoTls))?;
    runtime.spawn(connection);
    cases(100, |random| {
        let (value, of_type) = value(random);
        let (page, slot) = (random.u32(..).into(), random.u16(..).into());
        let list = Part::List([value.clone(), Value::Null, value.clone()].into());
        let select = sql![
            "SELECT CAST(",
            value.clone(),
            format!(" AS {of_type}), CAST("),
            Value::from(tid_text(tid(page, slot))),
            " AS tid), unnest(CAST(",
            list,
            format!(" AS {of_type}[]))"),
        ];
        let rows = runtime.block_on(Request::new(&select).run(&client)).unwrap().0;
        let row = |element: &Value| vec![value.clone(), Value::Int(tid(page, slot)), element.clone()];
        assert_eq!(rows, [row(&value), row(&Value::Null), row(&value)]);
    });
    Ok(())
}
