//! The values of a TOML document, read as the types that the configuration wants.
//!
//! Serde's own errors quote the offending value, which may be a password, and know neither the
//! nearest key nor a number in quotes. So the document is walked by hand, through this one type.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::str::FromStr;

use anyhow::Result;
use serde_json::Value as Json;
use toml::de::DeValue;

use super::environment::{Environment, Syntax, expand};
use super::origin::{Origin, Section, Word};
use crate::model::did_you_mean;

/// What all the nodes of one file share.
pub(super) struct Document<'a> {
    pub origin: Origin,
    pub folder: &'a Path,
    pub environment: Environment<'a>,
    /// The offset of each line feed.
    pub line_ends: Vec<usize>,
}

impl Document<'_> {
    pub fn line(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|&end| end < offset) + 1
    }
}

/// A value, with the key that it stands under and its place.
#[derive(Clone)]
pub(super) struct Node<'a> {
    pub key: &'a str,
    value: &'a DeValue<'a>,
    /// `None` for the document itself.
    line: Option<usize>,
    section: Rc<Section>,
    document: &'a Document<'a>,
}

impl<'a> Node<'a> {
    pub fn root(value: &'a DeValue<'a>, document: &'a Document<'a>) -> Self {
        Self { key: "", value, line: None, section: Rc::new(Section::Top), document }
    }

    /// This node as the heading of `section`.
    pub fn heading(self, section: Section) -> Self {
        Self { section: Rc::new(section), ..self }
    }

    pub fn error(&self, message: impl Display) -> anyhow::Error {
        self.document.origin.error_on(self.line, &self.section, message)
    }

    /// An error that starts with this node's key.
    pub fn problem(&self, predicate: impl Display) -> anyhow::Error {
        self.error(format!("{:?} {predicate}", self.key))
    }

    fn mismatch(&self, wanted: &str) -> anyhow::Error {
        let found = match self.value {
            DeValue::String(_) => "text",
            DeValue::Integer(_) | DeValue::Float(_) => "a number",
            DeValue::Boolean(_) => "true or false",
            DeValue::Datetime(_) => "a date or time",
            DeValue::Array(_) => "a list",
            DeValue::Table(_) => "a table",
        };
        self.problem(format!("must be {wanted}, not {found}"))
    }

    fn child(&self, key: &'a str, value: &'a DeValue<'a>, offset: usize) -> Self {
        Self { key, value, line: Some(self.document.line(offset)), ..self.clone() }
    }

    pub fn is_table(&self) -> bool {
        self.value.is_table()
    }

    pub fn is_list(&self) -> bool {
        self.value.is_array()
    }

    /// The entries of a table, in the order of the file.
    pub fn entries(&self) -> Result<Vec<Self>> {
        let table = self.value.as_table().ok_or_else(|| self.mismatch("a table of keys and values"))?;
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(key, _)| key.span().start);
        Ok(entries
            .into_iter()
            .map(|(key, value)| self.child(key.get_ref(), value.get_ref(), key.span().start))
            .collect())
    }

    /// The items of a list. Anything else is a list of one.
    pub fn items(&self) -> Vec<Self> {
        match self.value.as_array() {
            Some(items) => items.iter().map(|item| self.child(self.key, item.get_ref(), item.span().start)).collect(),
            None => vec![self.clone()],
        }
    }

    pub fn list<T>(&self, read: impl Fn(&Self) -> Result<T>) -> Result<Vec<T>> {
        self.items().iter().map(read).collect()
    }

    pub fn unknown(&self, known: &[&str]) -> anyhow::Error {
        self.error(format!("unknown key {:?}{}", self.key, did_you_mean(self.key, known)))
    }

    pub fn text(&self) -> Result<String> {
        self.expand(Syntax::Plain)
    }

    pub fn url(&self) -> Result<String> {
        Ok(self.expand(Syntax::Url)?.trim().to_owned())
    }

    fn expand(&self, syntax: Syntax) -> Result<String> {
        let text = self.value.as_str().ok_or_else(|| self.mismatch("text in quotes"))?;
        // `tenant!=${KEEP}` would come to select every tenant.
        let syntax = if matches!(*self.section, Section::Rule(..)) { Syntax::Rule } else { syntax };
        expand(text, syntax, self.document.environment).map_err(|problem| self.problem(problem))
    }

    /// `path`, which this node gave, as seen from the file's folder.
    pub fn resolve(&self, path: &str) -> Result<PathBuf> {
        if path.trim().is_empty() {
            return Err(self.problem("needs a path"));
        }
        if path.contains(char::is_control) {
            return Err(self.problem("has a control character: put a path with backslashes in 'single quotes'"));
        }
        Ok(self.document.folder.join(path))
    }

    /// A single value of any type as text, so that quotes around a number make no difference.
    pub fn scalar(&self) -> Result<String> {
        match self.value {
            DeValue::Array(_) | DeValue::Table(_) => Err(self.mismatch("a single value")),
            _ => Ok(match self.json()? {
                Json::String(text) => text,
                other => other.to_string(),
            }),
        }
    }

    pub fn bool(&self) -> Result<bool> {
        parse_bool(&self.scalar()?).map_err(|problem| self.problem(problem))
    }

    pub fn number(&self) -> Result<u64> {
        parse_number(&self.scalar()?).map_err(|problem| self.problem(problem))
    }

    pub fn parse<T: FromStr<Err = String>>(&self) -> Result<T> {
        let text = self.scalar()?;
        text.parse().map_err(|problem: String| {
            // What a variable holds may be a secret, so the error quotes the value as it was typed.
            let typed = self.value.as_str().unwrap_or(&text);
            self.error(format!("{}: {}", self.key, problem.replace(&format!("{text:?}"), &format!("{typed:?}"))))
        })
    }

    /// The value as a plugin gets it.
    pub fn json(&self) -> Result<Json> {
        Ok(match self.value {
            DeValue::String(_) => self.text()?.into(),
            DeValue::Integer(int) => {
                i64::from_str_radix(int.as_str(), int.radix()).map_err(|_| self.problem("is too large"))?.into()
            }
            DeValue::Float(float) => {
                let number = float.as_str().parse().ok().and_then(serde_json::Number::from_f64);
                number.ok_or_else(|| self.problem("must be a finite number"))?.into()
            }
            DeValue::Boolean(bool) => (*bool).into(),
            DeValue::Datetime(time) => time.to_string().into(),
            DeValue::Array(_) => self.list(Self::json)?.into(),
            DeValue::Table(_) => {
                let entries = self.entries()?.into_iter().map(|entry| Ok((entry.key.to_owned(), entry.json()?)));
                Json::Object(entries.collect::<Result<_>>()?)
            }
        })
    }

    /// This node's section and the words in it, for [`Origin`].
    pub fn words(&self) -> (Section, Vec<Word>) {
        let mut words = Vec::new();
        self.push_word(self.key, &mut words);
        self.push_contents(&mut words);
        (Section::clone(&self.section), words)
    }

    fn push_contents(&self, words: &mut Vec<Word>) {
        match self.value {
            DeValue::Array(_) => self.items().iter().for_each(|item| item.push_contents(words)),
            DeValue::Table(_) => self.entries().iter().flatten().for_each(|entry| {
                entry.push_word(entry.key, words);
                entry.push_contents(words);
            }),
            _ => self.text().iter().for_each(|text| self.push_word(text, words)),
        }
    }

    fn push_word(&self, text: &str, words: &mut Vec<Word>) {
        words.push(Word { text: text.to_owned(), line: self.line.unwrap_or(1) });
    }
}

/// `1,000` and `1.000` are refused: each is one in some countries and a thousand in others.
pub(super) fn parse_number(text: &str) -> Result<u64, &'static str> {
    text.trim().replace('_', "").parse().map_err(|_| "must be a positive whole number in plain digits, such as 1000")
}

pub(super) fn parse_bool(text: &str) -> Result<bool, &'static str> {
    text.trim().to_ascii_lowercase().parse().map_err(|_| "must be true or false")
}
