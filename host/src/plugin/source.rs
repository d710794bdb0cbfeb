//! Finds a plugin's bytes, and refuses the wrong ones before anything is compiled.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;

use sha2::{Digest, Sha256};

use crate::config::{PluginEntry, PluginSource};

pub const BUNDLED: &[(&str, &[u8])] = &[
    ("age", include_bytes!("../../bundled/age.wasm")),
    ("query", include_bytes!("../../bundled/query.wasm")),
    ("redact", include_bytes!("../../bundled/redact.wasm")),
    ("retain", include_bytes!("../../bundled/retain.wasm")),
];

const MAX_SIZE: usize = 64 << 20;

pub struct Source<'a> {
    /// What a message calls it: its path, if it has one.
    pub origin: String,
    pub bytes: Cow<'a, [u8]>,
    pub sha256: String,
}

pub fn read<'a>(name: &str, entry: &'a PluginEntry) -> Result<Source<'a>, String> {
    let (origin, bytes): (String, Cow<[u8]>) = match &entry.source {
        Some(PluginSource::Path(path)) => {
            let mut bytes = Vec::new();
            File::open(path)
                .and_then(|file| file.take(MAX_SIZE as u64 + 1).read_to_end(&mut bytes))
                .map_err(|error| format!("cannot read {}: {error}; build it, or correct `path`", path.display()))?;
            (path.display().to_string(), bytes.into())
        }
        Some(PluginSource::Bytes(bytes)) => ("the given code".into(), (&**bytes).into()),
        None => match BUNDLED.iter().find(|(bundled, _)| *bundled == name) {
            Some((_, bytes)) => ("the bundled code".into(), (*bytes).into()),
            None => return Err(format!("it is not bundled; give [plugins.{name}] the `path` of its .wasm file")),
        },
    };
    if bytes.len() > MAX_SIZE {
        return Err(format!("{origin} is over the limit of {} MiB; build it with optimisation", MAX_SIZE >> 20));
    }

    let sha256 = hex::encode(Sha256::digest(&bytes));
    if let Some(pinned) = entry.sha256.as_ref().filter(|pinned| !pinned.eq_ignore_ascii_case(&sha256)) {
        return Err(format!("{origin} has sha256 {sha256}, not {pinned}; if the change is meant, update `sha256`"));
    }
    // After the magic number come two bytes of version, and two that tell a module from a component.
    match *bytes {
        [0, b'a', b's', b'm', _, _, 1, 0, ..] => Ok(Source { origin, bytes, sha256 }),
        [0, b'a', b's', b'm', _, _, 0, 0, ..] => Err(format!(
            "{origin} is a core WebAssembly module, not a component; build it with `rowvault plugin build`"
        )),
        _ => Err(format!("{origin} is not WebAssembly; `path` must name the plugin's built .wasm file")),
    }
}
