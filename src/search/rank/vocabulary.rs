//! Interns word stems as integer terms, and converts text to sequences of terms.

use foldhash::HashMap;

use super::{
    lexicon,
    words::{self, Chunk},
};

/// The minimum length of a compound's part. Shorter words occur inside long words by chance.
const MIN_PART_BYTES: usize = 3;

/// The id of a stem. Ids are consecutive, starting at zero.
pub type Term = u32;

#[derive(Default)]
pub struct Vocabulary {
    terms_by_stem: HashMap<Box<str>, Term>,
    /// Every lowercase word before stemming, so that each is stemmed only once.
    terms_by_word: HashMap<Box<str>, Term>,
}

impl Vocabulary {
    /// Interns the words of `text`, except stop words, and returns their terms in order.
    pub fn add_prose(&mut self, text: &str, max_chars: usize) -> Vec<Term> {
        let mut terms = Vec::new();
        visit_words(text, max_chars, |word| match self.terms_by_word.get(word) {
            Some(&term) => terms.push(term),
            None if lexicon::is_stop_word(word) => {}
            None => terms.push(self.intern_word(word)),
        });
        terms
    }

    /// Like `add_prose`, and also splits compounds such as `readfile` into known words. Add all
    /// prose first, because it supplies those words.
    pub fn add_name(&mut self, name: &str, max_chars: usize) -> Vec<Term> {
        let mut terms = Vec::new();
        visit_words(name, max_chars, |word| {
            if lexicon::is_stop_word(word) {
                return;
            }
            terms.push(self.intern_word(word));
            let parts = self.split_compound(word);
            // A word that has synonyms is a dictionary word, so it is not split.
            if !parts.is_empty() && lexicon::get_synonyms(&words::stem_word(word)).is_empty() {
                terms.extend(parts.into_iter().map(|part| self.intern_word(part)));
            }
        });
        terms
    }

    pub fn get_term(&self, stem: &str) -> Option<Term> {
        self.terms_by_stem.get(stem).copied()
    }

    pub fn term_count(&self) -> usize {
        self.terms_by_stem.len()
    }

    pub fn words(&self) -> impl Iterator<Item = (&str, Term)> {
        self.terms_by_word.iter().map(|(word, &term)| (&**word, term))
    }

    /// Splits `word` into two or more known words, preferring the longest at each position.
    /// Returns an empty list unless the parts cover all of `word`.
    pub fn split_compound<'a>(&self, word: &'a str) -> Vec<&'a str> {
        if word.len() < 2 * MIN_PART_BYTES || !word.is_ascii() {
            return Vec::new();
        }
        // `part_ends[start]` is the end of the first part of `word[start..]`, if that can be split.
        let mut part_ends = vec![None; word.len() + 1];
        part_ends[word.len()] = Some(word.len());
        for start in (0..word.len()).rev() {
            let max_end = if start == 0 { word.len() - 1 } else { word.len() };
            part_ends[start] = (start + MIN_PART_BYTES..=max_end).rev().find(|&end| {
                part_ends[end].is_some() && self.terms_by_word.contains_key(&word[start..end])
            });
        }
        let mut parts = Vec::new();
        let mut start = 0;
        while let Some(end) = part_ends[start].filter(|&end| end > start) {
            parts.push(&word[start..end]);
            start = end;
        }
        parts
    }

    fn intern_word(&mut self, word: &str) -> Term {
        if let Some(&term) = self.terms_by_word.get(word) {
            return term;
        }
        let next_term = self.terms_by_stem.len() as Term;
        let term = *self.terms_by_stem.entry(words::stem_word(word).into()).or_insert(next_term);
        self.terms_by_word.insert(word.into(), term);
        term
    }
}

/// Calls `visit` with each lowercase word under which the first `max_chars` of `text` are indexed.
fn visit_words(text: &str, max_chars: usize, mut visit: impl FnMut(&str)) {
    let mut visit_lowercase = |word: &str| {
        if !words::is_searchable(word) {
            return;
        }
        if word.bytes().all(|byte| byte.is_ascii_lowercase()) {
            visit(word);
        } else {
            visit(&word.to_lowercase());
        }
    };
    for chunk in words::split_chunks(&words::normalize_text(text, max_chars)) {
        match chunk {
            Chunk::Identifier(identifier) => {
                let mut part_count = 0;
                for part in words::split_identifier(identifier) {
                    visit_lowercase(part);
                    part_count += 1;
                }
                // `GitHub` is indexed as `github` as well as `git` and `hub`.
                if part_count > 1 {
                    visit_lowercase(identifier);
                }
            }
            Chunk::Cjk(text) => {
                let translations: Vec<&str> = lexicon::translate_cjk(text);
                let bigrams = words::split_bigrams(text);
                for word in
                    translations.into_iter().chain(bigrams).chain(words::find_ideographs(text))
                {
                    visit_lowercase(word);
                }
            }
        }
    }
}
