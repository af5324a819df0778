//! The hash that links each record to the previous one.

use aws_lc_rs::{digest, hmac};

/// A hash as it is written: 64 lower-case hexadecimal digits.
pub type RecordHash = [u8; 64];

/// The previous hash of a chain's first record.
pub const GENESIS_HASH: RecordHash = [b'0'; 64];

const HASH_FIELD_START: &[u8] = br#","hash":""#;
const HASH_FIELD_END: &[u8] = br#""}"#;

/// Computes record hashes: SHA-256, or HMAC-SHA-256 if there is a key.
#[derive(Clone)]
pub struct ChainHasher {
    key: Option<hmac::Key>,
    /// Reused for every record, to avoid an allocation.
    input_buffer: Vec<u8>,
}

impl ChainHasher {
    pub fn new(key: Option<&str>) -> ChainHasher {
        ChainHasher {
            key: key.map(|key| hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes())),
            input_buffer: Vec::new(),
        }
    }

    /// Identifies the key. It is an HMAC, so it reveals no more about the key than a record does.
    pub(super) fn key_id(&self) -> Option<String> {
        Some(hex::encode(&hmac::sign(self.key.as_ref()?, b"key_id").as_ref()[..8]))
    }

    /// `contents` is the record's line up to, but excluding, `,"hash":`.
    pub(super) fn hash_record(&mut self, previous: &RecordHash, contents: &[u8]) -> RecordHash {
        let input = &mut self.input_buffer;
        input.clear();
        input.extend_from_slice(previous);
        input.extend_from_slice(contents);
        let mut hash = GENESIS_HASH;
        // Encoding cannot fail: both digests have 32 bytes.
        let _ = match &self.key {
            Some(key) => hex::encode_to_slice(hmac::sign(key, input), &mut hash),
            None => hex::encode_to_slice(digest::digest(&digest::SHA256, input), &mut hash),
        };
        hash
    }
}

/// Ends `line` with the `hash` field, the closing brace and a newline.
pub fn append_hash_field(line: &mut Vec<u8>, hash: &RecordHash) {
    for part in [HASH_FIELD_START, hash, HASH_FIELD_END, b"\n"] {
        line.extend_from_slice(part);
    }
}

/// Splits `line` into the hashed contents and the hash that it ends with.
pub fn split_hash_field(line: &[u8]) -> Option<(&[u8], &RecordHash)> {
    let (rest, hash) = line.strip_suffix(HASH_FIELD_END)?.split_last_chunk()?;
    Some((rest.strip_suffix(HASH_FIELD_START)?, hash))
}
