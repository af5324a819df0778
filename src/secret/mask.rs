//! Masks the credentials in a diff of configuration files.

use std::{cmp::Reverse, sync::LazyLock};

use regex::Regex;
use serde_json::Value;

use super::{
    REFERENCE_PLACEHOLDER, detect::compile_regex, find_secret_spans, list_encodings,
    pair_flags_with_values, value::MASK,
};

/// A `${…}` reference. If it has a default, the match ends at `:-`, because that can be a secret.
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"\$\{[^{}]*?(?::-|\})"));

/// Masks the secrets found in `documents`, which are the parsed files that `diff` compares. Each
/// line is also checked on its own, which covers secrets in comments.
pub fn mask_diff(diff: &str, documents: &[Value]) -> String {
    let mut secrets = Vec::new();
    for document in documents {
        collect_secrets("", document, &mut secrets);
    }
    // Longest first, so that a secret that contains another one is masked completely.
    secrets.sort_by_key(|secret| Reverse(secret.len()));
    let mut masked = String::new();
    for line in diff.lines() {
        // The first column is the diff's `+`, `-` or space.
        let (marker, content) = line.split_at_checked(1).unwrap_or(("", line));
        masked.extend([marker, &mask_line(content, &secrets), "\n"]);
    }
    masked
}

fn mask_line(line: &str, secrets: &[String]) -> String {
    let mut line = secrets.iter().fold(line.to_owned(), |line, secret| line.replace(secret, MASK));
    let spans: Vec<_> = find_secret_spans("", &line).into_iter().map(|(_, span)| span).collect();
    for span in spans.into_iter().rev() {
        let is_reference =
            line[span.clone()].contains("${") || line[..span.start].ends_with("${secret:");
        if !is_reference {
            line.replace_range(span, MASK);
        }
    }
    line
}

/// Appends every encoding of each secret in the setting `name`.
fn collect_secrets(name: &str, value: &Value, secrets: &mut Vec<String>) {
    match value {
        Value::Object(fields) => {
            for (field_name, field_value) in fields {
                collect_secrets(field_name, field_value, secrets);
            }
        }
        Value::Array(items) => {
            let arguments: Vec<_> = items.iter().filter_map(Value::as_str).collect();
            for (flag, argument) in pair_flags_with_values(&arguments) {
                collect_string_secrets(flag, argument, secrets);
            }
            for item in items.iter().filter(|item| !item.is_string()) {
                collect_secrets(name, item, secrets);
            }
        }
        Value::String(text) => collect_string_secrets(name, text, secrets),
        _ => {}
    }
}

fn collect_string_secrets(name: &str, text: &str, secrets: &mut Vec<String>) {
    let text = REFERENCE.replace_all(text, REFERENCE_PLACEHOLDER.to_string());
    let has_reference = text.contains(REFERENCE_PLACEHOLDER);
    // A `}` can close a reference whose default value remains in the text.
    let is_boundary =
        |character| character == REFERENCE_PLACEHOLDER || (has_reference && character == '}');
    for (_, span) in find_secret_spans(name, &text) {
        for secret in text[span].split(is_boundary).filter(|secret| secret.len() > 2) {
            let variants = secret.lines().chain([secret]).filter(|variant| !variant.is_empty());
            secrets.extend(variants.flat_map(list_encodings));
        }
    }
}
