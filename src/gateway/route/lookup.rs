//! Looks items up in the caller's view, waiting for servers that are still starting.

use std::sync::Arc;

use crate::{
    catalog::name::may_have_prefix,
    gateway::{
        context::CallerContext,
        registry::{UnavailableServer, View},
    },
    protocol::{ErrorCode, ListKind, RpcError},
    search::ToolSearch,
};

/// Returns the result of `find` as soon as it has one, or `None` once no server is starting.
pub async fn find_after_startup<T>(
    context: &CallerContext,
    find: impl Fn(&View) -> Option<T>,
) -> Option<T> {
    let is_starting =
        |view: &View| view.unavailable_servers.iter().any(UnavailableServer::is_starting);
    context.wait_for_view(|view| find(view).is_some() || !is_starting(view)).await;
    find(&context.view())
}

/// Like [`find_after_startup`], but waits only for `server`.
pub async fn find_when_started<T>(
    context: &CallerContext,
    server: &str,
    find: impl Fn(&View) -> Option<T>,
) -> Option<T> {
    let is_starting = |view: &View| {
        view.unavailable_servers.iter().any(|entry| entry.server == server && entry.is_starting())
    };
    context.wait_for_view(|view| find(view).is_some() || !is_starting(view)).await;
    find(&context.view())
}

/// Finds a tool or prompt by its exposed name. A client may know a name before the gateway does, so
/// a miss waits for the servers that could have the name, and refreshes their lists.
pub async fn find_by_name<T>(
    context: &CallerContext,
    kind: ListKind,
    name: &str,
    find: impl Fn(&View) -> Option<T>,
) -> Result<T, RpcError> {
    if let Some(found) = find(&context.view()) {
        return Ok(found);
    }
    let is_starting =
        |view: &View| view.find_unavailable_servers(name).any(UnavailableServer::is_starting);
    context.wait_for_view(|view| find(view).is_some() || !is_starting(view)).await;
    context.refresh_lists(kind).await;
    find(&context.view()).ok_or_else(|| {
        let outages = describe_outages(context, name);
        let message = format!("Unknown {}: {name:.200}{outages}", kind.display_name());
        ErrorCode::INVALID_PARAMS.with_message(message)
    })
}

/// Returns a line for each unavailable server that `name` could belong to.
pub fn describe_outages(context: &CallerContext, name: &str) -> String {
    let view = context.view();
    let tenant_outages = (view.backends.iter())
        .filter_map(|backend| context.tenancy.find_outage(backend))
        .filter(|server| may_have_prefix(&server.prefix, name));
    let outages = view.find_unavailable_servers(name).cloned().chain(tenant_outages);
    outages.map(|server| format!("\n{server}")).collect()
}

/// Returns the search index of the caller's tools, once their lists are current.
pub async fn get_tool_search(context: &CallerContext) -> Arc<ToolSearch> {
    context.gateway.wait_for_catalogs().await;
    context.refresh_lists(ListKind::Tool).await;
    let search = context.view().tool_search.clone();
    search.get_or_build().await
}
