use fastrand::Rng;
use rowvault_sdk::{Column, Comparison, Kind, Literal, Test, is_number, parse_time};

use super::*;

#[path = "../../../tests/fuzz.rs"]
mod fuzz;

fn table() -> Table {
    let columns = [
        ("a", Kind::Int),
        ("b", Kind::Int),
        ("cost", Kind::Decimal),
        ("state", Kind::Text),
        ("state_note", Kind::Text),
        ("active", Kind::Bool),
        ("at", Kind::Timestamp),
        ("due", Kind::Date),
        ("ORIGIN", Kind::Text),
        ("Mixed Case", Kind::Text),
        ("größe", Kind::Int),
    ];
    let loose = Column::new("seen", Kind::Text).loose();
    Table::new("t", columns.map(|(name, kind)| Column::new(name, kind)).into_iter().chain([loose]))
}

/// On a Wednesday.
fn parse(query: &str) -> Result<Condition, String> {
    Parser { table: &table(), now: parse_time("2020-05-13 10:20:30").unwrap(), strict: false }.parse(query)
}

fn show(condition: &Condition) -> String {
    let list = |parts: &[Condition], joint| format!("({})", parts.iter().map(show).collect::<Vec<_>>().join(joint));
    let literal = |literal: &Literal| match literal {
        Literal::Bool(truth) => truth.to_string(),
        Literal::Number(number) => number.clone(),
        Literal::Text(text) => format!("'{text}'"),
        Literal::Time(time) => time.to_string(),
    };
    match condition {
        Condition::All(parts) => list(parts, " & "),
        Condition::Any(parts) => list(parts, " | "),
        Condition::Not(inner) => format!("!{}", show(inner)),
        Condition::Test(column, Test::Compare(how, value)) => format!("{column} {how:?} {}", literal(value)),
        Condition::Test(column, Test::In(values)) => {
            format!("{column} In {}", values.iter().map(literal).collect::<Vec<_>>().join(","))
        }
        Condition::Test(column, Test::Contains(position, text)) => format!("{column} {position:?} '{text}'"),
        Condition::Test(column, Test::CompareColumn(how, other)) => format!("{column} {how:?} {other}"),
        Condition::Test(column, test) => format!("{column} {test:?}"),
    }
}

fn assert_reads(cases: &[(&str, &str)]) {
    for (query, expected) in cases {
        assert_eq!(parse(query).as_ref().map(show).as_deref(), Ok(*expected), "{query}");
    }
}

#[test]
fn or_binds_tighter_than_and_and_a_new_query_looser() {
    assert_reads(&[
        ("a=1^b=2^ORb=3", "(a Eq 1 & (b Eq 2 | b Eq 3))"),
        ("a=1^b=2^NQa=3^ORa=4", "((a Eq 1 & b Eq 2) | (a Eq 3 | a Eq 4))"),
        ("^a=1^EQ^ORDERBYDESCat^", "a Eq 1"),
        ("state=x^^y^a=1", "(state Eq 'x^y' & a Eq 1)"),
        ("a=1^ORIGIN=x^ORORIGIN=y", "(a Eq 1 & (ORIGIN Eq 'x' | ORIGIN Eq 'y'))"),
    ]);
}

#[test]
fn fields_are_found_by_the_schema() {
    assert_reads(&[
        ("state_noteINx", "state_note In 'x'"),
        ("STATE = a=b ", "state Eq 'a=b'"),
        ("ORIGININa", "ORIGIN In 'a'"),
        ("Mixed CaseLIKE50%_", "Mixed Case Anywhere '50%_'"),
        ("größe>=-1.5", "größe Ge -1.5"),
    ]);
}

#[test]
fn each_operator_gives_its_test() {
    assert_reads(&[
        ("state=^state=NULL^stateISEMPTY", "(state IsEmpty & state IsEmpty & state IsEmpty)"),
        ("state!=^stateISNOTEMPTY^aANYTHING", "(!state IsEmpty & !state IsEmpty & ())"),
        ("stateINa, b(,c", "state In 'a','b(','c'"),
        ("stateSTARTSWITHa^stateENDSWITHb", "(state Start 'a' & state End 'b')"),
        ("costBETWEEN1.50@2", "(cost Ge 1.50 & cost Le 2)"),
        ("active=TRUE^a=false", "(active Eq true & a Eq false)"),
        ("aGT_OR_EQUALS_FIELDb^atLT_FIELDdue^aSAMEASb", "(a Ge b & at Lt due & a Eq b)"),
        ("atONx@2020-01-01@2020-01-02", "(at Ge 2020-01-01T00:00:00Z & at Le 2020-01-02T00:00:00Z)"),
        ("atNOTONx@2020-01-01@2020-01-02", "(at Lt 2020-01-01T00:00:00Z | at Gt 2020-01-02T00:00:00Z)"),
        ("atRELATIVELT@dayofweek@ago@3", "at Lt 2020-05-10T10:20:30Z"),
        ("seenRELATIVEGE@quarter@ahead@1", "seen Ge 2020-08-13T10:20:30Z"),
        (
            "dueINjavascript:gs.dateGenerate('2020-01-01','start'),2020-01-03",
            "due In 2020-01-01T00:00:00Z,2020-01-03T00:00:00Z",
        ),
    ]);
}

#[test]
fn negations_leave_out_empty_fields_but_for_a_flag() {
    assert_reads(&[
        ("state!=x", "(!state IsEmpty & state Ne 'x')"),
        ("stateNOT LIKEx", "(!state IsEmpty & !state Anywhere 'x')"),
        ("aNOT IN1,2", "(!a IsEmpty & a Ne 1 & !a In 1,2)"),
        ("aNSAMEASb", "(!a IsEmpty & !b IsEmpty & a Ne b)"),
        ("active!=false", "active Ne false"),
        ("active!=true", "!active Eq true"),
    ]);
}

#[test]
fn date_functions_follow_the_calendar() {
    for (call, expected) in [
        ("minutesAgo(30)", "2020-05-13T09:50:30"),
        ("minutesAgoStart(1)", "2020-05-13T10:19:00"),
        ("hoursAgoEnd(2)", "2020-05-13T08:59:59.999999"),
        ("daysAgoStart(-1)", "2020-05-14T00:00:00"),
        ("monthsAgoEnd(3)", "2020-02-29T23:59:59.999999"),
        ("quartersAgoStart(2)", "2019-10-01T00:00:00"),
        ("yearsAgo(2)", "2018-05-13T10:20:30"),
        ("endOfYesterday()", "2020-05-12T23:59:59.999999"),
        ("beginningOfThisWeek()", "2020-05-11T00:00:00"),
        ("endOfLastWeek()", "2020-05-10T23:59:59.999999"),
        ("endOfThisQuarter()", "2020-06-30T23:59:59.999999"),
        ("beginningOfLastYear()", "2019-01-01T00:00:00"),
        ("dateGenerate('2016-03-01', '08:00:00')", "2016-03-01T08:00:00"),
    ] {
        assert_reads(&[(&format!("at<javascript:gs.{call}"), &format!("at Lt {expected}Z"))]);
    }
}

#[test]
fn a_bad_term_is_quoted_and_never_dropped() {
    for (term, expected) in [
        ("stat=x", "did you mean \"state\"?"),
        ("states=x", "no column \"states\""),
        ("ORstat=x", "no column \"stat\""),
        ("state.name=x", "dot-walking"),
        ("aSAMEASb.c", "dot-walking"),
        ("stateDYNAMICx", "unknown operator"),
        ("stateINSTANCEOFx", "unknown operator"),
        ("state<>x", "unknown operator"),
        ("state", "unknown operator"),
        ("ORDERBYa=1", "no column"),
        ("NQ", "a field is missing"),
        ("a=1e3", "not a number"),
        ("aIN1,,2", "a value is missing"),
        ("stateLIKE", "a value is missing"),
        ("aISEMPTYx", "takes no value"),
        ("active=yes", "not true or false"),
        ("at<2020-02-30", "not a date"),
        ("state=javascript:gs.getUserID()", "no script runs"),
        ("at<javascript:gs.daysAgo(1)+f()", "not a whole number"),
        ("at<javascript:gs.yearsAgo(99999)", "out of range"),
        ("aRELATIVELT@year@ago@1", "cannot be compared with a date"),
        ("costBETWEEN1", "low@high"),
    ] {
        let error = parse(&format!("b=1^{term}")).unwrap_err();
        assert!(error.contains(&format!("\"{term}\"")) && error.contains(expected), "{error}");
    }
    for query in ["", " ", "^", "^EQ", "ORDERBYa", "^ORa=1", "NQa=1", "a=1^ ^b=1", &"a=1^".repeat(501)] {
        assert!(parse(query).is_err(), "{query}");
    }
}

#[test]
fn any_input_gives_an_error_or_a_sound_condition() {
    fn is_sound(condition: &Condition, table: &Table) -> bool {
        let reads = |value: &Literal| !matches!(value, Literal::Number(number) if !is_number(number));
        match condition {
            Condition::All(parts) | Condition::Any(parts) => parts.iter().all(|part| is_sound(part, table)),
            Condition::Not(inner) => is_sound(inner, table),
            Condition::Test(column, _) if !table.columns.iter().any(|known| known.name == *column) => false,
            Condition::Test(_, Test::Compare(_, value)) => reads(value),
            Condition::Test(_, Test::In(values)) => !values.is_empty() && values.iter().all(reads),
            Condition::Test(..) => true,
        }
    }
    let table = table();
    let joints = ["^", "^OR", "^NQ", "^^", "^EQ^", "^ORDERBY", ""];
    let values = "1|-2.5|true|x|é|İ|NULL|@|,|(|)|'|.| |2020-01-01|9999-12-31|@year@ago@|2147483647|javascript:gs.|daysAgoEnd(|endOfToday()|dateGenerate(|b";
    let values: Vec<_> = values.split('|').collect();
    fuzz::both_ways(2000, |random| {
        let mut query = String::new();
        for _ in 0..random.usize(1..3) {
            query += &random.choice(&table.columns).unwrap().name;
            query += random.choice(operator::SPELLINGS).unwrap().0;
            (0..random.usize(..4)).for_each(|_| query += random.choice(&values).unwrap());
            query += random.choice(joints).unwrap();
        }
        let query = fuzz::mangle(random, &query);
        let parsed = fuzz::bounded(query.len(), || parse(&query));
        parsed.map(|condition| assert!(is_sound(&condition, &table), "{query}")).is_ok()
    });
}

#[test]
fn any_date_function_gives_an_error_or_a_time() {
    let counts = [0, 1, -1, 7979, -7979, -7980, 12_020, 4_000_000, i32::MAX, i32::MIN];
    fuzz::both_ways(500, |random| {
        let unit = random.choice(["minutes", "hours", "days", "months", "quarters", "years"]).unwrap();
        let (edge, count) = (random.choice(["", "Start", "End"]).unwrap(), random.choice(counts).unwrap());
        let call = format!("javascript:gs.{unit}Ago{edge}({})", count.saturating_add(random.i32(-2..=2)));
        let query = format!("at<{}", fuzz::mangle(random, &call));
        fuzz::bounded(query.len(), || parse(&query)).is_ok()
    });
}

#[test]
fn a_condition_that_is_written_as_a_query_is_read_back() {
    fn term(random: &mut Rng) -> (String, Condition) {
        let (sign, how) =
            random.choice([("=", Comparison::Eq), ("<", Comparison::Lt), (">=", Comparison::Ge)]).unwrap();
        let (column, spelled, literal) = match random.u8(..3) {
            0 => {
                let number = random.i64(..);
                ("größe", number.to_string(), number.into())
            }
            1 => {
                let time = Timestamp::from_second(random.i64(-30_000_000_000..200_000_000_000)).unwrap();
                ("at", time.strftime("%Y-%m-%d %H:%M:%S").to_string(), time.into())
            }
            _ => {
                let pieces = ["^", "^OR", "^NQ", "^EQ", "=", ",", "@", " ", "'", "é", "a=1", "NULL", "\n"];
                let inner: String = (0..random.usize(..5)).map(|_| random.choice(pieces).unwrap()).collect();
                let text = format!("x{inner}{}", random.choice(["x", "^"]).unwrap());
                (
                    random.choice(["state", "ORIGIN", "Mixed Case"]).unwrap(),
                    text.replace('^', "^^"),
                    Literal::Text(text),
                )
            }
        };
        (format!("{column}{sign}{spelled}"), Condition::compare(column, how, literal))
    }
    fn joined(random: &mut Rng, joints: &[&str]) -> (String, Condition) {
        let [joint, inner @ ..] = joints else { return term(random) };
        let (texts, parts): (Vec<_>, Vec<_>) = (0..random.usize(1..4)).map(|_| joined(random, inner)).unzip();
        (texts.join(joint), if *joint == "^" { Condition::all(parts) } else { Condition::any(parts) })
    }
    fuzz::cases(100, |random| {
        let (query, condition) = joined(random, &["^NQ", "^", "^OR"]);
        assert_eq!(parse(&query), Ok(condition), "{query}");
    });
}

#[test]
fn the_longest_queries_take_memory_in_step_with_their_length() {
    let pieces = [("", "^ "), ("", "^^"), ("aIN", "1,"), ("stateIN", "x,"), ("aBETWEEN", "@"), ("a", " "), ("", "é")];
    for (start, piece) in pieces {
        let query = format!("{start}{}1", piece.repeat((MAX_BYTES - 20) / piece.len()));
        fuzz::bounded(query.len(), || parse(&query)).ok();
    }
}
