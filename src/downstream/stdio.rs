//! Serves one client on stdin and stdout.

use std::{
    io::{ErrorKind, Read},
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use tokio::{
    sync::{OwnedMutexGuard, mpsc},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    batch,
    dispatch::{IncomingRequest, dispatch_request},
    handshake,
    response_stream::ResponseStream,
    session::Session,
    standalone_stream::open_standalone_stream,
};
use crate::{
    gateway::CallerContext,
    net,
    protocol::{
        ClientInfo, EncodedMessage, ErrorCode, Framing, Json, JsonWriter, Line, LineDecoder,
        MAX_MESSAGE_BYTES, Message, Object, ParseError, ProtocolVersion, Request, RpcError,
        names::{meta, method},
    },
    telemetry::Peer,
    upstream::ClientChannels,
};

/// The capacity of the input queue and of the output queue.
const MAX_QUEUED_MESSAGES: usize = 64;
/// How long calls in flight may continue after the client disconnects or the gateway is stopped.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
const READ_BUFFER_BYTES: usize = 64 << 10;

/// Serves until the client disconnects or `stop` is cancelled, then drains the requests in flight.
pub async fn serve(
    context: &Arc<CallerContext>,
    channels: ClientChannels,
    stop: &CancellationToken,
) {
    let gateway = &context.gateway;
    let started_at = Instant::now();
    let (input_sender, mut input) = mpsc::channel(MAX_QUEUED_MESSAGES);
    std::thread::spawn(move || read_stdin(&input_sender));
    let (output, output_receiver) = mpsc::channel(MAX_QUEUED_MESSAGES);
    let writer = tokio::spawn(net::write_queued_messages(output_receiver, tokio::io::stdout()));
    let mut connection = StdioConnection::new(context, channels, output.clone());

    let handle_input = async {
        while let Some(message) = input.recv().await {
            connection.handle_message(message).await;
        }
        // Piped requests that only wait for the first catalogs must still get their replies, so
        // `DRAIN_TIMEOUT` starts after that wait.
        tokio::task::yield_now().await;
        if connection.session.has_requests_in_flight() {
            gateway.wait_for_catalogs().await;
        }
    };
    tokio::select! {
        () = handle_input => {}
        () = output.closed() => {}
        () = stop.cancelled() => {}
    }

    connection.response_tasks.close();
    gateway.closing.cancel();
    let _ = timeout(DRAIN_TIMEOUT, connection.response_tasks.wait()).await;
    connection.session.close();
    if let Some(metrics) = &gateway.snapshot().active_config.metrics {
        let version = connection.legacy_client.as_ref().map(|client| client.version);
        metrics.record_session_duration(None, Peer::Stdio, version, started_at.elapsed());
    }
    // The writer exits after the last sender is dropped.
    drop(connection);
    drop(output);
    let _ = timeout(DRAIN_TIMEOUT, writer).await;
}

/// Runs on its own thread, so that parsing a large message delays no reply.
fn read_stdin(input: &mpsc::Sender<Result<Message, ParseError>>) {
    let mut decoder = LineDecoder::new(MAX_MESSAGE_BYTES);
    let mut buffer = vec![0; READ_BUFFER_BYTES];
    let mut stdin = std::io::stdin().lock();
    let mut is_open = true;
    while is_open {
        match stdin.read(&mut buffer) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Ok(0) | Err(_) => {
                decoder.finish();
                is_open = false;
            }
            Ok(byte_count) => decoder.push(&buffer[..byte_count]),
        }
        while let Some(line) = decoder.next_line() {
            let message = match line {
                Line::Complete(text) if text.trim_ascii().is_empty() => continue,
                Line::Complete(text) => Message::parse(text),
                Line::Oversized(partial) => {
                    Err(ParseError { id: partial.id, error: RpcError::too_large() })
                }
            };
            if input.blocking_send(message).is_err() {
                return;
            }
        }
    }
}

struct StdioConnection {
    context: Arc<CallerContext>,
    session: Arc<Session>,
    /// Set by `initialize`.
    legacy_client: Option<ClientInfo>,
    /// Holds the session's `listener_lock` until the first message after `initialize`, so that no
    /// upstream's notification or input request precedes the handshake result.
    handshake_guard: Option<OwnedMutexGuard<()>>,
    output: mpsc::Sender<EncodedMessage>,
    response_tasks: TaskTracker,
}

impl StdioConnection {
    fn new(
        context: &Arc<CallerContext>,
        channels: ClientChannels,
        output: mpsc::Sender<EncodedMessage>,
    ) -> Self {
        StdioConnection {
            context: context.clone(),
            handshake_guard: channels.listener_lock.clone().try_lock_owned().ok(),
            session: Arc::new(Session::new(None, channels)),
            legacy_client: None,
            output,
            response_tasks: TaskTracker::new(),
        }
    }

    async fn handle_message(&mut self, message: Result<Message, ParseError>) {
        if self.legacy_client.is_some() {
            self.handshake_guard = None;
        }
        let (id, result) = match message {
            Ok(Message::Request { id, method, params }) => {
                let method = method.value().as_str().unwrap_or_default();
                (Some(id.clone()), self.start_request(id, &method, params))
            }
            Ok(Message::Batch(members)) => (None, self.start_batch(members)),
            Ok(message) => {
                self.session.handle_message(message);
                return;
            }
            Err(ParseError { id, error }) => (id, Err(error)),
        };
        match result {
            Ok(stream) => self.spawn_response_task(stream),
            Err(error) => {
                let reply = JsonWriter::encode_response(Framing::Line, id.as_ref(), &error.into());
                let _ = self.output.send(reply).await;
            }
        }
    }

    fn start_request(
        &mut self,
        id: Json,
        method: &str,
        mut params: Object,
    ) -> Result<ResponseStream, RpcError> {
        let meta = Request::take_meta(&mut params)?;
        let client = self.identify_client(method, &params, &meta)?;
        let mut request = IncomingRequest::new(id, method, params, meta, client);
        request.session = Some(&self.session);
        dispatch_request(&self.context, request)
    }

    /// Writes the messages of `stream` to stdout, which also runs its request.
    fn spawn_response_task(&self, mut stream: ResponseStream) {
        let output = self.output.clone();
        self.response_tasks.spawn(async move {
            loop {
                let message = stream.next_message().await;
                let is_last = !message.is_interim();
                let Some(encoded) = stream.encode_message(message, Framing::Line) else { return };
                if output.send(encoded).await.is_err() || is_last {
                    return;
                }
            }
        });
    }

    fn start_batch(
        &mut self,
        members: Vec<Result<Message, ParseError>>,
    ) -> Result<ResponseStream, RpcError> {
        let client = self.legacy_client.clone().ok_or_else(batch::build_unsupported_error)?;
        let session = self.session.clone();
        batch::start_batch(members, &client, &session, |id, method, params| {
            self.start_request(id, method, params)
        })
    }

    /// Returns the client's version and capabilities for one request. The first `initialize` also
    /// opens the standalone stream.
    fn identify_client(
        &mut self,
        method: &str,
        params: &Object,
        meta: &Object,
    ) -> Result<ClientInfo, RpcError> {
        if meta.contains_key(meta::VERSION) {
            // A client that only sent `server/discover` may still fall back to `initialize`.
            if self.legacy_client.is_none() && method != method::DISCOVER {
                self.close_session_events();
            }
            return ClientInfo::from_meta(meta);
        }
        if method == method::INITIALIZE {
            let client = handshake::negotiate_client(params)?;
            if self.legacy_client.replace(client.clone()).is_none() {
                let stream = open_standalone_stream(&self.context, &self.session, client.clone());
                self.spawn_response_task(stream);
            }
            return Ok(client);
        }
        match &self.legacy_client {
            Some(client) => Ok(client.clone()),
            None if method == method::PING => {
                Ok(ClientInfo { version: ProtocolVersion::LATEST_LEGACY, ..ClientInfo::GATEWAY })
            }
            None => {
                let message =
                    format!("Send initialize first, or {} in params._meta", meta::VERSION);
                Err(ErrorCode::INVALID_PARAMS.with_message(message))
            }
        }
    }

    /// A modern client receives nothing outside its requests, so this closes the session's event
    /// queue and drops the events in it.
    fn close_session_events(&mut self) {
        if self.handshake_guard.take().is_some() {
            let events = &self.session.channels.events;
            events.cancel(None);
            while events.next_event().now_or_never().is_some() {}
        }
    }
}
