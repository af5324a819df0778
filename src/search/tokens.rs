//! Counts model tokens with the o200k vocabulary, which is loaded on first use.

use tiktoken_rs::o200k_base_singleton;

use crate::protocol::Json;

/// Text is tokenized in chunks, because the cost is superlinear in the length of an unbroken word.
const MAX_CHUNK_BYTES: usize = 512;

/// The count is exact unless `text` has `MAX_CHUNK_BYTES` consecutive bytes with no word boundary.
pub fn count_tokens(text: &str) -> usize {
    split_chunks(text).map(count_chunk_tokens).sum()
}

/// Counts the fields of a tool definition that reach the model, serialized without whitespace or
/// unnecessary escapes.
pub fn count_definition_tokens(definition: &Json) -> usize {
    let mut definition = definition.value().as_object().unwrap_or_default();
    definition.retain(|key| matches!(key, "name" | "description" | "inputSchema"));
    let text = definition.to_json().to_string();
    match serde_json::from_str::<serde_json::Value>(&text) {
        Ok(normalized) => count_tokens(&normalized.to_string()),
        Err(_) => count_tokens(&text),
    }
}

/// Returns the byte length of a prefix of `text` that has at most `max_tokens` tokens. The prefix
/// includes at least one character, so that paging always advances.
pub fn find_prefix_length(text: &str, max_tokens: usize) -> usize {
    let mut prefix_length = 0;
    let mut remaining_tokens = max_tokens;
    for chunk in split_chunks(text) {
        // A token has at least one byte, so the rest fits without being tokenized.
        if text.len() - prefix_length <= remaining_tokens {
            return text.len();
        }
        let token_count = count_chunk_tokens(chunk);
        if token_count > remaining_tokens {
            prefix_length += find_chunk_prefix_length(chunk, remaining_tokens);
            return prefix_length.max(text.ceil_char_boundary(1));
        }
        prefix_length += chunk.len();
        remaining_tokens -= token_count;
    }
    prefix_length
}

/// Binary-searches the character boundaries of a `chunk` that has more than `max_tokens` tokens.
fn find_chunk_prefix_length(chunk: &str, max_tokens: usize) -> usize {
    let boundaries: Vec<usize> = chunk.char_indices().map(|(offset, _)| offset).skip(1).collect();
    let count = boundaries.partition_point(|end| count_chunk_tokens(&chunk[..*end]) <= max_tokens);
    boundaries[..count].last().copied().unwrap_or(0)
}

fn count_chunk_tokens(chunk: &str) -> usize {
    o200k_base_singleton().encode_ordinary(chunk).len()
}

/// Splits where possible between a word and a following space or quote, which no token spans.
fn split_chunks(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let bytes = text.as_bytes();
        let is_token_boundary = |&offset: &usize| {
            matches!(bytes[offset], b' ' | b'"') && bytes[offset - 1].is_ascii_alphanumeric()
        };
        let mut end = text.floor_char_boundary(MAX_CHUNK_BYTES);
        if end < text.len() {
            end = (1..end).rev().find(is_token_boundary).unwrap_or(end);
        }
        let (chunk, rest) = text.split_at(end);
        text = rest;
        (!chunk.is_empty()).then_some(chunk)
    })
}
