//! The files under `<state>/ledger`. All are owner-only, and whatever stands in the way of one is replaced.
//!
//! | Path | Holds |
//! | --- | --- |
//! | `sled/` | The history, which the holder of `locks/owner` keeps. |
//! | `snapshots/ID.json` | What one process knows. It is alive while it holds `snapshots/ID.lock`. |
//! | `forget/` | The latest request to forget each rule. |
//! | `locks/` | The owner, the consumers' seats and the running rules. |

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind::NotFound, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::book::{Book, Markers};

#[derive(Clone)]
pub struct Folder {
    root: PathBuf,
}

/// A file lock, which the system frees when its process dies.
pub struct Lock {
    file: File,
    path: PathBuf,
}

impl Lock {
    /// A lock on a deleted file shuts nobody out.
    pub fn is_in_place(&self) -> bool {
        let (Ok(held), Ok(found)) = (self.file.metadata(), fs::metadata(&self.path)) else { return false };
        #[cfg(unix)]
        return std::os::unix::fs::MetadataExt::ino(&held) == std::os::unix::fs::MetadataExt::ino(&found);
        #[cfg(not(unix))]
        return held.created().ok() == found.created().ok();
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child process, between fork and exec, has a copy of the file.
        let _ = self.file.unlock();
    }
}

impl Folder {
    pub fn new(state: &Path) -> Self {
        Self { root: state.join("ledger") }
    }

    pub fn exists(&self) -> bool {
        self.root.is_dir()
    }

    /// Makes a sub-folder. The state folder is the user's choice, so a file in its own place is left alone.
    pub fn make(&self, name: &str) -> io::Result<PathBuf> {
        let path = self.root.join(name);
        if !path.is_dir() {
            for blocked in [&self.root, &path].into_iter().filter(|path| !path.is_dir()) {
                let _ = fs::remove_file(blocked);
            }
            let mut builder = DirBuilder::new();
            #[cfg(unix)]
            std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
            builder.recursive(true).create(&path)?;
        }
        Ok(path)
    }

    /// `None` when someone else has it.
    pub fn lock(&self, name: &str) -> io::Result<Option<Lock>> {
        take(self.make("locks")?.join(name), File::try_lock)
    }

    pub fn share_lock(&self, name: &str) -> io::Result<Option<Lock>> {
        take(self.make("locks")?.join(name), File::try_lock_shared)
    }

    /// Shows readers that `process` is alive.
    pub fn attend(&self, process: &str) -> io::Result<Option<Lock>> {
        self.make("snapshots")?;
        take(self.snapshot_file(process, "lock"), File::try_lock)
    }

    pub fn is_alive(&self, process: &str) -> bool {
        File::open(self.snapshot_file(process, "lock"))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// The processes that have a snapshot, or part of one.
    pub fn processes(&self) -> BTreeSet<String> {
        let snapshots = self.list("snapshots").filter(|path| path.extension().is_some_and(|end| end != "lock"));
        snapshots.filter_map(|path| Some(path.file_stem()?.to_str()?.to_owned())).collect()
    }

    pub fn read_snapshot(&self, process: &str) -> Option<Book> {
        read_json(&self.snapshot_file(process, "json"))
    }

    pub fn has_snapshot(&self, process: &str) -> bool {
        self.snapshot_file(process, "json").is_file()
    }

    pub fn write_snapshot(&self, process: &str, json: &[u8]) -> io::Result<()> {
        self.make("snapshots")?;
        replace(&self.snapshot_file(process, "json"), &self.snapshot_file(process, "part"), json)
    }

    pub fn remove_snapshot(&self, process: &str) -> io::Result<()> {
        ["lock", "part", "json"].into_iter().try_for_each(|end| remove(&self.snapshot_file(process, end)))
    }

    pub fn markers(&self) -> Markers {
        let finished = self.list("forget").filter(|path| path.extension().is_none());
        finished.filter_map(|path| read_json::<(String, String)>(&path)).collect()
    }

    pub fn write_marker(&self, rule: &str, token: &str) -> io::Result<()> {
        let path = self.make("forget")?.join(file_name(rule));
        replace(&path, &path.with_extension(token), &serde_json::to_vec(&(rule, token))?)
    }

    fn snapshot_file(&self, process: &str, ending: &str) -> PathBuf {
        self.root.join("snapshots").join(format!("{process}.{ending}"))
    }

    fn list(&self, name: &str) -> impl Iterator<Item = PathBuf> + use<> {
        fs::read_dir(self.root.join(name)).into_iter().flatten().flatten().map(|entry| entry.path())
    }
}

/// A name that any file system takes, for any text.
pub fn file_name(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..12])
}

pub fn unique_name() -> String {
    format!("{}-{:016x}", std::process::id(), fastrand::u64(..))
}

pub fn remove(path: &Path) -> io::Result<()> {
    match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if error.kind() == NotFound => Ok(()),
        other => other,
    }
}

/// Makes everything below `path` owner-only, which sled does not, and returns its size in bytes.
pub fn restrict(path: &Path) -> io::Result<u64> {
    let mut bytes = 0;
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        // sled removes files in the background.
        let Ok(metadata) = entry.metadata() else { continue };
        #[cfg(unix)]
        if !metadata.is_symlink() {
            let mode = if metadata.is_dir() { 0o700 } else { 0o600 };
            let _ = fs::set_permissions(entry.path(), std::os::unix::fs::PermissionsExt::from_mode(mode));
        }
        bytes += if metadata.is_dir() { restrict(&entry.path())? } else { metadata.len() };
    }
    Ok(bytes)
}

fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

fn take(path: PathBuf, try_lock: fn(&File) -> Result<(), TryLockError>) -> io::Result<Option<Lock>> {
    let file = open(&path)?;
    match try_lock(&file) {
        Ok(()) => Ok(Some(Lock { file, path })),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Readers see the old contents or the new, never a part.
fn replace(path: &Path, draft: &Path, bytes: &[u8]) -> io::Result<()> {
    remove(draft)?;
    open(draft)?.write_all(bytes)?;
    if path.is_dir() {
        remove(path)?;
    }
    fs::rename(draft, path)
}

fn open(path: &Path) -> io::Result<File> {
    if path.is_dir() {
        remove(path)?;
    }
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.read(true).write(true).create(true).truncate(false).open(path)
}
