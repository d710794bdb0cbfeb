//! The catalog's schema. Every table has a primary key, which logical replication needs.

use crate::database::Dialect;
use crate::database::Own::{self, Int, Name, Serial, Text};
use crate::model::{Table, TableName};

pub struct Tables {
    pub meta: Table,
    pub control: Table,
    pub layout: Table,
    pub batch: Table,
    pub link: Table,
    pub dangling: Table,
    pub restored: Table,
    pub hold: Table,
    pub audit: Table,
}

impl Tables {
    pub fn new(dialect: &dyn Dialect) -> Self {
        let table = |name: &str, columns: &[(&str, Own)]| {
            let columns = columns.iter().map(|&(name, own)| dialect.own_column(name, own)).collect();
            Table::new(TableName::new(format!("rowvault_{name}")), columns)
        };
        Self {
            meta: table("meta", &[("id", Int), ("format", Int), ("database_id", Name)]),
            control: table("control", &[("name", Name), ("amount", Int)]),
            layout: table("layout", &[("id", Serial), ("rule", Name), ("body", Text), ("has_restored", Int)]),
            batch: table(
                "batch",
                &[
                    ("id", Serial),
                    ("layout", Int),
                    ("run", Name),
                    ("archived_at", Name),
                    ("records", Int),
                    ("restored", Int),
                    ("destroyed", Int),
                    ("row_counts", Text),
                ],
            ),
            link: table("link", &[("id", Serial), ("record", Int), ("digest", Int), ("body", Text)]),
            dangling: table("dangling", &[("record", Int), ("digest", Int)]),
            restored: table("restored", &[("digest", Int), ("record", Int), ("restored_at", Name)]),
            hold: table(
                "hold",
                &[
                    ("id", Serial),
                    ("name", Name),
                    ("on_table", Text),
                    ("wording", Text),
                    ("test", Text),
                    ("placed_at", Name),
                    ("placed_by", Text),
                    ("reason", Text),
                    ("released_at", Name),
                ],
            ),
            audit: table(
                "audit",
                &[
                    ("id", Serial),
                    ("logged_at", Name),
                    ("actor", Text),
                    ("action", Name),
                    ("subject", Name),
                    ("run", Name),
                    ("reason", Text),
                    ("counts", Text),
                    ("record_ids", Text),
                    ("with_option", Name),
                ],
            ),
        }
    }

    /// Each table with its primary key, unless that is a serial id, and the columns that get an index each.
    pub fn definitions(&self) -> [(&Table, &'static [&'static str], &'static [&'static str]); 9] {
        [
            (&self.control, &["name"], &[]),
            (&self.layout, &[], &[]),
            (&self.batch, &[], &[]),
            (&self.link, &[], &["record", "digest"]),
            (&self.dangling, &["record", "digest"], &[]),
            (&self.restored, &["digest", "record"], &[]),
            (&self.hold, &[], &[]),
            (&self.audit, &[], &[]),
            (&self.meta, &["id"], &[]),
        ]
    }
}
