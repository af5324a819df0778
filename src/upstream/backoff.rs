//! The exponential back-off shared by restarts, reconnections and list retries.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

const MIN_DELAY: Duration = Duration::from_millis(100);
const MAX_DELAY: Duration = Duration::from_secs(60);
/// Jitter keeps gateways that lost a server at the same time from reconnecting at the same time.
/// backon's own jitter is not used because it can double a delay, including `MAX_DELAY`.
const MAX_JITTER_RATIO: f64 = 0.25;
/// A connection that stayed up this long has recovered, so its failure restarts the schedule.
const STABLE_UPTIME: Duration = Duration::from_secs(10);

const SCHEDULE: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(MIN_DELAY)
    .with_max_delay(MAX_DELAY)
    .without_max_times();

/// Delays that double from `MIN_DELAY` to `MAX_DELAY`.
pub struct Backoff(ExponentialBackoff);

impl Backoff {
    pub fn new() -> Backoff {
        Backoff(SCHEDULE.build())
    }

    pub fn reset(&mut self) {
        *self = Backoff::new();
    }

    /// Returns the delay after one more consecutive failure.
    pub fn next_delay(&mut self) -> Duration {
        let delay = self.0.next().unwrap_or(MAX_DELAY);
        let random_fraction = f64::from(getrandom::u32().unwrap_or(0)) / f64::from(u32::MAX);
        delay.mul_f64(1.0 + random_fraction * MAX_JITTER_RATIO)
    }

    /// Returns the delay after a connection that failed after `uptime`.
    pub fn next_delay_after(&mut self, uptime: Duration) -> Duration {
        if uptime >= STABLE_UPTIME {
            self.reset();
        }
        self.next_delay()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stable_uptime_restarts_the_schedule() {
        let mut backoff = Backoff::new();
        for _ in 0..5 {
            backoff.next_delay();
        }
        assert!(backoff.next_delay_after(STABLE_UPTIME) < MIN_DELAY * 2);
    }

    #[test]
    fn short_uptime_continues_the_schedule() {
        let mut backoff = Backoff::new();
        for _ in 0..5 {
            backoff.next_delay();
        }
        assert!(backoff.next_delay_after(STABLE_UPTIME / 2) > MIN_DELAY * 31);
    }
}
