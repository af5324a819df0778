//! Recognizes a call of a built-in tool, and runs its handler.

use std::sync::Arc;

use super::{
    read_result::read_result,
    run_script::run_script,
    search::{describe_tools, search_tools},
    wrapper::call_wrapped_tool,
};
use crate::{
    gateway::{context::CallerContext, registry::builtin::BuiltinTool, route::Invoker},
    protocol::{ErrorCode, EventQueue, Reply, Request, RpcError, names::method},
    telemetry::Span,
};

pub fn find_builtin(context: &CallerContext, request: &Request) -> Option<BuiltinTool> {
    if request.method != method::CALL_TOOL {
        return None;
    }
    let name = request.params.get_str("name")?;
    let builtin = BuiltinTool::ALL.into_iter().find(|builtin| builtin.name() == name)?;
    context.view().builtin_tools.contains(&builtin).then_some(builtin)
}

pub async fn call_builtin(
    context: &Arc<CallerContext>,
    builtin: BuiltinTool,
    request: Box<Request>,
    events: &EventQueue,
    span: &mut Option<Span>,
) -> Reply {
    if let Some(span) = span {
        span.set_target(request.method, builtin.name());
    }
    let arguments = match request.arguments() {
        Ok(arguments) => arguments,
        Err(error) => return error.into(),
    };
    if let Some(key) = arguments.find_ambiguous_key(&["name", "arguments"]) {
        return RpcError::ambiguous_field(ErrorCode::INVALID_PARAMS, "params.arguments", &key)
            .into();
    }
    let result = match builtin {
        BuiltinTool::Search => search_tools(context, &arguments).await,
        BuiltinTool::Describe => describe_tools(context, &arguments).await,
        BuiltinTool::Call => {
            call_wrapped_tool(context, Invoker::CallTool, &arguments, request, events, span).await
        }
        BuiltinTool::CallRead => {
            call_wrapped_tool(context, Invoker::CallReadTool, &arguments, request, events, span)
                .await
        }
        BuiltinTool::ReadResult => read_result(context, &arguments).await,
        BuiltinTool::Script => {
            run_script(context, &arguments, request, events, span.as_ref()).await
        }
    };
    result.unwrap_or_else(|error| Reply::tool_error(&error.to_string()))
}
