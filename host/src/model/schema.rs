//! What a database says about a table.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::mentions;

/// A table's name, spelled as the database spells it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    /// `None` for the connection's default schema, and only for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<String>,
    pub name: String,
}

impl TableName {
    /// A table of the default schema.
    pub fn new(name: impl Into<String>) -> Self {
        Self { schema: None, name: name.into() }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.schema {
            Some(schema) => write!(f, "{schema}.{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

/// What a column's values mean, across databases. A domain has the kind of its base type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Bool,
    Int,
    Float,
    Decimal,
    /// Strings, and enums by their labels.
    Text,
    Bytes,
    Date,
    /// With or without a zone. One without is taken to be in UTC.
    Timestamp,
    Json,
    /// Anything else. Conditions and plugins see its text.
    #[default]
    Other,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Column {
    pub name: String,
    pub kind: Kind,
    /// The type as it would stand in `CREATE TABLE`.
    pub sql_type: String,
    /// The type of its twin in an archive table: it holds every value exactly, and depends on
    /// nothing that a user can drop.
    pub archive_type: String,
    pub nullable: bool,
    /// The database computes it, and an insert may not name it.
    pub generated: bool,
    /// The type is only a hint, and any value may be of any class, as in SQLite.
    pub loose: bool,
    /// Its type takes only some values of its kind: an enum, a set or a domain with a check.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub restricted: bool,
    /// A collation, in SQL, that takes some different texts for equal and is no part of `archive_type`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collation: Option<String>,
}

impl Column {
    /// Whether its values are instants: PostgreSQL's `timestamp with time zone`, or MySQL's `timestamp`.
    pub fn has_zone(&self) -> bool {
        !self.loose && self.archive_type.starts_with("timestamp") && !self.archive_type.contains("without")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    pub name: TableName,
    /// Every column in the table's order, those that `SELECT *` hides included.
    pub columns: Vec<Column>,
    /// Those that have a default.
    pub defaulted: Vec<String>,
    /// The primary key comes first. Partial, invalid and expression indexes are left out.
    pub indexes: Vec<Index>,
    pub expressions: Expressions,
    /// Hidden columns that tell the rows of a table with no usable key apart and can be walked in
    /// order: `rowid`, or `ctid` and `tableoid`. Empty where the database has none.
    pub row_id: Vec<Column>,
    /// A new row gets the highest key plus one, so the key of a deleted row can come round again.
    pub reissues_keys: bool,
    /// The foreign keys that point at this table, from any schema.
    pub referenced_by: Vec<ForeignKey>,
    /// The foreign keys that this table declares.
    pub references: Vec<ForeignKey>,
    /// Enabled triggers and rewrite rules, those of its partitions included.
    pub triggers: Vec<Trigger>,
    /// Its rows are spread over partitions that statements reach through this table.
    pub partitioned: bool,
    /// Those partitions, at any depth, where they are tables with names of their own.
    pub partitions: Vec<TableName>,
    /// Tables that inherit from this one, at any depth. Statements on this table do not reach
    /// their rows: each is moved as a table of its own, since it may have more columns.
    pub heirs: Vec<TableName>,
    /// Other names under which rows of this table can be seen: its ancestors and its partitions.
    pub aliases: Vec<TableName>,
    /// Reasons why rows cannot be moved out of it safely, each a sentence with its fix.
    pub obstacles: Vec<String>,
    /// Set when `referenced_by` may miss keys that this account cannot see: the fix, as a sentence.
    pub unseen_references: Option<String>,
    /// Set when this account may be shown only some of its rows: the fix, as a sentence.
    pub unseen_rows: Option<String>,
    pub missing_grants: MissingGrants,
    /// Changes whenever the columns, foreign keys, triggers, partitions or heirs do. It is read
    /// before the rest of this description, so a description is never older than its stamp.
    pub stamp: String,
}

impl Table {
    /// A table that has these columns and nothing else.
    pub fn new(name: TableName, columns: Vec<Column>) -> Self {
        Self {
            name,
            columns,
            defaulted: Vec::new(),
            indexes: Vec::new(),
            expressions: Expressions::default(),
            row_id: Vec::new(),
            reissues_keys: false,
            referenced_by: Vec::new(),
            references: Vec::new(),
            triggers: Vec::new(),
            partitioned: false,
            partitions: Vec::new(),
            heirs: Vec::new(),
            aliases: Vec::new(),
            obstacles: Vec::new(),
            unseen_references: None,
            unseen_rows: None,
            missing_grants: MissingGrants::default(),
            stamp: String::new(),
        }
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// The columns of these names, in that order. A name that the table lacks is passed over.
    pub fn pick(&self, names: &[String]) -> Vec<Column> {
        names.iter().filter_map(|name| self.column(name)).cloned().collect()
    }

    /// Whether a row that is inserted without this column has NULL in it.
    pub fn leaves_null(&self, name: &str) -> bool {
        let plain = self.column(name).is_some_and(|column| column.nullable && !column.generated);
        plain && !self.defaulted.iter().any(|defaulted| defaulted == name)
    }

    /// How a generated column is computed.
    pub fn formula(&self, name: &str) -> Option<&str> {
        let place = self.columns.iter().filter(|column| column.generated).position(|column| column.name == name)?;
        self.expressions.generated.get(place).map(String::as_str)
    }

    /// The columns that a piece of SQL may depend on. A generated one comes after those that it is computed from.
    pub fn inputs(&self, sql: &str) -> Vec<&Column> {
        let mut inputs = Vec::new();
        self.add_inputs(sql, &mut BTreeSet::new(), &mut inputs);
        inputs
    }

    fn add_inputs<'a>(&'a self, sql: &str, seen: &mut BTreeSet<&'a str>, inputs: &mut Vec<&'a Column>) {
        for column in &self.columns {
            if mentions(sql, &column.name) && seen.insert(&column.name) {
                if let Some(formula) = self.formula(&column.name) {
                    self.add_inputs(formula, seen, inputs);
                }
                inputs.push(column);
            }
        }
    }

    /// The columns in which equal values could make rows break a unique index.
    pub fn unique_columns(&self) -> BTreeSet<&str> {
        let listed = self.indexes.iter().filter(|index| index.unique).flat_map(|index| &index.columns);
        let inputs = listed.chain(&self.expressions.unique).flat_map(|sql| self.inputs(sql));
        inputs.map(|column| column.name.as_str()).collect()
    }

    /// The columns that name a row: the primary key, or else the best unique index.
    pub fn key(&self) -> Option<&[String]> {
        let unique = || self.indexes.iter().filter(|index| index.unique);
        unique()
            .find(|index| index.primary || self.never_null(&index.columns))
            .or_else(|| unique().next())
            .map(|index| index.columns.as_slice())
    }

    /// Whether no two rows can agree in these columns, and none can be NULL.
    pub fn identifies(&self, columns: &[String]) -> bool {
        let covers = |index: &Index| index.columns.iter().all(|name| columns.contains(name));
        self.never_null(columns) && self.indexes.iter().any(|index| index.unique && covers(index))
    }

    /// Whether no two rows share an address: true of all but a MySQL table with no usable key.
    pub fn has_distinct_addresses(&self) -> bool {
        !self.row_id.is_empty() || self.key().is_some_and(|key| self.identifies(key))
    }

    pub fn is_known_as(&self, name: &TableName) -> bool {
        self.name == *name || self.aliases.contains(name)
    }

    /// Whether a statement on this table reaches every row of that one.
    pub fn contains(&self, name: &TableName) -> bool {
        self.name == *name || self.partitions.contains(name)
    }

    /// Whether an index finds rows by these columns.
    pub fn is_indexed(&self, columns: &[String]) -> bool {
        let leads = |index: &Index| index.columns.first().is_some_and(|first| columns.contains(first));
        self.indexes.iter().any(leads)
    }

    fn never_null(&self, columns: &[String]) -> bool {
        columns.iter().all(|name| self.column(name).is_some_and(|column| !column.nullable))
    }
}

/// The SQL in a table's definition, which has the bare names of its columns.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Expressions {
    /// No row may make one of these false.
    pub checks: Vec<String>,
    /// The columns and conditions of at least those unique indexes that are not among the table's `indexes`.
    pub unique: Vec<String>,
    /// Those of its generated columns, in their order.
    pub generated: Vec<String>,
}

/// `GRANT` statements for what this account lacks, by what it would do with the table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct MissingGrants {
    pub to_read: Vec<String>,
    /// To read, lock and update its rows.
    pub to_update: Vec<String>,
    /// To read, lock and delete its rows.
    pub to_remove: Vec<String>,
    pub to_see_triggers: Option<String>,
    pub to_see_references: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Index {
    pub columns: Vec<String>,
    pub unique: bool,
    pub primary: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ForeignKey {
    pub child: TableName,
    pub columns: Vec<String>,
    pub parent: TableName,
    pub references: Vec<String>,
    pub on_delete: OnDelete,
    /// For a key that points at one partition of the described table: SQL that is true of the rows
    /// in that partition, with the described table under its bare name.
    pub parent_filter: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OnDelete {
    Cascade,
    /// With the columns that are set: all of the key's, unless it lists some.
    SetNull(Vec<String>),
    /// `RESTRICT`, `NO ACTION` or `SET DEFAULT`.
    Restrict,
}

/// A trigger or rewrite rule. One that fires on several events is listed once for each.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trigger {
    pub name: String,
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Insert,
    /// An update of one of these columns, or of any when there are none.
    Update(Vec<String>),
    Delete,
}
