//! One request that is in flight to a server. It borrows nothing, so that it can be suspended
//! between two requests of a modern client.

use std::{future::poll_fn, sync::Arc, task::Poll};

use futures_util::{FutureExt, future::BoxFuture};
use tokio_util::task::AbortOnDropHandle;

use super::policy_version::VersionStamp;
use crate::{
    config::ServerConfig,
    policy::{Authorization, Permit},
    protocol::{Era, Event, EventQueue, InputRequest, Reply, Request},
    telemetry::Span,
    upstream::{InputCheck, Lease, OutboundRequest, UpstreamError},
};

/// The server's reply and the server's era.
pub type UpstreamResult = Result<(Reply, Era), UpstreamError>;

/// What the authorize stage grants for one send.
pub struct SendPermission {
    pub authorization: Authorization,
    /// If this is out of date when the request is about to be written, the request fails with
    /// `UpstreamError::AuthorizationExpired`.
    pub stamp: VersionStamp,
    /// Authorizes the call again before a legacy server gets an input response.
    pub may_receive_input: InputCheck,
}

/// Dropping it cancels the request at the server.
pub struct UpstreamRequest {
    /// `None` once the request has completed.
    future: Option<BoxFuture<'static, UpstreamResult>>,
    result: Option<UpstreamResult>,
    upstream_events: EventQueue,
    /// The queue of the client request that is waiting. It holds the reason for a cancellation.
    pub client_events: EventQueue,
    is_detached: bool,
}

pub enum UpstreamEvent {
    /// Progress, a log message or an input request from the server.
    Message(Event),
    /// [`UpstreamRequest::take_result`] returns the result.
    Completed,
}

impl UpstreamRequest {
    /// Nothing is sent until [`UpstreamRequest::next_event`] is polled.
    #[expect(clippy::disallowed_methods, reason = "this is the send stage")]
    pub fn new(
        SendPermission { stamp, may_receive_input, .. }: SendPermission,
        lease: Lease,
        server: &ServerConfig,
        request: Arc<Request>,
        client_events: EventQueue,
        mut span: Option<Span>,
    ) -> UpstreamRequest {
        let upstream_events = EventQueue::default();
        let events = upstream_events.clone();
        let timeout = server.timeout;
        let input_timeout = server.input_timeout;
        let future = async move {
            let mut outbound = OutboundRequest {
                request: &request,
                events: &events,
                timeout,
                input_timeout,
                span: span.as_mut(),
                may_send: &|| stamp.is_current(),
                may_receive_input: Some(may_receive_input),
            };
            let result = lease.send_request(&mut outbound).await;
            match (span, &result) {
                (Some(span), Ok((reply, _))) => span.finish(reply),
                (Some(span), Err(error)) => span.finish_with_error(error.kind()),
                (None, _) => {}
            }
            result
        };
        UpstreamRequest {
            future: Some(future.boxed()),
            result: None,
            upstream_events,
            client_events,
            is_detached: false,
        }
    }

    /// Drives the request. Messages that preceded the reply are returned before `Completed`.
    /// Cancel-safe.
    pub fn next_event(&mut self) -> impl Future<Output = UpstreamEvent> {
        poll_fn(|context| {
            if let Some(future) = &mut self.future
                && let Poll::Ready(result) = future.poll_unpin(context)
            {
                self.future = None;
                self.result = Some(result);
            }
            if let Some(event) = self.upstream_events.poll_event(context) {
                return Poll::Ready(UpstreamEvent::Message(event));
            }
            if self.future.is_some() {
                Poll::Pending
            } else {
                Poll::Ready(UpstreamEvent::Completed)
            }
        })
    }

    /// Must follow [`UpstreamEvent::Completed`].
    pub fn take_result(mut self) -> UpstreamResult {
        self.result.take().expect("the request has completed")
    }

    /// Passes the responses in a modern client's retry to the legacy server that is running the call.
    pub fn send_input_responses(
        &self,
        _permission: SendPermission,
        responses: Vec<(InputRequest, Reply)>,
    ) {
        for (request, response) in responses {
            request.respond(response);
        }
    }

    /// Makes [`UpstreamRequest::next_event`] return an input request again that is still unanswered.
    pub fn requeue_input_request(&self, request: InputRequest) {
        self.upstream_events.send(Event::InputRequest(request));
    }

    /// Moves the request to its own task, so that it continues while the call is suspended. `permit`
    /// is released when the server replies, because the client may never resume the call.
    pub fn spawn_detached(&mut self, permit: Option<Permit>) {
        if std::mem::replace(&mut self.is_detached, true) {
            return;
        }
        let Some(future) = self.future.take() else { return };
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            let _permit = permit;
            future.await
        }));
        let future = task.map(|result| result.expect("the task ends early only if it is dropped"));
        self.future = Some(future.boxed());
    }
}

impl Drop for UpstreamRequest {
    fn drop(&mut self) {
        // `future` is dropped next, and sends this reason in its cancellation.
        if self.future.is_some() {
            self.upstream_events.cancel(self.client_events.cancel_reason());
        }
    }
}
