//! Checks the hashes of one segment, starting from the previous hash that its header claims.

use std::io;

use bytes::Bytes;

use super::{options::VerifyOptions, report::IntegrityError};
use crate::{
    audit::{
        hash::{ChainHasher, GENESIS_HASH, RecordHash, split_hash_field},
        lines::LineReader,
        record::{FORMAT_VERSION, RecordKind, parse_prefix},
        segment::{ChainFiles, Segment},
        timestamp::Timestamp,
    },
    protocol::{Object, Value},
};

/// What one segment shows without regard to the others.
#[derive(Default)]
pub struct SegmentReport {
    /// The hash and the time of the preceding record, according to the header.
    pub claimed_previous: Option<(RecordHash, Timestamp)>,
    /// The hash and the time of the last valid record.
    pub last_record: Option<(RecordHash, Timestamp)>,
    pub valid_record_count: u64,
    pub checked_bytes: u64,
    pub key_id: Option<String>,
    /// The latest `removed_through` of the segment's `retention` records.
    pub removed_through: Option<Timestamp>,
    pub has_incomplete_line: bool,
    /// Why the record after the valid ones is invalid.
    pub error: Option<IntegrityError>,
}

pub fn check_segment(
    chain: &ChainFiles,
    segment: &Segment,
    options: &VerifyOptions,
) -> io::Result<SegmentReport> {
    let mut lines = LineReader::open(&segment.path, 0)?;
    let mut report = SegmentReport::default();
    let saved_head = options.head.chains.get(&chain.id);
    // The header replaces both of these.
    let mut hasher = ChainHasher::new(None);
    let mut previous_hash = GENESIS_HASH;
    let mut last_valid_line = None;

    while let Some(line) = lines.read_line()? {
        if report.valid_record_count == 0 {
            match check_header(chain, segment, &line, options, &mut report) {
                Ok(segment_hasher) => hasher = segment_hasher,
                Err(error) => return Ok(SegmentReport { error: Some(error), ..report }),
            }
            previous_hash = report.claimed_previous.map_or(GENESIS_HASH, |(hash, _)| hash);
        }
        let number = segment.first_number + report.valid_record_count;
        let hash = match check_hash(&mut hasher, &previous_hash, &line, number) {
            Ok(hash) => hash,
            Err(error) => {
                report.error = Some(error);
                break;
            }
        };
        if saved_head.is_some_and(|head| head.number == number && head.hash != hash) {
            report.error = Some(IntegrityError::HeadMismatch);
            break;
        }
        report.removed_through = report.removed_through.max(parse_removed_through(&line));
        report.valid_record_count += 1;
        previous_hash = hash;
        last_valid_line = Some(line);
    }

    report.last_record =
        last_valid_line.and_then(|line| Some((previous_hash, Timestamp::from_line(&line)?)));
    report.checked_bytes = lines.offset();
    report.has_incomplete_line = !lines.incomplete_line().is_empty();
    chain.progress.add_processed(report.checked_bytes);
    Ok(report)
}

/// Checks the header against the segment's name, copies its claims to `report`, and returns the
/// hasher for its key.
fn check_header(
    chain: &ChainFiles,
    segment: &Segment,
    line: &Bytes,
    options: &VerifyOptions,
    report: &mut SegmentReport,
) -> Result<ChainHasher, IntegrityError> {
    let header = Object::parse(line.clone()).unwrap_or_default();
    let get_time = |key| Timestamp::parse(header.get_str(key)?.as_bytes());
    let expected_id = format!("{}-{}", chain.id, segment.first_number);
    let matches_name = header.get_str("id").is_some_and(|id| id == expected_id)
        && get_time("time") == Some(segment.start_time);
    match header.get("version").and_then(Value::as_i64) {
        Some(FORMAT_VERSION) if matches_name => {}
        Some(version) if version > FORMAT_VERSION => {
            return Err(IntegrityError::UnsupportedVersion(version));
        }
        _ => return Err(IntegrityError::HeaderMismatch),
    }

    let previous_hash =
        header.get_str("previous").and_then(|hash| RecordHash::try_from(hash.as_bytes()).ok());
    report.claimed_previous = previous_hash.zip(get_time("previous_time"));
    report.key_id = header.get_str("key_id").map(Into::into);
    if report.claimed_previous.is_some() != (segment.first_number > 0) {
        return Err(IntegrityError::InvalidPreviousFields);
    }
    match &report.key_id {
        None if options.allow_unkeyed => Ok(ChainHasher::new(None)),
        None => Err(IntegrityError::Unkeyed),
        key_id => {
            let hasher = options.keys.iter().find(|hasher| hasher.key_id() == *key_id);
            hasher.cloned().ok_or(IntegrityError::UnknownKey)
        }
    }
}

/// Returns the hash at the end of `line` if it is correct.
fn check_hash(
    hasher: &mut ChainHasher,
    previous_hash: &RecordHash,
    line: &[u8],
    expected_number: u64,
) -> Result<RecordHash, IntegrityError> {
    if let Some((contents, hash)) = split_hash_field(line)
        && hasher.hash_record(previous_hash, contents) == *hash
    {
        return Ok(*hash);
    }
    Err(match parse_prefix(line) {
        Some(prefix) if prefix.number != expected_number => {
            IntegrityError::UnexpectedNumber { expected: expected_number, actual: prefix.number }
        }
        _ => IntegrityError::HashMismatch,
    })
}

/// Returns the `removed_through` of a `retention` record, limited to the record's own time.
fn parse_removed_through(line: &Bytes) -> Option<Timestamp> {
    let prefix = parse_prefix(line).filter(|prefix| prefix.kind == RecordKind::Retention)?;
    let record = Object::parse(line.clone())?;
    let removed_through = Timestamp::parse(record.get_str("removed_through")?.as_bytes())?;
    Some(removed_through.min(prefix.time))
}
