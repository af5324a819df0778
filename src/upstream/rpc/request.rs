//! A request together with the settings for sending it.

use std::{sync::Arc, time::Duration};

use crate::{
    protocol::{EventQueue, Request},
    telemetry::Span,
    upstream::transport::ALWAYS_SEND,
};

/// Returns whether a running request is still authorized.
pub type InputCheck = Arc<dyn Fn() -> bool + Send + Sync>;

pub struct OutboundRequest<'a> {
    pub request: &'a Request,
    /// Receives the request's progress, log messages and input requests.
    pub events: &'a EventQueue,
    /// The time allowed without a reply or progress.
    pub timeout: Duration,
    /// The time that the client has for each input request. `timeout` is paused meanwhile.
    pub input_timeout: Duration,
    /// Called immediately before each write of the request, including every resend. If it returns
    /// false, the request fails with `UpstreamError::AuthorizationExpired` and is not written.
    pub may_send: &'a (dyn Fn() -> bool + Sync),
    /// Called before a legacy server gets the response to an input request that this request may have
    /// caused. If it returns false, the server gets an error and `events` gets `Event::InputDenied`.
    /// `None` for the gateway's own requests.
    pub may_receive_input: Option<InputCheck>,
    pub span: Option<&'a mut Span>,
}

impl<'a> OutboundRequest<'a> {
    /// A request of the gateway's own. It has no timeout, so the caller must bound the wait.
    pub(in crate::upstream) fn internal(
        request: &'a Request,
        events: &'a EventQueue,
    ) -> OutboundRequest<'a> {
        OutboundRequest {
            request,
            events,
            timeout: Duration::MAX,
            input_timeout: Duration::MAX,
            may_send: ALWAYS_SEND,
            may_receive_input: None,
            span: None,
        }
    }
}
