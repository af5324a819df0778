//! Splits a byte stream into lines of bounded length.

use bytes::{Buf, Bytes, BytesMut};

use super::{PartialMessage, buffer::compute_capacity, recovery::IdScanner};

const READ_BYTES: usize = 16 << 10;
/// The buffer is replaced after a longer line, so that one large message does not pin its memory.
const MAX_RETAINED_BYTES: usize = 256 << 10;

#[derive(Debug)]
pub enum Line {
    /// A line without its terminator.
    Complete(Bytes),
    /// A line that exceeded the limit. Its bytes were discarded as they arrived.
    Oversized(PartialMessage),
}

pub struct LineDecoder {
    buffer: BytesMut,
    max_line_bytes: usize,
    /// The length of the buffer's prefix that is known to contain no terminator.
    searched_bytes: usize,
    /// Present while an oversized line is being discarded.
    oversized_scanner: Option<IdScanner>,
    /// In SSE, a CR without an LF also terminates a line.
    splits_on_carriage_return: bool,
    /// The previous line ended in CR, so a following LF is part of that terminator.
    follows_carriage_return: bool,
}

impl LineDecoder {
    pub fn new(max_line_bytes: usize) -> LineDecoder {
        LineDecoder {
            buffer: BytesMut::new(),
            max_line_bytes,
            searched_bytes: 0,
            oversized_scanner: None,
            splits_on_carriage_return: false,
            follows_carriage_return: false,
        }
    }

    pub(super) fn for_sse(max_line_bytes: usize) -> LineDecoder {
        LineDecoder { splits_on_carriage_return: true, ..LineDecoder::new(max_line_bytes) }
    }

    /// The input buffer, with spare capacity. Reading into it avoids the copy that `push` makes.
    pub fn read_buffer(&mut self) -> &mut BytesMut {
        if self.buffer.capacity() - self.buffer.len() < READ_BYTES / 4 {
            self.reserve_bytes(READ_BYTES);
        }
        &mut self.buffer
    }

    fn reserve_bytes(&mut self, additional: usize) {
        let length = self.buffer.len() + additional;
        if length <= MAX_RETAINED_BYTES.max(self.buffer.capacity()) {
            self.buffer.reserve(additional);
            return;
        }
        let mut larger = BytesMut::with_capacity(compute_capacity(length, self.max_line_bytes));
        larger.extend_from_slice(&self.buffer);
        self.buffer = larger;
    }

    pub fn push(&mut self, input: &[u8]) {
        self.reserve_bytes(input.len());
        self.buffer.extend_from_slice(input);
    }

    /// Marks the end of input, so that `next_line` returns a final unterminated line.
    pub fn finish(&mut self) {
        if !self.buffer.is_empty() || self.oversized_scanner.is_some() {
            self.push(b"\n");
        }
    }

    /// Returns `None` if more input is needed.
    pub fn next_line(&mut self) -> Option<Line> {
        if !self.buffer.is_empty()
            && std::mem::take(&mut self.follows_carriage_return)
            && self.buffer[0] == b'\n'
        {
            self.buffer.advance(1);
        }
        let other_terminator = if self.splits_on_carriage_return { b'\r' } else { b'\n' };
        let terminator_offset =
            memchr::memchr2(b'\n', other_terminator, &self.buffer[self.searched_bytes..]);
        let length =
            terminator_offset.map_or(self.buffer.len(), |offset| self.searched_bytes + offset);
        if length > self.max_line_bytes || self.oversized_scanner.is_some() {
            self.oversized_scanner.get_or_insert_default().scan_chunk(&self.buffer[..length]);
        }
        if terminator_offset.is_none() {
            if self.oversized_scanner.is_some() {
                self.buffer = BytesMut::with_capacity(MAX_RETAINED_BYTES);
            }
            self.searched_bytes = self.buffer.len();
            return None;
        }
        self.follows_carriage_return = self.buffer[length] == b'\r';
        self.searched_bytes = 0;
        let line = self.buffer.split_to(length).freeze();
        self.buffer.advance(1);
        if length > MAX_RETAINED_BYTES {
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        Some(match self.oversized_scanner.take() {
            Some(scanner) => Line::Oversized(scanner.finish()),
            None => Line::Complete(line),
        })
    }
}
