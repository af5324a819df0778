//! Finds indexed words that are spelled similarly to a query word.

use super::vocabulary::{Term, Vocabulary};

/// A shorter prefix matches too many unrelated words.
const MIN_PREFIX_BYTES: usize = 4;
/// Almost every shorter word is within one edit of another word.
const MIN_ONE_EDIT_BYTES: usize = 4;
/// A word of at least this length is still recognizable after two edits.
const MIN_TWO_EDIT_BYTES: usize = 9;
/// Bounds the number of posting lists that one query word can add.
const MAX_MATCHES: usize = 8;
/// Bounds the number of edit distances computed for one query word.
const MAX_COMPARISONS: usize = 64;

/// The indexed words that consist only of ASCII letters, sorted.
pub struct SpellingIndex {
    entries: Vec<WordEntry>,
}

struct WordEntry {
    word: Box<str>,
    letter_mask: u32,
    term: Term,
}

impl SpellingIndex {
    pub fn new(vocabulary: &Vocabulary) -> SpellingIndex {
        let mut entries: Vec<_> = vocabulary
            .words()
            .filter(|(word, _)| is_lowercase_ascii(word))
            .map(|(word, term)| WordEntry {
                word: word.into(),
                letter_mask: compute_letter_mask(word),
                term,
            })
            .collect();
        entries.sort_unstable_by(|left, right| left.word.cmp(&right.word));
        SpellingIndex { entries }
    }

    /// Finds words that start with `word`: `repo` finds `repository`.
    pub fn find_completions(&self, word: &str) -> impl Iterator<Item = Term> {
        let matches = if word.len() < MIN_PREFIX_BYTES { &[] } else { self.find_by_prefix(word) };
        matches.iter().take(MAX_MATCHES).map(|entry| entry.term)
    }

    /// Finds the longest word that is a proper prefix of `word`: `configuration` finds `config`.
    pub fn find_abbreviation(&self, word: &str) -> Option<Term> {
        (MIN_PREFIX_BYTES..word.len()).rev().find_map(|end| {
            let prefix = word.get(..end)?;
            let index = self.entries.binary_search_by(|entry| (*entry.word).cmp(prefix)).ok()?;
            Some(self.entries[index].term)
        })
    }

    /// Finds the words with the smallest edit distance from `word`, which is at most 1 or 2.
    pub fn find_corrections(&self, word: &str) -> Vec<Term> {
        if word.len() < MIN_ONE_EDIT_BYTES || !is_lowercase_ascii(word) {
            return Vec::new();
        }
        let max_edits = if word.len() < MIN_TWO_EDIT_BYTES { 1 } else { 2 };
        let letter_mask = compute_letter_mask(word);
        // The first letter is rarely wrong, unless it is transposed with the second.
        let transposed_prefix = format!("{}{}", &word[1..2], &word[..1]);
        let candidates: Vec<_> = self
            .find_by_prefix(&word[..1])
            .iter()
            .chain(self.find_by_prefix(&transposed_prefix))
            // One edit removes at most one letter and adds at most one.
            .filter(|entry| {
                (entry.letter_mask ^ letter_mask).count_ones() as usize <= 2 * max_edits
            })
            .filter(|entry| entry.word.len().abs_diff(word.len()) <= max_edits)
            .take(MAX_COMPARISONS)
            .map(|entry| (strsim::osa_distance(word, &entry.word), entry.term))
            .collect();
        let min_distance =
            candidates.iter().map(|&(distance, _)| distance).fold(max_edits, usize::min);
        let nearest = candidates.into_iter().filter(|&(distance, _)| distance == min_distance);
        nearest.take(MAX_MATCHES).map(|(_, term)| term).collect()
    }

    fn find_by_prefix(&self, prefix: &str) -> &[WordEntry] {
        let rest = &self.entries[self.entries.partition_point(|entry| &*entry.word < prefix)..];
        &rest[..rest.partition_point(|entry| entry.word.starts_with(prefix))]
    }
}

fn is_lowercase_ascii(word: &str) -> bool {
    word.bytes().all(|byte| byte.is_ascii_lowercase())
}

/// Returns one bit for each distinct letter. `word` must be lowercase ASCII.
fn compute_letter_mask(word: &str) -> u32 {
    word.bytes().fold(0, |mask, byte| mask | 1 << (byte - b'a'))
}
