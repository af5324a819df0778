//! The HTTP headers of the Streamable HTTP transport.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, HeaderName, HeaderValue, header::CONTENT_TYPE};

use super::RpcError;

pub const PROTOCOL_VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub const SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");
pub const METHOD: HeaderName = HeaderName::from_static("mcp-method");
pub const NAME: HeaderName = HeaderName::from_static("mcp-name");

pub const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");
pub const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
pub const TRACESTATE: HeaderName = HeaderName::from_static("tracestate");
/// A parameter's header name is this prefix followed by its `x-mcp-header` annotation.
pub const PARAM_PREFIX: &str = "mcp-param-";

pub const JSON: &str = "application/json";
pub const EVENT_STREAM: &str = "text/event-stream";

/// The `Accept` value that the transport requires of a client's POST.
pub const ACCEPT_JSON_OR_SSE: &str = "application/json, text/event-stream";

const BASE64_PREFIX: &str = "=?base64?";
const BASE64_SUFFIX: &str = "?=";

/// Encodes text from a message body as a header value. Text that a header would alter, or that
/// looks like the Base64 form, is written as `=?base64?…?=`.
pub fn encode_value(text: &str) -> HeaderValue {
    let is_header_safe = text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && text.trim() == text
        && !(text.starts_with(BASE64_PREFIX) && text.ends_with(BASE64_SUFFIX));
    let value = if is_header_safe {
        HeaderValue::from_str(text)
    } else {
        format!("{BASE64_PREFIX}{}{BASE64_SUFFIX}", BASE64_STANDARD.encode(text)).try_into()
    };
    value.expect("printable ASCII is a valid header value")
}

/// Reverses [`encode_value`]. Returns `None` if `value` is not a valid encoding.
pub fn decode_value(value: &HeaderValue) -> Option<Cow<'_, str>> {
    let text = value.to_str().ok()?;
    match text.strip_prefix(BASE64_PREFIX).and_then(|rest| rest.strip_suffix(BASE64_SUFFIX)) {
        Some(encoded) => {
            String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok().map(Cow::Owned)
        }
        None => Some(Cow::Borrowed(text)),
    }
}

/// Checks that the header `name` occurs exactly once and satisfies `matches_body`.
pub fn require_match(
    headers: &HeaderMap,
    name: &HeaderName,
    matches_body: impl FnOnce(&HeaderValue) -> bool,
) -> Result<(), RpcError> {
    let mut values = headers.get_all(name).iter();
    let reason = match (values.next(), values.next()) {
        (None, _) => "is missing",
        (Some(_), Some(_)) => "is repeated",
        (Some(value), None) if matches_body(value) => return Ok(()),
        (Some(_), None) => "does not match the body",
    };
    Err(RpcError::header_mismatch(name, reason))
}

/// Whether the `Content-Type` is `media_type`, ignoring case and parameters such as `charset`.
pub fn has_content_type(headers: &HeaderMap, media_type: &str) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|value| {
        let actual = value.as_bytes().split(|byte| *byte == b';').next().unwrap_or_default();
        actual.trim_ascii().eq_ignore_ascii_case(media_type.as_bytes())
    })
}
