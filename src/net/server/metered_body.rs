//! Request and response bodies that report their progress to an [`Activity`].
//!
//! Under HTTP/1 the socket shows how much a client has sent and read. Under HTTP/2 the streams
//! share the socket, so each stream's bytes are counted here.

use std::{
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use tokio::sync::oneshot;

use super::{activity::Activity, registry::Registration};

/// Marks the request as received when the handler has read or dropped its body.
pub struct MeteredRequestBody {
    inner: Incoming,
    activity: Arc<Activity>,
    /// Set for an HTTP/2 stream. Under HTTP/1 the socket wrapper counts the bytes.
    counts_bytes: bool,
}

impl MeteredRequestBody {
    pub fn new(inner: Incoming, activity: Arc<Activity>, counts_bytes: bool) -> Self {
        if inner.is_end_stream() {
            activity.mark_request_received();
        }
        MeteredRequestBody { inner, activity, counts_bytes }
    }
}

impl Body for MeteredRequestBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        let frame = ready!(Pin::new(&mut self.inner).poll_frame(context));
        if self.counts_bytes
            && let Some(Ok(frame)) = &frame
            && let Some(data) = frame.data_ref()
        {
            self.activity.received_bytes.fetch_add(data.len(), Relaxed);
        }
        if frame.is_none() || self.inner.is_end_stream() {
            self.activity.mark_request_received();
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

impl Drop for MeteredRequestBody {
    fn drop(&mut self) {
        self.activity.mark_request_received();
    }
}

/// Passes a response body through, and under HTTP/2 tracks each chunk until it has been written.
///
/// hyper queues a whole chunk as soon as the stream has one byte of flow-control window, and drops
/// the body after the last chunk. Without the wait below, a client that reads nothing would free
/// the quota that the body holds while the chunk stays in memory, and its stream could no longer be
/// reset without closing the connection.
pub struct MeteredResponseBody {
    inner: axum::body::Body,
    /// `None` under HTTP/1.
    stream: Option<Arc<Registration>>,
    /// Completes when the chunk that hyper holds is dropped.
    chunk_dropped: Option<oneshot::Receiver<()>>,
}

impl MeteredResponseBody {
    pub fn new(inner: axum::body::Body, stream: Option<Arc<Registration>>) -> Self {
        MeteredResponseBody { inner, stream, chunk_dropped: None }
    }

    fn track_chunk(&mut self, bytes: Bytes) -> ResponseChunk {
        let mut chunk = ResponseChunk { bytes, stream: self.stream.clone(), _drop_signal: None };
        if let Some(stream) = &self.stream {
            stream.activity.queued_chunk_count.fetch_add(1, Relaxed);
            let (sender, receiver) = oneshot::channel();
            chunk._drop_signal = Some(sender);
            self.chunk_dropped = Some(receiver);
        }
        chunk
    }
}

impl Body for MeteredResponseBody {
    type Data = ResponseChunk;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<ResponseChunk>, axum::Error>>> {
        if let Some(receiver) = &mut self.chunk_dropped {
            let _ = ready!(receiver.poll_unpin(context));
            self.chunk_dropped = None;
        }
        let frame = ready!(Pin::new(&mut self.inner).poll_frame(context)).transpose()?;
        Poll::Ready(frame.map(|frame| Ok(frame.map_data(|bytes| self.track_chunk(bytes)))))
    }

    fn is_end_stream(&self) -> bool {
        self.chunk_dropped.is_none() && self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

/// Part of a response body. It keeps its HTTP/2 stream registered until hyper has written it.
pub struct ResponseChunk {
    bytes: Bytes,
    stream: Option<Arc<Registration>>,
    _drop_signal: Option<oneshot::Sender<()>>,
}

impl Buf for ResponseChunk {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, byte_count: usize) {
        self.bytes.advance(byte_count);
        if let Some(stream) = &self.stream {
            stream.activity.sent_bytes.fetch_add(byte_count, Relaxed);
        }
    }
}

impl Drop for ResponseChunk {
    fn drop(&mut self) {
        if let Some(stream) = &self.stream {
            stream.activity.queued_chunk_count.fetch_sub(1, Relaxed);
        }
    }
}
