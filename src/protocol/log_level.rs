//! The severity of an MCP log message.

use super::{ErrorCode, RpcError, Value};

const LEVEL_NAMES: [&str; 8] =
    ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

/// An index into `LEVEL_NAMES`. A more severe level compares greater.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogLevel(u8);

impl LogLevel {
    pub const DEBUG: LogLevel = LogLevel(0);
    pub const INFO: LogLevel = LogLevel(1);

    /// Returns an error if `value` is absent or is not the name of a level.
    pub fn parse(value: Option<Value<'_>>) -> Result<LogLevel, RpcError> {
        let name = value.and_then(Value::as_str);
        match LEVEL_NAMES.iter().position(|level_name| name.as_deref() == Some(level_name)) {
            Some(index) => Ok(LogLevel(index as u8)),
            None => Err(ErrorCode::INVALID_PARAMS
                .with_message(format!("The log level must be one of {}", LEVEL_NAMES.join(", ")))),
        }
    }

    pub fn name(self) -> &'static str {
        LEVEL_NAMES[usize::from(self.0)]
    }
}
