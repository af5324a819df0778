//! Progress counters for one connection or one HTTP/2 stream, and the command that ends it.

use std::{
    future::poll_fn,
    sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::Relaxed},
    task::Poll,
};

use futures_util::task::AtomicWaker;

/// An instruction to the task that serves a connection or stream. It only ever increases.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Command {
    Continue,
    /// Complete the requests in flight, then close.
    Drain,
    /// Close the connection, or reset the stream, immediately.
    Close,
}

#[derive(Default)]
pub struct Activity {
    /// Bytes received since the previous response became ready.
    pub received_bytes: AtomicUsize,
    pub sent_bytes: AtomicUsize,
    pub response_count: AtomicUsize,
    /// A request has been read completely, and its handler has not returned yet.
    pub is_serving: AtomicBool,
    /// The previous write to the socket returned `Pending`.
    pub is_write_blocked: AtomicBool,
    /// For a stream: response chunks that hyper has taken and has not finished writing.
    pub queued_chunk_count: AtomicUsize,
    /// For a connection: it has carried an HTTP/1 request.
    pub is_http1: AtomicBool,
    /// For a connection: it has carried an HTTP/2 request.
    pub is_http2: AtomicBool,
    /// For a connection: its registered HTTP/2 streams.
    pub open_stream_count: AtomicUsize,
    command: AtomicU8,
    waker: AtomicWaker,
}

impl Activity {
    /// From now until [`Self::mark_response_ready`] the client waits for the server, so no timeout
    /// applies.
    pub fn mark_request_received(&self) {
        self.is_serving.store(true, Relaxed);
    }

    pub fn mark_response_ready(&self) {
        self.is_serving.store(false, Relaxed);
        self.received_bytes.store(0, Relaxed);
        self.response_count.fetch_add(1, Relaxed);
    }

    /// Whether output is waiting for the client to read it.
    pub fn has_unread_output(&self) -> bool {
        self.is_write_blocked.load(Relaxed) || self.queued_chunk_count.load(Relaxed) > 0
    }

    pub fn command(&self) -> Command {
        [Command::Continue, Command::Drain, Command::Close][usize::from(self.command.load(Relaxed))]
    }

    /// Raises the command to at least `command`. The serving task is woken even if nothing changes.
    pub fn send_command(&self, command: Command) {
        self.command.fetch_max(command as u8, Relaxed);
        self.waker.wake();
    }

    /// Completes when the command is at least `threshold`. Only the serving task may call this.
    pub fn wait_for_command(&self, threshold: Command) -> impl Future<Output = ()> {
        poll_fn(move |context| {
            self.waker.register(context.waker());
            if self.command() >= threshold { Poll::Ready(()) } else { Poll::Pending }
        })
    }
}
