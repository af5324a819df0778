//! Relays a legacy server's input requests (elicitation, sampling and `roots/list`) to the client
//! that each is for. The server gets exactly one response, unless it cancels the request.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use indexmap::IndexMap;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::pending::{Attribution, InputPause, PendingRequests};
use crate::{
    protocol::{
        ErrorCode, Event, EventQueue, InputRequest, Json, JsonWriter, Object, Reply, RequestOrigin,
        RpcError, names::method,
    },
    upstream::transport::{ALWAYS_SEND, CloseSignal, Transport},
};

const MAX_PENDING_INPUT_REQUESTS: usize = 1024;
/// URL elicitations that await `notifications/elicitation/complete`. The oldest is evicted.
const MAX_ELICITATIONS: usize = 1024;
const MAX_ELICITATION_ID_BYTES: usize = 1024;
/// After an input request times out, its error response is delayed by this long, so that the
/// server first receives the cancellation of the call.
const TIMEOUT_RESPONSE_DELAY: Duration = Duration::from_secs(1);
/// How long a call waits for the `roots/list` exchange that precedes it.
const ROOTS_EXCHANGE_TIMEOUT: Duration = Duration::from_millis(500);

pub struct InputRequests {
    pending_requests: Arc<Mutex<PendingRequests>>,
    close_signal: Arc<CloseSignal>,
    /// The client for messages outside any request, if the instance serves only one.
    dedicated_client: Option<EventQueue>,
    /// The timeout of input requests outside any request.
    default_timeout: Duration,
    /// One token for each unanswered input request, by the server's request id.
    cancellation_tokens: Mutex<HashMap<Json, CancellationToken>>,
    /// The client that received each `elicitationId`.
    elicitation_clients: Mutex<IndexMap<String, EventQueue>>,
    roots_requested: Notify,
    /// The server sent `roots/list` between requests, when a modern client cannot be reached.
    has_missed_roots_request: AtomicBool,
    response_sent: Notify,
}

/// Where an input request is delivered.
struct InputRecipient {
    events: EventQueue,
    timeout: Duration,
    /// `None` if the input request is outside any client request.
    pause: Option<InputPause>,
}

impl InputRequests {
    pub fn new(
        pending_requests: Arc<Mutex<PendingRequests>>,
        close_signal: Arc<CloseSignal>,
        dedicated_client: Option<EventQueue>,
        default_timeout: Duration,
    ) -> InputRequests {
        InputRequests {
            pending_requests,
            close_signal,
            dedicated_client,
            default_timeout,
            cancellation_tokens: Mutex::default(),
            elicitation_clients: Mutex::default(),
            roots_requested: Notify::new(),
            has_missed_roots_request: AtomicBool::new(false),
            response_sent: Notify::new(),
        }
    }

    /// The client for messages outside any request. A modern client has cancelled its queue.
    pub fn dedicated_client(&self) -> Option<&EventQueue> {
        self.dedicated_client.as_ref().filter(|client| !client.is_cancelled())
    }

    /// Roots belong to one client, so a shared instance does not offer them.
    pub fn offers_roots(&self) -> bool {
        self.dedicated_client.is_some()
    }

    pub async fn wait_for_roots_request(&self) {
        self.roots_requested.notified().await;
    }

    /// Returns true once for each missed `roots/list`. The caller then calls
    /// [`InputRequests::prompt_roots_request`].
    pub fn take_missed_roots_request(&self) -> bool {
        // The load avoids a write to shared memory on every call.
        self.has_missed_roots_request.load(Relaxed)
            && self.has_missed_roots_request.swap(false, Relaxed)
    }

    /// Prompts the server to send `roots/list` again, now that a pending request can carry it to
    /// the client. Waits briefly, so that the server has the roots before it gets that request.
    pub async fn prompt_roots_request(&self, transport: &Transport) {
        let response_sent = self.response_sent.notified();
        transport.send_in_background(JsonWriter::encode_notification(
            transport.framing(),
            method::ROOTS_CHANGED,
            &Object::new(),
        ));
        let _ = timeout(ROOTS_EXCHANGE_TIMEOUT, response_sent).await;
    }

    /// Delivers the server's request `server_id` to its client, and spawns a task that sends the
    /// response. On an error, nothing has been delivered and the caller must respond.
    pub fn relay_request(
        self: &Arc<Self>,
        server_id: &Json,
        method_name: &str,
        params: Object,
        stream_id: Option<u64>,
        transport: &Transport,
    ) -> Result<(), RpcError> {
        let (request, response_receiver) = InputRequest::new(method_name, params)?;
        let recipient = self.select_recipient(&request, stream_id)?;
        let cancellation = CancellationToken::new();
        self.cancellation_tokens.lock().insert(server_id.clone(), cancellation.clone());
        let input_id = request.id;
        let is_roots_request = request.method == method::LIST_ROOTS;
        recipient.events.send(Event::InputRequest(request));

        let this = self.clone();
        let server_id = server_id.clone();
        let transport = transport.clone();
        tokio::spawn(async move {
            let reply = this
                .wait_for_response(&recipient, input_id, response_receiver, &cancellation)
                .await;
            // The request was queued before the client was found to be modern.
            if is_roots_request && recipient.pause.is_none() && this.dedicated_client().is_none() {
                this.has_missed_roots_request.store(true, Relaxed);
            }
            this.cancellation_tokens.lock().remove(&server_id);
            if let Some(pause) = &recipient.pause {
                this.pending_requests.lock().resume_timeouts(pause);
            }
            if let Some(reply) = reply {
                let message =
                    JsonWriter::encode_response(transport.framing(), Some(&server_id), &reply);
                let _ = transport.send_message(message, ALWAYS_SEND).await;
            }
            this.response_sent.notify_waiters();
        });
        Ok(())
    }

    /// Handles the server's `notifications/cancelled` for one of its own requests.
    pub fn cancel_request(&self, server_id: &Json) {
        if let Some(cancellation) = self.cancellation_tokens.lock().get(server_id) {
            cancellation.cancel();
        }
    }

    /// Records that `client` receives a URL elicitation, since only that client may be notified of
    /// its completion.
    pub fn register_elicitation(&self, params: &Object, client: &EventQueue) {
        let id = params.get_str("elicitationId").filter(|id| id.len() <= MAX_ELICITATION_ID_BYTES);
        let Some(id) = id else { return };
        let mut clients = self.elicitation_clients.lock();
        if record_limit_hit!(MAX_ELICITATIONS, clients.len() >= MAX_ELICITATIONS) {
            clients.shift_remove_index(0);
        }
        clients.insert(id.into_owned(), client.clone());
    }

    /// Forwards `notifications/elicitation/complete` to the client that received the elicitation.
    pub fn complete_elicitation(&self, params: Object, stream_id: Option<u64>) {
        let id = params.get_str("elicitationId").unwrap_or_default();
        let Some(client) = self.elicitation_clients.lock().shift_remove(&*id) else { return };
        let pending_requests = self.pending_requests.lock();
        // A request's response stream is known to be open, unlike the client's standalone stream.
        let events = match pending_requests.attribute_message(stream_id, |_| true) {
            Attribution::Request { request, .. } if matches!(&request.origin, RequestOrigin::Session(origin) if *origin == client) => {
                &request.events
            }
            _ => &client,
        };
        events.send(Event::Notification(method::ELICITED, params));
    }

    /// Finds the client for `input_request`, and pauses the timeouts of the requests behind it.
    fn select_recipient(
        &self,
        input_request: &InputRequest,
        stream_id: Option<u64>,
    ) -> Result<InputRecipient, RpcError> {
        let is_roots_request = input_request.method == method::LIST_ROOTS;
        if is_roots_request {
            if !self.offers_roots() {
                return Err(RpcError::unknown_method(input_request.method));
            }
            self.roots_requested.notify_one();
        }
        let open_count = self.cancellation_tokens.lock().len();
        if record_limit_hit!(MAX_PENDING_INPUT_REQUESTS, open_count >= MAX_PENDING_INPUT_REQUESTS) {
            return Err(build_delivery_error(&format!(
                "{MAX_PENDING_INPUT_REQUESTS} input requests are already pending"
            )));
        }
        let mut pending_requests = self.pending_requests.lock();
        match pending_requests.attribute_message(stream_id, |_| true) {
            Attribution::Request { id, request } => {
                if let RequestOrigin::Session(client) = &request.origin {
                    self.register_elicitation(&input_request.params, client);
                }
                let events = request.events.clone();
                let timeout = request.input_timeout;
                let pause = pending_requests.pause_timeouts(stream_id, id);
                Ok(InputRecipient { events, timeout, pause: Some(pause) })
            }
            Attribution::NoRequest => {
                let Some(client) = self.dedicated_client() else {
                    self.has_missed_roots_request.fetch_or(is_roots_request, Relaxed);
                    return Err(build_delivery_error("no call is in flight"));
                };
                self.register_elicitation(&input_request.params, client);
                Ok(InputRecipient {
                    events: client.clone(),
                    timeout: self.default_timeout,
                    pause: None,
                })
            }
            Attribution::Ambiguous => Err(build_delivery_error(
                "other calls to this server are in flight, so the request cannot be attributed to one client; try again when they have ended",
            )),
        }
    }

    /// Returns the reply for the server, or `None` if the server no longer expects one.
    async fn wait_for_response(
        &self,
        recipient: &InputRecipient,
        input_id: u64,
        response_receiver: oneshot::Receiver<Reply>,
        cancellation: &CancellationToken,
    ) -> Option<Reply> {
        let build_error_reply =
            || Reply::from(ErrorCode::INTERNAL_ERROR.with_message("The client did not respond"));
        let has_timed_out = tokio::select! {
            response = response_receiver => {
                return Some(response.map_or_else(|_| build_error_reply(), |reply| self.authorize_response(recipient, reply)));
            }
            () = cancellation.cancelled() => false,
            _ = self.close_signal.wait_until_closed() => false,
            () = sleep(recipient.timeout) => true,
        };
        recipient.events.send(Event::InputCancelled(input_id));
        if !has_timed_out {
            return None;
        }
        // If several calls may have caused the input request, none is cancelled. The error response
        // then makes the server end the right one.
        if recipient.pause.as_ref().is_some_and(InputPause::is_unambiguous) {
            recipient.events.send(Event::InputTimedOut);
            sleep(TIMEOUT_RESPONSE_DELAY).await;
        }
        Some(build_error_reply())
    }

    /// Returns `reply` if every request that may have caused the input request is still authorized,
    /// and otherwise an error. On a shared stream, it is not known which of them the reply is for.
    fn authorize_response(&self, recipient: &InputRecipient, reply: Reply) -> Reply {
        let Some(pause) = &recipient.pause else { return reply };
        let checks = self.pending_requests.lock().collect_input_checks(pause);
        let mut is_denied = false;
        for (may_receive_input, events) in checks {
            if !may_receive_input() {
                events.send(Event::InputDenied);
                is_denied = true;
            }
        }
        if is_denied {
            let message = "The gateway withheld the client's response, because its policy now denies a running call";
            return ErrorCode::INTERNAL_ERROR.with_message(message).into();
        }
        reply
    }
}

fn build_delivery_error(reason: &str) -> RpcError {
    ErrorCode::INTERNAL_ERROR.with_message(format!("No client can be asked: {reason}"))
}
