//! The configuration in effect, with the authenticator and telemetry that are built from it.

use std::sync::Arc;

use futures_util::future::OptionFuture;

use crate::{
    audit::ProcessRole,
    auth::Authenticator,
    config::{Config, Environment},
    storage::StateDirectory,
    telemetry::{GaugeSource, Metrics, Tracer},
};

/// The options that are fixed for the lifetime of a gateway.
pub struct GatewayOptions {
    pub environment: Environment,
    pub state: StateDirectory,
    /// Starts every server, even if its cached catalog is fresh.
    pub bypass_catalog_cache: bool,
    pub role: ProcessRole,
    /// The catalogs are for the callers of `[auth]`, if it is configured, and not only for `local`.
    pub serves_remote_callers: bool,
}

/// Each reload replaces this value.
pub struct ActiveConfig {
    /// The number of reloads so far.
    pub generation: u64,
    /// Its `servers` is empty; they are in the snapshot.
    pub config: Config,
    pub auth: Authenticator,
    pub tracer: Option<Arc<Tracer>>,
    pub metrics: Option<Arc<Metrics>>,
    /// `max_result_tokens` is set at the top level or in a profile.
    pub truncates_results: bool,
}

pub(super) struct Telemetry {
    pub tracer: Option<Arc<Tracer>>,
    pub metrics: Option<Arc<Metrics>>,
}

impl Telemetry {
    pub fn start(config: &Config, options: &GatewayOptions, gauges: &GaugeSource) -> Telemetry {
        let is_scraped = options.role == ProcessRole::Server && config.admin.is_some();
        let metrics = match options.role {
            ProcessRole::Command => None,
            _ => Metrics::start(config, &options.environment, is_scraped, gauges),
        };
        Telemetry { tracer: Tracer::start(config, &options.environment).map(Arc::new), metrics }
    }
}

impl ActiveConfig {
    pub(super) fn new(
        generation: u64,
        config: Config,
        auth: Authenticator,
        Telemetry { tracer, metrics }: Telemetry,
    ) -> Arc<ActiveConfig> {
        let truncates_results = (config.profiles.iter().map(|profile| &profile.discovery))
            .chain([&config.discovery])
            .any(|discovery| discovery.max_result_tokens.is_some());
        Arc::new(ActiveConfig { generation, config, auth, tracer, metrics, truncates_results })
    }

    /// Exports the remaining spans and metrics.
    pub async fn stop_telemetry(self: Arc<Self>) {
        tokio::join!(
            OptionFuture::from(self.tracer.clone().map(Tracer::stop)),
            OptionFuture::from(self.metrics.clone().map(Metrics::stop)),
        );
    }
}
