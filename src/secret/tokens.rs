//! Scrubs the access tokens that this process has handled.
//!
//! Tokens rotate by the thousand, so adding one must not rebuild a matcher. Each is indexed by its
//! last `SUFFIX_BYTES` bytes, and the rest of it is stored only as a length and a hash.

use std::{
    borrow::Cow,
    collections::HashMap,
    hash::BuildHasher,
    sync::{
        LazyLock,
        atomic::{AtomicBool, Ordering},
    },
};

use foldhash::fast::RandomState;
use parking_lot::RwLock;

use super::{list_encodings, value::MASK};

pub const SUFFIX_BYTES: usize = 16;
/// The number of suffixes in each of the two generations. An entry takes about 100 bytes.
const MAX_TOKENS: usize = 131_072;

static TOKEN_INDEX: LazyLock<RwLock<TokenIndex>> = LazyLock::new(RwLock::default);
/// Lets a process that has no tokens skip the lock and the scan.
static HAS_TOKENS: AtomicBool = AtomicBool::new(false);

type Suffix = [u8; SUFFIX_BYTES];
type Generation = HashMap<Suffix, Vec<Fingerprint>, RandomState>;

#[derive(PartialEq)]
struct Fingerprint {
    length: usize,
    hash: u64,
}

/// When `current` is full it replaces `previous`, whose tokens are no longer scrubbed.
#[derive(Default)]
struct TokenIndex {
    current: Generation,
    previous: Generation,
    hasher: RandomState,
}

impl TokenIndex {
    fn insert_token(&mut self, token: &str) {
        if record_limit_hit!(MAX_TOKENS, self.current.len() >= MAX_TOKENS) {
            std::mem::swap(&mut self.current, &mut self.previous);
            self.current.clear();
        }
        for encoding in list_encodings(token) {
            let bytes = encoding.as_bytes();
            let suffix = bytes.last_chunk().expect("no encoding is shorter than `SUFFIX_BYTES`");
            let fingerprint =
                Fingerprint { length: bytes.len(), hash: self.hasher.hash_one(bytes) };
            let fingerprints = self.current.entry(*suffix).or_default();
            if !fingerprints.contains(&fingerprint) {
                fingerprints.push(fingerprint);
            }
        }
    }

    /// Returns the start offset of a token that ends `text`, whose last bytes are `suffix`.
    fn find_token_start(&self, text: &[u8], suffix: &Suffix) -> Option<usize> {
        let generations = [&self.current, &self.previous].into_iter();
        generations.filter_map(|generation| generation.get(suffix)).flatten().find_map(
            |candidate| {
                let start = text.len().checked_sub(candidate.length)?;
                (self.hasher.hash_one(&text[start..]) == candidate.hash).then_some(start)
            },
        )
    }
}

/// `token` must have at least `SUFFIX_BYTES` bytes.
pub fn add_token(token: &str) {
    let mut index = TOKEN_INDEX.write();
    index.insert_token(token);
    HAS_TOKENS.store(true, Ordering::Relaxed);
}

pub fn scrub_tokens(text: Cow<'_, str>) -> Cow<'_, str> {
    if text.len() < SUFFIX_BYTES || !HAS_TOKENS.load(Ordering::Relaxed) {
        return text;
    }
    let index = TOKEN_INDEX.read();
    let bytes = text.as_bytes();
    let mut scrubbed = String::new();
    let mut consumed_bytes = 0;
    for (offset, suffix) in bytes.array_windows::<SUFFIX_BYTES>().enumerate() {
        let end = offset + SUFFIX_BYTES;
        if let Some(start) = index.find_token_start(&bytes[..end], suffix) {
            // The range is invalid, and nothing is copied, if this token overlaps the previous one.
            scrubbed.push_str(text.get(consumed_bytes..start).unwrap_or_default());
            scrubbed.push_str(MASK);
            consumed_bytes = end;
        }
    }
    if consumed_bytes == 0 {
        return text;
    }
    (scrubbed + text.get(consumed_bytes..).unwrap_or_default()).into()
}
