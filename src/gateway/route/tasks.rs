//! Task ids. The client's id is the server's id, sealed together with the server and the tool that
//! created the task, so routing it needs no table.

use std::sync::Arc;

use super::lookup::find_after_startup;
use crate::{
    gateway::{
        context::CallerContext,
        registry::{Backend, View},
    },
    protocol::{ClientInfo, ErrorCode, Json, RpcError},
    storage::Purpose,
};

pub struct TaskRoute {
    pub backend: Arc<Backend>,
    pub tool_name: String,
    pub upstream_id: String,
}

pub fn seal_task_id(
    context: &CallerContext,
    server: &str,
    tool_name: &str,
    upstream_id: &str,
) -> String {
    let contents = serde_json::json!([server, tool_name, upstream_id]).to_string();
    context.sealer().seal(Purpose::Task, contents.as_bytes())
}

/// Returns the server, the tool and the server's id.
fn open_task_id(context: &CallerContext, client_id: &Json) -> Option<[String; 3]> {
    let contents = context.sealer().open(Purpose::Task, client_id.value().as_str()?.as_bytes())?;
    serde_json::from_slice(&contents).ok()
}

/// Like [`find_task`], but waits for servers that are starting.
pub async fn resolve_task(
    context: &CallerContext,
    client_id: &Json,
    client: &ClientInfo,
) -> Result<TaskRoute, RpcError> {
    client.require_tasks()?;
    let route = match open_task_id(context, client_id) {
        Some(_) => find_after_startup(context, |view| find_task(context, view, client_id)).await,
        None => None,
    };
    route.ok_or_else(|| ErrorCode::INVALID_PARAMS.with_message("Unknown task"))
}

/// A task is hidden if its tool is.
pub fn find_task(context: &CallerContext, view: &View, client_id: &Json) -> Option<TaskRoute> {
    let [server, tool_name, upstream_id] = open_task_id(context, client_id)?;
    let backend =
        view.find_backend(&server).filter(|backend| backend.catalog.allows_tool(&tool_name))?;
    Some(TaskRoute { backend: backend.clone(), tool_name, upstream_id })
}
