//! Keeps the records that match a query for longer than their rule does.
//!
//! The host applies the query, and asks only about records that match it or might.

use rowvault_sdk::jiff::{Span, Timestamp, tz::Offset};
use rowvault_sdk::{Condition, Context, Plan, Plugin, Record, Result, Verdict, parse_duration};

#[derive(serde::Deserialize)]
struct Retain {
    /// Every record when absent.
    query: Option<String>,
    #[serde(rename = "for")]
    period: String,
    #[serde(skip)]
    span: Span,
    #[serde(skip)]
    now: Timestamp,
    #[serde(skip)]
    reason: &'static str,
}

impl Plugin for Retain {
    fn plan(&mut self, context: &Context) -> Result<Plan> {
        self.span = parse_duration(&self.period).map_err(|cause| format!("setting `for`: {cause}"))?;
        self.now = context.now;
        self.reason = format!("retained for {}", self.period.trim()).leak();
        let parser = encoded_query::Parser { table: &context.table, now: context.now, strict: false };
        let condition = self.query.as_ref().map_or(Ok(Condition::TRUE), |query| parser.parse(query))?;
        Ok(Plan::new(context).narrow(condition))
    }

    fn destroy(&self, record: &Record) -> Result<Verdict> {
        let Some(since) = record.retained_since() else {
            return Ok(Verdict::keep("it has no date for its retention to count from"));
        };
        let end = Offset::UTC.to_datetime(since).saturating_add(self.span);
        Ok(if end <= Offset::UTC.to_datetime(self.now) { Verdict::Proceed } else { Verdict::keep(self.reason) })
    }
}
rowvault_sdk::export!(Retain);

#[cfg(test)]
mod tests {
    use rowvault_sdk::Stage;
    use rowvault_sdk::testing::{Hook, json};
    use rowvault_sdk::{Column, Comparison, Kind, Table, parse_time};

    use super::*;

    #[test]
    fn a_record_stays_until_the_calendar_period_has_ended() {
        let context = Context::new(Stage::Destroy, Table::new("ticket", [Column::new("priority", Kind::Int)]));
        let mut hook = Hook::<Retain>::plan(&context, json!({ "query": "priority=1", "for": "10y" })).unwrap();
        assert_eq!(*hook.condition(), Condition::compare("priority", Comparison::Eq, 1));

        for (since, goes) in
            [("2010-06-15 12:00:00", true), ("2010-06-15 12:00:01", false), ("9999-12-31", false), ("", false)]
        {
            hook.retained_since = parse_time(since);
            assert_eq!(hook.judge(json!({})).unwrap() == Verdict::Proceed, goes, "{since}");
        }
    }
}
