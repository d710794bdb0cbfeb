//! The `rowvault` command. It uses nothing but the library's public API.

mod cli;
mod json;
#[cfg(feature = "server")]
mod server;

fn main() -> std::process::ExitCode {
    cli::main()
}
