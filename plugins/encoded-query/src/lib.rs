//! Parses an encoded query, ServiceNow's filter syntax, into a condition.
//!
//! ```text
//! query  = group  { "^NQ" group }     OR, loosest
//! group  = clause { "^"   clause }    AND
//! clause = term   { "^OR" term }      OR, tightest
//! ```
//!
//! A term that is not understood is an error. Dropping it would widen the match.

mod date;
mod operator;
mod term;

use rowvault_sdk::jiff::Timestamp;
use rowvault_sdk::{Condition, Table};

// Both are under the host's limits on a condition, whatever the terms are.
const MAX_TERMS: usize = 500;
const MAX_BYTES: usize = 1 << 20;

pub struct Parser<'a> {
    pub table: &'a Table,
    /// What relative dates count from.
    pub now: Timestamp,
    /// Refuses a bare `field=`, which is what an unset shell variable leaves.
    pub strict: bool,
}

#[derive(PartialEq)]
enum Joint {
    And,
    Or,
    NewGroup,
}

impl Parser<'_> {
    pub fn parse(&self, query: &str) -> Result<Condition, String> {
        if query.len() > MAX_BYTES {
            return Err(format!("the query is longer than {MAX_BYTES} bytes"));
        }
        let pieces = split(query.trim());
        if pieces.len() > MAX_TERMS {
            return Err(format!("the query has more than {MAX_TERMS} terms; list many values with IN"));
        }

        // Groups of clauses of terms.
        let mut groups: Vec<Vec<Vec<Condition>>> = Vec::new();
        for piece in &pieces {
            let Some((joint, text)) = self.classify(piece) else { continue };
            let at_term = |cause: &str| format!("in the query term {}: {cause}", quote(piece));
            let term = self.term(text).map_err(|cause| at_term(&cause))?;
            match (joint, groups.last_mut()) {
                (Joint::And, Some(group)) => group.push(vec![term]),
                (Joint::Or, Some(group)) => group.last_mut().expect("a group has a clause").push(term),
                (Joint::And, None) | (Joint::NewGroup, Some(_)) => groups.push(vec![vec![term]]),
                (_, None) => return Err(at_term("there is no term before it")),
            }
        }
        if groups.is_empty() {
            return Err("the query is empty; to match every row, write a field and ANYTHING".into());
        }
        Ok(Condition::any(groups.into_iter().map(|group| Condition::all(group.into_iter().map(Condition::any)))))
    }

    /// How a piece joins what is before it, and its term. `None` if it changes nothing.
    ///
    /// A column may be called `ORIGIN`, so a marker is one only if the piece reads no other way.
    fn classify<'p>(&self, piece: &'p str) -> Option<(Joint, &'p str)> {
        let is_term = |text| self.field(text).is_some();
        let marked = [("OR", Joint::Or), ("NQ", Joint::NewGroup)]
            .into_iter()
            .find_map(|(marker, joint)| Some((joint, piece.strip_prefix(marker)?.trim_start())));
        let is_order = piece.starts_with("ORDERBY") && !piece.contains(['=', '<', '>']);
        match marked {
            Some((_, rest)) if is_term(rest) => marked,
            _ if is_term(piece) => Some((Joint::And, piece)),
            _ if piece == "EQ" || is_order => None,
            _ => marked.or(Some((Joint::And, piece))),
        }
    }
}

/// The text between carets, where `^^` is a caret.
fn split(query: &str) -> Vec<String> {
    let (mut pieces, mut piece) = (Vec::new(), String::new());
    let mut chars = query.strip_prefix('^').unwrap_or(query).chars().peekable();
    while let Some(c) = chars.next() {
        if c == '^' && chars.next_if_eq(&'^').is_none() {
            pieces.push(std::mem::take(&mut piece).trim().to_owned());
        } else {
            piece.push(c);
        }
    }
    pieces.extend((!piece.is_empty()).then(|| piece.trim().to_owned()));
    pieces
}

/// Short enough to leave room in a message for the cause.
fn quote(text: &str) -> String {
    match text.char_indices().nth(100) {
        Some((end, _)) => format!("\"{}…\"", &text[..end]),
        None => format!("\"{text}\""),
    }
}

#[cfg(test)]
mod tests;
