//! The entry point for every request that can reach a server.

use std::sync::Arc;

use super::{
    builtin::{call_builtin, find_builtin},
    call::run_call,
    context::CallerContext,
    response::adapt_to_client,
    route::Invoker,
};
use crate::{
    protocol::{EventQueue, Reply, Request},
    telemetry::Span,
};

/// Serves `tools/call`, `resources/read`, `prompts/get`, `completion/complete` and `tasks/*`.
/// Notifications and input requests for the client go to `events`. Dropping the future cancels the request.
pub async fn handle_request(
    context: &Arc<CallerContext>,
    request: Box<Request>,
    events: &EventQueue,
    span: &mut Option<Span>,
) -> Reply {
    let method = request.method;
    let client_era = request.client.era();
    context.gateway.blocks.wait_for_first_sync().await;
    let reply = match find_builtin(context, &request) {
        Some(builtin) => Box::pin(call_builtin(context, builtin, request, events, span)).await,
        None => run_call(context, Invoker::Client, request, events, span).await,
    };
    adapt_to_client(reply, context, method, client_era)
}
