//! `run_script`: runs a model's JavaScript, and serves the tool calls that it makes.

use std::sync::Arc;

use super::{arguments::BuiltinError, script, wrapper::set_inner_call};
use crate::{
    gateway::{call::run_call, context::CallerContext, response::truncate_reply, route::Invoker},
    protocol::{Era, EventQueue, Json, Object, Reply, Request, names::meta},
    telemetry::Span,
};

pub async fn run_script(
    context: &Arc<CallerContext>,
    arguments: &Object,
    mut request: Box<Request>,
    events: &EventQueue,
    span: Option<&Span>,
) -> Result<Reply, BuiltinError> {
    let code = (arguments.get_json("code").filter(|code| code.value().is_string())).ok_or(
        BuiltinError::InvalidArgument { name: "code", expected: "a string of JavaScript" },
    )?;
    request.params = Object::new();
    request.meta.remove(meta::PROGRESS_TOKEN);
    // Asking a modern client for input ends its request, which would end the script.
    if request.client.era() == Era::Modern {
        request.client.capabilities = Json::EMPTY_OBJECT;
    }
    let template = &request;
    let call_tool = |name: String, arguments| async move {
        let mut request = template.clone();
        set_inner_call(&mut request, &name, arguments);
        let mut span = span.map(|span| span.start_internal_span(request.method));
        let mut reply = run_call(context, Invoker::Script, request, events, &mut span).await;
        if let Reply::Result(result) = &reply
            && result.get_str("resultType").is_some_and(|kind| kind != "complete")
        {
            reply = Reply::tool_error(&format!(
                "{name} needs input that a script cannot give. Call it by itself."
            ));
        }
        if let Some(span) = span {
            span.finish(&reply);
        }
        reply
    };
    let reply = script::run_script(code, call_tool).await;
    Ok(truncate_reply(context, reply, None).await)
}
