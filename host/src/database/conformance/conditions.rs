//! A condition means the same everywhere.

use super::*;
use crate::model::{Comparison::*, Condition, Literal, Position, Test};

async fn sample(fixture: &Fixture) -> Result<Table> {
    let time = if fixture.backend == Backend::MySql { "DATETIME(6)" } else { "TIMESTAMP" };
    let script = format!(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, s VARCHAR(30), r VARCHAR(30), n DECIMAL(10,2), b BOOLEAN, w {time}, d DATE);
        INSERT INTO t VALUES (1, 'Größe', 'GRÖßE', 1.5, true, '2020-05-05 06:00:00', '2020-05-05'),
            (2, '50%_off', 'a', -2, false, '2020-05-05 18:00:00.5', '2020-05-06'),
            (3, '', 'Ä', 10, NULL, NULL, '2019-01-01'), (4, NULL, NULL, NULL, NULL, NULL, NULL),
            (5, 'grosse ', 'GROSSE', 0, true, '2021-01-01 00:00:00', '2021-01-01')"
    );
    fixture.run(&script).await?;
    fixture.table("t").await
}

pub async fn each_test_picks_the_same_rows(fixture: &Fixture) -> Result<()> {
    let table = sample(fixture).await?;
    let (text, number) = (|t: &str| Literal::Text(t.into()), |n: &str| Literal::Number(n.into()));
    let (noon, key) = (Literal::Time("2020-05-05T12:00:00Z".parse()?), |k: &str| Literal::Key(k.into()));
    let cases: Vec<(&str, Test, &[i64])> = vec![
        ("s", Test::IsNull, &[4]),
        ("s", Test::IsEmpty, &[3, 4]),
        ("n", Test::IsEmpty, &[4]),
        ("w", Test::IsTime, &[1, 2, 5]),
        ("s", Test::Compare(Eq, text("GRÖßE")), &[1]),
        ("s", Test::Compare(Eq, text("grosse")), &[]),
        ("r", Test::Compare(Ne, text("ä")), &[1, 2, 5]),
        ("r", Test::Compare(Gt, text("à")), &[3]),
        ("id", Test::Compare(Eq, text("2")), &[2]),
        ("r", Test::In(vec![text("ä"), text("A")]), &[2, 3]),
        ("s", Test::Contains(Position::Anywhere, "%_".into()), &[2]),
        ("r", Test::Contains(Position::Start, "grö".into()), &[1]),
        ("r", Test::Contains(Position::End, "e".into()), &[1, 5]),
        ("n", Test::Compare(Ge, number("1.50")), &[1, 3]),
        ("id", Test::Compare(Lt, number("2.5")), &[1, 2]),
        ("n", Test::In(vec![number("-2"), number("1.5")]), &[1, 2]),
        ("n", Test::In(vec![]), &[]),
        ("b", Test::Compare(Eq, Literal::Bool(true)), &[1, 5]),
        ("n", Test::CompareColumn(Gt, "id".into()), &[1, 3]),
        ("s", Test::CompareColumn(Eq, "r".into()), &[1]),
        ("w", Test::CompareColumn(Gt, "d".into()), &[1]),
        ("w", Test::Compare(Lt, noon.clone()), &[1]),
        ("d", Test::Compare(Lt, noon), &[1, 3]),
        ("id", Test::Compare(Eq, key("2")), &[2]),
        ("id", Test::Compare(Eq, key("2 or so")), &[]),
        ("s", Test::Compare(Eq, key("50%_off")), &[2]),
    ];
    for (column, test, expected) in cases {
        let condition = Condition::test(column, test);
        assert_eq!(
            fixture.ids(&table, fixture.dialect().condition(&table, &condition)?).await?,
            expected,
            "{condition:?}"
        );
        let (not, rest) = (condition.negate(), (1..=5).filter(|id| !expected.contains(id)).collect::<Vec<_>>());
        assert_eq!(fixture.ids(&table, fixture.dialect().condition(&table, &not)?).await?, rest, "{not:?}");
    }
    Ok(())
}

pub async fn huge_conditions_run_and_unsuited_ones_are_refused(fixture: &Fixture) -> Result<()> {
    let table = sample(fixture).await?;
    let render = |condition: &Condition| fixture.dialect().condition(&table, condition);
    let numbers = |count| (4..count).map(|n: i64| Literal::Number(n.to_string()));
    let long = Condition::test("id", Test::In(numbers(70_000).collect()));
    let wide = Condition::any(numbers(2_000).map(|n| Condition::test("id", Test::Compare(Eq, n))));
    let nest = |depth| {
        let start = Condition::test("id", Test::In(numbers(6).collect()));
        (0..depth).fold(start, |inner, _| Condition::Not(Box::new(inner)))
    };
    for condition in [long, wide, nest(100)] {
        assert_eq!(fixture.ids(&table, render(&condition)?).await?, [4, 5]);
    }
    let injected = Condition::test("id", Test::Compare(Eq, Literal::Number("1 OR 1".into())));
    for condition in [nest(300), injected, Condition::test("id", Test::IsTime), Condition::test("z", Test::IsNull)] {
        assert_eq!(kind(render(&condition)), Some(ErrorKind::Config));
    }
    Ok(())
}

pub async fn an_operators_where_may_look_like_parameters(fixture: &Fixture) -> Result<()> {
    let table = sample(fixture).await?;
    let own = Sql::from_operator("t.s <> '? $1 :a' /* ? $2 */ OR id = 4 -- why? $3");
    assert_eq!(fixture.ids(&table, sql![own, " AND id > ", Value::Int(2)]).await?, [3, 4, 5]);
    Ok(())
}
