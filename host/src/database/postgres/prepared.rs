//! The statements that a connection sends again and again, which the server need not parse each time.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use tokio_postgres::Statement;
use tokio_postgres::types::Type;

use super::wire::Request;

/// Preparing costs a round trip, which a short command would not win back.
const WORTH_PREPARING: u32 = 3;
const MOST_KNOWN: usize = 256;
/// Parsing fixes what `'today'` means in an operator's `where`, and a plan can outlive its table's size.
const LIFETIME: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Prepared {
    known: HashMap<(String, Vec<Type>), Known>,
    since: Option<Instant>,
    schema_changes: u64,
}

#[derive(Default)]
struct Known {
    uses: u32,
    statement: Option<Statement>,
}

impl Prepared {
    pub fn expire(&mut self, schema_changes: u64) {
        let is_fresh = self.since.is_some_and(|since| since.elapsed() < LIFETIME);
        if !is_fresh || self.known.len() >= MOST_KNOWN || self.schema_changes != schema_changes {
            *self = Self { known: HashMap::default(), since: Some(Instant::now()), schema_changes };
        }
    }

    /// Counts a use. Gives the request its statement if it has one, and else tells whether it has now earned one.
    pub fn equip(&mut self, request: &mut Request<'_>) -> bool {
        // The server may come to plan it without its values. Writes go by key or address, but a rule's test does not.
        if request.text.starts_with("SELECT ") && !request.types().is_empty() {
            return false;
        }
        let known = self.known.entry((request.text.clone(), request.types())).or_default();
        known.uses += 1;
        request.statement.clone_from(&known.statement);
        known.uses == WORTH_PREPARING
    }

    pub fn keep(&mut self, request: &Request<'_>, statement: Statement) {
        self.known.entry((request.text.clone(), request.types())).or_default().statement = Some(statement);
    }
}
