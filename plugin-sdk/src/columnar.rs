//! How a batch of records lies in memory: in columns, so that it enters the sandbox as a few copies.

use crate::{FromValue, Value};

const NULL: u8 = 0;
const INT: u8 = 1;
const REAL: u8 = 2;
const TEXT: u8 = 3;
const BYTES: u8 = 4;

/// One column of some rows, as `vector` in the WIT world describes it.
#[derive(Debug, Default)]
pub struct Vector {
    pub name: String,
    pub classes: Vec<u8>,
    pub numbers: Vec<u64>,
    pub offsets: Vec<u32>,
    pub bytes: Vec<u8>,
}

impl Vector {
    /// `None` if the values come to 4 GiB.
    pub fn new<'a>(name: &str, values: impl ExactSizeIterator<Item = Value<'a>>) -> Option<Self> {
        let rows = values.len();
        let mut vector = Self { name: name.to_owned(), classes: Vec::with_capacity(rows), ..Self::default() };
        for (row, value) in values.enumerate() {
            let (class, number, bytes) = match value {
                Value::Null => (NULL, None, None),
                Value::Int(int) => (INT, Some(int.cast_unsigned()), None),
                Value::Real(real) => (REAL, Some(real.to_bits()), None),
                Value::Text(text) => (TEXT, None, Some(text.as_bytes())),
                Value::Bytes(bytes) => (BYTES, None, Some(bytes)),
            };
            vector.classes.push(class);
            if let Some(number) = number {
                vector.numbers.resize(rows, 0);
                vector.numbers[row] = number;
            }
            if let Some(bytes) = bytes {
                vector.offsets.resize(rows + 1, 0);
                vector.bytes.extend_from_slice(bytes);
            }
            if let Some(end) = vector.offsets.get_mut(row + 1) {
                *end = vector.bytes.len().try_into().ok()?;
            }
        }
        Some(vector)
    }
}

/// A vector, made ready for many lookups.
pub(crate) struct Reader<'a> {
    pub name: &'a str,
    tag: Tag,
    classes: &'a [u8],
    numbers: &'a [u64],
    offsets: &'a [u32],
    bytes: &'a [u8],
    /// Its bytes, if all of them are UTF-8, which then need not be checked value by value.
    text: &'a str,
}

/// The first bytes of a name, and its length. The compiler works out that of a literal.
#[derive(PartialEq)]
struct Tag(u128, usize);

impl Tag {
    #[inline(always)]
    fn of(name: &str) -> Self {
        let (mut start, length) = ([0; 16], name.len().min(16));
        start[..length].copy_from_slice(&name.as_bytes()[..length]);
        Self(u128::from_le_bytes(start), name.len())
    }
}

impl<'a> Reader<'a> {
    pub fn new(vector: &'a Vector) -> Self {
        let Vector { name, classes, numbers, offsets, bytes } = vector;
        let text = str::from_utf8(bytes).unwrap_or_default();
        Self { name, tag: Tag::of(name), classes, numbers, offsets, bytes, text }
    }

    #[inline(always)]
    pub fn is(&self, name: &str) -> bool {
        self.tag == Tag::of(name) && (name.len() <= 16 || self.name == name)
    }

    /// Converts in each branch, so that those which `T` has no use for are compiled away.
    #[inline(always)]
    pub fn get<T: FromValue<'a>>(&self, row: usize) -> Option<T> {
        let Self { classes, numbers, offsets, .. } = self;
        let class = classes[row];
        if class == INT {
            return T::from_value(Value::Int(numbers[row].cast_signed()));
        }
        if class == TEXT
            && let Some(text) = self.text.get(offsets[row] as usize..offsets[row + 1] as usize)
        {
            return T::from_value(Value::Text(text));
        }
        T::from_value(self.rare(row))
    }

    #[inline(never)]
    fn rare(&self, row: usize) -> Value<'a> {
        match self.classes[row] {
            NULL => Value::Null,
            REAL => Value::Real(f64::from_bits(self.numbers[row])),
            class => text_or_bytes(class, &self.bytes[self.offsets[row] as usize..self.offsets[row + 1] as usize]),
        }
    }
}

fn text_or_bytes(class: u8, bytes: &[u8]) -> Value<'_> {
    str::from_utf8(bytes).ok().filter(|_| class == TEXT).map_or(Value::Bytes(bytes), Value::Text)
}

/// The rows that a batch's records have in one table.
#[derive(Debug)]
pub struct Part {
    pub table: String,
    /// The record of each row, in ascending order.
    pub owners: Vec<u32>,
    pub vectors: Vec<Vector>,
}

#[derive(Debug)]
pub struct Batch {
    pub ids: Vec<u64>,
    /// Microseconds since 1970.
    pub since: Vec<Option<i64>>,
    /// The records' own rows come first.
    pub parts: Vec<Part>,
}
