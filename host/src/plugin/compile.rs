//! Turns a component into machine code, through a cache on disk that may be missing or damaged.
//!
//! wasmtime's own cache keeps no checksum, so a flipped bit in it would be run as code.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};
use wasmtime::component::types::ComponentItem;
use wasmtime::component::{Component, HasSelf, Linker};
use wasmtime::{Config, Engine};

use super::host::printable;
use super::sandbox::State;
use super::source::Source;
use super::{Stage, wasi, wit};

const HOOKS: &str = "rowvault:plugin/hooks@";
const VERSION: &str = "0.1.0";

/// How often a running plugin is made to look at its deadline.
const TICK: Duration = Duration::from_millis(20);

const LONGEST_COMPILATION: Duration = Duration::from_secs(300);

/// The cache keeps the code that was used last, up to this many bytes.
const CACHE_BYTES: u64 = 512 << 20;

/// The hashes of what is being compiled although nobody waits for it any more.
static OVERDUE: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

pub struct Compiler {
    engine: OnceLock<Result<Engine, String>>,
    cache: Option<PathBuf>,
    patience: Duration,
}

#[derive(Clone)]
pub struct Compiled {
    pub sha256: String,
    pub linked: wit::RustPluginPre<State>,
    /// The hooks that its imports show it to lack.
    pub lacks: Vec<Stage>,
    pub imports_http: bool,
}

impl Compiler {
    pub fn new(cache: Option<&Path>) -> Self {
        Self { engine: OnceLock::new(), cache: cache.map(Path::to_owned), patience: LONGEST_COMPILATION }
    }

    pub fn compile(&self, source: &Source) -> Result<Compiled, String> {
        let start = || start_engine().map_err(|error| format!("cannot start the sandbox: {error:#}"));
        let engine = self.engine.get_or_init(start).as_ref()?;
        let origin = &source.origin;
        let cause = |error: wasmtime::Error| printable(&format!("{error:#}"));
        let component = self
            .component(engine, source)?
            .map_err(|error| format!("{origin} is not a valid component ({}); build it again", cause(error)))?;

        let shape = component.component_type();
        let fix = format!("build it with rowvault-sdk {}", env!("CARGO_PKG_VERSION"));
        match shape.exports(engine).find_map(|(name, _)| name.strip_prefix(HOOKS)) {
            Some(VERSION) => {}
            Some(other) => {
                return Err(format!("{origin} is for version {other} of the plugin interface, not {VERSION}; {fix}"));
            }
            None => return Err(format!("{origin} is not a rowvault plugin, as it exports no {HOOKS}{VERSION}; {fix}")),
        }
        let linked = link(engine, &component)
            .map_err(|error| format!("{origin} does not fit the sandbox ({}); {fix}", cause(error)))?;
        let imports = |interface: &str, function: &str| {
            matches!(
                shape.get_import(engine, &format!("rowvault:plugin/{interface}@{VERSION}")).map(|import| import.ty),
                Some(ComponentItem::ComponentInstance(instance)) if instance.get_export(engine, function).is_some()
            )
        };
        Ok(Compiled {
            sha256: source.sha256.clone(),
            linked,
            lacks: Stage::ALL.into_iter().filter(|stage| imports("lacks", stage.hook())).collect(),
            imports_http: imports("http", "send"),
        })
    }

    /// The outer error is that it took too long. A compilation cannot be stopped, so it has a thread of its own, which
    /// does not keep the process alive, and the same code never gets a second one.
    fn component(&self, engine: &Engine, source: &Source) -> Result<wasmtime::Result<Component>, String> {
        if let Some(component) = self.cache.as_ref().and_then(|folder| load(engine, folder, &source.sha256)) {
            return Ok(Ok(component));
        }
        let overdue = || OVERDUE.lock().unwrap_or_else(PoisonError::into_inner);
        let too_long = format!("{} takes over {:?} to compile; make it smaller", source.origin, self.patience);
        if overdue().contains(&source.sha256) {
            return Err(too_long);
        }
        let (sender, receiver) = mpsc::channel();
        let (engine, cache) = (engine.clone(), self.cache.clone());
        let (bytes, sha256) = (source.bytes.to_vec(), source.sha256.clone());
        let compile = move || {
            let component = Component::from_binary(&engine, &bytes);
            if let (Some(folder), Ok(component)) = (cache, &component)
                && let Err(error) = save(&folder, &sha256, component).and_then(|()| prune(&folder, CACHE_BYTES))
            {
                tracing::debug!("cannot cache a compiled plugin in {}: {error}", folder.display());
            }
            let mut overdue = overdue();
            overdue.remove(&sha256);
            sender.send(component).ok();
        };
        thread::Builder::new().name("rowvault-compile".into()).spawn(compile).map_err(|error| error.to_string())?;
        receiver.recv_timeout(self.patience).or_else(|_| {
            let mut overdue = overdue();
            receiver.try_recv().map_err(|_| {
                overdue.insert(source.sha256.clone());
                too_long
            })
        })
    }
}

/// The ticking thread ends with the engine, which lives as long as any code compiled by it.
fn start_engine() -> wasmtime::Result<Engine> {
    let engine = Engine::new(Config::new().epoch_interruption(true).generate_address_map(false))?;
    let weak = engine.weak();
    thread::Builder::new().name("rowvault-epoch".into()).spawn(move || {
        while weak.upgrade().map(|engine| engine.increment_epoch()).is_some() {
            thread::sleep(TICK);
        }
    })?;
    Ok(engine)
}

fn link(engine: &Engine, component: &Component) -> wasmtime::Result<wit::RustPluginPre<State>> {
    let mut linker = Linker::new(engine);
    wit::RustPlugin::add_to_linker::<State, HasSelf<State>>(&mut linker, |state| state)?;
    wasi::link(&mut linker, component)?;
    wit::RustPluginPre::new(linker.instantiate_pre(component)?)
}

/// Covers the name too, so that one plugin's file cannot stand in for another's.
fn checksum(sha256: &str, code: &[u8]) -> [u8; 32] {
    Sha256::new().chain_update(sha256).chain_update(code).finalize().into()
}

fn load(engine: &Engine, folder: &Path, sha256: &str) -> Option<Component> {
    let file = fs::read(folder.join(sha256)).ok()?;
    let (code, _) = file.split_last_chunk().filter(|(code, sum)| checksum(sha256, code) == **sum)?;
    fs::File::open(folder.join(sha256)).and_then(|file| file.set_modified(SystemTime::now())).ok();
    // SAFETY: the checksum shows these to be the bytes that `save` got from `Component::serialize`,
    // and only their owner can write them. wasmtime refuses those of another version or processor.
    unsafe { Component::deserialize(engine, code) }.ok()
}

fn save(folder: &Path, sha256: &str, component: &Component) -> io::Result<()> {
    let code = &component.serialize().map_err(io::Error::other)?;
    let mut folders = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut folders, 0o700);
    folders.recursive(true).create(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(code)?;
    file.write_all(&checksum(sha256, code))?;
    file.persist(folder.join(sha256))?;
    Ok(())
}

/// Removes the files that were used longest ago, never the newest, until the rest have at most `budget` bytes.
fn prune(folder: &Path, budget: u64) -> io::Result<()> {
    let describe = |entry: fs::DirEntry| {
        let about = entry.metadata().ok().filter(fs::Metadata::is_file)?;
        Some((about.modified().ok()?, about.len(), entry.path()))
    };
    let mut files: Vec<_> = fs::read_dir(folder)?.flatten().filter_map(describe).collect();
    files.sort_unstable();
    let mut total = files.pop().map_or(0, |(_, bytes, _)| bytes);
    for (_, bytes, path) in files.into_iter().rev() {
        total += bytes;
        if total > budget {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::PluginEntry;
    use crate::plugin::source;

    #[test]
    fn a_compilation_past_its_time_is_refused() {
        let entry = PluginEntry::default();
        let source = Source { sha256: "shared with no other test".into(), ..source::read("retain", &entry).unwrap() };
        let refusal = Compiler { patience: Duration::ZERO, ..Compiler::new(None) }.compile(&source).err().unwrap();
        assert!(refusal.contains("to compile; make it smaller"), "{refusal}");
    }

    #[test]
    fn the_cache_keeps_what_was_used_last() {
        let folder = tempfile::tempdir().unwrap();
        for (name, day) in [("b", 1), ("a", 2), ("c", 3)] {
            let file = fs::File::create(folder.path().join(name)).unwrap();
            file.set_len(10).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(day * 86_400)).unwrap();
        }
        let left = |budget| {
            prune(folder.path(), budget).unwrap();
            ["a", "b", "c"].map(|name| folder.path().join(name).exists())
        };
        assert_eq!([left(30), left(29), left(0)], [[true; 3], [true, false, true], [false, false, true]]);
    }
}
