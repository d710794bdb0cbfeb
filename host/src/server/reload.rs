//! Following the configuration file and its plugins. What cannot be put in force changes nothing.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use rowvault::config::PluginSource;
use rowvault::{Archiver, Config, ErrorKind};

use super::lock;

/// Looking, unlike a subscription to events, also sees a swapped symbolic link and a network file system.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
/// For how long a configuration that was overwritten, and not replaced, must stay the same.
const STILL_IN_PLACE: Duration = Duration::from_secs(10);
/// How long to leave a database alone that could not be reached.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// Where the configuration comes from.
pub struct Source {
    load: Box<dyn Fn() -> Result<Config> + Send + Sync>,
    /// The configuration, then the plugins that it names.
    files: Vec<PathBuf>,
    /// Of those files, when they were last read. `None` for one that was missing.
    tried: Vec<Option<Stamp>>,
    /// They are to be read even if they have not changed.
    again: bool,
}

#[derive(PartialEq)]
struct Stamp {
    size: u64,
    modified: SystemTime,
    /// Another file that takes its name has another.
    inode: u64,
}

impl Source {
    pub fn new(file: PathBuf, load: impl Fn() -> Result<Config> + Send + Sync + 'static) -> Self {
        Self { load: Box::new(load), files: vec![file], tried: Vec::new(), again: false }
    }

    /// Also refuses what only the database and the plugins can tell, such as an unknown column.
    pub(super) async fn open(&mut self) -> Result<Archiver> {
        // Stamped before it is read, so that a change meanwhile is seen at the next look.
        (self.tried, self.again) = (self.files.iter().map(stamp).collect(), false);
        let config = (self.load)()?;
        self.files.truncate(1);
        self.files.extend(config.plugins.values().filter_map(|plugin| match &plugin.source {
            Some(PluginSource::Path(path)) => Some(path.clone()),
            _ => None,
        }));
        self.tried.splice(1.., self.files[1..].iter().map(stamp));

        let archiver = Archiver::open(config).await?;
        for rule in archiver.config().rules.iter().filter(|rule| rule.active) {
            // Any other fault stops only its own rule, which says so at each tick.
            if let Err(error) = archiver.backlog(&rule.name).await
                && matches!(error.kind(), ErrorKind::Config | ErrorKind::Unreachable)
            {
                return Err(error.into());
            }
        }
        Ok(archiver)
    }

    /// Waits for a change that can be put in force, and keeps `problem` up to date meanwhile.
    pub(super) async fn next(&mut self, problem: &Mutex<Option<String>>) -> Archiver {
        loop {
            self.settled_change().await;
            let error = match self.open().await {
                Ok(archiver) => {
                    *lock(problem) = None;
                    return archiver;
                }
                Err(error) => error,
            };
            let message = format!("{error:#}");
            if lock(problem).replace(message.clone()).as_ref() != Some(&message) {
                tracing::warn!("the old configuration stays in force: {message}");
            }
            if ErrorKind::of(&error) == ErrorKind::Unreachable {
                self.again = true;
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
        }
    }

    /// Half a file can be a valid configuration that selects more than the whole one, so a change counts only once two
    /// looks agree, and once a writer that has stalled halfway has had time to go on.
    async fn settled_change(&self) {
        let inode = |stamps: &[Option<Stamp>]| Some(stamps.first()?.as_ref()?.inode);
        let (mut before, mut since) = (Vec::new(), Instant::now());
        loop {
            let now: Vec<Option<Stamp>> = self.files.iter().map(stamp).collect();
            let in_place =
                now.first() != self.tried.first() && inode(&self.tried).is_none_or(|old| Some(old) == inode(&now));
            if now != before {
                (before, since) = (now, Instant::now());
            } else if (self.again || now != self.tried) && (!in_place || since.elapsed() >= STILL_IN_PLACE) {
                return;
            }
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
    }
}

fn stamp(file: &PathBuf) -> Option<Stamp> {
    let metadata = std::fs::metadata(file).ok()?;
    #[cfg(unix)]
    let inode = std::os::unix::fs::MetadataExt::ino(&metadata);
    #[cfg(not(unix))]
    let inode = 0;
    Some(Stamp { size: metadata.len(), modified: metadata.modified().ok()?, inode })
}
