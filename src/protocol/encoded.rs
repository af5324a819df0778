//! A serialized message, stored as chunks so that large values are not copied.

use std::{
    collections::VecDeque,
    convert::Infallible,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

/// A message that is ready to send. As an HTTP body it reports an exact length.
#[derive(Clone, Default)]
pub struct EncodedMessage {
    chunks: VecDeque<Bytes>,
    /// The last chunk. It is stored separately so that a one-chunk message allocates no queue.
    tail: Bytes,
}

impl EncodedMessage {
    pub(super) fn from_chunks(chunks: VecDeque<Bytes>, tail: Bytes) -> EncodedMessage {
        EncodedMessage { chunks, tail }
    }

    /// The number of bytes that `next_chunk` has not returned yet.
    pub fn remaining(&self) -> usize {
        self.chunks.iter().map(Bytes::len).sum::<usize>() + self.tail.len()
    }

    pub fn next_chunk(&mut self) -> Option<Bytes> {
        let take_tail = || Some(std::mem::take(&mut self.tail)).filter(|tail| !tail.is_empty());
        self.chunks.pop_front().or_else(take_tail)
    }

    /// Returns the message as one buffer, which copies it if it has several chunks.
    pub fn into_bytes(mut self) -> Bytes {
        if self.chunks.is_empty() {
            return self.tail;
        }
        self.chunks.push_back(self.tail);
        self.chunks.make_contiguous().concat().into()
    }
}

impl From<Bytes> for EncodedMessage {
    fn from(tail: Bytes) -> EncodedMessage {
        EncodedMessage { chunks: VecDeque::new(), tail }
    }
}

impl Body for EncodedMessage {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.next_chunk().map(|chunk| Ok(Frame::data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        self.chunks.is_empty() && self.tail.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.remaining() as u64)
    }
}
