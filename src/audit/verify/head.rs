//! The last record of every chain, as one line of text that is stored away from the journal.
//!
//! The format is `trunkline-head-v1:COUNT`, and then `,CHAIN-NUMBER:MICROSECONDS:HASH` per chain.

use std::{collections::BTreeMap, fmt, io};

use crate::audit::{
    directory::JournalDirectory,
    hash::{RecordHash, split_hash_field},
    lines::LineReader,
    record::{parse_prefix, parse_record_id},
    segment::ChainFiles,
    timestamp::Timestamp,
};

const FORMAT_PREFIX: &str = "trunkline-head-v1:";

#[derive(Clone, Default)]
pub struct JournalHead {
    /// By chain id.
    pub(super) chains: BTreeMap<String, ChainHead>,
}

/// The last record of one chain.
#[derive(Clone, Copy)]
pub(super) struct ChainHead {
    pub number: u64,
    pub time: Timestamp,
    pub hash: RecordHash,
}

impl JournalHead {
    pub fn read_from(directory: &JournalDirectory) -> io::Result<JournalHead> {
        let mut chains = BTreeMap::new();
        for chain in directory.list_chains()? {
            if let Some(head) = read_chain_head(&chain)? {
                chains.insert(chain.id.clone(), head);
            }
        }
        Ok(JournalHead { chains })
    }

    /// Returns `None` if `text` is malformed or truncated.
    pub fn parse(text: &str) -> Option<JournalHead> {
        let mut entries = text.trim().strip_prefix(FORMAT_PREFIX)?.split(',');
        let expected_count: usize = entries.next()?.parse().ok()?;
        let chains: BTreeMap<_, _> = entries.map(parse_entry).collect::<Option<_>>()?;
        (chains.len() == expected_count).then_some(JournalHead { chains })
    }

    pub fn chain_count(&self) -> usize {
        self.chains.len()
    }
}

impl fmt::Display for JournalHead {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{FORMAT_PREFIX}{}", self.chain_count())?;
        for (chain_id, ChainHead { number, time, hash }) in &self.chains {
            write!(formatter, ",{chain_id}-{number}:{}:{}", time.0, String::from_utf8_lossy(hash))?;
        }
        Ok(())
    }
}

/// Returns `None` if the chain has no complete line.
fn read_chain_head(chain: &ChainFiles) -> io::Result<Option<ChainHead>> {
    for segment in chain.segments.iter().rev() {
        let Some(line) = LineReader::open(&segment.path, 0)?.read_last_line()? else { continue };
        let Some((prefix, (_, hash))) = parse_prefix(&line).zip(split_hash_field(&line)) else {
            return Err(io::Error::other(format!(
                "the last line of {} is damaged; run `trunkline audit verify`",
                segment.name
            )));
        };
        return Ok(Some(ChainHead { number: prefix.number, time: prefix.time, hash: *hash }));
    }
    Ok(None)
}

fn parse_entry(entry: &str) -> Option<(String, ChainHead)> {
    let fields: Vec<_> = entry.split(':').collect();
    let [record_id, micros, hash] = fields[..] else { return None };
    let (chain_id, number) = parse_record_id(record_id)?;
    let time = Timestamp(micros.parse().ok()?);
    Some((chain_id.to_owned(), ChainHead { number, time, hash: hash.as_bytes().try_into().ok()? }))
}
