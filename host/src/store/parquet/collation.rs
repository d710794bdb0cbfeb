//! Keys in columns whose collation takes different texts for equal.
//!
//! Only the database knows all that a collation equates, so it is shown the stored spellings that could be meant, and
//! the condition then asks for exactly those that it accepts.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::Result;

use super::check::{Group, place};
use crate::database::{Cargo, Database, Mode, Sql, sql};
use crate::model::{Column, Comparison, Condition, Literal, Table, TableName, Test, Value};

/// Of spellings and of keys, in one statement.
const MOST_ASKED: (usize, usize) = (2000, 200);

/// Collations that equate printable ASCII only by its case and by blanks at the end.
const PLAIN: [&str; 9] =
    ["NOCASE", "RTRIM", "_bin", "_general_c", "_unicode_ci", "_unicode_520_", "4_0900_a", "_uca1400_a", "_swedish_ci"];

fn collation(column: &Column) -> Option<&str> {
    column.collation.as_deref().or_else(|| Some(column.archive_type.rsplit_once(" COLLATE ")?.1))
}

fn key_test(column: &str, key: &str) -> Condition {
    Condition::test(column, Test::Compare(Comparison::Eq, Literal::Key(key.to_owned())))
}

/// The keys that a condition looks for in collated columns, by the column's place.
pub struct Collated {
    condition: Condition,
    keys: BTreeMap<usize, Vec<String>>,
}

impl Collated {
    /// `None` if there are no such keys.
    pub fn find(columns: &[Column], condition: &Condition) -> Option<Self> {
        let (mut keys, mut rest) = (BTreeMap::<_, Vec<_>>::new(), vec![condition]);
        while let Some(part) = rest.pop() {
            match part {
                Condition::All(parts) | Condition::Any(parts) => rest.extend(parts),
                Condition::Not(inner) => rest.push(inner),
                Condition::Test { column, test: Test::Compare(_, Literal::Key(key)) } => {
                    if let Some(n) = place(columns, column).ok().filter(|&n| collation(&columns[n]).is_some()) {
                        keys.entry(n).or_default().push(key.clone());
                    }
                }
                Condition::Test { .. } => {}
            }
        }
        (!keys.is_empty()).then(|| Self { condition: condition.clone(), keys })
    }

    /// The condition, with each key in every spelling that it has in these rows of the group.
    pub async fn respell(
        &self,
        database: &dyn Database,
        columns: &[Column],
        group: &Group,
        rows: Range<usize>,
    ) -> Result<Condition> {
        let mut spellings = BTreeMap::<(&str, &str), Vec<String>>::new();
        for (&n, keys) in &self.keys {
            let (column, Some(cells)) = (&columns[n], &group[n]) else { continue };
            let plain = collation(column).is_some_and(|name| PLAIN.iter().any(|part| name.contains(part)));
            let fold = |text: &str| {
                let printable = plain && text.bytes().all(|byte| (b' '..=b'~').contains(&byte));
                printable.then(|| text.trim_end_matches(' ').to_ascii_lowercase())
            };
            let folded: Option<BTreeSet<String>> = keys.iter().map(|key| fold(key)).collect();
            let could_be =
                |text: &String| folded.as_ref().zip(fold(text)).is_none_or(|(keys, text)| keys.contains(&text));
            let texts =
                rows.clone().filter_map(|row| if let Value::Text(text) = cells.value(row) { Some(text) } else { None });
            let texts = Vec::from_iter(texts.filter(could_be).collect::<BTreeSet<_>>());
            for texts in texts.chunks(MOST_ASKED.0) {
                for keys in keys.chunks(MOST_ASKED.1) {
                    for (key, text) in equal(database, column, keys, texts).await? {
                        spellings.entry((&column.name, &keys[key])).or_default().push(text);
                    }
                }
            }
        }
        Ok(self.condition.replacing(&|test| {
            let Condition::Test { column, test: Test::Compare(_, Literal::Key(key)) } = test else {
                return test.clone();
            };
            let others = spellings.get(&(column, key)).into_iter().flatten().map(|text| key_test(column, text));
            Condition::any(others.chain([test.clone()]))
        }))
    }
}

/// Each of `texts` that the database takes for one of `keys`, with that key's place.
async fn equal(
    database: &dyn Database,
    column: &Column,
    keys: &[String],
    texts: &[String],
) -> Result<Vec<(usize, String)>> {
    let dialect = database.dialect();
    let twin = Column { name: "_rv_0".into(), sql_type: column.archive_type.clone(), ..column.clone() };
    let set = Table::new(TableName::new("_rv_set"), vec![twin.clone()]);
    let tests =
        keys.iter().map(|key| dialect.condition(&set, &key_test(&twin.name, key))).collect::<Result<Vec<_>>>()?;
    let flags = Sql::join(tests.iter().map(|test| sql!["CASE WHEN ", test, " THEN 1 END"]), ", ");
    let items = sql![dialect.read(&set, &twin), ", ", flags];
    let values = dialect.values(&[Cargo { column: twin, values: texts.iter().cloned().map(Value::Text).collect() }]);
    let select = sql!["SELECT ", items, " FROM ", values, " WHERE ", Sql::join(tests, " OR ")];
    let mut found = Vec::new();
    for row in database.begin(Mode::Glance).await?.query(select).await? {
        found.extend(
            (0..keys.len()).filter(|key| !row[key + 1].is_null()).map(|key| (key, row[0].to_text().into_owned())),
        );
    }
    Ok(found)
}
