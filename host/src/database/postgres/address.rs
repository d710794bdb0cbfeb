//! A `postgres://` URL, read as libpq reads it. Of its variables, only the password and those for TLS count.

use std::time::Duration;

use anyhow::Result;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls::{self, TlsOptions};
use crate::model::ErrorKind;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Address {
    pub config: Config,
    pub tls: MakeRustlsConnect,
    /// The hosts and ports, for messages.
    pub name: String,
}

impl Address {
    pub fn parse(url: &str) -> Result<Self> {
        // A password may hold a `?`, and a parameter an `@`.
        let after_password = url.find('@').and_then(|at| Some(at + url[at..].find('?')?));
        let mark = after_password.or_else(|| url.find('?').filter(|&mark| url[mark..].contains('=')));
        let (base, query) = mark.map_or((url, ""), |mark| (&url[..mark], &url[mark + 1..]));

        // The driver knows only some of libpq's TLS parameters.
        let mut options = TlsOptions::from_environment();
        let rest: Vec<&str> = query.split('&').filter(|pair| !pair.is_empty() && !options.take(pair)).collect();
        // libpq would go to the second place, and the driver to the first.
        let names_a_place = |pair: &&str| pair.starts_with("host=") || pair.starts_with("port=");
        if rest.iter().any(names_a_place) && base.parse::<Config>().is_ok_and(|base| !base.get_hosts().is_empty()) {
            return Err(ErrorKind::Config
                .error("the PostgreSQL URL has a host, and also a `host` or `port` parameter: give the place once"));
        }
        // The driver takes any `@` for the end of the credentials.
        let url =
            if rest.is_empty() { base.to_owned() } else { format!("{base}?{}", rest.join("&").replace('@', "%40")) };
        // The driver's reason is left out, since it may quote a piece of the password.
        let mut config: Config = url.parse().map_err(|_| {
            ErrorKind::Config.error(
                "the PostgreSQL URL cannot be read: write postgres://USER:PASSWORD@HOST:PORT/DATABASE, \
                 percent-encode @ : / ? and % in a password, and check the names of its parameters",
            )
        })?;

        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            config.host(if cfg!(target_os = "linux") { "/var/run/postgresql" } else { "localhost" });
        }
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        if config.get_application_name().is_none() {
            config.application_name("rowvault");
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_TIMEOUT);
        }
        if config.get_keepalives_idle() == Config::new().get_keepalives_idle() {
            config.keepalives_idle(Duration::from_secs(30));
        }
        let (mode, tls) = tls::connector(&options)?;
        // No TLS is spoken over a socket file.
        let local = config.get_hostaddrs().is_empty() && !config.get_hosts().iter().any(|h| matches!(h, Host::Tcp(_)));
        config.ssl_mode(if local { SslMode::Disable } else { mode });
        Ok(Self { name: name(&config), config, tls })
    }

    /// The time for each host in turn, since the driver's own limit ends once a socket is open.
    pub fn patience(&self) -> Duration {
        let each = self.config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
        each.saturating_mul(self.config.get_hosts().len().max(1) as u32)
    }
}

fn name(config: &Config) -> String {
    let hosts = config.get_hosts().iter().map(|host| match host {
        Host::Tcp(name) => name.clone(),
        #[cfg(unix)]
        Host::Unix(folder) => folder.display().to_string(),
    });
    let mut hosts: Vec<String> = hosts.collect();
    if hosts.is_empty() {
        hosts.extend(config.get_hostaddrs().iter().map(ToString::to_string));
    }
    let ports = config.get_ports();
    let named = hosts.iter().enumerate().map(|(n, host)| match host.contains('@') {
        // An `@` that was not encoded leaves the end of the password in the host.
        true => "a host with @ in its name (write @ in a password as %40)".to_owned(),
        false => format!("{host}:{}", ports.get(n).or(ports.first()).unwrap_or(&5432)),
    });
    named.collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_leads_where_libpq_would_go_or_is_refused() {
        let place = |url: &str| Address::parse(url).map(|address| address.name).ok();
        assert_eq!(place("postgres://db/shop?user=me@corp").as_deref(), Some("db:5432"));
        assert_eq!(place("postgres://app@/shop?host=db&port=5433").as_deref(), Some("db:5433"));
        assert_eq!(place("postgres://app@localhost/shop?host=/run/pg"), None);
    }
}
