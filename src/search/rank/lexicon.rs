//! The built-in language data: stop words, synonyms, and a Chinese and Japanese glossary.

use std::sync::LazyLock;

use foldhash::{HashMap, HashSet};

use super::words::stem_word;

/// An upper bound on the length of a word in `glossary.txt`.
const MAX_GLOSSARY_WORD_CHARS: usize = 10;

static STOP_WORDS: LazyLock<HashSet<&str>> = LazyLock::new(|| {
    read_data_lines(include_str!("stop_words.txt")).flat_map(str::split_whitespace).collect()
});

/// Maps a stem to the stems of its synonyms.
static SYNONYMS: LazyLock<HashMap<String, Vec<String>>> = LazyLock::new(|| {
    let mut table = HashMap::<String, Vec<String>>::default();
    for line in read_data_lines(include_str!("synonyms.txt")) {
        // `a b: c` maps `a` and `b` to `c`. Without a colon, each word maps to all the others.
        let (sources, targets) = line.split_once(':').unwrap_or((line, line));
        for source in sources.split_whitespace().map(stem_word) {
            let synonyms = table.entry(source.clone()).or_default();
            for target in targets.split_whitespace().map(stem_word) {
                if target != source && !synonyms.contains(&target) {
                    synonyms.push(target);
                }
            }
        }
    }
    table
});

/// Maps a Chinese or Japanese word to its English translations.
static GLOSSARY: LazyLock<HashMap<&str, Vec<&str>>> = LazyLock::new(|| {
    let mut table = HashMap::<&str, Vec<&str>>::default();
    for line in read_data_lines(include_str!("glossary.txt")) {
        let Some((english, translations)) = line.split_once(' ') else { continue };
        for word in translations.split_whitespace() {
            table.entry(word).or_default().push(english);
        }
    }
    table
});

pub fn is_stop_word(word: &str) -> bool {
    STOP_WORDS.contains(word)
}

pub fn get_synonyms(stem: &str) -> &'static [String] {
    SYNONYMS.get(stem).map_or(&[], Vec::as_slice)
}

/// Returns the English translations of the glossary words in `text`, by greedy longest match.
pub fn translate_cjk(mut text: &str) -> Vec<&'static str> {
    let mut english = Vec::new();
    while let Some(first_character) = text.chars().next() {
        let longest_match = text
            .char_indices()
            .take(MAX_GLOSSARY_WORD_CHARS)
            .map(|(offset, character)| offset + character.len_utf8())
            .filter_map(|end| Some((end, GLOSSARY.get(&text[..end])?)))
            .last();
        match longest_match {
            Some((end, translations)) => {
                english.extend(translations);
                text = &text[end..];
            }
            None => text = &text[first_character.len_utf8()..],
        }
    }
    english
}

fn read_data_lines(contents: &str) -> impl Iterator<Item = &str> {
    contents.lines().filter(|line| !line.starts_with('#'))
}
