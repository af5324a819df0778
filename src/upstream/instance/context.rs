//! The state that all upstream instances of one gateway share.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use arc_swap::ArcSwapOption;
use tokio::sync::{Notify, Semaphore, SemaphorePermit};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    process::Reaper, storage::StateDirectory, telemetry::Metrics,
    upstream::client_channels::ClientChannels,
};

/// Child processes that start at once. Without a limit, concurrent package downloads make each
/// other exceed `start_timeout`.
const MAX_STARTING: usize = 8;

pub struct UpstreamContext {
    /// Notified whenever the report of a primary instance changes.
    pub report_changed: Notify,
    /// The gateway's only client, when it serves over stdio.
    pub dedicated_client: Option<ClientChannels>,
    pub metrics: ArcSwapOption<Metrics>,
    pub(super) state_directory: StateDirectory,
    pub(super) reaper: Arc<Reaper>,
    /// Supervisors and token refreshes, which `stop_all` waits for.
    pub(super) tasks: TaskTracker,
    pub(super) shutdown: CancellationToken,
    revision: AtomicU64,
    start_permits: Semaphore,
}

impl UpstreamContext {
    pub fn new(
        dedicated_client: Option<ClientChannels>,
        state_directory: StateDirectory,
    ) -> Arc<UpstreamContext> {
        Arc::new(UpstreamContext {
            report_changed: Notify::new(),
            dedicated_client,
            metrics: ArcSwapOption::empty(),
            state_directory,
            reaper: Arc::default(),
            tasks: TaskTracker::new(),
            shutdown: CancellationToken::new(),
            revision: AtomicU64::new(0),
            start_permits: Semaphore::new(MAX_STARTING),
        })
    }

    /// The number of changes to the reports of primary instances.
    pub fn revision(&self) -> u64 {
        self.revision.load(Ordering::SeqCst)
    }

    /// Stops every instance, and waits until their processes have exited.
    pub async fn stop_all(&self) {
        self.shutdown.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        self.reaper.shut_down().await;
    }

    pub(super) fn notify_change(&self) {
        self.revision.fetch_add(1, Ordering::SeqCst);
        self.report_changed.notify_one();
    }

    pub(super) async fn acquire_start_permit(&self) -> Option<SemaphorePermit<'_>> {
        record_limit_hit!(MAX_STARTING, self.start_permits.available_permits() == 0);
        self.start_permits.acquire().await.ok()
    }
}
