//! Short ways to write a schema and a rule, and to say what must come of them.

use rowvault::{Count, Plan, ReasonCode, Report, Restoration, RunOptions, Selection, Tally};

use super::{Database, Site};

/// The rule `old`, which takes the rows of `table` whose `due` is 1, in chunks of `chunk_size`.
/// Keys that follow it belong to the rule.
pub fn due(table: &str, chunk_size: usize) -> String {
    format!(
        "[properties]\n\"glide.db.archive.chunk_size\" = {chunk_size}\n\
         [rules.old]\ntable = '{table}'\nwhere = 'due = 1'\n"
    )
}

/// Parents 1 and 2 are due, and 3 is not.
pub async fn parents(site: &Site) {
    site.execute(
        "CREATE TABLE parent (id INTEGER PRIMARY KEY, due INTEGER); INSERT INTO parent VALUES (1, 1), (2, 1), (3, 0)",
    )
    .await;
}

/// A table of `(id, up)` rows, whose `up` is a foreign key to `parent`.
pub async fn children(site: &Site, table: &str, parent: &str, on_delete: &str, rows: &str) {
    site.execute(&format!(
        "CREATE TABLE {table} (id INTEGER PRIMARY KEY, up INTEGER,
             FOREIGN KEY (up) REFERENCES {parent} (id) ON DELETE {on_delete});
         INSERT INTO {table} VALUES {rows}"
    ))
    .await;
}

/// How many of the counted records have this reason, with `words` in its message.
pub fn counted(counts: &[Count], code: ReasonCode, words: &str) -> u64 {
    let fits = |count: &&Count| count.reason.code == code && count.reason.message.contains(words);
    counts.iter().filter(fits).map(|count| count.records).sum()
}

impl Site {
    pub async fn plan(&self) -> Plan {
        self.open().await.plan(&[]).await.unwrap().remove(0)
    }

    /// Runs the only rule, which must do just what its plan says.
    pub async fn run_as_planned(&self) -> Tally {
        let (plan, done) = (self.plan().await, self.run().await.total());
        let essence = |tally: &Tally| {
            (tally.moved, tally.kept_records(), tally.rows.clone(), tally.deleted.clone(), tally.links.clone())
        };
        assert_eq!(essence(&plan.tally), essence(&done), "the plan, then the run");
        assert_eq!(plan.obstacles, [""; 0]);
        done
    }

    /// Why the first rule does not run. Its attempt must leave every table as it was.
    pub async fn refusal(&self) -> String {
        let before = (self.tables().await, self.dump().await);
        let refusal = match self.try_run().await {
            Ok(report) => report.rules[0].error.clone().unwrap_or_else(|| panic!("not refused: {report:#?}")),
            Err(error) => error.to_string(),
        };
        assert_eq!((self.tables().await, self.dump().await), before, "{refusal}");
        refusal
    }

    pub async fn try_restore_all(&self, rule: &str) -> Report {
        let all = Restoration::Selected(Selection::All);
        self.open().await.restore(rule, &all, &RunOptions::default()).await.unwrap()
    }

    /// Restores the rule's whole archive, after which the rows must be those of an earlier [`Site::dump`].
    pub async fn assert_restores(&self, rule: &str, dump: &[String]) {
        let report = self.try_restore_all(rule).await;
        assert!(report.completed() && report.total().kept.is_empty(), "{report:#?}");
        assert_eq!(self.dump().await, dump);
    }

    /// Makes a second schema on a server, and gives its name.
    pub async fn other_schema(&self) -> String {
        let name = format!("{}_other", self.name);
        self.execute(&format!("CREATE SCHEMA {name}")).await;
        if self.database == Database::Mysql {
            self.afterwards(format!("DROP SCHEMA {name}"));
        }
        name
    }

    /// Makes a row trigger. `when` is like `AFTER DELETE`, and `body` is one statement.
    pub async fn trigger(&self, name: &str, when: &str, table: &str, body: &str) {
        let head = format!("CREATE TRIGGER {name} {when} ON {table} FOR EACH ROW");
        let postgres = format!(
            "CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql
                 AS $$ BEGIN {body}; RETURN coalesce(NEW, OLD); END $$;
             {head} EXECUTE FUNCTION {name}()"
        );
        self.execute(&self.database.pick(format!("{head} BEGIN {body}; END"), postgres, format!("{head} {body}")))
            .await;
    }
}
