//! JSON-RPC batches, which protocol revisions after 2025-03-26 do not allow.

use std::sync::Arc;

use super::{response_stream::ResponseStream, session::Session};
use crate::protocol::{
    ClientInfo, ErrorCode, Json, Message, Object, ParseError, ProtocolVersion, RpcError,
    names::{meta, method},
};

/// Starts every request of a batch. `start_request` receives the id, method and params of one
/// request, and starts it as if it had been sent alone.
pub fn start_batch(
    members: Vec<Result<Message, ParseError>>,
    client: &ClientInfo,
    session: &Arc<Session>,
    mut start_request: impl FnMut(Json, &str, Object) -> Result<ResponseStream, RpcError>,
) -> Result<ResponseStream, RpcError> {
    if client.version > ProtocolVersion::WITH_BATCHES {
        return Err(build_unsupported_error());
    }
    let mut started = Vec::new();
    let mut error_replies = Vec::new();
    for member in members {
        match member {
            Ok(Message::Request { id, method, params }) => {
                let method = method.value().as_str().unwrap_or_default();
                let result = check_batchable(&method, &params)
                    .and_then(|()| start_request(id.clone(), &method, params));
                match result {
                    Ok(stream) => started.push(stream),
                    Err(error) => error_replies.push((Some(id), error.into())),
                }
            }
            Ok(message) => _ = session.handle_message(message),
            Err(ParseError { id, error }) => error_replies.push((id, error.into())),
        }
    }
    Ok(ResponseStream::for_batch(session, started, error_replies))
}

fn check_batchable(method: &str, params: &Object) -> Result<(), RpcError> {
    let is_modern =
        params.get_object("_meta").is_some_and(|fields| fields.contains_key(meta::VERSION));
    if method == method::INITIALIZE || is_modern {
        return Err(
            ErrorCode::INVALID_REQUEST.with_message("This request cannot be part of a batch")
        );
    }
    Ok(())
}

pub fn build_unsupported_error() -> RpcError {
    ErrorCode::INVALID_REQUEST
        .with_message("A batch needs a session of revision 2025-03-26; send each message by itself")
}
