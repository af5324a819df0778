//! Rewrites a server's final reply: it removes what is hidden from the caller, and replaces the
//! server's URIs, task ids and error codes with the client's.

use super::{
    era::translate_error_code,
    links::{namespace_uri_field, rewrite_links},
    resources::{filter_completion, filter_contents},
    tasks::{rewrite_task_state, seal_created_task},
};
use crate::{
    gateway::{
        context::CallerContext,
        route::{Target, TargetItem},
    },
    protocol::{Era, ErrorCode, Json, ListKind, Object, Reply, Request, RpcError},
};

pub fn rewrite_reply(
    context: &CallerContext,
    target: &Target,
    request: &Request,
    reply: Reply,
    upstream_era: Era,
    is_approved: bool,
) -> Reply {
    let client_era = request.client.era();
    let Reply::Result(mut result) = reply else {
        return rewrite_error(target, reply, upstream_era, client_era);
    };
    let backend = &*target.backend;
    match &target.item {
        TargetItem::Tool(tool) => {
            if client_era == Era::Modern {
                seal_created_task(context, backend, tool, &mut result);
            }
            tool.adapt_result(&mut result, client_era);
            rewrite_links(context, backend, &mut result);
        }
        TargetItem::Prompt(_) => {
            rewrite_links(context, backend, &mut result);
        }
        TargetItem::Resource { uri, client_uri } => {
            if !filter_contents(context, backend, &mut result, is_approved) {
                return RpcError::resource_not_found(client_uri, client_era).into();
            }
            if client_uri != uri {
                result.update_items("contents", |content| namespace_uri_field(backend, content));
            }
        }
        TargetItem::Completion { kind: ListKind::Resource, name } => {
            filter_completion(context, backend, name, &request.params, &mut result);
        }
        TargetItem::Completion { .. } => {}
        TargetItem::Task { client_id, .. } => {
            rewrite_task_state(context, backend, client_id, &mut result)
        }
    }
    Reply::Result(result)
}

fn rewrite_error(target: &Target, mut reply: Reply, upstream_era: Era, client_era: Era) -> Reply {
    let Some(code) = reply.error_code() else { return reply };
    // The gateway declares the completions capability even if this server does not have it.
    if code == ErrorCode::METHOD_NOT_FOUND && matches!(target.item, TargetItem::Completion { .. }) {
        return Reply::Result(
            Object::new().with("completion", Json::from_static(r#"{"values":[]}"#)),
        );
    }
    let client_uri = match &target.item {
        TargetItem::Resource { client_uri, .. } => Some(client_uri),
        _ => None,
    };
    if let Reply::Error(error) = &mut reply
        && let Some(code) =
            translate_error_code(code, client_uri.is_some(), upstream_era, client_era)
    {
        error.set("code", Json::number(code.0));
        if let Some(uri) = client_uri
            && !error.contains_key("data")
        {
            error.set("data", Object::new().with("uri", Json::string(uri)).to_json());
        }
    }
    reply
}
