//! The error replies that a client gets if the replica that serves its requests is lost.

use std::fmt::Display;

use axum::{body::Body, response::Response};
use http::StatusCode;

use crate::{
    downstream::http::body::build_json_response,
    protocol::{
        EncodedMessage, ErrorCode, Framing, Json, JsonWriter, Message, Reply, names::method,
    },
};

/// The JSON-RPC requests in one forwarded HTTP request.
pub struct PendingRequests {
    requests: Vec<PendingRequest>,
    is_batch: bool,
    /// The response never ends by itself: it is a standalone stream or a `subscriptions/listen`.
    pub is_long_lived: bool,
}

struct PendingRequest {
    id: Json,
    is_tool_call: bool,
}

impl PendingRequests {
    /// `message` is `None` for a GET or a DELETE.
    pub fn from_message(message: Option<&Message>) -> PendingRequests {
        let (members, is_batch) = match message {
            Some(Message::Batch(members)) => (Vec::from_iter(members.iter().flatten()), true),
            single => (Vec::from_iter(single), false),
        };
        let mut pending =
            PendingRequests { requests: Vec::new(), is_batch, is_long_lived: message.is_none() };
        for member in members {
            if let Message::Request { id, method, .. } = member {
                let method = method.value().as_str().unwrap_or_default();
                let is_tool_call = method == method::CALL_TOOL;
                pending.requests.push(PendingRequest { id: id.deep_copy(), is_tool_call });
                pending.is_long_lived |= method == method::LISTEN;
            }
        }
        pending
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    /// For a client that has received no part of the replica's response.
    pub fn build_error_response(&self, cause: &dyn Display) -> Response {
        let status = if self.is_empty() { StatusCode::BAD_GATEWAY } else { StatusCode::OK };
        build_json_response(status, Body::new(self.encode_error_replies(Framing::Body, cause)))
    }

    pub fn encode_error_replies(&self, framing: Framing, cause: &dyn Display) -> EncodedMessage {
        let text = format!(
            "The replica that had this request is gone ({cause}). \
             The call may have run: check its effect before you repeat it."
        );
        let replies: Vec<_> = self
            .requests
            .iter()
            .map(|request| {
                (Some(request.id.clone()), build_error_reply(&text, request.is_tool_call))
            })
            .collect();
        match &replies[..] {
            [] => JsonWriter::encode_response(framing, None, &build_error_reply(&text, false)),
            [(id, reply)] if !self.is_batch => {
                JsonWriter::encode_response(framing, id.as_ref(), reply)
            }
            replies => JsonWriter::encode_batch_response(framing, replies),
        }
    }
}

/// A tool call gets a tool error, which the model can read. Any other request gets a JSON-RPC error.
fn build_error_reply(text: &str, is_tool_call: bool) -> Reply {
    if is_tool_call && let Reply::Result(result) = Reply::tool_error(text) {
        return Reply::Result(result.with("resultType", Json::string("complete")));
    }
    ErrorCode::INTERNAL_ERROR.with_message(text).into()
}
