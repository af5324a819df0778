//! Decides whether an idle HTTP/1.1 connection is safe to reuse.
//!
//! HTTP/1.1 has no graceful close. If a request crosses the server's idle close on the network, the
//! client cannot tell whether it ran, so it can neither succeed nor be resent. A connection is
//! therefore not reused when the server may be about to close it.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use http::{HeaderMap, HeaderName};

const KEEP_ALIVE: HeaderName = HeaderName::from_static("keep-alive");

/// The idle timeout of uvicorn, which does not announce it, and of Node and Apache.
const COMMON_IDLE_TIMEOUT: Duration = Duration::from_secs(5);
/// Allows for the round trip between the server's timer and the arrival of a request.
const MARGIN_BEFORE_CLOSE: Duration = Duration::from_secs(1);
/// Allows for a late timer. A connection that is still open after this has a longer timeout.
const MARGIN_AFTER_CLOSE: Duration = Duration::from_millis(500);
/// Up to this idle time a connection is always used, and its close is not taken for a timeout.
const MIN_IDLE_TIMEOUT: Duration = Duration::from_millis(250);

/// What is known about one origin's idle timeout. Each field is in milliseconds, or 0 if unknown.
#[derive(Default)]
pub struct KeepAlivePolicy {
    announced_timeout_ms: AtomicU64,
    observed_timeout_ms: AtomicU64,
}

impl KeepAlivePolicy {
    /// Records `Keep-Alive: timeout=N` if the response headers have it.
    pub fn record_announcement(&self, headers: &HeaderMap) {
        if let Some(seconds) = parse_timeout_seconds(headers) {
            let timeout_ms = seconds.saturating_mul(1000).max(1);
            self.announced_timeout_ms.store(timeout_ms, Ordering::Relaxed);
        }
    }

    /// Records that the server closed a connection after `idle_time`.
    pub fn record_close(&self, idle_time: Duration) {
        if idle_time > MIN_IDLE_TIMEOUT {
            self.observed_timeout_ms.store(idle_time.as_millis() as u64, Ordering::Relaxed);
        }
    }

    pub fn is_reusable(&self, idle_time: Duration) -> bool {
        if idle_time <= MIN_IDLE_TIMEOUT {
            return true;
        }
        // An observed close may have had another cause, such as a restart, so it excludes only a
        // window of idle times and not every longer one.
        let is_near = |timeout: Duration| {
            idle_time + MARGIN_BEFORE_CLOSE >= timeout && idle_time <= timeout + MARGIN_AFTER_CLOSE
        };
        if load_duration(&self.observed_timeout_ms).is_some_and(is_near) {
            return false;
        }
        match load_duration(&self.announced_timeout_ms) {
            Some(timeout) => idle_time + MARGIN_BEFORE_CLOSE < timeout,
            None => !is_near(COMMON_IDLE_TIMEOUT),
        }
    }
}

fn load_duration(milliseconds: &AtomicU64) -> Option<Duration> {
    let milliseconds = milliseconds.load(Ordering::Relaxed);
    (milliseconds > 0).then(|| Duration::from_millis(milliseconds))
}

fn parse_timeout_seconds(headers: &HeaderMap) -> Option<u64> {
    headers.get(KEEP_ALIVE)?.to_str().ok()?.split(',').find_map(|parameter| {
        let (name, value) = parameter.split_once('=')?;
        name.trim().eq_ignore_ascii_case("timeout").then(|| value.trim().parse().ok())?
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check_reuse<const N: usize>(policy: &KeepAlivePolicy, idle_ms: [u64; N]) -> [bool; N] {
        idle_ms.map(|idle_ms| policy.is_reusable(Duration::from_millis(idle_ms)))
    }

    fn create_policy(keep_alive: &str) -> KeepAlivePolicy {
        let policy = KeepAlivePolicy::default();
        let headers = HeaderMap::from_iter([(KEEP_ALIVE, keep_alive.parse().unwrap())]);
        policy.record_announcement(&headers);
        policy
    }

    #[test]
    fn unknown_timeout_excludes_only_idle_times_near_five_seconds() {
        let reuse = check_reuse(&KeepAlivePolicy::default(), [3900, 4000, 5400, 6000, 30_000]);
        assert_eq!(reuse, [true, false, false, true, true]);
    }

    #[test]
    fn announced_timeout_applies_with_a_margin() {
        let reuse =
            check_reuse(&create_policy("max=100, Timeout=20"), [5000, 18_900, 19_000, 60_000]);
        assert_eq!(reuse, [true, true, false, false]);
    }

    #[test]
    fn zero_timeout_still_allows_a_new_connection() {
        assert_eq!(check_reuse(&create_policy("timeout=0"), [0, 300]), [true, false]);
    }

    #[test]
    fn observed_close_excludes_nearby_idle_times() {
        let policy = KeepAlivePolicy::default();
        policy.record_close(Duration::from_secs(60));
        policy.record_close(Duration::from_millis(1));
        let reuse = check_reuse(&policy, [58_000, 59_500, 60_200, 61_000]);
        assert_eq!(reuse, [true, false, false, true]);
    }
}
