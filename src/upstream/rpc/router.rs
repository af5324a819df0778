//! Parses each message from the server and routes it to a request, a client or a subscription.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;

use super::{
    freshness::ListFreshness,
    input_requests::InputRequests,
    pending::{Attribution, PendingRequest, PendingRequests},
    subscriptions::SubscriptionRegistry,
};
use crate::{
    blocking,
    protocol::{
        ByKind, Event, EventQueue, Json, JsonWriter, Line, ListKind, MAX_MESSAGE_BYTES, Message,
        Object, PartialMessage, Reply, Value,
        names::{meta, method},
    },
    upstream::{
        error::{ErrorCause, RequestResult, UpstreamError, format_error_reply},
        server_log::{OutputSource, ServerLog},
        transport::{CloseSignal, Transport},
    },
};

/// The destinations of messages that belong to no request. They outlive the connection.
pub struct RouterOptions {
    pub log: Arc<ServerLog>,
    pub subscriptions: Arc<SubscriptionRegistry>,
    /// The client for messages outside any request, if the instance serves only one.
    pub dedicated_client: Option<EventQueue>,
    /// The timeout of input requests outside any request.
    pub input_timeout: Duration,
}

pub struct MessageRouter {
    pub(super) pending_requests: Arc<Mutex<PendingRequests>>,
    pub close_signal: Arc<CloseSignal>,
    pub input_requests: Arc<InputRequests>,
    pub list_freshness: ByKind<ListFreshness>,
    pub log: Arc<ServerLog>,
    subscriptions: Arc<SubscriptionRegistry>,
    tool_list_revision: AtomicU64,
}

/// Where a message arrived.
#[derive(Clone, Copy)]
pub struct MessageSource<'a> {
    /// The request in whose HTTP response the message arrived. `None` on a shared stream.
    pub stream_id: Option<u64>,
    /// Carries the response, if the message is a request.
    pub transport: &'a Transport,
}

impl MessageRouter {
    pub(super) fn new(options: &RouterOptions) -> MessageRouter {
        let pending_requests = Arc::<Mutex<PendingRequests>>::default();
        let close_signal = Arc::<CloseSignal>::default();
        let input_requests = Arc::new(InputRequests::new(
            pending_requests.clone(),
            close_signal.clone(),
            options.dedicated_client.clone(),
            options.input_timeout,
        ));
        MessageRouter {
            pending_requests,
            close_signal,
            input_requests,
            list_freshness: ByKind::default(),
            log: options.log.clone(),
            subscriptions: options.subscriptions.clone(),
            tool_list_revision: AtomicU64::new(0),
        }
    }

    /// The number of `notifications/tools/list_changed` received.
    pub fn tool_list_revision(&self) -> u64 {
        self.tool_list_revision.load(Ordering::SeqCst)
    }

    /// Marks every list stale, for when a change notification may have been missed.
    pub fn invalidate_lists(&self) {
        for kind in ListKind::ALL {
            self.list_freshness[kind].invalidate();
        }
    }

    /// Adds `request` to the pending requests and returns its id.
    pub(super) fn register_request(&self, request: PendingRequest) -> Result<u64, UpstreamError> {
        // The signal is checked under the lock, so that either this check or
        // `fail_requests_on_close` fails a request that races with the close.
        let mut pending_requests = self.pending_requests.lock();
        if let Some(cause) = self.close_signal.cause() {
            return Err(UpstreamError::ConnectionClosed(cause.clone()));
        }
        pending_requests.insert(request)
    }

    /// Waits until the connection closes, then fails the requests that wait on the shared stream.
    pub(super) async fn fail_requests_on_close(self: Arc<Self>) {
        let cause = self.close_signal.wait_until_closed().await;
        self.pending_requests.lock().fail_all(&cause);
    }

    /// Routes the messages in `line`. The result of request `source.stream_id` is returned instead
    /// of being delivered.
    pub(super) async fn route_line(
        &self,
        line: Line,
        source: MessageSource<'_>,
    ) -> Option<RequestResult> {
        let text = match line {
            Line::Complete(text) => text,
            Line::Oversized(partial) => {
                record_limit_hit!(MAX_MESSAGE_BYTES);
                return self.route_unusable_message(&partial, ErrorCause::MessageTooLarge, source);
            }
        };
        match blocking::parse_message(text.clone()).await {
            Ok(Message::Batch(messages)) if messages.iter().all(Result::is_ok) => {
                let mut stream_result = None;
                for message in messages.into_iter().flatten() {
                    stream_result = self.route_message(message, source).or(stream_result);
                }
                return stream_result;
            }
            Ok(Message::Batch(_)) => {}
            Ok(message) => return self.route_message(message, source),
            Err(parse_error) => {
                let partial = PartialMessage::recover(&text);
                if partial.is_response {
                    let cause = ErrorCause::MalformedMessage(parse_error.error.to_string());
                    return self.route_unusable_message(&partial, cause, source);
                }
            }
        }
        // Servers print banners and log lines on stdout.
        self.log.record_line(OutputSource::Stdout, &text);
        None
    }

    fn route_message(&self, message: Message, source: MessageSource<'_>) -> Option<RequestResult> {
        match message {
            Message::Response { id: None, reply } => self.route_result(None, Ok(reply), source),
            Message::Response { id: Some(id), reply } => {
                self.route_result(Some(parse_request_id(id.value())?), Ok(reply), source)
            }
            Message::Notification { method, params } => {
                let method_name = method.value().as_str().unwrap_or_default();
                self.route_notification(&method_name, params, source.stream_id);
                None
            }
            Message::Request { id, method, params } => {
                self.route_request(
                    &id,
                    &method.value().as_str().unwrap_or_default(),
                    params,
                    source,
                );
                None
            }
            Message::Batch(_) => None,
        }
    }

    fn route_result(
        &self,
        id: Option<u64>,
        result: RequestResult,
        source: MessageSource<'_>,
    ) -> Option<RequestResult> {
        // In a request's own HTTP response, a result with no id can only be for that request.
        match (id.or(source.stream_id), result) {
            (Some(id), result) if source.stream_id == Some(id) => return Some(result),
            (Some(id), result) => self.deliver_result(id, result),
            (None, Ok(reply)) => {
                self.log.record_line(OutputSource::Stdout, format_error_reply(reply).as_bytes());
            }
            (None, Err(_)) => {}
        }
        None
    }

    fn deliver_result(&self, id: u64, result: RequestResult) {
        let result_sender = self.pending_requests.lock().complete(id);
        if let Some(result_sender) = result_sender {
            let _ = result_sender.send(result);
        }
    }

    /// Logs `cause`, and fails the request that the message answers, if that can be determined.
    fn route_unusable_message(
        &self,
        partial: &PartialMessage,
        cause: ErrorCause,
        source: MessageSource<'_>,
    ) -> Option<RequestResult> {
        self.log.log_warning(&cause);
        if !partial.is_response {
            return None;
        }
        let id = partial.id.as_ref().and_then(|id| parse_request_id(id.value()));
        self.route_result(id, Err(UpstreamError::ConnectionLost(cause.into())), source)
    }

    fn route_request(
        &self,
        id: &Json,
        method_name: &str,
        params: Object,
        source: MessageSource<'_>,
    ) {
        let MessageSource { stream_id, transport } = source;
        let immediate_reply = match method_name {
            method::PING => Reply::Result(Object::new()),
            _ => match self.input_requests.relay_request(
                id,
                method_name,
                params,
                stream_id,
                transport,
            ) {
                Ok(()) => return,
                Err(error) => error.into(),
            },
        };
        let message = JsonWriter::encode_response(transport.framing(), Some(id), &immediate_reply);
        transport.send_in_background(message);
    }

    fn route_notification(&self, method_name: &str, params: Object, stream_id: Option<u64>) {
        match method_name {
            method::PROGRESS => {
                if let Some(id) = params.get(meta::PROGRESS_TOKEN).and_then(parse_request_id) {
                    self.pending_requests.lock().forward_progress(id, params);
                }
            }
            method::LOG => self.route_log_message(params, stream_id),
            method::UPDATED | method::TASK_CHANGED => {
                self.subscriptions.publish_notification(method_name, params);
            }
            method::ELICITED => self.input_requests.complete_elicitation(params, stream_id),
            method::ACKNOWLEDGED => self.route_acknowledgement(params, stream_id),
            method::CANCELLED => self.route_cancellation(&params),
            _ => self.route_list_changed(method_name),
        }
    }

    fn route_log_message(&self, params: Object, stream_id: Option<u64>) {
        let pending_requests = self.pending_requests.lock();
        let attribution =
            pending_requests.attribute_message(stream_id, |request| request.accepts_logs);
        let events = match attribution {
            Attribution::Request { request, .. } => Some(&request.events),
            Attribution::NoRequest => self.input_requests.dedicated_client(),
            Attribution::Ambiguous => None,
        };
        if let Some(events) = events {
            events.send(Event::Log(params));
            return;
        }
        drop(pending_requests);
        let data = params.get("data").map(Value::as_bytes).unwrap_or_default();
        self.log.record_line(OutputSource::LogNotification, data);
    }

    fn route_acknowledgement(&self, params: Object, stream_id: Option<u64>) {
        let subscription_id = params
            .get_object("_meta")
            .and_then(|fields| fields.get(meta::SUBSCRIPTION).and_then(parse_request_id));
        let Some(id) = stream_id.or(subscription_id) else { return };
        let events = self.pending_requests.lock().find_listen_events(id);
        if let Some(events) = events {
            events.send(Event::Notification(method::ACKNOWLEDGED, params));
        }
    }

    /// With `notifications/cancelled`, a modern server ends a subscription and a legacy server
    /// cancels one of its own requests.
    fn route_cancellation(&self, params: &Object) {
        let Some(request_id) = params.get("requestId") else { return };
        let listen_id = parse_request_id(request_id)
            .filter(|id| self.pending_requests.lock().find_listen_events(*id).is_some());
        match listen_id {
            Some(id) => self.deliver_result(id, Ok(Reply::Result(Object::new()))),
            None => self.input_requests.cancel_request(&request_id.to_json()),
        }
    }

    /// Ignores `method_name` if it is not a `list_changed` notification.
    fn route_list_changed(&self, method_name: &str) {
        if method_name == ListKind::Tool.list_changed_method() {
            self.tool_list_revision.fetch_add(1, Ordering::SeqCst);
        }
        for kind in ListKind::ALL {
            if kind.list_changed_method() == method_name {
                self.list_freshness[kind].invalidate();
            }
        }
    }
}

/// Parses an id that the gateway assigned, even if the server has made it a string or a float.
fn parse_request_id(id: Value<'_>) -> Option<u64> {
    std::str::from_utf8(id.as_bytes()).ok()?.trim_matches('"').trim_end_matches(".0").parse().ok()
}
