//! `rowvault_hold`: legal holds. A released hold stays on record.

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::layouts::{HAS_RESTORED, layout};
use super::{Catalog, from_json, stamp, text, time, to_json};
use crate::database::{Session, Sql, sql};
use crate::model::{Condition, Layout, Row, TableName, Value};

const IN_FORCE: &str = "released_at IS NULL";

/// A named, standing condition on a table. It covers live and archived rows, and later ones.
#[derive(Clone, Debug, Serialize)]
pub struct Hold {
    pub name: String,
    #[serde(serialize_with = "spell")]
    pub table: TableName,
    /// The names that the table had when rows of it were archived.
    #[serde(skip)]
    pub(crate) former_names: Vec<TableName>,
    /// The key or query as it was typed.
    pub wording: String,
    /// With relative dates fixed when the hold was placed.
    #[serde(skip)]
    pub(crate) condition: Condition,
    pub placed_at: Timestamp,
    pub placed_by: String,
    pub reason: Option<String>,
    pub released_at: Option<Timestamp>,
}

fn spell<S: serde::Serializer>(table: &TableName, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(table)
}

impl Catalog {
    /// The holds in force. They stay so until the transaction ends if it has [entered](Self::enter).
    pub async fn holds(&self, session: &mut dyn Session) -> Result<Vec<Hold>> {
        session.query(self.select_holds(IN_FORCE)).await?.iter().map(hold).collect()
    }

    pub async fn all_holds(&self, session: &mut dyn Session) -> Result<Vec<Hold>> {
        session.query(self.select_holds("1 = 1")).await?.iter().map(hold).collect()
    }

    /// All that can keep a live record where it is, in one round trip: the [holds](Self::holds), and
    /// the layouts from which a record has ever been restored.
    pub async fn restraints(&self, session: &mut dyn Session) -> Result<(Vec<Hold>, Vec<Layout>)> {
        let answers = session.query_all(vec![self.select_holds(IN_FORCE), self.select_layouts(HAS_RESTORED)]).await?;
        Ok((answers[0].iter().map(hold).collect::<Result<_>>()?, answers[1].iter().map(layout).collect::<Result<_>>()?))
    }

    /// A test that is true for as long as there is no [restraint](Self::restraints) that the session does not see.
    pub async fn no_new_restraint(&self, session: &mut dyn Session) -> Result<Sql> {
        let (holds, layouts) = (self.name(&self.tables.hold), self.name(&self.tables.layout));
        // Neither count ever falls.
        let count = format!("SELECT (SELECT COUNT(*) FROM {holds}) + COUNT(*) FROM {layouts} WHERE {HAS_RESTORED}");
        let so_far = session.query(sql![&count]).await?.remove(0).remove(0);
        Ok(sql!["(", count, ") = ", so_far])
    }

    fn select_holds(&self, filter: &str) -> Sql {
        let columns = "SELECT name, on_table, wording, test, placed_at, placed_by, reason, released_at FROM ";
        sql![columns, self.name(&self.tables.hold), " WHERE ", filter, " ORDER BY id"]
    }

    /// The caller has [entered alone](Self::enter_alone).
    pub async fn add_hold(&self, session: &mut dyn Session, hold: &Hold) -> Result<()> {
        let row = [
            hold.name.as_str().into(),
            to_json(&(&hold.table, &hold.former_names))?,
            hold.wording.as_str().into(),
            to_json(&hold.condition)?,
            stamp(hold.placed_at),
            hold.placed_by.as_str().into(),
            hold.reason.clone().into(),
            Value::Null,
        ];
        session.execute(self.insert(&self.tables.hold, row)).await.map(drop)
    }

    /// Whether there was a hold of that name in force.
    pub async fn release_hold(&self, session: &mut dyn Session, name: &str, at: Timestamp) -> Result<bool> {
        let update = sql!["UPDATE ", self.name(&self.tables.hold), " SET released_at = ", stamp(at)];
        Ok(session.execute(sql![update, " WHERE released_at IS NULL AND name = ", Value::from(name)]).await? > 0)
    }
}

fn hold(row: &Row) -> Result<Hold> {
    let (table, former_names) = from_json(&row[1])?;
    Ok(Hold {
        name: row[0].to_text().into(),
        table,
        former_names,
        wording: row[2].to_text().into(),
        condition: from_json(&row[3])?,
        placed_at: time(&row[4])?,
        placed_by: row[5].to_text().into(),
        reason: text(&row[6]),
        released_at: (!row[7].is_null()).then(|| time(&row[7])).transpose()?,
    })
}
