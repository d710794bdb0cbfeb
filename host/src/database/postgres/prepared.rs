//! The statements that a connection sends again and again, which the server need not parse each time.

use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::HashMap;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Statement};

use super::error::classify;
use super::wire::Request;

/// Preparing costs a round trip, which a short command would not win back.
const WORTH_PREPARING: u32 = 3;
const MOST_KNOWN: usize = 256;
/// Parsing fixes what `'today'` means in an operator's `where`, and a plan can outlive its table's size.
const LIFETIME: Duration = Duration::from_secs(10);

pub struct Prepared {
    /// False behind a pooler, where the next transaction may meet another backend.
    possible: bool,
    known: HashMap<(String, Vec<Type>), Known>,
    since: Instant,
    schema_changes: u64,
}

#[derive(Default)]
struct Known {
    uses: u32,
    statement: Option<Statement>,
}

impl Prepared {
    pub fn new(possible: bool) -> Self {
        Self { possible, known: HashMap::default(), since: Instant::now(), schema_changes: 0 }
    }

    /// Gives the requests the statements that are prepared, and the places of those that are now worth preparing.
    pub fn equip(&mut self, requests: &mut [Request<'_>], schema_changes: u64) -> Vec<usize> {
        if self.since.elapsed() >= LIFETIME || self.known.len() >= MOST_KNOWN || self.schema_changes != schema_changes {
            *self = Self { schema_changes, ..Self::new(self.possible) };
        }
        let mut frequent = Vec::new();
        for (n, request) in requests.iter_mut().enumerate() {
            // The server may come to plan it without its values. Writes go by key or address, but a rule's test does not.
            let needs_own_plan = request.text.starts_with("SELECT ") && !request.types().is_empty();
            if self.possible && !needs_own_plan {
                let known = self.entry(request);
                known.uses += 1;
                request.statement.clone_from(&known.statement);
                frequent.extend((known.uses == WORTH_PREPARING).then_some(n));
            }
        }
        frequent
    }

    /// Only within a transaction, whose settings decide how the text is read.
    pub async fn add(&mut self, client: &Client, request: &Request<'_>) -> Result<()> {
        let statement = client.prepare_typed(&request.text, &request.types()).await.map_err(classify)?;
        self.entry(request).statement = Some(statement);
        Ok(())
    }

    /// After an error, which a change of the schema since they were prepared may have caused.
    pub fn forget(&mut self) {
        self.known.clear();
    }

    fn entry(&mut self, request: &Request<'_>) -> &mut Known {
        self.known.entry((request.text.clone(), request.types())).or_default()
    }
}
