//! The state of a client between requests: one legacy HTTP session, or the one stdio client.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::list_changed::ListDigests;
use crate::{
    protocol::{
        ErrorCode, EventQueue, InputRequest, Json, LogLevel, Message, Object, Reply, RpcError,
        names::method,
    },
    upstream::ClientChannels,
};

/// Requests that one session may have in flight.
const MAX_SESSION_REQUESTS: usize = 16_384;

#[derive(Default)]
pub struct Session {
    /// Identifies the session in traces, which must not contain the session id.
    pub trace_label: Option<String>,
    pub list_digests: ListDigests,
    /// Cancelled by [`Self::close`].
    pub closed: CancellationToken,
    pub channels: ClientChannels,
    /// The task of each resource subscription, keyed by the URI as the client wrote it.
    pub subscriptions: Mutex<HashMap<String, AbortOnDropHandle<()>>>,
    /// The client's requests in flight, keyed by request id.
    requests: Mutex<HashMap<Json, EventQueue, foldhash::fast::RandomState>>,
    /// Input requests that were sent to the client and await its response, keyed by id.
    input_requests: Mutex<HashMap<u64, InputRequest>>,
}

impl Session {
    pub fn new(trace_label: Option<String>, channels: ClientChannels) -> Session {
        Session { trace_label, channels, ..Session::default() }
    }

    /// The level from the client's last `logging/setLevel`.
    pub fn log_level(&self) -> Option<LogLevel> {
        *self.channels.log_level.borrow()
    }

    pub fn has_requests_in_flight(&self) -> bool {
        !self.requests.lock().is_empty()
    }

    /// Makes a `notifications/cancelled` for `id` cancel `events`.
    pub fn register_request(&self, id: &Json, events: &EventQueue) -> Result<(), RpcError> {
        let mut requests = self.requests.lock();
        if record_limit_hit!(MAX_SESSION_REQUESTS, requests.len() >= MAX_SESSION_REQUESTS) {
            let message = format!("More than {MAX_SESSION_REQUESTS} requests are in flight");
            return Err(ErrorCode::INVALID_REQUEST.with_message(message));
        }
        requests.insert(id.clone(), events.clone());
        Ok(())
    }

    pub fn unregister_request(&self, id: &Json, events: &EventQueue) {
        let mut requests = self.requests.lock();
        // If the client reused `id` too early, the entry belongs to the newer request and stays.
        if let Some((id, registered)) = requests.remove_entry(id)
            && registered != *events
        {
            requests.insert(id, registered);
        }
    }

    pub fn register_input_request(&self, request: InputRequest) {
        let mut input_requests = self.input_requests.lock();
        input_requests.retain(|_, request| request.is_pending());
        input_requests.insert(request.id, request);
    }

    /// Removes the input request with this `id`, if the client has not responded to it yet.
    pub fn take_input_request(&self, id: u64) -> Option<InputRequest> {
        self.input_requests.lock().remove(&id)
    }

    /// Handles a notification or a response from the client. Returns false if it refers to a
    /// request or an input request that this session does not have.
    pub fn handle_message(&self, message: Message) -> bool {
        match message {
            Message::Response { id: Some(id), reply } => self.deliver_input_response(&id, reply),
            Message::Notification { method, params } => match method.value().as_str().as_deref() {
                Some(method::CANCELLED) => self.cancel_request(&params),
                Some(method::ROOTS_CHANGED) => {
                    self.channels.roots_changed.send_replace(());
                    true
                }
                _ => true,
            },
            _ => true,
        }
    }

    fn deliver_input_response(&self, id: &Json, reply: Reply) -> bool {
        // The id was sent as a number. A client may return it as a string.
        let id = id.to_string().trim_matches('"').parse().ok();
        let Some(request) = id.and_then(|id| self.take_input_request(id)) else { return false };
        request.respond(reply);
        true
    }

    fn cancel_request(&self, params: &Object) -> bool {
        let Some(id) = params.get_json("requestId") else { return false };
        let Some(events) = self.requests.lock().get(&id).cloned() else { return false };
        events.cancel(params.get_json("reason").filter(|reason| reason.value().is_string()));
        true
    }

    /// Cancels the session's requests, input requests, subscriptions and standalone streams.
    pub fn close(&self) {
        self.closed.cancel();
        for events in self.requests.lock().values() {
            events.cancel(None);
        }
        self.input_requests.lock().clear();
        self.subscriptions.lock().clear();
    }
}
