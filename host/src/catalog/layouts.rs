//! `rowvault_layout`: the schema, relations, store, retention and plugins that batches were made with.

use anyhow::Result;

use super::{Catalog, from_json, int, to_json};
use crate::database::{Mode, Session, Sql, sql};
use crate::model::{Layout, Row, Value};

pub(super) const HAS_RESTORED: &str = "has_restored = 1";

pub(super) fn layout(row: &Row) -> Result<Layout> {
    Ok(Layout { id: int(&row[0])?, ..from_json(&row[1])? })
}

impl Catalog {
    /// Every layout, oldest first.
    pub async fn layouts(&self, session: &mut dyn Session) -> Result<Vec<Layout>> {
        session.query(self.select_layouts("1 = 1")).await?.iter().map(layout).collect()
    }

    pub(super) fn select_layouts(&self, filter: &str) -> Sql {
        sql!["SELECT id, body FROM ", self.name(&self.tables.layout), " WHERE ", filter, " ORDER BY id"]
    }

    /// Gives `layout` its id: that of its equal among `known`, or a new one.
    pub async fn register(&self, layout: &mut Layout, known: &[Layout]) -> Result<()> {
        if let Some(same) = known.iter().find(|known| Layout { id: known.id, ..layout.clone() } == **known) {
            layout.id = same.id;
            return Ok(());
        }
        let insert = self.insert(&self.tables.layout, [layout.rule.as_str().into(), to_json(layout)?, 0.into()]);
        let mut session = self.database.begin(Mode::Write).await?;
        layout.id = session.insert_id(insert).await?;
        session.commit().await
    }

    /// Tells every move, from now on, to look for the marks of this layout's records.
    pub async fn expect_restores(&self, layout: &Layout) -> Result<()> {
        let table = self.name(&self.tables.layout);
        let mut session = self.database.begin(Mode::Write).await?;
        session.execute(sql!["UPDATE ", table, " SET has_restored = 1 WHERE id = ", Value::from(layout.id)]).await?;
        session.commit().await
    }
}
