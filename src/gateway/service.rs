//! The running gateway: its shared state, its background tasks, reload and shutdown.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use arc_swap::{ArcSwap, Guard};
use dashmap::DashMap;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    task::spawn_blocking,
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::{
    blocks::{ActiveBlocks, BlockPoller},
    connect_token::ConnectToken,
    gauges::{sample_instances, sample_servers, sample_value},
    registry::{Backend, GatewayOptions, ResourceLinkCache, ServerRegistry, Snapshot},
    send::PolicyVersion,
    suspended::SuspendedCalls,
    truncation::{ResultOrigin, cache::ResultCache},
};
use crate::{
    audit::Journal,
    auth::{Caller, CallerId},
    config::{Config, ConfigErrors, ConfigWatcher, Grant},
    hard_limit::InFlightUsage,
    oauth::OAuthClient,
    storage::{RedisClient, Sealer, StateDirectory, load_sealer_or_ephemeral},
    telemetry::{Gauge, GaugeSample},
    upstream::{ClientChannels, Health, Tenant, UpstreamContext},
};

/// Some clients read each list only once. Until this long after startup, a list request waits for
/// the servers that have no cached catalog.
const LIST_READY_TIMEOUT: Duration = Duration::from_secs(10);
/// The handshake waits for the servers' instructions, but clients time it out sooner than a list.
const HANDSHAKE_READY_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a caller's own instance may take to list its tools after a login.
pub const TENANT_LIST_TIMEOUT: Duration = Duration::from_secs(10);
const TENANT_CLEANUP_INTERVAL: Duration = Duration::from_secs(60);

pub struct Gateway {
    snapshot: ArcSwap<Snapshot>,
    /// Signalled after each new snapshot and each change of the blocks.
    changes: watch::Sender<()>,
    /// Locked only to build the next snapshot, never by a request.
    registry: Mutex<ServerRegistry>,
    upstreams: Arc<UpstreamContext>,
    tenants: DashMap<CallerId, Arc<Tenant>, foldhash::fast::RandomState>,
    state: StateDirectory,
    sealer: OnceLock<Sealer>,
    started_at: Instant,
    is_drain_expired: AtomicBool,
    pub(super) blocks: Arc<ActiveBlocks>,
    pub(super) policy_version: PolicyVersion,
    pub(super) suspended_calls: Arc<SuspendedCalls>,
    pub(super) resource_links: Arc<ResourceLinkCache>,
    pub(super) truncated_results: Arc<ResultCache<Option<ResultOrigin>>>,
    /// The requests and bytes in flight for all HTTP clients.
    pub usage: InFlightUsage,
    /// The part of `usage` that belongs to `local` and `anonymous`, which have no tenant.
    pub(super) untenanted_usage: InFlightUsage,
    pub journal: Arc<Journal>,
    /// The last reload was rejected.
    pub is_config_invalid: AtomicBool,
    /// The URL at which `serve` listens.
    pub listen_url: OnceLock<String>,
    /// Cancelled at shutdown, to end the streams that never end by themselves.
    pub closing: CancellationToken,
}

impl Gateway {
    /// `dedicated_client` is set if the process serves exactly one client, over stdio.
    pub fn start(
        config: Config,
        options: GatewayOptions,
        dedicated_client: Option<ClientChannels>,
    ) -> Arc<Gateway> {
        let state = options.state.clone();
        let upstreams = UpstreamContext::new(dedicated_client, state.clone());
        let mut registry = ServerRegistry::new(config, options, upstreams.clone());
        let block_poller = BlockPoller::new(state.clone(), registry.journal.clone());
        let gauge_source = registry.gauge_source.clone();
        let gateway = Arc::new(Gateway {
            snapshot: ArcSwap::from_pointee(registry.build_snapshot(None)),
            changes: watch::Sender::new(()),
            resource_links: registry.resource_links.clone(),
            journal: registry.journal.clone(),
            registry: Mutex::new(registry),
            upstreams,
            tenants: DashMap::default(),
            state,
            sealer: OnceLock::new(),
            started_at: Instant::now(),
            is_drain_expired: AtomicBool::new(false),
            blocks: block_poller.active.clone(),
            policy_version: PolicyVersion::default(),
            suspended_calls: Arc::default(),
            truncated_results: ResultCache::new(),
            usage: InFlightUsage::default(),
            untenanted_usage: InFlightUsage::default(),
            is_config_invalid: AtomicBool::new(false),
            listen_url: OnceLock::new(),
            closing: CancellationToken::new(),
        });
        let weak_gateway = Arc::downgrade(&gateway);
        let _ = gauge_source.set(Box::new(move |gauge| {
            weak_gateway.upgrade().map(|gateway| gateway.sample_gauge(gauge)).unwrap_or_default()
        }));
        tokio::spawn(gateway.clone().watch_servers());
        tokio::spawn(gateway.clone().watch_blocks(block_poller));
        tokio::spawn(gateway.clone().evict_idle_tenants());
        gateway
    }

    /// Do not hold the guard across an `await`: it keeps removed servers running.
    pub fn snapshot(&self) -> Guard<Arc<Snapshot>> {
        self.snapshot.load()
    }

    /// The receiver is woken by each new snapshot and each change of the blocks.
    pub fn watch_snapshots(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub async fn wait_until(&self, condition: impl Fn(&Snapshot) -> bool) {
        let _ = self.watch_snapshots().wait_for(|()| condition(&self.snapshot())).await;
    }

    /// Whether [`Gateway::wait_for_catalogs`] would return immediately.
    pub fn are_catalogs_ready(&self) -> bool {
        self.snapshot().is_ready || self.started_at.elapsed() >= LIST_READY_TIMEOUT
    }

    pub async fn wait_for_catalogs(&self) {
        self.wait_until_ready(self.started_at + LIST_READY_TIMEOUT).await;
    }

    pub async fn wait_for_instructions(&self) {
        self.wait_until_ready(self.started_at + HANDSHAKE_READY_TIMEOUT).await;
    }

    async fn wait_until_ready(&self, deadline: Instant) {
        if !self.snapshot().is_ready {
            let ready = self.wait_until(|snapshot| snapshot.is_ready);
            let _ = Box::pin(timeout_at(deadline, ready)).await;
        }
    }

    /// Whether the snapshot includes everything that the servers have reported.
    pub(super) fn is_snapshot_current(&self) -> bool {
        self.snapshot().revision >= self.upstreams.revision()
    }

    /// Waits until the snapshot includes everything that the servers have reported so far.
    pub(super) async fn wait_for_current_snapshot(&self) {
        let revision = self.upstreams.revision();
        self.wait_until(|snapshot| snapshot.revision >= revision).await;
    }

    pub fn is_block_list_loaded(&self) -> bool {
        self.blocks.is_loaded()
    }

    pub fn redis(&self) -> Option<&Arc<RedisClient>> {
        self.state.redis.as_ref()
    }

    pub fn sealer(&self) -> &Sealer {
        self.sealer.get_or_init(|| load_sealer_or_ephemeral(&self.state))
    }

    pub(super) fn get_or_create_tenant(&self, caller: &Arc<Caller>) -> Arc<Tenant> {
        // `get` takes only a read lock.
        if let Some(tenant) = self.tenants.get(&caller.id) {
            return tenant.clone();
        }
        self.tenants.entry(caller.id).or_insert_with(|| Tenant::for_caller(caller)).clone()
    }

    /// Stops the instances of a session that has ended.
    pub fn release_tenant(&self, tenant: &Tenant) {
        for entry in &self.snapshot().servers {
            entry.instances.release_instance(tenant);
        }
    }

    /// The URL at which a browser reaches the gateway.
    pub fn base_url(&self) -> Option<String> {
        let public_url = self.snapshot().active_config.config.listen.public_url.clone();
        public_url.or_else(|| self.listen_url.get().cloned())
    }

    pub fn open_connect_token(&self, sealed: &str) -> Option<ConnectToken> {
        ConnectToken::open(self.sealer(), sealed)
    }

    /// Returns `None` unless `server` has a per-caller grant and `caller` is still configured.
    pub fn create_oauth_client(&self, server: &str, caller: &Arc<Caller>) -> Option<OAuthClient> {
        let snapshot = self.snapshot();
        let entry = snapshot.servers.iter().find(|entry| entry.server.name == server)?;
        let connection = &entry.server.connection;
        if connection.grant() != Some(Grant::PerCaller)
            || !snapshot.active_config.auth.is_known_caller(caller)
        {
            return None;
        }
        OAuthClient::for_server(&self.state, server, connection, Some(caller.id))
    }

    /// Starts the caller's instance of `server` with a login that has just been stored.
    pub async fn activate_login(&self, server: &str, caller: &Arc<Caller>) {
        self.journal.record_connection(caller, server);
        let backend =
            self.snapshot().backends().find(|backend| backend.server.name == server).cloned();
        let Some(backend) = backend else { return };
        let tenant = self.get_or_create_tenant(caller);
        // A running instance may have a session that belongs to another account.
        backend.instances.release_instance(&tenant);
        start_tenant_instance(&backend, &tenant).await;
    }

    /// Reloads the configuration when a watched file changes, and on `reload_request` even if none
    /// has. Returns when the gateway closes.
    pub async fn watch_config(
        self: Arc<Self>,
        mut watcher: ConfigWatcher,
        reload_request: Arc<Notify>,
    ) {
        let reload_loop = async {
            loop {
                tokio::select! {
                    () = watcher.wait_for_change() => {}
                    () = reload_request.notified() => {}
                }
                self.apply_config(watcher.load().await).await;
            }
        };
        self.closing.run_until_cancelled(reload_loop).await;
    }

    async fn apply_config(self: &Arc<Self>, loaded: Result<Config, ConfigErrors>) {
        self.is_config_invalid.store(loaded.is_err(), Ordering::Relaxed);
        match loaded {
            Ok(config) => {
                let path = config.path.clone();
                self.publish_snapshot(Some(config)).await;
                tracing::info!("reloaded {}", path.display());
            }
            Err(ConfigErrors(errors)) => {
                for error in errors {
                    tracing::error!("not reloaded, so nothing has changed: {error}");
                }
            }
        }
    }

    /// Builds the next snapshot on a blocking thread, so that calls are not delayed, and swaps it in.
    async fn publish_snapshot(self: &Arc<Self>, new_config: Option<Config>) {
        let gateway = self.clone();
        let _ = spawn_blocking(move || {
            let mut registry = gateway.registry.lock();
            let is_reload = new_config.is_some();
            if let Some(config) = new_config {
                registry.reconfigure(config);
            }
            let previous = gateway.snapshot.load_full();
            gateway.snapshot.store(Arc::new(registry.build_snapshot(Some(&previous))));
            if is_reload {
                gateway.policy_version.increment();
            }
            gateway.changes.send_replace(());
        })
        .await;
    }

    async fn watch_servers(self: Arc<Self>) {
        let report_changed = &self.upstreams.report_changed;
        while self.closing.run_until_cancelled(report_changed.notified()).await.is_some() {
            self.publish_snapshot(None).await;
        }
    }

    /// Runs until the drain deadline, because calls are served while the gateway drains.
    async fn watch_blocks(self: Arc<Self>, poller: BlockPoller) {
        let on_change = || {
            self.policy_version.increment();
            self.changes.send_replace(());
        };
        poller.run(|| self.is_drain_expired(), on_change).await;
    }

    /// Removes the tenants that have no instance and no request.
    async fn evict_idle_tenants(self: Arc<Self>) {
        while self.closing.run_until_cancelled(sleep(TENANT_CLEANUP_INTERVAL)).await.is_some() {
            self.tenants.retain(|_, tenant| Arc::strong_count(tenant) > 1);
            self.snapshot().evict_unused_tenant_views();
        }
    }

    fn sample_gauge(&self, gauge: Gauge) -> Vec<GaugeSample> {
        let snapshot = self.snapshot();
        let load_flag = |flag: &AtomicBool| flag.load(Ordering::Relaxed);
        match gauge {
            Gauge::JournalWritable => {
                sample_value(Some(self.journal.write_error().is_none().into()))
            }
            Gauge::ConfigApplied => {
                sample_value(Some((!load_flag(&self.is_config_invalid)).into()))
            }
            Gauge::Requests => {
                sample_value(Some(self.usage.requests.load(Ordering::Relaxed) as u64))
            }
            Gauge::RedisUp => {
                sample_value(self.redis().map(|redis| redis.uptime().is_some().into()))
            }
            Gauge::Replicas => sample_value(
                self.redis().map(|redis| redis.replica_count.load(Ordering::Relaxed).into()),
            ),
            Gauge::ExportBacklog => (self.journal.export_backlog().into_iter())
                .map(|(sink, bytes)| GaugeSample(Some(("sink", sink.into())), bytes))
                .collect(),
            Gauge::ServerUp => sample_servers(&snapshot, |entry| {
                entry.instances.primary.report().error.is_none().into()
            }),
            Gauge::Instances => sample_instances(&snapshot, |status| {
                matches!(status.health, Health::Running(_)).into()
            }),
            Gauge::InFlight => sample_instances(&snapshot, |status| status.lease_count),
            Gauge::Tools => sample_servers(&snapshot, |entry| {
                entry.backend().map_or(0, |backend| backend.catalog.tools.len())
            }),
            Gauge::WithheldTools => sample_servers(&snapshot, |entry| {
                entry.backend().map_or(0, |backend| backend.catalog.withheld_tools.len())
            }),
        }
    }

    /// Whether the time that calls had to finish at shutdown has passed.
    pub fn is_drain_expired(&self) -> bool {
        self.is_drain_expired.load(Ordering::Relaxed)
    }

    /// Each open request ends with an error when it is next polled.
    pub fn abort_calls(&self) {
        self.is_drain_expired.store(true, Ordering::SeqCst);
    }

    /// Stops the servers, and exports the remaining audit records and telemetry.
    pub async fn stop(self: &Arc<Self>) {
        self.closing.cancel();
        self.abort_calls();
        self.suspended_calls.clear();
        // Caches any listing that arrived since the last snapshot.
        self.publish_snapshot(None).await;
        self.upstreams.stop_all().await;
        let active_config = self.snapshot().active_config.clone();
        let journal = self.journal.clone();
        let _ =
            tokio::join!(active_config.stop_telemetry(), spawn_blocking(move || journal.stop()));
    }
}

/// Starts the tenant's instance of a per-caller server, and waits for its tool list.
pub async fn start_tenant_instance(backend: &Backend, tenant: &Arc<Tenant>) {
    if let Ok(lease) = backend.instances.acquire_lease(tenant, &backend.listing) {
        let listed = timeout(TENANT_LIST_TIMEOUT, lease.wait_for_tool_list()).await;
        record_limit_hit!(TENANT_LIST_TIMEOUT, listed.is_err());
    }
}
