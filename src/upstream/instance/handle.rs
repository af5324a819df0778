//! The owning handle of one instance.

use std::{path::Path, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    context::UpstreamContext,
    directories::InstanceDirectories,
    lease::Lease,
    state::{InstanceState, Phase, Timeouts},
    status::{InstanceReport, InstanceStatus},
    supervisor::{self, CachedServerInfo},
    tenant::Tenant,
};
use crate::{config::ServerConfig, protocol::ListKind, upstream::listing::Listing};

/// One process or HTTP session of a server. It stops once this handle and all leases are dropped.
pub struct Instance {
    state: Arc<InstanceState>,
    created_at: Instant,
}

pub(super) struct InstanceOptions<'a> {
    /// The parent of the directories of all the server's instances.
    pub server_directory: &'a Path,
    /// `None` for the primary instance.
    pub tenant: Option<Arc<Tenant>>,
    pub cached_info: CachedServerInfo,
    pub cached_listing: Option<Arc<Listing>>,
}

impl Instance {
    /// Spawns the instance's supervisor.
    pub(super) fn start(
        context: &Arc<UpstreamContext>,
        server: &ServerConfig,
        options: InstanceOptions<'_>,
    ) -> Instance {
        let InstanceOptions { server_directory, tenant, cached_info, cached_listing } = options;
        let mut config = server.connection.clone();
        let directories =
            InstanceDirectories::assign(&mut config, server_directory, tenant.as_deref());
        let timeouts = Timeouts::from_config(server);
        let state = Arc::new(InstanceState::new(
            context,
            &server.name,
            config,
            timeouts,
            tenant,
            cached_listing,
        ));
        context.tasks.spawn(supervisor::supervise_instance(
            state.clone(),
            directories,
            cached_info,
        ));
        Instance { state, created_at: Instant::now() }
    }

    pub fn report(&self) -> InstanceReport {
        self.state.report()
    }

    pub fn age(&self) -> Duration {
        self.created_at.elapsed()
    }

    pub fn is_signed_in(&self) -> bool {
        self.state.login_id().is_some()
    }

    pub fn acquire_lease(&self) -> Lease {
        Lease::new(&self.state)
    }

    /// Starts the server if it is waiting for its first call. Does not wait for the start.
    pub fn request_start(&self) {
        if matches!(*self.state.phase.borrow(), Phase::Pending) {
            self.state.start_requested.notify_one();
        }
    }

    /// If the server is running and its list of `kind` is stale, returns a future that waits
    /// briefly for the new list.
    pub fn refresh_list(&self, kind: ListKind) -> Option<impl Future<Output = ()> + use<>> {
        self.state.current_session()?.connection.router.list_freshness[kind].request_refresh()
    }

    pub(super) fn status(&self) -> InstanceStatus {
        self.state.status()
    }

    /// `None` while the instance is leased.
    pub(super) fn idle_time(&self) -> Option<Duration> {
        self.state.idle_time()
    }

    /// Applies the settings that need no restart, and makes a failed server try to start again.
    pub(super) fn reconfigure(&self, server: &ServerConfig) {
        *self.state.timeouts.lock() = Timeouts::from_config(server);
        if matches!(*self.state.phase.borrow(), Phase::Failed { .. }) {
            self.state.start_requested.notify_waiters();
        }
    }

    /// Stops the server until it is next called, unless the instance is leased.
    pub(super) fn request_suspend(&self) {
        self.state.suspend_requested.notify_waiters();
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.state.remove_holder();
    }
}
