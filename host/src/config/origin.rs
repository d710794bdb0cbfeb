//! Where each word of a configuration stood in its file, so that any later error can give the line.

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;

use super::password::scrub;
use crate::model::ErrorKind;

/// A part of the file under one heading.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Section {
    Top,
    Properties,
    Limits,
    Plugin(String),
    Store(String),
    Rule(String),
}

/// Empty for a configuration that was built as values.
#[derive(Default)]
pub(super) struct Origin {
    pub file: Option<PathBuf>,
    /// Each section's heading first, then its keys and strings.
    pub words: HashMap<Section, Vec<Word>>,
}

pub(super) struct Word {
    pub text: String,
    pub line: usize,
}

impl Origin {
    pub fn error(&self, section: &Section, word: &str, message: impl fmt::Display) -> anyhow::Error {
        self.error_on(self.line_of(section, word), section, message)
    }

    pub fn error_on(&self, line: Option<usize>, section: &Section, message: impl fmt::Display) -> anyhow::Error {
        let place = match (&self.file, line) {
            (Some(file), Some(line)) => format!("{} line {line}: ", file.display()),
            (Some(file), None) => format!("{}: ", file.display()),
            (None, Some(line)) => format!("line {line}: "),
            (None, None) => String::new(),
        };
        let subject = match section {
            Section::Top | Section::Properties | Section::Limits => String::new(),
            Section::Plugin(name) => format!("plugin {name}: "),
            Section::Store(name) => format!("store {name}: "),
            Section::Rule(name) => format!("rule {name}: "),
        };
        ErrorKind::Config.error(format!("{place}{}{}", scrub(&subject), scrub(&message.to_string())))
    }

    /// The line of `word` on its own, or else inside a string such as a query, or else of the heading.
    fn line_of(&self, section: &Section, word: &str) -> Option<usize> {
        let (heading, words) = self.words.get(section)?.split_first()?;
        let lower = word.to_lowercase();
        let find = |test: &dyn Fn(&str) -> bool| words.iter().find(|word| test(&word.text));
        let found = find(&|text| text == word)
            .or_else(|| find(&|text| text.to_lowercase() == lower))
            .or_else(|| find(&|text| !word.is_empty() && text.to_lowercase().contains(&lower)));
        Some(found.unwrap_or(heading).line)
    }
}
