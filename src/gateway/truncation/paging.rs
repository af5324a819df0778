//! Truncates a long tool result, and reads the complete text back by byte range or by regular expression.
//!
//! Counting tokens is CPU-bound, so call everything except [`is_trivially_within_limit`] on a blocking
//! thread.

use std::{ops::Range, sync::Arc};

use regex::{Match, Regex, RegexBuilder};

use crate::{
    protocol::{Json, Object, Value},
    search::tokens::{count_tokens, find_prefix_length},
};

/// Tokens reserved for the notice that follows a page.
const NOTICE_TOKENS: usize = 50;
/// Additional tokens reserved for each handle in the notice.
const HANDLE_TOKENS: usize = 80;
/// Maximum number of bytes of a matching line that are shown on each side of the match.
const MATCH_CONTEXT_BYTES: usize = 150;
/// Size limit of a compiled filter.
const MAX_FILTER_PROGRAM_BYTES: usize = 1 << 20;
/// Separators at which a page may end, in order of preference.
const PAGE_SEPARATORS: [&str; 7] = ["\n\n", "\n", "},", ". ", "。", ",", " "];

/// Whether `result` is within `max_tokens` by its byte length alone, since a token is at least one byte.
pub fn is_trivially_within_limit(result: &Object, max_tokens: usize) -> bool {
    ["content", "structuredContent"]
        .iter()
        .all(|key| result.get(key).is_none_or(|value| value.as_bytes().len() <= max_tokens))
}

/// Truncates `result` if its text or its structured content exceeds `max_tokens`.
///
/// `store_text` caches a complete text and returns the handle that `read_result` accepts for it.
pub fn truncate_result(
    result: &mut Object,
    max_tokens: usize,
    mut store_text: impl FnMut(Arc<str>) -> String,
) {
    let (mut text, other_blocks) = split_content(result, max_tokens);
    // Structured content within the limit stays in the result.
    let mut oversized_json = result
        .get_json("structuredContent")
        .map(|json| json.to_string())
        .filter(|json| exceeds_limit(json, max_tokens));
    if oversized_json.is_some() {
        result.retain(|key| key != "structuredContent");
    } else if !exceeds_limit(&text, max_tokens) {
        return;
    }

    // Oversized structured content replaces an empty text. It gets its own handle only if it differs
    // from the text.
    if let Some(json) = oversized_json.take_if(|_| text.trim().is_empty()) {
        text = json;
    }
    let oversized_json = oversized_json.filter(|json| *json != text);

    let handle_count = 1 + usize::from(oversized_json.is_some());
    let end = find_page_end(&text, 0, compute_page_budget(max_tokens, handle_count));
    let first_page = Json::text_block(&text[..end]);
    let mut notices = Vec::new();
    if end < text.len() {
        let length = text.len();
        let handle = store_text(text.into());
        notices.push(format!(r#"Cut at byte {end} of {length}. For more, call read_result with {{"handle":"{handle}","offset":{end}}}, or with a filter."#));
    }
    if let Some(json) = oversized_json {
        let length = json.len();
        let handle = store_text(json.into());
        notices.push(format!(r#"Its structured content, {length} bytes of JSON, is left out: read_result has it under the handle "{handle}"."#));
    }
    let notice = Json::text_block(&format!("[{}]", notices.join(" ")));
    result.set("content", Json::array([&first_page, &notice].into_iter().chain(&other_blocks)));
}

fn exceeds_limit(text: &str, max_tokens: usize) -> bool {
    find_prefix_length(text, max_tokens) < text.len()
}

/// Splits the content of `result` into the text that is subject to truncation and the other blocks.
fn split_content(result: &Object, max_tokens: usize) -> (String, Vec<Json>) {
    let blocks = result.get_items("content");
    // Resource links stay separate blocks unless they exceed the limit together. They then become text,
    // one link per line.
    let links: String = blocks.iter().filter_map(|block| serialize_link(*block)).collect();
    let treat_links_as_text = exceeds_limit(&links, max_tokens);
    let mut texts = Vec::new();
    let mut other_blocks = Vec::new();
    for block in blocks {
        match extract_text(block).or_else(|| serialize_link(block).filter(|_| treat_links_as_text))
        {
            Some(text) => texts.push(text),
            None => other_blocks.push(block.to_json()),
        }
    }
    (texts.join("\n"), other_blocks)
}

/// Returns the text of a text block, or the URI and the text of an embedded resource.
fn extract_text(block: Value<'_>) -> Option<String> {
    let block = block.as_object().filter(is_visible_to_model)?;
    match &*block.get_str("type")? {
        "text" => block.get("text")?.as_lossy_str(),
        "resource" => {
            let resource = block.get_object("resource")?;
            let uri = resource.get_str("uri")?;
            Some(format!("[{uri}]\n{}", resource.get("text")?.as_lossy_str()?))
        }
        _ => None,
    }
}

/// Returns the JSON text of `block` if it is a resource link.
fn serialize_link(block: Value<'_>) -> Option<String> {
    let is_link =
        block.as_object().filter(is_visible_to_model)?.get_str("type")? == "resource_link";
    is_link.then(|| block.to_json().to_string())
}

/// A block whose `audience` excludes the model is never truncated, so it keeps that annotation.
fn is_visible_to_model(block: &Object) -> bool {
    let annotations = block.get_object("annotations").unwrap_or_default();
    let audience = annotations.get_items("audience");
    audience.is_empty() || audience.iter().any(|role| role.equals_str("assistant"))
}

/// Returns the tokens left for a page after its notice, and at least half of `max_tokens`.
fn compute_page_budget(max_tokens: usize, handle_count: usize) -> usize {
    max_tokens.saturating_sub(NOTICE_TOKENS + handle_count * HANDLE_TOKENS).max(max_tokens / 2)
}

/// Returns the end offset of the page that begins at `start`. The page ends after a separator if its
/// last quarter contains one.
fn find_page_end(text: &str, start: usize, token_budget: usize) -> usize {
    let page = &text[start..start + find_prefix_length(&text[start..], token_budget)];
    if start + page.len() == text.len() {
        return text.len();
    }
    let separator_end = PAGE_SEPARATORS.into_iter().find_map(|separator| {
        let end = page.rfind(separator)? + separator.len();
        (end > page.len() * 3 / 4).then_some(end)
    });
    start + separator_end.unwrap_or(page.len())
}

/// The filter exceeds `MAX_FILTER_PROGRAM_BYTES` even when it is compiled as plain text.
#[derive(Debug, thiserror::Error)]
#[error("The filter is too long.")]
pub struct FilterTooLongError;

/// The output of one `read_result` call.
pub struct Page {
    pub text: String,
    /// Tells the model whether more text follows, and at which offset.
    pub notice: String,
}

impl Page {
    /// Reads at most `length` bytes of `text` from `offset`. Both ends are rounded up to a character
    /// boundary, so adjacent ranges neither skip nor repeat a character.
    pub fn from_range(text: &str, offset: usize, length: Option<usize>, max_tokens: usize) -> Page {
        let start = text.ceil_char_boundary(offset);
        let max_end = text.ceil_char_boundary(offset.saturating_add(length.unwrap_or(usize::MAX)));
        let end = find_page_end(&text[..max_end], start, compute_page_budget(max_tokens, 0));
        let continuation = if end < text.len() {
            format!("The next offset is {end}.")
        } else {
            "That is the end.".into()
        };
        Page {
            text: text[start..end].to_owned(),
            notice: format!("[Bytes {start} to {end} of {}. {continuation}]", text.len()),
        }
    }

    /// Reads the lines of `text` from `offset` that match `filter`, each prefixed with its byte offset.
    /// The first match is always included.
    pub fn from_matches(
        text: &str,
        offset: usize,
        filter: &str,
        max_tokens: usize,
    ) -> Result<Page, FilterTooLongError> {
        let (regex, filter_warning) = compile_filter(filter)?;
        let token_budget = compute_page_budget(max_tokens, 0);
        let mut remaining_tokens = token_budget;
        let mut search_offset = text.ceil_char_boundary(offset);
        let mut lines = String::new();
        while search_offset < text.len()
            && let Some(regex_match) = regex.find_at(text, search_offset)
        {
            let excerpt = find_excerpt_range(text, regex_match, search_offset, token_budget / 2);
            let line = format_excerpt(text, &excerpt);
            let line_tokens = count_tokens(&line);
            if line_tokens > remaining_tokens && !lines.is_empty() {
                let start = excerpt.start;
                let notice =
                    format!("[There are more matches from offset {start}.{filter_warning}]");
                return Ok(Page { text: lines, notice });
            }
            remaining_tokens = remaining_tokens.saturating_sub(line_tokens);
            lines += &line;
            search_offset = excerpt.end;
        }
        let summary = if lines.is_empty() {
            "Nothing matches."
        } else {
            "Those are all the matches, each after its offset."
        };
        Ok(Page { text: lines, notice: format!("[{summary}{filter_warning}]") })
    }
}

/// Compiles `filter` as a regular expression, or as plain text if it is invalid. The returned string is
/// empty in the first case, and a warning for the notice in the second.
fn compile_filter(filter: &str) -> Result<(Regex, String), FilterTooLongError> {
    let build_regex = |pattern: &str| {
        RegexBuilder::new(pattern)
            .case_insensitive(true)
            .multi_line(true)
            .crlf(true)
            .size_limit(MAX_FILTER_PROGRAM_BYTES)
            .build()
    };
    let syntax_error = match build_regex(filter) {
        Ok(regex) => return Ok((regex, String::new())),
        Err(error) => error.to_string(),
    };
    let regex = build_regex(&regex::escape(filter)).map_err(|_| FilterTooLongError)?;
    let reason = syntax_error.lines().last().unwrap_or_default();
    Ok((regex, format!(" The filter was taken as plain text ({reason}).")))
}

/// Returns the part of the matching line to show: at most `max_match_tokens` of the match, and
/// `MATCH_CONTEXT_BYTES` on each side. The range does not begin before `min_start`.
fn find_excerpt_range(
    text: &str,
    regex_match: Match<'_>,
    min_start: usize,
    max_match_tokens: usize,
) -> Range<usize> {
    let match_start = regex_match.start();
    let match_end = match_start + find_prefix_length(regex_match.as_str(), max_match_tokens);
    let context_start =
        text.ceil_char_boundary(match_start.saturating_sub(MATCH_CONTEXT_BYTES).max(min_start));
    let context_end = text.ceil_char_boundary(match_end + MATCH_CONTEXT_BYTES);
    let start = text[context_start..match_start]
        .rfind('\n')
        .map_or(context_start, |index| context_start + index + 1);
    let end = text[match_start..context_end]
        .find('\n')
        .map_or(context_end, |index| match_start + index + 1);
    start..end
}

/// Formats `range` as `offset: text`, with an ellipsis at each end that is inside a line.
fn format_excerpt(text: &str, range: &Range<usize>) -> String {
    let [prefix, suffix] = [range.start, range.end].map(|offset| {
        let is_line_boundary =
            offset == 0 || offset == text.len() || text[..offset].ends_with('\n');
        if is_line_boundary { "" } else { "…" }
    });
    format!("{}: {prefix}{}{suffix}\n", range.start, text[range.clone()].trim_end())
}

#[cfg(test)]
mod tests {
    use proptest::{
        prelude::*,
        test_runner::{Config, RngSeed},
    };
    use serde_json::json;

    use super::*;

    #[test]
    fn long_matching_line_shows_complete_match_between_ellipses() {
        let text = format!("{0}ERROR {0}cause=disk {0}\nok", "pad ".repeat(100));
        let page = Page::from_matches(&text, 0, "error.*cause=\\w+", 1000).unwrap();
        assert!(page.text.starts_with("250: …"), "{}", page.text);
        assert!(page.text.contains("cause=disk"), "{}", page.text);
        assert!(page.text.ends_with("…\n"), "{}", page.text);
    }

    #[test]
    fn invalid_regex_is_matched_as_plain_text_with_warning() {
        let notice = Page::from_matches("ERROR ok", 0, "ERROR(?! ok)", 1000).unwrap().notice;
        assert!(notice.contains("plain text") && notice.contains("look-around"), "{notice}");
    }

    #[test]
    fn oversized_link_list_is_truncated_and_user_only_block_is_preserved() {
        let link = json!({ "type": "resource_link", "uri": "note://a", "name": "a" });
        let user_block =
            json!({ "type": "text", "text": "private", "annotations": { "audience": ["user"] } });
        let mut blocks = vec![link; 500];
        blocks.insert(0, user_block.clone());
        let mut result = Object::new().with("content", Json::from(&json!(blocks)));
        let mut stored_text = String::new();
        truncate_result(&mut result, 300, |text| {
            stored_text = text.to_string();
            "handle".into()
        });
        assert_eq!(stored_text.lines().count(), 500);
        assert!(!stored_text.contains("private"));
        let content = result.get_items("content");
        assert_eq!(content.len(), 3);
        assert_eq!(content[2].to_json().to_string(), user_block.to_string());
    }

    proptest! {
        #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

        #[test]
        fn pages_respect_token_limit_and_concatenate_to_original(text in r#"[a-c 世🙂\n",.]{0,1500}"#, max_tokens in 8..300usize, length in 1..900usize) {
            let mut concatenated = String::new();
            while concatenated.len() < text.len() {
                let page = Page::from_range(&text, concatenated.len(), Some(length), max_tokens);
                prop_assert!(!page.text.is_empty() && count_tokens(&page.text) <= max_tokens);
                concatenated += &page.text;
            }
            prop_assert_eq!(&concatenated, &text);
            prop_assert!(Page::from_matches(&text, length, "a|$", max_tokens).is_ok());
        }
    }
}
