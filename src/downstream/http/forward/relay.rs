//! Relays another replica's response to the client, and replies with an error if it breaks off.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{body::Body, response::Response};
use bytes::{Bytes, BytesMut};
use futures_util::stream;
use tokio::time::timeout;

use super::{error::ForwardError, pending_requests::PendingRequests};
use crate::{
    cluster::{Membership, Replica},
    downstream::http::body::build_charged_body,
    gateway::QuotaGuard,
    net::{self, BodyError},
    protocol::{EncodedMessage, Framing, MAX_MESSAGE_BYTES, PartialMessage, header},
};

/// The largest message plus the envelope that the other replica added.
const MAX_RELAYED_BYTES: usize = MAX_MESSAGE_BYTES + (1 << 20);
/// How often an idle stream checks that its replica is alive.
const LIVENESS_POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A replica writes `id` and `result` or `error` first, so this prefix identifies a reply.
const ENVELOPE_PREFIX_BYTES: usize = 1024;

/// A response whose receipt has been verified, and whose body is still unread.
pub struct ReplicaResponse {
    pub replica: Arc<Replica>,
    pub response: http::Response<net::ResponseBody>,
}

pub async fn relay_response(
    ReplicaResponse { replica, response }: ReplicaResponse,
    membership: &Arc<Membership>,
    pending: PendingRequests,
    quota: QuotaGuard,
) -> Response {
    if !header::has_content_type(response.headers(), header::EVENT_STREAM) {
        return match buffer_response(response).await {
            Ok(response) => response.map(|message| build_charged_body(message, quota)),
            Err(error) => pending.build_error_response(&error),
        };
    }
    response.map(|body| {
        let forwarded = ForwardedStream {
            body,
            buffer: BytesMut::new(),
            has_relayed_reply: false,
            membership: membership.clone(),
            replica,
            pending,
            quota,
        };
        forwarded.into_body()
    })
}

/// Reads the whole body of a replica's response.
pub async fn buffer_response(
    response: http::Response<net::ResponseBody>,
) -> Result<http::Response<EncodedMessage>, BodyError> {
    let (head, mut body) = response.into_parts();
    let bytes = net::read_body(&mut body, MAX_RELAYED_BYTES).await?;
    Ok(http::Response::from_parts(head, bytes.into()))
}

/// Relays only complete events, so that an error reply can follow wherever the stream breaks.
struct ForwardedStream {
    body: net::ResponseBody,
    /// The start of an incomplete event.
    buffer: BytesMut,
    has_relayed_reply: bool,
    membership: Arc<Membership>,
    replica: Arc<Replica>,
    pending: PendingRequests,
    quota: QuotaGuard,
}

#[derive(Debug, thiserror::Error)]
enum RelayError {
    #[error(transparent)]
    Body(#[from] BodyError),
    #[error(transparent)]
    Forward(#[from] ForwardError),
}

impl ForwardedStream {
    fn into_body(self) -> Body {
        // The state becomes `None` after an error reply, which is the last event.
        Body::from_stream(stream::unfold(Some(self), |state| async {
            let mut forwarded = state?;
            let (chunk, next_state) = match forwarded.read_events().await {
                Ok(events) => (events?, Some(forwarded)),
                Err(error) => (forwarded.encode_error_event(&error)?, None),
            };
            Some((Ok::<_, Infallible>(chunk), next_state))
        }))
    }

    /// Returns one or more complete events, or `None` at the end of the stream.
    async fn read_events(&mut self) -> Result<Option<Bytes>, RelayError> {
        loop {
            let Ok(result) = timeout(LIVENESS_POLL_INTERVAL, self.body.next_chunk()).await else {
                if self.is_shutting_down() || !self.membership.is_alive(&self.replica.node_id) {
                    return Err(ForwardError::ReplicaStopped.into());
                }
                continue;
            };
            let Some(chunk) = result? else { return Ok(None) };
            // The delimiter can start at the last byte of the previous chunk.
            let search_start = self.buffer.len().saturating_sub(1);
            self.buffer.extend_from_slice(&chunk);
            self.quota.set_charged_bytes(self.buffer.len());
            if let Some(offset) = memchr::memmem::rfind(&self.buffer[search_start..], b"\n\n") {
                let events = self.buffer.split_to(search_start + offset + 2).freeze();
                self.has_relayed_reply |= ends_with_reply(&events);
                return Ok(Some(events));
            }
        }
    }

    /// Whether this replica's shutdown has reached the stage that ends this stream.
    fn is_shutting_down(&self) -> bool {
        let gateway = &self.quota.context.gateway;
        gateway.is_drain_expired() || (self.pending.is_long_lived && gateway.closing.is_cancelled())
    }

    /// Returns `None` if the client expects no further reply.
    fn encode_error_event(&self, error: &RelayError) -> Option<Bytes> {
        if self.pending.is_empty() || self.has_relayed_reply {
            return None;
        }
        Some(self.pending.encode_error_replies(Framing::Sse, error).into_bytes())
    }
}

/// Whether the last of `events` is a reply or a batch reply.
fn ends_with_reply(events: &[u8]) -> bool {
    let events = events.trim_ascii_end();
    let last_line_start = memchr::memrchr(b'\n', events).map_or(0, |index| index + 1);
    let data = events[last_line_start..].strip_prefix(b"data: ").unwrap_or_default();
    let prefix = &data[..data.len().min(ENVELOPE_PREFIX_BYTES)];
    data.starts_with(b"[") || PartialMessage::recover(prefix).is_response
}
