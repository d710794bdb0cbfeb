//! Values in Parquet: native for other readers, exact for a restore, and tested as the database tests them.

use rowvault::Selection;
use serde_json::json;

use crate::parquet::{query, restore, search};
use crate::support::*;

suite!([sqlite, postgres, mysql] x [folder]:
    ordinary_values_are_native_and_need_no_exact_form,
    values_that_parquet_cannot_hold_come_back_exactly,
    conditions_mean_what_they_mean_in_the_database,
);
suite!([sqlite] x [folder, s3]: a_record_that_spans_row_groups_and_upload_parts_comes_back);

const EVERYTHING: &str = "[rules.tickets]\ntable = 'ticket'\nwhere = '1 = 1'\n";

async fn ordinary_values_are_native_and_need_no_exact_form(site: Site) {
    let (flag, bytes, seen) = site.database.pick(
        ("BOOLEAN", "BLOB", "DATETIME"),
        ("boolean", "bytea", "timestamptz"),
        ("BIT(1)", "BLOB", "DATETIME(3)"),
    );
    let (blob, offset) = site.database.pick(("x'6869'", ""), ("'hi'", "+00"), ("x'6869'", ""));
    site.execute(&format!(
        "CREATE TABLE ticket (id BIGINT PRIMARY KEY, urgent {flag}, cost DECIMAL(10,2), score DOUBLE PRECISION,
             subject TEXT, scan {bytes}, due DATE, seen {seen});
         INSERT INTO ticket VALUES (1, true, -0.05, 0.1, 'größe', {blob}, '1969-12-31', '1969-12-31 23:59:59.25{offset}');
         INSERT INTO ticket VALUES (2, false, 12, 2, '', NULL, '9999-12-31', '9999-12-31 23:59:59{offset}');
         INSERT INTO ticket (id) VALUES (3)"
    ))
    .await;
    site.configure(EVERYTHING);
    site.run().await;

    let items = "id, urgent, cost::DECIMAL(9,3), score, subject, scan, due, seen::TIMESTAMP, _rv_rule, _rv_exact";
    assert_eq!(
        site.read_parquet("ticket", items, "ORDER BY id"),
        [
            "1|true|-0.050|0.1|größe|hi|1969-12-31|1969-12-31 23:59:59.25|tickets|NULL",
            "2|false|12.000|2.0||NULL|9999-12-31|9999-12-31 23:59:59|tickets|NULL",
            "3|NULL|NULL|NULL|NULL|NULL|NULL|NULL|tickets|NULL",
        ]
    );
    let file = outsider(json!(["arrow", site.parquet_files("ticket")[0]]));
    let types = ["id", "urgent", "cost", "score", "subject", "scan", "due", "seen"]
        .map(|name| file["types"][name].as_str().unwrap());
    let cost = site.database.pick("double", "decimal128(10, 2)", "decimal128(10, 2)");
    let seen = site.database.pick("timestamp[us]", "timestamp[us, tz=UTC]", "timestamp[us]");
    assert_eq!(types, ["int64", "bool", cost, "double", "string", "binary", "date32[day]", seen]);
    assert_eq!((&file["rows"], &file["codec"]), (&json!(3), &json!("ZSTD")));
    let table = &file["description"]["table"];
    assert_eq!((&table["key"], &table["columns"][2]["kind"]), (&json!(["id"]), &json!("decimal")));
}

async fn values_that_parquet_cannot_hold_come_back_exactly(site: Site) {
    site.execute(site.database.pick(
        "CREATE TABLE ticket (id INTEGER PRIMARY KEY, a INTEGER, b TEXT, c, d DATETIME, e NUMERIC, f BOOLEAN, g BLOB, h DATE);
         INSERT INTO ticket VALUES
             (1, 'text', CAST(x'e9' AS TEXT), 1, '2020-05-05T13:00:00.123456789+02:00', 9007199254740993, 2, 'text', 'never'),
             (2, 1.5, x'00', 1.0, 1588680000, 1e300, 'yes', 7, '2020-05-05 12:00'),
             (3, x'01', '', x'', '', 'NULL', 0.5, -0.0, 2458974.5)",
        "CREATE TYPE mood AS ENUM ('sad');
         CREATE TABLE ticket (id int PRIMARY KEY, a numeric, b numeric(5,2), c real, d timestamptz, e date, f json, g mood,
             h int[], i numeric(60,10), j timestamp(0), k char(4), l float8);
         INSERT INTO ticket VALUES
             (1, 1.50, 'NaN', 0.1, 'infinity', '0044-03-15 BC', '{\"w\":2.0}', 'sad', '{{1,2},{3,4}}', 1e44, '12345-01-01', 'a', '-0'),
             (2, 123456789012345678901234567890123456789012345, 0, 'NaN', '0001-01-01 BC', '-infinity', 'null', NULL, '{}', 0.1, NULL, '', 'NaN'),
             (3, 'Infinity', -999.99, '-0', '2020-01-01 00:00:00.000001+05', '5874897-12-31', NULL, NULL, NULL, NULL, 'epoch', NULL, 1e-320)",
        "SET sql_mode = 'ANSI_QUOTES';
         CREATE TABLE ticket (id INT PRIMARY KEY, a BIGINT UNSIGNED, b DECIMAL(45,0), c FLOAT, d DATETIME(6), e DATE, f TIME,
             g VARCHAR(9) CHARACTER SET latin1, h BIT(64), i ENUM('sad'), j POINT, k YEAR, l TIMESTAMP(2) NULL);
         INSERT INTO ticket VALUES
             (1, 18446744073709551615, 123456789012345678901234567890123456789012345, 0.1, '0000-00-00', '0000-00-00',
              '-838:59:59', x'e9', ~0, 'sad', POINT(1, 2), 0, '2020-01-01 00:00:00.10'),
             (2, 0, -1, 3e38, '2020-01-01 00:00:00.000001', '2020-00-15', '00:00:00', '', 1, NULL, NULL, 2155, '0000-00-00'),
             (3, NULL, NULL, NULL, '0000-01-01', '0001-01-01', NULL, NULL, NULL, NULL, NULL, NULL, NULL)",
    ))
    .await;
    let before = site.dump().await;
    site.configure(EVERYTHING);
    site.run().await;
    assert_eq!(outsider(json!(["arrow", site.parquet_files("ticket")[0]]))["rows"], 3);
    let (column, exact) = site.database.pick(("a", "text"), ("d", "infinity"), ("e", "0000-00-00"));
    let items = format!("{column}, _rv_exact::JSON -> '{column}' ->> 'text'");
    assert_eq!(site.read_parquet("ticket", &items, "WHERE id = 1"), [format!("NULL|{exact}")]);

    // The last two come from a file that has been rewritten.
    let archiver = site.open().await;
    assert_eq!(restore(&archiver, query("id=3")).await + restore(&archiver, Selection::All).await, 3);
    assert_eq!(site.dump().await, before);
}

/// The same rows go to both stores, and the table store's answers are the database's own.
async fn conditions_mean_what_they_mean_in_the_database(site: Site) {
    let (flag, odd) = site.database.pick(
        ("BOOLEAN", "(7, 'x', ' 3 ', '1e1', 7, 7, 'never', '2020-05-05T14:00:00+02:00', 2), (8, 2.5, NULL, NULL, NULL, NULL, '2020-05-05 12:00', '', NULL)"),
        ("boolean", "(7, 7, 'NaN', 'NaN', 'x', 'y', 'infinity', '-infinity', NULL), (8, 8, 0, 'Infinity', 'x', 'y', '0044-03-15 BC', '12345-01-01', NULL)"),
        ("BIT(1)", "(7, 7, 0, 0, 'x', 'y', '0000-00-00', '2020-00-00', NULL)"),
    );
    site.execute(site.database.pick("SELECT 1", "SELECT 1", "SET sql_mode = ''")).await;
    let single = site.database.pick("REAL", "real", "FLOAT");
    for table in ["ticket", "twin"] {
        site.execute(&format!(
            "CREATE TABLE {table} (id INTEGER PRIMARY KEY, n BIGINT, cost DECIMAL(30,2), score {single}, subject VARCHAR(20),
                 code CHAR(4), due DATE, seen {{timestamp}}, urgent {flag});
             INSERT INTO {table} VALUES
                 (1, -3, 1.50, 0.1, 'Größe', 'ab', '2020-05-05', '2020-05-05 12:00:00', true),
                 (2, 0, -0.05, -2.5, 'GRÖSSE', 'AB', '2020-05-06', '2020-05-05 00:00:00', false),
                 (3, 9007199254740993, 10000000000000000000000001, 3, '50%_off ', '', '1969-12-31', '2021-01-01 00:00:00', true),
                 (4, 2, 2, 2, '', 'zz', '2020-05-05', '2020-05-05 00:00:00', false),
                 (5, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
                 (6, 10, 9.99, 10, 'ab', 'Ab', '2020-05-04', '2020-05-05 12:00:01', NULL), {odd}"
        ))
        .await;
    }
    let twins = "[rules.twins]\ntable = 'twin'\nwhere = '1 = 1'\nstore = 'table'";
    site.configure(&format!("[properties]\n'glide.db.archive.chunk_size' = 2\n{EVERYTHING}{twins}"));
    site.run().await;

    let literals = [
        ("n", &["0", "2.5", "-3", "9007199254740992"][..]),
        ("cost", &["1.5", "-0.05", "3", "10000000000000000000000000"]),
        ("score", &["0.1", "10"]),
        ("subject", &["größe", "AB", "50%_off"]),
        ("code", &["ab"]),
        ("due", &["2020-05-05"]),
        ("seen", &["2020-05-05 12:00:00", "2020-05-05"]),
    ];
    let mut queries: Vec<String> = Vec::new();
    for (column, literals) in literals {
        queries.extend(["ISEMPTY", "ISNOTEMPTY"].map(|test| format!("{column}{test}")));
        queries.extend(["IN", "NOT IN"].map(|test| format!("{column}{test}{}", literals.join(","))));
        queries.extend(
            literals.iter().flat_map(|literal| ["=", "!=", "<", ">="].map(|test| format!("{column}{test}{literal}"))),
        );
    }
    queries.extend(
        [
            "urgent=true",
            "urgent!=true",
            "urgent=false",
            "subjectLIKE%_",
            "subjectSTARTSWITHgrö",
            "subjectENDSWITHSSE",
            "codeENDSWITHb",
            "subjectNOT LIKEö",
            "nSAMEAScost",
            "nNSAMEASscore",
            "dueSAMEASseen",
            "subjectSAMEAScode",
            "nLIKE99",
            "costLIKE.5",
            "n>0^ORsubject=ab^due<2021-01-01",
        ]
        .map(String::from),
    );
    let keys = ["3", "03", "3.0", "99"].map(|key| Selection::Keys(vec![key.into()]));
    let (archiver, mut wrong, mut matches) = (site.open().await, Vec::new(), 0);
    for selection in queries.iter().map(|text| query(text)).chain(keys) {
        let expected = search(&archiver, "twins", selection.clone()).await;
        let found = search(&archiver, "tickets", selection.clone()).await;
        matches += found.len();
        wrong.extend((found != expected).then(|| format!("{selection:?}: {found:?}, not {expected:?}")));
    }
    assert!(wrong.is_empty() && matches > queries.len(), "{wrong:#?}");
}

async fn a_record_that_spans_row_groups_and_upload_parts_comes_back(site: Site) {
    site.helpdesk(3).await;
    site.execute("INSERT INTO comment SELECT 100 + n, 2, NULL, hex(randomblob(4000000)) FROM {numbers 3}").await;
    let bodies = "SELECT id, ticket_id, length(body), substr(body, -40) FROM comment ORDER BY id";
    let before = site.rows(bodies).await;
    site.configure(CLOSED_TICKETS);
    site.run().await;
    assert_eq!(site.read_parquet("comment", "count(*), max(length(body))", ""), ["9|8000000"]);
    assert_eq!(restore(&site.open().await, Selection::All).await, 3);
    assert_eq!(site.rows(bodies).await, before);
}
