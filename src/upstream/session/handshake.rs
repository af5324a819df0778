//! Opens a connection, detects the server's era and transport, and performs the handshake.
//!
//! A legacy server that receives `server/discover` may return an error, stay silent or exit.
//! Silence is indistinguishable from a slow start, so after `DISCOVER_TIMEOUT` the gateway also
//! sends `initialize`, and the two replies decide the era.

use std::{pin::pin, sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};

use super::{
    capabilities::{build_client_capabilities, build_internal_request},
    upstream_session::UpstreamSession,
};
use crate::{
    config::{HttpTransportKind, TransportConfig},
    protocol::{
        Era, ErrorCode, EventQueue, IMPLEMENTATION, Json, Object, ProtocolVersion, Reply, Request,
        Value, names::method,
    },
    upstream::{
        error::{ErrorCause, RequestResult, UpstreamError},
        rpc::{ConnectionOptions, OutboundRequest, RpcConnection},
    },
};

const DISCOVER_TIMEOUT: Duration = Duration::from_secs(2);
/// With both handshake requests in flight, how long the second reply is awaited after the first.
const SECOND_REPLY_TIMEOUT: Duration = Duration::from_secs(1);

/// Opens the successive sessions of one instance, and remembers which era to try first.
pub struct Connector {
    /// The `era` setting, which disables detection.
    configured_era: Option<Era>,
    /// The era to try first: the last one detected, or a guess after a timeout.
    era_hint: Option<Era>,
    /// The first attempt met an HTTP 5xx, so the era that worked may not be the server's own.
    is_era_uncertain: bool,
    /// Every connection opened since the last `close_connections`. They are kept here so that they
    /// can be closed even if the `connect` future is dropped.
    connections: Vec<Arc<RpcConnection>>,
}

enum HandshakeError {
    /// The server does not speak the attempted era, at least not in its current state.
    EraRejected(UpstreamError),
    /// The error says nothing about the era.
    Failed(UpstreamError),
}

type HandshakeResult = Result<UpstreamSession, HandshakeError>;

impl From<HandshakeError> for UpstreamError {
    fn from(error: HandshakeError) -> UpstreamError {
        match error {
            HandshakeError::EraRejected(error) | HandshakeError::Failed(error) => error,
        }
    }
}

impl Connector {
    pub fn new(configured_era: Option<Era>, era_hint: Option<Era>) -> Connector {
        Connector { configured_era, era_hint, is_era_uncertain: false, connections: Vec::new() }
    }

    /// The era of the last successful `connect`, unless its detection was inconclusive.
    pub fn detected_era(&self) -> Option<Era> {
        self.era_hint
    }

    /// Opens a session. It has no timeout of its own, so the caller must bound the wait.
    pub async fn connect(
        &mut self,
        options: &ConnectionOptions<'_>,
    ) -> Result<UpstreamSession, UpstreamError> {
        let session = self.detect_transport(options).await?;
        self.era_hint = (!self.is_era_uncertain).then_some(session.era());
        Ok(session)
    }

    /// Makes the next `connect` begin with a different request, in case the first request is what
    /// made the server hang.
    pub fn record_timeout(&mut self) {
        self.era_hint = (self.era_hint != Some(Era::Legacy)).then_some(Era::Legacy);
    }

    pub async fn close_connections(&mut self, cause: Arc<ErrorCause>) {
        for connection in &self.connections {
            connection.close(cause.clone()).await;
        }
        self.connections.clear();
    }

    async fn detect_transport(
        &mut self,
        options: &ConnectionOptions<'_>,
    ) -> Result<UpstreamSession, UpstreamError> {
        let may_fall_back_to_sse = match options.transport {
            TransportConfig::Stdio(_) => false,
            TransportConfig::Http(http) => match http.transport_kind {
                Some(HttpTransportKind::Sse) => return self.connect_over_sse(options).await,
                Some(HttpTransportKind::Streamable) => false,
                None => self.configured_era != Some(Era::Modern),
            },
        };
        match self.detect_era(options).await {
            Err(first_error @ UpstreamError::HttpStatus { status, .. })
                if may_fall_back_to_sse && matches!(status.as_u16(), 400 | 404 | 405) =>
            {
                // If the server has no event stream either, the first error is the informative one.
                self.connect_over_sse(options).await.map_err(|error| match error {
                    UpstreamError::HttpStatus { .. } => first_error,
                    error => error,
                })
            }
            result => result,
        }
    }

    async fn connect_over_sse(
        &mut self,
        options: &ConnectionOptions<'_>,
    ) -> Result<UpstreamSession, UpstreamError> {
        let connection = self.open_connection(options, HttpTransportKind::Sse).await?;
        connection.open_sse_stream().await?;
        Ok(send_initialize(&connection).await?)
    }

    async fn detect_era(
        &mut self,
        options: &ConnectionOptions<'_>,
    ) -> Result<UpstreamSession, UpstreamError> {
        let connection = self.open_connection(options, HttpTransportKind::Streamable).await?;
        if let Some(era) = self.configured_era {
            return Ok(run_handshake(&connection, era).await?);
        }
        let (first_result, first_era) = match self.era_hint {
            Some(era) => (run_handshake(&connection, era).await, era),
            None => self.probe_era(options, &connection).await,
        };
        let first_error = match first_result {
            Err(HandshakeError::EraRejected(error)) => error,
            result => return Ok(result?),
        };
        self.is_era_uncertain = matches!(&first_error, UpstreamError::HttpStatus { status, .. } if status.is_server_error());

        let second_era = if first_era == Era::Modern { Era::Legacy } else { Era::Modern };
        let mut second_result = if connection.is_closed() {
            Err(HandshakeError::EraRejected(first_error.clone()))
        } else {
            run_handshake(&connection, second_era).await
        };
        // The first request may have broken the process, so a new one gets the last attempt.
        let is_stdio = matches!(options.transport, TransportConfig::Stdio(_));
        if is_stdio && matches!(second_result, Err(HandshakeError::EraRejected(_))) {
            let connection = self.open_connection(options, HttpTransportKind::Streamable).await?;
            second_result = run_handshake(&connection, second_era).await;
        }
        match second_result {
            // If both eras are rejected, the error of `initialize` is the more informative.
            Err(HandshakeError::EraRejected(_)) if first_era == Era::Legacy => Err(first_error),
            result => Ok(result?),
        }
    }

    /// Makes the first attempt on a server of unknown era. Returns the result, and the era that the
    /// result rules out if it is `EraRejected`.
    async fn probe_era(
        &mut self,
        options: &ConnectionOptions<'_>,
        connection: &Arc<RpcConnection>,
    ) -> (HandshakeResult, Era) {
        let mut discover = pin!(send_discover(connection));
        if let Ok(result) = timeout(DISCOVER_TIMEOUT, &mut discover).await {
            return (result, Era::Modern);
        }
        let mut initialize = pin!(send_initialize(connection));
        // `modern_session` is `Some` if `server/discover` succeeded.
        let (modern_session, legacy_result) = tokio::select! {
            biased;
            result = &mut discover => match result {
                Ok(session) => match timeout(SECOND_REPLY_TIMEOUT, initialize).await {
                    Ok(legacy_result) => (Some(session), legacy_result),
                    Err(_) => return (Ok(session), Era::Modern),
                },
                Err(_) => (None, initialize.await),
            },
            legacy_result = &mut initialize => match legacy_result {
                Ok(_) => (None, legacy_result),
                Err(_) => tokio::select! {
                    result = discover => (result.ok(), legacy_result),
                    () = sleep(SECOND_REPLY_TIMEOUT) => (None, legacy_result),
                },
            },
        };
        match (modern_session, legacy_result) {
            // The server speaks both eras, and `initialize` has just put it in its legacy mode.
            (Some(_), Ok(_)) => {
                match self.open_connection(options, HttpTransportKind::Streamable).await {
                    Ok(connection) => (send_discover(&connection).await, Era::Modern),
                    Err(error) => (Err(HandshakeError::Failed(error)), Era::Modern),
                }
            }
            (Some(session), Err(_)) => (Ok(session), Era::Modern),
            // A slow modern server has rejected `initialize` as an unsupported version.
            (
                None,
                result @ Err(HandshakeError::EraRejected(UpstreamError::ConnectionClosed(_))),
            ) if !connection.is_closed() => (result, Era::Legacy),
            (None, result) => (result, Era::Modern),
        }
    }

    /// Closes the previous connection, if any, and opens a new one.
    async fn open_connection(
        &mut self,
        options: &ConnectionOptions<'_>,
        http_kind: HttpTransportKind,
    ) -> Result<Arc<RpcConnection>, UpstreamError> {
        if let Some(previous) = self.connections.last() {
            previous.close(ErrorCause::Restarting.into()).await;
        }
        let connection = Arc::new(RpcConnection::open(options, http_kind)?);
        self.connections.push(connection.clone());
        Ok(connection)
    }
}

async fn run_handshake(connection: &Arc<RpcConnection>, era: Era) -> HandshakeResult {
    match era {
        Era::Modern => send_discover(connection).await,
        Era::Legacy => send_initialize(connection).await,
    }
}

async fn send_discover(connection: &Arc<RpcConnection>) -> HandshakeResult {
    let version = ProtocolVersion::MODERN;
    let request = build_internal_request(method::DISCOVER, Object::new());
    let mut response = send_handshake_request(connection, version, &request).await;
    // During a rolling upgrade, one replica may reject a version that it lists as supported.
    if let Ok(reply @ Reply::Error(error)) = &response
        && reply.error_code() == Some(ErrorCode::UNSUPPORTED_VERSION)
        && contains_modern_version(
            &error.get_object("data").unwrap_or_default().get_items("supported"),
        )
    {
        response = send_handshake_request(connection, version, &request).await;
    }
    let result = classify_response(method::DISCOVER, response)?;
    if !contains_modern_version(&result.get_items("supportedVersions")) {
        let supported =
            result.get_json("supportedVersions").map_or("none".into(), |json| json.to_string());
        let cause = ErrorCause::NoModernVersion { supported };
        return Err(HandshakeError::EraRejected(UpstreamError::Unavailable(cause.into())));
    }
    Ok(UpstreamSession::new(connection.clone(), version, result))
}

async fn send_initialize(connection: &Arc<RpcConnection>) -> HandshakeResult {
    let offers_roots = connection.router.input_requests.offers_roots();
    let params = Object::new()
        .with("protocolVersion", Json::string(ProtocolVersion::LATEST_LEGACY.as_str()))
        .with("capabilities", build_client_capabilities(Era::Legacy, offers_roots))
        .with("clientInfo", IMPLEMENTATION);
    let request = Request::internal(method::INITIALIZE, params);
    let response =
        send_handshake_request(connection, ProtocolVersion::LATEST_LEGACY, &request).await;
    let result = classify_response(method::INITIALIZE, response)?;
    let version_name = result.get_str("protocolVersion").unwrap_or_default();
    let version =
        ProtocolVersion::parse(&*version_name).filter(|version| version.era() == Era::Legacy);
    let Some(version) = version else {
        let cause = ErrorCause::UnsupportedVersion { version: version_name.into_owned() };
        return Err(HandshakeError::EraRejected(UpstreamError::Unavailable(cause.into())));
    };
    connection.set_legacy_version(version);
    match connection.send_notification(method::INITIALIZED).await {
        // Some servers reject every notification and work regardless.
        Ok(()) | Err(UpstreamError::HttpStatus { .. }) => {}
        Err(error) => return Err(HandshakeError::Failed(error)),
    }
    Ok(UpstreamSession::new(connection.clone(), version, result))
}

async fn send_handshake_request(
    connection: &RpcConnection,
    version: ProtocolVersion,
    request: &Request,
) -> RequestResult {
    let events = EventQueue::default();
    connection.send_request(version, &mut OutboundRequest::internal(request, &events)).await
}

fn contains_modern_version(versions: &[Value<'_>]) -> bool {
    versions
        .iter()
        .any(|version| version.as_str().as_deref() == Some(ProtocolVersion::MODERN.as_str()))
}

fn classify_response(
    method: &'static str,
    response: RequestResult,
) -> Result<Object, HandshakeError> {
    match response {
        Ok(Reply::Result(result)) => Ok(result),
        Ok(reply) => {
            // `probe_era` recognizes an unsupported version by `ConnectionClosed`.
            let is_unsupported_version = reply.error_code() == Some(ErrorCode::UNSUPPORTED_VERSION);
            let cause = ErrorCause::from_error_reply(method, reply).into();
            Err(HandshakeError::EraRejected(if is_unsupported_version {
                UpstreamError::ConnectionClosed(cause)
            } else {
                UpstreamError::Unavailable(cause)
            }))
        }
        Err(error @ (UpstreamError::Unavailable(_) | UpstreamError::Unauthorized(_))) => {
            Err(HandshakeError::Failed(error))
        }
        Err(error) => Err(HandshakeError::EraRejected(error)),
    }
}
