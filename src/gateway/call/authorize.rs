//! The authorize stage: brings the call's target up to date, and asks the policy for a decision.

use std::sync::Arc;

use super::{
    error::{ApprovalError, CallError},
    state::Call,
};
use crate::{
    catalog::Tool,
    config::Rule,
    gateway::{
        access::authorize_target,
        context::CallerContext,
        route::{Target, TargetItem, find_when_started},
        send::SendPermission,
    },
    policy::{Denial, Operation, Verdict},
    protocol::{Json, Object, Request},
    upstream::InputCheck,
};

pub enum Access {
    Granted(SendPermission),
    NeedsApproval(Arc<Rule>),
}

pub async fn authorize_call(call: &mut Call<'_>) -> Result<Access, CallError> {
    let stamp = call.context.gateway.policy_version.capture_version();
    if !call.context.view().contains_backend(&call.target.backend) {
        Box::pin(update_target(call)).await?;
    }
    match authorize_request(call.context, &call.target, &call.request, call.state.is_approved) {
        Verdict::Allow(authorization) => {
            let may_receive_input = create_input_check(call);
            Ok(Access::Granted(SendPermission { authorization, stamp, may_receive_input }))
        }
        Verdict::Deny(denial) => Err(CallError::Denied(denial)),
        // A completion is requested for each keystroke, so the user is not asked about it.
        Verdict::Ask(rule) if call.target.is_auxiliary() => {
            Err(CallError::Denied(Denial::Rule { rule, error: None }))
        }
        Verdict::Ask(_) if call.state.has_reached_server => {
            Err(ApprovalError::RequiredAfterStart.into())
        }
        Verdict::Ask(rule) => Ok(Access::NeedsApproval(rule)),
    }
}

fn authorize_request(
    context: &CallerContext,
    target: &Target,
    request: &Request,
    is_approved: bool,
) -> Verdict {
    let params = &request.params;
    let (operation, arguments) = match target.item {
        TargetItem::Task { .. } => (Operation::AccessTask, None),
        TargetItem::Completion { .. } => {
            (Operation::Use, Some(collect_completion_arguments(params)))
        }
        _ => (Operation::Use, params.get_json("arguments")),
    };
    authorize_target(context, target, operation, arguments.as_ref().map(Json::value), is_approved)
}

/// Returns a function that authorizes the call against the configuration at the time when it is run.
fn create_input_check(call: &Call<'_>) -> InputCheck {
    let context = call.context.clone();
    let target = call.target.clone();
    let request = call.request.clone();
    let is_approved = call.state.is_approved;
    Arc::new(move || {
        let target = target.resolve_again(&context.view());
        target.is_some_and(|target| {
            authorize_request(&context, &target, &request, is_approved).is_allowed()
        })
    })
}

/// After a reload or a new listing, replaces the target's server settings, limits, rules and tool
/// definition with the current ones.
async fn update_target(call: &mut Call<'_>) -> Result<(), CallError> {
    // A server that a reload has replaced may have no catalog until it has started.
    let target = find_when_started(call.context, call.target.server_name(), |view| {
        call.target.resolve_again(view)
    })
    .await;
    let target = target.ok_or(CallError::Denied(Denial::Hidden))?;
    // Without a current definition, the tool's fixed arguments are unknown. A server may unlist a tool
    // while it runs, and `stdio --url` forwards unlisted names.
    if !target.is_listed && !call.state.has_reached_server && !target.backend.server.is_bridged {
        return Err(CallError::Denied(Denial::Hidden));
    }
    if let (Some(old), Some(new)) = (call.target.tool(), target.tool())
        && !Arc::ptr_eq(old, new)
    {
        call.request = Arc::new(rewrite_request_again(call, new)?);
    }
    call.target = target;
    Ok(())
}

/// Fails with `ArgumentsChanged` if the arguments would differ from the approved and audited ones.
fn rewrite_request_again(call: &Call<'_>, tool: &Tool) -> Result<Request, CallError> {
    let mut request = Request::clone(&call.request);
    request.param_headers = None;
    match call.client_arguments.clone() {
        Some(arguments) => request.params.set("arguments", arguments),
        None => drop(request.params.remove("arguments")),
    }
    tool.rewrite_request(&mut request)?;
    if request.params.get_json("arguments") != call.request.params.get_json("arguments") {
        return Err(CallError::ArgumentsChanged);
    }
    Ok(request)
}

/// A rule sees a completion as a request with the arguments that have been typed so far.
fn collect_completion_arguments(params: &Object) -> Json {
    let mut arguments = params
        .get_object("context")
        .and_then(|context| context.get_object("arguments"))
        .unwrap_or_default();
    let argument = params.get_object("argument").unwrap_or_default();
    if let Some((name, value)) = argument.get_str("name").zip(argument.get_json("value")) {
        arguments.insert(&name, value);
    }
    arguments.to_json()
}
