//! The instances of one server: the primary instance, and one for each tenant that needs its own.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::timeout};

use super::{
    context::UpstreamContext,
    handle::{Instance, InstanceOptions},
    lease::Lease,
    status::InstanceStatus,
    supervisor::CachedServerInfo,
    tenant::{Tenant, TenantId},
};
use crate::{
    auth::{Caller, CallerKind},
    config::{Grant, ServerConfig, TransportConfig},
    hard_limit,
    upstream::{
        error::{ErrorCause, UpstreamError},
        listing::Listing,
    },
};

const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(1800);
/// The default `max_instances` for stdio. A Node or Python process takes about 100 MiB.
const DEFAULT_MAX_PROCESSES: usize = 64;
/// The default `max_instances` for HTTP. A session takes about one connection.
const DEFAULT_MAX_SESSIONS: usize = 4096;
// Idle instances are checked eight times per `idle_timeout`, within this range.
const MIN_EXPIRY_INTERVAL: Duration = Duration::from_millis(20);
const MAX_EXPIRY_INTERVAL: Duration = Duration::from_secs(60);

/// Dropping the pool stops each instance as soon as its last lease is dropped.
pub struct InstancePool {
    /// Provides the server's listing. It also serves the `local` caller, or every caller if the
    /// server is shared.
    pub primary: Instance,
    /// The `local` caller has used `primary`, which would lose that caller's state if it stopped.
    is_primary_pinned: AtomicBool,
    table: Mutex<InstanceTable>,
    reconfigured: Arc<Notify>,
    context: Arc<UpstreamContext>,
    server_directory: PathBuf,
}

struct InstanceTable {
    server: Arc<ServerConfig>,
    entries: HashMap<TenantId, TenantInstance, foldhash::fast::RandomState>,
}

struct TenantInstance {
    tenant: Arc<Tenant>,
    instance: Instance,
}

impl InstancePool {
    /// Starts the primary instance. `server_directory` holds the directories of all instances.
    pub fn start(
        context: &Arc<UpstreamContext>,
        server: &Arc<ServerConfig>,
        server_directory: PathBuf,
        cached_info: CachedServerInfo,
        cached_listing: Option<Arc<Listing>>,
    ) -> Arc<InstancePool> {
        let options = InstanceOptions {
            server_directory: &server_directory,
            tenant: None,
            cached_info,
            cached_listing,
        };
        let pool = Arc::new(InstancePool {
            primary: Instance::start(context, server, options),
            is_primary_pinned: AtomicBool::new(false),
            table: Mutex::new(InstanceTable {
                server: server.clone(),
                entries: HashMap::default(),
            }),
            reconfigured: Arc::default(),
            context: context.clone(),
            server_directory,
        });
        tokio::spawn(run_expiry_loop(Arc::downgrade(&pool), pool.reconfigured.clone()));
        pool
    }

    /// Applies the settings that need no restart, and stops the instances of removed callers.
    pub fn reconfigure(
        &self,
        server: &Arc<ServerConfig>,
        is_known_caller: impl Fn(&Arc<Caller>) -> bool,
    ) {
        let mut table = self.table.lock();
        table.entries.retain(|_, entry| is_known_caller(&entry.tenant.caller));
        self.primary.reconfigure(server);
        for entry in table.entries.values() {
            entry.instance.reconfigure(server);
        }
        table.server = server.clone();
        self.reconfigured.notify_one();
    }

    /// Exempts the primary instance from the default idle timeout.
    pub fn keep_primary_running(&self) {
        // The load avoids a write to shared memory on every call.
        if !self.is_primary_pinned.load(Ordering::Relaxed) {
            self.is_primary_pinned.store(true, Ordering::Relaxed);
        }
    }

    /// Leases the tenant's instance, and starts one if it has none. A new instance uses
    /// `server_listing` until it has fetched its own lists.
    pub fn acquire_lease(
        &self,
        tenant: &Arc<Tenant>,
        server_listing: &Arc<Listing>,
    ) -> Result<Lease, UpstreamError> {
        let mut table = self.table.lock();
        if let Some(entry) = table.entries.get(&tenant.id) {
            return Ok(entry.instance.acquire_lease());
        }
        table.reserve_capacity(&tenant.caller)?;
        let options = InstanceOptions {
            server_directory: &self.server_directory,
            tenant: Some(tenant.clone()),
            cached_info: CachedServerInfo {
                era: server_listing.era,
                remaining_ttl: Duration::ZERO,
            },
            cached_listing: Some(server_listing.clone()),
        };
        let instance = Instance::start(&self.context, &table.server, options);
        let lease = instance.acquire_lease();
        table.entries.insert(tenant.id, TenantInstance { tenant: tenant.clone(), instance });
        if table.entries.len() == table.max_instances()
            && !self.is_primary_pinned.load(Ordering::Relaxed)
        {
            self.primary.request_suspend();
        }
        Ok(lease)
    }

    /// Calls `inspect` on the tenant's instance, if it has one, under the pool's lock.
    pub fn with_instance<T>(
        &self,
        tenant: &Tenant,
        inspect: impl FnOnce(&Instance) -> Option<T>,
    ) -> Option<T> {
        inspect(&self.table.lock().entries.get(&tenant.id)?.instance)
    }

    /// The status of every instance, beginning with the primary.
    pub fn statuses(&self) -> Vec<InstanceStatus> {
        let table = self.table.lock();
        std::iter::once(&self.primary)
            .chain(table.entries.values().map(|entry| &entry.instance))
            .map(Instance::status)
            .collect()
    }

    /// Removes the tenant's instance, which stops when its last lease is dropped.
    pub fn release_instance(&self, tenant: &Tenant) {
        self.table.lock().remove_instance(&tenant.id);
    }

    /// Stops the instances that have exceeded `idle_timeout`. Returns the delay until the next check.
    fn expire_idle_instances(&self) -> Duration {
        let mut table = self.table.lock();
        let has_explicit_timeout = table.server.idle_timeout.is_some();
        let idle_timeout = table.server.idle_timeout.unwrap_or(DEFAULT_IDLE_TIMEOUT);
        let is_expired =
            |instance: &Instance| instance.idle_time().is_some_and(|idle| idle >= idle_timeout);
        let lists_per_caller = table.server.connection.grant() == Some(Grant::PerCaller);
        let expired_entries = table.entries.extract_if(|_, TenantInstance { tenant, instance }| {
            // Stopping such an instance would remove its tools from a listening client's list.
            let provides_watched_list = lists_per_caller && tenant.has_subscribers();
            is_expired(instance)
                && !provides_watched_list
                && (has_explicit_timeout || !tenant.is_connected_local_session())
        });
        for (_, entry) in expired_entries {
            entry.tenant.notify_change();
        }
        // By default an HTTP primary stays connected: that is cheap, and it receives `list_changed`.
        let may_suspend_primary = has_explicit_timeout
            || table.is_stdio() && !self.is_primary_pinned.load(Ordering::Relaxed);
        if may_suspend_primary && is_expired(&self.primary) {
            self.primary.request_suspend();
        }
        (idle_timeout / 8).clamp(MIN_EXPIRY_INTERVAL, MAX_EXPIRY_INTERVAL)
    }
}

impl InstanceTable {
    fn is_stdio(&self) -> bool {
        matches!(self.server.connection.transport, TransportConfig::Stdio(_))
    }

    fn max_instances(&self) -> usize {
        let default = if self.is_stdio() { DEFAULT_MAX_PROCESSES } else { DEFAULT_MAX_SESSIONS };
        self.server.max_instances.unwrap_or(default)
    }

    /// Evicts idle instances until `caller` may start one more.
    fn reserve_capacity(&mut self, caller: &Caller) -> Result<(), UpstreamError> {
        let max_instances = self.max_instances();
        // A caller can open any number of sessions, so only `local` may use every instance.
        let caller_quota = match caller.kind {
            CallerKind::Local => max_instances,
            _ => (max_instances * 3).div_ceil(4),
        };
        loop {
            let owned_count =
                self.entries.values().filter(|entry| entry.tenant.caller.id == caller.id).count();
            let is_at_quota = owned_count >= caller_quota;
            if self.entries.len() < max_instances && !is_at_quota {
                return Ok(());
            }
            hard_limit::record_hit("max_instances");
            let Some(evicted_id) = self.select_eviction(caller, is_at_quota) else {
                return Err(UpstreamError::Unavailable(
                    ErrorCause::NoIdleInstance { max_instances }.into(),
                ));
            };
            tracing::info!(
                "server `{}` is at its `max_instances`, so an idle one is stopped",
                self.server.name
            );
            self.remove_instance(&evicted_id);
        }
    }

    /// Selects the longest-idle instance of the caller that has the most instances. Another caller's
    /// instance is eligible only if that caller has more than `caller`, and `caller` is under its
    /// quota.
    fn select_eviction(&self, caller: &Caller, is_at_quota: bool) -> Option<TenantId> {
        let mut counts_by_caller = HashMap::<_, usize>::new();
        for entry in self.entries.values() {
            *counts_by_caller.entry(entry.tenant.caller.id).or_default() += 1;
        }
        let owned_count = counts_by_caller.get(&caller.id).copied().unwrap_or(0);
        let candidates = self.entries.values().filter_map(|TenantInstance { tenant, instance }| {
            let instance_count = counts_by_caller[&tenant.caller.id];
            let is_eligible =
                tenant.caller.id == caller.id || !is_at_quota && instance_count > owned_count;
            let idle_time = instance.idle_time().filter(|_| is_eligible)?;
            Some((instance_count, idle_time, tenant.id))
        });
        candidates.max().map(|(.., tenant_id)| tenant_id)
    }

    fn remove_instance(&mut self, tenant_id: &TenantId) {
        if let Some(entry) = self.entries.remove(tenant_id) {
            entry.tenant.notify_change();
        }
    }
}

/// Runs until the pool is dropped.
async fn run_expiry_loop(pool: Weak<InstancePool>, reconfigured: Arc<Notify>) {
    while let Some(interval) = pool.upgrade().map(|pool| pool.expire_idle_instances()) {
        let _ = timeout(interval, reconfigured.notified()).await;
    }
}
