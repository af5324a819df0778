//! Routes a call that `call_tool`, `call_read_tool` or a script makes. No client has validated its
//! arguments against the tool's schema, so obvious errors are caught here.

use super::{
    arguments::find_argument_errors,
    lookup::{describe_outages, find_by_name, get_tool_search},
    target::Invoker,
};
use crate::{
    catalog::Tool,
    gateway::{
        context::CallerContext,
        registry::{Route, View},
    },
    protocol::{ListKind, Object},
    search::format_signature,
};

/// The message goes to the model, which can correct the call.
#[derive(Debug, thiserror::Error)]
pub enum WrappedCallError {
    /// Holds the message, with suggestions.
    #[error("{0}")]
    UnknownTool(String),
    #[error("{0} is in your list of tools, and can only be called directly, by that name.")]
    DirectOnly(String),
    #[error("{0} is not marked read-only, so it was not run. Use call_tool.")]
    NotReadOnly(String),
    #[error("The call was not run: {}. The signature is:\n{signature}", errors.join("; "))]
    InvalidArguments { errors: Vec<String>, signature: String },
}

pub async fn resolve_wrapped_tool(
    context: &CallerContext,
    invoker: Invoker,
    params: &Object,
) -> Result<Route<Tool>, WrappedCallError> {
    let name = params.get_str("name").unwrap_or_default();
    let find_tool = |view: &View| {
        let account_tool =
            view.aliases.get(&*name).filter(|route| route.item.account_action.is_some());
        let route = view.tools.get(&*name).or(account_tool)?;
        (!route.item.app.is_hidden_from_model).then(|| route.clone())
    };
    let Ok(route) = find_by_name(context, ListKind::Tool, &name, find_tool).await else {
        let outages = describe_outages(context, &name);
        let message = get_tool_search(context).await.format_unknown_tool(&name);
        return Err(WrappedCallError::UnknownTool(message + &outages));
    };
    if context.view().is_direct(&route) {
        return Err(WrappedCallError::DirectOnly(name.into()));
    }
    if invoker == Invoker::CallReadTool && !route.item.is_read_only {
        return Err(WrappedCallError::NotReadOnly(name.into()));
    }
    let errors = match params.get_object("arguments") {
        Some(arguments) => find_argument_errors(&route.item, &arguments),
        None => vec!["`arguments` must be an object".into()],
    };
    if !errors.is_empty() {
        let signature = format_signature(&route.item, "-");
        return Err(WrappedCallError::InvalidArguments { errors, signature });
    }
    Ok(route)
}
