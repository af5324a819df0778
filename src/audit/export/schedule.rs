//! Decides when an exporter runs next: at a fixed interval, or with back-off after a failure.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio_util::sync::CancellationToken;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const MIN_RETRY_DELAY: Duration = Duration::from_millis(500);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(2);
/// The longest `Retry-After` that is honoured.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);

const RETRY_POLICY: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(MIN_RETRY_DELAY)
    .with_max_delay(MAX_RETRY_DELAY)
    .without_max_times();

pub struct ExportSchedule {
    /// `None` unless the last export failed.
    backoff: Option<<ExponentialBuilder as BackoffBuilder>::Backoff>,
    next_delay: Duration,
    shutdown: CancellationToken,
}

impl ExportSchedule {
    pub fn new(shutdown: CancellationToken) -> ExportSchedule {
        ExportSchedule { backoff: None, next_delay: POLL_INTERVAL, shutdown }
    }

    pub fn is_failing(&self) -> bool {
        self.backoff.is_some()
    }

    pub fn record_success(&mut self) {
        self.backoff = None;
        self.next_delay = POLL_INTERVAL;
    }

    /// Lengthens the delay, to at least `retry_after` if the sink requested one.
    pub fn record_failure(&mut self, retry_after: Option<Duration>) {
        let backoff = self.backoff.get_or_insert_with(|| RETRY_POLICY.build());
        let backoff_delay = backoff.next().unwrap_or(MAX_RETRY_DELAY);
        self.next_delay = backoff_delay.max(retry_after.unwrap_or_default().min(MAX_RETRY_AFTER));
    }

    /// Waits until the next export is due, or until shutdown.
    pub async fn wait_until_due(&self) {
        let _ = tokio::time::timeout(self.next_delay, self.shutdown.cancelled()).await;
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    fn create_schedule() -> ExportSchedule {
        ExportSchedule::new(CancellationToken::new())
    }

    async fn measure_wait_ms(schedule: &ExportSchedule) -> u128 {
        let started_at = Instant::now();
        schedule.wait_until_due().await;
        started_at.elapsed().as_millis()
    }

    #[tokio::test(start_paused = true)]
    async fn failures_double_the_delay_up_to_the_maximum() {
        let mut schedule = create_schedule();
        let mut delays_ms = Vec::new();
        for _ in 0..6 {
            schedule.record_failure(None);
            delays_ms.push(measure_wait_ms(&schedule).await);
        }
        assert_eq!(delays_ms, [500, 1000, 2000, 2000, 2000, 2000]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_success_resets_the_backoff() {
        let mut schedule = create_schedule();
        schedule.record_failure(None);
        schedule.record_failure(None);
        assert!(schedule.is_failing());

        schedule.record_success();
        assert!(!schedule.is_failing());
        assert_eq!(measure_wait_ms(&schedule).await, 250);

        schedule.record_failure(None);
        assert_eq!(measure_wait_ms(&schedule).await, 500);
    }

    #[tokio::test(start_paused = true)]
    async fn retry_after_lengthens_one_delay_up_to_ten_minutes() {
        let mut schedule = create_schedule();
        schedule.record_failure(Some(Duration::from_secs(30)));
        assert_eq!(measure_wait_ms(&schedule).await, 30_000);
        schedule.record_failure(Some(Duration::MAX));
        assert_eq!(measure_wait_ms(&schedule).await, 600_000);
        schedule.record_failure(None);
        assert_eq!(measure_wait_ms(&schedule).await, 2000);
    }

    #[tokio::test(start_paused = true)]
    async fn retry_after_does_not_shorten_the_delay() {
        let mut schedule = create_schedule();
        schedule.record_failure(Some(Duration::ZERO));
        assert_eq!(measure_wait_ms(&schedule).await, 500);
    }

    #[tokio::test(start_paused = true)]
    async fn shutdown_interrupts_the_delay() {
        let shutdown = CancellationToken::new();
        let mut schedule = ExportSchedule::new(shutdown.clone());
        schedule.record_failure(Some(Duration::from_secs(600)));
        tokio::spawn(async move {
            sleep(Duration::from_secs(1)).await;
            shutdown.cancel();
        });
        assert_eq!(measure_wait_ms(&schedule).await, 1000);
    }
}
