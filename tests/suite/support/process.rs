//! The binary, run in a site's folder.

use std::fs::File;
use std::process::{Child, Command, Stdio};

use tempfile::NamedTempFile;

use super::{Site, until};

/// Killed when dropped.
pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

#[derive(Debug)]
pub struct Output {
    /// -1 if a signal ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Site {
    pub fn command(&self, arguments: &[&str]) -> Command {
        let binary = std::env::var_os("ROWVAULT_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_rowvault").into());
        let mut command = Command::new(binary);
        command.args(arguments).current_dir(self.folder()).stdin(Stdio::null());
        command
    }

    pub fn spawn(&self, arguments: &[&str]) -> Process {
        Process::start(&mut self.command(arguments))
    }

    pub async fn rowvault(&self, arguments: &[&str]) -> Output {
        self.spawn(arguments).wait().await
    }
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let open = |file: &NamedTempFile| File::create(file).unwrap();
        let child = command.stdout(open(&stdout)).stderr(open(&stderr)).spawn().unwrap();
        Self { child, stdout, stderr }
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    /// What it has written so far.
    pub fn stderr(&self) -> String {
        read(&self.stderr)
    }

    /// Sends `INT`, `TERM`, `STOP` or the like.
    pub fn signal(&self, name: &str) {
        let script = format!("kill -s {name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
    }

    /// `kill -9`.
    pub fn kill(self) {}

    pub async fn wait(mut self) -> Output {
        until("the process ends", async || self.has_ended()).await;
        let code = self.child.wait().unwrap().code().unwrap_or(-1);
        Output { code, stdout: read(&self.stdout), stderr: self.stderr() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "process {} ({:?}) had said:\n{}{}",
                self.id(),
                self.child.try_wait(),
                self.stdout(),
                self.stderr()
            );
        }
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

impl Output {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "\n{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned()
}
