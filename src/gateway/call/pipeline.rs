//! The stages of a call, in order.

use std::{ops::ControlFlow, sync::Arc};

use super::{
    account::run_account_action,
    approval::request_approval,
    audit,
    authorize::{Access, authorize_call},
    error::CallError,
    failure::report_failure,
    instance::lease_verified_instance,
    limit::charge_limits,
    metadata::{prepare_record, record_unrouted},
    receive::wait_for_server,
    state::{Call, Completion, Outgoing},
    suspend::resume_or_start,
};
use crate::{
    audit::Outcome,
    gateway::{
        context::CallerContext,
        response::{rewrite_reply, truncate_and_annotate_reply},
        route::{Invoker, resolve_target},
        send::{SendPermission, UpstreamRequest},
    },
    protocol::{EventQueue, Reply, Request},
    telemetry::Span,
    upstream::Lease,
};

/// Takes one request from the client to a server, and returns the reply for the client.
pub async fn run_call(
    context: &Arc<CallerContext>,
    invoker: Invoker,
    mut request: Box<Request>,
    events: &EventQueue,
    span: &mut Option<Span>,
) -> Reply {
    let client_arguments = request.params.get_json("arguments");
    let is_retry = request.params.contains_key("requestState");

    // 1. Route: find the server, and rewrite the request to use its names.
    let target = match resolve_target(context, invoker, &mut request, span.as_ref()).await {
        Ok(target) => target,
        Err(error) => {
            return Box::pin(record_unrouted(context, invoker, &request, error, span)).await;
        }
    };
    let mut call = Call::new(context, target, request, client_arguments, events, span);
    prepare_record(&mut call, invoker);
    if let Some(action) = call.target.tool().and_then(|tool| tool.account_action) {
        return Box::pin(run_account_action(call, action)).await;
    }

    // Every send starts at the top of this loop: the first, each retry and each round trip.
    let request_stages = async {
        let mut outgoing = resume_or_start(&mut call).await?;
        loop {
            // 2. Authorize against the current configuration, and ask the user if a rule requires it.
            let permission = match authorize_call(&mut call).await? {
                Access::Granted(permission) => permission,
                Access::NeedsApproval(rule) => {
                    match Box::pin(request_approval(&mut call, rule)).await? {
                        ControlFlow::Continue(()) => continue,
                        ControlFlow::Break(suspended) => return Ok(suspended),
                    }
                }
            };
            let upstream = match outgoing {
                Outgoing::Request => {
                    // 3. Limit.
                    charge_limits(&mut call).await?;
                    // With a lock file, the instance first lists its tools, and the call is authorized again.
                    let Some(lease) =
                        lease_verified_instance(&mut call, &permission.authorization).await?
                    else {
                        continue;
                    };
                    // 4. Audit: a call that cannot be recorded is not sent.
                    audit::record_start(&mut call).await?;
                    // 5. Send. The request is written when the next stage first polls it.
                    create_upstream_request(&mut call, permission, lease)
                }
                Outgoing::InputResponses { upstream, responses } => {
                    upstream.send_input_responses(permission, responses);
                    *upstream
                }
            };
            // 6. Receive: relay progress and input requests until the server replies or needs more.
            match wait_for_server(&mut call, upstream).await? {
                ControlFlow::Continue(next) => outgoing = next,
                ControlFlow::Break(completion) => return Ok::<_, CallError>(completion),
            }
        }
    };
    let result = request_stages.await;
    call.permit = None;

    // 7. Response: remove what is hidden, record the outcome, and truncate.
    let (reply, outcome) = match result {
        Ok(Completion::Suspended(interim_result)) => return Reply::Result(interim_result),
        Ok(Completion::Replied { reply, upstream_era }) => {
            let is_approved = call.state.is_approved;
            let reply = rewrite_reply(
                context,
                &call.target,
                &call.request,
                reply,
                upstream_era,
                is_approved,
            );
            let outcome = Outcome::from_reply(&reply);
            (reply, outcome)
        }
        Err(error) => report_failure(&mut call, error),
    };
    audit::record_outcome(&mut call, outcome, &reply).await;
    truncate_and_annotate_reply(context, &call.target, invoker, is_retry, reply).await
}

fn create_upstream_request(
    call: &mut Call<'_>,
    permission: SendPermission,
    lease: Lease,
) -> UpstreamRequest {
    let server = &call.target.backend.server;
    let span = call.span.as_ref().map(|parent| {
        // This also writes the trace context into the request.
        let mut span = parent.start_client_span(Arc::make_mut(&mut call.request), lease.peer());
        span.set_attribute("trunkline.server", server.name.clone());
        span
    });
    UpstreamRequest::new(permission, lease, server, call.request.clone(), call.events.clone(), span)
}
