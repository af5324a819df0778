//! The errors of upstream requests and instances.
//!
//! [`UpstreamError`] says what happened to a request, which decides whether it may be sent again.
//! [`ErrorCause`] says why, which decides the message and the advice of `trunkline doctor`.

use std::{fmt, io, process::ExitStatus, sync::Arc, time::Duration};

use http::StatusCode;
use humantime::format_duration;

use super::server_log::OutputTail;
use crate::{
    net::{BodyError, SendError},
    oauth::TokenError,
    process::SpawnError,
    protocol::{MAX_MESSAGE_BYTES, Message, Reply},
    secret,
};

const MAX_MESSAGE_CHARS: usize = 4000;
const MAX_BODY_SUMMARY_CHARS: usize = 300;
/// How much of an HTTP error response's body is read.
pub(super) const MAX_ERROR_BODY_BYTES: usize = 1 << 20;

/// The server's reply to a request, or the reason that there is none.
pub(super) type RequestResult = Result<Reply, UpstreamError>;

/// Why a request got no reply. See [`UpstreamError::may_have_run`].
#[derive(Debug, Clone, thiserror::Error)]
pub enum UpstreamError {
    /// The request did not run because its connection or session had ended. It may be sent again
    /// on a new connection.
    #[error("{0}")]
    ConnectionClosed(Arc<ErrorCause>),
    /// The request did not run because the server could not be reached or had no capacity.
    #[error("{0}")]
    Unavailable(Arc<ErrorCause>),
    /// The request did not run because its headers came from an outdated tool definition.
    #[error("{0}")]
    HeaderMismatch(Arc<ErrorCause>),
    /// The request did not run, and will not until the credentials change.
    #[error("{0}")]
    Unauthorized(Arc<ErrorCause>),
    /// The request did not run because `OutboundRequest::may_send` returned false. The gateway
    /// must authorize it again before it is sent.
    #[error("{}", ErrorCause::AuthorizationExpired)]
    AuthorizationExpired,
    /// The HTTP response contained no JSON-RPC reply. `status` says whether the request may have run.
    #[error("{cause}")]
    HttpStatus { status: StatusCode, cause: Arc<ErrorCause> },
    /// The request may have run, but its reply was lost or unusable.
    #[error("{0}")]
    ConnectionLost(Arc<ErrorCause>),
    /// The request may have run, but had no reply after this long.
    #[error("{}", ErrorCause::RequestTimeout(*.0))]
    TimedOut(Duration),
}

impl UpstreamError {
    /// Wraps the gateway's own reason for not sending a request.
    pub fn from_gateway_error(
        error: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> UpstreamError {
        UpstreamError::Unavailable(ErrorCause::Gateway(error.into()).into())
    }

    /// Whether the server may have executed the request. If so, it must never be sent again.
    pub fn may_have_run(&self) -> bool {
        match self {
            UpstreamError::ConnectionClosed(_)
            | UpstreamError::Unavailable(_)
            | UpstreamError::HeaderMismatch(_)
            | UpstreamError::Unauthorized(_)
            | UpstreamError::AuthorizationExpired => false,
            UpstreamError::HttpStatus { status, .. } => {
                !status.is_client_error() && !status.is_redirection()
            }
            UpstreamError::ConnectionLost(_) | UpstreamError::TimedOut(_) => true,
        }
    }

    /// Whether a later attempt can succeed with no change of configuration or credentials.
    pub fn is_transient(&self) -> bool {
        match self {
            UpstreamError::Unauthorized(_) => false,
            UpstreamError::HttpStatus { status, .. } => {
                matches!(status.as_u16(), 408 | 409 | 429 | 500 | 502..=504)
            }
            _ => true,
        }
    }

    /// A low-cardinality label for spans and audit records.
    pub fn kind(&self) -> &'static str {
        match self {
            UpstreamError::TimedOut(_) => "timeout",
            UpstreamError::Unauthorized(_) => "unauthorized",
            UpstreamError::ConnectionClosed(_)
            | UpstreamError::Unavailable(_)
            | UpstreamError::HeaderMismatch(_)
            | UpstreamError::AuthorizationExpired => "unavailable",
            UpstreamError::HttpStatus { .. } => "http_error",
            UpstreamError::ConnectionLost(_) => "connection_lost",
        }
    }

    /// Formats the error for a model: without secrets, and stating whether a retry is safe.
    pub fn to_client_message(&self, server_name: &str) -> String {
        let cause = secret::sanitize_excerpt(&self.to_string(), MAX_MESSAGE_CHARS);
        let consequence = if self.may_have_run() {
            "The call may have run: check its effect before you repeat it."
        } else {
            "The call was not run."
        };
        format!("Server `{server_name}` failed: {}. {consequence}", cause.trim_end_matches('.'))
    }

    pub(super) fn into_cause(self) -> Arc<ErrorCause> {
        match self {
            UpstreamError::ConnectionClosed(cause)
            | UpstreamError::Unavailable(cause)
            | UpstreamError::HeaderMismatch(cause)
            | UpstreamError::Unauthorized(cause)
            | UpstreamError::HttpStatus { cause, .. }
            | UpstreamError::ConnectionLost(cause) => cause,
            UpstreamError::AuthorizationExpired => ErrorCause::AuthorizationExpired.into(),
            UpstreamError::TimedOut(elapsed) => ErrorCause::RequestTimeout(elapsed).into(),
        }
    }
}

impl From<BodyError> for UpstreamError {
    fn from(error: BodyError) -> UpstreamError {
        UpstreamError::ConnectionLost(ErrorCause::ResponseBody(error).into())
    }
}

impl From<SendError> for UpstreamError {
    fn from(error: SendError) -> UpstreamError {
        let may_have_run = error.may_have_run();
        let cause = ErrorCause::Network(error).into();
        if may_have_run {
            UpstreamError::ConnectionLost(cause)
        } else {
            UpstreamError::Unavailable(cause)
        }
    }
}

impl From<TokenError> for UpstreamError {
    fn from(error: TokenError) -> UpstreamError {
        let is_permanent = !error.is_transient();
        let cause = ErrorCause::Token(error).into();
        if is_permanent {
            UpstreamError::Unauthorized(cause)
        } else {
            UpstreamError::Unavailable(cause)
        }
    }
}

/// Why a request failed, a connection closed or an instance could not start.
///
/// A message may quote the server's output, so it must be sanitized before it is shown.
#[derive(Debug, thiserror::Error)]
pub enum ErrorCause {
    // Child processes.
    #[error("cannot create the instance directory: {0}")]
    CreateDirectory(io::Error),
    #[error(transparent)]
    Spawn(SpawnError),
    #[error("the process exited{}{output}", format_exit_status(*status))]
    ProcessExited { status: Option<ExitStatus>, output: OutputTail },
    #[error("the process closed its {pipe}{output}")]
    PipeClosed { pipe: &'static str, output: OutputTail },
    #[error("the process is no longer running")]
    ProcessNotRunning,

    // HTTP.
    #[error(transparent)]
    Network(SendError),
    #[error(transparent)]
    ResponseBody(BodyError),
    #[error(transparent)]
    Token(TokenError),
    /// HTTP 401 from a server for which an OAuth login is possible.
    #[error("{response}; {hint}")]
    LoginRequired { response: Box<ErrorCause>, hint: String },
    /// HTTP 401 or 403 for a request whose credentials, if any, came from the configuration.
    #[error(
        "{response}; check the server's `headers`, or set its `oauth.grant` to use OAuth for callers other than `local`"
    )]
    CredentialsRejected { status: StatusCode, response: Box<ErrorCause> },
    #[error("the server responded with HTTP {status}{body}")]
    HttpStatus { status: StatusCode, body: BodySummary },
    #[error("the server responded with {status} but no MCP reply{body}")]
    MissingReply { status: StatusCode, body: BodySummary },
    #[error("the server responded to a GET with HTTP {status} and no event stream")]
    NoEventStream { status: StatusCode },
    #[error("the server uses the older HTTP+SSE transport")]
    LegacySseTransport,
    #[error(
        "the server responded with {status} to {location:.200}; only 307 and 308 within the origin are followed, so correct its `url`"
    )]
    UnsupportedRedirect { status: StatusCode, location: String },
    #[error("the server redirected the request more than {limit} times")]
    TooManyRedirects { limit: usize },
    #[error("the server's message endpoint, {location:.200}, is outside the origin of its `url`")]
    CrossOriginEndpoint { location: String },
    #[error("the server's event stream ended")]
    EventStreamEnded,
    #[error("the server ended the response stream without a reply")]
    ResponseStreamEnded,
    #[error("the server no longer recognizes the session id")]
    SessionExpired,
    #[error("the OAuth login changed, and the session belongs to the previous login")]
    LoginChanged,
    #[error("the OAuth login has ended")]
    LoggedOut,

    // JSON-RPC and MCP.
    #[error("the server responded to `{method}` with {error}")]
    ErrorResponse { method: &'static str, error: String },
    #[error("the server sent a message that is larger than the limit of {} MiB", MAX_MESSAGE_BYTES >> 20)]
    MessageTooLarge,
    #[error("the server sent a message that cannot be parsed ({0})")]
    MalformedMessage(String),
    #[error("the server supports no modern protocol version (`supportedVersions`: {supported})")]
    NoModernVersion { supported: String },
    #[error("the server chose the protocol version \"{version}\", which is not supported")]
    UnsupportedVersion { version: String },
    #[error("the server has just changed to an older protocol version; try again")]
    EraChanged,
    #[error("the response to `{method}` has no `{field}` array")]
    MissingListField { method: &'static str, field: &'static str },
    #[error("the server ended the subscription")]
    SubscriptionEnded,

    // Timeouts and limits.
    #[error("the request timed out after {}", format_duration(*.0))]
    RequestTimeout(Duration),
    #[error("the handshake timed out after the `start_timeout` of {}{output}", format_duration(*timeout))]
    StartTimeout { timeout: Duration, output: OutputTail },
    #[error("`{method}` timed out after the `start_timeout` of {}", format_duration(*timeout))]
    ListTimeout { method: &'static str, timeout: Duration },
    #[error("the server already has {limit} calls in flight (`MAX_IN_FLIGHT`)")]
    TooManyRequests { limit: usize },
    #[error("the server already has {limit} subscriptions (`MAX_TOPICS`)")]
    TooManySubscriptions { limit: usize },
    #[error(
        "no idle instance is available to this caller (`max_instances` = {max_instances}); try again later"
    )]
    NoIdleInstance { max_instances: usize },

    // Decisions of the gateway.
    #[error("the configuration changed while the request was waiting to be sent")]
    AuthorizationExpired,
    #[error("the gateway is restarting the server")]
    Restarting,
    #[error("the gateway has stopped the server")]
    Stopped,
    #[error("{0}")]
    Gateway(Box<dyn std::error::Error + Send + Sync>),

    // Context around another cause.
    #[error("the server could not be started: {0}")]
    StartFailed(Arc<ErrorCause>),
    #[error("the server's tools cannot be compared with gateway.lock: {0}")]
    ToolListUnavailable(Arc<ErrorCause>),
}

impl ErrorCause {
    /// Describes `reply`, which is a JSON-RPC error in response to `method`.
    pub(super) fn from_error_reply(method: &'static str, reply: Reply) -> ErrorCause {
        ErrorCause::ErrorResponse { method, error: format_error_reply(reply) }
    }

    fn root_cause(&self) -> &ErrorCause {
        match self {
            ErrorCause::StartFailed(cause) | ErrorCause::ToolListUnavailable(cause) => {
                cause.root_cause()
            }
            cause => cause,
        }
    }
}

fn format_exit_status(status: Option<ExitStatus>) -> String {
    status.map(|status| format!(" ({status})")).unwrap_or_default()
}

/// Formats the code and message of a JSON-RPC error. A successful `reply` gives an empty string.
pub(super) fn format_error_reply(reply: Reply) -> String {
    reply.try_into_result().err().map(|error| error.to_string()).unwrap_or_default()
}

/// A sanitized excerpt of an HTTP body, displayed in parentheses after the status.
#[derive(Debug)]
pub struct BodySummary(String);

impl BodySummary {
    pub(super) fn from_body(body: &bytes::Bytes) -> BodySummary {
        if let Ok(Message::Response { reply: reply @ Reply::Error(_), .. }) =
            Message::parse(body.clone())
        {
            return BodySummary::from_error_reply(reply);
        }
        let text = String::from_utf8_lossy(&body[..body.len().min(MAX_ERROR_BODY_BYTES)]);
        BodySummary(match text.trim() {
            text if text.starts_with('<') => "an HTML page".into(),
            text => secret::sanitize_excerpt(text, MAX_BODY_SUMMARY_CHARS),
        })
    }

    pub(super) fn from_error_reply(reply: Reply) -> BodySummary {
        BodySummary(secret::sanitize_excerpt(&format_error_reply(reply), MAX_BODY_SUMMARY_CHARS))
    }
}

impl fmt::Display for BodySummary {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() { Ok(()) } else { write!(formatter, " ({})", self.0) }
    }
}

/// Why an instance failed to start or to list its tools. It displays without secrets.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct InstanceError {
    cause: Arc<ErrorCause>,
    message: Arc<str>,
}

impl InstanceError {
    pub(super) fn new(cause: Arc<ErrorCause>) -> InstanceError {
        let message = secret::sanitize_excerpt(&cause.to_string(), MAX_MESSAGE_CHARS).into();
        InstanceError { cause, message }
    }

    /// The innermost cause, without wrappers such as [`ErrorCause::StartFailed`].
    pub fn cause(&self) -> &ErrorCause {
        self.cause.root_cause()
    }

    pub fn message(&self) -> &Arc<str> {
        &self.message
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_status_error(code: u16) -> UpstreamError {
        let status = StatusCode::from_u16(code).unwrap();
        UpstreamError::HttpStatus { status, cause: ErrorCause::NoEventStream { status }.into() }
    }

    #[test]
    fn only_redirects_and_client_errors_prove_that_a_request_did_not_run() {
        let may_have_run =
            [200, 302, 404, 429, 500, 503].map(|code| build_status_error(code).may_have_run());
        assert_eq!(may_have_run, [true, false, false, false, true, true]);
    }

    #[test]
    fn instance_error_exposes_the_cause_of_a_failed_start() {
        let cause = ErrorCause::StartFailed(ErrorCause::LegacySseTransport.into());
        assert!(matches!(InstanceError::new(cause.into()).cause(), ErrorCause::LegacySseTransport));
    }
}
