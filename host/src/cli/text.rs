//! Text for people. Whatever goes on a [`Page`] loses its control codes on the way.

use std::borrow::Cow;
use std::collections::BTreeMap;

use comfy_table::{CellAlignment, Table, presets};
use indicatif::HumanCount;
use jiff::Timestamp;
use serde::Serialize;

#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn line(&mut self, line: impl AsRef<str>) {
        self.0.extend([printable(line.as_ref()).trim_end(), "\n"]);
    }

    /// One empty line, unless the page begins here.
    pub fn gap(&mut self) {
        if !self.0.is_empty() && !self.0.ends_with("\n\n") {
            self.0.push('\n');
        }
    }

    /// Indented lines under a heading, if there are any.
    pub fn section(&mut self, heading: &str, lines: impl IntoIterator<Item = impl AsRef<str>>) {
        for (n, line) in lines.into_iter().enumerate() {
            if n == 0 {
                self.gap();
                self.line(heading);
            }
            self.line(format!("  {}", line.as_ref()));
        }
    }

    pub fn lines(&mut self, lines: impl IntoIterator<Item = impl AsRef<str>>) {
        lines.into_iter().for_each(|line| self.line(line));
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Lines with aligned columns. `layout` has a letter for each column: `r` aligns it right, as for numbers.
pub fn grid<R: IntoIterator<Item: AsRef<str>>>(layout: &str, rows: impl IntoIterator<Item = R>) -> Vec<String> {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING);
    for row in rows {
        table.add_row(row.into_iter().map(|cell| printable(cell.as_ref()).into_owned()).collect::<Vec<_>>());
    }
    for (column, letter) in table.column_iter_mut().zip(layout.chars().chain(std::iter::repeat('l'))) {
        column.set_padding((0, 2));
        column.set_cell_alignment(if letter == 'r' { CellAlignment::Right } else { CellAlignment::Left });
    }
    table.lines().map(|line| line.trim_end().to_owned()).collect()
}

/// As [`grid`], under a line of headings.
pub fn table<const N: usize>(
    layout: &str,
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Vec<String> {
    grid(layout, [headings.map(str::to_owned)].into_iter().chain(rows))
}

/// Control codes drive a terminal, and direction marks reorder what it shows.
pub fn is_unprintable(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line, with escapes such as `\n` and `\u{1b}` for what [is unprintable](is_unprintable).
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unprintable) {
        return text.into();
    }
    let mut line = String::with_capacity(text.len());
    for letter in text.chars() {
        if is_unprintable(letter) { line.extend(letter.escape_default()) } else { line.push(letter) }
    }
    line.into()
}

pub fn shorten(text: &str, most_letters: usize) -> String {
    let mut starts = text.char_indices().map(|(start, _)| start).skip(most_letters - 1);
    match (starts.next(), starts.next()) {
        (Some(end), Some(_)) => format!("{}…", &text[..end]),
        _ => text.to_owned(),
    }
}

pub fn number(count: u64) -> String {
    HumanCount(count).to_string()
}

/// `1 record`, `1,200 records`.
pub fn counted(count: u64, noun: &str) -> String {
    let ending = match count {
        1 => "",
        _ if noun.ends_with("ch") => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", number(count))
}

/// `comment 3,400, ticket 1,200`.
pub fn by_table(rows: &BTreeMap<String, u64>) -> String {
    let rows = rows.iter().filter(|(_, rows)| **rows > 0);
    rows.map(|(table, rows)| format!("{table} {}", number(*rows))).collect::<Vec<_>>().join(", ")
}

/// In UTC, as the dates of a query are.
pub fn moment(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S").to_string()
}

pub fn elapsed(start: Timestamp, end: Timestamp) -> String {
    match end.duration_since(start).as_millis().max(0) {
        ms @ ..1000 => format!("{ms} ms"),
        ms @ ..60_000 => format!("{}.{} s", ms / 1000, ms % 1000 / 100),
        ms @ ..3_600_000 => format!("{} min {} s", ms / 60_000, ms / 1000 % 60),
        ms => format!("{} h {} min", ms / 3_600_000, ms / 60_000 % 60),
    }
}

/// The name that a variant has in JSON, so that text and JSON use the same words.
pub fn word(variant: impl Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().to_owned()
}
