//! Named tokens, one file each. A file holds a hash, so reading it lets nobody in.
//!
//! A token is 256 random bits, which no guessing reaches: a plain SHA-256 is enough.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use rowvault::ErrorKind;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tempfile::NamedTempFile;

const FIRST: &str = "admin";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// May read everything, archived records included, and change nothing
    ReadOnly,
    /// May do everything
    Admin,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Token {
    pub name: String,
    pub role: Role,
    pub created: Timestamp,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    #[serde(flatten)]
    token: Token,
    #[serde(with = "hex")]
    sha256: [u8; 32],
}

/// The folder is read for each request, so adding and revoking need no restart.
#[derive(Clone)]
pub struct Tokens {
    folder: PathBuf,
}

impl Tokens {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    /// Gives the secret, which cannot be had again.
    pub fn add(&self, name: &str, role: Role) -> Result<String> {
        let file = self.file(name, "json")?;
        let mut random = [0; 32];
        getrandom::fill(&mut random).map_err(|error| ErrorKind::Other.error(format!("no random numbers: {error}")))?;
        let secret = format!("rv_{}", hex::encode(random));
        let token = Token { name: name.to_owned(), role, created: Timestamp::now() };
        let stored = serde_json::to_string(&Stored { token, sha256: Sha256::digest(&secret).into() })?;
        match self.create(&file, &stored) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists && file.exists() => {
                Err(ErrorKind::Config.error(format!("a token named {name} exists: revoke it, or choose another name")))
            }
            written => written.map(|()| secret).with_context(|| format!("cannot write {}", file.display())),
        }
    }

    /// Where there is no token, makes an admin's, and gives the file that holds its secret.
    pub fn add_first(&self) -> Result<Option<PathBuf>> {
        if !self.list()?.is_empty() {
            return Ok(None);
        }
        let secret = match self.add(FIRST, Role::Admin) {
            // Another node that shares the folder was quicker.
            Err(_) if !self.list()?.is_empty() => return Ok(None),
            secret => secret?,
        };
        let file = self.file(FIRST, "token")?;
        let written = remove(&file).and_then(|_| self.create(&file, &secret));
        written.with_context(|| format!("cannot write {}", file.display()))?;
        Ok(Some(file))
    }

    pub fn revoke(&self, name: &str) -> Result<()> {
        let (file, secret) = (self.file(name, "json")?, self.file(name, "token")?);
        match remove(&secret).and(remove(&file)).with_context(|| format!("cannot remove {}", file.display()))? {
            true => Ok(()),
            false => Err(ErrorKind::Config.error(format!("{} has no token named {name}", self.folder.display()))),
        }
    }

    pub fn list(&self) -> Result<Vec<Token>> {
        let mut tokens: Vec<Token> = self.read()?.into_iter().map(|stored| stored.token).collect();
        tokens.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(tokens)
    }

    /// How long it takes tells nothing of how near `secret` came.
    pub fn find(&self, secret: &str) -> Result<Option<Token>> {
        let hash = Sha256::digest(secret);
        Ok(self.read()?.into_iter().find(|stored| stored.sha256[..].ct_eq(&hash).into()).map(|stored| stored.token))
    }

    /// A file that is damaged, or was revoked just now, lets nobody in and shuts nobody else out.
    fn read(&self) -> Result<Vec<Stored>> {
        let entries = match fs::read_dir(&self.folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.with_context(|| format!("cannot read the tokens in {}", self.folder.display()))?,
        };
        let read = |file: PathBuf| {
            let stored: Stored = serde_json::from_slice(&fs::read(&file).ok()?).ok()?;
            // A copy under another file name would outlive its revoking.
            (self.file(&stored.token.name, "json").ok()? == file).then_some(stored)
        };
        let files = entries.flatten().map(|entry| entry.path());
        Ok(files.filter(|file| file.extension().is_some_and(|ending| ending == "json")).filter_map(read).collect())
    }

    fn file(&self, name: &str, ending: &str) -> Result<PathBuf> {
        let is_safe = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.@".contains(&byte);
        if !(1..=64).contains(&name.len()) || !name.bytes().all(is_safe) || name.starts_with(['.', '-']) {
            let form = "1 to 64 ASCII letters, digits, -, _, . and @, and does not start with . or -";
            return Err(ErrorKind::Config.error(format!("the name of a token has {form}")));
        }
        Ok(self.folder.join(format!("{name}.{ending}")))
    }

    /// Owner-only from its first byte, and whole or not there.
    fn create(&self, file: &Path, line: &str) -> io::Result<()> {
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&self.folder)?;
        let mut draft = NamedTempFile::new_in(&self.folder)?;
        writeln!(draft, "{line}")?;
        draft.as_file().sync_all()?;
        draft.persist_noclobber(file)?;
        Ok(())
    }
}

/// Whether the file was there.
fn remove(file: &Path) -> io::Result<bool> {
    match fs::remove_file(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        removed => removed.map(|()| true),
    }
}
