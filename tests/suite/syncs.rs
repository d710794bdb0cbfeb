//! A kill does not show a missing fsync, since the kernel keeps what was written. A trace of the system calls does.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use crate::support::*;

suite!([sqlite, postgres, mysql] x [folder]: a_file_and_its_folders_are_synced_before_the_delete_commits);
suite!([postgres] x [folder]: folders_that_a_killed_process_made_are_synced_too);

/// It goes into the audit log, and so marks the move's transaction.
const REASON: &str = "the traced move";

/// A system call that succeeded, and the lines of the trace at which it began and ended.
#[derive(Debug)]
struct Call {
    text: String,
    began: usize,
    ended: usize,
}

impl Call {
    fn is(&self, names: &[&str]) -> bool {
        names.contains(&self.text.split('(').next().unwrap())
    }

    fn writes(&self) -> bool {
        self.is(&["write", "writev", "pwrite64", "sendto", "sendmsg"])
    }

    fn renames(&self) -> bool {
        self.text.starts_with("rename")
    }

    fn makes_a_name(&self) -> bool {
        self.renames() || self.is(&["mkdir", "mkdirat"]) || self.is(&["openat"]) && self.text.contains("O_CREAT")
    }

    /// What its first argument, a descriptor, stands for.
    fn subject(&self) -> &str {
        self.text.split(['<', '>']).nth(1).unwrap_or_default()
    }

    fn paths(&self) -> Vec<&str> {
        self.text.split('"').skip(1).step_by(2).collect()
    }
}

struct Trace(Vec<Call>);

impl Trace {
    async fn of(site: &Site, arguments: &[&str]) -> Self {
        let calls = "trace=%file,write,writev,pwrite64,sendto,sendmsg,fsync,fdatasync";
        let mut strace = Command::new("strace");
        strace.args(["-f", "-y", "-qq", "-s", "65536", "-e", calls, "-o", "trace", env!("CARGO_BIN_EXE_rowvault")]);
        Process::start(strace.args(arguments).current_dir(site.folder())).wait().await.exits(0);

        let (mut calls, mut unfinished) = (Vec::new(), HashMap::new());
        let trace = std::fs::read_to_string(site.path("trace")).unwrap();
        for (place, line) in trace.lines().enumerate() {
            let (thread, line) = line.split_once(' ').map(|(thread, rest)| (thread, rest.trim_start())).unwrap();
            if let Some(start) = line.strip_suffix("<unfinished ...>") {
                unfinished.insert(thread, (place, start));
            } else if line.rsplit_once(" = ").is_some_and(|(_, result)| !result.starts_with(['-', '?'])) {
                let (began, start) = unfinished.remove(thread).unwrap_or((place, ""));
                calls.push(Call { text: format!("{start}{line}"), began, ended: place });
            } else {
                unfinished.remove(thread);
            }
        }
        calls.sort_by_key(|call| call.began);
        Self(calls)
    }

    #[track_caller]
    fn first(&self, from: usize, is_it: impl Fn(&Call) -> bool) -> &Call {
        self.0.iter().find(|call| call.began >= from && is_it(call)).expect("the trace lacks a call")
    }

    /// SQLite commits by removing its journal.
    fn next_commit(&self, database: Database, from: usize, connection: Option<&str>) -> &Call {
        self.first(from, |call| match database {
            Database::Sqlite => call.is(&["unlink", "unlinkat"]) && call.text.contains("site.db-journal"),
            _ => {
                let commits = call.text.replace("COMMITTED", "").contains("COMMIT");
                call.writes() && commits && connection.is_none_or(|connection| call.subject() == connection)
            }
        })
    }

    #[track_caller]
    fn assert_synced(&self, path: &Path, after: &Call, before: &Call) {
        let is_sync = |call: &&Call| call.is(&["fsync", "fdatasync"]) && Path::new(call.subject()) == path;
        let in_time = self.0.iter().filter(is_sync).any(|sync| after.ended < sync.began && sync.ended < before.began);
        assert!(in_time, "{} is not synced between {:.200} and {:.200}", path.display(), after.text, before.text);
    }
}

async fn a_file_and_its_folders_are_synced_before_the_delete_commits(site: Site) {
    assert_synced_in_time(site, &[]).await;
}

async fn folders_that_a_killed_process_made_are_synced_too(site: Site) {
    assert_synced_in_time(site, &["archive", "archive/_staging", "archive/ticket"]).await;
}

async fn assert_synced_in_time(site: Site, left_behind: &[&str]) {
    left_behind.iter().for_each(|folder| std::fs::create_dir(site.path(folder)).unwrap());
    site.helpdesk(3).await;
    let in_the_clear = site.database.pick("", "?sslmode=disable", "?ssl-mode=DISABLED");
    site.configure_as(&format!("{}{in_the_clear}", site.url), CLOSED_TICKETS);

    let trace = Trace::of(&site, &["run", "--reason", REASON]).await;

    site.assert_archived(3, |_| true).await;
    let to_database = |call: &Call| call.subject().ends_with("site.db") || call.subject().starts_with("socket:");
    let logged = trace.first(0, |call| call.writes() && to_database(call) && call.text.contains(REASON));
    let commit = trace.next_commit(site.database, logged.began, Some(logged.subject()));
    let is_start = |call: &&Call| call.writes() && call.paths().first().is_some_and(|data| data.starts_with("PAR1"));
    let files: Vec<&str> = trace.0.iter().filter(is_start).map(Call::subject).collect();
    assert_eq!(files.len(), 2, "one for the tickets and one for their comments");

    let store = site.folder().canonicalize().unwrap().join("archive");
    // A name is durable once the folder that holds it is synced. So is that folder's, up to the store's own.
    let assert_reachable = |path: &Path, before: &Call| {
        for path in path.ancestors().take_while(|path| path.starts_with(&store)) {
            let makes = |call: &Call| call.makes_a_name() && call.paths().last().map(Path::new) == Some(path);
            let was_there = left_behind.iter().any(|folder| path.ends_with(folder));
            trace.assert_synced(path.parent().unwrap(), trace.first(0, |call| was_there || makes(call)), before);
        }
    };
    for file in files {
        let last_write = trace.0.iter().rfind(|call| call.writes() && call.subject() == file).unwrap();
        trace.assert_synced(Path::new(file), last_write, commit);
        assert_reachable(Path::new(file), commit);

        // The new name, before the catalog stops looking for the old one.
        let renamed = trace.first(commit.ended, |call| call.renames() && call.paths()[0] == file);
        assert_reachable(Path::new(renamed.paths()[1]), trace.next_commit(site.database, renamed.ended, None));
    }
}
