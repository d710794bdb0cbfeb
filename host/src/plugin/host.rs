//! The `host` interface: a log, a stopwatch and a way to fail, which every plugin has.

use super::sandbox::State;
use super::wit::rowvault::plugin::host::{Host, Level};

/// In one call.
const MAX_LOG_LINES: usize = 100;
const MAX_MESSAGE_CHARS: usize = 500;

impl Host for State {
    fn log(&mut self, level: Level, message: String) -> wasmtime::Result<()> {
        let plugin = &self.limits.plugin;
        if self.logged < MAX_LOG_LINES {
            match level {
                Level::Debug => tracing::debug!("plugin {plugin}: {}", printable(&message)),
                Level::Info => tracing::info!("plugin {plugin}: {}", printable(&message)),
                Level::Warn => tracing::warn!("plugin {plugin}: {}", printable(&message)),
            }
        } else if self.logged == MAX_LOG_LINES {
            tracing::warn!("plugin {plugin} logged more than {MAX_LOG_LINES} lines in one call; the rest are dropped");
        }
        self.logged += 1;
        Ok(())
    }

    fn elapsed(&mut self) -> wasmtime::Result<u64> {
        Ok(self.began.elapsed().as_millis() as u64)
    }

    fn abort(&mut self, message: String) -> wasmtime::Result<()> {
        wasmtime::bail!("it trapped ({})", printable(&message))
    }
}

/// A plugin's text, made fit for a report or a terminal: one short line with no control codes.
pub fn printable(text: &str) -> String {
    let mut chars = text.chars().map(|c| if c.is_control() { ' ' } else { c });
    let mut line: String = chars.by_ref().take(MAX_MESSAGE_CHARS).collect();
    line.extend(chars.next().map(|_| '…'));
    line
}
