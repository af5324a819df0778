//! Serializes the fields of a record.
//!
//! Control and bidirectional characters are escaped, so a journal file is safe to print in a
//! terminal.

use std::io::Write;

/// The JSON fields that follow a record's `type`, each preceded by a comma. Keys are not escaped.
#[derive(Clone, Default)]
pub struct RecordBuilder(pub Vec<u8>);

impl RecordBuilder {
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Writes the key, and returns the buffer to which the caller must append one JSON value.
    #[inline(always)]
    pub fn add_key(&mut self, key: &str) -> &mut Vec<u8> {
        self.0.extend_from_slice(b",\"");
        self.0.extend_from_slice(key.as_bytes());
        self.0.extend_from_slice(b"\":");
        &mut self.0
    }

    #[inline(always)]
    pub fn add_string(&mut self, key: &str, value: &str) -> &mut RecordBuilder {
        write_json_string(self.add_key(key), value);
        self
    }

    #[inline(always)]
    pub fn add_optional_string(&mut self, key: &str, value: Option<&str>) -> &mut RecordBuilder {
        match value {
            Some(value) => self.add_string(key, value),
            None => self,
        }
    }

    /// `value` must be the gateway's own text, with no character that needs escaping.
    #[inline(always)]
    pub fn add_unescaped_string(&mut self, key: &str, value: &str) -> &mut RecordBuilder {
        let output = self.add_key(key);
        output.push(b'"');
        output.extend_from_slice(value.as_bytes());
        output.push(b'"');
        self
    }

    pub fn add_number(&mut self, key: &str, value: impl itoa::Integer) -> &mut RecordBuilder {
        self.add_key(key).extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
        self
    }

    /// Writes `micros` as milliseconds with three decimals.
    pub fn add_milliseconds(&mut self, key: &str, micros: u64) -> &mut RecordBuilder {
        self.add_number(key, micros / 1000);
        self.0.push(b'.');
        self.0.extend([100, 10, 1].map(|divisor| b'0' + (micros / divisor % 10) as u8));
        self
    }

    pub fn add_record_id(&mut self, key: &str, chain_id: &str, number: u64) -> &mut RecordBuilder {
        let output = self.add_key(key);
        for part in ["\"", chain_id, "-", itoa::Buffer::new().format(number), "\""] {
            output.extend_from_slice(part.as_bytes());
        }
        self
    }

    pub fn add_string_list<'a>(
        &mut self,
        key: &str,
        values: impl IntoIterator<Item = &'a String>,
    ) -> &mut RecordBuilder {
        let output = self.add_key(key);
        output.push(b'[');
        for (index, value) in values.into_iter().enumerate() {
            if index > 0 {
                output.push(b',');
            }
            write_json_string(output, value);
        }
        output.push(b']');
        self
    }
}

pub fn write_json_string(output: &mut Vec<u8>, text: &str) {
    // The fold does not short-circuit, so the compiler can vectorize it.
    let is_plain_ascii = text.bytes().fold(true, |is_plain, byte| {
        is_plain & matches!(byte, b' '..=b'~') & (byte != b'"') & (byte != b'\\')
    });
    output.push(b'"');
    if is_plain_ascii {
        output.extend_from_slice(text.as_bytes());
    } else {
        for character in text.chars() {
            match character {
                '"' | '\\' => output.extend([b'\\', character as u8]),
                '\n' => output.extend(b"\\n"),
                '\0'..' '
                | '\u{7f}'..='\u{9f}'
                | '\u{2028}'..='\u{202e}'
                | '\u{2066}'..='\u{2069}' => {
                    let _ = write!(output, "\\u{:04x}", character as u32);
                }
                _ => output.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
            }
        }
    }
    output.push(b'"');
}
