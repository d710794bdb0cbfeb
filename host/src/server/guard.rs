//! Who gets in.
//!
//! A token counts only in the `Authorization` header. A browser never adds that by itself, as it
//! would a cookie, so another site's form or script arrives with no authority.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tokio::sync::Semaphore;

use super::reply::{Problem, Reply};
use super::tokens::{Role, Tokens};

/// Each may hold a connection to the database. Further ones wait.
const MOST_REQUESTS: usize = 16;

const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
         trusted-types 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

pub struct Guard {
    tokens: Tokens,
    /// Besides loopback's names. `None` takes any.
    hosts: Option<Vec<String>>,
    seats: Arc<Semaphore>,
}

impl Guard {
    pub fn new(tokens: Tokens, listen: SocketAddr, hosts: Vec<String>) -> Self {
        let hosts = (listen.ip().is_loopback() || !hosts.is_empty()).then_some(hosts);
        Self { tokens, hosts, seats: Arc::new(Semaphore::new(MOST_REQUESTS)) }
    }

    /// A site that points its own name at 127.0.0.1 still sends that name. It cannot do so with an address.
    fn answers_to(&self, host: Option<&HeaderValue>) -> bool {
        let Some(hosts) = &self.hosts else { return true };
        let Some(host) = host.and_then(|host| Authority::try_from(host.as_bytes()).ok()) else { return false };
        let name = host.host();
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || hosts.iter().map(String::as_str).chain(["localhost"]).any(|known| known.eq_ignore_ascii_case(name))
    }
}

/// Around every request, public ones too.
pub async fn protect(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let mut response = if guard.answers_to(request.headers().get(header::HOST)) {
        next.run(request).await
    } else {
        let message = "the service does not answer to this host name: name it with --allow-host";
        Problem::new(StatusCode::FORBIDDEN, "forbidden", message).into_response()
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Lets a request pass whose token has at least `role`, and hands that token to the handler.
pub async fn admit(State((guard, role)): State<(Arc<Guard>, Role)>, mut request: Request, next: Next) -> Reply {
    let credentials = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let bearer =
        credentials.and_then(|text| text.split_once(' ')).filter(|(kind, _)| kind.eq_ignore_ascii_case("bearer"));
    let token = match bearer.map(|(_, secret)| (guard.tokens.clone(), secret.trim().to_owned())) {
        Some((tokens, secret)) => tokio::task::spawn_blocking(move || tokens.find(&secret)).await??,
        None => None,
    };
    let Some(token) = token else {
        let message = "send a valid token as `Authorization: Bearer TOKEN`; `rowvault token add` makes one";
        return Err(Problem::new(StatusCode::UNAUTHORIZED, "unauthorized", message));
    };
    if token.role < role {
        let message = format!("the token {} is read-only, and this needs an admin's", token.name);
        return Err(Problem::new(StatusCode::FORBIDDEN, "forbidden", message));
    }
    request.extensions_mut().insert(token);
    let seat = Arc::clone(&guard.seats).acquire_owned().await?;
    // A task of its own, so that a client who hangs up leaves no transaction half done.
    let handler = async move {
        let _seat = seat;
        next.run(request).await
    };
    Ok(tokio::spawn(handler).await?)
}
