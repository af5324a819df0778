//! Replaces a server's task ids with the sealed ids that clients use.

use super::links::{rewrite_links, update_nested_object};
use crate::{
    catalog::Tool,
    gateway::{context::CallerContext, registry::Backend, route::tasks::seal_task_id},
    protocol::{Json, Object},
};

/// Seals the id in a tool result that creates a task.
pub fn seal_created_task(
    context: &CallerContext,
    backend: &Backend,
    tool: &Tool,
    result: &mut Object,
) {
    if result.get("resultType").is_some_and(|kind| kind.equals_str("task"))
        && let Some(upstream_id) = result.get_str("taskId")
    {
        let client_id = seal_task_id(context, &backend.server.name, &tool.name, &upstream_id);
        result.set("taskId", Json::string(&client_id));
    }
}

/// Rewrites a task's state, from a reply or a notification.
pub fn rewrite_task_state(
    context: &CallerContext,
    backend: &Backend,
    client_id: &Json,
    state: &mut Object,
) {
    if state.contains_key("taskId") {
        state.set("taskId", client_id.clone());
    }
    update_nested_object(state, "result", |result| rewrite_links(context, backend, result));
}
