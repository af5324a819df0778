//! The `initialize` and `server/discover` handshakes.

use crate::{
    gateway::CallerContext,
    protocol::{
        ClientInfo, Era, IMPLEMENTATION, Json, Object, ProtocolVersion, RpcError, names::extension,
    },
};

/// A legacy client's capabilities are stored in its session id, so a larger capability is omitted.
const MAX_CAPABILITY_BYTES: usize = 256;
const RETAINED_CAPABILITIES: [&str; 5] =
    ["elicitation", "sampling", "roots", "extensions", "experimental"];

/// Reads the `params` of a legacy client's `initialize`, and selects the protocol version.
pub fn negotiate_client(params: &Object) -> Result<ClientInfo, RpcError> {
    let requested = ProtocolVersion::parse(&*params.require_str_param("protocolVersion")?);
    let info = params.get_json("clientInfo").filter(|info| info.value().is_object());
    Ok(ClientInfo {
        version: requested
            .filter(|version| version.era() == Era::Legacy)
            .unwrap_or(ProtocolVersion::LATEST_LEGACY),
        capabilities: filter_capabilities(params.get_object("capabilities").unwrap_or_default()),
        info: info.map(|info| info.deep_copy()),
    })
}

fn filter_capabilities(mut declared: Object) -> Json {
    // The gateway offers no tasks to a legacy client, so no upstream may be allowed to create one.
    if let Some(mut extensions) = declared.get_object("extensions") {
        extensions.remove(extension::TASKS);
        declared.set("extensions", extensions.to_json());
    }
    let mut retained = Object::new();
    for key in RETAINED_CAPABILITIES {
        if let Some(value) = declared.get_json(key)
            && value.value().is_object()
            && !record_limit_hit!(
                MAX_CAPABILITY_BYTES,
                value.as_bytes().len() > MAX_CAPABILITY_BYTES
            )
        {
            retained.set(key, value);
        }
    }
    retained.to_json()
}

/// Builds the result of `initialize` or `server/discover`. It declares every capability, because a
/// reload can add a server that has it.
pub async fn build_handshake_result(context: &CallerContext, client: &ClientInfo) -> Object {
    context.gateway.wait_for_instructions().await;
    let mut capabilities = serde_json::json!({
        "tools": { "listChanged": true },
        "prompts": { "listChanged": true },
        "resources": { "listChanged": true, "subscribe": true },
        "completions": {},
        "logging": {},
        "extensions": { extension::APPS: {} },
    });
    let mut result = match client.era() {
        Era::Legacy => Object::new()
            .with("protocolVersion", Json::string(client.version.as_str()))
            .with("serverInfo", IMPLEMENTATION),
        Era::Modern => {
            capabilities["extensions"][extension::TASKS] = serde_json::json!({});
            Object::new().with("supportedVersions", ProtocolVersion::all_as_json())
        }
    };
    result.set("capabilities", Json::from(&capabilities));
    if let Some(instructions) = &context.view().instructions {
        result.set("instructions", instructions.clone());
    }
    result
}
