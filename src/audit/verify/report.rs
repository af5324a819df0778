//! The result of a verification. The serialized fields are the output of `audit verify --json`.

use serde::Serialize;

use crate::audit::timestamp::Timestamp;

#[derive(Default, Serialize)]
pub struct VerifyReport {
    pub chains: usize,
    pub files: usize,
    pub records: u64,
    pub bytes: u64,
    /// Retention has deleted records up to this time, so those are not verified.
    pub removed_through: Option<String>,
    pub faults: Vec<Finding>,
    /// Harmless traces of a crash.
    pub notes: Vec<Finding>,
}

/// A fault or a note, with as much of its location as is known.
#[derive(Clone, Serialize)]
pub struct Finding {
    pub file: Option<String>,
    /// Counted from 1.
    pub line: Option<u64>,
    /// The record's id.
    pub id: Option<String>,
    pub message: String,
}

/// The ways in which verification fails.
#[derive(Debug, thiserror::Error)]
pub(super) enum IntegrityError {
    #[error("the file has format version {0}, which needs a later release of Trunkline")]
    UnsupportedVersion(i64),
    #[error("the first record does not match the file's name")]
    HeaderMismatch,
    #[error("the header's `previous` and `previous_time` do not match its position in the chain")]
    InvalidPreviousFields,
    #[error(
        "the chain has no key, so anyone could have written it; if it was written before \
         `audit.key` was set, pass --allow-unkeyed"
    )]
    Unkeyed,
    #[error(
        "the chain was written with a key that is neither `audit.key` nor in `audit.former_keys`"
    )]
    UnknownKey,
    #[error(
        "expected record {expected} but found record {actual}, so a record has been removed, moved \
         or inserted"
    )]
    UnexpectedNumber { expected: u64, actual: u64 },
    #[error("the record has been changed: its hash does not match")]
    HashMismatch,
    #[error(
        "the record differs from the one in the saved head, so the chain has been rewritten at or \
         before this record"
    )]
    HeadMismatch,
    #[error("the records before this file are missing, and `retain` did not remove them")]
    MissingStart,
    #[error("the previous file ends at record {last_number}, so records are missing or repeated")]
    NumberingGap { last_number: u64 },
    #[error("the file does not follow from the previous file: their hashes or keys differ")]
    BrokenLink,
    #[error("the file is truncated")]
    TruncatedSegment,
    #[error("the chain is truncated here; the saved head has it up to record {head_number}")]
    TruncatedChain { head_number: u64 },
    #[error("the record is in the saved head, as of {0}, and is missing")]
    MissingFromHead(Timestamp),
    #[error(
        "the record is in the saved head, as of {0}, and is missing; an unkeyed `retention` record \
         covers it, but the current `audit.retain` would not have removed it; if `retain` was \
         shorter before, pass --allow-removed"
    )]
    UnprovenRemoval(Timestamp),
    #[error("the name is not a valid journal file name")]
    UnrecognizedFileName,
}
