//! Routes each kind of request that goes to a server.

use std::sync::Arc;

use super::{
    lookup::{find_after_startup, find_by_name},
    resources::{find_template_owner, resolve_resource},
    target::{Invoker, Target, TargetItem},
    tasks::resolve_task,
    wrapped::{WrappedCallError, resolve_wrapped_tool},
};
use crate::{
    catalog::{Prompt, Tool},
    gateway::{
        context::CallerContext,
        registry::{Route, View},
    },
    policy::RoutePolicy,
    protocol::{ErrorCode, Json, ListKind, Object, Reply, Request, RpcError, names::method},
    telemetry::Span,
};

pub enum RouteError {
    Protocol(RpcError),
    WrappedCall(WrappedCallError),
}

/// Finds the target of `request`, and rewrites `request` for the target's server.
pub async fn resolve_target(
    context: &CallerContext,
    invoker: Invoker,
    request: &mut Request,
    span: Option<&Span>,
) -> Result<Target, RouteError> {
    // The common case, a listed tool, needs no wait and no boxed future.
    if invoker == Invoker::Client
        && request.method == method::CALL_TOOL
        && let Some(name) = request.params.get_str("name")
        && let Some(route) = context.view().tools.get(&*name).cloned()
    {
        route.item.rewrite_request(request)?;
        return Ok(Target::for_tool(route));
    }
    if let Some(span) = span
        && !context.gateway.snapshot().is_ready
    {
        span.exclude_from_overhead();
    }
    Box::pin(resolve_by_method(context, invoker, request)).await
}

async fn resolve_by_method(
    context: &CallerContext,
    invoker: Invoker,
    request: &mut Request,
) -> Result<Target, RouteError> {
    if request.method == method::CALL_TOOL {
        return resolve_tool(context, invoker, request).await;
    }
    request.param_headers = None;
    let params = &mut request.params;
    match request.method {
        method::GET_PROMPT => Ok(Target::for_prompt(resolve_prompt(context, params).await?)),
        method::READ => {
            let client_uri = params.require_str_param("uri").map_err(RpcError::from)?.into_owned();
            let route = resolve_resource(context, &client_uri, request.client.era()).await?;
            params.set("uri", Json::string(&route.uri));
            Ok(Target::new(route.backend, TargetItem::Resource { uri: route.uri, client_uri }))
        }
        method::COMPLETE => Ok(resolve_completion(context, params).await?),
        _task_method => {
            let client_id = params.get_json("taskId").unwrap_or(Json::EMPTY_OBJECT);
            let route = resolve_task(context, &client_id, &request.client).await?;
            params.set("taskId", Json::string(&route.upstream_id));
            Ok(Target::new(
                route.backend,
                TargetItem::Task { client_id, tool_name: route.tool_name },
            ))
        }
    }
}

async fn resolve_tool(
    context: &CallerContext,
    invoker: Invoker,
    request: &mut Request,
) -> Result<Target, RouteError> {
    let name = request.params.require_str_param("name").map_err(RpcError::from)?;
    let route = if invoker == Invoker::Client {
        match find_by_name(context, ListKind::Tool, &name, |view| view.find_tool(&name).cloned())
            .await
        {
            Ok(route) => route,
            Err(unknown_tool) => build_bridge_route(&context.view(), &name).ok_or(unknown_tool)?,
        }
    } else {
        (resolve_wrapped_tool(context, invoker, &request.params).await)
            .map_err(RouteError::WrappedCall)?
    };
    let is_called_by_app = name != route.item.exposed_name;
    route.item.rewrite_request(request)?;
    let mut target = Target::for_tool(route);
    target.skip_truncation = match invoker {
        Invoker::Client => target.skip_truncation || is_called_by_app,
        Invoker::CallTool | Invoker::CallReadTool => false,
        Invoker::Script => true,
    };
    Ok(target)
}

/// `stdio --url` forwards any name, because its server may be a gateway that has unlisted tools.
fn build_bridge_route(view: &View, name: &str) -> Option<Route<Tool>> {
    let backend = view.backends.iter().find(|backend| backend.server.is_bridged)?;
    Some(Route::new(&Arc::new(Tool::new_unlisted(name)?), backend, RoutePolicy::default()))
}

/// Finds the prompt that `params.name` names, and replaces that with the server's own name.
async fn resolve_prompt(
    context: &CallerContext,
    params: &mut Object,
) -> Result<Route<Prompt>, RpcError> {
    let name = params.require_str_param("name")?;
    let find_prompt = |view: &View| view.prompts.get(&*name).cloned();
    let route = find_by_name(context, ListKind::Prompt, &name, find_prompt).await?;
    params.set("name", Json::string(&route.item.name));
    Ok(route)
}

async fn resolve_completion(
    context: &CallerContext,
    params: &mut Object,
) -> Result<Target, RpcError> {
    let code = ErrorCode::INVALID_PARAMS;
    let mut reference = params
        .get_object("ref")
        .ok_or_else(|| code.with_message("params.ref must be an object"))?;
    if let Some(key) = reference.find_ambiguous_key(&["type", "name", "uri"]) {
        return Err(RpcError::ambiguous_field(code, "params.ref", &key));
    }
    let target = match (reference.get_str("type").as_deref(), reference.get_str("uri")) {
        (Some("ref/prompt"), _) => {
            let route = resolve_prompt(context, &mut reference).await?;
            let name = route.item.name.clone();
            Target::new(route.backend, TargetItem::Completion { kind: ListKind::Prompt, name })
        }
        (Some("ref/resource"), Some(template)) => {
            let route = find_after_startup(context, |view| find_template_owner(view, &template))
                .await
                .ok_or_else(|| {
                    code.with_message(format!("Unknown resource template: {template:.200}"))
                })?;
            reference.set("uri", Json::string(&route.uri));
            Target::new(
                route.backend,
                TargetItem::Completion { kind: ListKind::Resource, name: route.uri },
            )
        }
        _ => return Err(code.with_message("params.ref must name a prompt or a resource template")),
    };
    params.set("ref", reference.to_json());
    Ok(target)
}

impl From<RpcError> for RouteError {
    fn from(error: RpcError) -> RouteError {
        RouteError::Protocol(error)
    }
}

impl From<RouteError> for Reply {
    fn from(error: RouteError) -> Reply {
        match error {
            RouteError::Protocol(error) => error.into(),
            RouteError::WrappedCall(error) => Reply::tool_error(&error.to_string()),
        }
    }
}
