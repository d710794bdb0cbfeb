//! The state folder under damage and company. Two ledgers on one folder exclude each other as two processes do.

use std::fs;
use std::path::{Path, PathBuf};

use futures_util::FutureExt;
use tempfile::tempdir;

use super::SledLedger;
use crate::ledger::conformance::{self, begin, end, key, queue, report, start, terms};
use crate::ledger::{Chunk, ChunkState, Ledger, NewChunk};
use crate::model::{Operation, Stop};

/// Folders come before what they hold.
fn paths(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| [vec![path.clone()], paths(&path)].concat()).collect()
}

fn on_disk(folder: &Path, text: &str) -> bool {
    paths(folder).iter().any(|path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).contains(text))
}

/// A whole run of one chunk, by a process of its own.
async fn run_once(state: &Path, id: &str) {
    let ledger = SledLedger::new(state, 2);
    let run = begin(&ledger, id).await;
    let _seat = ledger.take_seat().await.unwrap();
    let chunk = start(&ledger, id, "a", key(format!("key-of-{id}"))).await;
    assert!(ledger.finish_if_latest(&Chunk { state: ChunkState::Done, ..chunk }).await.unwrap());
    end(&ledger, run).await;
}

async fn run_ids(state: &Path) -> Vec<String> {
    SledLedger::new(state, 1).runs().await.unwrap().into_iter().map(|report| report.run).collect()
}

#[tokio::test]
async fn it_conforms_as_owner_as_guest_and_with_no_usable_folder() {
    conformance::check(&SledLedger::new(tempdir().unwrap().path(), 2)).await;

    let state = tempdir().unwrap();
    let owner = SledLedger::new(state.path(), 2);
    owner.begin_run(&report("owner", Operation::Restore, &[]), &terms(true)).await.unwrap();
    conformance::check(&SledLedger::new(state.path(), 2)).await;

    let file = state.path().join("a file");
    fs::write(&file, "the user's").unwrap();
    conformance::check(&SledLedger::new(&file, 2)).await;
    assert_eq!(fs::read(file).unwrap(), b"the user's");
}

#[tokio::test]
async fn reading_and_forgetting_create_nothing() {
    let state = tempdir().unwrap();
    let ledger = SledLedger::new(&state.path().join("state"), 1);
    assert!(ledger.runs().await.unwrap().is_empty() && ledger.chunks().await.unwrap().is_empty());
    ledger.forget("a").await.unwrap();
    assert!(paths(state.path()).is_empty());
}

#[tokio::test]
async fn history_survives_the_loss_of_sled_or_of_the_snapshots() {
    for lost in ["sled", "snapshots"] {
        let state = tempdir().unwrap();
        run_once(state.path(), "old").await;
        fs::remove_dir_all(state.path().join("ledger").join(lost)).unwrap();
        run_once(state.path(), "new").await;
        assert_eq!(run_ids(state.path()).await, ["new", "old"], "without {lost}");
    }
}

#[tokio::test]
async fn any_damage_to_any_path_is_mended() {
    let mut random = fastrand::Rng::with_seed(1);
    for damage in 0..4 {
        for target in 0.. {
            let state = tempdir().unwrap();
            run_once(state.path(), "old").await;
            let mut paths = paths(state.path());
            paths.sort();
            let Some(path) = paths.get(target) else { break };
            let mut bytes = fs::read(path).unwrap_or_default();
            super::folder::remove(path).unwrap();
            match damage {
                0 => bytes = std::iter::repeat_with(|| random.u8(..)).take(5000).collect(),
                1 => bytes.truncate(bytes.len() / 2),
                2 => bytes.iter_mut().skip(30).step_by(61).for_each(|byte| *byte ^= 0x10),
                _ => fs::create_dir(path).unwrap(),
            }
            if !path.exists() {
                fs::write(path, bytes).unwrap();
            }
            run_once(state.path(), "new").await;
            assert_eq!(run_ids(state.path()).await[0], "new", "damage {damage} to {path:?}");
            assert!(on_disk(&state.path().join("ledger/sled"), "key-of-new"), "damage {damage} to {path:?}");
        }
    }
}

#[tokio::test]
async fn a_folder_deleted_mid_run_loses_no_chunk() {
    let state = tempdir().unwrap();
    let ledger = SledLedger::new(state.path(), 1);
    let run = begin(&ledger, "run").await;
    queue(&ledger, "run", "a", 0, vec![key("queued-before")]).await;
    while fs::remove_dir_all(state.path()).is_err() {}
    assert!(ledger.claim_if_waiting("run", 1).await.unwrap().is_some());
    end(&ledger, run).await;
    assert_eq!(run_ids(state.path()).await, ["run"]);
    assert!(on_disk(&state.path().join("ledger/sled"), "queued-before"));
}

#[tokio::test]
async fn the_run_of_a_dead_process_is_crashed_at_once() {
    let state = tempdir().unwrap();
    let (dying, reader) = (SledLedger::new(state.path(), 1), SledLedger::new(state.path(), 1));
    begin(&dying, "dead").await;
    start(&dying, "dead", "a", key(1)).await;
    queue(&dying, "dead", "a", 0, vec![key(2)]).await;
    dying.write().await.unwrap();
    assert_eq!(reader.runs().await.unwrap()[0].stopped, None);
    super::lock(&dying.shared.desk).scribe = None;
    drop(dying);

    for _ in ["before", "after the next run"] {
        let states: Vec<_> = reader.chunks().await.unwrap().iter().rev().take(2).map(|chunk| chunk.state).collect();
        assert_eq!(states, [ChunkState::Cancelled, ChunkState::Error]);
        assert_eq!(reader.runs().await.unwrap().last().unwrap().stopped, Some(Stop::Crashed));
        run_once(state.path(), "next").await;
    }
}

#[tokio::test]
async fn a_second_process_is_seen_and_shares_rules_and_seats() {
    let state = tempdir().unwrap();
    let (owner, guest) = (SledLedger::new(state.path(), 1), SledLedger::new(state.path(), 1));
    let first = begin(&owner, "first").await;
    let second = report("second", Operation::Archive, &["a", "c"]);
    assert_eq!(guest.begin_run(&second, &terms(true)).await.unwrap(), ["a"]);
    assert_eq!(run_ids(state.path()).await, ["second", "first"]);

    let seat = owner.take_seat().await.unwrap();
    let mut waiting = guest.take_seat();
    assert!((&mut waiting).now_or_never().is_none());
    drop(seat);
    assert!(owner.take_seat().now_or_never().is_none(), "the owner must not jump the queue");
    waiting.await.unwrap();

    guest.set_cursor("second", "c", "by id", Some(key("guests-cursor"))).await.unwrap();
    end(&guest, second).await;
    end(&owner, first).await;
    assert!(on_disk(&state.path().join("ledger/sled"), "guests-cursor"));
}

#[tokio::test]
async fn forgetting_reaches_the_bytes_whoever_holds_sled() {
    for held in [false, true] {
        let state = tempdir().unwrap();
        run_once(state.path(), "old").await;
        let owner = SledLedger::new(state.path(), 1);
        if held {
            owner.begin_run(&report("long", Operation::Restore, &["z"]), &terms(true)).await.unwrap();
        }
        assert!(on_disk(state.path(), "key-of-old"));
        SledLedger::new(state.path(), 1).forget("a").await.unwrap();
        assert!(!on_disk(state.path(), "key-of-old"));
        assert!(run_ids(state.path()).await.contains(&"old".to_owned()));
    }
}

#[tokio::test]
async fn a_run_that_keeps_no_keys_writes_none() {
    let state = tempdir().unwrap();
    let ledger = SledLedger::new(state.path(), 1);
    let mut run = report("run", Operation::Destroy, &["a"]);
    ledger.begin_run(&run, &terms(false)).await.unwrap();
    let chunk = start(&ledger, "run", "a", key("secret")).await;
    ledger.finish_if_latest(&Chunk { error: Some("secret".into()), ..chunk }).await.unwrap();
    ledger.set_cursor("run", "a", "by id", Some(key("secret"))).await.unwrap();
    assert_eq!(ledger.cursor("run", "a", "by id").await.unwrap(), Some(key("secret")));
    run.rules[0].error = Some("secret".into());
    end(&ledger, run).await;
    assert!(on_disk(state.path(), "destroy") && !on_disk(state.path(), "secret"));
}

#[tokio::test]
async fn the_folder_stays_small_and_private_and_keeps_errors_longest() {
    let state = tempdir().unwrap();
    let ledger = SledLedger::new(state.path(), 1);
    for number in 0..8 {
        let id = format!("run{number}");
        let run = begin(&ledger, &id).await;
        for place in 0..50 {
            ledger
                .enqueue(
                    &id,
                    NewChunk { id: place + 1, rule: "a".into(), job: 0, keys: vec![key("k".repeat(40)); 500].into() },
                )
                .await
                .unwrap();
            let chunk = ledger.claim_if_waiting(&id, 1).await.unwrap().unwrap().chunk;
            let state = if place == 0 { ChunkState::Error } else { ChunkState::Done };
            ledger.finish_if_latest(&Chunk { state, ..chunk }).await.unwrap();
        }
        end(&ledger, run).await;
    }
    let chunks = ledger.chunks().await.unwrap();
    assert!(chunks.len() < 250, "{}", chunks.len());
    assert_eq!(chunks.iter().filter(|chunk| chunk.state == ChunkState::Error).count(), 8);
    let files: Vec<_> = paths(state.path()).iter().map(|path| path.metadata().unwrap()).collect();
    assert!(files.iter().map(fs::Metadata::len).sum::<u64>() < 32 << 20);
    #[cfg(unix)]
    assert!(files.iter().all(|file| std::os::unix::fs::MetadataExt::mode(file) & 0o077 == 0));
}

#[tokio::test]
async fn only_the_newest_runs_are_kept() {
    let state = tempdir().unwrap();
    for number in 0..22 {
        run_once(state.path(), &number.to_string()).await;
    }
    assert_eq!(run_ids(state.path()).await, (2..22).rev().map(|number| number.to_string()).collect::<Vec<_>>());
}
