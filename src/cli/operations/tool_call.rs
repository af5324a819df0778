//! Sends one `tools/call` through a temporary gateway, on the same path as a client's request.

use std::sync::Arc;

use crate::{
    catalog::name,
    cli::support::GatewayBuilder,
    downstream::{IncomingRequest, OutgoingMessage, dispatch_request},
    gateway::{CallerContext, registry::builtin::BuiltinTool},
    protocol::{
        ClientInfo, Json, Object, Reply,
        names::{meta, method},
    },
};

/// Disables truncation, and removes the servers that cannot provide `tool_name` so that they do not start.
pub fn configure_for_call(builder: &mut GatewayBuilder, tool_name: &str) {
    // The handle of a truncated result would be useless after this process exits.
    builder.discovery_mut().max_result_tokens = None;
    let builtin_tools = BuiltinTool::list_enabled(builder.discovery_mut());
    if !builtin_tools.iter().any(|tool| tool.name() == tool_name) {
        let servers = &mut builder.config.servers;
        servers.retain(|server| name::may_have_prefix(&name::server_prefix(server), tool_name));
    }
}

/// Calls the tool and passes the parameters of each notification to `on_progress`. Input requests are
/// dropped.
pub async fn call_tool(
    context: &Arc<CallerContext>,
    tool_name: &str,
    arguments: Json,
    on_progress: impl Fn(&Object),
) -> Reply {
    let request = IncomingRequest::new(
        Json::number(1),
        method::CALL_TOOL,
        Object::new().with("name", Json::string(tool_name)).with("arguments", arguments),
        Object::new().with(meta::PROGRESS_TOKEN, Json::number(1)),
        ClientInfo::GATEWAY,
    );
    let mut responses = match dispatch_request(context, request) {
        Ok(responses) => responses,
        Err(error) => return error.into(),
    };
    loop {
        match responses.next_message().await {
            OutgoingMessage::Notification(_, params) => on_progress(&params),
            OutgoingMessage::Reply(reply) => return reply,
            OutgoingMessage::InputRequest(_) => {}
            OutgoingMessage::BatchReply(_) | OutgoingMessage::End => {
                return Reply::tool_error("The call was cancelled.");
            }
        }
    }
}
