//! The requests in flight on one connection, and the attribution of server messages to them.
//!
//! A legacy server's input requests and log messages do not name the request that caused them.
//! When several clients share the server, such a message is attributed only if every candidate
//! request is from the same client, so that no client receives another's messages.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::{sync::oneshot, time::Instant};

use super::request::{InputCheck, OutboundRequest};
use crate::{
    protocol::{Era, Event, EventQueue, Object, RequestOrigin, names::method},
    upstream::error::{ErrorCause, RequestResult, UpstreamError},
};

/// Requests in flight on one connection. Each costs a few hundred bytes besides its message.
const MAX_IN_FLIGHT: usize = 16_384;
/// How long a server may still send messages on behalf of a cancelled request.
const CANCELLATION_GRACE_PERIOD: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct PendingRequests {
    last_id: u64,
    requests: BTreeMap<u64, PendingRequest>,
    last_cancellation: Option<Cancellation>,
}

pub struct PendingRequest {
    method: &'static str,
    pub origin: RequestOrigin,
    pub events: EventQueue,
    pub input_timeout: Duration,
    may_receive_input: Option<InputCheck>,
    has_progress_token: bool,
    /// A modern server logs only for requests that name a log level.
    pub accepts_logs: bool,
    /// The result has been delivered, so no event may follow.
    is_completed: bool,
    /// The time of the last progress notification or input response.
    last_activity: Option<Instant>,
    /// Unanswered input requests that were delivered through `events`.
    delivered_input_count: usize,
    /// Unanswered input requests that this request may have caused. They pause its timeout.
    pause_count: usize,
    /// `None` after completion, or if the reply arrives in the request's own HTTP response.
    result_sender: Option<oneshot::Sender<RequestResult>>,
}

struct Cancellation {
    cancelled_at: Instant,
    /// `Stateless` if several clients have cancelled within the grace period.
    origin: RequestOrigin,
    /// The highest request id that had been assigned at `cancelled_at`.
    last_id: u64,
}

/// Which request a server message belongs to.
pub enum Attribution<'a> {
    Request {
        id: u64,
        request: &'a PendingRequest,
    },
    /// No client request is in flight.
    NoRequest,
    /// The message could be for any of several clients.
    Ambiguous,
}

/// What the timeout needs to know about a request.
#[derive(Default)]
pub struct RequestActivity {
    pub is_waiting_for_input: bool,
    /// The time since the last progress notification or input response, if there has been one.
    pub idle_time: Option<Duration>,
}

/// The requests whose timeouts one input request has paused.
pub struct InputPause {
    /// The request through whose `events` the input request is delivered.
    carrier_id: u64,
    paused_ids: Vec<u64>,
}

impl InputPause {
    /// Whether only one request can have caused the input request.
    pub fn is_unambiguous(&self) -> bool {
        self.paused_ids.len() == 1
    }
}

impl PendingRequest {
    pub fn new(
        outbound: &OutboundRequest<'_>,
        era: Era,
        result_sender: Option<oneshot::Sender<RequestResult>>,
    ) -> PendingRequest {
        let request = outbound.request;
        PendingRequest {
            method: request.method,
            origin: request.origin.clone(),
            events: outbound.events.clone(),
            input_timeout: outbound.input_timeout,
            may_receive_input: outbound.may_receive_input.clone(),
            has_progress_token: request.progress_token().is_some(),
            accepts_logs: era == Era::Legacy || request.effective_log_level().is_some(),
            is_completed: false,
            last_activity: None,
            delivered_input_count: 0,
            pause_count: 0,
            result_sender,
        }
    }

    fn is_active_client_request(&self) -> bool {
        !self.is_completed && !matches!(self.origin, RequestOrigin::Gateway)
    }
}

impl PendingRequests {
    /// Adds `request` and returns its id, which is also its progress token.
    pub fn insert(&mut self, request: PendingRequest) -> Result<u64, UpstreamError> {
        if record_limit_hit!(MAX_IN_FLIGHT, self.requests.len() >= MAX_IN_FLIGHT) {
            let cause = ErrorCause::TooManyRequests { limit: MAX_IN_FLIGHT };
            return Err(UpstreamError::Unavailable(cause.into()));
        }
        self.last_id += 1;
        self.requests.insert(self.last_id, request);
        Ok(self.last_id)
    }

    /// The only way that a request leaves the table, however it ends.
    pub fn remove(&mut self, id: u64, was_cancelled: bool) {
        if let Some(request) = self.requests.remove(&id)
            && was_cancelled
        {
            self.record_cancellation(request.origin);
        }
    }

    /// Marks the request completed and returns the sender for its result, if it has one.
    pub fn complete(&mut self, id: u64) -> Option<oneshot::Sender<RequestResult>> {
        let request = self.requests.get_mut(&id)?;
        request.is_completed = request.result_sender.is_some();
        request.result_sender.take()
    }

    /// Fails every request that waits for a reply on the shared stream.
    pub fn fail_all(&mut self, cause: &Arc<ErrorCause>) {
        for sender in self.requests.values_mut().filter_map(|request| request.result_sender.take())
        {
            let _ = sender.send(Err(UpstreamError::ConnectionLost(cause.clone())));
        }
    }

    pub fn get_activity(&self, id: u64) -> RequestActivity {
        let Some(request) = self.requests.get(&id) else { return RequestActivity::default() };
        RequestActivity {
            is_waiting_for_input: request.pause_count > 0,
            idle_time: request.last_activity.map(|time| time.elapsed()),
        }
    }

    /// Forwards a progress notification and renews the request's timeout.
    pub fn forward_progress(&mut self, id: u64, params: Object) {
        if let Some(request) = self.requests.get_mut(&id)
            && request.has_progress_token
            && !request.is_completed
        {
            request.last_activity = Some(Instant::now());
            request.events.send(Event::Progress(params));
        }
    }

    /// Returns the event queue of request `id` if it is a `subscriptions/listen`.
    pub fn find_listen_events(&self, id: u64) -> Option<EventQueue> {
        let request = self.requests.get(&id).filter(|request| request.method == method::LISTEN)?;
        Some(request.events.clone())
    }

    /// Attributes a message that names no request. `stream_id` is the request in whose HTTP
    /// response the message arrived, if any.
    pub fn attribute_message(
        &self,
        stream_id: Option<u64>,
        is_candidate: impl Fn(&PendingRequest) -> bool,
    ) -> Attribution<'_> {
        if let Some(id) = stream_id {
            return match self.requests.get(&id) {
                Some(request) if request.is_active_client_request() => {
                    Attribution::Request { id, request }
                }
                _ => Attribution::NoRequest,
            };
        }
        let candidates =
            || self.active_client_requests().filter(|(_, request)| is_candidate(request));
        let Some((oldest_id, oldest)) = candidates().next() else { return Attribution::NoRequest };
        let may_be_for_cancelled_request =
            self.last_cancellation.as_ref().is_some_and(|cancellation| {
                oldest_id <= cancellation.last_id
                    && cancellation.is_within_grace_period()
                    && !is_same_client(&cancellation.origin, &oldest.origin)
            });
        if may_be_for_cancelled_request
            || candidates().skip(1).any(|(_, other)| !is_same_client(&oldest.origin, &other.origin))
        {
            return Attribution::Ambiguous;
        }
        // A request that is waiting for input may be suspended, with no client reading its events.
        let (id, request) = candidates()
            .find(|(_, request)| request.delivered_input_count == 0)
            .unwrap_or((oldest_id, oldest));
        Attribution::Request { id, request }
    }

    /// Pauses the timeout of each request that may have caused the input request delivered through
    /// `carrier_id`. On a shared stream (`stream_id` is `None`), that is every client request.
    pub fn pause_timeouts(&mut self, stream_id: Option<u64>, carrier_id: u64) -> InputPause {
        let paused_ids: Vec<u64> = match stream_id {
            Some(_) => vec![carrier_id],
            None => self.active_client_requests().map(|(id, _)| id).collect(),
        };
        for id in &paused_ids {
            let Some(request) = self.requests.get_mut(id) else { continue };
            request.pause_count += 1;
            if *id == carrier_id {
                request.delivered_input_count += 1;
            }
        }
        InputPause { carrier_id, paused_ids }
    }

    /// Returns the check and the event queue of each running request that `pause` covers.
    pub fn collect_input_checks(&self, pause: &InputPause) -> Vec<(InputCheck, EventQueue)> {
        (pause.paused_ids.iter())
            .filter_map(|id| self.requests.get(id).filter(|request| !request.is_completed))
            .filter_map(|request| {
                Some((request.may_receive_input.clone()?, request.events.clone()))
            })
            .collect()
    }

    /// Reverses [`PendingRequests::pause_timeouts`], and renews the timeouts.
    pub fn resume_timeouts(&mut self, pause: &InputPause) {
        for id in &pause.paused_ids {
            let Some(request) = self.requests.get_mut(id) else { continue };
            request.pause_count -= 1;
            if *id == pause.carrier_id {
                request.delivered_input_count -= 1;
            }
            request.last_activity = Some(Instant::now());
        }
    }

    fn active_client_requests(&self) -> impl Iterator<Item = (u64, &PendingRequest)> {
        self.requests
            .iter()
            .filter(|(_, request)| request.is_active_client_request())
            .map(|(id, request)| (*id, request))
    }

    /// Records a cancellation that the server may not have processed yet.
    fn record_cancellation(&mut self, origin: RequestOrigin) {
        if matches!(origin, RequestOrigin::Gateway) {
            return;
        }
        let follows_other_client = self.last_cancellation.as_ref().is_some_and(|previous| {
            previous.is_within_grace_period() && !is_same_client(&previous.origin, &origin)
        });
        self.last_cancellation = Some(Cancellation {
            cancelled_at: Instant::now(),
            origin: if follows_other_client { RequestOrigin::Stateless } else { origin },
            last_id: self.last_id,
        });
    }
}

impl Cancellation {
    fn is_within_grace_period(&self) -> bool {
        self.cancelled_at.elapsed() < CANCELLATION_GRACE_PERIOD
    }
}

/// Two stateless requests are never known to be from the same client.
fn is_same_client(left: &RequestOrigin, right: &RequestOrigin) -> bool {
    matches!(
        (left, right),
        (RequestOrigin::Session(left), RequestOrigin::Session(right)) if left == right
    )
}
