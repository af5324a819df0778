//! The messages that one request produces for its client: any number of notifications and input
//! requests, then at most one reply.

use std::{
    future::poll_fn,
    mem,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio_util::task::AbortOnDropHandle;

use super::session::Session;
use crate::protocol::{
    EncodedMessage, Era, ErrorCode, Event, EventQueue, Framing, InputRequest, Json, JsonWriter,
    LogLevel, Object, Reply, RpcError,
    names::{meta, method},
};

/// The id of a stream that answers no single request. A JSON-RPC id is never an object.
const NO_REQUEST_ID: Json = Json::EMPTY_OBJECT;

/// The replies of a batch, each with the id of its request if that could be parsed.
type BatchReplies = Vec<(Option<Json>, Reply)>;

/// A request in flight. Polling the stream runs the request, and dropping it cancels the request.
pub struct ResponseStream {
    id: Json,
    events: EventQueue,
    era: Era,
    progress_token: Option<Json>,
    /// The log level of a modern request. A legacy client's level is read from its session.
    log_level: Option<LogLevel>,
    /// The session through which the client cancels this request and responds to input requests.
    session: Option<Arc<Session>>,
    state: ResponseState,
}

enum ResponseState {
    Running(BoxFuture<'static, Reply>),
    /// The reply is held back until the events that preceded it have been delivered.
    Finished(Reply),
    Batch {
        pending: Vec<ResponseStream>,
        replies: BatchReplies,
    },
    Closed,
}

pub enum OutgoingMessage {
    Notification(&'static str, Object),
    /// Dropping this message without encoding it tells the upstream that no response will come.
    InputRequest(InputRequest),
    Reply(Reply),
    BatchReply(BatchReplies),
    /// The request was cancelled, or its reply has already been returned.
    End,
}

impl OutgoingMessage {
    /// Whether more messages follow this one.
    pub fn is_interim(&self) -> bool {
        matches!(self, OutgoingMessage::Notification(..) | OutgoingMessage::InputRequest(_))
    }
}

impl ResponseStream {
    /// `handler` sends its interim messages to `events`, and returns the reply.
    pub(super) fn new(
        id: Json,
        events: EventQueue,
        handler: impl Future<Output = Reply> + Send + 'static,
    ) -> Self {
        Self::from_state(id, events, ResponseState::Running(handler.boxed()), None)
    }

    /// A stream that replies with one array after each request in `pending` has replied or been
    /// cancelled. `replies` holds the errors of the requests that could not start.
    pub(super) fn for_batch(
        session: &Arc<Session>,
        pending: Vec<ResponseStream>,
        replies: BatchReplies,
    ) -> Self {
        let state = ResponseState::Batch { pending, replies };
        Self::from_state(NO_REQUEST_ID, EventQueue::default(), state, Some(session.clone()))
    }

    /// A stream that belongs to no request. It ends without a reply when `producer` completes.
    pub(super) fn for_session(
        session: &Arc<Session>,
        events: EventQueue,
        producer: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        let queue = events.clone();
        let handler = producer.map(move |()| {
            // A cancelled stream discards its reply.
            queue.cancel(None);
            Reply::Result(Object::new())
        });
        let state = ResponseState::Running(handler.boxed());
        Self::from_state(NO_REQUEST_ID, events, state, Some(session.clone()))
    }

    fn from_state(
        id: Json,
        events: EventQueue,
        state: ResponseState,
        session: Option<Arc<Session>>,
    ) -> Self {
        let era = Era::Legacy;
        ResponseStream { id, events, era, progress_token: None, log_level: None, session, state }
    }

    /// Sets the values that decide which progress and log notifications the client receives.
    pub(super) fn with_notification_options(
        mut self,
        era: Era,
        progress_token: Option<Json>,
        log_level: Option<LogLevel>,
    ) -> Self {
        self.era = era;
        self.progress_token = progress_token;
        self.log_level = log_level;
        self
    }

    /// Lets the client of `session` cancel this request by its id.
    pub(super) fn register_with_session(&mut self, session: &Arc<Session>) -> Result<(), RpcError> {
        session.register_request(&self.id, &self.events)?;
        self.session = Some(session.clone());
        Ok(())
    }

    pub(super) fn era(&self) -> Era {
        self.era
    }

    /// False for a batch and for a session's standalone stream.
    pub(super) fn has_request_id(&self) -> bool {
        !self.id.value().is_object()
    }

    pub(super) fn is_running(&self) -> bool {
        matches!(self.state, ResponseState::Running(_) | ResponseState::Batch { .. })
    }

    /// Cancel-safe: dropping the future loses no message.
    pub fn next_message(&mut self) -> impl Future<Output = OutgoingMessage> {
        poll_fn(|context| self.poll_message(context))
    }

    pub(super) fn poll_message(&mut self, context: &mut Context<'_>) -> Poll<OutgoingMessage> {
        if let ResponseState::Batch { pending, replies } = &mut self.state {
            let message = ready!(poll_batch(pending, replies, context));
            if !message.is_interim() {
                self.state = ResponseState::Closed;
            }
            return Poll::Ready(message);
        }
        if let ResponseState::Running(handler) = &mut self.state
            && !self.events.is_cancelled()
            && let Poll::Ready(reply) = handler.poll_unpin(context)
        {
            self.state = ResponseState::Finished(reply);
        }
        let interim = std::iter::from_fn(|| self.events.poll_event(context))
            .find_map(|event| self.convert_event(event));
        // `poll_event` has registered the waker by now, so no cancellation can be missed.
        if self.events.is_cancelled() {
            self.state = ResponseState::Closed;
        }
        match (&self.state, interim) {
            (ResponseState::Closed, _) => Poll::Ready(OutgoingMessage::End),
            (_, Some(message)) => Poll::Ready(message),
            (ResponseState::Running(_), None) => Poll::Pending,
            (_, None) => Poll::Ready(match mem::replace(&mut self.state, ResponseState::Closed) {
                ResponseState::Finished(reply) => OutgoingMessage::Reply(reply),
                _ => OutgoingMessage::End,
            }),
        }
    }

    /// Returns `None` for an event that this client must not receive.
    fn convert_event(&self, event: Event) -> Option<OutgoingMessage> {
        match event {
            Event::Notification(method, params) => {
                Some(OutgoingMessage::Notification(method, params))
            }
            Event::Progress(params) => {
                let params = params.with(meta::PROGRESS_TOKEN, self.progress_token.clone()?);
                Some(OutgoingMessage::Notification(method::PROGRESS, params))
            }
            Event::Log(params) => {
                let min_level = match self.era {
                    Era::Modern => self.log_level?,
                    Era::Legacy => self.session.as_ref()?.log_level().unwrap_or(LogLevel::DEBUG),
                };
                let level = LogLevel::parse(params.get("level")).ok()?;
                (level >= min_level).then_some(OutgoingMessage::Notification(method::LOG, params))
            }
            Event::InputRequest(request) => {
                request.is_pending().then_some(OutgoingMessage::InputRequest(request))
            }
            Event::InputCancelled(id) => {
                self.session.as_ref()?.take_input_request(id)?;
                let params = Object::new().with("requestId", Json::number(id));
                Some(OutgoingMessage::Notification(method::CANCELLED, params))
            }
            Event::InputTimedOut | Event::InputDenied => None,
        }
    }

    /// Serializes `message`, or returns `None` if there is nothing to send. An input request is
    /// also stored in the session, where the client's response will find it.
    pub(super) fn encode_message(
        &self,
        message: OutgoingMessage,
        framing: Framing,
    ) -> Option<EncodedMessage> {
        Some(match message {
            OutgoingMessage::Notification(method, params) => {
                JsonWriter::encode_notification(framing, method, &params)
            }
            OutgoingMessage::InputRequest(request) => {
                let encoded = JsonWriter::encode_input_request(framing, &request);
                self.session.as_ref()?.register_input_request(request);
                encoded
            }
            OutgoingMessage::Reply(reply) => {
                JsonWriter::encode_response(framing, Some(&self.id), &reply)
            }
            OutgoingMessage::BatchReply(replies) => {
                JsonWriter::encode_batch_response(framing, &replies)
            }
            OutgoingMessage::End => return None,
        })
    }

    /// Moves the handler to its own task, so that it continues while the client is slow to read.
    /// Dropping the stream still cancels it.
    pub(super) fn spawn_detached(&mut self) {
        self.state = match mem::replace(&mut self.state, ResponseState::Closed) {
            ResponseState::Running(handler) => {
                let task = AbortOnDropHandle::new(tokio::spawn(handler));
                let handler = task.map(|result| {
                    result.unwrap_or_else(|_| {
                        let message = "Internal error: the task that served this request failed";
                        ErrorCode::INTERNAL_ERROR.with_message(message).into()
                    })
                });
                ResponseState::Running(handler.boxed())
            }
            ResponseState::Batch { mut pending, replies } => {
                for stream in &mut pending {
                    stream.spawn_detached();
                }
                ResponseState::Batch { pending, replies }
            }
            completed => completed,
        };
    }

    /// Cancels the request and returns its last message: an error reply with `reason`, unless the
    /// request was already cancelled or the stream has no request id.
    pub(super) fn abort_request(&mut self, reason: &str) -> OutgoingMessage {
        self.state = ResponseState::Closed;
        let was_cancelled = self.events.is_cancelled();
        self.events.cancel(None);
        if was_cancelled || !self.has_request_id() {
            return OutgoingMessage::End;
        }
        OutgoingMessage::Reply(ErrorCode::INTERNAL_ERROR.with_message(reason).into())
    }
}

impl Drop for ResponseStream {
    fn drop(&mut self) {
        if let Some(session) = &self.session {
            session.unregister_request(&self.id, &self.events);
        }
    }
}

/// Returns the next interim message of any request in `pending`, and moves completed requests to
/// `replies`. When none is pending, returns the batch's reply.
fn poll_batch(
    pending: &mut Vec<ResponseStream>,
    replies: &mut BatchReplies,
    context: &mut Context<'_>,
) -> Poll<OutgoingMessage> {
    let mut interim = None;
    pending.retain_mut(|stream| {
        if interim.is_some() {
            return true;
        }
        match stream.poll_message(context) {
            Poll::Pending => true,
            Poll::Ready(OutgoingMessage::Reply(reply)) => {
                replies.push((Some(stream.id.clone()), reply));
                false
            }
            Poll::Ready(message) if message.is_interim() => {
                interim = Some(message);
                true
            }
            Poll::Ready(_) => false,
        }
    });
    match interim {
        Some(message) => Poll::Ready(message),
        None if !pending.is_empty() => Poll::Pending,
        None if replies.is_empty() => Poll::Ready(OutgoingMessage::End),
        None => Poll::Ready(OutgoingMessage::BatchReply(mem::take(replies))),
    }
}
