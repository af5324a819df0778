//! Sends requests over one open transport. Each ends in exactly one way: with a result, by timeout
//! or by cancellation.

use std::{
    pin::{Pin, pin},
    sync::Arc,
    time::Duration,
};

use tokio::{sync::oneshot, time};

use super::{
    pending::PendingRequest,
    request::OutboundRequest,
    router::{MessageRouter, MessageSource, RouterOptions},
    streams,
};
use crate::{
    config::{HttpTransportKind, TransportConfig},
    oauth::TokenManager,
    process::Reaper,
    protocol::{
        Era, EventQueue, Json, JsonWriter, Line, Object, ProtocolVersion, Request, RequestOrigin,
        names::method,
    },
    upstream::{
        error::{BodySummary, ErrorCause, RequestResult, UpstreamError},
        transport::{
            ALWAYS_SEND, HttpResponse, HttpTransport, SendCheck, StdioTransport, Transport,
        },
    },
};

/// Progress renews a request's timeout, but only up to this multiple of it in total.
const TIMEOUT_CEILING_FACTOR: u32 = 10;

/// Everything that is needed to open a connection to one instance.
pub struct ConnectionOptions<'a> {
    pub transport: &'a TransportConfig,
    pub reaper: &'a Arc<Reaper>,
    pub token_manager: Option<&'a Arc<TokenManager>>,
    pub router: RouterOptions,
}

/// A running process or an HTTP endpoint, whose era may not be known yet.
pub struct RpcConnection {
    pub router: Arc<MessageRouter>,
    pub(super) transport: Transport,
}

impl RpcConnection {
    /// Starts the process or prepares the HTTP client; it sends nothing. `http_kind` is ignored for
    /// stdio. The caller must call [`RpcConnection::close`] to release the connection's tasks.
    pub fn open(
        options: &ConnectionOptions<'_>,
        http_kind: HttpTransportKind,
    ) -> Result<RpcConnection, UpstreamError> {
        let router = Arc::new(MessageRouter::new(&options.router));
        router.log.begin_run();
        let transport =
            match options.transport {
                TransportConfig::Stdio(config) => {
                    let stdio = StdioTransport::spawn(
                        config,
                        options.reaper,
                        &router.log,
                        &router.close_signal,
                        |stdio, reader| streams::read_stdout(router.clone(), stdio, reader),
                    );
                    Transport::Stdio(stdio.map_err(|error| {
                        UpstreamError::Unavailable(ErrorCause::Spawn(error).into())
                    })?)
                }
                TransportConfig::Http(config) => {
                    let token_manager = options.token_manager.cloned();
                    let http =
                        Arc::new(HttpTransport::new(config, token_manager, &router.close_signal));
                    match http_kind {
                        HttpTransportKind::Streamable => Transport::Http(http),
                        HttpTransportKind::Sse => Transport::Sse(http),
                    }
                }
            };
        let connection = RpcConnection { router, transport };
        if connection.has_shared_stream() {
            tokio::spawn(connection.router.clone().fail_requests_on_close());
        }
        Ok(connection)
    }

    /// Opens the event stream of an HTTP+SSE connection, which must precede its first request.
    pub async fn open_sse_stream(&self) -> Result<(), UpstreamError> {
        let Transport::Sse(http) = &self.transport else { return Ok(()) };
        streams::open_sse_stream(self.router.clone(), http.clone()).await
    }

    /// Reads a legacy server's standalone GET stream. Returns at once on other transports.
    pub async fn read_standalone_stream(&self) {
        if let Transport::Http(http) = &self.transport {
            streams::read_standalone_stream(&self.router, http).await;
        }
    }

    /// Records the version that `initialize` negotiated, for the headers of later HTTP requests.
    pub fn set_legacy_version(&self, version: ProtocolVersion) {
        if let Transport::Http(http) | Transport::Sse(http) = &self.transport {
            http.set_legacy_version(version);
        }
    }

    pub fn is_closed(&self) -> bool {
        self.router.close_signal.is_closed()
    }

    /// Returns the cause of the close.
    pub async fn wait_until_closed(&self) -> Arc<ErrorCause> {
        self.router.close_signal.wait_until_closed().await
    }

    /// Closes the connection, and waits until its process or session has ended.
    pub async fn close(&self, cause: Arc<ErrorCause>) {
        let was_open = !self.is_closed();
        self.router.close_signal.close(cause);
        match &self.transport {
            Transport::Stdio(stdio) => stdio.wait_until_terminated().await,
            Transport::Http(http) if was_open => http.delete_session().await,
            Transport::Http(_) | Transport::Sse(_) => {}
        }
    }

    /// Sends a notification that has no parameters.
    pub async fn send_notification(&self, method: &'static str) -> Result<(), UpstreamError> {
        let message =
            JsonWriter::encode_notification(self.transport.framing(), method, &Object::new());
        self.transport.send_message(message, ALWAYS_SEND).await
    }

    /// Sends a request and waits for its reply. Dropping the future cancels the request.
    pub async fn send_request(
        &self,
        version: ProtocolVersion,
        outbound: &mut OutboundRequest<'_>,
    ) -> RequestResult {
        let OutboundRequest { request, events, timeout, may_send, .. } = *outbound;
        let (result_sender, result_receiver) =
            self.has_shared_stream().then(oneshot::channel).unzip();
        let id = self.router.register_request(PendingRequest::new(
            outbound,
            version.era(),
            result_sender,
        ))?;
        let mut guard = PendingRequestGuard {
            connection: self,
            id,
            method: request.method,
            events,
            era: version.era(),
            completion: Completion::Dropped,
        };
        let input_requests = &self.router.input_requests;
        if !matches!(request.origin, RequestOrigin::Gateway)
            && input_requests.take_missed_roots_request()
        {
            Box::pin(input_requests.prompt_roots_request(&self.transport)).await;
        }
        if let Some(span) = &mut outbound.span {
            span.set_request_id(|| id.to_string());
            span.set_protocol_version(version);
            // The handshake has already shown which HTTP version the server negotiates.
            if let Transport::Http(http) | Transport::Sse(http) = &self.transport {
                span.set_http_version(http.http_version());
            }
        }
        let exchange =
            pin!(self.exchange_messages(id, version, request, may_send, result_receiver));
        match self.apply_timeout(id, timeout, exchange).await {
            Ok(result) => {
                guard.completion = Completion::Finished;
                result
            }
            Err(elapsed) => {
                guard.completion = Completion::TimedOut;
                Err(UpstreamError::TimedOut(Duration::from_millis(elapsed.as_millis() as u64)))
            }
        }
    }

    /// Whether all replies arrive on one stream, and not each in its request's HTTP response.
    fn has_shared_stream(&self) -> bool {
        !matches!(self.transport, Transport::Http(_))
    }

    /// Writes the request and waits for its result, with no timeout.
    async fn exchange_messages(
        &self,
        id: u64,
        version: ProtocolVersion,
        request: &Request,
        may_send: SendCheck<'_>,
        result_receiver: Option<oneshot::Receiver<RequestResult>>,
    ) -> RequestResult {
        let message = request.encode(self.transport.framing(), id, version);
        let Transport::Http(http) = &self.transport else {
            self.transport.send_message(message, may_send).await?;
            let result = result_receiver.expect("a shared stream has a result channel").await;
            return result.unwrap_or_else(|_| {
                Err(UpstreamError::ConnectionLost(ErrorCause::Stopped.into()))
            });
        };
        let source = MessageSource { stream_id: Some(id), transport: &self.transport };
        let (status, body) = match http.post_request(version, request, message, may_send).await? {
            HttpResponse::Json { status, body } => (status, body),
            HttpResponse::EventStream(body) => {
                let era = version.era();
                return Box::pin(streams::read_response_stream(
                    &self.router,
                    http,
                    source,
                    body,
                    era,
                ))
                .await;
            }
            HttpResponse::ErrorReply(reply) => return Ok(reply),
        };
        self.router.route_line(Line::Complete(body.clone()), source).await.unwrap_or_else(|| {
            let cause = ErrorCause::MissingReply { status, body: BodySummary::from_body(&body) };
            Err(UpstreamError::HttpStatus { status, cause: cause.into() })
        })
    }

    /// Waits for `exchange`, or returns the time counted against `timeout`.
    ///
    /// The request's activity is examined only when the timer fires, so a progress notification
    /// never has to reset a timer.
    async fn apply_timeout<F: Future>(
        &self,
        id: u64,
        timeout: Duration,
        mut exchange: Pin<&mut F>,
    ) -> Result<F::Output, Duration> {
        let ceiling = timeout.saturating_mul(TIMEOUT_CEILING_FACTOR);
        let mut elapsed = Duration::ZERO;
        let mut interval = timeout;
        while !interval.is_zero() {
            if let Ok(output) = time::timeout(interval, &mut exchange).await {
                return Ok(output);
            }
            let activity = self.router.pending_requests.lock().get_activity(id);
            if activity.is_waiting_for_input {
                interval = timeout;
                continue;
            }
            elapsed += interval;
            let idle_time = activity.idle_time.unwrap_or(elapsed);
            interval = timeout.saturating_sub(idle_time).min(ceiling.saturating_sub(elapsed));
        }
        Err(elapsed)
    }
}

/// Removes a request from the pending requests when dropped, and cancels it at the server unless it
/// has finished.
struct PendingRequestGuard<'a> {
    connection: &'a RpcConnection,
    id: u64,
    method: &'static str,
    events: &'a EventQueue,
    era: Era,
    completion: Completion,
}

enum Completion {
    Finished,
    TimedOut,
    Dropped,
}

impl Drop for PendingRequestGuard<'_> {
    fn drop(&mut self) {
        let RpcConnection { router, transport } = self.connection;
        let was_cancelled = !matches!(self.completion, Completion::Finished);
        router.pending_requests.lock().remove(self.id, was_cancelled);
        let reason = match self.completion {
            Completion::Finished => return,
            Completion::TimedOut => Some(Json::from_static(r#""The request timed out""#)),
            Completion::Dropped => self.events.cancel_reason(),
        };
        // Modern HTTP has no cancellation message. Dropping the exchange has already closed the
        // HTTP/1.1 connection or reset the HTTP/2 stream.
        let is_cancelled_by_abort =
            matches!(transport, Transport::Http(_)) && self.era == Era::Modern;
        let is_handshake = matches!(self.method, method::INITIALIZE | method::DISCOVER);
        if is_cancelled_by_abort || is_handshake || self.connection.is_closed() {
            return;
        }
        let mut params = Object::new().with("requestId", Json::number(self.id));
        if let Some(reason) = reason {
            params.set("reason", reason);
        }
        let message =
            JsonWriter::encode_notification(transport.framing(), method::CANCELLED, &params);
        transport.send_in_background(message);
    }
}
