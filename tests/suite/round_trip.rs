//! Whatever the schema, relations and values, archiving and restoring leaves the database as it was.

use fastrand::Rng;
use rowvault::Selection;

use crate::support::*;

suite!(every_store: random_schemas_come_back_as_they_were);

async fn random_schemas_come_back_as_they_were(site: Site) {
    let seeds = std::env::var("ROWVAULT_TEST_SEEDS").map_or(8, |seeds| seeds.parse().unwrap());
    site.execute(site.database.type_setup()).await;
    let (mut moved, mut links) = (0, 0);
    for seed in 0..seeds {
        let mut rng = Rng::with_seed(seed);
        let schema = Schema::random(&mut rng, site.database, seed);
        site.execute(&schema.sql).await;
        site.configure(&schema.toml);
        let story = format!("seed {seed}\n{}\n{}", schema.sql, schema.toml);
        // The test runner shows this only on a failure.
        println!("{story}");
        let (before, archiver) = (site.dump().await, site.open().await);
        let (root, rule) = (&schema.tables[0].name, format!("seed-{seed}"));
        let old = site.ints(&format!("SELECT id FROM {root} WHERE old = 1 ORDER BY id")).await;

        let archived = archiver.archive_by(&rule).await;
        assert_eq!(site.archived_ids(root).await, old);
        assert_eq!(before.len() - site.dump().await.len(), archived.rows.values().sum::<u64>() as usize);
        archiver.assert_verified().await;

        let restored = archiver.restored(&rule, Selection::All).await;
        assert_eq!(site.dump().await, before, "seed {seed}");
        assert_eq!((restored.moved, &restored.rows), (archived.moved, &archived.rows));
        assert_eq!(archiver.verify().await.unwrap().rows, 0);

        moved += archived.rows.values().sum::<u64>();
        links += archived.links.values().sum::<u64>();
        for table in schema.tables.iter().rev() {
            site.execute(&format!("DROP TABLE {}", table.name)).await;
        }
    }
    assert!(moved > 10 * seeds && links > 0, "the schemas are too tame: {moved} rows and {links} links");
}

#[derive(Default)]
struct Schema {
    tables: Vec<Table>,
    sql: String,
    toml: String,
}

struct Table {
    name: String,
    key: Key,
    rows: usize,
    /// Whether its rows leave with their parents.
    moves: bool,
}

/// Row `n` has the `id` `n`, and a key that is made from that.
#[derive(Clone, Copy, PartialEq)]
enum Key {
    Id,
    Text,
    Composite,
    None,
}

impl Key {
    fn columns(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Id => &[("id", "INTEGER")],
            Self::Text => &[("code", "VARCHAR(20)")],
            Self::Composite => &[("code", "VARCHAR(20)"), ("id", "INTEGER")],
            Self::None => &[],
        }
    }

    fn names(self, prefix: &str) -> Vec<String> {
        self.columns().iter().map(|(name, _)| format!("{prefix}{name}")).collect()
    }

    fn values(self, row: Option<usize>) -> impl Iterator<Item = String> {
        self.columns().iter().map(move |(name, _)| match (row, *name) {
            (None, _) => "NULL".to_owned(),
            (Some(row), "id") => row.to_string(),
            (Some(row), _) => format!("'k,''{row}'"),
        })
    }
}

impl Schema {
    fn random(rng: &mut Rng, database: Database, seed: u64) -> Self {
        let (mut schema, mut related) = (Self::default(), Vec::new());
        for n in 0..rng.usize(2..=5) {
            schema.add_table(rng, database, format!("s{seed}_t{n}"), &mut related);
        }
        schema.toml = format!(
            "[properties]\nglide.db.archive.chunk_size = {}\n[rules.seed-{seed}]\ntable = '{}'\nwhere = 'old = 1'\nrelated = [{}]",
            rng.choice([2, 3, 100]).unwrap(),
            schema.tables[0].name,
            related.join(",\n")
        );
        schema
    }

    fn add_table(&mut self, rng: &mut Rng, database: Database, name: String, related: &mut Vec<String>) {
        let is_root = self.tables.is_empty();
        let key = [Key::Id, Key::Text, Key::Composite, Key::None][rng.usize(..if is_root { 3 } else { 4 })];
        let count = rng.usize(4..14);
        let mut columns = vec!["id INTEGER NOT NULL, code VARCHAR(20) NOT NULL, old INTEGER".to_owned()];
        let mut rows: Vec<Vec<String>> = (0..count)
            .map(|row| vec![row.to_string(), format!("'k,''{row}'"), u8::from(rng.u8(..4) > 0).to_string()])
            .collect();
        for n in 0..rng.usize(1..8) {
            let (sql_type, values) = rng.choice(database.column_types()).unwrap();
            columns.push(format!("c{n} {sql_type}"));
            rows.iter_mut().for_each(|row| {
                row.push(rng.choice(*values).filter(|_| rng.u8(..5) > 0).unwrap_or(&"NULL").to_string())
            });
        }

        // One link decides what becomes of a row. A second makes a diamond, or is cleared.
        let (mut constraints, mut moves) = (Vec::new(), is_root);
        let parents: Vec<&Table> = self.tables.iter().filter(|table| table.moves && table.key != Key::None).collect();
        for n in 0..if is_root { 0 } else { 1 + usize::from(rng.u8(..3) == 0) } {
            let (parent, prefix) = (rng.choice(&parents).unwrap(), format!("link{n}_"));
            let (link, references) = (parent.key.names(&prefix), parent.key.names(""));
            columns.extend(parent.key.columns().iter().map(|(name, sql_type)| format!("{prefix}{name} {sql_type}")));
            for row in &mut rows {
                row.extend(parent.key.values(Some(rng.usize(..parent.rows)).filter(|_| rng.u8(..6) > 0)));
            }
            let archives = rng.u8(..3) > 0;
            moves |= archives;
            let foreign_key =
                format!("FOREIGN KEY ({}) REFERENCES {} ({})", link.join(", "), parent.name, references.join(", "));
            let entry = format!(
                "{{ table = '{name}', column = {link:?}, parent = '{}', action = '{}' }}",
                parent.name,
                if archives { "archive" } else { "clear" }
            );
            match rng.u8(..3) {
                0 => constraints
                    .push(format!("{foreign_key} ON DELETE {}", if archives { "CASCADE" } else { "SET NULL" })),
                declared => {
                    constraints.extend((declared == 1).then_some(foreign_key));
                    related.push(entry);
                }
            }
        }
        constraints.extend((key != Key::None).then(|| format!("PRIMARY KEY ({})", key.names("").join(", "))));

        let options =
            if database == Database::Sqlite && key != Key::None && rng.bool() { " WITHOUT ROWID" } else { "" };
        let rows: Vec<String> = rows.iter().map(|row| format!("({})", row.join(", "))).collect();
        self.sql += &format!("CREATE TABLE {name} ({}){options};\n", [columns, constraints].concat().join(", "));
        self.sql += &format!("INSERT INTO {name} VALUES {};\n", rows.join(", "));
        self.tables.push(Table { name, key, rows: count, moves });
    }
}
