//! Tracks whether one of a server's lists is up to date.

use std::time::Duration;

use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

/// How long clients wait for a new list, counted from the moment that the old one became stale.
const REFRESH_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct ListFreshness(watch::Sender<FreshnessState>);

#[derive(Default, Clone, Copy)]
enum FreshnessState {
    /// The first fetch is in progress, or the last fetch failed. Clients do not wait.
    #[default]
    Unknown,
    /// `expires_at` is `None` if the server announces changes to this list.
    Fresh {
        expires_at: Option<Instant>,
    },
    /// A fetch is due. Clients wait for it until `deadline`, if there is one.
    Stale {
        deadline: Option<Instant>,
    },
    Fetching {
        deadline: Instant,
    },
}

impl ListFreshness {
    pub fn invalidate(&self) {
        self.0.send_modify(|state| {
            let deadline = match *state {
                FreshnessState::Unknown => None,
                FreshnessState::Fresh { .. } => Some(Instant::now() + REFRESH_TIMEOUT),
                FreshnessState::Stale { deadline } => deadline,
                FreshnessState::Fetching { deadline } => Some(deadline),
            };
            *state = FreshnessState::Stale { deadline };
        });
    }

    pub async fn wait_until_stale(&self) {
        let mut state = self.0.subscribe();
        let _ = state.wait_for(|state| matches!(state, FreshnessState::Stale { .. })).await;
    }

    pub fn begin_fetch(&self) {
        self.0.send_modify(|state| {
            *state = match *state {
                FreshnessState::Stale { deadline: Some(deadline) } => {
                    FreshnessState::Fetching { deadline }
                }
                _ => FreshnessState::Unknown,
            };
        });
    }

    /// Marks the list fresh, unless it was invalidated during the fetch.
    pub fn finish_fetch(&self, expires_at: Option<Instant>) {
        self.0.send_modify(|state| {
            if !matches!(state, FreshnessState::Stale { .. }) {
                *state = FreshnessState::Fresh { expires_at };
            }
        });
    }

    pub fn fail_fetch(&self) {
        self.0.send_replace(FreshnessState::Unknown);
    }

    /// Invalidates the list if it has expired. If a fetch is then due or in progress, returns a
    /// future that waits for it, for at most the rest of `REFRESH_TIMEOUT`.
    pub fn request_refresh(&self) -> Option<impl Future<Output = ()> + use<>> {
        let now = Instant::now();
        let is_expired = matches!(
            *self.0.borrow(),
            FreshnessState::Fresh { expires_at: Some(expires_at) } if expires_at <= now
        );
        if is_expired {
            self.invalidate();
        }
        let deadline = match *self.0.borrow() {
            FreshnessState::Stale { deadline } => deadline?,
            FreshnessState::Fetching { deadline } => deadline,
            FreshnessState::Unknown | FreshnessState::Fresh { .. } => return None,
        };
        if deadline <= now {
            return None;
        }
        let mut state = self.0.subscribe();
        Some(async move {
            let fetch_ended = state.wait_for(|state| {
                matches!(state, FreshnessState::Fresh { .. } | FreshnessState::Unknown)
            });
            let _ = timeout_at(deadline, fetch_ended).await;
        })
    }
}
