//! The history of one instance's token refreshes: shared failures, back-off and browser prompts.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::Instant;

use super::error::TokenError;

/// How often one process opens the browser for one server, however often the server asks.
const MAX_PROMPTS: usize = 3;
/// Consecutive transient failures that are retried without a delay.
const FAILURES_BEFORE_BACKOFF: u32 = 4;
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(1))
    .with_max_delay(Duration::from_secs(16))
    .without_max_times();

pub(super) struct RefreshState {
    /// The last error, which is also the result of every refresh requested until that time.
    shared_error: Option<(Instant, TokenError)>,
    transient_failure_count: u32,
    backoff: ExponentialBackoff,
    prompt_count: usize,
}

impl RefreshState {
    pub fn new() -> RefreshState {
        RefreshState {
            shared_error: None,
            transient_failure_count: 0,
            backoff: BACKOFF.build(),
            prompt_count: 0,
        }
    }

    /// Returns the last error if a refresh that was requested at `requested_at` overlapped the
    /// failed attempt or its back-off.
    pub fn find_shared_error(&self, requested_at: Instant) -> Option<&TokenError> {
        let (valid_until, error) = self.shared_error.as_ref()?;
        (requested_at <= *valid_until).then_some(error)
    }

    /// Records the result of a refresh, where `None` is success.
    pub fn record_result(&mut self, error: Option<&TokenError>) {
        if error.is_some_and(TokenError::is_transient) {
            self.transient_failure_count = self.transient_failure_count.saturating_add(1);
        } else {
            self.transient_failure_count = 0;
            self.backoff = BACKOFF.build();
        }
        let mut valid_until = Instant::now();
        if self.transient_failure_count > FAILURES_BEFORE_BACKOFF {
            valid_until += self.backoff.next().unwrap_or_default();
        }
        self.shared_error = error.map(|error| (valid_until, error.clone()));
    }

    /// Counts one browser prompt, or returns false if `MAX_PROMPTS` have been shown.
    pub fn try_count_prompt(&mut self) -> bool {
        let is_allowed = self.prompt_count < MAX_PROMPTS;
        self.prompt_count += usize::from(is_allowed);
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Records a transient failure, and returns for how many seconds it is shared.
    fn record_failure(state: &mut RefreshState) -> usize {
        state.record_result(Some(&TokenError::Stopping));
        (1..60)
            .map(|seconds| Instant::now() + Duration::from_secs(seconds))
            .take_while(|requested_at| state.find_shared_error(*requested_at).is_some())
            .count()
    }

    #[tokio::test(start_paused = true)]
    async fn backoff_starts_after_four_failures_and_resets_on_success() {
        let mut state = RefreshState::new();
        for _ in 0..2 {
            let delays = [(); 10].map(|()| record_failure(&mut state));
            assert_eq!(delays, [0, 0, 0, 0, 1, 2, 4, 8, 16, 16]);
            state.record_result(None);
            assert!(state.find_shared_error(Instant::now()).is_none());
        }
    }
}
