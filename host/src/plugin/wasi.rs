//! As much of WASI 0.2 as a language's runtime needs to start, and no way out of the sandbox.
//!
//! There are no folders, variables or arguments, and input is empty. Output goes to the log, and the
//! calendar stands still at the start of the run. Every other function, sockets included, ends the call.

use std::time::Instant;

use wasmtime::component::types::ComponentItem;
use wasmtime::component::{Component, ComponentType, Linker, LinkerInstance, Lower, Resource, ResourceType};
use wasmtime::{Result, StoreContextMut, bail};

use super::host::LogLevel;
use super::sandbox::State;

/// Handles cost the host memory that the plugin's limit does not count.
const MAX_HANDLES: u32 = 1000;
/// In one write, and in one call for random bytes.
const MAX_BYTES: u64 = 64 << 10;

pub struct Used {
    started: Instant,
    handles: u32,
    /// Output that has no line end yet.
    line: Vec<u8>,
}

/// Stands for every type of resource, since none has anything behind it.
struct Nothing;

type Handle = Resource<Nothing>;
type Store<'a> = StoreContextMut<'a, State>;

#[derive(ComponentType, Lower)]
#[component(variant)]
enum StreamError {
    #[component(name = "last-operation-failed")]
    #[expect(dead_code, reason = "part of the type that a component imports")]
    Failed(Handle),
    #[component(name = "closed")]
    Closed,
}

#[derive(ComponentType, Lower)]
#[component(record)]
struct Datetime {
    seconds: u64,
    nanoseconds: u32,
}

impl Used {
    pub fn new() -> Self {
        Self { started: Instant::now(), handles: 0, line: Vec::new() }
    }
}

/// Defines what the component imports from WASI, under the very versions that it names.
pub fn link(linker: &mut Linker<State>, component: &Component) -> Result<()> {
    let (engine, shape) = (component.engine(), component.component_type());
    for (import, item) in shape.imports(engine).filter(|(import, _)| import.starts_with("wasi:")) {
        let ComponentItem::ComponentInstance(items) = item.ty else { continue };
        let interface = import.split('@').next().unwrap_or(import);
        let mut instance = linker.instance(import)?;
        for (name, item) in items.exports(engine) {
            match item.ty {
                ComponentItem::ComponentFunc(_) => define(&mut instance, interface, name)?,
                ComponentItem::Resource(_) => instance.resource(name, ResourceType::host::<Nothing>(), close)?,
                _ => {}
            }
        }
    }
    Ok(())
}

fn define(instance: &mut LinkerInstance<State>, interface: &str, name: &str) -> Result<()> {
    macro_rules! answer {
        ($store:pat, ($($argument:tt: $type:ty),*) => $result:expr) => {
            instance.func_wrap(name, |$store: Store, ($($argument,)*): ($($type,)*)| Ok(($result,)))
        };
        ($result:expr) => { answer!(_, () => $result) };
    }
    // A method's name is `[method]resource.name`.
    match (&interface["wasi:".len()..], name.rsplit('.').next().unwrap_or(name)) {
        ("cli/environment", "get-environment") => answer!(Vec::<(String, String)>::new()),
        ("cli/environment", "get-arguments") => answer!(Vec::<String>::new()),
        ("cli/environment", "initial-cwd") => answer!(None::<String>),
        ("filesystem/preopens", _) => answer!(Vec::<(Handle, String)>::new()),
        ("cli/terminal-stdin" | "cli/terminal-stdout" | "cli/terminal-stderr", _) => answer!(None::<Handle>),
        ("cli/stdin" | "cli/stdout" | "cli/stderr", _) => answer!(store, () => open(store)?),
        ("io/streams", "subscribe") => answer!(store, (_: Handle) => open(store)?),
        ("io/streams", "read" | "blocking-read") => {
            answer!(_, (_: Handle, _: u64) => Err::<Vec<u8>, _>(StreamError::Closed))
        }
        ("io/streams", "check-write") => answer!(_, (_: Handle) => Ok::<_, StreamError>(MAX_BYTES)),
        ("io/streams", "write" | "blocking-write-and-flush") => {
            answer!(store, (_: Handle, bytes: Vec<u8>) => write(store, &bytes))
        }
        ("io/streams", "flush" | "blocking-flush") => answer!(_, (_: Handle) => Ok::<(), StreamError>(())),
        ("io/poll", "ready") => answer!(_, (_: Handle) => true),
        ("io/poll", "block") => instance.func_wrap(name, |_, _: (Handle,)| Ok(())),
        ("clocks/monotonic-clock", "now") => {
            answer!(store, () => store.data().wasi.started.elapsed().as_nanos() as u64)
        }
        ("clocks/monotonic-clock", "resolution") => answer!(1_u64),
        ("clocks/wall-clock", "now") => {
            answer!(store, () => Datetime { seconds: store.data().limits.now.as_second() as u64, nanoseconds: 0 })
        }
        ("clocks/wall-clock", "resolution") => answer!(Datetime { seconds: 1, nanoseconds: 0 }),
        (_, "get-random-bytes" | "get-insecure-random-bytes") => answer!(_, (length: u64) => random_bytes(length)?),
        (_, "get-random-u64" | "get-insecure-random-u64") => answer!(_, () => random()?),
        ("random/insecure-seed", _) => answer!(_, () => (random()?, random()?)),
        _ => {
            let called = format!("{interface} {name}");
            instance.func_new(name, move |_, _, _, _| {
                bail!("it called {called}, which the sandbox does not allow: a plugin has no files, sockets or timers")
            })
        }
    }
}

fn open(mut store: Store) -> Result<Handle> {
    let handles = &mut store.data_mut().wasi.handles;
    *handles += 1;
    if *handles > MAX_HANDLES {
        bail!("it has more than {MAX_HANDLES} streams open");
    }
    Ok(Resource::new_own(0))
}

fn close(mut store: Store, _: u32) -> Result<()> {
    let handles = &mut store.data_mut().wasi.handles;
    *handles = handles.saturating_sub(1);
    Ok(())
}

fn write(mut store: Store, bytes: &[u8]) -> Result<(), StreamError> {
    let state = store.data_mut();
    for piece in bytes[..bytes.len().min(MAX_BYTES as usize)].split_inclusive(|&byte| byte == b'\n') {
        state.wasi.line.extend(piece);
        if piece.ends_with(b"\n") || state.wasi.line.len() as u64 > MAX_BYTES {
            let line = std::mem::take(&mut state.wasi.line);
            state.write_log(LogLevel::Info, String::from_utf8_lossy(&line).trim_end());
        }
    }
    Ok(())
}

fn random() -> Result<u64> {
    getrandom::u64().map_err(wasmtime::Error::msg)
}

fn random_bytes(length: u64) -> Result<Vec<u8>> {
    if length > MAX_BYTES {
        bail!("it asked for more than {MAX_BYTES} random bytes at once");
    }
    let mut bytes = vec![0; length as usize];
    getrandom::fill(&mut bytes).map_err(wasmtime::Error::msg)?;
    Ok(bytes)
}
