//! Makes untrusted text safe for logs, error messages and terminals.

use std::borrow::Cow;

use super::scrub;

/// Scrubs `text`, then truncates it to `max_chars` characters and an ellipsis. Truncating first
/// could leave part of a secret that no longer matches.
pub fn scrub_and_truncate(text: &str, max_chars: usize) -> Cow<'_, str> {
    let scrubbed = scrub(text);
    if scrubbed.len() > max_chars
        && let Some((end, _)) = scrubbed.char_indices().nth(max_chars)
    {
        return format!("{}…", &scrubbed[..end]).into();
    }
    scrubbed
}

/// Converts text from a server or a client to one line: trimmed, scrubbed, truncated to `max_chars`
/// characters, and with control characters escaped.
pub fn sanitize_excerpt(text: &str, max_chars: usize) -> String {
    escape_controls(&scrub_and_truncate(text.trim(), max_chars))
}

/// Escapes bidirectional overrides and all control characters except tab.
pub fn escape_controls(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                escaped.extend(character.escape_unicode());
            }
            _ if character.is_control() && character != '\t' => {
                escaped.extend(character.escape_default());
            }
            _ => escaped.push(character),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::secret::register;

    #[test]
    fn truncation_does_not_expose_part_of_a_secret() {
        register("zq-0123456789");
        assert_eq!(sanitize_excerpt("key zq-0123456789 and more", 10), "key [secre…");
    }

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(escape_controls("a\n\u{1b}[2Jb\u{202e}"), "a\\n\\u{1b}[2Jb\\u{202e}");
    }
}
