//! The open connections and HTTP/2 streams of one listener, with their limit and timeouts.
//!
//! A periodic sweep compares each entry's counters with the previous sample, so a request sets no
//! timer of its own. An HTTP/2 stream is an entry like a connection: it counts against the same
//! limit and has the same timeouts, so multiplexing gives a client no additional resources.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;

use super::activity::{Activity, Command};

pub const SWEEP_INTERVAL: Duration = Duration::from_secs(15);
/// Bytes that an incomplete request must deliver in each `SWEEP_INTERVAL`.
pub const MIN_REQUEST_PROGRESS: usize = 32 << 10;
/// Consecutive sweeps during which a client may read none of its pending output.
const MAX_STALLED_SWEEPS: u32 = 3;
/// More than ten minutes, so that a load balancer closes an idle connection before the server does.
const MAX_IDLE_SWEEPS: u32 = 44;

/// The maximum number of connections plus HTTP/2 streams on one listener.
#[derive(Clone, Copy)]
pub struct ConnectionLimit {
    pub max: usize,
    /// Counts a rejection under the name of the listener's own constant.
    pub record_hit: fn(),
}

pub struct Registry {
    limit: ConnectionLimit,
    /// Keyed by the address of the entry's `Activity`.
    entries: Mutex<HashMap<usize, Entry>>,
    /// While set, each response is the last one on its connection.
    pub is_keep_alive_disabled: AtomicBool,
}

struct Entry {
    activity: Arc<Activity>,
    /// For an HTTP/2 stream: the connection that carries it.
    parent: Option<Arc<Activity>>,
    /// The counters at the previous sweep.
    previous: Option<ActivitySample>,
    inactive_sweep_count: u32,
}

#[derive(Clone, Copy)]
struct ActivitySample {
    received_bytes: usize,
    sent_bytes: usize,
    response_count: usize,
}

/// Keeps a connection or stream in the registry until it is dropped.
pub struct Registration {
    pub registry: Arc<Registry>,
    pub activity: Arc<Activity>,
}

impl Registry {
    pub fn new(limit: ConnectionLimit) -> Arc<Registry> {
        Arc::new(Registry {
            limit,
            entries: Mutex::default(),
            is_keep_alive_disabled: AtomicBool::new(false),
        })
    }

    /// Registers a connection, or a stream of `parent`. Returns `None` at the limit.
    pub fn register(self: &Arc<Self>, parent: Option<&Arc<Activity>>) -> Option<Registration> {
        let activity = Arc::new(Activity::default());
        let mut entries = self.entries.lock();
        if entries.len() >= self.limit.max {
            (self.limit.record_hit)();
            return None;
        }
        if let Some(parent) = parent {
            parent.open_stream_count.fetch_add(1, Relaxed);
        }
        let entry = Entry {
            activity: activity.clone(),
            parent: parent.cloned(),
            previous: None,
            inactive_sweep_count: 0,
        };
        entries.insert(Arc::as_ptr(&activity).addr(), entry);
        Some(Registration { registry: self.clone(), activity })
    }

    pub fn is_empty(&self) -> bool {
        self.entries.lock().is_empty()
    }

    pub fn broadcast_command(&self, command: Command) {
        for entry in self.entries.lock().values() {
            entry.activity.send_command(command);
        }
    }

    /// Ends the entries that are too slow, stalled or idle. Call it every `SWEEP_INTERVAL`.
    pub fn sweep_entries(&self) {
        let mut entries = self.entries.lock();
        let is_crowded = entries.len() > self.limit.max / 2;
        let max_idle_sweeps = if is_crowded { 1 } else { MAX_IDLE_SWEEPS };
        for entry in entries.values_mut() {
            if let Some(parent) = &entry.parent
                && entry.activity.command() == Command::Close
            {
                // The previous sweep could not reset this stream, because the connection's socket is
                // blocked in the middle of one of its frames.
                parent.send_command(Command::Close);
            } else if let Some(command) = entry.check_timeouts(max_idle_sweeps) {
                entry.activity.send_command(command);
            }
        }
    }
}

impl Entry {
    /// Takes a new sample, and returns the command that ends the entry if a timeout has expired.
    fn check_timeouts(&mut self, max_idle_sweeps: u32) -> Option<Command> {
        let activity = &*self.activity;
        let current = ActivitySample {
            received_bytes: activity.received_bytes.load(Relaxed),
            sent_bytes: activity.sent_bytes.load(Relaxed),
            response_count: activity.response_count.load(Relaxed),
        };
        let previous = self.previous.replace(current)?;

        // Output on an HTTP/2 connection includes PING acknowledgements, which are not progress.
        let is_output_progress = self.parent.is_some() || activity.is_http1.load(Relaxed);
        let is_active = activity.is_serving.load(Relaxed)
            || activity.open_stream_count.load(Relaxed) > 0
            || current.response_count != previous.response_count
            || (is_output_progress && current.sent_bytes != previous.sent_bytes);
        if is_active {
            self.inactive_sweep_count = 0;
            return None;
        }
        self.inactive_sweep_count += 1;

        if activity.has_unread_output() {
            let is_stalled = self.inactive_sweep_count >= MAX_STALLED_SWEEPS;
            return record_limit_hit!(MAX_STALLED_SWEEPS, is_stalled).then_some(Command::Close);
        }
        let is_idle = self.inactive_sweep_count >= max_idle_sweeps;
        if activity.is_http2.load(Relaxed) {
            // GOAWAY tells the client that a request which crosses it was not processed.
            return record_limit_hit!(MAX_IDLE_SWEEPS, is_idle).then_some(Command::Drain);
        }
        let is_reading_request = previous.received_bytes > 0 || current.response_count == 0;
        let has_expired = if is_reading_request {
            let required_bytes = previous.received_bytes + MIN_REQUEST_PROGRESS;
            record_limit_hit!(MIN_REQUEST_PROGRESS, current.received_bytes < required_bytes)
        } else {
            record_limit_hit!(MAX_IDLE_SWEEPS, is_idle && current.received_bytes == 0)
        };
        has_expired.then_some(Command::Close)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let entry = self.registry.entries.lock().remove(&Arc::as_ptr(&self.activity).addr());
        if let Some(parent) = entry.and_then(|entry| entry.parent) {
            parent.open_stream_count.fetch_sub(1, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number of the sweep that closes an HTTP/1 connection, if one of the first 99 does.
    fn find_closing_sweep(prepare: fn(&Activity), before_each_sweep: fn(&Activity)) -> Option<u32> {
        let registry = Registry::new(ConnectionLimit { max: 100, record_hit: || {} });
        let registration = registry.register(None).unwrap();
        let activity = &registration.activity;
        activity.is_http1.store(true, Relaxed);
        prepare(activity);
        (1..100).find(|_| {
            before_each_sweep(activity);
            registry.sweep_entries();
            activity.command() == Command::Close
        })
    }

    #[test]
    fn silent_or_slow_request_is_closed_at_the_second_sweep() {
        assert_eq!(find_closing_sweep(|_| {}, |_| {}), Some(2));
        let receive_slowly = |activity: &Activity| {
            activity.received_bytes.fetch_add(100, Relaxed);
        };
        assert_eq!(find_closing_sweep(Activity::mark_response_ready, receive_slowly), Some(2));
    }

    #[test]
    fn connection_that_makes_progress_or_waits_for_the_server_stays_open() {
        let receive = |activity: &Activity| {
            activity.received_bytes.fetch_add(MIN_REQUEST_PROGRESS, Relaxed);
        };
        let send = |activity: &Activity| {
            activity.sent_bytes.fetch_add(1, Relaxed);
        };
        assert_eq!(find_closing_sweep(|_| {}, receive), None);
        assert_eq!(find_closing_sweep(Activity::mark_request_received, |_| {}), None);
        assert_eq!(find_closing_sweep(Activity::mark_response_ready, send), None);
    }

    #[test]
    fn stalled_reader_is_closed_after_max_stalled_sweeps() {
        let block = |activity: &Activity| activity.is_write_blocked.store(true, Relaxed);
        assert_eq!(find_closing_sweep(Activity::mark_response_ready, block), Some(4));
    }

    #[test]
    fn idle_connection_is_closed_after_max_idle_sweeps() {
        assert_eq!(find_closing_sweep(Activity::mark_response_ready, |_| {}), Some(45));
    }
}
