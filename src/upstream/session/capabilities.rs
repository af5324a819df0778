//! The client capabilities that the gateway declares to servers.

use crate::protocol::{Era, Json, Object, Request, names::extension};

/// The capabilities are the same for every client, because a server's lists may depend on them.
/// `offers_roots` applies only to the legacy era; a modern server is always offered roots.
pub fn build_client_capabilities(era: Era, offers_roots: bool) -> Json {
    let mut capabilities = serde_json::json!({
        "elicitation": { "form": {}, "url": {} },
        "sampling": { "tools": {} },
        "extensions": { extension::APPS: { "mimeTypes": ["text/html;profile=mcp-app"] } },
    });
    if era == Era::Modern {
        capabilities["extensions"][extension::TASKS] = serde_json::json!({});
        capabilities["roots"] = serde_json::json!({});
    } else if offers_roots {
        capabilities["roots"] = serde_json::json!({ "listChanged": true });
    }
    Json::from(&capabilities)
}

/// Builds a request of the gateway's own, with the capabilities that a modern server expects in
/// every request.
pub(super) fn build_internal_request(method: &'static str, params: Object) -> Request {
    let mut request = Request::internal(method, params);
    request.client.capabilities = build_client_capabilities(Era::Modern, true);
    request
}
