//! Adapts a reply to the protocol era of the client.

use crate::{
    auth::CallerKind,
    gateway::context::CallerContext,
    protocol::{Era, ErrorCode, Json, ListKind, Object, Reply, names::method},
};

const PRIVATE: Json = Json::from_static(r#""private""#);
const COMPLETE: Json = Json::from_static(r#""complete""#);

/// Adds or removes the fields that only the modern era has. It applies to the gateway's own results too.
pub fn adapt_to_client(mut reply: Reply, context: &CallerContext, method: &str, era: Era) -> Reply {
    let Reply::Result(result) = &mut reply else { return reply };
    // A server's "public" scope does not account for the gateway's access control.
    if context.initial_caller().kind != CallerKind::Local && result.contains_key("cacheScope") {
        result.set("cacheScope", PRIVATE);
    }
    let interim_type =
        result.get("resultType").filter(|kind| kind.as_bytes() != COMPLETE.as_bytes());
    let is_cacheable = matches!(method, method::READ | method::DISCOVER)
        || ListKind::from_list_method(method).is_some();
    match (era, interim_type) {
        (Era::Modern, Some(_)) => {}
        (Era::Modern, None) => add_modern_fields(result, is_cacheable),
        (Era::Legacy, None) => remove_modern_fields(result, is_cacheable),
        (Era::Legacy, Some(kind)) => {
            let message = format!(
                "The server returned a result of type {}, which this client's protocol revision does not support. The call did not finish.",
                kind.to_json()
            );
            return match method {
                method::CALL_TOOL => Reply::tool_error(&message),
                _ => ErrorCode::INTERNAL_ERROR.with_message(message).into(),
            };
        }
    }
    reply
}

fn add_modern_fields(result: &mut Object, is_cacheable: bool) {
    result.set("resultType", COMPLETE);
    // A reload can invalidate the gateway's own results at any time, and a legacy server gives no lifetime.
    for (key, default) in [("ttlMs", Json::from_static("0")), ("cacheScope", PRIVATE)] {
        if is_cacheable && !result.contains_key(key) {
            result.set(key, default);
        }
    }
}

fn remove_modern_fields(result: &mut Object, is_cacheable: bool) {
    result.remove("resultType");
    if is_cacheable {
        result.remove("ttlMs");
        result.remove("cacheScope");
    }
}

/// The modern era has retired two error codes. Returns the code for the client, if it differs.
pub(super) fn translate_error_code(
    code: ErrorCode,
    is_resource_read: bool,
    upstream_era: Era,
    client_era: Era,
) -> Option<ErrorCode> {
    match (is_resource_read, upstream_era, client_era, code) {
        (true, _, Era::Modern, ErrorCode::RESOURCE_NOT_FOUND)
        | (false, Era::Legacy, Era::Modern, ErrorCode::RESOURCE_NOT_FOUND) => {
            Some(ErrorCode::INVALID_PARAMS)
        }
        (true, Era::Modern, Era::Legacy, ErrorCode::INVALID_PARAMS) => {
            Some(ErrorCode::RESOURCE_NOT_FOUND)
        }
        (false, Era::Legacy, Era::Modern, ErrorCode::URL_ELICITATION_REQUIRED) => {
            Some(ErrorCode::INTERNAL_ERROR)
        }
        _ => None,
    }
}
