//! Converts a [`CallError`] to the client's reply and the audit outcome. Each message says whether the
//! call may have run, so that a model knows whether it can repeat it.

use super::{
    account::create_connect_url,
    error::{ApprovalError, CallError, InputError},
    input::MAX_ROUNDS,
    state::Call,
};
use crate::{
    audit::Outcome,
    config::Rule,
    gateway::route::TargetItem,
    policy::Denial,
    protocol::{ErrorCode, Reply},
    upstream::UpstreamError,
};

/// Also adds the cause to the call's audit record and span.
pub fn report_failure(call: &mut Call<'_>, error: CallError) -> (Reply, Outcome) {
    let (message, outcome) = match error {
        CallError::Protocol(error) | CallError::Denied(Denial::InvalidArguments(error)) => {
            return (error.into(), Outcome::Error);
        }
        // The client has seen nothing of this call, so the item must look unknown.
        CallError::Denied(Denial::Hidden)
            if !call.state.is_approved && !call.state.has_reached_server =>
        {
            let kind = call.target.policy_item().kind.display_name();
            let message = format!("Unknown {kind}: {}", get_client_name(call));
            return (ErrorCode::INVALID_PARAMS.with_message(message).into(), Outcome::Denied);
        }
        CallError::Denied(Denial::Rule { .. }) if call.target.is_auxiliary() => {
            let message = "A rule of the gateway's policy denies this completion";
            return (ErrorCode::INVALID_PARAMS.with_message(message).into(), Outcome::Denied);
        }
        CallError::Denied(Denial::Hidden) => {
            let reason = format!("{} is no longer available.", get_client_name(call));
            deny_call(call, &reason)
        }
        CallError::Denied(Denial::Blocked(message)) => {
            call.set_audit_field("rule", "block");
            call.set_audit_field("reason", &message);
            deny_call(call, &message)
        }
        CallError::Denied(Denial::Rule { rule, error }) => {
            record_rule(call, &rule);
            let cause =
                error.map(|error| format!(" A rule cannot be evaluated for this call: {error}."));
            let details = cause.unwrap_or_default() + &format_reason(&rule);
            deny_call(call, &format!("Denied by the gateway's policy.{details}"))
        }
        CallError::ArgumentsChanged => {
            deny_call(call, "A configuration change has altered this tool's fixed arguments.")
        }
        CallError::NotApproved(error) => {
            let reason = describe_approval_error(call, &error);
            deny_call(call, &reason)
        }
        CallError::Limited(error) => {
            call.set_span_flag("trunkline.limited");
            (error.to_client_message(get_client_name(call)), Outcome::Limited)
        }
        CallError::JournalUnavailable(error) => {
            call.set_audit_field("failure", "unrecorded");
            let message = format!(
                "The gateway cannot write its audit journal ({error}), so the call was not run. Calls work again as soon as it can."
            );
            (message, Outcome::Error)
        }
        CallError::Upstream(error) => describe_upstream_error(call, &error),
        CallError::Input(error) => describe_input_error(call, &error),
    };
    // Only a tool result can carry an error that the model reads.
    let reply = match call.target.item {
        TargetItem::Tool(_) => Reply::tool_error(&message),
        _ => ErrorCode::INTERNAL_ERROR.with_message(message).into(),
    };
    (reply, outcome)
}

fn deny_call(call: &mut Call<'_>, reason: &str) -> (String, Outcome) {
    call.set_span_flag("trunkline.denied");
    let consequence = if call.state.has_reached_server {
        "The call was stopped, and may have run in part."
    } else {
        "The call was not run."
    };
    (format!("{reason} {consequence}"), Outcome::Denied)
}

fn describe_approval_error(call: &mut Call<'_>, error: &ApprovalError) -> String {
    let (approval, reason) = match error {
        ApprovalError::RequiredAfterStart => {
            return "A new rule needs the user's approval for this call, which had already started.".into();
        }
        ApprovalError::Declined => (
            "declined",
            "The user declined to approve this call, so do not try it again unless they ask."
                .into(),
        ),
        ApprovalError::Unanswered => {
            ("unanswered", "This call needs the user's approval, and there was no answer.".into())
        }
        ApprovalError::TooManyArguments => (
            "unavailable",
            "This call needs the user's approval, and has too many arguments to show.".into(),
        ),
        ApprovalError::ElicitationUnsupported(rule) => (
            "unavailable",
            format!(
                "Denied: this call needs the user's approval, which cannot be asked for from here.{}",
                format_reason(rule)
            ),
        ),
    };
    call.set_audit_field("approval", approval);
    reason
}

fn describe_upstream_error(call: &mut Call<'_>, error: &UpstreamError) -> (String, Outcome) {
    call.set_audit_field("failure", error.kind());
    let server = call.target.server_name();
    let mut message = error.to_client_message(server);
    if matches!(error, UpstreamError::Unauthorized(_))
        && call.target.backend.catalog.connect_tool.is_some()
        && let Ok(url) = create_connect_url(call.context, server)
    {
        message += &format!(" To sign in again, the user can open {url}");
    }
    let is_timeout = matches!(error, UpstreamError::TimedOut(_));
    (message, if is_timeout { Outcome::Timeout } else { Outcome::Error })
}

fn describe_input_error(call: &Call<'_>, error: &InputError) -> (String, Outcome) {
    let server = call.target.server_name();
    match error {
        InputError::Unsupported(feature) => (
            format!(
                "Server `{server}` asked for {feature}, which this client does not support. The call did not finish."
            ),
            Outcome::Error,
        ),
        InputError::TimedOut { is_in_flight } => {
            let timeout = humantime::format_duration(call.target.backend.server.input_timeout);
            let consequence = if *is_in_flight { "may have run" } else { "did not finish" };
            let message = format!(
                "An input request of server `{server}` had no answer in {timeout} (`question_timeout`), so the call was cancelled. It {consequence}."
            );
            (message, Outcome::Timeout)
        }
        InputError::Failed(error) => {
            let response = error.as_ref().map_or("no answer".into(), ToString::to_string);
            let message = format!(
                "Server `{server}` asked for input, and the client gave {response:.500}. The call did not finish."
            );
            (message, Outcome::Error)
        }
        InputError::UrlDeclined => (
            "The user declined to open the URL that the server requires. The call was not run."
                .into(),
            Outcome::Cancelled,
        ),
        InputError::TooManyRounds => (
            format!(
                "Server `{server}` asked for more input {MAX_ROUNDS} times, so the call was stopped. It may have run in part."
            ),
            Outcome::Error,
        ),
    }
}

/// The name by which the client knows the target.
fn get_client_name<'a>(call: &'a Call<'_>) -> &'a str {
    match &call.target.item {
        TargetItem::Tool(tool) => &tool.exposed_name,
        TargetItem::Prompt(prompt) => &prompt.exposed_name,
        TargetItem::Resource { .. } => "this resource",
        TargetItem::Completion { .. } => "this completion",
        TargetItem::Task { .. } => "this task",
    }
}

/// Adds the rule's position and reason to the call's audit record.
pub fn record_rule(call: &mut Call<'_>, rule: &Rule) {
    let snapshot = call.context.gateway.snapshot();
    let file_name = snapshot.active_config.config.path.file_name().unwrap_or_default();
    call.set_audit_field("rule", &format!("{}:{}", file_name.display(), rule.line));
    if let Some(reason) = &rule.reason {
        call.set_audit_field("reason", reason);
    }
}

/// Formats the rule's `reason` as a sentence with a leading space, or as nothing if it has none.
pub fn format_reason(rule: &Rule) -> String {
    match rule.reason.as_deref().map(str::trim) {
        None => String::new(),
        Some(reason) if reason.ends_with(['.', '!', '?']) => format!(" {reason}"),
        Some(reason) => format!(" {reason}."),
    }
}
