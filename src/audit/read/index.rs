//! Summarizes a time range, with the summary of each segment cached in `index/`.
//!
//! The index files can be deleted at any time. One holds `FORMAT_PREFIX`, a BLAKE3 checksum and a
//! postcard-encoded [`SegmentIndex`].

use std::{
    cmp::Reverse,
    fs,
    io::{self, Read, Seek},
    sync::Arc,
    time::Instant,
};

use serde::{Deserialize, Serialize};

use super::{
    call_reader::CallReader,
    filter::CallFilter,
    record_reader::{RecordPosition, RecordReader},
    summary::{CallStats, CallSummary, OVERFLOW_NAME},
};
use crate::audit::{
    directory::JournalDirectory,
    outcome::Outcome,
    segment::{ChainFiles, Segment},
    timestamp::Timestamp,
};

const FORMAT_PREFIX: &[u8] = b"trunkline-audit-index-v1\n";
/// Fewer new bytes than this are as fast to read from the journal as from an index file.
const MIN_INDEXED_BYTES: u64 = 64 << 10;
/// Enough to include the hash at the end of a record.
const FINGERPRINT_BYTES: usize = 80;

#[derive(Default, Serialize, Deserialize)]
struct SegmentIndex {
    /// `summary` covers the calls that start before this offset, all of which have ended.
    indexed_bytes: u64,
    /// The bytes just before `indexed_bytes`. They include a chain hash, so they identify
    /// everything before them.
    fingerprint: Vec<u8>,
    summary: CallSummary,
}

/// Returns the summary of the matching calls, and whether it is complete. After `deadline`, large
/// unindexed parts of the journal are skipped, so the newest segments are read first.
pub fn summarize_calls(
    directory: &JournalDirectory,
    filter: &CallFilter,
    deadline: Option<Instant>,
) -> io::Result<(CallSummary, bool)> {
    let chains = directory.list_chains()?;
    let mut segments = Vec::new();
    for chain in &chains {
        let range = chain.find_segments_in_range(filter.since, filter.until)?;
        segments.extend(range.map(|index| (chain, index, &chain.segments[index])));
    }
    segments.sort_by_key(|(.., segment)| Reverse(segment.start_time));
    directory.progress.add_total(segments.iter().map(|(.., segment)| segment.size()).sum());

    let mut total = CallSummary::default();
    let mut is_complete = true;
    for (chain, segment_index, segment) in segments {
        let is_within_range = filter.since <= segment.start_time
            && (filter.until == Timestamp::MAX
                || chain.read_end_time(segment_index)? < filter.until);
        if is_within_range && filter.is_time_only() {
            let mut index = load_index(directory, segment).unwrap_or_default();
            directory.progress.add_processed(index.indexed_bytes);
            let unindexed_bytes = segment.size().saturating_sub(index.indexed_bytes);
            let is_past_deadline = deadline.is_some_and(|deadline| Instant::now() > deadline);
            if unindexed_bytes >= MIN_INDEXED_BYTES && is_past_deadline {
                is_complete = false;
            } else if unindexed_bytes > 0 {
                extend_index(directory, chain, segment_index, &mut index, &mut total)?;
            }
            total.merge(&index.summary);
        } else if can_skip_segment(directory, segment, filter) {
            directory.progress.add_processed(segment.size());
        } else {
            add_matching_calls(chain, segment_index, filter, &mut total)?;
        }
    }
    Ok((total, is_complete))
}

/// Whether the index proves that no call in `segment` matches `filter`.
pub fn can_skip_segment(
    directory: &JournalDirectory,
    segment: &Segment,
    filter: &CallFilter,
) -> bool {
    if filter.is_time_only() {
        return false;
    }
    let Some(index) = load_index(directory, segment) else { return false };
    if index.indexed_bytes != segment.size() {
        return false;
    }
    let has_matching_outcome = |stats: &CallStats| {
        Outcome::ALL
            .into_iter()
            .any(|outcome| filter.matches_outcome(outcome) && stats.outcome_count(outcome) > 0)
    };
    // An entry that merges several names may include a matching one.
    let may_match_tool = |name: &str| {
        name.starts_with('(') || name.ends_with("/resource:*") || filter.matches_tool(name)
    };
    let may_match_caller = |name: &str| {
        name == OVERFLOW_NAME
            || name.split_once(':').is_some_and(|(kind, name)| filter.matches_caller(kind, name))
    };
    let CallSummary { tools, callers, .. } = &index.summary;
    !tools.iter().any(|(name, stats)| has_matching_outcome(stats) && may_match_tool(name))
        || !callers
            .iter()
            .any(|(name, stats)| has_matching_outcome(stats) && may_match_caller(name))
}

fn add_matching_calls(
    chain: &Arc<ChainFiles>,
    segment_index: usize,
    filter: &CallFilter,
    summary: &mut CallSummary,
) -> io::Result<()> {
    let records = RecordReader::open_near(chain, segment_index, |time, _| time < filter.since)?;
    let mut reader = CallReader::new(records, RecordPosition::after_segment(segment_index), filter);
    while let Some((_, call)) = reader.read_call()? {
        summary.add_call(&call);
    }
    Ok(())
}

/// Adds the segment's unindexed calls to `index`, and saves it if it has grown enough.
///
/// Indexing stops at the first running call, whose outcome will change. That call and all later
/// ones are added to `unindexed_summary` instead, and are read again by the next query.
fn extend_index(
    directory: &JournalDirectory,
    chain: &Arc<ChainFiles>,
    segment_index: usize,
    index: &mut SegmentIndex,
    unindexed_summary: &mut CallSummary,
) -> io::Result<()> {
    let filter = CallFilter::default();
    let start = RecordPosition::new(segment_index, index.indexed_bytes);
    let end = RecordPosition::after_segment(segment_index);
    let mut reader = CallReader::new(RecordReader::open_at(chain, start)?, end, &filter);
    let mut first_running_position = None;
    while let Some((position, call)) = reader.read_call()? {
        if call.outcome == Outcome::Running {
            first_running_position.get_or_insert(position);
        }
        match first_running_position {
            Some(_) => unindexed_summary.add_call(&call),
            None => index.summary.add_call(&call),
        }
    }

    let end_offset = first_running_position.unwrap_or(reader.end_position()).offset;
    let extends_closed_segment = index.indexed_bytes > 0
        && end_offset > index.indexed_bytes
        && !chain.is_last_segment(segment_index);
    if end_offset >= index.indexed_bytes + MIN_INDEXED_BYTES || extends_closed_segment {
        let segment = &chain.segments[segment_index];
        index.indexed_bytes = end_offset;
        index.fingerprint = read_fingerprint(segment, end_offset).unwrap_or_default();
        let encoded = postcard::to_vec(index).map_err(io::Error::other)?;
        let contents = [FORMAT_PREFIX, blake3::hash(&encoded).as_bytes(), &encoded].concat();
        // A user with read-only access to the journal queries it without an index.
        let _ = directory.write_atomic(&segment.index_file_name(), &contents);
    }
    Ok(())
}

/// Returns `None` if the index file is missing or damaged, or does not match the segment.
fn load_index(directory: &JournalDirectory, segment: &Segment) -> Option<SegmentIndex> {
    let contents = fs::read(directory.path().join(segment.index_file_name())).ok()?;
    let (checksum, encoded) = contents.strip_prefix(FORMAT_PREFIX)?.split_first_chunk::<32>()?;
    if blake3::hash(encoded) != *checksum {
        return None;
    }
    let index: SegmentIndex = postcard::from_bytes(encoded).ok()?;
    (read_fingerprint(segment, index.indexed_bytes).ok()? == index.fingerprint).then_some(index)
}

fn read_fingerprint(segment: &Segment, end_offset: u64) -> io::Result<Vec<u8>> {
    let mut file = fs::File::open(&segment.path)?;
    file.seek(io::SeekFrom::Start(end_offset.saturating_sub(FINGERPRINT_BYTES as u64)))?;
    let mut fingerprint = vec![0; FINGERPRINT_BYTES];
    file.read_exact(&mut fingerprint)?;
    Ok(fingerprint)
}
