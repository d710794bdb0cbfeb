//! Column types: what each can hold, and which holds all of another.

use crate::model::{Column, Kind};

/// A `sql_type`, taken apart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Type<'a> {
    pub name: String,
    pub shape: Shape,
    pub zerofill: bool,
    /// The character set and the collation.
    pub text: Option<(&'a str, &'a str)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    Int {
        low: i128,
        high: i128,
    },
    Bit {
        high: i128,
    },
    Year,
    Decimal {
        whole: u64,
        scale: u64,
        unsigned: bool,
    },
    /// `rounded` is the `(M,D)` of a column that rounds what it is given.
    Float {
        single: bool,
        rounded: Option<(u64, u64)>,
        unsigned: bool,
    },
    /// `CHAR`, `VARCHAR`, `BINARY` and `VARBINARY`.
    Short {
        length: u64,
        padded: bool,
    },
    /// The `TEXT` and `BLOB` types.
    Long {
        bytes: u64,
    },
    Enum(Vec<String>),
    Set(Vec<String>),
    Date,
    /// `DATETIME` and `TIMESTAMP`, with the digits after the second.
    Moment(u64),
    Time(u64),
    Json,
    /// Geometries and vectors, which travel in the server's own binary form.
    Packed,
    /// MariaDB's `UUID`, `INET4` and `INET6`, which travel as text.
    Other,
}

const LONGEST: u64 = u32::MAX as u64;

impl<'a> Type<'a> {
    pub fn of(column: &'a Column) -> Self {
        Self::parse(&column.sql_type)
    }

    pub fn parse(sql_type: &'a str) -> Self {
        let (name, rest) = sql_type.split_at(sql_type.find(['(', ' ']).unwrap_or(sql_type.len()));
        let (inside, after) = rest.strip_prefix('(').and_then(|rest| rest.rsplit_once(')')).unwrap_or(("", rest));
        let mut numbers = inside.split(',').map(|number| number.trim().parse::<u64>().ok());
        let (first, second) = (numbers.next().flatten(), numbers.next().flatten());
        let unsigned = after.contains("unsigned");
        let int = |bits: u32| match unsigned {
            true => Shape::Int { low: 0, high: (1 << bits) - 1 },
            false => Shape::Int { low: -(1 << (bits - 1)), high: (1 << (bits - 1)) - 1 },
        };
        let name = name.to_lowercase();
        let shape = match name.as_str() {
            "tinyint" => int(8),
            "smallint" => int(16),
            "mediumint" => int(24),
            "int" | "integer" => int(32),
            "bigint" => int(64),
            "bit" => Shape::Bit { high: (1 << first.unwrap_or(1).min(64)) - 1 },
            "year" => Shape::Year,
            "decimal" => {
                let scale = second.unwrap_or(0);
                Shape::Decimal { whole: first.unwrap_or(10).saturating_sub(scale), scale, unsigned }
            }
            "float" | "double" => Shape::Float { single: name == "float", rounded: first.zip(second), unsigned },
            "char" | "binary" => Shape::Short { length: first.unwrap_or(1), padded: true },
            "varchar" | "varbinary" => Shape::Short { length: first.unwrap_or(0), padded: false },
            "tinytext" | "tinyblob" => Shape::Long { bytes: 255 },
            "text" | "blob" => Shape::Long { bytes: 65_535 },
            "mediumtext" | "mediumblob" => Shape::Long { bytes: 16_777_215 },
            "longtext" | "longblob" => Shape::Long { bytes: LONGEST },
            "enum" => Shape::Enum(labels(inside)),
            "set" => Shape::Set(labels(inside)),
            "date" => Shape::Date,
            "datetime" | "timestamp" => Shape::Moment(first.unwrap_or(0)),
            "time" => Shape::Time(first.unwrap_or(0)),
            "json" => Shape::Json,
            "vector" => Shape::Packed,
            _ if ["geom", "point", "linestring", "polygon"].iter().any(|part| name.contains(part)) => Shape::Packed,
            _ => Shape::Other,
        };
        let text = after.split_once("CHARACTER SET ").and_then(|(_, names)| names.split_once(" COLLATE "));
        Self { name, shape, zerofill: after.contains("zerofill"), text }
    }

    /// `TINYINT(1)` is an integer, for it holds more than 0 and 1.
    pub fn kind(&self) -> Kind {
        match self.shape {
            Shape::Bit { high: 1 } => Kind::Bool,
            Shape::Int { .. } | Shape::Bit { .. } | Shape::Year => Kind::Int,
            Shape::Decimal { .. } => Kind::Decimal,
            Shape::Float { .. } => Kind::Float,
            _ if self.is_bytes() => Kind::Bytes,
            Shape::Short { .. } | Shape::Long { .. } | Shape::Enum(_) | Shape::Set(_) => Kind::Text,
            Shape::Date => Kind::Date,
            Shape::Moment(_) => Kind::Timestamp,
            Shape::Json => Kind::Json,
            Shape::Time(_) | Shape::Packed | Shape::Other => Kind::Other,
        }
    }

    pub fn is_bytes(&self) -> bool {
        self.shape == Shape::Packed || self.name.ends_with("blob") || self.name.ends_with("binary")
    }

    pub fn is_number(&self) -> bool {
        matches!(self.kind(), Kind::Bool | Kind::Int | Kind::Decimal | Kind::Float)
    }

    /// Its character set, if that has values that do not come back from Unicode as they went in.
    pub fn lossy_charset(&self) -> Option<&'a str> {
        let exact = |charset: &str| charset.starts_with("utf") || ["latin1", "ucs2", "binary"].contains(&charset);
        self.text.map(|(charset, _)| charset).filter(|charset| !exact(charset))
    }

    /// The most bytes that a character takes, or more.
    pub fn character_bytes(&self) -> u64 {
        match self.text {
            None | Some(("ascii" | "latin1", _)) => 1,
            Some(("utf8" | "utf8mb3", _)) => 3,
            Some(_) => 4,
        }
    }

    /// The `TEXT` or `BLOB` type that holds the same values outside the row.
    pub fn off_row(&self) -> String {
        let size = if matches!(self.shape, Shape::Short { length: ..16_384, .. }) { "" } else { "medium" };
        match self.text {
            Some((charset, collation)) => format!("{size}text CHARACTER SET {charset} COLLATE {collation}"),
            None => format!("{size}blob"),
        }
    }

    /// Whether every value of this type stays the same in `wide`.
    pub fn widens_to(&self, wide: &Type<'_>) -> bool {
        use Shape::*;
        let Some(growth) = self.growth_into(wide) else { return false };
        let longest = |labels: &[String]| labels.iter().map(|label| label.chars().count() as u64).max().unwrap_or(0);
        let holds = |length: u64| match wide.shape {
            Short { length: room, padded: false } => length <= room,
            Long { bytes } => length * wide.character_bytes().min(self.character_bytes() * growth) <= bytes,
            _ => false,
        };
        match (&self.shape, &wide.shape) {
            (Int { low, high }, Int { low: least, high: most }) => least <= low && high <= most,
            (Int { low, high }, Decimal { whole, unsigned, .. }) => {
                u64::from(high.ilog10()) < *whole && (*low == 0 || !unsigned)
            }
            (Int { high, .. }, Float { single: false, rounded: None, unsigned: false }) => *high < 1 << 53,
            (Bit { high }, Bit { high: most }) => high <= most,
            (Decimal { whole, scale, unsigned }, Decimal { whole: more, scale: finer, unsigned: positive }) => {
                whole <= more && scale <= finer && (*unsigned || !positive)
            }
            (Float { single, unsigned, .. }, Float { single: small, rounded: None, unsigned: positive }) => {
                (*single || !small) && (*unsigned || !positive)
            }
            // `BINARY` fills up with zeros that count, and `CHAR` with blanks that do not.
            (Short { length, padded: true }, Short { length: room, padded: true }) => {
                length == room || (length < room && !self.is_bytes())
            }
            (Short { length, .. }, _) => holds(*length),
            (Long { bytes }, Long { bytes: room }) => (bytes * growth).min(LONGEST) <= *room,
            (Enum(labels), Enum(more)) => labels.iter().all(|label| more.contains(label)),
            // A set prints in the order of its type's labels.
            (Set(labels), Set(more)) => more.iter().filter(|label| labels.contains(label)).eq(labels),
            (Enum(labels), _) => holds(longest(labels)),
            (Set(labels), _) => holds(labels.join(",").chars().count() as u64),
            (Date, Moment(_)) => wide.name == "datetime",
            (Moment(digits), Moment(more)) => digits <= more && self.name == wide.name,
            (Time(digits), Time(more)) => digits <= more,
            (Packed, Packed) if wide.name == "geometry" => self.name != "vector",
            _ => self.name == wide.name && self.shape == wide.shape,
        }
    }

    /// By how much a string's bytes can grow in the character set of `wide`, if that has all its characters.
    fn growth_into(&self, wide: &Type<'_>) -> Option<u64> {
        match (self.text.map(|text| text.0), wide.text.map(|text| text.0)) {
            (from, to) if from == to => Some(1),
            (Some("ascii" | "utf8" | "utf8mb3"), Some("utf8" | "utf8mb3" | "utf8mb4")) => Some(1),
            (Some("latin1"), Some("utf8" | "utf8mb3")) | (Some(_), Some("utf8mb4")) => Some(4),
            _ => None,
        }
    }
}

/// The `sql_type` of a column that the catalog describes so, spelled alike by every server.
pub(super) fn spell(column_type: &str, text: Option<(&str, &str)>) -> String {
    // MariaDB appends comments on how a column is stored.
    let commented = column_type.rsplit_once(" /*").filter(|_| column_type.ends_with("*/"));
    let column_type = commented.map_or(column_type, |(bare, _)| bare);
    let parsed = Type::parse(column_type);
    match (&parsed.shape, text) {
        (_, Some((charset, collation))) => format!("{column_type} CHARACTER SET {charset} COLLATE {collation}"),
        (Shape::Year, _) => parsed.name,
        // A display width means nothing, but programs take `TINYINT(1)` for a boolean.
        (Shape::Int { low, .. }, _) if !parsed.zerofill && column_type != "tinyint(1)" => {
            parsed.name + if *low == 0 { " unsigned" } else { "" }
        }
        _ => column_type.to_owned(),
    }
}

pub(super) fn archive_type(sql_type: &str) -> String {
    let parsed = Type::parse(sql_type);
    match &parsed.shape {
        // The catalog shows `?` for a character of four bytes, so such labels cannot be declared again.
        Shape::Enum(labels) | Shape::Set(labels) if labels.iter().any(|label| label.contains('?')) => parsed.off_row(),
        _ => sql_type.to_owned(),
    }
}

/// Reads `'a','b''c'`.
fn labels(list: &str) -> Vec<String> {
    let mut characters = list.chars().peekable();
    let mut labels = Vec::new();
    while characters.any(|character| character == '\'') {
        let mut label = String::new();
        while let Some(character) = characters.next() {
            label.push(match character {
                '\'' if characters.next_if_eq(&'\'').is_none() => break,
                '\\' => match characters.next() {
                    Some('n') => '\n',
                    Some('r') => '\r',
                    Some('0') => '\0',
                    other => other.unwrap_or('\\'),
                },
                other => other,
            });
        }
        labels.push(label);
    }
    labels
}
