//! Exports finished spans to a collector over OTLP/HTTP.
//!
//! Spans wait in the SDK's bounded queue, which a separate thread drains. An unreachable collector
//! therefore loses spans but never slows a call.

use std::{sync::Arc, time::Duration};

use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, SdkTracer, SdkTracerProvider,
};

use super::{
    collector::Collector,
    resource::{build_resource, get_otel_variable},
};
use crate::config::{Config, Environment};

const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
const BATCH_DELAY: Duration = Duration::from_secs(1);
/// At about 2 KiB per span, a full queue holds 16 MiB.
const MAX_QUEUED_SPANS: usize = 8192;

pub struct Tracer {
    provider: SdkTracerProvider,
    pub(super) sdk_tracer: SdkTracer,
}

impl Tracer {
    /// Returns `None` if neither the configuration nor `OTEL_*` variables enable traces.
    pub fn start(config: &Config, environment: &Environment) -> Option<Tracer> {
        let collector = Collector::for_telemetry("traces", config, environment)?;
        let exporter = SpanExporter::builder()
            .with_http()
            .with_protocol(Protocol::HttpBinary)
            .with_endpoint(collector.url.clone())
            .with_http_client(collector)
            .build()
            .inspect_err(|error| tracing::warn!("traces are disabled: {error}"))
            .ok()?;

        let mut batch_config = BatchConfigBuilder::default();
        if get_otel_variable(environment, "OTEL_BSP_SCHEDULE_DELAY").is_none() {
            batch_config = batch_config.with_scheduled_delay(BATCH_DELAY);
        }
        if get_otel_variable(environment, "OTEL_BSP_MAX_QUEUE_SIZE").is_none() {
            batch_config = batch_config.with_max_queue_size(MAX_QUEUED_SPANS);
        }

        let processor =
            BatchSpanProcessor::builder(exporter).with_batch_config(batch_config.build()).build();
        let provider = SdkTracerProvider::builder()
            .with_span_processor(processor)
            .with_resource(build_resource(environment))
            .build();
        Some(Tracer { sdk_tracer: provider.tracer("trunkline"), provider })
    }

    /// Exports the queued spans and stops the exporter.
    pub async fn stop(self: Arc<Self>) {
        let shutdown = move || self.provider.shutdown_with_timeout(FLUSH_TIMEOUT);
        let _ = tokio::task::spawn_blocking(shutdown).await;
    }
}
