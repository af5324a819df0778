//! The receive stage: relays a server's messages during a call, and decides whether its reply ends the
//! call or starts another round trip.

use std::{ops::ControlFlow, time::Duration};

use tokio::time::{sleep, timeout};

use super::{
    error::{CallError, InputError},
    input::{PendingInput, ask_legacy_client, build_input_required, count_round},
    state::{Call, Completion, NextStep, Outgoing},
    suspend::suspend_call,
};
use crate::{
    gateway::{
        response::adapt_input_request,
        send::{UpstreamEvent, UpstreamRequest, UpstreamResult},
        suspended::SuspendReason,
    },
    protocol::{Era, Event, InputRequest, ListKind, Object, Reply, RpcError, Value, names::method},
    upstream::UpstreamError,
};

/// Input requests that a legacy server sends within this time reach a modern client in one result.
const INPUT_BATCH_WINDOW: Duration = Duration::from_millis(5);
/// The delay, per round so far, before a server that requested no input is called again.
const POLL_DELAY: Duration = Duration::from_millis(50);

pub async fn wait_for_server(
    call: &mut Call<'_>,
    mut upstream: UpstreamRequest,
) -> Result<NextStep, CallError> {
    loop {
        match upstream.next_event().await {
            UpstreamEvent::Completed => return handle_result(call, upstream.take_result()).await,
            // The authorize stage finds the reason, and ends the call.
            UpstreamEvent::Message(Event::InputDenied) => {
                call.state.has_reached_server = true;
                let upstream = Box::new(upstream);
                return Ok(ControlFlow::Continue(Outgoing::InputResponses {
                    upstream,
                    responses: Vec::new(),
                }));
            }
            UpstreamEvent::Message(Event::InputRequest(request)) => {
                call.state.has_reached_server = true;
                let Some(request) = adapt_or_reject_input_request(call, request) else {
                    continue;
                };
                if call.client_era() == Era::Modern {
                    return Box::pin(suspend_in_flight(call, upstream, request))
                        .await
                        .map(ControlFlow::Break);
                }
                call.events.send(Event::InputRequest(request));
            }
            UpstreamEvent::Message(Event::InputTimedOut) => {
                return Err(InputError::TimedOut { is_in_flight: true }.into());
            }
            UpstreamEvent::Message(event) => forward_event(call, event),
        }
    }
}

fn forward_event(call: &mut Call<'_>, event: Event) {
    if let Some(event) = call.progress.filter_event(event) {
        call.events.send(event);
    }
}

/// Returns a legacy server's input request if the client can answer it, and otherwise rejects it.
fn adapt_or_reject_input_request(
    call: &mut Call<'_>,
    mut request: InputRequest,
) -> Option<InputRequest> {
    // The modern era does not allow `input_required` for these methods.
    if call.client_era() == Era::Modern && call.target.is_auxiliary() {
        return None;
    }
    match adapt_input_request(&mut request, &call.request.client) {
        Ok(()) => Some(request),
        Err(missing_capabilities) => {
            request.reject(call.missing_capabilities.insert(missing_capabilities));
            None
        }
    }
}

/// Returns a legacy server's input requests to a modern client, while the server keeps running the call.
async fn suspend_in_flight(
    call: &mut Call<'_>,
    mut upstream: UpstreamRequest,
    first_request: InputRequest,
) -> Result<Completion, CallError> {
    let mut input_requests = vec![first_request];
    let collect_batch = async {
        loop {
            match upstream.next_event().await {
                UpstreamEvent::Message(Event::InputRequest(request)) => {
                    input_requests.extend(adapt_or_reject_input_request(call, request));
                }
                UpstreamEvent::Message(event) => forward_event(call, event),
                UpstreamEvent::Completed => break,
            }
        }
    };
    let _ = timeout(INPUT_BATCH_WINDOW, collect_batch).await;
    upstream.spawn_detached(call.permit.take());
    let interim_result =
        build_input_required(input_requests.iter().map(|request| (request.key(), request)));
    let reason = SuspendReason::UpstreamInFlight { upstream: Box::new(upstream), input_requests };
    suspend_call(call, interim_result, reason)
}

async fn handle_result(call: &mut Call<'_>, result: UpstreamResult) -> Result<NextStep, CallError> {
    let send_again = Ok(ControlFlow::Continue(Outgoing::Request));
    let (reply, upstream_era) = match result {
        Ok(replied) => replied,
        Err(UpstreamError::AuthorizationExpired) => return send_again,
        Err(error @ UpstreamError::HeaderMismatch(_))
            if call.state.round_count == 0 && Box::pin(have_header_params_changed(call)).await =>
        {
            tracing::debug!("resending a call with new headers: {error}");
            call.state.round_count += 1;
            return send_again;
        }
        Err(error) => return Err(error.into()),
    };
    call.state.has_reached_server = true;
    let client_era = call.client_era();
    let completion = match reply {
        Reply::Result(result)
            if result.get("resultType").is_some_and(|kind| kind.equals_str("input_required")) =>
        {
            if client_era == Era::Legacy {
                Box::pin(collect_input_responses(call, &result)).await?;
                return send_again;
            }
            suspend_for_input(call, result)?
        }
        Reply::Error(_)
            if client_era == Era::Modern && !reply.required_elicitations().is_empty() =>
        {
            suspend_for_urls(call, reply.required_elicitations())?
        }
        // The server failed because its input request was rejected, and the modern era has an error for that.
        Reply::Error(_)
            if client_era == Era::Modern
                && let Some(missing) = call.missing_capabilities.take() =>
        {
            return Err(RpcError::missing_capability(missing).into());
        }
        reply => Completion::Replied { reply, upstream_era },
    };
    Ok(ControlFlow::Break(completion))
}

/// Refreshes the tool list after the server rejected the `Mcp-Param-*` headers. The authorize stage
/// then builds them from the new definition.
async fn have_header_params_changed(call: &mut Call<'_>) -> bool {
    let Some(tool) = call.target.tool() else { return false };
    call.context.refresh_lists(ListKind::Tool).await;
    let current = call.target.resolve_again(&call.context.view());
    current.is_some_and(|current| {
        current.tool().is_some_and(|new| new.header_params != tool.header_params)
    })
}

/// Asks a legacy client what a modern server's `input_required` result requests, and adds the responses
/// to the call's request.
async fn collect_input_responses(
    call: &mut Call<'_>,
    interim_result: &Object,
) -> Result<(), CallError> {
    count_round(call)?;
    call.exclude_from_overhead();
    call.progress.finish_round();
    let requests = interim_result.get_object("inputRequests").unwrap_or_default();
    let responses = if requests.is_empty() {
        sleep(POLL_DELAY * call.state.round_count as u32).await;
        None
    } else {
        // No request is sent unless the client supports all of them.
        let inputs = requests.iter().map(|(_, request)| {
            let (method, params) = parse_input_request(request);
            create_input_request(call, &method, params)
        });
        let inputs = inputs.collect::<Result<_, _>>()?;
        let results =
            ask_legacy_client(call.events, inputs, call.target.backend.server.input_timeout)
                .await?;
        let mut responses = Object::new();
        for ((key, _), result) in requests.iter().zip(results) {
            responses.insert(&key, result.to_json());
        }
        Some(responses.to_json())
    };
    call.set_param("inputResponses", responses);
    call.set_param("requestState", interim_result.get_json("requestState"));
    Ok(())
}

/// Passes a modern server's `input_required` result to a modern client.
fn suspend_for_input(call: &mut Call<'_>, interim_result: Object) -> Result<Completion, CallError> {
    for (_, request) in interim_result.get_object("inputRequests").unwrap_or_default().iter() {
        let (method, params) = parse_input_request(request);
        // A method that the gateway does not know is left for the client to validate.
        if let Ok((mut request, _)) = InputRequest::new(&method, params) {
            adapt_input_request(&mut request, &call.request.client)
                .map_err(RpcError::missing_capability)?;
        }
    }
    let reason =
        SuspendReason::InputRequired { upstream_state: interim_result.get_json("requestState") };
    suspend_call(call, interim_result, reason)
}

/// Turns a legacy server's "URL elicitation required" error into an `input_required` result.
fn suspend_for_urls(
    call: &mut Call<'_>,
    elicitations: Vec<Object>,
) -> Result<Completion, CallError> {
    let mut requests = Vec::new();
    for params in elicitations {
        let (request, _) = create_input_request(call, method::ELICIT, params)?;
        requests.push(request);
    }
    let interim_result =
        build_input_required(requests.iter().map(|request| (request.key(), request)));
    suspend_call(call, interim_result, SuspendReason::UrlElicitation)
}

/// Returns the method and the `params` of an element of `inputRequests`.
fn parse_input_request(request: Value<'_>) -> (String, Object) {
    let request = request.as_object().unwrap_or_default();
    let method = request.get_str("method").unwrap_or_default().into_owned();
    (method, request.get_object("params").unwrap_or_default())
}

/// Fails the call if the client does not support the request.
fn create_input_request(
    call: &Call<'_>,
    method: &str,
    params: Object,
) -> Result<PendingInput, CallError> {
    let (mut request, response) = InputRequest::new(method, params)
        .map_err(|_| InputError::Unsupported(format!("{method:.100}")))?;
    match adapt_input_request(&mut request, &call.request.client) {
        Ok(()) => Ok((request, response)),
        Err(missing) if call.client_era() == Era::Modern => {
            Err(RpcError::missing_capability(missing).into())
        }
        Err(missing) => Err(InputError::Unsupported(missing.to_string()).into()),
    }
}
