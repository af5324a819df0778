//! Owned and borrowed JSON values, whose text is valid and contains no line break.

use std::{borrow::Cow, fmt};

use bytes::Bytes;

use super::{
    Object,
    scan::{self, ScanError},
    token::{find_scalar_length, is_punctuation},
};

/// One JSON value, stored as its original bytes. Clones share the bytes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Json(pub(super) Bytes);

impl Json {
    pub const EMPTY_OBJECT: Json = Json::from_static("{}");
    pub const TRUE: Json = Json::from_static("true");

    /// `text` is not validated. It must be one valid JSON value on one line.
    pub const fn from_static(text: &'static str) -> Json {
        Json(Bytes::from_static(text.as_bytes()))
    }

    /// Validates `text`. Line breaks between tokens are replaced with spaces.
    pub fn parse(text: impl Into<Bytes>) -> Result<Json, ScanError> {
        scan::scan_document(text.into(), |text, _| scan::scan_value(text, 0, 0)).map(Json)
    }

    pub fn string(text: &str) -> Json {
        Json::from(&serde_json::Value::from(text))
    }

    /// An MCP content block of type `text`.
    pub fn text_block(text: &str) -> Json {
        Json::from(&serde_json::json!({ "type": "text", "text": text }))
    }

    pub fn number(number: impl itoa::Integer) -> Json {
        Json(Bytes::copy_from_slice(itoa::Buffer::new().format(number).as_bytes()))
    }

    pub fn array<'a>(items: impl IntoIterator<Item = &'a Json>) -> Json {
        let items: Vec<&[u8]> = items.into_iter().map(Json::as_bytes).collect();
        Json([b"[", &items.join(&b',')[..], b"]"].concat().into())
    }

    pub fn value(&self) -> Value<'_> {
        Value { text: &self.0, source: &self.0 }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn into_bytes(self) -> Bytes {
        self.0
    }

    /// Copies the bytes, so that a long-lived value does not pin the buffer that it arrived in.
    pub fn deep_copy(&self) -> Json {
        Json(Bytes::copy_from_slice(&self.0))
    }
}

impl From<&serde_json::Value> for Json {
    fn from(value: &serde_json::Value) -> Json {
        Json(value.to_string().into())
    }
}

impl fmt::Display for Json {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&String::from_utf8_lossy(&self.0))
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// A borrowed [`Json`].
#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub(super) text: &'a [u8],
    /// The buffer that contains `text`, which lets `to_json` share it instead of copying.
    pub(super) source: &'a Bytes,
}

/// An item of [`Value::tokens`].
#[derive(Clone, Copy)]
pub enum Token<'a> {
    /// A bracket, a brace, a comma or a colon.
    Punctuation(u8),
    Key(Value<'a>),
    Scalar(Value<'a>),
}

impl<'a> Value<'a> {
    pub fn to_json(self) -> Json {
        Json(self.source.slice_ref(self.text))
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.text
    }

    pub fn is_object(self) -> bool {
        self.text.starts_with(b"{")
    }

    pub fn is_array(self) -> bool {
        self.text.starts_with(b"[")
    }

    pub fn is_string(self) -> bool {
        self.text.starts_with(b"\"")
    }

    pub fn is_number(self) -> bool {
        matches!(self.text.first(), Some(b'-' | b'0'..=b'9'))
    }

    pub fn is_null(self) -> bool {
        self.text == b"null"
    }

    /// Whether the value is the string `expected`, which must not need JSON escaping.
    pub fn equals_str(self, expected: &str) -> bool {
        match self.text {
            // Escapes only lengthen a string, so text this short can match only literally.
            [b'"', inner @ .., b'"'] if inner.len() <= expected.len() => {
                inner == expected.as_bytes()
            }
            _ => self.as_str().is_some_and(|text| text == expected),
        }
    }

    /// Searches the raw text for `quoted_key`, which includes its quotes. This is a fast filter:
    /// it also matches string values, and it does not decode escapes.
    pub fn may_contain_key(self, quoted_key: &str) -> bool {
        memchr::memmem::find(self.text, quoted_key.as_bytes()).is_some()
    }

    pub fn as_bool(self) -> Option<bool> {
        self.parse_scalar()
    }

    pub fn as_i64(self) -> Option<i64> {
        self.parse_scalar()
    }

    pub fn as_f64(self) -> Option<f64> {
        self.parse_scalar()
    }

    fn parse_scalar<T: std::str::FromStr>(self) -> Option<T> {
        str::from_utf8(self.text).ok()?.parse().ok()
    }

    /// Decodes a string. Returns `None` for other types and for a string with an unpaired surrogate.
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        let inner = self.text.strip_prefix(b"\"")?.strip_suffix(b"\"")?;
        if inner.contains(&b'\\') {
            return serde_json::from_slice(self.text).ok().map(Cow::Owned);
        }
        str::from_utf8(inner).ok().map(Cow::Borrowed)
    }

    /// Decodes a string, with U+FFFD in place of unpaired surrogates.
    pub fn as_lossy_str(self) -> Option<String> {
        let mut deserializer = serde_json::Deserializer::from_slice(self.text);
        serde::Deserializer::deserialize_bytes(&mut deserializer, LossyStringVisitor).ok()
    }

    /// Indexes an object's fields. Each call scans the whole value.
    pub fn as_object(self) -> Option<Object> {
        self.is_object().then(|| Object::from_validated(self.to_json()))?
    }

    /// Collects an array's elements. Each call scans the whole value.
    pub fn as_array(self) -> Option<Vec<Value<'a>>> {
        if !self.is_array() {
            return None;
        }
        let mut items = Vec::new();
        scan::scan_elements(self.text, 0, 0, |start| {
            let end = scan::scan_value(self.text, start, 1)?;
            items.push(Value { text: &self.text[start..end], source: self.source });
            Ok(end)
        })
        .ok()?;
        Some(items)
    }

    /// Iterates over the tokens in one linear pass. Recursing with `as_object` and `as_array`
    /// instead would rescan the text at each level of nesting.
    pub fn tokens(self) -> impl Iterator<Item = Token<'a>> {
        let mut rest = self.text;
        std::iter::from_fn(move || {
            rest = rest.trim_ascii_start();
            if is_punctuation(*rest.first()?) {
                return rest.split_off_first().copied().map(Token::Punctuation);
            }
            let length = find_scalar_length(rest)?;
            let value = Value { text: rest.split_off(..length)?, source: self.source };
            let is_key = rest.trim_ascii_start().starts_with(b":");
            Some(if is_key { Token::Key(value) } else { Token::Scalar(value) })
        })
    }
}

/// Receives a string as bytes, for which `serde_json` accepts unpaired surrogates.
struct LossyStringVisitor;

impl serde::de::Visitor<'_> for LossyStringVisitor {
    type Value = String;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
        Ok(String::from_utf8_lossy(bytes).into_owned())
    }
}
