//! The MCP endpoint: checks and reads an HTTP request, identifies its client, and dispatches it.

use std::{ops::ControlFlow, sync::Arc};

use axum::{
    Extension,
    body::Body,
    extract::State,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode, request::Parts};

use super::{
    accept::AcceptedFormats,
    auth::authenticate_request,
    cors,
    error::HttpError,
    forward::Forwarder,
    header_validation,
    origin::check_host_and_origin,
    respond::build_response,
    session_cache::{HttpSession, SessionCache, create_session_id},
    session_requests::{handle_session_message, handle_session_request, require_owner_replica},
};
use crate::{
    blocking,
    downstream::{
        batch,
        dispatch::{IncomingRequest, dispatch_request},
        handshake,
        response_stream::ResponseStream,
    },
    gateway::{CallerContext, Gateway, QuotaGuard},
    net::{self, server::PeerInfo},
    protocol::{
        ClientInfo, Era, ErrorCode, Json, MAX_MESSAGE_BYTES, Message, Object, ParseError,
        ProtocolVersion, Request, header,
        names::{meta, method},
    },
    telemetry::{Peer, TraceHeaders},
};

/// A body of up to this size is copied, so that a long-lived request does not keep the connection's
/// 8 KiB read buffer allocated.
const MAX_COPIED_BODY_BYTES: usize = 1024;

pub struct McpEndpoint {
    pub gateway: Arc<Gateway>,
    /// `None` outside a cluster.
    pub forwarder: Option<Forwarder>,
    pub sessions: SessionCache,
    pub is_loopback_listener: bool,
}

/// An authenticated HTTP request that this replica serves.
struct RequestContext<'a> {
    context: &'a Arc<CallerContext>,
    sessions: &'a SessionCache,
    head: &'a Parts,
    peer: &'a PeerInfo,
}

struct StartedRequest {
    stream: ResponseStream,
    formats: AcceptedFormats,
    /// The value for the `Mcp-Session-Id` header of the response to `initialize`.
    new_session_id: Option<HeaderValue>,
}

/// How the sender of a request identified itself.
enum ClientIdentity {
    /// A modern request, which carries the client's information in `_meta`.
    Modern(ClientInfo),
    /// A legacy `initialize`, with the id of the session that it starts.
    NewSession(ClientInfo, HeaderValue),
    /// Any other legacy request.
    ExistingSession(Arc<HttpSession>),
}

/// Handles every request to `/mcp` or `/mcp/{profile}`.
pub async fn handle_mcp_request(
    State(endpoint): State<Arc<McpEndpoint>>,
    Extension(peer): Extension<PeerInfo>,
    request: axum::extract::Request,
) -> Result<Response, HttpError> {
    let (head, body) = request.into_parts();
    let cors_origin = check_host_and_origin(
        &head.headers,
        &endpoint.gateway.snapshot().active_config.config.listen,
        endpoint.is_loopback_listener,
    )?;
    let mut response = if head.method == Method::OPTIONS && cors_origin.is_some() {
        cors::build_preflight_response(&head.headers)
    } else {
        let result = serve_request(&endpoint, &head, body, &peer).await;
        result.unwrap_or_else(HttpError::into_response)
    };
    if let Some(origin) = cors_origin {
        cors::allow_origin(&mut response, origin);
    }
    Ok(response)
}

async fn serve_request(
    endpoint: &McpEndpoint,
    head: &Parts,
    body: Body,
    peer: &PeerInfo,
) -> Result<Response, HttpError> {
    let context = authenticate_request(&endpoint.gateway, head, peer).await?;
    let mut quota = QuotaGuard::new(context.clone());
    let (body, message) = read_message(head, body, &mut quota).await?;

    if let Some(forwarder) = &endpoint.forwarder {
        match forwarder.forward_if_remote(head, &body, message.as_ref(), peer, quota).await {
            ControlFlow::Break(response) => return Ok(response),
            ControlFlow::Continue(returned_quota) => quota = returned_quota,
        }
    }

    let sessions = &endpoint.sessions;
    let request = RequestContext { context: &context, sessions, head, peer };
    let started = match message {
        Some(Message::Request { id, method, params }) => {
            let method = method.value().as_str().unwrap_or_default();
            start_request(&request, id.clone(), &method, params)
                .map_err(|error| error.with_request_id(Some(id)))?
        }
        Some(Message::Batch(members)) => start_batch(&request, members)?,
        Some(message) => return handle_session_message(sessions, &context, head, message),
        None => return handle_session_request(sessions, head, quota),
    };

    let mut response = build_response(started.stream, quota, started.formats).await;
    if let Some(session_id) = started.new_session_id {
        response.headers_mut().insert(header::SESSION_ID, session_id);
    }
    Ok(response)
}

/// Reads and parses the body of a POST, and charges its bytes and requests to `quota`. Any other
/// HTTP method has no message, and is charged as one request.
async fn read_message(
    head: &Parts,
    mut body: Body,
    quota: &mut QuotaGuard,
) -> Result<(Bytes, Option<Message>), HttpError> {
    if head.method != Method::POST {
        quota.add_requests(1)?;
        return Ok((Bytes::new(), None));
    }
    if !header::has_content_type(&head.headers, header::JSON) {
        let message = "The Content-Type must be application/json";
        return Err(HttpError::invalid_request(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
    }
    let reserve_bytes = |total| quota.reserve_request_bytes(total).map_err(HttpError::from);
    let mut bytes = net::read_body_with_quota(&mut body, MAX_MESSAGE_BYTES, reserve_bytes).await?;
    if bytes.len() <= MAX_COPIED_BODY_BYTES {
        bytes = Bytes::copy_from_slice(&bytes);
    }
    let message = blocking::parse_message(bytes.clone())
        .await
        .map_err(|ParseError { id, error }| HttpError::from(error).with_request_id(id))?;
    match &message {
        Message::Request { id, .. } => quota
            .add_requests(1)
            .map_err(|error| HttpError::from(error).with_request_id(Some(id.clone())))?,
        Message::Batch(members) => quota.add_requests(members.len())?,
        _ => {}
    }
    Ok((bytes, Some(message)))
}

fn start_request(
    request: &RequestContext<'_>,
    id: Json,
    method: &str,
    mut params: Object,
) -> Result<StartedRequest, HttpError> {
    let RequestContext { context, head, peer, .. } = request;
    if matches!(method, method::SUBSCRIBE | method::UNSUBSCRIBE | method::SET_LEVEL) {
        require_owner_replica(context)?;
    }
    let formats = AcceptedFormats::from_headers(&head.headers)?;
    let meta = Request::take_meta(&mut params)?;
    let (client, http_session, new_session_id) =
        match identify_client(request, method, &params, &meta)? {
            ClientIdentity::Modern(client) => (client, None, None),
            ClientIdentity::NewSession(client, session_id) => (client, None, Some(session_id)),
            ClientIdentity::ExistingSession(http_session) => {
                (http_session.client.clone(), Some(http_session), None)
            }
        };

    let era = client.era();
    let incoming = IncomingRequest {
        id,
        method,
        params,
        meta,
        client,
        session: http_session.as_ref().map(|http_session| &http_session.session),
        peer: Peer::Http { address: &peer.address, port: peer.port },
        http_version: Some(head.version),
        trace: TraceHeaders::from_headers(&head.headers),
        param_headers: (era == Era::Modern)
            .then(|| header_validation::collect_param_headers(&head.headers)),
    };
    let stream = dispatch_request(context, incoming).map_err(|error| {
        let status = match (era, error.code) {
            (Era::Modern, ErrorCode::METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
            (Era::Modern, ErrorCode::INVALID_PARAMS) => StatusCode::BAD_REQUEST,
            // A legacy client would take 404 to mean that its session has expired.
            _ => StatusCode::OK,
        };
        HttpError::new(status, error)
    })?;
    Ok(StartedRequest { stream, formats, new_session_id })
}

fn identify_client(
    request: &RequestContext<'_>,
    method: &str,
    params: &Object,
    meta: &Object,
) -> Result<ClientIdentity, HttpError> {
    let headers = &request.head.headers;
    let has_meta_version = meta.contains_key(meta::VERSION);
    if method == method::INITIALIZE && !has_meta_version {
        let client = handshake::negotiate_client(params)?;
        let session_id = create_session_id(request.context, &client);
        return Ok(ClientIdentity::NewSession(client, session_id));
    }
    if has_meta_version || has_modern_version_header(headers) {
        let client = header_validation::validate_modern_request(headers, method, params, meta)?;
        return Ok(ClientIdentity::Modern(client));
    }
    Ok(ClientIdentity::ExistingSession(request.sessions.join_session(request.context, headers)?))
}

fn has_modern_version_header(headers: &HeaderMap) -> bool {
    let version = headers.get(header::PROTOCOL_VERSION);
    version.is_some_and(|version| version == ProtocolVersion::MODERN.as_str())
}

fn start_batch(
    request: &RequestContext<'_>,
    members: Vec<Result<Message, ParseError>>,
) -> Result<StartedRequest, HttpError> {
    let headers = &request.head.headers;
    let formats = AcceptedFormats::from_headers(headers)?;
    if !headers.contains_key(header::SESSION_ID) {
        return Err(batch::build_unsupported_error().into());
    }
    let http_session = request.sessions.join_session(request.context, headers)?;
    let stream = batch::start_batch(
        members,
        &http_session.client,
        &http_session.session,
        |id, method, params| {
            let started = start_request(request, id, method, params);
            started.map(|started| started.stream).map_err(HttpError::into_rpc_error)
        },
    )?;
    Ok(StartedRequest { stream, formats, new_session_id: None })
}
