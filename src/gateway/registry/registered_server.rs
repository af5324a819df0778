//! One configured server: its instances, its latest listing, and what is compiled from that listing.

use std::{path::Path, sync::Arc, time::Duration};

use super::{
    active_config::GatewayOptions,
    backend::{Backend, BackendRoutes},
    snapshot::ServerEntry,
    view::UnavailableServer,
};
use crate::{
    auth::Authenticator,
    catalog::{ServerCatalog, cache::CatalogCache, name},
    config::{Grant, ServerConfig, TransportConfig},
    policy::RoutePolicy,
    protocol::Era,
    storage::StateDirectory,
    upstream::{CachedServerInfo, InstancePool, Listing, UpstreamContext},
};

pub struct RegisteredServer {
    pub config: Arc<ServerConfig>,
    instances: Arc<InstancePool>,
    listing: Option<Arc<Listing>>,
    listing_state: ListingState,
    /// The primary instance's error, as of the last call of `apply_report`.
    error: Option<Arc<str>>,
    /// Compiled on demand from `config` and `listing`.
    catalog: Option<Arc<ServerCatalog>>,
    /// Compiled on demand from `catalog`, the limits and the rules.
    routes: Option<Arc<BackendRoutes>>,
}

#[derive(PartialEq)]
enum ListingState {
    /// From the server itself, or from a cache entry that has not expired.
    Fresh,
    /// From an expired cache entry, while the server is listed again.
    Stale,
    /// From the server that this one replaces, if any, so that calls wait for it to start.
    Inherited,
}

impl RegisteredServer {
    /// `replaced` is the server of the same name in the previous configuration.
    pub fn start(
        config: Arc<ServerConfig>,
        replaced: Option<RegisteredServer>,
        config_path: &Path,
        options: &GatewayOptions,
        upstreams: &Arc<UpstreamContext>,
    ) -> RegisteredServer {
        let mut catalog = None;
        let cached = if config.connection.grant() == Some(Grant::PerCaller) {
            // Only a caller's own instance has credentials, so the primary instance never lists.
            let placeholder = Listing { is_placeholder: true, ..Listing::default() };
            Some((placeholder, CachedServerInfo { era: None, remaining_ttl: Duration::MAX }))
        } else if options.bypass_catalog_cache {
            None
        } else {
            open_cache(&config, &options.state, upstreams).load().filter(|(listing, _)| {
                if config.approved_tools.is_none() {
                    return true;
                }
                // The cache may be older than the lock file, so on a mismatch the server is asked.
                catalog = Some(ServerCatalog::new(&config, listing, config_path))
                    .filter(|catalog| catalog.withheld_tools.is_empty());
                catalog.is_some()
            })
        };
        let (cached_listing, listing_state, info) = match cached {
            Some((listing, info)) if info.remaining_ttl.is_zero() => {
                (Some(Arc::new(listing)), ListingState::Stale, info)
            }
            Some((listing, info)) => (Some(Arc::new(listing)), ListingState::Fresh, info),
            None => (None, ListingState::Inherited, CachedServerInfo::default()),
        };
        let inherited_listing = replaced
            .filter(|replaced| replaced.config.connection.grant() == config.connection.grant())
            .and_then(|replaced| replaced.listing);
        let directory = options.state.path("instances").join(name::to_dns_label(&config.name));
        RegisteredServer {
            listing: cached_listing.clone().or(inherited_listing),
            instances: InstancePool::start(upstreams, &config, directory, info, cached_listing),
            config,
            listing_state,
            error: None,
            catalog: catalog.map(Arc::new),
            routes: None,
        }
    }

    pub fn requires_restart(&self, new_config: &ServerConfig) -> bool {
        self.config.connection != new_config.connection
            || self.config.isolation != new_config.isolation
    }

    /// Applies a configuration that does not require a restart.
    pub fn reconfigure(&mut self, config: Arc<ServerConfig>, auth: &Authenticator) {
        self.instances.reconfigure(&config, |caller| auth.is_known_caller(caller));
        if self.config != config {
            self.catalog = None;
        }
        self.config = config;
        self.routes = None;
    }

    /// Takes over what the primary instance has reported since the last snapshot.
    pub fn apply_report(&mut self, state: &StateDirectory, upstreams: &UpstreamContext) {
        let report = self.instances.primary.report();
        self.error = report.error;
        match report.listing {
            Some(new) if self.listing.as_ref().is_none_or(|old| !Arc::ptr_eq(old, &new)) => {
                open_cache(&self.config, state, upstreams).update(&new);
                self.listing = Some(new);
                self.listing_state = ListingState::Fresh;
            }
            None if self.error.is_some() && self.listing_state == ListingState::Inherited => {
                self.listing = None;
            }
            _ => return,
        }
        self.catalog = None;
        self.routes = None;
    }

    pub fn is_refreshing(&self) -> bool {
        self.listing_state != ListingState::Fresh && self.error.is_none()
    }

    /// The catalog that patterns are checked against. A per-caller server has none in common.
    pub fn shared_catalog(&self) -> Option<&ServerCatalog> {
        self.catalog.as_deref().filter(|catalog| catalog.connect_tool.is_none())
    }

    pub fn build_entry(&mut self, config_path: &Path, policy: &RoutePolicy) -> ServerEntry {
        if self.routes.is_none()
            && let Some(listing) = self.listing.clone()
        {
            let backend = self.build_backend(listing, config_path, policy);
            self.routes = Some(Arc::new(BackendRoutes::new(backend)));
        }
        ServerEntry {
            server: self.config.clone(),
            instances: self.instances.clone(),
            routes: self.routes.clone(),
            unavailable: (self.listing_state == ListingState::Inherited).then(|| {
                UnavailableServer {
                    server: self.config.name.clone(),
                    prefix: name::server_prefix(&self.config),
                    error: self.error.clone(),
                }
            }),
        }
    }

    fn build_backend(
        &mut self,
        listing: Arc<Listing>,
        config_path: &Path,
        policy: &RoutePolicy,
    ) -> Backend {
        let catalog = self.catalog.get_or_insert_with(|| {
            let catalog = ServerCatalog::new(&self.config, &listing, config_path);
            // The lock file may differ only from the cached listing, so the server is asked.
            let primary = &self.instances.primary;
            if !catalog.withheld_tools.is_empty() && primary.report().listing.is_none() {
                primary.request_start();
            }
            Arc::new(catalog)
        });
        Backend {
            server: self.config.clone(),
            instances: self.instances.clone(),
            is_stateless: matches!(self.config.connection.transport, TransportConfig::Http(_))
                && listing.era == Some(Era::Modern)
                && self.listing_state != ListingState::Inherited,
            listing,
            catalog: catalog.clone(),
            policy: policy.select_for_server(&self.config.name),
        }
    }
}

fn open_cache<'a>(
    config: &'a ServerConfig,
    state: &'a StateDirectory,
    upstreams: &UpstreamContext,
) -> CatalogCache<'a> {
    let offers_roots = upstreams.dedicated_client.is_some();
    CatalogCache::new(state, &config.connection, offers_roots)
}
