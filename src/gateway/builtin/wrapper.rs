//! `call_tool` and `call_read_tool`.

use std::sync::Arc;

use super::arguments::BuiltinError;
use crate::{
    gateway::{call::run_call, context::CallerContext, route::Invoker},
    protocol::{EventQueue, Json, Object, Reply, Request},
    telemetry::Span,
};

pub async fn call_wrapped_tool(
    context: &Arc<CallerContext>,
    invoker: Invoker,
    arguments: &Object,
    mut request: Box<Request>,
    events: &EventQueue,
    span: &mut Option<Span>,
) -> Result<Reply, BuiltinError> {
    // A misplaced argument is rejected, because the tool might otherwise run with its defaults.
    if let Some((key, _)) =
        arguments.iter().find(|(key, _)| !matches!(&**key, "name" | "arguments"))
    {
        return Err(BuiltinError::UnknownArgument(key.into()));
    }
    let name = arguments.get_str("name").ok_or(BuiltinError::InvalidArgument {
        name: "name",
        expected: "the name of a tool that search_tools found",
    })?;
    set_inner_call(&mut request, &name, arguments.get_json("arguments"));
    Ok(run_call(context, invoker, request, events, span).await)
}

/// Turns `request` into a call of the tool `name`. It keeps its `inputResponses` and `requestState`.
pub fn set_inner_call(request: &mut Request, name: &str, arguments: Option<Json>) {
    // Models sometimes write the object as a JSON string.
    let parse_string =
        |arguments: &Json| Json::parse(arguments.value().as_str()?.into_owned()).ok();
    let arguments = arguments
        .map(|arguments| parse_string(&arguments).unwrap_or(arguments))
        .filter(|arguments| !arguments.value().is_null());
    request.params.set("name", Json::string(name));
    request.params.set("arguments", arguments.unwrap_or(Json::EMPTY_OBJECT));
    request.param_headers = None;
}
