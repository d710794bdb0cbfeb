//! Servers for a test that changes settings which every client would feel.

use std::process::Command;

use tempfile::TempDir;

/// Stopped when dropped.
pub struct Servers(TempDir);

impl Servers {
    /// `current` is the option of `tests/servers`.
    pub fn start(current: bool) -> Self {
        let servers = Self(TempDir::with_prefix("rowvault-servers.").unwrap());
        let started = servers.command("start").args(current.then_some("--current")).output().unwrap();
        assert!(started.status.success(), "{}", String::from_utf8_lossy(&started.stderr));
        servers
    }

    /// The value that `tests/servers` gave to one of its variables.
    pub fn url(&self, variable: &str) -> String {
        let exports = std::fs::read_to_string(self.0.path().join("env")).unwrap();
        exports.lines().find_map(|line| line.strip_prefix(&format!("export {variable}="))).unwrap().to_owned()
    }

    fn command(&self, action: &str) -> Command {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/servers"));
        command.arg(action).arg(self.0.path());
        command
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        self.command("stop").output().ok();
    }
}
