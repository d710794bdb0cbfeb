//! What a plugin asks of the host.

use crate::{Condition, Context, Result, Table};

/// The columns that a hook reads and may change, and a condition for the database to apply first.
///
/// ```
/// # use rowvault_sdk::{Comparison, Condition, Context, Plan};
/// # fn plan(context: &Context) -> Plan {
/// Plan::new(context)
///     .narrow(Condition::compare("state", Comparison::Eq, "closed"))
///     .read(["priority"])
///     .read_related("task", ["state"])
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Plan {
    pub(crate) condition: Condition,
    pub(crate) exact: bool,
    /// The record's own row comes first.
    pub(crate) access: Vec<Access>,
}

#[derive(Clone, Debug)]
pub(crate) struct Access {
    pub table: String,
    pub reads: Vec<String>,
    pub changes: Vec<String>,
}

impl Plan {
    /// A plan that asks for every record, and none of its columns.
    pub fn new(context: &Context) -> Self {
        Self { condition: Condition::TRUE, exact: false, access: vec![Access::new(&context.table.name)] }
    }

    /// In `select`, only records that match are candidates. In `on_destroy`, the hook is asked about
    /// records that match, or might, and the others proceed. In `on_archive` it has no effect.
    pub fn narrow(self, condition: Condition) -> Self {
        Self { condition, exact: false, ..self }
    }

    /// Selects exactly the records that match, so that `select` is never called.
    pub fn select_exactly(self, condition: Condition) -> Self {
        Self { condition, exact: true, ..self }
    }

    pub fn read(mut self, columns: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.access[0].add(columns, false);
        self
    }

    /// Reads these columns, and lets the archive hook change them.
    pub fn change(mut self, columns: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.access[0].add(columns, true);
        self
    }

    pub fn read_related(mut self, table: &str, columns: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.related(table).add(columns, false);
        self
    }

    pub fn change_related(mut self, table: &str, columns: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.related(table).add(columns, true);
        self
    }

    fn related(&mut self, table: &str) -> &mut Access {
        let known = (1..self.access.len()).find(|&n| self.access[n].table == table);
        let n = known.unwrap_or_else(|| {
            self.access.push(Access::new(table));
            self.access.len() - 1
        });
        &mut self.access[n]
    }

    /// The host checks too, but would blame the plugin for what is usually a slip in its settings.
    pub(crate) fn check(&self, context: &Context) -> Result<()> {
        self.access[0].check(&context.table)?;
        self.access[1..].iter().try_for_each(|access| access.check(context.related(&access.table)?))
    }
}

impl Access {
    fn new(table: &str) -> Self {
        Self { table: table.to_owned(), reads: Vec::new(), changes: Vec::new() }
    }

    fn add(&mut self, columns: impl IntoIterator<Item: AsRef<str>>, changes: bool) {
        for column in columns {
            let column = column.as_ref().to_owned();
            if changes && !self.changes.contains(&column) {
                self.changes.push(column.clone());
            }
            if !self.reads.contains(&column) {
                self.reads.push(column);
            }
        }
    }

    fn check(&self, table: &Table) -> Result<()> {
        let spelled = |asked: &str, name: &str| match asked == name {
            true => Ok(()),
            false => Err(format!("{asked:?} is spelled {name:?} in this database").into()),
        };
        spelled(&self.table, &table.name)?;
        self.reads.iter().try_for_each(|asked| spelled(asked, &table.column(asked)?.name))
    }
}
