//! A validating JSON scanner that builds no tree. Each `scan_*` function takes the offset at which
//! an item starts and returns the offset just past its end.
//!
//! The scanner enforces only the grammar of RFC 8259, so it accepts numbers of any size and
//! unpaired surrogate escapes. `scan_document` checks UTF-8; the other functions assume it.

use std::ops::Range;

use bytes::Bytes;
use wide::u8x16;

/// The maximum nesting of arrays and objects. It also bounds the scanner's recursion.
pub const MAX_DEPTH: usize = 512;
const LAST_CONTROL_BYTE: u8 = 0x1f;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum ScanError {
    #[error("invalid JSON at byte {0}")]
    Syntax(usize),
    #[error("JSON nested deeper than {MAX_DEPTH} levels")]
    TooDeep,
    #[error("text that is not UTF-8")]
    Encoding,
}

/// The offset just past the scanned item.
pub type ScanResult = Result<usize, ScanError>;

/// Validates a complete JSON text. Returns it on one line, without a byte order mark or
/// surrounding whitespace.
///
/// `scan_root` must scan the top-level value. It receives the trimmed text with its original line
/// breaks, and the buffer that will be returned. Offsets are the same in both.
pub fn scan_document(
    text: Bytes,
    scan_root: impl FnOnce(&[u8], &Bytes) -> ScanResult,
) -> Result<Bytes, ScanError> {
    let body = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
    let start = body.iter().take_while(|byte| is_whitespace(**byte)).count();
    let end = body.iter().rposition(|byte| !is_whitespace(*byte)).map_or(start, |last| last + 1);
    let body = &body[start..end];
    simdutf8::basic::from_utf8(body).map_err(|_| ScanError::Encoding)?;
    // In valid JSON a line break occurs only between tokens, where a space is equivalent.
    let single_line = match memchr::memchr2(b'\n', b'\r', body) {
        None => text.slice_ref(body),
        Some(_) => {
            let replace_break = |&byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte };
            body.iter().map(replace_break).collect::<Vec<u8>>().into()
        }
    };
    match scan_root(body, &single_line)? {
        end if end == body.len() => Ok(single_line),
        end => Err(ScanError::Syntax(end)),
    }
}

/// Scans a value of any type that is nested in `depth` arrays and objects.
#[inline(always)]
pub fn scan_value(text: &[u8], offset: usize, depth: usize) -> ScanResult {
    match peek_byte(text, offset) {
        b'"' => scan_string(text, offset + 1),
        b'{' => scan_object(text, offset, depth),
        b'[' => scan_array(text, offset, depth),
        b't' => scan_literal(text, offset, b"true"),
        b'f' => scan_literal(text, offset, b"false"),
        b'n' => scan_literal(text, offset, b"null"),
        _ => scan_number(text, offset),
    }
}

fn scan_object(text: &[u8], offset: usize, depth: usize) -> ScanResult {
    scan_fields(text, offset, depth, |_, _, start| scan_value(text, start, depth + 1))
}

fn scan_array(text: &[u8], offset: usize, depth: usize) -> ScanResult {
    scan_elements(text, offset, depth, |start| scan_value(text, start, depth + 1))
}

/// Scans an object, calling `scan_field_value` for each field. Its arguments are the range of the
/// key including quotes, whether the key is known to have no escape, and the value's offset.
#[inline(always)]
pub fn scan_fields(
    text: &[u8],
    offset: usize,
    depth: usize,
    mut scan_field_value: impl FnMut(Range<usize>, bool, usize) -> ScanResult,
) -> ScanResult {
    scan_sequence(text, offset, depth, b'}', |key_start| {
        if peek_byte(text, key_start) != b'"' {
            return Err(ScanError::Syntax(key_start));
        }
        let fast_result = scan_short_string(text, key_start + 1);
        let key_end = fast_result.or_else(|offset| scan_long_string(text, offset))?;
        let colon = skip_whitespace(text, key_end);
        if peek_byte(text, colon) != b':' {
            return Err(ScanError::Syntax(colon));
        }
        scan_field_value(key_start..key_end, fast_result.is_ok(), skip_whitespace(text, colon + 1))
    })
}

/// Scans an array, calling `scan_element` with the offset of each element.
#[inline(always)]
pub fn scan_elements(
    text: &[u8],
    offset: usize,
    depth: usize,
    scan_element: impl FnMut(usize) -> ScanResult,
) -> ScanResult {
    scan_sequence(text, offset, depth, b']', scan_element)
}

/// Scans comma-separated items, from the opening bracket at `start` through `closing_byte`.
#[inline(always)]
fn scan_sequence(
    text: &[u8],
    start: usize,
    depth: usize,
    closing_byte: u8,
    mut scan_item: impl FnMut(usize) -> ScanResult,
) -> ScanResult {
    if depth >= MAX_DEPTH {
        return Err(ScanError::TooDeep);
    }
    let mut offset = skip_whitespace(text, start + 1);
    if peek_byte(text, offset) == closing_byte {
        return Ok(offset + 1);
    }
    loop {
        offset = skip_whitespace(text, scan_item(offset)?);
        match peek_byte(text, offset) {
            b',' => offset = skip_whitespace(text, offset + 1),
            byte if byte == closing_byte => return Ok(offset + 1),
            _ => return Err(ScanError::Syntax(offset)),
        }
    }
}

/// Returns NUL past the end of `text`. The grammar allows NUL nowhere, so callers need no bounds
/// check.
#[inline(always)]
fn peek_byte(text: &[u8], offset: usize) -> u8 {
    text.get(offset).copied().unwrap_or(0)
}

#[inline(always)]
fn skip_whitespace(text: &[u8], mut offset: usize) -> usize {
    // The first comparison rejects most bytes with one instruction.
    while peek_byte(text, offset) <= b' ' && is_whitespace(peek_byte(text, offset)) {
        offset += 1;
    }
    offset
}

#[inline(always)]
fn is_whitespace(byte: u8) -> bool {
    matches!(byte, b' ' | b'\n' | b'\r' | b'\t')
}

#[inline(always)]
fn scan_literal<const N: usize>(text: &[u8], offset: usize, literal: &[u8; N]) -> ScanResult {
    if text[offset..].first_chunk() == Some(literal) {
        Ok(offset + N)
    } else {
        Err(ScanError::Syntax(offset))
    }
}

#[inline(always)]
fn scan_number(text: &[u8], mut offset: usize) -> ScanResult {
    offset += usize::from(peek_byte(text, offset) == b'-');
    offset = if peek_byte(text, offset) == b'0' { offset + 1 } else { scan_digits(text, offset)? };
    if peek_byte(text, offset) == b'.' {
        offset = scan_digits(text, offset + 1)?;
    }
    // Setting bit 0x20 maps `E` to `e`.
    if peek_byte(text, offset) | 0x20 == b'e' {
        let has_sign = matches!(peek_byte(text, offset + 1), b'+' | b'-');
        offset = scan_digits(text, offset + 1 + usize::from(has_sign))?;
    }
    Ok(offset)
}

#[inline(always)]
fn scan_digits(text: &[u8], start: usize) -> ScanResult {
    let mut offset = start;
    while peek_byte(text, offset).is_ascii_digit() {
        offset += 1;
    }
    if offset > start { Ok(offset) } else { Err(ScanError::Syntax(offset)) }
}

/// `start` is the offset just past the opening quote.
#[inline(always)]
fn scan_string(text: &[u8], start: usize) -> ScanResult {
    scan_short_string(text, start).or_else(|offset| scan_long_string(text, offset))
}

/// The fast path, for a string of under 64 bytes that has no escape. For any other string, `Err`
/// holds the offset at which `scan_long_string` must continue.
#[inline(always)]
fn scan_short_string(text: &[u8], start: usize) -> Result<usize, usize> {
    let mut offset = start;
    while offset < start + 64
        && let Some(chunk) = text[offset..].first_chunk()
    {
        let chunk = u8x16::from_array(*chunk);
        let special_bytes =
            (match_byte(chunk, b'"') | match_byte(chunk, b'\\') | match_control_bytes(chunk))
                .to_bitmask();
        if special_bytes == 0 {
            offset += 16;
            continue;
        }
        offset += special_bytes.trailing_zeros() as usize;
        if text[offset] == b'"' {
            return Ok(offset + 1);
        }
        break;
    }
    Err(offset)
}

/// Scans the remainder of a string with the widest SIMD instructions that the CPU supports.
#[inline(never)]
pub fn scan_long_string(text: &[u8], offset: usize) -> ScanResult {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the function's only requirement is AVX2, which was detected above.
        #[expect(unsafe_code)]
        return unsafe { scan_long_string_avx2(text, offset) };
    }
    scan_long_string_portable(text, offset)
}

pub fn scan_long_string_portable(text: &[u8], offset: usize) -> ScanResult {
    let find_byte = |block: &[u8; 64], byte| build_mask(block, |chunk| match_byte(chunk, byte));
    scan_string_blocks(text, offset, find_byte, |block| build_mask(block, match_control_bytes))
}

/// Returns one bit for each byte of `block`, set where `match_lanes` matches.
#[inline(always)]
fn build_mask(block: &[u8; 64], match_lanes: impl Fn(u8x16) -> u8x16) -> u64 {
    let (chunks, _) = block.as_chunks::<16>();
    let mask_chunk =
        |index: usize| u64::from(match_lanes(u8x16::from_array(chunks[index])).to_bitmask());
    mask_chunk(0) | mask_chunk(1) << 16 | mask_chunk(2) << 32 | mask_chunk(3) << 48
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn scan_long_string_avx2(text: &[u8], offset: usize) -> ScanResult {
    use std::arch::x86_64::{
        __m256i, _mm256_cmpeq_epi8, _mm256_min_epu8, _mm256_movemask_epi8, _mm256_set1_epi8,
    };
    let split_block = |block: &[u8; 64]| wide::bytemuck::cast::<_, [__m256i; 2]>(*block);
    let mask_equal =
        |left, right| u64::from(_mm256_movemask_epi8(_mm256_cmpeq_epi8(left, right)) as u32);
    let splat = |byte: u8| _mm256_set1_epi8(byte as i8);
    let find_byte = |block: &[u8; 64], byte| {
        let [low, high] = split_block(block);
        mask_equal(low, splat(byte)) | mask_equal(high, splat(byte)) << 32
    };
    let find_controls = |block: &[u8; 64]| {
        let [low, high] = split_block(block);
        let last_control = splat(LAST_CONTROL_BYTE);
        mask_equal(low, _mm256_min_epu8(low, last_control))
            | mask_equal(high, _mm256_min_epu8(high, last_control)) << 32
    };
    scan_string_blocks(text, offset, find_byte, find_controls)
}

/// Scans the remainder of a string in 64-byte blocks, without branching on common escapes.
///
/// `find_byte` and `find_controls` return a mask with one bit for each byte of a block, set where
/// the byte is the requested one or a control character.
#[inline(always)]
fn scan_string_blocks(
    text: &[u8],
    mut offset: usize,
    find_byte: impl Fn(&[u8; 64], u8) -> u64,
    find_controls: impl Fn(&[u8; 64]) -> u64,
) -> ScanResult {
    // 1 if the previous block ended in a backslash that escapes this block's first byte.
    let mut carry = 0;
    while let Some(block) = text[offset..].first_chunk::<64>() {
        let backslashes = find_byte(block, b'\\');
        let mut quotes = find_byte(block, b'"');
        let mut rare_escapes = 0;
        if backslashes | carry != 0 {
            let escaped;
            (escaped, carry) = find_escaped_bytes(backslashes, carry);
            let common_letters =
                find_byte(block, b'n') | find_byte(block, b't') | find_byte(block, b'r');
            rare_escapes = escaped & !(common_letters | quotes | backslashes);
            quotes &= !escaped;
        }
        let terminators = quotes | find_controls(block);
        let end = terminators.trailing_zeros();
        while rare_escapes != 0 && rare_escapes.trailing_zeros() < end {
            scan_escape(text, offset + rare_escapes.trailing_zeros() as usize)?;
            rare_escapes &= rare_escapes - 1;
        }
        if terminators != 0 {
            offset += end as usize;
            return if text[offset] == b'"' {
                Ok(offset + 1)
            } else {
                Err(ScanError::Syntax(offset))
            };
        }
        offset += 64;
    }
    // Fewer than 64 bytes remain. Scan them one at a time, starting at a pending backslash.
    offset -= carry as usize;
    loop {
        match peek_byte(text, offset) {
            b'"' => return Ok(offset + 1),
            b'\\' => offset = scan_escape(text, offset + 1)?,
            ..b' ' => return Err(ScanError::Syntax(offset)),
            _ => offset += 1,
        }
    }
}

/// Returns the mask of bytes that follow an odd-length run of backslashes, and the carry into the
/// next block.
///
/// Adding a run's lowest bit to the run sets the bit just past it. The run has odd length when the
/// positions of those two bits differ in parity, so runs that start at even and at odd positions
/// are added separately.
#[inline(always)]
fn find_escaped_bytes(backslashes: u64, carry: u64) -> (u64, u64) {
    const EVEN_BITS: u64 = 0x5555_5555_5555_5555;
    let runs = backslashes & !carry;
    let run_starts = runs & !(runs << 1);
    let even_sum = runs.wrapping_add(run_starts & EVEN_BITS);
    let (odd_sum, has_overflow) = runs.overflowing_add(run_starts & !EVEN_BITS);
    let escaped = ((even_sum & !EVEN_BITS) | (odd_sum & EVEN_BITS)) & !runs | carry;
    (escaped, u64::from(has_overflow))
}

/// `offset` is just past the backslash.
fn scan_escape(text: &[u8], offset: usize) -> ScanResult {
    match peek_byte(text, offset) {
        b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => Ok(offset + 1),
        b'u' if (1..=4).all(|index| peek_byte(text, offset + index).is_ascii_hexdigit()) => {
            Ok(offset + 5)
        }
        _ => Err(ScanError::Syntax(offset)),
    }
}

#[inline(always)]
fn match_byte(chunk: u8x16, byte: u8) -> u8x16 {
    chunk.simd_eq(u8x16::splat(byte))
}

/// Sets each lane to 0xFF if its byte is at most `LAST_CONTROL_BYTE`.
#[inline(always)]
fn match_control_bytes(chunk: u8x16) -> u8x16 {
    chunk.min(u8x16::splat(LAST_CONTROL_BYTE)).simd_eq(chunk)
}
