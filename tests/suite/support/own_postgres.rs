//! A PostgreSQL server that one test has to itself, and may crash. It listens on a socket file only, at first.

use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::{Connection, Process, until, variable};

const NOBODY: u32 = 65534;

pub struct OwnPostgres {
    pub url: String,
    /// Settings for the next launch.
    pub options: Vec<String>,
    programs: PathBuf,
    process: Option<Process>,
    folder: TempDir,
}

impl OwnPostgres {
    /// From the same programs as the server that all tests share.
    pub async fn start() -> Self {
        let mut shared = Connection::open(&variable("ROWVAULT_TEST_POSTGRES")).await;
        let programs = shared.rows("SELECT setting FROM pg_config WHERE name = 'BINDIR'").await.remove(0).into();
        let folder = TempDir::with_prefix_in("rowvault-postgres.", "/tmp").unwrap();
        // PostgreSQL refuses to run as root.
        if folder.path().metadata().unwrap().uid() == 0 {
            chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let host = folder.path().display().to_string().replace('/', "%2F");
        let url = format!("postgres://postgres:ledger-secret@{host}/postgres");
        let mut server = Self { url, options: Vec::new(), programs, process: None, folder };
        let options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"];
        Process::start(server.command("initdb").args(options)).wait().await.exits(0);
        server.launch().await;
        server
    }

    /// Without a checkpoint, so commits that had not reached the log are lost.
    pub async fn crash(&mut self) {
        let process = self.process.take().unwrap();
        process.signal("QUIT");
        process.wait().await;
    }

    pub async fn launch(&mut self) {
        let mut command = self.command("postgres");
        command.args(["--listen_addresses=", "--fsync=off", "-k"]).arg(self.folder.path()).args(&self.options);
        self.process = Some(Process::start(&mut command));
        until("the server answers", async || tokio_postgres::connect(&self.url, tokio_postgres::NoTls).await.is_ok())
            .await;
    }

    /// Runs a shell script in the data folder as the server's user, and gives that folder.
    pub async fn prepare(&self, script: &str) -> PathBuf {
        let data = self.folder.path().join("data");
        Process::start(self.as_owner("sh".into()).current_dir(&data).args(["-ec", script])).wait().await.exits(0);
        data
    }

    fn command(&self, program: &str) -> Command {
        let mut command = self.as_owner(self.programs.join(program));
        command.current_dir(&self.folder).args(["-D", "data"]).env_remove("PGPORT");
        command
    }

    fn as_owner(&self, program: PathBuf) -> Command {
        let mut command = Command::new(program);
        if self.folder.path().metadata().unwrap().uid() == NOBODY {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

impl Drop for OwnPostgres {
    /// Only on QUIT does it take its children and shared memory along.
    fn drop(&mut self) {
        let Some(mut process) = self.process.take() else { return };
        if !process.has_ended() {
            process.signal("QUIT");
        }
        while !process.has_ended() {
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    }
}
