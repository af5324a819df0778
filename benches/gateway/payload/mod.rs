//! Generates tool arguments and results. The driver and the mocks use the same seed.

pub mod catalog;
mod random;
mod records;
mod text;

use serde_json::{Value, json};

use self::random::Random;
use crate::protocol::CALL_ID_PLACEHOLDER;

const MEBIBYTE: usize = 1 << 20;
const MEGABYTE: usize = 1_000_000;

/// The number of progress notifications for a call that has a `progressToken`.
pub const PROGRESS_STEP_COUNT: usize = 3;
/// A resource URI is this prefix followed by a call id.
pub const RESOURCE_URI_PREFIX: &str = "bench://notes/";

/// Generates the result of `resources/read`.
pub fn generate_resource_result(seed: u64) -> Value {
    let text = text::generate_document(&mut Random::new(seed, &["resource"]), 4096);
    json!({"contents": [{"uri": format!("{RESOURCE_URI_PREFIX}{CALL_ID_PLACEHOLDER}"), "mimeType": "text/plain", "text": text}]})
}

/// The callable tools. Each takes `text` and `call_id`, and echoes `call_id` in its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tool {
    Small,
    Text,
    Rows,
    Upload,
    /// Ten times the size of `Rows`.
    LargeRows,
    /// Ten times the size of `Upload`.
    LargeUpload,
}

impl Tool {
    pub const ALL: [Tool; 6] =
        [Tool::Small, Tool::Text, Tool::Rows, Tool::Upload, Tool::LargeRows, Tool::LargeUpload];

    pub fn name(self) -> &'static str {
        match self {
            Tool::Small => "get_note",
            Tool::Text => "get_file",
            Tool::Rows => "get_rows",
            Tool::Upload => "create_file",
            Tool::LargeRows => "get_table",
            Tool::LargeUpload => "create_archive",
        }
    }

    pub fn build_definition(self) -> Value {
        json!({
            "name": self.name(),
            "description": "Takes a text and returns a generated result.",
            "inputSchema": {
                "type": "object",
                "properties": {"call_id": {"type": "string"}, "text": {"type": "string"}},
                "required": ["call_id", "text"],
            },
        })
    }

    /// Generates the `text` argument.
    pub fn generate_input(self, seed: u64) -> String {
        let random = &mut Random::new(seed, &["input", self.name()]);
        match self {
            Tool::Upload => text::generate_document(random, MEBIBYTE),
            Tool::LargeUpload => text::generate_document(random, 10 * MEBIBYTE),
            _ => text::generate_sentence(random, 6),
        }
    }

    /// Generates the result fields that are common to both eras.
    pub fn generate_result(self, seed: u64) -> Value {
        let random = &mut Random::new(seed, &["result", self.name()]);
        let text = match self {
            Tool::Text => text::generate_document(random, MEBIBYTE),
            _ => text::generate_sentence(random, 12),
        };
        let mut result =
            json!({"content": [{"type": "text", "text": format!("{CALL_ID_PLACEHOLDER} {text}")}]});
        if let Tool::Rows | Tool::LargeRows = self {
            let min_bytes = if self == Tool::Rows { MEGABYTE } else { 10 * MEGABYTE };
            result["structuredContent"] =
                json!({"rows": records::generate_rows(random, min_bytes)});
        }
        result
    }
}
