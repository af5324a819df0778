//! Lists the encoded forms in which a secret can appear in text.

use indexmap::IndexSet;

/// Returns `text` itself, URL-encoded, and JSON-escaped. The JSON forms include those of encoders
/// that also escape non-ASCII characters and `/`. No form is shorter than `text`.
pub fn list_encodings(text: &str) -> IndexSet<String> {
    let quoted = serde_json::Value::from(text).to_string();
    let json = &quoted[1..quoted.len() - 1];
    let escape_non_ascii = |unit: u16| {
        if unit < 128 { char::from(unit as u8).into() } else { format!("\\u{unit:04x}") }
    };
    let ascii_json: String = json.encode_utf16().map(escape_non_ascii).collect();
    let url_encoded = url::form_urlencoded::byte_serialize(text.as_bytes()).collect();
    [text.into(), json.into(), url_encoded, ascii_json.replace('/', "\\/"), ascii_json].into()
}
