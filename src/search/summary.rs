//! Extracts a one-sentence summary from a description.

const MAX_SUMMARY_CHARS: usize = 160;
/// A line of at least this length is not treated as a heading.
const HEADING_LIMIT_BYTES: usize = 24;

/// Returns the first sentence after any headings such as "Purpose:".
pub fn summarize_description(description: &str) -> String {
    let lines = description.lines().map(strip_list_marker);
    let heading_count = lines.clone().take_while(|line| is_heading(line)).count();
    let has_body = lines.clone().nth(heading_count).is_some();
    let mut lines = lines.skip(if has_body { heading_count } else { 0 }).peekable();
    let mut text = String::new();
    while let Some(line) = lines.next() {
        text += line;
        // A line that starts in lowercase continues a hard-wrapped sentence.
        let is_wrapped = lines.peek().is_some_and(|next| next.starts_with(char::is_lowercase));
        if !is_wrapped || text.len() > MAX_SUMMARY_CHARS {
            break;
        }
        text.push(' ');
    }
    truncate_at_word(&text[..find_sentence_end(&text)], MAX_SUMMARY_CHARS)
}

/// Truncates to `max_chars` and appends an ellipsis. It breaks at a space if that retains more than
/// half of the text.
pub fn truncate_at_word(text: &str, max_chars: usize) -> String {
    let Some((end, _)) = text.char_indices().nth(max_chars) else { return text.to_owned() };
    let last_space = text[..end].rfind(' ').filter(|offset| *offset > end / 2);
    format!("{}…", &text[..last_space.unwrap_or(end)])
}

fn is_heading(line: &str) -> bool {
    let line = line.trim_end_matches('*');
    line.len() < HEADING_LIMIT_BYTES
        && (line.ends_with(':') || line.bytes().all(|byte| byte.is_ascii_alphabetic()))
}

/// Removes a leading bullet, emoji or list number.
fn strip_list_marker(line: &str) -> &str {
    let is_marker =
        |character: char| !character.is_alphanumeric() && !"[(<`\"'【".contains(character);
    let line = line.trim_end().trim_start_matches(is_marker);
    let after_number = line.trim_start_matches(|character: char| character.is_ascii_digit());
    after_number.strip_prefix(". ").or(after_number.strip_prefix(") ")).unwrap_or(line)
}

/// Returns the offset just past the first sentence's final punctuation, or the length of `text`.
fn find_sentence_end(text: &str) -> usize {
    let ends_sentence = |&(offset, character): &(usize, char)| match character {
        '。' | '！' | '？' => true,
        '.' | '!' | '?' => {
            let is_abbreviation =
                ["e.g", "i.e", "vs"].iter().any(|suffix| text[..offset].ends_with(suffix));
            text[offset + 1..].starts_with(' ') && !is_abbreviation
        }
        _ => false,
    };
    let last_character = text.char_indices().find(ends_sentence);
    last_character.map_or(text.len(), |(offset, character)| offset + character.len_utf8())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn summary_is_the_first_sentence_after_headings_and_bullets() {
        for (description, expected) in [
            ("🎯 Purpose:\n  1. Lists deals. Then more.", "Lists deals."),
            ("🎯 Purpose\n\n 1) Lists deals", "Lists deals"),
            (
                "## Usage\n- **Note:**\n3.5 times faster, e.g. here. No.",
                "3.5 times faster, e.g. here.",
            ),
            ("Ping", "Ping"),
            ("查询天气\n参数：城市", "查询天气"),
        ] {
            assert_eq!(summarize_description(description), expected);
        }
    }
}
