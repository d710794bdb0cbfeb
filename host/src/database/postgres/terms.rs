//! How conditions read PostgreSQL's columns.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use jiff::{Timestamp, tz::TimeZone};

use super::dialect::{PostgresDialect, cast, list, spelled, unseen};
use super::types::{self, unlimited};
use crate::database::render::{self, Reading, Terms};
use crate::database::{Dialect, Part, Sql, sql};
use crate::model::{Column, Key, Kind, Literal, Position, Table, Value};

/// Each letter beyond ASCII that has one other letter as its lower case, with that letter.
static CAPITALS: LazyLock<Vec<(char, char)>> = LazyLock::new(|| {
    let lower = |capital: char| Some(capital.to_lowercase()).filter(|lower| lower.len() == 1)?.next();
    ('\u{80}'..'\u{1f000}').filter_map(|c| Some((c, lower(c).filter(|&lower| lower != c)?))).collect()
});

impl PostgresDialect {
    /// `lower` follows the locale, so it gets only ASCII, and `translate` those other letters that
    /// could make a difference.
    fn folded(&self, text: Sql, meets: Option<&str>) -> Sql {
        if !self.unicode {
            return sql!["(lower(", text, " COLLATE \"default\") COLLATE \"C\")"];
        }
        let ascii = sql!["lower(", &text, " COLLATE \"C\")"];
        let letters: Option<BTreeSet<char>> = meets.map(|meets| self.sigmas(meets).chars().collect());
        let matters = |lower: char| letters.as_ref().is_none_or(|letters| letters.contains(&lower));
        let (from, to): (String, String) =
            CAPITALS.iter().copied().chain([('ς', 'σ')]).filter(|&(_, lower)| matters(lower)).unzip();
        // The one capital whose lower case is two characters.
        let dotted = meets.is_none_or(|meets| meets.contains('\u{307}'));
        if from.is_empty() && !dotted {
            return ascii;
        }
        let undotted = if dotted { sql!["replace(", &ascii, ", 'İ', 'i\u{307}')"] } else { ascii.clone() };
        let full = sql!["translate(", undotted, ", ", Value::Text(from), ", ", Value::Text(to), ")"];
        sql!["CASE WHEN octet_length(", &text, ") = length(", text, ") THEN ", ascii, " ELSE ", full, " END"]
    }

    /// The lower case of Σ depends on its place in a word, which `translate` cannot see.
    fn sigmas(&self, text: &str) -> String {
        if self.unicode { text.replace('ς', "σ") } else { text.to_owned() }
    }

    /// A literal's text, and the type to read that as.
    fn typed(&self, column: &Column, literal: &Literal) -> (String, &'static str) {
        match literal {
            Literal::Number(digits) => {
                let in_range = |real: f64| real.is_finite() && (real != 0.0 || digits.bytes().all(|byte| byte <= b'0'));
                let of_type = match &*unlimited(column) {
                    "real" if digits.parse::<f32>().is_ok_and(|real| in_range(real.into())) => "real",
                    "smallint" | "integer" | "bigint" if digits.parse::<i64>().is_ok() => "bigint",
                    _ => "numeric",
                };
                (digits.clone(), of_type)
            }
            Literal::Time(time) => (time_text(*time), "timestamptz"),
            Literal::Text(text) | Literal::Key(text) => (self.sigmas(text), "text"),
            Literal::Bool(bool) => (bool.to_string(), "boolean"),
        }
    }
}

fn time_text(time: Timestamp) -> String {
    let year = time.to_zoned_datetime(TimeZone::UTC).year();
    let (year, era) = if year > 0 { (year, "") } else { (1 - year, " BC") };
    format!("{year:04}-{}{era}", time.strftime("%m-%d %H:%M:%S%.f+00"))
}

fn is_uuid(typed: &str) -> bool {
    typed.split('-').all(|group| !group.is_empty() && group.len() % 4 == 0)
        && hex::decode(typed.replace('-', "")).is_ok_and(|bytes| bytes.len() == 16)
}

impl Terms for PostgresDialect {
    fn operand(&self, table: &Table, column: &Column, reading: Reading<'_>) -> Sql {
        let name = sql![self.column(table, &column.name)];
        match (reading, column.kind) {
            (Reading::Text(meets), _) => self.folded(cast(name, "text"), meets),
            (Reading::Number, Kind::Bool) => cast(cast(name, "boolean"), "integer"),
            // To PostgreSQL, NaN is greater than every number.
            (Reading::Number, Kind::Float | Kind::Decimal) => sql!["nullif(", name, ", 'NaN')"],
            (Reading::Number | Reading::Time, _) => name,
        }
    }

    fn verbatim(&self, table: &Table, column: &Column) -> Option<Sql> {
        (column.kind == Kind::Text)
            .then(|| sql![cast(self.column(table, &column.name).into(), "text"), " COLLATE \"C\""])
    }

    fn literal(&self, column: &Column, literal: &Literal) -> Sql {
        let (text, of_type) = self.typed(column, literal);
        sql![Value::Text(text), "::", of_type]
    }

    fn is_key(&self, table: &Table, column: &Column, typed: &str) -> Sql {
        let name = self.column(table, &column.name);
        let of_type = unlimited(column);
        let native = || sql![Value::from(typed), "::", &of_type];
        let key = match types::kind(&of_type) {
            _ if typed.contains('\0') => None,
            Kind::Int | Kind::Float | Kind::Decimal => {
                rowvault_sdk::is_number(typed).then(|| self.literal(column, &Literal::Number(typed.to_owned())))
            }
            Kind::Date | Kind::Timestamp => {
                rowvault_sdk::parse_time(typed).map(|time| self.literal(column, &Literal::Time(time)))
            }
            Kind::Bool => ["0", "1", "t", "f", "true", "false"].contains(&&*typed.to_lowercase()).then(native),
            Kind::Bytes => typed.strip_prefix("\\x").filter(|digits| hex::decode(digits).is_ok()).map(|_| native()),
            Kind::Text => Some(sql![native(), crate::database::render::collate(column)]),
            _ if of_type == "uuid" => is_uuid(typed).then(native),
            _ if of_type.ends_with("citext") => Some(native()),
            // An address is shown without the mask that its cast to text adds.
            _ if of_type == "inet" => {
                return sql![Value::from(typed), format!("::text IN (abbrev({name}), {name}::text)")];
            }
            // Casting what was typed could fail, and casting the column cannot.
            _ => return sql![name, "::text = ", Value::from(typed)],
        };
        key.map_or_else(|| "false".into(), |key| sql![name, " = ", key])
    }

    fn in_keys(&self, table: &Table, columns: &[Column], keys: &[Key]) -> Sql {
        let name = |column: &Column| self.column(table, &column.name);
        let values = |n: usize| list(&columns[n], keys.iter().map(|key| &key[n]));
        let in_lists = || {
            let lists = columns.iter().enumerate().map(|(n, column)| (format!("_rv_{n}"), column, values(n)));
            sql!["(", Sql::join(columns.iter().map(name), ", "), ") IN (", self.select_lists(lists), ")"]
        };
        let (first, of_type) = (name(&columns[0]), unlimited(&columns[0]));
        match (&*of_type, columns.len()) {
            ("tid", 1) => sql![first, " = ANY(", unseen(values(0), "tid"), ")"],
            (_, 1) if !of_type.ends_with("[]") => sql![first, " = ANY(", values(0), format!("::{of_type}[])")],
            _ => in_lists(),
        }
    }

    fn value(&self, column: &Column, value: &Value) -> Sql {
        // A key may be of a wider integer type than the column that it is compared with.
        if column.kind == Kind::Int && matches!(value, Value::Int(_)) {
            return value.clone().into();
        }
        cast(Value::from(&*spelled(column, value).to_text()).into(), &unlimited(column))
    }

    fn one_of(&self, operand: Sql, column: &Column, literals: &[Literal]) -> Sql {
        let (texts, of_types): (Vec<_>, BTreeSet<_>) = literals.iter().map(|one| self.typed(column, one)).unzip();
        // Only numbers can differ in type, and numeric holds them all.
        let of_type = of_types.first().filter(|_| of_types.len() == 1).unwrap_or(&"numeric");
        sql![operand, " = ANY(", Part::List(texts.into_iter().map(Value::Text).collect()), format!("::{of_type}[])")]
    }

    fn contains(&self, text: Sql, position: Position, part: &str) -> Sql {
        render::like(text, position, &self.sigmas(part))
    }

    /// With no statistics on an expression, the planner takes any test of it to match almost
    /// nothing, and would rather scan and sort the table than walk its index.
    fn text_test(&self, test: Sql) -> Sql {
        render::opaque(test)
    }

    fn nulls_first(&self) -> bool {
        false
    }

    fn seeks_rows(&self) -> bool {
        true
    }
}
