//! Parses a query into concepts: its words, each expanded to the indexed terms that can match it.

use super::{
    lexicon,
    literals::classify_literal,
    spelling::SpellingIndex,
    vocabulary::{Term, Vocabulary},
    words::{self, Chunk},
};

/// The rest of a longer query is ignored.
const MAX_QUERY_CHARS: usize = 1_000;
/// Each concept costs one pass over the tools.
const MAX_CONCEPTS: usize = 64;
/// The maximum number of unknown words that are spell-checked and split, which is expensive.
const MAX_CORRECTED_WORDS: usize = 16;
/// The weight of a term that the query implies: a synonym, a correction or a compound.
const EXPANSION_WEIGHT: f32 = 0.5;
/// The weight of a word in a path or URL, or of a single ideograph. These rarely describe a tool.
const LITERAL_WEIGHT: f32 = 0.25;

/// One word of the query, with its expansions.
pub struct Concept {
    /// From 0 to 1.
    pub weight: f32,
    /// The term of the word itself, if it is indexed.
    pub exact_term: Option<Term>,
    /// Every matching term, with its similarity to the word, from 0 to 1.
    pub terms: Vec<(Term, f32)>,
    stem: String,
}

/// Returns a concept for each distinct word of `query` that matches an indexed term.
pub fn parse_query(
    query: &str,
    vocabulary: &Vocabulary,
    spellings: &SpellingIndex,
) -> Vec<Concept> {
    let query = words::normalize_text(query, MAX_QUERY_CHARS);
    let mut parser =
        QueryParser { vocabulary, spellings, concepts: Vec::new(), corrected_count: 0 };
    let mut previous_token = "";
    for token in words::split_tokens(&query) {
        if let Some(type_words) = classify_literal(token) {
            parser.add_words(type_words, EXPANSION_WEIGHT);
            parser.add_token(token, LITERAL_WEIGHT);
        } else {
            parser.add_token(token, 1.0);
            parser.add_compound(previous_token, token);
        }
        previous_token = token;
    }
    parser.concepts
}

struct QueryParser<'a> {
    vocabulary: &'a Vocabulary,
    spellings: &'a SpellingIndex,
    concepts: Vec<Concept>,
    corrected_count: usize,
}

impl QueryParser<'_> {
    fn add_token(&mut self, token: &str, weight: f32) {
        for chunk in words::split_chunks(token) {
            match chunk {
                Chunk::Identifier(identifier) => self.add_identifier(identifier, weight),
                Chunk::Cjk(text) => {
                    self.add_words(lexicon::translate_cjk(text), weight);
                    // Bigrams overlap, so each character is in two of them.
                    self.add_words(words::split_bigrams(text), weight / 2.0);
                    self.add_words(words::find_ideographs(text), weight * LITERAL_WEIGHT);
                }
            }
        }
    }

    /// Adds `GitHub` as `github`, `git` and `hub`. If `github` is indexed, the parts share one
    /// word's weight.
    fn add_identifier(&mut self, identifier: &str, weight: f32) {
        self.add_word(identifier, weight);
        let part_count = words::split_identifier(identifier).count();
        if part_count > 1 {
            let part_weight =
                if self.is_indexed(identifier) { weight / part_count as f32 } else { weight };
            self.add_words(words::split_identifier(identifier), part_weight);
        }
    }

    /// Adds `timezone` for `time zone`, if the compound is indexed.
    fn add_compound(&mut self, first: &str, second: &str) {
        let second = second.trim_end_matches(|character: char| !character.is_alphanumeric());
        let compound = format!("{first}{second}");
        if !lexicon::is_stop_word(&first.to_lowercase()) && self.is_indexed(&compound) {
            self.add_word(&compound, EXPANSION_WEIGHT);
        }
    }

    fn is_indexed(&self, word: &str) -> bool {
        words::is_searchable(word)
            && self.vocabulary.get_term(&words::stem_word(&word.to_lowercase())).is_some()
    }

    fn add_words<'w>(&mut self, words: impl IntoIterator<Item = &'w str>, weight: f32) {
        for word in words {
            self.add_word(word, weight);
        }
    }

    fn add_word(&mut self, word: &str, weight: f32) {
        if self.concepts.len() >= MAX_CONCEPTS || !words::is_searchable(word) {
            return;
        }
        let word = word.to_lowercase();
        if lexicon::is_stop_word(&word) {
            return;
        }
        let stem = words::stem_word(&word);
        if let Some(existing) = self.concepts.iter_mut().find(|concept| concept.stem == stem) {
            existing.weight = existing.weight.max(weight);
            return;
        }

        let exact_term = self.vocabulary.get_term(&stem);
        let synonyms = lexicon::get_synonyms(&stem);
        let should_correct = exact_term.is_none()
            && synonyms.is_empty()
            && word.is_ascii()
            && self.corrected_count < MAX_CORRECTED_WORDS;
        self.corrected_count += usize::from(should_correct);
        let expansions = synonyms
            .iter()
            .filter_map(|synonym| self.vocabulary.get_term(synonym))
            .chain(self.spellings.find_completions(&stem))
            .chain(self.spellings.find_abbreviation(&word))
            .chain(if should_correct {
                self.spellings.find_corrections(&word)
            } else {
                Vec::new()
            });
        let mut terms = Vec::from_iter(exact_term.map(|term| (term, 1.0)));
        for expansion in expansions {
            if terms.iter().all(|&(term, _)| term != expansion) {
                terms.push((expansion, EXPANSION_WEIGHT));
            }
        }
        if !terms.is_empty() {
            self.concepts.push(Concept { weight, exact_term, terms, stem });
        }
        if should_correct {
            // The parts are indexed words, so this recurses only one level.
            self.add_words(self.vocabulary.split_compound(&word), weight * EXPANSION_WEIGHT);
        }
    }
}
