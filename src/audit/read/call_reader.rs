//! Joins the start and outcome records of one chain, and yields the calls in start order.

use std::{collections::VecDeque, io};

use super::{
    call::RecordedCall,
    filter::CallFilter,
    record_reader::{RawRecord, RecordPosition, RecordReader},
};
use crate::audit::record::RecordKind;

/// Limits memory. Once this much has been read past a call without finding its outcome, a second
/// reader scans ahead for the outcome and keeps only its position.
const MAX_WINDOW_BYTES: u64 = 1 << 20;
const PROGRESS_STEP_BYTES: u64 = 64 << 10;

pub struct CallReader<'a> {
    records: RecordReader,
    filter: &'a CallFilter,
    /// Calls that start at or after this position are excluded.
    end: RecordPosition,
    has_reached_end: bool,
    /// Calls that have been read but not returned, ordered by number.
    pending_calls: VecDeque<PendingCall>,
    bytes_read: u64,
    bytes_reported: u64,
}

struct PendingCall {
    number: u64,
    position: RecordPosition,
    call: RecordedCall,
    outcome_state: OutcomeState,
    /// The value of `bytes_read` just after the start record.
    bytes_read_at_start: u64,
}

#[derive(PartialEq)]
enum OutcomeState {
    NotFoundYet,
    /// The outcome record has been located but not parsed.
    FoundAt(RecordPosition),
    /// The call has its outcome, or the chain has none for it.
    Final,
}

impl<'a> CallReader<'a> {
    pub fn new(records: RecordReader, end: RecordPosition, filter: &'a CallFilter) -> Self {
        CallReader {
            records,
            filter,
            end,
            has_reached_end: false,
            pending_calls: VecDeque::new(),
            bytes_read: 0,
            bytes_reported: 0,
        }
    }

    /// Returns the next matching call, with the position of its start record.
    pub fn read_call(&mut self) -> io::Result<Option<(RecordPosition, RecordedCall)>> {
        loop {
            let is_ready = |call: &mut PendingCall| call.outcome_state != OutcomeState::NotFoundYet;
            if let Some(mut pending) = self.pending_calls.pop_front_if(is_ready) {
                if let OutcomeState::FoundAt(position) = pending.outcome_state {
                    let mut reader = RecordReader::open_at(&self.records.chain, position)?;
                    if let Some(record) = reader.read_record()?
                        && let Some(outcome_record) = reader.parse_record(&record)
                    {
                        pending.call.set_outcome_record(outcome_record);
                    }
                }
                if self.filter.matches_outcome(pending.call.outcome) {
                    return Ok(Some((pending.position, pending.call)));
                }
                continue;
            }
            match self.pending_calls.front() {
                None if self.has_reached_end => return Ok(None),
                Some(oldest)
                    if self.has_reached_end
                        || self.bytes_read - oldest.bytes_read_at_start > MAX_WINDOW_BYTES =>
                {
                    self.scan_for_outcomes()?
                }
                _ => self.process_next_record()?,
            }
        }
    }

    /// After [`Self::read_call`] has returned `None`, the position at which reading stopped.
    pub fn end_position(&self) -> RecordPosition {
        self.end
    }

    fn process_next_record(&mut self) -> io::Result<()> {
        let position = self.records.position();
        let is_in_range =
            |record: &RawRecord| record.position < self.end && record.time < self.filter.until;
        let Some(record) = self.records.read_record()?.filter(is_in_range) else {
            self.has_reached_end = true;
            self.end = position;
            self.report_progress();
            return Ok(());
        };
        self.bytes_read += record.size();
        if self.bytes_read - self.bytes_reported > PROGRESS_STEP_BYTES {
            self.report_progress();
        }
        if record.kind == RecordKind::Call && record.time >= self.filter.since {
            self.enqueue_call(&record);
        } else if let Some(index) = self.find_pending_call(&record) {
            let pending = &mut self.pending_calls[index];
            if let Some(outcome_record) = self.records.parse_record(&record) {
                pending.call.set_outcome_record(outcome_record);
            }
            pending.outcome_state = OutcomeState::Final;
        }
        Ok(())
    }

    fn enqueue_call(&mut self, record: &RawRecord) {
        let Some(call) = self.records.parse_call(record) else { return };
        if !self.filter.matches_start_record(&call.start_record) {
            return;
        }
        let outcome_state =
            if call.is_single_record() { OutcomeState::Final } else { OutcomeState::NotFoundYet };
        self.pending_calls.push_back(PendingCall {
            number: record.number,
            position: record.position,
            call,
            outcome_state,
            bytes_read_at_start: self.bytes_read,
        });
    }

    /// If `record` is the missing outcome of a pending call, returns the index of that call.
    fn find_pending_call(&self, record: &RawRecord) -> Option<usize> {
        let number = record.parse_start_record_number()?;
        let index = self.pending_calls.binary_search_by_key(&number, |call| call.number).ok()?;
        (self.pending_calls[index].outcome_state == OutcomeState::NotFoundYet).then_some(index)
    }

    /// Locates the missing outcomes of all pending calls in one pass over the rest of the chain.
    fn scan_for_outcomes(&mut self) -> io::Result<()> {
        let start = if self.has_reached_end { self.end } else { self.records.position() };
        let mut reader = RecordReader::open_at(&self.records.chain, start)?;
        let is_missing = |call: &PendingCall| call.outcome_state == OutcomeState::NotFoundYet;
        let mut missing_count = self.pending_calls.iter().filter(|call| is_missing(call)).count();
        while missing_count > 0
            && let Some(record) = reader.read_record()?
        {
            if let Some(index) = self.find_pending_call(&record) {
                self.pending_calls[index].outcome_state = OutcomeState::FoundAt(record.position);
                missing_count -= 1;
            }
        }
        for pending in self.pending_calls.iter_mut().filter(|call| is_missing(call)) {
            pending.outcome_state = OutcomeState::Final;
        }
        Ok(())
    }

    fn report_progress(&mut self) {
        self.records.chain.progress.add_processed(self.bytes_read - self.bytes_reported);
        self.bytes_reported = self.bytes_read;
    }
}

/// Reads the call whose start record is the next record of `records`, with its outcome.
pub fn read_single_call(records: RecordReader) -> io::Result<Option<RecordedCall>> {
    let start = records.position();
    let end = RecordPosition::new(start.segment_index, start.offset + 1);
    let filter = CallFilter::default();
    Ok(CallReader::new(records, end, &filter).read_call()?.map(|(_, call)| call))
}
