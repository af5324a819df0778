//! Generates text like a file or a log: prose, code and paths, with irregularly spaced escapes.

use super::random::Random;

#[rustfmt::skip]
const NOUNS: &[&str] = &[
    "account", "branch", "buffer", "cache", "channel", "comment", "commit", "configuration",
    "customer", "deadline", "deployment", "document", "event", "field", "file", "folder", "id",
    "index", "invoice", "job", "key", "label", "message", "order", "owner", "page", "permission",
    "project", "query", "record", "release", "report", "repository", "schema", "status", "table",
    "team", "thread", "token", "user", "version", "workspace",
];

const STOP_WORDS: &[&str] = &[
    "a", "after", "already", "and", "are", "before", "by", "cannot", "changes", "each", "every",
    "for", "from", "has", "if", "in", "is", "keeps", "may", "not", "of", "only", "or", "returns",
    "that", "the", "this", "to", "unless", "when", "with", "without",
];

/// Characters of two, three and four bytes in UTF-8.
const NON_ASCII: &[&str] = &["café", "Größe", "naïve", "данные", "設定", "→", "—", "✓", "🚀"];

pub fn generate_noun(random: &mut Random) -> &'static str {
    random.choose(NOUNS)
}

pub fn generate_identifier(random: &mut Random) -> String {
    format!("{}_{}", generate_noun(random), generate_noun(random))
}

pub fn generate_sentence(random: &mut Random, word_count: usize) -> String {
    let mut sentence = String::from("The");
    for _ in 1..word_count {
        sentence.push(' ');
        match random.next_in_range(0..100) {
            0 => sentence += random.choose(NON_ASCII),
            1 => sentence += &format!("\"{}\"", generate_noun(random)),
            2..50 => sentence += generate_noun(random),
            _ => sentence += random.choose(STOP_WORDS),
        }
    }
    sentence + "."
}

/// Generates a sentence of 2 to `max_word_count` words.
pub fn generate_sentence_up_to(random: &mut Random, max_word_count: usize) -> String {
    let word_count = random.next_in_range(2..max_word_count + 1);
    generate_sentence(random, word_count)
}

/// Generates complete lines until their JSON-escaped length is at least `min_bytes`.
pub fn generate_document(random: &mut Random, min_bytes: usize) -> String {
    let mut document = String::new();
    let mut escaped_bytes = 0;
    while escaped_bytes < min_bytes {
        let line = generate_line(random) + "\n";
        escaped_bytes += serde_json::Value::from(line.as_str()).to_string().len() - r#""""#.len();
        document += &line;
    }
    document
}

fn generate_line(random: &mut Random) -> String {
    let indent = random.choose(&["", "    ", "        ", "\t", "\t\t"]);
    let (name, noun, number) =
        (generate_identifier(random), generate_noun(random), random.next_in_range(0..5000));
    match random.next_in_range(0..20) {
        0..2 => String::new(),
        2..4 => format!("{indent}}}"),
        4..7 => format!("{indent}let {name} = {noun}.get(\"{}\")?;", generate_identifier(random)),
        7..9 => format!("{indent}if {name}.len() > {number} {{"),
        9 => format!("{indent}print(\"{noun}: %s\\n\", {name}[{number}]);"),
        10 => format!(
            "C:\\Users\\{noun}\\{name}.txt({number}): {}\r",
            generate_sentence_up_to(random, 8)
        ),
        11 => format!(
            "\u{1b}[33mWARN\u{1b}[0m {:016x} {}",
            random.next_u64(),
            generate_sentence_up_to(random, 10)
        ),
        12 => generate_sentence_up_to(random, 80),
        _ => generate_sentence_up_to(random, 16),
    }
}
