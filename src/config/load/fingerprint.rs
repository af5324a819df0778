//! Identifies a version of the configuration, and names the tables in which two versions differ
//! without revealing their values.

use std::collections::BTreeMap;

use aws_lc_rs::digest::{SHA256, digest};
use toml::de::{DeTable, DeValue};

use crate::config::lock::{LOCK_FILE_NAME, LockFile};

/// The tables whose entries are hashed separately, so that a change is reported as `servers.git`.
const COLLECTION_KEYS: [&str; 4] = ["servers", "profiles", "auth", "auth.keys"];

#[derive(Debug, Clone, Default)]
pub struct Fingerprint {
    /// The [`short_hash`] of `gateway.toml`, with LF line endings.
    pub config_hash: String,
    /// The [`short_hash`] of `gateway.lock` in its canonical format, if that file exists.
    pub lock_hash: Option<String>,
    /// A hash for each dotted key. These are never stored; they are compared within one process.
    hashes_by_key: BTreeMap<String, blake3::Hash>,
}

/// Returns the first 16 hexadecimal digits of the SHA-256 of `text`. Stored records and file names
/// contain this value, so the algorithm cannot change.
pub fn short_hash(text: &str) -> String {
    hex::encode(&digest(&SHA256, text.as_bytes()).as_ref()[..8])
}

impl Fingerprint {
    /// `root` is the parsed `text`, with its built-in keys in lower case.
    pub(super) fn new(text: &str, root: &DeTable<'_>) -> Fingerprint {
        let mut fingerprint =
            Fingerprint { config_hash: short_hash(text), ..Fingerprint::default() };
        fingerprint.add_table("", root);
        fingerprint
    }

    fn add_table(&mut self, key_prefix: &str, table: &DeTable<'_>) {
        for (key, value) in table {
            let dotted_key = format!("{key_prefix}{key}");
            match value.get_ref() {
                DeValue::Table(table) if COLLECTION_KEYS.contains(&dotted_key.as_str()) => {
                    self.add_table(&format!("{dotted_key}."), table);
                }
                value => {
                    let mut encoded = Vec::new();
                    encode_value(value, &mut encoded);
                    self.hashes_by_key.insert(dotted_key, blake3::hash(&encoded));
                }
            }
        }
    }

    pub(super) fn add_lock(&mut self, lock: &LockFile) {
        let lock_hash = short_hash(&lock.to_string());
        self.hashes_by_key.insert(LOCK_FILE_NAME.into(), blake3::hash(lock_hash.as_bytes()));
        self.lock_hash = Some(lock_hash);
    }

    /// The keys that have been added or changed since `old`, followed by those that were removed.
    pub fn changes_since<'a>(&'a self, old: &'a Fingerprint) -> impl Iterator<Item = &'a String> {
        let changed = self
            .hashes_by_key
            .iter()
            .filter(|(key, hash)| old.hashes_by_key.get(*key) != Some(hash))
            .map(|(key, _)| key);
        let removed = old.hashes_by_key.keys().filter(|key| !self.hashes_by_key.contains_key(*key));
        changed.chain(removed)
    }
}

/// Appends an unambiguous encoding of `value` that ignores its layout, comments and position.
fn encode_value(value: &DeValue<'_>, output: &mut Vec<u8>) {
    // This byte does not occur in UTF-8.
    const TERMINATOR: u8 = 0xff;
    output.extend(value.type_str().as_bytes());
    match value {
        DeValue::String(text) => output.extend(text.as_bytes()),
        DeValue::Integer(number) => output.extend(number.to_string().as_bytes()),
        DeValue::Float(number) => output.extend(number.as_str().as_bytes()),
        DeValue::Boolean(flag) => output.push(u8::from(*flag)),
        DeValue::Datetime(datetime) => output.extend(datetime.to_string().as_bytes()),
        DeValue::Array(items) => {
            for item in items.iter() {
                encode_value(item.get_ref(), output);
            }
        }
        DeValue::Table(table) => {
            for (key, item) in table {
                encode_value(&DeValue::String(key.get_ref().clone()), output);
                encode_value(item.get_ref(), output);
            }
        }
    }
    output.push(TERMINATOR);
}
