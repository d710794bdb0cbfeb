//! Conditions, key sets and key ranges as SQL, written once over the few terms that differ.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::Result;

use super::{Dense, Dialect, Session, Sql, sql};
use crate::model::{
    Column, Comparison, Condition, ErrorKind, Key, Kind, Literal, Position, Table, Test, Value, did_you_mean,
};

/// Well inside every parser's limit on the depth of an expression, which is 1000 in SQLite.
const MOST_DEPTH: usize = 400;

/// How a test reads a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reading<'a> {
    /// A number. A boolean is 0 or 1.
    Number,
    /// Text in lower case that compares by code point, with the lower-case literals that it will
    /// meet, run together. `None` when it meets another column.
    Text(Option<&'a str>),
    /// A moment.
    Time,
}

/// What a back end supplies to have [`Dialect::condition`], `among` and `after` rendered here.
///
/// A column's `kind` is that of the live column even where its `sql_type` is an archive twin's.
pub(super) trait Terms: Dialect {
    /// The column as a test reads it, or NULL when its value cannot be read that way.
    fn operand(&self, table: &Table, column: &Column, reading: Reading<'_>) -> Sql;

    /// A column of text as it is, to be compared byte for byte, where that is cheaper than its `operand`.
    fn verbatim(&self, _table: &Table, _column: &Column) -> Option<Sql> {
        None
    }

    /// What `operand` is compared with. It suits the column, text is in lower case, and it is never
    /// a `Bool` or a `Key`.
    fn literal(&self, column: &Column, literal: &Literal) -> Sql;

    /// See [`Literal::Key`]. False, and no error, for text that no value of the column has.
    fn is_key(&self, table: &Table, column: &Column, typed: &str) -> Sql;

    /// True of the rows whose `columns` equal one of `keys`: at least one, and free of NULLs.
    fn in_keys(&self, table: &Table, columns: &[Column], keys: &[Key]) -> Sql;

    /// A value in its exact form, to be compared with `column` by an index.
    fn value(&self, _column: &Column, value: &Value) -> Sql {
        value.clone().into()
    }

    /// `literals` are at least one, and as for `literal`. There may be very many.
    fn one_of(&self, operand: Sql, column: &Column, literals: &[Literal]) -> Sql {
        sql![operand, " IN (", Sql::join(literals.iter().map(|literal| self.literal(column, literal)), ", "), ")"]
    }

    /// `text` is an operand read as text, and `part` is in lower case.
    fn contains(&self, text: Sql, position: Position, part: &str) -> Sql {
        like(text, position, part)
    }

    /// A comparison of an operand read as text, for a planner that would misjudge it.
    fn text_test(&self, test: Sql) -> Sql {
        test
    }

    /// Whether `test` is true, or else whether it is false or NULL. No index serves it.
    fn is_true(&self, test: Sql, wanted: bool) -> Sql {
        sql!["(", test, if wanted { ") IS TRUE" } else { ") IS NOT TRUE" }]
    }

    /// Whether `ORDER BY` puts NULL before every value.
    fn nulls_first(&self) -> bool {
        true
    }

    /// Whether an index serves `(a, b) > (x, y)`.
    fn seeks_rows(&self) -> bool {
        false
    }
}

pub(super) fn condition(terms: &impl Terms, table: &Table, condition: &Condition) -> Result<Sql> {
    branch(terms, table, condition, 0)
}

fn branch(terms: &impl Terms, table: &Table, condition: &Condition, depth: usize) -> Result<Sql> {
    if depth > MOST_DEPTH {
        return Err(
            ErrorKind::Config.error(format!("the condition on {} is nested too deeply; simplify it", table.name))
        );
    }
    let each = |parts: &[Condition]| {
        let depth = depth + 1 + parts.len().max(1).ilog2() as usize;
        parts.iter().map(|part| branch(terms, table, part, depth)).collect::<Result<Vec<_>>>()
    };
    Ok(match condition {
        Condition::All(parts) => all(each(parts)?),
        Condition::Any(parts) => any(each(parts)?),
        Condition::Not(inner) => sql!["(", terms.is_true(branch(terms, table, inner, depth + 2)?, false), ")"],
        Condition::Test { column, test: asked } => sql!["(", test(terms, table, find(table, column)?, asked)?, ")"],
    })
}

pub(super) fn all(parts: Vec<Sql>) -> Sql {
    balanced(parts, " AND ").unwrap_or_else(|| "(1 = 1)".into())
}

pub(super) fn any(parts: Vec<Sql>) -> Sql {
    balanced(parts, " OR ").unwrap_or_else(|| "(1 = 0)".into())
}

/// A parser makes a flat list into a tree as deep as the list is long.
fn balanced(mut parts: Vec<Sql>, operator: &str) -> Option<Sql> {
    if parts.len() <= 1 {
        return parts.pop();
    }
    let right = parts.split_off(parts.len() / 2);
    Some(sql!["(", balanced(parts, operator)?, operator, balanced(right, operator)?, ")"])
}

fn find<'a>(table: &'a Table, name: &str) -> Result<&'a Column> {
    table.column(name).ok_or_else(|| {
        let names: Vec<&str> = table.columns.iter().map(|column| column.name.as_str()).collect();
        ErrorKind::Config.error(format!("{} has no column {name:?}{}", table.name, did_you_mean(name, &names)))
    })
}

fn test(terms: &impl Terms, table: &Table, column: &Column, test: &Test) -> Result<Sql> {
    let name = terms.column(table, &column.name);
    let operand = |reading: Reading<'_>| terms.operand(table, column, reading);
    let unsuited = |what: &str| {
        let (table, name, declared) = (&table.name, &column.name, &column.sql_type);
        ErrorKind::Config.error(format!("{table}.{name} is of type {declared}, which cannot be compared with {what}"))
    };
    let suited = |literal: &Literal| match literal {
        Literal::Bool(_) if !(column.loose || matches!(column.kind, Kind::Bool | Kind::Int)) => {
            Err(unsuited("true or false"))
        }
        Literal::Number(digits) if !rowvault_sdk::is_number(digits) => {
            Err(ErrorKind::Config.error(format!("{digits:?} is not a number: write digits, such as -12.5")))
        }
        Literal::Number(_) if !(column.loose || is_numeric(column)) => Err(unsuited("a number")),
        Literal::Time(_) if !(column.loose || is_temporal(column)) => Err(unsuited("a time")),
        Literal::Text(text) => Ok(Literal::Text(text.to_lowercase())),
        _ => Ok(literal.clone()),
    };
    let equal = |literal: &Literal| self::test(terms, table, column, &Test::Compare(Comparison::Eq, literal.clone()));
    Ok(match test {
        Test::IsNull => sql![name, " IS NULL"],
        Test::IsEmpty if !(column.loose || matches!(column.kind, Kind::Text | Kind::Other)) => sql![name, " IS NULL"],
        Test::IsEmpty => sql![name, " IS NULL OR ", equal(&Literal::Text(String::new()))?],
        Test::IsTime if !(column.loose || is_temporal(column)) => return Err(unsuited("a time")),
        Test::IsTime => sql![operand(Reading::Time), " IS NOT NULL"],
        Test::Compare(comparison, literal) => {
            let sign = sign(*comparison);
            match &suited(literal)? {
                Literal::Key(typed) if *comparison == Comparison::Eq => terms.is_key(table, column, typed),
                Literal::Key(_) => return Err(ErrorKind::Config.error("a key can only be tested for equality")),
                Literal::Bool(wanted) => {
                    let wanted = if *wanted { "(1 = 1)" } else { "(1 = 0)" };
                    sql!["(", operand(Reading::Number), " <> 0)", sign, wanted]
                }
                literal @ Literal::Number(_) => sql![operand(Reading::Number), sign, terms.literal(column, literal)],
                literal @ Literal::Time(_) => sql![operand(Reading::Time), sign, terms.literal(column, literal)],
                literal @ Literal::Text(text) => {
                    // Order depends on the case of every letter, and equality only on the literal's.
                    let meets = matches!(comparison, Comparison::Eq | Comparison::Ne).then_some(text.as_str());
                    let literal = terms.literal(column, literal);
                    let folded = sql![operand(Reading::Text(meets)), sign, &literal];
                    // Most values that match are in lower case already.
                    terms.text_test(match terms.verbatim(table, column).filter(|_| *comparison == Comparison::Eq) {
                        Some(verbatim) => sql![verbatim, sign, literal, " OR ", folded],
                        None => folded,
                    })
                }
            }
        }
        Test::In(literals) => {
            let literals = literals.iter().map(suited).collect::<Result<Vec<_>>>()?;
            if literals.windows(2).any(|pair| std::mem::discriminant(&pair[0]) != std::mem::discriminant(&pair[1])) {
                return Err(unsuited("a list of values of different types"));
            }
            match literals.first() {
                Some(Literal::Number(_)) => terms.one_of(operand(Reading::Number), column, &literals),
                Some(Literal::Time(_)) => terms.one_of(operand(Reading::Time), column, &literals),
                Some(Literal::Text(_)) => {
                    let texts = literals.iter().map(|one| if let Literal::Text(text) = one { text } else { "" });
                    let texts: String = texts.collect();
                    terms.text_test(terms.one_of(operand(Reading::Text(Some(&texts))), column, &literals))
                }
                _ => any(literals.iter().map(|one| Ok(sql!["(", equal(one)?, ")"])).collect::<Result<_>>()?),
            }
        }
        Test::Contains(position, part) => {
            let part = part.to_lowercase();
            terms.text_test(terms.contains(operand(Reading::Text(Some(&part))), *position, &part))
        }
        Test::CompareColumn(comparison, other) => {
            let other = find(table, other)?;
            let both = [column, other];
            let reading = if both.into_iter().any(is_temporal) {
                if !both.into_iter().all(|column| column.loose || is_temporal(column)) {
                    return Err(unsuited(&format!("{}, of type {}", other.name, other.sql_type)));
                }
                Reading::Time
            } else if both.into_iter().all(is_numeric) {
                Reading::Number
            } else {
                Reading::Text(None)
            };
            sql![operand(reading), sign(*comparison), terms.operand(table, other, reading)]
        }
    })
}

/// What makes an expression compare as the live column does, also on its archive twin.
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(super) fn collate(column: &Column) -> String {
    column.collation.as_ref().map(|collation| format!(" COLLATE {collation}")).unwrap_or_default()
}

pub(super) fn like(text: Sql, position: Position, part: &str) -> Sql {
    let part = part.replace('!', "!!").replace('%', "!%").replace('_', "!_");
    let pattern = match position {
        Position::Start => format!("{part}%"),
        Position::Anywhere => format!("%{part}%"),
        Position::End => format!("%{part}"),
    };
    sql![text, " LIKE ", Value::Text(pattern), " ESCAPE '!'"]
}

fn is_numeric(column: &Column) -> bool {
    matches!(column.kind, Kind::Bool | Kind::Int | Kind::Float | Kind::Decimal)
}

fn is_temporal(column: &Column) -> bool {
    matches!(column.kind, Kind::Date | Kind::Timestamp)
}

fn sign(comparison: Comparison) -> &'static str {
    match comparison {
        Comparison::Eq => " = ",
        Comparison::Ne => " <> ",
        Comparison::Lt => " < ",
        Comparison::Le => " <= ",
        Comparison::Gt => " > ",
        Comparison::Ge => " >= ",
    }
}

pub(super) fn among(terms: &impl Terms, table: &Table, columns: &[Column], keys: &[Key]) -> Sql {
    if !keys.is_empty() && !keys.iter().flatten().any(Value::is_null) {
        return sql!["(", among_values(terms, table, columns, keys), ")"];
    }
    let mut by_nulls: BTreeMap<Vec<bool>, Vec<Key>> = BTreeMap::new();
    for key in keys {
        let values = key.iter().filter(|value| !value.is_null()).cloned().collect();
        by_nulls.entry(key.iter().map(Value::is_null).collect()).or_default().push(values);
    }
    let groups = by_nulls.into_iter().map(|(nulls, keys)| {
        let those = |null| columns.iter().zip(&nulls).filter(move |(_, is)| **is == null).map(|(column, _)| column);
        let mut tests: Vec<Sql> = those(true).map(|null| sql![terms.column(table, &null.name), " IS NULL"]).collect();
        let rest: Vec<Column> = those(false).cloned().collect();
        if !rest.is_empty() {
            tests.push(sql!["(", among_values(terms, table, &rest, &keys), ")"]);
        }
        all(tests)
    });
    any(groups.collect())
}

fn among_values(terms: &impl Terms, table: &Table, columns: &[Column], keys: &[Key]) -> Sql {
    let Some(dense) = Dense::of(columns, keys) else { return terms.in_keys(table, columns, keys) };
    let range = within(terms, table, &columns[0], &dense.range());
    // A loose column may hold 1.5 between 1 and 2.
    if !dense.present().contains(&false) && !columns[0].loose {
        return range;
    }
    sql![range, " AND ", terms.is_true(terms.in_keys(table, columns, keys), true)]
}

pub(super) fn within<D: Dialect + ?Sized>(
    dialect: &D,
    table: &Table,
    column: &Column,
    range: &RangeInclusive<i64>,
) -> Sql {
    sql![
        dialect.column(table, &column.name),
        " BETWEEN ",
        Value::Int(*range.start()),
        " AND ",
        Value::Int(*range.end())
    ]
}

pub(super) fn after(terms: &impl Terms, table: &Table, columns: &[Column], key: &Key) -> Sql {
    any(ranges_after(terms, table, columns, key))
}

/// The rows after `key` as disjoint ranges in rising order, each of which an index can seek to.
pub(super) fn ranges_after(terms: &impl Terms, table: &Table, columns: &[Column], key: &Key) -> Vec<Sql> {
    let name = |column: &Column| terms.column(table, &column.name);
    let pairs = || columns.iter().zip(key);
    let no_nulls = pairs().all(|(column, value)| !value.is_null() && (!column.nullable || terms.nulls_first()));
    if no_nulls && terms.seeks_rows() {
        let values = Sql::join(pairs().map(|(column, value)| terms.value(column, value)), ", ");
        return vec![sql!["((", Sql::join(columns.iter().map(name), ", "), ") > (", values, "))"]];
    }
    let mut ranges = Vec::new();
    for (n, (column, value)) in pairs().enumerate().rev() {
        let mut push = |last: Sql| {
            let same = pairs().take(n).map(|(column, value)| match value {
                Value::Null => sql![name(column), " IS NULL"],
                _ => sql![name(column), " = ", terms.value(column, value)],
            });
            ranges.push(sql!["(", Sql::join(same.chain([last]), " AND "), ")"]);
        };
        if !value.is_null() {
            push(sql![name(column), " > ", terms.value(column, value)]);
            if column.nullable && !terms.nulls_first() {
                push(sql![name(column), " IS NULL"]);
            }
        } else if terms.nulls_first() {
            push(sql![name(column), " IS NOT NULL"]);
        }
    }
    ranges
}

/// What follows `UPDATE`, where it takes a `FROM`.
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(super) fn set_from(
    dialect: &impl Dialect,
    table: &Table,
    assignments: &[(&Column, Sql)],
    set: Sql,
    on: Sql,
) -> Sql {
    let each = assignments.iter().map(|(column, value)| sql![dialect.quote(&column.name), " = ", value]);
    sql![dialect.from(table), " SET ", Sql::join(each, ", "), " FROM ", set, " WHERE ", on]
}

/// `test`, in a form that a planner can neither estimate nor serve by an index.
pub(super) fn opaque(test: Sql) -> Sql {
    sql!["CASE WHEN ", test, " THEN 1 = 1 ELSE 1 = 0 END"]
}

/// The filter for one step of a walk. The first step is the planner's, since another index may find
/// the few rows that there are. If there are more, to gather and sort them all at every step would
/// be quadratic, so later steps leave it no choice but the index of `columns`.
pub(super) fn walk_filter(table: &Table, columns: &[Column], filter: &Sql, after: Option<&Key>) -> Sql {
    let indexed = columns == table.row_id || table.is_indexed(&[columns[0].name.clone()]);
    if after.is_some() && indexed { opaque(filter.clone()) } else { filter.clone() }
}

/// [`Session::walk`] along an index.
pub(super) async fn walk(
    session: &mut dyn Session,
    terms: &impl Terms,
    table: &Table,
    columns: &[Column],
    filter: &Sql,
    after: Option<&Key>,
    limit: usize,
) -> Result<Vec<Key>> {
    let ranges = after.map_or_else(|| vec![all(Vec::new())], |key| ranges_after(terms, table, columns, key));
    let mut keys = Vec::new();
    for range in ranges {
        if keys.len() < limit {
            let filter = sql![range, " AND (", filter, ")"];
            keys.extend(session.query(first_keys(terms, table, columns, filter, limit - keys.len())).await?);
        }
    }
    Ok(keys)
}

/// Selects the first `limit` distinct values of `columns` among the rows that pass `filter`.
pub(super) fn first_keys(terms: &impl Terms, table: &Table, columns: &[Column], filter: Sql, limit: usize) -> Sql {
    let names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
    let order = names.iter().map(|name| terms.column(table, name)).collect::<Vec<_>>().join(", ");
    let distinct = columns == table.row_id || table.identifies(&names);
    sql![
        "SELECT ",
        Sql::join(columns.iter().map(|column| terms.read(table, column)), ", "),
        format!(" FROM {} WHERE ", terms.from(table)),
        filter,
        if distinct { String::new() } else { format!(" GROUP BY {order}") },
        format!(" ORDER BY {order} LIMIT {}", limit.min(i64::MAX as usize)),
    ]
}
