//! Looks around as a program built for WASI would, and keeps each record with what it found as the reason.

#![cfg(target_family = "wasm")]

use std::sync::atomic::{AtomicU32, Ordering};

use rowvault_sdk::http::Request;
use rowvault_sdk::{Plugin, Record, Result, Verdict};

wit_bindgen::generate!({
    inline: "
        package sample:nosy;
        world nosy {
            import wasi:cli/environment@0.2.3;
            import wasi:filesystem/preopens@0.2.3;
            import wasi:sockets/instance-network@0.2.3;
        }
        package wasi:cli@0.2.3 {
            interface environment { get-environment: func() -> list<tuple<string, string>>; }
        }
        package wasi:filesystem@0.2.3 {
            interface types { resource descriptor; }
            interface preopens { use types.{descriptor}; get-directories: func() -> list<tuple<descriptor, string>>; }
        }
        package wasi:sockets@0.2.3 {
            interface network { resource network; }
            interface instance-network { use network.{network}; instance-network: func() -> network; }
        }
    ",
    generate_all,
});

static SEEN: AtomicU32 = AtomicU32::new(0);

#[derive(serde::Deserialize)]
struct Nosy {
    at: Target,
    url: Option<String>,
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Target {
    Environment,
    Files,
    Sockets,
    Memory,
    HostHeader,
}

impl Plugin for Nosy {
    fn select(&self, _: &Record) -> Result<Verdict> {
        Ok(Verdict::keep(match self.at {
            Target::Environment => format!("{} variables", wasi::cli::environment::get_environment().len()),
            Target::Files => format!("{} folders", wasi::filesystem::preopens::get_directories().len()),
            Target::Sockets => format!("{:?}", wasi::sockets::instance_network::instance_network()),
            Target::Memory => format!("{} earlier records", SEEN.fetch_add(1, Ordering::Relaxed)),
            Target::HostHeader => {
                let request = Request::get(self.url.as_ref().ok_or("it needs a `url`")?);
                format!("status {}", request.header("Host", "other.example").send()?.status)
            }
        }))
    }
}
rowvault_sdk::export!(Nosy);
