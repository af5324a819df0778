//! Metrics that follow the OpenTelemetry conventions for MCP, for Prometheus and for a collector.
//!
//! A client cannot choose a label's value: a tool's name is used only once the tool is known to
//! exist.

use std::{fmt::Display, sync::Arc, time::Duration};

use opentelemetry::{
    KeyValue,
    metrics::{Counter, Histogram, MeterProvider},
};
use opentelemetry_otlp::{MetricExporter, Protocol, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::metrics::{Instrument, SdkMeterProvider, Stream};
use prometheus::{Registry, TextEncoder};

use super::{
    collector::Collector,
    gauges::{GaugeSource, register_gauges},
    peer::Peer,
    resource::build_resource,
};
use crate::{
    config::{Config, Environment},
    protocol::ProtocolVersion,
};

/// The series of one metric. Further series are merged under `otel.metric.overflow`.
const MAX_SERIES: usize = 10_000;
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);
/// The bucket boundaries, in seconds, that the conventions recommend.
const DURATION_BUCKETS: [f64; 14] =
    [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0];
const OVERHEAD_BUCKETS: [f64; 13] =
    [1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.1, 1.0];

pub struct Metrics {
    provider: SdkMeterProvider,
    registry: Registry,
    pub(super) downstream_request_duration: Histogram<f64>,
    pub(super) upstream_request_duration: Histogram<f64>,
    downstream_session_duration: Histogram<f64>,
    upstream_session_duration: Histogram<f64>,
    pub(super) overhead: Histogram<f64>,
    pub(super) calls: Counter<u64>,
    auth_rejections: Counter<u64>,
}

impl Metrics {
    /// Returns `None` if neither Prometheus (`is_scraped`) nor a collector would read the metrics.
    pub fn start(
        config: &Config,
        environment: &Environment,
        is_scraped: bool,
        gauge_source: &GaugeSource,
    ) -> Option<Arc<Metrics>> {
        let collector = Collector::for_telemetry("metrics", config, environment);
        if collector.is_none() && !is_scraped {
            return None;
        }
        let registry = Registry::new();
        let provider = build_provider(environment, is_scraped.then_some(&registry), collector)?;
        let meter = provider.meter("trunkline");
        register_gauges(&meter, gauge_source);
        let build_histogram = |name, description, buckets: &[f64]| {
            meter
                .f64_histogram(name)
                .with_unit("s")
                .with_description(description)
                .with_boundaries(buckets.into())
                .build()
        };
        Some(Arc::new(Metrics {
            downstream_request_duration: build_histogram(
                "mcp.server.operation.duration",
                "Time from receiving a client's request to replying",
                &DURATION_BUCKETS,
            ),
            upstream_request_duration: build_histogram(
                "mcp.client.operation.duration",
                "Time from sending a request to a server to receiving its reply",
                &DURATION_BUCKETS,
            ),
            downstream_session_duration: build_histogram(
                "mcp.server.session.duration",
                "Duration of a session that the client has ended",
                &DURATION_BUCKETS,
            ),
            upstream_session_duration: build_histogram(
                "mcp.client.session.duration",
                "Lifetime of a server's process or connection",
                &DURATION_BUCKETS,
            ),
            overhead: build_histogram(
                "trunkline.overhead",
                "Duration of a forwarded request minus the time spent at the server",
                &OVERHEAD_BUCKETS,
            ),
            calls: meter
                .u64_counter("trunkline.calls")
                .with_description("Tool calls, resource reads and prompts, by outcome")
                .build(),
            auth_rejections: meter
                .u64_counter("trunkline.auth.rejections")
                .with_description("Requests that failed authentication")
                .build(),
            provider,
            registry,
        }))
    }

    pub fn encode_prometheus_text(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }

    pub fn record_auth_rejection(&self, reason: &'static str) {
        self.auth_rejections.add(1, &[KeyValue::new("reason", reason)]);
    }

    /// Records a session with the upstream `server`, or with a client if `server` is `None`.
    pub fn record_session_duration(
        &self,
        server: Option<&str>,
        peer: Peer<'_>,
        version: Option<ProtocolVersion>,
        duration: Duration,
    ) {
        let mut labels = vec![peer.to_transport_attribute()];
        if let Some(version) = version {
            labels.push(KeyValue::new("mcp.protocol.version", version.as_str()));
        }
        let histogram = match server {
            Some(server) => {
                labels.push(KeyValue::new("trunkline.server", server.to_owned()));
                &self.upstream_session_duration
            }
            None => &self.downstream_session_duration,
        };
        histogram.record(duration.as_secs_f64(), &labels);
    }

    /// Exports the final values and stops the exporter.
    pub async fn stop(self: Arc<Self>) {
        let shutdown = tokio::task::spawn_blocking(move || self.provider.shutdown());
        let _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, shutdown).await;
    }
}

/// Logs a warning and returns `None` if an exporter cannot be built.
fn build_provider(
    environment: &Environment,
    prometheus_registry: Option<&Registry>,
    collector: Option<Collector>,
) -> Option<SdkMeterProvider> {
    let log_error = |error: &dyn Display| tracing::warn!("metrics are disabled: {error}");
    let limit_cardinality =
        |_: &Instrument| Stream::builder().with_cardinality_limit(MAX_SERIES).build().ok();
    let mut builder = SdkMeterProvider::builder()
        .with_resource(build_resource(environment))
        .with_view(limit_cardinality);
    if let Some(registry) = prometheus_registry {
        let reader = opentelemetry_prometheus::exporter()
            .with_registry(registry.clone())
            .scope_info_enabled(false)
            .build();
        builder = builder.with_reader(reader.inspect_err(|error| log_error(error)).ok()?);
    }
    if let Some(collector) = collector {
        let exporter = MetricExporter::builder()
            .with_http()
            .with_protocol(Protocol::HttpBinary)
            .with_endpoint(collector.url.clone())
            .with_http_client(collector)
            .build();
        let exporter = exporter.inspect_err(|error| log_error(error)).ok()?;
        builder = builder.with_periodic_exporter(exporter);
    }
    Some(builder.build())
}
