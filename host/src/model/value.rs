//! Values as they travel between a database and the host.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// One value in its *exact form*: binding it to a column of the type it was read from gives back
/// the same stored value.
///
/// Booleans are `Int` 0 and 1. What has no variant of its own is `Text` in the database's canonical
/// spelling: decimals, JSON, and times as `YYYY-MM-DD HH:MM:SS[.ffffff][+00]` in UTC. A SQLite
/// value keeps its storage class, whatever its column declares.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Value {
    #[default]
    Null,
    Int(i64),
    Real(#[serde(with = "bits")] f64),
    Text(String),
    /// Text that is not valid UTF-8, which SQLite stores without complaint.
    RawText(#[serde(with = "hex")] Vec<u8>),
    Bytes(#[serde(with = "hex")] Vec<u8>),
}

/// The values of some columns of one row.
pub type Row = Vec<Value>;

/// The values by which a producer finds a record and a consumer finds it again.
pub type Key = Vec<Value>;

impl Value {
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// Of an `Int`, and of no text.
    pub(crate) fn int(&self) -> Option<i64> {
        if let Self::Int(int) = self { Some(*int) } else { None }
    }

    pub fn as_int(&self) -> Option<i64> {
        match self {
            Self::Int(int) => Some(*int),
            // PostgreSQL and MySQL answer a sum of integers with a decimal.
            Self::Text(text) => text.parse().ok(),
            _ => None,
        }
    }

    /// The value for a reader: NULL is empty, and bytes are `\x` and hex digits.
    pub fn to_text(&self) -> Cow<'_, str> {
        match self {
            Self::Null => "".into(),
            Self::Int(int) => int.to_string().into(),
            Self::Real(real) => format!("{real:?}").into(),
            Self::Text(text) => text.into(),
            Self::RawText(bytes) => String::from_utf8_lossy(bytes),
            Self::Bytes(bytes) => format!("\\x{}", hex::encode(bytes)).into(),
        }
    }

    /// A tag for the variant and the bytes of the value, which together tell any two values apart.
    pub fn identity(&self) -> (u8, [u8; 8], &[u8]) {
        let length = |bytes: &[u8]| (bytes.len() as u64).to_le_bytes();
        match self {
            Self::Null => (0, [0; 8], &[]),
            Self::Int(int) => (1, int.to_le_bytes(), &[]),
            Self::Real(real) => (2, real.to_le_bytes(), &[]),
            Self::Text(text) => (3, length(text.as_bytes()), text.as_bytes()),
            Self::RawText(bytes) => (4, length(bytes), bytes),
            Self::Bytes(bytes) => (5, length(bytes), bytes),
        }
    }
}

/// A number that stands for these values under this label, the same in every process and release.
pub fn digest<'a>(label: &str, values: impl IntoIterator<Item = &'a Value>) -> i64 {
    let mut hasher = Sha256::new_with_prefix(label);
    for value in values {
        let (tag, word, bytes) = value.identity();
        [&[tag][..], &word, bytes].into_iter().for_each(|piece| hasher.update(piece));
    }
    let hash = hasher.finalize();
    i64::from_le_bytes(std::array::from_fn(|n| hash[n]))
}

/// Equal means stored alike: NaN equals itself, and 0.0 differs from -0.0.
impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => a == b,
            _ => self.identity() == other.identity(),
        }
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let (_, word, bytes) = self.identity();
        state.write_u64(u64::from_le_bytes(word));
        state.write(bytes);
    }
}

impl From<i64> for Value {
    fn from(int: i64) -> Self {
        Self::Int(int)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// JSON has no NaN or infinity, so a float is kept as its bits.
mod bits {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(real: &f64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(real.to_bits())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
        u64::deserialize(deserializer).map(f64::from_bits)
    }
}
