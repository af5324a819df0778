//! Owns the running servers, limiters and exporters, and keeps across a reload those whose
//! configuration has not changed.

use std::{collections::HashMap, sync::Arc};

use super::{
    active_config::{ActiveConfig, GatewayOptions, Telemetry},
    registered_server::RegisteredServer,
    resource_links::ResourceLinkCache,
    snapshot::{ServerEntry, Snapshot, ViewCache},
    view::UnavailableServer,
    warnings::WarningLog,
};
use crate::{
    audit::{Journal, ProcessRole},
    auth::Authenticator,
    config::{AdminConfig, Config, ServerConfig},
    policy::{Limiter, Limits, RoutePolicy, Rules, lint},
    storage::BucketFile,
    telemetry::GaugeSource,
    upstream::UpstreamContext,
};

pub struct ServerRegistry {
    active_config: Arc<ActiveConfig>,
    options: GatewayOptions,
    upstreams: Arc<UpstreamContext>,
    servers: Vec<RegisteredServer>,
    limiters: Vec<Arc<Limiter>>,
    bucket_file: Arc<BucketFile>,
    warnings: Arc<WarningLog>,
    pub resource_links: Arc<ResourceLinkCache>,
    pub journal: Arc<Journal>,
    pub gauge_source: GaugeSource,
}

impl ServerRegistry {
    pub fn new(
        mut config: Config,
        options: GatewayOptions,
        upstreams: Arc<UpstreamContext>,
    ) -> ServerRegistry {
        let servers = std::mem::take(&mut config.servers);
        let journal = Journal::start(&options.state, &config, &options.environment, options.role);
        let gauge_source = GaugeSource::default();
        let telemetry = Telemetry::start(&config, &options, &gauge_source);
        upstreams.metrics.store(telemetry.metrics.clone());
        let auth = Authenticator::new(&config, None);
        let mut registry = ServerRegistry {
            active_config: ActiveConfig::new(0, config, auth, telemetry),
            bucket_file: Arc::new(BucketFile::new(&options.state)),
            options,
            upstreams,
            servers: Vec::new(),
            limiters: Vec::new(),
            warnings: Arc::default(),
            resource_links: Arc::default(),
            journal,
            gauge_source,
        };
        registry.reconcile_limiters();
        registry.reconcile_servers(servers);
        registry
    }

    pub fn reconfigure(&mut self, mut config: Config) {
        let old = self.active_config.clone();
        let servers = std::mem::take(&mut config.servers);
        keep_startup_settings(&old.config, &mut config, &self.options);
        if old.config.lock.is_some() && config.lock.is_none() {
            tracing::warn!("gateway.lock is gone, so no tool is withheld any more");
        }
        self.journal.reconfigure(&config, &self.options.environment);

        let mut telemetry = Telemetry { tracer: old.tracer.clone(), metrics: old.metrics.clone() };
        if old.config.otlp_endpoint != config.otlp_endpoint || old.config.network != config.network
        {
            telemetry = Telemetry::start(&config, &self.options, &self.gauge_source);
            self.upstreams.metrics.store(telemetry.metrics.clone());
            tokio::spawn(old.clone().stop_telemetry());
        }

        let auth = Authenticator::new(&config, Some(&old.auth));
        // When `[auth]` is added, the new callers must not see the state that `local` left in a server.
        if old.auth.is_disabled() && !auth.is_disabled() && self.options.serves_remote_callers {
            self.servers.clear();
        }
        self.active_config = ActiveConfig::new(old.generation + 1, config, auth, telemetry);
        self.reconcile_limiters();
        self.reconcile_servers(servers);
    }

    fn reconcile_limiters(&mut self) {
        let mut old_limiters = std::mem::take(&mut self.limiters);
        let redis = self.options.state.redis.as_ref();
        for limit in &self.active_config.config.limits {
            let limiter = match old_limiters.iter().position(|old| old.config == *limit) {
                Some(index) => old_limiters.remove(index),
                None => Limiter::new(limit.clone(), &self.bucket_file, redis),
            };
            self.limiters.push(limiter);
        }
    }

    fn reconcile_servers(&mut self, configs: Vec<ServerConfig>) {
        let mut old_servers: HashMap<_, _> =
            self.servers.drain(..).map(|server| (server.config.name.clone(), server)).collect();
        let auth = &self.active_config.auth;
        let has_remote_callers = self.options.serves_remote_callers && !auth.is_disabled();
        for mut config in configs {
            config.connection.configure_for_callers(has_remote_callers, config.isolation);
            let config = Arc::new(config);
            let server = match old_servers.remove(&config.name) {
                Some(mut server) if !server.requires_restart(&config) => {
                    server.reconfigure(config, auth);
                    server
                }
                replaced => {
                    let path = &self.active_config.config.path;
                    RegisteredServer::start(config, replaced, path, &self.options, &self.upstreams)
                }
            };
            self.servers.push(server);
        }
    }

    pub fn build_snapshot(&mut self, previous: Option<&Snapshot>) -> Snapshot {
        // Read before the reports, so that the snapshot includes at least this revision.
        let revision = self.upstreams.revision();
        let config = &self.active_config.config;
        let policy = RoutePolicy {
            limits: Limits::new(self.limiters.clone()),
            rules: Rules::new(config.rules.clone()),
        };
        let mut entries = Vec::new();
        for server in &mut self.servers {
            server.apply_report(&self.options.state, &self.upstreams);
            entries.push(server.build_entry(&config.path, &policy));
        }
        self.log_warnings(&entries);
        let is_starting =
            entries.iter().flat_map(|entry| &entry.unavailable).any(UnavailableServer::is_starting);
        let mut snapshot = Snapshot {
            active_config: self.active_config.clone(),
            servers: entries,
            is_ready: !is_starting || previous.is_some_and(|previous| previous.is_ready),
            are_catalogs_fresh: !self.servers.iter().any(RegisteredServer::is_refreshing),
            revision,
            resource_links: self.resource_links.clone(),
            warnings: self.warnings.clone(),
            views: ViewCache::default(),
        };
        snapshot.precompile_views(previous);
        snapshot
    }

    fn log_warnings(&self, entries: &[ServerEntry]) {
        let config = &self.active_config.config;
        self.warnings.start_snapshot();
        self.warnings.log_new(&config.warnings);
        for backend in entries.iter().filter_map(ServerEntry::backend) {
            self.warnings.log_new(&backend.catalog.warnings);
        }
        let catalogs: Vec<_> = (self.servers.iter())
            .map(|server| (server.config.name.as_str(), server.shared_catalog()))
            .collect();
        self.warnings.log_new(&lint::find_warnings(config, &catalogs));
    }
}

/// Warns about each setting in `new` that takes effect only after a restart, and restores those
/// that the running listeners depend on.
fn keep_startup_settings(old: &Config, new: &mut Config, options: &GatewayOptions) {
    if old.listen.address != new.listen.address {
        tracing::warn!("a new [listen] address takes effect only after a restart");
    }
    if old.listen.tls.is_some() != new.listen.has_tls && options.serves_remote_callers {
        tracing::warn!("turning TLS on or off takes effect only after a restart");
    }
    new.listen.tls = old.listen.tls.clone().map(|old| new.listen.tls.take().unwrap_or(old));
    if old.cluster != new.cluster {
        tracing::warn!("a change of [cluster] takes effect only after a restart");
    }
    let get_admin_address = |config: &Config| config.admin.as_ref().map(|admin| admin.address);
    if get_admin_address(old) != get_admin_address(new) && options.role == ProcessRole::Server {
        tracing::warn!("a change of the [admin] address takes effect only after a restart");
        let new_admin = new.admin.take();
        new.admin = old
            .admin
            .clone()
            .map(|old| AdminConfig { address: old.address, ..new_admin.unwrap_or(old) });
    }
}
