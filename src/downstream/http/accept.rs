//! Reads the `Accept` header.

use http::{HeaderMap, StatusCode, header::ACCEPT};

use super::error::HttpError;
use crate::protocol::header;

/// The response formats that a client accepts. At least one is true.
#[derive(Clone, Copy)]
pub struct AcceptedFormats {
    pub json: bool,
    pub event_stream: bool,
}

impl AcceptedFormats {
    pub fn from_headers(headers: &HeaderMap) -> Result<AcceptedFormats, HttpError> {
        if headers.get(ACCEPT).is_none_or(|value| value == header::ACCEPT_JSON_OR_SSE) {
            return Ok(AcceptedFormats { json: true, event_stream: true });
        }
        let formats = AcceptedFormats {
            json: accepts_any(headers, [header::JSON, "application/*", "*/*"]),
            event_stream: accepts_any(headers, [header::EVENT_STREAM, "text/*", "*/*"]),
        };
        if !formats.json && !formats.event_stream {
            let message = "The Accept header must allow application/json and text/event-stream";
            return Err(HttpError::invalid_request(StatusCode::NOT_ACCEPTABLE, message));
        }
        Ok(formats)
    }
}

/// Whether `Accept` lists one of `media_ranges`. Parameters such as `q` are ignored.
fn accepts_any(headers: &HeaderMap, media_ranges: [&str; 3]) -> bool {
    headers
        .get_all(ACCEPT)
        .into_iter()
        .flat_map(|value| value.as_bytes().split(|byte| *byte == b','))
        .map(|item| item.split(|byte| *byte == b';').next().unwrap_or_default().trim_ascii())
        .any(|listed| {
            media_ranges.iter().any(|range| listed.eq_ignore_ascii_case(range.as_bytes()))
        })
}
