//! Reads the records of one chain in order, across its segments.

use std::{io, sync::Arc};

use bytes::Bytes;

use super::call::RecordedCall;
use crate::{
    audit::{
        hash::split_hash_field,
        lines::LineReader,
        outcome::Outcome,
        record::{FORMAT_VERSION, RecordKind, RecordPrefix, parse_prefix},
        segment::ChainFiles,
        timestamp::Timestamp,
    },
    protocol::{Json, Object, Value},
};

/// A byte position in a chain. Positions are ordered as the records are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordPosition {
    pub segment_index: usize,
    pub offset: u64,
}

pub struct RecordReader {
    pub chain: Arc<ChainFiles>,
    segment_index: usize,
    lines: LineReader,
    /// The `node` field of the current segment's header record.
    node: Json,
}

/// A line of which only the prefix has been parsed.
pub struct RawRecord {
    pub position: RecordPosition,
    pub time: Timestamp,
    pub number: u64,
    pub kind: RecordKind,
    pub line: Bytes,
}

impl RecordPosition {
    /// After every record.
    pub const MAX: RecordPosition = RecordPosition::new(usize::MAX, 0);

    pub const fn new(segment_index: usize, offset: u64) -> RecordPosition {
        RecordPosition { segment_index, offset }
    }

    /// After every record of the segment `segment_index`.
    pub fn after_segment(segment_index: usize) -> RecordPosition {
        RecordPosition::new(segment_index + 1, 0)
    }
}

impl RecordReader {
    /// Fails if the segment has a later format version.
    pub fn open_at(chain: &Arc<ChainFiles>, position: RecordPosition) -> io::Result<RecordReader> {
        let segment = &chain.segments[position.segment_index];
        let mut lines = LineReader::open(&segment.path, 0)?;
        let header = lines.read_line()?.and_then(Object::parse).unwrap_or_default();
        if let Some(version) = header.get("version").and_then(Value::as_i64)
            && version > FORMAT_VERSION
        {
            return Err(io::Error::other(format!(
                "{} has format version {version}, which needs a later release of Trunkline",
                segment.name
            )));
        }
        lines.seek(position.offset);
        Ok(RecordReader {
            chain: chain.clone(),
            segment_index: position.segment_index,
            lines,
            node: header.get_json("node").unwrap_or(Json::from_static("null")),
        })
    }

    /// Opens a segment at or shortly before the first record for which `is_before_target`, given
    /// the record's time and number, is false. Both increase within a chain, so this is a binary
    /// search.
    pub fn open_near(
        chain: &Arc<ChainFiles>,
        segment_index: usize,
        is_before_target: impl Fn(Timestamp, u64) -> bool,
    ) -> io::Result<RecordReader> {
        let mut reader = RecordReader::open_at(chain, RecordPosition::new(segment_index, 0))?;
        let segment = &chain.segments[segment_index];
        if is_before_target(segment.start_time, segment.first_number) {
            reader.lines.seek_by_bisection(|line| {
                parse_prefix(line)
                    .is_some_and(|prefix| is_before_target(prefix.time, prefix.number))
            })?;
        }
        Ok(reader)
    }

    /// Opens a reader whose next record is the record `number`, if the chain has it.
    pub fn open_at_number(
        chain: &Arc<ChainFiles>,
        number: u64,
    ) -> io::Result<Option<RecordReader>> {
        let Some(segment_index) =
            chain.segments.iter().rposition(|segment| segment.first_number <= number)
        else {
            return Ok(None);
        };
        let mut reader = RecordReader::open_near(chain, segment_index, |_, other| other < number)?;
        while let Some(record) = reader.read_record()?
            && record.number <= number
        {
            if record.number == number {
                return RecordReader::open_at(chain, record.position).map(Some);
            }
        }
        Ok(None)
    }

    /// The position of the next line.
    pub fn position(&self) -> RecordPosition {
        RecordPosition::new(self.segment_index, self.lines.offset())
    }

    /// Returns the next record. Damaged lines are counted and skipped.
    pub fn read_record(&mut self) -> io::Result<Option<RawRecord>> {
        loop {
            let position = self.position();
            let Some(line) = self.lines.read_line()? else {
                if self.chain.is_last_segment(self.segment_index) {
                    return Ok(None);
                }
                let next_segment = RecordPosition::after_segment(self.segment_index);
                *self = RecordReader::open_at(&self.chain, next_segment)?;
                continue;
            };
            if let Some(RecordPrefix { time, number, kind }) = parse_prefix(&line) {
                return Ok(Some(RawRecord { position, time, number, kind, line }));
            }
            self.chain.progress.count_damaged_line();
        }
    }

    /// Parses the whole record, and counts it as damaged if that fails.
    pub fn parse_record(&self, record: &RawRecord) -> Option<Object> {
        let fields = Object::parse(record.line.clone());
        if fields.is_none() {
            self.chain.progress.count_damaged_line();
        }
        fields
    }

    /// Parses a start record into a call, with the outcome that applies if no outcome record
    /// follows.
    pub fn parse_call(&self, record: &RawRecord) -> Option<RecordedCall> {
        let start_record = self.parse_record(record)?;
        let default_outcome = if self.chain.is_live { Outcome::Running } else { Outcome::Unknown };
        Some(RecordedCall {
            time: record.time,
            outcome: Outcome::from_record(&start_record).unwrap_or(default_outcome),
            node: self.node.clone(),
            start_record,
            outcome_record: None,
        })
    }
}

impl RawRecord {
    /// The size in the file, including the newline.
    pub fn size(&self) -> u64 {
        self.line.len() as u64 + 1
    }

    /// For an outcome record, returns the number of its start record. This needs no JSON parsing,
    /// because `call` is the last field before the hash.
    pub fn parse_start_record_number(&self) -> Option<u64> {
        if self.kind != RecordKind::Outcome {
            return None;
        }
        let (contents, _) = split_hash_field(&self.line)?;
        let contents = contents.strip_suffix(b"\"")?;
        let digits = &contents[memchr::memrchr(b'-', contents)? + 1..];
        str::from_utf8(digits).ok()?.parse().ok()
    }
}
