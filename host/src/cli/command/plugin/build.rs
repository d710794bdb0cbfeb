//! `rowvault plugin build`.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context as _, Result, bail};
use rowvault::ErrorKind;
use serde_json::{Value as Json, json};
use sha2::{Digest, Sha256};

use crate::cli::text::number;
use crate::cli::{Context, Exit};

const TARGET: &str = "wasm32-unknown-unknown";

/// Under the home folder: where the advice below puts a toolchain, and where it is looked for.
const TOOLCHAIN: &str = ".cache/rowvault/rust-wasm";

/// A host compiles the component again, in a time that grows with its size.
const PROFILE: [&str; 6] =
    ["inherits='release'", "opt-level='s'", "lto=true", "codegen-units=1", "panic='abort'", "strip=true"];

/// Build a plugin's crate into NAME.wasm in its folder
#[derive(clap::Args)]
pub struct Build {
    /// The folder with its Cargo.toml
    #[arg(default_value = ".")]
    dir: PathBuf,
}

impl Build {
    pub fn execute(&self, context: &Context) -> Result<Exit> {
        if !self.dir.join("Cargo.toml").is_file() {
            let new = context.suggest(&["plugin", "new", "NAME"]);
            return Err(ErrorKind::Config.error(format!("{} has no Cargo.toml: `{new}` makes one", self.dir.display())));
        }
        let (name, built) = self.compile()?;
        let component = fs::read(&built).with_context(|| format!("cannot read {}", built.display()))?;
        let path = self.dir.join(format!("{name}.wasm"));
        // Renamed into place, since a run may be reading the old one.
        let draft = path.with_extension("new.wasm");
        let written = fs::write(&draft, &component).and_then(|()| fs::rename(&draft, &path));
        written.with_context(|| format!("cannot write {}", path.display()))?;

        let (path, sha256) = (path.to_string_lossy(), hex::encode(Sha256::digest(&component)));
        context.show(&json!({ "name": name, "path": path, "bytes": component.len(), "sha256": sha256 }), |page| {
            page.line(format!("Built {path} ({} KiB), with sha256 {sha256}.", number(component.len() as u64 >> 10)));
            let entry = [format!("[plugins.{name}]"), format!("path = {}", toml::Value::from(&*path))];
            page.section("To use it, add this to the configuration, with the path as seen from there:", entry);
        })?;
        Ok(Exit::Done)
    }

    /// The package's name, and the component that cargo has made.
    fn compile(&self) -> Result<(String, PathBuf)> {
        let mut cargo = Command::new("cargo");
        cargo.current_dir(&self.dir).env("RUSTC", self.find_rustc()?).stderr(Stdio::inherit());
        cargo.args(["rustc", "--lib", "--crate-type=cdylib", "--profile=plugin", "--target", TARGET]);
        cargo.args(PROFILE.map(|setting| format!("--config=profile.plugin.{setting}")));
        // That linker comes with rustc, and makes a component where the usual one makes a module.
        cargo.args(["--message-format=json-render-diagnostics", "--", "-Clinker=wasm-component-ld"]);
        let output = cargo.output().context("cannot run cargo; install Rust from https://rustup.rs")?;
        if !output.status.success() {
            bail!("cargo could not build {}", self.dir.display());
        }

        let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Json>().map_while(Result::ok);
        let component = |message: Json| {
            let mut files = message["filenames"].as_array()?.iter().filter_map(Json::as_str);
            files.find(|file| file.ends_with(".wasm")).map(PathBuf::from)
        };
        let built = messages.filter_map(component).last().context("cargo made no .wasm file")?;
        let manifest: toml::Table = fs::read_to_string(self.dir.join("Cargo.toml"))?.parse()?;
        let name = manifest.get("package").and_then(|package| package.get("name")?.as_str());
        Ok((name.context("Cargo.toml names no package")?.to_owned(), built))
    }

    /// The one in `RUSTC` if that is set, or else the first that has the target.
    fn find_rustc(&self) -> Result<OsString> {
        let fetched = std::env::home_dir().map(|home| home.join(TOOLCHAIN).join("bin/rustc").into());
        let choices: Vec<OsString> = match std::env::var_os("RUSTC") {
            Some(chosen) => vec![chosen],
            None => ["rustc".into()].into_iter().chain(fetched).collect(),
        };
        let has_target = |rustc: &OsString| {
            let mut ask = Command::new(rustc);
            let answer = ask.current_dir(&self.dir).args(["--print", "target-libdir", "--target", TARGET]).output();
            answer.is_ok_and(|answer| Path::new(String::from_utf8_lossy(&answer.stdout).trim()).is_dir())
        };
        choices.into_iter().find(has_target).ok_or_else(|| {
            ErrorKind::Config.error(format!(
                "Rust's {TARGET} target is not installed. Add it with\n  rustup target add {TARGET}\n\
                 or, where rustup cannot, with\n  \
                 micromamba create -y -p ~/{TOOLCHAIN} -c conda-forge rust=1.96 rust-std-{TARGET}=1.96"
            ))
        })
    }
}
