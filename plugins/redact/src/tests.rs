use rowvault_sdk::Stage;
use rowvault_sdk::Table;
use rowvault_sdk::testing::{Hook, json};

use super::*;

fn context() -> Context {
    let mut code = Column::new("code", Kind::Text);
    (code.max_length, code.nullable) = (Some(2), false);
    let ticket = Table::new("ticket", [Column::new("email", Kind::Text), Column::new("cost", Kind::Int), code]);
    let mut context = Context::new(Stage::Archive, ticket);
    context.related.push(Table::new("comment", [Column::new("body", Kind::Text)]));
    context
}

macro_rules! assert_archives {
    ($context:expr, $settings:tt, $before:tt => $after:tt) => {
        let mut record = json!($before);
        let verdict = Hook::<Redact>::plan(&$context, json!($settings)).unwrap().apply(&mut record).unwrap();
        assert_eq!((verdict, record), (Verdict::Proceed, json!($after)));
    };
}

#[test]
fn a_mask_fits_its_column_and_null_stays_null() {
    assert_archives!(context(), { "columns": ["email", "CODE"] },
        { "email": "a@example.com", "code": "de" } => { "email": "***", "code": "**" });
    assert_archives!(context(), { "columns": ["email"] }, { "email": null } => { "email": null });
    assert_archives!(context(), { "columns": ["cost"], "mode": "null" }, { "cost": 5 } => { "cost": null });
}

#[test]
fn a_hash_is_hmac_sha256_cut_to_fit() {
    // Test case 2 of RFC 4231.
    assert_archives!(context(), { "columns": ["email", "code"], "mode": "hash", "key": "Jefe" },
        { "email": "what do ya want for nothing?", "code": "what do ya want for nothing?" }
        => { "email": "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843", "code": "5b" });
}

#[test]
fn every_row_of_the_named_table_is_redacted() {
    assert_archives!(context(), { "columns": ["body"], "table": "comment" },
        { "email": "a", "comment": [{ "body": "x" }, { "body": "y" }] }
        => { "email": "a", "comment": [{ "body": "***" }, { "body": "***" }] });

    let mut nested = context();
    nested.related.push(nested.table.clone());
    assert_archives!(nested, { "columns": ["email"] },
        { "email": "a", "ticket": [{ "email": "b" }] } => { "email": "***", "ticket": [{ "email": "***" }] });
}

#[test]
fn what_cannot_work_is_refused_in_the_plan() {
    for (settings, expected) in [
        (json!({ "columns": ["cost"] }), "only text can be masked"),
        (json!({ "columns": ["code"], "mode": "null" }), "NOT NULL"),
        (json!({ "columns": ["email"], "mode": "hash" }), "needs a secret `key`"),
        (json!({ "columns": ["email"], "key": "k" }), "only for mode"),
        (json!({ "columns": ["email"], "mode": "blur" }), "setting `mode`: unknown variant `blur`"),
        (json!({ "columns": ["emial"] }), "did you mean \"email\"?"),
        (json!({ "columns": ["body"], "table": "coment" }), "did you mean \"comment\"?"),
        (json!({ "colums": ["email"] }), "no setting \"colums\"; did you mean \"columns\"?"),
        (json!({ "columns": [] }), "is empty"),
        (json!({}), "it needs the setting `columns`"),
    ] {
        let refusal = Hook::<Redact>::plan(&context(), settings).err().unwrap().to_string();
        assert!(refusal.contains(expected), "{refusal}");
    }
}
