//! Tracks how many more requests one of hyper-util's pools can take.
//!
//! Such a pool opens a connection for every request that finds it empty, even if the server turns
//! out to speak HTTP/2. It then keeps a single HTTP/2 connection, and queues requests without a
//! timeout when that connection is at the server's stream limit. The client avoids both by sending
//! a request only to a pool that has capacity for it, and by adding a pool when none has.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicU64, Ordering},
    },
    time::{Duration, UNIX_EPOCH},
};

use tokio::{sync::watch, time::timeout};

use super::dialer::CONNECT_TIMEOUT;
use crate::net::error::SendError;

/// Streams on one HTTP/2 connection, if the server allows as many.
pub const MAX_STREAMS_PER_CONNECTION: u32 = 256;
/// An HTTP/2 connection is pinged when nothing has arrived for this long.
pub const PING_INTERVAL: Duration = Duration::from_secs(15);
/// An HTTP/2 connection gets no new requests if a ping has gone unanswered for this long.
const PING_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, PartialEq)]
pub enum PoolPhase {
    /// The first request is connecting; other requests wait for the protocol and the stream limit.
    Connecting,
    /// The pool opens a connection for each concurrent request.
    Http1,
    /// The pool has one connection, which it never replaces.
    Http2 { max_streams: u32 },
    /// The first connection failed. The requests that waited for it fail with the same error.
    Failed(SendError),
    /// The pool takes no new requests. Those in flight continue.
    Retired,
}

pub struct PoolCapacity {
    phase: watch::Sender<PoolPhase>,
    request_count: AtomicU32,
    /// Unix time. Unlike `Instant` it advances while the machine sleeps, which kills connections.
    last_read_seconds: AtomicU64,
}

/// Counts one request against a pool until its response ends or is dropped.
pub struct RequestPermit(Arc<PoolCapacity>);

impl PoolCapacity {
    /// Returns the capacity of a new pool and the permit of the request that connects it.
    pub fn new() -> (Arc<PoolCapacity>, RequestPermit) {
        let capacity = Arc::new(PoolCapacity {
            phase: watch::Sender::new(PoolPhase::Connecting),
            request_count: AtomicU32::new(1),
            last_read_seconds: AtomicU64::new(get_unix_seconds()),
        });
        (capacity.clone(), RequestPermit(capacity))
    }

    pub fn is_connecting(&self) -> bool {
        *self.phase.borrow() == PoolPhase::Connecting
    }

    pub fn may_open_connection(&self) -> bool {
        matches!(*self.phase.borrow(), PoolPhase::Connecting | PoolPhase::Http1)
    }

    pub fn is_usable(&self) -> bool {
        match *self.phase.borrow() {
            PoolPhase::Connecting | PoolPhase::Http1 => true,
            PoolPhase::Http2 { .. } => {
                let last_read_seconds = self.last_read_seconds.load(Ordering::Relaxed);
                get_unix_seconds().abs_diff(last_read_seconds)
                    <= (PING_INTERVAL + PING_TIMEOUT).as_secs()
            }
            PoolPhase::Failed(_) | PoolPhase::Retired => false,
        }
    }

    pub fn try_acquire(self: &Arc<Self>) -> Option<RequestPermit> {
        let max_requests = match *self.phase.borrow() {
            PoolPhase::Http1 => u32::MAX,
            PoolPhase::Http2 { max_streams } => max_streams,
            _ => return None,
        };
        let increment = |count| (count < max_requests).then(|| count + 1);
        self.request_count.fetch_update(Ordering::Relaxed, Ordering::Relaxed, increment).ok()?;
        Some(RequestPermit(self.clone()))
    }

    /// Waits for the end of [`PoolPhase::Connecting`], and returns the error of a failed attempt.
    /// A pool whose server sends no `SETTINGS` in time is retired, so that the caller opens another.
    pub async fn wait_for_connection(&self) -> Result<(), SendError> {
        let mut receiver = self.phase.subscribe();
        let connected = async {
            match receiver.wait_for(|phase| *phase != PoolPhase::Connecting).await.as_deref() {
                Ok(PoolPhase::Failed(error)) => Err(error.clone()),
                _ => Ok(()),
            }
        };
        // The margin lets a failed connection attempt report its own error first.
        timeout(CONNECT_TIMEOUT + PING_TIMEOUT, connected).await.unwrap_or_else(|_| {
            self.finish_connecting(PoolPhase::Retired);
            Ok(())
        })
    }

    /// Moves to `next` if the pool is still in [`PoolPhase::Connecting`].
    pub fn finish_connecting(&self, next: PoolPhase) {
        self.set_phase_if(next, |phase| *phase == PoolPhase::Connecting);
    }

    /// Applies the server's `SETTINGS_MAX_CONCURRENT_STREAMS`, where `None` means unlimited.
    pub fn set_stream_limit(&self, server_limit: Option<u32>) {
        // With a limit of 0, one request waits on the connection for the server to raise it.
        let max_streams = server_limit.unwrap_or(u32::MAX).clamp(1, MAX_STREAMS_PER_CONNECTION);
        self.set_phase_if(PoolPhase::Http2 { max_streams }, is_open);
    }

    pub fn retire(&self) {
        self.set_phase_if(PoolPhase::Retired, is_open);
    }

    pub fn record_read(&self) {
        self.last_read_seconds.store(get_unix_seconds(), Ordering::Relaxed);
    }

    fn set_phase_if(&self, next: PoolPhase, condition: impl FnOnce(&PoolPhase) -> bool) {
        self.phase.send_if_modified(|phase| {
            let is_modified = condition(phase);
            if is_modified {
                *phase = next;
            }
            is_modified
        });
    }
}

impl RequestPermit {
    pub fn retire_pool(&self) {
        self.0.retire();
    }
}

impl Drop for RequestPermit {
    fn drop(&mut self) {
        self.0.request_count.fetch_sub(1, Ordering::Relaxed);
        // If the connecting request was cancelled, one of the waiting requests must take over.
        if self.0.is_connecting() {
            self.0.finish_connecting(PoolPhase::Retired);
        }
    }
}

fn is_open(phase: &PoolPhase) -> bool {
    !matches!(phase, PoolPhase::Failed(_) | PoolPhase::Retired)
}

fn get_unix_seconds() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn permits_are_limited_to_the_stream_limit() {
        let (capacity, first_permit) = PoolCapacity::new();
        assert!(capacity.try_acquire().is_none());
        capacity.set_stream_limit(Some(2));
        let second_permit = capacity.try_acquire();
        assert!(second_permit.is_some() && capacity.try_acquire().is_none());
        drop(first_permit);
        assert!(capacity.try_acquire().is_some());
    }

    #[tokio::test]
    async fn cancelling_the_connecting_request_releases_waiters() {
        let (capacity, permit) = PoolCapacity::new();
        let (result, ()) = tokio::join!(capacity.wait_for_connection(), async { drop(permit) });
        assert_eq!(result, Ok(()));
        assert!(!capacity.is_usable());
    }

    #[tokio::test(start_paused = true)]
    async fn pool_is_retired_if_the_server_sends_no_settings() {
        let (capacity, _permit) = PoolCapacity::new();
        assert_eq!(capacity.wait_for_connection().await, Ok(()));
        assert!(!capacity.is_usable());
    }

    #[tokio::test]
    async fn waiters_share_a_connection_error() {
        let (capacity, permit) = PoolCapacity::new();
        let error = SendError::NotProcessed("refused".into());
        capacity.finish_connecting(PoolPhase::Failed(error.clone()));
        drop(permit);
        assert_eq!(capacity.wait_for_connection().await, Err(error));
    }

    #[test]
    fn http2_connection_that_ignores_pings_is_unusable() {
        let (capacity, _permit) = PoolCapacity::new();
        capacity.set_stream_limit(None);
        assert!(capacity.is_usable());
        let silence = PING_INTERVAL + PING_TIMEOUT + Duration::from_secs(1);
        capacity.last_read_seconds.fetch_sub(silence.as_secs(), Ordering::Relaxed);
        assert!(!capacity.is_usable());
    }
}
