//! All that the tests know of stores. A new one is added here and in the `suite!` macro's list.

use super::{Site, quote};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    Table,
}

impl Store {
    pub fn named(name: &str) -> Self {
        match name {
            "table" => Self::Table,
            _ => panic!("no store is called {name}"),
        }
    }
}

impl Site {
    /// The configuration, with its rules pointed at the site's store.
    pub(super) fn with_store(&self, toml: &str) -> String {
        match self.store {
            Store::Table => toml.to_owned(),
        }
    }

    /// The archived rows of `table` or `schema.table`, as lines like `7|closed|NULL`, ordered by `columns`.
    /// These are plain names with `, ` between them. Empty if nothing was ever archived.
    pub async fn archived(&self, table: &str, columns: &str) -> Vec<String> {
        match self.store {
            Store::Table => {
                let archive = match table.split_once('.') {
                    Some((schema, table)) => format!("{}.{}", quote(schema), quote(&format!("ar_{table}"))),
                    None => quote(&format!("ar_{table}")),
                };
                if self.try_rows(&format!("SELECT 1 FROM {archive} LIMIT 0")).await.is_err_and(is_missing_table) {
                    return Vec::new();
                }
                let columns =
                    columns.split(", ").map(|name| format!("a.{}", quote(name))).collect::<Vec<_>>().join(", ");
                self.rows(&format!("SELECT {columns} FROM {archive} a ORDER BY {columns}")).await
            }
        }
    }

    /// The archived values of the column `id`, in order.
    pub async fn archived_ids(&self, table: &str) -> Vec<i64> {
        self.archived(table, "id").await.iter().map(|id| id.parse().unwrap()).collect()
    }
}

fn is_missing_table(error: anyhow::Error) -> bool {
    ["no such table", "does not exist", "doesn't exist"].iter().any(|words| format!("{error:#}").contains(words))
}
