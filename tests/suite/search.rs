//! One query finds the same rows on every database, live and archived.

use rowvault::ReasonCode::Undecidable;
use rowvault::{ErrorKind, Selection, Value};

use crate::support::*;

suite!(every_store:
    every_operator_finds_the_same_rows_live_and_archived,
    a_key_finds_the_whole_record,
    a_composite_key_is_a_line_of_csv,
    a_search_pages_through_all_that_matches,
    a_column_that_came_later_is_empty_in_older_records,
    a_masked_column_never_looks_like_no_match,
);
suite!(a_search_that_cannot_be_understood_is_an_error);

/// Each query with the ids that it finds.
const QUERIES: &[(&str, &[i64])] = &[
    ("name=ALPHA", &[1, 2]),
    ("name= alpha ", &[1, 2]),
    ("name=älpha", &[3]),
    ("name!=alpha", &[3, 4]),
    ("name>alpha", &[3]),
    ("name<alpha", &[4, 5]),
    ("name=", &[5, 6]),
    ("name=NULL", &[5, 6]),
    ("name=50%_a^^b", &[4]),
    ("nameINalpha,ÄLPHA", &[1, 2, 3]),
    ("nameNOT INalpha,beta", &[3, 4]),
    ("nameLIKELPH", &[1, 2, 3]),
    ("nameLIKE%", &[4]),
    ("nameLIKEa_p", &[]),
    ("nameLIKE\\", &[]),
    ("nameNOT LIKElph", &[4]),
    ("nameSTARTSWITHal", &[1, 2]),
    ("nameENDSWITHHA", &[1, 2, 3]),
    ("nameISEMPTY", &[5, 6]),
    ("nameISNOTEMPTY", &[1, 2, 3, 4]),
    ("nameANYTHING", &[1, 2, 3, 4, 5, 6]),
    ("name=' OR 1=1 --", &[]),
    ("n=2", &[2]),
    ("n!=2", &[1, 3, 4, 5]),
    ("n<2", &[1, 5]),
    ("n<=2", &[1, 2, 5]),
    ("n>9", &[3, 4]),
    ("n>1.5", &[2, 3, 4]),
    ("n=9007199254740993", &[4]),
    ("n=9007199254740992", &[]),
    ("nIN1,10", &[1, 3]),
    ("nNOT IN1,10", &[2, 4, 5]),
    ("nBETWEEN-1@2", &[1, 2, 5]),
    ("nISEMPTY", &[6]),
    ("nSTARTSWITH1", &[1, 3]),
    ("price=1.5", &[1]),
    ("price>=2", &[2, 3]),
    ("ratio=0.1", &[1]),
    ("ratio>0.1", &[2]),
    ("flag=true", &[1, 3]),
    ("flag=false", &[2, 4, 5]),
    ("flag!=true", &[2, 4, 5, 6]),
    ("at=2020-05-05 12:00:00", &[2]),
    ("at<2020-05-05 12:00:00", &[1]),
    ("at>=2020-05-06", &[3, 4, 5]),
    ("atBETWEEN2020-05-05@2020-05-06", &[1, 2, 3]),
    (
        "atONday@javascript:gs.dateGenerate('2020-05-05','start')@javascript:gs.dateGenerate('2020-05-05','end')",
        &[1, 2],
    ),
    ("atNOTONday@2020-05-05@2020-05-05 23:59:59", &[3, 4, 5]),
    ("at>javascript:gs.daysAgo(2)", &[4, 5]),
    ("at>javascript:gs.endOfThisYear()", &[5]),
    ("atRELATIVELT@year@ago@1", &[1, 2, 3]),
    ("atRELATIVELE@hour@ago@1", &[1, 2, 3]),
    ("atRELATIVEGT@month@ahead@1", &[5]),
    ("atRELATIVEGE@dayofweek@ago@1", &[4, 5]),
    ("due=2020-05-05", &[1, 2]),
    ("due<2020-05-05 00:00:01", &[1, 2]),
    ("nameSAMEASalias", &[1, 3]),
    ("nameNSAMEASalias", &[2]),
    ("atGT_FIELDdue", &[2]),
    ("atLT_FIELDdue", &[3]),
    ("nGT_OR_EQUALS_FIELDprice", &[2, 3]),
    ("nLT_OR_EQUALS_FIELDprice", &[1, 2]),
    ("flag=true^n=1^ORn=2", &[1]),
    ("flag=true^n=1^NQn=2", &[1, 2]),
    ("^n=1^ORDERBYname^EQ", &[1]),
];

async fn every_operator_finds_the_same_rows_live_and_archived(site: Site) {
    site.execute(&format!(
        "CREATE TABLE item (id INTEGER PRIMARY KEY, name VARCHAR(20), alias VARCHAR(20), n BIGINT, price DECIMAL(9, 2),
             ratio FLOAT, flag BOOLEAN, at {{timestamp}}, due DATE);
         INSERT INTO item VALUES
             (1, 'alpha', 'ALPHA', 1, 1.50, 0.1, true, '2020-05-05 00:00:00', '2020-05-05'),
             (2, 'Alpha', 'beta', 2, 2, 0.2, false, '2020-05-05 12:00:00', '2020-05-05'),
             (3, 'Älpha', 'älpha', 10, 9.99, NULL, true, '2020-05-06 00:00:00', '2020-06-01'),
             (4, '50%_a^b', NULL, 9007199254740993, NULL, NULL, false, '{}', NULL),
             (5, '', 'x', -1, NULL, NULL, false, '9000-01-01 00:00:00', NULL),
             (6, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)",
        jiff::Timestamp::now().strftime("%F %T")
    ))
    .await;
    site.configure("[rules.items]\ntable = 'item'\nwhere = 'id > 0'");
    let (archiver, mut wrong) = (site.open().await, Vec::new());

    // The receipt of an erasure counts the live rows that match.
    for (query, ids) in QUERIES {
        let bare = query.strip_suffix('=').or(query.strip_suffix("=NULL"));
        let query = bare.map_or(query.to_string(), |field| format!("{field}ISEMPTY"));
        let others = format!("idNOT IN0,{}", ids.iter().map(i64::to_string).collect::<Vec<_>>().join(","));
        let narrowed = query.replace("^NQ", &format!("^{}^NQ", others.trim_end_matches(',')));
        for (query, expected) in [(query, ids.len()), (format!("{narrowed}^{}", others.trim_end_matches(',')), 0)] {
            let request = rowvault::Erasure { rules: vec!["items".to_owned()], ..erasure(by_query(&query)) };
            let live = archiver.preview_erase(&request).await.map(|receipt| receipt.still_live as usize);
            wrong.extend((live.as_ref().ok() != Some(&expected)).then(|| format!("{query} counts {live:?} live")));
        }
    }
    archiver.archive_by("items").await;
    for (query, ids) in QUERIES {
        let found = archiver.found_ids("items", None, by_query(query)).await;
        wrong.extend((found != *ids).then(|| format!("{query} finds {found:?}")));
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

async fn a_key_finds_the_whole_record(site: Site) {
    site.helpdesk(3).await;
    site.configure(CLOSED_TICKETS);
    site.run().await;
    let archiver = site.open().await;

    let mut search = archiver.search("tickets", None, &by_key(2)).await.unwrap();
    let rows = search.next().await.unwrap().unwrap();

    let shown: Vec<_> = rows.iter().map(|row| (&*search.tables()[row.table].name, row.values[3].to_text())).collect();
    assert_eq!(
        shown,
        [("ticket", "subject 2".into()), ("comment", "question 2".into()), ("comment", "answer 2".into())]
    );
    assert!(rows.iter().all(|row| row.record == rows[0].record));
    assert!(search.next().await.unwrap().is_none());
    assert_eq!(archiver.found_ids("tickets", Some("comment"), by_key(6)).await, [3, 5, 6]);
    assert_eq!(archiver.found_ids("tickets", Some("comment"), by_query("bodySTARTSWITHanswer")).await, [2, 4, 6]);
}

async fn a_composite_key_is_a_line_of_csv(site: Site) {
    site.execute(
        r#"CREATE TABLE item (n INTEGER NOT NULL, code VARCHAR(9) NOT NULL, PRIMARY KEY (code, n));
           INSERT INTO item VALUES (1, 'a,"b'), (2, 'a,"b'), (3, 'a')"#,
    )
    .await;
    site.configure("[rules.items]\ntable = 'item'\nwhere = 'n > 0'");
    site.run().await;
    let archiver = site.open().await;

    assert_eq!(archiver.found_ids("items", None, by_key(r#""a,""b",2"#)).await, [2]);
    assert_contains(archiver.search("items", None, &by_key("a")).await.err().unwrap().to_string(), "give 2 values");
}

async fn a_search_pages_through_all_that_matches(site: Site) {
    site.helpdesk(200).await;
    site.configure(&format!("{CLOSED_TICKETS}[properties]\nglide.db.archive.chunk_size = 37"));
    site.run().await;
    let archiver = site.open().await;

    assert_eq!(archiver.found_ids("tickets", None, Selection::All).await, Vec::from_iter(1..=200));
    assert_eq!(archiver.found_ids("tickets", None, by_query("priority=1")).await, Vec::from_iter((5..=200).step_by(5)));
}

async fn a_column_that_came_later_is_empty_in_older_records(site: Site) {
    site.helpdesk(1).await;
    site.configure(CLOSED_TICKETS);
    site.run().await;
    site.execute("ALTER TABLE ticket ADD COLUMN tag VARCHAR(9)").await;
    site.execute("INSERT INTO ticket (id, state, tag) VALUES (2, 'closed', 'new')").await;
    site.run().await;
    let archiver = site.open().await;

    assert_eq!(archiver.found_ids("tickets", None, by_query("tag=new")).await, [2]);
    let mut search = archiver.search("tickets", None, &by_query("tagISEMPTY")).await.unwrap();
    let rows = search.next().await.unwrap().unwrap();
    assert_eq!((rows.len(), &rows[0].values[0], &rows[0].values[6]), (1, &Value::Int(1), &Value::Null));
    assert!(search.undecidable().is_empty());
}

async fn a_masked_column_never_looks_like_no_match(site: Site) {
    site.helpdesk(3).await;
    site.configure(&format!("{CLOSED_TICKETS}on_archive = [{{ plugin = 'redact', columns = ['email'] }}]"));
    site.run().await;

    let mut search =
        site.open().await.search("tickets", None, &by_query("email=user1@example.com^id<3")).await.unwrap();

    assert_eq!(by_code(search.undecidable()), [(Undecidable, 2)]);
    assert!(search.next().await.unwrap().is_none());
}

async fn a_search_that_cannot_be_understood_is_an_error(site: Site) {
    site.helpdesk(1).await;
    site.execute("CREATE TABLE unrelated (id INTEGER PRIMARY KEY)").await;
    site.configure(CLOSED_TICKETS);
    site.run().await;
    let archiver = site.open().await;

    for (table, query, message) in [
        (None, "state=closed^prio=1", "prio"),
        (None, "priority=high", "high"),
        (None, "closed_at<yesterday", "yesterday"),
        (None, "closed_at<javascript:run()", "javascript"),
        (None, "caller.name=a", "caller.name"),
        (Some("unrelated"), "id=1", "no rows of unrelated"),
    ] {
        let error = archiver.search("tickets", table, &by_query(query)).await.err().expect(query);
        assert_eq!(error.kind(), ErrorKind::Config, "{error}");
        assert_contains(error.to_string(), message);
    }
}
