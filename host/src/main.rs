//! The `rowvault` command. It uses nothing but the library's public API.

mod cli;
mod json;
#[cfg(feature = "server")]
mod server;

/// A move makes and frees several small values for each row, on several threads.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}
