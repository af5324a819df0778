//! Selects the instance of a server that serves a caller, according to the server's `isolation`.

use std::sync::{Arc, OnceLock};

use crate::{
    auth::CallerKind,
    catalog::name,
    config::Isolation,
    gateway::{
        registry::{Backend, UnavailableServer},
        service::TENANT_LIST_TIMEOUT,
    },
    protocol::ListKind,
    upstream::{Lease, Listing, Tenant, UpstreamError},
};

#[derive(Clone)]
pub struct Tenancy {
    caller_kind: CallerKind,
    /// `None` for `local`, which uses the primary instances, and for `anonymous`.
    pub caller_tenant: Option<Arc<Tenant>>,
    /// Set if the request belongs to a legacy HTTP session.
    pub session_tenant: OnceLock<Arc<Tenant>>,
}

enum InstanceOwner<'a> {
    Primary,
    Tenant(&'a Arc<Tenant>),
    /// An anonymous caller without a session cannot own an instance.
    None,
}

/// Why a caller has no instance of a server.
#[derive(Debug, thiserror::Error)]
pub enum TenancyError {
    #[error(
        "the replica that owns this caller's instance is unavailable ({0}); try again in a few seconds"
    )]
    OwnerReplicaUnavailable(String),
    #[error(
        "it may keep state, so a caller with no key, token or session cannot use it unless its `isolation` is \"shared\""
    )]
    AnonymousCaller,
}

impl Tenancy {
    pub fn new(caller_kind: CallerKind, caller_tenant: Option<Arc<Tenant>>) -> Tenancy {
        Tenancy { caller_kind, caller_tenant, session_tenant: OnceLock::new() }
    }

    /// The caller's tenant, and then the session's.
    pub fn tenants(&self) -> impl Iterator<Item = &Arc<Tenant>> {
        self.caller_tenant.iter().chain(self.session_tenant.get())
    }

    fn find_owner(&self, backend: &Backend) -> InstanceOwner<'_> {
        if backend.is_shared() {
            return InstanceOwner::Primary;
        }
        let is_per_session = backend.server.isolation == Isolation::Session
            || self.caller_kind == CallerKind::Anonymous;
        let session_tenant = self.session_tenant.get().filter(|_| is_per_session);
        match session_tenant.or(self.caller_tenant.as_ref()) {
            Some(tenant) => InstanceOwner::Tenant(tenant),
            None if self.caller_kind == CallerKind::Local => InstanceOwner::Primary,
            None => InstanceOwner::None,
        }
    }

    pub fn acquire_lease(&self, backend: &Backend) -> Result<Lease, UpstreamError> {
        match self.find_owner(backend) {
            InstanceOwner::Tenant(tenant) => {
                backend.instances.acquire_lease(tenant, &backend.listing)
            }
            InstanceOwner::Primary => {
                let mut lease = backend.instances.primary.acquire_lease();
                if self.caller_kind == CallerKind::Local {
                    backend.instances.keep_primary_running();
                } else {
                    // Without `isolation = "shared"`, sharing is safe only while the server is stateless.
                    lease.requires_modern_era = backend.server.isolation != Isolation::Shared;
                }
                Ok(lease)
            }
            InstanceOwner::None => {
                Err(UpstreamError::from_gateway_error(TenancyError::AnonymousCaller))
            }
        }
    }

    /// Returns what the tenant's own instance lists, if it has one that may be used.
    pub fn get_tenant_listing(&self, backend: &Backend) -> Option<Arc<Listing>> {
        let InstanceOwner::Tenant(tenant) = self.find_owner(backend) else { return None };
        backend.instances.with_instance(tenant, |instance| {
            let needs_login = backend.catalog.connect_tool.is_some() && !instance.is_signed_in();
            instance.report().listing.filter(|_| !needs_login)
        })
    }

    /// Starts a refresh if the list of `kind` is out of date, and returns a future for its end.
    pub fn refresh_list(
        &self,
        backend: &Backend,
        kind: ListKind,
    ) -> Option<impl Future<Output = ()> + use<>> {
        if let InstanceOwner::Tenant(tenant) = self.find_owner(backend)
            && let Some(refresh) = backend
                .instances
                .with_instance(tenant, |instance| Some(instance.refresh_list(kind)))
        {
            return refresh;
        }
        backend.instances.primary.refresh_list(kind)
    }

    /// Whether a per-caller server has listed nothing for this caller, and may still do so.
    pub fn is_listing_pending(&self, backend: &Backend) -> bool {
        let Some(tenant) = self.caller_tenant.as_ref().filter(|_| backend.listing.is_placeholder)
        else {
            return false;
        };
        let has_failed = backend.instances.with_instance(tenant, |instance| {
            let has_failed =
                instance.report().error.is_some() || instance.age() > TENANT_LIST_TIMEOUT;
            Some(instance.is_signed_in() && has_failed)
        });
        has_failed != Some(true)
    }

    /// Describes a per-caller server that lists nothing although this caller has connected it.
    pub fn find_outage(&self, backend: &Backend) -> Option<UnavailableServer> {
        let tenant = self.caller_tenant.as_ref().filter(|_| backend.listing.is_placeholder)?;
        let error = (backend.instances).with_instance(tenant, |instance| {
            instance.is_signed_in().then(|| instance.report().error)
        })?;
        Some(UnavailableServer {
            server: backend.server.name.clone(),
            prefix: name::server_prefix(&backend.server),
            error,
        })
    }
}
