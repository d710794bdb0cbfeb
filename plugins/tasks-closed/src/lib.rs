//! Takes a ticket only when all its tasks are closed. The tasks must be among the rule's `related` rows.

use rowvault_sdk::{Context, Plan, Plugin, Record, Result, Verdict};

#[derive(serde::Deserialize)]
struct TasksClosed {
    /// The states in which a task counts as closed.
    closed: Vec<String>,
}

impl Plugin for TasksClosed {
    fn plan(&mut self, context: &Context) -> Result<Plan> {
        Ok(Plan::new(context).read_related("task", ["state"]))
    }

    fn select(&self, ticket: &Record) -> Result<Verdict> {
        for task in ticket.related("task")? {
            let state: Option<String> = task.get("state")?;
            if !state.is_some_and(|state| self.closed.contains(&state)) {
                return Ok(Verdict::keep("a task is still open"));
            }
        }
        Ok(Verdict::Proceed)
    }
}
rowvault_sdk::export!(TasksClosed);
