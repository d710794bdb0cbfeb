//! What a plugin is told before it plans.

use jiff::Timestamp;

use crate::Result;

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Context {
    pub rule: String,
    /// Where in the rule this entry stands.
    pub stage: Stage,
    /// The start of the run. A plugin has no other clock.
    pub now: Timestamp,
    /// A preview or a test: nothing will be done with the answers, so have no side effects.
    pub dry_run: bool,
    pub table: Table,
    /// The tables whose rows belong to a record.
    pub related: Vec<Table>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Select,
    Archive,
    Destroy,
}

/// A table, with only the columns that the plugin is allowed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Table {
    /// `table`, or `schema.table` outside the default schema.
    pub name: String,
    pub columns: Vec<Column>,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Column {
    pub name: String,
    pub kind: Kind,
    pub sql_type: String,
    pub nullable: bool,
    /// The type is only a hint, and a value may be of any class, as in SQLite.
    pub loose: bool,
    /// A timestamp that is an instant, and not a reading of a wall clock.
    pub zoned: bool,
    /// The `n` of `varchar(n)` or `char(n)`.
    pub max_length: Option<u32>,
    /// It is part of a unique index.
    pub unique: bool,
    /// It takes only some values of its kind: an enum, a checked domain or a foreign key.
    pub restricted: bool,
}

/// What a column's values mean, across databases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Bool,
    Int,
    Float,
    Decimal,
    Text,
    Bytes,
    Date,
    Timestamp,
    Json,
    /// Anything else, which a plugin sees as text.
    Other,
}

impl Context {
    /// A context for a test, in which it is noon UTC on 15 June 2020.
    pub fn new(stage: Stage, table: Table) -> Self {
        Self {
            rule: "test".into(),
            stage,
            now: Timestamp::constant(1_592_222_400, 0),
            dry_run: false,
            table,
            related: Vec::new(),
        }
    }

    /// The related table that a user means by `name`, or an error with the nearest name.
    pub fn related(&self, name: &str) -> Result<&Table> {
        let missing = |hint| format!("rule {} has no related table {name:?}{hint}", self.rule).into();
        find(name, &self.related, |table| &table.name).map_err(missing)
    }
}

impl Table {
    pub fn new(name: &str, columns: impl IntoIterator<Item = Column>) -> Self {
        Self { name: name.to_owned(), columns: columns.into_iter().collect() }
    }

    /// The column that a user means by `name`, or an error with the nearest name.
    pub fn column(&self, name: &str) -> Result<&Column> {
        let missing = |hint| format!("{} has no column {name:?}{hint}", self.name).into();
        find(name, &self.columns, |column| &column.name).map_err(missing)
    }
}

impl Column {
    /// A nullable column for a test.
    pub fn new(name: &str, kind: Kind) -> Self {
        let sql_type = format!("{kind:?}").to_lowercase();
        Self {
            name: name.to_owned(),
            kind,
            sql_type,
            nullable: true,
            loose: false,
            zoned: false,
            max_length: None,
            unique: false,
            restricted: false,
        }
    }

    /// The same column as SQLite would have it.
    pub fn loose(self) -> Self {
        Self { loose: true, ..self }
    }
}

/// Finds a name as it is spelled, or else in another letter case if that leaves no doubt.
fn find<'a, T>(typed: &str, items: &'a [T], name: fn(&T) -> &String) -> Result<&'a T, String> {
    if let Some(exact) = items.iter().find(|item| name(item) == typed) {
        return Ok(exact);
    }
    let mut alike = items.iter().filter(|item| name(item).eq_ignore_ascii_case(typed));
    match (alike.next(), alike.next()) {
        (Some(only), None) => Ok(only),
        _ => Err(did_you_mean(typed, items.iter().map(|item| name(item).as_str()))),
    }
}

/// `; did you mean "…"?` with the nearest of `names`, or nothing when there are none.
pub(crate) fn did_you_mean<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> String {
    let typed: String = typed.chars().take(128).collect();
    let likeness = |name: &str| strsim::jaro_winkler(&typed.to_ascii_lowercase(), &name.to_ascii_lowercase());
    let nearest = names.max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    nearest.map(|name| format!("; did you mean {name:?}?")).unwrap_or_default()
}
