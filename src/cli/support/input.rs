//! Reads stdin, and parses argument values that several commands accept.

use std::io::{self, Read};

use super::error::CliError;
use crate::{
    config::expand,
    protocol::{Json, MAX_MESSAGE_BYTES, RpcError},
};

/// Reads stdin to its end as text, without a byte order mark. The limit is `MAX_MESSAGE_BYTES`.
pub fn read_stdin() -> Result<String, CliError> {
    let mut bytes = Vec::new();
    io::stdin().take(MAX_MESSAGE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_MESSAGE_BYTES {
        return Err(CliError::Usage(RpcError::too_large().message));
    }
    let (text, _, has_invalid_bytes) = encoding_rs::UTF_8.decode(&bytes);
    if has_invalid_bytes {
        return Err(CliError::usage("the input on stdin is not UTF-8 text"));
    }
    Ok(text.into_owned())
}

/// Returns `argument`, or the contents of stdin if `argument` is `-`.
pub fn read_argument_or_stdin(argument: &str) -> Result<String, CliError> {
    if argument == "-" { read_stdin() } else { Ok(argument.to_owned()) }
}

/// Parses a tool's arguments from `argument`, which is a JSON object or `-` for stdin.
pub fn parse_tool_arguments(argument: &str) -> Result<Json, CliError> {
    let detail = match Json::parse(read_argument_or_stdin(argument)?) {
        Ok(json) if json.value().is_object() => return Ok(json),
        Ok(_) => String::new(),
        Err(error) => format!(" ({error})"),
    };
    Err(CliError::Usage(format!(
        r#"the arguments must be a JSON object, such as '{{"text":"hello"}}'{detail}"#
    )))
}

/// A clap value parser for the name of a secret.
pub fn parse_secret_name(text: &str) -> Result<String, &'static str> {
    if expand::is_secret_name(text) { Ok(text.into()) } else { Err(expand::SECRET_NAME_RULE) }
}
