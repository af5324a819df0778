//! Writes a [`ResponseStream`] as an HTTP response: plain JSON if the reply is its first message,
//! otherwise server-sent events.

use std::{convert::Infallible, future::poll_fn, iter, task::Poll, time::Duration};

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{
    HeaderValue, StatusCode,
    header::{CACHE_CONTROL, CONTENT_TYPE},
};
use tokio::time::timeout;

use super::{
    accept::AcceptedFormats,
    body::{build_charged_body, build_json_response},
};
use crate::{
    downstream::response_stream::{OutgoingMessage, ResponseStream},
    gateway::QuotaGuard,
    protocol::{EncodedMessage, Era, ErrorCode, Framing, header},
};

/// An idle event stream gets a comment at this interval, so that no proxy closes it.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(5);
const KEEP_ALIVE_COMMENT: Bytes = Bytes::from_static(b": keep-alive\n\n");

/// Runs the request until its first message or `KEEP_ALIVE_INTERVAL`, which decides the format.
pub async fn build_response(
    stream: ResponseStream,
    quota: QuotaGuard,
    formats: AcceptedFormats,
) -> Response {
    // A modern client cancels a request by disconnecting. A legacy client does not.
    let survives_disconnect = stream.era() == Era::Legacy;
    let mut guard = DisconnectGuard::new(ActiveRequest { stream, quota }, survives_disconnect);
    let first_event = loop {
        let request = guard.request_mut();
        match request.wait_for_message().await {
            Some(reply @ (OutgoingMessage::Reply(_) | OutgoingMessage::BatchReply(_)))
                if formats.json =>
            {
                return guard.into_request().into_json_response(reply);
            }
            // The request was cancelled, or the batch contained only notifications.
            Some(OutgoingMessage::End)
                if !formats.event_stream || !request.stream.has_request_id() =>
            {
                return StatusCode::ACCEPTED.into_response();
            }
            // A client that accepts only JSON cannot receive interim messages.
            _ if !formats.event_stream => {}
            Some(message) => break request.stream.encode_message(message, Framing::Sse),
            None => break None,
        }
    };
    guard.request_mut().stream.spawn_detached();
    build_event_stream_response(first_event, guard)
}

/// The response to a session's GET. The stream ends when the client disconnects.
pub fn build_standalone_response(stream: ResponseStream, quota: QuotaGuard) -> Response {
    build_event_stream_response(None, DisconnectGuard::new(ActiveRequest { stream, quota }, false))
}

fn build_event_stream_response(
    first_event: Option<EncodedMessage>,
    guard: DisconnectGuard,
) -> Response {
    // Some clients report no response until its body has started, so the first event is immediate.
    let first_event = first_event.unwrap_or(KEEP_ALIVE_COMMENT.into());
    let later_events = stream::unfold(guard, |mut guard| async move {
        let event = guard.request_mut().wait_for_event().await?;
        Some((event, guard))
    });
    let chunks = stream::iter([first_event])
        .chain(later_events)
        .flat_map(|mut event| stream::iter(iter::from_fn(move || event.next_chunk())));
    let mut response = Response::new(Body::from_stream(chunks.map(Ok::<_, Infallible>)));
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(header::EVENT_STREAM));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache, no-transform"));
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

/// A request in flight, with its charge against the caller's quota.
struct ActiveRequest {
    stream: ResponseStream,
    quota: QuotaGuard,
}

impl ActiveRequest {
    /// Returns `None` after `KEEP_ALIVE_INTERVAL` without a message. Aborts the request if the
    /// drain has expired or the caller's credential has been withdrawn.
    async fn wait_for_message(&mut self) -> Option<OutgoingMessage> {
        let stream = &mut self.stream;
        let caller = &self.quota.context;
        let next_message = poll_fn(|context| match stream.poll_message(context) {
            Poll::Pending if caller.gateway.is_drain_expired() => {
                let reason = "The gateway is stopping, and aborted this request. It may have run";
                Poll::Ready(stream.abort_request(reason))
            }
            result => result,
        });
        let message = timeout(KEEP_ALIVE_INTERVAL, next_message).await.ok();
        if !matches!(message, Some(OutgoingMessage::End)) && caller.is_revoked() {
            let reason = "This caller's access has been withdrawn. The request may have run";
            return Some(stream.abort_request(reason));
        }
        message
    }

    /// Returns the next server-sent event or keep-alive comment, or `None` at the end.
    async fn wait_for_event(&mut self) -> Option<EncodedMessage> {
        let event = match self.wait_for_message().await {
            Some(message) => self.stream.encode_message(message, Framing::Sse)?,
            None => KEEP_ALIVE_COMMENT.into(),
        };
        self.quota.set_charged_bytes(event.remaining());
        Some(event)
    }

    fn into_json_response(self, reply: OutgoingMessage) -> Response {
        let error_code = match &reply {
            OutgoingMessage::Reply(reply) => reply.error_code(),
            _ => None,
        };
        let status = match (self.stream.era(), error_code) {
            (Era::Modern, Some(ErrorCode::MISSING_CAPABILITY | ErrorCode::HEADER_MISMATCH)) => {
                StatusCode::BAD_REQUEST
            }
            _ => StatusCode::OK,
        };
        let encoded = self.stream.encode_message(reply, Framing::Body).unwrap_or_default();
        build_json_response(status, build_charged_body(encoded, self.quota))
    }

    /// Runs the request to its end, and discards its messages.
    async fn run_to_completion(mut self) {
        while self.wait_for_message().await.is_none_or(|message| message.is_interim()) {}
    }
}

/// hyper drops this guard when the client closes its connection or resets its HTTP/2 stream. That
/// cancels the request, unless `survives_disconnect` moves it to a background task.
struct DisconnectGuard {
    /// `None` only while the guard is being consumed.
    request: Option<ActiveRequest>,
    survives_disconnect: bool,
}

impl DisconnectGuard {
    fn new(request: ActiveRequest, survives_disconnect: bool) -> Self {
        DisconnectGuard { request: Some(request), survives_disconnect }
    }

    fn request_mut(&mut self) -> &mut ActiveRequest {
        self.request.as_mut().expect("`request` is set until the guard is consumed")
    }

    fn into_request(mut self) -> ActiveRequest {
        self.request.take().expect("`request` is set until the guard is consumed")
    }
}

impl Drop for DisconnectGuard {
    fn drop(&mut self) {
        if self.survives_disconnect
            && let Some(request) = self.request.take_if(|request| request.stream.is_running())
        {
            tokio::spawn(request.run_to_completion());
        }
    }
}
