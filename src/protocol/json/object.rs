//! A JSON object whose top-level fields are indexed and editable. Their values remain raw bytes.

use std::{borrow::Cow, collections::HashSet, ops::Range};

use bytes::Bytes;

use super::{
    Json, Value,
    scan::{self, ScanError, ScanResult},
};

/// Up to this many fields, pairwise comparison finds duplicate keys faster than a hash set.
const MAX_PAIRWISE_FIELDS: usize = 8;

/// Fields keep their order. Duplicate keys are preserved, and lookups use the last occurrence, as
/// most JSON parsers do.
#[derive(Clone, Default)]
pub struct Object {
    /// The buffer that the ranges in `fields` refer to.
    source: Bytes,
    fields: Vec<Field>,
}

#[derive(Clone)]
struct Field {
    /// Rules out most keys without comparing their bytes. See `hash_key`.
    key_hash: u32,
    key: Key,
    value: FieldValue,
}

#[derive(Clone)]
enum Key {
    /// The range between the key's quotes in `source`. It contains no escape.
    Source(Range<u32>),
    /// A key from the gateway's code, which needs no escaping.
    Static(&'static str),
    Owned(Box<OwnedKey>),
}

#[derive(Clone)]
struct OwnedKey {
    decoded: String,
    /// The key as a JSON string, with its quotes and escapes.
    encoded: Json,
}

#[derive(Clone)]
enum FieldValue {
    /// A range in `source`.
    Source(Range<u32>),
    Owned(Json),
}

/// A field as a serializer needs it.
pub struct RawField<'a> {
    /// The decoded key.
    pub key: &'a [u8],
    /// The key as it is written between its quotes.
    pub escaped_key: &'a [u8],
    pub value: Value<'a>,
}

/// A required request parameter is absent or is not a string. `?` converts it to an `RpcError`.
#[derive(Debug, thiserror::Error)]
#[error("params.{key} must be a string")]
pub struct ParamTypeError<'a> {
    key: &'a str,
}

impl Object {
    pub fn new() -> Object {
        Object::default()
    }

    /// Returns `None` unless `text` is exactly one JSON object.
    pub fn parse(text: Bytes) -> Option<Object> {
        let mut object = None;
        scan::scan_document(text, |text, source| match text.first() {
            Some(b'{') => object
                .insert(Object { source: source.clone(), fields: Vec::with_capacity(16) })
                .index_fields(text, 0, 0, |_, offset| scan::scan_value(text, offset, 1)),
            _ => Err(ScanError::Syntax(0)),
        })
        .ok()?;
        object
    }

    /// `json` must be an object.
    pub(super) fn from_validated(json: Json) -> Option<Object> {
        let text = json.as_bytes();
        let mut object = Object::with_source(json.0.clone());
        object.index_fields(text, 0, 0, |_, offset| scan::scan_value(text, offset, 1)).ok()?;
        Some(object)
    }

    /// Creates an empty object for `index_fields` to fill.
    pub(in crate::protocol) fn with_source(source: Bytes) -> Object {
        Object { source, fields: Vec::with_capacity(6) }
    }

    /// Indexes the object that starts at `offset` in `text`, which must have the same offsets as
    /// `self.source`. `scan_value` receives each decoded key and the offset of its value.
    pub(in crate::protocol) fn index_fields(
        &mut self,
        text: &[u8],
        offset: usize,
        depth: usize,
        mut scan_value: impl FnMut(&[u8], usize) -> ScanResult,
    ) -> ScanResult {
        scan::scan_fields(text, offset, depth, |quoted_key, is_unescaped, start| {
            let key_range = quoted_key.start + 1..quoted_key.end - 1;
            let key = if !is_unescaped && text[key_range.clone()].contains(&b'\\') {
                let encoded = Json(self.source.slice(quoted_key));
                let decoded =
                    encoded.value().as_str().map_or_else(|| encoded.to_string(), Cow::into_owned);
                Key::Owned(Box::new(OwnedKey { decoded, encoded }))
            } else {
                Key::Source(key_range.start as u32..key_range.end as u32)
            };
            let key_hash = hash_key(self.resolve_key(&key));
            let end = scan_value(self.resolve_key(&key), start)?;
            let value = FieldValue::Source(start as u32..end as u32);
            self.fields.push(Field { key_hash, key, value });
            Ok(end)
        })
    }

    fn resolve_key<'a>(&'a self, key: &'a Key) -> &'a [u8] {
        match key {
            Key::Source(range) => &self.source[range.start as usize..range.end as usize],
            Key::Static(key) => key.as_bytes(),
            Key::Owned(key) => key.decoded.as_bytes(),
        }
    }

    fn resolve_value<'a>(&'a self, value: &'a FieldValue) -> Value<'a> {
        match value {
            FieldValue::Source(range) => Value {
                text: &self.source[range.start as usize..range.end as usize],
                source: &self.source,
            },
            FieldValue::Owned(json) => json.value(),
        }
    }

    #[inline(always)]
    fn find_field_index(&self, key: &str) -> Option<usize> {
        let key_hash = hash_key(key.as_bytes());
        self.fields.iter().rposition(|field| {
            field.key_hash == key_hash && self.resolve_key(&field.key) == key.as_bytes()
        })
    }

    #[inline(always)]
    pub fn get(&self, key: &str) -> Option<Value<'_>> {
        self.find_field_index(key).map(|index| self.resolve_value(&self.fields[index].value))
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.find_field_index(key).is_some()
    }

    pub fn get_json(&self, key: &str) -> Option<Json> {
        self.get(key).map(Value::to_json)
    }

    pub fn get_str(&self, key: &str) -> Option<Cow<'_, str>> {
        self.get(key)?.as_str()
    }

    pub fn get_object(&self, key: &str) -> Option<Object> {
        self.get(key)?.as_object()
    }

    /// Returns a required string field of a request's `params`.
    pub fn require_str_param<'k>(&self, key: &'k str) -> Result<Cow<'_, str>, ParamTypeError<'k>> {
        self.get_str(key).ok_or(ParamTypeError { key })
    }

    /// Returns the elements of an array field, or none if the field is absent or not an array.
    pub fn get_items(&self, key: &str) -> Vec<Value<'_>> {
        self.get(key).and_then(Value::as_array).unwrap_or_default()
    }

    pub fn is_true(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| value.as_bytes() == b"true")
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    /// The length of `to_json` in bytes, not counting escapes in keys.
    pub fn serialized_len(&self) -> usize {
        let field_lengths = self.fields.iter().map(|field| {
            let value = self.resolve_value(&field.value);
            self.resolve_key(&field.key).len() + value.text.len() + r#""":,"#.len()
        });
        // The last field's comma stands for one of the two braces.
        field_lengths.sum::<usize>().max(1) + 1
    }

    /// The approximate number of bytes that the object keeps allocated.
    pub fn memory_size(&self) -> usize {
        self.source.len() + self.fields.len() * size_of::<Field>()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Cow<'_, str>, Value<'_>)> {
        self.fields.iter().map(|field| {
            (
                String::from_utf8_lossy(self.resolve_key(&field.key)),
                self.resolve_value(&field.value),
            )
        })
    }

    #[inline]
    pub(in crate::protocol) fn raw_fields(&self) -> impl Iterator<Item = RawField<'_>> {
        self.fields.iter().map(|field| {
            let key = self.resolve_key(&field.key);
            let escaped_key = match &field.key {
                Key::Owned(key) => &key.encoded.0[1..key.encoded.0.len() - 1],
                Key::Source(_) | Key::Static(_) => key,
            };
            RawField { key, escaped_key, value: self.resolve_value(&field.value) }
        })
    }

    /// Sets a field whose `key` needs no JSON escaping. An existing field keeps its position.
    pub fn set(&mut self, key: &'static str, value: Json) {
        self.upsert_field(key, || Key::Static(key), value);
    }

    /// Like `set`, for an arbitrary `key`.
    pub fn insert(&mut self, key: &str, value: Json) {
        let build_key =
            || Key::Owned(Box::new(OwnedKey { decoded: key.into(), encoded: Json::string(key) }));
        self.upsert_field(key, build_key, value);
    }

    fn upsert_field(&mut self, key: &str, build_key: impl FnOnce() -> Key, value: Json) {
        let value = FieldValue::Owned(value);
        match self.find_field_index(key) {
            Some(index) => self.fields[index].value = value,
            None => {
                let key_hash = hash_key(key.as_bytes());
                self.fields.push(Field { key_hash, key: build_key(), value });
            }
        }
    }

    /// The builder form of `set`.
    pub fn with(mut self, key: &'static str, value: Json) -> Object {
        self.set(key, value);
        self
    }

    /// Removes every field named `key`, and returns the value of the last one.
    pub fn remove(&mut self, key: &str) -> Option<Json> {
        let removed = self.get_json(key)?;
        self.retain_by_key_bytes(|other| other != key.as_bytes());
        Some(removed)
    }

    /// Keeps only the fields whose key satisfies `predicate`.
    pub fn retain(&mut self, predicate: impl Fn(&str) -> bool) {
        self.retain_by_key_bytes(|key| predicate(&String::from_utf8_lossy(key)));
    }

    fn retain_by_key_bytes(&mut self, predicate: impl Fn(&[u8]) -> bool) {
        let mut fields = std::mem::take(&mut self.fields);
        fields.retain(|field| predicate(self.resolve_key(&field.key)));
        self.fields = fields;
    }

    /// Calls `update` with each key and value, and replaces the value if it returns `Some`.
    pub fn update_values(&mut self, mut update: impl FnMut(&str, Value<'_>) -> Option<Json>) {
        for index in 0..self.fields.len() {
            let field = &self.fields[index];
            let key = String::from_utf8_lossy(self.resolve_key(&field.key));
            if let Some(replacement) = update(&key, self.resolve_value(&field.value)) {
                self.fields[index].value = FieldValue::Owned(replacement);
            }
        }
    }

    /// Calls `update` on each object in the array field `key`. `update` returns whether it modified
    /// the object, and this method returns whether any object was modified.
    pub fn update_items(&mut self, key: &str, mut update: impl FnMut(&mut Object) -> bool) -> bool {
        let mut is_modified = false;
        let update_item = |item: Value<'_>| {
            if let Some(mut object) = item.as_object()
                && update(&mut object)
            {
                is_modified = true;
                return object.to_json();
            }
            item.to_json()
        };
        let items: Vec<Json> = self.get_items(key).into_iter().map(update_item).collect();
        if is_modified {
            self.insert(key, Json::array(&items));
        }
        is_modified
    }

    /// Finds a key that another JSON parser could interpret differently: one that differs from an
    /// entry of `known_keys` only by case, or one that is repeated.
    pub fn find_ambiguous_key(&self, known_keys: &[impl AsRef<str>]) -> Option<String> {
        let is_case_variant = |key: &&[u8]| {
            !known_keys.iter().any(|known| known.as_ref().as_bytes() == *key)
                && known_keys.iter().any(|known| equals_ignoring_case(key, known.as_ref()))
        };
        let key = self.keys().find(is_case_variant).or_else(|| self.find_duplicate_key())?;
        Some(String::from_utf8_lossy(key).into_owned())
    }

    fn keys(&self) -> impl Iterator<Item = &[u8]> {
        self.fields.iter().map(|field| self.resolve_key(&field.key))
    }

    fn find_duplicate_key(&self) -> Option<&[u8]> {
        if self.fields.len() > MAX_PAIRWISE_FIELDS {
            let mut seen_keys = HashSet::new();
            return self.keys().find(|key| !seen_keys.insert(*key));
        }
        let (_, duplicate) = self.fields.iter().enumerate().find(|&(index, field)| {
            self.fields[..index].iter().any(|earlier| {
                earlier.key_hash == field.key_hash
                    && self.resolve_key(&earlier.key) == self.resolve_key(&field.key)
            })
        })?;
        Some(self.resolve_key(&duplicate.key))
    }

    /// Serializes the object into a new buffer.
    pub fn to_json(&self) -> Json {
        let mut text = Vec::with_capacity(self.serialized_len());
        text.push(b'{');
        for (index, field) in self.raw_fields().enumerate() {
            if index > 0 {
                text.push(b',');
            }
            text.push(b'"');
            text.extend_from_slice(field.escaped_key);
            text.extend_from_slice(b"\":");
            text.extend_from_slice(field.value.text);
        }
        text.push(b'}');
        Json(text.into())
    }
}

impl std::fmt::Debug for Object {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.to_json().fmt(formatter)
    }
}

/// A cheap hash of the key's length and last byte.
#[inline]
fn hash_key(key: &[u8]) -> u32 {
    (key.len() as u32) << 8 | u32::from(key.last().copied().unwrap_or(0))
}

/// Uses Unicode case folding, because Go's JSON decoder matches the Kelvin sign to `k` and the
/// long s to `s`.
fn equals_ignoring_case(key: &[u8], known_key: &str) -> bool {
    if key.is_ascii() && known_key.is_ascii() {
        return key.eq_ignore_ascii_case(known_key.as_bytes());
    }
    let fold_case = |text: &str| text.to_uppercase().to_lowercase();
    fold_case(&String::from_utf8_lossy(key)) == fold_case(known_key)
}
