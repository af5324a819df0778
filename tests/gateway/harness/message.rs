//! A JSON-RPC message that keeps its original bytes.

use serde_json::Value;

/// Dereferences to the parsed JSON, which is null if `raw` is not valid JSON.
#[derive(Debug, Clone)]
pub struct Message {
    pub raw: String,
    json: Value,
}

impl Message {
    pub fn new(raw: &str) -> Message {
        // serde_json rejects an unpaired surrogate, which tests look for in `raw`.
        let json = serde_json::from_str(&raw.replace(r"\ud800", "?")).unwrap_or_default();
        Message { raw: raw.into(), json }
    }

    /// Returns the text of the first content block of a tool result.
    pub fn text(&self) -> &str {
        self["result"]["content"][0]["text"]
            .as_str()
            .unwrap_or_else(|| panic!("no text in {}", self.raw))
    }

    /// Asserts that the message is a tool result with `isError`, and returns its text.
    #[track_caller]
    pub fn expect_tool_error(&self) -> &str {
        assert_eq!(self["result"]["isError"], true, "{}", self.raw);
        self.text()
    }
}

impl std::ops::Deref for Message {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.json
    }
}
