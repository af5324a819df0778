//! The error response to a request that was rejected before it started.

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use http::{HeaderName, HeaderValue, StatusCode, header::RETRY_AFTER};

use super::body::build_json_response;
use crate::{
    gateway::QuotaError,
    net,
    protocol::{ErrorCode, Framing, Json, JsonWriter, RpcError},
};

const RETRY_AFTER_SECONDS: u32 = 5;

/// An HTTP status with a JSON-RPC error as its body. It is boxed to keep every `Result` small.
pub struct HttpError(Box<ErrorParts>);

struct ErrorParts {
    status: StatusCode,
    error: RpcError,
    request_id: Option<Json>,
    header: Option<(HeaderName, HeaderValue)>,
}

impl HttpError {
    pub fn new(status: StatusCode, error: RpcError) -> HttpError {
        HttpError(Box::new(ErrorParts { status, error, request_id: None, header: None }))
    }

    pub fn invalid_request(status: StatusCode, message: &str) -> HttpError {
        HttpError::new(status, ErrorCode::INVALID_REQUEST.with_message(message))
    }

    pub fn with_request_id(mut self, id: Option<Json>) -> HttpError {
        self.0.request_id = id;
        self
    }

    /// Sets the one additional header of the response.
    pub fn with_header(mut self, name: HeaderName, value: HeaderValue) -> HttpError {
        self.0.header = Some((name, value));
        self
    }

    pub fn into_rpc_error(self) -> RpcError {
        self.0.error
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let ErrorParts { status, error, request_id, header } = *self.0;
        let reply = JsonWriter::encode_response(Framing::Body, request_id.as_ref(), &error.into());
        let mut response = build_json_response(status, Body::new(reply));
        if let Some((name, value)) = header {
            response.headers_mut().insert(name, value);
        }
        if matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
            response.headers_mut().insert(RETRY_AFTER, RETRY_AFTER_SECONDS.into());
        }
        response
    }
}

impl From<RpcError> for HttpError {
    fn from(error: RpcError) -> HttpError {
        HttpError::new(StatusCode::BAD_REQUEST, error)
    }
}

impl From<net::BodyError> for HttpError {
    fn from(error: net::BodyError) -> HttpError {
        match error {
            net::BodyError::TooLarge(_) => {
                HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, RpcError::too_large())
            }
            error => HttpError::invalid_request(StatusCode::BAD_REQUEST, &error.to_string()),
        }
    }
}

impl From<QuotaError> for HttpError {
    fn from(error: QuotaError) -> HttpError {
        let status = match error {
            QuotaError::CallerRequests | QuotaError::CallerBytes => StatusCode::TOO_MANY_REQUESTS,
            QuotaError::GatewayBytes => StatusCode::SERVICE_UNAVAILABLE,
        };
        let message = format!("{error}. The request was not run; try again");
        HttpError::new(status, ErrorCode::INTERNAL_ERROR.with_message(message))
    }
}
