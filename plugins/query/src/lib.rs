//! Selects the records that match an encoded query. The database does all the work.

use rowvault_sdk::{Context, Plan, Plugin, Result};

#[derive(serde::Deserialize)]
struct Query {
    query: String,
    /// Refuses a bare `field=`, which is what an unset shell variable leaves.
    #[serde(default)]
    strict: bool,
}

impl Plugin for Query {
    fn plan(&mut self, context: &Context) -> Result<Plan> {
        let parser = encoded_query::Parser { table: &context.table, now: context.now, strict: self.strict };
        Ok(Plan::new(context).select_exactly(parser.parse(&self.query)?))
    }
}
rowvault_sdk::export!(Query);

#[cfg(test)]
mod tests {
    use rowvault_sdk::Stage;
    use rowvault_sdk::testing::{Hook, json};
    use rowvault_sdk::{Column, Condition, Kind, Table, Test};

    use super::*;

    #[test]
    fn a_bare_equals_means_empty_unless_strict() {
        let context = Context::new(Stage::Select, Table::new("person", [Column::new("email", Kind::Text)]));
        let hook = Hook::<Query>::plan(&context, json!({ "query": "email=" })).unwrap();
        assert!(hook.is_exact());
        assert_eq!(*hook.condition(), Condition::test("email", Test::IsEmpty));

        let refusal = Hook::<Query>::plan(&context, json!({ "query": "email=", "strict": true })).err().unwrap();
        assert!(refusal.to_string().contains("ISEMPTY"), "{refusal}");
    }
}
