//! The operators and how they are spelled.

use rowvault_sdk::Comparison::{self, Eq, Ge, Gt, Le, Lt, Ne};
use rowvault_sdk::Position::{self, Anywhere, End, Start};

#[derive(Clone, Copy)]
pub enum Operator {
    Compare(Comparison),
    In,
    NotIn,
    Contains(Position),
    NotLike,
    IsEmpty,
    IsNotEmpty,
    Anything,
    Between,
    On,
    NotOn,
    Relative(Comparison),
    Field(Comparison),
    /// Not supported, and listed so that it is not read as a shorter operator and a value.
    Unknown,
}

/// A spelling comes before any that is a prefix of it.
pub const SPELLINGS: &[(&str, Operator)] = &[
    ("==", Operator::Unknown),
    ("<>", Operator::Unknown),
    ("INSTANCEOF", Operator::Unknown),
    ("!=", Operator::Compare(Ne)),
    ("<=", Operator::Compare(Le)),
    (">=", Operator::Compare(Ge)),
    ("=", Operator::Compare(Eq)),
    ("<", Operator::Compare(Lt)),
    (">", Operator::Compare(Gt)),
    ("IN", Operator::In),
    ("NOT IN", Operator::NotIn),
    ("LIKE", Operator::Contains(Anywhere)),
    ("NOT LIKE", Operator::NotLike),
    ("STARTSWITH", Operator::Contains(Start)),
    ("ENDSWITH", Operator::Contains(End)),
    ("ISEMPTY", Operator::IsEmpty),
    ("ISNOTEMPTY", Operator::IsNotEmpty),
    ("ANYTHING", Operator::Anything),
    ("BETWEEN", Operator::Between),
    ("ON", Operator::On),
    ("NOTON", Operator::NotOn),
    ("RELATIVELT", Operator::Relative(Lt)),
    ("RELATIVELE", Operator::Relative(Le)),
    ("RELATIVEGT", Operator::Relative(Gt)),
    ("RELATIVEGE", Operator::Relative(Ge)),
    ("SAMEAS", Operator::Field(Eq)),
    ("NSAMEAS", Operator::Field(Ne)),
    ("GT_FIELD", Operator::Field(Gt)),
    ("LT_FIELD", Operator::Field(Lt)),
    ("GT_OR_EQUALS_FIELD", Operator::Field(Ge)),
    ("LT_OR_EQUALS_FIELD", Operator::Field(Le)),
];

/// The operator that `text` starts with, and the value after it.
pub fn strip(text: &str) -> Option<(Operator, &str)> {
    let text = text.trim_start();
    SPELLINGS.iter().find_map(|(spelling, operator)| Some((*operator, text.strip_prefix(spelling)?.trim())))
}
