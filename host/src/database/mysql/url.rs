//! From a `mysql://` URL to the driver's options. Parameters are those of the `mysql` client.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use mysql_async::{ClientIdentity, Opts, OptsBuilder, SslOpts};
use percent_encoding::percent_decode_str;
use url::{Host, Url};

use crate::model::{ErrorKind, did_you_mean};

const PARAMETERS: [&str; 5] = ["socket", "ssl-mode", "ssl-ca", "ssl-cert", "ssl-key"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SslMode {
    Disabled,
    Preferred,
    Required,
    VerifyCa,
    VerifyIdentity,
}

pub(super) struct Target {
    pub opts: Opts,
    pub ssl_mode: SslMode,
    /// Where the server is, for messages.
    pub place: String,
}

/// No error repeats the URL, which may hold a password.
pub(super) fn parse(url: &str) -> Result<Target> {
    let wrong = |what: String| ErrorKind::Config.error(format!("the MySQL URL {what}"));
    let url = Url::parse(url).map_err(|error| {
        wrong(format!("is malformed ({error}); write mysql://USER:PASSWORD@HOST/DATABASE, with @ / ? # as %XX"))
    })?;
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let mut given: [Option<String>; 5] = Default::default();
    for (name, value) in url.query_pairs() {
        let name = name.replace('_', "-");
        let Some(n) = PARAMETERS.iter().position(|known| *known == name) else {
            return Err(wrong(format!("has an unknown parameter{}", did_you_mean(&name, &PARAMETERS))));
        };
        given[n] = Some(value.into_owned());
    }
    let [socket, mode, ca, certificate, key] = given;

    let ssl_mode = match mode.map(|mode| mode.to_uppercase().replace('-', "_")).as_deref() {
        None | Some("PREFERRED" | "REQUIRED") if ca.is_some() => SslMode::VerifyCa,
        None | Some("PREFERRED") => SslMode::Preferred,
        Some("DISABLED") => SslMode::Disabled,
        Some("REQUIRED") => SslMode::Required,
        Some("VERIFY_CA") => SslMode::VerifyCa,
        Some("VERIFY_IDENTITY") => SslMode::VerifyIdentity,
        Some(_) => {
            return Err(wrong(
                "needs an ssl-mode of DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY".into(),
            ));
        }
    };
    // Anyone can get a certificate from a public authority, so without a name it proves nothing.
    if ssl_mode == SslMode::VerifyCa && ca.is_none() {
        return Err(wrong("has ssl-mode=VERIFY_CA but no ssl-ca; add it, or use VERIFY_IDENTITY".into()));
    }
    let file = |path: String| match std::fs::File::open(&path) {
        Ok(_) => Ok(PathBuf::from(path).into()),
        Err(error) => Err(wrong(format!("names {path}, which cannot be read: {error}"))),
    };
    let identity = match (certificate, key) {
        (Some(certificate), Some(key)) => Some(ClientIdentity::new(file(certificate)?, file(key)?)),
        (None, None) => None,
        _ => return Err(wrong("needs both ssl-cert and ssl-key, or neither".into())),
    };
    let ssl = SslOpts::default()
        .with_disable_built_in_roots(ca.is_some())
        .with_root_certs(ca.into_iter().map(file).collect::<Result<_>>()?)
        .with_client_identity(identity)
        .with_danger_accept_invalid_certs(ssl_mode < SslMode::VerifyCa)
        .with_danger_skip_domain_validation(ssl_mode < SslMode::VerifyIdentity);

    let host = match url.host() {
        Some(Host::Ipv6(address)) => address.to_string(),
        Some(host) => host.to_string(),
        None => "localhost".to_owned(),
    };
    let port = url.port().unwrap_or(3306);
    let place = format!("MySQL at {}", socket.clone().unwrap_or_else(|| format!("{host}:{port}")));
    let database = decode(url.path().trim_start_matches('/'));
    let opts = OptsBuilder::default()
        .ip_or_hostname(host)
        .tcp_port(port)
        .user(Some(decode(url.username())))
        .pass(url.password().map(decode))
        .db_name(Some(database).filter(|name| !name.is_empty()))
        .ssl_opts((ssl_mode != SslMode::Disabled && socket.is_none()).then_some(ssl))
        .socket(socket)
        // Else the driver moves to whatever socket the server names, which may be another server's.
        .prefer_socket(false)
        .tcp_keepalive(Some(Duration::from_secs(60)))
        .client_found_rows(true)
        // The server's limit binds only what is sent to it. Given both, the driver asks for neither.
        .max_allowed_packet(Some(1 << 30))
        .wait_timeout(Some(0))
        .connect_attribute("program_name", "rowvault");
    Ok(Target { opts: opts.into(), ssl_mode, place })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_authority_is_checked_in_every_mode_that_encrypts() {
        let authority = tempfile::NamedTempFile::new().unwrap();
        for mode in ["", "&ssl-mode=PREFERRED", "&ssl-mode=REQUIRED"] {
            let target = parse(&format!("mysql://app@db/shop?ssl-ca={}{mode}", authority.path().display())).unwrap();
            assert_eq!(target.ssl_mode, SslMode::VerifyCa);
            assert!(!target.opts.ssl_opts().unwrap().accept_invalid_certs());
        }
    }
}
