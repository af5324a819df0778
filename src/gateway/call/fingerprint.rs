//! Hashes a request, so that a `requestState` resumes only the request that it was issued for.

use crate::protocol::{Json, Value};

/// Below this depth, values are equal only if their bytes are.
const MAX_CANONICAL_DEPTH: usize = 16;

/// The hash ignores key order and string escapes, which a client may change in its retry.
pub fn fingerprint_request(
    method: &str,
    identity: &str,
    arguments: Option<Value<'_>>,
) -> blake3::Hash {
    let arguments_hash = match arguments {
        Some(arguments) if !arguments.is_null() => hash_value(arguments, 0),
        _ => hash_value(Json::EMPTY_OBJECT.value(), 0),
    };
    blake3::keyed_hash(arguments_hash.as_bytes(), format!("{method} {identity}").as_bytes())
}

fn hash_value(value: Value<'_>, depth: usize) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    if depth == MAX_CANONICAL_DEPTH {
        hasher.update(b"=").update(value.as_bytes());
    } else if let Some(object) = value.as_object() {
        let mut fields: Vec<_> = object.iter().collect();
        fields.sort_by(|(left, _), (right, _)| left.cmp(right));
        hasher.update(b"{");
        for (key, value) in fields {
            let value_hash = hash_value(value, depth + 1);
            hasher.update(blake3::keyed_hash(value_hash.as_bytes(), key.as_bytes()).as_bytes());
        }
    } else if let Some(elements) = value.as_array() {
        hasher.update(b"[");
        for element in elements {
            hasher.update(hash_value(element, depth + 1).as_bytes());
        }
    } else if let Some(text) = value.as_str() {
        hasher.update(b"\"").update(text.as_bytes());
    } else {
        hasher.update(b"=").update(value.as_bytes());
    }
    hasher.finalize()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hash_call(method: &str, arguments: &'static str) -> blake3::Hash {
        fingerprint_request(method, "git/log", Some(Json::from_static(arguments).value()))
    }

    #[test]
    fn key_order_and_escapes_do_not_change_the_fingerprint() {
        let original = hash_call("tools/call", r#"{"a":"x","b":[1,2]}"#);
        assert_eq!(original, hash_call("tools/call", r#"{"b":[1,2],"a":"\u0078"}"#));
    }

    #[test]
    fn another_value_or_method_changes_the_fingerprint() {
        let original = hash_call("tools/call", r#"{"b":[1,2]}"#);
        assert_ne!(original, hash_call("tools/call", r#"{"b":[2,1]}"#));
        assert_ne!(original, hash_call("prompts/get", r#"{"b":[1,2]}"#));
    }
}
