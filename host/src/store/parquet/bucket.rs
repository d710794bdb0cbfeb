//! A folder or an S3 prefix, and the names of the files in it.

use std::collections::HashSet;
use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path as FilePath, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use tokio::io::AsyncWriteExt;
use tokio::task::spawn_blocking;

use super::failpoint;
use super::format::checksum;
use crate::config::Location;
use crate::model::{ErrorKind, TableName};

/// Query engines pass over names that start with `_`.
pub const STAGING: &str = "_staging";

/// Within the 255 bytes that file systems allow a name.
const LONGEST_SEGMENT: usize = 200;

/// A large file is checked in pieces of this size.
const PIECE: u64 = 8 << 20;

pub fn staged_path(pack: &str, place: usize) -> String {
    format!("{STAGING}/_{pack}.{place}.staged")
}

/// The pack that a path in [`STAGING`] belongs to.
pub fn staged_pack(path: &str) -> Option<&str> {
    path.strip_prefix(STAGING)?.strip_prefix("/_")?.strip_suffix(".staged")?.split('.').next()
}

pub fn published_path(table: &TableName, pack: &str) -> String {
    let mut folder = table.schema.iter().chain([&table.name]).map(|name| escape(name)).collect::<Vec<_>>().join(".");
    if folder.len() > LONGEST_SEGMENT {
        let hash = checksum(folder.as_bytes());
        folder.truncate(folder.floor_char_boundary(LONGEST_SEGMENT));
        folder = format!("{folder}~{hash:016x}");
    }
    format!("{folder}/{pack}.parquet")
}

/// No two names come out alike, and none leaves its folder, hides, or means something to a glob.
fn escape(name: &str) -> String {
    let mut escaped = String::new();
    for (at, letter) in name.char_indices() {
        let inner = at > 0 && (letter == '_' || (letter == ' ' && at + 1 < name.len()));
        if letter.is_alphanumeric() || letter == '-' || inner {
            escaped.push(letter);
        } else {
            escaped.extend(letter.to_string().bytes().map(|byte| format!("%{byte:02X}")));
        }
    }
    escaped
}

pub struct Bucket {
    objects: Arc<dyn ObjectStore>,
    /// object_store makes files that everybody can read and does not sync a removal, so in a folder
    /// those two things are done here.
    folder: Option<PathBuf>,
    /// The folders in it whose own names are known to be durable.
    durable: Arc<Mutex<HashSet<PathBuf>>>,
    /// For messages.
    pub shown: String,
}

impl Bucket {
    /// Touches nothing.
    pub fn open(location: &Location) -> Result<Self> {
        let durable = Arc::default();
        match location {
            Location::Folder(folder) => {
                let folder = resolve(folder).with_context(|| format!("cannot find {}", folder.display()))?;
                let files = LocalFileSystem::new().with_fsync(true);
                let objects = Arc::new(PrefixStore::new(files, Path::from_absolute_path(&folder)?));
                Ok(Self { objects, shown: folder.display().to_string(), folder: Some(folder), durable })
            }
            Location::Custom(objects) => {
                Ok(Self { objects: Arc::clone(objects), folder: None, durable, shown: objects.to_string() })
            }
            #[cfg(feature = "s3")]
            Location::S3 { bucket, prefix, options } => {
                let objects = Arc::new(PrefixStore::new(super::s3::client(bucket, options)?, Path::parse(prefix)?));
                Ok(Self {
                    objects,
                    folder: None,
                    durable,
                    shown: format!("s3://{bucket}/{prefix}").trim_end_matches('/').into(),
                })
            }
            #[cfg(not(feature = "s3"))]
            Location::S3 { .. } => Err(ErrorKind::Refused.error("this rowvault was built without the feature \"s3\"")),
        }
    }

    /// `None` for a file that is not there.
    fn answer<T>(&self, verb: &str, path: &str, result: object_store::Result<T>) -> Result<Option<T>> {
        use object_store::Error::{Generic, NotFound, PermissionDenied, Unauthenticated};
        let kind = match &result {
            Ok(_) | Err(NotFound { .. }) => return Ok(result.ok()),
            Err(PermissionDenied { .. } | Unauthenticated { .. }) => ErrorKind::Refused,
            #[cfg(feature = "s3")]
            Err(error @ Generic { .. }) if super::s3::is_final(error) => ErrorKind::Refused,
            Err(Generic { .. }) if self.folder.is_none() => ErrorKind::Unreachable,
            Err(_) => ErrorKind::Other,
        };
        result.map(Some).map_err(|error| kind.error(format!("cannot {verb} {}/{path}: {error}", self.shown)))
    }

    fn written<T>(&self, path: &str, result: object_store::Result<T>) -> Result<T> {
        let missing = || ErrorKind::Refused.error(format!("cannot write to {}: create the bucket", self.shown));
        self.answer("write", path, result)?.ok_or_else(missing)
    }

    pub async fn size(&self, path: &str) -> Result<Option<u64>> {
        Ok(self.answer("find", path, self.objects.head(&Path::parse(path)?).await)?.map(|meta| meta.size))
    }

    pub async fn read(&self, path: &str) -> Result<Option<Bytes>> {
        let location = Path::parse(path)?;
        self.answer("read", path, async { self.objects.get(&location).await?.bytes().await }.await)
    }

    pub async fn read_ranges(&self, path: &str, ranges: &[Range<u64>]) -> Result<Option<Vec<Bytes>>> {
        self.answer("read", path, self.objects.get_ranges(&Path::parse(path)?, ranges).await)
    }

    /// The size and checksum of what is really there.
    pub async fn measure(&self, path: &str) -> Result<Option<(u64, u64)>> {
        use std::hash::Hasher;
        let Some(size) = self.size(path).await? else { return Ok(None) };
        let mut hasher = twox_hash::XxHash3_64::new();
        for start in (0..size).step_by(PIECE as usize) {
            let range = start..size.min(start + PIECE);
            let Some(pieces) = self.read_ranges(path, &[range]).await? else { return Ok(None) };
            hasher.write(&pieces[0]);
        }
        Ok(Some((size, hasher.finish())))
    }

    /// Every file under `folder`, at any depth.
    pub async fn list(&self, folder: &str) -> Result<Vec<String>> {
        let paths = self.objects.list(Some(&Path::parse(folder)?)).map_ok(|meta| meta.location.to_string());
        Ok(self.answer("list", folder, paths.try_collect().await)?.unwrap_or_default())
    }

    /// Writes a small file in one step. Unless it may `replace` one, a file that is there stays.
    pub async fn put(&self, path: &str, content: Vec<u8>, replace: bool) -> Result<()> {
        let Some(folder) = self.folder.clone() else {
            let mode = if replace { PutMode::Overwrite } else { PutMode::Create };
            return match self.objects.put_opts(&Path::parse(path)?, content.into(), mode.into()).await {
                Err(object_store::Error::AlreadyExists { .. }) => Ok(()),
                result => self.written(path, result).map(drop),
            };
        };
        self.locally(path, move |path| {
            make_folder(&folder)?;
            let mut file = tempfile::Builder::new().prefix("_").tempfile_in(&folder)?;
            file.write_all(&content).and_then(|()| file.as_file().sync_all())?;
            match if replace { file.persist(path) } else { file.persist_noclobber(path) } {
                Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => Err(failed.error),
                _ => sync_folder(&folder),
            }
        })
        .await
    }

    pub async fn create(&self, path: &str) -> Result<Upload> {
        if self.folder.is_none() {
            let writer = BufWriter::new(Arc::clone(&self.objects), Path::parse(path)?);
            return Ok(Upload::Object(Box::new(writer.with_max_concurrency(2))));
        }
        let durable = Arc::clone(&self.durable);
        self.locally(path, move |path| {
            make_inner_folder(parent(path), &durable)?;
            let mut options = OpenOptions::new();
            #[cfg(unix)]
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
            Ok(Upload::File(Arc::new(options.write(true).create_new(true).open(path)?)))
        })
        .await
    }

    /// Appends `bytes`. After the `last`, the file and its name are durable.
    pub async fn append(&self, path: &str, upload: &mut Upload, bytes: Bytes, last: bool) -> Result<()> {
        match upload {
            Upload::File(file) => {
                let file = Arc::clone(file);
                self.locally(path, move |path| {
                    failpoint::reach("writing")?;
                    (&*file).write_all(&bytes)?;
                    if last { file.sync_all().and_then(|()| sync_folder(parent(path))) } else { Ok(()) }
                })
                .await
            }
            Upload::Object(writer) => {
                failpoint::reach("writing")?;
                let mut result = writer.put(bytes).await;
                if result.is_err() {
                    // The parts of an unfinished upload would stay, unseen and paid for.
                    let _ = writer.abort().await;
                } else if last {
                    result = writer.shutdown().await.map_err(|error| {
                        let generic =
                            |error: io::Error| object_store::Error::Generic { store: "S3", source: error.into() };
                        error.downcast().unwrap_or_else(generic)
                    });
                }
                self.written(path, result)
            }
        }
    }

    /// Does nothing if `from` is not there.
    pub async fn rename(&self, from: &str, to: &str) -> Result<()> {
        if self.folder.is_some() {
            let durable = Arc::clone(&self.durable);
            self.locally(to, move |to| make_inner_folder(parent(to), &durable)).await?;
        }
        self.answer("publish", to, self.objects.rename(&Path::parse(from)?, &Path::parse(to)?).await).map(drop)
    }

    /// For good. Files that are not there are passed over.
    pub async fn remove(&self, paths: Vec<String>) -> Result<()> {
        let locations: Vec<_> = paths.iter().map(|path| Ok(Path::parse(path)?)).collect();
        let mut removals = self.objects.delete_stream(futures_util::stream::iter(locations).boxed());
        while let Some(removal) = removals.next().await {
            self.answer("remove a file from", "", removal)?;
        }
        let folders: std::collections::BTreeSet<_> = paths.iter().filter_map(|path| path.split('/').next()).collect();
        for folder in folders.into_iter().filter(|_| self.folder.is_some()) {
            self.locally(folder, |folder| if folder.is_dir() { sync_folder(folder) } else { Ok(()) }).await?;
        }
        Ok(())
    }

    async fn locally<T: Send + 'static>(
        &self,
        path: &str,
        work: impl FnOnce(&FilePath) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let full = self.folder.clone().unwrap_or_default().join(path);
        spawn_blocking(move || work(&full).with_context(|| format!("cannot write {}", full.display()))).await?
    }
}

/// A file that is being written.
pub enum Upload {
    File(Arc<File>),
    Object(Box<BufWriter>),
}

/// An absolute path with no `..`, of a folder that need not exist yet.
fn resolve(folder: &FilePath) -> io::Result<PathBuf> {
    let folder = std::path::absolute(folder)?;
    match (folder.canonicalize(), folder.parent().zip(folder.file_name())) {
        (Err(error), Some((parent, name))) if error.kind() == io::ErrorKind::NotFound => {
            Ok(resolve(parent)?.join(name))
        }
        (found, _) => found,
    }
}

fn parent(path: &FilePath) -> &FilePath {
    path.parent().unwrap_or(path)
}

/// A folder directly in the store. One that is there may come from a process that was killed before it synced, or
/// from a thread that has not yet, so the way to it is synced once in any case.
fn make_inner_folder(folder: &FilePath, durable: &Mutex<HashSet<PathBuf>>) -> io::Result<()> {
    let mut durable = durable.lock().unwrap_or_else(PoisonError::into_inner);
    make_folder(folder)?;
    if !durable.contains(folder) {
        sync_folder(parent(folder))?;
        // Nothing was made by rowvault in a folder that it may not read or write.
        sync_folder(parent(parent(folder))).or_else(|error| match error.kind() {
            io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem | io::ErrorKind::InvalidInput => Ok(()),
            _ => Err(error),
        })?;
        durable.insert(folder.to_owned());
    }
    Ok(())
}

/// Owner-only, and durable if it is new.
fn make_folder(folder: &FilePath) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    folder.parent().map_or(Ok(()), make_folder)?;
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)?;
    sync_folder(parent(folder))
}

fn sync_folder(folder: &FilePath) -> io::Result<()> {
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}
