//! `search_tools` and `describe_tools`.

use super::arguments::{BuiltinError, get_integer_argument, get_string_argument};
use crate::{
    gateway::{context::CallerContext, route::get_tool_search},
    protocol::{Object, Reply, Value},
};

pub async fn search_tools(
    context: &CallerContext,
    arguments: &Object,
) -> Result<Reply, BuiltinError> {
    let query = get_string_argument(arguments, "query")?.unwrap_or_default();
    let server = get_string_argument(arguments, "server")?;
    let limit = get_integer_argument(arguments, "limit")?;
    let search = get_tool_search(context).await;
    let unavailable_servers = &context.view().unavailable_servers;
    let mut text = search.find_tools(&query, server.as_deref(), limit).map_err(|error| {
        let requested = server.as_deref().unwrap_or_default();
        match unavailable_servers.iter().find(|entry| entry.server.eq_ignore_ascii_case(requested))
        {
            Some(unavailable) => BuiltinError::ServerUnavailable(unavailable.to_string()),
            None => error.into(),
        }
    })?;
    if server.is_none() && !unavailable_servers.is_empty() {
        let names: Vec<&str> = unavailable_servers.iter().map(|entry| &*entry.server).collect();
        text += &format!("\nNot running, so not searched: {}.", names.join(", "));
    }
    Ok(Reply::tool_text(&[&text]))
}

pub async fn describe_tools(
    context: &CallerContext,
    arguments: &Object,
) -> Result<Reply, BuiltinError> {
    // Models sometimes pass a single name instead of an array.
    let names = arguments.get("names").map(|names| names.as_array().unwrap_or_else(|| vec![names]));
    let names: Vec<String> = names.into_iter().flatten().filter_map(Value::as_lossy_str).collect();
    let text = get_tool_search(context).await.format_definitions(&names)?;
    Ok(Reply::tool_text(&[&text]))
}
