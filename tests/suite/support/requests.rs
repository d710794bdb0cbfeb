//! The library's requests about archived records, in few words.

use rowvault::{
    Archiver, Count, Coverage, Destruction, Erasure, ReasonCode, Receipt, Report, Restoration, RunOptions, Selection,
    Tally,
};

pub fn by_key(key: impl ToString) -> Selection {
    Selection::Keys(vec![key.to_string()])
}

pub fn by_query(query: &str) -> Selection {
    Selection::Query(query.to_owned())
}

/// From the archive of the rule `tickets`.
pub fn erasure(selection: Selection) -> Erasure {
    Erasure { rules: vec!["tickets".to_owned()], table: None, selection, override_retention: false }
}

/// How many records there are under each code.
pub fn by_code(counts: &[Count]) -> Vec<(ReasonCode, u64)> {
    counts.iter().map(|count| (count.reason.code, count.records)).collect()
}

/// The totals of a run in which nothing may have failed.
#[track_caller]
pub fn completed(report: Report) -> Tally {
    assert!(report.completed(), "{report:#?}");
    report.total()
}

pub trait Requests {
    async fn archive_by(&self, rule: &str) -> Tally;
    async fn try_restore(&self, rule: &str, selection: Selection) -> Report;
    async fn restored(&self, rule: &str, selection: Selection) -> Tally;
    async fn destroy_due(&self) -> Report;
    async fn erased(&self, erasure: Erasure) -> Receipt;
    async fn hold(&self, name: &str, table: &str, selection: Selection) -> Coverage;
    /// The first column of each row that a search finds, which must be an integer, in order.
    async fn found_ids(&self, rule: &str, table: Option<&str>, selection: Selection) -> Vec<i64>;
    async fn assert_verified(&self);
}

impl Requests for Archiver {
    async fn archive_by(&self, rule: &str) -> Tally {
        completed(self.run(&[rule.to_owned()], &RunOptions::default()).await.unwrap())
    }

    async fn try_restore(&self, rule: &str, selection: Selection) -> Report {
        self.restore(rule, &Restoration::Selected(selection), &RunOptions::default()).await.unwrap()
    }

    async fn restored(&self, rule: &str, selection: Selection) -> Tally {
        completed(self.try_restore(rule, selection).await)
    }

    async fn destroy_due(&self) -> Report {
        self.destroy(&Destruction::default(), &RunOptions::default()).await.unwrap()
    }

    async fn erased(&self, erasure: Erasure) -> Receipt {
        self.erase(&erasure, &RunOptions::default()).await.unwrap()
    }

    async fn hold(&self, name: &str, table: &str, selection: Selection) -> Coverage {
        self.add_hold(name, table, &selection, None).await.unwrap()
    }

    async fn found_ids(&self, rule: &str, table: Option<&str>, selection: Selection) -> Vec<i64> {
        let mut search =
            self.search(rule, table, &selection).await.unwrap_or_else(|error| panic!("{selection:?}: {error}"));
        let mut ids = Vec::new();
        while let Some(rows) = search.next().await.unwrap() {
            ids.extend(rows.iter().map(|row| row.values[0].as_int().unwrap()));
        }
        ids.sort_unstable();
        ids
    }

    async fn assert_verified(&self) {
        let differences = self.verify().await.unwrap().differences;
        assert!(differences.is_empty(), "{differences:#?}");
    }
}
