//! Turns a component into machine code, through a cache on disk that may be missing or damaged.
//!
//! wasmtime's own cache keeps no checksum, so a flipped bit in it would be run as code.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::thread;
use std::time::Duration;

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

pub struct Compiler {
    engine: OnceLock<Result<Engine, String>>,
    cache: Option<PathBuf>,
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
        Self { engine: OnceLock::new(), cache: cache.map(Path::to_owned) }
    }

    pub fn compile(&self, source: &Source) -> Result<Compiled, String> {
        let start = || start_engine().map_err(|error| format!("cannot start the sandbox: {error:#}"));
        let engine = self.engine.get_or_init(start).as_ref()?;
        let origin = &source.origin;
        let cause = |error: wasmtime::Error| printable(&format!("{error:#}"));
        let component = self
            .component(engine, source)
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

    fn component(&self, engine: &Engine, source: &Source) -> wasmtime::Result<Component> {
        let Some(folder) = &self.cache else { return Component::from_binary(engine, &source.bytes) };
        if let Some(component) = load(engine, folder, &source.sha256) {
            return Ok(component);
        }
        let component = Component::from_binary(engine, &source.bytes)?;
        if let Err(error) = save(folder, &source.sha256, &component.serialize()?) {
            tracing::debug!("cannot cache a compiled plugin in {}: {error}", folder.display());
        }
        Ok(component)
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
    // SAFETY: the checksum shows these to be the bytes that `save` got from `Component::serialize`,
    // and only their owner can write them. wasmtime refuses those of another version or processor.
    unsafe { Component::deserialize(engine, code) }.ok()
}

fn save(folder: &Path, sha256: &str, code: &[u8]) -> io::Result<()> {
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
