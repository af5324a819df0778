//! The configuration and the catalogs at one moment, and the cache of the views compiled from them.

use std::sync::{Arc, Weak};

use dashmap::DashMap;
use foldhash::fast::RandomState;

use super::{
    active_config::ActiveConfig,
    backend::{Backend, BackendRoutes},
    compile::compile_view,
    resource_links::ResourceLinkCache,
    view::{UnavailableServer, View},
    warnings::WarningLog,
};
use crate::{
    auth::Caller,
    catalog::ServerCatalog,
    config::{Diagnostic, ServerConfig},
    policy::ProfileSet,
    protocol::ListKind,
    upstream::{InstancePool, Listing, Tenant, TenantId},
};

/// Views for distinct profile sets. Each holds its lists, so it is at most the size of all catalogs.
const MAX_SHARED_VIEWS: usize = 1024;
/// A reload takes effect only after these views are compiled. The others are compiled on first use.
const VIEWS_PRECOMPILED_AT_RELOAD: usize = 4;

pub struct Snapshot {
    pub active_config: Arc<ActiveConfig>,
    /// In the order of the configuration.
    pub servers: Vec<ServerEntry>,
    /// Every server that was configured at startup has a catalog or has failed.
    pub is_ready: bool,
    /// No catalog is waiting to be refreshed.
    pub are_catalogs_fresh: bool,
    /// The revision of the instance reports that this snapshot includes.
    pub revision: u64,
    pub(super) resource_links: Arc<ResourceLinkCache>,
    pub(super) warnings: Arc<WarningLog>,
    pub(super) views: ViewCache,
}

pub struct ServerEntry {
    pub server: Arc<ServerConfig>,
    pub instances: Arc<InstancePool>,
    pub(super) routes: Option<Arc<BackendRoutes>>,
    pub unavailable: Option<UnavailableServer>,
}

#[derive(Default)]
pub(super) struct ViewCache {
    /// The only view of a configuration without profiles. It is read without a lock.
    unrestricted: Option<Arc<View>>,
    shared: DashMap<ProfileSet, Arc<View>, RandomState>,
    /// For tenants with their own instances, which may list other items than the primary instance.
    per_tenant: DashMap<(TenantId, ProfileSet), TenantView, RandomState>,
}

struct TenantView {
    tenant: Weak<Tenant>,
    revision: u64,
    view: Arc<View>,
}

impl ServerEntry {
    /// The backend, not filtered by any profile. `None` if the server has no catalog.
    pub fn backend(&self) -> Option<&Arc<Backend>> {
        Some(&self.routes.as_ref()?.backend)
    }
}

impl Snapshot {
    pub fn backends(&self) -> impl Iterator<Item = &Arc<Backend>> {
        self.servers.iter().filter_map(ServerEntry::backend)
    }

    /// Compiles the views that were in use in `previous`, so that no request has to.
    pub(super) fn precompile_views(&mut self, previous: Option<&Snapshot>) {
        let mut profile_sets = Vec::new();
        // A profile set holds indexes, which keep their meaning only if the profiles are the same.
        if let Some(previous) = previous
            && previous.profile_names().eq(self.profile_names())
        {
            let is_reload = !Arc::ptr_eq(&previous.active_config, &self.active_config);
            let count = if is_reload { VIEWS_PRECOMPILED_AT_RELOAD } else { usize::MAX };
            profile_sets
                .extend(previous.views.shared.iter().take(count).map(|view| view.key().clone()));
        }
        let profiles = &self.active_config.config.profiles;
        profile_sets.extend(ProfileSet::for_caller(&Caller::local(), None, profiles));
        for profile_set in profile_sets {
            let view = self.get_shared_view(&profile_set);
            if profile_set == ProfileSet::Unrestricted {
                self.views.unrestricted = Some(view);
            }
        }
    }

    fn profile_names(&self) -> impl Iterator<Item = &String> {
        self.active_config.config.profiles.iter().map(|profile| &profile.name)
    }

    /// Returns the view of the primary instances, and compiles it on first use.
    pub fn get_shared_view(&self, profile_set: &ProfileSet) -> Arc<View> {
        if let (ProfileSet::Unrestricted, Some(view)) = (profile_set, &self.views.unrestricted) {
            return view.clone();
        }
        if let Some(view) = self.views.shared.get(profile_set) {
            return view.clone();
        }
        let routes = self.servers.iter().map(|entry| entry.routes.clone()).collect();
        let view = Arc::new(self.build_view(profile_set, routes));
        if record_limit_hit!(MAX_SHARED_VIEWS, self.views.shared.len() >= MAX_SHARED_VIEWS) {
            self.views.shared.clear();
        }
        self.views.shared.insert(profile_set.clone(), view.clone());
        view
    }

    /// Returns the view of a tenant that has its own instances. `get_listing` returns what the
    /// tenant's instance of a server lists, as of `revision` or later.
    pub fn get_tenant_view(
        &self,
        profile_set: &ProfileSet,
        tenant: &Arc<Tenant>,
        revision: u64,
        get_listing: impl Fn(&Backend) -> Option<Arc<Listing>>,
    ) -> Arc<View> {
        let key = (tenant.id, profile_set.clone());
        if let Some(cached) = self.views.per_tenant.get(&key)
            && cached.revision == revision
            && cached.tenant.as_ptr() == Arc::as_ptr(tenant)
        {
            return cached.view.clone();
        }
        let view = self.build_tenant_view(profile_set, get_listing);
        let cached = TenantView { tenant: Arc::downgrade(tenant), revision, view: view.clone() };
        self.views.per_tenant.insert(key, cached);
        view
    }

    /// Returns the shared view itself if the tenant's instances list the same items.
    fn build_tenant_view(
        &self,
        profile_set: &ProfileSet,
        get_listing: impl Fn(&Backend) -> Option<Arc<Listing>>,
    ) -> Arc<View> {
        let shared_view = self.get_shared_view(profile_set);
        let mut routes: Vec<_> = self.servers.iter().map(|entry| entry.routes.clone()).collect();
        let mut is_different = false;
        let mut has_different_tools = false;
        for routes in routes.iter_mut().flatten() {
            let shared = &routes.backend.listing;
            let Some(listing) = get_listing(&routes.backend) else { continue };
            let tools_differ = shared.is_placeholder
                || listing.lists[ListKind::Tool] != shared.lists[ListKind::Tool]
                || listing.instructions != shared.instructions;
            if tools_differ
                || listing.lists != shared.lists
                || listing.has_resources != shared.has_resources
            {
                is_different = true;
                has_different_tools |= tools_differ;
                *routes = Arc::new(self.build_routes_with_listing(&routes.backend, listing));
            }
        }
        if !is_different {
            return shared_view;
        }
        let mut view = self.build_view(profile_set, routes);
        view.share_equal_lists(&shared_view);
        if !has_different_tools {
            view.tool_search = shared_view.tool_search.clone();
        }
        Arc::new(view)
    }

    fn build_routes_with_listing(&self, backend: &Backend, listing: Arc<Listing>) -> BackendRoutes {
        let config_path = &self.active_config.config.path;
        let catalog = Arc::new(ServerCatalog::new(&backend.server, &listing, config_path));
        self.warnings.log_new(&catalog.warnings);
        BackendRoutes::new(Backend { listing, catalog, ..backend.clone() })
    }

    /// `routes` has one element for each of `self.servers`. A server that the profiles hide
    /// completely is not named anywhere in the view.
    fn build_view(
        &self,
        profile_set: &ProfileSet,
        routes: Vec<Option<Arc<BackendRoutes>>>,
    ) -> View {
        let config = &self.active_config.config;
        let mut visible_routes = Vec::new();
        let mut unavailable_servers = Vec::new();
        let mut tool_servers = Vec::new();
        for (entry, mut routes) in self.servers.iter().zip(routes) {
            let filter = profile_set.build_filter(&entry.server, &config.profiles);
            let mut may_have_tools = filter.may_admit(ListKind::Tool);
            if filter.any_of.is_some() {
                if !filter.may_admit_anything() {
                    continue;
                }
                routes = routes.map(|routes| Arc::new(routes.with_filter(filter)));
                may_have_tools &= routes.as_ref().is_none_or(|routes| !routes.tools.is_empty());
            }
            if may_have_tools {
                tool_servers.push(entry.server.name.as_str());
            }
            unavailable_servers.extend(entry.unavailable.clone());
            visible_routes.extend(routes);
        }
        let discovery = match profile_set {
            ProfileSet::Profile(index) => &config.profiles[*index].discovery,
            _ => &config.discovery,
        };
        // Callers share a view, so it can depend on resource links only if there is a single caller.
        let only_caller = self.active_config.auth.is_disabled().then(|| Caller::local().id);
        let view = compile_view(
            &visible_routes,
            &tool_servers,
            discovery,
            |uri, view| self.resource_links.find_origin(only_caller.as_ref()?, uri, view),
            |message| self.warnings.log_new(&[Diagnostic::new(&config.path, None, &message)]),
        );
        View { unavailable_servers, ..view }
    }

    /// Returns a diagnostic for each tool or prompt whose exposed name is already taken.
    pub fn find_name_collisions(&self) -> Vec<Diagnostic> {
        let config = &self.active_config.config;
        let routes: Vec<_> = self.servers.iter().filter_map(|entry| entry.routes.clone()).collect();
        let mut collisions = Vec::new();
        let report =
            |message: String| collisions.push(Diagnostic::new(&config.path, None, &message));
        compile_view(&routes, &[], &config.discovery, |_, _| None, report);
        collisions
    }

    pub fn evict_unused_tenant_views(&self) {
        self.views.per_tenant.retain(|_, cached| cached.tenant.strong_count() > 0);
    }
}
