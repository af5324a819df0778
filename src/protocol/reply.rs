//! The payload of a JSON-RPC response.

use super::{ErrorCode, Json, Object, RpcError, Value, json::ParamTypeError};

/// The `result` or the `error` object of a response.
#[derive(Debug, Clone)]
pub enum Reply {
    Result(Object),
    Error(Object),
}

/// The code and message of a `Reply::Error`. The message is the peer's unsanitized text.
#[derive(Debug, Clone, thiserror::Error)]
#[error("error {}: {message}", .code.0)]
pub struct ReplyError {
    pub code: ErrorCode,
    pub message: String,
}

impl Reply {
    /// A tool result with `isError`, whose `text` tells the model why its call failed.
    pub fn tool_error(text: &str) -> Reply {
        Reply::Result(
            Object::new()
                .with("content", Json::array([&Json::text_block(text)]))
                .with("isError", Json::TRUE),
        )
    }

    /// A tool result with one text block for each of `texts`.
    pub fn tool_text(texts: &[&str]) -> Reply {
        let blocks: Vec<Json> = texts.iter().map(|text| Json::text_block(text)).collect();
        Reply::Result(Object::new().with("content", Json::array(&blocks)))
    }

    /// Returns `None` for a result, and `INTERNAL_ERROR` for an error without an integer `code`.
    pub fn error_code(&self) -> Option<ErrorCode> {
        match self {
            Reply::Result(_) => None,
            Reply::Error(error) => Some(read_error_code(error)),
        }
    }

    /// The URL elicitations that a legacy server's error -32042 requires before a retry.
    /// Empty for any other reply.
    pub fn required_elicitations(&self) -> Vec<Object> {
        match self {
            Reply::Error(error)
                if read_error_code(error) == ErrorCode::URL_ELICITATION_REQUIRED =>
            {
                let data = error.get_object("data").unwrap_or_default();
                data.get_items("elicitations").into_iter().filter_map(Value::as_object).collect()
            }
            _ => Vec::new(),
        }
    }

    pub fn try_into_result(self) -> Result<Object, ReplyError> {
        match self {
            Reply::Result(result) => Ok(result),
            Reply::Error(error) => Err(ReplyError {
                code: read_error_code(&error),
                message: error.get_str("message").unwrap_or_default().into_owned(),
            }),
        }
    }
}

fn read_error_code(error: &Object) -> ErrorCode {
    error.get("code").and_then(Value::as_i64).map_or(ErrorCode::INTERNAL_ERROR, ErrorCode)
}

impl From<RpcError> for Reply {
    fn from(error: RpcError) -> Reply {
        let mut object = Object::new()
            .with("code", Json::number(error.code.0))
            .with("message", Json::string(&error.message));
        if let Some(data) = error.data {
            object.set("data", data);
        }
        Reply::Error(object)
    }
}

impl From<ParamTypeError<'_>> for Reply {
    fn from(error: ParamTypeError<'_>) -> Reply {
        RpcError::from(error).into()
    }
}
