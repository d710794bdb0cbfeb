//! Whatever a plugin answers is refused, or stays within what it was given.

use fastrand::Rng;

use super::batch::verdicts;
use super::plan::View;
use super::spelling::respell;
use super::*;
use crate::fuzz::{both_ways, bounded, cases, mangle};
use crate::model::{Column, Kind, Literal, Test, Value};

const COLUMNS: [(&str, Kind, &str); 8] = [
    ("id", Kind::Int, "integer"),
    ("name", Kind::Text, "text"),
    ("at", Kind::Timestamp, "timestamp"),
    ("any", Kind::Other, ""),
    ("token", Kind::Other, "uuid"),
    ("address", Kind::Other, "inet"),
    ("card", Kind::Other, "macaddr"),
    ("secret", Kind::Text, "text"),
];

fn table(name: &str) -> Table {
    let column = |(name, kind, sql_type): (&str, Kind, &str)| Column {
        name: name.into(),
        kind,
        sql_type: sql_type.into(),
        archive_type: sql_type.into(),
        loose: sql_type.is_empty(),
        ..Column::default()
    };
    Table::new(TableName::new(name), COLUMNS.map(column).into())
}

/// Of `ticket` and `comment`, all but the column `secret`.
fn view() -> View {
    let (ticket, comment) = (table("ticket"), table("comment"));
    let context = Context {
        rule: "old",
        table: &ticket,
        related: &[&comment],
        now: Timestamp::UNIX_EPOCH,
        purpose: Purpose::Run,
    };
    let names = COLUMNS.iter().map(|column| column.0).filter(|name| *name != "secret");
    View::new(&context, Some(&names.flat_map(|name| [name.to_owned(), format!("comment.{name}")]).collect::<Vec<_>>()))
}

/// Mostly below `end`.
fn index(random: &mut Rng, end: usize) -> u32 {
    match random.u8(..20) {
        0 => random.choice([end as u32, u32::MAX, 1 << 31]).unwrap(),
        _ => random.u32(..end.max(1) as u32),
    }
}

fn several<T>(random: &mut Rng, most: usize, mut make: impl FnMut(&mut Rng) -> T) -> Vec<T> {
    (0..random.usize(..=most)).map(|_| make(random)).collect()
}

fn column(random: &mut Rng) -> String {
    COLUMNS.get(index(random, COLUMNS.len()) as usize).map_or("\u{1b}[2J", |column| column.0).to_owned()
}

fn text(random: &mut Rng) -> String {
    let texts = ["", "-12.5", "1; --", "a\nb", "::1/64", "08:00:2b:01:02:03", "{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}"];
    let text = random.choice(texts).unwrap();
    mangle(random, text)
}

fn literal(random: &mut Rng) -> wire::Literal {
    match random.u8(..5) {
        0 => wire::Literal::Boolean(random.bool()),
        1 => wire::Literal::Number(text(random)),
        2 => wire::Literal::Time(random.i64(..) >> random.u8(..16)),
        _ => wire::Literal::Text(text(random)),
    }
}

fn node(random: &mut Rng) -> wire::Node {
    let how = random.choice([wire::Comparison::Eq, wire::Comparison::Lt]).unwrap();
    let test = match random.u8(..9) {
        0 => return wire::Node::All(index(random, 3)),
        1 => return wire::Node::Any(index(random, 3)),
        2 => return wire::Node::Not,
        3 => random.choice([wire::Test::IsNull, wire::Test::IsEmpty, wire::Test::IsTime]).unwrap(),
        4 => wire::Test::OneOf(several(random, 3, literal)),
        5 => wire::Test::Contains((wire::Position::Start, text(random))),
        6 => wire::Test::CompareColumn((how, column(random))),
        _ => wire::Test::Compare((how, literal(random))),
    };
    wire::Node::Test((column(random), test))
}

#[track_caller]
fn assert_printable(message: &str) {
    assert!(message.len() < 4096 && !message.contains(char::is_control), "{message:?}");
}

/// Numbers and texts go into SQL.
fn is_sound(condition: &Condition) -> bool {
    let is_safe = |literal: &Literal| match literal {
        Literal::Number(number) => number.parse::<f64>().is_ok() && !number.contains(char::is_alphabetic),
        Literal::Text(text) => !text.contains('\0'),
        other => !matches!(other, Literal::Key(_)),
    };
    match condition {
        Condition::All(parts) | Condition::Any(parts) => parts.iter().all(is_sound),
        Condition::Not(inner) => is_sound(inner),
        Condition::Test { test: Test::Compare(_, literal), .. } => is_safe(literal),
        Condition::Test { test: Test::In(literals), .. } => !literals.is_empty() && literals.iter().all(is_safe),
        Condition::Test { .. } => true,
    }
}

#[test]
fn any_condition_is_refused_or_is_sound_and_can_be_stored() {
    let view = view();
    both_ways(2000, |random| {
        let mut nodes = several(random, 3, node);
        nodes.extend(random.bool().then_some(wire::Node::Any(nodes.len() as u32)));
        let read = bounded(format!("{nodes:?}").len(), || {
            let mut condition = condition::read(nodes, &view.table)?;
            respell(&mut condition, &view.table).map(|()| condition)
        });
        let Ok(condition) = read.inspect_err(|refusal| assert_printable(refusal)) else { return false };
        assert!(is_sound(&condition), "{condition:?}");
        assert!(condition.columns().iter().all(|name| view.table.column(name).is_some()), "{condition:?}");
        // A hold keeps its condition as JSON.
        assert_eq!(serde_json::from_value::<Condition>(serde_json::json!(condition)).unwrap(), condition);
        true
    });
}

#[test]
fn any_tree_is_read_back_from_postfix_unless_it_is_too_deep() {
    fn write(random: &mut Rng, depth: usize, nodes: &mut Vec<wire::Node>) -> Condition {
        if depth == 1 {
            let name = random.choice(["id", "name", "at"]).unwrap();
            nodes.push(wire::Node::Test((name.into(), wire::Test::IsNull)));
            return Condition::test(name, Test::IsNull);
        }
        let (joint, deepest) = (random.u8(..3), write(random, depth - 1, nodes));
        if joint == 0 {
            nodes.push(wire::Node::Not);
            return deepest.negate();
        }
        let parts = [vec![deepest], several(random, 2, |random| write(random, 1, nodes))].concat();
        nodes.push(if joint == 1 { wire::Node::All } else { wire::Node::Any }(parts.len() as u32));
        if joint == 1 { Condition::all(parts) } else { Condition::any(parts) }
    }
    let view = view();
    cases(200, |random| {
        let (depth, mut nodes) = (random.usize(1..24), Vec::new());
        let tree = write(random, depth, &mut nodes);
        assert_eq!(condition::read(nodes, &view.table).ok(), (depth <= 16).then_some(tree));
    });
}

#[test]
fn any_plan_is_refused_or_reaches_only_what_was_offered() {
    let view = view();
    both_ways(2000, |random| {
        let access = several(random, 2, |random| {
            let table = random.choice(["ticket", "ticket", "comment", "payroll\n"]).unwrap().to_owned();
            let reads = several(random, 2, column);
            let changes = if random.bool() { reads.clone() } else { several(random, 1, column) };
            wire::Access { table, reads, changes }
        });
        let stage = random.choice(Stage::ALL).unwrap();
        let checked = bounded(format!("{access:?}").len(), || view.check_access(&access, stage));
        let Ok((reads, changes)) = checked.inspect_err(|refusal| assert_printable(refusal)) else { return false };
        assert_eq!(reads[0].table.name, "ticket");
        for Columns { table, names } in reads.iter().chain(&changes) {
            assert!(["ticket", "comment"].contains(&&*table.name), "{access:?}");
            assert!(names.iter().all(|name| view.table.column(name).is_some()), "{access:?}");
        }
        assert!(stage == Stage::Archive || changes.is_empty());
        true
    });
}

#[test]
fn any_answer_is_refused_or_changes_only_declared_columns_of_records_that_proceed() {
    let access = ["ticket", "comment"].map(|table| wire::Access {
        table: table.into(),
        reads: vec!["name".into(), "id".into()],
        changes: vec!["name".into()],
    });
    both_ways(2000, |random| {
        let records = random.u32(1..5);
        let mut owners = [Vec::from_iter(0..records), several(random, 6, |random| random.u32(..records))];
        owners[1].sort_unstable();
        let part = |owners: &Vec<u32>| Part { rows: vec![vec![Value::Null; 2]; owners.len()], owners: owners.clone() };
        let batch =
            Batch { ids: (0..records.into()).collect(), since: Vec::new(), parts: owners.iter().map(part).collect() };
        let batch = batch.into_wire(&access).unwrap();

        let objections = several(random, 2, |random| {
            let reason = text(random).repeat(random.choice([1, 1, 1000]).unwrap());
            random.choice([wire::Objection::Keep, wire::Objection::Unreadable, wire::Objection::Fail]).unwrap()(reason)
        });
        let length = if random.u8(..10) == 0 { random.u32(..6) } else { records };
        let numbers: Vec<u32> = (0..length).map(|_| index(random, objections.len() + 1)).collect();
        let changes = several(random, 2, |random| wire::Change {
            part: index(random, 2),
            row: index(random, 3),
            column: index(random, 1),
            value: wire::Value::Int(7),
        });
        let (asked, stage) = (changes.len(), random.choice([Stage::Archive, Stage::Archive, Stage::Select]).unwrap());
        let answer = wire::Answer { verdicts: numbers.clone(), objections, changes };

        let Ok(verdicts) = bounded(0, || verdicts(answer, &batch, &access, stage)) else { return false };
        assert_eq!((verdicts.len(), numbers.len()), (records as usize, records as usize));
        let mut made = 0;
        for (record, verdict) in verdicts.iter().enumerate() {
            assert_eq!(matches!(verdict, Verdict::Proceed(_)), numbers[record] == 0);
            match verdict {
                Verdict::Keep { reason, .. } | Verdict::Fail(reason) => assert_printable(reason),
                Verdict::Proceed(changes) => {
                    let is_own = |change: &Change| owners[change.part][change.row] as usize == record;
                    assert!(changes.iter().all(|change| is_own(change) && change.column == 0), "{changes:?}");
                    made += changes.len();
                }
            }
        }
        assert!(made == asked && (made == 0 || stage == Stage::Archive));
        true
    });
}
