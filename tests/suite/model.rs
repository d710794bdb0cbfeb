//! Any order of operations and crashes leaves each record where a simple model says it is.

use std::collections::BTreeMap;

use fastrand::Rng;
use rowvault::{Archiver, AuditFilter, Erasure, Selection};

use crate::support::*;

suite!(every_store: operations_and_crashes_agree_with_the_model);

const TICKETS: i64 = 40;

/// Every third ticket is past its retention. The asset `n` points at the ticket `n`.
const SCHEMA: &str = "
    UPDATE ticket SET closed_at = '2001-01-01 00:00:00' WHERE id % 3 = 0;
    CREATE TABLE asset (id INTEGER PRIMARY KEY, ticket_id INTEGER,
        FOREIGN KEY (ticket_id) REFERENCES ticket (id) ON DELETE SET NULL);
    INSERT INTO asset SELECT id, id FROM ticket";

const SETTINGS: &str = r#"
retention = { for = "20y", from = "closed_at" }
rearchive_after = "1ms"
[properties]
glide.db.archive.chunk_size = 2
"#;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Live,
    Archived,
    Destroyed,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Archive,
    /// The tickets from the first id to the second.
    Restore(i64, i64),
    Erase(i64, i64),
    Destroy,
}

struct Model {
    places: BTreeMap<i64, Place>,
    /// Each with the first and last ticket that it covers.
    holds: Vec<(String, i64, i64)>,
}

impl Model {
    fn after(&self, step: Step, id: i64) -> Place {
        let held = self.holds.iter().any(|&(_, first, last)| (first..=last).contains(&id));
        match (step, self.places[&id]) {
            (Step::Restore(first, last), Place::Archived) if (first..=last).contains(&id) => Place::Live,
            (_, place) if held => place,
            (Step::Archive, Place::Live) => Place::Archived,
            (Step::Erase(first, last), Place::Archived) if (first..=last).contains(&id) => Place::Destroyed,
            (Step::Destroy, Place::Archived) if id % 3 == 0 => Place::Destroyed,
            (_, place) => place,
        }
    }

    fn ids(&self, place: Place) -> Vec<i64> {
        self.places.iter().filter(|(_, actual)| **actual == place).map(|(id, _)| *id).collect()
    }
}

fn between(first: i64, last: i64) -> String {
    format!("idBETWEEN{first}@{last}")
}

async fn operations_and_crashes_agree_with_the_model(site: Site) {
    let mut rng = Rng::with_seed(site.database.pick(1, 2, 3));
    site.helpdesk(TICKETS).await;
    site.execute(SCHEMA).await;
    site.configure(&format!("{CLOSED_TICKETS}{SETTINGS}"));
    let (original, archiver) = (site.dump().await, site.open().await);
    let mut model = Model { places: (1..=TICKETS).map(|id| (id, Place::Live)).collect(), holds: Vec::new() };

    for turn in 0..40 {
        let first = rng.i64(1..=TICKETS);
        let step = match rng.u8(..12) {
            0..3 => Step::Archive,
            3..6 => Step::Restore(first - 10, first + 10),
            6 | 7 => Step::Erase(first, first + 2),
            8 if turn > 15 => Step::Destroy,
            9 if !model.holds.is_empty() => {
                let (name, ..) = model.holds.swap_remove(rng.usize(..model.holds.len()));
                archiver.release_hold(&name, None).await.unwrap();
                continue;
            }
            _ => {
                let (name, last) = (format!("turn {turn}"), first + 3);
                match rng.bool() {
                    true => archiver.hold(&name, "ticket", by_query(&between(first, last))).await,
                    false => archiver.hold(&name, "comment", by_query(&between(2 * first, 2 * last))).await,
                };
                model.holds.push((name, first, last));
                continue;
            }
        };
        let target: BTreeMap<i64, Place> = (1..=TICKETS).map(|id| (id, model.after(step, id))).collect();
        let moves = target.iter().filter(|(id, place)| model.places[id] != **place).count() as u64;
        let crashes = moves > 2 && rng.bool();
        println!("turn {turn}: {step:?} moves {moves}, crashes: {crashes}, holds: {:?}", model.holds);

        if crashes {
            crash_in(&site, &archiver, step).await;
            for (id, place) in observe(&site).await {
                assert!([model.places[&id], target[&id]].contains(&place), "ticket {id} is {place:?}");
                model.places.insert(id, place);
            }
        } else {
            assert_eq!(perform(&archiver, step).await, moves);
            model.places = target;
        }
        assert_agrees(&site, &archiver, &model).await;
    }

    archiver.restored("tickets", Selection::All).await;
    let destroyed = model.ids(Place::Destroyed);
    assert!(!destroyed.is_empty() && destroyed.len() < TICKETS as usize);
    let dump = site.dump().await;
    assert_eq!(dump.len(), original.len() - 3 * destroyed.len());
    let altered = dump.iter().filter(|row| !original.contains(row));
    assert_eq!(altered.count(), destroyed.len(), "only the assets of destroyed tickets differ");
}

async fn perform(archiver: &Archiver, step: Step) -> u64 {
    match step {
        Step::Archive => archiver.archive_by("tickets").await,
        Step::Restore(first, last) => archiver.restored("tickets", by_query(&between(first, last))).await,
        Step::Erase(first, last) => {
            let request = Erasure { table: Some("ticket".to_owned()), ..erasure(by_query(&between(first, last))) };
            completed(archiver.erased(request).await.report)
        }
        Step::Destroy => completed(archiver.destroy_due().await),
    }
    .moved
}

/// Kills the command once it has committed something.
async fn crash_in(site: &Site, archiver: &Archiver, step: Step) {
    let logged = async || archiver.log(&AuditFilter::default(), 100_000).await.unwrap().len();
    let before = logged().await;
    let process = match step {
        Step::Archive => site.spawn(&["run"]),
        Step::Restore(first, last) => site.spawn(&["restore", "tickets", "--query", &between(first, last)]),
        Step::Erase(first, last) => site.spawn(&["erase", "tickets", "--query", &between(first, last), "--yes"]),
        Step::Destroy => site.spawn(&["destroy", "--yes"]),
    };
    until("the command commits", async || logged().await > before).await;
    process.kill();
    // Placing a hold waits for a commit that the server may still be working on.
    archiver.hold("barrier", "ticket", by_key(0)).await;
    archiver.release_hold("barrier", None).await.unwrap();
    // Any command that writes finishes what a store had under way.
    archiver.restored("tickets", by_query("id=0")).await;
}

async fn observe(site: &Site) -> BTreeMap<i64, Place> {
    let mut places: BTreeMap<_, _> = (1..=TICKETS).map(|id| (id, Place::Destroyed)).collect();
    places.extend(site.archived_ids("ticket").await.into_iter().map(|id| (id, Place::Archived)));
    places.extend(site.live_ids("ticket").await.into_iter().map(|id| (id, Place::Live)));
    places
}

async fn assert_agrees(site: &Site, archiver: &Archiver, model: &Model) {
    let (live, archived) = (model.ids(Place::Live), model.ids(Place::Archived));
    let comments = |tickets: &[i64]| tickets.iter().flat_map(|id| [2 * id - 1, 2 * id]).collect::<Vec<_>>();
    assert_eq!(site.live_ids("ticket").await, live);
    assert_eq!(site.live_ids("comment").await, comments(&live));
    assert_eq!(site.archived_ids("ticket").await, archived);
    assert_eq!(site.archived_ids("comment").await, comments(&archived));
    assert_eq!(site.ints("SELECT id FROM asset WHERE ticket_id = id ORDER BY id").await, live);
    archiver.assert_verified().await;
    let status = archiver.status().await.unwrap().rules.remove(0);
    assert_eq!((status.archived, status.destroyed), (archived.len() as u64, model.ids(Place::Destroyed).len() as u64));
}
