//! The position up to which each segment has been exported to one sink, in `cursors/{sink}.json`.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fs::{self, File, TryLockError},
    io,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use super::sink::list_configured_sink_names;
use crate::{
    audit::{directory::JournalDirectory, segment::Segment},
    config::AuditConfig,
    storage,
};

const DIRECTORY_NAME: &str = "cursors";
const FORMAT_VERSION: u32 = 1;
/// While an exporter catches up, a crash repeats at most this much work.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);

pub struct ExportCursor {
    pub sink_name: String,
    stored: StoredCursor,
    /// When `stored` first differed from the file.
    dirty_since: Option<Instant>,
    /// Held by the one process that exports to the sink.
    _lock: Option<File>,
}

#[derive(Default, Serialize, Deserialize)]
struct StoredCursor {
    version: u32,
    /// The names of the closed segments that have been exported completely.
    #[serde(rename = "shipped")]
    exported: BTreeSet<String>,
    /// The exported byte count of each other segment, by name.
    offsets: BTreeMap<String, u64>,
}

impl ExportCursor {
    /// Reads, without locking, the cursor of each configured sink and any other cursor on disk.
    pub fn read_all(
        directory: &JournalDirectory,
        config: &AuditConfig,
    ) -> io::Result<Vec<ExportCursor>> {
        let file_names = storage::list_file_names(&directory.path().join(DIRECTORY_NAME))?;
        let mut sink_names: BTreeSet<_> =
            file_names.iter().filter_map(|name| name.strip_suffix(".json")).collect();
        for name in list_configured_sink_names(config) {
            sink_names.insert(name);
        }
        Ok(sink_names.into_iter().map(|name| ExportCursor::read_file(directory, name)).collect())
    }

    /// Locks and reads a cursor. Returns `None` while another process holds the lock.
    pub(super) fn try_acquire(
        directory: &JournalDirectory,
        sink_name: &str,
    ) -> io::Result<Option<ExportCursor>> {
        let cursor_directory = directory.path().join(DIRECTORY_NAME);
        storage::create_private_directory(&cursor_directory)?;
        let lock_path = cursor_directory.join(format!("{sink_name}.lock"));
        let lock = storage::private_file_options().create(true).append(true).open(lock_path)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        let mut cursor = ExportCursor {
            dirty_since: Some(Instant::now()),
            _lock: Some(lock),
            ..ExportCursor::read_file(directory, sink_name)
        };
        // Once the file exists, retention in every process waits for this sink.
        cursor.save(directory);
        Ok(Some(cursor))
    }

    /// An unreadable cursor restarts at the beginning, which repeats records but loses none.
    fn read_file(directory: &JournalDirectory, sink_name: &str) -> ExportCursor {
        let path = directory.path().join(build_file_name(sink_name));
        let stored = serde_json::from_slice::<StoredCursor>(&fs::read(path).unwrap_or_default())
            .ok()
            .filter(|stored| stored.version == FORMAT_VERSION)
            .unwrap_or(StoredCursor { version: FORMAT_VERSION, ..StoredCursor::default() });
        ExportCursor { sink_name: sink_name.into(), stored, dirty_since: None, _lock: None }
    }

    pub fn is_exported(&self, segment: &Segment) -> bool {
        self.stored.exported.contains(&segment.name)
    }

    pub(super) fn get_offset(&self, segment: &Segment) -> u64 {
        self.stored.offsets.get(&segment.name).copied().unwrap_or(0)
    }

    pub(super) fn set_offset(&mut self, segment: &Segment, offset: u64) {
        self.stored.offsets.insert(segment.name.clone(), offset);
        self.dirty_since.get_or_insert_with(Instant::now);
    }

    /// `segment` must be closed.
    pub(super) fn mark_exported(&mut self, segment: &Segment) {
        self.stored.offsets.remove(&segment.name);
        self.stored.exported.insert(segment.name.clone());
        self.dirty_since.get_or_insert_with(Instant::now);
    }

    /// Drops the entries of segments that have been deleted.
    pub(super) fn retain_segments<'a>(&mut self, segments: impl Iterator<Item = &'a Segment>) {
        let names: HashSet<_> = segments.map(|segment| &segment.name).collect();
        self.stored.exported.retain(|name| names.contains(name));
        self.stored.offsets.retain(|name, _| names.contains(name));
    }

    /// Writes any unsaved change. After an error, as on a full disk, exporting continues and the
    /// next call retries.
    pub(super) fn save(&mut self, directory: &JournalDirectory) {
        if self.dirty_since.is_none() {
            return;
        }
        let json = serde_json::to_vec(&self.stored).unwrap_or_default();
        if directory.write_atomic(&build_file_name(&self.sink_name), &json).is_ok() {
            self.dirty_since = None;
        }
    }

    pub(super) fn save_if_due(&mut self, directory: &JournalDirectory) {
        if self.dirty_since.is_some_and(|time| time.elapsed() > SAVE_INTERVAL) {
            self.save(directory);
        }
    }
}

fn build_file_name(sink_name: &str) -> String {
    format!("{DIRECTORY_NAME}/{sink_name}.json")
}
