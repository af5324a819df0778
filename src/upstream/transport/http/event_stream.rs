//! Decodes a server's SSE stream, and resumes a legacy stream after a disconnection.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::sleep;

use super::transport::HttpTransport;
use crate::{
    net::ResponseBody,
    protocol::{Line, MAX_MESSAGE_BYTES, SseDecoder},
    upstream::{
        backoff::Backoff,
        error::{ErrorCause, UpstreamError},
    },
};

/// Consecutive failed attempts to resume a stream.
const MAX_FAILED_RESUMPTIONS: usize = 4;
// The server's `retry` field is clamped to this range.
const MIN_RETRY_DELAY: Duration = Duration::from_millis(20);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(300);

/// One logical stream, which may span several HTTP responses.
pub struct EventStream<'a> {
    transport: &'a HttpTransport,
    decoder: SseDecoder,
}

pub enum StreamEvent {
    Message(Line),
    /// The first event of the HTTP+SSE transport, which names the URL for posting messages.
    Endpoint(Bytes),
}

impl EventStream<'_> {
    pub fn new(transport: &HttpTransport) -> EventStream<'_> {
        EventStream { transport, decoder: SseDecoder::new(MAX_MESSAGE_BYTES) }
    }

    /// Empty if no event has had an id.
    pub fn last_event_id(&self) -> &[u8] {
        &self.decoder.last_id
    }

    pub fn clear_last_event_id(&mut self) {
        self.decoder.last_id = Default::default();
    }

    /// The delay that the server has requested before a reconnection.
    pub fn retry_delay(&self) -> Option<Duration> {
        self.decoder.retry.map(|delay| delay.clamp(MIN_RETRY_DELAY, MAX_RETRY_DELAY))
    }

    /// Sends a GET that continues after the last event id, or opens a new stream if there is none.
    pub async fn open(&mut self) -> Result<ResponseBody, UpstreamError> {
        self.decoder.reset_for_reconnect();
        self.transport.open_stream(&self.decoder.last_id).await
    }

    /// Calls [`EventStream::open`] after a delay, and retries on transient errors.
    pub async fn resume(&mut self, backoff: &mut Backoff) -> Option<ResponseBody> {
        for _ in 0..MAX_FAILED_RESUMPTIONS {
            sleep(self.retry_delay().unwrap_or_else(|| backoff.next_delay())).await;
            match self.open().await {
                Ok(body) => return Some(body),
                Err(error) if error.is_transient() => {}
                Err(_) => return None,
            }
        }
        record_limit_hit!(MAX_FAILED_RESUMPTIONS);
        None
    }

    /// Reads the next event from `body`. The end of `body` is an error.
    pub async fn next_event(
        &mut self,
        body: &mut ResponseBody,
    ) -> Result<StreamEvent, UpstreamError> {
        loop {
            while let Some(event) = self.decoder.next_event() {
                match (&event.name[..], event.data) {
                    (b"", data) => return Ok(StreamEvent::Message(data)),
                    (b"endpoint", Line::Complete(location)) => {
                        return Ok(StreamEvent::Endpoint(location));
                    }
                    _ => {}
                }
            }
            let Some(chunk) = body.next_chunk().await? else {
                return Err(UpstreamError::ConnectionLost(ErrorCause::ResponseStreamEnded.into()));
            };
            self.decoder.push(&chunk);
        }
    }
}
