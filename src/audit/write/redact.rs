//! Copies arguments and results into a record, with secrets masked and the size limited.

use std::{borrow::Cow, ops::Range, sync::Arc};

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use globset::GlobSet;

use super::record_builder::{RecordBuilder, write_json_string};
use crate::{
    config::AuditConfig,
    protocol::{Json, Token, Value},
    secret::{self, Scrubber},
};

const MASK: &str = "[redacted]";
/// The limit on the serialized arguments of one call, and separately on its result.
const MAX_RECORDED_BYTES: usize = 1 << 20;
/// How much is kept of a string that starts at or near `MAX_RECORDED_BYTES`.
const MIN_STRING_BYTES: usize = 100;
/// A number at least this long is recorded as a string, so that it can be truncated.
const MAX_LITERAL_BYTES: usize = 1000;
/// The limit on the redacted values that are searched for in a reply.
const MAX_REDACTED_VALUES: usize = 256;
/// The lengths of the values that are searched for. Shorter ones would match in almost any text.
const SEARCHED_VALUE_BYTES: Range<usize> = 4..16 << 10;
/// How many levels of JSON inside a JSON string are parsed.
const MAX_EMBEDDING_DEPTH: usize = 3;

/// Redacts the arguments and the reply of one call.
pub struct Redactor {
    /// The patterns of `audit.redact`.
    redacted_keys: Arc<GlobSet>,
    secret_scrubber: Scrubber,
    credential: Option<String>,
    /// The strings found under redacted keys. They are masked throughout the reply, which often
    /// repeats its arguments. They are not searched for in the arguments, or a caller could hide
    /// any argument by repeating it under a redacted key.
    redacted_values: Vec<String>,
    /// Matches `redacted_values`. Built only for the reply.
    value_matcher: Option<AhoCorasick>,
    embedding_depth: usize,
    replacement_count: usize,
    is_truncated: bool,
}

impl Redactor {
    pub fn new(config: &AuditConfig, credential: Option<&str>) -> Redactor {
        Redactor {
            redacted_keys: config.redact.clone(),
            secret_scrubber: secret::current_scrubber(),
            credential: credential.map(Into::into),
            redacted_values: Vec::new(),
            value_matcher: None,
            embedding_depth: 0,
            replacement_count: 0,
            is_truncated: false,
        }
    }

    /// Adds the redacted `value` under `key`, and `{key}_cut` if the value was truncated.
    pub fn write_field(&mut self, fields: &mut RecordBuilder, key: &str, value: Value<'_>) {
        self.write_value(fields.add_key(key), value);
        if record_limit_hit!(MAX_RECORDED_BYTES, std::mem::take(&mut self.is_truncated)) {
            fields.add_key(&format!("{key}_cut")).extend(b"true");
        }
    }

    /// Like [`Self::write_field`], but also masks every repetition of a redacted value.
    pub fn write_reply(&mut self, fields: &mut RecordBuilder, key: &str, value: Value<'_>) {
        self.collect_redacted_values(value);
        if !self.redacted_values.is_empty() {
            self.value_matcher = AhoCorasick::builder()
                .match_kind(MatchKind::LeftmostLongest)
                .kind(Some(AhoCorasickKind::NoncontiguousNFA))
                .build(&self.redacted_values)
                .ok();
        }
        self.write_field(fields, key, value);
    }

    /// Stores the strings under redacted keys in `value`, for [`Self::write_reply`] to mask.
    pub fn collect_redacted_values(&mut self, value: Value<'_>) {
        let mut tokens = value.tokens();
        while let Some(token) = tokens.next() {
            match token {
                Token::Key(key) if self.is_redacted_key(key) => {
                    for text in take_field_scalars(&mut tokens).filter_map(Value::as_lossy_str) {
                        self.add_redacted_value(&text);
                    }
                }
                Token::Scalar(scalar) => {
                    let text = scalar.as_lossy_str().unwrap_or_default();
                    self.visit_embedded_json(&text, Redactor::collect_redacted_values);
                }
                _ => {}
            }
        }
    }

    fn add_redacted_value(&mut self, text: &str) {
        let is_full = self.redacted_values.len() >= MAX_REDACTED_VALUES;
        if SEARCHED_VALUE_BYTES.contains(&text.len())
            && !record_limit_hit!(MAX_REDACTED_VALUES, is_full)
            && !self.redacted_values.iter().any(|value| value == text)
        {
            self.redacted_values.extend(secret::list_encodings(text));
        }
    }

    fn is_redacted_key(&self, key: Value<'_>) -> bool {
        key.as_lossy_str().is_some_and(|name| self.redacted_keys.is_match(name))
    }

    /// Calls `visit` and returns true if `text` is a JSON object or array, as many text results are.
    fn visit_embedded_json(
        &mut self,
        text: &str,
        visit: impl FnOnce(&mut Redactor, Value<'_>),
    ) -> bool {
        if self.embedding_depth >= MAX_EMBEDDING_DEPTH || !text.trim_start().starts_with(['{', '['])
        {
            return false;
        }
        let Ok(json) = Json::parse(text.to_owned()) else { return false };
        self.embedding_depth += 1;
        visit(self, json.value());
        self.embedding_depth -= 1;
        true
    }

    /// Writes `value` with redactions. At the first comma past `MAX_RECORDED_BYTES`, it omits the
    /// rest and closes the open objects and arrays.
    fn write_value(&mut self, output: &mut Vec<u8>, value: Value<'_>) {
        let max_length = output.len() + MAX_RECORDED_BYTES;
        let mut tokens = value.tokens();
        let mut closing_brackets = Vec::new();
        while let Some(token) = tokens.next() {
            match token {
                Token::Punctuation(b',') if output.len() >= max_length => {
                    self.is_truncated = true;
                    output.extend(closing_brackets.iter().rev());
                    return;
                }
                Token::Punctuation(byte) => {
                    output.push(byte);
                    match byte {
                        b'{' => closing_brackets.push(b'}'),
                        b'[' => closing_brackets.push(b']'),
                        b'}' | b']' => {
                            closing_brackets.pop();
                        }
                        _ => {}
                    }
                }
                Token::Key(key) => {
                    self.write_string(output, &key.as_lossy_str().unwrap_or_default(), max_length);
                    if self.is_redacted_key(key) {
                        take_field_scalars(&mut tokens).for_each(drop);
                        output.push(b':');
                        write_json_string(output, MASK);
                        self.replacement_count += 1;
                    }
                }
                Token::Scalar(scalar) => self.write_scalar(output, scalar, max_length),
            }
        }
    }

    fn write_scalar(&mut self, output: &mut Vec<u8>, scalar: Value<'_>, max_length: usize) {
        let Some(text) = scalar.as_lossy_str() else {
            // A number can be a secret too.
            let literal = String::from_utf8_lossy(scalar.as_bytes());
            if literal.len() < MAX_LITERAL_BYTES && self.mask_secrets(&literal) == literal {
                output.extend_from_slice(scalar.as_bytes());
            } else {
                self.write_string(output, &literal, max_length);
            }
            return;
        };
        let previous_replacement_count = self.replacement_count;
        let mut rewritten = Vec::new();
        let is_json = self.visit_embedded_json(&text, |redactor, value| {
            redactor.write_value(&mut rewritten, value)
        });
        // Embedded JSON keeps its original formatting unless it had to be changed.
        if is_json && (self.is_truncated || self.replacement_count > previous_replacement_count) {
            self.write_truncated_string(output, &String::from_utf8_lossy(&rewritten), max_length);
        } else {
            self.write_string(output, &text, max_length);
        }
    }

    /// Masks before it truncates, so that truncation cannot leave part of a secret.
    fn write_string(&mut self, output: &mut Vec<u8>, text: &str, max_length: usize) {
        let masked = self.mask_secrets(text);
        if matches!(masked, Cow::Owned(_)) {
            self.replacement_count += 1;
        }
        self.write_truncated_string(output, &masked, max_length);
    }

    fn mask_secrets<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let masked = mask_credential(self.secret_scrubber.scrub(text), self.credential.as_deref());
        match &self.value_matcher {
            Some(matcher) if matcher.is_match(&*masked) => {
                matcher.replace_all(&masked, &vec![MASK; self.redacted_values.len()]).into()
            }
            _ => masked,
        }
    }

    /// Writes `text` as a JSON string, truncated so that `output` ends near `max_length`.
    fn write_truncated_string(&mut self, output: &mut Vec<u8>, text: &str, max_length: usize) {
        let available_bytes = max_length.saturating_sub(output.len()).max(MIN_STRING_BYTES);
        let contents_start = output.len() + 1;
        let contents_limit = contents_start + available_bytes;
        write_json_string(output, &text[..text.floor_char_boundary(available_bytes)]);
        let escapes_exceed_limit = output.len() > contents_limit + 1;
        self.is_truncated |= text.len() > available_bytes || escapes_exceed_limit;
        if escapes_exceed_limit {
            // Advance by whole escape sequences and UTF-8 characters.
            let mut end = contents_start;
            while end < contents_limit {
                end += match output[end..] {
                    [b'\\', b'u', ..] => 6,
                    [b'\\', ..] => 2,
                    _ => output[end].leading_ones().max(1) as usize,
                };
            }
            output.truncate(end);
            output.push(b'"');
        }
    }
}

pub fn mask_credential<'a>(text: Cow<'a, str>, credential: Option<&str>) -> Cow<'a, str> {
    match credential {
        Some(credential) if text.contains(credential) => text.replace(credential, MASK).into(),
        _ => text,
    }
}

/// Consumes the colon and the value that follow a key, and yields the scalars in that value.
fn take_field_scalars<'a>(
    tokens: &mut impl Iterator<Item = Token<'a>>,
) -> impl Iterator<Item = Value<'a>> {
    let mut depth = 0;
    let mut is_finished = false;
    std::iter::from_fn(move || {
        while !is_finished {
            let token = tokens.next()?;
            match token {
                Token::Punctuation(b'{' | b'[') => depth += 1,
                Token::Punctuation(b'}' | b']') => depth -= 1,
                _ => {}
            }
            is_finished = depth == 0 && !matches!(token, Token::Punctuation(b':'));
            if let Token::Scalar(scalar) = token {
                return Some(scalar);
            }
        }
        None
    })
}

#[cfg(test)]
mod tests {
    use proptest::{
        prelude::*,
        test_runner::{Config, RngSeed},
    };
    use serde_json::json;

    use super::*;

    /// Records `value` as a reply, and returns the record `{"a": 0, "value": ...}`.
    fn record_reply(value: &serde_json::Value) -> serde_json::Value {
        let mut fields = RecordBuilder(br#"{"a":0"#.to_vec());
        let mut redactor = Redactor::new(&AuditConfig::default(), Some("caller-api-key"));
        redactor.write_reply(&mut fields, "value", Json::from(value).value());
        assert!(!str::from_utf8(fields.as_bytes()).unwrap().contains(char::is_control));
        serde_json::from_slice(&[fields.as_bytes(), b"}"].concat()).unwrap()
    }

    #[test]
    fn masks_every_occurrence_of_a_redacted_value() {
        let value = json!({
            "message": "is hunter\"22 caller-api-key",
            "rows": [{ "DB_Password": "hunter\"22" }],
            "text": r#"{"api_key": 7}"#,
            "max_tokens": 5,
        });
        let expected = json!({
            "message": "is [redacted] [redacted]",
            "rows": [{ "DB_Password": MASK }],
            "text": r#"{"api_key":"[redacted]"}"#,
            "max_tokens": 5,
        });
        assert_eq!(record_reply(&value), json!({ "a": 0, "value": expected }));
    }

    #[test]
    fn masks_nested_and_encoded_values_from_past_the_size_limit_but_not_the_mask_itself() {
        let value = json!({
            "message": r"inner b\u00e9\/ta reda cted",
            "padding": "x".repeat(1 << 20),
            "secret": { "v": ["inner"] },
            "token": ["bé/ta", "reda", "cted"],
        });
        assert_eq!(record_reply(&value)["value"]["message"], [MASK; 4].join(" "));
    }

    #[test]
    fn truncates_a_large_value_to_valid_json() {
        for value in [
            json!({ "text": "é".repeat(1 << 20), "after": 1 }),
            json!(["é\u{1}\n".repeat(200_000)]),
            json!([vec![[1]; 1 << 19]]),
        ] {
            let record = record_reply(&value);
            assert_eq!(record["value_cut"], true);
            assert!(record.to_string().len() < MAX_RECORDED_BYTES + 200);
        }
    }

    proptest! {
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(7),
            failure_persistence: None,
            ..Config::default()
        })]

        #[test]
        fn preserves_values_without_secrets(
            key in "[^a-zA-Z]{0,4}",
            text in r"[\[\{]?(.|\n|\x1b|\x9b){0,12}",
            number: i64,
        ) {
            let value = json!({ key: [text, number, null, true, {}] });
            let indented = Json::parse(format!("{value:#}")).unwrap();
            let to_bytes = |token| match token {
                Token::Punctuation(byte) => vec![byte],
                Token::Key(text) | Token::Scalar(text) => text.as_bytes().to_vec(),
            };
            let token_bytes: Vec<_> = indented.value().tokens().flat_map(to_bytes).collect();
            prop_assert_eq!(token_bytes, value.to_string().into_bytes());
            prop_assert_eq!(&record_reply(&value)["value"], &value);
        }
    }
}
