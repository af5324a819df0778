//! Parses one JSON-RPC message in a single scan of its bytes.

use bytes::Bytes;

use super::{
    ErrorCode, Json, Object, PartialMessage, Reply, RpcError, Value,
    json::scan::{self, MAX_DEPTH, ScanError},
};

/// The maximum number of messages in a batch.
const MAX_BATCH: usize = 1024;
const ENVELOPE_KEYS: [&str; 6] = ["jsonrpc", "id", "method", "params", "result", "error"];
const NOT_AN_OBJECT: &str = "A message must be one JSON object";

#[derive(Debug)]
pub enum Message {
    Request {
        id: Json,
        method: Json,
        params: Object,
    },
    Notification {
        method: Json,
        params: Object,
    },
    Response {
        id: Option<Json>,
        reply: Reply,
    },
    /// A batch, which revision 2025-03-26 allows. It is never empty and contains no nested batch.
    Batch(Vec<Result<Message, ParseError>>),
}

/// An invalid message: the error to respond with, and the message's id if it was readable.
#[derive(Debug)]
pub struct ParseError {
    pub id: Option<Json>,
    pub error: RpcError,
}

impl ParseError {
    pub fn invalid_request(message: &str) -> ParseError {
        ParseError { id: None, error: ErrorCode::INVALID_REQUEST.with_message(message) }
    }

    fn from_scan_error(scan_error: ScanError, text: &[u8]) -> ParseError {
        if record_limit_hit!(MAX_DEPTH, scan_error == ScanError::TooDeep) {
            let error =
                ErrorCode::INVALID_REQUEST.with_message(format!("The message is {scan_error}"));
            return ParseError { id: PartialMessage::recover(text).id, error };
        }
        let error = ErrorCode::PARSE_ERROR.with_message(format!("Parse error: {scan_error}"));
        ParseError { id: None, error }
    }
}

impl Message {
    /// Validates `text`, and in the same scan indexes the envelope and its payload: the `params`,
    /// `result` or `error` object.
    pub fn parse(text: Bytes) -> Result<Message, ParseError> {
        let mut envelope = None;
        let mut payload = None;
        let document = scan::scan_document(text.clone(), |text, source| {
            if !text.starts_with(b"{") {
                return scan::scan_value(text, 0, 0);
            }
            let envelope = envelope.insert(Object::with_source(source.clone()));
            envelope.index_fields(text, 0, 0, |key, offset| {
                let is_payload = matches!(key, b"params" | b"result" | b"error");
                if !is_payload || text.get(offset) != Some(&b'{') {
                    return scan::scan_value(text, offset, 1);
                }
                let payload = payload.insert(Object::with_source(source.clone()));
                payload.index_fields(text, offset, 1, |_, offset| scan::scan_value(text, offset, 2))
            })
        })
        .map_err(|error| ParseError::from_scan_error(error, &text))?;
        match envelope {
            Some(envelope) => Message::from_envelope(&envelope, payload)
                .map_err(|error| ParseError { id: read_id(&envelope), error }),
            None if document.starts_with(b"[") => Message::parse_batch(&document),
            None => Err(ParseError::invalid_request(NOT_AN_OBJECT)),
        }
    }

    /// `array` must be a validated JSON array.
    fn parse_batch(array: &Bytes) -> Result<Message, ParseError> {
        let mut messages = Vec::new();
        let scan_result = scan::scan_elements(array, 0, 0, |start| {
            if record_limit_hit!(MAX_BATCH, messages.len() == MAX_BATCH) {
                return Err(ScanError::Syntax(start));
            }
            let end = scan::scan_value(array, start, 1)?;
            messages.push(match array[start] {
                b'{' => Message::parse(array.slice(start..end)),
                _ => Err(ParseError::invalid_request(NOT_AN_OBJECT)),
            });
            Ok(end)
        });
        if scan_result.is_err() || messages.is_empty() {
            let message = format!("A batch must have 1 to {MAX_BATCH} messages");
            return Err(ParseError::invalid_request(&message));
        }
        Ok(Message::Batch(messages))
    }

    fn from_envelope(envelope: &Object, payload: Option<Object>) -> Result<Message, RpcError> {
        let reject = |message: &str| Err(ErrorCode::INVALID_REQUEST.with_message(message));
        if let Some(key) = envelope.find_ambiguous_key(&ENVELOPE_KEYS) {
            return Err(RpcError::ambiguous_field(ErrorCode::INVALID_REQUEST, "the message", &key));
        }
        if !envelope.get("jsonrpc").is_some_and(|version| version.equals_str("2.0")) {
            return reject(r#"A message must have "jsonrpc": "2.0""#);
        }
        // Some peers send null for the fields that do not apply.
        let [method, params, result, error] = ["method", "params", "result", "error"]
            .map(|key| envelope.get(key).filter(|value| !value.is_null()));
        let id = read_id(envelope);
        match (method, params, result, error, payload) {
            (Some(method), params, None, None, payload) => {
                if !method.is_string() {
                    return reject("The method must be a string");
                }
                if params.is_some() && payload.is_none() {
                    let message = "The params must be an object";
                    return Err(ErrorCode::INVALID_PARAMS.with_message(message));
                }
                let method = method.to_json();
                let params = payload.unwrap_or_default();
                match id {
                    Some(id) => Ok(Message::Request { id, method, params }),
                    None if envelope.contains_key("id") => {
                        reject("The id must be a string or a number")
                    }
                    None => Ok(Message::Notification { method, params }),
                }
            }
            (None, None, Some(_), None, Some(result)) => {
                Ok(Message::Response { id, reply: Reply::Result(result) })
            }
            (None, None, None, Some(_), Some(error)) => {
                Ok(Message::Response { id, reply: Reply::Error(error) })
            }
            _ => reject("A message must have a method, or one result or error that is an object"),
        }
    }
}

fn read_id(envelope: &Object) -> Option<Json> {
    envelope.get("id").filter(|id| id.is_string() || id.is_number()).map(Value::to_json)
}
