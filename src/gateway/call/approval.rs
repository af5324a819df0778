//! Asks the user to approve a call that an `ask` rule matches.
//!
//! An approval counts only as the response to the gateway's own request, and no server sees it.

use std::{ops::ControlFlow, sync::Arc};

use super::{
    error::{ApprovalError, CallError},
    failure::{format_reason, record_rule},
    input::{APPROVAL_KEY, ask_legacy_client, build_input_required},
    state::{Call, Completion},
    suspend::{apply_approval, suspend_call},
};
use crate::{
    config::Rule,
    gateway::{response::adapt_input_request, route::TargetItem, suspended::SuspendReason},
    protocol::{
        Era, InputRequest, Json, Object,
        names::method,
        pretty::{Layout, format_json},
    },
    secret,
};

/// Each argument is shortened separately, so that a long one cannot push another out of view.
const MAX_SHOWN_CHARS: usize = 4000;
const MAX_SHOWN_NAME_CHARS: usize = 200;
const MAX_SHOWN_ARGUMENTS: usize = 100;

/// Returns `Continue` once a legacy client's user has approved. A modern client's call is suspended,
/// and its retry carries the answer.
pub async fn request_approval(
    call: &mut Call<'_>,
    rule: Arc<Rule>,
) -> Result<ControlFlow<Completion>, CallError> {
    record_rule(call, &rule);
    call.exclude_from_overhead();
    // A reload can add the rule after the limit stage. No slot is held while the user decides.
    call.permit = None;
    let params = Object::new()
        .with("message", Json::string(&format_approval_message(call, &rule)?))
        .with("requestedSchema", Json::from_static(r#"{"type":"object","properties":{}}"#));
    let (mut request, response) = InputRequest::new(method::ELICIT, params)?;
    if adapt_input_request(&mut request, &call.request.client).is_err() {
        return Err(ApprovalError::ElicitationUnsupported(rule).into());
    }
    if call.client_era() == Era::Modern {
        let reason = SuspendReason::Approval {
            input_responses: call.request.params.get_json("inputResponses"),
        };
        let interim_result = build_input_required([(APPROVAL_KEY, &request)]);
        return suspend_call(call, interim_result, reason).map(ControlFlow::Break);
    }
    let input_timeout = call.target.backend.server.input_timeout;
    let responses = ask_legacy_client(call.events, vec![(request, response)], input_timeout).await;
    let response = responses.ok().and_then(|mut responses| responses.pop());
    apply_approval(call, &response.ok_or(ApprovalError::Unanswered)?)?;
    Ok(ControlFlow::Continue(()))
}

/// Shows the arguments as they will be sent, one on each line.
fn format_approval_message(call: &Call<'_>, rule: &Rule) -> Result<String, ApprovalError> {
    let identity = secret::sanitize_excerpt(&call.target.policy_item().identity(), MAX_SHOWN_CHARS);
    let mut message = format!("Allow {identity}?{}", format_reason(rule));
    if matches!(call.target.item, TargetItem::Resource { .. }) {
        return Ok(message);
    }
    let arguments = call.request.params.get_object("arguments").unwrap_or_default();
    for (index, (name, value)) in arguments.iter().enumerate() {
        if record_limit_hit!(MAX_SHOWN_ARGUMENTS, index == MAX_SHOWN_ARGUMENTS) {
            return Err(ApprovalError::TooManyArguments);
        }
        let name = secret::sanitize_excerpt(&name, MAX_SHOWN_NAME_CHARS);
        message += &format!(
            "\n{name}: {}",
            scrub_and_truncate_middle(&format_json(value, Layout::OneLine))
        );
    }
    Ok(message)
}

/// Scrubs secrets, and keeps the start and the end of a long text.
fn scrub_and_truncate_middle(text: &str) -> String {
    let text = secret::scrub(text);
    let elided_count = text.chars().count().saturating_sub(MAX_SHOWN_CHARS);
    if elided_count == 0 {
        return text.into();
    }
    let start: String = text.chars().take(MAX_SHOWN_CHARS / 2).collect();
    let end: String = text.chars().skip(MAX_SHOWN_CHARS / 2 + elided_count).collect();
    format!("{start} […{elided_count} characters are not shown…] {end}")
}
