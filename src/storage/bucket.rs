//! A token bucket whose whole state is one number, `full_at`: the time at which it is full again.
//!
//! This is the generic cell rate algorithm (GCRA). Times are nanoseconds since the Unix epoch.

use std::time::{Duration, UNIX_EPOCH};

use crate::config::Rate;

/// The parameters of a bucket. The default bucket never rejects.
#[derive(Clone, Copy, Default)]
pub struct TokenBucket {
    /// The time to refill one token.
    pub(super) interval_nanos: u64,
    /// The time to refill an empty bucket.
    pub(super) capacity_nanos: u64,
}

/// A request to charge one call to one limit in a shared store.
pub struct LimitCharge {
    /// Identifies the limit and the account that the bucket belongs to.
    pub key: [u8; 16],
    pub bucket: TokenBucket,
    pub max_concurrent: Option<u32>,
    /// The bucket's state as this process knows it. A charge in Redis updates the field.
    pub full_at: u64,
}

/// Returns the wall-clock time, which unlike `Instant` is comparable between processes.
pub fn unix_time_nanos() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}

impl TokenBucket {
    pub fn new(rate: Rate) -> TokenBucket {
        let interval_nanos = (rate.period.as_nanos() as u64 / u64::from(rate.count.get())).max(1);
        // The upper limit keeps the sums in `try_take` from overflowing.
        let capacity_nanos =
            interval_nanos.saturating_mul(rate.burst.get().into()).min(u64::MAX / 4);
        TokenBucket { interval_nanos, capacity_nanos }
    }

    /// Returns the value of `full_at` after taking `token_count` tokens, or as the error the wait
    /// until that many are available. The caller commits the charge by storing the value.
    ///
    /// `full_at` itself changes only if it is more than the capacity ahead of `now`, as after the
    /// clock was set back. It is then clamped to an empty bucket.
    pub fn try_take(self, full_at: &mut u64, now: u64, token_count: u32) -> Result<u64, Duration> {
        let latest_full_at = now + self.capacity_nanos;
        *full_at = (*full_at).min(latest_full_at);
        let cost = self.interval_nanos.saturating_mul(token_count.into()).min(self.capacity_nanos);
        let next_full_at = (*full_at).max(now) + cost;
        match next_full_at.saturating_sub(latest_full_at) {
            0 => Ok(next_full_at),
            wait_nanos => Err(Duration::from_nanos(wait_nanos)),
        }
    }

    pub fn refund_token(self, full_at: &mut u64) {
        *full_at = full_at.saturating_sub(self.interval_nanos);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;
    const START: u64 = 1000 * SECOND;

    /// Refills one token every 30 seconds and holds 5.
    fn create_bucket() -> TokenBucket {
        TokenBucket::new(Rate {
            count: 2.try_into().unwrap(),
            period: Duration::from_secs(60),
            burst: 5.try_into().unwrap(),
        })
    }

    /// Takes every available token and returns how many there were.
    fn drain_tokens(bucket: TokenBucket, full_at: &mut u64, now: u64) -> usize {
        let mut token_count = 0;
        while let Ok(next_full_at) = bucket.try_take(full_at, now, 1) {
            *full_at = next_full_at;
            token_count += 1;
        }
        token_count
    }

    #[test]
    fn admits_the_burst_and_then_the_rate_across_clock_jumps() {
        let bucket = create_bucket();
        let mut full_at = 0;
        let admitted = [1000, 1029, 1030, 1090, 9000, 500, 530]
            .map(|seconds| drain_tokens(bucket, &mut full_at, seconds * SECOND));
        assert_eq!(admitted, [5, 0, 1, 2, 5, 0, 1]);
        assert_eq!(bucket.try_take(&mut full_at, 540 * SECOND, 1), Err(Duration::from_secs(20)));
    }

    #[test]
    fn try_take_does_not_commit_the_charge() {
        let mut full_at = START;
        assert_eq!(create_bucket().try_take(&mut full_at, START, 1), Ok(START + 30 * SECOND));
        assert_eq!(full_at, START);
    }

    #[test]
    fn the_reported_wait_is_exact() {
        let bucket = create_bucket();
        let mut full_at = 0;
        drain_tokens(bucket, &mut full_at, START);
        assert_eq!(bucket.try_take(&mut full_at, START, 2), Err(Duration::from_secs(60)));
        assert!(bucket.try_take(&mut full_at, START + 60 * SECOND - 1, 2).is_err());
        assert!(bucket.try_take(&mut full_at, START + 60 * SECOND, 2).is_ok());
    }

    #[test]
    fn a_refund_makes_one_token_available() {
        let bucket = create_bucket();
        let mut full_at = 0;
        drain_tokens(bucket, &mut full_at, START);
        bucket.refund_token(&mut full_at);
        assert_eq!(drain_tokens(bucket, &mut full_at, START), 1);
    }

    #[test]
    fn a_charge_above_the_burst_costs_a_full_bucket() {
        assert_eq!(create_bucket().try_take(&mut 0, START, 100), Ok(START + 150 * SECOND));
    }

    #[test]
    fn the_default_bucket_never_rejects() {
        let mut full_at = u64::MAX;
        assert_eq!(TokenBucket::default().try_take(&mut full_at, START, u32::MAX), Ok(START));
    }

    #[test]
    fn the_largest_burst_does_not_overflow() {
        let bucket = TokenBucket::new(Rate {
            count: 1.try_into().unwrap(),
            period: Duration::from_secs(86_400),
            burst: u32::MAX.try_into().unwrap(),
        });
        let mut full_at = u64::MAX;
        assert!(bucket.try_take(&mut full_at, unix_time_nanos(), u32::MAX).is_err());
    }
}
