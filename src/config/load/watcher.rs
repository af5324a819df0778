//! Detects changes to `gateway.toml` and the files that it refers to, and reloads them.
//!
//! The watches are on directories, because editors and Kubernetes replace files instead of writing
//! to them. A file system event only triggers a comparison of contents, which also runs every
//! `POLL_INTERVAL` in case an event is lost.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use notify::{
    EventKind, RecommendedWatcher, RecursiveMode, Watcher,
    event::{AccessKind, AccessMode, ModifyKind},
};
use parking_lot::Mutex;
use tokio::{sync::Notify, time};

use super::config::Config;
use crate::{
    blocking::run_blocking,
    config::{diagnostic::ConfigErrors, environment::Environment, files::ConfigFiles},
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The files are loaded only if two reads that are this far apart return the same contents.
const DEBOUNCE_INTERVAL: Duration = Duration::from_millis(150);
/// How long after its last write to wait for a process that keeps a file open.
const OPEN_WRITER_TIMEOUT: Duration = Duration::from_secs(10);

pub struct ConfigWatcher {
    /// The contents at the most recent load, whether or not they were valid.
    loaded_files: ConfigFiles,
    environment: Environment,
    activity: Arc<FileActivity>,
    /// `None` if the operating system could not create a watcher. Polling still detects changes.
    os_watcher: Option<RecommendedWatcher>,
    watched_directories: HashSet<PathBuf>,
}

impl ConfigWatcher {
    /// `loaded_files` are the files from which the running configuration was resolved.
    pub fn new(loaded_files: ConfigFiles, environment: Environment) -> ConfigWatcher {
        let activity = Arc::new(FileActivity::default());
        let os_watcher = notify::recommended_watcher({
            let activity = activity.clone();
            move |event: notify::Result<notify::Event>| {
                if let Ok(event) = event {
                    activity.record_event(&event);
                }
            }
        });
        let mut watcher = ConfigWatcher {
            loaded_files,
            environment,
            activity,
            os_watcher: os_watcher.ok(),
            watched_directories: HashSet::new(),
        };
        watcher.update_watches();
        watcher
    }

    /// Returns when the contents differ from those of the most recent load. This is cancel-safe.
    pub async fn wait_for_change(&mut self) {
        loop {
            let _ = time::timeout(POLL_INTERVAL, self.activity.changed.notified()).await;
            if self.read_files().await != self.loaded_files {
                return;
            }
        }
    }

    /// Waits until the files have stopped changing, then loads the configuration.
    pub async fn load(&mut self) -> Result<Config, ConfigErrors> {
        let mut files = self.wait_for_stable_files().await;
        let environment = self.environment.clone();
        let (result, files) =
            run_blocking(move || (Config::resolve(&mut files, &environment), files)).await;
        self.loaded_files = files;
        self.update_watches();
        if result.as_ref().is_ok_and(|config| config.auth.is_some()) {
            self.environment.requires_auth = true;
        }
        result
    }

    async fn wait_for_stable_files(&mut self) -> ConfigFiles {
        let mut previous = self.read_files().await;
        loop {
            self.update_watches();
            time::sleep(DEBOUNCE_INTERVAL).await;
            let current = self.read_files().await;
            if current == previous && !self.activity.has_open_writer() {
                return current;
            }
            previous = current;
        }
    }

    async fn read_files(&self) -> ConfigFiles {
        let files = self.loaded_files.clone();
        run_blocking(move || files.reread_files()).await
    }

    /// Watches the directory of each file and, for a symbolic link, that of its current target.
    fn update_watches(&mut self) {
        let canonical_paths: Vec<PathBuf> =
            self.loaded_files.paths().flat_map(Path::canonicalize).collect();
        let directories: HashSet<PathBuf> = self
            .loaded_files
            .paths()
            .chain(canonical_paths.iter().map(PathBuf::as_path))
            .filter_map(|path| path.parent()?.canonicalize().ok())
            .collect();
        if let Some(os_watcher) = &mut self.os_watcher {
            // Errors are ignored because polling covers a directory that cannot be watched.
            for directory in self.watched_directories.difference(&directories) {
                let _ = os_watcher.unwatch(directory);
            }
            for directory in directories.difference(&self.watched_directories) {
                let _ = os_watcher.watch(directory, RecursiveMode::NonRecursive);
            }
        }
        self.watched_directories = directories;
        self.activity.set_tracked_paths(canonical_paths);
    }
}

/// The state that the operating system's watcher thread shares with [`ConfigWatcher`].
#[derive(Default)]
struct FileActivity {
    changed: Notify,
    /// Maps each file's canonical path to the time of its last write, if the writer still has the
    /// file open.
    open_writes: Mutex<HashMap<PathBuf, Option<Instant>>>,
}

impl FileActivity {
    fn set_tracked_paths(&self, paths: Vec<PathBuf>) {
        let mut open_writes = self.open_writes.lock();
        let mut previous = std::mem::take(&mut *open_writes);
        for path in paths {
            let last_write = previous.remove(&path).flatten();
            open_writes.entry(path).or_insert(last_write);
        }
    }

    fn record_event(&self, event: &notify::Event) {
        // A rename, creation or removal under any name may retarget a link to a tracked file.
        let (last_write, may_change_links) = match event.kind {
            // Only inotify reports when a writer closes the file.
            EventKind::Modify(ModifyKind::Data(_)) if cfg!(target_os = "linux") => {
                (Some(Instant::now()), false)
            }
            EventKind::Access(AccessKind::Close(AccessMode::Write)) => (None, false),
            EventKind::Access(_) | EventKind::Modify(ModifyKind::Metadata(_)) => return,
            _ => (None, true),
        };
        let mut is_tracked = false;
        for path in &event.paths {
            if let Some(open_write) = self.open_writes.lock().get_mut(path) {
                *open_write = last_write;
                is_tracked = true;
            }
        }
        if is_tracked || may_change_links {
            self.changed.notify_one();
        }
    }

    fn has_open_writer(&self) -> bool {
        let open_writes = self.open_writes.lock();
        open_writes.values().flatten().any(|last_write| last_write.elapsed() < OPEN_WRITER_TIMEOUT)
    }
}
