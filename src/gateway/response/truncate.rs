//! Applies `max_result_tokens` to a tool's reply, and adds the tool's signature to an argument error
//! if the model has not seen the tool's schema.

use std::sync::Arc;

use tokio::task::spawn_blocking;

use crate::{
    gateway::{
        access::authorize_item,
        context::CallerContext,
        route::{Invoker, Target},
        truncation::{ResultOrigin, paging},
    },
    policy::Operation,
    protocol::{ErrorCode, Json, Object, Reply, Value},
    search::format_signature,
};

/// How much of an error's text is searched for words about arguments.
const ERROR_PREFIX_BYTES: usize = 1000;

/// `is_retry` means that the request had a `requestState`, which an invalid-params error may be about.
pub async fn truncate_and_annotate_reply(
    context: &CallerContext,
    target: &Target,
    invoker: Invoker,
    is_retry: bool,
    mut reply: Reply,
) -> Reply {
    let Some(tool) = target.tool() else { return reply };
    let format_hint = || format!("The signature is:\n{}", format_signature(tool, "-"));
    let mut needs_hint = invoker != Invoker::Client;
    if needs_hint
        && !is_retry
        && reply.error_code() == Some(ErrorCode::INVALID_PARAMS)
        && let Reply::Error(error) = &reply
    {
        let message = error.get_str("message").unwrap_or_default();
        let data = error.get_json("data").map(|data| format!(" {data}")).unwrap_or_default();
        reply = Reply::tool_error(&format!("{message}{data}\n{}", format_hint()));
        needs_hint = false;
    }
    if !target.skip_truncation && context.gateway.snapshot().active_config.truncates_results {
        let origin = ResultOrigin { server: target.server_name().into(), tool: tool.name.clone() };
        reply = Box::pin(truncate_reply(context, reply, Some(origin))).await;
    }
    if needs_hint
        && let Reply::Result(result) = &mut reply
        && is_argument_error(result)
    {
        let mut blocks: Vec<Json> =
            result.get_items("content").into_iter().map(Value::to_json).collect();
        blocks.push(Json::text_block(&format_hint()));
        result.set("content", Json::array(&blocks));
    }
    reply
}

fn is_argument_error(result: &Object) -> bool {
    if !result.is_true("isError") {
        return false;
    }
    let content = result.get("content").map_or(&[][..], Value::as_bytes);
    let prefix =
        String::from_utf8_lossy(&content[..content.len().min(ERROR_PREFIX_BYTES)]).to_lowercase();
    ["valid", "argument", "parameter", "required"].iter().any(|word| prefix.contains(word))
}

/// Truncates a result that exceeds `max_result_tokens`, and caches its complete text for `read_result`.
pub async fn truncate_reply(
    context: &CallerContext,
    reply: Reply,
    origin: Option<ResultOrigin>,
) -> Reply {
    let Some(max_tokens) = context.view().discovery.max_result_tokens else { return reply };
    let mut result = match reply {
        Reply::Result(result) if !paging::is_trivially_within_limit(&result, max_tokens) => result,
        reply => return reply,
    };
    let cache = context.gateway.truncated_results.clone();
    let sealer = context.sealer();
    let truncation = spawn_blocking(move || {
        paging::truncate_result(&mut result, max_tokens, |text| {
            cache.insert(&sealer, origin.clone(), text)
        });
        Reply::Result(result)
    });
    let fallback = |_| Reply::tool_error("The call ran, but its result could not be truncated.");
    truncation.await.unwrap_or_else(fallback)
}

/// Returns the complete text of a truncated result, unless its tool has since been hidden or blocked.
pub fn get_cached_result(context: &CallerContext, handle: &str) -> Option<Arc<str>> {
    let (origin, text) = context.gateway.truncated_results.get(&context.sealer(), handle)?;
    let Some(origin) = origin else { return Some(text) };
    let view = context.view();
    let backend = view.find_backend(&origin.server)?;
    let item = backend.describe_tool_by_name(&origin.tool);
    authorize_item(context, backend, item, Operation::ReadCachedResult, false)
        .is_allowed()
        .then_some(text)
}
