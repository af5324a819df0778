//! Appends one process's records, in order, to the segments of a chain.
//!
//! Appending only adds to a buffer, so it cannot fail. Bytes that a flush could not write stay in
//! the buffer. Files are therefore only ever appended to, and a line that a full disk truncated is
//! completed later. One mutex protects the chain, and every recorded call takes it.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;

use super::record_builder::RecordBuilder;
use crate::{
    audit::{
        directory::JournalDirectory,
        hash::{ChainHasher, GENESIS_HASH, RecordHash, append_hash_field},
        record::FORMAT_VERSION,
        timestamp::{Timestamp, TimestampFormatter},
    },
    storage, telemetry,
};

/// Timestamps in a chain always increase. If the clock falls this far behind the last record, a
/// new chain takes over.
const MAX_CLOCK_SETBACK: Duration = Duration::from_secs(2);
/// The capacity that a write buffer keeps after a burst.
const RETAINED_BUFFER_BYTES: usize = 256 << 10;

/// The I/O error that prevents records from being written.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct JournalError(Arc<io::Error>);

pub struct Chain {
    pub id: String,
    directory: JournalDirectory,
    /// The path of `gateway.toml`, for header records.
    config_path: String,
    state: Mutex<ChainState>,
}

/// The size and the age at which a new segment is started.
#[derive(Clone, Copy)]
pub struct RotationPolicy {
    pub max_bytes: u64,
    pub max_age: Duration,
}

struct ChainState {
    hasher: ChainHasher,
    rotation: RotationPolicy,
    /// The fields of the `config` record that follows the first header. `None` once appended.
    initial_config_fields: Option<RecordBuilder>,
    next_number: u64,
    /// Every record with a lower number has been written.
    first_unwritten_number: u64,
    last_time: Timestamp,
    last_hash: RecordHash,
    time_formatter: TimestampFormatter,
    /// Records are appended to the last segment. Earlier ones stay until they have been written.
    segments: VecDeque<SegmentWriter>,
    unsynced_files: Vec<Arc<File>>,
    /// A file has been created since the last sync.
    needs_directory_sync: bool,
    write_error: Option<JournalError>,
    /// Calls that were refused since the last successful write, for the `gap` record.
    refused_call_count: u64,
    /// Locked for as long as the chain can grow.
    lock_file: Option<File>,
}

struct SegmentWriter {
    path: PathBuf,
    /// Created by the first write.
    file: Option<Arc<File>>,
    buffer: Vec<u8>,
    first_number: u64,
    start_time: Timestamp,
    /// Includes the bytes in `buffer`.
    size: u64,
}

impl Chain {
    /// Creates a chain with a random id. No file exists until the first record is flushed.
    pub fn new(
        directory: &JournalDirectory,
        config_path: &Path,
        hasher: ChainHasher,
        rotation: RotationPolicy,
        config_fields: RecordBuilder,
    ) -> Arc<Chain> {
        let state = ChainState {
            hasher,
            rotation,
            initial_config_fields: Some(config_fields),
            next_number: 0,
            first_unwritten_number: 0,
            last_time: Timestamp::default(),
            last_hash: GENESIS_HASH,
            time_formatter: TimestampFormatter::default(),
            segments: VecDeque::new(),
            unsynced_files: Vec::new(),
            needs_directory_sync: false,
            write_error: None,
            refused_call_count: 0,
            lock_file: None,
        };
        Arc::new(Chain {
            id: hex::encode(storage::random_bytes::<6>()),
            directory: directory.clone(),
            config_path: config_path.to_string_lossy().into(),
            state: Mutex::new(state),
        })
    }

    pub fn set_rotation(&self, rotation: RotationPolicy) {
        self.state.lock().rotation = rotation;
    }

    pub fn has_records(&self) -> bool {
        self.state.lock().initial_config_fields.is_none()
    }

    /// The error of the last write, if it failed.
    pub fn write_error(&self) -> Option<JournalError> {
        self.state.lock().write_error.clone()
    }

    /// Writes the header and `config` records now, instead of with the first call.
    pub fn write_initial_records(&self) -> Result<(), JournalError> {
        let mut state = self.state.lock();
        self.ensure_segment(&mut state, Timestamp::now());
        self.flush_locked(&mut state)
    }

    /// Buffers a record and returns its number.
    pub fn append_record(&self, kind: &str, fields: &RecordBuilder) -> u64 {
        self.append_locked(&mut self.state.lock(), kind, fields)
    }

    /// Like [`Self::append_record`], for a call that must not run unrecorded. While the journal
    /// cannot be written, it buffers nothing, counts the rejection and fails.
    pub fn try_append_record(
        &self,
        kind: &str,
        fields: &RecordBuilder,
    ) -> Result<u64, JournalError> {
        let mut state = self.state.lock();
        if state.write_error.is_some()
            && let Err(error) = self.flush_locked(&mut state)
        {
            state.refused_call_count += 1;
            return Err(error);
        }
        Ok(self.append_locked(&mut state, kind, fields))
    }

    /// Passes every buffered record to the operating system, unless an earlier flush has already
    /// written the record `number`.
    pub fn flush_through(&self, number: u64) -> Result<(), JournalError> {
        let mut state = self.state.lock();
        if number < state.first_unwritten_number {
            return Ok(());
        }
        self.flush_locked(&mut state)
    }

    /// Flushes and then waits for the disk. The mutex is not held during the wait.
    pub fn sync_to_disk(&self) -> Result<(), JournalError> {
        let mut state = self.state.lock();
        let flush_result = self.flush_locked(&mut state);
        let files = std::mem::take(&mut state.unsynced_files);
        let needs_directory_sync = std::mem::take(&mut state.needs_directory_sync);
        drop(state);

        if needs_directory_sync {
            let _ = File::open(self.directory.path()).and_then(|directory| directory.sync_all());
        }
        let sync_result = files.iter().try_for_each(|file| file.sync_data()).map_err(|error| {
            tracing::error!("the journal's latest records may not have reached the disk: {error}");
            JournalError(Arc::new(error))
        });
        flush_result.and(sync_result)
    }

    /// Rotates an idle segment that has reached its maximum age, so that retention can delete it.
    pub fn rotate_if_due(&self) {
        let mut state = self.state.lock();
        let has_more_than_header = state
            .segments
            .back()
            .is_some_and(|segment| state.next_number > segment.first_number + 1);
        if has_more_than_header && state.write_error.is_none() {
            self.ensure_segment(&mut state, Timestamp::now());
        }
    }

    /// Returns the reason, if any, why a new chain must replace this one.
    pub fn find_restart_reason(&self) -> Option<&'static str> {
        let state = self.state.lock();
        let last_time = state.last_time;
        let open_segment = state.segments.back().filter(|segment| segment.file.is_some());
        let open_path = open_segment.map(|segment| segment.path.clone());
        drop(state);

        if last_time.saturating_sub(MAX_CLOCK_SETBACK) > Timestamp::now() {
            return Some("the system clock has been set back");
        }
        let is_missing = open_path.is_some_and(|path| matches!(path.try_exists(), Ok(false)));
        is_missing.then_some("the current journal file has been moved or deleted")
    }

    fn append_locked(&self, state: &mut ChainState, kind: &str, fields: &RecordBuilder) -> u64 {
        let now = Timestamp::now();
        self.ensure_segment(state, now);
        state.push_record(&self.id, now, kind, fields)
    }

    /// Starts a new segment if there is none, or if the current one is due for rotation.
    fn ensure_segment(&self, state: &mut ChainState, now: Timestamp) {
        let RotationPolicy { max_bytes, max_age } = state.rotation;
        if let Some(segment) = state.segments.back()
            && segment.size < max_bytes
            && segment.start_time > now.saturating_sub(max_age)
        {
            return;
        }
        let mut header = RecordBuilder::default();
        header
            .add_number("version", FORMAT_VERSION)
            .add_string("node", &telemetry::node_name())
            .add_string("file", &self.config_path)
            .add_optional_string("key_id", state.hasher.key_id().as_deref());
        if state.next_number > 0 {
            header
                .add_string("previous", &String::from_utf8_lossy(&state.last_hash))
                .add_string("previous_time", &state.last_time.to_string());
        }
        let first_number = state.next_number;
        let start_time = state.compute_record_time(now);
        state.segments.push_back(SegmentWriter {
            path: self.directory.segment_path(&self.id, first_number, start_time),
            file: None,
            buffer: Vec::new(),
            first_number,
            start_time,
            size: 0,
        });
        state.push_record(&self.id, now, "file", &header);
        if let Some(config_fields) = state.initial_config_fields.take() {
            state.push_record(&self.id, now, "config", &config_fields);
        }
    }

    /// Writes the buffers, and logs the start and the end of a period of write errors.
    fn flush_locked(&self, state: &mut ChainState) -> Result<(), JournalError> {
        if let Err(error) = self.write_buffers(state) {
            let error = JournalError(Arc::new(error));
            if state.write_error.replace(error.clone()).is_none() {
                tracing::error!(
                    "calls are refused until the journal in {} can be written: {error}",
                    self.directory.path().display()
                );
            }
            return Err(error);
        }
        state.first_unwritten_number = state.next_number;
        if state.write_error.take().is_some() {
            tracing::info!("the journal can be written again");
        }
        let refused_call_count = std::mem::take(&mut state.refused_call_count);
        if refused_call_count > 0 {
            let mut fields = RecordBuilder::default();
            self.append_locked(state, "gap", fields.add_number("refused", refused_call_count));
        }
        Ok(())
    }

    fn write_buffers(&self, state: &mut ChainState) -> io::Result<()> {
        while let Some(segment) = state.segments.front_mut() {
            let file = match &segment.file {
                Some(file) => file,
                None => {
                    // The lock comes first, so that no reader sees the chain as ended.
                    if state.lock_file.is_none() {
                        state.lock_file = Some(self.directory.lock_chain(&self.id)?);
                    }
                    state.needs_directory_sync = true;
                    let mut options = storage::private_file_options();
                    let file = options.create_new(true).append(true).open(&segment.path)?;
                    segment.file.insert(Arc::new(file))
                }
            };
            // Not `write_all`, which does not say how much it wrote before an error.
            while !segment.buffer.is_empty() {
                let written_bytes = (&**file).write(&segment.buffer)?;
                if written_bytes == 0 {
                    return Err(io::ErrorKind::WriteZero.into());
                }
                segment.buffer.drain(..written_bytes);
                if !state.unsynced_files.last().is_some_and(|last| Arc::ptr_eq(last, file)) {
                    state.unsynced_files.push(file.clone());
                }
            }
            segment.buffer.shrink_to(RETAINED_BUFFER_BYTES);
            if state.segments.len() == 1 {
                break;
            }
            state.segments.pop_front();
        }
        Ok(())
    }
}

impl ChainState {
    /// Returns `now`, unless that is not later than the last record.
    fn compute_record_time(&self, now: Timestamp) -> Timestamp {
        now.max(self.last_time.successor())
    }

    /// Serializes and hashes a record into the last segment's buffer, and returns its number.
    fn push_record(
        &mut self,
        chain_id: &str,
        now: Timestamp,
        kind: &str,
        fields: &RecordBuilder,
    ) -> u64 {
        let number = self.next_number;
        let time = self.compute_record_time(now);
        let segment = self.segments.back_mut().expect("`ensure_segment` has been called");
        let buffer = &mut segment.buffer;
        let line_start = buffer.len();

        buffer.extend_from_slice(br#"{"time":""#);
        buffer.extend_from_slice(self.time_formatter.format(time));
        let mut digits = itoa::Buffer::new();
        let number_text = digits.format(number);
        for part in [r#"","id":""#, chain_id, "-", number_text, r#"","type":""#, kind, "\""] {
            buffer.extend_from_slice(part.as_bytes());
        }
        buffer.extend_from_slice(fields.as_bytes());
        self.last_hash = self.hasher.hash_record(&self.last_hash, &buffer[line_start..]);
        append_hash_field(buffer, &self.last_hash);

        segment.size += (buffer.len() - line_start) as u64;
        self.last_time = time;
        self.next_number += 1;
        number
    }
}

impl Drop for Chain {
    fn drop(&mut self) {
        let _ = self.sync_to_disk();
        let _ = fs::remove_file(self.directory.lock_path(&self.id));
    }
}
