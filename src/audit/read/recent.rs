//! Finds the latest matching calls by scanning segments backwards, one block at a time.

use std::{cmp::Reverse, collections::BinaryHeap, io, sync::Arc, time::Instant};

use super::{
    call::RecordedCall,
    call_reader::{CallReader, read_single_call},
    filter::CallFilter,
    index::can_skip_segment,
    record_reader::{RecordPosition, RecordReader},
};
use crate::audit::{
    directory::JournalDirectory,
    lines::LineReader,
    segment::{ChainFiles, Segment},
    timestamp::Timestamp,
};

const REVERSE_SCAN_BYTES: u64 = 128 << 10;

/// One page of calls.
pub struct RecentCalls {
    /// Latest first.
    pub calls: Vec<CallMatch>,
    /// If there may be more matches, the `until` of the next page.
    pub next_before: Option<Timestamp>,
}

pub struct CallMatch {
    /// May lack its payloads. [`Self::load_complete_call`] restores them.
    pub call: RecordedCall,
    /// The location of the start record, if payloads were removed from `call`.
    payload_source: Option<(Arc<ChainFiles>, RecordPosition)>,
}

/// The part of a segment that has not been scanned. The field order sorts the latest part last.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct UnscannedRange {
    /// Every call in the range starts before this time.
    end_time: Timestamp,
    chain_index: usize,
    segment_index: usize,
    /// `None` until the segment is first visited.
    end_offset: Option<u64>,
}

impl RecentCalls {
    pub(super) fn new(calls: Vec<CallMatch>, page_size: usize) -> RecentCalls {
        let is_full = calls.len() == page_size;
        let next_before = calls.last().filter(|_| is_full).map(|oldest| oldest.call.time);
        RecentCalls { calls, next_before }
    }
}

impl From<RecordedCall> for CallMatch {
    fn from(call: RecordedCall) -> CallMatch {
        CallMatch { call, payload_source: None }
    }
}

impl CallMatch {
    pub fn load_complete_call(self) -> io::Result<RecordedCall> {
        let Some((chain, position)) = self.payload_source else { return Ok(self.call) };
        Ok(read_single_call(RecordReader::open_at(&chain, position)?)?.unwrap_or(self.call))
    }
}

/// Finds the latest `max_count` matching calls. At `deadline`, returns a shorter page without gaps.
pub fn find_recent_calls(
    directory: &JournalDirectory,
    filter: &CallFilter,
    max_count: usize,
    deadline: Option<Instant>,
) -> io::Result<RecentCalls> {
    let chains = directory.list_chains()?;
    let mut ranges = BinaryHeap::new();
    for (chain_index, chain) in chains.iter().enumerate() {
        for segment_index in chain.find_segments_in_range(filter.since, filter.until)? {
            let end_time = chain.read_end_time(segment_index)?.successor().min(filter.until);
            ranges.push(UnscannedRange { end_time, chain_index, segment_index, end_offset: None });
        }
    }

    let mut matches: Vec<CallMatch> = Vec::new();
    while let Some(range) = ranges.pop() {
        let UnscannedRange { end_time, segment_index, .. } = range;
        let is_page_final = matches.len() == max_count
            && matches.last().is_none_or(|oldest| oldest.call.time >= end_time);
        if is_page_final {
            break;
        }
        // The scan must have moved past `until`, or the next page would repeat this query.
        if end_time < filter.until && deadline.is_some_and(|deadline| Instant::now() > deadline) {
            matches.retain(|call_match| call_match.call.time >= end_time);
            return Ok(RecentCalls { calls: matches, next_before: Some(end_time) });
        }

        let chain = &chains[range.chain_index];
        let segment = &chain.segments[segment_index];
        let end_offset = match range.end_offset {
            Some(offset) => offset,
            None if can_skip_segment(directory, segment, filter) => continue,
            None if end_time < filter.until => segment.size(),
            None => find_offset_at_time(chain, segment_index, filter.until)?,
        };
        let (start_offset, start_time) = find_block_start(segment, end_offset)?;
        let records =
            RecordReader::open_at(chain, RecordPosition::new(segment_index, start_offset))?;
        let mut reader =
            CallReader::new(records, RecordPosition::new(segment_index, end_offset), filter);
        while let Some((position, mut call)) = reader.read_call()? {
            let payload_source = call.strip_payloads().then(|| (chain.clone(), position));
            matches.push(CallMatch { call, payload_source });
        }
        matches.sort_by_key(|call_match| Reverse(call_match.call.time));
        matches.truncate(max_count);

        let start_time = start_time.unwrap_or(end_time);
        if start_offset > 0 && start_time > filter.since {
            let end_offset = Some(start_offset);
            ranges.push(UnscannedRange { end_time: start_time, end_offset, ..range });
        }
    }
    Ok(RecentCalls::new(matches, max_count))
}

/// Returns the offset of the segment's first record at or after `time`, or else the segment's size.
fn find_offset_at_time(
    chain: &Arc<ChainFiles>,
    segment_index: usize,
    time: Timestamp,
) -> io::Result<u64> {
    let mut reader = RecordReader::open_near(chain, segment_index, |other, _| other < time)?;
    while let Some(record) = reader.read_record()?
        && record.position.segment_index == segment_index
    {
        if record.time >= time {
            return Ok(record.position.offset);
        }
    }
    Ok(chain.segments[segment_index].size())
}

/// Returns the offset and the time of a line that starts about `REVERSE_SCAN_BYTES` before
/// `end_offset`, or further back if one line is longer than that.
fn find_block_start(segment: &Segment, end_offset: u64) -> io::Result<(u64, Option<Timestamp>)> {
    let mut lines = LineReader::open(&segment.path, 0)?;
    let mut lookback_bytes = REVERSE_SCAN_BYTES;
    loop {
        lines.seek_to_line_start(end_offset.saturating_sub(lookback_bytes))?;
        let start_offset = lines.offset();
        if start_offset < end_offset || lookback_bytes >= end_offset {
            let start_time = lines.read_line()?.and_then(|line| Timestamp::from_line(&line));
            return Ok((start_offset, start_time));
        }
        lookback_bytes *= 2;
    }
}
