//! Suspends a modern client's call under a `requestState`, and resumes it when the client retries.

use super::{
    error::{ApprovalError, CallError, InputError},
    fingerprint::fingerprint_request,
    input::{APPROVAL_KEY, count_round, is_accepted},
    limit::{acquire_permit, store_permit},
    state::{Call, Completion, Outgoing},
};
use crate::{
    gateway::{
        send::UpstreamRequest,
        suspended::{REPLICA_ID_SEPARATOR, SuspendReason, SuspendedCall},
    },
    policy::Charge,
    protocol::{ErrorCode, InputRequest, Json, Object, Reply},
};

/// Stores the call, and adds its `requestState` to `interim_result`.
pub fn suspend_call(
    call: &mut Call<'_>,
    interim_result: Object,
    reason: SuspendReason,
) -> Result<Completion, CallError> {
    count_round(call)?;
    call.exclude_from_overhead();
    let context = call.context;
    let suspended = SuspendedCall {
        caller: context.initial_caller().id,
        fingerprint: fingerprint_call(call),
        state: std::mem::take(&mut call.state),
        reason,
    };
    let ttl = call.target.backend.server.input_timeout;
    let mut request_state =
        context.gateway.suspended_calls.insert(&context.sealer(), suspended, ttl);
    if let Some(redis) = context.gateway.redis() {
        request_state = format!("{}{REPLICA_ID_SEPARATOR}{request_state}", redis.node_id);
    }
    Ok(Completion::Suspended(interim_result.with("requestState", Json::string(&request_state))))
}

/// Returns what the call sends first. If the request has a `requestState`, the suspended call's state
/// replaces that of `call`.
pub async fn resume_or_start(call: &mut Call<'_>) -> Result<Outgoing, CallError> {
    let params = &call.request.params;
    if params
        .get("inputResponses")
        .is_some_and(|responses| !responses.is_object() && !responses.is_null())
    {
        return Err(ErrorCode::INVALID_PARAMS
            .with_message("params.inputResponses must be an object")
            .into());
    }
    let Some(request_state) = params.get_json("requestState") else { return Ok(Outgoing::Request) };
    call.set_param("requestState", None);
    if request_state.value().is_null() {
        return Ok(Outgoing::Request);
    }
    Box::pin(resume_call(call, &request_state)).await
}

async fn resume_call(call: &mut Call<'_>, request_state: &Json) -> Result<Outgoing, CallError> {
    let mut permit = None;
    let admit_retry = |reason: &SuspendReason| {
        // A call that is in flight has kept its permit, and one that awaits approval is charged later.
        if matches!(reason, SuspendReason::InputRequired { .. } | SuspendReason::UrlElicitation)
            && !call.target.is_auxiliary()
        {
            permit = Some(acquire_permit(call, Charge::Continuation)?);
        }
        Ok::<_, CallError>(())
    };
    let calls = &call.context.gateway.suspended_calls;
    let suspended =
        calls.take(&call.context.sealer(), request_state, fingerprint_call(call), admit_retry)?;
    // A call has one audit record, which its first request created.
    if let Some(mut retry_recorder) = std::mem::replace(&mut call.state, suspended.state).recorder {
        retry_recorder.outcome_on_drop = None;
    }

    let responses = call.request.params.get_object("inputResponses").unwrap_or_default();
    match suspended.reason {
        SuspendReason::UpstreamInFlight { mut upstream, input_requests } => {
            upstream.client_events = call.events.clone();
            let responses = match_responses(&upstream, input_requests, &responses);
            return Ok(Outgoing::InputResponses { upstream, responses });
        }
        SuspendReason::Approval { input_responses } => {
            // The server must not see the approval.
            call.set_param("inputResponses", input_responses);
            apply_approval(call, &responses.get_object(APPROVAL_KEY).unwrap_or_default())?;
        }
        SuspendReason::InputRequired { upstream_state } => {
            call.set_param("requestState", upstream_state)
        }
        SuspendReason::UrlElicitation => {
            if !responses.iter().all(|(_, response)| {
                response.as_object().is_some_and(|response| is_accepted(&response))
            }) {
                return Err(InputError::UrlDeclined.into());
            }
            call.set_param("inputResponses", None);
        }
    }
    if let Some(permit) = permit {
        store_permit(call, permit).await?;
    }
    Ok(Outgoing::Request)
}

/// Marks the call as approved if the user's `response` accepts it.
pub fn apply_approval(call: &mut Call<'_>, response: &Object) -> Result<(), ApprovalError> {
    if !is_accepted(response) {
        return Err(ApprovalError::Declined);
    }
    call.state.is_approved = true;
    call.set_audit_field("approval", "approved");
    Ok(())
}

/// Pairs each pending input request with its response. One that has none is asked again.
fn match_responses(
    upstream: &UpstreamRequest,
    input_requests: Vec<InputRequest>,
    responses: &Object,
) -> Vec<(InputRequest, Reply)> {
    let mut matched = Vec::new();
    for request in input_requests.into_iter().filter(InputRequest::is_pending) {
        match responses.get_object(&request.key()) {
            Some(response) => matched.push((request, Reply::Result(response))),
            None => upstream.requeue_input_request(request),
        }
    }
    matched
}

fn fingerprint_call(call: &Call<'_>) -> blake3::Hash {
    let identity = call.target.policy_item().identity();
    fingerprint_request(call.request.method, &identity, call.request.params.get("arguments"))
}
