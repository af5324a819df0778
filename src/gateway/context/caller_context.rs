//! Gives a request its caller's view of the current snapshot.
//!
//! A context lives as long as its request or stream, which can outlast a reload. It therefore
//! stores no permissions, and derives them from the current configuration each time.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures_util::future::{OptionFuture, join_all, select_all};
use tokio::{sync::watch, time::timeout};

use super::{
    credential::{ClientOrigin, Credential},
    tenancy::{Tenancy, TenancyError},
};
use crate::{
    auth::{Caller, CallerKind},
    gateway::{
        registry::{ActiveConfig, Backend, View},
        service::{Gateway, start_tenant_instance},
    },
    hard_limit::InFlightUsage,
    policy::Authorization,
    protocol::ListKind,
    storage::Sealer,
    upstream::{Lease, Tenant, TenantId, UpstreamError},
};

/// How long a request waits for a refreshed list to appear in a snapshot.
const SNAPSHOT_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct CallerContext {
    pub gateway: Arc<Gateway>,
    pub(in crate::gateway) credential: Credential,
    pub(in crate::gateway) tenancy: Tenancy,
    /// Set if the replica that owns the caller's instances cannot be reached. This replica then
    /// serves the caller only from shared instances.
    pub owner_replica_error: OnceLock<String>,
}

/// Signals when a caller's view may have changed.
pub struct ViewWatcher(Vec<watch::Receiver<()>>);

impl CallerContext {
    /// `caller` must have been authenticated under `active_config`. Returns `None` if `profile` is
    /// not open to it.
    pub fn new(
        gateway: &Arc<Gateway>,
        active_config: &ActiveConfig,
        caller: Arc<Caller>,
        origin: ClientOrigin,
        profile: Option<&str>,
    ) -> Option<Arc<CallerContext>> {
        let credential = Credential::new(active_config, caller, origin, profile)?;
        let caller = credential.initial_caller();
        let has_tenant = matches!(caller.kind, CallerKind::Key | CallerKind::Oidc);
        let tenant = has_tenant.then(|| gateway.get_or_create_tenant(caller));
        Some(Arc::new(CallerContext {
            gateway: gateway.clone(),
            tenancy: Tenancy::new(caller.kind, tenant),
            credential,
            owner_replica_error: OnceLock::new(),
        }))
    }

    /// The context of the stdio client and of CLI commands.
    pub fn new_local(gateway: &Arc<Gateway>, profile: Option<&str>) -> Option<Arc<CallerContext>> {
        let active_config = &gateway.snapshot().active_config;
        CallerContext::new(gateway, active_config, Caller::local(), ClientOrigin::Local, profile)
    }

    /// Attaches the context to a legacy HTTP session.
    pub fn join_session(&self, session_tenant: &Arc<Tenant>) {
        self.tenancy.session_tenant.get_or_init(|| session_tenant.clone());
    }

    /// Returns a context for state that a session keeps between requests. It is not tied to this
    /// request's token, because its output reaches the client only on a stream that has its own.
    pub fn clone_for_session(&self) -> Arc<CallerContext> {
        let mut context = self.clone();
        if let ClientOrigin::Http(origin) = &mut context.credential.origin {
            origin.authorization = None;
        }
        Arc::new(context)
    }

    /// The caller as it was authenticated. A reload can change only its groups and profiles.
    pub fn initial_caller(&self) -> &Arc<Caller> {
        self.credential.initial_caller()
    }

    /// The caller under the current configuration.
    pub fn current_caller(&self) -> Arc<Caller> {
        match self.credential.resolve_principal(&self.gateway.snapshot().active_config) {
            Some(principal) => principal.caller.clone(),
            None => self.initial_caller().clone(),
        }
    }

    /// Whether a reload has removed the caller's key or closed the profile to it.
    pub fn is_revoked(&self) -> bool {
        self.credential.resolve_principal(&self.gateway.snapshot().active_config).is_none()
    }

    /// Returns when a stream must end: its credential is no longer valid, or this replica has
    /// rejoined the cluster and may no longer own the caller.
    pub async fn wait_for_stream_expiry(&self) {
        let rejoined = self.gateway.redis().map(|redis| redis.rejoined.notified());
        tokio::select! {
            () = self.credential.wait_until_invalid(&self.gateway) => {}
            Some(()) = OptionFuture::from(rejoined) => {}
        }
    }

    /// The caller's view of the current snapshot, which is empty if the caller is revoked.
    /// Do not hold it across an `await`: it keeps removed servers running.
    pub fn view(&self) -> Arc<View> {
        let snapshot = self.gateway.snapshot();
        let Some(principal) = self.credential.resolve_principal(&snapshot.active_config) else {
            return Arc::default();
        };
        // A tenant's revision is zero until one of its instances has reported.
        let Some(tenant) = self.tenancy.tenants().filter(|tenant| tenant.revision() > 0).last()
        else {
            return snapshot.get_shared_view(&principal.profile_set);
        };
        let revision = self.tenancy.tenants().map(|tenant| tenant.revision()).sum();
        snapshot.get_tenant_view(&principal.profile_set, tenant, revision, |backend| {
            self.tenancy.get_tenant_listing(backend)
        })
    }

    pub fn watch_view(&self) -> ViewWatcher {
        let tenant_changes = self.tenancy.tenants().map(|tenant| tenant.subscribe());
        ViewWatcher(tenant_changes.chain([self.gateway.watch_snapshots()]).collect())
    }

    pub async fn wait_for_view(&self, condition: impl Fn(&View) -> bool) {
        let mut watcher = self.watch_view();
        while !condition(&self.view()) {
            watcher.wait_for_change().await;
        }
    }

    /// Waits briefly for the servers whose list of `kind` is known to be out of date.
    pub async fn refresh_lists(&self, kind: ListKind) {
        self.start_connected_instances().await;
        let refreshes: Vec<_> = (self.view().backends.iter())
            .filter_map(|backend| self.tenancy.refresh_list(backend, kind))
            .collect();
        join_all(refreshes).await;
        let _ = timeout(SNAPSHOT_TIMEOUT, self.gateway.wait_for_current_snapshot()).await;
    }

    /// Starts the caller's instance of each per-caller server for which it has a stored login,
    /// because only that instance can list the server's tools.
    pub(in crate::gateway) async fn start_connected_instances(&self) {
        let Some(tenant) = &self.tenancy.caller_tenant else { return };
        if self.owner_replica_error.get().is_some() {
            return;
        }
        let backends: Vec<_> = (self.view().backends.iter())
            .filter(|backend| self.tenancy.is_listing_pending(backend))
            .cloned()
            .collect();
        let start_if_connected = async |backend: &Arc<Backend>| {
            let client =
                self.gateway.create_oauth_client(&backend.server.name, self.initial_caller());
            if let Some(client) = client
                && client.has_login().await
            {
                start_tenant_instance(backend, tenant).await;
            }
        };
        join_all(backends.iter().map(start_if_connected)).await;
    }

    /// Leases the caller's instance of a server. That can start a process, so it requires an
    /// authorization.
    pub(in crate::gateway) fn acquire_lease(
        &self,
        backend: &Backend,
        _authorization: &Authorization,
    ) -> Result<Lease, UpstreamError> {
        if let Some(cause) = self.owner_replica_error.get()
            && !backend.is_shared()
        {
            let error = TenancyError::OwnerReplicaUnavailable(cause.clone());
            return Err(UpstreamError::from_gateway_error(error));
        }
        self.tenancy.acquire_lease(backend)
    }

    /// Whether any replica can serve a call of `tool_name`, because the call neither needs nor
    /// leaves state that belongs to the caller.
    pub fn is_stateless_call(&self, tool_name: &str, supports_tasks: bool) -> bool {
        let view = self.view();
        let Some(route) = view.tools.get(tool_name) else { return false };
        let backend = &route.backend;
        let has_resources = backend.catalog.has_resources;
        let may_cache_result = view.discovery.max_result_tokens.is_some();
        let may_cache_links = has_resources
            && view.backends.iter().filter(|other| other.catalog.has_resources).count() > 1;
        // Each replica runs its own process of a shared server, but reads and task requests go to
        // the owner replica.
        let may_leave_state = !backend.is_stateless && (supports_tasks || has_resources);
        backend.is_shared() && !may_cache_result && !may_cache_links && !may_leave_state
    }

    /// The owner of resource links and sealed tokens: the session if the caller is anonymous and has
    /// one, or else the caller.
    pub(in crate::gateway) fn owner_id(&self) -> TenantId {
        let caller = self.initial_caller();
        match self.tenancy.session_tenant.get() {
            Some(session) if caller.kind == CallerKind::Anonymous => session.id,
            _ => caller.id,
        }
    }

    /// A sealer whose tokens open only for the same owner.
    pub(in crate::gateway) fn sealer(&self) -> Sealer {
        self.gateway.sealer().with_owner(self.owner_id())
    }

    /// The counters that the caller's quota applies to.
    pub(in crate::gateway) fn usage(&self) -> &InFlightUsage {
        match &self.tenancy.caller_tenant {
            Some(tenant) => &tenant.usage,
            None => &self.gateway.untenanted_usage,
        }
    }
}

impl ViewWatcher {
    /// Cancel-safe.
    pub async fn wait_for_change(&mut self) {
        let _ = select_all(self.0.iter_mut().map(|receiver| Box::pin(receiver.changed()))).await;
    }
}
