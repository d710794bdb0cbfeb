//! `sslmode` and its companions, with the meanings that libpq gives them.

use std::sync::Arc;

use anyhow::Result;
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::verifier::Verifier;
use crate::model::ErrorKind;

pub struct TlsOptions {
    mode: Option<String>,
    root: Option<String>,
    certificate: Option<String>,
    key: Option<String>,
}

impl TlsOptions {
    pub fn from_environment() -> Self {
        let get = |name| std::env::var(name).ok();
        Self { mode: get("PGSSLMODE"), root: get("PGSSLROOTCERT"), certificate: get("PGSSLCERT"), key: get("PGSSLKEY") }
    }

    /// Takes one `name=value` of a URL, if it is about TLS.
    pub fn take(&mut self, pair: &str) -> bool {
        let pair = pair.replace('+', "%2B");
        let Some((name, value)) = url::form_urlencoded::parse(pair.as_bytes()).next() else { return false };
        let slot = match &*name {
            "sslmode" => &mut self.mode,
            "sslrootcert" => &mut self.root,
            "sslcert" => &mut self.certificate,
            "sslkey" => &mut self.key,
            _ => return false,
        };
        *slot = Some(value.into_owned());
        true
    }
}

pub fn connector(options: &TlsOptions) -> Result<(SslMode, MakeRustlsConnect)> {
    let wrong = |message: &str| ErrorKind::Config.error(message);
    let root = options.root.as_deref();
    let system = root == Some("system");
    let mode = options.mode.as_deref().unwrap_or(if system { "verify-full" } else { "prefer" });
    let (ssl_mode, trusted) = match (mode, root) {
        ("disable", _) => (SslMode::Disable, None),
        ("verify-full", None | Some("system")) => {
            (SslMode::Require, Some(rustls_native_certs::load_native_certs().certs))
        }
        // Anyone can get a certificate from a public authority, so only its name proves anything.
        _ if system => return Err(wrong("sslrootcert=system needs sslmode=verify-full")),
        ("verify-ca", None) => return Err(wrong("sslmode=verify-ca needs sslrootcert=FILE")),
        ("allow" | "prefer", _) => (SslMode::Prefer, root.map(certificates).transpose()?),
        ("require" | "verify-ca" | "verify-full", _) => (SslMode::Require, root.map(certificates).transpose()?),
        _ => return Err(wrong("sslmode must be disable, prefer, require, verify-ca or verify-full")),
    };
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but needs only a C compiler to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier = Verifier::new(trusted, mode == "verify-full", provider.signature_verification_algorithms);
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match (&options.certificate, &options.key) {
        (None, None) => builder.with_no_client_auth(),
        (Some(certificate), Some(path)) => {
            let key = PrivateKeyDer::from_pem_file(path).map_err(|error| unreadable(path, error))?;
            builder.with_client_auth_cert(certificates(certificate)?, key).map_err(|error| unreadable(path, error))?
        }
        _ => return Err(wrong("sslcert and sslkey go together; give both or neither")),
    };
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok((ssl_mode, MakeRustlsConnect::new(config)))
}

fn certificates(path: &str) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err(unreadable(path, "it holds no certificate")),
        found => found.map_err(|error| unreadable(path, error)),
    }
}

fn unreadable(path: &str, cause: impl std::fmt::Display) -> anyhow::Error {
    ErrorKind::Config.error(format!("cannot use {path} for TLS: {cause}; name a file in PEM form"))
}
