//! Charges an HTTP request to its caller's quota of requests and bytes, so that one caller cannot
//! exhaust the gateway.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use super::context::CallerContext;
use crate::hard_limit::InFlightUsage;

/// The open requests and streams of one caller. This leaves a quarter of a shared server's
/// `MAX_IN_FLIGHT` to other callers.
const MAX_CALLER_REQUESTS: usize = 12_288;
/// One caller's large requests until they are answered, and large responses until they are read.
const MAX_CALLER_BYTES: usize = 256 << 20;
/// The same for all callers together.
const MAX_HELD_BYTES: usize = 1 << 30;
/// A smaller message is not charged by size; `MAX_CALLER_REQUESTS` bounds their total.
const LARGE_MESSAGE_BYTES: usize = 64 << 10;

/// Releases its charges when it is dropped.
pub struct QuotaGuard {
    pub context: Arc<CallerContext>,
    charged_requests: usize,
    charged_bytes: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum QuotaError {
    #[error("This caller has too many requests and streams open (limit: {MAX_CALLER_REQUESTS})")]
    CallerRequests,
    #[error("This caller has too many large messages in flight (limit: {} MiB)", MAX_CALLER_BYTES >> 20)]
    CallerBytes,
    #[error("The gateway has too many large messages in flight (limit: {} MiB)", MAX_HELD_BYTES >> 20)]
    GatewayBytes,
}

impl QuotaGuard {
    pub fn new(context: Arc<CallerContext>) -> QuotaGuard {
        QuotaGuard { context, charged_requests: 0, charged_bytes: 0 }
    }

    /// Charges `count` more requests. It also fails while the caller's unread responses exceed
    /// its byte quota.
    pub fn add_requests(&mut self, count: usize) -> Result<(), QuotaError> {
        self.charged_requests += count;
        let [caller_requests, _] =
            self.counters().map(|usage| usage.requests.fetch_add(count, Relaxed) + count);
        if record_limit_hit!(MAX_CALLER_REQUESTS, caller_requests > MAX_CALLER_REQUESTS) {
            return Err(QuotaError::CallerRequests);
        }
        self.check_caller_bytes()
    }

    /// Sets the charged size to `bytes` and returns true if that is at least `LARGE_MESSAGE_BYTES`.
    /// Otherwise it changes nothing.
    pub fn set_charged_bytes(&mut self, bytes: usize) -> bool {
        if bytes < LARGE_MESSAGE_BYTES {
            return false;
        }
        // A decrease wraps around here and again in `fetch_add`.
        let difference = bytes.wrapping_sub(self.charged_bytes);
        self.charged_bytes = bytes;
        for usage in self.counters() {
            usage.bytes.fetch_add(difference, Relaxed);
        }
        true
    }

    /// Charges a request body that has grown to `bytes`, and fails if that exceeds a quota.
    pub fn reserve_request_bytes(&mut self, bytes: usize) -> Result<(), QuotaError> {
        if !self.set_charged_bytes(bytes) {
            return Ok(());
        }
        self.check_caller_bytes()?;
        let gateway_bytes = self.context.gateway.usage.bytes.load(Relaxed);
        if record_limit_hit!(MAX_HELD_BYTES, gateway_bytes > MAX_HELD_BYTES) {
            return Err(QuotaError::GatewayBytes);
        }
        Ok(())
    }

    fn check_caller_bytes(&self) -> Result<(), QuotaError> {
        let caller_bytes = self.context.usage().bytes.load(Relaxed);
        if record_limit_hit!(MAX_CALLER_BYTES, caller_bytes > MAX_CALLER_BYTES) {
            return Err(QuotaError::CallerBytes);
        }
        Ok(())
    }

    /// The caller's counters, and the gateway's.
    fn counters(&self) -> [&InFlightUsage; 2] {
        [self.context.usage(), &self.context.gateway.usage]
    }
}

impl Drop for QuotaGuard {
    fn drop(&mut self) {
        for usage in self.counters() {
            usage.requests.fetch_sub(self.charged_requests, Relaxed);
            if self.charged_bytes > 0 {
                usage.bytes.fetch_sub(self.charged_bytes, Relaxed);
            }
        }
    }
}
