//! Applies `audit.retain`: deletes segments that have expired and have been exported to every sink.
//!
//! A `retention` record reaches the disk before any file is deleted, so that `verify` can tell
//! retention from tampering.

use std::{
    collections::HashSet,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    active::ActiveJournal,
    chain::{Chain, JournalError},
    record_builder::RecordBuilder,
};
use crate::{
    audit::{
        directory::JournalDirectory,
        export::ExportCursor,
        lines::LineReader,
        segment::{ChainFiles, Segment},
        timestamp::Timestamp,
    },
    protocol::Object,
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The interval while `retain` is not set, which only has to notice a reload.
const IDLE_POLL_INTERVAL: Duration = Duration::from_secs(2);
const MAX_SWEEP_INTERVAL: Duration = Duration::from_secs(3600);
/// Limits the size of one `retention` record, which lists the files.
const MAX_FILES_PER_RECORD: usize = 1000;
/// This file is deleted when the disk is full, to make room for the `retention` record.
const RESERVE_FILE_NAME: &str = "reserve";
const RESERVE_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
enum RetentionError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the `retention` record cannot be written: {0}")]
    NotRecorded(#[from] JournalError),
    #[error(
        "some have not been exported to {sink_name}; if that sink was removed from the \
         configuration, delete audit/cursors/{sink_name}.json"
    )]
    NotExported { sink_name: String },
}

#[derive(Default)]
pub struct RetentionJob {
    last_sweep_at: Option<Instant>,
    /// The error of the last sweep, so that a persistent error is logged once.
    last_error_message: Option<String>,
}

#[derive(Default)]
struct ExpiredSegments<'a> {
    deletable: Vec<&'a Segment>,
    /// The time of the latest record in `deletable`.
    latest_time: Timestamp,
    /// A sink that has not received some other expired segment.
    lagging_sink_name: Option<String>,
}

impl RetentionJob {
    /// Sweeps ten times per `retain` period, and at least hourly. Returns the delay until the next
    /// call.
    pub fn run_if_due(
        &mut self,
        directory: &JournalDirectory,
        journal: &ActiveJournal,
    ) -> Duration {
        let Some(retain) = journal.config.retain else { return IDLE_POLL_INTERVAL };
        let sweep_interval = (retain / 10).min(MAX_SWEEP_INTERVAL);
        let is_due = self.last_sweep_at.is_none_or(|time| time.elapsed() >= sweep_interval);
        if journal.config.enabled && is_due {
            self.last_sweep_at = Some(Instant::now());
            let result =
                sweep_directory(directory, journal, Timestamp::now().saturating_sub(retain));
            let error_message = result.err().map(|error| error.to_string());
            if error_message != self.last_error_message
                && let Some(message) = &error_message
            {
                tracing::warn!(
                    "`audit.retain` has not deleted all expired journal files: {message}"
                );
            }
            self.last_error_message = error_message;
        }
        POLL_INTERVAL
    }
}

/// Deletes the segments whose last record is older than `cutoff`.
fn sweep_directory(
    directory: &JournalDirectory,
    journal: &ActiveJournal,
    cutoff: Timestamp,
) -> Result<(), RetentionError> {
    let chains = directory.list_chains()?;
    let cursors = ExportCursor::read_all(directory, &journal.config)?;
    let expired = find_expired_segments(&chains, &cursors, &journal.config_path, cutoff)?;
    for segments in expired.deletable.chunks(MAX_FILES_PER_RECORD) {
        record_deletion(directory, &journal.chain, segments, expired.latest_time)?;
        for segment in segments {
            delete_segment(directory, segment)?;
        }
    }

    let has_reserve = directory.path().join(RESERVE_FILE_NAME).exists();
    if !has_reserve && !chains.is_empty() && journal.chain.write_error().is_none() {
        let _ = directory.write_atomic(RESERVE_FILE_NAME, &vec![b'.'; RESERVE_BYTES]);
    }
    delete_stale_lock_files(directory, &chains)?;
    match expired.lagging_sink_name {
        Some(sink_name) => Err(RetentionError::NotExported { sink_name }),
        None => Ok(()),
    }
}

/// Selects a prefix of each chain, so that the remaining segments stay contiguous.
fn find_expired_segments<'a>(
    chains: &'a [Arc<ChainFiles>],
    cursors: &[ExportCursor],
    config_path: &Path,
    cutoff: Timestamp,
) -> io::Result<ExpiredSegments<'a>> {
    let mut expired = ExpiredSegments::default();
    for chain in chains.iter().filter(|chain| !belongs_to_other_config(chain, config_path)) {
        // The last segment of a live chain is still being written.
        let closed_segment_count = chain.segments.len() - usize::from(chain.is_live);
        for segment in &chain.segments[..closed_segment_count] {
            if segment.start_time >= cutoff {
                break;
            }
            let last_time = segment.read_last_time()?;
            if last_time >= cutoff {
                break;
            }
            if let Some(cursor) = cursors.iter().find(|cursor| !cursor.is_exported(segment)) {
                expired.lagging_sink_name = Some(cursor.sink_name.clone());
                break;
            }
            expired.deletable.push(segment);
            expired.latest_time = expired.latest_time.max(last_time);
        }
    }
    Ok(expired)
}

fn record_deletion(
    directory: &JournalDirectory,
    chain: &Chain,
    segments: &[&Segment],
    removed_through: Timestamp,
) -> Result<(), JournalError> {
    if let Some(error) = chain.write_error()
        && fs::remove_file(directory.path().join(RESERVE_FILE_NAME)).is_err()
    {
        return Err(error);
    }
    let mut fields = RecordBuilder::default();
    fields
        .add_string("removed_through", &removed_through.to_string())
        .add_string_list("files", segments.iter().map(|segment| &segment.name));
    chain.append_record("retention", &fields);
    chain.sync_to_disk()
}

fn delete_segment(directory: &JournalDirectory, segment: &Segment) -> io::Result<()> {
    let _ = fs::remove_file(directory.path().join(segment.index_file_name()));
    match fs::remove_file(&segment.path) {
        // Another process that shares the directory has deleted it first.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// Deletes the lock files that crashed processes have left behind.
fn delete_stale_lock_files(
    directory: &JournalDirectory,
    chains: &[Arc<ChainFiles>],
) -> io::Result<()> {
    let ended_chain_ids: HashSet<_> =
        chains.iter().filter(|chain| !chain.is_live).map(|chain| &chain.id).collect();
    for chain_id in directory.list_lock_files()? {
        if ended_chain_ids.contains(&chain_id) {
            let _ = fs::remove_file(directory.lock_path(&chain_id));
        }
    }
    Ok(())
}

/// Whether `chain` was written under another `gateway.toml` that still exists, whose `retain`
/// then applies to it.
fn belongs_to_other_config(chain: &ChainFiles, config_path: &Path) -> bool {
    read_config_path(chain)
        .filter(|path| path != config_path && path.is_file())
        .and_then(|path| path.canonicalize().ok())
        .is_some_and(|path| config_path.canonicalize().ok() != Some(path))
}

/// Reads the `file` field of the chain's first header record.
fn read_config_path(chain: &ChainFiles) -> Option<PathBuf> {
    let line = LineReader::open(&chain.segments[0].path, 0).ok()?.read_line().ok()??;
    Some(PathBuf::from(&*Object::parse(line)?.get_str("file")?))
}
