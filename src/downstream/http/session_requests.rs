//! The HTTP requests of a legacy session that carry no JSON-RPC request: notifications, input
//! responses, GET and DELETE.

use axum::response::{IntoResponse, Response};
use http::{HeaderValue, Method, StatusCode, header::ALLOW, request::Parts};

use super::{
    accept::AcceptedFormats,
    error::HttpError,
    respond::build_standalone_response,
    session_cache::{HttpSession, SessionCache},
};
use crate::{
    downstream::standalone_stream::open_standalone_stream,
    gateway::{CallerContext, Gateway, QuotaGuard},
    protocol::{ErrorCode, Message, header},
    telemetry::Peer,
};

/// Handles a notification or a response. Outside a session it has no effect.
pub fn handle_session_message(
    sessions: &SessionCache,
    context: &CallerContext,
    head: &Parts,
    message: Message,
) -> Result<Response, HttpError> {
    if head.headers.contains_key(header::SESSION_ID) {
        let found = sessions.join_session(context, &head.headers)?;
        if !found.session.handle_message(message) {
            // The request that the message refers to may be running on the owner replica.
            require_owner_replica(context)?;
        }
    }
    Ok(StatusCode::ACCEPTED.into_response())
}

/// Handles any HTTP method but POST: GET opens the standalone stream, and DELETE ends the session.
pub fn handle_session_request(
    sessions: &SessionCache,
    head: &Parts,
    quota: QuotaGuard,
) -> Result<Response, HttpError> {
    let Parts { method, headers, .. } = head;
    if !matches!(*method, Method::GET | Method::DELETE) || !headers.contains_key(header::SESSION_ID)
    {
        let message = "Send MCP messages by POST. GET and DELETE are for sessions";
        return Err(HttpError::invalid_request(StatusCode::METHOD_NOT_ALLOWED, message)
            .with_header(ALLOW, HeaderValue::from_static("POST, GET, DELETE")));
    }
    let context = &quota.context;
    let found = sessions.join_session(context, headers)?;
    require_owner_replica(context)?;
    if method == Method::DELETE {
        delete_session(&context.gateway, &found);
        return Ok(StatusCode::OK.into_response());
    }
    if !AcceptedFormats::from_headers(headers)?.event_stream {
        let message = "A GET must accept text/event-stream";
        return Err(HttpError::invalid_request(StatusCode::NOT_ACCEPTABLE, message));
    }
    let stream = open_standalone_stream(context, &found.session, found.client.clone());
    Ok(build_standalone_response(stream, quota))
}

fn delete_session(gateway: &Gateway, http_session: &HttpSession) {
    let HttpSession { session, tenant, client, opened_at, .. } = http_session;
    session.close();
    gateway.release_tenant(tenant);
    if let Some(metrics) = &gateway.snapshot().active_config.metrics {
        let peer = Peer::Http { address: "", port: 0 };
        metrics.record_session_duration(None, peer, Some(client.version), opened_at.elapsed());
    }
}

/// Fails if the request could not be forwarded to the session's owner replica. On any other replica
/// it would appear to succeed and have no effect.
pub fn require_owner_replica(context: &CallerContext) -> Result<(), HttpError> {
    let Some(cause) = context.owner_replica_error.get() else { return Ok(()) };
    let message = format!(
        "The replica that owns this session is unavailable: {cause}. Retry in a few seconds"
    );
    let error = ErrorCode::INTERNAL_ERROR.with_message(message);
    Err(HttpError::new(StatusCode::SERVICE_UNAVAILABLE, error))
}
