//! The queue that carries a server's notifications and input requests to one client.
//!
//! Sending never blocks, so a slow client cannot stall the reader of a shared server.

use std::{
    collections::VecDeque,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use parking_lot::Mutex;

use super::{InputRequest, Json, Object};

/// The size at which a queue is full. A full queue drops new log messages, and evicts one older
/// event for each other new event.
const MAX_QUEUED_BYTES: usize = 4 << 20;
/// How many events at each end of a full queue are examined for eviction.
const MAX_EVICTION_SCAN: usize = 64;

#[derive(Debug)]
pub enum Event {
    /// The `params` of a progress notification.
    Progress(Object),
    /// The `params` of a log message.
    Log(Object),
    /// The method and `params` of any other notification.
    Notification(&'static str, Object),
    InputRequest(InputRequest),
    /// The server cancelled the input request with this id.
    InputCancelled(u64),
    /// The client did not respond to an input request in time.
    InputTimedOut,
    /// The client's response was withheld from the server, because the call is no longer authorized.
    InputDenied,
}

impl Event {
    fn memory_size(&self) -> usize {
        let payload_size = match self {
            Event::Progress(params) | Event::Log(params) | Event::Notification(_, params) => {
                params.memory_size()
            }
            Event::InputRequest(request) => request.params.memory_size(),
            Event::InputCancelled(_) | Event::InputTimedOut | Event::InputDenied => 0,
        };
        size_of::<Event>() + payload_size
    }

    /// Whether a client that receives this event no longer needs `older`.
    fn supersedes(&self, older: &Event) -> bool {
        match (self, older) {
            (Event::Progress(_), Event::Progress(_)) => true,
            (Event::Notification(method, params), Event::Notification(old_method, old_params)) => {
                let is_equal = |key: &&str| params.get_json(key) == old_params.get_json(key);
                method == old_method && ["uri", "taskId"].iter().all(is_equal)
            }
            (Event::InputRequest(_), Event::InputRequest(old_request)) => !old_request.is_pending(),
            (Event::InputCancelled(_), Event::InputCancelled(_)) => true,
            _ => false,
        }
    }
}

/// A handle to a queue with one consumer. Clones share the queue and compare equal.
#[derive(Clone, Default)]
pub struct EventQueue(Arc<Mutex<QueueState>>);

#[derive(Default)]
struct QueueState {
    events: VecDeque<Event>,
    queued_bytes: usize,
    consumer_waker: Option<Waker>,
    is_cancelled: bool,
    cancel_reason: Option<Json>,
}

impl QueueState {
    fn push_event(&mut self, event: Event) {
        // After cancellation nobody would respond. Dropping an input request rejects it.
        if self.is_cancelled && matches!(event, Event::InputRequest(_)) {
            return;
        }
        if record_limit_hit!(MAX_QUEUED_BYTES, self.queued_bytes > MAX_QUEUED_BYTES) {
            if matches!(event, Event::Log(_)) {
                return;
            }
            if let Some(index) = self.select_eviction_index(&event)
                && let Some(evicted) = self.events.remove(index)
            {
                self.queued_bytes -= evicted.memory_size();
            }
        }
        self.queued_bytes += event.memory_size();
        self.events.push_back(event);
    }

    /// Selects the newest event that `new_event` supersedes, or else the oldest notification or
    /// log message.
    fn select_eviction_index(&self, new_event: &Event) -> Option<usize> {
        let mut newest = self.events.iter().enumerate().rev().take(MAX_EVICTION_SCAN);
        if let Some((index, _)) = newest.find(|(_, event)| new_event.supersedes(event)) {
            return Some(index);
        }
        let mut oldest = self.events.iter().take(MAX_EVICTION_SCAN);
        oldest.position(|event| matches!(event, Event::Notification(..) | Event::Log(_)))
    }
}

impl EventQueue {
    pub fn send(&self, event: Event) {
        self.update_and_wake(|state| state.push_event(event));
    }

    /// Records that the client cancelled its request, and wakes the consumer.
    pub fn cancel(&self, reason: Option<Json>) {
        self.update_and_wake(|state| {
            state.is_cancelled = true;
            state.cancel_reason = reason;
        });
    }

    fn update_and_wake(&self, update: impl FnOnce(&mut QueueState)) {
        let mut state = self.0.lock();
        update(&mut state);
        let waker = state.consumer_waker.take();
        // Unlock first, so that the woken consumer does not contend for the lock.
        drop(state);
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.lock().is_cancelled
    }

    pub fn cancel_reason(&self) -> Option<Json> {
        self.0.lock().cancel_reason.clone()
    }

    /// Removes the next event. If the queue is empty, the next `send` or `cancel` wakes `context`.
    pub fn poll_event(&self, context: &Context<'_>) -> Option<Event> {
        let mut state = self.0.lock();
        let event = state.events.pop_front();
        match &event {
            Some(event) => state.queued_bytes -= event.memory_size(),
            // `clone_from` skips the clone if the stored waker already wakes this task.
            None => state
                .consumer_waker
                .get_or_insert_with(|| Waker::noop().clone())
                .clone_from(context.waker()),
        }
        event
    }

    /// Waits for the next event. Dropping the future loses no event.
    pub fn next_event(&self) -> impl Future<Output = Event> {
        std::future::poll_fn(|context| self.poll_event(context).map_or(Poll::Pending, Poll::Ready))
    }
}

impl std::fmt::Debug for EventQueue {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("EventQueue")
    }
}

impl PartialEq for EventQueue {
    fn eq(&self, other: &EventQueue) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
