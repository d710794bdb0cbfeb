//! Sends a plugin's request, and checks every URL on the way against its grant.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use reqwest::redirect::{Attempt, Policy};
use reqwest::{Client, Method};
use url::Url;

use super::{Request, Response};
use crate::config::AllowedHost;

/// For a request, and for a response.
const MAX_BODY: usize = 4 << 20;
const MAX_HEADERS: usize = 100;
const MAX_REDIRECTS: usize = 5;

const METHODS: [Method; 6] = [Method::GET, Method::HEAD, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];

/// With these a request could reach another site behind the allowed address, or hide a second one.
const RESERVED_HEADERS: [&str; 6] = ["host", "connection", "content-length", "te", "transfer-encoding", "upgrade"];

/// The hosts of one hook, with connections that no other hook shares.
#[derive(Clone)]
pub struct Grant {
    hosts: Arc<[AllowedHost]>,
    client: Arc<OnceLock<Result<Client, String>>>,
}

impl Grant {
    pub fn new(hosts: &[String]) -> Self {
        Self { hosts: hosts.iter().filter_map(|host| AllowedHost::parse(host)).collect(), client: Arc::default() }
    }

    /// Blocks, so it is for the thread that runs the plugin. No error repeats a path, a query or a
    /// header, which may hold a record's values or a secret.
    pub(super) fn send(&self, plugin: &str, request: Request, timeout: Duration) -> Result<Response, String> {
        let url = Url::parse(&request.url).map_err(|error| format!("it asked for a URL that is wrong: {error}"))?;
        check(&self.hosts, plugin, &url)?;
        let method = METHODS.into_iter().find(|method| method.as_str() == request.method);
        let method = method.ok_or("the method of a request must be GET, HEAD, POST, PUT, PATCH or DELETE")?;
        if request.body.len() > MAX_BODY || request.headers.len() > MAX_HEADERS {
            return Err(format!("its request is over the limit of {} MiB and {MAX_HEADERS} headers", MAX_BODY >> 20));
        }

        let server = url.origin().ascii_serialization();
        let client = self.client.get_or_init(|| self.connect(plugin)).as_ref()?;
        let mut outgoing = client.request(method, url).timeout(timeout).body(request.body);
        for (name, value) in request.headers {
            if RESERVED_HEADERS.iter().any(|reserved| name.eq_ignore_ascii_case(reserved)) {
                return Err(format!("a plugin may not set the header {name}"));
            }
            outgoing = outgoing.header(name, value);
        }
        let response = tokio::runtime::Handle::current().block_on(exchange(outgoing));
        response.map_err(|error| format!("its request to {server} failed: {}", error.root_cause()))
    }

    fn connect(&self, plugin: &str) -> Result<Client, String> {
        let (hosts, plugin) = (self.hosts.clone(), plugin.to_owned());
        let follow = move |attempt: Attempt| match check_redirect(&hosts, &plugin, &attempt) {
            Ok(()) => attempt.follow(),
            Err(refusal) => attempt.error(refusal),
        };
        let build = || -> anyhow::Result<Client> {
            let mut roots = rustls::RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but needs only a C compiler to build")]
            let tls = rustls::ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
            let tls = tls.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
            let client = Client::builder().tls_backend_preconfigured(tls).no_proxy().referer(false);
            Ok(client.user_agent("rowvault").redirect(Policy::custom(follow)).build()?)
        };
        build().map_err(|error| format!("cannot start an HTTP client: {error:#}"))
    }
}

fn check(hosts: &[AllowedHost], plugin: &str, url: &Url) -> Result<(), String> {
    if hosts.iter().any(|host| host.permits(url)) {
        return Ok(());
    }
    let Some(host) = url.host().filter(|_| matches!(url.scheme(), "http" | "https")) else {
        return Err("a URL must start with http:// or https://".into());
    };
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    Err(format!("{host}{port} is not among the `allow_hosts` of [plugins.{plugin}]"))
}

fn check_redirect(hosts: &[AllowedHost], plugin: &str, attempt: &Attempt) -> Result<(), String> {
    if attempt.previous().len() > MAX_REDIRECTS {
        return Err(format!("it was redirected more than {MAX_REDIRECTS} times"));
    }
    if attempt.url().scheme() != "https" && attempt.previous().iter().any(|url| url.scheme() == "https") {
        return Err("it was redirected away from HTTPS".into());
    }
    check(hosts, plugin, attempt.url()).map_err(|refusal| format!("it was redirected, and {refusal}"))
}

async fn exchange(request: reqwest::RequestBuilder) -> anyhow::Result<Response> {
    let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        anyhow::ensure!(
            body.len() + chunk.len() <= MAX_BODY,
            "the response is over the limit of {} MiB",
            MAX_BODY >> 20
        );
        body.extend_from_slice(&chunk);
    }
    let headers = response.headers().iter();
    let headers = headers.map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()));
    Ok(Response { status: response.status().as_u16(), headers: headers.collect(), body })
}
