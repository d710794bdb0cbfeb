//! The `http` interface: requests to the hosts in a plugin's `allow_hosts`, and to no others.
//!
//! Proxy variables are ignored. They were set for the operator's programs, and would let a third
//! host see and answer what only the allowed ones should.

use super::sandbox::State;
use super::wit::rowvault::plugin::http::{Host, Request, Response};

#[cfg(feature = "http")]
pub use self::client::Grant;

impl Host for State {
    fn send(&mut self, request: Request) -> wasmtime::Result<Result<Response, String>> {
        let response = self.limits.http.send(&self.limits.plugin, request, self.time_left()?);
        // A request that used up the call's time ends the call, whatever the plugin would make of it.
        self.time_left()?;
        Ok(response)
    }
}

#[cfg(not(feature = "http"))]
#[derive(Clone)]
pub struct Grant;

#[cfg(not(feature = "http"))]
impl Grant {
    pub fn new(_: &[String]) -> Self {
        Self
    }

    fn send(&self, _: &str, _: Request, _: std::time::Duration) -> Result<Response, String> {
        Err("it sends HTTP requests, which needs a build of rowvault with the http feature".into())
    }
}

#[cfg(feature = "http")]
mod client;
