//! Follows the journal, and yields each call when it ends.

use std::{
    collections::{BTreeMap, HashMap},
    io,
    sync::Arc,
};

use super::{
    call::RecordedCall,
    call_reader::CallReader,
    filter::CallFilter,
    record_reader::{RecordPosition, RecordReader},
};
use crate::audit::{
    directory::JournalDirectory, lines::LineReader, outcome::Outcome, record::RecordKind,
    segment::ChainFiles,
};

pub struct TailReader<'a> {
    directory: &'a JournalDirectory,
    filter: &'a CallFilter,
    /// By chain id. A chain that appears later is read from its start.
    cursors: HashMap<String, ChainCursor>,
}

#[derive(Default)]
struct ChainCursor {
    position: StablePosition,
    /// Where following began.
    initial_position: StablePosition,
    /// Calls whose start record has been read but not their outcome, by record number.
    running_calls: BTreeMap<u64, RecordedCall>,
    is_finished: bool,
}

/// A position that stays valid when retention deletes earlier segments.
#[derive(Clone, Copy, Default)]
struct StablePosition {
    segment_first_number: u64,
    offset: u64,
}

impl<'a> TailReader<'a> {
    /// Starts at the current end of every chain.
    pub fn new(directory: &'a JournalDirectory, filter: &'a CallFilter) -> io::Result<Self> {
        let mut cursors = HashMap::new();
        for chain in directory.list_chains()? {
            let mut cursor = ChainCursor { is_finished: !chain.is_live, ..ChainCursor::default() };
            if chain.is_live
                && let Some(segment) = chain.segments.last()
            {
                let mut lines = LineReader::open(&segment.path, 0)?;
                lines.read_last_line()?;
                let segment_first_number = segment.first_number;
                cursor.position = StablePosition { segment_first_number, offset: lines.offset() };
                cursor.initial_position = cursor.position;
            }
            cursors.insert(chain.id.clone(), cursor);
        }
        Ok(TailReader { directory, filter, cursors })
    }

    /// Passes `on_call` the matching calls that have ended since the previous poll.
    pub fn poll_calls(
        &mut self,
        mut on_call: impl FnMut(RecordedCall) -> io::Result<()>,
    ) -> io::Result<()> {
        let filter = self.filter;
        let mut emit_if_matching = |call: RecordedCall| {
            let is_match = (filter.since..filter.until).contains(&call.time)
                && filter.matches_start_record(&call.start_record)
                && filter.matches_outcome(call.outcome);
            if is_match { on_call(call) } else { Ok(()) }
        };
        for chain in self.directory.list_chains()? {
            let cursor = self.cursors.entry(chain.id.clone()).or_default();
            if cursor.is_finished {
                continue;
            }
            cursor.read_new_records(&chain, &mut emit_if_matching)?;
            if !chain.is_live {
                cursor.is_finished = true;
                cursor.emit_unfinished_calls(&chain, &mut emit_if_matching)?;
            }
        }
        Ok(())
    }
}

impl ChainCursor {
    fn read_new_records(
        &mut self,
        chain: &Arc<ChainFiles>,
        mut on_call: impl FnMut(RecordedCall) -> io::Result<()>,
    ) -> io::Result<()> {
        let start = self.position.resolve_in(chain).unwrap_or(RecordPosition::new(0, 0));
        let mut reader = RecordReader::open_at(chain, start)?;
        while let Some(record) = reader.read_record()? {
            if record.kind == RecordKind::Call
                && let Some(call) = reader.parse_call(&record)
            {
                if call.is_single_record() {
                    on_call(call)?;
                } else {
                    self.running_calls.insert(record.number, call);
                }
            } else if let Some(outcome_record) = reader.parse_record(&record)
                && let Some(number) = record.parse_start_record_number()
                && let Some(mut call) = self.take_started_call(chain, number)?
            {
                call.set_outcome_record(outcome_record);
                on_call(call)?;
            }
        }
        let RecordPosition { segment_index, offset } = reader.position();
        let segment_first_number = chain.segments[segment_index].first_number;
        self.position = StablePosition { segment_first_number, offset };
        Ok(())
    }

    /// Returns the call `number`, and reads it from the file if it started before following began.
    fn take_started_call(
        &mut self,
        chain: &Arc<ChainFiles>,
        number: u64,
    ) -> io::Result<Option<RecordedCall>> {
        if let Some(call) = self.running_calls.remove(&number) {
            return Ok(Some(call));
        }
        let Some(mut reader) = RecordReader::open_at_number(chain, number)? else {
            return Ok(None);
        };
        Ok(reader.read_record()?.and_then(|record| reader.parse_call(&record)))
    }

    /// Emits the calls that an exited process left without an outcome, including those that
    /// started up to one segment before following began.
    fn emit_unfinished_calls(
        &mut self,
        chain: &Arc<ChainFiles>,
        mut on_call: impl FnMut(RecordedCall) -> io::Result<()>,
    ) -> io::Result<()> {
        if let Some(end) = self.initial_position.resolve_in(chain)
            && end.offset > 0
        {
            let filter = CallFilter { outcomes: vec![Outcome::Unknown], ..CallFilter::default() };
            let start = RecordPosition::new(end.segment_index.saturating_sub(1), 0);
            let mut reader = CallReader::new(RecordReader::open_at(chain, start)?, end, &filter);
            while let Some((_, call)) = reader.read_call()? {
                on_call(call)?;
            }
        }
        for call in std::mem::take(&mut self.running_calls).into_values() {
            on_call(RecordedCall { outcome: Outcome::Unknown, ..call })?;
        }
        Ok(())
    }
}

impl StablePosition {
    /// Returns `None` if the segment has been deleted.
    fn resolve_in(self, chain: &ChainFiles) -> Option<RecordPosition> {
        let mut segments = chain.segments.iter();
        let index =
            segments.position(|segment| segment.first_number == self.segment_first_number)?;
        Some(RecordPosition::new(index, self.offset))
    }
}
