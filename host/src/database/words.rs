//! Reading a definition, where a database tells something only as the SQL that made it.

pub struct Word {
    pub text: String,
    quoted: bool,
}

impl Word {
    pub fn is(&self, keyword: &str) -> bool {
        !self.quoted && self.text.eq_ignore_ascii_case(keyword)
    }
}

/// The keywords, names, strings and parentheses in SQL text, without comments and other punctuation.
#[derive(Clone, Copy)]
pub struct Words<'a> {
    pub rest: &'a str,
    /// A backslash in a string escapes what follows, as in MySQL.
    pub escapes: bool,
}

impl Words<'_> {
    /// What stands in parentheses straight after each `keyword`.
    pub fn groups_after(mut self, keyword: &str) -> Vec<String> {
        let mut groups = Vec::new();
        while self.any(|word| word.is(keyword)) {
            groups.extend(self.group().filter(|_| !self.rest.starts_with(NOT_ENFORCED)));
        }
        groups
    }

    fn group(&mut self) -> Option<String> {
        self.next().filter(|word| word.is("("))?;
        let (start, mut depth) = (self.rest, 1);
        while depth > 0 {
            let word = self.next()?;
            depth += i32::from(word.is("(")) - i32::from(word.is(")"));
        }
        Some(start[..start.len() - self.rest.len() - 1].to_owned())
    }

    /// Takes the rest of a quoted word, in which a doubled `close` stands for itself.
    fn quoted(&mut self, close: char) -> Option<Word> {
        let (mut text, mut chars) = (String::new(), self.rest.chars());
        loop {
            match chars.next()? {
                '\\' if self.escapes && close == '\'' => text.push(chars.next()?),
                next if next != close => text.push(next),
                _ if chars.as_str().starts_with(close) => text.extend(chars.next()),
                _ => break,
            }
        }
        self.rest = chars.as_str();
        Some(Word { text, quoted: true })
    }
}

/// How MySQL marks a check that it only records.
const NOT_ENFORCED: &str = " /*!80016 NOT ENFORCED";

impl Iterator for Words<'_> {
    type Item = Word;

    fn next(&mut self) -> Option<Word> {
        let in_word = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '$') || !c.is_ascii();
        loop {
            let (start, first) = (self.rest, self.rest.chars().next()?);
            self.rest = &start[first.len_utf8()..];
            match first {
                '-' if self.rest.starts_with('-') && !self.escapes => self.rest = self.rest.split_once('\n')?.1,
                '/' if self.rest.starts_with('*') => self.rest = self.rest[1..].split_once("*/")?.1,
                '"' | '\'' | '`' => return self.quoted(first),
                '[' => return self.quoted(']'),
                '(' | ')' => return Some(Word { text: first.into(), quoted: false }),
                _ if in_word(first) => {
                    let (word, rest) = start.split_at(start.find(|c| !in_word(c)).unwrap_or(start.len()));
                    self.rest = rest;
                    return Some(Word { text: word.to_owned(), quoted: false });
                }
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_ends_at_its_own_parenthesis() {
        let checks = |rest, escapes| Words { rest, escapes }.groups_after("CHECK");
        let sqlite = "t (\"check\" (a), b DEFAULT 'check (c)' check /* ( */ (f(b) <> ')''' -- )\n), CHECK([)] > '\\'))";
        assert_eq!(checks(sqlite, false), ["f(b) <> ')''' -- )\n", "[)] > '\\'"]);
        let mysql = "CHECK (`a` <> 'it\\'s )'), CHECK (b) /*!80016 NOT ENFORCED */, CHECK (c--1 > 0)";
        assert_eq!(checks(mysql, true), ["`a` <> 'it\\'s )'", "c--1 > 0"]);
    }
}
