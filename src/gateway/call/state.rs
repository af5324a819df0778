//! The data that the stages of a call share.

use std::{ops::ControlFlow, sync::Arc};

use crate::{
    audit::GroupCommit,
    gateway::{
        context::CallerContext, response::ProgressFilter, route::Target, send::UpstreamRequest,
        suspended::CallState,
    },
    policy::Permit,
    protocol::{Era, EventQueue, InputRequest, Json, Object, Reply, Request},
    telemetry::Span,
    upstream::Lease,
};

pub struct Call<'a> {
    pub context: &'a Arc<CallerContext>,
    /// Messages for the client.
    pub events: &'a EventQueue,
    pub span: &'a mut Option<Span>,
    /// The authorize stage keeps it current.
    pub target: Target,
    /// The request as it is sent to the server.
    pub request: Arc<Request>,
    /// `params.arguments` before the fixed arguments were added.
    pub client_arguments: Option<Json>,
    pub state: CallState,
    /// Set if `state.recorder` is not. It counts the call among those that are in flight together.
    pub batch: Option<GroupCommit>,
    pub permit: Option<Permit>,
    /// The instance whose tool list has been compared with the lock file for the next send.
    pub verified_instance: Option<Lease>,
    pub progress: ProgressFilter,
    /// What the client lacked for an input request that was therefore rejected.
    pub missing_capabilities: Option<Json>,
}

/// What the call sends to the server next.
pub enum Outgoing {
    /// [`Call::request`], for the first time or for another round trip.
    Request,
    /// The client's responses for a legacy server that is still running the call.
    InputResponses { upstream: Box<UpstreamRequest>, responses: Vec<(InputRequest, Reply)> },
}

/// How the client's request ends, unless it fails.
pub enum Completion {
    /// The server's final reply.
    Replied { reply: Reply, upstream_era: Era },
    /// An `input_required` result. The client's retry resumes the call.
    Suspended(Object),
}

/// After a send, the client's request either ends or the call sends again.
pub type NextStep = ControlFlow<Completion, Outgoing>;

impl<'a> Call<'a> {
    pub fn new(
        context: &'a Arc<CallerContext>,
        target: Target,
        request: Box<Request>,
        client_arguments: Option<Json>,
        events: &'a EventQueue,
        span: &'a mut Option<Span>,
    ) -> Call<'a> {
        Call {
            context,
            events,
            span,
            target,
            request: request.into(),
            client_arguments,
            state: CallState::default(),
            batch: None,
            permit: None,
            verified_instance: None,
            progress: ProgressFilter::default(),
            missing_capabilities: None,
        }
    }

    pub fn client_era(&self) -> Era {
        self.request.client.era()
    }

    /// Sets the field `key` of the request's `params`, or removes it if `value` is `None`.
    pub fn set_param(&mut self, key: &'static str, value: Option<Json>) {
        let params = &mut Arc::make_mut(&mut self.request).params;
        params.remove(key);
        if let Some(value) = value {
            params.set(key, value);
        }
    }

    /// Adds a field to the next audit record of the call.
    pub fn set_audit_field(&mut self, key: &'static str, text: &str) {
        if let Some(recorder) = &mut self.state.recorder {
            recorder.set_field(key, text);
        }
    }

    pub fn set_span_flag(&mut self, key: &'static str) {
        if let Some(span) = self.span {
            span.set_attribute(key, true);
        }
    }

    /// Marks the call as one that waits for a user or a server, which is not the gateway's overhead.
    pub fn exclude_from_overhead(&self) {
        if let Some(span) = &self.span {
            span.exclude_from_overhead();
        }
    }
}
