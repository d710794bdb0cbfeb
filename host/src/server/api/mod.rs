//! The handlers under `/api/v1`: parse, call [`Archiver`], answer.
//!
//! Every request refuses members that it does not know, since a misspelt filter would select more than was meant.

pub mod archive;
pub mod control;
pub mod holds;
pub mod look;
pub mod work;

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use rowvault::{Archiver, Selection};
use serde::Deserialize;

pub use self::look::Throughput;
use super::Service;
use super::reply::Problem;
use super::tokens::Token;

const MOST_KEYS: usize = 1000;
const MOST_REASON_LETTERS: usize = 1000;
const LARGEST_PAGE: usize = 1000;

type Shared = State<Arc<Service>>;
type Caller = Extension<Token>;

impl Service {
    /// The prefix keeps a token from passing for a user of the command line, or for the scheduler.
    fn archiver_for(&self, token: &Token) -> Archiver {
        self.archiver().acting_as(format!("token:{}", token.name))
    }
}

/// `None` when neither is given, which only a search may take for "all".
fn selection(keys: Option<Vec<String>>, query: Option<String>) -> Result<Option<Selection>, Problem> {
    match (keys, query) {
        (Some(_), Some(_)) => Err(Problem::bad_request("give \"keys\" or \"query\", not both")),
        (Some(keys), None) if !(1..=MOST_KEYS).contains(&keys.len()) => {
            Err(Problem::bad_request(format!("\"keys\" must have 1 to {MOST_KEYS} entries")))
        }
        (keys, query) => Ok(keys.map(Selection::Keys).or(query.map(Selection::Query))),
    }
}

fn required_selection(keys: Option<Vec<String>>, query: Option<String>) -> Result<Selection, Problem> {
    selection(keys, query)?.ok_or_else(|| Problem::bad_request("give \"keys\" or \"query\""))
}

/// Why, for the audit log, which repeats it for each transaction.
#[derive(Default, Deserialize)]
#[serde(try_from = "Option<String>")]
struct Reason(Option<String>);

impl TryFrom<Option<String>> for Reason {
    type Error = String;

    fn try_from(text: Option<String>) -> Result<Self, String> {
        match text {
            Some(text) if text.chars().count() > MOST_REASON_LETTERS || text.contains('\0') => {
                Err(format!("a reason is text of up to {MOST_REASON_LETTERS} characters"))
            }
            text => Ok(Self(text)),
        }
    }
}

/// How many items a page may have.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "usize")]
struct Limit(usize);

impl Default for Limit {
    fn default() -> Self {
        Self(100)
    }
}

impl TryFrom<usize> for Limit {
    type Error = String;

    fn try_from(limit: usize) -> Result<Self, String> {
        (1..=LARGEST_PAGE).contains(&limit).then_some(Self(limit)).ok_or(format!("must be from 1 to {LARGEST_PAGE}"))
    }
}

/// Which part of a list.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Window {
    offset: usize,
    limit: Limit,
}
