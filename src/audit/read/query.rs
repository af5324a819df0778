//! Queries that read every chain forwards. They use no index: a binary search over a chain's
//! increasing timestamps finds the start of a time range.

use std::{collections::BTreeMap, io, sync::Arc};

use bytes::Bytes;

use super::{
    call::RecordedCall,
    call_reader::{CallReader, read_single_call},
    filter::CallFilter,
    record_reader::{RecordPosition, RecordReader},
};
use crate::audit::{
    directory::JournalDirectory,
    record::{RecordKind, parse_record_id},
    segment::{ChainFiles, Segment},
    timestamp::Timestamp,
};

/// Merges the calls of all chains by start time. A chain is opened only when the merge reaches its
/// start time, which limits the number of open files.
pub struct MergedCallReader<'a> {
    filter: &'a CallFilter,
    /// Each chain with the index of its first segment in the time range. The oldest chain is last.
    unopened_chains: Vec<(Arc<ChainFiles>, usize)>,
    /// The next call and the reader of each open chain, by that call's time and the chain's id.
    open_chains: BTreeMap<(Timestamp, String), (RecordedCall, CallReader<'a>)>,
}

impl<'a> MergedCallReader<'a> {
    pub fn new(directory: &JournalDirectory, filter: &'a CallFilter) -> io::Result<Self> {
        let mut unopened_chains = Vec::new();
        for chain in directory.list_chains()?.into_iter().rev() {
            let range = chain.find_segments_in_range(filter.since, filter.until)?;
            if !range.is_empty() {
                let total_bytes = chain.segments[range.clone()].iter().map(Segment::size).sum();
                directory.progress.add_total(total_bytes);
                unopened_chains.push((chain, range.start));
            }
        }
        Ok(MergedCallReader { filter, unopened_chains, open_chains: BTreeMap::new() })
    }

    pub fn read_call(&mut self) -> io::Result<Option<RecordedCall>> {
        while let Some((chain, segment_index)) = self.unopened_chains.pop_if(|(chain, _)| {
            let next_call_key = self.open_chains.keys().next();
            next_call_key.is_none_or(|(time, _)| chain.segments[0].start_time <= *time)
        }) {
            let since = self.filter.since;
            let records = RecordReader::open_near(&chain, segment_index, |time, _| time < since)?;
            chain.progress.add_processed(records.position().offset);
            let reader = CallReader::new(records, RecordPosition::MAX, self.filter);
            self.enqueue_next_call(chain.id.clone(), reader)?;
        }
        let Some(((_, chain_id), (call, reader))) = self.open_chains.pop_first() else {
            return Ok(None);
        };
        self.enqueue_next_call(chain_id, reader)?;
        Ok(Some(call))
    }

    fn enqueue_next_call(
        &mut self,
        chain_id: String,
        mut reader: CallReader<'a>,
    ) -> io::Result<()> {
        if let Some((_, call)) = reader.read_call()? {
            self.open_chains.insert((call.time, chain_id), (call, reader));
        }
        Ok(())
    }
}

/// Finds a call by the id of its start record.
pub fn find_call(directory: &JournalDirectory, id: &str) -> io::Result<Option<RecordedCall>> {
    let chains = directory.list_chains()?;
    let Some((chain_id, number)) = parse_record_id(id) else { return Ok(None) };
    let Some(chain) = chains.iter().find(|chain| chain.id == chain_id) else { return Ok(None) };
    match RecordReader::open_at_number(chain, number)? {
        Some(records) => read_single_call(records),
        None => Ok(None),
    }
}

/// Returns the lines in the filter's time range that are neither calls nor headers, sorted by time.
pub fn list_events(directory: &JournalDirectory, filter: &CallFilter) -> io::Result<Vec<Bytes>> {
    let mut lines = Vec::new();
    for chain in directory.list_chains()? {
        let range = chain.find_segments_in_range(filter.since, filter.until)?;
        if range.is_empty() {
            continue;
        }
        let mut reader =
            RecordReader::open_near(&chain, range.start, |time, _| time < filter.since)?;
        directory.progress.add_total(chain.segments[range.start..].iter().map(Segment::size).sum());
        while let Some(record) = reader.read_record()?
            && record.time < filter.until
        {
            directory.progress.add_processed(record.size());
            let is_event = matches!(record.kind, RecordKind::Retention | RecordKind::Other);
            if is_event && record.time >= filter.since {
                // Copied, so that the line does not keep its whole read buffer alive.
                lines.push(Bytes::copy_from_slice(&record.line));
            }
        }
    }
    // Every line starts with its timestamp.
    lines.sort();
    Ok(lines)
}
