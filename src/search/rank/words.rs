//! Normalizes text and splits it into words, in any script and naming convention.

use std::borrow::Cow;

use rust_stemmers::{Algorithm, Stemmer};
use unicode_normalization::UnicodeNormalization;

/// A longer word is most likely a hash or encoded data, so it is not indexed.
const MAX_WORD_BYTES: usize = 40;

/// A run of alphanumeric characters.
pub enum Chunk<'a> {
    /// Text in a script that separates words with spaces, in its original case.
    Identifier(&'a str),
    /// Chinese, Japanese or Korean text, which has no reliable word delimiter.
    Cjk(&'a str),
}

/// Returns the first `max_chars` of `text`, with accents removed and with compatibility characters,
/// such as full-width letters, replaced by their standard forms.
pub fn normalize_text(text: &str, max_chars: usize) -> Cow<'_, str> {
    let text = truncate_chars(text, max_chars);
    if text.is_ascii() {
        return text.into();
    }
    let mut normalized = String::with_capacity(text.len());
    // Characters never compose across a space, so ASCII words can skip the Unicode tables.
    for word in text.split_inclusive(' ') {
        if word.is_ascii() {
            normalized += word;
        } else {
            let is_accent = |character: &char| matches!(character, '\u{300}'..='\u{36f}');
            // Recomposing restores voiced kana and Hangul syllables.
            normalized.extend(word.nfkd().filter(|character| !is_accent(character)).nfc());
        }
    }
    // One character can decompose into many, so the limit is applied again.
    normalized.truncate(truncate_chars(&normalized, max_chars).len());
    normalized.into()
}

pub fn truncate_chars(text: &str, max_chars: usize) -> &str {
    if text.len() <= max_chars {
        return text;
    }
    text.char_indices().nth(max_chars).map_or(text, |(end, _)| &text[..end])
}

/// Splits at whitespace and between CJK and other text. A path or URL is therefore one token, even
/// inside a Chinese sentence.
pub fn split_tokens(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        text = text.trim_start();
        let starts_with_cjk = is_cjk(text.chars().next()?);
        let end = text.find(|next: char| next.is_whitespace() || is_cjk(next) != starts_with_cjk);
        let (token, rest) = text.split_at(end.unwrap_or(text.len()));
        text = rest;
        Some(token)
    })
}

/// Splits normalized text at non-alphanumeric characters and between CJK and other text.
pub fn split_chunks(mut text: &str) -> impl Iterator<Item = Chunk<'_>> {
    std::iter::from_fn(move || {
        text = text.trim_start_matches(|character: char| !character.is_alphanumeric());
        let starts_with_cjk = is_cjk(text.chars().next()?);
        let end =
            text.find(|next: char| !next.is_alphanumeric() || is_cjk(next) != starts_with_cjk);
        let (chunk, rest) = text.split_at(end.unwrap_or(text.len()));
        text = rest;
        Some(if starts_with_cjk { Chunk::Cjk(chunk) } else { Chunk::Identifier(chunk) })
    })
}

/// Splits at case changes and around digits: `getHTTPUrl2` becomes `get`, `HTTP`, `Url`, `2`.
pub fn split_identifier(mut identifier: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let mut characters = identifier.char_indices();
        let (_, mut last) = characters.next()?;
        let boundary = characters.find(|&(offset, current)| {
            let previous = std::mem::replace(&mut last, current);
            previous.is_numeric() != current.is_numeric()
                || (current.is_uppercase()
                    && (previous.is_lowercase() || starts_capitalized_word(&identifier[offset..])))
        });
        let (part, rest) = identifier.split_at(boundary.map_or(identifier.len(), |(end, _)| end));
        identifier = rest;
        Some(part)
    })
}

/// Whether the capital that starts `text` begins a word, instead of ending an acronym as in `URLs`.
fn starts_capitalized_word(text: &str) -> bool {
    let mut following = text.chars().skip(1);
    match following.next() {
        Some('s') => following.next().is_some_and(char::is_lowercase),
        next => next.is_some_and(char::is_lowercase),
    }
}

pub fn is_searchable(word: &str) -> bool {
    word.len() <= MAX_WORD_BYTES
}

/// Returns the English stem of a lowercase word. A non-ASCII word is its own stem.
pub fn stem_word(word: &str) -> String {
    if !word.is_ascii() {
        return word.to_owned();
    }
    Stemmer::create(Algorithm::English).stem(word).into_owned()
}

/// Yields overlapping character pairs, which substitute for words in CJK text. Text of one
/// character yields that character.
pub fn split_bigrams(text: &str) -> impl Iterator<Item = &str> {
    text.char_indices().filter_map(move |(start, first)| {
        let second_start = start + first.len_utf8();
        match text[second_start..].chars().next() {
            Some(second) => Some(&text[start..second_start + second.len_utf8()]),
            None => (start == 0).then_some(text),
        }
    })
}

/// Yields each Chinese character. Unlike kana, each has a meaning of its own.
pub fn find_ideographs(text: &str) -> impl Iterator<Item = &str> {
    text.matches(is_ideograph)
}

fn is_ideograph(character: char) -> bool {
    matches!(character, '\u{3400}'..='\u{9fff}' | '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{323af}')
}

/// Matches ideographs, the iteration mark, kana and Hangul syllables.
fn is_cjk(character: char) -> bool {
    is_ideograph(character)
        || matches!(character, '\u{3005}' | '\u{3040}'..='\u{30ff}' | '\u{ac00}'..='\u{d7af}')
}
