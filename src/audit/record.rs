//! The fields that every record starts with, which can be read without parsing JSON.
//!
//! A line starts with `{"time":"<27 bytes>","id":"<chain id>-<number>","type":"<kind>"`.

use super::timestamp::Timestamp;

/// The `version` in the header record of a segment.
pub const FORMAT_VERSION: i64 = 1;
/// The fields that hold a call's payloads, which can be large.
pub const PAYLOAD_FIELDS: [&str; 3] = ["arguments", "result", "error"];

/// The offset of the quote that ends the `time` field.
const TIME_END_OFFSET: usize = 36;

pub struct RecordPrefix {
    pub time: Timestamp,
    /// The record's position in its chain, from 0.
    pub number: u64,
    pub kind: RecordKind,
}

/// The values of the `type` field that readers distinguish.
#[derive(Clone, Copy, PartialEq)]
pub enum RecordKind {
    /// The header record, which is first in each segment.
    File,
    /// A call's start record.
    Call,
    Outcome,
    Retention,
    Other,
}

/// Returns `None` if `line` does not start like a record.
pub fn parse_prefix(line: &[u8]) -> Option<RecordPrefix> {
    let rest = line.get(TIME_END_OFFSET..)?.strip_prefix(br#"","id":""#)?;
    let (id, rest) = rest.split_at(memchr::memchr(b'"', rest)?);
    let rest = rest.strip_prefix(br#"","type":""#)?;
    let kind = match &rest[..memchr::memchr(b'"', rest)?] {
        b"file" => RecordKind::File,
        b"call" => RecordKind::Call,
        b"outcome" => RecordKind::Outcome,
        b"retention" => RecordKind::Retention,
        _ => RecordKind::Other,
    };
    let (_, number) = parse_record_id(str::from_utf8(id).ok()?)?;
    Some(RecordPrefix { time: Timestamp::from_line(line)?, number, kind })
}

/// Splits a record id into its chain id and its number.
pub fn parse_record_id(id: &str) -> Option<(&str, u64)> {
    let (chain_id, number) = id.split_once('-')?;
    is_valid_chain_id(chain_id).then_some((chain_id, number.parse().ok()?))
}

/// A valid chain id is hexadecimal, which makes it safe to use in a file name.
pub fn is_valid_chain_id(chain_id: &str) -> bool {
    chain_id.bytes().all(|byte| byte.is_ascii_hexdigit())
}
