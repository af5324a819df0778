//! Lenient accessors for settings that people write by hand.
//!
//! Keys are case-insensitive, a missing value is null, and a single value counts as a list of one.

use serde_json::{Map, Value};

/// Follows `keys` from `root`. Returns the keys as the document spells them, and the value.
pub fn locate_path<'a>(root: &'a Value, keys: &[&str]) -> Option<(Vec<String>, &'a Value)> {
    let mut spellings = Vec::new();
    let mut value = root;
    for key in keys {
        let fields = value.as_object()?;
        let (spelling, child) = fields
            .get_key_value(*key)
            .or_else(|| fields.iter().find(|(other, _)| other.eq_ignore_ascii_case(key)))?;
        spellings.push(spelling.clone());
        value = child;
    }
    Some((spellings, value))
}

pub fn get_path<'a>(root: &'a Value, keys: &[&str]) -> &'a Value {
    locate_path(root, keys).map_or(&Value::Null, |(_, value)| value)
}

pub fn get_field<'a>(object: &'a Value, key: &str) -> &'a Value {
    get_path(object, &[key])
}

/// Iterates over the fields of an object. Any other value has none.
pub fn iter_fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

pub fn as_list(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        single => std::slice::from_ref(single),
    }
}

/// Iterates over the strings in [`as_list`], and skips its other items.
pub fn iter_strings(value: &Value) -> impl Iterator<Item = &str> {
    as_list(value).iter().filter_map(Value::as_str)
}

/// Returns the fields of an object. Any other value has none.
pub fn into_object(value: Value) -> Map<String, Value> {
    match value {
        Value::Object(fields) => fields,
        _ => Map::new(),
    }
}
