//! JSON-RPC error codes, and the errors that the gateway generates.

use super::{Era, Json, MAX_MESSAGE_BYTES, Object, json::ParamTypeError};

/// The `code` of a JSON-RPC error.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ErrorCode(pub i64);

impl ErrorCode {
    pub const PARSE_ERROR: ErrorCode = ErrorCode(-32700);
    pub const INVALID_REQUEST: ErrorCode = ErrorCode(-32600);
    pub const METHOD_NOT_FOUND: ErrorCode = ErrorCode(-32601);
    pub const INVALID_PARAMS: ErrorCode = ErrorCode(-32602);
    pub const INTERNAL_ERROR: ErrorCode = ErrorCode(-32603);

    // Legacy revisions only.
    pub const RESOURCE_NOT_FOUND: ErrorCode = ErrorCode(-32002);
    pub const URL_ELICITATION_REQUIRED: ErrorCode = ErrorCode(-32042);

    // The modern revision only.
    pub const HEADER_MISMATCH: ErrorCode = ErrorCode(-32020);
    pub const MISSING_CAPABILITY: ErrorCode = ErrorCode(-32021);
    pub const UNSUPPORTED_VERSION: ErrorCode = ErrorCode(-32022);

    /// Whether only a modern server returns this code.
    pub fn is_modern(self) -> bool {
        matches!(self, Self::HEADER_MISMATCH | Self::MISSING_CAPABILITY | Self::UNSUPPORTED_VERSION)
    }

    pub fn with_message(self, message: impl Into<String>) -> RpcError {
        RpcError { code: self, message: message.into(), data: None }
    }
}

/// A JSON-RPC error that the gateway generates. A peer's error is relayed as a `Reply::Error`.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct RpcError {
    pub code: ErrorCode,
    pub message: String,
    pub data: Option<Json>,
}

impl RpcError {
    pub fn unknown_method(method: &str) -> RpcError {
        ErrorCode::METHOD_NOT_FOUND.with_message(format!("Method not found: {method:.200}"))
    }

    /// Replaces `data` with the object `{key: value}`.
    pub fn with_data(self, key: &'static str, value: Json) -> RpcError {
        RpcError { data: Some(Object::new().with(key, value).to_json()), ..self }
    }

    /// The code depends on the client's `era`.
    pub fn resource_not_found(uri: &str, era: Era) -> RpcError {
        let code = match era {
            Era::Legacy => ErrorCode::RESOURCE_NOT_FOUND,
            Era::Modern => ErrorCode::INVALID_PARAMS,
        };
        code.with_message("Resource not found").with_data("uri", Json::string(uri))
    }

    pub fn missing_capability(required: Json) -> RpcError {
        ErrorCode::MISSING_CAPABILITY
            .with_message(format!("The client has not declared a required capability: {required}"))
            .with_data("requiredCapabilities", required)
    }

    /// `reason` follows the header's name in the message, as in "is missing".
    pub fn header_mismatch(name: &http::HeaderName, reason: &str) -> RpcError {
        ErrorCode::HEADER_MISMATCH.with_message(format!("Header mismatch: {name} {reason}"))
    }

    /// Also records a hit of `MAX_MESSAGE_BYTES`.
    pub fn too_large() -> RpcError {
        record_limit_hit!(MAX_MESSAGE_BYTES);
        let limit_mib = MAX_MESSAGE_BYTES >> 20;
        ErrorCode::INVALID_REQUEST
            .with_message(format!("The message is larger than the limit of {limit_mib} MiB"))
    }

    /// The error for a `key` that `Object::find_ambiguous_key` found in the object `object_name`.
    pub fn ambiguous_field(code: ErrorCode, object_name: &str, key: &str) -> RpcError {
        code.with_message(format!(
            "The field \"{key:.200}\" of {object_name} is repeated, or differs from a known field only by case"
        ))
    }
}

impl From<ParamTypeError<'_>> for RpcError {
    fn from(error: ParamTypeError<'_>) -> RpcError {
        ErrorCode::INVALID_PARAMS.with_message(error.to_string())
    }
}
