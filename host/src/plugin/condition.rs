//! Rebuilds a plugin's condition from its postfix list, and checks it against the table.

use jiff::Timestamp;

use super::host::printable;
use super::plan::offered_column;
use super::wire;
use crate::model::{Column, Comparison, Condition, Kind, Literal, Position, Table, Test};

// Within what every database takes in one statement, with room for the rule's other conditions.
const MAX_NODES: usize = 4000;
const MAX_DEPTH: usize = 16;
const MAX_VALUES: usize = 10_000;
const MAX_VALUE_BYTES: usize = 4096;
const MAX_NUMBER_BYTES: usize = 100;

pub fn read(nodes: Vec<wire::Node>, table: &Table) -> Result<Condition, String> {
    if nodes.len() > MAX_NODES {
        return Err(format!("the condition has more than {MAX_NODES} parts"));
    }
    let values = |node: &wire::Node| match node {
        wire::Node::Test((_, wire::Test::OneOf(list))) => list.len(),
        _ => 0,
    };
    if nodes.iter().map(values).sum::<usize>() > MAX_VALUES {
        return Err(format!("the condition lists more than {MAX_VALUES} values"));
    }

    // Each condition so far, with its depth.
    let mut stack: Vec<(Condition, usize)> = Vec::new();
    for node in nodes {
        let (count, join): (u32, fn(Vec<Condition>) -> Condition) = match node {
            wire::Node::Test((column, test)) => {
                let test = read_test(test, offered_column(table, &column)?, table)?;
                stack.push((test, 1));
                continue;
            }
            wire::Node::All(count) => (count, Condition::all),
            wire::Node::Any(count) => (count, Condition::any),
            wire::Node::Not => (1, |only| Condition::all(only).negate()),
        };
        let first = stack.len().checked_sub(count as usize).ok_or("the condition joins more parts than it has")?;
        let depth = 1 + stack[first..].iter().map(|(_, depth)| *depth).max().unwrap_or(0);
        if depth > MAX_DEPTH {
            return Err(format!("the condition is more than {MAX_DEPTH} levels deep"));
        }
        let parts = stack.drain(first..).map(|(part, _)| part).collect();
        stack.push((join(parts), depth));
    }
    match stack.pop() {
        _ if !stack.is_empty() => Err("the condition has parts that nothing joins".into()),
        last => Ok(last.map_or(Condition::TRUE, |(condition, _)| condition)),
    }
}

fn read_test(test: wire::Test, column: &Column, table: &Table) -> Result<Condition, String> {
    let test = match test {
        wire::Test::IsNull => Test::IsNull,
        wire::Test::IsEmpty => Test::IsEmpty,
        wire::Test::IsTime => expect(column, TIMES, "a time").map(|()| Test::IsTime)?,
        wire::Test::Compare((how, value)) => Test::Compare(comparison(how), literal(value, column)?),
        wire::Test::OneOf(values) => {
            let values = values.into_iter().map(|value| literal(value, column)).collect::<Result<Vec<_>, _>>()?;
            let Some(first) = values.first().map(std::mem::discriminant) else { return Ok(Condition::FALSE) };
            if values.iter().any(|value| std::mem::discriminant(value) != first) {
                return Err(format!("the list for column {:?} mixes types", column.name));
            }
            Test::In(values)
        }
        wire::Test::Contains((position, part)) => {
            let position = match position {
                wire::Position::Start => Position::Start,
                wire::Position::Anywhere => Position::Anywhere,
                wire::Position::End => Position::End,
            };
            Test::Contains(position, text(part)?)
        }
        wire::Test::CompareColumn((how, name)) => {
            let pair = [column, offered_column(table, &name)?];
            if pair.iter().any(|column| TIMES.contains(&column.kind)) {
                pair.iter().try_for_each(|column| expect(column, TIMES, "a time"))?;
            }
            Test::CompareColumn(comparison(how), name)
        }
    };
    Ok(Condition::test(&column.name, test))
}

const TIMES: &[Kind] = &[Kind::Date, Kind::Timestamp];

fn expect(column: &Column, kinds: &[Kind], what: &str) -> Result<(), String> {
    if column.loose || kinds.contains(&column.kind) {
        return Ok(());
    }
    Err(format!("column {:?} is of type {}, and cannot be read as {what}", column.name, column.sql_type))
}

fn literal(value: wire::Literal, column: &Column) -> Result<Literal, String> {
    match value {
        wire::Literal::Boolean(truth) => {
            expect(column, &[Kind::Bool, Kind::Int], "a boolean")?;
            Ok(Literal::Bool(truth))
        }
        wire::Literal::Number(number) => {
            expect(column, &[Kind::Int, Kind::Float, Kind::Decimal], "a number")?;
            if number.len() > MAX_NUMBER_BYTES || !rowvault_sdk::is_number(&number) {
                let form = format!("like -12.5, in up to {MAX_NUMBER_BYTES} characters");
                return Err(format!("{:?} is not a number written {form}", printable(&number)));
            }
            Ok(Literal::Number(number))
        }
        wire::Literal::Text(value) => text(value).map(Literal::Text),
        wire::Literal::Time(micros) => {
            expect(column, TIMES, "a time")?;
            Timestamp::from_microsecond(micros).map(Literal::Time).map_err(|_| "a time is out of range".into())
        }
    }
}

fn text(text: String) -> Result<String, String> {
    match text {
        _ if text.len() > MAX_VALUE_BYTES => Err(format!("a value is longer than {MAX_VALUE_BYTES} bytes")),
        _ if text.contains('\0') => Err("a value has a NUL character, which not every database can compare".into()),
        _ => Ok(text),
    }
}

fn comparison(how: wire::Comparison) -> Comparison {
    match how {
        wire::Comparison::Eq => Comparison::Eq,
        wire::Comparison::Ne => Comparison::Ne,
        wire::Comparison::Lt => Comparison::Lt,
        wire::Comparison::Le => Comparison::Le,
        wire::Comparison::Gt => Comparison::Gt,
        wire::Comparison::Ge => Comparison::Ge,
    }
}
