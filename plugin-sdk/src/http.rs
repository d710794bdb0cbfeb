//! Requests to the hosts that the plugin's `allow_hosts` lists.
//!
//! ```
//! use rowvault_sdk::http::{Request, Response};
//!
//! rowvault_sdk::testing::serve(|_| Ok(Response::new(200, "[1, 2]")));
//! let ids: Vec<u32> = Request::get("https://example.com/ids").header("accept", "application/json").send()?.json()?;
//! assert_eq!(ids, [1, 2]);
//! # Ok::<(), rowvault_sdk::Error>(())
//! ```
//!
//! The requests for a whole batch of records share one `timeout`. Previews call hooks too: see
//! [`Record::is_dry_run`](crate::Record::is_dry_run).

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;

#[derive(Clone, Debug)]
#[must_use]
#[non_exhaustive]
pub struct Request {
    pub method: String,
    pub url: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Response {
    pub status: u16,
    /// Their names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn new(method: &str, url: impl Into<String>) -> Self {
        Self { method: method.to_owned(), url: url.into(), headers: Vec::new(), body: Vec::new() }
    }

    pub fn get(url: impl Into<String>) -> Self {
        Self::new("GET", url)
    }

    pub fn post(url: impl Into<String>) -> Self {
        Self::new("POST", url)
    }

    pub fn header(mut self, name: &str, value: impl Into<String>) -> Self {
        self.headers.push((name.to_owned(), value.into()));
        self
    }

    pub fn json(self, body: &impl Serialize) -> Result<Self> {
        Ok(Self { body: serde_json::to_vec(body)?, ..self }.header("content-type", "application/json"))
    }

    /// Any status is a response, and not an error.
    pub fn send(self) -> Result<Response> {
        #[cfg(target_family = "wasm")]
        return crate::guest::send(self);
        #[cfg(not(target_family = "wasm"))]
        crate::testing::respond(&self)
    }
}

impl Response {
    /// A response for a test.
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: Vec::new(), body: body.into() }
    }

    /// The body of a response with a 2xx status. Any other status is an error.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        if !(200..300).contains(&self.status) {
            return Err(format!("the service answered with status {}", self.status).into());
        }
        // serde's message would quote the body, which may hold a record's values.
        serde_json::from_slice(&self.body).map_err(|_| "the service's answer is not JSON of the expected shape".into())
    }
}
