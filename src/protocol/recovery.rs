//! Recovers the `id` of a message that is too large or too malformed to parse, so that only the
//! call with that id fails. It uses constant memory.

use super::Json;

/// The longest key or id that the scanner retains. A longer id is not recovered.
const MAX_TOKEN_BYTES: usize = 256;

/// The envelope fields that were recovered from an unparsable message.
#[derive(Debug, Default, Clone)]
pub struct PartialMessage {
    pub id: Option<Json>,
    /// The message has a `jsonrpc` field and no `method` field.
    pub is_response: bool,
}

impl PartialMessage {
    pub fn recover(text: &[u8]) -> PartialMessage {
        let mut scanner = IdScanner::default();
        if text.trim_ascii_start().starts_with(b"{") {
            scanner.scan_chunk(text);
        }
        scanner.finish()
    }
}

/// A non-validating, incremental scanner of the fields of a top-level object.
#[derive(Default)]
pub(super) struct IdScanner {
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
    /// The top-level object's current key or scalar value.
    token: Vec<u8>,
    token_is_id: bool,
    id: Option<Json>,
    has_jsonrpc: bool,
    has_method: bool,
}

impl IdScanner {
    pub fn scan_chunk(&mut self, chunk: &[u8]) {
        for &byte in chunk {
            if self.is_in_string {
                self.is_in_string = self.is_escaped || byte != b'"';
                self.is_escaped = !self.is_escaped && byte == b'\\';
                self.append_to_token(byte);
                continue;
            }
            match byte {
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' | b',' => {
                    if self.depth == 1 {
                        self.end_value();
                    }
                    if byte != b',' {
                        self.depth = self.depth.saturating_sub(1);
                    }
                }
                b':' if self.depth == 1 => self.end_key(),
                _ => {
                    self.is_in_string = byte == b'"';
                    self.append_to_token(byte);
                }
            }
        }
    }

    /// Retains up to one byte more than `MAX_TOKEN_BYTES`, so that `end_value` detects truncation.
    fn append_to_token(&mut self, byte: u8) {
        if self.depth == 1 && self.token.len() <= MAX_TOKEN_BYTES {
            self.token.push(byte);
        }
    }

    fn end_key(&mut self) {
        let key = self.token.trim_ascii();
        self.token_is_id = key == b"\"id\"";
        self.has_jsonrpc |= key == b"\"jsonrpc\"";
        self.has_method |= key == b"\"method\"";
        self.token.clear();
    }

    fn end_value(&mut self) {
        let token = std::mem::take(&mut self.token);
        if std::mem::take(&mut self.token_is_id) && token.len() <= MAX_TOKEN_BYTES {
            let is_valid_id = |id: &Json| id.value().is_string() || id.value().is_number();
            self.id = Json::parse(token).ok().filter(is_valid_id);
        }
    }

    pub fn finish(self) -> PartialMessage {
        PartialMessage { id: self.id, is_response: self.has_jsonrpc && !self.has_method }
    }
}
