//! The `host` interface: a log, a stopwatch and a way to fail, which every plugin has.

use serde::Serialize;

use super::Purpose;
use super::sandbox::State;
use super::wit::rowvault::plugin::host::{Host, Level};
use super::wit::rowvault::plugin::lacks;

/// In one call.
const MAX_LOG_LINES: usize = 100;
const MAX_MESSAGE_CHARS: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LogLevel {
    Debug,
    Info,
    Warn,
}

#[derive(Clone, Debug, Serialize)]
pub struct LogLine {
    pub level: LogLevel,
    pub message: String,
}

impl State {
    pub fn write_log(&mut self, level: LogLevel, message: &str) {
        self.logged = self.logged.saturating_add(1);
        let (level, message) = match self.logged.saturating_sub(MAX_LOG_LINES) {
            0 => (level, printable(message)),
            1 => {
                (LogLevel::Warn, format!("it logged more than {MAX_LOG_LINES} lines in one call; the rest are dropped"))
            }
            _ => return,
        };
        let plugin = &self.limits.plugin;
        match level {
            _ if self.limits.purpose == Purpose::Trial => self.limits.usage().log.push(LogLine { level, message }),
            LogLevel::Debug => tracing::debug!("plugin {plugin}: {message}"),
            LogLevel::Info => tracing::info!("plugin {plugin}: {message}"),
            LogLevel::Warn => tracing::warn!("plugin {plugin}: {message}"),
        }
    }
}

impl Host for State {
    fn log(&mut self, level: Level, message: String) -> wasmtime::Result<()> {
        let level = match level {
            Level::Debug => LogLevel::Debug,
            Level::Info => LogLevel::Info,
            Level::Warn => LogLevel::Warn,
        };
        self.write_log(level, &message);
        Ok(())
    }

    fn elapsed(&mut self) -> wasmtime::Result<u64> {
        Ok(self.began.elapsed().as_millis() as u64)
    }

    fn abort(&mut self, message: String) -> wasmtime::Result<()> {
        wasmtime::bail!("it trapped ({})", printable(&message))
    }
}

/// Importing them says all there is to say.
impl lacks::Host for State {
    fn select(&mut self) -> wasmtime::Result<()> {
        Ok(())
    }

    fn archive(&mut self) -> wasmtime::Result<()> {
        Ok(())
    }

    fn destroy(&mut self) -> wasmtime::Result<()> {
        Ok(())
    }
}

/// A plugin's text, made fit for a report or a terminal: one short line with no control codes.
pub fn printable(text: &str) -> String {
    let mut chars = text.chars().map(|c| if c.is_control() { ' ' } else { c });
    let mut line: String = chars.by_ref().take(MAX_MESSAGE_CHARS).collect();
    line.extend(chars.next().map(|_| '…'));
    line
}
