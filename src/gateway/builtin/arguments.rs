//! Reads the arguments of built-in tools, and reports their errors to the model.

use crate::{
    gateway::truncation::paging::FilterTooLongError, protocol::Object, search::SearchError,
};

/// It is returned as a tool error, so that the model can correct the call.
#[derive(Debug, thiserror::Error)]
pub enum BuiltinError {
    #[error("`{name}` must be {expected}.")]
    InvalidArgument { name: &'static str, expected: &'static str },
    #[error(
        "The call was not run: `{0:.64}` is unknown here. The tool's own arguments go in the object `arguments`."
    )]
    UnknownArgument(String),
    #[error(transparent)]
    Search(#[from] SearchError),
    /// Holds the server's status.
    #[error("{0}")]
    ServerUnavailable(String),
    #[error("That handle is unknown or has expired. Copy it exactly, or call the tool again.")]
    UnknownHandle,
    #[error(transparent)]
    FilterTooLong(#[from] FilterTooLongError),
}

/// Models write an omitted argument as null or as an empty string, so both yield `None`.
pub fn get_string_argument(
    arguments: &Object,
    name: &'static str,
) -> Result<Option<String>, BuiltinError> {
    let Some(value) = arguments.get(name).filter(|value| !value.is_null()) else { return Ok(None) };
    let text =
        value.as_lossy_str().ok_or(BuiltinError::InvalidArgument { name, expected: "a string" })?;
    Ok(Some(text).filter(|text| !text.is_empty()))
}

/// Also accepts the forms `"5"` and `5.0`, which models write.
pub fn get_integer_argument(
    arguments: &Object,
    name: &'static str,
) -> Result<Option<usize>, BuiltinError> {
    let Some(value) = arguments.get_json(name).filter(|value| !value.value().is_null()) else {
        return Ok(None);
    };
    match value.to_string().trim_matches('"').trim_end_matches(".0").parse() {
        Ok(integer) => Ok(Some(integer)),
        Err(_) => Err(BuiltinError::InvalidArgument { name, expected: "a whole number, from 0" }),
    }
}
