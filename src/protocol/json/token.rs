//! Finds token boundaries in JSON text that has already been validated.

pub fn is_punctuation(byte: u8) -> bool {
    b"{}[],:".contains(&byte)
}

/// Returns the length of the string, number, boolean or null at the start of `text`.
pub fn find_scalar_length(text: &[u8]) -> Option<usize> {
    if !text.starts_with(b"\"") {
        let is_delimiter = |byte: &u8| is_punctuation(*byte) || byte.is_ascii_whitespace();
        return Some(text.iter().position(is_delimiter).unwrap_or(text.len()));
    }
    let mut offset = 1;
    loop {
        offset += memchr::memchr2(b'"', b'\\', text.get(offset..)?)?;
        if text[offset] == b'"' {
            return Some(offset + 1);
        }
        // Skip the backslash and the byte that it escapes.
        offset += 2;
    }
}
