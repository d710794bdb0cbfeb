//! An entry of `allow_hosts`.

use url::{Host, Url};

/// `name` or `name:port`, matched exactly. With no port, it is the usual one of HTTP or HTTPS.
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "http"), allow(dead_code))]
pub(crate) struct AllowedHost {
    host: Host,
    port: Option<u16>,
}

impl AllowedHost {
    pub fn parse(text: &str) -> Option<Self> {
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, port)) => (host, Some(port.parse().ok()?)),
            None => (text, None),
        };
        Some(Self { host: Host::parse(host).ok().filter(|_| !host.contains('*'))?, port })
    }

    #[cfg_attr(not(feature = "http"), allow(dead_code))]
    pub fn permits(&self, url: &Url) -> bool {
        let port = if self.port.is_some() { url.port_or_known_default() } else { url.port() };
        matches!(url.scheme(), "http" | "https")
            && url.host().is_some_and(|host| host.to_owned() == self.host)
            && port == self.port
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_permits_one_host_and_port() {
        for (entry, url, expected) in [
            ("Example.com", "https://example.COM/path", true),
            ("example.com", "http://example.com:80", true),
            ("example.com:443", "https://example.com", true),
            ("[::1]:8080", "http://[0::1]:8080", true),
            ("example.com:443", "http://example.com", false),
            ("example.com", "https://example.com:8443", false),
            ("example.com", "https://api.example.com", false),
            ("example.com", "https://example.com@other.example", false),
            ("example.com", "ftp://example.com", false),
        ] {
            assert_eq!(AllowedHost::parse(entry).unwrap().permits(&url.parse().unwrap()), expected, "{entry} {url}");
        }
        for entry in ["", "*", "*.example.com", "https://example.com", "example.com/path", "example.com:99999"] {
            assert!(AllowedHost::parse(entry).is_none(), "{entry}");
        }
    }
}
