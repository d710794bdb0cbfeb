use super::*;
use crate::config::{Action, Config, Rule};
use crate::model::{Column, ForeignKey, Index, Kind, OnDelete};

/// Tables under construction, largest first.
#[derive(Default)]
struct Schema(Vec<Survey>);

impl Schema {
    /// The first column is the primary key.
    fn table(mut self, name: &str, rows: u64, columns: &[(&str, Kind)]) -> Self {
        let column = |&(name, kind): &(&str, Kind)| Column { name: name.into(), kind, ..Column::default() };
        let mut table = Table::new(TableName::new(name), columns.iter().map(column).collect());
        table.indexes.push(Index { columns: vec![columns[0].0.into()], unique: true, primary: true });
        self.0.push(Survey { table, rows, samples: HashMap::new() });
        self
    }

    /// A foreign key from the last table.
    fn points(mut self, column: &str, parent: &str, on_delete: OnDelete) -> Self {
        let child = &mut self.0.last_mut().unwrap().table;
        let key = ForeignKey {
            child: child.name.clone(),
            columns: vec![column.into()],
            parent: TableName::new(parent),
            references: vec!["id".into()],
            on_delete,
            parent_filter: None,
        };
        child.references.push(key.clone());
        self.0.iter_mut().find(|survey| survey.table.name == key.parent).unwrap().table.referenced_by.push(key);
        self
    }

    /// Values of a column of the last table.
    fn holds(mut self, column: &str, values: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        self.0.last_mut().unwrap().samples.insert(column.into(), values.into_iter().map(Into::into).collect());
        self
    }

    fn text(&self) -> String {
        text::configuration("sqlite:app.db", &self.0, &[])
    }

    fn rules(&self) -> Vec<Rule> {
        let text = self.text();
        let rules = Config::parse(&text, "").unwrap_or_else(|error| panic!("{error}\n{text}")).rules;
        assert!(rules.iter().all(|rule| !rule.active), "{text}");
        rules
    }

    fn related(&self, table: &str) -> Vec<String> {
        let rule = self.rules().into_iter().find(|rule| rule.table == table).unwrap();
        let parent = |parent: Option<String>| parent.map(|parent| format!(" of {parent}")).unwrap_or_default();
        let entries = rule.related.into_iter();
        entries
            .map(|it| format!("{:?} {}.{}{}", it.action, it.table, it.columns.join("+"), parent(it.parent)))
            .collect()
    }

    fn age(&self, setting: &str) -> Option<String> {
        Some(self.rules().first()?.select[0].settings.get(setting)?.as_str()?.to_owned())
    }
}

const ID: (&str, Kind) = ("id", Kind::Int);
const CREATED: (&str, Kind) = ("created_at", Kind::Timestamp);

fn int(name: &str) -> (&str, Kind) {
    (name, Kind::Int)
}

#[test]
fn parts_move_with_their_record_and_other_records_keep_it_live() {
    let shop = Schema::default()
        .table("Customer", 50, &[ID, CREATED])
        .table("Track", 50, &[ID, CREATED])
        .table("Invoice", 40, &[ID, int("CustomerId"), ("InvoiceDate", Kind::Date)])
        .points("CustomerId", "Customer", OnDelete::Restrict)
        .table("InvoiceLine", 30, &[ID, int("InvoiceId"), int("TrackId")])
        .points("InvoiceId", "Invoice", OnDelete::Restrict)
        .points("TrackId", "Track", OnDelete::Restrict)
        .table("customer_orders", 20, &[ID, int("customer_id")])
        .points("customer_id", "Customer", OnDelete::Restrict);
    assert_eq!(shop.related("Invoice"), ["Archive InvoiceLine.InvoiceId"]);
    assert_eq!(shop.related("Track"), ["Keep InvoiceLine.TrackId"]);
    assert_eq!(shop.related("Customer"), ["Keep Invoice.CustomerId", "Keep customer_orders.customer_id"]);
}

#[test]
fn relations_are_followed_at_every_depth_and_guesses_are_marked() {
    let helpdesk = Schema::default()
        .table("users", 9, &[ID, CREATED])
        .table("tickets", 9, &[ID, CREATED, int("parent_id")])
        .table("comments", 9, &[ID, int("TicketID"), int("user_id")])
        .table("reactions", 9, &[ID, int("comment_id")])
        .points("comment_id", "comments", OnDelete::Cascade)
        .table("assets", 9, &[ID, int("last_ticket_id"), ("old_ticket_id", Kind::Text)])
        .points("last_ticket_id", "tickets", OnDelete::SetNull(vec!["last_ticket_id".into()]));
    assert_eq!(
        helpdesk.related("tickets"),
        [
            "Clear assets.last_ticket_id",
            "Archive comments.TicketID",
            "Keep tickets.parent_id",
            "Archive reactions.comment_id of comments"
        ]
    );
    assert_eq!(helpdesk.related("users"), ["Keep comments.user_id"]);
    for line in helpdesk.text().lines().filter(|line| line.starts_with("  { table")) {
        assert_eq!(line.contains("a guess"), !line.contains("ON DELETE"), "{line}");
    }
}

#[test]
fn a_child_named_after_its_parent_is_linked_by_the_parents_key() {
    let log = Schema::default()
        .table("incident", 9, &[("number", Kind::Text), CREATED])
        .table("incident_event", 9, &[ID, ("number", Kind::Text)])
        .table("incident_type", 9, &[("number", Kind::Text)]);
    assert_eq!(log.related("incident"), ["Archive incident_event.number"]);
}

#[test]
fn a_rule_for_a_part_of_other_records_warns_that_it_would_split_them() {
    let log = Schema::default().table("job_event", 9, &[ID, CREATED, int("job_id")]).table("job", 9, &[ID, CREATED]);
    let text = log.text();
    let (above, below) = text.split_once("[rules.old-job-event]").unwrap();
    assert!(above.contains("parts of the records of \"job\"") && !below.contains("parts of the records"), "{text}");
}

#[test]
fn a_cascade_to_other_records_is_never_listed_so_that_their_age_still_counts() {
    let schema = Schema::default()
        .table("customer", 9, &[ID, CREATED, int("referrer")])
        .points("referrer", "customer", OnDelete::Cascade)
        .table("invoice", 9, &[ID, CREATED, int("customer_id")])
        .points("customer_id", "customer", OnDelete::Cascade);
    assert!(schema.related("customer").is_empty());
    assert_eq!(schema.text().matches("needs no entry").count(), 2);
}

#[test]
fn the_time_at_which_a_record_ended_is_preferred_unless_it_is_unused() {
    let time = |name| (name, Kind::Timestamp);
    let ticket =
        || Schema::default().table("t", 9, &[ID, time("due_at"), CREATED, time("ClosedAt"), time("updated_at")]);
    assert_eq!(ticket().age("column").unwrap(), "ClosedAt");
    assert_eq!(ticket().holds("ClosedAt", [Value::Null]).age("column").unwrap(), "updated_at");
    let incident = Schema::default().table("t", 9, &[ID, time("resolved_at"), time("closed_at")]);
    assert_eq!(incident.age("column").unwrap(), "closed_at");
    assert!(Schema::default().table("person", 9, &[ID, time("BirthDate"), time("HireDate")]).rules().is_empty());
}

#[test]
fn text_and_integer_times_get_the_format_that_their_values_show() {
    let with = |values: &[&str]| {
        Schema::default().table("t", 9, &[ID, ("closed_at", Kind::Text)]).holds("closed_at", values.iter().copied())
    };
    for (values, format) in [
        (&["2020-05-05 18:00:00", "2020-05-05T06:00:00Z"][..], None),
        (&["1588701600", "0", "0"], Some("unix")),
        (&["1588701600000"], Some("unix_ms")),
        (&["?", "?", "1/3/2016 09:52", "29/2/2016 01:16"], Some("%d/%m/%Y %H:%M")),
        (&["2/29/2016"], Some("%m/%d/%Y")),
        (&["01.02.2016"], Some("%d.%m.%Y")),
    ] {
        assert_eq!(with(values).rules().len(), 1, "{values:?}");
        assert_eq!(with(values).age("format").as_deref(), format, "{values:?}");
    }
    let ambiguous = with(&["01/02/2016"]);
    assert_eq!(ambiguous.age("format"), None);
    assert!(ambiguous.text().contains(r#"format = "%d/%m/%Y" or "%m/%d/%Y""#));
    for not_times in [["250"], ["yesterday"], ["29/02/16"]] {
        assert!(with(&not_times).rules().is_empty(), "{not_times:?}");
    }
}

#[test]
fn a_large_schema_gets_rules_for_its_large_tables_only() {
    let large = Schema::default().table("event", 1_000_000, &[ID, CREATED]).table("blob", 50_000, &[ID]);
    let schema = (0..40).fold(large, |schema, n| schema.table(&format!("t{n}"), 10, &[ID, CREATED]));
    assert_eq!(schema.rules().iter().map(|rule| &rule.name).collect::<Vec<_>>(), ["old-event"]);
    assert!(schema.text().contains(r#"# "blob" (about 50000 rows) is large too"#));
    assert!(Schema::default().rules().is_empty());
}

#[test]
fn awkward_names_read_back_exactly_and_cannot_add_configuration() {
    let long = "x".repeat(200);
    let names = ["a\"b", "a\\b", "a b", "${HOME}", "$${x", "größe", "日本", "\u{7f}", "x\n[rules.evil]\r\n", &long];
    let mut schema = names.iter().fold(Schema::default(), |schema, name| {
        let child = format!("{name} child");
        let schema = schema.table(name, 9, &[ID, (name, Kind::Date)]).points("id", name, OnDelete::Restrict);
        schema.table(&child, 9, &[int(name)]).points(name, name, OnDelete::Cascade)
    });
    schema.0[0].table.obstacles.push("two\nlines".into());
    let rules = schema.rules();
    assert_eq!(rules.len(), names.len());
    for (rule, name) in rules.iter().zip(names) {
        assert_eq!((rule.table.as_str(), rule.select[0].settings["column"].as_str()), (name, Some(name)));
        assert_eq!((&*rule.related[0].columns[0], rule.related[0].action), (name, Action::Archive));
    }
}

#[test]
fn the_password_is_never_written() {
    for (typed, written) in [
        ("postgres://app:s3%40cret@db/x", "postgres://app:${DB_PASSWORD}@db/x"),
        ("mysql://app@db:3306/x?password=s3cret&a=b", "mysql://app@db:3306/x?password=${DB_PASSWORD}&a=b"),
        ("postgres://app@db/x", "postgres://app@db/x"),
    ] {
        assert!(text::configuration(typed, &[], &[]).contains(&format!("database = \"{written}\"\n")), "{typed}");
    }
}
