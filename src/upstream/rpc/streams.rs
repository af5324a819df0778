//! The loops that read a transport's incoming messages and pass them to the router.

use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep},
};

use super::router::{MessageRouter, MessageSource};
use crate::{
    net::ResponseBody,
    protocol::Era,
    upstream::{
        backoff::Backoff,
        error::{ErrorCause, RequestResult, UpstreamError},
        transport::{
            EventStream, HttpTransport, StdioTransport, StdoutReader, StreamEvent, Transport,
        },
    },
};

/// Why [`route_events`] stopped.
enum ReadOutcome {
    Completed(RequestResult),
    Endpoint(Bytes),
    Disconnected(UpstreamError),
}

/// Routes a child's messages until its stdout ends.
pub async fn read_stdout(
    router: Arc<MessageRouter>,
    stdio: StdioTransport,
    mut reader: StdoutReader,
) {
    let source = MessageSource { stream_id: None, transport: &Transport::Stdio(stdio) };
    while let Some(line) = reader.next_line().await {
        router.route_line(line, source).await;
        tokio::task::coop::consume_budget().await;
    }
}

/// Reads the response stream of request `source.stream_id` until the reply arrives.
///
/// If a legacy stream disconnects, the stream is resumed. The request is never sent again.
pub async fn read_response_stream(
    router: &MessageRouter,
    http: &HttpTransport,
    source: MessageSource<'_>,
    mut body: ResponseBody,
    era: Era,
) -> RequestResult {
    let mut stream = EventStream::new(http);
    let mut backoff = None;
    loop {
        let resumed_from = stream.last_event_id().to_vec();
        let error = match route_events(router, source, &mut stream, &mut body).await {
            ReadOutcome::Completed(result) => {
                body.drain_in_background();
                return result;
            }
            // This status makes the handshake fall back to HTTP+SSE.
            ReadOutcome::Endpoint(_) => {
                return Err(UpstreamError::HttpStatus {
                    status: StatusCode::METHOD_NOT_ALLOWED,
                    cause: ErrorCause::LegacySseTransport.into(),
                });
            }
            ReadOutcome::Disconnected(error) => error,
        };
        if era == Era::Modern || stream.last_event_id().is_empty() {
            return Err(error);
        }
        // The back-off is created lazily, because most streams never disconnect.
        let backoff = backoff.get_or_insert_with(Backoff::new);
        if stream.last_event_id() != resumed_from {
            backoff.reset();
        }
        body = stream.resume(backoff).await.ok_or(error)?;
    }
}

/// Keeps a legacy server's standalone GET stream open. Returns if the server does not offer one.
pub async fn read_standalone_stream(router: &MessageRouter, http: &Arc<HttpTransport>) {
    let source = MessageSource { stream_id: None, transport: &Transport::Http(http.clone()) };
    let mut stream = EventStream::new(http);
    let mut backoff = Backoff::new();
    let mut has_connected = false;
    loop {
        let opened_at = Instant::now();
        let mut retry_delay = None;
        match stream.open().await {
            Ok(mut body) => {
                has_connected = true;
                // A list may have changed while no stream was open.
                router.invalidate_lists();
                route_events(router, source, &mut stream, &mut body).await;
                retry_delay = stream.retry_delay();
            }
            Err(error) if error.is_transient() => {}
            // The server may have rejected only the event id.
            Err(_) if !stream.last_event_id().is_empty() => stream.clear_last_event_id(),
            Err(_) => {
                // The server may have restarted. Fetching a list detects an expired session.
                if has_connected {
                    router.invalidate_lists();
                }
                return;
            }
        }
        sleep(retry_delay.unwrap_or_else(|| backoff.next_delay_after(opened_at.elapsed()))).await;
    }
}

/// Opens the one stream of the HTTP+SSE transport, and returns when the server has named its
/// message endpoint. A task keeps reading the stream, and the connection closes when it ends.
pub async fn open_sse_stream(
    router: Arc<MessageRouter>,
    http: Arc<HttpTransport>,
) -> Result<(), UpstreamError> {
    let (ready_sender, ready_receiver) = oneshot::channel();
    tokio::spawn(async move {
        let mut ready_sender = Some(ready_sender);
        let report_ready = || {
            if let Some(sender) = ready_sender.take() {
                let _ = sender.send(Ok(()));
            }
        };
        let error = tokio::select! {
            error = read_sse_stream(&router, &http, report_ready) => error,
            _ = router.close_signal.wait_until_closed() => return,
        };
        router.close_signal.close(error.clone().into_cause());
        if let Some(sender) = ready_sender {
            let _ = sender.send(Err(error));
        }
    });
    ready_receiver
        .await
        .unwrap_or_else(|_| Err(UpstreamError::Unavailable(ErrorCause::Stopped.into())))
}

/// Returns the reason that the stream ended.
async fn read_sse_stream(
    router: &MessageRouter,
    http: &Arc<HttpTransport>,
    mut on_endpoint: impl FnMut(),
) -> UpstreamError {
    let source = MessageSource { stream_id: None, transport: &Transport::Sse(http.clone()) };
    let mut stream = EventStream::new(http);
    let mut body = match stream.open().await {
        Ok(body) => body,
        Err(error) => return error,
    };
    while let ReadOutcome::Endpoint(location) =
        route_events(router, source, &mut stream, &mut body).await
    {
        if let Err(error) = http.set_message_endpoint(String::from_utf8_lossy(&location).trim()) {
            return error;
        }
        on_endpoint();
    }
    UpstreamError::ConnectionLost(ErrorCause::EventStreamEnded.into())
}

async fn route_events(
    router: &MessageRouter,
    source: MessageSource<'_>,
    stream: &mut EventStream<'_>,
    body: &mut ResponseBody,
) -> ReadOutcome {
    loop {
        match stream.next_event(body).await {
            Ok(StreamEvent::Message(line)) => {
                if let Some(result) = router.route_line(line, source).await {
                    return ReadOutcome::Completed(result);
                }
            }
            Ok(StreamEvent::Endpoint(location)) => return ReadOutcome::Endpoint(location),
            Err(error) => return ReadOutcome::Disconnected(error),
        }
    }
}
