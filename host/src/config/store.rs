//! Stores: what a rule's `store` can say, and the options of a `[stores.NAME]`.

use std::path::{Path, PathBuf};

use crate::model::Period;

/// The store that a rule has unless it names another.
pub const TABLE_STORE: &str = "table";

/// A Parquet store with a name. Batches remember the name, so the files can move with its `url`.
#[derive(Clone, Default)]
pub struct StoreEntry {
    /// `file:FOLDER` or `s3://BUCKET/PREFIX`.
    pub url: String,
    pub s3: S3Options,
    /// Takes the place of `url`.
    #[cfg(feature = "parquet")]
    pub(super) objects: Option<std::sync::Arc<dyn object_store::ObjectStore>>,
}

/// What is left out comes from the usual `AWS_` variables. Not `Debug`, for it holds secrets.
#[derive(Clone, Default, PartialEq)]
pub struct S3Options {
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub access_key_id: Option<String>,
    pub secret_access_key: Option<String>,
    pub session_token: Option<String>,
    /// `AES256`, `aws:kms` or `aws:kms:dsse`.
    pub server_side_encryption: Option<String>,
    pub sse_kms_key_id: Option<String>,
    /// For one request.
    pub timeout: Option<Period>,
}

/// Where a Parquet store is.
#[cfg_attr(not(feature = "s3"), allow(dead_code))]
pub(crate) enum Location {
    Folder(PathBuf),
    S3 {
        bucket: String,
        prefix: String,
        options: Box<S3Options>,
    },
    #[cfg(feature = "parquet")]
    Custom(std::sync::Arc<dyn object_store::ObjectStore>),
}

impl StoreEntry {
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), ..Self::default() }
    }

    /// Keeps the files in an embedder's own storage. A write must be durable once it has returned.
    #[cfg(feature = "parquet")]
    pub fn custom(objects: std::sync::Arc<dyn object_store::ObjectStore>) -> Self {
        Self { objects: Some(objects), ..Self::default() }
    }

    /// The error never repeats the URL, into which somebody may have put a key.
    pub(crate) fn locate(&self, folder: &Path) -> Result<Location, &'static str> {
        #[cfg(feature = "parquet")]
        if let Some(objects) = &self.objects {
            return Ok(Location::Custom(objects.clone()));
        }
        if self.url.contains(char::is_control) {
            return Err("has a control character: put a path with backslashes in 'single quotes'");
        }
        if let Some(path) = self.url.strip_prefix("file:") {
            return match path.strip_prefix("//").unwrap_or(path) {
                path if path.trim().is_empty() => Err("needs a folder after file:"),
                path => Ok(Location::Folder(folder.join(path))),
            };
        }
        let rest = self.url.strip_prefix("s3://").ok_or("must be \"file:FOLDER\" or \"s3://BUCKET/PREFIX\"")?;
        let (bucket, prefix) = rest.trim_end_matches('/').split_once('/').unwrap_or((rest.trim_end_matches('/'), ""));
        if bucket.is_empty() || !bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte)) {
            return Err("must start with just the bucket's name: keys and endpoints go under [stores.NAME]");
        }
        if prefix.contains('?') || (!prefix.is_empty() && prefix.split('/').any(|part| matches!(part, "" | "." | "..")))
        {
            return Err("has a prefix with ?, //, . or .. in it: options go under [stores.NAME]");
        }
        Ok(Location::S3 { bucket: bucket.to_owned(), prefix: prefix.to_owned(), options: Box::new(self.s3.clone()) })
    }
}
