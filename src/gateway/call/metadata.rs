//! Describes a request for its audit record and its span.

use super::{audit::set_span_outcome, hidden_item::find_subject, state::Call};
use crate::{
    audit::{CallMetadata, Outcome},
    auth::Caller,
    gateway::{
        context::{CallerContext, ClientOrigin},
        route::{Invoker, RouteError, Target, TargetItem},
    },
    protocol::{ListKind, Reply, Request, names::method},
    secret,
    telemetry::Span,
};

const MAX_SPAN_URI_CHARS: usize = 256;

/// Names the target in the span, and builds the audit record in memory.
pub fn prepare_record(call: &mut Call<'_>, invoker: Invoker) {
    let Call { context, target, request, .. } = &*call;
    let journal = &context.gateway.journal;
    if journal.is_enabled() && !target.is_auxiliary() {
        let caller = context.current_caller();
        let identity = target.policy_item().identity();
        let metadata = CallMetadata {
            definition_hash: target.tool().map(|tool| tool.definition_hash()),
            audit_level: target.backend.server.audit_level,
            ..build_metadata(context, invoker, request, &caller, Ok(&identity), call.span.as_ref())
        };
        call.state.recorder = Some(Box::new(journal.create_recorder(metadata)));
    } else {
        call.batch = Some(journal.group_commit.clone());
    }
    if let Some(span) = call.span {
        describe_target(span, call.request.method, &call.target);
        span.set_attribute("trunkline.caller", call.context.initial_caller().to_string());
    }
}

/// Records a request that could not be routed, and returns the reply for the client.
pub async fn record_unrouted(
    context: &CallerContext,
    invoker: Invoker,
    request: &Request,
    error: RouteError,
    span: &mut Option<Span>,
) -> Reply {
    let reply = Reply::from(error);
    let kind = match request.method {
        method::CALL_TOOL => ListKind::Tool,
        method::GET_PROMPT => ListKind::Prompt,
        method::READ => ListKind::Resource,
        _ => return reply,
    };
    let requested = request.params.get_str("name").or_else(|| request.params.get_str("uri"));
    let requested = requested.unwrap_or_default();
    let subject = find_subject(context, invoker, kind, &requested);
    let is_denied = subject.as_ref().is_some_and(|subject| subject.is_denied);
    let outcome = if is_denied { Outcome::Denied } else { Outcome::Error };
    set_span_outcome(span, outcome);
    let journal = &context.gateway.journal;
    if journal.is_enabled() {
        let caller = context.current_caller();
        let identity = subject.as_ref().map(|subject| &*subject.identity).ok_or(&*requested);
        let metadata = CallMetadata {
            audit_level: subject.as_ref().and_then(|subject| subject.server.audit_level),
            ..build_metadata(context, invoker, request, &caller, identity, span.as_ref())
        };
        journal.create_recorder(metadata).record_outcome(outcome, &reply).await;
    }
    reply
}

/// `identity` is `server/tool`, or the requested name if no server has it.
fn build_metadata<'a>(
    context: &'a CallerContext,
    invoker: Invoker,
    request: &'a Request,
    caller: &'a Caller,
    identity: Result<&'a str, &'a str>,
    span: Option<&Span>,
) -> CallMetadata<'a> {
    let origin = match &context.credential.origin {
        ClientOrigin::Http(origin) => Some(origin),
        ClientOrigin::Local => None,
    };
    let to_text = |header: &'a Option<http::HeaderValue>| header.as_ref()?.to_str().ok();
    let authorization = origin.and_then(|origin| to_text(&origin.authorization));
    CallMetadata {
        request,
        caller,
        credential: authorization
            .and_then(|header| header.get("Bearer ".len()..))
            .map(str::trim_ascii),
        address: origin.map(|origin| &*origin.address),
        forwarded_for: origin.and_then(|origin| to_text(&origin.forwarded_for)),
        profile: context.credential.profile.as_deref(),
        tool: identity,
        definition_hash: None,
        via: invoker.builtin_name(),
        trace_id: span.and_then(Span::trace_id),
        audit_level: None,
    }
}

fn describe_target(span: &mut Span, method: &str, target: &Target) {
    span.set_attribute("trunkline.server", target.server_name().to_owned());
    match &target.item {
        TargetItem::Tool(tool) => {
            span.set_target(method, &tool.exposed_name);
            span.set_attribute("trunkline.tool", target.policy_item().identity());
        }
        TargetItem::Prompt(prompt) => span.set_target(method, &prompt.exposed_name),
        TargetItem::Resource { uri, .. } => {
            span.set_attribute(
                "mcp.resource.uri",
                secret::sanitize_excerpt(uri, MAX_SPAN_URI_CHARS),
            );
        }
        TargetItem::Completion { .. } | TargetItem::Task { .. } => {}
    }
}
